"""Every table's intervals, paired tests, other metrics and slices."""

from collections.abc import Iterator

from knowtrace.experiments.records import SubsetScore
from knowtrace.report.captions import make_caption
from knowtrace.report.cells import format_interval, format_optional_score, make_auc_cells
from knowtrace.report.document import Block, Cell, Heading, Paragraph, Table
from knowtrace.report.entries import SLICES, Entry, OptionalScore
from knowtrace.report.paired import Comparison, compare_with_best, group_comparable
from knowtrace.report.reading import Results

INTRODUCTION = """\
Intervals are 95%, from a bootstrap over students. A difference is from the first row, on the folds that both rows have.
Its interval and p come from one paired test, so the interval excludes zero exactly if p < 0.05. That test includes the
variance over seeds only for rows that have several. Holm's p is corrected for the rows of its table, and is never
smaller. ECE is the expected calibration error. Seconds are the first fold's processor time, or wall time on a GPU."""
SLICE_DEFINITIONS = """\
The last five columns are AUCs of slices, with their answer counts in parentheses: a student's first ten answers,
questions that no training student answered, answers that do not repeat the previous question, answers with a skill that
is new to the student, and questions with at most 5 training answers. “not recorded” marks a row that was trained
before the metric was added, and n/a a metric that is undefined."""
HEADER = [
    *["", "AUC", "interval", "difference", "its interval", "p", "Holm's p"],
    *["log loss", "accuracy", "ECE", "seconds", "balanced AUC"],
    *(name.replace("_", " ") for name in SLICES),
]


def make_blocks(results: Results) -> Iterator[Block]:
    yield Paragraph(INTRODUCTION)
    yield Paragraph(SLICE_DEFINITIONS)
    for entries in group_comparable(results.entries):
        title, auc_cells = _make_title(entries[0]), make_auc_cells(entries)
        yield Heading(2, title)
        rows = [
            _make_row(entry, auc_cells[entry], comparison) for entry, comparison in compare_with_best(entries).items()
        ]
        yield Table(title, HEADER, rows, make_caption(entries))


def _make_title(entry: Entry) -> str:
    model = entry.model.label * (entry.section in ("ablation", "analysis"))
    return " ".join(filter(None, [entry.section, model, entry.row.table])) + f": {entry.dataset.label}"


def _make_row(entry: Entry, auc_cell: Cell, comparison: Comparison | None) -> list[Cell | str]:
    return [
        entry.model.cell if entry.section == "main" else entry.row.variant,
        auc_cell,
        format_interval(*entry.auc_interval),
        *(_format_comparison(comparison) if comparison else [""] * 4),
        *(f"{entry.compute_mean(metric):.4f}" for metric in ("log_loss", "accuracy", "ece")),
        f"{entry.seconds:.1f}",
        format_optional_score(entry.compute_balanced_auc()),
        *(_make_slice_cell(entry.compute_slice_auc(name)) for name in SLICES),
    ]


def _format_comparison(comparison: Comparison) -> list[str]:
    difference = comparison.difference
    return [
        f"{difference.mean:+z.4f}",
        format_interval(difference.low, difference.high, "+"),
        *("<0.001" if p < 0.001 else f"{p:.3f}" for p in (difference.p_value, comparison.holm_p_value)),
    ]


def _make_slice_cell(score: OptionalScore) -> Cell:
    return Cell(format_optional_score(score), f"{score.answers:,}" if isinstance(score, SubsetScore) else "")
