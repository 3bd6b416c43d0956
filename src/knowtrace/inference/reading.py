"""Reading of the API's logs: paths or frames, one or several, for `fit` or for a fitted model."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.config.params import LogParseOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.combining import combine_logs
from knowtrace.data.logs.conventions import Conventions, TrainingContext
from knowtrace.data.logs.features import compute_features
from knowtrace.data.logs.log import Log, read_log
from knowtrace.data.logs.names import format_names, match_columns
from knowtrace.data.logs.times import convert_to_instants
from knowtrace.data.readers.own import read_feature
from knowtrace.data.readers.raw import FEATURE_PREFIX
from knowtrace.inference.storage import Manifest
from knowtrace.inference.summary import format_row_counts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    content: Path | pl.DataFrame
    origin: str  # its name in messages

    @property
    def byte_count(self) -> float:
        return self.content.stat().st_size if isinstance(self.content, Path) else self.content.estimated_size()


@dataclass(frozen=True)
class TrainingLog:
    answers: pl.DataFrame  # as `Log.answers`, with no queries
    dropped: dict[str, int]
    conventions: Conventions
    origin: str


@dataclass(frozen=True)
class PredictionLog:
    """Logs that a fitted model predicts, combined with their history."""

    answers: pl.DataFrame  # as `Log.answers`, with the history of `students` and a column for each feature
    logs: list[Log]  # not the history's
    answer_indices: list[pl.Series]  # for each of `logs`, the index in `answers` that predicts each of its answers
    students: pl.Series  # the distinct students of `logs`
    returning_student_count: int  # of `students`, those with an answer in the history
    origin: str


def is_pandas_frame(log: object) -> bool:
    """It does not import pandas."""
    return any(
        cls.__module__.partition(".")[0] == "pandas" and cls.__name__ == "DataFrame" for cls in type(log).__mro__
    )


def list_sources(logs: Any, role: str) -> list[Source]:
    """`logs` is a path, a polars or pandas frame, or a list of them. `role` names a frame in messages."""
    if not isinstance(logs, list | tuple):
        return [_make_source(logs, f"the {role}")]
    return [_make_source(log, f"{role} {number}") for number, log in enumerate(logs, 1)]


def _make_source(log: Any, frame_name: str) -> Source:
    if isinstance(log, Source):
        return log
    if isinstance(log, str | os.PathLike):
        return Source(Path(log), str(log))
    if isinstance(log, pl.DataFrame | pl.LazyFrame):
        return Source(log.lazy().collect(), frame_name)
    if not is_pandas_frame(log):
        raise KnowtraceError(f"{frame_name} should be a path, or a polars or pandas frame, not {type(log).__name__}")
    if len({str(name) for name in log.columns}) < len(log.columns):
        raise KnowtraceError(f"{frame_name} has two columns of one name")

    def join_list(value: Any) -> Any:  # a column of objects may mix lists, numbers and text
        return ";".join(map(str, value)) if hasattr(value, "__iter__") and not isinstance(value, str) else value

    texts = {str(name): x.map(join_list).astype("string") for name, x in log.items() if x.dtype == object}
    return Source(pl.from_pandas(log.rename(columns=str).assign(**texts)), frame_name)


def _join_origins(sources: Sequence[Source]) -> str:
    if not sources:
        raise KnowtraceError("the list of logs is empty")
    return " and ".join(source.origin for source in sources)


def _require_named_columns(logs: Sequence[Log], options: LogParseOptions, origin: str) -> None:
    """Of several logs, a name in `options.columns` applies to those that have the column. One of them must."""
    for role, name in options.columns.items():
        used_names = [log.conventions.columns.get(role, "") for log in logs]
        header = list(dict.fromkeys(column for log in logs for column in log.table.columns))
        if name and len(logs) > 1 and not match_columns([*header, *used_names], name):
            raise KnowtraceError(f"none of {origin} has a column {name!r}. They have {format_names(header)}.")


def read_training_logs(sources: Sequence[Source], options: LogParseOptions) -> TrainingLog:
    """The largest of `sources` decides the conventions, and the others are read as logs to predict would be."""
    origin, largest = _join_origins(sources), max(sources, key=lambda source: source.byte_count)
    main_log = read_log(largest.content, options, largest.origin, are_columns_optional=len(sources) > 1)
    conventions = main_log.conventions
    if len(sources) == 1:
        return TrainingLog(main_log.answers, main_log.dropped, conventions, origin)
    questions, skill_sets = (main_log.answers[name].unique().drop_nulls() for name in ("question", "skills"))
    context = TrainingContext(options, conventions, set(questions), set(skill_sets.str.split(";").explode()))
    logs = [
        main_log if source is largest else read_log(source.content, options, source.origin, context, True)
        for source in sources
    ]
    _require_named_columns(logs, options, origin)
    combined = combine_logs(logs, [source.origin for source in sources], options, None)
    dropped = Counter(combined.dropped)
    for log in logs:
        dropped.update(log.dropped)
        dropped["no_answer"] += log.row_of_answer.n_unique() - log.answers["correct"].count()
    # A rule that fired on the largest log has no rows left in the combined one.
    copy_rules = conventions.copy_rules | {
        name: is_copy or conventions.copy_rules.get(name, False) for name, is_copy in combined.copy_rules.items()
    }
    return TrainingLog(
        combined.answers, dict(+dropped), conventions.model_copy(update={"copy_rules": copy_rules}), origin
    )


def read_prediction_logs(
    sources: Sequence[Source], history: Sequence[Source], options: LogParseOptions, manifest: Manifest
) -> PredictionLog:
    """Read `sources` and `history` under the conventions of `manifest`. `options` apply to each that they fit."""
    origin, vocabulary, all_sources = _join_origins(sources), manifest.vocabulary, [*history, *sources]
    context = TrainingContext(manifest.reading, manifest.conventions, vocabulary.questions, vocabulary.sets_by_skill)
    # Even for a model that reads no times, the rules for copies count in seconds.
    options = options.model_copy(update={"time_unit": options.time_unit or manifest.reading.time_unit})
    # `correct=` declares a log of queries, which a history never is.
    history_columns = {role: name for role, name in options.columns.items() if name or role != "correct"}
    logs = []
    for index, source in enumerate(all_sources):
        log_options = options.model_copy(update={"columns": history_columns}) if index < len(history) else options
        log = read_log(source.content, log_options, source.origin, context, len(all_sources) > 1)
        features = [read_feature(log, column, source.origin) for column in vocabulary.declared_features]
        logs.append(replace(log, answers=log.answers.with_columns(features)))
        if log.dropped:
            counts = format_row_counts(log.dropped)
            logger.warning("%s: these rows enter no history of their own: %s.", source.origin, counts)
    _require_named_columns(logs, options, _join_origins(all_sources))
    history_logs, logs = logs[: len(history)], logs[len(history) :]
    students = pl.concat(log.answers["student"].unique() for log in logs).unique()
    is_relevant = pl.col("correct").is_not_null() & pl.col("student").is_in(students.implode())
    history_logs = [replace(log, answers=log.answers.filter(is_relevant)) for log in history_logs]
    returning_students = {student for log in history_logs for student in log.answers["student"].unique()}
    if history and not returning_students:
        logger.warning("No student of %s has an answer in %s. Do their ids differ?", origin, _join_origins(history))

    if manifest.reading.copies == "none" and not options.copies:
        options = options.model_copy(update={"copies": "none"})
    origins = [source.origin for source in all_sources]
    combined = combine_logs([*history_logs, *logs], origins, options, manifest.conventions)
    if combined.dropped:
        counts = format_row_counts(combined.dropped)
        logger.warning("%s: these answers are counted once: %s.", _join_origins(all_sources), counts)
    answers = add_feature_columns(combined.answers, manifest.conventions)
    answer_indices = combined.answer_indices[len(history) :]
    return PredictionLog(answers, logs, answer_indices, students, len(returning_students), origin)


def add_feature_columns(answers: pl.DataFrame, conventions: Conventions) -> pl.DataFrame:
    """`answers`, with a float32 column for each of `conventions.features`, as `Vocabulary.encode` takes them."""
    features = compute_features(answers, conventions)
    return answers.with_columns(pl.Series(FEATURE_PREFIX + column.name, values) for column, values in features.items())


def get_answer_seconds(answers: pl.DataFrame) -> pl.Series:
    """The times of the answered rows, in seconds since 1970. Empty unless they are dates or have a known unit."""
    instants = convert_to_instants(answers["time"].filter(answers["correct"].is_not_null()))
    return pl.Series(dtype=pl.Float64) if instants is None else instants.drop_nulls().to_physical() / 10**6
