from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import build_model, make_random_dataset, train_and_predict

from knowtrace.core.errors import KnowtraceError
from knowtrace.data import schema
from knowtrace.data.encoded import get_data_paths, load_split
from knowtrace.data.folds import assign_time_folds

LENGTHS = [20, 1, 35, 24] * 10
DATASET = make_random_dataset(LENGTHS)
STUDENTS = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
TIMES = 3 * STUDENTS + 2 * DATASET.steps  # students start one after another, and many times tie


def make_answers(times):
    return pl.DataFrame({"student": [f"{x:02}" for x in STUDENTS], "time": pl.Series(times).cast(pl.Datetime("ms"))})


@pytest.fixture
def splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folds = assign_time_folds(make_answers(TIMES), "toy")
    schema.write_table(get_data_paths("toy")["folds"], folds, schema.TIME_FOLDS)
    return [load_split("toy", fold) for fold in range(1, 6)]


def test_each_fold_trains_on_the_past_and_the_later_half_is_tested_once(splits):
    for split in splits:
        train, valid, test = (TIMES[split.row_parts == part] for part in range(3))
        assert train.max() < valid.min() <= valid.max() < test.min()
        assert split.select_training_data(DATASET).correct.tolist() == DATASET.correct[split.row_parts == 0].tolist()
        assert split.test.tolist() == np.unique(STUDENTS[split.row_parts == 2]).tolist()
    test_counts = sum(split.row_parts == 2 for split in splits)
    assert test_counts.tolist() == (TIMES[splits[0].row_parts == 1].max() < TIMES).tolist()
    assert test_counts.mean() == pytest.approx(0.5, abs=0.01)


def test_only_the_test_period_is_scored_and_no_answer_after_validation_reaches_the_weights(splits):
    split, weights = splits[1], []
    for flipped_rows in (False, split.row_parts >= 2):
        model, dataset = build_model("tally", max_epochs=2), replace(DATASET, correct=DATASET.correct ^ flipped_rows)
        _, predictions = train_and_predict(model, dataset, split, Path(str(len(weights))))
        assert predictions.rows.tolist() == np.flatnonzero((split.row_parts == 2) & (DATASET.steps > 0)).tolist()
        weights.append({name: tensor.tolist() for name, tensor in model.state_dict().items()})
    assert weights[0] == weights[1]


@pytest.mark.parametrize(("times", "message"), [([None] * 800, "have no timestamp"), (TIMES // 60, "4 distinct")])
def test_missing_or_coarse_times_are_a_clear_error(times, message):
    with pytest.raises(KnowtraceError, match=message):
        assign_time_folds(make_answers(times), "toy")
