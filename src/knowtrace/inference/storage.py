"""A saved model's directory. It holds JSON and safetensors, so loading it runs no code from it."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from knowtrace.config.params import LogParseOptions
from knowtrace.config.validation import StrictModel, parse_model
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import compute_sha256, read_json, write_atomically, write_json
from knowtrace.core.source_hash import compute_source_hash
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.copies.merging import ACROSS_SKILLS, DISTANT_SKILL_ROWS, MULTIPLIED, SKILL_ROWS
from knowtrace.inference.study_vocabulary import StudyVocabulary
from knowtrace.inference.summary import Summary
from knowtrace.inference.vocabulary import Vocabulary
from knowtrace.models import find_model_file, load_built_in_model, load_model_file
from knowtrace.models.base import Model

FORMAT = 2
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
# The temporary files that an interrupted save may leave.
TEMPORARY_FILE = re.compile(r"\.[0-9a-f]{64}\.safetensors|\..*\.partial")


class TrainingPeriod(StrictModel):
    """The times of the training log's answers, in seconds since 1970."""

    median: float
    end: float


class Manifest(StrictModel):
    model: str
    source_hash: str | None = None  # of a custom model
    settings: dict[str, Any]
    reading: LogParseOptions  # as given to `fit`
    conventions: Conventions
    period: TrainingPeriod | None = None  # None unless the times have a known unit
    summary: Summary
    vocabulary: Vocabulary | StudyVocabulary


def require_writable_directory(directory: Path, overwrite: bool) -> None:
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    names = (
        {path.name for path in directory.iterdir() if not TEMPORARY_FILE.fullmatch(path.name)}
        if directory.is_dir()
        else set()
    )
    if names - {".DS_Store"} != {MANIFEST, WEIGHTS}:
        raise KnowtraceError(
            f"{directory} exists, and is not a directory that holds only a saved model; choose another name"
        )
    if not overwrite:
        raise KnowtraceError(f"{directory} holds a model. To replace it, add --overwrite")


def save_model(directory: Path, manifest: Manifest, model: Model, overwrite: bool) -> None:
    """Wherever the process is killed, `directory` holds the previous model or the new one."""
    directory = directory.resolve()
    require_writable_directory(directory, overwrite)
    if (directory / MANIFEST).exists():
        _write_model(directory, manifest, model)
        return
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=f".{directory.name}-") as staging_directory:
        _write_model(new_directory := Path(staging_directory, "model"), manifest, model)
        new_directory.replace(directory)


def _get_pending_weights_path(directory: Path, digest: object) -> Path:
    return directory / f".{digest}.safetensors"


def _write_model(directory: Path, manifest: Manifest, model: Model) -> None:
    """Replacing the manifest is the commit. Until the new weights take their final name, loading finds them by hash."""
    weights = safetensors.torch.save(model.export_weights())
    digest = hashlib.sha256(weights).hexdigest()
    pending_path = _get_pending_weights_path(directory, digest)
    with write_atomically(pending_path) as partial_path:
        partial_path.write_bytes(weights)
    write_json(directory / MANIFEST, {"format": FORMAT, "weights_sha256": digest, **manifest.model_dump()})
    pending_path.replace(directory / WEIGHTS)
    for path in directory.iterdir():
        if TEMPORARY_FILE.fullmatch(path.name):
            path.unlink()


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 read plain tables in Unicode or Windows-1252, split skills at semicolons and merged only skill rows."""
    content, copy_rules = dict(content), {DISTANT_SKILL_ROWS: False, MULTIPLIED: False}
    if skill_rows := content.pop("skill_rows", None):
        copy_rules[SKILL_ROWS] = copy_rules[ACROSS_SKILLS] = skill_rows == "merge"
    conventions = {"columns": content["summary"]["columns"], "encoding": "cp1252", "copy_rules": copy_rules}
    return content | {"reading": content["reading"] | {"layout": "long"}, "conventions": conventions}


def _load_model_class(manifest: Manifest, directory: Path, name: str | os.PathLike[str] | None) -> type[Model]:
    """Only the file that the user's `name` selects is run, and only after its hash has matched the manifest's."""
    if manifest.source_hash is None:
        if name not in (None, manifest.model):
            raise KnowtraceError(f"{directory} holds the built-in model {manifest.model}, not {name}; omit --model")
        return load_built_in_model(manifest.model)
    if name is None or (path := find_model_file(name)) is None:
        raise KnowtraceError(
            f"{directory} holds the custom model {manifest.model!r}, whose code runs only if you name its file: "
            "add --model FILE.py, or in Python pass model=FILE to knowtrace.load"
        )
    if compute_source_hash(path) != manifest.source_hash:
        raise KnowtraceError(
            f"{path} or a helper module that it imports differs from the source of {manifest.model!r} that {directory} "
            "was trained with. Restore that version under the same file names, or fit the model again"
        )
    return load_model_file(path)


def load_saved_model(directory: Path, model_name: str | os.PathLike[str] | None) -> tuple[Manifest, Model]:
    """`model_name` selects the source of a custom model, as `find_model_file` takes it."""
    manifest_path = directory / MANIFEST
    if not manifest_path.is_file():
        raise KnowtraceError(f"{directory} is not a saved model: it has no {MANIFEST}")
    content = read_json(manifest_path)
    if (version := content.pop("format", None) if isinstance(content, dict) else None) not in (1, FORMAT):
        raise KnowtraceError(f"{directory} has format {version}; this release reads 1 and {FORMAT}")
    digest = content.pop("weights_sha256", None)
    pending_path = _get_pending_weights_path(directory, digest)
    weights_path = pending_path if pending_path.exists() else directory / WEIGHTS
    if digest != compute_sha256(weights_path):
        raise KnowtraceError(f"{weights_path} is damaged, or is another model's")
    try:
        manifest = parse_model(Manifest, _migrate_format_1(content) if version == 1 else content, manifest_path)
    except (KeyError, TypeError) as error:
        raise KnowtraceError(f"{manifest_path} is damaged: {error!r}") from error
    model_class = _load_model_class(manifest, directory, model_name)
    try:
        values = model_class.Settings.values_before_added | manifest.settings
        settings = parse_model(model_class.Settings, values, manifest_path, "settings")
        model = model_class(settings, manifest.vocabulary.catalogue)
        model.load_state_dict(safetensors.torch.load_file(weights_path))
    except (RuntimeError, SafetensorError, IndexError, ValueError) as error:
        raise KnowtraceError(f"{directory}: the weights do not match {MANIFEST}: {str(error)[:300]}") from error
    return manifest, model
