"""`tally`'s `step` and `predict_next`, as kernels on the host: for a few rows, torch's overhead exceeds their work.

The equations are those of `Network` in evaluation mode.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from knowtrace.kernels.bridge import jit_function, jit_kernel
from knowtrace.kernels.matmul import Array
from knowtrace.kernels.simd import WIDTH, full, load, reduce_sum
from knowtrace.models.base import Batch, State
from knowtrace.models.tally.features import FeatureExtractor
from knowtrace.models.tally.network import Network
from knowtrace.models.tally.tables import Tables
from knowtrace.models.tally.trees import Trees, compute_tree_logits


class HostModel:
    """All of a `Tally`'s weights as arrays, which share memory with its tensors on a CPU."""

    def __init__(
        self, extractor: FeatureExtractor, tables: Tables, networks: list[Network], trees: Trees, blend: Tensor
    ) -> None:
        self.extractor, self.tables, self.networks = extractor, tables, list(map(HostNetwork, networks))
        self.trees, self.blend = trees.get_arrays(), blend.numpy(force=True)
        self.lstm_shape = len(networks), 2, networks[0].skill_output.embedding_dim

    def init_state(self, batch_size: int) -> State:
        """CPU tensors. `lstm` has each network's h and c."""
        return self.extractor.init_state(batch_size) | {"lstm": torch.zeros(batch_size, *self.lstm_shape)}

    def step(self, state: State, answers: Batch) -> None:
        columns = self.extractor.get_columns(answers)
        question, skill, correct = columns["question"], columns["joint_skill"], columns["correct"]
        features = self.extractor.compute_from_state(state, columns, self.tables, is_answer=True)
        for network, h_and_c in zip(self.networks, self._get_lstm_states(state), strict=True):
            network.step(h_and_c, question, skill, correct, features)

    def predict_next(self, state: State, candidates: Batch) -> Array:
        columns = self.extractor.get_columns(candidates)
        question, skill = columns["question"], columns["joint_skill"]
        features = self.extractor.compute_from_state(state, columns, self.tables, is_answer=False)
        logits = self.blend[1] * compute_tree_logits(features, *self.trees)
        for network, h_and_c in zip(self.networks, self._get_lstm_states(state), strict=True):
            logits += self.blend[0] / len(self.networks) * network.predict(h_and_c, question, skill, features)
        return logits.reshape(candidates.skill.shape)

    def _get_lstm_states(self, state: State) -> Array:
        """[networks, B, 2, hidden]. The shape is checked here, because the kernels do not check it."""
        if (lstm_states := state["lstm"].numpy()).shape[1:] != self.lstm_shape:
            raise ValueError(f"the state's lstm has shape {lstm_states.shape[1:]} per student, not {self.lstm_shape}")
        return lstm_states.swapaxes(0, 1)


class HostNetwork:
    """One `Network`'s weights as arrays. `features` come from `FeatureExtractor`, which checks the joint skills."""

    def __init__(self, network: Network) -> None:
        skills, (lstm,) = network.skills, network.lstm.layers
        questions = torch.arange(len(network.question_counts), device=network.question_counts.device)
        self.question_scales = network.compute_question_scales(questions, sample=False).numpy(force=True)
        self.embeddings = _to_arrays([network.question.weight, skills.weight, skills.member_weights])
        self.members = skills.members.numpy(force=True)
        self.target, self.lstm = _to_arrays(network.target.parameters()), _to_arrays(lstm.parameters())
        self.head = _to_arrays([*network.head.parameters(), network.skill_output.weight])

    def step(self, h_and_c: Array, question: Array, joint_skill: Array, correct: Array, features: Array) -> None:
        """Advance the LSTM's state `h_and_c` [B, 2, hidden] in place. The answers' columns are [B, ...]."""
        _step_lstm(*self.lstm, *self._encode_targets(question, joint_skill, features), correct, features, h_and_c)

    def predict(self, h_and_c: Array, question: Array, joint_skill: Array, features: Array) -> Array:
        """Logits [B·K] for K candidates per student, whose columns are [B·K, ...]."""
        _, u = self._encode_targets(question, joint_skill, features)
        return _apply_head(*self.head, h_and_c, u, joint_skill, features)

    def _encode_targets(self, question: Array, joint_skill: Array, features: Array) -> tuple[Array, Array]:
        tables = *self.embeddings, self.members, *self.target
        return _encode_targets(*tables, self.question_scales, question, joint_skill, features)


