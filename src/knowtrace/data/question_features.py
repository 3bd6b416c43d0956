"""A user's table of vectors by question id, for `Catalogue.question_features`."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from knowtrace.config.params import LogParseOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.files import read_table
from knowtrace.data.logs.names import DEFAULT_NAMES, format_names, match_columns
from knowtrace.data.logs.numbers import parse_feature_values
from knowtrace.data.logs.values import parse_ids, raise_on_invalid_rows
from knowtrace.data.readers.raw import NO_QUESTION

UNNAMED_COLUMN = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")  # as pandas writes an index
MAX_LISTED_IDS = 5


def read_question_features(path: Path, questions: Collection[str]) -> pl.DataFrame:
    """The columns `question` and `vector`, with one row for each of `questions`, in sorted order.

    The file has an id column, and columns of numbers or of lists of numbers. Rows of other questions are ignored.
    """
    if not questions:
        raise KnowtraceError(f"{path} cannot be used as question_features: the dataset has no question ids")
    if not path.is_file():
        raise KnowtraceError(f"the question_features file {path.name} does not exist: save it as {path.resolve()}")
    table, _ = read_table(path, LogParseOptions(layout="long"))
    id_names = [
        name for default in (*DEFAULT_NAMES["question"], "id") for name in match_columns(table.columns, default)
    ]
    id_column = table[(id_names or table.columns)[0]]
    ids = parse_ids([id_column], path)
    required_ids = sorted(set(questions) - {NO_QUESTION})
    if missing_ids := sorted(set(required_ids) - set(ids)):
        raise KnowtraceError(
            f"{path} lacks {len(missing_ids):,} of the dataset's {len(required_ids):,} questions in its column "
            f"{id_column.name!r}, such as {format_names(missing_ids[:MAX_LISTED_IDS])}. It needs a header row, and a "
            "row for each question"
        )
    is_required = ids.is_in(required_ids).fill_null(False)
    raise_on_invalid_rows(id_column, is_required & ~ids.is_first_distinct(), path, "which an earlier row has too")
    rows = is_required.arg_true()
    rows = rows.gather(ids.gather(rows).arg_sort())
    value_columns = [x for x in table.drop(id_column.name) if not UNNAMED_COLUMN.fullmatch(x.name)]
    if not value_columns:
        raise KnowtraceError(f"{path} has no named column besides the ids in {id_column.name!r}")
    vectors = np.hstack([_parse_vectors(column, rows, path) for column in value_columns])
    if NO_QUESTION in questions:
        vectors = np.insert(vectors, sorted(questions).index(NO_QUESTION), 0, axis=0)
    return pl.DataFrame({"question": sorted(questions), "vector": pl.Series(vectors).cast(pl.List(pl.Float32))})


def _parse_vectors(column: pl.Series, rows: pl.Series, path: Path) -> np.ndarray:
    """[rows, size], from numbers, from lists, or from text such as `[0.1, 0.2]`."""
    cells = column.gather(rows)
    if cells.dtype == pl.String and cells.str.contains(r"^\s*\[|;").any():
        cells = cells.str.extract_all(r"[^\[\],;\s]+")
    if not isinstance(cells.dtype, pl.List | pl.Array):
        return parse_feature_values(cells, rows, path)[:, None]
    cells = cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
    sizes = cells.list.len().fill_null(0)
    size = max(1, *sizes.mode())
    cause = f"not a list of {size} numbers like the other rows"
    raise_on_invalid_rows(column.gather(rows), sizes != size, path, cause, rows)
    return parse_feature_values(cells.explode(), pl.Series(np.repeat(rows, size)), path).reshape(len(rows), -1)
