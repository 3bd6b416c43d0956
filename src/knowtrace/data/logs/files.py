"""Reading of a log's file as a table. Limits are checked before the rows are loaded."""

import logging
import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import fastexcel
import polars as pl

from knowtrace.config.params import LogParseOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data import csv_reader, text
from knowtrace.data.archives import CHUNK_BYTES, extract_file
from knowtrace.data.logs import layouts
from knowtrace.data.logs.conventions import TrainingContext
from knowtrace.data.logs.formats import detect_format
from knowtrace.data.logs.json_records import read_json_records
from knowtrace.data.logs.limits import LIMITS, require_within
from knowtrace.data.logs.names import score_header
from knowtrace.data.logs.output import unescape_formulas
from knowtrace.data.logs.workbooks import read_workbook

ARCHIVE_SUFFIXES = (".gz", ".zip")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARSER_ERRORS = (pl.exceptions.PolarsError, fastexcel.FastExcelError, zipfile.BadZipFile, ElementTree.ParseError)
SNIFFED_LINE_COUNT = 60

logger = logging.getLogger(__name__)


def read_table(
    path: Path, options: LogParseOptions, training: TrainingContext | None = None
) -> tuple[pl.DataFrame, str | None]:
    """The table, and its encoding unless that is Unicode. Text is never cast, so ids keep their leading zeros."""
    require_within("bytes", path.stat().st_size, path)
    scorer = partial(score_header, given_columns=(training.options.columns if training else {}) | options.columns)
    with ExitStack() as stack:
        file, encoding = path, None
        if path.suffix.lower() in ARCHIVE_SUFFIXES:
            check_size = partial(require_within, "bytes", origin=f"{path}, unpacked in part,")
            file = stack.enter_context(extract_file(path, _exclude_documentation, check_size))
        if not file.stat().st_size:
            raise KnowtraceError(f"{path} is empty")
        suffix = file.suffix.lower()
        try:
            if suffix in PARQUET_SUFFIXES:
                rows = pl.scan_parquet(file, glob=False)
                require_within("rows", rows.select(pl.len()).collect().item(), path)
                table = rows.collect()
            elif suffix in WORKBOOK_SUFFIXES:
                table = read_workbook(file, path, scorer, options.sheet, training.options.sheet if training else None)
            else:
                _require_row_limit(file, path, is_json=suffix in JSON_SUFFIXES)
                encoding = options.encoding or _detect_encoding(file, path, training)
                utf8_file = stack.enter_context(text.transcode_to_utf8(file, encoding))
                if suffix in JSON_SUFFIXES:
                    table = read_json_records(utf8_file, path)
                else:
                    table = _read_delimited(utf8_file, path, scorer, options)
        except PARSER_ERRORS as error:
            cause = str(error).splitlines()[0][:300]
            raise KnowtraceError(f"{path} is truncated, or is not valid {suffix[1:]}: {cause}") from error
        except UnicodeError as error:
            raise KnowtraceError(
                f"{path} is not valid {encoding}; name its encoding with --encoding: {error}"
            ) from error
    is_blank = (pl.col(pl.String).str.strip_chars().fill_null("") == "", pl.exclude(pl.String).is_null())
    return table.filter(~pl.all_horizontal(*is_blank, True)), None if encoding in text.UNICODE_ENCODINGS else encoding


def _exclude_documentation(names: list[str]) -> list[str]:
    return [name for name in names if not Path(name).name.lower().startswith(("readme", "licen"))]


def _detect_encoding(file: Path, origin: Path, training: TrainingContext | None) -> str:
    """A short file says little about its code page, so the training log's is the only legacy candidate."""
    training_encoding = training and training.conventions.encoding
    encoding = text.detect_encoding(file, origin, [training_encoding] if training_encoding else text.LEGACY_ENCODINGS)
    if encoding not in (*text.UNICODE_ENCODINGS, *text.WESTERN_ENCODINGS, training_encoding):
        logger.warning("%s was decoded as %s. If that is wrong, name its encoding with --encoding.", origin, encoding)
    return encoding


def _require_row_limit(file: Path, origin: Path, is_json: bool) -> None:
    """Counts in constant memory. A line break inside quotes does not end a row."""
    if file.stat().st_size <= LIMITS["rows"] or (line_count := csv_reader.count_lines(file)) <= LIMITS["rows"]:
        return
    if not is_json:
        line_count, is_quoted = -1, False  # the header is not a row
        with file.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES) + stream.readline():
                parts = chunk.split(b'"')
                line_count += b"".join(parts[is_quoted::2]).count(b"\n") + (not chunk.endswith(b"\n"))
                is_quoted ^= len(parts) % 2 == 0
    require_within("rows", line_count, origin)


def _read_delimited(
    file: Path, origin: Path, scorer: csv_reader.HeaderScorer, options: LogParseOptions
) -> pl.DataFrame:
    if options.layout in (None, "sequences"):
        with file.open(encoding="utf-8") as stream:
            first_lines = [stream.readline(CHUNK_BYTES) for _ in range(SNIFFED_LINE_COUNT)]
        if group_size := layouts.count_sequence_lines(first_lines):
            return layouts.read_sequences(file.read_text(encoding="utf-8"), group_size, origin)
    header = csv_reader.find_header(file, origin, scorer)
    require_within("columns", len(header.names), origin)
    if options.layout == "sequences" and not layouts.is_pykt_table(header.names):
        raise KnowtraceError(f"{origin} is not a sequence file: it lacks groups of 3, 4 or 6 lines, or pyKT's header")
    try:
        table = csv_reader.read_rows(file, origin, header)
    except KnowtraceError:
        if header.separator != "\t" or not detect_format(header.names).has_literal_quotes:
            raise
        table = csv_reader.read_rows(file, origin, header, has_quoting=False)
    escaped_columns = [column.name for column in table if column.str.starts_with("'").any()]
    return table.with_columns(unescape_formulas(pl.col(escaped_columns)))
