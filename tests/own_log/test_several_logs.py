"""`history`, `evaluate`, and `fit` on several logs: each must equal the result on one log with every answer once."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from logs import explode_skills, make_synthetic_log
from sklearn.metrics import log_loss, roc_auc_score

import knowtrace
from knowtrace import KnowtraceError
from knowtrace.data.folds import assign_folds

LOG = make_synthetic_log()
DATED_LOG = LOG.with_columns(pl.col("time").str.head(9) + "1")  # three dates, with many retries on each
UNTIMED_LOG = LOG.drop("time")
STEP = pl.int_range(pl.len()).over("student")
LOGS = {"timed": LOG, "dated": DATED_LOG, "untimed": UNTIMED_LOG}


@cache
def fit_bkt(log_name="timed"):
    return knowtrace.fit(LOGS[log_name], "bkt")


def assert_predicts_as_one_log(log_name, first_step, history, log=None, **reading):
    whole_log, tracer = LOGS[log_name], fit_bkt(log_name)
    predictions = tracer.predict(whole_log.filter(first_step <= STEP) if log is None else log, history, **reading)
    expected = tracer.predict(whole_log).filter(first_step <= STEP)
    np.testing.assert_allclose(predictions["p_correct"], expected["p_correct"], atol=1e-6)


@pytest.mark.parametrize(
    ("log_name", "first_step", "history_length"),
    [
        ("timed", 20, 20),
        ("timed", 20, 25),
        ("timed", 20, 30),
        ("dated", 11, 11),
        ("dated", 11, 25),
        ("untimed", 20, 20),
    ],
)
def test_a_history_with_any_overlap_gives_the_predictions_of_one_log(log_name, first_step, history_length):
    assert_predicts_as_one_log(log_name, first_step, LOGS[log_name].filter(history_length > STEP))


def test_a_history_may_be_several_logs_with_other_columns_and_time_formats():
    unix_times = pl.col("time").str.to_datetime().dt.epoch("ms")
    first = explode_skills(LOG.filter(STEP < 12)).with_columns(unix_times).rename({"student": "pupil"})
    second = LOG.filter(STEP.is_between(8, 22)).drop("skills").rename({"question": "problem_id"}).to_pandas()
    assert_predicts_as_one_log("timed", 20, [second, first], columns={"student": "pupil"})
    with pytest.raises(KnowtraceError, match="has a column 'kid'"):
        fit_bkt().predict(LOG, second, columns={"student": "kid"})


def test_queries_follow_the_history_and_do_not_see_their_own_answers():
    queries = LOG.filter(STEP == 29).select("student", "question")
    assert_predicts_as_one_log("timed", 29, LOG.filter(STEP < 29), queries, columns={"correct": ""})


def test_a_copy_of_an_answer_in_the_history_does_not_leak():
    precise_log = LOG.with_columns(pl.col("time").str.to_datetime() + pl.duration(seconds=7))
    copies = precise_log.with_columns(pl.col("time") + pl.duration(milliseconds=100))
    assert_predicts_as_one_log("timed", 0, precise_log, copies)


def test_an_overlap_without_times_is_an_error():
    history, log = UNTIMED_LOG.filter(STEP < 25), UNTIMED_LOG.filter(STEP >= 15)
    with pytest.raises(KnowtraceError, match="the log repeats answers of the history, for 40 of 40 students"):
        fit_bkt("untimed").predict(log, history)
    with pytest.raises(KnowtraceError, match="log 2 repeats answers of log 1"):
        knowtrace.fit([history, log], "bkt")
    assert fit_bkt("untimed").predict(log, history, copies="none").height == log.height


def test_times_that_cannot_be_compared_are_an_error():
    with pytest.raises(KnowtraceError, match="the log has dates, but the history has numbers of an unknown unit"):
        fit_bkt().predict(LOG, LOG.with_columns(time=STEP))


@pytest.mark.parametrize(
    ("log", "history", "warning"),
    [
        (LOG, None, ""),
        (LOG.filter(STEP >= 20), None, "every student starts as a new one"),
        (LOG.filter(STEP >= 20), [], ""),
        (LOG.filter(STEP >= 20), LOG.filter(STEP < 20), ""),
        (LOG.filter(STEP >= 20), LOG.with_columns(pl.col("student").cast(int)), "Do their ids differ?"),
    ],
)
def test_a_cold_start_is_reported(log, history, warning, caplog):
    fit_bkt().predict(log, history)
    assert warning in caplog.text
    assert bool(caplog.text) == bool(warning)


def test_evaluate_on_the_held_out_students_reproduces_the_metrics_of_fit(caplog):
    folds = assign_folds(LOG.select(pl.col("student").unique(), part=None), seed=0)
    evaluation = fit_bkt().evaluate(LOG.join(folds.filter(fold=1, split="test"), "student", how="semi"))
    assert evaluation.scored_answers == fit_bkt().summary.held_out_answers
    assert list(evaluation.scores) == ["bkt", "question average"]
    for name, expected in fit_bkt().summary.held_out.items():
        interval = {"auc_low", "auc_high"}
        assert evaluation.scores[name].model_dump(exclude=interval) == pytest.approx(
            expected.model_dump(exclude=interval), abs=1e-4
        )
    assert "the metrics are optimistic" in caplog.text


def test_evaluate_scores_each_answer_of_the_logs_once_and_none_of_the_history():
    logs = [explode_skills(LOG.filter(STEP.is_between(20, 26))), LOG.filter(STEP >= 24)]
    evaluation = fit_bkt().evaluate(logs, history=LOG.filter(STEP < 22))
    expected = fit_bkt().predict(LOG).filter(STEP >= 20).select("correct", "p_correct")
    assert (evaluation.scored_answers, evaluation.returning_students) == (400, 40)
    assert evaluation.scores["bkt"].auc == pytest.approx(roc_auc_score(*expected), abs=1e-4)
    assert evaluation.scores["bkt"].log_loss == pytest.approx(log_loss(*expected), abs=1e-5)
    with pytest.raises(KnowtraceError, match="0 correct and 0 wrong answers to score"):
        fit_bkt().evaluate(LOG.filter(STEP == 29))


def test_mastery_with_a_history_covers_the_students_of_the_log():
    is_in_class = pl.col("student") < "005"
    mastery = fit_bkt().mastery(LOG.filter(STEP >= 20, is_in_class), history=LOG.filter(STEP < 25))
    assert mastery.equals(fit_bkt().mastery(LOG.filter(is_in_class)))
    assert fit_bkt().mastery(LOG.filter(is_in_class), "007", history=LOG).equals(fit_bkt().mastery(LOG, "007"))


def test_fit_on_overlapping_logs_equals_fit_on_their_union():
    regraded = LOG.filter(STEP < 22).with_columns(correct=pl.when(STEP < 20).then("correct").otherwise(0))
    queries = LOG.head(3).with_columns(correct=None, time=pl.lit("2026-04-01 09:00:00"))
    week = pl.concat([explode_skills(LOG.filter(STEP >= 20)), queries]).rename({"student": "user_id"})
    tracer = knowtrace.fit([regraded, week], "bkt")
    assert tracer.summary.held_out == fit_bkt().summary.held_out
    assert tracer.summary.answers + sum(tracer.summary.rows_dropped.values()) == regraded.height + week.height
    assert tracer.summary.rows_dropped["also_in_another_log"] == 80
    with pytest.raises(KnowtraceError, match="log 2 has no time column"):
        knowtrace.fit([LOG, week.drop("time")], "bkt")


def test_fit_finds_copies_that_lie_in_another_log():
    log = LOG.unique(["student", "question"], keep="first", maintain_order=True)
    snapshot = log.with_columns(pl.col("time").str.replace("03", "05"))
    with pytest.raises(KnowtraceError, match="a copy would leak its answer"):
        knowtrace.fit([log, snapshot], "bkt")
    assert knowtrace.fit([log, snapshot], "bkt", copies="all").summary.answers == log.height
