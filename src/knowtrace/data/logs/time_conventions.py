"""Decides what a log's times and durations mean. A log to predict follows the training log's decisions."""

import logging

import polars as pl

from knowtrace.config.params import LogParseOptions, TimeUnit
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.conventions import Conventions, TimeConventions
from knowtrace.data.logs.durations import are_durations_shared, infer_duration_unit, parse_durations
from knowtrace.data.logs.formats import LogFormat
from knowtrace.data.logs.names import format_option, match_columns
from knowtrace.data.logs.time_columns import TIME_WORDS, split_words
from knowtrace.data.logs.times import Times
from knowtrace.data.timing import compute_elapsed_seconds, find_resolution_seconds, has_joint_submissions

logger = logging.getLogger(__name__)


def find_time_unit(
    column_name: str, options: LogParseOptions, log_format: LogFormat, training: Conventions | None
) -> TimeUnit | None:
    """The declared unit of numeric times. Without one, only Unix times are real times."""
    if options.time_unit and options.time_unit != "none":
        return options.time_unit
    if training and training.times and _is_training_column(column_name, "time", training):
        return training.times.unit or log_format.get_unit(column_name)
    return log_format.get_unit(column_name)


def _is_training_column(column_name: str, role: str, training: Conventions) -> bool:
    """A unit that was given to `fit` applies to that column only. Of `A+B`, the first column has the unit."""
    specification = training.columns.get(role, "")
    return any(match_columns([column_name], name) for name in (specification, specification.partition("+")[0]))


def find_instants(
    times: Times, column_name: str, options: LogParseOptions, training: Conventions | None, origin: object
) -> pl.Series | None:
    """The times that reach the model, or None if they only order the rows."""
    if training:
        if not training.times:
            return None
        if options.time_marks not in (None, training.times.marks):
            raise KnowtraceError(
                f"the model was trained with --time-marks {training.times.marks}, not {options.time_marks}"
            )
        if options.time_unit == "none" or not times.values.count():
            return pl.repeat(None, len(times.values), dtype=pl.Datetime("us"), eager=True)
        if times.instants is None:
            raise KnowtraceError(
                f"{origin}: {column_name!r} holds neither dates nor Unix times, and the model was trained with times.\n"
                "If it holds seconds, add --time-unit s\nTo use it for the order alone, add --time-unit none"
            )
        return times.instants
    if options.time_unit == "none":
        return None
    if times.instants is not None:
        return times.instants
    if options.time_marks or options.time_unit:
        option = "--time-marks" if options.time_marks else "--time-unit"
        raise KnowtraceError(
            f"{origin}: {option} needs dates, Unix times, or numbers with a --time-unit. "
            "Name their column: --columns time=NAME"
        )
    if TIME_WORDS & set(split_words(column_name)) and times.values.dtype.is_numeric() and times.values.count():
        logger.warning(
            "%s: the unit of %r is unknown, so it only orders the answers. To give models the time between answers, "
            "add --time-unit s (or ms, min, h, d).",
            origin,
            column_name,
        )
    return None


def decide_time_conventions(
    answers: pl.DataFrame, column_name: str, unit: TimeUnit | None, options: LogParseOptions, log_format: LogFormat
) -> TimeConventions:
    """For a training log whose `answers` have real times. `unit` is a result of `find_time_unit`."""
    is_start = any(match_columns([column_name], name) for name in log_format.start_time_columns)
    resolution_seconds = find_resolution_seconds(compute_elapsed_seconds(answers))
    return TimeConventions(
        marks=options.time_marks or ("start" if is_start else "submission"),
        unit=unit,
        resolution_seconds=resolution_seconds,
        joint_submissions=has_joint_submissions(answers, resolution_seconds),
    )


def add_durations(
    answers: pl.DataFrame,
    row_of_answer: pl.Series,
    columns: list[pl.Series],
    options: LogParseOptions,
    log_format: LogFormat,
    training: Conventions | None,
    origin: object,
) -> tuple[pl.DataFrame, TimeUnit | None]:
    """`answers`, with `duration` in seconds if the model gets durations, and `Conventions.duration_unit`."""
    column, *other_columns = columns
    if other_columns:
        raise KnowtraceError(f"{origin}: duration takes one column, not {len(columns)}")
    if not (training.duration_unit if training else column.count()):
        return answers, None
    unit = log_format.get_unit(column.name) or infer_duration_unit(column.name)
    if training and training.duration_unit and _is_training_column(column.name, "duration", training):
        unit = training.duration_unit
    unit = options.duration_unit or unit
    try:
        seconds = parse_durations(column, unit, origin).gather(row_of_answer)
    except KnowtraceError:
        if training or "duration" in options.columns:
            raise
        logger.warning("%s: %r is not used, as some of its values are not durations.", origin, column.name)
        return answers, None
    timed_answers = answers.with_columns(duration=pl.when(pl.col("correct").is_not_null()).then(seconds))
    if training:
        return timed_answers, training.duration_unit
    if seconds.count() and _should_use_durations(timed_answers, column.name, options, origin):
        return timed_answers, unit
    return answers, None


def _should_use_durations(answers: pl.DataFrame, column_name: str, options: LogParseOptions, origin: object) -> bool:
    """For a training log. A duration that several answers share leaks, so it is used only if the user named it."""
    if not are_durations_shared(answers):
        return True
    is_named = "duration" in options.columns
    logger.warning(
        "%s: consecutive answers often share their %r, so it may include the time spent on later answers. %s",
        origin,
        column_name,
        "To leave it out, add --columns duration="
        if is_named
        else f"It is not used; to use it, add {format_option('duration', column_name)}",
    )
    return is_named
