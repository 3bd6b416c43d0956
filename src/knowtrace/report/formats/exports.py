"""The report for programs: CSV files and metrics, which name models and datasets by id."""

from pathlib import Path
from typing import Any

from knowtrace.core.files import write_csv
from knowtrace.experiments.records import NOT_RECORDED, LearningCurves, SubsetScore
from knowtrace.report.entries import SLICES, Entry, OptionalScore, select_trained
from knowtrace.report.metrics_file import CellMetrics, Metrics
from knowtrace.report.paired import compare_with_best, group_comparable
from knowtrace.report.reading import Results

DECIMALS = 6
KEY_COLUMNS = ["table", "dataset", "model", "variant", "split"]
RESULT_COLUMNS = [
    *["folds", "answers", "auc", "auc_sd", "auc_low", "auc_high", "log_loss", "ece", "published"],
    *["seeds", "auc_seed_sd", "status", "no_time", "dataset_changes"],
]
PAIRED_COLUMNS = ["difference", "difference_low", "difference_high", "p_holm", "paired_folds"]

Row = dict[str, Any]


def write_results(results: Results, path: Path) -> None:
    """One row per cell of every table."""
    rows = []
    for entry in results.entries:
        row = _get_key_values(entry) | {
            "folds": len(entry.folds),
            "published": entry.published and entry.published.auc,
            "seeds": len(entry.seeds),
            "status": entry.row.status,
            "no_time": int(entry.lacks_times),
            "dataset_changes": "; ".join(entry.dataset.changes),
        }
        if entry.is_trained:
            row |= {"answers": entry.answer_count, "auc": entry.auc}
            row |= {"auc_sd": entry.fold_sd, "auc_seed_sd": entry.seed_sd}
            row |= zip(("auc_low", "auc_high"), entry.auc_interval, strict=True)
            row |= {"log_loss": entry.compute_mean("log_loss"), "ece": entry.compute_mean("ece")}
        rows.append(_round_floats(row))
    write_csv(path, [*KEY_COLUMNS, *RESULT_COLUMNS], rows)


def write_statistics(results: Results, path: Path) -> None:
    """One row per trained cell, with its paired test against the best of its table, and its other metrics."""
    rows, fractions = [], results.params.evaluation.get_multi_step_keys()
    slice_columns = {f"auc_{name}": name for name in SLICES}
    multi_step_columns = {f"auc_multi_step_{fraction}": fraction for fraction in fractions}
    for entries in group_comparable(results.entries):
        for entry, comparison in compare_with_best(entries).items():
            row = _get_key_values(entry) | {"accuracy": entry.compute_mean("accuracy"), "seconds": entry.seconds}
            if comparison:
                difference = comparison.difference
                paired = (
                    difference.mean,
                    difference.low,
                    difference.high,
                    comparison.holm_p_value,
                    difference.fold_count,
                )
                row |= dict(zip(PAIRED_COLUMNS, paired, strict=True), p_value=difference.p_value)
            scores: dict[str, OptionalScore] = {
                "balanced_auc": entry.compute_balanced_auc(),
                **{column: entry.compute_slice_auc(name) for column, name in slice_columns.items()},
                **{column: entry.compute_multi_step_auc(key) for column, key in multi_step_columns.items()},
            }
            row |= {column: score.auc for column, score in scores.items() if isinstance(score, SubsetScore)}
            row["not_recorded"] = " ".join(column for column, score in scores.items() if score == NOT_RECORDED)
            rows.append(_round_floats(row))
    columns = [*KEY_COLUMNS, *PAIRED_COLUMNS, "accuracy", *slice_columns, "seconds"]
    write_csv(path, [*columns, "p_value", "balanced_auc", *multi_step_columns, "not_recorded"], rows)


def write_curves(results: Results, path: Path) -> None:
    """The learning curves of the first fold and seed of each cell of the main table."""
    rows = []
    for entry in select_trained(results.select_section("main")):
        curves = dict(entry.row.records[0].curves)
        for epoch, values in enumerate(zip(*curves.values(), strict=True), 1):
            keys = {"dataset": entry.dataset.id, "model": entry.model.id, "epoch": epoch}
            rows.append(keys | dict(zip(curves, values, strict=True)))
    write_csv(path, ["dataset", "model", "epoch", *LearningCurves.model_fields], rows)


def compute_metrics(results: Results) -> Metrics:
    metrics: Metrics = {}
    for entry in select_trained(results.select_section("main")):
        values = {"auc": entry.auc, "log_loss": entry.compute_mean("log_loss"), "auc_seed_sd": entry.seed_sd}
        cell = CellMetrics(**_round_floats(values), seeds=len(entry.seeds))
        metrics.setdefault(entry.dataset.id, {})[entry.model.id] = cell
    return metrics


def _get_key_values(entry: Entry) -> Row:
    """`variant` starts with its table's name, an identifier, so a spreadsheet never evaluates it as a formula."""
    table = "ablation" if entry.section == "analysis" else entry.section
    variant = f"{entry.row.table}/{entry.row.variant}" if entry.row.table else ""
    return dict(zip(KEY_COLUMNS, [table, entry.dataset.id, entry.model.id, variant, entry.row.split], strict=True))


def _round_floats(row: Row) -> Row:
    return {column: round(value, DECIMALS) if isinstance(value, float) else value for column, value in row.items()}
