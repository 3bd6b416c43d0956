"""Each fused CPU kernel against its reference form, inside a real epoch. A kernel that gains under 3% is deleted."""

import importlib
from contextlib import nullcontext
from functools import partial
from itertools import batched
from unittest import mock

import numpy as np

from benchmarks.common import DEVICE, Selection, build_model, make_row_key, measure_seconds, record_row
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.kernels.matmul import HAS_AVX512
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode
from knowtrace.training.trainer import make_train_step, train_epoch

MAX_BATCHES, BATCHES_PER_TURN = 48, 4
# The operation, a model and a dataset that depend on it. Without AVX-512, `linear` is torch's own in both forms.
CASES = [
    ("attention.attend", "akt", "assist09"),
    ("cumsum.compute_exclusive_cumsum", "atkt", "assist09"),
    ("dimkt_scan.run_dimkt_scan", "dimkt", "assist09"),
    ("dropout.add_and_norm", "sakt", "assist09"),
    ("dropout.dropout", "dkt", "assist09"),
    ("lpkt_scan.run_lpkt_scan", "lpkt", "assist09"),
    ("lstm.run_lstm", "dkt", "assist09"),
    ("memory.read_then_write", "dkvmn", "assist09"),
    ("rekt_scan.run_rekt_scan", "rekt", "assist09"),
    ("rows.average_rows", "gikt", "ednet"),
    ("rows.compute_row_products", "gikt", "assist09"),
    ("waviness.compute_waviness", "dkt_plus", "statics11"),
    *([("linear.linear", "sakt", "assist09")] if HAS_AVX512 else []),
]


def measure_forms(operation: str, model_name: str, dataset_name: str) -> dict[str, float]:
    """The seconds of each form on the same batches. The forms alternate, so that drift affects both alike."""
    package, function_name = operation.split(".")
    cpu, reference = (importlib.import_module(f"knowtrace.kernels.{package}.{form}") for form in ("cpu", "reference"))
    forms = {
        "seconds": nullcontext,
        "reference_seconds": partial(mock.patch.object, cpu, function_name, getattr(reference, function_name)),
    }
    dataset = load_dataset(dataset_name).select_students(load_split(dataset_name, 1).train)
    model = build_model(model_name, dataset, mixed_precision=package != "linear")
    model.prepare(dataset)
    windows = make_windows(dataset, np.arange(len(dataset.lengths)), model.settings.window, overlap=1)
    groups = group_by_length(windows, model.settings.batch_answers, np.random.default_rng(0))
    train_on = partial(train_epoch, make_train_step(model, len(groups)), BatchLoader(dataset, DEVICE), windows)
    seconds = dict.fromkeys(forms, 0.0)
    for turn, turn_groups in enumerate(batched(groups[: BATCHES_PER_TURN + MAX_BATCHES], BATCHES_PER_TURN)):
        for name in sorted(forms, reverse=turn % 2 == 1):
            with forms[name]():
                elapsed = measure_seconds(partial(train_on, list(turn_groups), operation))
            seconds[name] += elapsed if turn else 0  # the first turn loads the kernels
    return seconds


def run(_: Selection) -> None:
    with use_deterministic_mode(DEVICE):
        for operation, model_name, dataset_name in CASES:
            key = {"operation": operation, **make_row_key(model_name, dataset_name)}
            record_row("benchmarks/kernels", key, **measure_forms(operation, model_name, dataset_name))
