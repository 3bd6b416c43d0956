"""Coin flips where wrong answers take longer: no model may score above chance from times and durations."""

import contextlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from studies import build_dataset
from support import LEAK_FREE_MODELS, build_model, make_split, train_and_predict
from torch import nn

from knowtrace.config.params import LogParseOptions
from knowtrace.data.columns import HIDDEN_GAP
from knowtrace.data.logs.features import compute_features
from knowtrace.data.logs.log import read_log
from knowtrace.evaluation.metrics import compute_auc
from knowtrace.models.base import Model, Schedule
from knowtrace.models.layers.sequence import previous

STUDENT_COUNT, LENGTH = 240, 16
TOLERANCE = 0.06  # three standard errors of the AUC of 900 coin flips


def make_coin_flips(wrong_seconds, break_probability):
    """Times mark submission. A wrong answer takes 10 times as long as a correct one."""
    generator, row_count = np.random.default_rng(0), STUDENT_COUNT * LENGTH
    correct, question = generator.integers(2, size=row_count), generator.integers(6, size=row_count)
    durations = np.ceil(np.where(correct, 0.1, 1) * wrong_seconds * generator.uniform(0.5, 1, row_count))
    breaks = (generator.random(row_count) < break_probability) * generator.integers(1800, 10**6, size=row_count)
    times = pl.Series(1_700_000_000 + np.cumsum(breaks + durations).astype(int))
    student = np.arange(row_count) // LENGTH
    columns = {"student": student, "question": question, "skill": question % 2, "correct": correct}
    return pl.DataFrame(columns | {"time": pl.from_epoch(times), "duration": durations})


TIMED_LOG = make_coin_flips(wrong_seconds=900, break_probability=0.2)
DATED_LOG = make_coin_flips(wrong_seconds=80_000, break_probability=0).with_columns(pl.col("time").dt.date())


class AllColumnsModel(Model):
    """An MLP on each column that the declarations allow: at the target step, at the two before it, and summed."""

    def __init__(self, catalogue):
        super().__init__(
            Schedule(learning_rate=0.02, batch_answers=256, max_epochs=4, mixed_precision=False), catalogue
        )
        self.is_known_before = torch.tensor([column.known == "before" for column in catalogue.features])
        self.layers = nn.Sequential(nn.Linear(4 * len(catalogue.features), 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch):
        values = torch.stack(list(batch.features.values()), -1)
        history = previous(values)
        inputs = torch.cat([values * self.is_known_before, history, previous(history), history.cumsum(1)], -1)
        return self.layers(inputs.log1p() / 5)[..., 0]


def compute_test_auc(model, dataset, directory):
    return compute_auc(train_and_predict(model, dataset, make_split(STUDENT_COUNT), directory)[1])


@pytest.fixture(scope="module")
def coin_flips(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("coin_flips")):
        return build_dataset(TIMED_LOG)


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_no_built_in_model_predicts_an_answer_from_its_duration(name, coin_flips, tmp_path):
    model = build_model(name, coin_flips.catalogue, max_epochs=3)
    assert compute_test_auc(model, coin_flips, tmp_path) == pytest.approx(0.5, abs=TOLERANCE)


@pytest.mark.parametrize("log", [TIMED_LOG, DATED_LOG], ids=["times", "dates"])
def test_a_model_on_all_columns_scores_at_chance_unless_gaps_are_exact(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    aucs = {}
    for marks in ("submission", "start"):  # declaring these times as starts reveals the exact gaps
        dataset = build_dataset(log, reading={"time_marks": marks})
        assert [column.name for column in dataset.catalogue.features] == ["gap", "hidden_gap", "duration"]
        torch.manual_seed(0)
        aucs[marks] = compute_test_auc(AllColumnsModel(dataset.catalogue), dataset, tmp_path / marks)
    assert aucs["submission"] == pytest.approx(0.5, abs=TOLERANCE)
    assert aucs["start"] > 0.75


def test_the_time_of_a_page_with_two_answers_does_not_reveal_its_second_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = pl.int_range(pl.len()) // 2
    log = TIMED_LOG.drop("duration").with_columns(
        pl.col("time").last().over(page), question=pl.int_range(pl.len()) % LENGTH
    )
    dataset = build_dataset(log)
    assert dataset.features["gap"].any()
    assert not dataset.features["hidden_gap"].any()
    auc = compute_test_auc(AllColumnsModel(dataset.catalogue), dataset, tmp_path)
    assert auc == pytest.approx(0.5, abs=TOLERANCE)
    log.write_csv("log.csv")
    parsed_log = read_log(Path("log.csv"), LogParseOptions(), "log.csv")
    assert not compute_features(parsed_log.answers, parsed_log.conventions)[HIDDEN_GAP].any()
