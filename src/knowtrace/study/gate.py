"""The metrics gate. An increase fails as a decrease does, because a sudden gain is most often a leak."""

from dataclasses import dataclass
from typing import Literal

from knowtrace.config.params import GateParams
from knowtrace.config.validation import StrictModel, parse_model
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json, write_json
from knowtrace.report.metrics_file import CellMetrics, Metrics

AUCs = dict[str, dict[str, float]]  # by dataset, then by entry of `models`


class Baseline(StrictModel):
    format: Literal[1]
    auc: AUCs


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str


def get_aucs(metrics: Metrics) -> AUCs:
    return {dataset: {model: cell.auc for model, cell in cells.items()} for dataset, cells in metrics.items()}


def read_baseline() -> AUCs:
    if not layout.BASELINE.exists():
        raise KnowtraceError(f"there is no {layout.BASELINE}; `knowtrace gate --update` writes one")
    return parse_model(Baseline, read_json(layout.BASELINE), layout.BASELINE).auc


def write_baseline(metrics: Metrics) -> None:
    write_json(layout.BASELINE, Baseline(format=1, auc=get_aucs(metrics)).model_dump())


def compare_with_baseline(baseline: AUCs, metrics: Metrics, gate: GateParams) -> list[Verdict]:
    """One verdict for each cell of `baseline` or `metrics`, or one failure if both are empty."""
    cells = {(dataset, model) for table in (baseline, metrics) for dataset in table for model in table[dataset]}
    verdicts = [
        _check_cell(
            f"{model} on {dataset}",
            baseline.get(dataset, {}).get(model),
            metrics.get(dataset, {}).get(model),
            gate.per_model.get(model, gate.tolerance),
        )
        for dataset, model in sorted(cells)
    ]
    return verdicts or [Verdict(False, "there is no cell to compare")]


def _check_cell(name: str, baseline_auc: float | None, current: CellMetrics | None, tolerance: float) -> Verdict:
    if baseline_auc is None:
        return Verdict(False, f"{name}: is not in the baseline")
    if current is None:
        return Verdict(False, f"{name}: is in the baseline, but was not run")
    change = current.auc - baseline_auc
    spread = "" if current.auc_seed_sd is None else f" (mean of {current.seeds} seeds, sd {current.auc_seed_sd:.4f})"
    message = f"{name}: AUC {current.auc:.4f}{spread}, baseline {baseline_auc:.4f} ({change:+.4f})"
    if abs(change) <= tolerance:
        return Verdict(True, message)
    return Verdict(False, f"{message}, beyond ±{tolerance}" + (": look for a leak" if change > 0 else ""))
