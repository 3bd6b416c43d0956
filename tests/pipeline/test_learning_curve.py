from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import make_random_dataset

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.data.encoded import Split
from knowtrace.experiments.subsampling import SubsampledProcedure
from knowtrace.stages import ablate

PARAMS = """\
datasets: {simulated: {source: simulated}}
split: {seed: 0}
train: {datasets: [simulated], folds: [1], seed: 0, max_epochs: 1, patience: 1}
models: {bkt: {}}
ablations:
  small: {model: bkt, dataset: simulated, folds: [1], tables: {small: {training_students: [2, 40]}}}
audits: {}
kqn_analyses: {}
gate: {tolerance: 0.005}
"""
DATASET, SPLIT = make_random_dataset([3] * 125), Split(np.arange(90), np.arange(90, 100), np.arange(100, 125))


def sample_split(count, split=SPLIT):
    return SubsampledProcedure(training_students=count).prepare_data(DATASET, split)[1]


def test_samples_are_nested_with_proportional_validation_and_the_whole_test_set():
    small, large = sample_split(5), sample_split(45)
    assert [(len(split.train), len(split.valid)) for split in (small, large)] == [(5, 1), (45, 5)]
    assert set(small.train) < set(large.train) < set(SPLIT.train)
    assert set(small.valid) < set(large.valid) < set(SPLIT.valid)
    assert np.array_equal(small.test, SPLIT.test)


def test_too_many_students_and_a_split_by_time_are_refused():
    with pytest.raises(KnowtraceError, match="is 91; the fold has 90"):
        sample_split(91)
    with pytest.raises(KnowtraceError, match=r"needs split\.by: student"):
        sample_split(5, replace(SPLIT, row_parts=np.zeros(375)))


def test_each_size_is_a_training_of_its_own_on_the_same_test_answers(in_simulated_study, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_JOBS", "1")
    Path("params.yaml").write_text(PARAMS)
    ablate.main("small")
    rows = read_json(layout.get_result_path("ablate", "small"))["rows"]
    assert [row["grid"] for row in rows] == [{"training_students": 2}, {"training_students": 40}]
    small, large = (row["records"][0]["test"] for row in rows)
    assert small["answers"] == large["answers"]
    assert small["log_loss"] > large["log_loss"]
