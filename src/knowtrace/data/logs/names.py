"""Matching of column names. Case, spaces and punctuation are ignored."""

import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from knowtrace.data.csv_reader import strip_repeat_suffix

# In order of preference. Ids come before names, which may be blank or shared.
DEFAULT_NAMES = {
    role: names.split()
    for role, names in {
        "student": "student_id user_id learner_id anon_student_id uid student user learner id_number username email "
        "email_address",
        "question": "question_id problem_id item_id exercise_id question problem item exercise problem_name",
        "skills": "skill_id skill_ids kc_id concept_id skills skill skill_name skill_names kc kcs concepts "
        "concept tags",
        "correct": "correct is_correct answered_correctly correctness outcome score",
        "time": "time timestamp start_time answered_at datetime created_at order_id date",
        "duration": "duration duration_seconds duration_sec duration_s duration_ms response_time_ms ms_first_response",
    }.items()
}


@lru_cache(maxsize=2**16)
def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", strip_repeat_suffix(name)).casefold())


def find_similar_columns(header: Sequence[str], name: str) -> list[str]:
    key = normalize_name(name)
    return [column for column in header if column == name or (key and normalize_name(column) == key)]


def match_columns(header: Sequence[str], specification: str) -> list[str]:
    """The columns that `A` or `A+B` names. Empty if one of them is absent."""
    if specification in header:
        return [specification]
    parts = [match_columns(header, part.strip()) for part in specification.split("+")] if "+" in specification else []
    if parts and all(parts):
        return [column for part in parts for column in part]
    return find_similar_columns(header, specification)[:1]


def score_header(cells: Sequence[str], given_columns: Mapping[Any, str]) -> int:
    """The number of roles that `cells` would fill as a header."""
    return sum(
        any(match_columns(cells, name) for name in (given_columns.get(role), *names) if name)
        for role, names in DEFAULT_NAMES.items()
    )


def format_option(role: str, *columns: str) -> str:
    """An option that can be pasted into a shell."""
    return f"--columns {shlex.quote(f'{role}={"+".join(columns)}')}"


def format_names(columns: Sequence[str]) -> str:
    return ", ".join(map(repr, columns))
