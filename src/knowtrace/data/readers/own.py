"""A user's own log, as a study's dataset."""

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.columns import Column
from knowtrace.data.logs.json_records import flatten_structs
from knowtrace.data.logs.log import Log, read_log
from knowtrace.data.logs.names import format_names, match_columns
from knowtrace.data.logs.numbers import parse_feature_values
from knowtrace.data.logs.skills import fill_missing_skills, unescape_skill
from knowtrace.data.readers.raw import FEATURE_PREFIX, NO_QUESTION, RawLog, ReadRequest

OUTCOME_ROLES = ("correct", "time", "duration")  # their columns reveal the row's own answer or its duration


def read_answers(request: ReadRequest) -> RawLog:
    (path,) = request.paths
    log = read_log(path, request.params.reading, path)
    declared_features = tuple(Column(name, known) for name, known in request.params.features.items())
    rows = fill_missing_skills(log.answers).with_columns(
        pl.col("skills").str.split(";").list.eval(unescape_skill(pl.element())),
        pl.col("correct").cast(pl.Float64),
        *(read_feature(log, feature, path) for feature in declared_features),
    )
    if rows["question"].is_not_null().any():
        rows = rows.with_columns(pl.col("question").fill_null(NO_QUESTION))
    times = log.conventions.times
    raw_log = RawLog(
        rows if times else rows.drop("time"),
        time_marks=times.marks if times else "submission",
        declared_features=declared_features,
        dropped_counts=dict(log.dropped),
    )
    raw_log.rows_read = log.table.height
    return raw_log


def read_feature(log: Log, feature: Column, path: object) -> pl.Series:
    """The values of `feature` for each of `log.answers`. `path` names the log in errors."""
    table = flatten_structs(log.table)
    if len(names := match_columns(table.columns, feature.name)) != 1:
        raise KnowtraceError(
            f"{path} has no column {feature.name!r}, which `features` declares. It has {format_names(table.columns)}"
        )
    for role in OUTCOME_ROLES if feature.known == "before" else ():
        if role in log.conventions.columns and names[0] in match_columns(table.columns, log.conventions.columns[role]):
            raise KnowtraceError(
                f"{path}: {names[0]!r} is the {role} column, which would leak the answer as a feature that is known "
                f"before it. Write `{feature.name}: after` under `features`"
            )
    values = parse_feature_values(table[names[0]].gather(log.row_of_answer), log.row_of_answer, path)
    return pl.Series(FEATURE_PREFIX + feature.name, values)
