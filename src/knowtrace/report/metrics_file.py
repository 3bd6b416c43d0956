"""reports/metrics.json, which `dvc metrics` and the gate read."""

from knowtrace.config.validation import parse_model
from knowtrace.core import layout
from knowtrace.core.files import read_json, write_json
from knowtrace.experiments.records import StoredModel


class CellMetrics(StoredModel):
    """One cell of the main table, as means over folds and seeds."""

    auc: float
    log_loss: float
    seeds: int = 1
    auc_seed_sd: float | None = None  # the standard deviation over seeds of the mean AUC over folds


Metrics = dict[str, dict[str, CellMetrics]]  # by dataset, then by entry of `models`


def read_metrics() -> Metrics:
    return {
        dataset: {
            model: parse_model(CellMetrics, cell, layout.METRICS, f"{dataset}.{model}") for model, cell in cells.items()
        }
        for dataset, cells in read_json(layout.METRICS).items()
    }


def write_metrics(metrics: Metrics) -> None:
    content = {dataset: {model: cell.to_json() for model, cell in cells.items()} for dataset, cells in metrics.items()}
    write_json(layout.METRICS, content)
