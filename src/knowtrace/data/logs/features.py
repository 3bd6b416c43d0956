"""The feature columns that a log's times and durations give. `Conventions.features` declares them.

A whole log takes `compute_features`. A live student takes `convert_time_to_seconds` and `make_features`, which give
the same values.
"""

from datetime import UTC, date, datetime
from numbers import Real

import numpy as np
import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.columns import DURATION, Column, split_time_gaps
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.times import EPOCH_SECONDS, MICROSECONDS_PER_UNIT, UNIX_UNITS, parse_times
from knowtrace.data.timing import compute_elapsed_seconds

EPOCH = datetime(1970, 1, 1)


def compute_features(answers: pl.DataFrame, conventions: Conventions) -> dict[Column, np.ndarray]:
    """For each of `conventions.features`, in that order, a float32 array with one value per row of `answers`.

    `answers` is `Log.answers`, a selection of its students, or several such frames ordered by student and time.
    A query's gaps count from its student's last answered row, and are 0 if it has no time. A missing duration is 0.
    `conventions` are the training log's; a log that was read with a `TrainingContext` carries the same ones.
    """
    elapsed_seconds = compute_elapsed_seconds(answers) if conventions.times else np.zeros(answers.height)
    durations = answers["duration"].fill_null(0).to_numpy() if "duration" in answers else np.zeros(answers.height)
    arrays = make_features(elapsed_seconds, durations, conventions)
    return {column: arrays[column.name] for column in conventions.features}


def make_features(
    elapsed_seconds: np.ndarray, duration_seconds: np.ndarray, conventions: Conventions
) -> dict[str, np.ndarray]:
    """The float32 arrays of `conventions.features` by name, in the shape of the arguments.

    `elapsed_seconds` count from the student's last answer, and are 0 at a first answer or without a time.
    `duration_seconds` are 0 where unknown.
    """
    times = conventions.times
    arrays = {}
    if times:
        arrays = split_time_gaps(elapsed_seconds, times.marks, times.resolution_seconds, times.joint_submissions)
    if conventions.duration_unit:
        arrays[DURATION.name] = np.array(duration_seconds, np.float32)
    return arrays


def convert_time_to_seconds(time: object, conventions: Conventions) -> float:
    """Seconds since 1970 in UTC, or since the log's own origin, for one `time` as `compute_features` would see it.

    `time` is a number or text as the training log spells it, or a `datetime`, `date` or `numpy.datetime64`.
    A time without a zone counts as UTC. Numbers, date objects and ISO 8601 text take microseconds, and other text
    tens of milliseconds. Call this only if `conventions.times` is set. An invalid `time` raises `KnowtraceError`.
    """
    assert conventions.times
    value = _parse_plain_text(time) if isinstance(time, str) else time
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if value is None or isinstance(value, bool) or value != value:  # NaN and pandas' NaT differ from themselves
        raise KnowtraceError(f"time is {time!r}, not a time")
    if isinstance(value, datetime):
        return ((value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value) - EPOCH).total_seconds()
    if isinstance(value, date):
        return (value - EPOCH.date()).total_seconds()
    if isinstance(value, int | float | Real):
        declared_unit = conventions.times.unit
        low, high = (-(10**12), 10**12) if declared_unit else EPOCH_SECONDS
        for unit in [declared_unit] if declared_unit else UNIX_UNITS:
            if low <= (seconds := float(value) * MICROSECONDS_PER_UNIT[unit] / 10**6) <= high:
                return round(seconds, 3 if MICROSECONDS_PER_UNIT[unit] > 10**6 else 6)
    try:
        times = parse_times([pl.Series("time", [str(time)])], "", None, conventions.dates, conventions.times.unit)
    except KnowtraceError as error:
        raise KnowtraceError(f"time is {time!r}, which is invalid or ambiguous. Pass a datetime") from error
    if times.instants is None or times.instants.has_nulls():
        raise KnowtraceError(f"time is {time!r}, which is neither a date nor a Unix time. Pass a datetime")
    return times.instants.to_physical()[0] / 10**6


def _parse_plain_text(text: str) -> object:
    """A number or a `datetime` for the spellings that need no polars, and otherwise `text`."""
    try:
        return datetime.fromisoformat(text) if text[4:5] == "-" else int(text)
    except ValueError:
        return text
