"""Reading of a user's log: from a file or a frame to answers in order."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from knowtrace.config.params import LogParseOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs import layouts, skills, time_conventions, values
from knowtrace.data.logs.columns import assign_roles
from knowtrace.data.logs.conventions import Conventions, TrainingContext
from knowtrace.data.logs.copies.merging import merge_copies
from knowtrace.data.logs.files import read_table
from knowtrace.data.logs.formats import PLAIN, LogFormat, detect_format
from knowtrace.data.logs.json_records import flatten_structs
from knowtrace.data.logs.limits import require_within
from knowtrace.data.logs.names import DEFAULT_NAMES, format_names, match_columns
from knowtrace.data.logs.ordering import sort_rows
from knowtrace.data.logs.times import get_ticks_per_second, parse_times

MIN_STUDENTS = 10
SUMMARY_ROW = r"(?i)^(overall |class )?(total|average|mean)s?:?$"


@dataclass(frozen=True)
class Log:
    table: pl.DataFrame  # the input's rows; for a wide or sequence layout, one row per answer
    # student, question, skills (joined), correct (null for a query) and time, which is Datetime("us") in UTC if
    # `conventions.times` is set and otherwise only orders; also duration, in seconds, if `conventions.duration_unit` is
    answers: pl.DataFrame
    row_of_answer: pl.Series  # the row of `table` that each answer was read from
    answer_of_row: pl.Series  # the answer that predicts each row of `table`; null for a dropped row
    dropped: dict[str, int]  # with the answers, these account for every row of a training log
    conventions: Conventions
    is_reshaped: bool


def read_log(
    source: Path | pl.DataFrame,
    options: LogParseOptions,
    origin: object,
    training: TrainingContext | None = None,
    are_columns_optional: bool = False,
) -> Log:
    """With `training`, the log is one to predict: rows with no answer stay, and its answers decide nothing.

    With `are_columns_optional`, a name in `options.columns` that this log lacks is ignored, as it may be another log's.
    """
    table, encoding = (source, None) if isinstance(source, pl.DataFrame) else read_table(source, options, training)
    require_within("rows", table.height, origin)
    remembered = training.options if training else LogParseOptions()
    training_conventions = training.conventions if training else None
    flat_table = flatten_structs(table)
    if are_columns_optional:
        present_columns = _select_present_columns(options.columns, flat_table.columns, options.layout)
        options = options.model_copy(update={"columns": present_columns})
    options = _inherit_options(options, remembered, flat_table.columns)
    log_format = PLAIN if options.layout == "long" else detect_format(flat_table.columns)
    given_columns, is_reshaped = dict(options.columns), True
    if options.layout == "wide" or log_format.is_wide:
        table = flat_table = layouts.unpivot_wide_table(flat_table, given_columns, log_format.missing_values, origin)
        given_columns |= {"question": "question", "correct": "correct"}
    elif options.layout != "long" and layouts.is_pykt_table(table.columns):
        table = flat_table = layouts.explode_pykt_table(table, origin)
    else:
        is_reshaped = False
    if table.is_empty():
        raise KnowtraceError(f"{origin} has a header and no rows")
    roles = assign_roles(flat_table, given_columns, log_format, training_conventions, origin)

    skip_reasons = _find_skip_reasons(flat_table, roles, log_format, origin)
    columns = _select_columns(flat_table, roles, log_format, skip_reasons)
    separator = options.skill_separator or _choose_separator(columns["skills"], log_format, training, origin)
    time_name = columns["time"][0].name
    time_unit = time_conventions.find_time_unit(time_name, options, log_format, training_conventions)
    default_date_order = training_conventions.dates if training_conventions else None
    times = parse_times(columns["time"], origin, options.dates, default_date_order, time_unit)
    correct_values = {**log_format.correct_values, **(options.correct_values or {})}
    pass_mark = log_format.pass_mark if options.pass_mark is None else options.pass_mark
    rows = pl.DataFrame(
        {
            "student": values.parse_ids(columns["student"], origin),
            "question": values.parse_ids(columns["question"], origin),
            "skills": skills.parse_skill_sets(columns["skills"], separator, origin),
            "correct": values.parse_answers(columns["correct"][0], origin, pass_mark, correct_values),
            "time": times.values,
        }
    ).with_row_index("row")
    if training:
        _require_training_columns(rows, roles, given_columns, training, flat_table.columns, origin)
    instants = time_conventions.find_instants(times, time_name, options, training_conventions, origin)

    rows, dropped = _drop_unusable_rows(rows, skip_reasons, keep_queries=training is not None, origin=origin)
    # Within one row of a wide matrix or a sequence, the order is never in doubt.
    rows = sort_rows(rows, options.row_order, "oldest-first" if is_reshaped else remembered.row_order, origin)
    require_within("answers of one student", rows["student_code"].rle().struct["len"].to_numpy().max(), origin)
    if log_format.attempt_column and not match_columns(flat_table.columns, log_format.attempt_column):
        first_attempts = _select_first_attempts(rows, flat_table, log_format)
        dropped["not_a_first_attempt"], rows = rows.height - first_attempts.height, first_attempts
    merged = merge_copies(rows, options, training_conventions, origin)
    require_within("questions", len(values.find_distinct(merged.answers["question"])), origin)
    require_within("distinct sets of skills", len(values.find_distinct(merged.answers["skills"])), origin)
    answers, row_of_answer = merged.answers.drop("row"), merged.answers["row"]
    time_meaning = training_conventions.times if training_conventions else None
    if instants is not None:
        answers = answers.with_columns(time=instants.gather(row_of_answer))
        time_meaning = time_meaning or time_conventions.decide_time_conventions(
            answers, time_name, time_unit, options, log_format
        )
    answers, duration_unit = time_conventions.add_durations(
        answers, row_of_answer, columns["duration"], options, log_format, training_conventions, origin
    )
    conventions = Conventions(
        columns={role: "+".join(names) for role, names in roles.items() if role != "duration" or duration_unit},
        encoding=encoding,
        dates=times.date_order,
        has_calendar_times=get_ticks_per_second(times.values) is not None and not time_unit,
        times=time_meaning,
        duration_unit=duration_unit,
        skill_separator=separator,
        copy_rules=merged.decisions,
        skill_pairs=merged.skill_pairs,
    )
    answer_of_row = pl.repeat(None, table.height, dtype=pl.Int64, eager=True).scatter(rows["row"], merged.answer_of_row)
    dropped = {reason: count for reason, count in (dropped | merged.merged_counts).items() if count}
    return Log(table, answers, row_of_answer, answer_of_row, dropped, conventions, is_reshaped)


def _inherit_options(options: LogParseOptions, remembered: LogParseOptions, header: list[str]) -> LogParseOptions:
    """The options of `fit` that still apply. Its other options act through its `Conventions`, or as defaults."""
    inherited = remembered.model_dump(include={"dates", "pass_mark", "correct_values"})
    if remembered.copies == "none":
        inherited["copies"] = "none"
    has_answer_column = any(match_columns(header, name) for name in DEFAULT_NAMES["correct"][:-1])
    if remembered.layout == "long" or (remembered.layout == "wide" and not has_answer_column):
        inherited["layout"] = remembered.layout
    columns = _select_present_columns(remembered.columns, header, inherited.get("layout"))
    given = options.model_dump(exclude_none=True)
    return options.model_copy(update=inherited | given | {"columns": columns | options.columns})


def _select_present_columns(columns: dict, header: list[str], layout: str | None) -> dict:
    return {
        role: name
        for role, name in columns.items()
        if not name or match_columns(header, name) or (role == "question" and layout == "wide")
    }


def _find_skip_reasons(
    table: pl.DataFrame, roles: dict[str, list[str]], log_format: LogFormat, origin: object
) -> dict[str, pl.Series]:
    """For each reason, the rows that are not answers at all. Their values are not parsed."""
    student = table[roles["student"][0]]
    reasons = {}
    if student.dtype == pl.String:
        other = table[(roles.get("question") or roles["skills"])[0]]
        if other.dtype == pl.String:  # concatenated exports repeat their header
            reasons["repeated_header"] = (student == student.name) & (other == other.name)
        reasons["summary_row"] = student.str.contains(SUMMARY_ROW)
        reasons["no_student"] = student.is_null() | (student == "")
    for rule in log_format.skip_rules:
        for name in match_columns(table.columns, rule.column):
            is_match = values.to_text(table[name], origin).fill_null("").str.contains(rule.pattern)
            reasons[rule.reason] = ~is_match if rule.is_inverted else is_match
    return {reason: is_skipped.fill_null(False) for reason, is_skipped in reasons.items() if is_skipped.any()}


def _select_columns(
    table: pl.DataFrame, roles: dict[str, list[str]], log_format: LogFormat, skip_reasons: dict[str, pl.Series]
) -> dict[str, list[pl.Series]]:
    """Every role's columns, null in skipped rows. A role with no column gets one of nulls."""
    table = table.select(dict.fromkeys(name for names in roles.values() for name in names).keys())
    if log_format.missing_values:
        table = table.with_columns(pl.col(pl.String).replace(log_format.missing_values, None))
    if skip_reasons:
        table = table.select(pl.when(~pl.any_horizontal(skip_reasons.values())).then(pl.all()).name.keep())
    absent = pl.repeat(None, table.height, dtype=pl.String, eager=True)
    return {role: [table[name] for name in roles.get(role, ())] or [absent] for role in DEFAULT_NAMES}


