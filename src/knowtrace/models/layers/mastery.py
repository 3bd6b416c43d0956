"""Bayesian knowledge tracing's filter, for all skills and steps at once.

Without forgetting, the odds of mastery follow an affine rule: o ← (o·λ + T) / (1 − T), where λ is
(1 − S) / G after a correct answer and S / (1 − G) after a wrong one. Affine maps compose, so each step's
map from the prior is built in log₂ T rounds of pointer doubling, in place of a loop over steps.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.rows import lookup
from knowtrace.models.base import WHOLE_HISTORY, Batch, Schedule, State
from knowtrace.models.layers.sequence import KeyOccurrences, gather_steps
from knowtrace.models.layers.state import init_table, read_table, write_table

LOG_ZERO = -1e30


class MasterySettings(Schedule):
    cap: float = Field(default=0.5, gt=0, le=1)  # the upper bound of guess and of slip; their sum is always under 1
    learning_rate: PositiveFloat = 0.05
    batch_answers: PositiveInt = 8192
    window: int = Field(default=WHOLE_HISTORY, ge=2)
    mixed_precision: bool = False  # there is no matrix product to speed up

    search = {"learning_rate": (0.01, 0.2), "cap": [0.3, 0.5, 1.0]}


class SkillParameters(NamedTuple):
    """BKT's parameters for some joint skills, each [..., 1]."""

    prior_logit: Tensor
    learning_logit: Tensor
    guess: Tensor
    slip: Tensor

    def compute_log_evidence(self, correct: Tensor) -> Tensor:
        """log λ [..., 1] of the answers `correct` [...]."""
        guess, slip = self.guess, self.slip
        return torch.where(correct[..., None] == 1, (1 - slip) / guess, slip / (1 - guess)).log()

    def compute_p_correct(self, scale: Tensor, shift: Tensor, prior_shifts: Tensor) -> Tensor:
        """[..., prior shifts, learning shifts], where log o = logaddexp(scale + log o_prior, shift)."""
        log_prior_odds = (self.prior_logit + prior_shifts)[..., None]
        log_odds = torch.logaddexp(scale[..., None, :] + log_prior_odds, shift[..., None, :])
        return self.guess[..., None] + log_odds.sigmoid() * (1 - self.slip - self.guess)[..., None]


class MasteryFilter(nn.Module):
    """Each joint skill's prior L₀, learning rate T, guess G and slip S, as offsets from pooled logits.

    A skill without training answers keeps the pooled values.
    """

    def __init__(self, settings: MasterySettings, catalogue: Catalogue) -> None:
        super().__init__()
        self.cap = settings.cap
        error_fraction = min(0.2 / settings.cap, 0.9)
        self.pooled = nn.Parameter(torch.tensor([0.5, 0.4, error_fraction, error_fraction]).logit())
        self.offsets = nn.Parameter(torch.zeros(catalogue.joint_skills, 4))

    @torch.no_grad()
    def set_probabilities(self, probabilities: Tensor) -> None:
        """`probabilities` [joint skills, 4] has L₀, T, G and S."""
        prior, learning, guess, slip = probabilities.unbind(1)
        fractions = torch.stack([prior, learning, guess / self.cap, slip / (1 - guess).clamp(max=self.cap)], 1)
        self.offsets.copy_(fractions.logit().to(self.pooled) - self.pooled)

    def get_probabilities(self) -> dict[str, Tensor]:
        """L₀, T, G and S by name, each [joint skills]."""
        prior, learning, guess, slip = self.compute_parameters(
            torch.arange(len(self.offsets), device=self.offsets.device)
        )
        probabilities = {"prior": prior.sigmoid(), "learn": learning.sigmoid(), "guess": guess, "slip": slip}
        return {name: values.flatten() for name, values in probabilities.items()}

    def compute_parameters(self, joint_skills: Tensor) -> SkillParameters:
        prior, learning, guess, slip = lookup(self.pooled + self.offsets, joint_skills).split(1, -1)
        guess = self.cap * guess.sigmoid()
        return SkillParameters(prior, learning, guess, (1 - guess).clamp(max=self.cap) * slip.sigmoid())

    def forward(self, batch: Batch, prior_shifts: Tensor, learning_shifts: Tensor) -> Tensor:
        """P(correct) [B, T, prior shifts, learning shifts], under each pair of shifts of L₀'s and T's logits."""
        parameters = self.compute_parameters(batch.skill)
        learning, evidence = parameters.learning_logit + learning_shifts, parameters.compute_log_evidence(batch.correct)

        # log o_t = logaddexp(scale_t + log o_source, shift_t), where source starts as the skill's previous step.
        occurrences = KeyOccurrences.from_keys(batch.skill)
        source = occurrences.order.gather(1, occurrences.first + (occurrences.earlier - 1).clamp(min=0))
        has_source = occurrences.earlier[..., None] > 0
        scale = torch.where(has_source, gather_steps(evidence, source) + F.softplus(learning), 0)
        shift = torch.where(has_source, learning, LOG_ZERO)
        for _ in range((batch.skill.shape[1] - 1).bit_length()):
            shift = torch.logaddexp(scale + gather_steps(shift, source), shift)
            scale = scale + gather_steps(scale, source)
            source = source.gather(1, source)
        return parameters.compute_p_correct(scale, shift, prior_shifts)

    def init_state(self, batch_size: int, learning_shift_count: int) -> State:
        """For each joint skill answered, the `scale` and `shift` of its map from the prior, per learning shift."""
        identity_map = self.pooled.new_tensor([0, LOG_ZERO], dtype=torch.float64).repeat(learning_shift_count, 1)
        return init_table("maps", identity_map, batch_size)

    def step(self, state: State, answers: Batch, learning_shifts: Tensor) -> tuple[SkillParameters, Tensor]:
        """Compose each student's map for the skill of `answers` [B] with that answer's map.

        Returns the skills' parameters and their maps before the answers, from which the answers' likelihood follows.
        """
        parameters, previous_maps = self.compute_parameters(answers.skill), read_table(state, "maps", answers.skill)
        learning = parameters.learning_logit + learning_shifts
        maps = previous_maps + (parameters.compute_log_evidence(answers.correct) + F.softplus(learning)).unsqueeze(-1)
        torch.logaddexp(shift := maps.select(-1, 1), learning, out=shift)
        write_table(state, "maps", answers.skill, maps)
        return parameters, previous_maps

    def predict_next(self, state: State, joint_skills: Tensor, prior_shifts: Tensor) -> Tensor:
        """P(correct) [B, ..., prior shifts, learning shifts] if each of `joint_skills` [B, ...] is asked next."""
        scale, shift = read_table(state, "maps", joint_skills).to(prior_shifts.dtype).unbind(-1)
        return self.compute_parameters(joint_skills).compute_p_correct(scale, shift, prior_shifts)
