"""`Student`. tests/models/test_queries.py compares its trackers with the batch path for every model."""

import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from logs import make_synthetic_log
from support import ROOT, configure_small_model

import knowtrace
from knowtrace import KnowtraceError
from knowtrace.inference.state_format import HEADER

QUESTIONS = [f"q{index}" for index in range(12)]
# An incremental model, a windowed one, and an incremental one that reads times and durations.
for_each_model = pytest.mark.parametrize("name", ["tally", "sakt", "lpkt"])


def make_timed_log(student_count, answer_count, seed):
    """Gaps range from seconds to days, on both sides of the shortest break."""
    log, random = make_synthetic_log(student_count, answer_count, seed), np.random.default_rng(seed)
    seconds = np.exp(random.uniform(1, 12, (student_count, answer_count))).round().cumsum(1).ravel()
    times = [str(datetime(2026, 3, 1) + timedelta(seconds=second)) for second in seconds]
    return log.with_columns(time=pl.Series(times), duration=random.integers(1, 600, log.height))


LOG, NEW_LOG = make_timed_log(30, 20, seed=0), make_timed_log(1, 30, seed=1)


@cache
def fit_tracer(name="tally", seed=0):
    settings = configure_small_model(name, max_epochs=2, window=9, seed=seed)[1].model_dump(exclude_defaults=True)
    return knowtrace.fit(LOG, name, settings)


def add_answers(student, log):
    for _, question, skills, correct, time, duration in log.rows():
        student.answer(question, correct=correct, skills=skills, time=time, duration=duration)
    return student


def replace_checksum(content):
    return content + struct.pack("<I", zlib.crc32(content))


@for_each_model
def test_a_student_restored_before_every_answer_gives_the_batch_probabilities(name):
    tracer, probabilities = fit_tracer(name), []
    state = tracer.follow().get_state()
    for index, (question, time) in enumerate(NEW_LOG.select("question", "time").rows()):
        student = tracer.follow(state=state)
        assert student.answer_count == index
        probabilities.append(student.predict(["q1", question, "unseen"], time=time)[1])
        assert student.get_state() == state
        state = add_answers(student, NEW_LOG[index]).get_state()
    np.testing.assert_allclose(probabilities, tracer.predict(NEW_LOG, history=[])["p_correct"], atol=1e-5)


def test_times_and_durations_reach_the_model():
    def predict(log, **keywords):
        return add_answers(fit_tracer("lpkt").follow(), log).predict(["q1"], **keywords)

    assert predict(NEW_LOG) != predict(NEW_LOG.with_columns(time=None))
    assert predict(NEW_LOG) != predict(NEW_LOG.with_columns(duration=None))
    assert predict(NEW_LOG) == predict(NEW_LOG.with_columns(pl.col("time").str.to_datetime()))


def test_a_candidates_time_gives_the_probability_of_a_query_at_that_time():
    tracer, times = fit_tracer("dkt_forget"), [None, "2027-01-01 00:00:00"]
    student, expected = tracer.follow(history=NEW_LOG), []
    for time in times:
        query = NEW_LOG[-1].with_columns(question=pl.lit("q1"), skills=pl.lit("s1"), correct=None, time=pl.lit(time))
        expected.append(tracer.predict(pl.concat([NEW_LOG, query], how="vertical_relaxed"))["p_correct"][-1])
    assert [student.predict(["q1"], time=time)[0] for time in times] == pytest.approx(expected, abs=1e-5)
    assert abs(expected[0] - expected[1]) > 1e-4


@for_each_model
def test_a_history_equals_its_answers_added_one_by_one(name, tmp_path):
    tracer = fit_tracer(name)
    expected = add_answers(tracer.follow(), NEW_LOG).get_state()
    NEW_LOG.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "history.csv")
    assert tracer.follow(history=tmp_path / "history.csv").get_state() == expected
    earlier_state = tracer.follow(history=NEW_LOG[:11]).get_state()
    assert tracer.follow(state=earlier_state, history=NEW_LOG[11:]).get_state() == expected
    assert tracer.follow(history=NEW_LOG[:0]).answer_count == 0


@for_each_model
def test_a_state_is_small_and_survives_saving_the_model(name, tmp_path):
    student = add_answers(fit_tracer(name).follow(), NEW_LOG)
    fit_tracer(name).save(tmp_path / "model")
    restored = knowtrace.load(tmp_path / "model").follow(state=memoryview(student.get_state()))
    assert restored.predict(QUESTIONS) == student.predict(QUESTIONS)
    for _ in range(10):
        add_answers(student, NEW_LOG.with_columns(time=None))
    assert len(student.get_state()) < 3000


def test_another_model_refuses_a_state():
    state = add_answers(fit_tracer().follow(), NEW_LOG).get_state()
    for tracer in (fit_tracer("sakt"), fit_tracer(seed=1)):
        with pytest.raises(KnowtraceError, match="saved by another model"):
            tracer.follow(state=state)


def test_every_truncation_and_every_changed_byte_is_reported_as_damage():
    tracer = fit_tracer("sakt")
    state = add_answers(tracer.follow(), NEW_LOG).get_state()
    for index in range(len(state)):
        for damaged_state in (state[:index], state[:index] + bytes([state[index] ^ 4]) + state[index + 1 :]):
            with pytest.raises(KnowtraceError, match="damaged"):
                tracer.follow(state=damaged_state)


