"""The result file of a training stage, which git tracks."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from knowtrace.config.validation import parse_model
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.experiments.format1 import upgrade_result
from knowtrace.experiments.records import Record, SplitName, StoredModel


class Status(StrEnum):
    TRAINED = "trained"
    NOT_RUN = "not_run"  # excluded by params.yaml
    NEEDS_QUESTIONS = "needs_questions"  # not applicable: the dataset has no question ids
    NEEDS_TIMES = "needs_times"  # not applicable: the dataset has no times


class RowSpec(StoredModel):
    """The position of one AUC in the report. A cell of the main table has neither `table` nor `variant`."""

    table: str = ""  # the name of the ablation table, audit or analysis
    variant: str = ""  # the row's label in `table`
    grid: dict[str, Any] = {}  # the row's value of each setting, if `table` is a grid
    split: SplitName = "test"
    status: Annotated[Status, Field(strict=False)] = Status.TRAINED


class ResultRow(RowSpec):
    records: list[Record]  # one per fold and seed; empty unless `status` is TRAINED


class Result(StoredModel):
    format: Literal[2]
    uses_questions: bool = False
    lacks_times: bool = False  # the model uses times, and the dataset has none
    rows: list[ResultRow]


class UnknownFormatError(KnowtraceError):
    """A result file from a later release."""


def make_result_row(spec: RowSpec, records: Iterable[Record]) -> ResultRow:
    """A row with `split: valid` stores no test scores, so that no setting can be chosen by them."""
    update = {"test": None} if spec.split == "valid" else {}
    return ResultRow(**dict(spec), records=[record.model_copy(update=update) for record in records])


def read_result[T: Result](path: Path, result_type: type[T]) -> tuple[T, int]:
    """The content of the result file `path`, migrated to the current format, and the format that it is stored in."""
    content = read_json(path)
    stored_format = content.get("format", 1) if isinstance(content, dict) else layout.RESULT_FORMAT
    if stored_format not in layout.READABLE_RESULT_FORMATS:
        raise UnknownFormatError(
            f"{path} has format {stored_format}; this release reads formats up to {layout.RESULT_FORMAT}"
        )
    if stored_format == 1:
        try:
            content = upgrade_result(content)
        except (AttributeError, LookupError, TypeError) as error:
            raise KnowtraceError(f"{path} is not a valid result file of format 1: {error!r}") from error
    return parse_model(result_type, content, path), stored_format
