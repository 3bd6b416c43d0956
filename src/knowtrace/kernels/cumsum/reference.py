"""The definition of the weighted exclusive cumulative sum."""

import torch.nn.functional as F
from torch import Tensor


def compute_exclusive_cumsum(x: Tensor, weights: Tensor, divisors: Tensor) -> Tensor:
    """Σ_{j<t} weights_j · x_j / divisors_t, for x [B, T, d]. `weights` and `divisors` are float32 [B, T, 1]."""
    return F.pad((weights * x).mT.cumsum(-1).mT[:, :-1], (0, 0, 1, 0)) / divisors
