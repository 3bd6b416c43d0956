"""PyEdmine's copy of DBE-KT22: five lines per student, and a question-by-skill matrix. Times mark submission."""

from pathlib import Path

import numpy as np
import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.readers.delimited import ID, INTEGER, SCORE, TEXT, convert_columns
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.readers.sequence_files import map_values, read_lines
from knowtrace.data.sequences import parse_sequences

HEADER = "user_id,seq_len;question_seq,correctness_seq,time_seq"
COLUMNS = {"question": ID, "correct": SCORE, "time": INTEGER}
LINES_PER_STUDENT = 5  # the student's id, the length, and one line per column


def read_answers(request: ReadRequest) -> RawLog:
    log_path, matrix_path = request.paths
    header, *lines = read_lines(log_path)
    if header != HEADER:
        raise KnowtraceError(f"{log_path} is the wrong file: it does not start with {HEADER}")
    students = dict(enumerate(lines[::LINES_PER_STUDENT]))
    del lines[::LINES_PER_STUDENT]
    if len(set(students.values())) < len(students):
        raise KnowtraceError(f"{log_path} is malformed: a student occurs twice")
    text = parse_sequences(lines, list(COLUMNS), f"{log_path}, without its header and id lines,", set())
    text = text.with_columns(pl.col("student").cast(pl.Int64).replace_strict(students, return_dtype=pl.String))
    log = RawLog(convert_columns(text, {"student": TEXT, **COLUMNS}, log_path))
    log.replace_rows(log.rows.unique(maintain_order=True), "duplicate")
    log.rows = log.rows.with_columns(
        skills=map_values(log.rows, "question", _read_skills_by_question(matrix_path), matrix_path),
        time=pl.from_epoch("time", time_unit="s"),
    ).sort("time", maintain_order=True)
    return log


def _read_skills_by_question(path: Path) -> dict[str, list[str]]:
    try:
        matrix = np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise KnowtraceError(f"{path} is truncated, or is not a NumPy array of numbers") from error
    return {str(question): list(map(str, np.flatnonzero(row))) for question, row in enumerate(matrix) if row.any()}
