"""The papers' main tables, with the measured AUCs beside the published ones."""

from collections.abc import Iterator

from knowtrace.report import cells
from knowtrace.report.captions import cite_entries, cite_published, join_sentences, make_caption
from knowtrace.report.document import Block, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, select_trained
from knowtrace.report.published import PublishedAUC, load_publications
from knowtrace.report.reading import Results, find_comparable_auc


def make_blocks(results: Results) -> Iterator[Block]:
    main_entries, publications = results.select_section("main"), load_publications()
    trained = select_trained(main_entries)
    if not any(entry.published for entry in trained):
        return
    yield Heading(2, "Beside the published figures")
    yield Paragraph(
        "The measured AUC, with the published one in parentheses. The papers' procedures differ from the protocol, "
        "and some leak: the audit measures by how much."
    )
    for name, table in publications.main_tables.items():
        entries = [
            entry
            for model in table.models
            for entry in main_entries
            if entry.model.id == model and not entry.model.is_second_entry and entry.dataset.id in table.datasets
        ]
        if any(entry.published for entry in select_trained(entries)):
            yield Heading(3, table.title)
            table_cells = cells.make_auc_cells(entries, with_published=True)
            header, rows = cells.pivot_cells(table_cells, "model", lambda entry: entry.model.cell)
            yield Table(name, header, rows, join_sentences(make_caption(entries), cite_entries(entries)))
    if leak_free := {entry: auc for entry in trained if (auc := find_comparable_auc(publications.leak_free, entry))}:
        yield Heading(3, "Beside published leak-free figures")
        yield _make_leak_free_table(leak_free)


def _make_leak_free_table(published: dict[Entry, PublishedAUC]) -> Table:
    auc_cells = cells.make_auc_cells(list(published))
    return Table(
        "leak-free",
        ["model", "dataset", "measured", "published", "difference"],
        [
            [
                entry.model.cell,
                entry.dataset.cell,
                auc_cells[entry],
                cells.format_published_auc(auc, entry),
                f"{entry.auc - auc.auc:+z.4f}",
            ]
            for entry, auc in published.items()
        ],
        join_sentences(
            "The published AUCs are on another split of the students.",
            make_caption(list(published)),
            cite_published(published),
        ),
    )
