"""Matrix products in float32 with AVX-512. torch uses MKL for these, which does not use AVX-512 on AMD processors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.matmul import HAS_AVX512, Array, allocate_buffer, multiply_packed, pack_panels
from knowtrace.kernels.simd import WIDTH, load, store

ROW_BLOCK_SIZE = 40


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _should_use_custom_gemm(x, weight.T):
        return F.linear(x, weight, bias)
    bias = torch.zeros(len(weight)) if bias is None else bias
    return _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], len(weight))


def multiply_matrices(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias, for two matrices, with no gradient."""
    if not _should_use_custom_gemm(a, b):
        return a @ b if bias is None else torch.addmm(bias, a, b)
    if a.shape[1] != len(b):
        raise ValueError(f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    c = torch.empty(len(a), b.shape[1])
    # A transposed operand is passed in its storage order, to avoid a copy.
    operands = (part for x in (a, b) for part in ((x.T, True) if x.T.is_contiguous() else (x.contiguous(), False)))
    _multiply(*operands, torch.zeros(b.shape[1]) if bias is None else bias, c)
    return c


def _should_use_custom_gemm(a: Tensor, b: Tensor) -> bool:
    in_float32 = a.dtype == b.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return HAS_AVX512 and in_float32 and b.shape[1] >= 2 * WIDTH


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply_matrices(x, weight.T, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return multiply_matrices(d_y, weight), multiply_matrices(d_y.T, x), d_y.sum(0)


@jit_kernel
def _multiply(a: Array, a_is_transposed: bool, b: Array, b_is_transposed: bool, bias: Array, c: Array) -> None:
    left, packed = a.T if a_is_transposed else a, pack_panels(b.T if b_is_transposed else b)
    block = allocate_buffer(ROW_BLOCK_SIZE, c.shape[1])
    for start in range(0, len(c), ROW_BLOCK_SIZE):
        rows = min(ROW_BLOCK_SIZE, len(c) - start)
        multiply_packed(block[:rows], left[start:], packed)
        for i in range(rows):
            for j in range(0, c.shape[1], WIDTH):
                store(c, (start + i, j), load(block, (i, j)) + load(bias, (j,)))
