"""Parsing of numbers as spreadsheets and locales write them."""

import re

import numpy as np
import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.values import normalize_characters, raise_on_invalid_rows, to_text

BOOLEANS = {"true": "1", "false": "0"}


def parse_numbers(text: pl.Series, column: pl.Series, origin: object, rows: pl.Series | None = None) -> pl.Series:
    """Integers or floats, with any thousands and decimal marks.

    Errors quote `column`, the source of `text`, with its entry of `rows` as in `raise_on_invalid_rows`.
    """
    integers = text.cast(pl.Int64, strict=False)  # first, because nanoseconds do not fit a float
    if integers.null_count() == text.null_count():
        return integers
    text = text.str.replace_all(r"[\s']", "")
    for mark in ",.":
        escaped = re.escape(mark)
        if not text.str.contains(rf"^-?(0|[1-9]\d{{0,2}}({escaped}\d{{3}})*)([^\d{escaped}]\d+)?$").all():
            continue
        # A writer of decimals that saves 998 without a fraction would not save 1,000 or 1,250 with its zeros.
        has_mark = text.str.contains(mark, literal=True)
        if text.str.contains(rf"{escaped}\d{{3}}\D").any() or (
            not has_mark.all() and text.filter(has_mark).str.ends_with("0").any()
        ):
            text = text.str.replace_all(mark, "", literal=True)
        elif not has_mark.all() and mark == ",":
            cause = "whose comma may mark thousands or decimals. Save the column with no thousands separator"
            raise_on_invalid_rows(column, has_mark, origin, f"{cause}, or with a decimal point", rows)
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    raise_on_invalid_rows(column, numbers.is_null() & text.is_not_null(), origin, "not a number", rows)
    return numbers


def parse_feature_values(column: pl.Series, rows: pl.Series, origin: object) -> np.ndarray:
    """Finite float32 values, from numbers or booleans. `rows` has each value's row in `origin`, for errors."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column
    elif column.dtype.is_nested():
        raise KnowtraceError(f"{origin}: {column.name} holds {column.dtype}, not numbers")
    else:
        text = normalize_characters(to_text(column, origin)).str.to_lowercase().replace(BOOLEANS)
        numbers = parse_numbers(text, column, origin, rows)
    numbers = numbers.cast(pl.Float32)
    cause = "not a finite float32 number. Fill in missing values, and mark them in another column if that matters"
    raise_on_invalid_rows(column, ~numbers.is_finite().fill_null(False), origin, cause, rows)
    return numbers.to_numpy()
