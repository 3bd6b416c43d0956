"""DIMKT's recurrence on a CPU, in float32."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.dimkt_scan.reference import DIMKTWeights
from knowtrace.kernels.dropout.cpu import DropoutState, draw_mask
from knowtrace.kernels.linear.cpu import multiply_matrices
from knowtrace.kernels.matmul import Array, allocate_buffer, multiply_packed, pack_panels
from knowtrace.kernels.simd import WIDTH, add_to, load, sigmoid, store, tanh


def run_dimkt_scan(
    x: Tensor, gain_inputs: Tensor, gate_inputs: Tensor, initial: Tensor, weights: DIMKTWeights, rate: float
) -> Tensor:
    tensors = (tensor.float().contiguous() for tensor in (x, gain_inputs, gate_inputs, initial, *weights))
    return _Scan.apply(DropoutState.draw(rate), *tensors)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dropout_state: DropoutState, *tensors: Tensor) -> Tensor:
        x, gain_inputs, gate_inputs, initial, difference, difference_bias, gain, gate = tensors
        states, activations = torch.empty_like(x), torch.empty(*x.shape[:2], 5, x.shape[2])
        states[:, 0] = initial
        transposed = (weight.T.contiguous() for weight in (difference, gain, gate))
        _forward(x, gain_inputs, gate_inputs, *transposed, difference_bias, dropout_state, states, activations)
        ctx.save_for_backward(x, difference, gain, gate, states, activations)
        ctx.dropout_state = dropout_state
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        x, *saved, states, activations = ctx.saved_tensors
        d_x, d_gate, f = (torch.empty_like(x) for _ in range(3))
        d_difference, d_gain = (torch.empty(*x.shape[:2], 2, x.shape[2]) for _ in range(2))
        d_h = torch.zeros_like(x[:, 0])
        outputs = d_x, d_difference, d_gain, d_gate, d_h, f
        _backward(d_states.contiguous(), *saved, ctx.dropout_state, states, activations, *outputs)
        d_difference, d_gain = d_difference.flatten(2), d_gain.flatten(2)
        d_weights = [
            multiply_matrices(d.flatten(0, 1).T, operand.flatten(0, 1))
            for d, operand in ((d_difference, states - x), (d_gain, f), (d_gate, states))
        ]
        return None, d_x, d_gain, d_gate, d_h.sum(0), d_weights[0], d_difference.sum((0, 1)), *d_weights[1:]


@jit_kernel
def _forward(
    x: Array,
    gain_inputs: Array,
    gate_inputs: Array,
    difference_weight: Array,
    gain_weight: Array,
    gate_weight: Array,
    difference_bias: Array,
    dropout_state: DropoutState,
    states: Array,
    activations: Array,
) -> None:
    """The weights are transposed. `activations` [B, T, 5, d] receives the activations of W₂ to W₆."""
    rows, steps, size = x.shape
    difference, gain, gate = pack_panels(difference_weight), pack_panels(gain_weight), pack_panels(gate_weight)
    operand, sums, gate_sums = allocate_buffer(rows, size), allocate_buffer(rows, 2 * size), allocate_buffer(rows, size)
    for t in range(steps):
        for b in range(rows):
            for j in range(0, size, WIDTH):
                store(operand, (b, j), load(states, (b, t, j)) - load(x, (b, t, j)))
        multiply_packed(sums, operand, difference)
        for b in range(rows):
            for j in range(0, size, WIDTH):
                strength = sigmoid(load(sums, (b, j)) + load(difference_bias, (j,)))
                direction = tanh(load(sums, (b, size + j)) + load(difference_bias, (size + j,)))
                store(activations, (b, t, 0, j), strength)
                store(activations, (b, t, 1, j), direction)
                store(operand, (b, j), strength * direction * draw_mask(dropout_state, (b * steps + t) * size + j))
        multiply_packed(sums, operand, gain)
        multiply_packed(gate_sums, states[:, t], gate)
        for b in range(rows):
            for j in range(0, size, WIDTH):
                strength = sigmoid(load(sums, (b, j)) + load(gain_inputs, (b, t, j)))
                direction = tanh(load(sums, (b, size + j)) + load(gain_inputs, (b, t, size + j)))
                keep = sigmoid(load(gate_sums, (b, j)) + load(gate_inputs, (b, t, j)))
                store(activations, (b, t, 2, j), strength)
                store(activations, (b, t, 3, j), direction)
                store(activations, (b, t, 4, j), keep)
                if t + 1 < steps:
                    store(states, (b, t + 1, j), keep * load(states, (b, t, j)) + (1 - keep) * strength * direction)


@jit_kernel
def _backward(
    d_states: Array,
    difference_weight: Array,
    gain_weight: Array,
    gate_weight: Array,
    dropout_state: DropoutState,
    states: Array,
    activations: Array,
    d_x: Array,
    d_difference: Array,
    d_gain: Array,
    d_gate: Array,
    d_h: Array,
    f: Array,
) -> None:
    """Leaves the gradient of each row's initial state in `d_h`, and recomputes `f` for the gradient of W₄ and W₅."""
    rows, steps, size = states.shape
    difference, gain, gate = pack_panels(difference_weight), pack_panels(gain_weight), pack_panels(gate_weight)
    sums, gate_sums = allocate_buffer(rows, size), allocate_buffer(rows, size)
    flat_shape = (rows, steps, 2 * size)
    for t in range(steps - 1, -1, -1):
        for b in range(rows):
            for j in range(0, size, WIDTH):
                strength, direction = load(activations, (b, t, 2, j)), load(activations, (b, t, 3, j))
                keep, d_new = load(activations, (b, t, 4, j)), load(d_h, (b, j))
                d_g = d_new * (1 - keep)
                store(d_gate, (b, t, j), d_g * keep * (load(states, (b, t, j)) - strength * direction))
                store(d_gain, (b, t, 0, j), d_g * direction * strength * (1 - strength))
                store(d_gain, (b, t, 1, j), d_g * strength * (1 - direction * direction))
                store(d_h, (b, j), d_new * keep + load(d_states, (b, t, j)))
        multiply_packed(sums, d_gain.reshape(flat_shape)[:, t], gain)
        for b in range(rows):
            for j in range(0, size, WIDTH):
                strength, direction = load(activations, (b, t, 0, j)), load(activations, (b, t, 1, j))
                masked_strength = strength * draw_mask(dropout_state, (b * steps + t) * size + j)
                d_f = load(sums, (b, j))
                store(f, (b, t, j), masked_strength * direction)
                store(d_difference, (b, t, 0, j), d_f * masked_strength * direction * (1 - strength))
                store(d_difference, (b, t, 1, j), d_f * masked_strength * (1 - direction * direction))
        multiply_packed(sums, d_difference.reshape(flat_shape)[:, t], difference)
        multiply_packed(gate_sums, d_gate[:, t], gate)
        for b in range(rows):
            for j in range(0, size, WIDTH):
                store(d_x, (b, t, j), 0 - load(sums, (b, j)))
                add_to(d_h, (b, j), load(sums, (b, j)) + load(gate_sums, (b, j)))
