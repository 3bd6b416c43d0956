"""Fitting BKT, beside pyBKT with its defaults in one process. It is so slow that both fit a sample of the skills."""

import importlib
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import sklearn.metrics
import torch

from benchmarks.common import DEVICE, Selection, build_model, make_row_key, measure_seconds, record_row, record_speed
from knowtrace.data.encoded import Dataset, Split, load_dataset, load_split
from knowtrace.experiments.procedure import Procedure
from knowtrace.models.base import WHOLE_HISTORY, Model
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode

SAMPLE_ANSWERS = 12_000

with mock.patch.object(sklearn.metrics, "_classification"):  # pyBKT's search of this module fails on import
    PeerModel = importlib.import_module("pyBKT.models").Model
_em: Any = importlib.import_module("pyBKT.fit.EM_fit")
_expectation = _em.run


def _run_with_scalar_likelihood(*arguments: Any, **options: Any) -> dict[str, Any]:
    """pyBKT takes a 1 × 1 array for a number, which today's numpy refuses."""
    result = _expectation(*arguments, **options)
    return result | {"total_loglike": result["total_loglike"].item()}


_em.run = _run_with_scalar_likelihood


def sample_skills(dataset: Dataset) -> Dataset:
    """Whole skills in a fixed random order, until they hold SAMPLE_ANSWERS."""
    order = np.random.default_rng(0).permutation(dataset.catalogue.joint_skills)
    skill_count = 1 + np.searchsorted(np.bincount(dataset.joint_skill)[order].cumsum(), SAMPLE_ANSWERS)
    rows = np.flatnonzero(np.isin(dataset.joint_skill, order[:skill_count]))
    return dataset.select_rows(rows, np.diff(np.searchsorted(rows, dataset.starts)))


def make_frame(dataset: Dataset, students: np.ndarray) -> pd.DataFrame:
    rows = np.arange(len(dataset.correct))
    skills = dataset.joint_skill.astype(str)
    columns = {
        "order_id": rows,
        "user_id": dataset.get_student_indices(rows),
        "skill_name": skills,
        "correct": dataset.correct,
    }
    return pd.DataFrame(columns)[np.isin(columns["user_id"], students)]


def predict_all_rows(model: Model, dataset: Dataset) -> np.ndarray:
    """Of every answer, a student's first included."""
    probabilities = np.full(len(dataset.correct) + 1, np.nan)
    windows = make_windows(dataset, np.flatnonzero(dataset.lengths), WHOLE_HISTORY, overlap=1)
    for batch, rows in BatchLoader(dataset, DEVICE).iterate_batches(windows, group_by_length(windows, 8192)):
        probabilities[rows.cpu()] = model(batch).sigmoid().detach().cpu()
    return probabilities


def compute_log_losses(peer: Any, probabilities: np.ndarray, answers: pd.DataFrame) -> tuple[float, float]:
    """On the answers that both predict."""
    shared_rows = (
        peer.predict(data=answers.copy()).assign(knowtrace=lambda rows: probabilities[rows["order_id"]]).dropna()
    )
    peer_loss, loss = (
        sklearn.metrics.log_loss(shared_rows["correct"], shared_rows[p]) for p in ("correct_predictions", "knowtrace")
    )
    return peer_loss, loss


def compare_fits(name: str, dataset: Dataset, split: Split) -> None:
    peer, training = PeerModel(seed=0, parallel=False), make_frame(dataset, split.train)
    warnings.simplefilter("ignore", RuntimeWarning)  # pyBKT divides by zero on skills with few answers
    peer_seconds = measure_seconds(partial(peer.fit, data=training.copy()))
    for _ in range(2):  # the first fit loads the kernels
        model, loader = build_model("bkt", dataset), BatchLoader(dataset, DEVICE)
        with tempfile.TemporaryDirectory() as directory, use_deterministic_mode(DEVICE):
            seconds = measure_seconds(
                partial(Procedure().train, model, loader, split, Path(directory, "checkpoint"), "bkt")
            )
    record_speed("fit", make_row_key("bkt", name), "default", "pyBKT 1.4.3", peer_seconds, seconds)
    with torch.no_grad():
        predictions = predict_all_rows(model, dataset)
    figures: dict[str, Any] = {"training_answers": len(training)}
    for part, answers in (("train", training), ("test", make_frame(dataset, split.test))):
        figures[f"peer_{part}_log_loss"], figures[f"{part}_log_loss"] = compute_log_losses(peer, predictions, answers)
    record_row("benchmarks/bkt", make_row_key("bkt", name), **figures)


def run(selection: Selection) -> None:
    for name in selection.datasets:
        compare_fits(name, sample_skills(load_dataset(name)), load_split(name, 1))
