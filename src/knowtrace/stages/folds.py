"""Stage `folds DATASET`."""

import sys

import polars as pl

from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import exit_on_error
from knowtrace.data import schema
from knowtrace.data.folds import assign_folds, assign_time_folds


def main(dataset: str) -> None:
    split, output_path = read_params().split, layout.FOLDS / dataset / "folds.parquet"
    if split.by == "time":
        answers = pl.read_parquet(layout.CLEAN / dataset / "answers.parquet", columns=["student", "time"])
        schema.write_table(output_path, assign_time_folds(answers, dataset), schema.TIME_FOLDS)
    else:
        students = pl.read_parquet(layout.CLEAN / dataset / "students.parquet")
        schema.write_table(output_path, assign_folds(students, split.seed), schema.FOLDS)


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
