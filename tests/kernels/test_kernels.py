"""Each fused kernel against its reference form: values and gradients, at sizes that fill no vector and no tile."""

import contextlib
from pathlib import Path

import numba
import pytest
import torch
from numba.core import caching
from support import run_command
from torch import nn, rand, randint, randn

from knowtrace.kernels.attention import attend
from knowtrace.kernels.bridge import jit_kernel, plain_forms
from knowtrace.kernels.cumsum import compute_exclusive_cumsum
from knowtrace.kernels.dimkt_scan import run_dimkt_scan
from knowtrace.kernels.dimkt_scan.reference import DIMKTWeights
from knowtrace.kernels.dropout import add_and_norm, dropout
from knowtrace.kernels.linear import linear
from knowtrace.kernels.lpkt_scan import run_lpkt_scan
from knowtrace.kernels.lpkt_scan.reference import LPKTWeights
from knowtrace.kernels.lstm import run_lstm
from knowtrace.kernels.matmul import HAS_AVX512
from knowtrace.kernels.memory import read_then_write
from knowtrace.kernels.rekt_scan import run_rekt_scan
from knowtrace.kernels.rows import average_rows, compute_row_products, find_unique_ids, lookup
from knowtrace.kernels.waviness import compute_waviness

SHAPES = [(1, 1, 1), (3, 2, 7), (2, 37, 16), (7, 19, 83), (23, 5, 200)]  # B, T, d


def make_lstm_case(rows, steps, size):
    layer, ids, table = nn.LSTM(size + 1, size, batch_first=True), randint(9, (rows, steps)), randn(9, size + 1)
    return lambda table, *_: run_lstm(layer, table, ids), [table, *layer.parameters()]


def make_attention_case(rows, steps, size, strict=True):
    return lambda q, k, v: attend(q, k, v, strict, 0), list(randn(3, rows, steps, 2, size))


def make_decayed_attention_case(rows, steps, size, strict=False):
    inputs = [*randn(3, rows, steps, 2, size), 5 * rand(rows, 2, steps)]  # some decays reach their floor
    return lambda q, k, v, rates: attend(q, k, v, strict, 0, rates), inputs


def make_strict_decayed_attention_case(*shape):
    return make_decayed_attention_case(*shape, strict=True)


def make_penalised_attention_case(rows, steps, size):
    inputs, penalties = [*randn(3, rows, steps, 2, size), rand(rows, 2, steps)], torch.tensor([0.5, 0.03])
    return lambda q, k, v, rates: attend(q, k, v, True, 0, rates, penalties), inputs


def make_weights(size, *row_multiples):
    return [randn(multiple * size, size) * size**-0.5 for multiple in row_multiples]


def make_rekt_case(rows, steps, size, rate=0):
    sources = (rand(rows, steps) * torch.arange(1, steps + 1)).long() - 1  # a state may be read by several steps

    def run_scan(forget_inputs, update_inputs, *parameters):
        return run_rekt_scan(forget_inputs, update_inputs, sources, *parameters, rate)

    return run_scan, [*randn(2, rows, steps, size), randn(size), *make_weights(size, 1, 1)]


def make_dimkt_case(rows, steps, size, rate=0):
    def run_scan(*inputs):
        return run_dimkt_scan(*inputs[:4], DIMKTWeights(*inputs[4:]), rate)

    difference, gain, gate = make_weights(size, 2, 2, 1)
    sequences = [randn(rows, steps, multiple * size) for multiple in (1, 2, 1)]
    return run_scan, [*sequences, randn(size), difference, randn(2 * size), gain, gate]


def make_lpkt_case(rows, steps, size, rate=0):
    skill_count = 9  # the long sequences practise every skill
    skills = rand(rows, steps, skill_count).argsort(-1)[..., :2].clone()
    skills[..., 1][rand(rows, steps) < 0.5] = skill_count

    def run_scan(gain_inputs, forget_inputs, initial, *weights):
        return run_lpkt_scan(gain_inputs, forget_inputs, skills, skill_count, 0.1, initial, LPKTWeights(*weights), rate)

    return run_scan, [randn(rows, steps, 2 * size), randn(rows, steps, size), randn(size), *make_weights(size, 2, 1, 1)]


