"""The definition of the LSTM is torch's own layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def run_lstm(layer: nn.Module, x: Tensor, ids: Tensor | None = None, projected: bool = False) -> Tensor:
    """The states [B, T, hidden] of an nn.LSTM of one layer on x, or on its rows x[ids].

    `projected` says that the layer's input weights are the identity, a product that the other forms omit.
    """
    # In float32: cuDNN's mixed precision is float16, whose gradients would need scaling.
    with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
        return layer((x if ids is None else F.embedding(ids, x)).to(next(layer.parameters()).dtype))[0]
