"""The definition of LPKT's recurrence."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class LPKTWeights(NamedTuple):
    """The parts of LPKT's affine maps that depend on the state."""

    read: Tensor  # [2d, d]: the columns of W₃ above those of W₂ that multiply r
    gain: Tensor  # [d, d]: the columns of W₄ that multiply g
    state: Tensor  # [d, d]: the columns of W₄ that multiply H[k]


def compute_relevance(skills: Tensor, skill_count: int, gamma: float) -> Tensor:
    """ρ [..., skill_count]: 1 at `skills` [..., S], which is padded with `skill_count`, and `gamma` elsewhere."""
    is_member = (skills[..., None] == torch.arange(skill_count, device=skills.device)).any(-2)
    return torch.where(is_member, 1.0, gamma)


def update_rows(
    rows: Tensor,
    relevance: Tensor,
    r: Tensor,
    gain_input: Tensor,
    forget_input: Tensor,
    weights: LPKTWeights,
    rate: float = 0.0,
) -> Tensor:
    """H_t [..., K, d] from `rows` = H_(t−1), `relevance` = ρ_t [..., K] and the read r_t [..., d].

    `gain_input` [..., 2d] holds the remaining terms of W₃ and W₂, and `forget_input` [..., d] those of W₄.
    """
    gate, gain = (F.linear(r, weights.read) + gain_input).chunk(2, -1)
    g = gate.sigmoid() * (1 + gain.tanh()) / 2
    keep = (F.linear(rows, weights.state) + (F.linear(g, weights.gain) + forget_input)[..., None, :]).sigmoid()
    return relevance[..., None] * F.dropout(g, rate)[..., None, :] + keep * rows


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
    """r_t = Σ_k ρ_tk·H_(t−1)[k] / Σ_k ρ_tk, as [B, T, d]. Every row of H₀ is `initial` [d].

    `skills` is [B, T, S], and `rate` is the dropout rate.
    """
    rows, reads = initial.expand(len(skills), skill_count, -1), []
    inputs = compute_relevance(skills, skill_count, gamma).to(initial.dtype), gain_inputs, forget_inputs
    for relevance, gain_input, forget_input in zip(*(x.unbind(1) for x in inputs), strict=True):
        reads.append((relevance[..., None] * rows).sum(1) / relevance.sum(1, keepdim=True))
        rows = update_rows(rows, relevance, reads[-1], gain_input, forget_input, weights, rate)
    return torch.stack(reads, 1)
