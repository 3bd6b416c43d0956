"""The one evaluator. It decides which answers are scored, so that every model is scored on the same."""

from dataclasses import dataclass

import numpy as np
import torch

from knowtrace.core.errors import DivergedError
from knowtrace.models.base import WHOLE_HISTORY, Model
from knowtrace.training.batches import BatchLoader, Windows, group_by_length, make_windows

BATCH_ANSWERS = 4096
GPU_BATCH_ANSWERS, GPU_BYTES_PER_ANSWER = 2**16, 2**20  # the second leaves room for many trainings on the card


@dataclass(frozen=True)
class Predictions:
    """In the order of the dataset's rows."""

    rows: np.ndarray
    correct: np.ndarray
    logits: np.ndarray

    def select(self, mask: np.ndarray) -> "Predictions":
        return Predictions(self.rows[mask], self.correct[mask], self.logits[mask])

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -self.logits.astype(np.float64)))


def predict_students(model: Model, loader: BatchLoader, students: np.ndarray) -> Predictions:
    """Every answer of `students` but each one's first, with the whole history or at least half a window."""
    return predict_windows(model, loader, make_windows(loader.dataset, students, *get_window_and_overlap(model)))


def get_window_and_overlap(model: Model) -> tuple[int, int]:
    """The length of the windows that `model` is evaluated on, and the number of rows that consecutive ones share."""
    window = WHOLE_HISTORY if model.carries_state else model.settings.window
    return window, (window + 1) // 2


def choose_batch_answers(device: torch.device) -> int:
    """A GPU takes about as long for a small batch as for a large one."""
    if device.type != "cuda":
        return BATCH_ANSWERS
    return min(GPU_BATCH_ANSWERS, torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_ANSWER)


@torch.no_grad()
def predict_windows(model: Model, loader: BatchLoader, windows: Windows) -> Predictions:
    model.eval()
    all_logits, all_rows = [], []
    for batch, rows in loader.iterate_batches(windows, group_by_length(windows, choose_batch_answers(loader.device))):
        all_logits.append(model(batch).float().flatten())
        all_rows.append(torch.where(batch.scored, rows, -1).flatten())
    slots = torch.cat(all_rows).cpu().numpy()
    scored = np.flatnonzero(slots >= 0)
    order = scored[np.argsort(slots[scored], kind="stable")]
    logits = torch.cat(all_logits).cpu().numpy()[order]
    if not np.isfinite(logits).all():
        raise DivergedError(f"{model.name()} diverged: some of its predictions are not finite")
    return Predictions(slots[order], loader.dataset.correct[slots[order]], logits)
