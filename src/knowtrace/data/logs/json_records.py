"""JSON Lines, and JSON files that hold a list of records."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.core.errors import KnowtraceError


def read_json_records(path: Path, origin: object) -> pl.DataFrame:
    try:
        table = pl.read_ndjson(path, infer_schema_length=None)
        if table.height > 1:
            return table
    except pl.exceptions.PolarsError:
        pass
    # Python's parser is slower, but it accepts NaN, mixed types and whole documents, and names an invalid line.
    records = [_flatten_record(record) for record in _parse_records(path.read_text(encoding="utf-8"), origin)]
    if not records:
        raise KnowtraceError(f"{origin} is empty")
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame(_make_column(name, [record.get(name) for record in records]) for name in names)


def _parse_records(text: str, origin: object) -> list[dict[str, Any]]:
    decoder, values, offset = json.JSONDecoder(parse_constant=lambda _: None), [], 0
    while (offset := json.decoder.WHITESPACE.match(text, offset).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, offset = decoder.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            raise KnowtraceError(f"{origin}, line {error.lineno}, is not valid JSON: {error.msg}") from error
        values += value if isinstance(value, list) else [value]
    if not all(isinstance(value, dict) for value in values):
        raise KnowtraceError(f"{origin} should hold one JSON object per answer")
    if len(values) == 1:  # perhaps a wrapper, such as {"statements": […]}
        lists = [x for x in values[0].values() if isinstance(x, list) and x and all(isinstance(y, dict) for y in x)]
        return lists[0] if len(lists) == 1 else values
    return values


def _flatten_record(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in record.items():
        fields |= _flatten_record(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return fields


def _make_column(name: str, values: list[Any]) -> pl.Series:
    def format_value(value: Any) -> str | None:
        return ";".join(map(str, value)) if isinstance(value, list) else None if value is None else str(value)

    types = {type(value) for value in values if value is not None}
    if len(types) == 1 and types != {list}:
        return pl.Series(name, values)
    return pl.Series(name, map(format_value, values), pl.String)


def flatten_structs(table: pl.DataFrame) -> pl.DataFrame:
    """Nested fields become columns named by their dotted paths."""
    while structs := [name for name, dtype in table.schema.items() if isinstance(dtype, pl.Struct)]:
        table = table.unnest(structs, separator=".")
    return table
