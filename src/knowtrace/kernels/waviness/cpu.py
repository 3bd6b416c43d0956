"""The waviness penalty on a CPU. One pass computes the sum and its gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.matmul import Array, allocate_buffer
from knowtrace.kernels.simd import WIDTH, full, if_less, load, reduce_sum, sigmoid, store


def compute_waviness(logits: Tensor, real: Tensor, l1: float, l2: float) -> Tensor:
    return _Waviness.apply(logits.contiguous(), real.contiguous(), float(l1), float(l2))


class _Waviness(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, real: Tensor, l1: float, l2: float) -> Tensor:
        ctx.gradient = torch.empty_like(logits)
        return torch.tensor(_compute_sum_and_gradient(logits, real, l1, l2, ctx.gradient), dtype=torch.float32)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sum: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.gradient * d_sum, None, None, None


@jit_kernel
def _compute_sum_and_gradient(logits: Array, real: Array, l1: float, l2: float, gradient: Array) -> float:
    rows, steps, skills = logits.shape
    previous_p, previous_d_change, penalty = allocate_buffer(1, skills), allocate_buffer(1, skills), 0.0
    for b in range(rows):
        for t in range(steps + 1):  # a step's gradient is known one step later
            is_counted, sums = full(0 < t < steps and real[b, t]), full(0)
            for j in range(0, skills, WIDTH):
                old_p, p = load(previous_p, (0, j)), sigmoid(load(logits, (b, min(t, steps - 1), j)))
                change = (p - old_p) * is_counted
                signed_l1 = if_less(0, change, l1, if_less(change, 0, -l1, 0))
                sums += change * (signed_l1 + l2 * change)
                d_change = signed_l1 + 2 * l2 * change
                if t:
                    store(gradient, (b, t - 1, j), (load(previous_d_change, (0, j)) - d_change) * old_p * (1 - old_p))
                store(previous_p, (0, j), p)
                store(previous_d_change, (0, j), d_change)
            penalty += reduce_sum(sums)
    return penalty
