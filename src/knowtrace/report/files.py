"""Writing the report's files under reports/."""

import polars as pl

from knowtrace.core import layout
from knowtrace.core.files import write_atomically, write_text
from knowtrace.data.logs.output import write_table
from knowtrace.report.document import Heading, Picture, Table
from knowtrace.report.formats import exports, html, latex, markdown
from knowtrace.report.metrics_file import write_metrics
from knowtrace.report.page import make_page
from knowtrace.report.reading import Results
from knowtrace.report.sections import statistics

MARKDOWN_HEADER = """\
# Results

Also as [one page](results.html), as [LaTeX](results.tex), and [table by table](tables) in LaTeX and CSV.
[Statistics](statistics.md) has intervals, paired tests, other metrics and slices for every table.

"""


def write_report(results: Results) -> None:
    blocks, statistics_blocks = make_page(results), list(statistics.make_blocks(results))
    text_files = latex.render_files(blocks) | {
        layout.REPORT.name: MARKDOWN_HEADER + markdown.render_blocks(blocks),
        "statistics.md": markdown.render_blocks([Heading(1, "Statistics"), *statistics_blocks]),
        "results.html": html.render_page(blocks, statistics_blocks),
    }
    for name, text in text_files.items():
        write_text(layout.REPORTS / name, text)
    (layout.REPORTS / "figures").mkdir(exist_ok=True)
    for block in blocks:
        if isinstance(block, Picture):
            with write_atomically(layout.REPORTS / "figures" / f"{block.name}.png") as temporary_path:
                temporary_path.write_bytes(block.png)
        elif isinstance(block, Table):
            _write_table_csv(block)
    exports.write_results(results, layout.REPORTS / "results.csv")
    exports.write_statistics(results, layout.REPORTS / "statistics.csv")
    exports.write_curves(results, layout.REPORTS / "curves.csv")
    write_metrics(exports.compute_metrics(results))


def _write_table_csv(table: Table) -> None:
    header, *rows = ([cell.identifier or str(cell) for cell in row] for row in table.cells)
    # A dataset's id may equal another column's name, and polars requires unique names.
    names = [name + "_" * header[:index].count(name) for index, name in enumerate(header)]
    frame = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
    write_table(frame, layout.REPORTS / "tables" / f"{table.name}.csv")
