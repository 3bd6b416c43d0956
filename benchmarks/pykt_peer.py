"""pyKT 0.0.38, driven through its own preprocessing, dataset, loss and evaluator.

Its training script is not in the package. The batch sizes, the window and the optimiser here are that script's.
"""

import contextlib
import ctypes
import importlib
import io
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from benchmarks.common import DEVICE, measure_seconds
from knowtrace.core.allocator import M_TRIM_THRESHOLD
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.layers.history import BUCKET_COUNT

for _unused in ("turtle", "wandb"):  # pyKT imports these without using them here, and a machine may lack them
    sys.modules.setdefault(_unused, mock.Mock(__spec__=ModuleSpec(_unused, None)))
PEER, WINDOW, TEST_BATCH = "pykt-toolkit 0.0.38", 200, 256
M_MMAP_MAX = -4
SAMPLE_SECONDS = 1.5  # every batch has the same shape, so a sample of them gives the time of all
STEP_MILLISECONDS = 60_000  # pyKT's dkt_forget needs timestamps, and ours counts a minute per step without them
MODELS_WITH_QUESTIONS = "saint", "lpkt"
SETTINGS: dict[str, dict[str, Any]] = {
    "dkt": {"emb_size": 200, "dropout": 0.2},
    "dkt_plus": {"emb_size": 200, "dropout": 0.2, "lambda_r": 0.1, "lambda_w1": 0.003, "lambda_w2": 3.0},
    "kqn": {"n_hidden": 128, "n_rnn_hidden": 128, "n_mlp_hidden": 128, "dropout": 0.4},
    "atkt": {"skill_dim": 256, "answer_dim": 96, "hidden_dim": 80},  # the faster of its two versions, which leaks
    "sakt": {"seq_len": WINDOW, "emb_size": 256, "num_attn_heads": 8, "dropout": 0.2, "num_en": 1},
    "dkvmn": {"dim_s": 200, "size_m": 50},
    "akt": {"d_model": 256, "n_blocks": 1, "dropout": 0.05, "d_ff": 512},
    "saint": {"seq_len": WINDOW, "emb_size": 64, "num_attn_heads": 8, "dropout": 0.2, "n_blocks": 2},
    "dkt_forget": {"emb_size": 200, "dropout": 0.2},
    "lpkt": {"d_a": 64, "d_e": 64, "d_k": 64, "gamma": 0.03, "dropout": 0.2, "use_time": False},
}

_training, _evaluation, _splitting, _models, _loader, _forget_loader, _lpkt_loader = (
    importlib.import_module(f"pykt.{name}")
    for name in (
        "models.train_model",
        "models.evaluate_model",
        "preprocess.split_datasets",
        "models.init_model",
        "datasets.data_loader",
        "datasets.dkt_forget_dataloader",
        "datasets.lpkt_dataloader",
    )
)
if not torch.cuda.is_available():  # its loaders hold their data in CUDA tensors
    for _module in (_loader, _forget_loader, _lpkt_loader):
        vars(_module).update(LongTensor=torch.LongTensor, FloatTensor=torch.FloatTensor)


def get_batch_size(name: str) -> int:
    return 256 if name in ("dkt", "dkt_plus", "kqn", "dkt_forget") else 64


def build_model(name: str, catalogue: Catalogue) -> nn.Module:
    """pyKT's model `name`, at the sizes of ours. Its concepts are the joint skills."""
    if torch.cuda.is_available() and DEVICE.type == "cpu":
        raise KnowtraceError("pyKT uses any visible GPU: to compare on the CPU, set CUDA_VISIBLE_DEVICES=")
    if name not in SETTINGS:
        raise KnowtraceError(f"{name} has no pyKT benchmark; the models that have one are {', '.join(SETTINGS)}")
    data_config = {
        "num_c": catalogue.joint_skills,
        "num_q": catalogue.questions if name in MODELS_WITH_QUESTIONS else 0,
        "emb_path": "",
        **dict.fromkeys(["num_rgap", "num_sgap", "num_pcount"], BUCKET_COUNT),
    }
    with _suppress_stdout():
        if name == "lpkt":  # `init_model` would read the Q-matrix from a file
            q_matrix = _make_q_matrix(catalogue)
            return _models.LPKT(1, 1, catalogue.questions, catalogue.skills, **SETTINGS[name], q_matrix=q_matrix).to(
                DEVICE
            )
        model = _models.init_model(name.replace("_plus", "+"), SETTINGS[name], data_config, "qid")
    if name == "kqn":  # plain attributes, which it indexes with its data
        model.eye, model.two_eye = model.eye.to(DEVICE), model.two_eye.to(DEVICE)
    return model


