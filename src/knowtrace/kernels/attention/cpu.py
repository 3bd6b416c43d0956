"""Causal attention on a CPU.

The kernel takes 16 queries at a time, one in each lane, against the keys up to the last of them. So the masked
half is never computed, and sums over keys are plain additions. The backward pass recomputes the weights.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.attention.reference import MASKED, MIN_DECAY
from knowtrace.kernels.bridge import jit_function, jit_kernel
from knowtrace.kernels.dropout.cpu import DropoutState, draw_mask
from knowtrace.kernels.matmul import Array, allocate_buffer, multiply
from knowtrace.kernels.simd import (
    WIDTH,
    Vector,
    exp,
    full,
    if_less,
    iota,
    load,
    maximum,
    round_up_to_width,
    sqrt,
    store,
)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    strict: bool,
    dropout: float,
    rates: Tensor | None = None,
    distance_penalties: Tensor | None = None,
) -> Tensor:
    rates = torch.empty(0, 0, 0) if rates is None else rates.float().contiguous()
    penalties = torch.empty(0) if distance_penalties is None else distance_penalties.float().contiguous()
    return _Attention.apply(
        q.contiguous(), k.contiguous(), v.contiguous(), rates, penalties, int(strict), DropoutState.draw(dropout)
    )


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        rates: Tensor,
        penalties: Tensor,
        min_distance: int,
        dropout_state: DropoutState,
    ) -> Tensor:
        attended = torch.empty_like(v)
        _forward(q, k, v, rates, penalties, min_distance, dropout_state, attended)
        ctx.save_for_backward(q, k, v, rates, penalties)
        ctx.min_distance, ctx.dropout_state = min_distance, dropout_state
        return attended

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_attended: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(x) for x in ctx.saved_tensors[:4]]
        _backward(*ctx.saved_tensors, ctx.min_distance, ctx.dropout_state, d_attended.contiguous(), *gradients)
        return *gradients, None, None, None


@jit_function
def _read_head(x: Array, b: int, head: int, factor: float, matrix: Array) -> None:
    for t in range(x.shape[1]):
        for j in range(0, x.shape[3], WIDTH):
            store(matrix, (t, j), load(x, (b, t, head, j)) * factor)


@jit_function
def _write_head(matrix: Array, factor: float, x: Array, b: int, head: int) -> None:
    for t in range(x.shape[1]):
        for j in range(0, x.shape[3], WIDTH):
            store(x, (b, t, head, j), load(matrix, (t, j)) * factor)


@jit_function
def _multiply_by_queries(keys: Array, queries: Array, transposed: Array, output: Array) -> None:
    """output [keys, 16] = keys @ queries.T."""
    for i in range(WIDTH):
        for j in range(len(transposed)):
            transposed[j, i] = queries[i, j]
    multiply(output, keys, transposed, False)


@jit_function
def _subtract_distance_penalty(scores: Array, start: int, penalty: float) -> None:
    for j in range(len(scores)):
        store(scores, (j, 0), load(scores, (j, 0)) - penalty * iota(start - j))


@jit_function
def _softmax(scores: Array, start: int, min_distance: int, weights: Array) -> Vector:
    """Over the keys with i − j ≥ min_distance. The weights are still to be multiplied by the result."""
    last_visible, max_score, sums = iota(start - min_distance), full(MASKED), full(0)
    for j in range(len(scores)):
        max_score = maximum(max_score, if_less(last_visible, j, MASKED, load(scores, (j, 0))))
    for j in range(len(scores)):
        weight = if_less(last_visible, j, 0, exp(load(scores, (j, 0)) - max_score))
        store(weights, (j, 0), weight)
        sums += weight
    return 1 / maximum(sums, 1e-20)


@jit_function
def _apply_decay(scores: Array, start: int, min_distance: int, rate: Vector, decays: Array, slopes: Array) -> None:
    """Decay the scores in place. Store each factor, and each new score's derivative with respect to the rate."""
    normaliser, tail_sum = _softmax(scores, start, min_distance, decays), full(0)
    for j in range(len(scores) - 1, -1, -1):
        store(slopes, (j, 0), tail_sum * normaliser * iota(start - j))
        tail_sum += load(decays, (j, 0))
    for j in range(len(scores)):
        distance = sqrt(load(slopes, (j, 0)))
        decay = exp(0 - rate * distance)
        score = load(scores, (j, 0)) * maximum(decay, MIN_DECAY)
        store(scores, (j, 0), score)
        store(decays, (j, 0), maximum(decay, MIN_DECAY))
        store(slopes, (j, 0), if_less(decay, MIN_DECAY, 0, 0 - distance * score))


