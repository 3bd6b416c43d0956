"""The field's export formats, as data. A header that has a format's signature selects it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from knowtrace.config.params import TimeUnit
from knowtrace.data.logs.names import normalize_name


@dataclass(frozen=True)
class SkipRule:
    """Rows whose `column` matches `pattern` are not answers. With `is_inverted`, the other rows are not."""

    reason: str
    column: str
    pattern: str
    is_inverted: bool = False


@dataclass(frozen=True)
class LogFormat:
    name: str
    signature: Sequence[str] = ()  # patterns that must each match a normalized column name
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by role, in order of preference
    correct_values: Mapping[str, Any] = field(default_factory=dict)
    pass_mark: float | None = None
    skill_separator: str | None = None
    missing_values: Sequence[str] = ()
    skip_rules: Sequence[SkipRule] = ()
    visit_columns: Sequence[str] = ()  # with no attempt counter, only a question's first row in each visit counts
    attempt_column: str = ""
    has_kc_models: bool = False  # DataShop's `KC (model)` columns
    has_literal_quotes: bool = False  # the exporter does not escape quotes
    is_wide: bool = False
    start_time_columns: Sequence[str] = ()  # any other time column marks submission
    units: Mapping[str, TimeUnit] = field(default_factory=dict)  # by normalized name, where the name states none

    def get_unit(self, column_name: str) -> TimeUnit | None:
        return self.units.get(normalize_name(column_name))


PLAIN = LogFormat("plain")

_DATASHOP = LogFormat(
    "DataShop",
    correct_values=dict.fromkeys(("hint", "initial_hint", "hint_level_change", "error", "bug"), "wrong")
    | {"ok": "correct", "study": "skip", "unknown": "skip"},
    skill_separator="~~",
    missing_values=(".",),
    has_kc_models=True,
    has_literal_quotes=True,
)
_STEP_IDS = {"student": ["Anon Student Id"], "question": ["Problem Name+Step Name"]}
_STEP_TIMES = ["First Transaction Time", "Step Start Time", "Step End Time"]

FORMATS = [
    replace(
        _DATASHOP,
        name="DataShop student-step or KDD Cup 2010",
        signature=["anonstudentid", "(correct)?firstattempt"],
        # `Step Duration (sec)` is used only on request: it includes retries that follow the next steps' answers.
        columns=_STEP_IDS | {"correct": ["First Attempt", "Correct First Attempt"], "time": _STEP_TIMES},
        start_time_columns=["Step Start Time"],
    ),
    replace(
        _DATASHOP,
        name="DataShop transactions",
        signature=["anonstudentid", "problemname", "outcome"],
        columns=_STEP_IDS | {"correct": ["Outcome"], "time": ["Time"], "duration": ["Duration (sec)"]},
        skip_rules=[
            SkipRule("not_an_attempt", "Step Name", r"^\.?$"),
            SkipRule("not_a_first_attempt", "Attempt At Step", r"^([2-9]|[1-9]\d)"),
        ],
        attempt_column="Attempt At Step",
        visit_columns=["Problem View", "Problem Start Time", "Session Id"],
    ),
    # `prior_question_elapsed_time` is the previous bundle's mean, so it is not the duration of its row.
    LogFormat(
        "Riiid",
        signature=["userid", "contentid", "contenttypeid", "answeredcorrectly"],
        columns={"question": ["content_id"], "time": ["timestamp"]},
        skip_rules=[SkipRule("lecture", "content_type_id", "(?i)^(1|true)")],
        units={"timestamp": "ms", "priorquestionelapsedtime": "ms"},
    ),
    LogFormat(
        "EdNet KT1",
        signature=["solvingid", "elapsedtime"],
        columns={"duration": ["elapsed_time"]},
        units={"elapsedtime": "ms"},
    ),
    # In ASSISTments, partial credit means that the first attempt was wrong or used a hint.
    LogFormat(
        "ASSISTments 2009 or 2012",
        signature=["userid", "problemid", "assistmentid", "orderid|problemlogid"],
        columns={"skills": ["skill_id"], "time": ["order_id", "start_time+problem_log_id"]},
        start_time_columns=["start_time"],
        units={"overlaptime": "ms"},
        skill_separator="_",
        pass_mark=1,
    ),
    LogFormat(
        "ASSISTments 2015",
        signature=["userid", "logid", "sequenceid", "correct"],
        columns={"skills": ["skill_id", "sequence_id"], "time": ["log_id"]},
        pass_mark=1,
    ),
    LogFormat(
        "ASSISTments 2017",
        signature=["studentid|itestid", "actionnum", "problemid", "starttime"],
        columns={"student": ["studentId", "ITEST_id"], "time": ["startTime+action_num"], "duration": ["timeTaken"]},
        start_time_columns=["startTime"],
    ),
    LogFormat(
        "Moodle grades",
        signature=["emailaddress|idnumber|username", r"grade\d+", r"q1\d+"],
        columns={"time": ["Started on", "Started"]},
        start_time_columns=["Started on", "Started"],
        missing_values=("-", "Requires grading", "Not yet graded"),
        is_wide=True,
    ),
    LogFormat(
        "xAPI statements",
        signature=["verbid", "objectid", "resultsuccess"],
        columns={
            "student": ["actor.account.name", "actor.mbox", "actor.mbox_sha1sum", "actor.openid"],
            "question": ["object.id"],
            "correct": ["result.success"],
            "time": ["timestamp", "stored"],
            "duration": ["result.duration"],
        },
        skip_rules=[SkipRule("not_an_attempt", "verb.id", "(?i)answered$", is_inverted=True)],
    ),
]


def detect_format(header: Sequence[str]) -> LogFormat:
    names = [normalize_name(name) for name in header]
    for log_format in FORMATS:
        if all(any(re.fullmatch(pattern, name) for name in names) for pattern in log_format.signature):
            return log_format
    return PLAIN
