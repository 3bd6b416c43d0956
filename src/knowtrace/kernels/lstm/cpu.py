"""The LSTM on a CPU. Rows of a table are projected once each."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import cast_to_autocast_dtype, jit_function, jit_kernel
from knowtrace.kernels.linear.cpu import linear, multiply_matrices
from knowtrace.kernels.matmul import (
    HAS_BFLOAT16,
    Array,
    allocate_aligned,
    allocate_buffer,
    multiply_packed,
    pack_panels,
    view_as_operand,
)
from knowtrace.kernels.rows.cpu import scatter_add_rows, validate_ids
from knowtrace.kernels.simd import WIDTH, add_to, load, round_up_to_width, sigmoid, store, tanh

ROW_BLOCK_SIZE = 20  # so that a block's gate sums fit in the cache together with the weights


def run_lstm(layer: nn.Module, x: Tensor, ids: Tensor | None = None, projected: bool = False) -> Tensor:
    input_weights, weights, input_bias, bias = layer.parameters()
    gates = cast_to_autocast_dtype(x) if projected else linear(x, input_weights)
    gates = (gates if HAS_BFLOAT16 else gates.float()).reshape(-1, 4, weights.shape[1]).contiguous()
    return _Recurrence.apply(gates, ids, x.shape[:2], weights.to(gates.dtype), input_bias + bias)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, ids: Tensor | None, shape: torch.Size, weights: Tensor, bias: Tensor
    ) -> Tensor:
        ctx.ids, ctx.table_rows = ids, len(inputs)
        ids = torch.arange(len(inputs)).view(shape) if ids is None else validate_ids(ids, len(inputs))
        (rows, steps), size = ids.shape, weights.shape[1]
        saved_steps = steps if any(ctx.needs_input_grad) else 0
        h, gates = inputs.new_empty(rows, steps, size), inputs.new_empty(rows, saved_steps, 4, size)
        c = torch.empty(rows, saved_steps, size)
        _forward(inputs, ids, weights, bias, h, gates, c)
        ctx.save_for_backward(weights, h, gates, c)
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_h: Tensor) -> tuple[Tensor | None, ...]:
        weights, h, gates, c = ctx.saved_tensors
        d_inputs, d_bias = torch.empty_like(gates), torch.zeros(len(weights))
        _backward(d_h.contiguous(), weights, gates, c, d_inputs, d_bias)
        previous_h = F.pad(h[:, :-1], (0, 0, 1, 0)).flatten(0, 1)
        d_sums = d_inputs.view(-1, len(weights))
        d_table = d_sums if ctx.ids is None else scatter_add_rows(d_sums, ctx.ids.reshape(-1, 1), ctx.table_rows)
        return d_table.view(-1, *gates.shape[2:]), None, None, multiply_matrices(d_sums.T, previous_h), d_bias


@jit_kernel
def _forward(inputs: Array, ids: Array, weights: Array, bias: Array, h: Array, gates: Array, c: Array) -> None:
    packed = pack_panels(weights.T)
    for start in range(0, len(ids), ROW_BLOCK_SIZE):
        row_slice = slice(start, start + ROW_BLOCK_SIZE)
        _run_rows(inputs, ids[row_slice], packed, bias, h[row_slice], gates[row_slice], c[row_slice])


@jit_function
def _run_rows(inputs: Array, ids: Array, packed: Array, bias: Array, h: Array, gates: Array, c: Array) -> None:
    rows, steps, size = h.shape
    sums, cell = allocate_buffer(rows, 4 * size), allocate_buffer(rows, size)
    state = allocate_aligned(rows, round_up_to_width(size), h.dtype)
    state_operand = view_as_operand(state)
    for t in range(steps):
        if t:
            multiply_packed(sums, state_operand, packed)
        for b in range(rows):
            row = ids[b, t]
            for j in range(0, 4 * size, WIDTH):
                add_to(sums, (b, j), load(bias, (j,)))
            for j in range(0, size, WIDTH):
                i = sigmoid(load(inputs, (row, 0, j)) + load(sums, (b, j)))
                f = sigmoid(load(inputs, (row, 1, j)) + load(sums, (b, size + j)))
                g = tanh(load(inputs, (row, 2, j)) + load(sums, (b, 2 * size + j)))
                o = sigmoid(load(inputs, (row, 3, j)) + load(sums, (b, 3 * size + j)))
                new_cell = f * load(cell, (b, j)) + i * g
                new_state = o * tanh(new_cell)
                store(cell, (b, j), new_cell)
                store(state, (b, j), new_state)
                store(h, (b, t, j), new_state)
                if c.size:
                    store(c, (b, t, j), new_cell)
                    store(gates, (b, t, 0, j), i)
                    store(gates, (b, t, 1, j), f)
                    store(gates, (b, t, 2, j), g)
                    store(gates, (b, t, 3, j), o)


@jit_kernel
def _backward(d_h: Array, weights: Array, gates: Array, c: Array, d_inputs: Array, d_bias: Array) -> None:
    rows, steps, _, size = gates.shape
    packed, d_state, d_cell = pack_panels(weights), allocate_buffer(rows, size), allocate_buffer(rows, size)
    d_sums = d_inputs.reshape((rows, steps, 4 * size))
    d_operand = view_as_operand(d_sums)
    for t in range(steps - 1, -1, -1):
        for b in range(rows):
            for j in range(0, size, WIDTH):
                i, f = load(gates, (b, t, 0, j)), load(gates, (b, t, 1, j))
                g, o = load(gates, (b, t, 2, j)), load(gates, (b, t, 3, j))
                tanh_cell, previous_cell = tanh(load(c, (b, t, j))), load(c, (b, max(t - 1, 0), j)) * min(t, 1)
                dh = load(d_h, (b, t, j)) + load(d_state, (b, j))
                dc = load(d_cell, (b, j)) + dh * o * (1 - tanh_cell * tanh_cell)
                store(d_cell, (b, j), dc * f)
                store(d_inputs, (b, t, 0, j), dc * g * i * (1 - i))
                store(d_inputs, (b, t, 1, j), dc * previous_cell * f * (1 - f))
                store(d_inputs, (b, t, 2, j), dc * i * (1 - g * g))
                store(d_inputs, (b, t, 3, j), dh * tanh_cell * o * (1 - o))
            for j in range(0, 4 * size, WIDTH):
                add_to(d_bias, (j,), load(d_sums, (b, t, j)))
        multiply_packed(d_state, d_operand[:, t], packed)
