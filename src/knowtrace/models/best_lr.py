"""Best-LR (Gervet et al. 2020), and performance factors analysis (Pavlik, Cen and Koedinger 2009) as a setting.

With φ(x) = ln(1 + x), and c and n the student's earlier correct answers and attempts:

    PFA:      z = b + Σ_{k ∈ S(q)} (β_k + γ_k·φ(c_k) + ρ_k·φ(n_k))
    Best-LR:  z = PFA's terms + δ[q] + w₁·φ(c_q) + w₂·φ(n_q) + w₃·φ(c) + w₄·φ(n)
"""

from typing import Literal

import torch
from torch import Tensor

from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import Batch, Model, State
from knowtrace.models.layers.regression import Features, RegressionSettings, SkillRegression
from knowtrace.models.layers.sequence import KeyOccurrences
from knowtrace.models.layers.state import init_table, read_table, write_table


class BestLRSettings(RegressionSettings):
    # pfa_original has the raw counts of correct and wrong answers in place of φ(c_k) and φ(n_k).
    features: Literal["best_lr", "pfa", "pfa_original"] = "best_lr"


class BestLR(Model):
    Settings = BestLRSettings
    settings: BestLRSettings
    uses_questions = carries_state = True

    def __init__(self, settings: BestLRSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.is_pfa = settings.features != "best_lr"
        self.regression = SkillRegression(catalogue, 2, 0 if self.is_pfa else 4, has_item_weights=not self.is_pfa)

    def prepare(self, training: Dataset) -> None:
        self.regression.fit(training, self._compute_features, self.settings)

    def forward(self, batch: Batch) -> Tensor:
        return self.regression(batch, self._compute_features(batch))

    def init_state(self, batch_size: int) -> State:
        return init_table("counts", self.regression.weight.new_zeros(2, dtype=torch.int32), batch_size)

    def step(self, state: State, answers: Batch) -> None:
        keys, increments = self._get_counter_keys(answers), torch.stack([answers.correct, answers.real], -1).int()
        write_table(state, "counts", keys, read_table(state, "counts", keys) + increments[:, None])

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        counts = read_table(state, "counts", self._get_counter_keys(candidates))
        return self.regression(candidates, self._transform_counts(counts))

    def _get_counter_keys(self, batch: Batch) -> Tensor:
        """[..., counters]: the step's skills, followed for Best-LR by its item and by one key that all steps share."""
        skills = self.regression.members[batch.skill]
        if self.is_pfa:
            return skills
        total_key, items = self.regression.skill_count + 1, self.regression.get_items(batch)[..., None]
        return torch.cat([skills, total_key + 1 + items, torch.full_like(items, total_key)], -1)

    def _compute_features(self, batch: Batch) -> Features:
        keys = self._get_counter_keys(batch)
        occurrences = KeyOccurrences.from_keys(keys.flatten(1))
        correct_counts = occurrences.sum_earlier(batch.correct[..., None].expand_as(keys).flatten(1))
        return self._transform_counts(torch.stack([correct_counts, occurrences.earlier], -1).view(*keys.shape, 2))

    def _transform_counts(self, counts: Tensor) -> Features:
        """From (c, n) of each counter, [..., counters, 2]."""
        if self.settings.features == "pfa_original":
            values = torch.stack([counts[..., 0], counts[..., 1] - counts[..., 0]], -1).float()
        else:
            values = counts.log1p()
        skill_slots = self.regression.members.shape[1]
        return values[..., :skill_slots, :], values[..., skill_slots:, :].flatten(-2)
