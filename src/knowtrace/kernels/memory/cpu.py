"""DKVMN's scan on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.matmul import Array, allocate_buffer
from knowtrace.kernels.simd import WIDTH, add_to, full, load, reduce_sum, store


def read_then_write(initial: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    return _Scan.apply(initial.contiguous(), weights.float().contiguous(), erase.contiguous(), add.contiguous())


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, initial: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
        reads = torch.empty_like(add)
        _forward(initial, weights, erase, add, reads)
        ctx.save_for_backward(initial, weights, erase, add)
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor, ...]:
        gradients = tuple(torch.zeros_like(x) for x in ctx.saved_tensors)
        _backward(*ctx.saved_tensors, d_reads.contiguous(), *gradients)
        return gradients


@jit_kernel
def _forward(initial: Array, weights: Array, erase: Array, add: Array, reads: Array) -> None:
    (rows, steps, slots), size = weights.shape, initial.shape[1]
    memory = allocate_buffer(slots, size)
    for b in range(rows):
        for i in range(slots):
            for j in range(0, size, WIDTH):
                store(memory, (i, j), load(initial, (i, j)))
        for t in range(steps):
            for j in range(0, size, WIDTH):
                e, a, read = load(erase, (b, t, j)), load(add, (b, t, j)), full(0)
                for i in range(slots):
                    w, m = weights[b, t, i], load(memory, (i, j))
                    read += w * m
                    store(memory, (i, j), m + w * (a - m * e))
                store(reads, (b, t, j), read)


@jit_kernel
def _backward(
    initial: Array,
    weights: Array,
    erase: Array,
    add: Array,
    d_reads: Array,
    d_initial: Array,
    d_weights: Array,
    d_erase: Array,
    d_add: Array,
) -> None:
    """The memory's columns are independent, so the scan is recomputed for 16 at a time, which fit in the cache."""
    (rows, steps, slots), size = weights.shape, initial.shape[1]
    memories, d_memory = allocate_buffer((steps + 1) * slots, WIDTH), allocate_buffer(slots, WIDTH)
    d_weights_by_lane = allocate_buffer(steps * slots, WIDTH)
    for b in range(rows):
        d_weights_by_lane.fill(0)
        for j in range(0, size, WIDTH):
            for i in range(slots):
                store(memories, (i, 0), load(initial, (i, j)))
                store(d_memory, (i, 0), full(0))
            for t in range(steps):
                e, a = load(erase, (b, t, j)), load(add, (b, t, j))
                for i in range(slots):
                    m = load(memories, (t * slots + i, 0))
                    store(memories, ((t + 1) * slots + i, 0), m + weights[b, t, i] * (a - m * e))
            for t in range(steps - 1, -1, -1):
                e, a, d_read = load(erase, (b, t, j)), load(add, (b, t, j)), load(d_reads, (b, t, j))
                d_e, d_a = full(0), full(0)
                for i in range(slots):
                    w, m, d_m = weights[b, t, i], load(memories, (t * slots + i, 0)), load(d_memory, (i, 0))
                    add_to(d_weights_by_lane, (t * slots + i, 0), d_read * m + d_m * (a - m * e))
                    d_e -= w * d_m * m
                    d_a += w * d_m
                    store(d_memory, (i, 0), d_m + w * (d_read - d_m * e))
                store(d_erase, (b, t, j), d_e)
                store(d_add, (b, t, j), d_a)
            for i in range(slots):
                add_to(d_initial, (i, j), load(d_memory, (i, 0)))
        for t in range(steps):
            for i in range(slots):
                d_weights[b, t, i] = reduce_sum(load(d_weights_by_lane, (t * slots + i, 0)))
