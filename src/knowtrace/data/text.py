"""Decoding of text files, and parse errors that name the file."""

import gzip
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import chardet

from knowtrace.core.errors import KnowtraceError

UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
WESTERN_ENCODINGS = ("cp1252", "iso8859-1")
LEGACY_ENCODINGS = (*WESTERN_ENCODINGS, "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949")


@contextmanager
def wrap_parse_errors(origin: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise KnowtraceError(f"{origin} is truncated, or is not a valid archive: {error}") from error
    except UnicodeError as error:
        raise KnowtraceError(f"{origin} is malformed, or is not a text file: {error}") from error


def detect_encoding(path: Path, origin: object, legacy_encodings: Sequence[str]) -> str:
    content = path.read_bytes()
    candidates = [*UNICODE_ENCODINGS, *legacy_encodings]
    encoding = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=candidates,
        no_match_encoding=None,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise KnowtraceError(f"{origin} is not a text file in any of the encodings {', '.join(candidates)}")
    return encoding


@contextmanager
def transcode_to_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """Yield a temporary copy in UTF-8, with LF line endings and no byte-order mark."""
    with tempfile.TemporaryDirectory() as directory:
        utf8_path = Path(directory, "text")
        with path.open(encoding=encoding) as source, utf8_path.open("w", encoding="utf-8", newline="\n") as target:
            target.write(source.read(1).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}"))
            shutil.copyfileobj(source, target)
        yield utf8_path
