"""The definition of causal attention."""

import torch
import torch.nn.functional as F
from torch import Tensor

MASKED = -1e30
MIN_DECAY = 1e-5


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    strict: bool,
    dropout: float,
    rates: Tensor | None = None,
    distance_penalties: Tensor | None = None,
) -> Tensor:
    """q, k, v and the result are [B, T, heads, size]. Query i sees keys j ≤ i, or j < i if `strict`.

    With `distance_penalties` [heads], which are constants, penalty · (i − j) is first subtracted from score s_ij.
    With `rates` [B, heads, T], s_ij is then multiplied by max(1e-5, exp(−rate_i · D_ij)). There
    D_ij = sqrt((i − j) · Σ_{m>j} γ_im) is a constant, and γ is the softmax of the undecayed scores.
    """
    steps = torch.arange(q.shape[1], device=q.device)
    scores = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1)) * q.shape[-1] ** -0.5
    weights = compute_attention_weights(scores, steps[:, None] - steps, strict, rates, distance_penalties)
    weights = F.dropout(weights, dropout) * (steps[:, None] >= int(strict))
    return (weights @ v.transpose(1, 2)).transpose(1, 2)


def compute_attention_weights(
    scores: Tensor, distance: Tensor, strict: bool, rates: Tensor | None, distance_penalties: Tensor | None
) -> Tensor:
    """The softmax of `attend`, for `scores` [B, heads, queries, keys]. `distance` is i − j, and broadcasts to them."""
    mask = (distance < int(strict)) * MASKED
    if distance_penalties is not None:
        scores = scores - distance_penalties[:, None, None] * distance
    if rates is not None:
        gamma = (scores.detach() + mask).softmax(-1)
        tail_sums = F.pad(gamma[..., 1:], (0, 1)).flip(-1).cumsum(-1).flip(-1)
        scores = scores * (-rates[..., None] * (tail_sums * distance.abs()).sqrt()).exp().clamp(min=MIN_DECAY)
    return (scores + mask).softmax(-1)
