"""The Python interface. A log is a path, or a polars or pandas frame."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import polars as pl
from scipy.special import expit

from knowtrace.config.params import parse_options
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.config.validation import parse_model
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset
from knowtrace.data.logs.values import normalize_id
from knowtrace.evaluation.queries import compute_logits, compute_query_logits
from knowtrace.inference import storage
from knowtrace.inference.items import ItemKind, make_item_table
from knowtrace.inference.mastery import compute_class_mastery, compute_student_mastery
from knowtrace.inference.reading import (
    PredictionLog,
    get_answer_seconds,
    is_pandas_frame,
    list_sources,
    read_prediction_logs,
)
from knowtrace.inference.student import Id, SharedModel, Student
from knowtrace.inference.summary import Evaluation, Summary
from knowtrace.models import load_named_model
from knowtrace.models.base import Model
from knowtrace.training.devices import choose_device

Frame = TypeVar("Frame")  # a polars or a pandas DataFrame
File = str | os.PathLike[str]

logger = logging.getLogger(__name__)


class Tracer:
    """A fitted model, as `knowtrace.fit` and `knowtrace.load` return it.

    In its methods, `history` is a log or a list of logs with earlier answers, which inform the predictions and are not
    part of the result. An answer that is also in `log` counts once. `history=[]` declares that there is none.
    `reading` takes the reading options of `fit`, for logs that are written differently from the training log.
    """

    def __init__(self, manifest: storage.Manifest, model: Model, runtime: RuntimeOptions) -> None:
        self._manifest, self._runtime, self._device = manifest, runtime, choose_device(runtime)
        self._model = model.to(self._device).eval()
        self._shared_model = SharedModel(self._model, manifest.vocabulary, manifest.conventions)

    @property
    def summary(self) -> Summary:
        """The training log's statistics and the held-out metrics. It prints as a short report."""
        return self._manifest.summary

    def save(self, directory: File, overwrite: bool = False) -> None:
        """Write the model to `directory`, which is new, empty or, with `overwrite`, a saved model."""
        storage.save_model(Path(directory), self._manifest, self._model, overwrite)

    @overload
    def predict(self, log: File, history: Any = None, **reading: Any) -> pl.DataFrame: ...
    @overload
    def predict(self, log: Frame, history: Any = None, **reading: Any) -> Frame: ...
    def predict(self, log: Any, history: Any = None, **reading: Any) -> Any:
        """The rows of `log`, in its order, with `p_correct`, `unseen_question` and `unseen_skills` added.

        Each row is predicted from its student's earlier answers. A row with no answer enters no history.
        A wide matrix or a sequence file gives one row per answer.
        """
        if isinstance(log, list | tuple):
            raise KnowtraceError("predict takes one log, not a list; pass the earlier ones as history")
        prediction_log = self._read_logs(log, history, reading)
        dataset, unseen_flags = self._manifest.vocabulary.encode(prediction_log.answers)
        (parsed_log,), (answer_indices,) = prediction_log.logs, prediction_log.answer_indices
        predictions = pl.DataFrame({"p_correct": expit(self._compute_logits(dataset))}).hstack(unseen_flags)
        predictions = predictions.select(pl.all().gather(answer_indices.gather(parsed_log.answer_of_row)))
        if not is_pandas_frame(log):
            return parsed_log.table.with_columns(predictions)
        frame = parsed_log.table.to_pandas() if parsed_log.is_reshaped else log
        return frame.assign(**{column.name: column.to_numpy() for column in predictions})

    def evaluate(self, log: Any, history: Any = None, **reading: Any) -> Evaluation:
        """The metrics of `fit` on the answers of `log`, which may be a list of logs. The result prints as a report."""
        from knowtrace.inference.measurement import evaluate_model

        prediction_log, manifest = self._read_logs(log, history, reading), self._manifest
        seconds = pl.concat(get_answer_seconds(part.answers) for part in prediction_log.logs)
        if manifest.period and (count := (seconds <= manifest.period.end).sum()):
            logger.warning(
                "%s: %s answers are no later than the training log's last. If they were in that log, the metrics "
                "are optimistic.",
                prediction_log.origin,
                f"{count:,}",
            )
        return evaluate_model(manifest.model, self._compute_logits, manifest.vocabulary, prediction_log)

    def mastery(self, log: Any, student: Id | None = None, history: Any = None, **reading: Any) -> pl.DataFrame:
        """The probability of a correct answer to each skill's most answered questions. `log` may be a list of logs.

        Without `student`, there is a row for each student of `log` and each skill, after that student's last answer.
        The columns are `student`, `skill`, `mastery`, and the student's `answer_count` and `correct_count` there.

        With `student`, there is a row for each skill that they practised, before their first answer and after each.
        Beyond 200 answers, 200 evenly spaced ones get all these rows, and the others those of their own skills.
        The columns are `answers` (so far), `skill`, `mastery`, and `last_answer` where that was to this skill.
        """
        if student is not None and history is not None:  # the student may be in the history alone
            log, history = [*list_sources(history, "history"), *list_sources(log, "log")], []
        prediction_log, vocabulary = self._read_logs(log, history, reading), self._manifest.vocabulary
        if student is None:
            return compute_class_mastery(self._score_queries, vocabulary, prediction_log.answers)
        answers = prediction_log.answers.filter(pl.col("student") == pl.lit(normalize_id(student), pl.String))
        if (answers := answers.drop_nulls("correct")).is_empty():
            raise KnowtraceError(f"{prediction_log.origin} has no answer by a student {student!r}")
        return compute_student_mastery(self._score_queries, vocabulary, answers)

    def get_items(self, by: ItemKind = "question") -> pl.DataFrame:
        """A row per known question, or per skill set if `by` is "skill" or the model has no question ids.

        The columns are `question`, `skills`, `difficulty` (the probability that an average student is wrong),
        the training data's `answer_count` and `share_correct`, and the model's own parameters of those skills.
        """
        return make_item_table(
            self._model, self._score_queries, self._manifest.vocabulary, self.summary.share_correct, by
        )

    def follow(self, *, state: bytes | None = None, history: Any = None, **reading: Any) -> Student:
        """A live student, by default with no answers.

        `state` is from `Student.get_state` under this fitted model. `history` has the answers of one student, which
        are added after those in `state`.
        """
        options, sources = parse_options(reading), list_sources([] if history is None else history, "history")
        sources = [source for source in sources if isinstance(source.content, Path) or source.content.height]
        if not sources:
            return Student(self._shared_model, state)
        log = read_prediction_logs(sources, [], options, self._manifest)
        if len(log.students) > 1:
            raise KnowtraceError(f"{log.origin} has {len(log.students):,} students; follow takes the rows of one")
        return Student(self._shared_model, state, log.answers)

    def _compute_logits(self, dataset: Dataset) -> np.ndarray:
        return compute_logits(self._model, dataset, self._device, self._runtime.jobs)

    def _score_queries(self, dataset: Dataset) -> np.ndarray:
        return compute_query_logits(self._model, dataset, self._device, self._runtime.jobs)

    def _read_logs(self, log: Any, history: Any, reading: Mapping[str, Any]) -> PredictionLog:
        sources, history_sources = list_sources(log, "log"), list_sources([] if history is None else history, "history")
        prediction_log = read_prediction_logs(sources, history_sources, parse_options(reading), self._manifest)
        # A saved model has no student ids, so only the times can show that a log continues an earlier one.
        if history is None and (period := self._manifest.period):
            seconds = get_answer_seconds(prediction_log.answers)
            if (seconds > period.median).sum() == prediction_log.answers["correct"].count():
                logger.warning(
                    "%s has no answer from the first half of the training log's period, and there is no history, so "
                    "every student starts as a new one. If some answered before, add --history EARLIER_LOG.",
                    prediction_log.origin,
                )
        return prediction_log


def fit(
    log: Any, model: File = "tally", settings: Mapping[str, Any] | None = None, *, refit: bool = False, **reading: Any
) -> Tracer:
    """Train a model on `log`, or on a list of logs. A fifth of the students are held out, for `Tracer.summary`.

    `model` is a built-in model, a .py file, or a model of the study in the working directory. `settings` override
    its defaults. With `refit`, it is trained again on all students once the metrics are measured.
    `reading` settles what a log leaves ambiguous; docs/log-formats.md lists the options, such as `columns`.
    """
    from knowtrace.inference.fitting import fit_model  # predicting does without the trainer's imports

    options, runtime, model_class = parse_options(reading), RuntimeOptions.from_environment(), load_named_model(model)
    model_settings = parse_model(model_class.Settings, dict(settings or {}), f"settings of {model_class.name()}")
    return Tracer(*fit_model(list_sources(log, "log"), model_class, model_settings, options, runtime, refit), runtime)


def load(directory: File, model: File | None = None) -> Tracer:
    """Load the model that was saved in `directory`.

    A custom model's code is not saved. It runs only if `model` names it, as in `fit`, and it is unchanged.
    """
    return Tracer(*storage.load_saved_model(Path(directory), model), RuntimeOptions.from_environment())
