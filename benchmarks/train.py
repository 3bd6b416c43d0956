"""One training epoch on fold 1, beside pyKT's. Both have one thread; pyKT is also timed with every core."""

import math

import joblib
import torch

from benchmarks import pykt_peer as pykt
from benchmarks.common import DEVICE, Selection, build_model, make_row_key, record_row, record_speed, time_epoch
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.training.devices import use_deterministic_mode


def run(selection: Selection) -> None:
    for dataset_name in selection.datasets:
        dataset, students = load_dataset(dataset_name), load_split(dataset_name, 1).train
        for name in selection.models:
            train_peer = pykt.make_trainer(pykt.build_model(name, dataset.catalogue))
            rows, batch_size = pykt.make_training_rows(name, dataset, students), pykt.get_batch_size(name)
            key, peer_steps = make_row_key(name, dataset_name), math.ceil(len(rows) / batch_size)
            with use_deterministic_mode(DEVICE):
                peer_seconds = pykt.measure_seconds_per_row(train_peer, rows, batch_size) * len(rows)
                for precision in ("default", "float32"):
                    model = build_model(name, dataset, mixed_precision=precision == "default")
                    seconds, steps = time_epoch(model, dataset, students)
                    if steps < peer_steps:
                        raise KnowtraceError(f"{name} on {dataset_name} takes fewer optimiser steps than pyKT")
                    record_speed("train", key, precision, pykt.PEER, peer_seconds, seconds)
                torch.set_num_threads(joblib.cpu_count())
                record_row(
                    "benchmarks/epochs",
                    key,
                    steps=steps,
                    peer_steps=peer_steps,
                    cores=joblib.cpu_count(),
                    peer_seconds_on_all_cores=pykt.measure_seconds_per_row(train_peer, rows, batch_size) * len(rows),
                )
