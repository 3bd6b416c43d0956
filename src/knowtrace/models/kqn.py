"""Knowledge query network (Lee and Yeung 2019): the logit is a knowledge state times a unit skill vector."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.lstm import run_lstm
from knowtrace.models.base import Batch, Model, Rate, Schedule, State
from knowtrace.models.layers.dense import Dropout, Linear
from knowtrace.models.layers.sequence import make_preprojected_rnn
from knowtrace.models.layers.state import init_rnn_state, step_rnn
from knowtrace.models.layers.tables import (
    Embedding,
    IndexedTensor,
    apply_per_answer,
    dot_with_candidates,
    dot_with_rows,
)

INPUT_INIT_STD = 0.5  # torch's default suits dense inputs; one-hot inputs learn slowly from it


class KQNSettings(Schedule):
    vector_size: PositiveInt = 128  # d
    hidden: PositiveInt = 128
    mlp_hidden: PositiveInt = 128
    cell: Literal["lstm", "gru"] = "lstm"
    dropout: Rate = 0.4  # on h
    learning_rate: PositiveFloat = 3e-3  # the authors: 1e-3

    search = Schedule.search | {"dropout": [0.1, 0.2, 0.4], "hidden": [64, 128]}


class KQN(Model):
    Settings = KQNSettings
    carries_state = True

    def __init__(self, settings: KQNSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.joint_skill_count = catalogue.joint_skills
        self.rnn = make_preprojected_rnn(nn.LSTM if settings.cell == "lstm" else nn.GRU, settings.hidden)
        # A one-hot input only selects a column of the input weights, so those columns are looked up.
        self.input_weights = Embedding(2 * self.joint_skill_count, self.rnn.input_size, INPUT_INIT_STD)
        self.dropout = Dropout(settings.dropout)
        self.knowledge = Linear(settings.hidden, settings.vector_size)
        self.skill_hidden = Linear(self.joint_skill_count, settings.mlp_hidden)
        self.skill_output = Linear(settings.mlp_hidden, settings.vector_size)

    def compute_skill_vectors(self, joint_skills: Tensor | slice = slice(None)) -> Tensor:
        """v [len(joint_skills), d], by default of all joint skills: non-negative and of unit length, or zero."""
        hidden = (self.skill_hidden.weight.T[joint_skills] + self.skill_hidden.bias).relu()
        return F.normalize(self.skill_output(hidden).float().relu(), dim=-1)

    def compute_knowledge_states(self, batch: Batch) -> Tensor:
        """k [B, T, d], after each answer."""
        x = IndexedTensor.from_ids(batch.skill + self.joint_skill_count * batch.correct, self.input_weights)
        h = (
            run_lstm(self.rnn, *x, projected=True)
            if isinstance(self.rnn, nn.LSTM)
            else self.rnn(apply_per_answer(x))[0]
        )
        return self.knowledge(self.dropout(h))

    def forward(self, batch: Batch) -> Tensor:
        return dot_with_rows(self.compute_knowledge_states(batch), self.compute_skill_vectors(), batch.skill, lag=1)

    def init_state(self, batch_size: int) -> State:
        k = self.knowledge.weight.new_zeros(batch_size, self.knowledge.out_features)
        return init_rnn_state("h", self.rnn, batch_size) | {"k": k}

    def step(self, state: State, answers: Batch) -> None:
        x = self.input_weights(answers.skill + self.joint_skill_count * answers.correct)
        state["k"] = self.knowledge(step_rnn(state, "h", self.rnn, x, projected=True))

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        v = IndexedTensor.from_ids(candidates.skill, self.compute_skill_vectors)
        return dot_with_candidates(state["k"], apply_per_answer(v))

    @torch.no_grad()
    def diagnostics(self) -> dict[str, float]:
        """A skill with a zero vector is always predicted at 0.5."""
        return {"zero_skill_vectors": int((self.compute_skill_vectors().sum(-1) == 0).sum())}
