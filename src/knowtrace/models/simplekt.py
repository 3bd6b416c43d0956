"""simpleKT (Liu et al. 2023), as in pyKT. A question with several skills takes the mean of their c and d."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch, Rate
from knowtrace.models.layers.attention import Attention, AttentionModel, AttentionSettings, Block, Layout
from knowtrace.models.layers.dense import make_mlp
from knowtrace.models.layers.tables import Embedding, SkillMean, apply_per_answer


class SimpleKTSettings(AttentionSettings):
    heads: PositiveInt = 4
    blocks: PositiveInt = 2
    dropout: Rate = 0.1
    learning_rate: PositiveFloat = 3e-4  # pyKT: 1e-4


class SimpleKT(AttentionModel):
    Settings = SimpleKTSettings
    uses_questions = True
    positions: Tensor

    def __init__(self, settings: SimpleKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size = settings.embedding
        self.c, self.d = SkillMean(catalogue, size), SkillMean(catalogue, size)
        self.g = Embedding(2, size)
        self.mu = Embedding(catalogue.questions, size, deviation=0) if catalogue.questions else None
        angles = torch.arange(settings.window)[:, None] / 10000 ** (torch.arange(0, size, 2) / size)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :size])
        self.blocks = nn.ModuleList(Block(settings, Attention(settings, strict=True)) for _ in range(settings.blocks))
        self.head = make_mlp([2 * size, 256, 256, 1], settings.dropout)

    def compute_logits(self, batch: Batch, layout: Layout) -> Tensor:
        c, positions = self.c(batch.skill), layout.select_by_step(self.positions[None])
        x = c if self.mu is None else c + self.mu(batch.question) * self.d(batch.skill)
        o, y = apply_per_answer(x + positions), apply_per_answer(c + self.g(batch.correct) + positions)
        for block in self.blocks:
            o = block(o, y, layout)
        return self.head(torch.cat([o, apply_per_answer(x)], -1)).squeeze(-1)
