"""Copies of an answer are one answer, retries stay, and no prediction depends on its own answer or a later one."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import explode_skills, get_advice, make_context, make_synthetic_log, parse_log, read_answers

import knowtrace
from knowtrace.core.errors import KnowtraceError

RANDOM = np.random.default_rng(0)
STEP = pl.int_range(pl.len()).over("student")
# Coin flips, with retries: twelve questions in thirty answers. The times have seconds.
COINS = make_synthetic_log(students=20).with_columns(
    correct=RANDOM.integers(2, size=600), time=pl.datetime(2026, 3, 1) + pl.duration(seconds=3607 * STEP)
)
EXPECTED = COINS.drop("time").rows()
SOME_COUNTS = 1 + (RANDOM.random(COINS.height) < 0.3)
DAYS = pl.date(2026, 3, STEP // 5 + 1)


def repeat_rows(log, counts):
    return log[np.repeat(np.arange(log.height), counts)]


def add_offsets(log, **offset):
    return log.with_columns(pl.col("time") + pl.duration(**offset) * pl.int_range(pl.len()).over("student", "time"))


def use_row_ids(log):
    return log.drop("time").with_row_index("order_id")


COPIED_LOGS = {
    "some rows": repeat_rows(COINS, SOME_COUNTS),
    "three rows": pl.concat([COINS, COINS.head(3)]),
    "some rows, 1 ms later": add_offsets(repeat_rows(COINS, SOME_COUNTS), milliseconds=1),
    "some rows, 5 s later": add_offsets(repeat_rows(COINS, SOME_COUNTS), seconds=5),
    "all rows, no times": repeat_rows(COINS, 3).drop("time"),
    "all rows, dates": repeat_rows(COINS.with_columns(time=DAYS), 2),
    "all rows, own ids": use_row_ids(repeat_rows(COINS, 2)),
    "the file twice, no times": pl.concat([COINS, COINS]).drop("time"),
    "the file twice, dates": pl.concat([COINS.with_columns(time=DAYS)] * 2),
    "the file twice, own ids": use_row_ids(pl.concat([COINS, COINS])),
    "overlapping exports": pl.concat([COINS, COINS.filter(STEP < 20)]).drop("time"),
    "skill rows, sorted by skill": explode_skills(COINS).sort("skills", "question"),
    "skill rows, no times": explode_skills(COINS).drop("time"),
    "skill rows, 1 ms later": add_offsets(explode_skills(COINS), milliseconds=1),
    "skill rows, 3 s later": add_offsets(explode_skills(COINS), seconds=3),
    "skill rows, own ids": use_row_ids(explode_skills(COINS)),
    "skill rows, far apart": explode_skills(COINS)
    .sort(pl.col("skills") == "étude, 2", maintain_order=True)
    .drop("time"),
    "skill rows, one time": explode_skills(COINS).with_columns(time=0),
    "skill rows, twice": repeat_rows(explode_skills(COINS), 2).drop("time"),
}


@pytest.mark.parametrize("variant", COPIED_LOGS)
def test_copies_are_merged_and_counted_in_fit_and_in_predict(variant):
    table = COPIED_LOGS[variant]
    for log in (parse_log(table), parse_log(table, make_context(table))):
        assert log.answers.drop("time").rows() == EXPECTED
        assert sum(log.dropped.values()) == table.height - COINS.height
        assert log.answers[log.answer_of_row]["correct"].equals(table["correct"])


def test_copies_are_merged_whatever_the_skill_column():
    rows = explode_skills(COINS)
    assert parse_log(rows.drop("skills")).answers.height == COINS.height
    assert parse_log(rows.drop("question")).answers["skills"].equals(COINS["skills"])


def test_a_row_per_skill_with_neither_questions_nor_times():
    log = (
        make_synthetic_log(students=30)
        .with_columns(correct=np.random.default_rng(2).integers(2, size=900))
        .drop("question", "time")
    )
    rows = explode_skills(log)
    assert read_answers(rows) == read_answers(rows, training=make_context(rows)) == read_answers(log)
    is_flipped = (pl.col("skills") == "étude, 2") & (pl.int_range(pl.len()) % 50 == 0)
    noisy_rows = rows.with_columns(pl.col("correct") ^ is_flipped.cast(pl.Int64))
    merge, separate = get_advice(noisy_rows, "closely related skill")
    assert read_answers(noisy_rows, **merge) == read_answers(log)
    assert parse_log(noisy_rows, **separate).answers.height == rows.height


@pytest.mark.parametrize("time", [None, DAYS, STEP, 1_800_000_001 + STEP, 1_800_000_001 + STEP // 3 * 61], ids=str)
@pytest.mark.parametrize("absent_column", ["question", "skills"])
def test_retries_stay(time, absent_column):
    """Half of the rows retry the previous question, and agree with it about as often as real retries do."""
    random = np.random.default_rng(1)
    log = repeat_rows(make_synthetic_log(students=15), 1 + random.integers(3, size=450)).drop(absent_column)
    log = log.with_columns(pl.col("correct") ^ pl.Series(random.random(log.height) < 0.25).cast(pl.Int64), time=time)
    assert parse_log(log).answers.height == parse_log(log, make_context(log)).answers.height == log.height


@pytest.mark.parametrize(("skills", "correct"), [("abab", [0, 0, 1, 1]), ("aabb", [0, 1, 0, 1])])
def test_a_retry_with_a_row_per_skill_stays(skills, correct):
    log = pl.DataFrame({"student": "s", "question": "q", "skills": [*skills], "correct": correct})
    assert read_answers(log) == read_answers(log.with_columns(time=1)) == [("s", "q", "a;b", 0), ("s", "q", "a;b", 1)]


def test_long_runs_with_no_ids_stop_and_the_advice_restores_the_log():
    log = COINS.select("student", "skills", "correct")
    copied = repeat_rows(log, np.where(np.arange(log.height) % 30 == 7, 30, 1))
    merge, keep = get_advice(copied, "written 30 times")
    assert read_answers(copied, **merge) == read_answers(log)
    assert parse_log(copied, **keep).answers.height == copied.height
    assert parse_log(copied, make_context(copied, **merge)).answers.height in range(
        log.height * 9 // 10, log.height + 1
    )


def test_some_copies_among_retries_stop_and_the_advice_removes_the_leak():
    copied = repeat_rows(COINS, SOME_COUNTS).drop("time")
    merge, _ = get_advice(copied, "repeat the previous row's question")
    is_first_of_run = pl.col("question").ne_missing(pl.col("question").shift().over("student"))
    assert read_answers(copied, **merge) == COINS.filter(is_first_of_run).drop("time").rows()


def test_repeats_that_agree_but_are_hours_apart_stop():
    first_attempts = COINS.unique(["student", "question"], keep="first", maintain_order=True)
    later = first_attempts.sample(fraction=0.5, seed=0).with_columns(pl.col("time") + pl.duration(days=9))
    merge, _ = get_advice(pl.concat([first_attempts, later]), "all of them")
    assert read_answers(pl.concat([first_attempts, later]), **merge) == first_attempts.drop("time").rows()


def test_skill_rows_that_often_disagree_stay_separate_and_a_few_disagreements_stop():
    def flip_second_skills(share):
        rows = explode_skills(COINS)
        is_flipped = (pl.col("skills") == "étude, 2") & pl.Series(np.random.default_rng(0).random(rows.height) < share)
        return rows.with_columns(pl.col("correct") ^ is_flipped.cast(pl.Int64))

    row_count = flip_second_skills(0).height
    assert parse_log(flip_second_skills(0.4)).answers.height == row_count
    merge, separate = get_advice(flip_second_skills(0.03), r"such as data row \d+")
    assert read_answers(flip_second_skills(0.03), **merge) == EXPECTED
    assert parse_log(flip_second_skills(0.03), **separate).answers.height == row_count
    # A log to predict is read as the training log was, whatever its own answers suggest.
    assert parse_log(flip_second_skills(0), make_context(flip_second_skills(0.4))).answers.height == row_count
    assert parse_log(flip_second_skills(0.4), make_context(flip_second_skills(0))).answers.height == COINS.height


TRAINING_LOGS = {
    "clean": make_synthetic_log(),
    "skills only": make_synthetic_log().drop("question"),
    "skills only, a row per skill": explode_skills(make_synthetic_log()).drop("question"),
    "copies, dates": repeat_rows(make_synthetic_log().with_columns(time=DAYS), 2),
    "skill rows, no times": explode_skills(make_synthetic_log()).drop("time"),
}
TIMES = [
    ["2026-05-01", "2026-05-02"],
    ["2026-05-01 10:00:01.000", "2026-05-01 10:00:01.001", "2026-05-01 10:00:09.000"],
]


@cache
def fit_bkt(variant):
    return knowtrace.fit(TRAINING_LOGS[variant], "bkt", {"max_epochs": 1})


def predict(variant, log):
    return fit_bkt(variant).predict(log.select(TRAINING_LOGS[variant].columns))["p_correct"].to_numpy()


@st.composite
def draw_log(draw):
    """One student's rows in order, with many ties, repeats and queries."""
    values = [["q0", "q1"], ["s0", "s1", "étude, 2"], [0, 1, 0, 1, None], draw(st.sampled_from(TIMES))]
    rows = draw(st.lists(st.tuples(*map(st.sampled_from, values)), min_size=2, max_size=8))
    schema = {"question": pl.String, "skills": pl.String, "correct": pl.Int64, "time": pl.String}
    return pl.DataFrame(rows, schema, orient="row").sort("time", maintain_order=True).with_columns(student=pl.lit("a"))


