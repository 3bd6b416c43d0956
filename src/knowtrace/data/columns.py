"""The declarations of per-answer columns, which the loader, the live student and the leak check all follow."""

from dataclasses import dataclass

import numpy as np

from knowtrace.config.params import Availability, TimeMarks

QUERY = -1  # the value of `correct` in a row that is predicted but enters no history
MIN_BREAK_SECONDS = 1800


@dataclass(frozen=True)
class Column:
    """The prediction of step t may read a column at t if it is known "before" the answer, and otherwise up to t − 1."""

    name: str
    known: Availability


# Every dataset has these, as int64. All other columns are features, which are float32.
CORE_COLUMNS = Column("question", "before"), Column("joint_skill", "before"), Column("correct", "after")

# The seconds since the student's previous answer are `gap + hidden_gap`. See `split_time_gaps`.
GAP, HIDDEN_GAP = Column("gap", "before"), Column("hidden_gap", "after")
DURATION = Column("duration", "after")  # seconds spent on the answer, or 0 where unknown
TIME_FEATURES = GAP, HIDDEN_GAP, DURATION


def split_time_gaps(
    elapsed_seconds: np.ndarray, time_marks: TimeMarks, resolution_seconds: int = 0, joint_submissions: bool = False
) -> dict[str, np.ndarray]:
    """The columns `GAP` and `HIDDEN_GAP`, from the seconds since each row's previous answer (0 at a first answer).

    Between submissions, `elapsed_seconds` includes the answer's own duration, which correlates with its correctness.
    It is therefore hidden until the answer is known, unless it is a break of `MIN_BREAK_SECONDS` or more.
    Times that are rounded to `resolution_seconds` prove a break only beyond one such step: a slow answer is the
    likeliest to cross midnight, so a difference of one day between dates stays hidden.
    With `joint_submissions`, a hidden gap would include the durations of later answers too, so it is 0.
    """
    is_known = (elapsed_seconds >= MIN_BREAK_SECONDS + resolution_seconds) | (time_marks == "start")
    return {
        GAP.name: np.where(is_known, elapsed_seconds, 0).astype(np.float32),
        HIDDEN_GAP.name: np.where(is_known | joint_submissions, 0, elapsed_seconds).astype(np.float32),
    }
