"""Question-centric interpretable knowledge tracing (Chen et al. 2023), with the paper's IRT output.

With k_t the mean embedding of the question's skills, and u_t = [E_q[q_t]; k_t]:

    g_t = LSTM(split(u_t, a_t));  h_t = LSTM(split(k_t, a_t))
    A_t = σ(MLP₁(g_(t−1))[q_t])                               knowledge acquisition
    B_t = mean over k ∈ S(q_t) of σ(MLP₂(h_(t−1))[k])         knowledge state
    C_t = mean over k ∈ S(q_t) of σ(MLP₃([u_t; h_(t−1)])[k])  problem solving
    z_t = logit A_t + logit B_t + logit C_t
"""

from collections.abc import Iterator

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.rows import compute_row_products, lookup
from knowtrace.models.base import Batch, Model, Rate, Schedule, State, cross_entropy
from knowtrace.models.layers.dense import Dropout, Linear
from knowtrace.models.layers.sequence import StackedLSTM, previous
from knowtrace.models.layers.tables import Embedding, IndexedTensor, OutputLayer, SkillMean


class QIKTSettings(Schedule):
    embedding: PositiveInt = 64  # d
    head_layers: PositiveInt = 1  # L
    dropout: Rate = 0.4
    auxiliary_weight: NonNegativeFloat = 1.0  # λ, on the cross-entropy of each of A, B and C

    search = Schedule.search | {"embedding": [64, 256], "head_layers": [1, 2], "auxiliary_weight": [0.0, 0.5, 1.0, 2.0]}


class Head(nn.Module):
    """ReLU layers as wide as the input, dropout, and a linear layer that computes only the requested outputs."""

    def __init__(self, settings: QIKTSettings, size: int, output_count: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(Linear(size, size) for _ in range(settings.head_layers))
        self.dropout, self.output = Dropout(settings.dropout), OutputLayer(size, output_count)

    def forward(self, x: Tensor, ids: Tensor) -> Tensor:
        """The outputs `ids` [B, T, S] of the inputs x [B, T, size]."""
        for layer in self.hidden:
            x = layer(x).relu()
        if not self.training:  # fewer calls, which matters for a live student
            return self.output.compute_candidates(x.flatten(0, 1), ids.flatten(0, 1)).view_as(ids)
        rows = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(*x.shape[:2], 1)
        products = compute_row_products(self.dropout(x).flatten(0, 1), rows, self.output.weight, ids)
        return products.squeeze(-2) + lookup(self.output.bias[:, None], ids).squeeze(-1)


def split_by_answer(x: Tensor, correct: Tensor) -> Tensor:
    """[x; 0] where `correct` is 0, and [0; x] where it is 1."""
    if_correct = x * correct[..., None]
    return torch.cat([x - if_correct, if_correct], -1)


class QIKT(Model):
    Settings = QIKTSettings
    settings: QIKTSettings
    uses_questions = needs_questions = carries_state = True

    def __init__(self, settings: QIKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size, self.skill_count = settings.embedding, catalogue.skills
        self.question = Embedding(catalogue.questions, size, deviation=0.01)
        self.skills = SkillMean(catalogue, size)
        self.question_lstm = StackedLSTM(4 * size, [size], settings.dropout)
        self.skill_lstm = StackedLSTM(2 * size, [size], settings.dropout)
        self.acquisition = Head(settings, size, catalogue.questions)
        self.knowledge = Head(settings, size, catalogue.skills + 1)  # the last output is for padding
        self.solving = Head(settings, 3 * size, catalogue.skills + 1)

    def embed_questions(self, batch: Batch) -> Tensor:
        """u [..., 2d]."""
        return torch.cat([self.question(batch.question), self.skills(batch.skill)], -1)

    def score_questions(self, batch: Batch, u: Tensor, g: Tensor, h: Tensor) -> Tensor:
        """The logits of A, B and C as [3, B, T], from the states g and h [B, T, d] before each step."""
        members = self.skills.members[batch.skill]
        is_member = members < self.skill_count
        per_skill = torch.stack([self.knowledge(h, members), self.solving(torch.cat([u, h], -1), members)])
        means = (per_skill.sigmoid() * is_member).sum(-1) / is_member.sum(-1)
        return torch.cat([self.acquisition(g, batch.question[..., None]).movedim(-1, 0), means.logit(eps=1e-6)])

    def compute_scores(self, batch: Batch) -> Tensor:
        """`score_questions` at every step of `batch`."""
        u, pairs = self.embed_questions(batch), 2 * batch.skill + batch.correct
        g = self.question_lstm(split_by_answer(u, batch.correct))
        h = self.skill_lstm(IndexedTensor.from_ids(pairs, lambda ids: split_by_answer(self.skills(ids // 2), ids % 2)))
        return self.score_questions(batch, u, previous(g), previous(h))

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_scores(batch).sum(0)

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """The auxiliary terms change the gradient, but not the value that the trainer reports and checks."""
        scores = self.compute_scores(batch)
        auxiliary = torch.stack([cross_entropy(logits, batch.correct, batch.scored) for logits in scores]).sum()
        loss = cross_entropy(scores.sum(0), batch.correct, batch.scored)
        yield loss + self.settings.auxiliary_weight * (auxiliary - auxiliary.detach())

    def init_state(self, batch_size: int) -> State:
        return self.question_lstm.init_state("g", batch_size) | self.skill_lstm.init_state("h", batch_size)

    def step(self, state: State, answers: Batch) -> None:
        u = self.embed_questions(answers)
        self.question_lstm.step(state, "g", split_by_answer(u, answers.correct))
        self.skill_lstm.step(state, "h", split_by_answer(u[:, self.settings.embedding :], answers.correct))

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        g, h = (state[name][:, None].expand(*candidates.skill.shape, -1) for name in ("g", "h"))
        return self.score_questions(candidates, self.embed_questions(candidates), g, h).sum(0)
