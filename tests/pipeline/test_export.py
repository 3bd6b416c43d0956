"""The files that `knowtrace export` writes for pyKT."""

import csv
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import write_dataset

from knowtrace.config.params import DatasetParams, Simulation
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.data import schema
from knowtrace.data.clean import clean_dataset
from knowtrace.data.encoded import get_data_paths, load_dataset, load_split
from knowtrace.data.folds import assign_time_folds
from knowtrace.data.sources import find_source
from knowtrace.study import pykt_export

DIRECTORY = Path("out/timed_fold3")


@pytest.fixture
def exported_students(tmp_path, monkeypatch):
    """The test students of the exported fold in DIRECTORY."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pykt_export, "WINDOW", 16)
    params = DatasetParams(source="simulated", simulation=Simulation(students=30, mean_answers=30, times=True))
    write_dataset(clean_dataset(find_source("timed", params), Path(), params, seed=0), "timed")
    pykt_export.export_dataset("timed", Path("out"))
    return load_dataset("timed").select_students(load_split("timed", 3).test)


def read_cells(file_name, column):
    """[windows, steps] of text, and the mask of the scored steps."""
    rows = list(csv.DictReader((DIRECTORY / file_name).read_text().splitlines()))
    cells, masks = (np.array([row[key].split(",") for row in rows]) for key in (column, "selectmasks"))
    return cells, masks == "1"


def test_each_test_file_selects_each_scored_answer_once(exported_students):
    catalogue, joint_skills = exported_students.catalogue, exported_students.joint_skill[exported_students.steps > 0]
    config = read_json(Path("out/data_config.json"))[DIRECTORY.name]
    for key in ("test_file", "test_window_file", "test_original_file"):
        concepts, is_scored = read_cells(config[key], "concepts")
        assert concepts[is_scored].astype(int).tolist() == joint_skills.tolist()
    expected = [[skill for skill in catalogue.members[x] if skill < catalogue.skills] for x in joint_skills]
    for key in ("test_file_quelevel", "test_window_file_quelevel"):
        concepts, is_scored = read_cells(config[key], "concepts")
        assert [list(map(int, cell.split("_"))) for cell in concepts[is_scored]] == expected
    assert config["max_concepts"] == max(map(len, expected)) == 2


def test_within_a_session_a_timestamp_is_the_previous_answers_submission(exported_students):
    timestamps, is_scored = read_cells("test_sequences.csv", "timestamps")
    intervals = np.diff(timestamps.astype(int))[is_scored[:, 1:]] / 1000
    rows = np.flatnonzero(exported_students.steps > 0)
    gap, duration = exported_students.features["gap"], exported_students.features["duration"]
    is_in_session = (gap[rows] == 0) & (gap[rows - 1] == 0) & (exported_students.steps[rows] > 1)
    follows_previous_duration = intervals == duration[rows - 1]
    assert is_in_session.mean() > 0.5
    assert follows_previous_duration[is_in_session].mean() > 0.98  # a break under 30 minutes adds to the rest
    assert (intervals >= gap[rows]).all()


def test_a_split_by_time_is_not_exported(exported_students):
    paths = get_data_paths("timed")
    schema.write_table(paths["folds"], assign_time_folds(pl.read_parquet(paths["answers"]), "timed"), schema.TIME_FOLDS)
    with pytest.raises(KnowtraceError, match="pyKT splits by student"):
        pykt_export.export_dataset("timed", Path("other"))


def test_an_export_needs_its_dataset_and_an_empty_directory(in_simulated_study):
    with pytest.raises(KnowtraceError, match="no cleaned dataset other"):
        pykt_export.export_dataset("other", Path("out"))
    with pytest.raises(KnowtraceError, match="not an empty"):
        pykt_export.export_dataset("simulated", Path("data"))
