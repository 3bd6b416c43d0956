"""Reshaping of sequence files and wide matrices to one row per answer."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.limits import require_within
from knowtrace.data.logs.names import DEFAULT_NAMES, format_names, format_option, match_columns, normalize_name
from knowtrace.data.logs.values import to_text, try_parse_scores
from knowtrace.data.sequences import parse_sequences

# By the number of lines per student: the DKT, AKT and pyKT layouts.
SEQUENCE_COLUMNS = {
    3: ["skills", "correct"],
    4: ["question", "skills", "correct"],
    6: ["question", "skills", "correct", "timestamp", "duration_ms"],
}
SEQUENCE_HEADER = re.compile(r"\d+|\d+,[^,]+|[^,]+,\d+")
PYKT_COLUMNS = {
    "questions": "question",
    "concepts": "skills",
    "responses": "correct",
    "timestamps": "timestamp",
    "usetimes": "duration_ms",
}
PYKT_PADDING = "-1"
SUMMARY_NAME = re.compile(r"(?i)(?<![a-z])(total|sum|average|mean|grade|percent|percentage|overall)(?![a-z])")
MAXIMUM_MARK = re.compile(r"(.*\d)\s+/\s*(\d+(?:[.,]\d+)?)")  # Moodle's "Q. 1 /2.00"


def count_sequence_lines(first_lines: Sequence[str]) -> int | None:
    """The number of lines per student, if `first_lines` start a sequence file."""
    lines = [line.rstrip(", \n") for line in first_lines if line.strip()]
    if not lines or not SEQUENCE_HEADER.fullmatch(lines[0]):
        return None

    def is_group(group: Sequence[str], columns: Sequence[str]) -> bool:
        header, *value_lines = group
        lengths = {line.count(",") + 1 for line in value_lines if line != "NA"}
        answers = value_lines[columns.index("correct")]
        return bool(
            SEQUENCE_HEADER.fullmatch(header) and len(lengths) == 1 and re.fullmatch(r"([01](\.\d+)?,?)+", answers)
        )

    def score_size(size: int) -> float:
        groups = [lines[start : start + size] for start in range(0, len(lines) - size + 1, size)]
        return sum(is_group(group, SEQUENCE_COLUMNS[size]) for group in groups) / max(len(groups), 1)

    size = max(SEQUENCE_COLUMNS, key=score_size)
    return size if score_size(size) > 0.5 else None


def read_sequences(text: str, group_size: int, origin: object) -> pl.DataFrame:
    require_within("rows", text.count(",") // (group_size - 1), origin)
    lines = [line.rstrip(", ") for line in text.split("\n") if line.strip()]
    if group_size == 6:  # pyKT's header is "student,length", and NA stands for a whole line
        for start in range(0, len(lines) - group_size + 1, group_size):
            student, _, length = lines[start].rpartition(",")
            blank_line = "," * lines[start + 3].count(",")
            value_lines = [blank_line if line == "NA" else line for line in lines[start + 1 : start + group_size]]
            lines[start : start + group_size] = [f"{length},{student}", *value_lines]
    table = parse_sequences(lines, SEQUENCE_COLUMNS[group_size], origin, set())
    return table.select(column for column in table if (column != "").any())


def is_pykt_table(header: Sequence[str]) -> bool:
    return {"uid", "responses"} <= set(header) and bool({"questions", "concepts"} & set(header))


def explode_pykt_table(table: pl.DataFrame, origin: object) -> pl.DataFrame:
    """Padding, and the context that overlapping windows repeat, are not rows of the log."""
    names = [name for name in (*PYKT_COLUMNS, "selectmasks", "is_repeat") if name in table.columns]
    table = table.select("uid", pl.col(names).cast(pl.String))
    lengths = table.select(pl.col(names).str.count_matches(",").fill_null(0) + 1)
    require_within("rows", int(lengths["responses"].cast(pl.Int64).sum()), origin)
    is_ragged = lengths.select(pl.any_horizontal(pl.all() != pl.col("responses"))).to_series()
    if is_ragged.any():
        raise KnowtraceError(f"{origin}, data row {is_ragged.arg_true()[0] + 1}: {', '.join(names)} differ in length")
    rows = table.with_columns(pl.col(names).str.split(",")).explode(names)
    rows = rows.filter(pl.col(name) != PYKT_PADDING for name in ("responses", "selectmasks") if name in names)
    if "is_repeat" in names:  # a further skill of the previous answer
        rows = rows.with_columns(order_id=(pl.col("is_repeat") != "1").cum_sum())
    return rows.drop("selectmasks", "is_repeat", strict=False).rename(PYKT_COLUMNS, strict=False)


def find_numbered_columns(header: Sequence[str]) -> list[str]:
    return [name for name in header if re.search(r"\d", name) and not re.fullmatch(r"column \d+", name)]


def unpivot_wide_table(
    table: pl.DataFrame, given_columns: Mapping[Any, str], missing_values: Sequence[str], origin: object
) -> pl.DataFrame:
    """One row per student and question. A mark whose header gives its maximum becomes a fraction."""
    question_columns = _find_question_columns(table, given_columns, origin)
    require_within("rows", table.height * len(question_columns), origin)
    other_columns = table.drop(*question_columns, "question", "correct", strict=False)
    parts = []
    for name in question_columns:
        question, answers = name, to_text(table[name], origin).replace(list({*missing_values, "-", "."}), None)
        if (match := MAXIMUM_MARK.fullmatch(name)) and (maximum := float(match[2].replace(",", "."))):
            marks = answers.str.replace(",", ".").cast(pl.Float64, strict=False)
            question, answers = match[1], (marks / maximum).cast(pl.String).fill_null(answers)
        parts.append(other_columns.with_columns(question=pl.lit(question), correct=answers))
    row_major_order = pl.int_range(pl.len()) % table.height
    return pl.concat(parts).sort(row_major_order, maintain_order=True)


def _find_question_columns(table: pl.DataFrame, given_columns: Mapping[Any, str], origin: object) -> list[str]:
    if pattern := given_columns.get("question"):
        names = match_columns(table.columns, pattern) or [name for name in table.columns if fnmatchcase(name, pattern)]
        if not names:
            raise KnowtraceError(f"{origin} has no columns like {pattern!r}. It has {format_names(table.columns)}")
        return names
    role_names = [*DEFAULT_NAMES["student"], *DEFAULT_NAMES["time"], *DEFAULT_NAMES["duration"], "score", "id"]
    role_names += [part for specification in given_columns.values() for part in specification.split("+")]
    excluded = set(map(normalize_name, role_names))
    candidates = [
        name
        for name in table.columns
        if normalize_name(name) not in excluded and not SUMMARY_NAME.search(name) and not re.match(r"column \d", name)
    ]
    numbered = find_numbered_columns(candidates)
    scores = {name: try_parse_scores(table[name], origin) for name in set(candidates) - set(numbered)}
    unnumbered = [name for name in candidates if scores.get(name) is not None]
    binary = [
        name for name in unnumbered if (x := scores[name]) is not None and x.count() and x.is_in([0.0, 1.0]).all()
    ]
    if numbered and binary:
        raise KnowtraceError(
            f"{origin}: {format_names(binary)} may or may not be questions.\nIf not, add "
            f"{format_option('question', *numbered)}\nIf so, add "
            f"{format_option('question', *(name for name in candidates if name in numbered + binary))}"
        )
    if not numbered and not unnumbered:
        raise KnowtraceError(f"{origin} has no column of answers. It has {format_names(table.columns)}")
    return numbered or unnumbered
