"""Schemas, folds, the graph, and the arrays that training reads."""

import hashlib

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_command

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_yaml, write_json
from knowtrace.data import schema
from knowtrace.data.folds import assign_folds

ANSWERS = pl.DataFrame(
    {
        "student": list("aab"),
        "step": [0, 1, 0],
        "question": list("xyx"),
        "skills": [["s"]] * 3,
        "correct": [0, 1, 1],
        "time": [1, 2, 0],
    },
    schema_overrides={"step": pl.Int32, "correct": pl.Int8, "time": pl.Datetime("ms")},
)


def replace_column(column, values):
    return ANSWERS.with_columns(pl.Series(column, values, dtype=ANSWERS[column].dtype))


@pytest.mark.parametrize(
    "table",
    [
        ANSWERS.clear(),
        ANSWERS.drop("time"),
        ANSWERS.with_columns(correct=0.99),
        replace_column("correct", [0, 2, 1]),
        replace_column("correct", [0, None, 1]),
        replace_column("student", list("bba")),
        replace_column("step", [0, 2, 0]),
        replace_column("step", [0, 1, 2]),
        replace_column("skills", [["s"], [], ["s"]]),
        replace_column("skills", [["s"], ["s", None], ["s"]]),
        replace_column("question", ["x", None, "x"]),
        replace_column("time", [2, 1, 0]),
    ],
)
def test_a_table_that_violates_the_schema_is_not_written(tmp_path, table):
    with pytest.raises(KnowtraceError, match="violates its schema"):
        schema.write_table(tmp_path / "answers.parquet", table, schema.ANSWERS)
    assert not list(tmp_path.iterdir())


def test_a_valid_table_reads_back(tmp_path):
    schema.write_table(tmp_path / "answers.parquet", ANSWERS, schema.ANSWERS)
    assert pl.read_parquet(tmp_path / "answers.parquet").equals(ANSWERS)


@given(st.integers(5, 80), st.integers(0, 3))
def test_folds_follow_the_stated_rule(student_count, seed):
    students = [str(number) for number in range(student_count)]
    ranks = sorted(students, key=lambda student: hashlib.sha256(f"{seed}:{student}".encode()).hexdigest())
    folds = assign_folds(pl.DataFrame({"student": students, "part": None}), seed)
    for fold in range(1, 6):
        test = ranks[fold - 1 :: 5]
        valid = [student for student in ranks if student not in test][::10]
        expected = dict.fromkeys(students, "train") | dict.fromkeys(test, "test") | dict.fromkeys(valid, "valid")
        assert dict(folds.filter(fold=fold).select("student", "split").rows()) == expected


def test_the_arrays_hold_what_the_tables_hold(simulated, simulated_directory):
    dataset, split = simulated
    answers = pl.read_parquet(simulated_directory / "data/clean/simulated/answers.parquet")
    questions, skills = sorted(set(answers["question"])), sorted(set(answers["skills"].explode()))
    members = [[skills[s] for s in row if s < len(skills)] for row in dataset.catalogue.members]
    assert [members[joint] for joint in dataset.joint_skill] == answers["skills"].to_list()
    assert [questions[question] for question in dataset.question] == answers["question"].to_list()
    edges = {(questions[question], skills[skill]) for question, skill in dataset.catalogue.edges}
    assert edges == set(answers.select("question", "skills").explode("skills").rows())
    folds = pl.read_parquet(simulated_directory / "data/folds/simulated/folds.parquet")
    tested = folds.filter(fold=1, split="test")["student"]
    assert answers["student"].gather(dataset.starts[split.test]).to_list() == tested.to_list()


def test_the_files_are_the_same_whatever_the_number_of_threads(tmp_path):
    script = "from knowtrace.stages import clean, folds, graph; [stage.main('log') for stage in (clean, folds, graph)]"
    params = read_yaml(layout.PIPELINE / "presets/own.yaml")
    params["datasets"]["log"] = {"source": "simulated", "simulation": {"times": True}}
    contents = []
    for thread_count in "14":
        write_json(tmp_path / thread_count / "params.yaml", params)
        run_command("python", "-c", script, cwd=tmp_path / thread_count, POLARS_MAX_THREADS=thread_count)
        contents.append([path.read_bytes() for path in sorted((tmp_path / thread_count).rglob("*.parquet"))])
    assert len(contents[0]) == 7
    assert contents[0] == contents[1]
