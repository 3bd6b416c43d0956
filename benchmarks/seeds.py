"""The spread over seeds of each AUC that a small preset's gate compares, which its tolerance is set from."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import RUNTIME, Selection, make_row_key, record_row
from knowtrace import plans
from knowtrace.config.params import read_params
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.experiments.workers import run_trainings
from knowtrace.study import directory, dvc_process

PRESETS, SEEDS = ["demo", "ci"], range(5)


def compute_aucs_by_seed() -> dict[tuple[str, str], list[float]]:
    """For each cell of the study in this directory."""
    params, cells = read_params(), {}
    for seed in SEEDS:
        reseeded = params.model_copy(update={"train": params.train.model_copy(update={"seed": seed})})
        for dataset in params.train.datasets:
            for model in params.models:
                if folds := plans.plan_training(reseeded, dataset, model).list_trainings():
                    cells.setdefault((model, dataset), []).append(folds)
    run_trainings([training for seeds in cells.values() for folds in seeds for training in folds], RUNTIME)

    def compute_mean_auc(folds: list[TrainingRun]) -> float:
        return statistics.mean(training.read_record().get_scores("test").auc for training in folds)

    return {key: list(map(compute_mean_auc, seeds)) for key, seeds in cells.items()}


def run(_: Selection) -> None:
    for preset in PRESETS:
        with tempfile.TemporaryDirectory() as study, contextlib.chdir(study):
            directory.create_study(Path(), preset)
            dvc_process.run_repro("--quiet", "folds", "graph")
            aucs_by_cell = compute_aucs_by_seed()
        for key, aucs in aucs_by_cell.items():
            figures = {"seeds": len(aucs), "least": min(aucs), "most": max(aucs), "sd": statistics.stdev(aucs)}
            record_row("benchmarks/seeds", {"preset": preset, **make_row_key(*key)}, **figures)
