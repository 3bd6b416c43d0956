"""Parsing of the time spent on each answer."""

import polars as pl

from knowtrace.config.params import TimeUnit
from knowtrace.data.logs.numbers import parse_numbers
from knowtrace.data.logs.time_columns import split_words
from knowtrace.data.logs.times import EXCEL_DAY_ZERO, MICROSECONDS_PER_UNIT
from knowtrace.data.logs.values import normalize_characters, raise_on_invalid_rows, to_text

UNIT_WORDS: dict[str, TimeUnit] = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("min", "mins", "minutes"), "min"),
}
NUMBER = r"\d+(?:\.\d+)?"
# Each pattern captures hours, minutes and seconds.
CLOCK = rf"^(?:(\d+):)?(\d+):({NUMBER})$"
ISO_8601 = rf"^PT(?:({NUMBER})H)?(?:({NUMBER})M)?(?:({NUMBER})S)?$"
MAX_EXCESS_REPEAT_SHARE = 0.15


def infer_duration_unit(column_name: str) -> TimeUnit:
    """The unit that a word of `column_name` states, or else seconds."""
    return next((UNIT_WORDS[word] for word in split_words(column_name) if word in UNIT_WORDS), "s")


def parse_durations(column: pl.Series, unit: TimeUnit, origin: object) -> pl.Series:
    """Seconds, from numbers in `unit`, `1:05`, `00:01:05` or `PT1M5S`. A missing or negative duration is null."""
    if column.dtype == pl.Duration:
        seconds = column.dt.total_microseconds() / 10**6
    elif column.dtype.is_numeric():
        seconds = column.cast(pl.Float64) * (MICROSECONDS_PER_UNIT[unit] / 10**6)
    else:
        column = column if column.dtype == pl.String else to_text(column, origin)
        rows = column.arg_unique()  # a log repeats its durations, so each is parsed once
        distinct_cells = column.gather(rows)
        distinct_seconds = _parse_text(distinct_cells, rows, unit, origin)
        seconds = column.replace_strict(distinct_cells, distinct_seconds, return_dtype=pl.Float64)
    return seconds.set(~seconds.is_between(0, 10**12).fill_null(True), None)


def _parse_text(column: pl.Series, rows: pl.Series, unit: TimeUnit, origin: object) -> pl.Series:
    text = normalize_characters(to_text(column, origin)).replace(["-", "."], None)
    if (is_number := ~text.str.contains(r"[^\d\s.,'eE+-]")).all():
        return parse_numbers(text, column, origin, rows).cast(pl.Float64) * (MICROSECONDS_PER_UNIT[unit] / 10**6)
    text = text.str.replace(EXCEL_DAY_ZERO, "")
    pattern = ISO_8601 if text.str.starts_with("PT").any() else CLOCK
    if not (is_match := text.str.contains(pattern)).any():  # then the invalid value is the one that is not a number
        is_match = is_number
    cause = "which is not a duration such as 12.5, 0:01:05 or PT1M5S. To leave the column out, add --columns duration="
    raise_on_invalid_rows(column, ~is_match, origin, cause, rows)
    hours, minutes, seconds = text.str.extract_groups(pattern).struct.unnest().cast(pl.Float64).fill_null(0)
    return (3600 * hours + 60 * minutes + seconds).set(text.is_null(), None)


def are_durations_shared(answers: pl.DataFrame) -> bool:
    """Whether consecutive answers have equal durations far more often than by chance, as under a quiz's total.

    Such a duration includes the time spent on later answers, which correlates with their correctness.
    """
    answers = answers.select("student", "duration").filter(pl.col("duration") > 0)
    is_repeat = (pl.col("duration") == pl.col("duration").shift()).filter(
        pl.col("student") == pl.col("student").shift()
    )
    chance = (pl.col("duration").unique_counts() / pl.len()).pow(2).sum()
    return bool(answers.select(is_repeat.mean() - chance > MAX_EXCESS_REPEAT_SHARE).item())
