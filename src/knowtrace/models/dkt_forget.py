"""DKT with forgetting features (Nagatani et al. 2019), as in pyKT.

c_t concatenates three one-hot codes of B(x) = round(log₂(1 + x)): the minutes since the last answer at the joint skill,
the minutes since the previous answer, and the number of earlier answers at the joint skill. With φ(v, c) = [v ⊙ Cc; c]:

    h_t = LSTM(φ(E[s_t, a_t], c_t));  z_t = w[s_t]·dropout(φ(h_(t−1), c_t)) + b[s_t]

Without times, every step counts as one minute. The features cover the whole history, also in a training window.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from knowtrace.data.columns import GAP, HIDDEN_GAP
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import Batch, Model, Rate, Schedule, State, cross_entropy
from knowtrace.models.layers.dense import Dropout, Linear
from knowtrace.models.layers.history import (
    BUCKET_COUNT,
    compute_times,
    find_previous_occurrences,
    iterate_histories,
    make_log_boundaries,
)
from knowtrace.models.layers.sequence import KeyOccurrences, StackedLSTM, previous
from knowtrace.models.layers.state import init_table, read_table, write_table
from knowtrace.models.layers.tables import Embedding, IndexedTensor, OutputLayer

MINUTE = 60
NO_GAP = -math.inf  # where there is no earlier answer; it has a bucket of its own
CONTEXT_SIZE, CONTEXT_COUNT = 3 * BUCKET_COUNT, BUCKET_COUNT**3


class DKTForgetSettings(Schedule):
    embedding: PositiveInt = 200  # also the size of h, since C multiplies both
    dropout: Rate = 0.2

    search = Schedule.search | {"dropout": [0.1, 0.2, 0.4]}


class DKTForget(Model):
    Settings = DKTForgetSettings
    uses_times = carries_state = True
    boundaries: Tensor  # [3, BUCKET_COUNT − 1]
    strides: Tensor  # of the three buckets, in the integer that encodes them
    training_buckets: Tensor | None

    def __init__(self, settings: DKTForgetSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size, self.joint_skill_count, self.has_times = settings.embedding, catalogue.joint_skills, catalogue.has_times
        self.embedding = Embedding(2 * catalogue.joint_skills, size)
        self.context = Linear(CONTEXT_SIZE, size, bias=False)  # C
        self.lstm = StackedLSTM(size + CONTEXT_SIZE, [size], dropout=0)
        self.dropout, self.output = Dropout(settings.dropout), OutputLayer(size + CONTEXT_SIZE, catalogue.joint_skills)
        gap_boundaries = F.pad(MINUTE * make_log_boundaries(BUCKET_COUNT - 2), (1, 0), value=NO_GAP)
        boundaries = torch.stack([gap_boundaries, gap_boundaries, make_log_boundaries()])
        self.register_buffer("boundaries", boundaries, persistent=False)
        self.register_buffer("strides", torch.tensor([BUCKET_COUNT**2, BUCKET_COUNT, 1]), persistent=False)
        self.register_buffer("training_buckets", None, persistent=False)

    def get_gaps(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The columns `GAP` and `HIDDEN_GAP`, or one minute per step."""
        if self.has_times:
            return batch.features[GAP.name], batch.features[HIDDEN_GAP.name]
        zeros = torch.zeros_like(batch.skill, dtype=torch.float32)
        return zeros + MINUTE, zeros

    def find_buckets(self, skill_gap: Tensor, step_gap: Tensor, count: Tensor) -> Tensor:
        """[..., 3], from the float64 gaps in seconds and the count of earlier answers at the joint skill."""
        values = torch.stack([skill_gap, step_gap, count])
        return torch.searchsorted(self.boundaries, values.flatten(1)).view_as(values).movedim(0, -1)

    def compute_buckets(self, batch: Batch) -> Tensor:
        """The buckets [B, T, 3] of each c_t."""
        gap, hidden_gap = self.get_gaps(batch)
        question_times, answer_times = compute_times(gap, hidden_gap)
        occurrences = KeyOccurrences.from_keys(batch.skill)
        sources = find_previous_occurrences(occurrences)
        skill_gap = torch.where(sources < 0, NO_GAP, question_times - answer_times.gather(1, sources.clamp(min=0)))
        return self.find_buckets(skill_gap, F.pad(gap[:, 1:], (1, 0), value=NO_GAP), occurrences.earlier)

    def integrate(self, v: Tensor, buckets: Tensor) -> Tensor:
        """φ(v, c)."""
        c = v.new_zeros(*buckets.shape, BUCKET_COUNT).scatter_(-1, buckets[..., None], 1).flatten(-2)
        return torch.cat([v * self.context(c), c], -1)

    def compute_logits(self, batch: Batch, buckets: Tensor) -> Tensor:
        def embed_inputs(ids: Tensor) -> Tensor:
            return self.integrate(self.embedding(ids // CONTEXT_COUNT), ids[..., None] // self.strides % BUCKET_COUNT)

        # Many steps have equal inputs, which the LSTM then projects once.
        ids = (batch.skill + self.joint_skill_count * batch.correct) * CONTEXT_COUNT + (buckets * self.strides).sum(-1)
        h = previous(self.lstm(IndexedTensor.from_ids(ids, embed_inputs)))
        return self.output.compute_selected(self.dropout(self.integrate(h, buckets)), batch.skill)

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_logits(batch, self.compute_buckets(batch))

    def prepare(self, training: Dataset) -> None:
        self.training_buckets = self.strides.new_zeros(len(training.correct) + 1, 3, dtype=torch.uint8)
        for batch, rows in iterate_histories(training, self.strides.device):
            self.training_buckets[rows[batch.real]] = self.compute_buckets(batch)[batch.real].byte()

    def compute_losses_at_rows(self, batch: Batch, rows: Tensor) -> Iterator[Tensor]:
        buckets = self.compute_buckets(batch) if self.training_buckets is None else self.training_buckets[rows].long()
        yield cross_entropy(self.compute_logits(batch, buckets), batch.correct, batch.scored)

    def init_state(self, batch_size: int) -> State:
        """The LSTM's state, the last answer's time, and per joint skill a row [its last answer's time; its count]."""
        default_row = self.boundaries.new_tensor([-NO_GAP, 0])
        state = self.lstm.init_state("h", batch_size) | init_table("skills", default_row, batch_size)
        return state | {"time": default_row.new_zeros(batch_size, 1)}

    def step(self, state: State, answers: Batch) -> None:
        gap, hidden_gap = (x[:, None] for x in self.get_gaps(answers))
        buckets, counts = self._read_buckets(state, answers.skill[:, None], gap)
        embedding = self.embedding(answers.skill.add(answers.correct, alpha=self.joint_skill_count))
        self.lstm.step(state, "h", self.integrate(embedding, buckets[:, 0]))
        write_table(
            state, "skills", answers.skill, torch.cat([state["time"].add_(gap).add_(hidden_gap), counts + 1], 1)
        )

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        buckets, _ = self._read_buckets(state, candidates.skill, self.get_gaps(candidates)[0])
        inputs = self.integrate(state["h"][:, None], buckets)
        return (inputs * self.output.weight[candidates.skill]).sum(-1) + self.output.bias[candidates.skill]

    def _read_buckets(self, state: State, skills: Tensor, gap: Tensor) -> tuple[Tensor, Tensor]:
        """The buckets and the skill's count of answers, if the next step has one of `skills` [B, K] after `gap`."""
        last_times, counts = read_table(state, "skills", skills).unbind(-1)
        step_gap = gap.masked_fill(state["skills.count"] == 0, NO_GAP)
        return self.find_buckets(state["time"] + gap - last_times, step_gap, counts), counts
