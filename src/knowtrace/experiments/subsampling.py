"""Training on a few of a fold's students, as the owner of a small log would, for a learning curve."""

from dataclasses import replace

import numpy as np

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset, Split
from knowtrace.experiments.procedure import Procedure
from knowtrace.models.base import Schedule
from knowtrace.training.batches import WindowGroup, Windows, compute_max_batch_answers, group_by_length


class SubsampledProcedure(Procedure):
    """The validation set shrinks in proportion, and the test set stays. Batches and epoch selection are as in `fit`."""

    training_students: int

    def prepare_data(self, dataset: Dataset, split: Split) -> tuple[Dataset, Split]:
        """Every model gets the same students, and a larger sample contains the smaller ones."""
        if split.row_parts is not None:
            raise KnowtraceError("training_students needs split.by: student")
        if self.training_students > len(split.train):
            raise KnowtraceError(f"training_students is {self.training_students}; the fold has {len(split.train)}")

        def sample_students(students: np.ndarray) -> np.ndarray:
            count = -(-len(students) * self.training_students // len(split.train))
            return np.sort(np.random.default_rng(0).permutation(students)[:count])

        return dataset, replace(split, train=sample_students(split.train), valid=sample_students(split.valid))

    def group_windows(self, windows: Windows, settings: Schedule, random: np.random.Generator) -> list[WindowGroup]:
        batch_answers = min(settings.batch_answers, compute_max_batch_answers(int(windows.length.sum())))
        return group_by_length(windows, batch_answers, random)

    def compute_selection_score(self, auc: float, loss: float) -> float:
        return -loss
