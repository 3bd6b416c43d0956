"""The pandera schemas of the stored tables, and the one writer, which validates first."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandera.polars as pa
import polars as pl
import pyarrow.parquet
from pandera.errors import SchemaError

from knowtrace.config.params import FOLD_COUNT
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_atomically


def _make_check(condition: pl.Expr, error: str) -> pa.Check:
    return pa.Check(lambda data: data.lazyframe.select(condition.all().alias("is_valid")), error=error)


def _make_schema(
    columns: dict[str, pa.Column], *checks: pa.Check, unique: list[str] | None = None
) -> pa.DataFrameSchema:
    # No coercion: it would turn an answer of 0.99 into a valid 0.
    return pa.DataFrameSchema(columns, checks=list(checks), unique=unique, strict=True, ordered=True)


_student, _skills = pl.col("student"), pl.col("skills")
_starts_student = _student.ne_missing(_student.shift())
_has_rows = _make_check(pl.len() > 0, "the table has rows")
_has_skills = _make_check(
    (_skills.list.len() > 0) & (_skills.list.drop_nulls().list.len() == _skills.list.len()),
    "each list of skills has one or more, none of them null",
)

ANSWERS = _make_schema(
    {
        "student": pa.Column(pl.String),
        "step": pa.Column(pl.Int32),
        "question": pa.Column(pl.String, nullable=True),
        "skills": pa.Column(pl.List(pl.String)),
        "correct": pa.Column(pl.Int8, pa.Check.isin([0, 1])),
        "time": pa.Column(pl.Datetime("ms"), nullable=True),
    },
    _has_rows,
    _has_skills,
    _make_check(_student >= _student.shift(), "rows are ordered by student"),
    _make_check(
        pl.col("step") == pl.when(_starts_student).then(0).otherwise(pl.col("step").shift() + 1),
        "each student's steps count from 0",
    ),
    _make_check(_starts_student | (pl.col("time") >= pl.col("time").shift()), "a student's times never decrease"),
    _make_check(pl.col("question").is_null().n_unique() <= 1, "all answers have a question, or none has"),
)
STUDENTS = _make_schema(
    {
        "student": pa.Column(pl.String),
        "part": pa.Column(pl.Int8, pa.Check.between(1, FOLD_COUNT), nullable=True),
    },
    _make_check(_student >= _student.shift(), "rows are ordered by student"),
    unique=["student"],
)
SKILLS = _make_schema(
    {
        "skill": pa.Column(pl.String),
        "name": pa.Column(pl.String),
        "cluster": pa.Column(pl.Int32, nullable=True),
    },
    unique=["skill"],
)
FOLDS = _make_schema(
    {
        "fold": pa.Column(pl.Int8, pa.Check.between(1, FOLD_COUNT)),
        "student": pa.Column(pl.String),
        "split": pa.Column(pl.String, pa.Check.isin(["train", "valid", "test"])),
    },
    _make_check((pl.col("split") == "test").sum().over("student") == 1, "each student is tested once"),
    unique=["fold", "student"],
)
# Each student's number of answers in a fold's three consecutive periods, and after them.
TIME_FOLDS = _make_schema(
    {
        "fold": pa.Column(pl.Int8, pa.Check.between(1, FOLD_COUNT)),
        "student": pa.Column(pl.String),
        **{period: pa.Column(pl.Int32, pa.Check.ge(0)) for period in ("train", "valid", "test", "later")},
    },
    unique=["fold", "student"],
)
EDGES = _make_schema({"question": pa.Column(pl.String), "skill": pa.Column(pl.String)}, unique=["question", "skill"])
JOINT_SKILLS = _make_schema({"skills": pa.Column(pl.List(pl.String))}, _has_rows, _has_skills)
QUESTION_FEATURES = _make_schema(
    {"question": pa.Column(pl.String), "vector": pa.Column(pl.List(pl.Float32))},
    _make_check(pl.col("vector").list.len().n_unique() == 1, "all vectors have one size"),
    unique=["question"],
)


def make_features_schema(names: Iterable[str]) -> pa.DataFrameSchema:
    """The schema of a table with the feature columns `names`, and one row per answer."""
    is_finite = _make_check(pl.all_horizontal(pl.all().is_finite()), "every value is finite")
    return _make_schema({name: pa.Column(pl.Float32) for name in names}, is_finite)


@contextmanager
def open_table_writer(
    path: Path, schema: pa.DataFrameSchema, metadata: Mapping[str, str] | None = None
) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that validates a block of rows and appends it. Equal blocks give equal bytes.

    `metadata` is stored in the file's footer.
    """
    with write_atomically(path) as partial_path, ExitStack() as stack:
        writer = None

        def append_block(table: pl.DataFrame) -> None:
            nonlocal writer
            try:
                schema.validate(table)
            except SchemaError as error:
                raise KnowtraceError(f"{path} was not written, as it violates its schema: {error}") from error
            arrow = table.to_arrow(compat_level=pl.CompatLevel.oldest()).combine_chunks()
            options = {"compression": "zstd", "store_schema": False}
            writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(partial_path, arrow.schema, **options))
            writer.write_table(arrow)

        yield append_block
        if writer and metadata:
            writer.add_key_value_metadata(metadata)


def write_table(path: Path, table: pl.DataFrame, schema: pa.DataFrameSchema) -> None:
    """Validate `table` against `schema`, and write it to `path` atomically."""
    with open_table_writer(path, schema) as append_block:
        append_block(table)
