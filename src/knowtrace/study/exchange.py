"""A study's side of offline training: selecting the trainings of a bundle, and importing their records."""

from fnmatch import fnmatchcase
from pathlib import Path

from knowtrace.config.validation import parse_model
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.planned_rows import find_pending_trainings
from knowtrace.experiments.record_cache import import_record
from knowtrace.experiments.records import Record
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.plans import Plan


def select_trainings(plans: dict[str, Plan], stage_patterns: list[str], include_finished: bool) -> list[TrainingRun]:
    """The distinct trainings of the stages that match one of `stage_patterns`, or of all stages if it is empty."""
    for pattern in stage_patterns:
        if not any(fnmatchcase(stage, pattern) for stage in plans):
            raise KnowtraceError(f"no training stage matches {pattern!r}; they have names such as {next(iter(plans))}")
    trainings = [
        training
        for stage, plan in plans.items()
        if any(fnmatchcase(stage, pattern) for pattern in stage_patterns or ["*"])
        for row in plan.get_applicable_rows()
        for training in (row.trainings if include_finished else find_pending_trainings(row.trainings, row.spec.split))
    ]
    return list({training.directory: training for training in trainings}.values())


def read_records(records_path: Path) -> list[Record]:
    """The records in the file that a bundle's `train` command wrote."""
    match read_json(records_path):
        case {"format": version} if version != layout.RESULT_FORMAT:
            raise KnowtraceError(f"{records_path} has format {version}; this release reads {layout.RESULT_FORMAT}")
        case {"format": _, "records": list(records)} if all(
            isinstance(record, dict) and "test" in record for record in records
        ):
            return [parse_model(Record, record, records_path, f"records.{i}") for i, record in enumerate(records)]
    raise KnowtraceError(f"{records_path} is not a file of records, as a bundle's `train` command writes")


def collect_records(plans: dict[str, Plan], records: list[Record]) -> int:
    """Import the `records` whose cache key is that of a planned training, and return their count."""
    planned_keys = {compute_key(training.identity) for plan in plans.values() for training in plan.list_trainings()}
    matching = [record for record in records if compute_key(record.training.to_json()) in planned_keys]
    for record in matching:
        import_record(record)
    return len(matching)
