"""Reading and writing the project's own small files."""

import csv
import errno
import hashlib
import json
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from knowtrace.core.errors import KnowtraceError

FULL_DISK_BYTES = 2**20  # after a failed write, less free space than this means that the disk is full


@contextmanager
def wrap_disk_full_errors(path: Path) -> Iterator[None]:
    """torch, safetensors and polars raise their own exception types with no errno, so free space is checked too."""
    try:
        yield
    except KnowtraceError:
        raise
    except Exception as error:
        directory = next(parent for parent in path.absolute().parents if parent.exists())
        has_errno = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if has_errno or shutil.disk_usage(directory).free < FULL_DISK_BYTES:
            raise KnowtraceError(f"cannot write {path}: the disk is full. Free some space and run again") from error
        raise


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so that a killed process leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        with wrap_disk_full_errors(path):
            yield temporary_path
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def require_empty_directory(directory: Path) -> None:
    """`directory` may be missing, or contain only `.git`."""
    if directory.exists() and (not directory.is_dir() or any(path.name != ".git" for path in directory.iterdir())):
        raise KnowtraceError(f"{directory} exists and is not an empty directory; nothing was changed")


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def write_csv(path: Path, columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_json(path: Path, content: Any) -> None:
    write_text(path, _format_json(content) + "\n")


def _format_json(content: Any, indent: str = "") -> str:
    """Indented JSON that keeps each list of scalars on one line, so that diffs stay readable."""
    inner = indent + "  "
    if isinstance(content, dict) and content:
        lines = [f"{inner}{_format_json(key)}: {_format_json(value, inner)}" for key, value in content.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(content, list) and any(isinstance(item, dict | list) for item in content):
        return "[\n" + ",\n".join(inner + _format_json(item, inner) for item in content) + f"\n{indent}]"
    return json.dumps(content, ensure_ascii=False, allow_nan=False)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise KnowtraceError(f"{path} is not valid JSON: {error}") from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(path, path)


def parse_yaml(source: Path | str, origin: object) -> Any:
    """YAML 1.2, as DVC reads it: under 1.1, `1e-3` would be text."""
    from ruamel.yaml import YAML, YAMLError  # GPU images lack it, and a training worker reads no YAML

    try:
        return YAML(typ="safe", pure=True).load(source)
    except YAMLError as error:
        raise KnowtraceError(f"{origin} is not valid YAML: {error}") from error


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
