"""The input and the output of a reader."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from knowtrace.config.params import DatasetParams, TimeMarks
from knowtrace.data.columns import Column

FEATURE_PREFIX = "feature:"
NO_QUESTION = "(no question)"  # the id of answers that lack one, in a log whose other answers have one


@dataclass(frozen=True)
class ReadRequest:
    paths: list[Path]  # in the order of the source's files
    params: DatasetParams
    min_answers: int = 1
    seed: int = 0  # of the student sample


@dataclass
class RawLog:
    """A source's rows, with the count of dropped rows by reason.

    A reader returns each student's rows in order, with the columns `student`, `skills` and `correct` (a number).
    Where the source has them, it adds `question`, `time`, `duration` (in seconds), `part` (the student's published
    fold) and `bundle`, an id of consecutive answers that were submitted together and share one duration.
    """

    rows: pl.DataFrame
    skill_names: dict[str, str] = field(default_factory=dict)
    skill_clusters: dict[str, int] = field(default_factory=dict)  # known for simulated students only
    time_marks: TimeMarks = "submission"
    declared_features: tuple[Column, ...] = ()  # each is a column of `rows`, whose name starts with FEATURE_PREFIX
    dropped_counts: dict[str, int] = field(default_factory=dict)
    rows_read: int = field(init=False)

    def __post_init__(self) -> None:
        self.rows_read = self.rows.height

    def replace_rows(self, rows: pl.DataFrame, reason: str) -> None:
        """Replace the rows by `rows`, and count the difference in height under `reason`."""
        if dropped_count := self.rows.height - rows.height:
            self.dropped_counts[reason] = self.dropped_counts.get(reason, 0) + dropped_count
        self.rows = rows

    def drop_rows(self, condition: pl.Expr, reason: str) -> None:
        """Drop the rows that satisfy `condition`, and count them under `reason`."""
        self.replace_rows(self.rows.filter(~condition), reason)
