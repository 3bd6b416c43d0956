"""Figures of skills: their clusters, and one student's mastery of them."""

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from knowtrace.analyses.kqn_result import KQNResult, StudentTrace
from knowtrace.report.document import Picture
from knowtrace.report.figures import make_picture


def draw_dendrogram(analysis: KQNResult, cluster_count: int, name: str) -> Picture:
    tree = np.array(analysis.tree)
    figure = Figure(figsize=(8, 1 + 0.14 * min(len(analysis.skills), 400)))
    axes = figure.subplots()
    hierarchy.dendrogram(
        tree,
        labels=[skill[:60] for skill in analysis.skills],
        orientation="right",
        color_threshold=tree[-min(cluster_count - 1, len(tree)), 2],
        above_threshold_color="grey",
        leaf_font_size=7,
        ax=axes,
    )
    axes.set_xlabel("Euclidean distance, average linkage")
    return make_picture(figure, name, "Clusters of KQN's skill vectors.")


def draw_student_trace(student: StudentTrace, name: str) -> Picture:
    """A heat map of mastery by skill and step, with a marker at each answer."""
    figure = Figure(figsize=(10, 2.8))
    axes, steps, rows = figure.subplots(), np.arange(1, len(student.asked) + 1), range(len(student.skills))
    image = axes.pcolormesh(steps, rows, student.probabilities, shading="nearest", cmap="viridis", vmin=0, vmax=1)
    asked_rows, correct = np.array(student.asked), np.array(student.correct)
    for answer, marker, label in ((1, "o", "correct"), (0, "X", "incorrect")):
        mask = (correct == answer) & (asked_rows >= 0)
        axes.scatter(steps[mask], asked_rows[mask], c="white", marker=marker, edgecolors="black", label=label)
    axes.set_yticks(rows, student.skills)
    axes.set(xlabel="answers so far", ylabel="skill", ylim=(len(rows) - 0.5, -0.5))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    figure.colorbar(image, label="σ(k · v)", pad=0.01)
    return make_picture(figure, name, "One simulated student's mastery under KQN, after each answer.")
