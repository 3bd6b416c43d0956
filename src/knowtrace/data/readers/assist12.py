"""The ASSISTments 2012 release: one 3 GB CSV in a zip, with a quoted multi-line field."""

import polars as pl

from knowtrace.data.readers.delimited import (
    DURATION,
    ID,
    INTEGER,
    SCORE,
    TEXT,
    TIME,
    read_zipped_table,
    select_duration,
)
from knowtrace.data.readers.raw import RawLog, ReadRequest

COLUMNS = {
    "problem_log_id": INTEGER,
    "user_id": ID,
    "problem_id": ID,
    "skill_id": ID.allow_missing(),
    "skill": TEXT.allow_missing(),
    "start_time": TIME,
    "correct": SCORE,
    "ms_first_response": DURATION,
}


def read_answers(request: ReadRequest) -> RawLog:
    log = RawLog(read_zipped_table(request.paths[0], ".csv", COLUMNS), time_marks="start")
    log.drop_rows(pl.col("skill_id").is_null(), "no_skill")
    log.skill_names = dict(log.rows.select("skill_id", "skill").drop_nulls().unique().sort(pl.all()).iter_rows())
    log.rows = log.rows.sort("start_time", "problem_log_id", maintain_order=True).select(
        "correct",
        *select_duration(log.rows, "ms_first_response", 1000),
        student="user_id",
        question="problem_id",
        skills=pl.concat_list("skill_id"),
        time="start_time",
    )
    return log
