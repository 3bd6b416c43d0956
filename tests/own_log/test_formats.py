"""The field's formats load as they come. Each file is generated from one synthetic log."""

import json

import polars as pl
import pytest
from logs import explode_skills, format_csv, get_advice, make_context, make_synthetic_log, parse_log, read_answers

from knowtrace.core.errors import KnowtraceError

NUMBER = pl.col("question").str.slice(1).cast(pl.Int64)
LOG = make_synthetic_log(students=4).with_columns(
    student=pl.col("student").cast(pl.Int64).cast(pl.String),
    question=NUMBER.cast(pl.String),
    skills=pl.when(NUMBER % 3 == 0).then(pl.format("{};9", NUMBER % 4)).otherwise((NUMBER % 4).cast(pl.String)),
    order=pl.int_range(pl.len()),
)
EXPECTED = LOG.drop("time", "order")
SEQUENCES = LOG.group_by("student", maintain_order=True).agg(pl.all().cast(pl.String).str.join(","))
STEP_COLUMNS = {
    "Anon Student Id": pl.col("student"),
    "Problem Name": pl.lit("p"),
    "Problem View": pl.col("order"),
    "Step Name": pl.col("question"),
    "KC (Single-KC)": pl.lit("Single-KC"),
    "KC (Sparse)": pl.when(pl.col("order") == 0).then(pl.lit("x")),
}
EXPECTED_STEPS = EXPECTED.with_columns(question="p / " + pl.col("question")).rows()


def join_skills(separator):
    return pl.col("skills").str.replace_all(";", separator)


def spell_answers(correct, incorrect, hint):
    wrong_word = pl.when(pl.col("order") % 2 == 0).then(pl.lit(incorrect)).otherwise(pl.lit(hint))
    return pl.when(pl.col("correct") == 1).then(pl.lit(correct)).otherwise(wrong_word)


def blank_columns(*names):
    return EXPECTED.with_columns(pl.lit(None).alias(name) for name in names).rows()


@pytest.fixture
def write_log(tmp_path):
    def write_text(text, name="log.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    "columns",
    [
        {"First Attempt": spell_answers("correct", "incorrect", "hint"), "KC (Model)": join_skills("~~")},
        {"Correct First Attempt": pl.col("correct"), "KC(SubSkills)": join_skills("~~")},
    ],
    ids=["DataShop", "KDD Cup"],
)
def test_student_step_exports(columns, write_log):
    times = {"Step Start Time": pl.lit("."), "First Transaction Time": pl.col("time") + ".0"}
    notes = pl.when(pl.col("order") == 5).then(pl.lit('"unescaped'))
    table = LOG.reverse().select(**STEP_COLUMNS, **times, **columns, Condition=notes)
    text = format_csv(table, delimiter="\t", quotechar="'").replace("\r\n", "\t\n")
    assert read_answers(write_log(text)) == EXPECTED_STEPS


@pytest.mark.parametrize("has_attempt_column", [True, False])
def test_datashop_transactions(has_attempt_column, write_log):
    first_attempts = LOG.with_columns(attempt=1, outcome=spell_answers("CORRECT", "INCORRECT", "HINT"))
    retries = first_attempts.filter(correct=0).with_columns(attempt=2, outcome=pl.lit("CORRECT"))
    page_views = first_attempts.head(3).with_columns(attempt=None, outcome=None, question=None)
    parts = pl.col("skills").str.split(";").list
    table = pl.concat([first_attempts, retries, page_views], how="vertical_relaxed").select(
        **STEP_COLUMNS,
        **({"Attempt At Step": pl.col("attempt")} if has_attempt_column else {}),
        Time="time",
        Outcome="outcome",
        first_skill=parts.get(0),
        second_skill=parts.get(1, null_on_oob=True),
    )
    path = write_log(format_csv(table, [*table.columns[:-2], "KC (Default)", "KC (Default)"], delimiter="\t"))
    for log in (parse_log(path), parse_log(path, make_context(path))):
        assert log.answers.drop("time").rows() == EXPECTED_STEPS
        assert log.dropped == {"not_an_attempt": 3, "not_a_first_attempt": retries.height}


def test_assistments():
    ids = {"user_id": "student", "problem_id": "question", "assistment_id": "question"}
    ids["overlap_time"] = pl.col("order") * 7 % 11
    partial_credit = pl.when(pl.col("correct") == 1).then(1.0).otherwise(pl.col("order") % 2 / 2).alias("correct")
    rows, shuffled = explode_skills(LOG).sort("skills"), LOG.sample(fraction=1, shuffle=True, seed=0)
    tables = [
        rows.select("correct", **ids, order_id="order", skill_id="skills", skill_name=pl.lit("")),
        shuffled.select("correct", **ids, order_id="order", skill_id=join_skills("_")),
        shuffled.select(
            partial_credit,
            **ids,
            problem_log_id="order",
            start_time=pl.col("time").str.head(10),
            skill_id=join_skills("_"),
        ),
        shuffled.select(
            "correct", ITEST_id="student", problemId="question", skill="skills", startTime=2**30, action_num="order"
        ),
    ]
    assert [read_answers(table) == EXPECTED.rows() for table in tables] == [True] * 4
    table = shuffled.select(partial_credit, user_id="student", log_id="order", sequence_id="skills")
    assert read_answers(table) == blank_columns("question")


