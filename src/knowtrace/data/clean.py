"""The cleaning that all sources share, after their reader."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl

from knowtrace.config.params import DatasetParams
from knowtrace.core.errors import KnowtraceError
from knowtrace.data import schema
from knowtrace.data.answer_features import build_features
from knowtrace.data.columns import Column
from knowtrace.data.encoded import AVAILABILITY_KEY, OPTIONAL_TABLES
from knowtrace.data.folds import rank_students
from knowtrace.data.question_features import read_question_features
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.sources import Source


@dataclass(frozen=True)
class CleanedBlock:
    answers: pl.DataFrame
    features: dict[Column, np.ndarray]  # one value per answer
    students: pl.DataFrame
    skills: pl.DataFrame
    rows_read: int
    dropped_counts: dict[str, int]


def clean_dataset(source: Source, directory: Path, params: DatasetParams, seed: int) -> Iterator[CleanedBlock]:
    """Read the files of `source` from `directory`. `seed` selects the sample of `params`, if it has one.

    Yields one block of whole students, or several in order where the source does not fit in memory.
    """
    request = ReadRequest([directory / file.name for file in source.files], params, source.min_answers, seed)
    logs = resolve_name(f"knowtrace.data.readers.{source.reader}")(request)
    origin = request.paths[0] if len(request.paths) == 1 else directory
    expected_row_count = sum(file.rows or 0 for file in source.files)
    dropped_counts, has_answers = Counter[str](), False
    for log in [logs] if isinstance(logs, RawLog) else logs:
        if expected_row_count and log.rows_read != expected_row_count:
            raise KnowtraceError(
                f"{origin} is truncated, or another export: it has {log.rows_read:,} rows, not {expected_row_count:,}. "
                "To use it anyway, give its SHA-256 under this dataset's `sha256` in params.yaml."
            )
        _drop_unusable_rows(log, request)
        dropped_counts.update(log.dropped_counts)
        has_answers |= not log.rows.is_empty()
        yield _build_tables(log)
    if not has_answers:
        raise KnowtraceError(f"{origin} has no usable answers; rows dropped: {dict(dropped_counts)}")


def write_clean_tables(
    blocks: Iterable[CleanedBlock], directory: Path, question_features_path: Path | None = None
) -> dict[str, Any]:
    """Write the tables to `directory`, one block of answers at a time. Returns the dataset's statistics.

    `question_features_path` is the user's table of vectors by question id, if the dataset declares one.
    """
    for table in OPTIONAL_TABLES:
        (directory / f"{table}.parquet").unlink(missing_ok=True)
    questions: set[str] = set()
    students, skills, counts, dropped_counts = [], [], Counter[str](), Counter[str]()
    with ExitStack() as stack:
        append_answers = stack.enter_context(schema.open_table_writer(directory / "answers.parquet", schema.ANSWERS))
        append_features = None
        for block in blocks:
            if block.answers.height:
                append_answers(block.answers)
            if block.answers.height and block.features:
                append_features = append_features or stack.enter_context(_open_features_writer(directory, block))
                append_features(pl.DataFrame({column.name: values for column, values in block.features.items()}))
            students.append(block.students)
            skills.append(block.skills)
            questions.update(block.answers["question"].drop_nulls().unique())
            counts.update(answers=block.answers.height, rows_read=block.rows_read)
            dropped_counts.update(block.dropped_counts)
        if question_features_path:
            vectors = read_question_features(question_features_path, questions)
            schema.write_table(directory / "question_features.parquet", vectors, schema.QUESTION_FEATURES)
    all_students, all_skills = pl.concat(students), pl.concat(skills).unique().sort("skill")
    schema.write_table(directory / "students.parquet", all_students, schema.STUDENTS)
    schema.write_table(directory / "skills.parquet", all_skills, schema.SKILLS)
    sizes = {"students": all_students.height, "questions": len(questions), "skills": all_skills.height}
    return {**sizes, **counts, "rows_dropped": dict(dropped_counts)}


def _open_features_writer(
    directory: Path, block: CleanedBlock
) -> AbstractContextManager[Callable[[pl.DataFrame], None]]:
    availability = {column.name: column.known for column in block.features}
    metadata = {AVAILABILITY_KEY: json.dumps(availability)}
    return schema.open_table_writer(directory / "features.parquet", schema.make_features_schema(availability), metadata)


def _drop_unusable_rows(log: RawLog, request: ReadRequest) -> None:
    # Short histories are dropped before partial credit: that order is reported to give GIKT's counts for ASSIST12.
    log.drop_rows(pl.len().over("student") < request.min_answers, "student_with_too_few_answers")
    log.drop_rows(~pl.col("correct").is_in([0.0, 1.0]), "partial_credit")
    if request.params.sample:
        sample = rank_students(log.rows["student"].unique(), request.seed)[: request.params.sample]
        log.drop_rows(~pl.col("student").is_in(sample), "student_not_in_sample")


def _build_tables(log: RawLog) -> CleanedBlock:
    optional_dtypes = {"question": pl.String(), "time": pl.Datetime("ms"), "part": pl.Int8()}
    rows = log.rows.sort("student", maintain_order=True).with_columns(
        (pl.col(name) if name in log.rows.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in optional_dtypes.items()
    )
    answers = rows.select(
        "student",
        pl.int_range(pl.len(), dtype=pl.Int32).over("student").alias("step"),
        "question",
        pl.col("skills").list.unique().list.sort(),
        pl.col("correct").cast(pl.Int8),
        "time",
    )
    skill_ids = answers["skills"].explode().unique().drop_nulls().sort().to_list()
    skills = pl.DataFrame(
        [(skill, log.skill_names.get(skill, skill), log.skill_clusters.get(skill)) for skill in skill_ids],
        schema={"skill": pl.String, "name": pl.String, "cluster": pl.Int32},
        orient="row",
    )
    students = rows.select("student", "part").unique(maintain_order=True)
    return CleanedBlock(answers, build_features(rows, log), students, skills, log.rows_read, log.dropped_counts)
