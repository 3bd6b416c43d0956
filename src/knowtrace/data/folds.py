"""The assignment of students, or of time periods, to each fold's parts. No library's random generator decides it."""

import hashlib
from collections.abc import Iterable

import polars as pl

from knowtrace.config.params import FOLD_COUNT
from knowtrace.core.errors import KnowtraceError

VALIDATION_STRIDE = 10
PERIOD_COUNT = 2 * FOLD_COUNT


def rank_students(students: Iterable[str], seed: int) -> list[str]:
    return sorted(students, key=lambda student: hashlib.sha256(f"{seed}:{student}".encode()).digest())


def assign_folds(students: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Follow the published parts where the source has them, and the students' ranks otherwise."""
    if students.height < FOLD_COUNT:
        raise KnowtraceError(f"{FOLD_COUNT} folds need {FOLD_COUNT} students or more; there are {students.height}")
    has_published_parts = students["part"].null_count() == 0
    if not has_published_parts:
        students = pl.DataFrame({"student": rank_students(students["student"], seed)})
        students = students.with_columns(part=pl.int_range(pl.len()) % FOLD_COUNT + 1)

    def assign_fold(fold: int) -> pl.DataFrame:
        is_test = pl.col("part") == fold
        is_tenth = (~is_test).cum_sum() % VALIDATION_STRIDE == 1
        is_valid = pl.col("part") == fold % FOLD_COUNT + 1 if has_published_parts else is_tenth
        split = pl.when(is_test).then(pl.lit("test")).when(is_valid).then(pl.lit("valid")).otherwise(pl.lit("train"))
        return students.select(pl.lit(fold, pl.Int8).alias("fold"), "student", split.alias("split"))

    return pl.concat(assign_fold(fold) for fold in range(1, FOLD_COUNT + 1)).sort("fold", "student")


def assign_time_folds(answers: pl.DataFrame, dataset: str) -> pl.DataFrame:
    """Rolling-origin folds over `PERIOD_COUNT` periods with equal numbers of answers.

    Fold k tests period 5 + k, validates on period 4 + k and trains on all earlier periods, so that fold 1's
    validation answers, on which settings are chosen, precede every test answer. Equal times share a period.
    """
    if missing_count := answers["time"].null_count():
        raise KnowtraceError(
            f"split.by is time, but {missing_count:,} of the {answers.height:,} answers of {dataset} have no timestamp"
        )
    periods = answers.select(
        "student", period=(pl.col("time").rank("min").cast(pl.Int64) - 1) * PERIOD_COUNT // pl.len() + 1
    )
    period = pl.col("period")
    if not {*range(FOLD_COUNT, PERIOD_COUNT + 1)} <= {*periods["period"].unique()}:
        raise KnowtraceError(
            f"split.by is time, but the {answers['time'].n_unique():,} distinct timestamps of {dataset} "
            f"do not divide its answers into {PERIOD_COUNT} periods"
        )

    def count_answers(fold: int) -> pl.DataFrame:
        test_period = FOLD_COUNT + fold
        masks = {
            "train": period < test_period - 1,
            "valid": period == test_period - 1,
            "test": period == test_period,
            "later": period > test_period,
        }
        counts = periods.group_by("student").agg(**{name: mask.sum().cast(pl.Int32) for name, mask in masks.items()})
        return counts.select(pl.lit(fold, pl.Int8).alias("fold"), pl.all())

    return pl.concat(count_answers(fold) for fold in range(1, FOLD_COUNT + 1)).sort("fold", "student")
