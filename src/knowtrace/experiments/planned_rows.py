"""The rows of a result file before their trainings have run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from knowtrace.experiments.record_cache import find_record
from knowtrace.experiments.records import SplitName
from knowtrace.experiments.results import RowSpec
from knowtrace.experiments.training_run import TrainingRun


@dataclass(frozen=True)
class PlannedRow:
    spec: RowSpec
    trainings: Sequence[TrainingRun] = ()  # one per fold and seed


def find_pending_trainings(trainings: Iterable[TrainingRun], split: SplitName) -> list[TrainingRun]:
    """The `trainings` that have neither an imported nor a local record with scores for `split`."""
    return [training for training in trainings if find_record(training.identity, split) is None]
