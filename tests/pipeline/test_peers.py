"""Against pyKT itself, where the `benchmark` extra is installed."""

import importlib
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import make_random_dataset

from knowtrace.core.files import read_json
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.study.pykt_export import export_dataset

needs_pykt = pytest.mark.skipif(not find_spec("pykt"), reason="pyKT is not installed: `make benchmark` installs it")


@needs_pykt
@pytest.mark.parametrize("name", ["dkt", "dkt_plus", "kqn", "atkt", "sakt", "akt", "saint", "dkt_forget"])
def test_the_same_weights_give_pykts_predictions(name):
    agreement = importlib.import_module("benchmarks.agreement")
    assert agreement.measure_largest_difference(name, make_random_dataset([200, 200])) < agreement.TOLERANCE


@needs_pykt
def test_pykt_loads_an_export_and_scores_our_answers(in_simulated_study):
    importlib.import_module("benchmarks.pykt_peer")
    loaders = importlib.import_module("pykt.datasets.init_dataset")
    export_dataset("simulated", Path("out"))
    config = read_json(Path("out/data_config.json"))
    train, valid, *_ = loaders.init_dataset4train("simulated_fold2", "dkt", config, 0, 64)
    test, windows, *_ = loaders.init_test_datasets(config["simulated_fold2"], "dkt", 64)
    dataset, split = load_dataset("simulated"), load_split("simulated", 2)
    for loader, students in ((train, split.train), (valid, split.valid), (test, split.test), (windows, split.test)):
        subset, scored = (
            dataset.select_students(students),
            [x for b in loader for x in b["shft_rseqs"][b["smasks"]].tolist()],
        )
        assert scored == subset.correct[subset.steps > 0].tolist()
