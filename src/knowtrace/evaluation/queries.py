"""Logits for every row of a dataset, including first answers, which the protocol does not score, and queries.

A query is a row whose `correct` is `QUERY`. It is predicted as its student's next answer would be, and enters no
history. The time taken is linear in the number of rows, except for a model with `carries_state` that implements
neither `step` nor `predict_queries`: each of its queries costs a pass over the student's history.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.evaluation.evaluator import BATCH_ANSWERS, get_window_and_overlap, predict_windows
from knowtrace.models.base import Batch, Model, State
from knowtrace.training.batches import BatchLoader, Windows, find_window_starts, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode

Task = Callable[[], None]

ANSWERS_PER_TASK = 16 * BATCH_ANSWERS
QUERIES_PER_RUN = 1024
STUDENTS_PER_STATE = 256
STEP_OVERHEAD_ANSWERS = 20  # the fixed cost of a call of `step`, in answers that `forward` processes in that time


def compute_logits(model: Model, dataset: Dataset, device: torch.device, jobs: int = 1) -> np.ndarray:
    """The float32 logit of each row of `dataset`, computed in `jobs` threads. `model` is on `device`.

    Answers get the evaluator's windows, so their logits do not depend on whether there are queries.
    """
    is_query, scorer = dataset.correct == QUERY, _Scorer(model, dataset, device)
    _run_tasks([*scorer.make_query_tasks(), *scorer.make_answer_tasks()], device, jobs)
    logits = np.empty(len(is_query), np.float32)
    logits[is_query], logits[~is_query] = scorer.query_logits, scorer.answer_logits
    return logits


def compute_query_logits(model: Model, dataset: Dataset, device: torch.device, jobs: int = 1) -> np.ndarray:
    """The part of `compute_logits` for the rows that are queries, without the cost of scoring the answers."""
    scorer = _Scorer(model, dataset, device)
    _run_tasks(list(scorer.make_query_tasks()), device, jobs)
    return scorer.query_logits


def hide_answer_columns(catalogue: Catalogue, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`columns` with zeros in those that are known only after the answer, as a model's candidates have them."""
    hidden_names = [column.name for column in catalogue.columns if column.known == "after"]
    return {**columns, **{name: np.zeros(columns[name].shape, columns[name].dtype) for name in hidden_names}}


def _run_tasks(tasks: list[Task], device: torch.device, jobs: int) -> None:
    """Threads run in parallel, because torch and the kernels release the GIL."""

    def run_task(task: Task) -> None:
        with use_deterministic_mode(device), torch.no_grad():  # both have settings that are per thread
            task()

    with use_deterministic_mode(device), ThreadPoolExecutor(jobs) as pool:
        list((pool.map if min(jobs, len(tasks)) > 1 else map)(run_task, tasks))


