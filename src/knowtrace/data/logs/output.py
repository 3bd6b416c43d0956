"""Writing of output tables. Text that a spreadsheet would evaluate as a formula is escaped."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_atomically

OUTPUTS = [".csv", ".tsv", ".parquet", ".jsonl"]
# A signed number starts like a formula, but is safe.
FORMULA, NUMBER = r"^'*[=+\-@\t\r]", r"^[+-]\d+([.,]\d+)?([eE][+-]?\d+)?$"


def _is_formula(text: pl.Expr) -> pl.Expr:
    return text.str.contains(FORMULA) & ~text.str.contains(NUMBER)


def _escape_formulas(text: pl.Expr) -> pl.Expr:
    return pl.when(_is_formula(text)).then(text.str.replace("^", "'")).otherwise(text)


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Remove the apostrophe that `write_table` adds."""
    return pl.when(text.str.starts_with("'") & _is_formula(text)).then(text.str.slice(1)).otherwise(text)


def require_writable(path: Path, suffixes: Sequence[str], inputs: Sequence[Path]) -> None:
    """Raise unless `path` has one of `suffixes` and is none of `inputs`. Call it before any slow step."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise KnowtraceError(f"{path} should be a file that ends in {', '.join(suffixes)}")
    for source in inputs:
        if path.exists() and any(path.samefile(file) for file in (source, *source.glob("*")) if file.exists()):
            raise KnowtraceError(f"{path} is an input, and would be overwritten; choose another name")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """In CSV and TSV, a formula is prefixed with an apostrophe, which `read_table` removes."""
    with write_atomically(path) as partial_path:
        if (suffix := path.suffix.lower()) == ".parquet":
            table.write_parquet(partial_path)
        elif suffix == ".jsonl":
            table.write_ndjson(partial_path)
        else:
            flat_table = pl.DataFrame(_flatten_column(column) for column in table).with_columns(
                _escape_formulas(pl.col(pl.String))
            )
            flat_table.columns = (
                pl.select(_escape_formulas(pl.lit(pl.Series(flat_table.columns)))).to_series().to_list()
            )
            flat_table.write_csv(partial_path, separator="\t" if suffix == ".tsv" else ",")


def _flatten_column(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List) and not column.dtype.inner.is_nested():
        return column.cast(pl.List(pl.String)).list.join(";")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        return pl.Series(column.name, [x if x is None else str(x) for x in column.to_list()], pl.String)
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column