@jit_kernel
def _forward(
    q: Array,
    k: Array,
    v: Array,
    rates: Array,
    penalties: Array,
    min_distance: int,
    dropout_state: DropoutState,
    attended: Array,
) -> None:
    rows, steps, heads, size = q.shape
    padded, counter = round_up_to_width(steps), 0
    queries, keys, values, output = [allocate_buffer(padded, size) for _ in range(4)]
    scores, weights, decays, slopes = [allocate_buffer(steps, WIDTH) for _ in range(4)]
    transposed = allocate_buffer(size, WIDTH)
    for b in range(rows):
        for head in range(heads):
            _read_head(q, b, head, size**-0.5, queries)
            _read_head(k, b, head, 1.0, keys)
            _read_head(v, b, head, 1.0, values)
            for start in range(0, steps, WIDTH):
                end = min(start + WIDTH, steps)
                _multiply_by_queries(keys, queries[start:], transposed, scores[:end])
                if penalties.size:
                    _subtract_distance_penalty(scores[:end], start, penalties[head])
                if rates.size:
                    _apply_decay(scores[:end], start, min_distance, load(rates, (b, head, start)), decays, slopes)
                normaliser = _softmax(scores[:end], start, min_distance, weights)
                for j in range(end):
                    store(weights, (j, 0), load(weights, (j, 0)) * normaliser * draw_mask(dropout_state, counter + j))
                multiply(output[start:end], weights.T, values[:end], False)
                counter += end
            _write_head(output, 1.0, attended, b, head)


@jit_kernel
def _backward(
    q: Array,
    k: Array,
    v: Array,
    rates: Array,
    penalties: Array,
    min_distance: int,
    dropout_state: DropoutState,
    d_attended: Array,
    d_q: Array,
    d_k: Array,
    d_v: Array,
    d_rates: Array,
) -> None:
    rows, steps, heads, size = q.shape
    padded, counter = round_up_to_width(steps), 0
    queries, keys, values, d_head, d_queries, d_keys, d_values = [allocate_buffer(padded, size) for _ in range(7)]
    scores, weights, decays, slopes, d_scores = [allocate_buffer(steps, WIDTH) for _ in range(5)]
    transposed = allocate_buffer(size, WIDTH)
    for b in range(rows):
        for head in range(heads):
            _read_head(q, b, head, size**-0.5, queries)
            _read_head(k, b, head, 1.0, keys)
            _read_head(v, b, head, 1.0, values)
            _read_head(d_attended, b, head, 1.0, d_head)
            d_keys.fill(0)
            d_values.fill(0)
            for start in range(0, steps, WIDTH):
                end = min(start + WIDTH, steps)
                _multiply_by_queries(keys, queries[start:], transposed, scores[:end])
                if penalties.size:
                    _subtract_distance_penalty(scores[:end], start, penalties[head])
                _multiply_by_queries(values, d_head[start:], transposed, d_scores[:end])
                if rates.size:
                    _apply_decay(scores[:end], start, min_distance, load(rates, (b, head, start)), decays, slopes)
                normaliser, mean, d_rate = _softmax(scores[:end], start, min_distance, weights), full(0), full(0)
                dropped = scores  # reuses the buffer
                for j in range(end):
                    weight = load(weights, (j, 0)) * normaliser * draw_mask(dropout_state, counter + j)
                    weighted_gradient = weight * load(d_scores, (j, 0))
                    store(dropped, (j, 0), weight)
                    store(d_scores, (j, 0), weighted_gradient)
                    mean += weighted_gradient
                for j in range(end):
                    d_score = load(d_scores, (j, 0)) - load(weights, (j, 0)) * (normaliser * mean)
                    if rates.size:
                        d_rate += d_score * load(slopes, (j, 0))
                        d_score *= load(decays, (j, 0))
                    store(d_scores, (j, 0), d_score)
                if rates.size:
                    store(d_rates, (b, head, start), d_rate)
                multiply(d_values[:end], dropped, d_head[start:end], True)
                multiply(d_keys[:end], d_scores, queries[start:end], True)
                multiply(d_queries[start:end], d_scores.T, keys[:end], False)
                counter += end
            _write_head(d_queries, size**-0.5, d_q, b, head)
            _write_head(d_keys, 1.0, d_k, b, head)
            _write_head(d_values, 1.0, d_v, b, head)
