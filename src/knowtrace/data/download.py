"""Downloading and verification of a source's files."""

import os
import shutil
from pathlib import Path

import pooch
import requests

from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import compute_sha256, write_text
from knowtrace.data.sources import Source, SourceFile

RETRY_COUNT = 2
TIMEOUT_SECONDS = 60


def download_source(dataset: str, source: Source, directory: Path) -> None:
    """Fill `directory` with the files of `source`. An existing file is verified, and never replaced."""
    print(f"{dataset}: {source.terms} {source.page}".strip())
    write_text(directory / "TERMS.txt", source.terms + "\n")
    # Outside `directory`, so that a killed process leaves no partial file there.
    partial_directory = directory.with_name(f".{directory.name}.partial")
    for file in source.files:
        target_path = directory / file.name
        if target_path.exists():
            if cause := _find_file_error(target_path, file):
                raise KnowtraceError(
                    f"{target_path} {cause}.\n"
                    f"It was not replaced. {_describe_manual_download(source, file, target_path)}\n"
                    f"To use this copy anyway, add to datasets.{dataset} in params.yaml:\n"
                    f'  sha256: {{"{file.name}": "{compute_sha256(target_path)}"}}'
                )
            continue
        partial_directory.mkdir(exist_ok=True)
        try:
            _fetch_file(dataset, file, partial_directory).replace(target_path)
        except (ValueError, requests.RequestException) as error:
            raise KnowtraceError(
                f"could not get {file.name}: {error}.\n{_describe_manual_download(source, file, target_path)}"
            ) from error
        finally:
            shutil.rmtree(partial_directory)


def _fetch_file(dataset: str, file: SourceFile, partial_directory: Path) -> Path:
    def verify_file(path: Path, origin: object) -> Path:
        if cause := _find_file_error(path, file):
            raise ValueError(f"{origin} {cause}")  # pooch retries after a ValueError
        return path

    def download_and_verify(url: str, output: str, fetcher: pooch.Pooch) -> None:
        pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS, chunk_size=2**16)(url, output, fetcher)
        verify_file(Path(output), "the server's response")

    if mirror := os.environ.get("KNOWTRACE_MIRROR"):
        mirror_path = Path(mirror, dataset, file.name)
        if not mirror_path.is_file():
            raise ValueError(f"KNOWTRACE_MIRROR is set, and {mirror_path} does not exist")
        return verify_file(shutil.copyfile(mirror_path, partial_directory / file.name), mirror_path)
    if file.url is None:
        raise ValueError("it has no direct link")
    fetcher = pooch.Pooch(
        partial_directory, "", {file.name: file.sha256}, {file.name: file.url}, retry_if_failed=RETRY_COUNT
    )
    return Path(fetcher.fetch(file.name, downloader=download_and_verify))


def _find_file_error(path: Path, file: SourceFile) -> str | None:
    size = path.stat().st_size
    if size == 0:
        return "is empty"
    with path.open("rb") as stream:
        prefix = stream.read(512).lower()
    if b"<!doctype html" in prefix or b"<html" in prefix:
        return "is an HTML page, not the data"
    if file.sha256 is None or (digest := compute_sha256(path)) == file.sha256:
        return None
    if file.size and size < file.size:
        return f"is truncated, or another file: it has {size:,} of {file.size:,} bytes"
    return f"is not the expected file: its SHA-256 is {digest}, not {file.sha256}"


def _describe_manual_download(source: Source, file: SourceFile, target_path: Path) -> str:
    page = source.page + (" (it needs a sign-up)" if source.sign_up and not file.url else "")
    return f"Get {file.name} from {file.url or page or 'its owner'}, save it as {target_path.resolve()} and run again."
