"""Columns and their values. Where a message advises an option, following it must give the right answers."""

import numpy as np
import polars as pl
import pytest
from logs import explode_skills, get_advice, make_context, make_synthetic_log, parse_advice, parse_log, read_answers

from knowtrace.core.errors import KnowtraceError

LOG = make_synthetic_log(students=4)
EXPECTED = LOG.drop("time").rows()
SHUFFLED = LOG.sample(fraction=1, shuffle=True, seed=0)
TIMES = pl.col("time").str.to_datetime()
STEPS = pl.col("time").rank("dense").over("student")
DURATIONS = pl.Series(np.random.default_rng(0).lognormal(3, size=LOG.height).round(1))


def read_order(times, **options):
    """The indices of `times`, in the order in which they are read."""
    log = pl.DataFrame({"student": "a", "question": range(len(times)), "correct": 1, "timestamp": times})
    return [int(row[1]) for row in read_answers(log, **options)]


def read_skills(cells, **options):
    log = pl.DataFrame({"student": "a", "question": range(len(cells)), "skills": cells, "correct": 1})
    return [row[2] for row in read_answers(log, **options)]


def test_ids_win_over_names_unless_they_are_blank():
    log = LOG.rename({"student": "student_id", "skills": "skill_id", "question": "item_id"})
    assert (
        read_answers(log.with_columns(student=pl.lit("Ann"), skill_name=pl.lit("x"), question=pl.lit("?"))) == EXPECTED
    )
    assert read_answers(LOG.with_columns(skill_id=pl.lit(""))) == EXPECTED


def test_ids_keep_their_zeros_and_lose_a_floats_tail():
    log = pl.DataFrame(
        {"student": ["07", "7", "7.0"], "question": [1.0, 2.0, None], "skills": ["b; a;b", "1.0", "1.10"], "correct": 1}
    )
    assert read_answers(log) == [("07", "1", "a;b", 1), ("7", "2", "1", 1), ("7", None, "1.10", 1)]


def test_a_composite_question():
    log = pl.DataFrame({"student": "a", "Problem Name": ["p", "p", "r"], "Step Name": ["x", "y", "x"], "correct": 1})
    other_names = log.rename({"Problem Name": "unit", "Step Name": "part"})
    for answers in (read_answers(log), read_answers(other_names, columns={"question": "unit+part"})):
        assert [row[1] for row in answers] == ["p / x", "p / y", "r / x"]


def test_a_message_lists_every_column_and_its_advice_survives_a_shell():
    log = LOG.with_columns(pl.lit("x").alias(f"a long name of column {letter}") for letter in "abcdefghijklmnopqrst")
    with pytest.raises(KnowtraceError) as error:
        parse_log(log.rename({"student": "pupil"}))
    assert all(repr(name) in str(error.value) for name in log.columns[1:])
    options, _ = get_advice(LOG.rename({"skills": "it's $topic; x"}), "may hold skills")
    assert read_answers(LOG.rename({"skills": "it's $topic; x"}), **options) == EXPECTED
    options, _ = get_advice(LOG.with_columns(Correct=0), "two columns like")
    assert read_answers(LOG.with_columns(Correct=0), **options) == EXPECTED


def test_unrecognized_skill_columns_stop_the_command():
    parts = pl.col("skills").str.split(";").list
    log = LOG.with_columns(KC1=parts.get(0), KC2=parts.get(1, null_on_oob=True)).drop("skills")
    use, ignore = get_advice(log, "'KC1', 'KC2' may hold skills")
    assert read_answers(log, **use) == EXPECTED
    assert parse_log(log, **ignore).answers["skills"].count() == 0


@pytest.mark.parametrize(
    "times",
    [
        {"timestamp": TIMES, "time": DURATIONS},
        {"timestamp": STEPS * STEPS, "time": DURATIONS},
        {"created_at": TIMES.dt.epoch("ms"), "time": pl.lit("00:00:41")},
        {"date": TIMES.dt.date(), "time": TIMES.dt.time()},
        {"Start Date": TIMES.dt.strftime("%d/%m/%Y"), "Start Time": TIMES.dt.strftime("%-I:%M %p")},
        {"time": STEPS},
    ],
    ids=lambda times: "+".join(times),
)
def test_the_time_column_holds_points_in_time(times):
    assert read_answers(SHUFFLED.select(pl.exclude("time"), **times)) == EXPECTED


@pytest.mark.parametrize(
    "times",
    [
        {"submitted": TIMES},
        {"x": TIMES.dt.epoch("us")},
        {"seq": STEPS},
        {"start_time": TIMES.min().over("student"), "finished": TIMES},
        {"date": TIMES.dt.date(), "finished": TIMES},
    ],
    ids=lambda times: "+".join(times),
)
def test_a_plausible_time_column_stops_the_command(times):
    log = SHUFFLED.select(pl.exclude("time"), **times)
    advice = get_advice(log, f"'{list(times)[-1]}'.* may give the order")
    assert read_answers(log, **advice[0]) == EXPECTED
    assert read_answers(log, **advice[-1]) == SHUFFLED.sort("student", maintain_order=True).drop("time").rows()


