"""A study's declared features, from params.yaml to the arrays that a model gets."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from logs import explode_skills, make_synthetic_log
from studies import RAW_DIRECTORY, build_dataset
from support import ROOT, train_and_predict

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.columns import GAP, HIDDEN_GAP, Column
from knowtrace.data.encoded import compute_data_hash, get_data_paths, has_times, load_split
from knowtrace.evaluation.metrics import compute_auc
from knowtrace.experiments.short_training import check_model
from knowtrace.models import load_model_file

LOG = make_synthetic_log(students=10, answers=8).with_columns(hints=pl.int_range(pl.len()) / 2)
LOG = LOG.with_columns((pl.col("hints") % 2 == 0).alias("Is Mobile"))
NUMBERS = pl.int_range(13, eager=True)  # q12 is not in the log
VECTORS = pl.select(question=pl.format("q{}", NUMBERS), a=NUMBERS / 4, b=-1.0 * NUMBERS)


@pytest.fixture(autouse=True)
def _in_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RAW_DIRECTORY.mkdir(parents=True)


def build_with_vectors(vectors, name="vectors.csv", log=LOG):
    (vectors.write_parquet if name.endswith(".parquet") else vectors.write_csv)(RAW_DIRECTORY / name)
    return build_dataset(log, question_features=name)


def test_declared_columns_follow_their_answers_through_sorting_and_merging():
    rows = explode_skills(LOG).sample(fraction=1, shuffle=True, seed=0)
    dataset = build_dataset(rows, features={"hints": "after", "is_mobile": "before"})
    catalogue = dataset.catalogue
    assert catalogue.features == (GAP, HIDDEN_GAP, Column("hints", "after"), Column("is_mobile", "before"))
    assert {values.dtype for values in dataset.features.values()} == {np.dtype(np.float32)}
    assert dataset.features["hints"].tolist() == LOG["hints"].to_list()
    assert dataset.features["is_mobile"].tolist() == LOG["Is Mobile"].to_list()
    assert (dataset.features["gap"] + dataset.features["hidden_gap"]).tolist() == ([0] + [86_400] * 7) * 10
    assert [catalogue.question_ids[question] for question in dataset.question] == LOG["question"].to_list()
    assert catalogue.skill_ids == ("s0", "s1", "s2", "s3", "étude, 2")


def test_optional_files_exist_only_with_their_data_and_enter_the_hash():
    hashes = []
    for build, optional_tables in [
        (lambda: build_with_vectors(VECTORS), {"features", "question_features"}),
        (lambda: build_with_vectors(VECTORS.with_columns(b=1)), {"features", "question_features"}),
        (lambda: build_dataset(LOG, features={"hints": "after"}), {"features"}),
        (lambda: build_dataset(LOG, features={"hints": "before"}), {"features"}),
        (lambda: build_dataset(LOG.with_columns(hints=1), features={"hints": "before"}), {"features"}),
        (lambda: build_dataset(LOG, reading={"time_unit": "none"}), set()),
    ]:
        assert build().catalogue.has_times == has_times("log") == bool(optional_tables)
        assert set(get_data_paths("log")) == {"answers", "edges", "joint_skills", "folds", *optional_tables}
        hashes.append(compute_data_hash("log"))
    assert len(set(hashes)) == len(hashes)
    assert pl.read_parquet(get_data_paths("log")["answers"])["time"].count() == 0


@pytest.mark.parametrize(
    ("features", "hints", "cause"),
    [
        ({"attempts": "after"}, 0, "no column 'attempts'"),
        ({"gap": "after"}, 0, "gap is reserved"),
        ({"hints": "later"}, 0, "'before' or 'after'"),
        ({"time": "before"}, 0, "'time' is the time column"),
        ({"Correct": "before"}, 0, "'correct' is the correct column"),
        ({"hints": "after"}, "two", "data row 4: hints is 'two', not a number"),
        ({"hints": "after"}, "", "data row 4: hints is '', not a finite"),
        ({"hints": "after"}, "1e39", "data row 4: hints is '1e39', not a finite"),
    ],
)
def test_an_invalid_feature_is_named(features, hints, cause):
    log = LOG.reverse().with_columns(LOG["hints"].cast(pl.String).scatter(3, str(hints)))
    with pytest.raises(KnowtraceError, match=cause):
        build_dataset(log, features=features)


@pytest.mark.parametrize(
    ("vectors", "name"),
    [
        (VECTORS.reverse().select(pl.int_range(13).alias(""), "a", "b", "question"), "vectors.csv"),
        (VECTORS.select(name="question", vector=pl.format("[{}, {}]", "a", "b")), "vectors.csv"),
        (VECTORS.select(id="question", vector=pl.concat_arr("a", "b")), "vectors.parquet"),
    ],
    ids=["columns", "text", "array"],
)
def test_question_vectors_are_in_the_order_of_the_question_ids(vectors, name):
    log = LOG.with_columns(LOG["question"].clone().scatter(0, None))
    catalogue = build_with_vectors(vectors, name, log).catalogue
    expected = {question: [a, b] for question, a, b in VECTORS.rows()} | {"(no question)": [0, 0]}
    assert catalogue.question_features.dtype == np.float32
    assert catalogue.question_features.tolist() == [expected[question] for question in catalogue.question_ids]


@pytest.mark.parametrize(
    ("vectors", "cause"),
    [
        (VECTORS[2:], "lacks 2 of the dataset's 12 questions in its column 'question', such as 'q0', 'q1'"),
        (pl.concat([VECTORS, VECTORS[:1]]), "data row 14: question is 'q0', which an earlier row has too"),
        (VECTORS.with_columns(text=pl.lit("What is 2 + 2?")), "text is 'What is 2 . 2.', not a number"),
        (VECTORS.with_columns(a=1 / (pl.col("a") - 1)), "data row 5: a is 'inf', not a finite"),
        (VECTORS.with_columns(c=pl.Series(["[1, 2]"] * 11 + ["[1]", ""])), "data row 12: .* not a list of 2 numbers"),
        (VECTORS.select("question"), "no named column besides"),
    ],
    ids=["missing", "repeated", "text", "infinite", "ragged", "empty"],
)
def test_an_invalid_table_of_vectors_is_named(vectors, cause):
    with pytest.raises(KnowtraceError, match=rf"vectors\.csv.*{cause}"):
        build_with_vectors(vectors)


def test_question_vectors_need_their_file_and_question_ids():
    with pytest.raises(KnowtraceError, match=r"does not exist: save it as .*data/raw/log/own/absent\.csv"):
        build_dataset(LOG, question_features="absent.csv")
    with pytest.raises(KnowtraceError, match="has no question ids"):
        build_with_vectors(VECTORS, log=LOG.drop("question"))


def test_the_documented_model_learns_and_leaks_only_with_the_hidden_gap_of_its_target(tmp_path):
    source = (ROOT / "docs/features.md").read_text().split("```python")[1].split("```")[0]
    leaky_source = source.replace("[batch.question], gap]", "[batch.question], hidden_gap]")
    dataset = build_with_vectors(VECTORS, log=make_synthetic_log(students=100, answers=20))
    leaks_by_model = {}
    for name, text in (("leaky_gru", leaky_source), ("timed_gru", source)):
        Path(f"{name}.py").write_text(text)
        model_class = load_model_file(Path(f"{name}.py"))
        settings = model_class.Settings(batch_answers=256, max_epochs=6, mixed_precision=False)
        leaks = check_model(model_class, settings, update_count=10, exhaustive_steps=8, source=dataset)
        leaks_by_model[name] = list(map(str, leaks))
    assert leaks_by_model["timed_gru"] == []
    assert "the answer being predicted" in "".join(leaks_by_model["leaky_gru"])
    torch.manual_seed(0)
    model = model_class(settings, dataset.catalogue)
    assert compute_auc(train_and_predict(model, dataset, load_split("log", 1), tmp_path)[1]) > 0.65
