"""How far each model's epoch is from the machine's floor, and GIKT's from its own LSTM layers alone.

The floor is the time that the model's matrix products would take at the best rate that the machine reaches on large
ones in the same precision. Products are counted per real answer, for what cannot be done once per id.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DEVICE, Selection, build_model, make_row_key, measure_seconds, record_row, time_epoch
from knowtrace.data.encoded import Catalogue, Dataset, load_dataset, load_split
from knowtrace.kernels.bridge import cast_to_autocast_dtype
from knowtrace.kernels.linear.cpu import multiply_matrices
from knowtrace.models.base import Batch, Model
from knowtrace.models.gikt import GIKTSettings
from knowtrace.models.layers.sequence import StackedLSTM
from knowtrace.training.batches import make_windows
from knowtrace.training.devices import use_deterministic_mode, uses_bfloat16

GIKT_DATASETS = ["assist09", "ednet"]


def count_multiply_adds(name: str, skills: int, keys: float) -> float:
    """Per answer in a forward pass at the benchmark's sizes, where a query sees `keys` keys."""
    attention = 2 * 256 * keys
    return {
        "dkt": 200 * 800,
        "dkt_plus": 200 * 800 + 200 * skills,
        "kqn": 128 * 512 + 128 * 128,
        "atkt": 2 * (80 * 320 + 80 * 80) + 352 * 320,  # two passes, and the perturbation
        "sakt": 5 * 256**2 + attention,
        "dkvmn": 3 * 50 * 200 + 400 * 200,
        "akt": 5 * 256**2 + 4 * 256 * 512 + 512 * 512 + 512 * 256 + 3 * attention,
        "gikt": (100 + 200) * 800 + (200 + 100) * 400 + 200 * 100,
    }[name]


def measure_peak_rate() -> float:
    """In multiply-adds a second."""
    size, dtype = (
        1024 if DEVICE.type == "cpu" else 8192,
        torch.bfloat16 if uses_bfloat16(DEVICE, True) else torch.float32,
    )
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=dtype)
    return size**3 / min(measure_seconds(partial(multiply_matrices, a, b)) for _ in range(30))


class LSTMAlone(Model):
    """GIKT's two layers, on a fixed input that takes a gradient as GIKT's does."""

    def __init__(self, settings: GIKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.lstm = StackedLSTM(settings.embedding, [settings.hidden, settings.embedding], settings.dropout)
        self.x = torch.nn.Parameter(torch.randn(settings.embedding))

    def forward(self, batch: Batch) -> Tensor:
        return self.lstm(cast_to_autocast_dtype(self.x).repeat(*batch.real.shape, 1))[..., 0]


def measure_floor(name: str, dataset_name: str) -> tuple[Dataset, np.ndarray, float]:
    dataset, students = load_dataset(dataset_name), load_split(dataset_name, 1).train
    model = build_model(name, dataset)
    lengths = make_windows(dataset, students, model.settings.window, overlap=1).length
    keys = (lengths * (lengths + 1) / 2).sum() / lengths.sum()
    operation_count = (
        3 * count_multiply_adds(name, dataset.catalogue.joint_skills, keys) * lengths.sum()
    )  # backward is twice forward
    rate, elapsed_seconds = measure_peak_rate(), time_epoch(model, dataset, students)[0]
    figures = {"gflops": 2 * rate / 1e9, "floor_seconds": float(operation_count / rate), "seconds": elapsed_seconds}
    record_row("benchmarks/floor", make_row_key(name, dataset_name), **figures)
    return dataset, students, elapsed_seconds


def run(selection: Selection) -> None:
    with use_deterministic_mode(DEVICE):
        for name in selection.models:
            measure_floor(name, "assist09_akt")
        for dataset_name in GIKT_DATASETS:
            dataset, students, elapsed_seconds = measure_floor("gikt", dataset_name)
            lstm_seconds = time_epoch(LSTMAlone(GIKTSettings(), dataset.catalogue).to(DEVICE), dataset, students)[0]
            record_row(
                "benchmarks/gikt",
                make_row_key("gikt", dataset_name),
                lstm_seconds=lstm_seconds,
                seconds=elapsed_seconds,
            )
