"""Parsing of times: numbers, or dates in any common spelling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import polars as pl

from knowtrace.config.params import DateOrder, TimeUnit
from knowtrace.data.logs.numbers import parse_numbers
from knowtrace.data.logs.values import is_scalar_or_list, raise_on_invalid_rows, to_text

TimeType = Literal["datetime", "date", "clock", "number"]

ISO_FORMATS = [*(f"%Y-%m-%d{gap}%H:%M:%S{end}" for gap in " T" for end in ("", "Z", "%.f", "%.f%#z")), "%F"]
# These apply after `_normalize_dates`, which writes every separator in a date as a space.
UNAMBIGUOUS_DATES = ["%Y %m %d", "%Y%m%d", "%d %B %y", "%B %d %y", "%d %B %Y", "%B %d %Y", "%Y %B %d"]
NUMERIC_DATES: dict[DateOrder, list[str]] = {
    "dmy": ["%d %m %y", "%d %m %Y"],
    "mdy": ["%m %d %y", "%m %d %Y"],
    "ymd": ["%y %m %d"],
}
CLOCKS = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", ""]
NUMERIC_DATE = r"^\d{1,2} \d{1,2} \d{2,4}\b"
EXCEL_DAY_ZERO = r"^1899-12-3[01][ T]"  # the date of a cell that holds only a time of day
UTC_OFFSET = r"\s*(?:UTC|GMT)?\s*([+-])(\d{1,2}):?(\d\d)?$"
ZONE_OFFSETS = {
    **dict.fromkeys(["Z", "UTC", "GMT"], "+0"),
    **{"BST": "+1", "CET": "+1", "CEST": "+2", "EET": "+2", "EEST": "+3", "JST": "+9", "AEST": "+10", "AEDT": "+11"},
    **{"EDT": "-4", "EST": "-5", "CDT": "-5", "CST": "-6", "MDT": "-6", "MST": "-7", "PDT": "-7", "PST": "-8"},
}
EPOCH_SECONDS = (946_684_800, 4_102_444_800)  # the years 2000 to 2100
UNIX_UNITS: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")
MICROSECONDS_PER_UNIT: dict[TimeUnit, float] = {
    **{"ns": 1e-3, "us": 1, "ms": 10**3, "s": 10**6},
    **{"min": 60 * 10**6, "h": 3600 * 10**6, "d": 86_400 * 10**6},
}
COUNTER_NAME = re.compile(r"(?i)(id|num|number|order|index|seq|sequence)$")
SAMPLE_SIZE = 200


@dataclass(frozen=True)
class Times:
    values: pl.Series  # Datetime or numbers, which order the rows
    date_order: DateOrder | None = None
    instants: pl.Series | None = None  # Datetime("us") in UTC, unless the unit or the date is unknown


def get_ticks_per_second(times: pl.Series) -> int | None:
    """For dates and Unix times. The unit of other numbers is unknown."""
    if isinstance(times.dtype, pl.Datetime):
        return {"ms": 10**3, "us": 10**6, "ns": 10**9}[times.dtype.time_unit]
    if not times.dtype.is_numeric() or not times.count():
        return None
    values = times.drop_nulls()
    sample = values.gather_every(len(values) // SAMPLE_SIZE + 1).cast(pl.Float64)
    for ticks_per_second in (1, 10**3, 10**6, 10**9):
        if (sample / ticks_per_second).is_between(*EPOCH_SECONDS).sum() >= 0.9 * len(sample):
            return ticks_per_second
    return None


def classify_times(column: pl.Series) -> TimeType | None:
    """From a sample of the values. Unix times count as `datetime`."""
    if not is_scalar_or_list(column.dtype) or column.dtype.is_nested():
        return None
    sample = column.drop_nulls()
    sample = to_text(sample.gather_every(len(sample) // SAMPLE_SIZE + 1), "the log").drop_nulls()
    if sample.is_empty():
        return None

    def is_majority(is_match: pl.Series) -> bool:
        return 2 * is_match.sum() >= len(sample)

    if is_majority(sample.str.contains(rf"{EXCEL_DAY_ZERO}|^\d{{1,2}}:\d\d")):
        return "clock"
    if is_majority(sample.str.contains(r"^[+-]?[\d.,' ]+([eE][+-]?\d+)?$") & ~sample.str.contains(r"^\d+\.\d\d?\.")):
        numbers = sample.str.replace(",", ".").cast(pl.Float64, strict=False)
        if (compact_dates := _expand_compact_dates(sample.cast(pl.Int64, strict=False), None)) is None:
            return "datetime" if get_ticks_per_second(numbers) else "number"
        sample = compact_dates
    if not is_majority(sample.str.contains(r"\d\d")):
        return None
    if (parsed := _parse_formats(sample, ISO_FORMATS)).has_nulls():
        parsed = pl.select(
            pl.coalesce(_parse_spelled_dates(_normalize_dates(sample), ["dmy", "mdy"]).values())
        ).to_series()
    if not is_majority(parsed.is_not_null()):
        return None
    return "date" if parsed.dt.time().drop_nulls().to_physical().max() == 0 else "datetime"


def parse_times(
    columns: Sequence[pl.Series],
    origin: object,
    date_order: DateOrder | None,
    default_order: DateOrder | None,
    unit: TimeUnit | None = None,
) -> Times:
    """A second column is the time of day, or else orders the rows that tie in the first.

    `default_order` applies only where the dates fit more than one order. `unit` is that of the first column,
    if it holds numbers.
    """
    columns = sorted(columns, key=lambda column: classify_times(column) == "clock") if len(columns) > 1 else columns
    times = _parse_column(columns[0], origin, date_order, default_order, unit)
    values = times.values
    is_real = unit or not (values.dtype.is_numeric() and COUNTER_NAME.search(columns[0].name))
    instants = convert_to_instants(values) if is_real and classify_times(columns[0]) != "clock" else None
    for column in columns[1:]:
        detail = _parse_column(column, origin, date_order, default_order).values
        if classify_times(column) == "clock" and values.dtype == pl.Datetime:
            values = values.dt.cast_time_unit("us").dt.truncate("1d") + detail.to_physical().fill_null(0).cast(
                pl.Duration("us")
            )
            instants = None if instants is None else convert_to_instants(values)
            continue
        if ticks_per_second := get_ticks_per_second(values) if values.dtype.is_numeric() else None:
            values = (values * (10**6 / ticks_per_second)).cast(pl.Int64).cast(pl.Datetime("us"))
        keys = pl.DataFrame({"first": values, "second": detail})
        if values.dtype == pl.Datetime:
            rank = keys.select(pl.col("second").rank("dense").over("first").fill_null(0)).to_series()
            values = values.dt.cast_time_unit("us") + (rank.cast(pl.Int64) - 1).cast(pl.Duration("us"))
        else:
            values = keys.select(pl.when(values.is_not_null()).then(pl.struct(pl.all()).rank("dense"))).to_series()
    return Times(values, times.date_order, instants)


def convert_to_instants(times: pl.Series) -> pl.Series | None:
    ticks_per_second = get_ticks_per_second(times)
    if not ticks_per_second or not times.count():
        return None
    return _scale_to_datetimes(times.to_physical(), 10**6 / ticks_per_second)


def _scale_to_datetimes(numbers: pl.Series, microseconds_per_unit: float) -> pl.Series:
    """A value beyond the range of dates becomes null. Fractions of minutes or days are rounded to milliseconds."""
    step = 1000 if microseconds_per_unit > 10**6 else 1
    microseconds = (numbers.cast(pl.Float64) * (microseconds_per_unit / step)).round() * step
    return microseconds.set(~(microseconds.abs() < 2e17), None).cast(pl.Int64).cast(pl.Datetime("us"))


def _parse_column(
    column: pl.Series,
    origin: object,
    date_order: DateOrder | None,
    default_order: DateOrder | None,
    unit: TimeUnit | None = None,
) -> Times:
    if column.dtype in (pl.Date, pl.Datetime):
        return Times(column.cast(pl.Datetime("us")) if column.dtype == pl.Date else column)
    if column.dtype == pl.Duration:
        return Times(column.dt.total_microseconds().cast(pl.Datetime("us")))
    text: pl.Series | None
    numbers: pl.Series | None
    if column.dtype.is_numeric():
        numbers = column.fill_nan(None) if column.dtype.is_float() else column
    else:
        text = to_text(column, origin)
        time_type = classify_times(text.drop_nulls().head(1))
        if time_type == "clock":
            text = "1970-01-01 " + text.str.replace(EXCEL_DAY_ZERO, "")
        is_number = time_type == "number" or not text.drop_nulls().head(1).str.contains(r"[^\d.,eE+]|\..*\.").any()
        numbers = parse_numbers(text, column, origin) if is_number else None
        if numbers is not None and numbers.dtype.is_float():
            cause = "which a spreadsheet has rounded, so the order is lost. Export the column as text"
            raise_on_invalid_rows(column, text.str.contains(r"^\d([.,]\d{1,6})?E\+\d+$"), origin, cause)
    if numbers is not None and unit:
        values = _scale_to_datetimes(numbers, MICROSECONDS_PER_UNIT[unit])
        cause = f"which is out of range for --time-unit {unit}"
        raise_on_invalid_rows(column, values.is_null() & numbers.is_not_null(), origin, cause)
        return Times(values)
    if numbers is not None and (text := _expand_compact_dates(numbers, date_order)) is None:
        return Times(numbers)
    assert text is not None
    times = Times(_parse_formats(text, ISO_FORMATS))  # the usual case, and much faster
    if times.values.null_count() > text.null_count() or text.head(SAMPLE_SIZE).str.contains(r"^\d\d?-").any():
        times = _resolve_date_order(_normalize_dates(text), column, origin, date_order, default_order)
    cause = "which is not a time. Write it as 2026-03-04 17:35, or keep to the file's order: --columns time="
    raise_on_invalid_rows(column, times.values.is_null() & text.is_not_null(), origin, cause)
    return times


def _expand_compact_dates(numbers: pl.Series, date_order: DateOrder | None) -> pl.Series | None:
    """Text for numbers that are all dates, such as 28032026 or 20260328173510. A leading zero may be lost."""
    if not numbers.dtype.is_integer() or not numbers.count() or re.search(r"(?i)(id|num)$", numbers.name):
        return None
    width = len(str(numbers.max()))
    width += width % 2
    # A few six-digit numbers may be valid dates by chance.
    if width not in (6, 8, 12, 14) or (width == 6 and not date_order and numbers.head(1000).n_unique() < 3):
        return None
    day, year = r"(0[1-9]|[12]\d|3[01])", r"(199\d|20[0-4]\d)" if width > 6 else r"([0-4]\d)"
    month, clock = r"(0[1-9]|1[0-2])", r"([01]\d|2[0-3])([0-5]\d)([0-5]\d)?" if width > 8 else ""
    replacement = "$1-$2-$3" + {12: " $4:$5", 14: " $4:$5:$6"}.get(width, "")
    orders = [(day, month, year), (month, day, year)]
    if width > 6 or date_order == "ymd":  # as numbers, six digits with the year first are already in order
        orders.insert(0, (year, month, day))
    for parts in orders:
        pattern = f"^{''.join(parts)}{clock}$"
        if all(x.cast(pl.String).str.zfill(width).str.contains(pattern).all() for x in (numbers.head(100), numbers)):
            return numbers.cast(pl.String).str.zfill(width).str.replace(pattern, replacement)
    return None


def _normalize_dates(text: pl.Series) -> pl.Series:
    replacements = [
        (r"\s+", " "),
        (r"(?i)^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? | \([a-z ]+\)$", ""),
        (r"(?i)\bSept\b", "Sep"),
        (r"^(\d+)年(\d+)月(\d+)日", "$1-$2-$3"),
        (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6"),
        (r"^([A-Za-z]+ \d+) (\d+:[\d:]+(?: [A-Z]+)?) (\d{4})$", "$1 $3 $2"),
        (r"^(\w+?)(?:st|nd|rd|th)?[-/. ]+(\w+?)(?:st|nd|rd|th)?[-/., ]+(\d+)(?:T|[, ]+(?:at )?|$)", "$1 $2 $3 "),
        (r" (\d\d?)\.(\d\d)\.(\d\d)\b", " $1:$2:$3"),
        (r"(:\d\d),(\d)", "$1.$2"),
        (r"(?i)(\d) ?([ap])\.?m\b\.?", "$1 ${2}m"),
    ]
    for pattern, replacement in replacements:
        text = text.str.replace_all(pattern, replacement)
    return text.str.strip_chars()


def _parse_spelled_dates(text: pl.Series, orders: Sequence[DateOrder]) -> dict[DateOrder, pl.Series]:
    """The times in UTC, under each order of day, month and year."""
    zone = text.str.extract(r"[\d ]([A-Z]{1,4})$").replace_strict(ZONE_OFFSETS, default=None, return_dtype=pl.String)
    text = (text.str.replace(r" ?[A-Z]+$", "") + zone).fill_null(text)
    sign, hours, minutes = text.str.extract_groups(UTC_OFFSET).struct.unnest()
    offset = (sign + hours).cast(pl.Int64) * 60 + (sign + minutes).cast(pl.Int64).fill_null(0)
    offset = (offset.fill_null(0) * 60 * 10**6).cast(pl.Duration("us"))
    text = text.str.replace(UTC_OFFSET, "")

    def parse_dates(subset: pl.Series, dates: Sequence[str]) -> pl.Series:
        return _parse_formats(subset, [date + clock for date, clock in product(dates, CLOCKS)])

    is_numeric = text.str.contains(NUMERIC_DATE).fill_null(False)
    unambiguous = parse_dates(text.set(is_numeric, None), UNAMBIGUOUS_DATES)
    numeric_text = text.set(~is_numeric, None)
    return {order: unambiguous.fill_null(parse_dates(numeric_text, NUMERIC_DATES[order])) - offset for order in orders}


def _resolve_date_order(
    text: pl.Series, column: pl.Series, origin: object, date_order: DateOrder | None, default_order: DateOrder | None
) -> Times:
    """Day and month keep one order through the file. Where two orders fit it and differ, the user must choose."""
    orders: list[DateOrder] = [date_order] if date_order else ["dmy", "mdy"]
    if not date_order and column.cast(pl.String).str.contains(r"^\d{6}$").all():
        orders.append("ymd")
    parsed = _parse_spelled_dates(text, orders)
    fewest_nulls = min(values.null_count() for values in parsed.values())
    best, *tied_orders = (order for order in orders if parsed[order].null_count() == fewest_nulls)
    if default_order in tied_orders or default_order == best:
        return Times(parsed[default_order], default_order)
    cause = f"whose day and month could be either way. Add {' or '.join(f'--dates {x}' for x in (best, *tied_orders))}"
    for tied_order in tied_orders:
        raise_on_invalid_rows(column, parsed[tied_order] != parsed[best], origin, cause)
    return Times(parsed[best], None if tied_orders else best)


def _parse_formats(text: pl.Series, formats: list[str]) -> pl.Series:
    """Each round parses all values in the format of the first unparsed one. It stops at a value that fits none."""

    def parse_with_format(values: pl.Series, time_format: str) -> pl.Series:
        return values.str.to_datetime(time_format, time_unit="us", strict=False, cache=False).dt.replace_time_zone(None)

    times = pl.Series(text.name, dtype=pl.Datetime("us")).extend_constant(None, len(text))
    while len(unparsed := (times.is_null() & text.is_not_null()).arg_true()):
        time_format = next(
            (
                time_format
                for time_format in formats
                if not parse_with_format(text.gather(unparsed[:1]), time_format).has_nulls()
            ),
            None,
        )
        if time_format is None:
            break
        times = times.scatter(unparsed, parse_with_format(text.gather(unparsed), time_format))
        formats = [other for other in formats if other != time_format]
    return times
