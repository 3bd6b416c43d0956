"""A knowtrace bundle. It unpacks itself into the working directory, installs nothing and needs no network."""

# This file is the bundle's __main__.py, so it imports the standard library alone.

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="Run the packed trainings. A second run resumes.")
    train.add_argument("--out", type=Path, default=Path("records.json"), help="The file for `knowtrace collect`.")
    train.add_argument("--jobs", type=int, help="Trainings at once. Default: one per core.")
    check = commands.add_parser("check", help="Run the CUDA tests, and the benchmark beside pyKT.")
    check.add_argument("--out", type=Path, default=Path("results"), help="The directory for tests.log and speed.csv.")
    check.add_argument("--datasets", nargs="+", default=["assist09_akt", "assist17"])
    check.add_argument("--models", nargs="+", help="Default: the seven that pyKT has too.")
    return parser.parse_args()


def unpack_bundle(bundle_path: Path) -> Path:
    """The directory's name depends on the bundle's content, so that no other bundle's files are mixed in."""
    directory = Path(f"knowtrace-{hashlib.sha256(bundle_path.read_bytes()).hexdigest()[:8]}").resolve()
    if not directory.exists():
        partial_directory = directory.with_suffix(".partial")
        with zipfile.ZipFile(bundle_path) as archive:
            archive.extractall(partial_directory)
        for wheel in partial_directory.glob("wheels/*.whl"):
            shutil.unpack_archive(wheel, partial_directory / "packages", "zip")
        partial_directory.rename(directory)
    return directory


def run_checks(output_directory: Path, datasets: list[str], models: list[str] | None) -> int:
    if not Path("tests").exists():
        sys.exit("error: this bundle has no tests; pack it with --checks")
    output_directory.mkdir(parents=True, exist_ok=True)
    os.environ.update(KNOWTRACE_CUDA_GRAPHS="1", KNOWTRACE_CUDA_KERNELS="1")
    in_parallel = ["--numprocesses=logical", "--maxprocesses=14"] if find_spec("xdist") else []
    with (output_directory / "tests.log").open("w", encoding="utf-8") as log:
        pytest = [sys.executable, "-m", "pytest", "--tb=short", *in_parallel, "tests/cuda"]
        test_status = subprocess.call(pytest, stdout=log, stderr=subprocess.STDOUT)
    print((output_directory / "tests.log").read_text(encoding="utf-8").splitlines()[-1], flush=True)
    selection = ["--datasets", *datasets, *(["--models", *models] if models else [])]
    benchmark_status = subprocess.call([sys.executable, "-m", "benchmarks", "five_folds", *selection])
    shutil.copy("reports/speed.csv", output_directory)
    return test_status or benchmark_status


def main() -> None:
    arguments = parse_arguments()
    output_path, directory = arguments.out.resolve(), unpack_bundle(Path(sys.argv[0]))
    os.chdir(directory)
    inherited_path = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([str(directory / "src"), str(directory / "packages"), *inherited_path])
    if arguments.command == "check":
        sys.exit(run_checks(output_path, arguments.datasets, arguments.models))
    if arguments.jobs is not None:
        os.environ["KNOWTRACE_JOBS"] = str(arguments.jobs)
    os.execv(sys.executable, [sys.executable, "-m", "knowtrace.offline.worker", str(output_path)])


if __name__ == "__main__":
    main()