def make_norm_case(rows, steps, size):
    norm = nn.LayerNorm(size + 2)
    inputs = [*(3 + randn(2, rows, steps, size + 2)), *map(nn.init.normal_, norm.parameters())]
    return lambda residual, x, *_: add_and_norm(residual, x, 0, norm), inputs


def make_memory_case(rows, steps, size):
    inputs = [randn(5, size), randn(rows, steps, 5).softmax(-1), rand(rows, steps, size), randn(rows, steps, size)]
    return read_then_write, inputs


def make_waviness_case(*shape):
    real = torch.arange(shape[1]) <= randint(shape[1], (shape[0], 1))
    return lambda logits: compute_waviness(logits, real, 0.3, 2), [3 * randn(shape)]


def make_cumsum_case(rows, steps, size):
    return compute_exclusive_cumsum, [randn(rows, steps, size), *(1 + rand(2, rows, steps, 1))]


def make_average_rows_case(rows, steps, size):
    ids = randint(6, (rows, steps, 3))
    return lambda table: average_rows(table, ids), [randn(6, size)]


def make_products_case(rows, steps, size):
    f, c = randint(6, (rows, steps, 2)), randint(6, (rows, steps, 3))
    return lambda left, right: compute_row_products(left, f, right, c), list(randn(2, 6, size))


def make_linear_case(rows, steps, size):
    if not HAS_AVX512:
        pytest.skip("without AVX-512, `linear` is torch's own")
    return linear, [randn(rows, steps, size), randn(size + 30, size), randn(size + 30)]


CASES = [case for name, case in list(globals().items()) if name.endswith("_case")]


def compute_value_and_gradients(function, inputs):
    torch.manual_seed(1)
    actual = function(*inputs)
    d_output = randn(actual.shape).to(actual.dtype)
    return [actual, *torch.autograd.grad(actual, inputs, d_output, materialize_grads=True)]


def assert_all_close(actual, expected, tolerance):
    for x, y in zip(actual, expected, strict=True):
        assert (x - y).norm() <= tolerance * (y.norm() + 0.1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_in_float32(case, shape):
    torch.manual_seed(0)
    function, inputs = case(*shape)
    inputs = [x.requires_grad_() for x in inputs]
    with plain_forms():
        expected = compute_value_and_gradients(function, inputs)
    assert_all_close(compute_value_and_gradients(function, inputs), expected, 2e-5)
    with torch.no_grad():
        assert_all_close([function(*inputs)], expected[:1], 2e-5)


@pytest.mark.parametrize(
    ("case", "bfloat16_inputs"),
    [
        (make_lstm_case, []),
        (make_decayed_attention_case, [0, 1, 2]),
        (make_norm_case, [0, 1]),
        (make_memory_case, [2, 3]),
    ],
)
def test_in_bfloat16(case, bfloat16_inputs):
    torch.manual_seed(0)
    function, inputs = case(7, 19, 83)
    inputs = [x.requires_grad_() for x in inputs]

    def run_with_autocast(*inputs):
        with torch.autocast("cpu"):
            return function(*(x.bfloat16() if index in bfloat16_inputs else x for index, x in enumerate(inputs)))

    with plain_forms():
        expected = compute_value_and_gradients(function, inputs)
    assert_all_close(compute_value_and_gradients(run_with_autocast, inputs), expected, 0.03)


def test_plain_forms_selects_the_reference_form():
    x = randn(2, 3, 1, 4, requires_grad=True)
    for forms, fused in ((contextlib.nullcontext, True), (plain_forms, False)):
        with forms():
            assert ("_Attention" in attend(x, x, x, True, 0).grad_fn.name()) == fused


@pytest.mark.parametrize("relu", [False, True])
def test_dropout_drops_at_its_rate_independently_and_its_gradient_uses_the_same_mask(relu):
    torch.manual_seed(0)
    x = randn(500, 201, requires_grad=True)
    y = dropout(x, 0.3, relu)
    kept = y != 0
    torch.testing.assert_close(y, (x.relu() if relu else x) * kept / 0.7)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], kept / 0.7)
    others = [dropout(x, 0.3) != 0, *(kept.flatten().roll(lag).view_as(x) for lag in (1, 16))]
    assert kept[x > 0].float().mean() == pytest.approx(0.7, abs=0.01)
    for other in others:
        assert abs(torch.corrcoef(torch.stack([kept, other]).flatten(1).float())[0, 1]) < 0.015


