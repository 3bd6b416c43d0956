"""SAINT (Choi et al. 2020), as in pyKT: an encoder reads the questions, and a decoder the previous answers.

    x_t = E_q[q_t] + E_s[t] + P[t];  y_t = E_a[a_(t−1)] + P[t]

All three attentions see keys j ≤ i, the cross-attention included. Each residual starts from the normalised input.
"""

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.dropout import add_and_norm
from knowtrace.models.base import Batch
from knowtrace.models.layers.attention import Attention, AttentionModel, AttentionSettings, Layout
from knowtrace.models.layers.dense import Dropout, Linear, make_mlp
from knowtrace.models.layers.tables import Embedding, SkillMean, apply_per_answer

START_TOKEN = 2
DEVIATION = 0.1  # of the initial embeddings, as in `sakt`; pyKT: 1


class SAINTSettings(AttentionSettings):
    embedding: PositiveInt = 64  # pyKT: 256
    feed_forward: PositiveInt = 64
    blocks: PositiveInt = 2  # on each side; pyKT: 4


class Layer(nn.Module):
    """An encoder layer, or with `has_cross_attention` a decoder layer."""

    def __init__(self, settings: SAINTSettings, has_cross_attention: bool) -> None:
        super().__init__()
        size = settings.embedding
        self.input_norm, self.output_norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.attention = Attention(settings, strict=False, shared_projection=False)
        if has_cross_attention:
            self.encoded_norm = nn.LayerNorm(size)
            self.cross_attention = Attention(settings, strict=False, shared_projection=False)
        self.feed_forward = make_mlp([size, settings.feed_forward, size], settings.dropout)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout, encoded: Tensor | None = None) -> Tensor:
        """x, the encoder's output `encoded` and the result are [B, T, D]."""
        u = apply_per_answer(self.input_norm(x))
        attended = self.attention(u, u, layout)
        if encoded is not None:
            u = u + self.dropout(attended)
            attended = self.cross_attention(u, apply_per_answer(self.encoded_norm(encoded)), layout)
        v = add_and_norm(u, attended, self.dropout.active_rate, self.output_norm)
        return v + self.dropout(self.feed_forward(v))


class SAINT(AttentionModel):
    Settings = SAINTSettings
    uses_questions = True

    def __init__(self, settings: SAINTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size = settings.embedding
        self.question = Embedding(catalogue.questions, size, deviation=0.01) if catalogue.questions else None
        self.skills = SkillMean(catalogue, size, DEVIATION)
        self.answer, self.position = Embedding(3, size, DEVIATION), Embedding(settings.window, size, DEVIATION)
        self.encoder = nn.ModuleList(Layer(settings, has_cross_attention=False) for _ in range(settings.blocks))
        self.decoder = nn.ModuleList(Layer(settings, has_cross_attention=True) for _ in range(settings.blocks))
        self.output = nn.Sequential(Dropout(settings.dropout), Linear(size, 1))

    def compute_logits(self, batch: Batch, layout: Layout) -> Tensor:
        positions = layout.select_by_step(self.position.weight[None])
        x = self.skills(batch.skill) + positions
        if self.question is not None:
            x = x + self.question(batch.question)
        y = self.answer(layout.select_by_step(F.pad(batch.correct, (1, 0), value=START_TOKEN))) + positions
        for layer in self.encoder:
            x = layer(x, layout)
        for layer in self.decoder:
            y = layer(y, layout, x)
        return self.output(y).squeeze(-1)
