"""Splitting histories into windows, and grouping windows of similar length under a budget of answers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from knowtrace.data.encoded import Dataset
from knowtrace.models.base import Batch

MIN_BATCHES_PER_EPOCH = 20  # a small log needs small batches to converge in a few epochs


@dataclass(frozen=True)
class Windows:
    """Ranges of a dataset's rows. The first `context` rows of each are seen but not scored."""

    start: np.ndarray
    length: np.ndarray
    context: np.ndarray

    @classmethod
    def from_bounds(cls, start: np.ndarray, length: np.ndarray) -> "Windows":
        """Windows without context rows."""
        return cls(start, length, np.zeros_like(length))

    def select(self, indices: np.ndarray) -> "Windows":
        return Windows(self.start[indices], self.length[indices], self.context[indices])

    @property
    def scored(self) -> np.ndarray:
        return self.length - self.context

    def stack(self, indices: np.ndarray) -> np.ndarray:
        """[3, len(indices)]: the start, length and context of these windows."""
        return np.stack([self.start[indices], self.length[indices], self.context[indices]])


@dataclass(frozen=True)
class WindowGroup:
    """The windows of one batch, and the width that they are padded to."""

    windows: np.ndarray
    width: int


def make_windows(
    dataset: Dataset, students: np.ndarray, window: int, overlap: int, score_first_answers: bool = False
) -> Windows:
    """Windows anchored at each history's start, each sharing `overlap` rows with the one before.

    With an overlap of 1 or more, every answer but a student's first is scored in exactly one of them.
    """
    lengths, stride = dataset.lengths[students], window - overlap
    counts = 1 + np.maximum(0, -((window - lengths) // stride))
    student_index = np.repeat(np.arange(len(students)), counts)
    offset = (np.arange(len(student_index)) - np.repeat(np.cumsum(counts) - counts, counts)) * stride
    length = np.minimum(window, lengths[student_index] - offset)
    context = np.where(offset == 0, int(not score_first_answers), max(overlap, 1))
    has_scored_rows = length > context
    return Windows(
        (dataset.starts[students][student_index] + offset)[has_scored_rows],
        length[has_scored_rows],
        context[has_scored_rows],
    )


def find_window_starts(steps: np.ndarray, window: int, overlap: int) -> np.ndarray:
    """For each of `steps`, the first step of the window in which `make_windows` scores it. `overlap` is at least 1."""
    stride = window - overlap
    return np.maximum(0, (steps - overlap) // stride) * stride


def compute_max_batch_answers(training_answer_count: int) -> int:
    return max(64, training_answer_count // MIN_BATCHES_PER_EPOCH)


def group_by_length(windows: Windows, budget: int, random: np.random.Generator | None = None) -> list[WindowGroup]:
    """Batches of at most `budget` slots, or of one longer window; shuffled if `random` is given."""
    # Four widths per doubling: little padding, and few shapes for the libraries to prepare kernels for.
    width_multiple = 2 ** np.maximum(0, np.floor(np.log2(windows.length)).astype(int) - 2)
    widths = np.minimum(-(-windows.length // width_multiple) * width_multiple, windows.length.max(initial=0))
    order = np.arange(len(widths)) if random is None else random.permutation(len(widths))
    order = order[np.argsort(-widths[order], kind="stable")]
    groups, grouped_count = [], 0
    while grouped_count < len(order):
        width = int(widths[order[grouped_count]])
        groups.append(WindowGroup(order[grouped_count : grouped_count + max(1, budget // width)], width))
        grouped_count += len(groups[-1].windows)
    return groups if random is None else [groups[index] for index in random.permutation(len(groups))]


class BatchLoader:
    """A dataset held on the device, from which batches are gathered there."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        # Row −1 is appended for padding.
        self.columns = {name: torch.tensor(np.pad(x, (0, 1)), device=device) for name, x in dataset.columns.items()}

    def iterate_batches(self, windows: Windows, groups: list[WindowGroup]) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch, with the dataset's row at each of its slots."""
        bounds = torch.tensor(windows.stack(np.concatenate([group.windows for group in groups])), device=self.device)
        for group, group_bounds in zip(groups, bounds.split([len(group.windows) for group in groups], 1), strict=True):
            yield self.gather_batch(group_bounds, group.width)

    def gather_windows(self, windows: Windows) -> tuple[Batch, Tensor]:
        """All `windows` as one batch, of width 1 or more, and its rows."""
        bounds = torch.tensor(windows.stack(np.arange(len(windows.start))), device=self.device)
        return self.gather_batch(bounds, int(windows.length.max(initial=1)))

    def gather_rows(self, rows: Tensor) -> Batch:
        """A batch with the shape of `rows`, which are indices into the dataset, or −1 for padding."""
        return Batch.from_columns({name: values[rows] for name, values in self.columns.items()}, rows >= 0, rows >= 0)

    def gather_batch(self, bounds: Tensor, width: int) -> tuple[Batch, Tensor]:
        """The batch of the windows `bounds`, from `Windows.stack`, and its rows. A length of 0 is all padding."""
        start, length, context = bounds[..., None]
        steps = torch.arange(width, device=self.device)
        real = steps < length
        rows = torch.where(real, start + steps, -1)
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Batch.from_columns(columns, real, real & (steps >= context)), rows
