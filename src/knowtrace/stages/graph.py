"""Stage `graph DATASET`."""

import sys

import polars as pl

from knowtrace.core import layout
from knowtrace.core.errors import exit_on_error
from knowtrace.data.graph import write_graph


def main(dataset: str) -> None:
    write_graph(pl.scan_parquet(layout.CLEAN / dataset / "answers.parquet"), layout.GRAPH / dataset)


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
