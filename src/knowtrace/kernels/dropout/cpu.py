"""Dropout on a CPU. No mask is stored: the backward pass regenerates it from the seed."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import draw_seed, jit_function, jit_kernel
from knowtrace.kernels.matmul import Array, allocate_buffer
from knowtrace.kernels.simd import WIDTH, Vector, add_to, full, if_less, iota, load, reduce_sum, store, uniform


class DropoutState(NamedTuple):
    rate: float
    seed: int

    @classmethod
    def draw(cls, rate: float) -> "DropoutState":
        return cls(float(rate), draw_seed() if rate else 0)


@jit_function
def draw_mask(dropout_state: DropoutState, counter: int) -> Vector:
    """0 where a value is dropped, and 1 / (1 − rate) elsewhere."""
    if dropout_state.rate == 0:
        return full(1)
    return if_less(uniform(dropout_state.seed, counter), dropout_state.rate, 0, 1 / (1 - dropout_state.rate))


def dropout(x: Tensor, rate: float, relu: bool = False) -> Tensor:
    if not rate:
        return x.relu() if relu else x
    return _Dropout.apply(x.contiguous(), DropoutState.draw(rate), relu)


def add_and_norm(residual: Tensor, x: Tensor, rate: float, norm: Any) -> Tensor:
    residual, rows = (part.to(x.dtype).reshape(-1, x.shape[-1]).contiguous() for part in (residual.expand_as(x), x))
    return _AddAndNorm.apply(residual, rows, norm.weight, norm.bias, norm.eps, DropoutState.draw(rate)).view_as(x)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout_state: DropoutState, relu: bool) -> Tensor:
        y = torch.empty_like(x)
        _apply_mask(x.view(-1), x.view(-1), dropout_state, relu, y.view(-1))
        ctx.save_for_backward(y)
        ctx.dropout_state, ctx.relu = dropout_state, relu
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, None, None]:
        (y,) = ctx.saved_tensors
        d_x = torch.empty_like(y)
        _apply_mask(d_y.contiguous().view(-1), y.view(-1), ctx.dropout_state, ctx.relu, d_x.view(-1))
        return d_x, None, None


class _AddAndNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, residual: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float, dropout_state: DropoutState
    ) -> Tensor:
        y, normalised, scales = torch.empty_like(x), torch.empty_like(x), torch.empty(len(x))
        _norm_forward(residual, x, weight, bias, eps, dropout_state, y, normalised, scales)
        ctx.save_for_backward(weight, normalised, scales)
        ctx.dropout_state = dropout_state
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        weight, normalised, scales = ctx.saved_tensors
        gradients = *(torch.empty_like(normalised) for _ in range(2)), *(torch.zeros_like(weight) for _ in range(2))
        _norm_backward(d_y.contiguous(), weight, normalised, scales, ctx.dropout_state, *gradients)
        return *gradients, None, None


@jit_kernel
def _apply_mask(x: Array, signs: Array, dropout_state: DropoutState, relu: bool, y: Array) -> None:
    for j in range(0, len(x), WIDTH):
        value = load(x, (j,)) * draw_mask(dropout_state, j // WIDTH)
        store(y, (j,), value * if_less(0, load(signs, (j,)), 1, 0) if relu else value)


@jit_kernel
def _norm_forward(
    residual: Array,
    x: Array,
    weight: Array,
    bias: Array,
    eps: float,
    dropout_state: DropoutState,
    y: Array,
    normalised: Array,
    scales: Array,
) -> None:
    rows, size = x.shape
    summed = allocate_buffer(1, size)
    for n in range(rows):
        sums, squares = full(0), full(0)
        for j in range(0, size, WIDTH):
            value = load(residual, (n, j)) + load(x, (n, j)) * draw_mask(dropout_state, n * size + j)
            store(summed, (0, j), value)
            sums += value
        mean = full(reduce_sum(sums) / size)
        for j in range(0, size, WIDTH):
            centred = if_less(iota(j), size, load(summed, (0, j)) - mean, 0)
            squares += centred * centred
        scales[n] = 1 / (reduce_sum(squares) / size + eps) ** 0.5
        scale = full(scales[n])
        for j in range(0, size, WIDTH):
            value = (load(summed, (0, j)) - mean) * scale
            store(normalised, (n, j), value)
            store(y, (n, j), value * load(weight, (j,)) + load(bias, (j,)))


@jit_kernel
def _norm_backward(
    d_y: Array,
    weight: Array,
    normalised: Array,
    scales: Array,
    dropout_state: DropoutState,
    d_residual: Array,
    d_x: Array,
    d_weight: Array,
    d_bias: Array,
) -> None:
    rows, size = d_y.shape
    for n in range(rows):
        sums, dot_products = full(0), full(0)
        for j in range(0, size, WIDTH):
            d, value = load(d_y, (n, j)), load(normalised, (n, j))
            add_to(d_weight, (j,), d * value)
            add_to(d_bias, (j,), d)
            d *= load(weight, (j,))
            sums += d
            dot_products += d * value
        mean, mean_dot_product, scale = (
            full(reduce_sum(sums) / size),
            full(reduce_sum(dot_products) / size),
            full(scales[n]),
        )
        for j in range(0, size, WIDTH):
            d = (load(d_y, (n, j)) * load(weight, (j,)) - mean - load(normalised, (n, j)) * mean_dot_product) * scale
            store(d_residual, (n, j), d)
            store(d_x, (n, j), d * draw_mask(dropout_state, n * size + j))
