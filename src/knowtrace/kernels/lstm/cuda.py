"""The LSTM on a GPU, as one launch per pass.

A batch has about ten sequences, so the cost is the latency of a step. Each program keeps the weights of a few hidden
units on chip for the whole pass, and the programs of a block of sequences exchange each step's result through global
memory. That buffer starts filled with a NaN that no arithmetic produces, and a reader polls until none is left. The
launch is cooperative, which guarantees that the programs that wait for each other are resident together.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import cast_to_autocast_dtype
from knowtrace.kernels.launch import launch, needs_gradient
from knowtrace.kernels.lstm import reference
from knowtrace.kernels.rows.cuda import lookup

BLOCK_ROWS, BLOCK_UNITS, WARPS = 8, 16, 4
# Limits from the shared memory of the smallest card. Above the second, float32 has a forward pass alone.
MAX_HIDDEN, MAX_FLOAT32_TRAINING_HIDDEN = 256, 128


def run_lstm(layer: nn.Module, x: Tensor, ids: Tensor | None = None, projected: bool = False) -> Tensor:
    input_weights, weights, input_bias, bias = layer.parameters()
    hidden, dtype, saving = (
        weights.shape[1],
        cast_to_autocast_dtype(x[:0]).dtype,
        needs_gradient(x, *layer.parameters()),
    )
    max_hidden = MAX_FLOAT32_TRAINING_HIDDEN if saving and dtype == torch.float32 else MAX_HIDDEN
    if hidden > max_hidden or triton.cdiv(hidden, _get_block_units(hidden, dtype)) > count_multiprocessors(x.device):
        return reference.run_lstm(layer, x, ids, projected)
    inputs = cast_to_autocast_dtype(x) if projected else F.linear(x, input_weights)
    inputs = (inputs if ids is None else lookup(inputs, ids)).contiguous()
    return _Recurrence.apply(inputs, weights.contiguous(), input_bias + bias, saving)


def _get_block_units(hidden: int, dtype: torch.dtype) -> int:
    return BLOCK_UNITS // 2 if hidden > MAX_FLOAT32_TRAINING_HIDDEN and dtype == torch.float32 else BLOCK_UNITS


def count_multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def _allocate_unwritten(like: Tensor, *shape: int) -> Tensor:
    """A tensor with every bit set, which `_load_when_written` takes for not yet written."""
    return like.new_full(shape, -1, dtype=torch.int16 if like.itemsize == 2 else torch.int32).view(like.dtype)


def _launch_pass(kernel: Any, states: Tensor, *arguments: Any) -> None:
    """`states` [B, T, hidden] is the kernel's first argument."""
    rows, steps, hidden = states.shape
    block_units = _get_block_units(hidden, states.dtype)
    slice_count = triton.cdiv(hidden, block_units)
    # Half of the card at most: further blocks of rows wait their turn, and other streams keep running.
    block_count = min(triton.cdiv(rows, BLOCK_ROWS), max(1, count_multiprocessors(states.device) // (2 * slice_count)))
    # With at least one element per thread, no thread polls a private copy that the others do not check.
    sizes = rows, steps, hidden, BLOCK_ROWS, block_units, max(64, triton.next_power_of_2(hidden))
    options = {"num_warps": WARPS, "num_stages": 1, "launch_cooperative_grid": True}
    launch(kernel, (slice_count, block_count), states, *arguments, *sizes, **options)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, bias: Tensor, saving: bool) -> Tensor:
        """`inputs` [B, T, 4 · hidden] is the input's share of each gate. `saving` keeps what `backward` needs."""
        (rows, steps, _), hidden = inputs.shape, weights.shape[1]
        h = _allocate_unwritten(inputs, rows, steps, hidden)
        gates = inputs.new_empty(inputs.shape if saving else 1)
        c = inputs.new_empty(h.shape if saving else 1, dtype=torch.float32)
        _launch_pass(_forward, h, inputs, weights, bias, gates, c, int(saving))
        ctx.save_for_backward(weights, h, gates, c)
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_h: Tensor) -> tuple[Tensor | None, ...]:
        weights, h, gates, c = ctx.saved_tensors
        d_inputs = _allocate_unwritten(gates, *gates.shape)
        _launch_pass(_backward, d_h.contiguous(), weights, gates, c, d_inputs)
        d_sums, previous_h = d_inputs.flatten(0, 1), F.pad(h[:, :-1], (0, 0, 1, 0)).flatten(0, 1)
        return d_inputs, d_sums.T @ previous_h, d_sums.sum(0, dtype=torch.float32), None


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _has_unwritten(values):
    bits = values.to(tl.int16 if values.dtype.primitive_bitwidth == 16 else tl.int32, bitcast=True)
    return tl.max((bits == -1).to(tl.int32)) > 0


@triton.jit
def _load_when_written(pointers, mask):
    values = tl.load(pointers, mask, 0.0, volatile=True)
    while _has_unwritten(values):
        values = tl.load(pointers, mask, 0.0, volatile=True)
    return values


@triton.jit
def _load_gates(pointers, mask, HIDDEN: tl.constexpr):
    i, f = tl.load(pointers, mask, 0.0), tl.load(pointers + HIDDEN, mask, 0.0)
    return i, f, tl.load(pointers + 2 * HIDDEN, mask, 0.0), tl.load(pointers + 3 * HIDDEN, mask, 0.0)


@triton.jit
def _store_gates(pointers, i, f, g, o, mask, HIDDEN: tl.constexpr):
    tl.store(pointers, i, mask)
    tl.store(pointers + HIDDEN, f, mask)
    tl.store(pointers + 2 * HIDDEN, g, mask)
    tl.store(pointers + 3 * HIDDEN, o, mask)


