"""LPKT's recurrence on a CPU, in float32.

The skills that a student has not yet practised have identical rows of H, so one row stands for all of them. The cost
then follows the student's distinct skills. At each step, the rows of all students share one matrix product.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.dropout.cpu import DropoutState, draw_mask
from knowtrace.kernels.linear.cpu import multiply_matrices
from knowtrace.kernels.lpkt_scan.reference import LPKTWeights
from knowtrace.kernels.matmul import Array, allocate_buffer, multiply_packed, pack_panels
from knowtrace.kernels.rows.cpu import validate_ids
from knowtrace.kernels.simd import WIDTH, add_to, full, load, sigmoid, store, tanh


class _Layout(NamedTuple):
    """The stored rows of H, in order of step and student. The last four arrays have one entry per row."""

    bounds: Array  # [T + 1]: the first row of each step
    students: Array
    parents: Array  # the row that it continues, counted from the previous step's first row
    relevance: Array  # ρ
    read_weights: Array  # its share of r


def run_lpkt_scan(
    gain_inputs: Tensor,
    forget_inputs: Tensor,
    skills: Tensor,
    skill_count: int,
    gamma: float,
    initial: Tensor,
    weights: LPKTWeights,
    rate: float,
) -> Tensor:
    layout = _Layout(*_make_layout(validate_ids(skills, skill_count + 1), skill_count, float(gamma)))
    tensors = (tensor.float().contiguous() for tensor in (gain_inputs, forget_inputs, initial, *weights))
    return _Scan.apply(layout, DropoutState.draw(rate), torch.is_grad_enabled(), *tensors)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: _Layout, dropout_state: DropoutState, saves_rows: bool, *tensors: Tensor) -> Tensor:
        gain_inputs, forget_inputs, initial, *weights = tensors
        reads, gains = torch.zeros_like(forget_inputs), torch.empty_like(forget_inputs)
        activations = torch.empty(*reads.shape[:2], 2, len(initial))
        rows, keeps = (torch.empty(len(layout.students) if saves_rows else 0, len(initial)) for _ in range(2))
        transposed, outputs = (weight.T.contiguous() for weight in weights), (reads, gains, activations, rows, keeps)
        _forward(gain_inputs, forget_inputs, initial, *transposed, layout, dropout_state, *outputs)
        ctx.save_for_backward(*weights, *outputs)
        ctx.layout, ctx.dropout_state = layout, dropout_state
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        *weights, reads, gains, activations, rows, keeps = ctx.saved_tensors
        d_gain, d_forget, d_keep = torch.empty_like(activations), torch.zeros_like(reads), torch.empty_like(keeps)
        d_initial = torch.empty(reads.shape[2])
        outputs = d_gain, d_forget, d_keep, d_initial
        _backward(d_reads.contiguous(), *weights, ctx.layout, ctx.dropout_state, activations, rows, keeps, *outputs)
        d_weights = (
            multiply_matrices(d.flatten(0, -2).T, operand.flatten(0, -2))
            for d, operand in ((d_gain.flatten(2), reads), (d_forget, gains), (d_keep, rows))
        )
        return None, None, None, d_gain.flatten(2), d_forget, d_initial, *d_weights


@jit_kernel
def _make_layout(skills: Array, skill_count: int, gamma: float) -> tuple[Array, ...]:
    """The fields of `_Layout`. A student's first row is the shared one, and the others follow in order of practice."""
    batch_size, steps, _ = skills.shape
    slots, counts = np.zeros((batch_size, skill_count), np.int64), np.empty((steps, batch_size), np.int64)
    row_count = 0
    for b in range(batch_size):
        count = 1
        for t in range(steps):
            for skill in skills[b, t]:
                if skill < skill_count and slots[b, skill] == 0:
                    slots[b, skill] = count
                    count += 1
            counts[t, b] = count
            row_count += count
    bounds, previous_starts = np.zeros(steps + 1, np.int64), np.zeros(batch_size, np.int64)
    students, parents = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    relevance, read_weights = np.empty(row_count, np.float32), np.empty(row_count, np.float32)
    start = 0
    for t in range(steps):
        for b in range(batch_size):
            for slot in range(counts[t, b]):
                students[start + slot], relevance[start + slot] = b, gamma
                parents[start + slot] = previous_starts[b] + (slot if t and slot < counts[t - 1, b] else 0)
            total = gamma * skill_count
            for skill in skills[b, t]:
                if skill < skill_count:
                    relevance[start + slots[b, skill]] = 1
                    total += 1 - gamma
            for slot in range(counts[t, b]):
                multiplicity = 1 if slot else skill_count + 1 - counts[t, b]
                read_weights[start + slot] = multiplicity * relevance[start + slot] / total
            previous_starts[b] = start - bounds[t]
            start += counts[t, b]
        bounds[t + 1] = start
    return bounds, students, parents, relevance, read_weights


