"""Writing a bundle: a zip application with the package, the planned trainings, their inputs and a few wheels."""

import pickle
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_atomically
from knowtrace.data.encoded import get_data_paths
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.offline.worker import TRAININGS_FILE

# What training imports beyond the scientific stack of a GPU image, with the dependencies of each.
WHEELS = ["pydantic", "pydantic_core", "annotated-types", "typing-inspection", "typing_extensions", "ruamel.yaml"]
PEER_WHEEL = "pykt-toolkit==0.0.38"
CHECKOUT = layout.PACKAGE.parents[1]
CHECK_PATHS = [
    "benchmarks",
    "tests/cuda",
    "tests/conftest.py",
    "tests/support.py",
    "pyproject.toml",
    "reports/speed.csv",
]

Files = dict[str, Path]  # by name in the archive


def find_check_files(datasets: Iterable[str]) -> Files:
    """The CUDA tests, the benchmarks, and the tables of `datasets`."""
    if not all((CHECKOUT / name).exists() for name in CHECK_PATHS):
        raise KnowtraceError("--checks packs knowtrace's tests and benchmarks, so it must run from a checkout")
    sources = {file.relative_to(CHECKOUT).as_posix(): file for name in CHECK_PATHS for file in _walk(CHECKOUT / name)}
    return sources | {path.as_posix(): path for dataset in datasets for path in get_data_paths(dataset).values()}


def write_bundle(
    bundle_path: Path, trainings: Sequence[TrainingRun], check_files: Files, python_version: str | None, platform: str
) -> None:
    """The wheels suit `python_version` on `platform`, a wheel tag. With no `python_version` there are none."""
    files = {f"src/{file.relative_to(layout.PACKAGE.parent).as_posix()}": file for file in _walk(layout.PACKAGE)}
    files |= {path.as_posix(): path for training in trainings for path in training.inputs}
    files |= check_files | {"__main__.py": Path(__file__).with_name("launcher.py")}
    with tempfile.TemporaryDirectory() as wheel_directory, write_atomically(bundle_path) as temporary_path:
        if python_version:
            requirements = [f"{name}=={version(name)}" for name in WHEELS] + [PEER_WHEEL] * bool(check_files)
            _download_wheels(requirements, python_version, platform, wheel_directory)
        files |= {f"wheels/{wheel.name}": wheel for wheel in Path(wheel_directory).iterdir()}
        with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            archive.writestr(TRAININGS_FILE, pickle.dumps(list(trainings), protocol=5))
            for name, file in files.items():
                archive.write(file, name)


def _walk(path: Path) -> Iterator[Path]:
    """The files at or below `path`, through symbolic links, without caches."""
    if path.is_file():
        yield path
    elif path.name != "__pycache__":
        for child in sorted(path.iterdir()):
            yield from _walk(child)


def _download_wheels(requirements: list[str], python_version: str, platform: str, directory: str) -> None:
    target = ["--only-binary=:all:", f"--python-version={python_version}", f"--platform={platform}"]
    command = [sys.executable, "-m", "pip", "download", "--no-deps", *target, f"--dest={directory}", *requirements]
    if (download := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise KnowtraceError(
            f"pip could not download the wheels for Python {python_version} on {platform}. If that machine has "
            f"{', '.join(WHEELS)}, add --no-wheels.\n{download.stderr.strip()}"
        )
