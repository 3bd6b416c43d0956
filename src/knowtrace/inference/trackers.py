"""What one live student's answers are reduced to: the model's incremental state, or else the rows that it needs."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from knowtrace.data.columns import CORE_COLUMNS, QUERY
from knowtrace.data.encoded import Dataset
from knowtrace.data.logs.limits import require_within
from knowtrace.evaluation.evaluator import BATCH_ANSWERS, get_window_and_overlap
from knowtrace.evaluation.queries import compute_query_logits, hide_answer_columns
from knowtrace.kernels.bridge import plain_forms
from knowtrace.models.base import Batch, Model, State
from knowtrace.training.batches import find_window_starts
from knowtrace.training.threads import use_single_thread

CPU = torch.device("cpu")
Columns = Mapping[str, np.ndarray]  # an array [N] for each of `Catalogue.columns`


class IncrementalTracker:
    """Holds the `State` of a model that implements `step`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        with torch.inference_mode():
            self.state = model.init_state(1)

    def add_answer(self, columns: Columns) -> None:
        """`columns` has one row."""
        self._call_hook(self._model.step, columns)

    def compute_logits(self, columns: Columns) -> np.ndarray:
        """The logit of each row of `columns` as the next answer."""
        columns, logits = hide_answer_columns(self._model.catalogue, columns), []
        for start in range(0, len(columns["correct"]), BATCH_ANSWERS):
            chunk = {name: values[None, start : start + BATCH_ANSWERS] for name, values in columns.items()}
            logits.append(self._call_hook(self._model.predict_next, chunk).numpy()[0])
        return np.concatenate(logits)

    def _call_hook[T](self, hook: Callable[[State, Batch], T], columns: Columns) -> T:
        real = torch.from_numpy(np.ones(columns["correct"].shape, bool))
        batch = Batch.from_columns({name: torch.from_numpy(values) for name, values in columns.items()}, real, real)
        # For a few rows, the reference forms are faster than the fused kernels, whose calls have more overhead.
        with torch.inference_mode(), plain_forms(), use_single_thread():
            return hook(self.state, batch)


class HistoryTracker:
    """Holds the answers in the window of the next one, which is the whole history if the model has `carries_state`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.state: State = {
            column.name: torch.zeros(1, 0, dtype=torch.int64 if column in CORE_COLUMNS else torch.float32)
            for column in model.catalogue.columns
        }

    def add_answer(self, columns: Columns) -> None:
        """`columns` has one row."""
        history = self._append_rows(columns)
        length = len(history["correct"])
        require_within("answers of one student", length, "this student")
        # Windows start at multiples of their stride, so dropping whole strides leaves later windows where they were.
        start = int(find_window_starts(np.array(length), *get_window_and_overlap(self._model)))
        self.state = {name: torch.from_numpy(values[None, start:]) for name, values in history.items()}

    def compute_logits(self, columns: Columns) -> np.ndarray:
        """The logit of each row of `columns` as the next answer."""
        rows = self._append_rows({**columns, "correct": np.full_like(columns["correct"], QUERY)})
        dataset = Dataset.from_columns(self._model.catalogue, np.array([0, len(rows["correct"])]), rows)
        return compute_query_logits(self._model, dataset, CPU)

    def _append_rows(self, columns: Columns) -> Columns:
        return {name: np.concatenate([values[0].numpy(), columns[name]]) for name, values in self.state.items()}


def make_tracker(model: Model) -> IncrementalTracker | HistoryTracker:
    """The tracker of a student with no answers. `model` is on the CPU, and in evaluation mode."""
    tracker_class = IncrementalTracker if model.is_incremental and model.carries_state else HistoryTracker
    return tracker_class(model)