def make_training_rows(name: str, dataset: Dataset, students: np.ndarray) -> Any:
    """The torch dataset of padded windows on which pyKT trains its model `name`."""
    return _load_rows(name, dataset, students, _splitting.generate_sequences)


def count_training_rows(dataset: Dataset, students: np.ndarray) -> int:
    """`len(make_training_rows(...))`: pyKT drops a last window of under 3 answers."""
    full_windows, remainders = np.divmod(dataset.lengths[students], WINDOW)
    return int(full_windows.sum() + (remainders >= 3).sum())


def sample_test_rows(name: str, dataset: Dataset, students: np.ndarray) -> tuple[Any, int]:
    """Enough of pyKT's sliding windows to time, and the number of all of them."""
    counts = np.maximum(1, dataset.lengths[students] - WINDOW + 1)
    student_count = 1 + np.searchsorted(counts.cumsum(), 16 * TEST_BATCH)
    return _load_rows(name, dataset, students[:student_count], _splitting.generate_window_sequences), int(counts.sum())


def make_trainer(model: nn.Module) -> Callable[[DataLoader], None]:
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)

    def train(batches: DataLoader) -> None:
        for batch in batches:
            loss = _training.model_forward(model.train(), batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()

    return train


def make_evaluator(model: nn.Module) -> Callable[[DataLoader], None]:
    def evaluate(batches: DataLoader) -> None:
        with _suppress_stdout(), mock.patch.object(_evaluation.metrics, "roc_auc_score"):  # a sample may have one class
            _evaluation.evaluate(model, batches, model.model_name)

    return evaluate


def measure_seconds_per_row(process_batches: Callable[[DataLoader], None], rows: Any, batch_size: int) -> float:
    """From the fastest of at least two full batches, with freed memory retained, so that the peer is at its best."""
    if platform.libc_ver()[0] == "glibc":  # its tensors are so large that page faults can take most of its time
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    batch_size = min(batch_size, len(rows))
    timings: list[float] = []
    while len(timings) < 2 or sum(timings) < SAMPLE_SECONDS:
        start = len(timings) % (len(rows) // batch_size) * batch_size
        batches = DataLoader(Subset(rows, range(start, start + batch_size)), batch_size)
        timings.append(measure_seconds(partial(process_batches, batches)))
    return min(timings) / batch_size


def _make_q_matrix(catalogue: Catalogue) -> Tensor:
    if not catalogue.questions:
        raise KnowtraceError("lpkt needs question ids, which this dataset lacks")
    q_matrix = torch.zeros(catalogue.questions + 1, catalogue.skills + 1)
    q_matrix[catalogue.edges[:, 0], catalogue.edges[:, 1]] = 1
    return q_matrix.to(DEVICE)


def _load_rows(name: str, dataset: Dataset, students: np.ndarray, make_windows: Callable[..., pd.DataFrame]) -> Any:
    columns, input_types = {"concepts": dataset.joint_skill, "responses": dataset.correct}, ["concepts"]
    if name in MODELS_WITH_QUESTIONS and dataset.catalogue.questions:
        columns["questions"], input_types = dataset.question, ["questions", "concepts"]
    if name == "dkt_forget":
        columns["timestamps"] = STEP_MILLISECONDS * dataset.steps
    histories = [slice(dataset.starts[student], dataset.starts[student + 1]) for student in students]
    joined = {key: [",".join(map(str, values[history])) for history in histories] for key, values in columns.items()}
    table = pd.DataFrame({"fold": 0, "uid": students, **joined})
    with tempfile.TemporaryDirectory() as directory, _suppress_stdout():
        path = str(Path(directory, "sequences.csv"))
        make_windows(table, list(table.columns), maxlen=WINDOW).to_csv(path)
        if name == "lpkt":  # without timestamps, its loader gives every step the interval 1
            return _lpkt_loader.LPKTDataset(path, {}, {"1": 1}, input_types, {0})
        return (_forget_loader.DktForgetDataset if name == "dkt_forget" else _loader.KTDataset)(path, input_types, {0})


@contextlib.contextmanager
def _suppress_stdout() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()):
        yield
