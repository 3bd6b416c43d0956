"""The definition of DKVMN's scan."""

import torch.nn.functional as F
from torch import Tensor


def read_then_write(initial: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """r_t = Σ_i w_t(i)·M_t(i), then M_(t+1)(i) = M_t(i) ⊙ (1 − w_t(i)·e_t) + w_t(i)·a_t. Returns r [B, T, d]."""
    # Each write is an affine map of the memory. They compose in log₂ T rounds, in place of T.
    w = weights[..., None]
    scale, shift = 1 - w * erase[:, :, None], w * add[:, :, None]  # [B, T, N, d]

    def shift_right(x: Tensor, steps: int, fill_value: float) -> Tensor:
        return F.pad(x[:, :-steps], (0, 0, 0, 0, steps, 0), value=fill_value)

    for doubling in range((weights.shape[1] - 1).bit_length()):
        scale, shift = scale * shift_right(scale, 2**doubling, 1), scale * shift_right(shift, 2**doubling, 0) + shift
    return (w * (shift_right(scale, 1, 1) * initial + shift_right(shift, 1, 0))).sum(2)
