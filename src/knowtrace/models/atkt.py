"""Adversarially trained knowledge tracing (Guo et al. 2021), following the authors' code.

One departure: their attention is a softmax over the whole sequence, which leaks (see `atkt_released`).
Here the same formula is applied to the history alone.
"""

from collections.abc import Iterator

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationInfo, field_validator
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.cumsum import compute_exclusive_cumsum
from knowtrace.kernels.lstm import run_lstm
from knowtrace.models.base import Batch, Model, Schedule, State, cross_entropy
from knowtrace.models.layers.dense import Linear
from knowtrace.models.layers.sequence import make_preprojected_rnn
from knowtrace.models.layers.state import init_rnn_state, step_rnn
from knowtrace.models.layers.tables import Embedding, IndexedTensor, OutputLayer, apply_per_answer

MAX_SCORE = 30  # keeps exp(r) finite without taking a maximum over later steps


class ATKTSettings(Schedule):
    skill_embedding: PositiveInt = 256
    answer_embedding: PositiveInt = 96
    hidden: PositiveInt = 80
    attention: bool = True
    attention_size: PositiveInt = 80
    beta: NonNegativeFloat = 0.2  # the adversarial loss's weight; 0 turns it off
    # The L2 norm of one window's whole perturbation, so it needs retuning with `window`.
    epsilon: NonNegativeFloat = Field(default=10.0, validate_default=True)
    window: int = Field(default=500, ge=2)
    halve_every: PositiveInt | None = 50

    search = Schedule.search | {"epsilon": (1.0, 20.0), "beta": (0.1, 2.0)}

    @field_validator("epsilon")
    @classmethod
    def _zero_unused_epsilon(cls, epsilon: float, info: ValidationInfo) -> float:
        """With `beta` = 0 every ε gives the same model, so all of them share one cache key."""
        return epsilon if info.data.get("beta") else 0.0


class ATKT(Model):
    Settings = ATKTSettings
    settings: ATKTSettings
    carries_state = True

    def __init__(self, settings: ATKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.skill = Embedding(catalogue.joint_skills, settings.skill_embedding)
        self.answer = Embedding(2, settings.answer_embedding)
        self.lstm = make_preprojected_rnn(nn.LSTM, settings.hidden)
        size, bound = settings.skill_embedding + settings.answer_embedding, settings.hidden**-0.5
        self.input_weights = Linear(size, self.lstm.input_size, bias=False)
        nn.init.uniform_(self.input_weights.weight, -bound, bound)  # torch's initialisation of an LSTM's input weights
        self.score = nn.Sequential(
            Linear(settings.hidden, settings.attention_size),
            nn.Tanh(),
            Linear(settings.attention_size, 1, bias=False),
        )
        self.output = OutputLayer(settings.hidden * (1 + settings.attention), catalogue.joint_skills)

    def embed_answers(self, batch: Batch) -> IndexedTensor:
        """e_t = [skill; answer] if the answer is correct, and [answer; skill] if not."""

        def embed_pair(pair: Tensor) -> Tensor:
            skill, answer = self.skill(pair // 2), self.answer(pair % 2)
            is_correct = pair[:, None] % 2
            return torch.cat([answer, skill], 1).lerp(torch.cat([skill, answer], 1), is_correct.to(skill.dtype))

        return IndexedTensor.from_ids(2 * batch.skill + batch.correct, embed_pair)

    def _compute_attention_weights(self, h: Tensor) -> Tensor:
        return self.score(h).float().clamp(-MAX_SCORE, MAX_SCORE).exp()

    def compute_normaliser(self, weights: Tensor, batch: Batch) -> Tensor:
        """The softmax's denominator [B, T, 1], from the unnormalised `weights` [B, T, 1]."""
        return weights.cumsum(1)

    def compute_logits(self, gate_inputs: Tensor, batch: Batch) -> Tensor:
        """Logits [B, T]. `gate_inputs` [B, T, 4·hidden] is W·e, where W is the LSTM's input weights."""
        h = run_lstm(self.lstm, gate_inputs, projected=True)  # [B, T, hidden]
        if self.settings.attention:
            # c_t = Σ_{j<t} exp(r_j)·h_j / Σ_{j≤t} exp(r_j)
            weights = self._compute_attention_weights(h)
            h = torch.cat([compute_exclusive_cumsum(h, weights, self.compute_normaliser(weights, batch)), h], -1)
        return self.output.compute_selected(h, batch.skill, lag=1)

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_logits(apply_per_answer(self.embed_answers(batch), self.input_weights), batch)

    def init_state(self, batch_size: int) -> State:
        state = init_rnn_state("h", self.lstm, batch_size)
        if self.settings.attention:
            state["context"] = torch.zeros_like(state["h"])
            state["weighted_sum"] = torch.zeros_like(state["h"], dtype=torch.float64)
            state["weight_sum"] = state["weighted_sum"].new_zeros(batch_size, 1)
        return state

    def step(self, state: State, answers: Batch) -> None:
        gate_inputs = apply_per_answer(self.embed_answers(answers), self.input_weights)
        h = step_rnn(state, "h", self.lstm, gate_inputs, projected=True)
        if self.settings.attention:
            weights = self._compute_attention_weights(h)
            state["weight_sum"] += weights
            state["context"] = (state["weighted_sum"] / state["weight_sum"]).to(h.dtype)
            state["weighted_sum"] += weights * h

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        h = torch.cat([state["context"], state["h"]], -1) if self.settings.attention else state["h"]
        return self.output.compute_candidates(h, candidates.skill)

    def compute_perturbation(self, gradient: Tensor) -> Tensor:
        """δ [B, T, size] has L2 norm ε in each row, over time and features together, independently of other rows."""
        norms = (gradient * gradient).sum((1, 2), keepdim=True).float().sqrt()
        return gradient * (self.settings.epsilon / (norms + 1e-16)).to(gradient.dtype)

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        clean = apply_per_answer(self.embed_answers(batch), self.input_weights)
        gradients: list[Tensor] = []
        clean.register_hook(gradients.append)  # the clean pass's own backward supplies ∂L/∂(W·e)
        yield cross_entropy(self.compute_logits(clean, batch), batch.correct, batch.scored)
        if self.settings.beta:
            delta = self.compute_perturbation(gradients[0] @ self.input_weights.weight.detach())
            perturbed = apply_per_answer(self.embed_answers(batch), self.input_weights) + self.input_weights(delta)
            yield self.settings.beta * cross_entropy(self.compute_logits(perturbed, batch), batch.correct, batch.scored)
