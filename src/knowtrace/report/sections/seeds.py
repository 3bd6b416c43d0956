"""The spread of the test AUC over seeds, for each configuration that has several."""

from collections.abc import Iterator

from knowtrace.report.captions import describe_provenance
from knowtrace.report.cells import join_distinct
from knowtrace.report.document import Block, Cell, Heading, Table
from knowtrace.report.reading import Results
from knowtrace.report.seeds import SeedSpread, find_seed_spreads


def make_blocks(results: Results) -> Iterator[Block]:
    if spreads := find_seed_spreads(results):
        yield Heading(2, "The spread over seeds")
        yield Table(
            "seeds",
            ["model", "dataset", "settings", "folds", "seeds", "mean", "minimum", "maximum", "sd"],
            list(map(_format_spread, spreads)),
            "Each seed's test AUC is averaged over the listed folds; the statistics are over seeds. "
            + describe_provenance([entry for spread in spreads for entry in spread.entries]),
        )


def _format_spread(spread: SeedSpread) -> list[Cell | str]:
    entry, aucs = spread.entries[0], spread.aucs.mean(axis=0)
    return [
        entry.model.cell,
        entry.dataset.cell,
        "main table" if entry.section == "main" else f"{entry.row.table}: {entry.row.variant}",
        join_distinct(spread.folds),
        str(len(aucs)),
        *(f"{value:.4f}" for value in (aucs.mean(), aucs.min(), aucs.max(), aucs.std(ddof=1))),
    ]