def _choose_separator(
    columns: list[pl.Series], log_format: LogFormat, training: TrainingContext | None, origin: object
) -> str:
    cells = skills.list_distinct_cells(columns, origin)
    if training:
        return skills.match_separator(cells, training.conventions.skill_separator, training.skills)
    is_format_column = log_format.has_kc_models or match_columns([columns[0].name], "skill_id")
    return (is_format_column and log_format.skill_separator) or skills.detect_separator(cells, origin)


def _require_training_columns(
    rows: pl.DataFrame,
    roles: dict[str, list[str]],
    given_columns: dict,
    training: TrainingContext,
    header: list[str],
    origin: object,
) -> None:
    """Without a column that the model was trained with, the predictions would be silently worse."""
    for role, name in ({"correct": "correct"} | training.conventions.columns).items():
        if role in roles or role in given_columns:
            continue
        if role == "skills" and set(rows["question"].drop_nulls().unique()) <= set(training.questions):
            continue  # a known question needs no skills
        if role in ("time", "duration") and not rows["correct"].count():
            continue  # queries alone need no order, and have no duration
        alternative = {"correct": "If nobody has answered yet", "time": "If the rows are in order"}
        raise KnowtraceError(
            f"{origin} has no {role} column, and the model was trained with {name!r}. It has {format_names(header)}.\n"
            f"Name it: --columns {role}=NAME\n{alternative.get(role, 'To predict without it')}, add --columns {role}="
        )


