"""What `fit` decided about its log. A saved model keeps it, so that `predict` never decides from the answers."""

from collections.abc import Collection
from dataclasses import dataclass

from knowtrace.config.params import DateOrder, LogParseOptions, TimeMarks, TimeUnit
from knowtrace.config.validation import StrictModel
from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP, Column


class TimeConventions(StrictModel):
    marks: TimeMarks = "submission"
    unit: TimeUnit | None = None  # of numeric times, if it was declared; dates and Unix times need none
    resolution_seconds: int = 0  # the step to which the times were rounded, or 0 if it is under a minute
    joint_submissions: bool = False  # several answers often share one time


class Conventions(StrictModel):
    columns: dict[str, str]  # by role, in the syntax of --columns
    encoding: str | None = None  # unless it was Unicode
    dates: DateOrder | None = None
    has_calendar_times: bool = False
    times: TimeConventions | None = None  # None if the log had no times, or times that only order the rows
    duration_unit: TimeUnit | None = None  # None if the log had no durations
    skill_separator: str = ";"
    copy_rules: dict[str, bool] = {}  # whether each rule's rows were copies; absent where the log had no evidence
    skill_pairs: list[list[str]] = []  # consecutive skills that are one answer, in a log with no question ids

    @property
    def features(self) -> tuple[Column, ...]:
        """The log's `Catalogue.features`."""
        return ((GAP, HIDDEN_GAP) if self.times else ()) + ((DURATION,) if self.duration_unit else ())

    def remove_time_features(self) -> Conventions:
        """A copy for a model that reads no times. Its logs need no durations, and their times only order the rows."""
        columns = {role: name for role, name in self.columns.items() if role != "duration"}
        return self.model_copy(update={"columns": columns, "times": None, "duration_unit": None})


@dataclass(frozen=True)
class TrainingContext:
    """All that reading a log to predict may know of the training log."""

    options: LogParseOptions
    conventions: Conventions
    questions: Collection[str]
    skills: Collection[str]
