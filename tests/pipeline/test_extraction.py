import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from logs import make_synthetic_log
from support import SERIAL

import knowtrace
from knowtrace import KnowtraceError
from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.experiments.record_cache import import_record
from knowtrace.stages import clean, folds, graph
from knowtrace.study.extraction import extract_training, find_training

PARAMS = """\
datasets:
  timed: {source: simulated, simulation: {students: 40, mean_answers: 12, times: true}}
  log: {source: own, features: {hints: after, unread: before}, question_features: vectors.csv}
split: {seed: 0, by: SPLIT}
train: {datasets: [timed, log], folds: [2], seeds: [3, 4], max_epochs: 1, patience: 1}
models:
  small: {model: dkt_q, embedding: 4, hidden: [4]}
  mine: {}
  bkt: {datasets: [log]}
ablations: {}
audits: {}
kqn_analyses: {}
gate: {tolerance: 0.005}
"""
CUSTOM_MODEL = """
import torch
from knowtrace.models.base import Model
from knowtrace.models.layers.sequence import previous

class Mine(Model):
    uses_times = True

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.bias = torch.nn.Embedding(catalogue.joint_skills, 1)

    def forward(self, batch):
        logits = self.bias(batch.skill)[..., 0] + batch.features["gap"].log1p() / 10
        if self.catalogue.question_features is None:
            return logits + previous(batch.features["hidden_gap"] - batch.features["duration"] / 2).tanh()
        vectors = torch.tensor(self.catalogue.question_features)
        return logits + vectors[batch.question, 0] + previous(batch.features["hints"])
"""
LOG = make_synthetic_log(answers=10).with_columns(hints=pl.int_range(pl.len()) % 3, unread=1)


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_study(dataset, split="student"):
    layout.PARAMS.write_text(PARAMS.replace("SPLIT", split))
    Path("models").mkdir()
    Path("models/mine.py").write_text(CUSTOM_MODEL)
    (raw_directory := layout.RAW / "log/own").mkdir(parents=True)
    LOG.write_csv(raw_directory / "log.csv")
    vectors = pl.DataFrame({"question": [f"q{index}" for index in range(12)], "x": np.linspace(-1, 1, 12)})
    vectors.write_csv(raw_directory / "vectors.csv")
    for stage in (clean, folds, graph):
        stage.main(dataset)
    return read_params()


@pytest.mark.parametrize(
    ("dataset", "entry", "split", "unread_columns"),
    [
        ("timed", "small", "student", ["time", "duration"]),
        ("timed", "mine", "time", []),
        ("log", "mine", "student", ["unread"]),
        ("log", "bkt", "student", ["hints", "unread"]),
    ],
)
def test_an_extracted_model_predicts_as_its_training_did(dataset, entry, split, unread_columns):
    params = build_study(dataset, split)
    extract_training(params, dataset, entry, 2, 4, Path("out"), SERIAL)
    expected = pl.read_parquet(find_training(params, dataset, entry, 2, 4).directory / "test.parquet")
    table = pl.read_csv("out/test_predictions.csv", schema_overrides={"student": pl.String})
    scored = table.drop_nulls("p_correct")
    answers = pl.read_parquet(layout.CLEAN / dataset / "answers.parquet")[expected["row"]]
    assert scored.select("student", "step", "correct").rows() == answers.select("student", "step", "correct").rows()
    np.testing.assert_allclose(scored["p_correct"], expected["p_correct"], atol=1e-6)

    tracer = knowtrace.load("out", "mine" if entry == "mine" else None)
    predictions = tracer.predict(table.drop("p_correct", *unread_columns)).filter(table["p_correct"].is_not_null())
    np.testing.assert_allclose(predictions["p_correct"], expected["p_correct"], atol=1e-5)
    unknown_items = table.head(2).with_columns(question=pl.lit("new"), skills=pl.Series([table["skills"][0], "new"]))
    predictions = tracer.predict(unknown_items)
    assert predictions.select("unseen_question", "unseen_skills").row(1) == (True, True)
    assert predictions["p_correct"].is_between(0, 1).sum() == 2
    assert tracer.mastery(table)["mastery"].is_between(0, 1).all()
    assert tracer.get_items()["difficulty"].is_between(0, 1).all()


def test_a_feature_that_the_model_reads_is_required():
    tracer = extract_training(build_study("log"), "log", "mine", 2, None, Path("out"), SERIAL)
    with pytest.raises(KnowtraceError, match="no column 'hints'"):
        tracer.predict(LOG.drop("hints"))
    history = LOG.filter(student=LOG["student"][0])
    student = tracer.follow(history=history[:-2])
    answer, next_answer = history[-2:].rows(named=True)
    for features, message in [(None, "reads the column 'hints'"), ({"hints": None}, "should be a finite number")]:
        with pytest.raises(KnowtraceError, match=message):
            student.answer(answer["question"], correct=answer["correct"], features=features)
    student.answer(answer["question"], correct=answer["correct"], time=answer["time"], features=answer)
    expected = tracer.predict(history)["p_correct"][-1]
    assert student.predict([next_answer["question"]], time=next_answer["time"]) == pytest.approx([expected], abs=1e-6)
    predictions = tracer.predict(LOG.tail(5), history=LOG.head(-3))
    np.testing.assert_allclose(predictions["p_correct"], tracer.predict(LOG).tail(5)["p_correct"], atol=1e-6)


def test_a_record_without_weights_is_trained_again_and_a_different_auc_is_reported(capsys):
    params = build_study("log")
    record = (training := find_training(params, "log", "bkt", 2, None)).run(SERIAL)
    import_record(record.model_copy(update={"test": record.test.model_copy(update={"auc": 0.123})}))
    shutil.rmtree(training.directory)
    tracer = extract_training(params, "log", "bkt", 2, None, Path("out"), SERIAL)
    assert tracer.summary.held_out["bkt"].auc == pytest.approx(record.test.auc, abs=1e-5)
    assert "the study's record has 0.1230" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("logs", "bkt", 2, None), "logs is not in train.datasets"),
        (("log", "dkt", 2, None), "dkt is not in models"),
        (("timed", "bkt", 2, None), "not in models.bkt.datasets"),
        (("log", "bkt", 1, None), r"the folds \[2\]"),
        (("log", "bkt", 2, 0), r"the seeds \[3, 4\]"),
    ],
)
def test_a_training_that_the_study_lacks_is_an_error(arguments, cause):
    layout.PARAMS.write_text(PARAMS.replace("SPLIT", "student"))
    with pytest.raises(KnowtraceError, match=cause):
        find_training(read_params(), *arguments)