@pytest.mark.parametrize("operation", ["attention", "norm"])
def test_gradients_under_dropout_match_finite_differences(operation):
    torch.manual_seed(0)
    norm, (x, direction) = nn.LayerNorm(9), randn(2, 3, 2, 21, 2, 9)
    mixture = randn(x.shape[1:])

    def compute_loss(x):
        torch.manual_seed(1)
        actual = attend(*x, True, 0.4) if operation == "attention" else add_and_norm(x[0], x[1], 0.4, norm)
        return (actual * mixture).double().sum()

    (gradient,) = torch.autograd.grad(compute_loss(x.requires_grad_()), x)
    difference = (compute_loss(x + 0.003 * direction) - compute_loss(x - 0.003 * direction)) / 0.006
    assert (gradient * direction).sum().item() == pytest.approx(difference.item(), rel=2e-3)


@pytest.mark.parametrize("case", [make_rekt_case, make_dimkt_case, make_lpkt_case])
def test_gradients_of_a_scan_under_dropout_match_finite_differences(case):
    torch.manual_seed(0)
    run_scan, inputs = case(3, 11, 21, rate=0.4)
    mixture = randn(3, 11, 21)

    def compute_loss(inputs, seed=1):
        torch.manual_seed(seed)
        return (run_scan(*inputs) * mixture).double().sum()

    directions = [randn(x.shape) for x in inputs]
    gradients = torch.autograd.grad(compute_loss([x.requires_grad_() for x in inputs]), inputs)
    assert compute_loss(inputs) != compute_loss(inputs, seed=2)
    for index, (x, gradient, direction) in enumerate(zip(inputs, gradients, directions, strict=True)):
        above, below = (compute_loss([*inputs[:index], x + h * direction, *inputs[index + 1 :]]) for h in (1e-3, -1e-3))
        assert (gradient * direction).sum().item() == pytest.approx((above - below).item() / 2e-3, rel=5e-3, abs=5e-3)


@pytest.mark.parametrize("source", [-2, 1])
def test_the_rekt_scan_raises_on_a_source_that_is_not_an_earlier_step(source):
    with pytest.raises(IndexError):
        run_rekt_scan(*randn(2, 1, 2, 3), torch.tensor([[-1, source]]), randn(3), *make_weights(3, 1, 1), 0)


def test_attention_drops_weights_at_its_rate():
    torch.manual_seed(0)
    zeros, one_per_key = torch.zeros(50, 40, 2, 40), torch.eye(40)[None, :, None].expand(50, -1, 2, -1)
    weights = attend(zeros, zeros, one_per_key, False, 0.25)[:, -1] * 40
    assert weights.unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert weights.mean() == pytest.approx(1, abs=0.03)


def test_extreme_inputs_saturate_and_nan_is_not_hidden():
    layer, x = nn.LSTM(3, 5, batch_first=True), 1e4 * randn(2, 6, 3)
    torch.testing.assert_close(run_lstm(layer, x), layer(x)[0])
    x[0, 2, 0] = torch.nan
    assert torch.equal(run_lstm(layer, x).isnan(), layer(x)[0].isnan())


def test_unique_ids_and_indices_reconstruct_the_ids():
    ids = randint(70, (4, 90))
    unique_ids, indices = find_unique_ids(ids)
    assert torch.equal(unique_ids[indices], ids)
    assert len(unique_ids) <= 128


@pytest.mark.parametrize("invalid_id", [-1, 4])
def test_an_id_outside_its_table_raises(invalid_id):
    with pytest.raises(IndexError):
        lookup(randn(4, 3), torch.tensor([0, invalid_id]))


def test_kernels_run_where_no_cache_directory_is_writable(monkeypatch):
    def raise_permission_error(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)

    def add_one(x):
        return x + 1

    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(add_one)
    assert jit_kernel(add_one)(1) == 2


@pytest.mark.skipif(not HAS_AVX512, reason="the other tests already run on narrow vectors here")
def test_on_a_processor_with_narrower_vectors(tmp_path):
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    expression = "test_in_float32 and (lstm or strict_decayed)"
    assert "10 passed" in run_command(
        "pytest", "-q", __file__, "-k", expression, cwd=Path(__file__).parents[2], **haswell
    )
