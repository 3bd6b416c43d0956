"""One training of a study's main table as a saved model, with its test predictions by original ids."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from knowtrace.api import Tracer
from knowtrace.config.params import DatasetParams, LogParseOptions, Params, read_params
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import require_empty_directory
from knowtrace.data.columns import DURATION, GAP, MIN_BREAK_SECONDS, TIME_FEATURES, Column
from knowtrace.data.encoded import Dataset, get_data_paths, load_dataset, load_split
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.log import read_log
from knowtrace.data.logs.output import write_table
from knowtrace.data.sources import OWN
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.experiments.execution import use_training_device
from knowtrace.experiments.record_cache import find_record
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.inference.fitting import TrainingData, describe_answers, make_summary
from knowtrace.inference.storage import Manifest
from knowtrace.inference.study_vocabulary import StudyVocabulary
from knowtrace.models import get_source_hash
from knowtrace.models.base import Model
from knowtrace.plans import plan_training
from knowtrace.study import directory, dvc_process
from knowtrace.study.result_import import import_results
from knowtrace.training.batches import BatchLoader

TEST_PREDICTIONS = "test_predictions.csv"
FEATURE_CHECK_STUDENT_COUNT = 50
AUC_TOLERANCE = 5e-5  # half of the last digit that the tables show


def extract(dataset: str, model: str, fold: int, out: str | os.PathLike[str], seed: int | None = None) -> Tracer:
    """Save a training of the study in the working directory to the new directory `out`, and return it.

    `dataset` and `model` are entries of params.yaml, and `seed` defaults to the first. The data is built if need be,
    and the model is trained if its weights are not in the cache. `out` also gets the test predictions.
    """
    directory.refresh_study(Path())
    params = read_params()
    require_empty_directory(Path(out))
    find_training(params, dataset, model, fold, seed)  # so that a wrong name fails before the data is built
    dvc_process.run_repro("--quiet", f"folds@{dataset}", f"graph@{dataset}")
    import_results()
    return extract_training(params, dataset, model, fold, seed, Path(out), RuntimeOptions.from_environment())


def find_training(params: Params, dataset: str, entry_name: str, fold: int, seed: int | None) -> TrainingRun:
    for name, section, names in (
        (dataset, "train.datasets", params.train.datasets),
        (entry_name, "models", params.models),
    ):
        if name not in names:
            raise KnowtraceError(f"{name} is not in {section} of {layout.PARAMS} ({', '.join(names)})")
    trainings = plan_training(params, dataset, entry_name).rows[0].trainings
    for training in trainings:
        if training.fold == fold and seed in (None, training.settings.seed):
            return training
    if not trainings:
        raise KnowtraceError(f"{dataset} is not in models.{entry_name}.datasets of {layout.PARAMS}")
    folds, seeds = sorted({x.fold for x in trainings}), sorted({x.settings.seed for x in trainings})
    raise KnowtraceError(f"{entry_name} on {dataset} has the folds {folds} and the seeds {seeds}; choose among them")


def extract_training(
    params: Params, name: str, entry_name: str, fold: int, seed: int | None, out: Path, runtime: RuntimeOptions
) -> Tracer:
    """`extract`, once the dataset `name` is built."""
    training = find_training(params, name, entry_name, fold, seed)
    if not plan_training(params, name, entry_name).get_applicable_rows():
        raise KnowtraceError(
            f"{entry_name} is not applicable to {name}, which lacks the question ids or times it needs"
        )
    dataset, split = load_dataset(name), load_split(name, fold)
    model = training.load_trained_model(dataset, runtime)
    with use_training_device(runtime) as device:
        test = training.procedure.predict_part(model.to(device), BatchLoader(dataset, device), split, "test")
        sample = BatchLoader(dataset.select_students(split.test[:FEATURE_CHECK_STUDENT_COUNT]), device)
        model = _remove_unread_features(model, sample)

    answers = pl.read_parquet(get_data_paths(name)["answers"])
    test_rows = dataset.get_prefix_rows(split.test, dataset.lengths[split.test])
    table = answers[test_rows].with_columns(
        pl.Series(column.name, dataset.features[column.name][test_rows])
        for column in dataset.catalogue.features
        if column == DURATION or column not in TIME_FEATURES
    )
    table = table.select(column for column in table if column.count())
    options, conventions = _find_conventions(name, params.datasets[name], dataset, table, model.catalogue.features)
    dataset = replace(dataset, catalogue=model.catalogue)
    vocabulary = StudyVocabulary.from_dataset(dataset, split.select_training_data(dataset))
    answers = answers.with_columns(skills=pl.Series(vocabulary.skill_sets).gather(dataset.joint_skill))
    statistics = describe_answers(answers, conventions, {})
    manifest = Manifest(
        model=model.name(),
        source_hash=get_source_hash(training.model),
        settings=training.settings.model_dump(),
        reading=options,
        conventions=conventions,
        summary=make_summary(model.name(), statistics, TrainingData(vocabulary, dataset, split), test),
        vocabulary=vocabulary,
    )
    (tracer := Tracer(manifest, model, runtime)).save(out)
    probabilities = pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
    probabilities.scatter(np.searchsorted(test_rows, test.rows), test.probabilities)
    write_table(table.with_columns(p_correct=probabilities), out / TEST_PREDICTIONS)

    record, auc = find_record(training.identity, "test"), manifest.summary.held_out[model.name()].auc
    if record and abs(record.get_scores("test").auc - auc) > AUC_TOLERANCE:
        print(
            f"note: these weights have a test AUC of {auc:.4f}, and the study's record has "
            f"{record.get_scores('test').auc:.4f}. It was trained on {record.device} in {record.precision}."
        )
    return tracer


def _remove_unread_features(model: Model, sample: BatchLoader) -> Model:
    """`model`, rebuilt without the features that do not change its predictions on `sample`, so that logs need none."""
    students = np.arange(len(sample.dataset.lengths))
    expected_logits = predict_students(model, sample, students).logits
    groups = [TIME_FEATURES] * (not model.uses_times and not model.needs_times)
    for group in (*groups, *([column] for column in model.catalogue.features if column not in TIME_FEATURES)):
        catalogue = replace(model.catalogue, features=tuple(x for x in model.catalogue.features if x not in group))
        if catalogue.features == model.catalogue.features:
            continue
        dataset = Dataset.from_columns(catalogue, sample.dataset.starts, sample.dataset.columns)
        try:
            candidate = type(model)(model.settings, catalogue).to(sample.device)
            candidate.load_state_dict(model.state_dict())
            logits = predict_students(candidate, BatchLoader(dataset, sample.device), students).logits
        except Exception:  # a model that reads the feature may fail in any way without it
            continue
        if np.array_equal(logits, expected_logits):
            model = candidate
    return model


def _find_conventions(
    name: str, entry: DatasetParams, dataset: Dataset, test_answers: pl.DataFrame, features: tuple[Column, ...]
) -> tuple[LogParseOptions, Conventions]:
    """The conventions of a model with `features`: those of the study's own log, or else those of `test_answers`."""
    needs_times = any(column in TIME_FEATURES for column in features)
    if entry.source == OWN:
        path, options = layout.RAW / name / OWN / entry.file, entry.reading
        conventions = read_log(path, options, path).conventions
        return options, conventions if needs_times else conventions.remove_time_features()
    if not needs_times:
        test_answers = test_answers.drop("time", DURATION.name, strict=False)
    options = LogParseOptions.model_validate(
        {"columns": {role: role for role in ("time", "duration") if role in test_answers}, "skill_separator": ";"}
    )
    if "time" in test_answers:
        gaps = dataset.features[GAP.name]
        marks = "start" if ((gaps > 0) & (gaps < MIN_BREAK_SECONDS)).any() else "submission"
        options = options.model_copy(update={"time_marks": marks})
    # The cleaned answers hold no copies. The default rules stay in force for other logs, unless they would merge some.
    try:
        if not (log := read_log(test_answers, options, name)).dropped:
            return options, log.conventions
    except KnowtraceError:
        pass
    options = options.model_copy(update={"copies": "none", "skill_rows": "separate"})
    return options, read_log(test_answers, options, name).conventions
