"""FoLiBiKT (Im et al. 2023): AKT-R with a linear bias against distant keys, in pyKT's form.

In every block, head h = 1..H scores s_ij = q_i·k_j / √(head size) − 2^(−8h/H)·(i − j), and AKT's decay then multiplies
that score. Without the decay, this is extraKT (Li et al. 2024).
"""

from dataclasses import replace

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.models.akt_rasch import AKTRasch, AKTRaschSettings
from knowtrace.models.base import Rate
from knowtrace.models.layers.monotonic import MonotonicAttention


class FoLiBiKTSettings(AKTRaschSettings):
    decay: bool = True  # False gives extraKT
    embedding: PositiveInt = 64
    feed_forward: PositiveInt = 64
    dropout: Rate = 0.1  # pyKT: 0.3, with 4 blocks
    learning_rate: PositiveFloat = 1e-3


class BiasedAttention(MonotonicAttention):
    def __init__(self, settings: FoLiBiKTSettings, strict: bool) -> None:
        super().__init__(settings, strict)
        self.has_decay = settings.decay
        self.theta.requires_grad_(settings.decay)
        self.distance_penalties = 2 ** (-8 * torch.arange(1, settings.heads + 1) / settings.heads)

    def compute_decay_rates(self, k: Tensor, real: Tensor) -> Tensor | None:
        return super().compute_decay_rates(k, real) if self.has_decay else None


class FoLiBiKT(AKTRasch):
    Settings = FoLiBiKTSettings
    needs_questions = False
    attention = BiasedAttention

    def __init__(self, settings: FoLiBiKTSettings, catalogue: Catalogue) -> None:
        # Without question ids, all steps share one μ that stays 0, which leaves AKT-NR with averaged skills.
        super().__init__(settings, replace(catalogue, questions=max(catalogue.questions, 1)))
        self.mu.requires_grad_(catalogue.questions > 0)
