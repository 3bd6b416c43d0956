"""Five folds of 15 epochs each, with validation: ours concurrently, and pyKT's one after another, as it runs them.

This is the comparison for a GPU. Both sides have their libraries loaded and their kernels compiled. Ours is the wall
time from reading the data to the written records. pyKT's is its fastest full batch times its number of batches.
"""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import pykt_peer as pykt
from benchmarks.common import DEVICE, PYKT_SIZES, RUNTIME, Selection, make_row_key, measure_seconds, record_speed
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.experiments.streams import run_on_streams
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.experiments.workers import run_trainings
from knowtrace.models import load_model

EPOCHS, FOLDS = 15, range(1, 6)  # about as many as early stopping takes


def time_trainings(name: str, dataset_name: str, epoch_count: int, folds: range) -> float:
    model, data_directory = load_model(name), Path("data").resolve()
    settings = model.Settings(max_epochs=epoch_count, patience=epoch_count, **PYKT_SIZES.get(name, {}))
    on_streams = DEVICE.type == "cuda" and RUNTIME.cuda_graphs
    executor = partial(run_on_streams if on_streams else run_trainings, runtime=RUNTIME)
    with tempfile.TemporaryDirectory() as study, contextlib.chdir(study), contextlib.redirect_stdout(io.StringIO()):
        Path("data").symlink_to(data_directory)
        return measure_seconds(partial(executor, [TrainingRun(dataset_name, fold, model, settings) for fold in folds]))


def run(selection: Selection) -> None:
    for dataset_name in selection.datasets:
        dataset, splits = load_dataset(dataset_name), [load_split(dataset_name, fold) for fold in FOLDS]
        parts = [[split.train for split in splits], [split.valid for split in splits]]
        row_counts = [[pykt.count_training_rows(dataset, students) for students in by_fold] for by_fold in parts]
        for name in selection.models:
            sample_rows = [pykt.make_training_rows(name, dataset, by_fold[0]) for by_fold in parts]
            assert [len(rows) for rows in sample_rows] == [counts[0] for counts in row_counts]
            peer, size = pykt.build_model(name, dataset.catalogue), pykt.get_batch_size(name)
            passes = zip((pykt.make_trainer(peer), pykt.make_evaluator(peer)), sample_rows, row_counts, strict=True)
            peer_epoch = sum(
                pykt.measure_seconds_per_row(work, rows, size) * sum(counts) for work, rows, counts in passes
            )
            time_trainings(name, dataset_name, 1, FOLDS[:1])  # compiles the kernels
            our_seconds = time_trainings(name, dataset_name, EPOCHS, FOLDS)
            record_speed(
                "five_folds", make_row_key(name, dataset_name), "default", pykt.PEER, EPOCHS * peer_epoch, our_seconds
            )
