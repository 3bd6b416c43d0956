"""The definitions of the operations on rows. The CUDA forms are these with their own `lookup`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Lookup = Callable[[Tensor, Tensor], Tensor]


def find_unique_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    """`values` and `indices`, with values[indices] == ids, so that work that depends on the id alone is done once.

    This form keeps every id, as counting the distinct ones would make the host wait for a GPU.
    """
    return ids.flatten(), torch.arange(ids.numel(), device=ids.device).view_as(ids)


def lookup(table: Tensor, ids: Tensor) -> Tensor:
    """table[ids]."""
    return F.embedding(ids, table)


def average_rows(table: Tensor, ids: Tensor, lookup: Lookup = lookup) -> Tensor:
    """The mean of table[ids] over the last axis of `ids`."""
    return lookup(table, ids).mean(-2)


def compute_row_products(
    left: Tensor, left_ids: Tensor, right: Tensor, right_ids: Tensor, lookup: Lookup = lookup
) -> Tensor:
    """[..., F, C] in float32: each of the rows left[left_ids[..., f]] times each of right[right_ids[..., c]]."""
    return (lookup(left, left_ids)[..., None, :].float() * lookup(right, right_ids)[..., None, :, :]).sum(-1)
