"""One table for each model and table name under `ablations` in params.yaml, with a column per dataset."""

from collections.abc import Iterator
from itertools import filterfalse

from knowtrace.report.captions import cite_entries, join_sentences, make_caption
from knowtrace.report.cells import make_auc_cells, pivot_cells
from knowtrace.report.document import Block, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, group_by_dataset, group_entries, select_trained
from knowtrace.report.figures import variants
from knowtrace.report.reading import Results
from knowtrace.report.sections.learning_curves import is_learning_curve
from knowtrace.report.seeds import differ_only_in_seed


def make_blocks(results: Results) -> Iterator[Block]:
    tables_with_curves = {
        (ablation.model, name)
        for ablation in results.params.ablations.values()
        for name, table in ablation.tables.items()
        if table.curves
    }
    columns = group_entries(
        filterfalse(is_learning_curve, results.select_section("ablation")),
        lambda entry: (entry.model, entry.row.table, entry.dataset),
    ).values()
    # A column that only repeats one configuration appears under "The spread over seeds".
    entries = [entry for column in columns if not differ_only_in_seed(column) for entry in column]
    if entries:
        yield Heading(2, "Ablations")
        yield Paragraph(
            "The measured AUC, with any published one in parentheses. Where a variant has one seed, a small "
            "difference may be due to that seed."
        )
    for key, table_entries in group_entries(entries, lambda entry: (entry.model.id, entry.row.table)).items():
        yield from _make_table_blocks(table_entries, draws_curves=key in tables_with_curves)


def _make_table_blocks(entries: list[Entry], draws_curves: bool) -> Iterator[Block]:
    model, table = entries[0].model, entries[0].row.table
    name, location = (
        f"{model.id}-{table}",
        next((entry.published.location for entry in entries if entry.published), None),
    )
    yield Heading(3, f"{model.label}: {table}" + f" (the paper's {location})" * bool(location))

    def make_full_caption(shown: list[Entry]) -> str:
        return join_sentences(make_caption(shown), cite_entries(shown))

    if all(len(entry.row.grid) == 2 for entry in entries):
        for dataset, grid_entries in group_by_dataset(entries).items():
            header, rows = pivot_cells(
                make_auc_cells(grid_entries, with_published=bool(location)),
                dataset.cell,
                lambda entry: _format_grid_value(entry, axis=0),
                lambda entry: _format_grid_value(entry, axis=1),
            )
            yield Table(f"ablation-{name}-{dataset.id}", header, rows, make_full_caption(grid_entries))
            if all(entry.is_trained for entry in grid_entries):
                yield variants.draw_grid(grid_entries, f"{name}-{dataset.id}")
    else:
        table_cells = make_auc_cells(entries, with_published=bool(location))
        header, rows = pivot_cells(table_cells, "variant", lambda entry: entry.row.variant)
        yield Table(f"ablation-{name}", header, rows, make_full_caption(entries))
    if draws_curves and (trained := select_trained(entries)):
        yield variants.draw_loss_curves(trained, f"{name}-loss")


def _format_grid_value(entry: Entry, axis: int) -> str:
    setting, value = list(entry.row.grid.items())[axis]
    return f"{setting}={value}"