def _to_arrays(tensors: Iterable[Tensor]) -> tuple[Array, ...]:
    return tuple(tensor.numpy(force=True) for tensor in tensors)


@jit_function
def _dot(weights: Array, row: int, x: Array) -> float:
    even_sums, odd_sums = full(0), full(0)  # two independent chains of additions
    for j in range(0, len(x), WIDTH):
        even_sums, odd_sums = odd_sums, even_sums + load(weights, (row, j)) * load(x, (j,))
    return reduce_sum(even_sums + odd_sums)


@jit_function
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@jit_kernel
def _encode_targets(
    question_table: Array,
    skill_table: Array,
    member_weights: Array,
    members: Array,
    weights: Array,
    bias: Array,
    question_scales: Array,
    question: Array,
    joint_skill: Array,
    features: Array,
) -> tuple[Array, Array]:
    """[e; f] and u."""
    size = question_table.shape[1]
    x, u = np.empty((len(features), weights.shape[1]), np.float32), np.empty((len(features), len(bias)), np.float32)
    for n in range(len(features)):
        if not 0 <= question[n] < len(question_table):
            raise IndexError("a question is outside its table")
        for j in range(size):
            x[n, j] = question_scales[question[n]] * question_table[question[n], j]
        for k, skill in enumerate(members[joint_skill[n]]):
            if not 0 <= skill < len(skill_table):
                raise IndexError("a skill is outside its table")
            for j in range(size):
                x[n, j] += member_weights[joint_skill[n], k, 0] * skill_table[skill, j]
        for j in range(features.shape[1]):
            x[n, size + j] = features[n, j]
        for i in range(len(bias)):
            u[n, i] = max(bias[i] + _dot(weights, i, x[n]), 0)
    return x, u


@jit_kernel
def _step_lstm(
    input_weights: Array,
    hidden_weights: Array,
    input_bias: Array,
    hidden_bias: Array,
    e_and_features: Array,
    u: Array,
    correct: Array,
    features: Array,
    h_and_c: Array,
) -> None:
    hidden = u.shape[1]
    x, h, gates = np.empty(input_weights.shape[1], np.float32), np.empty(hidden, np.float32), np.empty(4 * hidden)
    for n in range(len(u)):
        residual = 2 * (correct[n] - _sigmoid(features[n, 0]))
        for j in range(hidden):
            x[j], h[j] = u[n, j], h_and_c[n, 0, j]
        for j in range(len(x) - hidden - 2):
            x[hidden + j] = e_and_features[n, j] * residual
        x[-2], x[-1] = residual, 2 * correct[n] - 1
        for i in range(len(gates)):
            gates[i] = input_bias[i] + hidden_bias[i] + _dot(input_weights, i, x) + _dot(hidden_weights, i, h)
        for j in range(hidden):
            c = _sigmoid(gates[hidden + j]) * h_and_c[n, 1, j] + _sigmoid(gates[j]) * math.tanh(gates[2 * hidden + j])
            h_and_c[n, 0, j], h_and_c[n, 1, j] = _sigmoid(gates[3 * hidden + j]) * math.tanh(c), c


@jit_kernel
def _apply_head(
    hidden_weights: Array,
    hidden_bias: Array,
    output_weights: Array,
    output_bias: Array,
    skill_table: Array,
    h_and_c: Array,
    u: Array,
    joint_skill: Array,
    features: Array,
) -> Array:
    hidden, logits = u.shape[1], np.empty(len(u), np.float32)
    x = np.empty(hidden_weights.shape[1], np.float32)
    for n in range(len(u)):
        student = n * len(h_and_c) // len(u)
        for j in range(hidden):
            x[j], x[hidden + j] = h_and_c[student, 0, j], u[n, j]
            x[2 * hidden + j] = x[j] * u[n, j]
        for j in range(len(x) - 3 * hidden):
            x[3 * hidden + j] = features[n, j]
        logit = features[n, 0] + output_bias[0] + _dot(skill_table, joint_skill[n], x[:hidden])
        for i in range(hidden):
            logit += output_weights[0, i] * max(hidden_bias[i] + _dot(hidden_weights, i, x), 0)
        logits[n] = logit
    return logits
