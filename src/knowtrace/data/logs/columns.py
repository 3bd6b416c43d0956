"""Assignment of a log's columns to roles. No choice here depends on the answers' values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.csv_reader import strip_repeat_suffix
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.formats import LogFormat
from knowtrace.data.logs.layouts import find_numbered_columns
from knowtrace.data.logs.names import DEFAULT_NAMES, find_similar_columns, format_names, format_option, match_columns
from knowtrace.data.logs.time_columns import choose_time_columns, split_words
from knowtrace.data.logs.values import MISSING

SKILL_WORD = re.compile(r"(sub)?(skill|kc|concept|topic|tag|objective|standard)s?|knowledge|competenc\w+")
KC_MODEL = re.compile(r"(?i)KC ?\((.*)\)(?:\.\d+)?")  # pandas appends .1 to a repeated name
TRIVIAL_KC_MODELS = ("single-kc", "unique-step")


def assign_roles(
    table: pl.DataFrame,
    given_columns: Mapping[Any, str],
    log_format: LogFormat,
    training: Conventions | None,
    origin: object,
) -> dict[str, list[str]]:
    """The columns of each role that has any. A given name wins, then the training log's, the format's, a default."""
    header, roles = table.columns, {}
    for role, specification in given_columns.items():
        roles[role] = match_columns(header, specification) if specification else []
        if specification and not roles[role]:
            raise KnowtraceError(f"{origin} has no column {specification!r}. It has {format_names(header)}.")
        if roles[role] and specification not in header and role != "skills":
            _require_unique(header, role, roles[role], origin)
    for role in (role for role in DEFAULT_NAMES if role not in roles):
        unclaimed = [name for name in header if not any(name in columns for columns in roles.values())]
        training_name = training.columns.get(role) if training else None
        preferred_names = [*filter(None, [training_name]), *log_format.columns.get(role, ())]
        if role == "time":
            _require_roles(roles, header, training is None, origin)
            is_trusted = bool(log_format.columns.get(role)) or bool(training and not training.has_calendar_times)
            preferred_columns = _find_filled_columns(table, unclaimed, preferred_names)
            roles[role] = choose_time_columns(table, unclaimed, roles["student"], preferred_columns, is_trusted, origin)
        elif role == "duration" and training and not training.duration_unit:
            roles[role] = []
        elif role == "skills" and log_format.has_kc_models and not match_columns(header, training_name or ""):
            roles[role] = _choose_kc_model(table) or _find_filled_columns(table, unclaimed, DEFAULT_NAMES[role])
        else:
            roles[role] = _find_filled_columns(table, unclaimed, preferred_names + DEFAULT_NAMES[role])
            if role == "question" and roles[role] and not training_name:
                roles[role] += _find_step_column(table, [name for name in unclaimed if name not in roles[role]])
        if role != "skills" and not any(name in preferred_names for name in roles[role]):
            _require_unique(header, role, roles[role], origin)
    _require_roles(roles, header, training is None, origin)
    if roles["skills"]:  # an export repeats the column for each further skill
        repeats = [name for name in header if strip_repeat_suffix(name) in roles["skills"]]
        roles["skills"] = list(dict.fromkeys(roles["skills"] + repeats))
    elif "skills" not in given_columns and (not training or "skills" in training.columns):
        _raise_on_unused_skill_columns(table, roles, origin)
    return {role: roles[role] for role in DEFAULT_NAMES if roles[role]}


def _count_filled(column: pl.Series) -> int:
    return int((~column.is_in([*MISSING, "."])).sum()) if column.dtype == pl.String else column.count()


def _is_filled(column: pl.Series) -> bool:
    return bool(_count_filled(column.head(100)) or _count_filled(column))


def _find_filled_columns(table: pl.DataFrame, header: Sequence[str], specifications: Sequence[str]) -> list[str]:
    """The first match, passing over blank columns if another has values."""
    matches = [columns for specification in specifications if (columns := match_columns(header, specification))]
    if matches and "correct" in specifications:  # a blank column of answers holds queries
        return matches[0]
    return next((columns for columns in matches if _is_filled(table[columns[0]])), matches[0] if matches else [])


def _find_step_column(table: pl.DataFrame, header: Sequence[str]) -> list[str]:
    """A step's name is unique only within its problem. A `step` of numbers is a position in the history."""
    for name in match_columns(header, "step"):
        if table[name].dtype == pl.String and table[name].head(100).str.contains(r"[^\d.\s]").any():
            return [name]
    return match_columns(header, "step_name")


def _choose_kc_model(table: pl.DataFrame) -> list[str]:
    """`Default` if it is filled, or else the first of the models that label the most rows."""
    models: dict[str, list[str]] = {}
    for name in table.columns:
        if (match := KC_MODEL.fullmatch(strip_repeat_suffix(name))) and match[1].lower() not in TRIVIAL_KC_MODELS:
            models.setdefault(match[1].lower(), []).append(name)
    counts = {model: count for model, names in models.items() if (count := _count_filled(table[names[0]]))}
    return models["default" if "default" in counts else max(counts, key=counts.__getitem__)] if counts else []


def _require_unique(header: Sequence[str], role: str, columns: Sequence[str], origin: object) -> None:
    if len(columns) == 1 and len(similar_columns := find_similar_columns(header, columns[0])) > 1:
        options = " or ".join(format_option(role, name) for name in similar_columns)
        raise KnowtraceError(f"{origin} has two columns like {columns[0]!r}. Name one: {options}")


def _require_roles(roles: Mapping[str, list[str]], header: Sequence[str], needs_answers: bool, origin: object) -> None:
    groups = [["student"], ["question", "skills"], *([["correct"]] if needs_answers else [])]
    if not (missing := [group for group in groups if not any(roles[role] for role in group)]):
        return
    description = " and no ".join(f"{' or '.join(group)} column" for group in missing)
    advice = f"Name {'it' if len(missing) == 1 else 'them'}: --columns {','.join(f'{g[0]}=NAME' for g in missing)}"
    if groups[1] in missing:
        advice += " (skills=NAME may replace question=NAME)"
        student_option = "" if roles["student"] else " --columns student=NAME"
        wide_advice = f"If each question has its own column, add --layout wide{student_option}"
        if len(find_numbered_columns(header)) > 1:
            advice = f"{wide_advice}\nIf each row is one answer, {advice[0].lower()}{advice[1:]}"
        elif not roles["correct"]:
            advice = f"{advice}\n{wide_advice}"
    raise KnowtraceError(f"{origin} has no {description}. It has {format_names(header)}.\n{advice}")


def _raise_on_unused_skill_columns(table: pl.DataFrame, roles: Mapping[str, list[str]], origin: object) -> None:
    candidates = [
        name
        for name in table.columns
        if any(map(SKILL_WORD.fullmatch, split_words(name)))
        and not any(name in columns for columns in roles.values())
        and not any(model in name.lower() for model in TRIVIAL_KC_MODELS)
        and _is_filled(table[name])
    ]
    if not candidates:
        return
    is_series = len({re.sub(r"\d+", "", name) for name in candidates}) == 1  # skill_1, skill_2, …
    options = [format_option("skills", *candidates)] if is_series else [format_option("skills", x) for x in candidates]
    raise KnowtraceError(
        f"{origin}: {format_names(candidates)} may hold skills, and would go unused.\nIf so, add "
        f"{' or '.join(options)}\nIf not, add --columns skills="
    )
