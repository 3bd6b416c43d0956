"""Copying the tracked result files into the local cache, because DVC deletes a stage's result before it reruns."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from knowtrace.analyses import kqn_result
from knowtrace.analyses.kqn_cache import import_analysis
from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_yaml
from knowtrace.core.source_hash import compute_source_hash
from knowtrace.experiments.record_cache import import_record
from knowtrace.experiments.records import Record
from knowtrace.experiments.results import Result, UnknownFormatError, read_result
from knowtrace.models import CUSTOM_MODEL_DIRECTORY, list_custom_models

RESULT_TYPES: dict[str, type[Result]] = {kqn_result.STAGE: kqn_result.KQNResult}  # by stage; the others have `Result`


def import_results() -> None:
    """Import the records of every file in runs/results. An unreadable file is skipped, with a note."""
    find_verified_files = cache(_find_current_format1_results)
    # The main table comes last, so that its record takes precedence where two files hold the same training.
    for path in sorted(layout.RESULTS.glob("*/*.json"), key=lambda path: (path.parent.name == "train", path)):
        try:
            result, stored_format = read_result(path, RESULT_TYPES.get(path.parent.name, Result))
        except UnknownFormatError as error:
            print(f"note: {error}, so its records are not reused")
            continue
        except KnowtraceError:
            print(f"note: {path} is truncated or damaged, so its trainings run again unless they are cached")
            continue
        records = [record for row in result.rows for record in row.records]
        if stored_format == 1:
            records = _mark_replicas(path.stem, records) if path.parent.name == "audit" else records
            records = list(_add_source_hashes(records, path, find_verified_files))
        for record in records:
            import_record(record)
        if isinstance(result, kqn_result.KQNResult):
            import_analysis(result)


def _mark_replicas(audit_name: str, records: list[Record]) -> list[Record]:
    """Format 1 did not record that a training was exempt from the leak check."""
    audit = read_params().audits.get(audit_name)
    return [
        record.replace_identity(may_leak=True)
        if not record.training.departures and (audit is None or record.training.model != audit.model)
        else record
        for record in records
    ]


def _add_source_hashes(
    records: list[Record], path: Path, find_verified_files: Callable[[], set[Path]]
) -> Iterator[Record]:
    """Complete the format-1 records of the study's own models, or drop them if the file `path` is not verified."""
    custom_models = list_custom_models()
    for record in records:
        if (name := record.training.model) not in custom_models:
            yield record
        elif path in find_verified_files():
            yield record.replace_identity(source_hash=compute_source_hash(CUSTOM_MODEL_DIRECTORY / f"{name}.py"))


def _find_current_format1_results() -> set[Path]:
    """The result files that, according to dvc.lock, were computed from the present content of `models`.

    A format-1 record does not identify the source of a study's own model, so only the lock can verify it.
    """
    plan_hashes, result_files = {".gitignore": _compute_md5(b"*\n")}, set()
    try:
        stages = read_yaml(Path("dvc.lock"))["stages"]
        params = stages["plan"]["params"][layout.PARAMS.name]
        cells = [f"{dataset}-{model}" for dataset in params["train"]["datasets"] for model in params["models"]]
        sections = {"ablate": "ablations", "audit": "audits", "analyse_kqn": "kqn_analyses"}
        for stage, names in ({"train": cells} | {stage: params[key] for stage, key in sections.items()}).items():
            for name in names:
                plan_file = f"{stage}/{name}.json"
                plan_hashes[plan_file] = _get_locked_hash(stages[f"{stage}@{name}"]["deps"], f"runs/plans/{plan_file}")
                result_files.add(layout.get_result_path(stage, name))
        locked_models = _get_locked_hash(stages["plan"]["deps"], CUSTOM_MODEL_DIRECTORY.name)
        locked_plans = _get_locked_hash(stages["plan"]["outs"], "runs/plans")
    except (FileNotFoundError, KeyError):
        return set()
    model_hashes = {
        path.relative_to(CUSTOM_MODEL_DIRECTORY).as_posix(): _compute_md5(path.read_bytes())
        for path in CUSTOM_MODEL_DIRECTORY.rglob("*")
        if path.is_file() and not {"__pycache__", ".DS_Store"} & set(path.parts)
    }
    # `plan` last ran on these models, and every stage then ran on the plan that it wrote.
    is_current = (_hash_directory(model_hashes), _hash_directory(plan_hashes)) == (locked_models, locked_plans)
    return result_files if is_current else set()


def _get_locked_hash(entries: list[dict[str, Any]], path: str) -> str:
    return str({entry["path"]: entry["md5"] for entry in entries}[path])


def _hash_directory(file_hashes: dict[str, str]) -> str:
    """DVC's hash of a directory, from the MD5 of each file by relative path."""
    listing = [{"md5": md5, "relpath": path} for path, md5 in sorted(file_hashes.items())]
    return _compute_md5(json.dumps(listing).encode()) + ".dir"


def _compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
