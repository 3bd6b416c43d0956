"""Causal attention, the transformer block of SAKT, AKT and simpleKT, and the base class of attention models."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from knowtrace.kernels.attention import attend
from knowtrace.kernels.attention.reference import compute_attention_weights
from knowtrace.kernels.dropout import add_and_norm
from knowtrace.models.base import Batch, Model, Rate, Schedule
from knowtrace.models.layers.dense import Dropout, Linear, make_mlp
from knowtrace.models.layers.tables import IndexedTensor, apply_per_answer


class AttentionSettings(Schedule):
    embedding: PositiveInt = 256  # D
    heads: PositiveInt = 8
    blocks: PositiveInt = 1  # N
    feed_forward: PositiveInt = 256
    dropout: Rate = 0.2

    search = Schedule.search | {"learning_rate": (2e-4, 2e-3), "dropout": [0.05, 0.1, 0.3], "embedding": [64, 128, 256]}

    @model_validator(mode="after")
    def _validate_head_count(self) -> "AttentionSettings":
        if self.embedding % self.heads:
            raise ValueError(f"embedding ({self.embedding}) must be a multiple of heads ({self.heads})")
        return self


class Layout(NamedTuple):
    """What the columns of an attention layer's input are: T consecutive steps, and optionally K queries after them.

    A query attends to the steps before its own, and to itself where a step would. Nothing else attends to it.
    """

    real: Tensor  # [B, T]
    query_steps: Tensor | None = None  # [B, K]

    def select_by_step(self, values: Tensor) -> Tensor:
        """For each column, the entry of `values` [B or 1, steps, ...] at its step: [B or 1, T + K, ...]."""
        step_values = values[:, : self.real.shape[1]]
        if self.query_steps is None:
            return step_values
        rows = torch.arange(len(self.real), device=values.device)[:, None] % len(values)
        return torch.cat([step_values[rows[:, 0]], values[rows, self.query_steps]], 1)


class AttentionModel(Model):
    """A model in which only `Attention` layers combine steps, so that many queries can share one pass."""

    def compute_logits(self, batch: Batch, layout: Layout) -> Tensor:
        """Logits [B, T + K] for the columns of `batch`, which `layout` describes."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_logits(batch, Layout(batch.real))

    def predict_queries(self, history: Batch, queries: Batch, steps: Tensor) -> Tensor:
        return self.compute_logits(history.concatenate(queries), Layout(history.real, steps))[:, -steps.shape[1] :]


class Attention(nn.Module):
    """Multi-head attention over keys j ≤ i, or j < i if `strict`. A query with no keys attends to nothing."""

    distance_penalties: Tensor | None  # [heads]: subtracted from a score once per step between its query and key

    def __init__(self, settings: AttentionSettings, strict: bool, shared_projection: bool = True) -> None:
        super().__init__()
        size = settings.embedding
        self.heads, self.strict = settings.heads, strict
        self.key, self.value, self.output = (Linear(size, size) for _ in range(3))
        self.query = None if shared_projection else Linear(size, size)
        self.dropout = Dropout(settings.dropout)
        self.register_buffer("distance_penalties", None, persistent=False)
        for projection in (self.query, self.key, self.value):
            if projection is not None:
                nn.init.xavier_uniform_(projection.weight)
                nn.init.zeros_(projection.bias)

    def forward(self, query: Tensor | IndexedTensor, value: Tensor | IndexedTensor, layout: Layout) -> Tensor:
        """[B, T, D]. Keys are projected from `query` if the two share a projection, and otherwise from `value`."""

        def project_heads(x: Tensor | IndexedTensor, projection: Linear) -> Tensor:  # [B, T, heads, D / heads]
            return apply_per_answer(x, projection).unflatten(-1, (self.heads, -1))

        k = project_heads(query if self.query is None else value, self.key)
        q = k if self.query is None else project_heads(query, self.query)
        rates, v = self.compute_decay_rates(k, layout.real), project_heads(value, self.value)
        if layout.query_steps is None:
            mixed = attend(q, k, v, self.strict, self.dropout.active_rate, rates, self.distance_penalties)
        else:
            mixed = self._attend_with_queries(q, k, v, rates, layout.query_steps)
        return self.output(mixed.flatten(2))

    def _attend_with_queries(self, q: Tensor, k: Tensor, v: Tensor, rates: Tensor | None, steps: Tensor) -> Tensor:
        """`attend` for T steps followed by queries at `steps` [B, K], without dropout."""
        sizes = [q.shape[1] - steps.shape[1], steps.shape[1]]
        (step_q, q), (step_k, k), (step_v, v) = (x.split(sizes, 1) for x in (q, k, v))
        step_rates, rates = (None, None) if rates is None else rates.split(sizes, 2)
        step_outputs = attend(step_q, step_k, step_v, self.strict, 0.0, step_rates, self.distance_penalties)

        # A query's keys are the T steps and then itself. A negative distance masks its own step and later ones.
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))  # [B, heads, K, D / heads]
        scores = torch.cat([q @ step_k.permute(0, 2, 3, 1), (q * k).sum(-1, keepdim=True)], -1) * q.shape[-1] ** -0.5
        distance = steps[:, None, :, None] - torch.arange(sizes[0], device=steps.device)
        distance = F.pad(distance.masked_fill(distance == 0, -1), (0, 1)).to(scores.dtype)
        weights = compute_attention_weights(scores, distance, self.strict, rates, self.distance_penalties)
        outputs = weights[..., :-1] @ step_v.transpose(1, 2) + weights[..., -1:] * v
        return torch.cat([step_outputs, outputs.transpose(1, 2) * (steps >= int(self.strict))[..., None, None]], 1)

    def compute_decay_rates(self, k: Tensor, real: Tensor) -> Tensor | None:
        """The rates [B, heads, T] at which scores decay with distance, or None, for the keys k [B, T, heads, d]."""
        return None


class Block(nn.Module):
    """n = LN(query + dropout(attention)), then LN(n + dropout(FFN(n))) where there is a feed-forward part."""

    def __init__(self, settings: AttentionSettings, attention: Attention, feed_forward: bool = True) -> None:
        super().__init__()
        size = settings.embedding
        self.attention, self.dropout = attention, Dropout(settings.dropout)
        self.feed_forward = make_mlp([size, settings.feed_forward, size], settings.dropout) if feed_forward else None
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(1 + feed_forward))

    def forward(self, query: Tensor | IndexedTensor, value: Tensor | IndexedTensor, layout: Layout) -> Tensor:
        rate = self.dropout.active_rate
        n = add_and_norm(apply_per_answer(query), self.attention(query, value, layout), rate, self.norms[0])
        return n if self.feed_forward is None else add_and_norm(n, self.feed_forward(n), rate, self.norms[1])
