"""Sequence files: for each student a header line, then one comma-separated line per column."""

from collections.abc import Sequence

import polars as pl

from knowtrace.core.errors import KnowtraceError


def parse_sequences(
    lines: Sequence[str], columns: Sequence[str], origin: object, seen_students: set[str]
) -> pl.DataFrame:
    """One row of text per answer. Adds each student to `seen_students`.

    A header line is either "index,student id" or the length. Students without an id are numbered from 0.
    """
    group_size, students = len(columns) + 1, []
    if len(lines) % group_size:
        raise KnowtraceError(f"{origin} is truncated or malformed: {len(lines)} lines, not {group_size} per student")
    for start in range(0, len(lines), group_size):
        length, has_id, student = lines[start].strip().partition(",")
        value_counts = {str(line.count(",") + 1) for line in lines[start + 1 : start + group_size]}
        if len(value_counts if has_id else value_counts | {length}) > 1:
            raise KnowtraceError(
                f"{origin} is truncated or malformed: the student at line {start + 1} has lines of unequal "
                f"length (header {lines[start][:20]!r}; {' and '.join(sorted(value_counts))} values)"
            )
        student = student if has_id else str(len(seen_students))
        if student in seen_students:
            raise KnowtraceError(f"{origin}, line {start + 1}: student {student} occurs a second time")
        seen_students.add(student)
        students.append(student)
    groups = pl.DataFrame({"student": students} | {name: lines[i::group_size] for i, name in enumerate(columns, 1)})
    return groups.with_columns(pl.col(*columns).str.split(",")).explode(*columns)
