"""Times and durations of a user's log, as the feature columns that models get."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from logs import get_advice, make_context, parse_log

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.features import compute_features, convert_time_to_seconds

START = 1_772_645_700  # 2026-03-04 17:35:00 UTC
SECONDS = pl.Series([0, 21, 1820, 3620, 90_001, 7, 40])
LOG = pl.DataFrame({"student": list("aaaaabb"), "question": list("pqrstpq"), "correct": [1, 0, 1, 1, 0, 0, 1]})
DATES = pl.from_epoch(START + SECONDS)
GAPS = {"gap": [0, 0, 0, 1800, 86_381, 0, 0], "hidden_gap": [0, 21, 1799, 0, 0, 0, 33]}
START_GAPS = {"gap": [0, 21, 1799, 1800, 86_381, 0, 33], "hidden_gap": [0] * 7}
DURATIONS = pl.Series([65.0, 2.5, 3601.0, None, 4.0, 5.0, 6.0])


def read_features(source, training=None, **options):
    log = parse_log(source, training, **options)
    return {column.name: x.tolist() for column, x in compute_features(log.answers, log.conventions).items()}


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (DATES, {}),
        (DATES.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"), {}),
        (DATES.dt.strftime("%d/%m/%Y %H:%M:%S"), {"dates": "dmy"}),
        (DATES.dt.strftime("%Y%m%d%H%M%S").cast(pl.Int64), {}),
        (DATES.dt.strftime("%FT%TZ"), {}),
        (START + SECONDS, {}),
        (((START + SECONDS) * 1000).cast(pl.String), {}),
        (SECONDS, {"time_unit": "s"}),
        (SECONDS * 1000, {"time_unit": "ms"}),
        (46_085.5 + SECONDS / 86_400, {"time_unit": "d"}),
    ],
    ids=range(10),
)
def test_every_spelling_gives_the_same_gaps_in_a_log_and_for_one_value(times, options):
    table = LOG.with_columns(timestamp=times)
    assert read_features(table, **options) == read_features(table, make_context(table, **options)) == GAPS
    assert read_features(table, time_marks="start", **options) == START_GAPS
    log = parse_log(table, **options)
    seconds = [convert_time_to_seconds(time, log.conventions) for time in times]
    assert seconds == log.answers["time"].dt.epoch("s").to_list()


def test_one_time_value_may_be_any_date_object():
    conventions = parse_log(LOG.with_columns(time=DATES)).conventions
    naive = datetime(2026, 3, 4, 17, 35)
    zoned = naive.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=9)))
    for time in (naive, zoned, np.datetime64(naive), np.int64(START), START * 1000.0, "4 March 2026 5:35 PM"):
        assert convert_time_to_seconds(time, conventions) == START
    assert convert_time_to_seconds(date(2026, 3, 4), conventions) == START - START % 86_400
    for time in (
        12,
        float("nan"),
        float("inf"),
        True,
        "soon",
        "",
        "03/04/2026",
        "17:35",
        np.datetime64("NaT", "s"),
        [1],
    ):
        with pytest.raises(KnowtraceError, match="time is"):
            convert_time_to_seconds(time, conventions)


def test_counters_clocks_and_numbers_of_unknown_unit_only_order(caplog):
    assert read_features(LOG.with_columns(order_id=START + SECONDS)) == {}
    assert read_features(LOG.with_columns(time=DATES), time_unit="none") == {}
    assert read_features(LOG.with_columns(time=DATES.dt.time()), columns={"time": "time"}) == {}
    assert not caplog.text
    assert read_features(LOG.with_columns(timestamp=SECONDS)) == {}
    assert "--time-unit s" in caplog.text
    with pytest.raises(KnowtraceError, match="--time-marks needs dates"):
        parse_log(LOG.with_columns(timestamp=SECONDS), time_marks="start")
    with pytest.raises(KnowtraceError, match="out of range for --time-unit d"):
        parse_log(LOG.with_columns(timestamp=START + SECONDS), time_unit="d")


def test_a_change_of_date_is_not_proof_of_a_break():
    table = LOG.with_columns(date=pl.Series([1, 1, 2, 4, 4, 1, 2]).cast(pl.Date), position=pl.int_range(7))
    expected = {"gap": [0, 0, 0, 172_800, 0, 0, 0], "hidden_gap": [0, 0, 86_400, 0, 0, 0, 86_400]}
    assert read_features(table) == read_features(table, columns={"time": "date+position"}) == expected


def test_a_query_counts_from_the_last_answer_and_has_no_duration():
    table = LOG.with_columns(time=DATES, duration=DURATIONS)
    queries = table.with_columns(
        correct=pl.Series([1, None, None, 1, None, None, 1]), time=DATES.clone().scatter(4, None)
    )
    assert read_features(queries, make_context(table)) == {
        "gap": [0, 0, 1820, 3620, 0, 0, 0],
        "hidden_gap": [0, 21, 0, 0, 0, 0, 0],
        "duration": [65, 0, 0, 0, 0, 0, 6],
    }


def test_a_log_to_predict_follows_the_training_log():
    timed_log, numbered_log = LOG.with_columns(time=DATES), LOG.with_columns(timestamp=SECONDS)
    assert read_features(timed_log.with_columns(duration=DURATIONS), make_context(LOG)) == {}
    training = make_context(timed_log, time_marks="start")
    assert read_features(LOG.with_columns(time=(START + SECONDS) * 1000), training) == START_GAPS
    in_seconds, order_only = get_advice(numbered_log, "trained with times", training=training)
    assert read_features(numbered_log, training, **in_seconds) == START_GAPS
    assert read_features(numbered_log, training, **order_only) == {"gap": [0] * 7, "hidden_gap": [0] * 7}
    with pytest.raises(KnowtraceError, match="trained with --time-marks start"):
        parse_log(timed_log, training, time_marks="submission")
    assert get_advice(
        LOG.with_columns(order_id=SECONDS), "trained with times", training=make_context(numbered_log, time_unit="s")
    )
    training = make_context(LOG.with_columns(duration=DURATIONS))
    _, waiver = get_advice(LOG, "no duration column", training=training)
    assert read_features(LOG, training, **waiver) == {"duration": [0] * 7}


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ({"duration": DURATIONS}, {}),
        (
            {
                "Duration": DURATIONS.cast(pl.String)
                .str.replace(r"\.", ",")
                .str.replace("5", "\N{FULLWIDTH DIGIT FIVE}")
            },
            {},
        ),
        ({"ms_first_response": (DURATIONS * 1000).fill_null(-7)}, {}),
        ({"duration": (DURATIONS * 1000).cast(pl.Duration("ms"))}, {}),
        ({"duration": pl.Series(["1:05", "00:00:02.5", "1:00:01", "", "0:04", "0:05", "0:06"])}, {}),
        ({"duration": pl.Series(["PT1M5S", "PT2.5S", "PT1H1S", None, "PT4S", "PT5S", "PT6S"])}, {}),
        ({"latencyMs": DURATIONS * 1000}, {"columns": {"duration": "latencyMs"}}),
        ({"rt": DURATIONS * 1000}, {"columns": {"duration": "rt"}, "duration_unit": "ms"}),
        ({"elapsed_time": DURATIONS * 1000, "solving_id": pl.int_range(7)}, {}),
    ],
    ids=range(9),
)
def test_durations_become_seconds(column, options):
    table, expected = LOG.with_columns(**column), {"duration": DURATIONS.fill_null(0).to_list()}
    assert read_features(table, **options) == read_features(table, make_context(table, **options)) == expected


def test_unreadable_or_shared_durations_are_used_only_on_request(caplog):
    table = LOG.with_columns(duration=pl.Series(["1", "2", "long", "4", "5", "6", "7"]))
    assert read_features(table) == {}
    assert get_advice(table, "data row 3: duration is 'long'", columns={"duration": "duration"})
    quiz_totals = LOG.with_columns(duration=pl.Series([90, 90, 90, 70, 70, 50, 50]))
    assert read_features(quiz_totals) == {}
    assert "time spent on later answers" in caplog.text
    assert list(read_features(quiz_totals, columns={"duration": "duration"})) == ["duration"]


def test_exports_declare_their_units_and_what_their_times_mark():
    table = LOG.rename({"student": "user_id", "question": "problem_id"})
    assistments = table.with_columns(assistment_id=1, problem_log_id=pl.int_range(7), start_time=DATES, end_time=DATES)
    assert read_features(assistments) == START_GAPS
    assert read_features(assistments, columns={"time": "end_time"}) == GAPS
    riiid = table.rename({"problem_id": "content_id", "correct": "answered_correctly"}).with_columns(
        content_type_id=0, timestamp=SECONDS * 1000, prior_question_elapsed_time=DURATIONS
    )
    assert read_features(riiid) == GAPS
