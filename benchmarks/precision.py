"""Fold 1's test AUC with the study's settings, after training in the default precision and in float32."""

from benchmarks.common import RUNTIME, Selection, make_row_key, record_row
from knowtrace.config.params import read_params
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.experiments.workers import run_trainings
from knowtrace.models import load_model

EPOCH_LIMITS = {"assist15": 3, "assist17": 3}  # epochs, on the large datasets; the others train until they stop


def make_training_pair(name: str, dataset: str) -> list[TrainingRun]:
    model, values = load_model(name), read_params().resolve_settings(name, dataset)
    values["max_epochs"] = EPOCH_LIMITS.get(dataset, values["max_epochs"])
    return [
        TrainingRun(dataset, 1, model, model.Settings(**values | {"mixed_precision": mixed})) for mixed in (True, False)
    ]


def run(selection: Selection) -> None:
    for dataset in selection.datasets:
        pairs = {name: make_training_pair(name, dataset) for name in selection.models}
        run_trainings([training for pair in pairs.values() for training in pair], RUNTIME)
        for name, pair in pairs.items():
            default, float32 = (f"{training.read_record().get_scores('test').auc:.5f}" for training in pair)
            limit = pair[0].settings.max_epochs
            record_row(
                "benchmarks/precision", make_row_key(name, dataset), max_epochs=limit, auc=default, float32_auc=float32
            )
