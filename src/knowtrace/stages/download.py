"""Stage `download DATASET`."""

import os
import sys
from pathlib import Path

from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import exit_on_error
from knowtrace.data.download import download_source
from knowtrace.data.sources import find_source
from knowtrace.plans import make_all_plans


def main(dataset: str) -> None:
    params = read_params()
    make_all_plans(params)  # for validation only: an invalid param should fail before a long download
    entry = params.datasets[dataset]
    source, raw_directory = find_source(dataset, entry), layout.RAW / dataset / entry.source
    # An experiment's temporary workspace has no git-ignored files. DVC_ROOT is the study that it was made from.
    study_directory = Path(os.environ.get("DVC_ROOT", "."))
    names = [*(file.name for file in source.files), entry.question_features]
    for path in (raw_directory / name for name in names if name):
        if not path.exists() and (study_directory / path).is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to((study_directory / path).resolve())
    download_source(dataset, source, raw_directory)


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
