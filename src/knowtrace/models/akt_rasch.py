"""AKT with Rasch embeddings (Ghosh, Heffernan and Lan 2020): each question has a scalar difficulty μ.

A question with several skills takes the mean of their c and d.
"""

from collections.abc import Iterator

from pydantic import NonNegativeFloat
from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch, cross_entropy, masked_mean
from knowtrace.models.layers.attention import AttentionModel, Layout
from knowtrace.models.layers.monotonic import AKTNetwork, AKTSettings, MonotonicAttention
from knowtrace.models.layers.tables import Embedding, SkillMean


class AKTRaschSettings(AKTSettings):
    difficulty_penalty: NonNegativeFloat = 1e-5  # on μ², per answer


class AKTRasch(AttentionModel):
    Settings = AKTRaschSettings
    settings: AKTRaschSettings
    uses_questions = needs_questions = True
    attention: type[MonotonicAttention] = MonotonicAttention

    def __init__(self, settings: AKTRaschSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.c, self.d = (SkillMean(catalogue, settings.embedding) for _ in range(2))
        self.g, self.f = (Embedding(2, settings.embedding) for _ in range(2))
        self.mu = Embedding(catalogue.questions, 1, deviation=0)
        self.network = AKTNetwork(settings, self.attention)

    def compute_logits(self, batch: Batch, layout: Layout) -> Tensor:
        mu = self.mu(batch.question)
        x = self.c(batch.skill) + mu * self.d(batch.skill)
        return self.network(x, x + self.g(batch.correct) + mu * self.f(batch.correct), layout)

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        penalty = masked_mean(self.mu(batch.question).squeeze(-1).square(), batch.real)
        yield cross_entropy(self(batch), batch.correct, batch.scored) + self.settings.difficulty_penalty * penalty
