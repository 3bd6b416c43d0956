"""The exclusive cumulative sum on a CPU. torch's cumsum is slow along any axis but the last."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.matmul import Array, allocate_buffer
from knowtrace.kernels.simd import WIDTH, full, load, reduce_sum, store


def compute_exclusive_cumsum(x: Tensor, weights: Tensor, divisors: Tensor) -> Tensor:
    return _ExclusiveCumsum.apply(x.contiguous(), weights.contiguous(), divisors.expand_as(weights).contiguous())


class _ExclusiveCumsum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, divisors: Tensor) -> Tensor:
        y = torch.empty_like(x)
        _forward(x, weights, divisors, y)
        ctx.save_for_backward(x, weights, divisors, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, ...]:
        gradients = tuple(torch.empty_like(x) for x in ctx.saved_tensors[:3])
        _backward(*ctx.saved_tensors, d_y.contiguous(), *gradients)
        return gradients


@jit_kernel
def _forward(x: Array, weights: Array, divisors: Array, y: Array) -> None:
    rows, steps, size = x.shape
    for b in range(rows):
        sums = allocate_buffer(1, size)
        for t in range(steps):
            weight, scale = full(weights[b, t, 0]), 1 / full(divisors[b, t, 0])
            for j in range(0, size, WIDTH):
                prefix_sum = load(sums, (0, j))
                store(y, (b, t, j), prefix_sum * scale)
                store(sums, (0, j), prefix_sum + weight * load(x, (b, t, j)))


@jit_kernel
def _backward(
    x: Array, weights: Array, divisors: Array, y: Array, d_y: Array, d_x: Array, d_weights: Array, d_divisors: Array
) -> None:
    rows, steps, size = x.shape
    for b in range(rows):
        d_sums = allocate_buffer(1, size)
        for t in range(steps - 1, -1, -1):
            scale, d_weight, d_divisor = 1 / full(divisors[b, t, 0]), full(0), full(0)
            for j in range(0, size, WIDTH):
                suffix_sum, d = load(d_sums, (0, j)), load(d_y, (b, t, j)) * scale
                store(d_x, (b, t, j), suffix_sum * weights[b, t, 0])
                store(d_sums, (0, j), suffix_sum + d)
                d_weight += suffix_sum * load(x, (b, t, j))
                d_divisor -= d * load(y, (b, t, j))
            d_weights[b, t, 0], d_divisors[b, t, 0] = reduce_sum(d_weight), reduce_sum(d_divisor)
