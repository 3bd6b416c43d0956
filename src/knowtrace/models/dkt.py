"""Deep knowledge tracing (Piech et al. 2015), with an input embedding in place of one-hot vectors."""

from pydantic import PositiveInt
from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch, Model, Rate, Schedule, State
from knowtrace.models.layers.sequence import Sizes, StackedLSTM
from knowtrace.models.layers.tables import Embedding, IndexedTensor, OutputLayer


class DKTSettings(Schedule):
    embedding: PositiveInt = 200
    hidden: Sizes = [200]
    dropout: Rate = 0.2

    search = Schedule.search | {"dropout": [0.1, 0.2, 0.4]}


class DKT(Model):
    Settings = DKTSettings
    carries_state = True

    def __init__(self, settings: DKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.joint_skill_count = catalogue.joint_skills
        self.embedding = Embedding(2 * self.joint_skill_count, settings.embedding)
        self.lstm = StackedLSTM(settings.embedding, settings.hidden, settings.dropout)
        self.output = OutputLayer(settings.hidden[-1], self.joint_skill_count)

    def compute_hidden_states(self, batch: Batch) -> Tensor:
        """h [B, T, hidden], after each answer."""
        return self.lstm(IndexedTensor.from_ids(batch.skill + self.joint_skill_count * batch.correct, self.embedding))

    def forward(self, batch: Batch) -> Tensor:
        return self.output.compute_selected(self.compute_hidden_states(batch), batch.skill, lag=1)

    def init_state(self, batch_size: int) -> State:
        return self.lstm.init_state("h", batch_size)

    def step(self, state: State, answers: Batch) -> None:
        self.lstm.step(state, "h", self.embedding(answers.skill + self.joint_skill_count * answers.correct))

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        return self.output.compute_candidates(state["h"], candidates.skill)
