"""DataShop's student-step export of Statics2011. An item is both the question and the skill.

`Step Duration` is not read: it includes later retries, and steps that are submitted together share it.
"""

import polars as pl

from knowtrace.data.readers.delimited import INTEGER, TEXT, TIME, make_pattern_type, read_table
from knowtrace.data.readers.raw import RawLog, ReadRequest

COLUMNS = {
    "Row": INTEGER,
    "Anon Student Id": TEXT,
    "Problem Name": TEXT,
    "Step Name": TEXT.allow_missing(),
    "First Transaction Time": TIME.allow_missing(),
    "First Attempt": make_pattern_type("(?i)correct|incorrect|hint", "correct, incorrect or hint").allow_missing(),
}


def read_answers(request: ReadRequest) -> RawLog:
    log = RawLog(read_table(request.paths[0], COLUMNS))
    attempt = pl.col("First Attempt").str.to_lowercase()
    log.drop_rows(attempt.is_null(), "no_answer")
    log.drop_rows(attempt == "hint", "hint")
    log.drop_rows(pl.col("Step Name").is_null(), "no_skill")
    log.drop_rows(pl.col("First Transaction Time").is_null(), "no_time")
    item = pl.concat_str("Problem Name", "Step Name", separator=" / ")
    # Times are to the minute, so most tie. `Row` is the export's own order.
    log.rows = log.rows.sort("First Transaction Time", "Row", maintain_order=True).select(
        student="Anon Student Id",
        question=item,
        skills=pl.concat_list(item),
        correct=(attempt == "correct").cast(pl.Float64),
        time="First Transaction Time",
    )
    return log
