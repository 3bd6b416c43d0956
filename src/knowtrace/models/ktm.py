"""Knowledge tracing machines (Vie and Kashima 2019): a factorisation machine on sparse features.

The features are the question, its skills, and for each of those the student's earlier wins and fails.
Departures: a logistic link and Adam in place of probit MCMC, and log(1 + count) in place of counts.
"""

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import WHOLE_HISTORY, Batch, Model, Schedule, State
from knowtrace.models.layers.sequence import KeyOccurrences
from knowtrace.models.layers.state import init_table, read_table, write_table
from knowtrace.models.layers.tables import Embedding


class KTMSettings(Schedule):
    rank: NonNegativeInt = 0  # 0 is logistic regression
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 1e-5
    batch_answers: PositiveInt = 8192
    window: int = Field(default=WHOLE_HISTORY, ge=2)
    mixed_precision: bool = False  # there is no matrix product to speed up

    search = {"learning_rate": (0.003, 0.05), "weight_decay": (1e-6, 1e-4), "rank": [0, 5, 10]}


class KTM(Model):
    Settings = KTMSettings
    uses_questions = carries_state = True
    members: Tensor

    def __init__(self, settings: KTMSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.skill_count, self.has_questions = catalogue.skills, catalogue.questions > 0
        self.register_buffer("members", torch.tensor(catalogue.members))
        # A feature's row is [w; V]. Each skill has three features: an indicator, wins and fails.
        self.question = Embedding(max(catalogue.questions, 1), 1 + settings.rank, deviation=0.01)
        self.skill = Embedding(catalogue.skills + 1, 3 * (1 + settings.rank), deviation=0.01)
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, batch: Batch) -> Tensor:
        skills = self.members[batch.skill]  # [B, T, S]
        occurrences = KeyOccurrences.from_keys(skills.flatten(1))
        wins = occurrences.sum_earlier(batch.correct[..., None].expand_as(skills).flatten(1))
        counts = torch.stack([wins, occurrences.earlier - wins], -1).view(*skills.shape, 2)
        return self._compute_logits(batch, skills, counts)

    def init_state(self, batch_size: int) -> State:
        return init_table("counts", self.members.new_zeros(2), batch_size)

    def step(self, state: State, answers: Batch) -> None:
        skills, increments = self.members[answers.skill], torch.stack([answers.correct, 1 - answers.correct], -1)
        write_table(state, "counts", skills, read_table(state, "counts", skills) + increments[:, None])

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        skills = self.members[candidates.skill]
        return self._compute_logits(candidates, skills, read_table(state, "counts", skills))

    def _compute_logits(self, batch: Batch, skills: Tensor, counts: Tensor) -> Tensor:
        """`counts` [B, T, S, 2] has the earlier wins and fails at each of `skills` [B, T, S]."""
        log_counts = counts.log1p()
        x = torch.cat([torch.ones_like(log_counts[..., :1]), log_counts], -1) * (skills < self.skill_count)[..., None]
        terms = (x[..., None] * self.skill(skills).unflatten(-1, (3, -1))).flatten(2, 3)  # [B, T, 3S, 1 + rank]
        if self.has_questions:
            terms = torch.cat([terms, self.question(batch.question)[:, :, None]], 2)
        total, squares = terms.sum(2), terms.square().sum(2)
        return self.bias + total[..., 0] + (total.square() - squares)[..., 1:].sum(-1) / 2
