"""Named columns of a delimited file, read as text and then converted under explicit rules."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.archives import extract_file
from knowtrace.data.csv_reader import find_header, read_rows, strip_repeat_suffix
from knowtrace.data.text import WESTERN_ENCODINGS, detect_encoding, transcode_to_utf8, wrap_parse_errors


@dataclass(frozen=True)
class ColumnType:
    """How a column's text becomes a value. `convert` gives null for text that it cannot read."""

    description: str
    convert: Callable[[pl.Expr], pl.Expr]
    is_required: bool = True  # in every row
    may_be_absent: bool = False  # from the header

    def allow_missing(self) -> ColumnType:
        """The same type, for a column that may have missing values."""
        return replace(self, is_required=False)


def _parse_time(text: pl.Expr) -> pl.Expr:
    text = text.str.replace_all("/", "-", literal=True)
    formats = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")
    return pl.coalesce(text.str.to_datetime(time_format, time_unit="ms", strict=False) for time_format in formats)


def _parse_number(text: pl.Expr, minimum: float, maximum: float) -> pl.Expr:
    number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(number.is_between(minimum, maximum)).then(number)


def make_pattern_type(pattern: str, description: str) -> ColumnType:
    """Text that matches the regular expression `pattern` in full."""
    return ColumnType(description, lambda text: pl.when(text.str.contains(f"^(?:{pattern})$")).then(text))


TEXT = ColumnType("text", lambda text: text)
INTEGER = ColumnType("a whole number", lambda text: text.str.strip_suffix(".0").cast(pl.Int64, strict=False))
ID = ColumnType("a whole number", lambda text: INTEGER.convert(text).cast(pl.String))
SCORE = ColumnType("a number from 0 to 1", lambda text: _parse_number(text, 0, 1))
DURATION = ColumnType("a number", lambda text: _parse_number(text, -1e15, 1e15), is_required=False, may_be_absent=True)
TIME = ColumnType("a time with the year first, such as 2011-09-21 17:35", _parse_time)

MISSING = ["", "NA", "."]


def read_table(path: Path, columns: Mapping[str, ColumnType], aliases: Mapping[str, str] = {}) -> pl.DataFrame:
    """`read_columns`, for a file in Unicode or Latin-1."""
    return read_columns(path, path, detect_encoding(path, path, WESTERN_ENCODINGS), columns, aliases)


def read_zipped_table(path: Path, member_suffix: str, columns: Mapping[str, ColumnType]) -> pl.DataFrame:
    """`read_columns`, for the archive's one UTF-8 member whose name ends with `member_suffix`."""
    with extract_file(path, lambda names: [name for name in names if name.endswith(member_suffix)]) as extracted_path:
        return read_columns(extracted_path, path, "utf-8", columns)


def read_columns(
    path: Path, origin: object, encoding: str, columns: Mapping[str, ColumnType], aliases: Mapping[str, str] = {}
) -> pl.DataFrame:
    """`aliases` maps other spellings to the names in `columns`. Case is ignored."""
    names_by_spelling = {name.lower(): name for name in columns}
    names_by_spelling |= {alias.lower(): name for alias, name in aliases.items()}

    def find_name(cell: str) -> str | None:
        return names_by_spelling.get(strip_repeat_suffix(cell.strip()).lower())

    with wrap_parse_errors(origin), transcode_to_utf8(path, encoding) as utf8_path:
        header = find_header(utf8_path, origin, lambda cells: sum(bool(find_name(cell)) for cell in cells))
        renames = {cell: name for cell in header.names if (name := find_name(cell))}
        counts = Counter(renames.values())
        columns = {name: x for name, x in columns.items() if counts[name] or not x.may_be_absent}
        if missing := [name for name in columns if not counts[name]]:
            raise KnowtraceError(f"{origin} lacks the column {', '.join(missing)}; it has {header.names}")
        if repeated := [name for name in columns if counts[name] > 1]:
            raise KnowtraceError(f"{origin} has the column {', '.join(repeated)} more than once")
        return convert_columns(read_rows(utf8_path, origin, header, list(renames)).rename(renames), columns, origin)


def select_duration(rows: pl.DataFrame, name: str, units_per_second: int) -> list[pl.Expr]:
    """The `duration` of a `RawLog`, from the column `name` of `rows`. The list is empty if that is absent."""
    return [(pl.col(name) / units_per_second).alias("duration")] if name in rows else []


def convert_columns(text: pl.DataFrame, columns: Mapping[str, ColumnType], origin: object) -> pl.DataFrame:
    """Convert the `columns` of `text`, skipping blank rows. An invalid value raises, with `origin` and its row."""
    stripped_columns = [pl.col(name).str.strip_chars() for name in columns]
    text = text.select(pl.when(~column.is_in(MISSING)).then(column) for column in stripped_columns)
    is_blank = text.select(pl.all_horizontal(pl.all().is_null())).to_series()
    values = text.select(column_type.convert(pl.col(name)).alias(name) for name, column_type in columns.items())
    for name, column_type in columns.items():
        is_invalid = values[name].is_null() & (~is_blank if column_type.is_required else text[name].is_not_null())
        if is_invalid.any():
            row = is_invalid.arg_true()[0]
            cell = text[name][row]
            cause = "is missing" if cell is None else f"is {cell!r}, not {column_type.description}"
            raise KnowtraceError(f"{origin}, data row {row + 1}: {name} {cause}")
    return values.filter(~is_blank)
