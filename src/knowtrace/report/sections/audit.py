"""The steps from each published AUC to the leak-free one."""

from collections.abc import Iterator
from dataclasses import replace

from knowtrace.report import cells
from knowtrace.report.captions import cite_entries, join_sentences, make_caption
from knowtrace.report.document import Block, Cell, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, group_entries, select_trained
from knowtrace.report.reading import Results
from knowtrace.report.subjects import ModelInfo, describe_model_entry

HEADER = ["step", "model", "AUC", "change", "95% interval", "scored"]


def make_blocks(results: Results) -> Iterator[Block]:
    if results.params.audits:
        yield Heading(2, "Audit: why is my AUC not the paper's?")
        yield Paragraph(
            "Each table starts from the published AUC and a replica of the paper's procedure, and removes one "
            "departure from the protocol per row."
        )
        yield Paragraph("Only the last row of each table is valid for comparing models.", bold=True)
    for name, entries in group_entries(results.select_section("audit"), lambda entry: entry.row.table).items():
        model = describe_model_entry(results.params, results.params.audits[name].model)
        yield Heading(3, f"{name}: {model.label} on {entries[0].dataset.label}")
        caption = make_caption(entries, bold="the best step without a departure from the protocol")
        yield Table(
            f"audit-{name}", HEADER, list(_make_rows(model, entries)), join_sentences(caption, cite_entries(entries))
        )


def _make_rows(model: ModelInfo, entries: list[Entry]) -> Iterator[list[Cell | str]]:
    if entries[0].dataset.is_comparable:
        yield ["published", model.cell, cells.format_published_auc(entries[0].published, entries[0]), "", "", ""]
    best = cells.find_best({entry: entry.auc for entry in select_trained(entries) if _follows_protocol(entry)})
    previous = None
    for entry, cell in cells.make_auc_cells(entries).items():
        if entry.is_trained:
            change = f"{entry.auc - previous.auc:+z.4f}" if previous and previous.is_trained else ""
            details = [change, cells.format_interval(*entry.auc_interval), f"{entry.answer_count:,}"]
            yield [entry.row.variant, entry.model.cell, replace(cell, bold=entry in best), *details]
        else:
            yield [entry.row.variant, "", cell, "", "", ""]
        previous = entry


def _follows_protocol(entry: Entry) -> bool:
    identity = entry.row.records[0].training
    return not (identity.departures or identity.may_leak)
