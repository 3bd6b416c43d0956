"""Figures of the variants of one ablation table."""

from textwrap import fill

import numpy as np
from matplotlib.figure import Figure

from knowtrace.config.params import TRAINING_STUDENTS
from knowtrace.report.document import Picture
from knowtrace.report.entries import Entry, group_by_dataset, group_entries
from knowtrace.report.figures import make_picture
from knowtrace.report.figures.comparison import PANEL_WIDTH_INCHES, TITLE_WIDTH


def draw_loss_curves(entries: list[Entry], name: str) -> Picture:
    by_dataset = group_by_dataset(entries)
    figure = Figure(figsize=(max(5.5, PANEL_WIDTH_INCHES * len(by_dataset)), 4.6))
    columns = figure.subplots(2, len(by_dataset), sharex="col", squeeze=False).T
    for (dataset, dataset_entries), (train_axes, valid_axes) in zip(by_dataset.items(), columns, strict=True):
        for curves in (entry.row.records[0].curves for entry in dataset_entries):
            epochs = range(1, len(curves.train_loss) + 1)
            train_axes.plot(epochs, curves.train_loss)
            valid_axes.plot(epochs, curves.valid_loss)
        train_axes.set_title(fill(dataset.label, TITLE_WIDTH))
        train_axes.legend(train_axes.lines, [entry.row.variant for entry in dataset_entries])
        valid_axes.set_xlabel("epoch")
        valid_axes.locator_params(axis="x", integer=True)
    columns[0][0].set_ylabel("training loss")
    columns[0][1].set_ylabel("validation loss")
    return make_picture(figure, name, "Training and validation loss by epoch, for the first fold and seed.")


def draw_learning_curves(entries: list[Entry]) -> Picture:
    """`entries` are in ascending order of their training set's size."""
    by_dataset, models = group_by_dataset(entries), list(dict.fromkeys(entry.model for entry in entries))
    figure, lines = Figure(figsize=(2 + PANEL_WIDTH_INCHES * len(by_dataset), 3.2)), {}
    panels = figure.subplots(1, len(by_dataset), squeeze=False)[0]
    for (dataset, dataset_entries), axes in zip(by_dataset.items(), panels, strict=True):
        for model, curve in group_entries(dataset_entries, lambda entry: entry.model).items():
            points = [entry.row.grid[TRAINING_STUDENTS] for entry in curve], [entry.auc for entry in curve]
            (lines[model.label],) = axes.semilogx(*points, marker="o", color=f"C{models.index(model)}")
        counts = sorted({entry.row.grid[TRAINING_STUDENTS] for entry in dataset_entries})
        axes.set_xticks(counts, list(map(str, counts)))
        axes.minorticks_off()
        axes.set(xlabel="training students", title=fill(dataset.label, TITLE_WIDTH))
    panels[0].set_ylabel("AUC")
    figure.legend(lines.values(), lines, loc="outside right center")
    return make_picture(figure, "learning-curves", "AUC by the number of training students.")


def draw_grid(entries: list[Entry], name: str) -> Picture:
    """A heat map of a grid of two settings, and one of the published AUCs if every entry has one."""
    by_position = {tuple(map(str, entry.row.grid.values())): entry for entry in entries}
    row_values, column_values = (list(dict.fromkeys(values)) for values in zip(*by_position, strict=True))
    row_setting, column_setting = entries[0].row.grid
    panels = {"measured": {position: entry.auc for position, entry in by_position.items()}}
    published = {position: entry.published.auc for position, entry in by_position.items() if entry.published}
    if len(published) == len(by_position):
        panels["published"] = published
    figure = Figure(figsize=((1.6 + 0.75 * len(column_values)) * len(panels), 1.1 + 0.42 * len(row_values)))
    for axes, (title, aucs) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        matrix = np.array([[aucs.get((row, column), np.nan) for column in column_values] for row in row_values])
        image = axes.imshow(matrix, cmap="viridis", aspect="auto")
        for (row_index, column_index), auc in np.ndenumerate(matrix):
            color = "black" if image.norm(auc) > 0.5 else "white"
            axes.text(column_index, row_index, f"{auc:.4f}", ha="center", va="center", color=color)
        axes.set_xticks(range(len(column_values)), column_values)
        axes.set_yticks(range(len(row_values)), row_values)
        axes.set(xlabel=column_setting, ylabel=row_setting, title=f"{entries[0].dataset.label}: {title}")
    return make_picture(figure, name, "Validation AUC over the grid. Each panel's colours span its own range.")