def _drop_unusable_rows(
    rows: pl.DataFrame, skip_reasons: dict[str, pl.Series], keep_queries: bool, origin: object
) -> tuple[pl.DataFrame, dict[str, int]]:
    """A row is counted under the first reason that applies."""
    is_answered = rows["correct"].is_not_null()
    conditions = [
        *skip_reasons.items(),
        ("no_student", rows["student"].is_null()),
        ("skipped_answer_value", rows["correct"].eq_missing(values.SKIPPED)),
        ("no_question_or_skill", rows["question"].is_null() & rows["skills"].is_null()),
        ("no_answer", ~is_answered & (not keep_queries)),
        ("no_time", is_answered & rows["time"].is_null() & (rows["time"].count() > 0)),  # a query with none comes last
    ]
    is_kept, dropped = pl.repeat(True, rows.height, eager=True), dict[str, int]()
    for reason, is_unusable in conditions:
        dropped[reason] = dropped.get(reason, 0) + int((is_kept & is_unusable).sum())
        is_kept &= ~is_unusable
    if not is_kept.any():
        raise KnowtraceError(f"{origin} has no usable rows" + "".join(f"; {k}: {n:,}" for k, n in dropped.items() if n))
    return rows.filter(is_kept), dropped


def _select_first_attempts(rows: pl.DataFrame, table: pl.DataFrame, log_format: LogFormat) -> pl.DataFrame:
    visit_names = [name for column in log_format.visit_columns for name in match_columns(table.columns, column)]
    visits = [table[name].gather(rows["row"]).alias(f"visit {name}") for name in visit_names]
    is_first = rows.with_columns(visits).select(pl.struct("student", "question", *(x.name for x in visits)))
    return rows.filter(is_first.to_series().is_first_distinct() | pl.col("correct").is_null())


def require_trainable(answers: pl.DataFrame, origin: object) -> None:
    student_count = int((answers["student"].value_counts()["count"] > 1).sum())
    if student_count < MIN_STUDENTS:
        raise KnowtraceError(
            f"{origin} has too few students: {student_count} with two answers or more, and {MIN_STUDENTS} are needed"
        )
    if answers["correct"].n_unique() < 2:
        raise KnowtraceError(
            f"every answer in {origin} is {'correct' if answers['correct'][0] else 'wrong'}; both are needed"
        )
