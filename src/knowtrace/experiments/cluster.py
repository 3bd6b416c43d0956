"""Trainings on a Ray cluster. No disk is shared: code and data go out with each task, and its files come back."""

import contextlib
import importlib.util
import os
import pickle
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.allocator import retain_freed_memory
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_atomically
from knowtrace.experiments.record_cache import RECORD
from knowtrace.experiments.training_run import TrainingRun

FIRST_PYTHON_WITHOUT_RAY = (3, 15)  # as in the marker of the `ray` extra
MAX_RETRIES = 3  # of a training whose worker or node dies
GPU_SHARE = 0.2  # five trainings to a GPU, on a cluster that has any

Files = dict[Path, bytes]


def run_on_cluster(trainings: list[TrainingRun], address: str, runtime: RuntimeOptions) -> None:
    _require_ray()
    _require_listener(address)
    # Read on import. Otherwise, under `uv run`, Ray uploads the working directory, student data included, or raises.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    ray: Any = importlib.import_module("ray")
    with tempfile.TemporaryDirectory() as staging_directory:
        # Workers run this copy of the code, whichever release they have installed.
        ignored = shutil.ignore_patterns("__pycache__", "pipeline")
        package = shutil.copytree(layout.PACKAGE, Path(staging_directory, "knowtrace"), ignore=ignored)
        try:
            ray.init(address, runtime_env={"py_modules": [str(package)]}, logging_level="error")
        except (OSError, RuntimeError, ValueError) as error:
            ray.shutdown()
            # Ray's message names the cause, such as a Python patch version that differs from the cluster's.
            raise KnowtraceError(f"cannot connect to the Ray cluster at {address}: {error}") from error
        try:
            _run_tasks(ray, trainings, runtime)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            message = cause if isinstance(cause, KnowtraceError) else f"a training failed on the cluster: {error}"
            raise KnowtraceError(str(message)) from error
        finally:
            ray.shutdown()


def _require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        message = "a Ray address is set, but ray is not installed: install knowtrace's `ray` extra"
        if sys.version_info >= FIRST_PYTHON_WITHOUT_RAY:
            message += " under Python 3.14, because Ray has no wheel for Python {}.{}".format(*sys.version_info)
        raise KnowtraceError(message)


def _require_listener(address: str) -> None:
    """Fail fast, since Ray would retry the connection for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port:
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise KnowtraceError(f"there is no Ray cluster at {address}: {error}") from error


def _run_tasks(ray: Any, trainings: list[TrainingRun], runtime: RuntimeOptions) -> None:
    on_gpus = ray.cluster_resources().get("GPU") and runtime.device != "cpu"
    task = ray.remote(num_cpus=1, num_gpus=GPU_SHARE if on_gpus else 0, max_retries=MAX_RETRIES)(
        _run_in_temporary_study
    )
    inputs = {paths: ray.put(_read_files(paths)) for paths in {training.inputs for training in trainings}}
    runtime = replace(runtime, device="cuda" if on_gpus else "cpu")
    pending = [task.remote(pickle.dumps(training), inputs[training.inputs], runtime) for training in trainings]
    while pending:
        finished, pending = ray.wait(pending)
        _write_files(ray.get(finished[0]))


def _run_in_temporary_study(pickled: bytes, inputs: Files, runtime: RuntimeOptions) -> Files:
    """The training is unpickled after `inputs` are written, since its model may be one of those files."""
    retain_freed_memory()
    with tempfile.TemporaryDirectory(prefix="knowtrace-") as study, contextlib.chdir(study):
        _write_files(inputs)
        training = pickle.loads(pickled)
        training.run(runtime)
        return _read_files(
            sorted(training.directory.iterdir(), key=lambda path: path.name == RECORD)
        )  # last: it marks success


def _read_files(paths: Iterable[Path]) -> Files:
    return {path: path.read_bytes() for path in paths}


def _write_files(files: Files) -> None:
    for path, content in files.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
