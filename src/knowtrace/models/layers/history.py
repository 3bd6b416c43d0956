"""Features of a student's history: earlier occurrences, times and logarithmic buckets."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from knowtrace.data.encoded import Dataset
from knowtrace.models.base import Batch
from knowtrace.models.layers.sequence import KeyOccurrences, previous

BUCKET_COUNT = 24
HISTORY_BATCH_ANSWERS = 2**15


def find_previous_occurrences(occurrences: KeyOccurrences) -> Tensor:
    """[B, T]: the last earlier step with each step's key, or −1 if there is none."""
    steps = occurrences.order.gather(1, occurrences.first + (occurrences.earlier - 1).clamp(min=0))
    return steps.masked_fill(occurrences.earlier == 0, -1)


def compute_times(gap: Tensor, hidden_gap: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's time as known before its answer, and as known after it, from the columns [B, T]. In float64."""
    answer_times = (gap.double() + hidden_gap).cumsum(1)
    return previous(answer_times) + gap, answer_times


def make_log_boundaries(count: int = BUCKET_COUNT - 1) -> Tensor:
    """The float64 boundaries for which `torch.bucketize(x, boundaries)` is min(round(log₂(1 + x)), count)."""
    return 2 ** (torch.arange(count, dtype=torch.float64) + 0.5) - 1


def iterate_histories(dataset: Dataset, device: torch.device) -> Iterator[tuple[Batch, Tensor]]:
    """Batches of whole histories, each with the dataset's row [B, T] at every step. For use in `Model.prepare`."""
    columns, students = dataset.columns, np.argsort(-dataset.lengths, kind="stable")
    starts, lengths = dataset.starts[students, None], dataset.lengths[students, None]
    while len(lengths) and (width := int(lengths[0, 0])):
        count = max(1, HISTORY_BATCH_ANSWERS // width)
        real = np.arange(width) < lengths[:count]
        rows = (starts[:count] + np.arange(width)) * real
        tensors = {name: torch.tensor(values[rows] * real, device=device) for name, values in columns.items()}
        mask = torch.tensor(real, device=device)
        yield Batch.from_columns(tensors, mask, mask), torch.tensor(rows, device=device)
        starts, lengths = starts[count:], lengths[count:]
