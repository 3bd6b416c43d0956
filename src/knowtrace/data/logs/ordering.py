"""The order of a log's rows: by student, then by time, then as the file has them."""

import logging

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.values import find_distinct

MAX_NEGLIGIBLE_SHARE = 0.02

logger = logging.getLogger(__name__)


def sort_rows(rows: pl.DataFrame, row_order: str | None, default_order: str | None, origin: object) -> pl.DataFrame:
    """Adds `student_code`. `default_order` is the training log's, and applies unless the times contradict it."""
    students = pl.Enum(find_distinct(rows["student"]).sort())
    rows = rows.with_columns(student_code=pl.col("student").cast(students).to_physical())
    if row_order == "newest-first":
        return _sort_stably(rows.reverse())
    rows = _sort_stably(rows)
    if row_order or not rows["time"].count():
        return _sort_stably(rows.reverse()) if (row_order or default_order) == "newest-first" else rows

    def is_repeated(name: str) -> pl.Expr:
        return pl.col(name) == pl.col(name).shift()

    is_tie = (is_repeated("student_code") & is_repeated("time")).fill_null(False)
    is_same_item = pl.coalesce(is_repeated("question"), is_repeated("skills"), False)
    tie_count = rows.select((is_tie & ~is_same_item).sum()).item()
    if not default_order and tie_count <= MAX_NEGLIGIBLE_SHARE * rows.height:
        return rows
    is_forward = (pl.col("row") > pl.col("row").shift()).filter(is_repeated("student_code"))
    moments = rows.select("student_code", "row", "time").filter(~is_tie).drop_nulls("time")
    forward_count, backward_count = moments.select(forward=is_forward.sum(), backward=(~is_forward).sum()).row(0)
    if forward_count > MAX_NEGLIGIBLE_SHARE * backward_count:
        return rows
    if default_order == "newest-first":
        return _sort_stably(rows.reverse())
    if default_order:
        return rows
    ties = f"the order of rows with one student and time is ambiguous ({tie_count:,} rows)"
    if backward_count:
        # A descending sort may have reversed the ties or kept them.
        raise KnowtraceError(
            f"{origin} lists the newest times first, and {ties}.\nIf they too are newest first, add "
            "--row-order newest-first\nIf not, add --row-order oldest-first"
        )
    logger.warning("%s: %s. The file's order is used; to reverse it, add --row-order newest-first", origin, ties)
    return rows


def _sort_stably(rows: pl.DataFrame) -> pl.DataFrame:
    """Two sorts of numbers are much faster than one sort on both keys."""
    by_time = rows.select("student_code", "time").with_row_index().sort("time", maintain_order=True, nulls_last=True)
    return rows[by_time.sort("student_code", maintain_order=True)["index"]]