@pytest.mark.parametrize("times", [{"time": STEPS * STEPS}, {"date": TIMES.dt.date(), "time": TIMES.dt.hour()}])
def test_numbers_that_may_be_durations_are_used_on_request(times):
    log = SHUFFLED.select(pl.exclude("time"), **times)
    assert read_answers(log, **get_advice(log, "not durations")[-1]) == EXPECTED


def test_durations_and_dates_of_birth_order_nothing():
    log = LOG.with_columns(time=DURATIONS)
    for table in (log, log.with_columns(date=LOG["time"].str.head(10))):
        assert read_answers(table, **get_advice(table, "not durations")[0]) == EXPECTED
    assert read_answers(log.rename({"time": "response_time"}).with_columns(born=pl.date(2014, 1, 1))) == EXPECTED


@pytest.mark.parametrize("role", ["time", "question", "skills", "correct"])
def test_a_column_that_the_model_was_trained_with_is_required(role):
    training, log = make_context(LOG), LOG.with_columns(question=pl.col("question") + "new").drop(role)
    _, waiver = get_advice(log, f"no {role} column, and the model was trained with", training=training)
    assert parse_log(log, training, **waiver).answers.height == LOG.height


def test_known_questions_need_no_skills_and_queries_no_time():
    queries = LOG.select("student", "question", correct=None)
    assert parse_log(queries, make_context(LOG)).answer_of_row.null_count() == 0


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%dT%H:%M:%S.000+02:00",
        "%Y/%-m/%-d %-H:%M",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %-I:%M:%S %p GMT+1",
        "%s",
        "%s000.0",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%y %-I:%M %p",
        "%d.%m.%Y, %H:%M:%S",
        "%-d %b %Y %H:%M",
        "%A, %B %-d, %Y %I:%M%P",
        "%d-%b-%y %H:%M",
        "%a %b %e %H:%M:%S %Y",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
        "%d%m%Y%H%M",
        "%Y%m%dT%H%M%S",
    ],
)
def test_spellings_of_a_time(time_format):
    assert read_answers(SHUFFLED.with_columns(TIMES.dt.strftime(time_format))) == EXPECTED


@pytest.mark.parametrize(
    "times",
    [
        ["31 Aug 2026", "4 Sept 2026", "Sept. 5th, 2026", "1st October 2026"],
        ["28032026", "02042026", "15042026"],
        [28032026, 2042026, 15042026],
        ["998", "999", "1,000", "1,001"],
        ["998", "1.000", "1.001", "2.000.001"],
        ["0,5", "1,25", "2"],
        ["2026-03-29", "2026-03-29T03:10:00+02:00", "2026-03-29T01:30:00Z"],
        ["2026/03/04 5:35:10 PM GMT+1", "2026/03/04 4:40:00 PM GMT", "2026/03/04 11:45:00 AM EST"],
    ],
    ids=lambda times: str(times[1]),
)
def test_times_sort_in_true_order(times):
    assert read_order(times[::-1]) == list(range(len(times)))[::-1]


def test_tied_times_keep_the_files_order():
    assert read_order(["2026-03-29T03:10:00+02:00", "2026-03-29T01:30:00Z", "2026-03-29 01:10", "2026-03-29"]) == [
        3,
        0,
        2,
        1,
    ]


def test_ambiguous_dates_need_an_order_or_take_the_training_logs():
    times = ["1/1/2026", "1/2/2026", "2/1/2026"]
    with pytest.raises(KnowtraceError, match=r"data row 2: timestamp is '1/2/2026'") as error:
        read_order(times)
    assert [read_order(times, **options) for options in parse_advice(str(error.value))] == [[0, 2, 1], [0, 1, 2]]
    training = make_context(LOG.drop("skills").with_columns(TIMES.dt.strftime("%d/%m/%Y %H:%M")))
    assert read_order(times, training=training) == [0, 2, 1]
    with pytest.raises(KnowtraceError, match="thousands or decimals"):
        read_order(["998", "1,001"])


