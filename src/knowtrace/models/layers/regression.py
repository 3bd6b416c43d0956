"""The logistic regression of Best-LR, PFA and DAS3H, and its fit by L-BFGS."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import WHOLE_HISTORY, Batch, Schedule
from knowtrace.models.layers.history import iterate_histories

Features = tuple[Tensor, Tensor]  # those with a weight per skill, [..., S, F], and those with one weight, [..., G]
GRADIENT_TOLERANCE = 1e-3  # of the summed loss, with respect to the rescaled weights


class RegressionSettings(Schedule):
    penalty: PositiveFloat = 1.0  # the objective is the summed cross-entropy + penalty · ‖w‖² / 2
    max_iterations: PositiveInt = 1000  # of L-BFGS
    batch_answers: PositiveInt = 8192
    window: int = Field(default=WHOLE_HISTORY, ge=2)
    mixed_precision: bool = False  # there is no matrix product to speed up

    search = {"penalty": (0.1, 10.0)}


class SkillRegression(nn.Module):
    """z = b + δ[item] + w·(shared features) + Σ_{k ∈ S(q)} (β_k + w_k·(features of skill k)).

    An item is a question, or a joint skill where the dataset has no question ids. `weight` concatenates b, w, each
    skill's [β_k; w_k] and δ.
    """

    members: Tensor

    def __init__(
        self, catalogue: Catalogue, skill_feature_count: int, shared_feature_count: int, has_item_weights: bool = True
    ) -> None:
        super().__init__()
        self.skill_count, self.has_questions = catalogue.skills, catalogue.questions > 0
        self.has_item_weights = has_item_weights
        self.register_buffer("members", torch.tensor(catalogue.members))
        self.skill_offset = 1 + shared_feature_count
        self.item_offset = self.skill_offset + (catalogue.skills + 1) * (1 + skill_feature_count)
        item_count = (catalogue.questions or catalogue.joint_skills) if has_item_weights else 0
        self.weight = nn.Parameter(0.01 * torch.randn(self.item_offset + item_count), requires_grad=False)

    def get_items(self, batch: Batch) -> Tensor:
        return batch.question if self.has_questions else batch.skill

    def forward(self, batch: Batch, features: Features) -> Tensor:
        """Logits, in the shape of `batch`'s tensors."""
        indices, values = self._encode(batch, features)
        return (self.weight[indices] * values).sum(-1)

    def fit(
        self, training: Dataset, compute_features: Callable[[Batch], Features], settings: RegressionSettings
    ) -> None:
        """Set `weight` to the minimiser of the penalised loss on every answer of `training`. b is not penalised."""
        blocks, labels = [], []
        for batch, _ in iterate_histories(training, self.weight.device):
            indices, values = (x[batch.real].cpu().numpy() for x in self._encode(batch, compute_features(batch)))
            is_nonzero = values != 0
            row_starts = np.append(0, is_nonzero.sum(1).cumsum())
            entries = values[is_nonzero].astype(np.float64), indices[is_nonzero], row_starts
            blocks.append(sparse.csr_matrix(entries, shape=(len(values), len(self.weight))))
            labels.append(batch.correct[batch.real].cpu().double())
        self.weight.copy_(_minimise_loss(sparse.vstack(blocks, "csr"), torch.cat(labels), settings))

    def _encode(self, batch: Batch, features: Features) -> tuple[Tensor, Tensor]:
        """Each step's row of the design matrix, as indices into `weight` and values, both [..., N]."""
        skills, (skill_values, shared_values) = self.members[batch.skill][..., None], features
        skill_values = F.pad(skill_values, (1, 0), value=1.0) * (skills < self.skill_count)
        shared_values, width = F.pad(shared_values, (1, 0), value=1.0), skill_values.shape[-1]
        skill_indices = skills * width + torch.arange(
            self.skill_offset, self.skill_offset + width, device=skills.device
        )
        shared_indices = torch.arange(self.skill_offset, device=skills.device).expand(shared_values.shape)
        indices, values = [shared_indices, skill_indices.flatten(-2)], [shared_values, skill_values.flatten(-2)]
        if self.has_item_weights:
            indices.append(self.item_offset + self.get_items(batch)[..., None])
            values.append(shared_values[..., :1])
        return torch.cat(indices, -1), torch.cat(values, -1)


def _minimise_loss(design: sparse.csr_matrix, labels: Tensor, settings: RegressionSettings) -> Tensor:
    """The weights of a logistic regression on `design`, whose first column is the intercept's."""
    penalties = torch.full((design.shape[1],), settings.penalty, dtype=torch.float64)
    penalties[0] = 0
    # Rare questions and common counts differ in curvature by orders of magnitude, so L-BFGS runs on rescaled weights.
    scales = (torch.tensor(np.asarray(design.power(2).sum(0))[0]) / 4 + penalties).rsqrt()
    rescaled = torch.zeros_like(scales)

    def compute_loss() -> float:
        weights = scales * rescaled
        logits = torch.from_numpy(design @ weights.numpy())
        gradient = torch.from_numpy(design.T @ (logits.sigmoid() - labels).numpy())
        rescaled.grad = scales * (gradient + penalties * weights)
        loss = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        return float(loss + (penalties * weights.square()).sum() / 2)

    torch.optim.LBFGS(
        [rescaled],
        max_iter=settings.max_iterations,
        tolerance_grad=GRADIENT_TOLERANCE,
        history_size=30,
        line_search_fn="strong_wolfe",
    ).step(compute_loss)
    return scales * rescaled
