"""Building of a study's dataset in the current directory, by the functions of its stages."""

from pathlib import Path

from support import ROOT

from knowtrace.core import layout
from knowtrace.core.files import read_yaml, write_json
from knowtrace.data.encoded import load_dataset
from knowtrace.stages import clean, folds, graph

RAW_DIRECTORY = layout.RAW / "log" / "own"


def build_dataset(log, **entry):
    """The dataset `log`, from the frame `log` and the keys `entry` of `datasets.log`."""
    RAW_DIRECTORY.mkdir(parents=True, exist_ok=True)
    log.write_csv(RAW_DIRECTORY / "log.csv")
    params = read_yaml(ROOT / "pipeline/presets/own.yaml")
    params["datasets"]["log"] |= entry
    write_json(Path("params.yaml"), params)
    for stage in (clean, folds, graph):
        stage.main("log")
    return load_dataset("log")
