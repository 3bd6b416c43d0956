"""Tables with one row per skill or question."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.bridge import cast_to_autocast_dtype
from knowtrace.kernels.rows import compute_row_products, find_unique_ids, lookup
from knowtrace.models.layers.dense import Linear

MIN_IDS_TO_DEDUPLICATE = 64


class IndexedTensor(NamedTuple):
    """A tensor [B, T, d] stored as table[indices], so that a layer can run once per id, not once per answer."""

    table: Tensor
    indices: Tensor

    @classmethod
    def from_ids(cls, ids: Tensor, embed: Callable[[Tensor], Tensor]) -> "IndexedTensor":
        unique_ids, indices = find_unique_ids(ids)
        return cls(embed(unique_ids), indices)

    def map(self, layer: Callable[[Tensor], Tensor]) -> "IndexedTensor":
        return IndexedTensor(layer(self.table), self.indices)


def apply_per_answer(x: Tensor | IndexedTensor, layer: Callable[[Tensor], Tensor] = cast_to_autocast_dtype) -> Tensor:
    """layer(x) as [B, T, d]."""
    return lookup(layer(x.table), x.indices) if isinstance(x, IndexedTensor) else layer(x)


def dot_with_rows(x: Tensor, table: Tensor, ids: Tensor, lag: int = 0) -> Tensor:
    """x[b, t − lag] · table[ids[b, t]], or 0 where there is no such step."""
    steps = torch.arange(ids.shape[1], device=ids.device) - lag
    indices = ids.shape[1] * torch.arange(len(ids), device=ids.device)[:, None] + steps.clamp(min=0)
    return compute_row_products(x.flatten(0, 1), indices[..., None], table, ids[..., None])[..., 0, 0] * (steps >= 0)


def dot_with_candidates(x: Tensor, rows: Tensor) -> Tensor:
    """x[b] · rows[b, k] as [B, K], for one vector per student x [B, d] and the candidates' `rows` [B, K, d]."""
    return torch.bmm(rows, x.unsqueeze(-1)).squeeze(-1)


class Embedding(nn.Embedding):
    """A rarely used row keeps its initial value, so a large table needs a small standard `deviation`."""

    def __init__(self, rows: int, size: int, deviation: float = 1.0) -> None:
        super().__init__(rows, size, _weight=deviation * torch.randn(rows, size))

    def forward(self, ids: Tensor) -> Tensor:
        return lookup(self.weight, ids)


class SkillMean(nn.Module):
    """Embeds a joint skill as the mean of its skills' rows."""

    members: Tensor
    member_weights: Tensor

    def __init__(self, catalogue: Catalogue, size: int, deviation: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("members", torch.tensor(catalogue.members))
        is_member = self.members < catalogue.skills
        self.register_buffer(
            "member_weights", (is_member / is_member.sum(1, keepdim=True))[..., None], persistent=False
        )
        self.weight = nn.Parameter(deviation * torch.randn(catalogue.skills + 1, size))  # the last row is for padding

    def forward(self, joint_skill: Tensor) -> Tensor:
        if not self.training and joint_skill.numel() < MIN_IDS_TO_DEDUPLICATE:
            return self._average_members(joint_skill)
        unique_ids, indices = find_unique_ids(joint_skill)
        return lookup(self._average_members(unique_ids), indices)

    def _average_members(self, joint_skill: Tensor) -> Tensor:
        return (lookup(self.weight, self.members[joint_skill]) * self.member_weights[joint_skill]).sum(-2)


class OutputLayer(Linear):
    """A linear layer with one output per id, which can compute selected outputs alone."""

    def compute_selected(self, x: Tensor, ids: Tensor, lag: int = 0) -> Tensor:
        """Output ids[b, t] of x[b, t − lag]."""
        return dot_with_rows(x, self.weight, ids, lag) + lookup(self.bias[:, None], ids).squeeze(-1)

    def compute_candidates(self, x: Tensor, ids: Tensor) -> Tensor:
        """The outputs `ids` [B, K] of one input per student, x [B, d]."""
        return dot_with_candidates(x, lookup(self.weight, ids)) + self.bias.take(ids)
