"""Non-accumulative multi-step-ahead prediction: every hidden question is predicted as if it were asked next."""

import numpy as np
import torch

from knowtrace.data.columns import GAP, QUERY
from knowtrace.data.encoded import Dataset, Split
from knowtrace.evaluation.evaluator import Predictions
from knowtrace.evaluation.queries import compute_query_logits
from knowtrace.models.base import Model


def predict_multi_step(
    model: Model, dataset: Dataset, split: Split, observed_fraction: float, device: torch.device, jobs: int = 1
) -> Predictions:
    """Observe the first `observed_fraction` of each student's test answers, rounded down, and predict the others.

    A student's first answer is always observed, and so are the answers before the test period of a split by time.
    """
    test_rows = dataset.get_prefix_rows(split.test, dataset.lengths[split.test])
    test_rows = test_rows[split.contains_rows("test", test_rows)]
    students, first_indices, test_counts = np.unique(
        dataset.get_student_indices(test_rows), return_index=True, return_counts=True
    )
    first_steps = test_rows[first_indices] - dataset.starts[students]
    observed_counts = np.floor(observed_fraction * test_counts + 1e-9).astype(int)  # 0.29 · 100 is 28.999…
    lengths = first_steps + test_counts
    rows = dataset.get_prefix_rows(students, lengths)
    histories = dataset.select_rows(rows, lengths)
    steps_ahead = histories.steps - np.maximum(1, first_steps + observed_counts).repeat(lengths)
    hidden = np.flatnonzero(steps_ahead >= 0)
    histories.correct[hidden] = QUERY
    if dataset.catalogue.has_times:  # later gaps depend on how long the hidden answers took
        gaps = histories.features[GAP.name]
        gaps[hidden] = gaps[hidden - steps_ahead[hidden]]
    logits = compute_query_logits(model, histories, device, jobs)
    return Predictions(rows[hidden], dataset.correct[rows[hidden]], logits)
