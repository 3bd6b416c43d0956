"""DKT on questions and their skills together: a baseline of the GIKT paper, at GIKT's sizes."""

import torch
from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch
from knowtrace.models.dkt_q import DKTQSettings
from knowtrace.models.layers.recurrent import TargetVectorLSTM
from knowtrace.models.layers.sequence import StackedLSTM
from knowtrace.models.layers.tables import Embedding, SkillMean


class DKTQS(TargetVectorLSTM):
    Settings = DKTQSettings
    uses_questions = needs_questions = True

    def __init__(self, settings: DKTQSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.question = Embedding(catalogue.questions, settings.embedding, deviation=0.01)
        self.skills = SkillMean(catalogue, settings.embedding)
        self.answer = Embedding(2, settings.embedding)
        self.lstm = StackedLSTM(3 * settings.embedding, settings.hidden, settings.dropout)
        self.question_output = Embedding(catalogue.questions, settings.hidden[-1] + 1, deviation=0.01)  # [w; b]
        self.skills_output = SkillMean(catalogue, settings.hidden[-1] + 1, deviation=0.05)

    def embed_answers(self, batch: Batch) -> Tensor:
        return torch.cat([self.question(batch.question), self.skills(batch.skill), self.answer(batch.correct)], -1)

    def embed_targets(self, batch: Batch) -> Tensor:
        return self.question_output(batch.question) + self.skills_output(batch.skill)
