"""The EdNet KT1 release: a zip with one CSV per student, and a zip that holds the answer key.

Its times mark submission: the gap before an answer tracks that answer's `elapsed_time`, not the previous one's.
"""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.archives import list_members
from knowtrace.data.folds import rank_students
from knowtrace.data.readers.delimited import DURATION, INTEGER, TEXT, read_columns, read_zipped_table
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.readers.sequence_files import map_values
from knowtrace.data.text import wrap_parse_errors

ANSWER_KEY_COLUMNS = {"question_id": TEXT, "correct_answer": TEXT, "tags": TEXT}
COLUMNS = {
    "student": TEXT,
    "timestamp": INTEGER,
    "solving_id": INTEGER,
    "question_id": TEXT,
    "user_answer": TEXT.allow_missing(),
    "elapsed_time": DURATION,
}
HEADER = b"timestamp,solving_id,question_id,user_answer,elapsed_time"
STUDENTS_PER_BLOCK = 2000


def read_answers(request: ReadRequest) -> Iterator[RawLog]:
    """A sample is one block. The whole release is many, as its 95 million rows would not fit in memory."""
    logs_path, contents_path = request.paths
    answer_key = read_zipped_table(contents_path, "questions.csv", ANSWER_KEY_COLUMNS)
    with wrap_parse_errors(logs_path), zipfile.ZipFile(logs_path) as archive:
        members = {match[1]: name for name in list_members(archive) if (match := re.search(r"\b(u\d+)\.csv$", name))}
        if not members:
            raise KnowtraceError(f"{logs_path} is the wrong file: it holds nothing like KT1/u1.csv")
        students = rank_students(members, request.seed) if request.params.sample else sorted(members)
        blocks = (
            _read_students(archive, {student: members[student] for student in block_students}, logs_path)
            for block_students in batched(students, STUDENTS_PER_BLOCK, strict=False)
        )
        for rows in [_read_until_sample_is_full(blocks, request)] if request.params.sample else blocks:
            yield _score_answers(RawLog(rows), answer_key, contents_path)


def _score_answers(log: RawLog, answer_key: pl.DataFrame, contents_path: Path) -> RawLog:
    log.drop_rows(pl.col("user_answer").is_null(), "no_answer")
    rows = log.rows.sort("timestamp", maintain_order=True)
    correct_answers = dict(answer_key.select("question_id", "correct_answer").iter_rows())
    # The tag -1 stays a skill, as it seems to among the GIKT paper's 189.
    tags = dict(answer_key.select("question_id", pl.col("tags").str.split(";")).iter_rows())
    is_correct = rows["user_answer"] == map_values(rows, "question_id", correct_answers, contents_path)
    log.rows = rows.select(
        "student",
        question="question_id",
        skills=map_values(rows, "question_id", tags, contents_path),
        correct=is_correct.cast(pl.Float64),
        time=pl.from_epoch("timestamp", time_unit="ms"),
        duration=pl.col("elapsed_time") / 1000,
        bundle="solving_id",
    )
    return log


def _read_until_sample_is_full(blocks: Iterator[pl.DataFrame], request: ReadRequest) -> pl.DataFrame:
    """The blocks come in the sample's order, so the students after its end are never unpacked."""
    sampled_blocks, usable_student_count = [], 0
    for block in blocks:
        sampled_blocks.append(block)
        answer_counts = block.drop_nulls("user_answer")["student"].value_counts()["count"]
        usable_student_count += int((answer_counts >= request.min_answers).sum())
        if usable_student_count >= (request.params.sample or 0):
            break
    return pl.concat(sampled_blocks)


def _read_students(archive: zipfile.ZipFile, members: dict[str, str], path: Path) -> pl.DataFrame:
    lines = [b"student," + HEADER]
    for student, member in members.items():
        header, *rows = archive.read(member).removeprefix(b"\xef\xbb\xbf").splitlines() or [b""]
        if header != HEADER:
            raise KnowtraceError(f"{path}: {member} does not start with {HEADER.decode()}")
        lines.append(f"\n{student},".encode().join([b"", *filter(None, rows)]))
    with tempfile.TemporaryDirectory() as directory:
        (block_path := Path(directory, "block.csv")).write_bytes(b"".join(lines))
        return read_columns(block_path, path, "utf-8", COLUMNS)
