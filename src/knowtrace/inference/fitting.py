"""Training of one model on a log: on the protocol's fold 1, and optionally again on all students."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from pydantic import PrivateAttr

from knowtrace.config.params import LogParseOptions
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import SPLIT_PARTS, Dataset, Split
from knowtrace.data.folds import assign_folds
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.log import require_trainable
from knowtrace.data.logs.skills import fill_missing_skills
from knowtrace.evaluation.evaluator import Predictions
from knowtrace.experiments.execution import CHECKPOINT, build_and_train_model, use_training_device
from knowtrace.experiments.procedure import Procedure
from knowtrace.inference.measurement import compute_score_table
from knowtrace.inference.reading import Source, TrainingLog, add_feature_columns, get_answer_seconds, read_training_logs
from knowtrace.inference.storage import Manifest, TrainingPeriod
from knowtrace.inference.summary import RARE_ANSWER_COUNT, LogStatistics, Summary
from knowtrace.inference.vocabulary import Vocabulary
from knowtrace.models import get_source_hash
from knowtrace.models.base import Model, Schedule
from knowtrace.training.batches import BatchLoader, compute_max_batch_answers

ValidationFunction = Callable[[], tuple[np.ndarray, np.ndarray]]


class FitProcedure(Procedure):
    """Selects the epoch by log loss, since AUC is too noisy on the few validation students of a small log."""

    calibration: dict[str, Any] = {}  # filled with the tensors that `Model.finish` changed

    def compute_selection_score(self, auc: float, loss: float) -> float:
        return -loss

    def finish_model(self, model: Model, get_validation_outputs: ValidationFunction) -> None:
        weights = model.export_weights()
        super().finish_model(model, get_validation_outputs)
        final_weights = model.export_weights().items()
        self.calibration.update({name: x for name, x in final_weights if not torch.equal(x, weights[name])})


class RefitProcedure(Procedure):
    """The validation students are in the training set, so they can neither select an epoch nor calibrate."""

    calibration: dict[str, Any]  # of the first training
    _epoch_numbers: Iterator[int] = PrivateAttr(default_factory=itertools.count)

    def compute_selection_score(self, auc: float, loss: float) -> float:
        """The last epoch is kept."""
        return next(self._epoch_numbers)

    def finish_model(self, model: Model, get_validation_outputs: ValidationFunction) -> None:
        weights = model.state_dict()
        if names := [name for name, tensor in self.calibration.items() if tensor.shape != weights[name].shape]:
            raise KnowtraceError(
                f"--refit cannot reuse the calibration of {model.name()}: the shape of {names[0]} depends on the ids"
            )
        model.load_state_dict(self.calibration, strict=False)


class TrainingData(NamedTuple):
    vocabulary: Vocabulary
    dataset: Dataset
    split: Split


@dataclass(frozen=True)
class _EncodedLog:
    """All that `fit_model` needs of a log, so that its tables of text are freed before the training."""

    conventions: Conventions
    period: TrainingPeriod | None
    statistics: LogStatistics
    fold: TrainingData
    all_students: TrainingData | None  # for a refit


@dataclass(frozen=True)
class _TrainingResult:
    model: Model
    best_epoch: int
    test: Predictions


def fit_model(
    sources: Sequence[Source],
    model_class: type[Model],
    settings: Schedule,
    options: LogParseOptions,
    runtime: RuntimeOptions,
    refit: bool,
) -> tuple[Manifest, Model]:
    """Train on 72% of the students and measure on 20%. With `refit`, then train on all for the best epoch count."""
    log = _encode_log(read_training_logs(sources, options), model_class, refit)
    data, name = log.fold, model_class.name()
    if "batch_answers" not in settings.model_fields_set:
        max_batch_answers = compute_max_batch_answers(int(data.dataset.lengths[data.split.train].sum()))
        settings = settings.model_copy(update={"batch_answers": min(max_batch_answers, settings.batch_answers)})
    result = _train(model_class, settings, procedure := FitProcedure(), data, runtime)
    summary = make_summary(name, log.statistics, data, result.test)
    if log.all_students:
        data, settings = log.all_students, settings.model_copy(update={"max_epochs": result.best_epoch})
        del result  # frees the first model's training features
        result = _train(model_class, settings, RefitProcedure(calibration=procedure.calibration), data, runtime)
        summary = summary.model_copy(update={"training_students": summary.students, "is_refitted": True})
    manifest = Manifest(
        model=name,
        source_hash=get_source_hash(model_class),
        settings=settings.model_dump(),
        reading=options,
        conventions=log.conventions,
        period=log.period,
        summary=summary,
        vocabulary=data.vocabulary,
    )
    return manifest, result.model


def _encode_log(log: TrainingLog, model_class: type[Model], refit: bool) -> _EncodedLog:
    require_trainable(log.answers, log.origin)
    conventions = _select_conventions(log, model_class)
    answers = add_feature_columns(fill_missing_skills(log.answers), conventions)
    students = answers.select(pl.col("student").unique(maintain_order=True), part=None)
    parts = assign_folds(students, seed=0).filter(fold=1)["split"]
    split = Split(*((parts == part).arg_true().cast(pl.Int64).to_numpy() for part in SPLIT_PARTS))

    def encode_for_training(training_students: np.ndarray) -> TrainingData:
        training_answers = answers.join(students[training_students], "student", how="semi")
        vocabulary = Vocabulary.from_answers(training_answers, conventions)
        return TrainingData(vocabulary, vocabulary.encode(answers)[0], replace(split, train=training_students))

    fold = encode_for_training(split.train)
    if model_class.needs_questions and not fold.vocabulary.questions:
        raise KnowtraceError(
            f"{model_class.name()} needs question ids, and {log.origin} has none. "
            "Name their column: --columns question=NAME"
        )
    for held_out in map(fold.dataset.select_students, (split.valid, split.test)):
        if len(np.unique(held_out.correct[held_out.steps > 0])) < 2:
            raise KnowtraceError(
                f"{log.origin} has too few students: those held out lack a correct or a wrong answer to score"
            )
    seconds = get_answer_seconds(answers).to_numpy()
    return _EncodedLog(
        conventions=conventions,
        period=TrainingPeriod(median=float(np.median(seconds)), end=float(seconds.max())) if len(seconds) else None,
        statistics=describe_answers(answers, conventions, log.dropped),
        fold=fold,
        all_students=encode_for_training(np.arange(students.height)) if refit else None,
    )


def _select_conventions(log: TrainingLog, model_class: type[Model]) -> Conventions:
    """A model that reads no times gets no time features, so that later logs need none."""
    if model_class.needs_times and not log.conventions.times:
        raise KnowtraceError(
            f"{model_class.name()} needs times, and {log.origin} has none with a known unit. Name their column with "
            "--columns time=NAME, and the unit of plain numbers with --time-unit s (or ms, min, h, d)"
        )
    reads_times = model_class.uses_times or model_class.needs_times
    return log.conventions if reads_times else log.conventions.remove_time_features()


def _train(
    model_class: type[Model],
    settings: Schedule,
    procedure: Procedure,
    data: TrainingData,
    runtime: RuntimeOptions,
) -> _TrainingResult:
    """Modifies the training students' rows of `data`. The caller's random generator is left as it was."""
    vocabulary, dataset, split = data
    vocabulary.apply_oov_dropout(dataset, split.train, settings.seed)
    with (
        tempfile.TemporaryDirectory() as directory,
        use_training_device(runtime) as device,
        torch.random.fork_rng(devices=[]),
    ):
        loader, checkpoint, label = BatchLoader(dataset, device), Path(directory, CHECKPOINT), model_class.name()
        model, history = build_and_train_model(
            model_class, settings, procedure, loader, split, checkpoint, label, cuda_graphs=runtime.cuda_graphs
        )
        return _TrainingResult(model, history.best_epoch, procedure.predict_part(model, loader, split, "test"))


def describe_answers(answers: pl.DataFrame, conventions: Conventions, dropped: dict[str, int]) -> LogStatistics:
    """`answers` is `Log.answers` with no missing skills, and `dropped` is `Log.dropped`."""
    question_counts = answers["question"].drop_nulls().unique_counts()
    return LogStatistics(
        columns=conventions.columns,
        students=answers["student"].n_unique(),
        answers=answers.height,
        share_correct=float(answers["correct"].to_numpy().mean()),
        questions=len(question_counts),
        rare_questions=int((question_counts < RARE_ANSWER_COUNT).sum()),
        skills=answers["skills"].unique().str.split(";").explode().n_unique(),
        rows_dropped=dropped,
    )


def make_summary(name: str, statistics: LogStatistics, data: TrainingData, test: Predictions) -> Summary:
    """`test` has the predictions of the model `name` for the test set of `data`."""
    return Summary(
        **dict(statistics),
        held_out_students=len(data.split.test),
        held_out_answers=len(test.rows),
        held_out=compute_score_table(name, test, data.dataset, data.vocabulary),
        training_students=len(data.split.train),
    )
