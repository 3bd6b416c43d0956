"""Each CUDA form against its reference form in float64: on a GPU if there is one, or under Triton's interpreter."""

import inspect
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import build_model, make_batch, make_random_dataset, perturb_weights, run_command
from triton_cases import CASES, compute_value_and_gradients, load_form

from knowtrace.kernels import bridge
from knowtrace.training.devices import use_deterministic_algorithms, use_deterministic_mode

tl = pytest.importorskip("triton.language")
interpreter = pytest.importorskip("triton.runtime.interpreter")

ON_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="there is no CUDA device")
SMALL_SHAPES = [(1, 1, 1), (2, 18, 7), (17, 3, 20)]  # B, T, d
LARGE_SHAPES = [(10, 200, 32), (3, 256, 64), (10, 200, 200), (4, 500, 80), (700, 5, 100), (2, 60, 256), (2, 9, 300)]


@pytest.fixture(autouse=True)
def _use_device(monkeypatch):
    if not ON_GPU:
        run_cooperative_programs_in_threads(monkeypatch)
    torch.manual_seed(0)
    with torch.device("cuda" if ON_GPU else "cpu"):
        yield


def run_cooperative_programs_in_threads(monkeypatch):
    """The interpreter runs one program after another, but the LSTM's programs wait for each other."""
    pytest.importorskip("triton", "3.7", reason="the interpreter of earlier releases fails with numpy 2.5")
    lstm, thread_state = load_form("lstm", "cuda"), threading.local()
    grid_index = property(lambda _: thread_state.index, lambda _, index: setattr(thread_state, "index", index))
    monkeypatch.setattr(interpreter.InterpreterBuilder, "grid_idx", grid_index, raising=False)
    monkeypatch.setattr(lstm, "count_multiprocessors", lambda device: 8)

    def launch(kernel, grid, *arguments, **options):
        executor = interpreter.GridExecutor(kernel.rewrite(), kernel.arg_names, grid)
        program, indices = executor.fn, list(itertools.product(*map(range, grid), [0]))

        def run_all_programs(**program_arguments):
            def run_program(index):
                thread_state.index = index
                program(**program_arguments)

            if thread_state.index == indices[0]:
                with ThreadPoolExecutor(len(indices)) as pool:
                    list(pool.map(run_program, indices))

        run_all_programs.__signature__ = inspect.signature(program)
        executor.fn = run_all_programs
        executor(*arguments, **options)

    monkeypatch.setattr(lstm, "launch", launch)


def assert_matches_reference(case, dtype, tolerance):
    expected = compute_value_and_gradients(case, "reference", torch.float64)
    actual = compute_value_and_gradients(case, "cuda", dtype)
    errors = [float((x - y).detach().norm() / (y.detach().norm() + 0.1)) for x, y in zip(actual, expected, strict=True)]
    assert all(error < tolerance for error in errors), errors
    return actual


@pytest.mark.parametrize("shape", SMALL_SHAPES, ids=str)
@pytest.mark.parametrize("make_case", CASES)
def test_small_shapes_in_float32(make_case, shape):
    assert_matches_reference(make_case(*shape), torch.float32, 3e-4)


@needs_gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-4), (torch.bfloat16, 0.04)], ids=str)
@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
@pytest.mark.parametrize("make_case", CASES)
def test_large_shapes_match_and_repeat_exactly(make_case, shape, dtype, tolerance):
    case = make_case(*shape)
    with use_deterministic_mode(torch.device("cuda")), use_deterministic_algorithms(warn_only=False):
        first = assert_matches_reference(case, dtype, tolerance)
        torch.testing.assert_close(compute_value_and_gradients(case, "cuda", dtype), first, rtol=0, atol=0)
        with torch.no_grad():  # which larger float32 shapes need, to be covered
            assert (case[0]("cuda", *case[1]) - first[0]).norm() < tolerance * first[0].norm()


@pytest.mark.parametrize("name", ["atkt", "akt_rasch", "dkvmn", "gikt", "sakt"])
def test_a_models_gradients_are_the_same_in_the_cuda_forms(name, monkeypatch):
    device = torch.get_default_device()
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its LSTM has no gradient in evaluation mode
    with torch.device("cpu"):
        model = perturb_weights(build_model(name)).to(device)
    batch, weights, outcomes = make_batch(make_random_dataset([4, 3]), device), [*model.parameters()], []
    for form in ("reference", "cuda"):
        monkeypatch.setattr(bridge, "select_form", lambda x, form=form: form)
        model.zero_grad()
        for loss in model.losses(batch):
            loss.backward()
        outcomes.append([loss, *(weight.grad for weight in weights)])
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-3)


def test_decayed_attention_drops_independent_weights_at_its_rate_and_its_gradient_uses_the_same_mask():
    zeros, rates = torch.zeros(3, 16, 2, 16), torch.zeros(3, 2, 16)
    one_per_key = torch.eye(16)[None, :, None].repeat(3, 1, 2, 1).requires_grad_()
    weights, redrawn = (
        load_form("attention", "cuda").attend(zeros, zeros, one_per_key, False, 0.25, rates) for _ in "12"
    )
    (gradient,) = torch.autograd.grad(weights.sum(), one_per_key)
    torch.testing.assert_close(gradient[..., 0], weights.sum(1).mT)
    visible = torch.ones(16, 16, dtype=torch.bool).tril()[None, :, None].expand_as(weights)
    scales = (weights * torch.arange(1, 17)[:, None, None])[visible].detach()
    assert scales.round(decimals=3).unique().tolist() == pytest.approx([0, 1 / 0.75], abs=1e-3)
    assert scales.mean().item() == pytest.approx(1, abs=0.08)
    agreement = ((weights == 0) == (redrawn == 0))[visible].float().mean().item()
    assert agreement == pytest.approx(0.75**2 + 0.25**2, abs=0.07)


def test_the_lstm_passes_nan_on_and_does_not_wait_for_it():
    layer, x = torch.nn.LSTM(3, 20, batch_first=True), torch.randn(2, 4, 3)
    x[0, 2, 0] = torch.nan
    is_nan = load_form("lstm", "cuda").run_lstm(layer, x).isnan()
    assert is_nan.any(2).tolist() == [[False, False, True, True], [False] * 4]


def test_the_largest_covered_shapes_compile_within_each_cards_shared_memory():
    output = run_command("python", Path(__file__).with_name("compile_kernels.py"), cwd=".", TRITON_INTERPRET="0")
    shared_bytes = [line.split()[-2:] for line in output.splitlines() if line.startswith("knowtrace.")]
    limits = {"80": 163 * 1024, "89": 99 * 1024, "90": 227 * 1024}  # per block, from the CUDA programming guide
    assert len(shared_bytes) == 14 * len(limits)
    assert [(capability, size) for capability, size in shared_bytes if int(size) > limits[capability]] == [], output
