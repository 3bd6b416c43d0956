"""What the benchmarks share: the clock, our side of a comparison, and the tables that they write."""

import csv
import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_csv
from knowtrace.data.encoded import Dataset
from knowtrace.models import load_model
from knowtrace.models.base import Model
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import choose_device, get_device_name
from knowtrace.training.trainer import make_train_step, train_epoch

RUNTIME = RuntimeOptions.from_environment()
DEVICE = choose_device(RUNTIME)
MODELS = ["dkt", "dkt_plus", "kqn", "atkt", "sakt", "dkvmn", "akt"]
DATASETS = ["statics11", "assist09_akt", "assist15", "assist17"]
# Our defaults are pyKT's sizes, but for these.
PYKT_SIZES: dict[str, dict[str, Any]] = {"dkvmn": {"slots": 50, "key_size": 200, "hidden": 200}}
# A process inherits its parent's peak memory, so the parent must be a small one.
_MEASURING_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Selection:
    models: list[str]
    datasets: list[str]
    row_counts: list[int] | None = None  # of own_log; None selects its defaults
    commands: list[str] | None = None


def measure_seconds(work: Callable[[], object]) -> float:
    def read_time() -> float:
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    start_time = read_time()
    work()
    return read_time() - start_time


def build_model(name: str, dataset: Dataset, **settings: Any) -> Model:
    model = load_model(name)
    torch.manual_seed(0)
    return model(model.Settings(**PYKT_SIZES.get(name, {}) | settings), dataset.catalogue).to(DEVICE)


def time_epoch(model: Model, dataset: Dataset, students: np.ndarray) -> tuple[float, int]:
    """The seconds and the optimiser steps of one whole epoch of the trainer, batching included.

    Before it, each shape of batch is run, as the first epoch of a training would.
    """
    loader, random = BatchLoader(dataset, DEVICE), np.random.default_rng(0)
    windows = make_windows(dataset, students, model.settings.window, overlap=1)
    groups = group_by_length(windows, model.settings.batch_answers, random)
    train_step = make_train_step(model, len(groups), RUNTIME.cuda_graphs)
    shapes = list({(len(group.windows), group.width): group for group in groups}.values())
    train_epoch(train_step, loader, windows, shapes * (4 if loader.device.type == "cuda" else 1), "warming up")

    def run_epoch() -> None:
        shuffled = group_by_length(windows, model.settings.batch_answers, random)
        train_epoch(train_step, loader, windows, shuffled, model.name()).item()

    return measure_seconds(run_epoch), len(groups)


def run_python(*arguments: str, directory: Path = Path()) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a new process."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-c", _MEASURING_SCRIPT, sys.executable, *arguments]
    process = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, env=os.environ | {"PATH": path})
    if process.returncode:
        raise KnowtraceError(f"python {' '.join(arguments)} failed")
    elapsed_seconds, peak = map(float, process.stdout.split())
    return elapsed_seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def record_row(table: str, keys: dict[str, str], **figures: Any) -> None:
    """Set one row of reports/<table>.csv, and print it. Rows with other keys stay."""
    path = layout.REPORTS / f"{table}.csv"
    rows = list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8")))) if path.exists() else []
    new_row = keys | {name: float(f"{x:.4g}") if isinstance(x, float) else x for name, x in figures.items()}
    by_keys = {tuple(row[key] for key in keys): row for row in [*rows, new_row]}
    write_csv(path, list(new_row), by_keys.values())
    print(table, *new_row.values(), flush=True)


def make_row_key(model: str, dataset: str) -> dict[str, str]:
    device = f"cpu {torch.backends.cpu.get_cpu_capability()}" if DEVICE.type == "cpu" else get_device_name(DEVICE)
    return {"model": model, "dataset": dataset, "device": device}


def record_speed(
    task: str, key: dict[str, str], precision: str, peer: str, peer_seconds: float, seconds: float
) -> None:
    record_row(
        "speed", {"task": task, **key, "precision": precision, "peer": peer}, peer_seconds=peer_seconds, seconds=seconds
    )
