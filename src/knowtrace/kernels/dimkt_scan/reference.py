"""The definition of DIMKT's recurrence."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class DIMKTWeights(NamedTuple):
    """The parts of DIMKT's affine maps that depend on the state."""

    difference: Tensor  # [2d, d]: W₂ above W₃
    difference_bias: Tensor  # [2d]
    gain: Tensor  # [2d, d]: the columns of W₄ and W₅ that multiply f
    gate: Tensor  # [d, d]: the columns of W₆ that multiply h


def update_state(
    h: Tensor, x: Tensor, gain_input: Tensor, gate_input: Tensor, weights: DIMKTWeights, rate: float = 0.0
) -> Tensor:
    """h_t from h_(t−1). `gain_input` [..., 2d] and `gate_input` [..., d] are the remaining terms of W₄, W₅ and W₆."""
    strength, direction = F.linear(h - x, weights.difference, weights.difference_bias).chunk(2, -1)
    f = strength.sigmoid() * F.dropout(direction.tanh(), rate)
    strength, direction = (F.linear(f, weights.gain) + gain_input).chunk(2, -1)
    gate = (F.linear(h, weights.gate) + gate_input).sigmoid()
    return gate * h + (1 - gate) * strength.sigmoid() * direction.tanh()


def run_dimkt_scan(
    x: Tensor, gain_inputs: Tensor, gate_inputs: Tensor, initial: Tensor, weights: DIMKTWeights, rate: float
) -> Tensor:
    """The state before each step, [B, T, d], starting from `initial` [d]. `rate` is the dropout rate."""
    states = [initial.expand(len(x), -1)]
    for x_t, gain_input, gate_input in zip(x.unbind(1), gain_inputs.unbind(1), gate_inputs.unbind(1), strict=True):
        states.append(update_state(states[-1], x_t, gain_input, gate_input, weights, rate))
    return torch.stack(states, 1)[:, :-1]
