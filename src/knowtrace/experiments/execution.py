"""Executing one training: from the data to the weights, the test predictions and the figures of its record."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.data.encoded import SPLIT_PARTS, Split, load_dataset, load_split
from knowtrace.evaluation import metrics
from knowtrace.evaluation.scores import compute_scores
from knowtrace.experiments.procedure import Procedure
from knowtrace.kernels.bridge import use_cuda_kernels
from knowtrace.models.base import Model, Schedule
from knowtrace.training import devices
from knowtrace.training.batches import BatchLoader
from knowtrace.training.trainer import TrainingHistory

if TYPE_CHECKING:
    from knowtrace.experiments.training_run import TrainingRun

WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.pt"


@contextmanager
def use_training_device(runtime: RuntimeOptions) -> Iterator[torch.device]:
    """Yield the device that `runtime` selects, in deterministic mode and with the kernels that `runtime` allows."""
    device = devices.choose_device(runtime)
    with (
        devices.use_deterministic_mode(device),
        torch.cuda.device(device if device.type == "cuda" else -1),
        use_cuda_kernels(runtime.cuda_kernels),
    ):
        yield device


def build_and_train_model(
    model_class: type[Model],
    settings: Schedule,
    procedure: Procedure,
    loader: BatchLoader,
    split: Split,
    checkpoint: Path,
    label: str,
    *,
    may_leak: bool = False,
    cuda_graphs: bool = False,
) -> tuple[Model, TrainingHistory]:
    """Initialise a model from `settings.seed`, and train it on `loader`'s device. Call it in `use_training_device`."""
    with devices.GENERATOR_LOCK:
        torch.manual_seed(settings.seed)
        model = model_class(settings, loader.dataset.catalogue)
        procedure.initialise_weights(model)
    model.to(loader.device)
    return model, procedure.train(model, loader, split, checkpoint, label, may_leak=may_leak, cuda_graphs=cuda_graphs)


def train_and_evaluate(training: TrainingRun, runtime: RuntimeOptions) -> dict[str, Any]:
    """Write the weights and test predictions to `training.directory`, and return the record's provenance and scores."""
    with use_training_device(runtime) as device:
        return _train_and_evaluate(training, device, runtime.cuda_graphs)


def _train_and_evaluate(training: TrainingRun, device: torch.device, cuda_graphs: bool) -> dict[str, Any]:
    dataset, split = training.procedure.prepare_data(
        load_dataset(training.dataset), load_split(training.dataset, training.fold)
    )
    loader = BatchLoader(dataset, device)
    model, history = build_and_train_model(
        training.model,
        training.settings,
        training.procedure,
        loader,
        split,
        training.directory / CHECKPOINT,
        training.label,
        may_leak=training.may_leak,
        cuda_graphs=cuda_graphs,
    )

    valid, test = (training.procedure.predict_part(model, loader, split, part) for part in SPLIT_PARTS[1:])
    (training.directory / WEIGHTS).write_bytes(safetensors.torch.save(model.export_weights()))
    pq.write_table(pa.table({"row": test.rows, "p_correct": test.probabilities}), training.directory / "test.parquet")
    seconds = sum(epoch.seconds for epoch in history.epochs)
    print(
        f"{training.label}: validation AUC {metrics.compute_auc(valid):.4f} "
        f"at epoch {history.best_epoch} of {len(history.epochs)}, {seconds:.0f} s",
        flush=True,
    )
    return {
        "device": devices.get_device_name(device),
        "precision": "bfloat16" if devices.uses_bfloat16(device, training.settings.mixed_precision) else "float32",
        "torch": str(torch.__version__),
        "seconds": round(seconds, 1),
        "best_epoch": history.best_epoch,
        "hit_epoch_limit": len(history.epochs) == training.settings.max_epochs
        and history.epochs_without_improvement < training.settings.patience,
        "curves": {
            curve: [round(getattr(epoch, curve), 5) for epoch in history.epochs]
            for curve in ("train_loss", "valid_loss", "valid_auc")
        },
        "diagnostics": model.diagnostics(),
        "valid": compute_scores(valid, dataset, split),
        "test": compute_scores(test, dataset, split),
    }
