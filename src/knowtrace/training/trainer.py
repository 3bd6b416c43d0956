"""The one trainer: Adam, early stopping, and checkpoints."""

import io
import pickle
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from knowtrace.core.errors import DivergedError
from knowtrace.core.files import write_atomically
from knowtrace.models.base import Model
from knowtrace.training.batches import BatchLoader, WindowGroup, Windows
from knowtrace.training.devices import read_clock, use_precision
from knowtrace.training.graphs import GraphedTrainStep
from knowtrace.training.steps import TrainStep

DIVERGED_LOSS = 2.0  # about three times the loss of a constant 0.5
MIN_IMPROVEMENT = 1e-4  # an epoch with a smaller improvement is kept, but does not reset early stopping
GPU_CHECKPOINT_SECONDS = 10.0  # a GPU trains an epoch in little more time than a checkpoint takes to write


@dataclass(frozen=True)
class ValidationResult:
    auc: float
    loss: float
    selection_score: float  # the epoch with the highest is kept


@dataclass(frozen=True)
class EpochResult:
    train_loss: float
    valid_auc: float
    valid_loss: float
    selection_score: float
    seconds: float  # by `read_clock`


@dataclass(frozen=True)
class TrainingHistory:
    epochs: list[EpochResult]

    @property
    def best_epoch(self) -> int:
        """The 1-based number of the epoch with the highest selection score."""
        return 1 + int(np.argmax([epoch.selection_score for epoch in self.epochs]))

    @property
    def epochs_without_improvement(self) -> int:
        count, best_score = 0, -np.inf
        for epoch in self.epochs:
            count += 1
            if epoch.selection_score > best_score + MIN_IMPROVEMENT:
                count, best_score = 0, epoch.selection_score
        return count


def train_model(
    model: Model,
    loader: BatchLoader,
    windows: Windows,
    make_groups: Callable[[np.random.Generator], list[WindowGroup]],
    validate: Callable[[], ValidationResult],
    should_stop: Callable[[TrainingHistory], bool],
    checkpoint: Path,
    label: str,
    start_time: float,
    cuda_graphs: bool,
) -> TrainingHistory:
    """Train until `should_stop` or `max_epochs`, and leave the best epoch's weights in the model.

    Each epoch's random numbers come from the seed and its number alone, so a run that resumes from
    `checkpoint` ends exactly as an uninterrupted one. `make_groups` returns an epoch's batches of `windows`.
    The first epoch's time counts from `start_time`.
    """
    settings = model.settings
    checkpoint_interval, next_checkpoint = GPU_CHECKPOINT_SECONDS * (loader.device.type == "cuda"), 0.0
    with closing(make_train_step(model, len(make_groups(np.random.default_rng(0))), cuda_graphs)) as train_step:
        history, best_weights = _load_checkpoint(train_step, checkpoint, label)
        while (epoch_index := len(history.epochs)) < settings.max_epochs and not should_stop(history):
            random = np.random.default_rng([settings.seed, epoch_index])
            train_step.set_seed(int(random.integers(2**63)))
            halving_count = epoch_index // settings.halve_every if settings.halve_every else 0
            train_step.set_learning_rate(settings.learning_rate / 2**halving_count)

            progress = f"{label}, epoch {epoch_index + 1}"
            if epoch_index:
                progress += f" (validation AUC {history.epochs[history.best_epoch - 1].valid_auc:.4f})"
            loss = train_epoch(train_step, loader, windows, make_groups(random), progress).item()
            if not loss < DIVERGED_LOSS:
                raise DivergedError(
                    f"{label}: the loss diverged to {loss:.3g} in epoch {epoch_index + 1}. "
                    f"Lower learning_rate, now {settings.learning_rate}."
                )
            with train_step.use_averaged_weights(), use_precision(loader.device, settings.mixed_precision):
                validation = validate()
                seconds, start_time = (now := read_clock(loader.device)) - start_time, now
                history.epochs.append(
                    EpochResult(loss, validation.auc, validation.loss, validation.selection_score, seconds)
                )
                if history.best_epoch == epoch_index + 1:
                    best_weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            if time.monotonic() >= next_checkpoint:
                _write_checkpoint(
                    checkpoint, train_step.state_dict() | {"best_weights": best_weights} | asdict(history)
                )
                next_checkpoint = time.monotonic() + checkpoint_interval
            if not train_step.weights:  # `prepare` fitted the whole model
                break

    model.load_state_dict(best_weights)
    return history


def make_train_step(model: Model, steps_per_epoch: int, cuda_graphs: bool = False) -> TrainStep:
    use_graphs = cuda_graphs and model.capturable and any(weight.is_cuda for weight in model.parameters())
    return (GraphedTrainStep if use_graphs else TrainStep)(model, steps_per_epoch)


def train_epoch(
    train_step: TrainStep, loader: BatchLoader, windows: Windows, groups: list[WindowGroup], label: str
) -> Tensor:
    """Run `train_step` on each of `groups`. Returns the mean loss as a tensor on the device."""
    train_step.model.train()
    totals = tqdm(train_step.run_epoch(loader, windows, groups), label, len(groups), False, disable=None, unit="batch")
    return deque(totals, maxlen=1).pop() / len(groups)


def _write_checkpoint(checkpoint: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch's own writer reports a full disk as an internal error
    torch.save(state, content)
    with write_atomically(checkpoint) as temporary_path:
        temporary_path.write_bytes(content.getbuffer())


def _load_checkpoint(train_step: TrainStep, checkpoint: Path, label: str) -> tuple[TrainingHistory, dict[str, Tensor]]:
    """The history and the best weights so far. Both are empty without a readable checkpoint."""
    if not checkpoint.exists():
        return TrainingHistory([]), {}
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        print(f"{label}: {checkpoint} is truncated or corrupt, so training starts again", flush=True)
        return TrainingHistory([]), {}
    train_step.load_state_dict(state)
    print(f"{label}: resuming after epoch {len(state['epochs'])}")
    return TrainingHistory([EpochResult(**epoch) for epoch in state["epochs"]]), state["best_weights"]
