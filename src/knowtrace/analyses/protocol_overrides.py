"""The papers' departures from the protocol, for the audit alone. Several of them leak."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset, Split
from knowtrace.evaluation.evaluator import Predictions, predict_windows
from knowtrace.experiments.procedure import Procedure
from knowtrace.models.base import Model, Schedule
from knowtrace.training.batches import BatchLoader, WindowGroup, Windows, make_windows


class ProtocolOverrides(Procedure):
    row_per_skill: bool = False  # an answer with m skills is m rows, which share its label
    epoch_by: Literal["valid_auc", "valid_loss", "test_auc"] = "valid_auc"  # test_auc also trains on validation
    batch_windows: PositiveInt | None = None  # batches of this many windows, drawn regardless of length
    # cold: score windows that do not overlap, each from the initial state.
    # cold_and_padded: also score one padded step after each short window, labelled wrong, as GIKT's code does.
    scoring: Literal["protocol", "cold", "cold_and_padded"] = "protocol"

    def prepare_data(self, dataset: Dataset, split: Split) -> tuple[Dataset, Split]:
        if split.row_parts is not None:
            raise KnowtraceError("an audit step's `procedure` needs `split.by: student`")
        if self.epoch_by == "test_auc":
            split = Split(np.union1d(split.train, split.valid), split.test, split.test)
        return expand_skills_to_rows(dataset) if self.row_per_skill else dataset, split

    def group_windows(self, windows: Windows, settings: Schedule, random: np.random.Generator) -> list[WindowGroup]:
        if self.batch_windows is None:
            return super().group_windows(windows, settings, random)
        order = random.permutation(len(windows.length))
        batches = np.split(order, range(self.batch_windows, len(order), self.batch_windows))
        return [WindowGroup(batch, int(windows.length[batch].max())) for batch in batches]

    def predict_students(self, model: Model, loader: BatchLoader, students: np.ndarray) -> Predictions:
        if self.scoring == "protocol":
            return super().predict_students(model, loader, students)
        window = model.settings.window
        if self.scoring == "cold":
            return predict_windows(model, loader, make_windows(loader.dataset, students, window, overlap=0))
        padded, original_rows = _append_padding_step(loader.dataset, window)
        predictions = predict_windows(
            model, BatchLoader(padded, loader.device), make_windows(padded, students, window, overlap=0)
        )
        return replace(predictions, rows=original_rows[predictions.rows])

    def compute_selection_score(self, auc: float, loss: float) -> float:
        return -loss if self.epoch_by == "valid_loss" else auc


def expand_skills_to_rows(dataset: Dataset) -> Dataset:
    catalogue = dataset.catalogue
    skills = catalogue.members[dataset.joint_skill]
    rows, slots = np.nonzero(skills < catalogue.skills)
    expanded = dataset.select_rows(rows, np.diff(np.searchsorted(rows, dataset.starts)))
    single_skills = replace(catalogue, members=np.arange(catalogue.skills)[:, None])
    return replace(expanded, catalogue=single_skills, joint_skill=skills[rows, slots])


def _append_padding_step(dataset: Dataset, window: int) -> tuple[Dataset, np.ndarray]:
    """Append a row of zeros to each history whose last window is short. Also returns each row's index in `dataset`."""
    is_short = dataset.lengths % window > 0
    ends = dataset.starts[1:][is_short]
    columns = {name: np.insert(values, ends, 0) for name, values in dataset.columns.items()}
    starts = dataset.starts + np.concatenate([[0], np.cumsum(is_short)])
    original_rows = np.insert(np.arange(len(dataset.correct)), ends, ends - 1)
    return Dataset.from_columns(dataset.catalogue, starts, columns), original_rows
