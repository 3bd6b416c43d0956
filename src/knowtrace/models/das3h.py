"""DAS3H (Choffin et al. 2019), without the student weight and the factorisation term.

With φ(x) = ln(1 + x), and c_kW and n_kW the student's correct answers and attempts at skill k in the time window W:

    z = b + δ[q] + Σ_{k ∈ S(q)} (β_k + Σ_W (γ_kW·φ(c_kW) + ρ_kW·φ(n_kW)))
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.data.columns import GAP, HIDDEN_GAP
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import Batch, Model, State
from knowtrace.models.layers.history import compute_times
from knowtrace.models.layers.regression import Features, RegressionSettings, SkillRegression
from knowtrace.models.layers.state import init_table, read_table, write_table

HOUR, DAY = 3600, 86400
WINDOW_SECONDS = HOUR, DAY, 7 * DAY, 30 * DAY, math.inf


class DAS3H(Model):
    Settings = RegressionSettings
    settings: RegressionSettings
    uses_questions = uses_times = needs_times = carries_state = True
    windows: Tensor

    def __init__(self, settings: RegressionSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.register_buffer("windows", torch.tensor(WINDOW_SECONDS), persistent=False)
        self.regression = SkillRegression(catalogue, 2 * len(WINDOW_SECONDS), shared_feature_count=0)

    def prepare(self, training: Dataset) -> None:
        self.regression.fit(training, self._compute_features, self.settings)

    def forward(self, batch: Batch) -> Tensor:
        return self.regression(batch, self._compute_features(batch))

    def init_state(self, batch_size: int) -> State:
        """The counts of the unbounded window, and the answers that the longest bounded window still holds."""
        return init_table("counts", self.windows.new_zeros(2, dtype=torch.int32), batch_size) | {
            "times": self.windows.new_zeros(batch_size, 0, dtype=torch.float64),  # the last answer's is 0
            "skills": self.windows.new_zeros(batch_size, 0, dtype=torch.int32),
            "correct": self.windows.new_zeros(batch_size, 0, dtype=torch.bool),
        }

    def step(self, state: State, answers: Batch) -> None:
        skills, increments = self.regression.members[answers.skill], torch.stack([answers.correct, answers.real], -1)
        write_table(state, "counts", skills, read_table(state, "counts", skills) + increments[:, None].int())
        elapsed = answers.features[GAP.name].double() + answers.features[HIDDEN_GAP.name]
        state["times"] = state["times"] - elapsed[:, None]
        expired_count = int((state["times"] <= -WINDOW_SECONDS[-2]).all(0).sum())
        for name, values in {"times": 0 * elapsed, "skills": answers.skill, "correct": answers.correct}.items():
            state[name] = torch.cat([state[name][:, expired_count:], values[:, None].to(state[name])], 1)

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        history, skills = (state["skills"], state["correct"], state["times"]), self.regression.members[candidates.skill]
        ends = torch.full_like(candidates.skill, state["times"].shape[1])
        counts = self._count_in_windows(history, skills, candidates.features[GAP.name].double(), ends)
        counts[..., -1, :] = read_table(state, "counts", skills)
        return self.regression(candidates, _transform_counts(counts))

    def _compute_features(self, batch: Batch) -> Features:
        question_times, answer_times = compute_times(batch.features[GAP.name], batch.features[HIDDEN_GAP.name])
        history, skills = (batch.skill, batch.correct, answer_times), self.regression.members[batch.skill]
        ends = torch.arange(skills.shape[1], device=skills.device).expand_as(batch.skill)
        return _transform_counts(self._count_in_windows(history, skills, question_times, ends))

    def _count_in_windows(self, history: tuple[Tensor, ...], skills: Tensor, times: Tensor, ends: Tensor) -> Tensor:
        """(c, n) as [B, K, S, W, 2], for K questions with `skills` [B, K, S] that are asked at `times` [B, K].

        `history` has the answers' joint skills, correctness and times, each [B, T]. A question sees the first
        `ends` [B, K] of them.
        """
        joint_skills, correct, answer_times = history
        cutoffs = times[..., None] - self.windows
        starts = torch.searchsorted(answer_times, cutoffs.flatten(1), right=True).view_as(cutoffs)  # [B, K, W]

        # Sorted by skill and then by step, the answers at one skill in one window are a contiguous range.
        stride, steps = correct.shape[1] + 1, torch.arange(correct.shape[1], device=correct.device)
        keys, order = (self.regression.members[joint_skills] * stride + steps[:, None]).flatten(1).sort(1)
        correct_totals = F.pad(correct.gather(1, order // skills.shape[2]).cumsum(1), (1, 0))
        bounds = skills[..., None] * stride + torch.cat([starts, ends[..., None]], -1)[:, :, None]
        positions = torch.searchsorted(keys, bounds.flatten(1))
        totals = torch.stack([correct_totals.gather(1, positions), positions], -1).view(*bounds.shape, 2)
        return totals[..., -1:, :] - totals[..., :-1, :]


def _transform_counts(counts: Tensor) -> Features:
    """From (c, n) of each skill and window, [..., S, W, 2]. There are no shared features."""
    values = counts.log1p().flatten(-2)
    return values, values[..., 0, :0]
