"""The three releases of the ASSISTments 2009 skill-builder data, which clean to one table. They have no times."""

from pathlib import Path

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.readers.delimited import (
    DURATION,
    ID,
    INTEGER,
    SCORE,
    TEXT,
    make_pattern_type,
    read_table,
    select_duration,
)
from knowtrace.data.readers.raw import RawLog, ReadRequest

COLUMNS = {
    "order_id": INTEGER,
    "user_id": ID,
    "problem_id": ID,
    "correct": SCORE,
    "skill_id": make_pattern_type(r"\d+(_\d+)*|\d+\.0", "a skill id, or several joined by _").allow_missing(),
    "skill_name": TEXT.allow_missing(),
    "ms_first_response": DURATION,
}


def read_answers(request: ReadRequest) -> RawLog:
    """Scaffolding questions are kept, because the GIKT paper's counts include them."""
    return _merge_skill_rows(RawLog(read_table(request.paths[0], COLUMNS)), request.paths[0])


def read_named_skills(request: ReadRequest) -> RawLog:
    """The AKT paper's form, which has only the skills that have a name."""
    log = RawLog(read_table(request.paths[0], COLUMNS))
    log.drop_rows(pl.col("skill_id").is_not_null() & pl.col("skill_name").is_null(), "unnamed_skill")
    return _merge_skill_rows(log, request.paths[0])


def _merge_skill_rows(log: RawLog, path: Path) -> RawLog:
    log.drop_rows(pl.col("skill_id").is_null(), "no_skill")
    log.rows = log.rows.with_columns(pl.col("skill_id").str.strip_suffix(".0"))
    named_skills = log.rows.select("skill_id", "skill_name").drop_nulls().unique().sort(pl.all())
    log.skill_names = dict(named_skills.iter_rows())

    answer_columns = ["user_id", "problem_id", "correct"]
    if "ms_first_response" in log.rows:  # so that the result does not depend on which duplicate is kept
        log.rows = log.rows.with_columns(pl.col("ms_first_response").max().over("order_id"))
        answer_columns.append("ms_first_response")
    log.replace_rows(log.rows.unique(["order_id", "skill_id", *answer_columns]), "duplicate")
    answers = log.rows.group_by("order_id", *answer_columns).agg(pl.col("skill_id").str.join("_")).sort("order_id")
    if (conflicts := answers.filter(pl.col("order_id").is_duplicated())).height:
        raise KnowtraceError(
            f"{path}: the rows of order_id {conflicts['order_id'][0]} disagree on the student, question or answer"
        )
    log.replace_rows(
        answers.select(
            "correct",
            *select_duration(answers, "ms_first_response", 1000),
            student="user_id",
            question="problem_id",
            skills=pl.col("skill_id").str.split("_"),
        ),
        "same_answer_under_another_skill",
    )
    return log
