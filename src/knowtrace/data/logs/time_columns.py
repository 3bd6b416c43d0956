"""The choice of the time column. A duration must not pass for one: it would order the answers by their speed."""

import re
from collections.abc import Sequence

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.names import DEFAULT_NAMES, format_names, format_option, match_columns, normalize_name
from knowtrace.data.logs.times import TimeType, classify_times

TIME_WORDS = {"time", "timestamp", "ts", "date", "day", "when", "at", "submitted", "epoch"}
ORDER_WORDS = {"order", "seq", "sequence", "step", "position", "index", "idx", "t"}
DURATION_WORDS = {"duration", "elapsed", "spent", "taken", "response", "latency", "overlap", "limit", "total", "since"}
CLOCK_NAMES = ["time", "time_of_day", "clock", "hour"]
SAMPLE_ROWS = 50_000
MIN_SORTED_SHARE = 0.9
MAX_FINER_RATIO = 1.5


def split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])", name)]


def choose_time_columns(
    table: pl.DataFrame,
    header: Sequence[str],
    student_columns: Sequence[str],
    preferred_columns: list[str],
    is_trusted: bool,
    origin: object,
) -> list[str]:
    """One column, a date and a time of day, or none. Raises if a plausible column would go unused.

    `preferred_columns` come from the training log or the format. Unless `is_trusted`, they must hold dates.
    """
    if preferred_columns and (is_trusted or classify_times(table[preferred_columns[0]]) in ("datetime", "date")):
        return preferred_columns
    sample = table.head(SAMPLE_ROWS)
    students = sample.select(pl.struct(student_columns).hash()).to_series()
    time_types = {name: classify_times(table[name]) for name in header}
    recognized = [name for default in DEFAULT_NAMES["time"] for name in match_columns(header, default)]

    def count_moments(name: str) -> int:
        return pl.DataFrame({"student": students, "time": sample[name]}).n_unique()

    def list_columns(time_type: TimeType) -> list[str]:
        """Recognized names first. Another column counts if it varies for a student, as a date of birth does not."""
        others = [x for x in header if time_types[x] == time_type and x not in recognized and _is_time_name(x, table)]
        return [x for x in recognized if time_types[x] == time_type] + [
            x for x in others if count_moments(x) > students.n_unique()
        ]

    datetimes, dates = list_columns("datetime"), list_columns("date")
    if datetimes and datetimes[0] in recognized:
        # The start of a session ties all its answers, which another column may tell apart.
        if finer := [x for x in datetimes if count_moments(x) > MAX_FINER_RATIO * count_moments(datetimes[0])]:
            raise _make_ambiguity_error([[x] for x in (*finer, datetimes[0])], [], origin)
        return datetimes[:1]
    clocks = [name for name in list_columns("clock") if not DURATION_WORDS & set(split_words(name))]
    for name in (normalize_name(dates[0]).replace("date", "time"), *CLOCK_NAMES) if len(dates) == 1 else ():
        if clock := match_columns(clocks, name):
            return [*dates, *clock]
    numbers = [name for name in recognized if time_types[name] == "number"]
    # A column named `time` is as often a duration as a time, so its values must show which it is.
    doubtful = [
        name
        for name in match_columns(numbers, "time")
        if dates or datetimes or not _is_sequence(sample[name], students)
    ]
    if counters := [name for name in numbers if name not in doubtful]:
        return counters[:1]
    if dates and dates[0] in recognized and not (datetimes or clocks or doubtful):
        return dates[:1]
    candidates = [[name] for name in datetimes] + [[date, clock] for date in dates for clock in clocks]
    candidates += [[name] for name in dates or clocks]
    if not dates:
        others = [name for name in header if time_types[name] == "number" and name not in numbers]
        candidates += [[name] for name in others if _may_order(sample[name], students)]
    if candidates or doubtful:
        raise _make_ambiguity_error(candidates, [[*dates[:1], name] for name in doubtful], origin)
    return recognized[:1]  # blank, or unreadable: the parser then names the first invalid value


def _make_ambiguity_error(candidates: list[list[str]], doubtful: list[list[str]], origin: object) -> KnowtraceError:
    """The options that are most likely right come first."""
    names = list(dict.fromkeys(name for columns in candidates + doubtful for name in columns))
    lines = [f"{origin}: {format_names(names)} may give the order of the answers, but only points in time can."]
    lines += [f"To order by {format_names(columns)}, add {format_option('time', *columns)}" for columns in candidates]
    lines.append("To keep the file's order, add --columns time=")
    lines += [f"If {x[-1]!r} holds points in time, not durations, add {format_option('time', *x)}" for x in doubtful]
    return KnowtraceError("\n".join(lines))


def _is_time_name(name: str, table: pl.DataFrame) -> bool:
    """Ten-digit ids look like Unix times."""
    return split_words(name)[-1:] != ["id"] or table[name].dtype.is_temporal()


def _compute_steps(column: pl.Series, students: pl.Series, is_sorted: bool = False) -> pl.Series:
    """The nonzero differences between each student's consecutive values."""
    values = column.cast(pl.String).str.replace_all(r"[\s']|,(\d{3})\b", "$1").str.replace(",", ".")
    frame = pl.DataFrame({"student": students, "value": values.cast(pl.Float64, strict=False)}).drop_nulls()
    steps = (frame.sort("value") if is_sorted else frame).select(pl.col("value").diff().over("student")).to_series()
    return steps.filter(steps != 0)


def _is_sequence(column: pl.Series, students: pl.Series) -> bool:
    """Whether each student's values rise or fall through the file, or are shuffled but evenly spaced and distinct."""
    steps = _compute_steps(column, students)
    if max((steps > 0).sum(), (steps < 0).sum()) >= MIN_SORTED_SHARE * len(steps):
        return True
    sorted_steps = _compute_steps(column, students, is_sorted=True)
    return sorted_steps.n_unique() == 1 and len(sorted_steps) >= MIN_SORTED_SHARE * len(steps)


def _may_order(column: pl.Series, students: pl.Series) -> bool:
    """Whether numbers under an unrecognized name may be an order other than the file's."""
    words = set(split_words(column.name))
    if words & DURATION_WORDS or not words & (TIME_WORDS | ORDER_WORDS):
        return False
    steps = _compute_steps(column, students)
    if not (steps < 0).any():
        return False
    # A position inside a lesson restarts, so it has few distinct values.
    distinct_steps = _compute_steps(column, students, is_sorted=True)
    return bool(words & TIME_WORDS) or len(distinct_steps) >= MIN_SORTED_SHARE * len(steps)
