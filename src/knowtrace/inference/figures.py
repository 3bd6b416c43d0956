"""Heat maps of mastery: one student over time, as in ATKT's Figures 5 and 6, and a whole class."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_atomically
from knowtrace.inference.fonts import choose_font_families

MAX_STUDENT_SKILLS, MAX_CLASS_SKILLS = 20, 100
MAX_LABELLED_STUDENTS = 60
MAX_ANSWERS_AS_SYMBOLS = 120  # more are drawn as ticks, because symbols would cover the heat map
MAX_LABEL_LENGTH, MAX_TITLE_LENGTH = 40, 80
MASTERY_LABEL = "probability of a correct answer"
DPI = 110


def draw_mastery(mastery: pl.DataFrame, path: str | os.PathLike[str], title: str = "Mastery") -> None:
    """Write a table of `Tracer.mastery`, of one student or of a class, as a PNG heat map to `path`."""
    is_class = "student" in mastery.columns
    required = {"skill", "mastery", *(["answer_count"] if is_class else ["answers", "last_answer"])}
    if mastery.is_empty() or not required <= set(mastery.columns):
        raise KnowtraceError(f"mastery should be a table of Tracer.mastery, with rows of {', '.join(sorted(required))}")
    labels = [title, *mastery["skill"].unique(), *(mastery["student"].unique() if is_class else ())]
    style: Any = {"font.family": choose_font_families("".join(labels)), "font.size": 9, "text.parse_math": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # logged already
        figure = (_make_class_figure if is_class else _make_student_figure)(mastery, title[:MAX_TITLE_LENGTH])
        with write_atomically(Path(path)) as partial_path:
            figure.savefig(partial_path, format="png", dpi=DPI)


def _shorten_labels(labels: Iterable[str]) -> list[str]:
    return [" ".join(label.split())[:MAX_LABEL_LENGTH] for label in labels]


def _describe_selection(title: str, shown_count: int, skill_count: int) -> str:
    return (
        f"{title} (the {shown_count} most practised of {skill_count:,} skills)" if shown_count < skill_count else title
    )


def _draw_heat_map(axes: Axes, values: np.ndarray) -> None:
    """Cell (i, j) of `values` is centred on x = j and y = i."""
    image = axes.imshow(values, "viridis", aspect="auto", vmin=0, vmax=1, interpolation="nearest")
    axes.figure.colorbar(image, label=MASTERY_LABEL, pad=0.01, aspect=30)


def _make_student_figure(mastery: pl.DataFrame, title: str) -> Figure:
    """The answers to skills that are not shown are marked on one extra row."""
    all_skills, answer_count = mastery["skill"].unique(maintain_order=True), mastery["answers"].to_numpy().max()
    skills = all_skills.head(MAX_STUDENT_SKILLS).to_list()
    labels = _shorten_labels(skills) + ["(other skills)"] * (len(skills) < len(all_skills))
    mastery = mastery.with_columns(
        y=pl.col("skill").replace_strict(skills, range(len(skills)), default=len(skills), return_dtype=pl.Int64)
    )
    shown = mastery.filter(pl.col("y") < len(skills))
    values = np.full((answer_count + 1, len(labels)), np.nan)
    values[shown["answers"], shown["y"]] = shown["mastery"]
    values = pl.DataFrame(values, orient="row", nan_to_null=True).fill_null(strategy="forward").to_numpy().T

    width = np.clip(answer_count / 30, 9, 30)
    figure = Figure(figsize=(width + 3, 1.8 + 0.3 * len(labels)), layout="constrained")
    timeline, endpoints = figure.subplots(1, 2, sharey=True, width_ratios=[width, 2.2])
    _draw_heat_map(timeline, values)
    for value, label, symbol, colour, offset in ((1, "correct", "o", "white", -0.2), (0, "wrong", "X", "red", 0.2)):
        x, y = mastery.filter(last_answer=value).select("answers", "y").to_numpy().T
        if answer_count <= MAX_ANSWERS_AS_SYMBOLS:
            timeline.scatter(x, y, 24, colour, marker=symbol, edgecolors="black", linewidths=0.6, label=label)
        else:
            timeline.scatter(x, y + offset, 55, colour, marker="|", linewidths=1, label=label)
    timeline.set(xlabel="answers so far", facecolor="darkgrey")
    timeline.xaxis.set_major_locator(MaxNLocator(integer=True))
    timeline.set_yticks(range(len(labels)), labels)
    timeline.set_title(_describe_selection(title, len(skills), len(all_skills)), loc="left")
    timeline.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, facecolor="darkgrey", borderaxespad=0.2)

    rows = np.arange(len(labels))
    endpoints.hlines(rows, values[:, 0], values[:, -1], color="grey", zorder=1)
    endpoints.scatter(values[:, 0], rows, c="white", edgecolors="black", label="first")
    endpoints.scatter(values[:, -1], rows, c="black", label="last")
    endpoints.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel=MASTERY_LABEL)
    endpoints.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0.2)
    return figure


def _make_class_figure(mastery: pl.DataFrame, title: str) -> Figure:
    """Students and skills are sorted by descending mean mastery."""
    practice = mastery.group_by("skill").agg(pl.col("answer_count").sum())
    shown_skills = practice.sort("answer_count", "skill", descending=[True, False]).head(MAX_CLASS_SKILLS)
    cells, labels = mastery.join(shown_skills, "skill", how="semi"), {}
    for name, axis in (("student", "y"), ("skill", "x")):
        means = cells.group_by(name).agg(pl.col("mastery").mean())
        order = means.sort("mastery", name, descending=[True, False]).select(name)
        cells, labels[name] = cells.join(order.with_row_index(axis), name), _shorten_labels(order[name])
    student_count, skill_count = len(labels["student"]), len(labels["skill"])
    values = np.full((student_count, skill_count), np.nan)
    values[cells["y"], cells["x"]] = cells["mastery"]

    label_inches = {name: 0.07 * max(map(len, texts)) for name, texts in labels.items()}
    width = max(7, 2 + label_inches["student"] + 0.16 * skill_count)
    height = max(3, 1.2 + 0.18 * min(student_count, MAX_LABELLED_STUDENTS)) + label_inches["skill"]
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    _draw_heat_map(axes, values)
    axes.set_xticks(range(skill_count), labels["skill"], rotation=90)
    axes.set(xlabel="skill", ylabel=f"{student_count:,} students, ranked by mean mastery")
    axes.set_title(_describe_selection(title, skill_count, practice.height), loc="left")
    if student_count > MAX_LABELLED_STUDENTS:
        return figure
    axes.set_yticks(range(student_count), labels["student"])
    if (unpractised := cells.filter(answer_count=0)).height:
        axes.scatter(unpractised["x"], unpractised["y"], 5, "white", linewidths=0, label="no answer to this skill")
        figure.legend(loc="outside lower right", facecolor="darkgrey")
    return figure
