"""ReKT (Shen et al. 2024): one recurrent state per question, one per joint skill, and a global one.

    x_t = E_q[q_t] + E_s[s_t] + μ[q_t]·V[s_t];  y_t = x_t + E_a[a_t]
    r = h ⊙ σ(W_f·[h; G[δ]]);  new state = r + tanh(W_u·[r; y_t])
    z_t = MLP([r_global; r_skill; r_question; x_t])

h is the state last written under the step's key, and δ the number of steps since then. For a new key, h is a learned
initial state and δ the number of earlier steps. The authors pad on the left, so their δ reveals how many steps remain.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.linear import linear
from knowtrace.kernels.rekt_scan import run_rekt_scan
from knowtrace.models.base import Batch, Model, Rate, Schedule, State
from knowtrace.models.layers.dense import Dropout, make_mlp
from knowtrace.models.layers.history import find_previous_occurrences
from knowtrace.models.layers.sequence import KeyOccurrences
from knowtrace.models.layers.state import init_table, read_table, write_table
from knowtrace.models.layers.tables import Embedding


class ReKTSettings(Schedule):
    embedding: PositiveInt = 128  # d
    max_lag: PositiveInt = 128  # δ is clamped to this, which training windows must reach
    dropout: Rate = 0.4
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 1e-5

    search = Schedule.search | {"dropout": [0.2, 0.4], "weight_decay": (1e-6, 1e-4)}


class Gates(nn.Module):
    """W_f or W_u of all R recurrences, each an affine map of [state; input]. A live step takes one product for all."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        bound = (2 * size) ** -0.5  # as in nn.Linear
        self.weight = nn.Parameter(torch.empty(count, size, 2 * size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, 1, size).uniform_(-bound, bound))

    def forward(self, states: Tensor, inputs: Tensor) -> Tensor:
        """Both arguments and the result are [B, K, R, d]."""
        by_recurrence = torch.cat([states, inputs], -1).flatten(0, 1).transpose(0, 1)
        return torch.baddbmm(self.bias, by_recurrence, self.weight.mT).transpose(0, 1).view_as(states)

    def project_inputs(self, index: int, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """For recurrence `index`: the term of `inputs` [B, T, d] with the bias, and the weight [d, d] of the state."""
        state_weight, input_weight = self.weight[index].chunk(2, 1)
        return linear(inputs, input_weight, self.bias[index, 0]), state_weight


class ReKT(Model):
    Settings = ReKTSettings
    settings: ReKTSettings
    uses_questions = carries_state = True
    key_offsets: Tensor  # [R]
    min_sources: Tensor  # [R]: the step from which δ counts for a new key; the global δ is always 1

    def __init__(self, settings: ReKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size, self.has_questions = settings.embedding, catalogue.questions > 0
        count = 3 if self.has_questions else 2  # R
        self.skill = Embedding(catalogue.joint_skills, size)
        self.answer, self.lag = Embedding(2, size), Embedding(settings.max_lag + 1, size)  # E_a and G
        if self.has_questions:
            self.question, self.mu = Embedding(catalogue.questions, size), Embedding(catalogue.questions, 1)
            self.variation = Embedding(catalogue.joint_skills, size)  # V
        self.initial = nn.Parameter(torch.empty(count, size))
        for parameter in self.parameters():
            nn.init.uniform_(parameter)
        self.forget, self.update = Gates(count, size), Gates(count, size)
        self.dropout, self.head = Dropout(settings.dropout), make_mlp([(count + 1) * size, size, 1], settings.dropout)
        self.register_buffer("key_offsets", torch.tensor([0, 1, 1 + catalogue.joint_skills][:count]), persistent=False)
        self.register_buffer("min_sources", torch.tensor([-1, 0, 0][:count]), persistent=False)

    def embed_questions(self, batch: Batch) -> Tensor:
        """x [..., d]."""
        x = self.skill(batch.skill)
        if self.has_questions:
            x = torch.addcmul(x + self.question(batch.question), self.mu(batch.question), self.variation(batch.skill))
        return x

    def get_keys(self, batch: Batch) -> Tensor:
        """[..., R]: the global key, the joint skill's and the question's, in ranges that do not overlap."""
        ids = [torch.zeros_like(batch.skill), batch.skill, batch.question]
        return torch.stack(ids[: len(self.key_offsets)], -1) + self.key_offsets

    def embed_lags(self, steps: Tensor, sources: Tensor, min_sources: Tensor) -> Tensor:
        """G[δ], from the steps that last wrote the states, `sources`, which are −1 for a new key."""
        return self.lag((steps - sources.maximum(min_sources)).clamp_(max=self.settings.max_lag))

    def forward(self, batch: Batch) -> Tensor:
        x, reads = self.embed_questions(batch), []
        y, steps = x + self.answer(batch.correct), torch.arange(x.shape[1], device=x.device)
        for index, keys in enumerate(self.get_keys(batch).unbind(-1)):
            sources = find_previous_occurrences(KeyOccurrences.from_keys(keys))
            lags = self.embed_lags(steps, sources, self.min_sources[index])
            forget_inputs, forget_weight = self.forget.project_inputs(index, self.dropout(lags))
            update_inputs, update_weight = self.update.project_inputs(index, self.dropout(y))
            parameters = self.initial[index], forget_weight, update_weight
            reads.append(run_rekt_scan(forget_inputs, update_inputs, sources, *parameters, self.dropout.active_rate))
        return self.head(self.dropout(torch.cat([*reads, x], -1))).squeeze(-1)

    def init_state(self, batch_size: int) -> State:
        """The number of steps so far, and per key seen a row [h; the step that wrote it]."""
        default_row = self.initial.new_full([self.settings.embedding + 1], -1)
        return init_table("states", default_row, batch_size) | {"steps": self.key_offsets.new_zeros(batch_size, 1, 1)}

    def step(self, state: State, answers: Batch) -> None:
        keys, y = self.get_keys(answers)[:, None], self.embed_questions(answers) + self.answer(answers.correct)
        r = self._read_states(state, keys)
        h = r + self.update(r, y[:, None, None].expand_as(r)).tanh_()
        write_table(state, "states", keys, torch.cat([h, state["steps"].expand_as(keys)[..., None]], -1))
        state["steps"] += 1

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        r = self._read_states(state, self.get_keys(candidates))
        return self.head(torch.cat([r.flatten(2), self.embed_questions(candidates)], -1)).squeeze(-1)

    def _read_states(self, state: State, keys: Tensor) -> Tensor:
        """r [B, K, R, d] for `keys` [B, K, R]."""
        h, sources = read_table(state, "states", keys).split_with_sizes([self.settings.embedding, 1], -1)
        h = torch.where(sources < 0, self.initial, h)
        return (
            h * self.forget(h, self.embed_lags(state["steps"], sources.squeeze(-1).long(), self.min_sources)).sigmoid_()
        )
