"""Queries and live trackers, against `forward` on one history at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CPU, LEAK_FREE_MODELS, add_random_times, build_model, make_random_dataset, perturb_weights

from knowtrace.data.columns import QUERY
from knowtrace.evaluation import queries
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.inference.trackers import make_tracker
from knowtrace.models import load_model
from knowtrace.models.base import Model
from knowtrace.training.batches import BatchLoader, find_window_starts, make_windows

WINDOW = 7
VARIANTS = [
    ("akt", {"blocks": 2}),
    ("sakt", {"blocks": 2}),
    ("gikt", {"recap_of": "states", "neighbour_redraws": 2}),
    ("gikt", {"recap_selection": "soft", "soft_compares": "graph"}),
]


def make_log(lengths, query_rate=0.6):
    """Random histories with times. The first student has only queries, and the second only answers."""
    dataset = add_random_times(make_random_dataset(lengths))
    is_query = np.random.default_rng(1).random(len(dataset.correct)) < query_rate
    is_query[: dataset.starts[2]] = np.arange(dataset.starts[2]) < dataset.starts[1]
    return replace(dataset, correct=np.where(is_query, QUERY, dataset.correct))


LOG = make_log([3, 9, 1, 45, 20, 2, 30])


def build_prepared_model(name, **settings):
    model = build_model(name, LOG.catalogue, window=WINDOW, **settings)
    model.prepare(add_random_times(make_random_dataset([30] * 12)))
    return perturb_weights(model)


def compute_reference_logits(model, log):
    """Each row becomes the last answer of a student of its own, whom the evaluator scores. First steps are NaN."""
    students = log.get_student_indices(np.arange(len(log.correct)))
    histories = [
        [*(earlier for earlier in range(log.starts[student], row) if log.correct[earlier] != QUERY), row]
        for row, student in enumerate(students)
    ]
    dataset = log.select_rows(np.concatenate(histories), np.array(list(map(len, histories))))
    dataset = replace(dataset, correct=dataset.correct.clip(0))
    predictions = predict_students(model, BatchLoader(dataset, CPU), np.arange(len(histories)))
    logits = np.full(len(dataset.correct), np.nan)
    logits[predictions.rows] = predictions.logits
    return logits[dataset.starts[1:] - 1]


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in LEAK_FREE_MODELS] + VARIANTS, ids=str)
def test_every_way_to_score_a_query_agrees_with_the_evaluator(name, settings, monkeypatch):
    model = build_prepared_model(name, **settings)
    logits, expected = queries.compute_logits(model, LOG, CPU), compute_reference_logits(model, LOG)
    np.testing.assert_allclose(logits[~np.isnan(expected)], expected[~np.isnan(expected)], rtol=1e-3, atol=2e-4)

    tracker, columns = make_tracker(model), LOG.select_students(np.array([3])).columns
    for step, row in enumerate(range(*LOG.starts[3:5])):
        row_columns = {key: values[step : step + 1] for key, values in columns.items()}
        assert tracker.compute_logits(row_columns) == pytest.approx(logits[row], rel=1e-3, abs=2e-4)
        if LOG.correct[row] != QUERY:
            tracker.add_answer(row_columns)

    # Small limits split runs and groups of students. Turning off each hook in turn selects the next fallback.
    for constant, value in {"QUERIES_PER_RUN": 2, "STUDENTS_PER_STATE": 4, "STEP_OVERHEAD_ANSWERS": 0}.items():
        monkeypatch.setattr(queries, constant, value)
    for flag in ("accepts_queries", "is_incremental", None):
        query_logits = queries.compute_query_logits(model, LOG, CPU, jobs=2)
        np.testing.assert_allclose(query_logits, logits[LOG.correct == QUERY], rtol=1e-3, atol=2e-4)
        if flag:
            setattr(model, flag, False)


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_many_queries_after_each_history_agree_with_the_evaluator(name):
    model, log = build_prepared_model(name), add_random_times(make_random_dataset([25, 31]))
    log = replace(log, correct=np.where(log.steps < np.repeat([5, 9], log.lengths), log.correct, QUERY))
    expected = compute_reference_logits(model, log)[log.correct == QUERY]
    np.testing.assert_allclose(queries.compute_query_logits(model, log, CPU), expected, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_the_cost_of_queries_is_linear_in_the_length_of_a_history(name, monkeypatch):
    """The cost is the number of slots in all batches given to the model."""
    model, slot_counts = build_prepared_model(name), []

    def count_slots(method):
        def call_method(*arguments):
            slot_counts[-1] += sum(argument.real.numel() for argument in arguments if hasattr(argument, "scored"))
            return method(*arguments)

        return call_method

    for hook in ("forward", "step", "predict_next", "predict_queries"):
        monkeypatch.setattr(model, hook, count_slots(getattr(model, hook)))
    for length in (100, 300):
        slot_counts.append(0)
        queries.compute_query_logits(model, make_log([1, 1, length], query_rate=0.5), CPU)
    assert 0 < slot_counts[1] < 4.5 * slot_counts[0]


def test_a_model_with_forward_alone_keeps_only_its_window():
    class MeanOfWindow(Model):
        def forward(self, batch):
            return (batch.correct.cumsum(1) - batch.correct) / torch.arange(1, batch.correct.shape[1] + 1)

    model = MeanOfWindow(load_model("dkt").Settings(window=WINDOW), LOG.catalogue).eval()
    tracker, answers = make_tracker(model), LOG.select_students(np.array([1]))
    for step in np.arange(50) % 9:
        tracker.add_answer({key: values[step : step + 1] for key, values in answers.columns.items()})
        assert tracker.state["correct"].shape[1] < WINDOW


@pytest.mark.parametrize("window", [2, 3, 7, 8])
def test_find_window_starts_agrees_with_make_windows(window):
    dataset, overlap = make_random_dataset([40]), (window + 1) // 2
    windows = make_windows(dataset, np.arange(1), window, overlap, score_first_answers=True)
    assert find_window_starts(np.arange(40), window, overlap).tolist() == windows.start.repeat(windows.scored).tolist()
