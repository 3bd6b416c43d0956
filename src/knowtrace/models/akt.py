"""Context-aware attentive knowledge tracing (Ghosh, Heffernan and Lan 2020), on skills alone: AKT-NR."""

from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch
from knowtrace.models.layers.attention import AttentionModel, Layout
from knowtrace.models.layers.monotonic import AKTNetwork, AKTSettings, MonotonicAttention
from knowtrace.models.layers.tables import Embedding, IndexedTensor


class AKT(AttentionModel):
    Settings = AKTSettings
    attention = MonotonicAttention

    def __init__(self, settings: AKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.c = Embedding(catalogue.joint_skills, settings.embedding)
        self.g = Embedding(2, settings.embedding)
        self.network = AKTNetwork(settings, self.attention)

    def compute_logits(self, batch: Batch, layout: Layout) -> Tensor:
        x = IndexedTensor.from_ids(batch.skill, self.c)
        y = IndexedTensor.from_ids(2 * batch.skill + batch.correct, lambda pair: self.c(pair // 2) + self.g(pair % 2))
        return self.network(x, y, layout)
