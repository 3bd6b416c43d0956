"""The sheet of a workbook that holds the log."""

import re
import shlex
import zipfile
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import fastexcel
import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.archives import CHUNK_BYTES
from knowtrace.data.csv_reader import MAX_TITLE_LINES, HeaderScorer, make_column_names
from knowtrace.data.logs.limits import LIMITS, require_within
from knowtrace.data.logs.names import find_similar_columns, format_names

CELL_LIMIT = "cells in the used range of a sheet"
DECLARED_CORNER = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def read_workbook(
    path: Path, origin: object, score_header: HeaderScorer, sheet: str | None, preferred_sheet: str | None
) -> pl.DataFrame:
    """Every cell is read as text. `preferred_sheet` applies if the workbook has it."""
    workbook = fastexcel.read_excel(path)
    selected_names = find_similar_columns(workbook.sheet_names, sheet or preferred_sheet or "")
    if sheet and not selected_names:
        raise KnowtraceError(f"{origin} has no sheet {sheet!r}. It has {format_names(workbook.sheet_names)}")
    names = [sheet] if sheet in selected_names else selected_names or workbook.sheet_names
    _require_small_ranges(path, origin, names)
    candidates = []
    for name in names:
        cells = workbook.load_sheet(name, header_row=None, dtypes="string").to_polars()
        rows = [[cell or "" for cell in row] for row in cells.head(MAX_TITLE_LINES).rows()]
        if scores := [(score_header(row), sum(map(bool, row)) > 1) for row in rows]:
            index = scores.index(max(scores))
            table = cells[index + 1 :].rename(dict(zip(cells.columns, make_column_names(rows[index]), strict=True)))
            candidates.append(((*scores[index], table.height > 0), name, table))
    if not candidates:
        raise KnowtraceError(f"{origin} is empty")
    best_score, _, table = max(candidates, key=lambda candidate: candidate[0])
    # A sheet with a student, an item and an answer is a log, though another sheet may have more columns.
    log_sheets = [name for score, name, _ in candidates if score == best_score or (score[0] >= 3 and score[2])]
    if len(log_sheets) > 1:
        raise KnowtraceError(
            f"{origin} has a log on more than one sheet. Put all rows on one sheet, or read one of them: "
            + _format_sheet_options(log_sheets)
        )
    return table


def _format_sheet_options(names: list[str]) -> str:
    return " or ".join(f"--sheet {shlex.quote(name)}" for name in names)


def _require_small_ranges(path: Path, origin: object, names: list[str]) -> None:
    """The parser allocates every cell from A1 to the last filled one, so one stray cell can exhaust the memory."""
    if path.suffix.lower() != ".xlsx":
        return
    with zipfile.ZipFile(path) as archive:
        require_within("bytes", sum(member.file_size for member in archive.infolist()), f"{origin}, unpacked,")
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        for element in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            if (name := element.get("name")) not in names:
                continue
            target = next(targets[value] for key, value in element.items() if key.endswith("}id"))
            with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as stream:
                column, row = _find_last_cell(stream)
            other_options = _format_sheet_options([other for other in names if other != name])
            advice = f". Sheet {name!r} reaches to column {column.decode()} and row {row}: delete its stray cells"
            advice += f", or read another sheet: {other_options}" if other_options else ""
            require_within(CELL_LIMIT, _count_cells(column, row), origin, advice)


def _find_last_cell(stream: IO[bytes]) -> tuple[bytes, int]:
    """The declared range also covers formatted empty cells, so the cells are scanned when it is large or absent."""
    chunk = stream.read(CHUNK_BYTES)
    if (corner := DECLARED_CORNER.search(chunk)) and _count_cells(corner[1], int(corner[2])) <= LIMITS[CELL_LIMIT]:
        return corner[1], int(corner[2])
    columns, last_row = {b"A"}, 1
    while chunk:
        cells = FILLED_CELL.findall(chunk)
        columns.update(column for column, _ in cells)
        last_row = int(cells[-1][1]) if cells else last_row
        next_chunk = stream.read(CHUNK_BYTES)
        chunk = next_chunk and chunk[chunk.rfind(b"<") :] + next_chunk  # a tag may span two chunks
    return max(columns, key=lambda column: (len(column), column)), last_row


def _count_cells(column: bytes, row: int) -> int:
    return row * sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(column)))
