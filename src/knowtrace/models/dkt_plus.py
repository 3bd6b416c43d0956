"""DKT+ (Yeung and Yeung 2018): DKT that also reconstructs the last answer and penalises changes in its outputs.

Departures: an input embedding and Adam at 0.001 without clipping, as DKT here has; and the transition into
padding, which the authors' sums count, is masked.
"""

from collections.abc import Iterator

from pydantic import NonNegativeFloat
from torch import Tensor

from knowtrace.kernels.waviness import compute_waviness
from knowtrace.models.base import Batch, cross_entropy
from knowtrace.models.dkt import DKT, DKTSettings


class DKTPlusSettings(DKTSettings):
    reconstruction: NonNegativeFloat = 0.1  # λ_r
    waviness_l1: NonNegativeFloat = 0.003  # λ₁
    waviness_l2: NonNegativeFloat = 3.0  # λ₂

    search = DKTSettings.search | {"reconstruction": (0.01, 0.3), "waviness_l1": (0.001, 1.0)}


class DKTPlus(DKT):
    Settings = DKTPlusSettings
    settings: DKTPlusSettings

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        settings, h = self.settings, self.compute_hidden_states(batch)
        difference_count = self.joint_skill_count * batch.real[:, 1:].sum().clamp(min=1)
        yield (
            cross_entropy(self.output.compute_selected(h, batch.skill, lag=1), batch.correct, batch.scored)
            + settings.reconstruction
            * cross_entropy(self.output.compute_selected(h, batch.skill), batch.correct, batch.real)
            + compute_waviness(self.output(h), batch.real, settings.waviness_l1, settings.waviness_l2)
            / difference_count
        )
