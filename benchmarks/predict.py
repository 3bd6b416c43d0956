"""Predicting fold 1's test students, beside pyKT's sliding windows. Both have one thread, and float32."""

from functools import partial

from benchmarks import pykt_peer as pykt
from benchmarks.common import DEVICE, Selection, build_model, make_row_key, measure_seconds, record_speed
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.training.batches import BatchLoader
from knowtrace.training.devices import use_deterministic_mode


def run(selection: Selection) -> None:
    for dataset_name in selection.datasets:
        dataset, students = load_dataset(dataset_name), load_split(dataset_name, 1).test
        for name in selection.models:
            rows, windows = pykt.sample_test_rows(name, dataset, students)
            peer = pykt.make_evaluator(pykt.build_model(name, dataset.catalogue))
            predict = partial(predict_students, build_model(name, dataset), BatchLoader(dataset, DEVICE))
            with use_deterministic_mode(DEVICE):
                peer_seconds = pykt.measure_seconds_per_row(peer, rows, pykt.TEST_BATCH) * windows
                predict(students[:8])
                elapsed_seconds = measure_seconds(partial(predict, students))
            record_speed(
                "predict", make_row_key(name, dataset_name), "default", pykt.PEER, peer_seconds, elapsed_seconds
            )
