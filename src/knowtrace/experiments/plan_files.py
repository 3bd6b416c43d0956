"""The plan files in runs/plans. With one, a stage that has nothing to train writes its result without loading torch."""

from pathlib import Path
from typing import Any

from knowtrace.core import layout
from knowtrace.core.files import compute_sha256, write_json, write_text
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.dataset_summary import summarise_dataset
from knowtrace.experiments.record_cache import find_computable_fractions, find_record, read_cache_file
from knowtrace.experiments.records import Record, StoredModel
from knowtrace.experiments.results import Result, RowSpec, Status, make_result_row

PLAN_DIRECTORY = Path("runs/plans")
FINGERPRINT = PLAN_DIRECTORY / "fingerprint"
PLANNING_SOURCES = ["plans.py", "analyses/**/*.py", "config/**/*.py", "experiments/**/*.py", "models/**/*.py"]


class RowDescription(StoredModel):
    spec: RowSpec
    recipes: list[dict[str, Any]]  # the canonical `TrainingRun.recipe` of each fold and seed


class PlanDescription(StoredModel):
    """Everything that a stage's result depends on, except the data, which DVC tracks itself."""

    format: int
    dataset: str
    uses_questions: bool
    needs_questions: bool
    uses_times: bool
    needs_times: bool
    rows: list[RowDescription]
    versions: dict[str, int] = {}  # of any code that computes more of the result than its records
    multi_step: list[str] = []  # the observed fractions to score

    def find_unmet_requirement(self) -> Status | None:
        """Why the model is not applicable to the dataset, or None if it is. This reads the dataset's files."""
        if self.needs_questions and not summarise_dataset(self.dataset).has_questions:
            return Status.NEEDS_QUESTIONS
        if self.needs_times and not summarise_dataset(self.dataset).has_times:
            return Status.NEEDS_TIMES
        return None


def collect_result(plan: PlanDescription) -> Result | None:
    """Assemble the result of `plan` from cached records. None if a training or a multi-step score is pending."""
    if unmet_requirement := plan.find_unmet_requirement():
        rows = [make_result_row(row.spec.model_copy(update={"status": unmet_requirement}), []) for row in plan.rows]
        return Result(format=2, uses_questions=plan.uses_questions, rows=rows)
    rows, dataset = [], summarise_dataset(plan.dataset)
    data_fields = {"dataset": plan.dataset, "data_hash": dataset.data_hash}
    for row in plan.rows:
        records = [find_record(data_fields | recipe, row.spec.split) for recipe in row.recipes]
        if not all(record and not find_computable_fractions(record, plan.multi_step) for record in records):
            return None
        rows.append(make_result_row(row.spec, (_select_fractions(x, plan.multi_step) for x in records if x)))
    lacks_times = plan.uses_times and not dataset.has_times and any(row.records for row in rows)
    return Result(format=2, uses_questions=plan.uses_questions, lacks_times=lacks_times, rows=rows)


def _select_fractions(record: Record, fractions: list[str]) -> Record:
    """Stages share records, and a result must not depend on the scores that another stage added."""
    scores = record.test.multi_step if record.test else {}
    return record.replace_multi_step_scores({key: scores[key] for key in fractions if key in scores})


def write_plan_files(plans: dict[tuple[str, str], PlanDescription]) -> None:
    """`plans` is keyed by stage and name, such as ("train", "assist09-dkt")."""
    FINGERPRINT.unlink(missing_ok=True)
    for stale_file in {*PLAN_DIRECTORY.glob("*/*.json")} - {_get_plan_path(*key) for key in plans}:
        stale_file.unlink()
    write_text(PLAN_DIRECTORY / ".gitignore", "*\n")
    for key, plan in plans.items():
        write_json(_get_plan_path(*key), plan.to_json())
    write_text(FINGERPRINT, _compute_fingerprint())


def read_current_plan(stage: str, name: str) -> PlanDescription | None:
    """None if the plan file is missing or possibly stale, as when a stage is run without `plan` after an edit."""
    is_current = FINGERPRINT.exists() and FINGERPRINT.read_text() == _compute_fingerprint()
    return read_cache_file(_get_plan_path(stage, name), PlanDescription) if is_current else None


def _get_plan_path(stage: str, name: str) -> Path:
    return PLAN_DIRECTORY / stage / f"{name}.json"


def _compute_fingerprint() -> str:
    """A hash of the files that determine the plans: params.yaml, the study's models and the planning code."""
    sources = sorted(path for pattern in PLANNING_SOURCES for path in layout.PACKAGE.glob(pattern))
    return compute_key(
        [compute_sha256(path) for path in [layout.PARAMS, *sorted(Path("models").rglob("*.py")), *sources]]
    )
