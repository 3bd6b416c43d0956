"""Self-attentive knowledge tracing (Pandey and Karypis 2019), in pyKT's form. Padding is never scored."""

from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch
from knowtrace.models.layers.attention import Attention, AttentionModel, AttentionSettings, Block, Layout
from knowtrace.models.layers.dense import Dropout, Linear
from knowtrace.models.layers.tables import Embedding, IndexedTensor, apply_per_answer

INIT_STD = 0.1  # with pyKT's value of 1, the embeddings hardly change in training, and the model overfits


class SAKT(AttentionModel):
    Settings = AttentionSettings

    def __init__(self, settings: AttentionSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.joint_skill_count = catalogue.joint_skills
        self.skill = Embedding(self.joint_skill_count, settings.embedding, INIT_STD)
        self.interaction = Embedding(2 * self.joint_skill_count, settings.embedding, INIT_STD)
        self.position = Embedding(settings.window, settings.embedding, INIT_STD)
        self.blocks = nn.ModuleList(
            Block(settings, Attention(settings, strict=True, shared_projection=False)) for _ in range(settings.blocks)
        )
        self.output = nn.Sequential(Dropout(settings.dropout), Linear(settings.embedding, 1))

    def compute_logits(self, batch: Batch, layout: Layout) -> Tensor:
        positions = layout.select_by_step(self.position.weight[None])
        m = self.interaction(batch.skill + self.joint_skill_count * batch.correct) + positions
        o: Tensor | IndexedTensor = IndexedTensor.from_ids(batch.skill, self.skill)
        for block in self.blocks:
            o = block(o, apply_per_answer(m), layout)
        return self.output(o).squeeze(-1)
