"""Records in runs/trainings: local ones, beside their weights, and ones imported from tracked result files."""

from pathlib import Path
from typing import Any

from knowtrace.core import layout
from knowtrace.core.files import write_json
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.format1 import downgrade_identity
from knowtrace.experiments.records import Record, SplitName, StoredModel

RECORD = "record.json"


def read_cache_file[T: StoredModel](path: Path, content_type: type[T]) -> T | None:
    """None if `path` is missing or damaged. A damaged file is deleted, with a note."""
    try:
        return content_type.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        print(f"note: {path} is truncated or damaged, so it is computed again", flush=True)
        path.unlink(missing_ok=True)
        return None


def get_training_directory(identity: dict[str, Any]) -> Path:
    return layout.TRAININGS / identity["dataset"] / identity["model"] / compute_key(identity)


def get_import_path(key_fields: Any) -> Path:
    return layout.IMPORTED / f"{compute_key(key_fields)}.json"


def import_record(record: Record) -> None:
    """A record without test scores never replaces one that has them."""
    path = get_import_path(record.training.to_json())
    existing = read_cache_file(path, Record)
    if existing is None or (record != existing and (record.test or not existing.test)):
        write_json(path, record.to_json())


def find_record(identity: dict[str, Any], split: SplitName) -> Record | None:
    """The record of the training `identity` with scores for `split`, or None if the training is pending.

    An imported record takes precedence, so that rewriting a result file never changes its committed scores.
    """
    record = read_cache_file(get_import_path(identity), Record)
    if not (record and record.has_scores(split)) and layout.IMPORTED.exists():
        record = read_cache_file(get_import_path(downgrade_identity(identity)), Record)
    if record and record.has_scores(split):
        return update_format1_identity(record, identity)
    return read_cache_file(get_training_directory(identity) / RECORD, Record)


def update_format1_identity(record: Record, identity: dict[str, Any]) -> Record:
    """Restore the fields that `downgrade_identity` changes. A record of the current format is unaffected."""
    if record.training.data_hash == identity["data_hash"]:
        return record
    return record.replace_identity(
        data_hash=identity["data_hash"], departures=identity["departures"] | record.training.departures
    )


def find_computable_fractions(record: Record, fractions: list[str]) -> list[str]:
    """The multi-step `fractions` that `record` has no score for, provided that its training has local weights."""
    missing = [fraction for fraction in fractions if fraction not in record.get_scores("test").multi_step]
    return missing if missing and (get_training_directory(record.training.to_json()) / RECORD).exists() else []
