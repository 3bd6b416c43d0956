"""Graph-based interaction model for knowledge tracing (Yang et al. 2020), following the authors' code.

Where their code and paper differ, the code is followed: docs/models.md lists the differences. In evaluation the recap's
random draw is fixed per step, so that a prediction depends on the history alone.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.linear import linear
from knowtrace.kernels.rows import compute_row_products, lookup
from knowtrace.models.base import Batch, Model, Rate
from knowtrace.models.layers.dense import Linear
from knowtrace.models.layers.graph import (
    Graph,
    GraphLayers,
    GraphSettings,
    Subgraph,
    average_predictions,
    make_xavier_rows,
)
from knowtrace.models.layers.sequence import StackedLSTM, gather_steps, make_step_indices, mask_earlier_steps
from knowtrace.models.layers.tables import IndexedTensor, apply_per_answer


class GIKTSettings(GraphSettings):
    hidden: PositiveInt = 200  # the first LSTM layer; the second has `embedding` units
    dropout: Rate = 0.2
    recap_size: NonNegativeInt = 3  # M; 0 is the paper's RH
    recap_selection: Literal["hard", "soft"] = "hard"
    recap_of: Literal["exercises", "states"] = "exercises"
    soft_compares: Literal["questions", "skills", "graph"] = "questions"  # X⁰[q], X⁰[joint skill], or u with v
    soft_bound: float = Field(default=0.7, ge=-1, le=1)  # v
    related_skills: NonNegativeInt = 4  # J; 0 is the paper's RS
    attention: bool = True  # False is the paper's RA

    search = GraphSettings.search | {"dropout": [0.1, 0.2, 0.4]}

    @model_validator(mode="after")
    def _validate_related_skills(self) -> "GIKTSettings":
        if self.related_skills > self.skill_neighbours:
            raise ValueError("related_skills cannot exceed skill_neighbours")
        return self


class GIKT(Model):
    Settings = GIKTSettings
    settings: GIKTSettings
    uses_questions = needs_questions = True
    recap_draws: Tensor

    def __init__(self, settings: GIKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size = settings.embedding
        self.graph = Graph(settings, catalogue)
        self.answers = make_xavier_rows(2, size, self.graph.table_rows)
        self.joint_skills = make_xavier_rows(catalogue.joint_skills, size, self.graph.table_rows)
        self.history_layers, self.target_layers = GraphLayers(settings), GraphLayers(settings)
        self.psi = nn.Sequential(Linear(size, size), nn.ReLU())
        self.exercise = Linear(2 * size, size)
        self.lstm = StackedLSTM(size, [settings.hidden, size], settings.dropout).initialise_as_tensorflow()
        self.state_score, self.target_score = Linear(size, 1), Linear(size, 1, bias=False)
        self.register_buffer("recap_draws", torch.rand(settings.window, settings.recap_size))

    def forward(self, batch: Batch) -> Tensor:
        subgraphs, steps = self.graph.select_subgraphs(batch.question), make_step_indices(batch.real)
        return average_predictions([self._compute_logits(batch, batch, steps, subgraph) for subgraph in subgraphs])

    def predict_queries(self, history: Batch, queries: Batch, steps: Tensor) -> Tensor:
        subgraphs = self.graph.select_subgraphs(torch.cat([history.question, queries.question], 1))
        return average_predictions([self._compute_logits(history, queries, steps, subgraph) for subgraph in subgraphs])

    def _compute_logits(self, history: Batch, targets: Batch, steps: Tensor, subgraph: Subgraph) -> Tensor:
        """[B, K] for `targets` at `steps`. The subgraph's rows start with the T answers and end with the K targets."""
        settings, (batch_size, width) = self.settings, history.real.shape
        u = IndexedTensor(self.psi(self.history_layers(subgraph)[0]), subgraph.question_rows[:, :width])
        questions, skills = self.target_layers(subgraph)
        v = IndexedTensor(self.psi(questions), subgraph.question_rows[:, -steps.shape[1] :])
        w_u, w_a = self.exercise.weight.chunk(2, 1)  # e = W_e·[u; a] + b, with each half applied once per id
        question_terms = lookup(linear(u.table, w_u), u.indices)
        e = question_terms + lookup(linear(self.answers, w_a, self.exercise.bias), history.correct)
        h = self.lstm(e)  # [B, T, d]

        # F and C are lists of rows of two tables. An empty slot is the zero row, and takes part in the softmax.
        states = torch.cat([h.new_zeros(1, h.shape[2]), h.flatten(0, 1), e.flatten(0, 1)])
        first_h_rows = 1 + width * torch.arange(batch_size, device=h.device)[:, None, None]
        f = (first_h_rows + steps[..., None] - 1) * (steps[..., None] > 0)  # h_(t−1)
        if settings.recap_size:
            if settings.recap_selection == "hard":
                recap_steps, is_filled = self.select_hard_recap(history, targets, steps)
            else:
                recap_steps, is_filled = self.select_soft_recap(history, targets, steps, u, v)
            first_rows = first_h_rows + batch_size * width * (settings.recap_of == "exercises")
            f = torch.cat([f, (first_rows + recap_steps) * is_filled], 2)  # [B, K, 1 + M]
        slots = torch.randperm(settings.skill_neighbours, device=h.device) if self.training else slice(None)
        related_skills = subgraph.skills_of[:, slots][:, : settings.related_skills][v.indices]
        c = torch.cat([v.indices[..., None], len(v.table) + related_skills], 2)  # [B, K, 1 + J]
        return self._compute_interaction(IndexedTensor(states, f), IndexedTensor(torch.cat([v.table, skills]), c))

    def _compute_interaction(self, states: IndexedTensor, targets: IndexedTensor) -> Tensor:
        """The mean, or attention-weighted mean, of the dot products of every row in F with every row in C."""
        pairs = compute_row_products(*states, *targets).flatten(2)
        if not self.settings.attention:
            return pairs.mean(-1)
        scores = apply_per_answer(states, self.state_score).float() + apply_per_answer(targets, self.target_score).mT
        weights = scores.flatten(2).tanh().exp()
        return (weights * pairs).sum(-1) / weights.sum(-1)

    def select_hard_recap(self, history: Batch, targets: Batch, steps: Tensor) -> tuple[Tensor, Tensor]:
        """M random earlier steps with the target's skills [B, K, M], and whether there are any [B, K, 1].

        They are sampled with replacement only where there are fewer than M.
        """
        size, width = self.settings.recap_size, history.skill.shape[1]
        keys, order = (history.skill * width + make_step_indices(history.skill)).sort()  # by skill, then by step
        first = torch.searchsorted(keys, targets.skill * width)
        count = torch.searchsorted(keys, targets.skill * width + steps) - first
        draws = torch.rand(*count.shape, size, device=count.device) if self.training else self.recap_draws[steps]
        samples: list[Tensor] = []
        for slot, draw in enumerate(draws.unbind(-1)):  # Floyd's sampling
            last = count - size + slot
            sample = (draw * (last + 1)).long()
            for earlier_sample in samples:
                sample = torch.where(sample == earlier_sample, last, sample)
            samples.append(torch.where(count >= size, sample, (draw * count).long()))
        positions = (first[..., None] + torch.stack(samples, -1)).clamp(max=width - 1)
        return gather_steps(order, positions), (count > 0)[..., None]

    @torch.no_grad()
    def select_soft_recap(
        self, history: Batch, targets: Batch, steps: Tensor, u: IndexedTensor, v: IndexedTensor
    ) -> tuple[Tensor, Tensor]:
        """The M most similar earlier steps above `soft_bound`, and which slots they fill. Ties go to the latest."""
        if self.settings.soft_compares == "questions":
            u, v = (IndexedTensor(self.graph.questions, batch.question) for batch in (history, targets))
        elif self.settings.soft_compares == "skills":
            u, v = (IndexedTensor(self.joint_skills, batch.skill) for batch in (history, targets))
        history_units, target_units = (F.normalize(x.table[x.indices].double(), dim=-1) for x in (u, v))
        cosines, size = target_units @ history_units.mT, self.settings.recap_size  # [B, K, T]
        is_allowed = mask_earlier_steps(steps, cosines.shape[2]) & (cosines > self.settings.soft_bound)
        ranking = torch.where(is_allowed, cosines + 1e-10 * make_step_indices(history.real)[:, None], -torch.inf)
        top_scores, top_steps = F.pad(ranking, (0, size), value=-torch.inf).topk(size)
        return top_steps * top_scores.isfinite(), top_scores.isfinite()