class _Scorer:
    """Splits a dataset into answers and queries, and makes independent tasks that fill in their logits.

    A run is a range of consecutive queries of one student that the model scores together.
    """

    def __init__(self, model: Model, dataset: Dataset, device: torch.device) -> None:
        is_query = dataset.correct == QUERY
        answers_before = np.append(0, np.cumsum(~is_query))
        answer_counts = np.diff(answers_before[dataset.starts])
        history = dataset.select_rows(~is_query, answer_counts)
        queries = dataset.select_rows(is_query, dataset.lengths - answer_counts)
        query_columns = hide_answer_columns(dataset.catalogue, queries.columns)
        self.model = model.eval() if model.training else model
        self.history = BatchLoader(history, device)
        self.queries = BatchLoader(Dataset.from_columns(dataset.catalogue, queries.starts, query_columns), device)
        self.answer_logits = np.empty(len(history.correct), np.float32)
        self.query_logits = np.empty(len(queries.correct), np.float32)
        # Per query: its student, and the number of that student's answers before it.
        self.students = np.repeat(np.arange(len(answer_counts)), queries.lengths)
        self.steps = answers_before[:-1][is_query] - history.starts[self.students]

    def make_answer_tasks(self) -> Iterator[Task]:
        history = self.history.dataset
        students = np.arange(len(history.lengths))
        windows = make_windows(history, students, *get_window_and_overlap(self.model), score_first_answers=True)
        for group in group_by_length(windows, ANSWERS_PER_TASK):
            yield partial(self._score_answers, windows.select(group.windows))

    def make_query_tasks(self) -> Iterator[Task]:
        if self.model.accepts_queries or not (self.model.is_incremental and self.model.carries_state):
            yield from self._make_window_tasks(np.arange(len(self.steps)))
            return
        queries = self.queries.dataset
        students = np.flatnonzero(queries.lengths)
        lengths = self.steps[queries.starts[students + 1] - 1]  # answers after a student's last query are not needed
        order = np.argsort(-lengths, kind="stable")
        for start in range(0, len(order), STUDENTS_PER_STATE):
            chunk = order[start : start + STUDENTS_PER_STATE]
            indices = queries.get_prefix_rows(students[chunk], queries.lengths[students[chunk]])
            # With about one query per student, a pass of `forward` per query is faster than stepping.
            if self.steps[indices].sum() < lengths[chunk].sum() + STEP_OVERHEAD_ANSWERS * lengths[chunk[0]]:
                yield from self._make_window_tasks(indices)
            else:
                yield partial(self._score_incrementally, students[chunk], lengths[chunk], indices)

    def _score_answers(self, windows: Windows) -> None:
        predictions = predict_windows(self.model, self.history, windows)
        self.answer_logits[predictions.rows] = predictions.logits

    def _make_window_tasks(self, indices: np.ndarray) -> Iterator[Task]:
        """Tasks that score the queries `indices` by passes over their windows of the history."""
        students, steps = self.students[indices], self.steps[indices]
        window, overlap = get_window_and_overlap(self.model)
        first_steps = find_window_starts(steps, window, overlap)
        # A run may be as long as its history, so that repeating the history for each run at most doubles the cost.
        history_lengths = np.minimum(self.history.dataset.lengths[students], window)
        max_lengths = np.maximum(QUERIES_PER_RUN, history_lengths) if self.model.accepts_queries else 1
        starts, lengths = _find_runs(students, first_steps, max_lengths)
        first_steps = first_steps[starts]
        runs = Windows.from_bounds(indices[starts], lengths)
        first_rows = self.history.dataset.starts[students[starts]] + first_steps
        windows = Windows.from_bounds(first_rows, steps[starts + lengths - 1] - first_steps)
        for group in group_by_length(Windows.from_bounds(starts, windows.length + runs.length), BATCH_ANSWERS):
            selection = group.windows
            yield partial(
                self._score_in_windows, windows.select(selection), runs.select(selection), first_steps[selection]
            )

    def _score_in_windows(self, windows: Windows, runs: Windows, first_steps: np.ndarray) -> None:
        (history, _), (queries, rows) = self.history.gather_windows(windows), self.queries.gather_windows(runs)
        indices = rows.cpu().numpy()
        steps = torch.tensor((self.steps[indices] - first_steps[:, None]) * (indices >= 0), device=rows.device)
        predict = self.model.predict_queries if self.model.accepts_queries else partial(_append_and_predict, self.model)
        self._store_query_logits(indices, predict(history, queries, steps))

    def _score_incrementally(self, students: np.ndarray, lengths: np.ndarray, indices: np.ndarray) -> None:
        """Step `students`, in descending order of `lengths`, through their histories. `indices` are their queries."""
        starts, run_lengths = _find_runs(self.students[indices], self.steps[indices], QUERIES_PER_RUN)
        runs = Windows.from_bounds(indices[starts], run_lengths)
        state_rows = np.repeat(np.arange(len(students)), self.queries.dataset.lengths[students])[starts]
        runs_by_step = np.argsort(self.steps[runs.start], kind="stable")
        step_bounds = np.searchsorted(self.steps[runs.start][runs_by_step], np.arange(lengths[0] + 2))
        first_rows = torch.tensor(self.history.dataset.starts[students], device=self.history.device)
        state = self.model.init_state(len(students))
        for step in range(lengths[0] + 1):
            if len(step_runs := runs_by_step[step_bounds[step] : step_bounds[step + 1]]):
                for group in group_by_length(runs.select(step_runs), BATCH_ANSWERS):
                    selection = step_runs[group.windows]
                    candidates, rows = self.queries.gather_windows(runs.select(selection))
                    selected_state = _select_students(state, state_rows[selection])
                    self._store_query_logits(rows.cpu().numpy(), self.model.predict_next(selected_state, candidates))
            if active_count := int((lengths > step).sum()):
                state = _select_students(state, np.arange(active_count))
                self.model.step(state, self.history.gather_rows(first_rows[:active_count] + step))

    def _store_query_logits(self, indices: np.ndarray, logits: Tensor) -> None:
        """`indices` [B, K] is −1 on padding."""
        self.query_logits[indices[indices >= 0]] = logits.float().cpu().numpy()[indices >= 0]


def _select_students(state: State, indices: np.ndarray) -> State:
    """Consecutive `indices` give views, which saves copying tables that grow with the history."""
    selection = slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
    return {key: tensor[selection] for key, tensor in state.items()}


def _find_runs(students: np.ndarray, keys: np.ndarray, max_lengths: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the ranges with one student and one key, split to be at most `max_lengths` long."""
    positions = np.arange(len(keys))
    is_start = (np.diff(students, prepend=-1) != 0) | (np.diff(keys, prepend=-1) != 0)
    starts = np.flatnonzero((positions - np.maximum.accumulate(positions * is_start)) % max_lengths == 0)
    return starts, np.diff(starts, append=len(keys))


def _append_and_predict(model: Model, history: Batch, queries: Batch, steps: Tensor) -> Tensor:
    """`Model.predict_queries` by `forward`, for one query [B, 1] at the end of each row of `history`."""
    positions = torch.arange(int(steps.max()) + 1, device=steps.device)
    width = history.real.shape[1]
    # Past its query, a row repeats the history's last column, which is padding in that row.
    sources = torch.where(positions == steps, width, positions.clamp(max=width - 1))
    rows = torch.arange(len(steps), device=steps.device)[:, None]
    return model(history.concatenate(queries).map(itemgetter((rows, sources)))).gather(1, steps)