@pytest.mark.parametrize("variant", TRAINING_LOGS)
@settings(max_examples=15)
@given(log=draw_log(), data=st.data())
def test_a_prediction_depends_on_neither_its_own_answer_nor_a_later_one(variant, log, data):
    index = data.draw(st.integers(0, log.height - 1))
    flips = [0] * index + [1] + [data.draw(st.integers(0, 1)) for _ in range(index + 1, log.height)]
    changed_log = log.with_columns(pl.col("correct") ^ pl.Series(flips))
    np.testing.assert_array_equal(predict(variant, changed_log)[: index + 1], predict(variant, log)[: index + 1])


@pytest.mark.parametrize("variant", ["clean", "skills only"])
@pytest.mark.parametrize("copy", ["exact", "skill row"])
def test_a_model_that_saw_no_copies_predicts_no_copy_from_its_original(variant, copy):
    log = COINS.head(12).with_columns(skills=pl.lit("s0"))
    other_rows = log if copy == "exact" else log.with_columns(skills=pl.lit("s0;étude, 2"))
    rows = add_offsets(pl.concat([log, other_rows]), milliseconds=copy == "skill row").sort("time")
    is_last = pl.int_range(pl.len()) >= rows.height - 2
    flipped = rows.with_columns(pl.col("correct") ^ is_last.cast(pl.Int64))
    np.testing.assert_array_equal(predict(variant, flipped), predict(variant, rows))
    assert len(set(predict(variant, rows))) > 6  # earlier answers do count


@pytest.mark.parametrize("time", [None, "2026-06-01", "2026-06-01 10:00:01"])
def test_queries_on_different_skills_get_the_values_of_follow(time):
    history, skills = make_synthetic_log(students=1).drop("question"), ["s0", "s1", "s2"]
    queries = pl.DataFrame({"student": "000", "skills": skills, "correct": None, "time": time})
    student = fit_bkt("skills only").follow()
    for _, answered_skills, correct, _ in history.rows():
        student.answer(skills=answered_skills, correct=correct)
    actual = predict("skills only", pl.concat([history, queries], how="vertical_relaxed"))[-3:]
    np.testing.assert_allclose(actual, student.predict([(None, skill) for skill in skills]), atol=1e-6)


def test_an_invalid_rule_is_named():
    with pytest.raises(KnowtraceError, match="'some' is not one of none, certain"):
        parse_log(COINS, copies="2s,some")
