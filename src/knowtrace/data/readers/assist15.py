"""The ASSISTments 2015 release, in which a problem set stands for the skill."""

import polars as pl

from knowtrace.data.readers.delimited import ID, INTEGER, SCORE, read_table
from knowtrace.data.readers.raw import RawLog, ReadRequest

COLUMNS = {"user_id": ID, "log_id": INTEGER, "sequence_id": ID, "correct": SCORE}


def read_answers(request: ReadRequest) -> RawLog:
    rows = read_table(request.paths[0], COLUMNS).sort("log_id", "sequence_id", maintain_order=True)
    return RawLog(rows.select("correct", student="user_id", skills=pl.concat_list("sequence_id")))
