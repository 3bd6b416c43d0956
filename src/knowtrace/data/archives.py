"""Extraction of one file from a gzip or zip archive."""

import gzip
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.text import wrap_parse_errors

CHUNK_BYTES = 2**24


def list_members(archive: zipfile.ZipFile) -> list[str]:
    """The archive's files, without the metadata that macOS adds."""
    return [name for name in archive.namelist() if "__MACOSX" not in name and not name.endswith(("/", ".DS_Store"))]


@contextmanager
def extract_file(
    path: Path, select_members: Callable[[list[str]], list[str]], check_size: Callable[[int], None] | None = None
) -> Iterator[Path]:
    """Yield a temporary file with the suffix of the original. `check_size` sees the byte count as it grows."""
    with tempfile.TemporaryDirectory() as directory:
        with wrap_parse_errors(path), ExitStack() as stack:
            if path.suffix.lower() == ".gz":
                name, source = path.stem, cast(IO[bytes], stack.enter_context(gzip.open(path)))
            else:
                name, source = _open_member(stack.enter_context(zipfile.ZipFile(path)), select_members, path)
            extracted_path = Path(directory, f"extracted{PurePosixPath(name).suffix}")
            with source, extracted_path.open("wb") as target:
                while chunk := source.read(CHUNK_BYTES):
                    target.write(chunk)
                    if check_size:
                        check_size(target.tell())
        yield extracted_path


def _open_member(
    archive: zipfile.ZipFile, select_members: Callable[[list[str]], list[str]], path: Path
) -> tuple[str, IO[bytes]]:
    members = list_members(archive)
    if len(names := select_members(members)) != 1:
        raise KnowtraceError(
            f"{path} should hold one data file, not {len(names)}. It holds: {', '.join(members) or 'nothing'}"
        )
    try:
        return names[0], archive.open(names[0])
    except RuntimeError as error:  # encrypted, or an unsupported compression method
        raise KnowtraceError(f"{path} cannot be extracted: {error}") from error
