"""Each dataset's size, and the rows that cleaning dropped."""

from collections.abc import Iterator

from knowtrace.report.captions import join_sentences
from knowtrace.report.document import Block, Cell, Heading, Table
from knowtrace.report.reading import Results
from knowtrace.report.subjects import DatasetInfo, read_dataset_statistics

COUNTS = ["students", "questions", "skills", "answers"]


def make_blocks(results: Results) -> Iterator[Block]:
    yield Heading(2, "Datasets")
    yield Table(
        "datasets",
        ["dataset", "source", *COUNTS, "rows read", "rows dropped"],
        list(map(_make_row, results.datasets.values())),
        join_sentences(
            "In parentheses, where there is one: the count in Table 1 of the GIKT or ATKT paper.",
            *(dataset.caveat for dataset in results.datasets.values()),
        ),
    )


def _make_row(dataset: DatasetInfo) -> list[Cell | str]:
    statistics = read_dataset_statistics(dataset.id)

    def format_count(name: str) -> Cell:
        count, paper_count = getattr(statistics, name), statistics.paper.get(name)
        return Cell(f"{count:,}" if count else "none", f"{paper_count:,}" if paper_count else "")

    dropped = "; ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in statistics.rows_dropped.items())
    return [dataset.cell, dataset.source, *map(format_count, COUNTS), f"{statistics.rows_read:,}", dropped or "none"]
