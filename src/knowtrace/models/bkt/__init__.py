"""Bayesian knowledge tracing (Corbett and Anderson 1995), fitted by expectation-maximisation."""

from collections.abc import Iterator

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import Batch, Model, State, cross_entropy
from knowtrace.models.bkt.expectation import fit_skills
from knowtrace.models.layers.mastery import MasteryFilter, MasterySettings


class BKTSettings(MasterySettings):
    cap: float = Field(default=1.0, gt=0, le=1)
    smoothing: PositiveFloat = 0.5  # the weight of the pooled fit in each estimate, in pseudo-answers

    search = {"smoothing": (0.1, 20.0), "cap": [0.3, 0.5, 1.0]}


class BKT(Model):
    Settings = BKTSettings
    settings: BKTSettings
    carries_state = True

    def __init__(self, settings: BKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.filter = MasteryFilter(settings, catalogue).requires_grad_(False)

    def prepare(self, training: Dataset) -> None:
        self.filter.set_probabilities(torch.tensor(fit_skills(training, self.settings.cap, self.settings.smoothing)))

    def forward(self, batch: Batch) -> Tensor:
        no_shift = self.filter.pooled.new_zeros(1)
        return self.filter(batch, no_shift, no_shift)[..., 0, 0].logit(eps=1e-6)

    def init_state(self, batch_size: int) -> State:
        return self.filter.init_state(batch_size, 1)

    def step(self, state: State, answers: Batch) -> None:
        self.filter.step(state, answers, self.filter.pooled.new_zeros(1))

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        no_shift = self.filter.pooled.new_zeros(1)
        return self.filter.predict_next(state, candidates.skill, no_shift)[..., 0, 0].logit(eps=1e-6)

    def get_skill_parameters(self) -> dict[str, Tensor]:
        return self.filter.get_probabilities()

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """The full likelihood, including each student's first answer, which depends on the prior alone."""
        yield cross_entropy(self(batch), batch.correct, batch.real)
