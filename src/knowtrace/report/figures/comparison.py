"""Figures that compare the main table's trained entries, with one panel per dataset."""

from math import ceil
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from knowtrace.report.captions import SECONDS_NOTE
from knowtrace.report.cells import NO_TIME, join_distinct
from knowtrace.report.document import Picture
from knowtrace.report.entries import Entry, group_by_dataset
from knowtrace.report.figures import make_picture

PANELS_PER_ROW, PANEL_WIDTH_INCHES, TITLE_WIDTH = 4, 2.9, 28
MARKERS = "osD^vPX"
CALIBRATION_MODEL_COUNT, MIN_ANSWERS_PER_BIN = 4, 100
MIN_SECONDS = 0.1  # the resolution of a record's `seconds`


def draw_intervals(entries: list[Entry], name: str) -> Picture:
    """`entries` have the same folds within each dataset."""
    row_count = max(map(len, group_by_dataset(entries).values()))
    figure, panels = _make_panels(entries, panel_height=0.9 + 0.16 * row_count)
    for axes, ranking in panels:
        for position, entry in enumerate(ranking):
            axes.hlines(position, *entry.auc_interval, color="C0")
            axes.plot(entry.auc, position, "o", color="C0", markersize=4.5)
        axes.set_yticks(range(len(ranking)), map(_get_label, ranking))
        folds = ranking[0].folds
        x_label = f"test AUC, fold {folds[0]}" if len(folds) == 1 else f"test AUC, {len(folds)} folds"
        axes.set(xlabel=x_label, ylim=(len(ranking) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=3)
        axes.grid(axis="x", color="0.9")
    caption = "Test AUC with its 95% interval over students. Overlapping intervals do not rule out a paired difference."
    return make_picture(figure, name, caption)


def draw_auc_against_time(entries: list[Entry]) -> Picture:
    """`entries` have one fold."""
    figure, panels = _make_panels(entries, panel_height=3)
    models = dict.fromkeys(entry.model for entry in entries)
    styles = {model: _get_marker_style(index) for index, model in enumerate(models)}
    for axes, ranking in panels:
        for entry in ranking:
            fill_style = "none" if entry.lacks_times else "full"
            axes.plot(max(entry.seconds, MIN_SECONDS), entry.auc, fillstyle=fill_style, **styles[entry.model])
        axes.set(xscale="log", xlabel="training time (s)", ylabel="test AUC")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
        axes.grid(color="0.9")
    handles, labels = [Line2D([], [], **style) for style in styles.values()], [model.label for model in models]
    legend_column_inches = 0.7 + 0.07 * max(map(len, labels))
    column_count = max(1, int(figure.get_figwidth() / legend_column_inches))
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    folds = join_distinct(entry.folds[0] for entry in entries)
    no_time_note = f" A hollow marker stands for “{NO_TIME}”." * any(entry.lacks_times for entry in entries)
    caption = f"Test AUC against training time, both of fold {folds}.{no_time_note} {SECONDS_NOTE}"
    return make_picture(figure, "time", caption)


def draw_calibration(entries: list[Entry]) -> Picture:
    figure, panels = _make_panels(entries, panel_height=2.7)
    for axes, ranking in panels:
        axes.axhline(0, color="0.6", linewidth=0.8)
        shown = ranking[:CALIBRATION_MODEL_COUNT]
        lines = [axes.plot(*_compute_residuals(entry), marker="o", markersize=3, linewidth=1)[0] for entry in shown]
        axes.set(xlim=(0, 1), xlabel="predicted probability", ylabel="observed − predicted")
        axes.margins(y=0.35)
        axes.legend(lines, list(map(_get_label, shown)), fontsize=8, ncols=2, loc="upper center", columnspacing=1)
    return make_picture(
        figure,
        "calibration",
        f"Calibration of each dataset's best models on test answers, in bins of {MIN_ANSWERS_PER_BIN} answers or more. "
        "A calibrated model lies on zero.",
    )


def _make_panels(entries: list[Entry], panel_height: float) -> tuple[Figure, list[tuple[Axes, list[Entry]]]]:
    """Each dataset's axes, with its entries in descending order of AUC. `panel_height` is in inches."""
    by_dataset = group_by_dataset(entries)
    column_count, row_count = min(PANELS_PER_ROW, len(by_dataset)), ceil(len(by_dataset) / PANELS_PER_ROW)
    figure = Figure(figsize=(max(5.5, PANEL_WIDTH_INCHES * column_count), 0.4 + panel_height * row_count))
    return figure, [
        (
            figure.add_subplot(row_count, column_count, number, title=fill(dataset.label, TITLE_WIDTH)),
            sorted(dataset_entries, key=lambda entry: -entry.auc),
        )
        for number, (dataset, dataset_entries) in enumerate(by_dataset.items(), 1)
    ]


def _get_label(entry: Entry) -> str:
    return entry.model.label + f" ({NO_TIME})" * entry.lacks_times


def _get_marker_style(index: int) -> dict[str, Any]:
    """Distinct for 70 models, as the colour and marker counts are coprime."""
    color, marker = matplotlib.colormaps["tab10"](index % 10), MARKERS[index % len(MARKERS)]
    return {"color": color, "marker": marker, "markersize": 5.5, "linestyle": ""}


def _compute_residuals(entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Per bin: the mean predicted probability, and the observed rate minus it. Folds are pooled and seeds averaged."""
    bins = [[[s.calibration.answers, s.calibration.expected, s.calibration.right] for s in row] for row in entry.scores]
    totals = np.array(bins).mean(axis=1).sum(axis=0)
    answer_counts, probability_sums, correct_counts = totals[:, totals[0] >= MIN_ANSWERS_PER_BIN]
    return probability_sums / answer_counts, (correct_counts - probability_sums) / answer_counts