@triton.jit(do_not_specialize=["saving", "row_count", "step_count"])
def _forward(
    h_pointer, inputs_pointer, weights_pointer, bias_pointer, gates_pointer, c_pointer, saving, row_count, step_count,
    HIDDEN: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_HIDDEN: tl.constexpr,
):  # fmt: skip
    units = (tl.program_id(0) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS))[None, :]
    all_units = tl.arange(0, BLOCK_HIDDEN)
    # Column 4u + g of the product is gate g of this program's unit u.
    columns = tl.arange(0, 4 * BLOCK_UNITS)[None, :]
    column_units = tl.program_id(0) * BLOCK_UNITS + columns // 4
    weight_offsets = (columns % 4 * HIDDEN + column_units) * HIDDEN + all_units[:, None]
    weights = tl.load(weights_pointer + weight_offsets, (column_units < HIDDEN) & (all_units[:, None] < HIDDEN), 0.0)
    weights = weights.to(h_pointer.dtype.element_ty)
    bias_i, bias_f, bias_g, bias_o = _load_gates(bias_pointer + units, units < HIDDEN, HIDDEN)
    for first_row in range(tl.program_id(1) * BLOCK_ROWS, row_count, tl.num_programs(1) * BLOCK_ROWS):
        rows = (first_row + tl.arange(0, BLOCK_ROWS))[:, None]
        mask, state_mask = (rows < row_count) & (units < HIDDEN), (rows < row_count) & (all_units[None, :] < HIDDEN)
        c = tl.zeros((BLOCK_ROWS, BLOCK_UNITS), tl.float32)
        for step in range(step_count):
            offsets = (rows.to(tl.int64) * step_count + step) * HIDDEN
            i, f, g, o = _load_gates(inputs_pointer + 4 * offsets + units, mask, HIDDEN)
            h = _load_when_written(h_pointer + offsets - HIDDEN + all_units[None, :], state_mask & (step > 0))
            sums = tl.dot(h, weights, input_precision="tf32x3")
            sums_ig, sums_fo = tl.split(tl.reshape(sums, (BLOCK_ROWS, BLOCK_UNITS, 2, 2)))
            sum_i, sum_g = tl.split(sums_ig)
            sum_f, sum_o = tl.split(sums_fo)
            i, f = tl.sigmoid(sum_i + bias_i + i), tl.sigmoid(sum_f + bias_f + f)
            g, o = _tanh(sum_g + bias_g + g), tl.sigmoid(sum_o + bias_o + o)
            c = f * c + i * g
            tl.store(h_pointer + offsets + units, o * _tanh(c), mask)
            if saving:
                tl.store(c_pointer + offsets + units, c, mask)
                _store_gates(gates_pointer + 4 * offsets + units, i, f, g, o, mask, HIDDEN)


@triton.jit(do_not_specialize=["row_count", "step_count"])
def _backward(
    d_h_pointer, weights_pointer, gates_pointer, c_pointer, d_inputs_pointer, row_count, step_count,
    HIDDEN: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_HIDDEN: tl.constexpr,
):  # fmt: skip
    units = (tl.program_id(0) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS))[None, :]
    all_units, gates = tl.arange(0, BLOCK_HIDDEN), tl.arange(0, 4)[:, None, None]
    # One product per gate, so that the warps share the long sum.
    weight_offsets = (gates * HIDDEN + all_units[None, :, None]) * HIDDEN + units[None, :, :]
    weight_mask = (all_units[None, :, None] < HIDDEN) & (units[None, :, :] < HIDDEN)
    weights = tl.load(weights_pointer + weight_offsets, weight_mask, 0.0).to(gates_pointer.dtype.element_ty)
    for first_row in range(tl.program_id(1) * BLOCK_ROWS, row_count, tl.num_programs(1) * BLOCK_ROWS):
        rows = (first_row + tl.arange(0, BLOCK_ROWS))[:, None]
        mask = (rows < row_count) & (units < HIDDEN)
        later_mask = (rows[None, :, :] < row_count) & (all_units[None, None, :] < HIDDEN)
        d_c = tl.zeros((BLOCK_ROWS, BLOCK_UNITS), tl.float32)
        for later_steps in range(step_count):
            step = step_count - 1 - later_steps
            offsets = (rows.to(tl.int64) * step_count + step) * HIDDEN
            i, f, g, o = _load_gates(gates_pointer + 4 * offsets + units, mask, HIDDEN)
            c = tl.load(c_pointer + offsets + units, mask, 0.0)
            previous_c = tl.load(c_pointer + offsets - HIDDEN + units, mask & (tl.zeros_like(rows) < step), 0.0)
            d_output = tl.load(d_h_pointer + offsets + units, mask, 0.0)
            later_offsets = 4 * offsets[None, :, :] + (4 + gates) * HIDDEN + all_units[None, None, :]
            d_later = _load_when_written(d_inputs_pointer + later_offsets, later_mask & (later_steps > 0))
            d_h = tl.sum(tl.dot(d_later, weights, input_precision="tf32x3"), 0) + d_output
            i, f, g, o, tanh_c = i.to(tl.float32), f.to(tl.float32), g.to(tl.float32), o.to(tl.float32), _tanh(c)
            d_c += d_h * o * (1 - tanh_c * tanh_c)
            d_i, d_f = d_c * g * i * (1 - i), d_c * previous_c * f * (1 - f)
            d_g, d_o = d_c * i * (1 - g * g), d_h * tanh_c * o * (1 - o)
            _store_gates(d_inputs_pointer + 4 * offsets + units, d_i, d_f, d_g, d_o, mask, HIDDEN)
            d_c *= f
