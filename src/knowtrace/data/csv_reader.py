"""The one CSV reader, for users' logs and public datasets. Every value is read as text.

pyarrow parses the rows, because it rejects a short row where polars would fill it with nulls.
"""

import csv
import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.archives import CHUNK_BYTES

MAX_TITLE_LINES = 30
MAX_HEADER_BYTES = 2**20
SEPARATORS = ",\t;|"

HeaderScorer = Callable[[Sequence[str]], int]


@dataclass(frozen=True)
class Header:
    names: list[str]  # distinct: see `make_column_names`
    separator: str
    data_offset: int  # in bytes


def make_column_names(cells: Sequence[str | None]) -> list[str]:
    """A blank name becomes `column 3`, and the second column named `KC` becomes `KC [2]`."""
    names, counts = [], Counter[str]()
    for number, cell in enumerate(cells, 1):
        name = (cell or "").strip() or f"column {number}"
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} [{counts[name]}]")
    return names if len(set(names)) == len(names) else make_column_names(names)


def strip_repeat_suffix(name: str) -> str:
    return re.sub(r" \[\d+\]$", "", name)


def find_header(path: Path, origin: object, score_header: HeaderScorer) -> Header:
    """The first line, and the separator, with the highest score. `path` is a result of `transcode_to_utf8`."""
    with path.open("rb") as file:
        lines = file.read(MAX_HEADER_BYTES).splitlines(keepends=True)
    if not any(line.strip() for line in lines):
        raise KnowtraceError(f"{origin} is empty")
    candidates = [
        (index, separator, _split_line(line, separator))
        for index, line in enumerate(lines[:MAX_TITLE_LINES])
        for separator in sorted(SEPARATORS, key=lambda separator: -line.count(separator.encode()))
    ]
    index, separator, cells = max(candidates, key=lambda c: (score_header(c[2]), sum(map(bool, c[2])) > 1))
    # Some exports end every line with a separator but the header, or only the header.
    first_row = _split_line(next((line for line in lines[index + 1 :] if line.strip()), b""), separator)
    surplus_cells = cells[len(first_row) :] + first_row[len(cells) :]
    if first_row and not any(surplus_cells):
        cells = (cells + surplus_cells)[: len(first_row)]
    return Header(make_column_names(cells), separator, sum(map(len, lines[: index + 1])))


def _split_line(line: bytes, separator: str) -> list[str]:
    try:
        return next(
            csv.reader([line.decode(errors="replace").rstrip("\n")], delimiter=separator, skipinitialspace=True)
        )
    except csv.Error:  # a field over csv's size limit, so not a header
        return []


def read_rows(
    path: Path, origin: object, header: Header, columns: Sequence[str] = (), has_quoting: bool = True
) -> pl.DataFrame:
    """The rows below `header`. Given `columns`, the others are never whole in memory."""
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(" \t" + header.separator):
            return "skip"
        invalid_rows.append(row)
        return "error"

    def parse_rows(use_threads: bool, handler: Callable[[pyarrow.csv.InvalidRow], str] | None) -> pa.Table:
        with pa.OSFile(str(path)) as file:
            file.seek(header.data_offset)
            return pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(column_names=header.names, block_size=CHUNK_BYTES, use_threads=use_threads),
                pyarrow.csv.ParseOptions(
                    delimiter=header.separator,
                    quote_char='"' if has_quoting else False,
                    newlines_in_values=has_quoting,
                    invalid_row_handler=handler,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=columns, column_types=dict.fromkeys(header.names, pa.string())
                ),
            )

    if path.stat().st_size <= header.data_offset:
        raise KnowtraceError(f"{origin} has a header and no rows")
    try:
        try:
            table = parse_rows(use_threads=not columns, handler=None)  # threads read ahead, which costs memory
        except pa.ArrowInvalid:  # with one thread, the first invalid row is the one reported
            table = parse_rows(use_threads=False, handler=handle_invalid_row)
    except pa.ArrowInvalid as error:
        if has_quoting:
            _raise_on_stray_quote(path, origin, header)
        cause = _describe_invalid_row(path, header, invalid_rows[0]) if invalid_rows else str(error)[:300]
        raise KnowtraceError(f"{origin} is truncated or malformed: {cause}") from error
    if has_quoting and table.num_rows != count_lines(path, header.data_offset):
        _raise_on_stray_quote(path, origin, header)
    if table.num_rows == 0:
        raise KnowtraceError(f"{origin} has a header and no rows")
    return pl.DataFrame(table)


def count_lines(path: Path, start: int = 0, end: int | None = None) -> int:
    """Between two byte offsets, in constant memory. A last line counts without its line ending."""
    line_count, last_byte, end = 0, b"\n", path.stat().st_size if end is None else end
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(min(CHUNK_BYTES, end - file.tell())):
            line_count, last_byte = (
                line_count + int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))),
                chunk[-1:],
            )
    return line_count + (last_byte != b"\n")


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def _describe_invalid_row(path: Path, header: Header, row: pyarrow.csv.InvalidRow) -> str:
    with _map_file(path) as content:
        line = b"\n" + row.text.encode()
        offset = content.find(line + b"\n", header.data_offset - 1)
        offset = offset if offset >= 0 else content.rfind(line)
    return (
        f"line {count_lines(path, end=offset + 2)} has {row.actual_columns} fields, "
        f"and the header has {row.expected_columns}: {row.text[:200]!r}"
    )


def _raise_on_stray_quote(path: Path, origin: object, header: Header) -> None:
    """A quoted field may span lines, unless it is never closed or its lines are rows of the table."""
    separator = header.separator.encode()
    # Skips text, quotes inside a field and single-line quoted fields, then captures a multi-line field.
    pattern = re.compile(rb'(?:[^"]++|(?<![\n%b])"|"(?:[^"\n]++|"")*+")*+("(?:[^"]++|"")*+("?))' % re.escape(separator))
    with _map_file(path) as content:
        end = header.data_offset
        while match := pattern.match(content, end):
            start, end = match.span(1)
            is_closed = match[2] and content[end : end + 1] in (b"", b"\n", b" ", separator)
            line_end = content.find(b"\n", end)
            lines = content[content.rfind(b"\n", 0, start) + 1 : len(content) if line_end < 0 else line_end]
            if not is_closed or _are_table_rows(lines.split(b"\n"), separator, len(header.names)):
                raise KnowtraceError(
                    f"{origin} is truncated or malformed: the quote on line {count_lines(path, end=start + 1)} is not "
                    f"closed on that line, and would swallow the rows up to line {count_lines(path, end=end)}. "
                    "Remove the quote, or close it"
                )


def _are_table_rows(lines: list[bytes], separator: bytes, column_count: int) -> bool:
    """Whether a later line has a row's field count, with numbers in the same fields as the first line has."""

    def find_numeric_fields(line: bytes) -> set[int]:
        return {index for index, field in enumerate(line.split(separator)) if field.strip(b'" ').isdigit()}

    first_line, *other_lines = lines
    if first_line.count(separator) < column_count - 1:
        return False
    numeric_fields = find_numeric_fields(first_line)
    return any(
        line.count(separator) >= column_count - 1 and (not numeric_fields or numeric_fields & find_numeric_fields(line))
        for line in other_lines
    )
