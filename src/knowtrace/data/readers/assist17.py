"""The ASSISTments 2017 release. Its other columns describe the person or the future, and are never read."""

import polars as pl

from knowtrace.data.readers.delimited import DURATION, ID, INTEGER, SCORE, TEXT, read_table, select_duration
from knowtrace.data.readers.raw import RawLog, ReadRequest

COLUMNS = {
    "studentId": ID,
    "action_num": INTEGER,
    "problemId": ID,
    "skill": TEXT.allow_missing(),
    "startTime": INTEGER,
    "correct": SCORE,
    "timeTaken": DURATION,
}


def read_answers(request: ReadRequest) -> RawLog:
    log = RawLog(read_table(request.paths[0], COLUMNS, aliases={"ITEST_id": "studentId"}), time_marks="start")
    log.drop_rows(pl.col("skill").is_null(), "no_skill")
    log.rows = log.rows.sort("startTime", "action_num", maintain_order=True).select(
        "correct",
        *select_duration(log.rows, "timeTaken", 1),
        student="studentId",
        question="problemId",
        skills=pl.concat_list("skill"),
        time=pl.from_epoch("startTime", time_unit="s"),
    )
    return log
