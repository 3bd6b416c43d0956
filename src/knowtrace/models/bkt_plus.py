"""BKT with a per-student prior and learning rate (Yudelson, Koedinger and Gordon 2013).

The paper fits each student's two shifts on their whole history, which for a test student would leak.
Here the shifts lie on a grid with Gaussian weights, and each prediction averages the grid under its
posterior given the student's earlier answers. Training maximises the same marginal likelihood.
"""

from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch, Model, State, cross_entropy
from knowtrace.models.layers.mastery import MasteryFilter, MasterySettings
from knowtrace.models.layers.sequence import previous


class BKTPlusSettings(MasterySettings):
    grid_points: int = Field(default=5, ge=2)  # per shift, from −2 to 2 standard deviations


class BKTPlus(Model):
    Settings = BKTPlusSettings
    carries_state = True
    grid: Tensor

    def __init__(self, settings: BKTPlusSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.filter = MasteryFilter(settings, catalogue)
        self.register_buffer("grid", torch.linspace(-2, 2, settings.grid_points))
        self.deviations = nn.Parameter(torch.ones(2))

    def forward(self, batch: Batch) -> Tensor:
        alpha, tau = self.deviations[:, None] * self.grid
        p = _flatten_grid(self.filter(batch, alpha, tau))  # [B, T, grid points²]
        return self._marginalise_grid(p, previous(_compute_log_likelihood(p, batch.correct).cumsum(1)))

    def init_state(self, batch_size: int) -> State:
        log_likelihood = self.grid.new_zeros(batch_size, len(self.grid) ** 2, dtype=torch.float64)
        return self.filter.init_state(batch_size, len(self.grid)) | {"log_likelihood": log_likelihood}

    def step(self, state: State, answers: Batch) -> None:
        alpha, tau = self.deviations[:, None] * self.grid
        parameters, previous_maps = self.filter.step(state, answers, tau)
        scale, shift = previous_maps.unbind(-1)
        p = _flatten_grid(parameters.compute_p_correct(scale, shift, alpha))
        state["log_likelihood"] += _compute_log_likelihood(p, answers.correct)

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        p = _flatten_grid(self.filter.predict_next(state, candidates.skill, self.deviations[0] * self.grid))
        return self._marginalise_grid(p, state["log_likelihood"][:, None].to(p.dtype))

    def _marginalise_grid(self, p: Tensor, history_log_likelihood: Tensor) -> Tensor:
        """The logit of the posterior mean of `p` [..., grid points²]."""
        log_prior = -(self.grid[:, None] ** 2 + self.grid**2).flatten() / 2
        return ((log_prior + history_log_likelihood).softmax(-1) * p).sum(-1).logit(eps=1e-6)

    def get_skill_parameters(self) -> dict[str, Tensor]:
        return self.filter.get_probabilities()

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        yield cross_entropy(self(batch), batch.correct, batch.real)


def _flatten_grid(p: Tensor) -> Tensor:
    return p.flatten(-2).clamp(1e-6, 1 - 1e-6)


def _compute_log_likelihood(p: Tensor, correct: Tensor) -> Tensor:
    """Centred over the grid, which leaves the posterior unchanged and keeps sums over long histories precise."""
    log_likelihood = torch.where(correct[..., None] == 1, p, 1 - p).log()
    return log_likelihood - log_likelihood.mean(-1, keepdim=True)
