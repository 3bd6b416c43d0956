"""DKT whose input is KQN's frozen skill vector, in one half or the other according to the answer."""

from pathlib import Path

import safetensors.torch
import torch
from pydantic import PositiveInt
from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.experiments.procedure import Procedure
from knowtrace.models.base import Batch, Model
from knowtrace.models.dkt import DKTSettings
from knowtrace.models.layers.sequence import StackedLSTM
from knowtrace.models.layers.tables import OutputLayer


class DKTOnKQNSettings(DKTSettings):
    embedding: PositiveInt = 128  # the size of KQN's skill vectors


class DKTOnKQN(Model):
    Settings = DKTOnKQNSettings
    carries_state = True
    skill_vectors: Tensor

    def __init__(self, settings: DKTOnKQNSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.register_buffer("skill_vectors", torch.rand(catalogue.joint_skills, settings.embedding))
        self.lstm = StackedLSTM(2 * settings.embedding, settings.hidden, settings.dropout)
        self.output = OutputLayer(settings.hidden[-1], catalogue.joint_skills)

    def forward(self, batch: Batch) -> Tensor:
        v, correct = self.skill_vectors[batch.skill], batch.correct[..., None]
        h = self.lstm(torch.cat([v * (1 - correct), v * correct], -1))
        return self.output.compute_selected(h, batch.skill, lag=1)


class WithSkillVectors(Procedure):
    vectors_file: str  # from a KQN that was trained on the same fold

    def get_input_paths(self) -> list[Path]:
        return [Path(self.vectors_file)]

    def initialise_weights(self, model: Model) -> None:
        model.get_buffer("skill_vectors").copy_(safetensors.torch.load_file(Path(self.vectors_file))["vectors"])
