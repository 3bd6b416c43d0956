"""Runs the benchmarks that are named, and replaces their rows in reports/."""

import argparse
import importlib

from benchmarks.common import DATASETS, MODELS, RUNTIME, Selection
from knowtrace.core.allocator import retain_freed_memory
from knowtrace.core.errors import exit_on_error
from knowtrace.kernels.bridge import use_cuda_kernels

BENCHMARKS = [
    "agreement",
    "train",
    "predict",
    "five_folds",
    "study",
    "bkt",
    "floor",
    "kernels",
    "precision",
    "cleaning",
    "scaling",
    "own_log",
    "mastery",
    "live_student",
    "commands",
    "seeds",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--rows", nargs="+", type=int, help="own_log: the sizes of its logs")
    parser.add_argument("--commands", nargs="+", help="own_log: the commands to time")
    arguments = parser.parse_args()
    retain_freed_memory()
    with exit_on_error(), use_cuda_kernels(RUNTIME.cuda_kernels):
        for name in arguments.benchmarks:
            importlib.import_module(f"benchmarks.{name}").run(
                Selection(arguments.models, arguments.datasets, arguments.rows, arguments.commands)
            )
