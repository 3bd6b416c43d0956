"""Probes: queries that are inserted into histories, to read a model's prediction for items that were not asked."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit

from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Dataset

QueryFunction = Callable[[Dataset], np.ndarray]  # a fitted model's logit for each row that is a query

MAX_PROBES_PER_BLOCK = 2**20  # which bounds the memory


def predict_probes(
    score_queries: QueryFunction, histories: Dataset, students: np.ndarray, steps: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """For each i, P(correct) if `students[i]` is asked `items[i]` directly after their first `steps[i]` answers.

    `histories` has no queries. `items` is [N, 2]: a question and a joint skill. The probes are sorted by student and
    step. Their features are 0, so no time has passed.
    """
    positions = histories.starts[students] + steps
    probe_values: dict[str, np.ndarray | int] = {"question": items[:, 0], "joint_skill": items[:, 1], "correct": QUERY}
    columns = {name: np.insert(x, positions, probe_values.get(name, 0)) for name, x in histories.columns.items()}
    starts = histories.starts + np.searchsorted(students, np.arange(len(histories.starts)))
    dataset = Dataset.from_columns(histories.catalogue, starts, columns)
    return expit(score_queries(dataset))


def predict_final_probes(score_queries: QueryFunction, histories: Dataset, items: np.ndarray) -> Iterator[np.ndarray]:
    """P(correct) [students, K] for `items` [K, 2] after each whole history, in consecutive blocks of students."""
    student_count, block_size = len(histories.lengths), max(1, MAX_PROBES_PER_BLOCK // len(items))
    for first in range(0, student_count, block_size):
        block = histories.select_students(np.arange(first, min(first + block_size, student_count)))
        students = np.repeat(np.arange(len(block.lengths)), len(items))
        block_items = np.tile(items, (len(block.lengths), 1))
        probabilities = predict_probes(score_queries, block, students, block.lengths[students], block_items)
        yield probabilities.reshape(-1, len(items))
