"""Difficulty matching knowledge tracing (Shen et al. 2022).

D_q and D_s embed the difficulty levels of the question and of its joint skill, and e_t embeds the answer:

    x_t = W₁[E_q[q_t]; E_s[t]; D_s; D_q];  z_t = x_t·h_(t−1)
    v = h_(t−1) − x_t;  f = σ(W₂v) ⊙ dropout(tanh(W₃v))
    g = σ(W₄[f; e_t]) ⊙ tanh(W₅[f; e_t]);  Γ = σ(W₆[h_(t−1); e_t; D_s; D_q])
    h_t = Γ ⊙ h_(t−1) + (1 − Γ) ⊙ g

The levels come from the training students alone. The authors' code computes them from all students.
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.kernels.dimkt_scan import run_dimkt_scan
from knowtrace.kernels.dimkt_scan.reference import DIMKTWeights, update_state
from knowtrace.kernels.linear import linear
from knowtrace.kernels.rows import lookup
from knowtrace.models.base import Batch, Model, Rate, Schedule, State
from knowtrace.models.layers.dense import Linear
from knowtrace.models.layers.tables import Embedding, SkillMean, dot_with_candidates

LEVEL_COUNT = 102  # 0 is "unknown", and the others are 1 + the percentage of correct answers, rounded down


class DIMKTSettings(Schedule):
    embedding: PositiveInt = 128
    dropout: Rate = 0.2
    min_answers: PositiveInt = 30  # a question or joint skill with fewer training answers has the unknown level
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 1e-6

    search = Schedule.search | {"min_answers": [5, 30], "weight_decay": (1e-6, 1e-4)}


class DIMKT(Model):
    Settings = DIMKTSettings
    settings: DIMKTSettings
    uses_questions = needs_questions = carries_state = True
    question_levels: Tensor
    skill_levels: Tensor

    def __init__(self, settings: DIMKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size = settings.embedding
        self.register_buffer("question_levels", torch.zeros(catalogue.questions, dtype=torch.int64))
        self.register_buffer("skill_levels", torch.zeros(catalogue.joint_skills, dtype=torch.int64))
        self.question, self.skills = Embedding(catalogue.questions, size), SkillMean(catalogue, size)
        self.question_difficulty, self.skill_difficulty = Embedding(LEVEL_COUNT, size), Embedding(LEVEL_COUNT, size)
        self.answer = Embedding(2, size)
        self.initial = nn.Parameter(torch.empty(1, size))
        self.input = Linear(4 * size, size)  # W₁
        self.difference = Linear(size, 2 * size)  # W₂ above W₃
        self.gain = Linear(2 * size, 2 * size)  # W₄ above W₅
        self.gate = Linear(4 * size, size)  # W₆
        for parameter in self.parameters():
            (nn.init.xavier_uniform_ if parameter.dim() == 2 else nn.init.zeros_)(parameter)

    def prepare(self, training: Dataset) -> None:
        for levels, ids in ((self.question_levels, training.question), (self.skill_levels, training.joint_skill)):
            counts = np.bincount(ids, minlength=len(levels))
            percentages = 100 * np.bincount(ids[training.correct == 1], minlength=len(levels)) // counts.clip(min=1)
            levels.copy_(torch.tensor(np.where(counts >= self.settings.min_answers, 1 + percentages, 0)))

    def embed_questions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """x [..., d] and [D_s; D_q] [..., 2d]."""
        parts = [
            self.question(batch.question),
            self.skills(batch.skill),
            self.skill_difficulty(self.skill_levels[batch.skill]),
            self.question_difficulty(self.question_levels[batch.question]),
        ]
        return self.input(torch.cat(parts, -1)), torch.cat(parts[2:], -1)

    def compute_recurrence_inputs(self, batch: Batch) -> tuple[tuple[Tensor, Tensor, Tensor], DIMKTWeights]:
        """x with the terms of W₄ to W₆ that do not depend on the state, and the weights of the other terms."""
        x, difficulties = self.embed_questions(batch)
        size, e = self.settings.embedding, self.answer.weight
        f_weight, gain_answer_weight = self.gain.weight.chunk(2, 1)
        h_weight, gate_answer_weight, difficulty_weight = self.gate.weight.split([size, size, 2 * size], 1)
        gain_inputs = lookup(linear(e, gain_answer_weight, self.gain.bias), batch.correct)
        gate_inputs = lookup(linear(e, gate_answer_weight, self.gate.bias), batch.correct)
        weights = DIMKTWeights(self.difference.weight, self.difference.bias, f_weight, h_weight)
        return (x, gain_inputs, gate_inputs + linear(difficulties, difficulty_weight)), weights

    def forward(self, batch: Batch) -> Tensor:
        inputs, weights = self.compute_recurrence_inputs(batch)
        h = run_dimkt_scan(*inputs, self.initial[0], weights, self.settings.dropout * self.training)
        return (inputs[0] * h).sum(-1)

    def init_state(self, batch_size: int) -> State:
        return {"h": self.initial.detach().repeat(batch_size, 1)}

    def step(self, state: State, answers: Batch) -> None:
        inputs, weights = self.compute_recurrence_inputs(answers)
        state["h"] = update_state(state["h"], *inputs, weights)

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        return dot_with_candidates(state["h"], self.embed_questions(candidates)[0])
