"""The ablation tables that vary `training_students`: every model's AUC by the size of its training set."""

from collections.abc import Iterator

from knowtrace.config.params import TRAINING_STUDENTS
from knowtrace.report.captions import QUESTIONS_NOTE, join_sentences, make_caption
from knowtrace.report.cells import get_model_header, make_auc_cells, pivot_cells
from knowtrace.report.document import Block, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, group_by_dataset, group_entries, select_trained
from knowtrace.report.figures import variants
from knowtrace.report.reading import Results


def is_learning_curve(entry: Entry) -> bool:
    return TRAINING_STUDENTS in entry.row.grid


def make_blocks(results: Results) -> Iterator[Block]:
    entries = list(filter(is_learning_curve, results.select_section("ablation")))
    if not entries:
        return
    entries.sort(key=lambda entry: entry.row.grid[TRAINING_STUDENTS])
    yield Heading(2, "Learning curves")
    yield Paragraph(
        "Every model is trained on the same sample of a fold's training students, with the validation students "
        "reduced in proportion, and is scored on all of the fold's test students."
    )
    for dataset, dataset_entries in group_by_dataset(entries).items():
        columns = group_entries(dataset_entries, lambda entry: entry.row.variant).values()
        cells = {entry: cell for column in columns for entry, cell in make_auc_cells(column).items()}
        header, rows = pivot_cells(cells, dataset.cell, get_model_header, lambda entry: entry.row.variant)
        caption = join_sentences(make_caption(dataset_entries, bold="the best in each column"), QUESTIONS_NOTE)
        yield Table(f"learning-curve-{dataset.id}", header, rows, caption)
    if trained := select_trained(entries):
        yield variants.draw_learning_curves(trained)
