"""The KQN paper's analyses of the skill vectors."""

from collections.abc import Iterator

from knowtrace.analyses.kqn_result import KQNResult
from knowtrace.report.captions import describe_provenance, make_caption
from knowtrace.report.cells import NOT_APPLICABLE, make_auc_cells
from knowtrace.report.document import Block, Heading, Table
from knowtrace.report.entries import Entry
from knowtrace.report.figures import skills
from knowtrace.report.reading import Results

MEASURE_HEADERS = {"eta": "η", "eta_cosine": "η (cosine)", "xi": "ξ", "mantel_rho": "Mantel ρ", "mantel_p": "p"}


def make_blocks(results: Results) -> Iterator[Block]:
    for name, (analysis, entries) in results.analyses.items():
        yield Heading(2, f"KQN's skill vectors on {entries[0].dataset.label}")
        yield _make_vector_table(f"kqn-{name}-vectors", analysis, entries)
        if analysis.cluster_scores:
            yield _make_cluster_table(f"kqn-{name}-clusters", analysis, entries[0])
        if analysis.student:
            yield skills.draw_student_trace(analysis.student, f"kqn-{name}-student")
        yield skills.draw_dendrogram(analysis, results.params.kqn_analyses[name].clusters, f"kqn-{name}-dendrogram")


def _make_vector_table(name: str, analysis: KQNResult, entries: list[Entry]) -> Table:
    def format_measures(variant: str) -> Iterator[str]:
        measures = dict(analysis.sensitivity.get(variant, {}))
        return (_format_measure(measures.get(field)) for field in MEASURE_HEADERS)

    return Table(
        name,
        ["variant", "AUC", *MEASURE_HEADERS.values()],
        [
            [entry.row.variant, cell, *format_measures(entry.row.variant)]
            for entry, cell in make_auc_cells(entries).items()
        ],
        f"{make_caption(entries)} Over the {len(analysis.skills)} skills that occur alone: η is the mean distance "
        "between two vectors, ξ its mean change from the first row, and the Mantel test correlates the Euclidean "
        "distances with the first row's. DKT+KQN is DKT on the first row's frozen vectors. "
        "No source is available for the KQN paper's values.",
    )


def _make_cluster_table(name: str, analysis: KQNResult, entry: Entry) -> Table:
    linkages = list(analysis.cluster_scores["euclidean"])
    return Table(
        name,
        ["distance", *linkages],
        [
            [distance, *(_format_measure(scores.get(linkage)) for linkage in linkages)]
            for distance, scores in analysis.cluster_scores.items()
        ],
        "Adjusted Rand index against the simulator's true clusters, by linkage: 1 is perfect, and 0 is chance. "
        f"One fold (fold {entry.folds[0]}). {describe_provenance([entry])}",
    )


def _format_measure(value: float | None) -> str:
    return NOT_APPLICABLE if value is None else f"{value:.3f}"
