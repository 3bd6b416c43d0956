"""The definitions of the dropout operations."""

import torch.nn.functional as F
from torch import Tensor, nn


def dropout(x: Tensor, rate: float, relu: bool = False) -> Tensor:
    """dropout(x), or dropout(ReLU(x)) if `relu`."""
    return F.dropout(x.relu() if relu else x, rate)


def add_and_norm(residual: Tensor, x: Tensor, rate: float, norm: nn.Module) -> Tensor:
    """norm(residual + dropout(x)), where `norm` is a LayerNorm over the last axis."""
    return norm(residual + F.dropout(x, rate))
