"""The AKT network, without its embeddings (Ghosh, Heffernan and Lan 2020), in the authors' corrected form."""

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.models.base import Rate
from knowtrace.models.layers.attention import Attention, AttentionSettings, Block, Layout
from knowtrace.models.layers.dense import make_mlp
from knowtrace.models.layers.tables import IndexedTensor, apply_per_answer


class AKTSettings(AttentionSettings):
    feed_forward: PositiveInt = 512  # the authors: 2048
    dropout: Rate = 0.05
    learning_rate: PositiveFloat = 3e-4  # the authors: 1e-5


class MonotonicAttention(Attention):
    """Scores decay with distance, at a learned rate for each head. `attend` has the formula."""

    def __init__(self, settings: AttentionSettings, strict: bool) -> None:
        super().__init__(settings, strict)
        self.theta = nn.Parameter(torch.empty(settings.heads, 1).uniform_(-0.82, 0.82))

    def compute_decay_rates(self, k: Tensor, real: Tensor) -> Tensor | None:
        return F.softplus(self.theta).expand(len(k), -1, k.shape[1])


class AKTNetwork(nn.Module):
    """Logits from x, the embeddings of the questions, and y, those of the questions with their answers."""

    def __init__(self, settings: AKTSettings, attention: type[MonotonicAttention] = MonotonicAttention) -> None:
        super().__init__()

        def make_blocks(strict: bool, feed_forward: bool) -> nn.ModuleList:
            return nn.ModuleList(
                Block(settings, attention(settings, strict), feed_forward) for _ in range(settings.blocks)
            )

        self.knowledge_encoder = make_blocks(strict=False, feed_forward=True)
        self.question_encoder = make_blocks(strict=False, feed_forward=False)
        self.retriever = make_blocks(strict=True, feed_forward=True)
        self.head = make_mlp([2 * settings.embedding, 512, 256, 1], settings.dropout)

    def forward(self, x: Tensor | IndexedTensor, y: Tensor | IndexedTensor, layout: Layout) -> Tensor:
        for block in self.knowledge_encoder:
            y = block(y, y, layout)
        o = x
        for encode, retrieve in zip(self.question_encoder, self.retriever, strict=True):
            o = retrieve(encode(o, o, layout), y, layout)
        return self.head(torch.cat([apply_per_answer(o), apply_per_answer(x)], -1)).squeeze(-1)