def test_riiid_lectures_are_skipped():
    table = LOG.select(
        timestamp=pl.col("order") * 997,
        user_id="student",
        content_id="question",
        content_type_id=0,
        answered_correctly="correct",
    )
    lectures = table.head(5).with_columns(content_type_id=1, answered_correctly=-1)
    log = parse_log(pl.concat([lectures, table], how="vertical_relaxed"))
    assert (log.answers.drop("time").rows(), log.dropped) == (blank_columns("skills"), {"lecture": 5})


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("30\r\n{question},\r\n{correct},\r\n", EXPECTED.with_columns(question=None, skills="question").rows()),
        ("7,{student}\n{question}\n{underscores}\n{correct}\n", EXPECTED.rows()),
        ("{student},30\n{question}\n{underscores}\n{correct}\nNA\nNA\n", EXPECTED.rows()),
    ],
    ids=["three lines", "four lines", "six lines"],
)
def test_sequence_files(template, expected, write_log):
    students = SEQUENCES.with_columns(underscores=join_skills("_")).to_dicts()
    text = "".join(template.format(**student) for student in students)
    assert read_answers(write_log(text)) == expected
    with pytest.raises(KnowtraceError, match="truncated or malformed"):
        parse_log(write_log(text[: len(text) * 9 // 10]))


def test_pykt_sequences_with_padding_and_repeats(write_log):
    rows = explode_skills(LOG).with_columns(is_repeat=(~pl.col("order").is_first_distinct()).cast(pl.Int8), mask=1)
    columns = {"questions": "question", "concepts": "skills", "responses": "correct", "selectmasks": "mask"}
    table = rows.group_by(
        pl.int_range(pl.len()).over("student").alias("fold") // 16, uid="student", maintain_order=True
    ).agg(
        (pl.col(source).cast(pl.String).str.join(",") + ",-1,-1").alias(name)
        for name, source in (columns | {"is_repeat": "is_repeat"}).items()
    )
    assert read_answers(write_log(format_csv(table))) == EXPECTED.rows()


def test_a_wide_matrix():
    table = pl.DataFrame({"user_id": ["a", "b"], "Name": ["A", "B"], "Q1": [1, None], "Q2": [0, 1], "Total Score": 1})
    expected = [("a", "Q1", None, 1), ("a", "Q2", None, 0), ("b", "Q2", None, 1)]
    wide = get_advice(table, "its own column")[0]
    assert read_answers(table, **wide) == read_answers(table, **wide, columns={"question": "Q*"}) == expected
    assert parse_log(table, make_context(table, **wide)).table["question"].to_list() == ["Q1", "Q2"] * 2
    without, _ = get_advice(table.with_columns(female=1), "'female' may or may not be questions", **wide)
    assert read_answers(table.with_columns(female=1), **wide, **without) == expected


def test_moodle_grades(write_log):
    path = write_log(
        "Surname,First name,Email address,State,Started on,Time taken,Grade/3.00,Q. 1 /1.00,Q. 2 /2.00\n"
        "Lee,Sam,a@example.org,Finished,16 February 2026  9:05 AM,2 mins,2.00,0.00,2.00\n"
        "Lee,Sam,b@example.org,Finished,16 February 2026  9:06 AM,3 mins,1.00,-,1.00\n"
        "Overall average,,,,,,1.50,0.00,1.50\n"
    )
    (options,) = get_advice(path, "partial credit")
    assert [(row[0][0], row[1], row[3]) for row in read_answers(path, **options)] == [
        ("a", "Q. 1", 0),
        ("a", "Q. 2", 1),
        ("b", "Q. 2", 0),
    ]


def test_xapi_statements(write_log):
    statements = [
        {
            "actor": {"account": {"name": student}},
            "verb": {"id": f"urn:x:{verb}"},
            "object": {"id": question},
            "result": {"success": bool(correct)},
            "timestamp": time,
        }
        for student, question, _, correct, time, _ in LOG.rows()
        for verb in ("answered", "passed")
    ]
    for text, name in (
        ("\n".join(map(json.dumps, statements)), "a.jsonl"),
        (json.dumps({"statements": statements}), "a.json"),
    ):
        assert read_answers(write_log(text, name)) == blank_columns("skills")
