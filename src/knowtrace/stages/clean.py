"""Stage `clean DATASET`."""

import sys

from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import exit_on_error
from knowtrace.core.files import read_yaml, write_json
from knowtrace.data.clean import clean_dataset, write_clean_tables
from knowtrace.data.sources import OWN, SIMULATED, find_source


def main(dataset: str) -> None:
    params = read_params()
    entry = params.datasets[dataset]
    raw_directory = layout.RAW / dataset / entry.source
    blocks = clean_dataset(find_source(dataset, entry), raw_directory, entry, params.split.seed)
    question_features_path = raw_directory / entry.question_features if entry.question_features else None
    statistics = write_clean_tables(blocks, layout.CLEAN / dataset, question_features_path)
    print(f"{dataset}: {statistics}")
    published_counts = read_yaml(layout.PIPELINE / "published.yaml")["datasets"].get(dataset, {}).get("counts")
    if published_counts and entry.source not in (SIMULATED, OWN):
        statistics["paper"] = published_counts
    write_json(layout.get_statistics_path(dataset), statistics)


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
