"""How the protocol batches, selects an epoch and scores. The audit, the analyses and `fit` override parts of it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from knowtrace.config.validation import StrictModel
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import SPLIT_PARTS, Dataset, Split, SplitPart
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import Predictions, predict_students
from knowtrace.evaluation.leak_check import LeakError, compute_answer_budget, describe_leaks, find_leaks
from knowtrace.models.base import Model, Schedule
from knowtrace.training.batches import BatchLoader, WindowGroup, Windows, group_by_length, make_windows
from knowtrace.training.devices import read_clock
from knowtrace.training.trainer import TrainingHistory, ValidationResult, train_model

PROTOCOL_VERSION = 1


class Procedure(StrictModel):
    def prepare_data(self, dataset: Dataset, split: Split) -> tuple[Dataset, Split]:
        return dataset, split

    def get_input_paths(self) -> list[Path]:
        """The files that the procedure reads, besides the dataset's."""
        return []

    def initialise_weights(self, model: Model) -> None:
        """Set the weights of `model` that are not initialised randomly."""

    def group_windows(self, windows: Windows, settings: Schedule, random: np.random.Generator) -> list[WindowGroup]:
        """One epoch's batches."""
        return group_by_length(windows, settings.batch_answers, random)

    def predict_students(self, model: Model, loader: BatchLoader, students: np.ndarray) -> Predictions:
        return predict_students(model, loader, students)

    def predict_part(self, model: Model, loader: BatchLoader, split: Split, part: SplitPart) -> Predictions:
        """The scored answers of `part`."""
        predictions = self.predict_students(model, loader, getattr(split, part))
        return predictions.select(split.contains_rows(part, predictions.rows))

    def compute_selection_score(self, auc: float, loss: float) -> float:
        """The epoch with the highest score is kept. `auc` and `loss` are those of the validation set."""
        return auc

    def should_stop(self, settings: Schedule, history: TrainingHistory) -> bool:
        """Early stopping, checked before each epoch."""
        return history.epochs_without_improvement >= settings.patience

    def finish_model(self, model: Model, get_validation_outputs: Callable[[], tuple[np.ndarray, np.ndarray]]) -> None:
        """Calibrate `model` after its last epoch."""
        model.finish(get_validation_outputs)

    def train(
        self,
        model: Model,
        loader: BatchLoader,
        split: Split,
        checkpoint: Path,
        label: str,
        *,
        may_leak: bool = False,
        cuda_graphs: bool = False,
    ) -> TrainingHistory:
        """Train `model` in place. Raises `LeakError` if the final model leaks, unless `may_leak` is set.

        `checkpoint` is resumed from if it exists. `label` names the training in progress output and errors.
        """
        training = split.select_training_data(loader.dataset)
        for part in SPLIT_PARTS:
            lengths = training.lengths if part == "train" else loader.dataset.lengths[getattr(split, part)]
            if not (lengths > 1).any():
                raise KnowtraceError(f"{label}: too few students: no student of the {part} set has two answers")
        start_time = read_clock(loader.device)
        model.prepare(training)
        windows = make_windows(training, np.arange(len(split.train)), model.settings.window, overlap=1)

        def validate_model() -> ValidationResult:
            predictions = self.predict_part(model, loader, split, "valid")
            auc, loss = metrics.compute_auc(predictions), metrics.compute_log_loss(predictions)
            return ValidationResult(auc, loss, self.compute_selection_score(auc, loss))

        def get_validation_outputs() -> tuple[np.ndarray, np.ndarray]:
            predictions = self.predict_part(model, loader, split, "valid")
            return predictions.logits, predictions.correct

        training_loader = BatchLoader(training, loader.device)
        make_groups = partial(self.group_windows, windows, model.settings)
        callbacks = make_groups, validate_model, partial(self.should_stop, model.settings)
        history = train_model(model, training_loader, windows, *callbacks, checkpoint, label, start_time, cuda_graphs)
        start_time, (*earlier_epochs, last_epoch) = read_clock(loader.device), history.epochs
        self.finish_model(model, get_validation_outputs)
        last_epoch = replace(last_epoch, seconds=last_epoch.seconds + read_clock(loader.device) - start_time)
        if not may_leak:
            answer_budget = compute_answer_budget(len(history.epochs) * len(training.correct))
            if leaks := find_leaks(model, loader, split, answer_budget):
                raise LeakError(describe_leaks(model, label, leaks))
        return TrainingHistory([*earlier_epochs, last_epoch])
