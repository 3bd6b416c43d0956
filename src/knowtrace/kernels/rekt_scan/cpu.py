"""ReKT's recurrence on a CPU, in float32.

A step's depth is the length of its chain of sources. Steps of equal depth are independent, so they share one matrix
product. Steps are indexed b·T + t, and the initial state is the row after the last step's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.dropout.cpu import DropoutState, draw_mask
from knowtrace.kernels.linear.cpu import multiply_matrices
from knowtrace.kernels.matmul import Array, allocate_buffer, multiply_packed, pack_panels
from knowtrace.kernels.simd import WIDTH, add_to, load, sigmoid, store, tanh

ROW_BLOCK_SIZE = 48


def run_rekt_scan(
    forget_inputs: Tensor,
    update_inputs: Tensor,
    sources: Tensor,
    initial: Tensor,
    forget_weight: Tensor,
    update_weight: Tensor,
    rate: float,
) -> Tensor:
    inputs = (x.float().flatten(0, 1).contiguous() for x in (forget_inputs, update_inputs))
    weights, schedule = torch.stack([forget_weight, update_weight]), _make_schedule(sources.contiguous())
    return _Scan.apply(*inputs, initial, weights, schedule, DropoutState.draw(rate)).view(forget_inputs.shape)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        forget_inputs: Tensor,
        update_inputs: Tensor,
        initial: Tensor,
        weights: Tensor,
        schedule: tuple[Array, Array, Array],
        dropout_state: DropoutState,
    ) -> Tensor:
        reads, gates = torch.empty_like(forget_inputs), torch.empty_like(forget_inputs)
        states = torch.empty(len(reads) + 1, len(initial))
        states[-1] = initial
        _forward(forget_inputs, update_inputs, weights.mT.contiguous(), *schedule, dropout_state, states, reads, gates)
        ctx.save_for_backward(weights, states, reads, gates)
        ctx.schedule, ctx.dropout_state = schedule, dropout_state
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        weights, states, reads, gates = ctx.saved_tensors
        d_states, d_inputs, dropped = (
            torch.zeros_like(states),
            torch.empty(2, *reads.shape),
            torch.empty(2, *reads.shape),
        )
        outputs = d_states, d_inputs, dropped
        _backward(d_reads.contiguous(), weights, *ctx.schedule, ctx.dropout_state, states, reads, gates, *outputs)
        d_weights = torch.stack([multiply_matrices(d.T, x) for d, x in zip(d_inputs, dropped, strict=True)])
        return *d_inputs, d_states[-1], d_weights, None, None


@jit_kernel
def _make_schedule(sources: Array) -> tuple[Array, Array, Array]:
    """Each step's source row, the steps in order of depth, and the bounds of blocks of equal depth in that order."""
    rows, steps = sources.shape
    source_rows, depths = np.empty(rows * steps, np.int64), np.empty(rows * steps, np.int64)
    depth_starts = np.zeros(steps + 1, np.int64)
    for n in range(rows * steps):
        source = sources[n // steps, n % steps]
        if not -1 <= source < n % steps:
            raise IndexError("sources[b, t] must be in [-1, t)")
        source_rows[n] = rows * steps if source < 0 else n - n % steps + source
        depths[n] = 0 if source < 0 else depths[source_rows[n]] + 1
        depth_starts[depths[n] + 1] += 1
    bounds, block_count = np.empty(rows * steps + 1, np.int64), 0
    for depth in range(steps):
        depth_starts[depth + 1] += depth_starts[depth]
        for start in range(depth_starts[depth], depth_starts[depth + 1], ROW_BLOCK_SIZE):
            bounds[block_count] = start
            block_count += 1
    bounds[block_count] = rows * steps
    order = np.empty(rows * steps, np.int64)
    for n in range(rows * steps):
        order[depth_starts[depths[n]]] = n
        depth_starts[depths[n]] += 1
    return source_rows, order, bounds[: block_count + 1]


@jit_kernel
def _forward(
    forget_inputs: Array,
    update_inputs: Array,
    transposed_weights: Array,
    sources: Array,
    order: Array,
    bounds: Array,
    dropout_state: DropoutState,
    states: Array,
    reads: Array,
    gates: Array,
) -> None:
    size = states.shape[1]
    forget_weight, update_weight = pack_panels(transposed_weights[0]), pack_panels(transposed_weights[1])
    operand, sums = allocate_buffer(ROW_BLOCK_SIZE, size), allocate_buffer(ROW_BLOCK_SIZE, size)
    for block in range(len(bounds) - 1):
        steps = order[bounds[block] : bounds[block + 1]]
        for i, n in enumerate(steps):
            for j in range(0, size, WIDTH):
                store(operand, (i, j), load(states, (sources[n], j)) * draw_mask(dropout_state, 2 * n * size + j))
        multiply_packed(sums[: len(steps)], operand, forget_weight)
        for i, n in enumerate(steps):
            for j in range(0, size, WIDTH):
                gate = sigmoid(load(sums, (i, j)) + load(forget_inputs, (n, j)))
                r = load(states, (sources[n], j)) * gate
                store(gates, (n, j), gate)
                store(reads, (n, j), r)
                store(operand, (i, j), r * draw_mask(dropout_state, (2 * n + 1) * size + j))
        multiply_packed(sums[: len(steps)], operand, update_weight)
        for i, n in enumerate(steps):
            for j in range(0, size, WIDTH):
                store(states, (n, j), load(reads, (n, j)) + tanh(load(sums, (i, j)) + load(update_inputs, (n, j))))


@jit_kernel
def _backward(
    d_reads: Array,
    weights: Array,
    sources: Array,
    order: Array,
    bounds: Array,
    dropout_state: DropoutState,
    states: Array,
    reads: Array,
    gates: Array,
    d_states: Array,
    d_inputs: Array,
    dropped: Array,
) -> None:
    """Also stores dropout(h) and dropout(r) in `dropped`, for the gradients of the weights."""
    size = states.shape[1]
    forget_weight, update_weight = pack_panels(weights[0]), pack_panels(weights[1])
    operand, sums = allocate_buffer(ROW_BLOCK_SIZE, size), allocate_buffer(ROW_BLOCK_SIZE, size)
    for block in range(len(bounds) - 2, -1, -1):
        steps = order[bounds[block] : bounds[block + 1]]
        for i, n in enumerate(steps):
            for j in range(0, size, WIDTH):
                update = load(states, (n, j)) - load(reads, (n, j))
                d_update = load(d_states, (n, j)) * (1 - update * update)
                store(d_inputs, (1, n, j), d_update)
                store(operand, (i, j), d_update)
        multiply_packed(sums[: len(steps)], operand, update_weight)
        for i, n in enumerate(steps):
            for j in range(0, size, WIDTH):
                r, gate = load(reads, (n, j)), load(gates, (n, j))
                mask = draw_mask(dropout_state, (2 * n + 1) * size + j)
                d_r = load(d_reads, (n, j)) + load(d_states, (n, j)) + load(sums, (i, j)) * mask
                d_forget = d_r * r * (1 - gate)
                store(dropped, (1, n, j), r * mask)
                store(d_inputs, (0, n, j), d_forget)
                store(operand, (i, j), d_forget)
                add_to(d_states, (sources[n], j), d_r * gate)
        multiply_packed(sums[: len(steps)], operand, forget_weight)
        for i, n in enumerate(steps):
            for j in range(0, size, WIDTH):
                mask = draw_mask(dropout_state, 2 * n * size + j)
                store(dropped, (0, n, j), load(states, (sources[n], j)) * mask)
                add_to(d_states, (sources[n], j), load(sums, (i, j)) * mask)
