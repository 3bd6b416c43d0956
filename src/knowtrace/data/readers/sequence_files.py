"""The files of the papers' repositories: sequence files, and maps between ids."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.readers.delimited import TEXT, ColumnType, convert_columns
from knowtrace.data.sequences import parse_sequences
from knowtrace.data.text import wrap_parse_errors


def read_lines(path: Path) -> list[str]:
    """The lines of a UTF-8 file, which must not be empty."""
    with wrap_parse_errors(path):
        lines = path.read_text(encoding="utf-8-sig").rstrip().splitlines()
    if not lines:
        raise KnowtraceError(f"{path} is empty")
    return lines


def read_pairs(path: Path, separator: str) -> list[tuple[str, str]]:
    """The two values of each line, split at the first `separator`."""
    pairs = []
    for line_number, line in enumerate(read_lines(path), 1):
        left, _, right = line.partition(separator)
        if not (left and right):
            raise KnowtraceError(f"{path}, line {line_number}: expected two values, found {line[:60]!r}")
        pairs.append((left.strip(), right.strip()))
    return pairs


def read_sequence_files(paths: list[Path], columns: Mapping[str, ColumnType]) -> pl.DataFrame:
    """One row per answer, with `student` and `part`, the number of its file from 1."""
    parts, seen_students = [], set[str]()
    for part, path in enumerate(paths, 1):
        text = parse_sequences(read_lines(path), list(columns), path, seen_students)
        parts.append(convert_columns(text, {"student": TEXT, **columns}, path).with_columns(part=pl.lit(part, pl.Int8)))
    return pl.concat(parts)


def map_values(rows: pl.DataFrame, column: str, mapping: Mapping[str, object], path: Path) -> pl.Series:
    """The value of `mapping` for each row's `column`. A missing key raises, naming `path`, the mapping's file."""
    if missing_keys := sorted(set(rows[column].unique()) - set(mapping)):
        raise KnowtraceError(f"{path} is truncated or wrong: it has no entry for {column} {missing_keys[0]}")
    entries = pl.DataFrame({column: list(mapping), "entry": list(mapping.values())})
    return rows.select(column).join(entries, on=column, how="left", maintain_order="left")["entry"]
