"""DKT on questions in place of skills: a baseline of the GIKT paper, at GIKT's sizes."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from knowtrace.data.encoded import Catalogue
from knowtrace.models.base import Batch, Rate, Schedule
from knowtrace.models.layers.recurrent import TargetVectorLSTM
from knowtrace.models.layers.sequence import Sizes, StackedLSTM
from knowtrace.models.layers.tables import Embedding


class DKTQSettings(Schedule):
    embedding: PositiveInt = 100
    hidden: Sizes = [200, 100]
    dropout: Rate = 0.2

    search = Schedule.search | {"dropout": [0.1, 0.2, 0.4], "embedding": [50, 100]}


class DKTQ(TargetVectorLSTM):
    Settings = DKTQSettings
    uses_questions = needs_questions = True

    def __init__(self, settings: DKTQSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.question = Embedding(catalogue.questions, settings.embedding, deviation=0.01)
        self.answer = Embedding(2, settings.embedding)
        self.lstm = StackedLSTM(2 * settings.embedding, settings.hidden, settings.dropout)
        self.output = Embedding(catalogue.questions, settings.hidden[-1] + 1, deviation=0.01)  # [w; b]

    def embed_answers(self, batch: Batch) -> Tensor:
        return torch.cat([self.question(batch.question), self.answer(batch.correct)], -1)

    def embed_targets(self, batch: Batch) -> Tensor:
        return self.output(batch.question)
