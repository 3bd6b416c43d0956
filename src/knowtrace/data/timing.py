"""The time between a student's answers, for users' logs and public datasets alike."""

import numpy as np
import polars as pl

from knowtrace.data.columns import MIN_BREAK_SECONDS

RESOLUTIONS_SECONDS = (86_400, 3600, 1800, 900, 600, 300, 60)
MIN_MULTIPLE_SHARE = 0.9  # daylight saving time makes a few days 23 or 25 hours long
MIN_JOINT_SUBMISSION_SHARE = 0.05


def compute_elapsed_seconds(answers: pl.DataFrame) -> np.ndarray:
    """For each row, the float64 seconds since its student's last answered row, or 0 where either has no time.

    `answers` has the columns `student`, `correct` (null in a query) and `time`, and is ordered by student and time.
    """
    if answers.schema["time"] != pl.Datetime:
        return np.zeros(answers.height)
    microseconds, student = pl.col("time").dt.epoch("us"), pl.col("student").rle_id()

    def get_last_answered(values: pl.Expr) -> pl.Expr:
        return pl.when(pl.col("correct").is_not_null() & microseconds.is_not_null()).then(values).shift().forward_fill()

    elapsed = pl.when(get_last_answered(student) == student).then(microseconds - get_last_answered(microseconds))
    return answers.select(elapsed.fill_null(0).clip(lower_bound=0)).to_series().to_numpy() / 10**6


def find_resolution_seconds(elapsed_seconds: np.ndarray) -> int:
    """The step to which the times were rounded, such as 86,400 for dates, or 0 if it is under a minute."""
    gaps = elapsed_seconds[elapsed_seconds > 0]
    gaps = gaps[:: len(gaps) // 100_000 + 1]
    return next((x for x in RESOLUTIONS_SECONDS if len(gaps) and (gaps % x == 0).mean() >= MIN_MULTIPLE_SHARE), 0)


def has_joint_submissions(answers: pl.DataFrame, resolution_seconds: int) -> bool:
    """Whether a student's consecutive answers often share their time, as those on one quiz page do.

    Times that are rounded to `MIN_BREAK_SECONDS` or more are too coarse to reveal how long a page took.
    """
    time, student = pl.col("time"), pl.col("student")
    tie_share = answers.select((time == time.shift()).filter(student == student.shift()).mean()).item()
    return resolution_seconds < MIN_BREAK_SECONDS and (tie_share or 0) >= MIN_JOINT_SUBMISSION_SHARE