def test_a_state_with_a_valid_checksum_is_still_validated():
    state = fit_tracer().follow().get_state()
    other_tensors = zlib.compress(safetensors.torch.save({"h0": torch.zeros(1)}))
    for invalid_state, message in [
        (state.hex(), "should be the bytes"),
        (replace_checksum(state[:4] + struct.pack("<H", 2) + state[6:-4]), "has format 2"),
        (replace_checksum(state[: HEADER.size] + b"not zlib"), "damaged"),
        (replace_checksum(state[: HEADER.size] + zlib.compress(b"not safetensors")), "damaged"),
        (replace_checksum(state[: HEADER.size] + other_tensors), "does not have the tensors"),
    ]:
        with pytest.raises(KnowtraceError, match=message):
            fit_tracer().follow(state=invalid_state)


@for_each_model
def test_threads_that_share_a_model_get_the_serial_results(name):
    tracer = fit_tracer(name)

    def follow_student(student_id):
        student, probabilities = tracer.follow(), []
        for row in LOG.filter(student=student_id)[:10].iter_slices(1):
            probabilities += add_answers(student, row).predict(QUESTIONS)
        return probabilities, student.get_state()

    student_ids = LOG["student"].unique(maintain_order=True)[:6]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(follow_student, student_ids)) == list(map(follow_student, student_ids))


def test_find_unseen_gives_the_flags_of_predict():
    candidates = [("q1", None), ("new", "s1"), ("new", "new"), ("q1", "new"), ("new", None)]
    queries = pl.DataFrame(candidates, ["question", "skills"], orient="row").with_row_index("student")
    expected = fit_tracer().predict(queries.with_columns(correct=None), history=[])
    student = fit_tracer().follow()
    assert student.find_unseen(candidates) == expected.select("unseen_question", "unseen_skills").rows()
    assert [flags.unseen_question for flags in student.find_unseen(["q1", "new"])] == [False, True]
    assert student.predict(candidates) == pytest.approx(expected["p_correct"].to_list(), abs=1e-5)
    assert student.predict([]) == []


@for_each_model
@pytest.mark.parametrize("target_probability", [0, 0.6])
def test_recommendations_are_the_known_questions_closest_to_the_target(name, target_probability):
    student = add_answers(fit_tracer(name).follow(), NEW_LOG)
    probabilities = dict(zip(QUESTIONS, student.predict(QUESTIONS), strict=True))
    distances = sorted(abs(p - target_probability) for p in probabilities.values())
    recommendations = student.recommend_questions(target_probability, 5)
    assert [abs(p - target_probability) for _, p in recommendations] == pytest.approx(distances[:5], abs=1e-5)
    assert all(probabilities[question] == pytest.approx(p, abs=1e-5) for question, p in recommendations)
    assert sorted(question for question, _ in student.recommend_questions(count=99)) == sorted(QUESTIONS)
    assert sorted(x.question for x in student.recommend_questions(questions=["q2", "q1", "q2"])) == ["q1", "q2"]


def test_recommendations_need_question_ids():
    student = knowtrace.fit(LOG.drop("question"), "bkt").follow()
    with pytest.raises(KnowtraceError, match="without question ids"):
        student.recommend_questions()


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        ("answer", {"question": "q1", "correct": 2}, "correct is 2"),
        ("answer", {"correct": 1}, "give a question"),
        ("answer", {"question": "q1", "correct": 1, "time": "soon"}, "time is 'soon'"),
        ("answer", {"question": "q1", "correct": 1, "time": "2020-01-01"}, "before this student's last answer"),
        ("answer", {"question": "q1", "correct": 1, "duration": -1}, "duration is -1"),
        ("answer", {"question": "q1", "correct": 1, "duration": float("nan")}, "duration is nan"),
        ("predict", {"candidates": "q1"}, r"should be a list, such as \['q1'\]"),
        ("predict", {"candidates": [("q1", "s1", "s2")]}, "a question or a pair"),
        ("predict", {"candidates": [["q1", "s1"]]}, "a question is one id"),
        ("recommend_questions", {"target_probability": 70}, "target_probability is 70"),
        ("recommend_questions", {"count": -1}, "count is -1"),
        ("recommend_questions", {"questions": ["new"]}, "'new', which is not a question"),
    ],
)
def test_an_invalid_argument_is_named_and_leaves_the_state_unchanged(method, keywords, message):
    student = add_answers(fit_tracer("lpkt").follow(), NEW_LOG[:3])
    state = student.get_state()
    with pytest.raises(KnowtraceError, match=message):
        getattr(student, method)(**keywords)
    assert student.get_state() == state


def test_a_history_must_have_one_student():
    with pytest.raises(KnowtraceError, match="has 30 students"):
        fit_tracer().follow(history=LOG)


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_tracer("lpkt").save("model")
    NEW_LOG.write_csv("one_student.csv")
    variables = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/live-student.md").read_text("utf-8"), re.S)[1], variables)
    assert variables["student"].answer_count == NEW_LOG.height + 2