def test_ties_in_a_newest_first_log_need_an_order(caplog):
    log = LOG.with_columns(time=pl.date(2026, 3, STEPS // 4 + 1))
    newest_first, oldest_first = get_advice(log.reverse(), "newest times first")
    assert read_answers(log.reverse(), **newest_first) == EXPECTED
    assert read_answers(log.sort("time", descending=True, maintain_order=True), **oldest_first) == EXPECTED
    training = make_context(log.reverse(), **newest_first)
    assert read_answers(log, training=training) == read_answers(log.reverse(), training=training) == EXPECTED
    parse_log(log.head(3).reverse())  # one day, so the file's direction is unknown
    assert read_answers(log.head(3).reverse(), **parse_advice(caplog.text)[0]) == EXPECTED[:3]


@pytest.mark.parametrize(
    "words", [("FALSE", "TRUE"), ("0.0", "1.0"), ("0,0", "1,0"), ("Incorrect", "correct"), ("0%", "100 %")]
)
@pytest.mark.parametrize("pass_mark", [None, 1])
def test_spellings_of_an_answer(words, pass_mark):
    assert (
        read_answers(LOG.with_columns(pl.col("correct").replace_strict([0, 1], words)), pass_mark=pass_mark) == EXPECTED
    )


@pytest.mark.parametrize(
    ("values", "advice_index", "expected"),
    [
        (["1", "0,5", "0"], 0, [1, 0, 0]),
        ([0, 35, 100, 100], 0, [0, 0, 1, 1]),
        ([1, 2, 1], 0, [1, 0, 1]),
        ([1, 2, 1], 1, [0, 1, 0]),
        ([1, -1], 0, [1, 0]),
        ([1, -1, 0], 0, [1, 0]),
        ([1, -1, 2], 0, [1, 0]),
        ([1, 9, 0], 0, [1, 0]),
        ([0, -1, 3], 1, [0, 0, 1]),
        ([1, 2, 0], 1, [0, 1, 0]),
    ],
    ids=str,
)
def test_advice_on_answers_that_are_not_0_or_1(values, advice_index, expected):
    log = pl.DataFrame({"student": "a", "question": range(len(values)), "correct": values})
    options = get_advice(log, "data row 2: correct is")[advice_index]
    assert [row[3] for row in read_answers(log, **options)] == expected


def test_words_and_percentages_keep_their_meaning_under_a_pass_mark():
    log = pl.DataFrame({"student": "a", "question": range(5), "score": ["correct", "no", "60%", "40%", "Hint"]})
    for pass_mark in (0.5, 50):
        with pytest.raises(KnowtraceError, match="hint=MEANING") as error:
            parse_log(log, pass_mark=pass_mark)
        (options,) = parse_advice(str(error.value).replace("=MEANING", "=wrong"))
        assert [row[3] for row in read_answers(log, pass_mark=pass_mark, **options)] == [1, 0, 1, 0, 0]
    training = make_context(LOG.with_columns(pl.col("correct") * 80), pass_mark=50)
    (options,) = get_advice(LOG, "only 0 and 1", training=training)
    assert read_answers(LOG, training=training, **options) == EXPECTED


@pytest.mark.parametrize(
    "cells",
    [
        *([separator.join("12"), "2", separator.join("23")] for separator in ("~~", "_", " ", ",", ", ", "|")),
        *([separator.join("ab"), "b", separator.join("bc")] for separator in ("~~", ",", "|")),
        ["[1, 2]", "[2]", "[2 3]"],
        ["['a', 'b']", '["b"]', "[b, c]"],
    ],
    ids=lambda cells: cells[0],
)
def test_skills_are_split(cells):
    assert read_skills(cells) in (["1;2", "2", "2;3"], ["a;b", "b", "b;c"])


def test_names_of_skills_stay_whole():
    names = [
        "area_of_circle",
        "Add &amp; subtract",
        "Find Y, any form",
        "Find Y, negative",
        "P(A|B)",
        "Grade 3",
        "area",
    ]
    assert [name.replace("\x1f", ";") for name in read_skills(names)] == names
    assert read_skills(["14_16", "area_of_circle"]) == ["14;16", "area_of_circle"]


def test_an_ambiguous_separator_needs_an_option_and_a_model_keeps_it():
    with pytest.raises(KnowtraceError, match="'1_1' may be several skills") as error:
        read_skills(["1_1", "1_2"])
    several, one = parse_advice(str(error.value))
    assert (read_skills(["1_2"], **several), read_skills(["1_2"], **one)) == (["1;2"], ["1_2"])
    training = make_context(pl.DataFrame({"student": "a", "skills": ["1_2", "3"], "correct": 1}))
    assert read_skills(["1_2"], training=training) == read_skills(["1;2"], training=training) == ["1;2"]


def test_every_row_is_kept_or_counted():
    columns = ["student", "correct", "time"]
    rows = explode_skills(LOG.with_columns(pl.when(pl.int_range(pl.len()) != i).then(x) for i, x in enumerate(columns)))
    rows = pl.concat([rows, rows.tail(1), rows.tail(1).with_columns(correct=pl.lit(9, pl.Int64))])
    log = parse_log(rows, correct_values={9: "skip"})
    assert log.dropped.keys() == {
        *("no_student", "no_answer", "no_time", "skipped_answer_value"),
        *("copy_of_an_answer", "merged_into_an_answer_with_several_skills"),
    }
    assert log.answers.height + sum(log.dropped.values()) == rows.height
