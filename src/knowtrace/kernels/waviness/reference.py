"""The definition of the waviness penalty."""

from torch import Tensor


def compute_waviness(logits: Tensor, real: Tensor, l1: float, l2: float) -> Tensor:
    """The sum of l1·|Δ| + l2·Δ² over skills and `real` steps, where Δ is the change of σ(logits) [B, T, skills]."""
    change = logits.float().sigmoid().diff(dim=1) * real[:, 1:, None]
    return (l1 * change.abs() + l2 * change.square()).sum()