@jit_kernel
def _forward(
    gain_inputs: Array,
    forget_inputs: Array,
    initial: Array,
    read_weight: Array,
    gain_weight: Array,
    state_weight: Array,
    layout: _Layout,
    dropout_state: DropoutState,
    reads: Array,
    gains: Array,
    activations: Array,
    rows: Array,
    keeps: Array,
) -> None:
    """The weights are transposed. `rows` and `keeps` receive H_(t−1) and the forget gates, unless they are empty."""
    batch_size, steps, size = reads.shape
    bounds, students, parents, relevance, read_weights = layout
    read, gain, state = pack_panels(read_weight), pack_panels(gain_weight), pack_panels(state_weight)
    current, updated, sums = [allocate_buffer(bounds[-1] - bounds[-2], size) for _ in range(3)]
    read_sums, gain_sums, dropped = [allocate_buffer(batch_size, columns) for columns in (2 * size, size, size)]
    for j in range(0, size, WIDTH):
        store(updated, (0, j), load(initial, (j,)))
    for t in range(steps):
        first, count = bounds[t], bounds[t + 1] - bounds[t]
        for i in range(count):
            b, parent, weight = students[first + i], parents[first + i], full(read_weights[first + i])
            for j in range(0, size, WIDTH):
                store(current, (i, j), load(updated, (parent, j)))
                add_to(reads, (b, t, j), weight * load(updated, (parent, j)))
        multiply_packed(read_sums, reads[:, t], read)
        for b in range(batch_size):
            for j in range(0, size, WIDTH):
                gate = sigmoid(load(read_sums, (b, j)) + load(gain_inputs, (b, t, j)))
                level = (1 + tanh(load(read_sums, (b, size + j)) + load(gain_inputs, (b, t, size + j)))) * 0.5
                store(activations, (b, t, 0, j), gate)
                store(activations, (b, t, 1, j), level)
                store(gains, (b, t, j), gate * level)
                store(dropped, (b, j), gate * level * draw_mask(dropout_state, (b * steps + t) * size + j))
        multiply_packed(gain_sums, gains[:, t], gain)
        multiply_packed(sums[:count], current, state)
        for i in range(count):
            b, rho = students[first + i], full(relevance[first + i])
            for j in range(0, size, WIDTH):
                keep = sigmoid(load(sums, (i, j)) + load(gain_sums, (b, j)) + load(forget_inputs, (b, t, j)))
                store(updated, (i, j), rho * load(dropped, (b, j)) + keep * load(current, (i, j)))
                if rows.size:
                    store(rows, (first + i, j), load(current, (i, j)))
                    store(keeps, (first + i, j), keep)


@jit_kernel
def _backward(
    d_reads: Array,
    read_weight: Array,
    gain_weight: Array,
    state_weight: Array,
    layout: _Layout,
    dropout_state: DropoutState,
    activations: Array,
    rows: Array,
    keeps: Array,
    d_gain: Array,
    d_forget: Array,
    d_keep: Array,
    d_initial: Array,
) -> None:
    batch_size, steps, size = d_reads.shape
    bounds, students, parents, relevance, read_weights = layout
    read, gain, state = pack_panels(read_weight), pack_panels(gain_weight), pack_panels(state_weight)
    d_current, d_updated, sums = [allocate_buffer(bounds[-1] - bounds[-2], size) for _ in range(3)]
    student_sums, d_dropped = allocate_buffer(batch_size, size), allocate_buffer(batch_size, size)
    for t in range(steps - 1, -1, -1):
        first, count = bounds[t], bounds[t + 1] - bounds[t]
        d_dropped.fill(0)
        for i in range(count):
            b, rho = students[first + i], full(relevance[first + i])
            for j in range(0, size, WIDTH):
                d_new, keep = load(d_updated, (i, j)), load(keeps, (first + i, j))
                d_sum = d_new * load(rows, (first + i, j)) * keep * (1 - keep)
                store(d_keep, (first + i, j), d_sum)
                add_to(d_forget, (b, t, j), d_sum)
                add_to(d_dropped, (b, j), rho * d_new)
                store(d_current, (i, j), d_new * keep)
                store(d_updated, (i, j), full(0))
        multiply_packed(student_sums, d_forget[:, t], gain)
        for b in range(batch_size):
            for j in range(0, size, WIDTH):
                gate, level = load(activations, (b, t, 0, j)), load(activations, (b, t, 1, j))
                mask = draw_mask(dropout_state, (b * steps + t) * size + j)
                d_log_gain = (load(student_sums, (b, j)) + load(d_dropped, (b, j)) * mask) * gate * level
                store(d_gain, (b, t, 0, j), d_log_gain * (1 - gate))
                store(d_gain, (b, t, 1, j), d_log_gain * 2 * (1 - level))
        multiply_packed(student_sums, d_gain.reshape((batch_size, steps, 2 * size))[:, t], read)
        multiply_packed(sums[:count], d_keep[first:], state)
        for i in range(count):
            b, parent, weight = students[first + i], parents[first + i], full(read_weights[first + i])
            for j in range(0, size, WIDTH):
                d_read = load(d_reads, (b, t, j)) + load(student_sums, (b, j))
                add_to(d_updated, (parent, j), load(d_current, (i, j)) + load(sums, (i, j)) + weight * d_read)
    for j in range(0, size, WIDTH):
        store(d_initial, (j,), load(d_updated, (0, j)))
