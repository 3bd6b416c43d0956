"""Small models, small data and quick trainings for the tests."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP, split_time_gaps
from knowtrace.data.encoded import Catalogue, Dataset, Split
from knowtrace.experiments.procedure import Procedure
from knowtrace.models import list_built_in_models, load_model
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not beside the checkout")

# Four skills, alone and in two pairs. Question q has joint skill q % 6.
_MEMBERS = np.array([[0, 4], [1, 4], [2, 4], [3, 4], [0, 1], [2, 3]])
_EDGES = np.array([(question, skill) for question in range(18) for skill in _MEMBERS[question % 6] if skill < 4])
CATALOGUE = Catalogue(questions=18, skills=4, members=_MEMBERS, edges=_EDGES)
TIMED_CATALOGUE = replace(CATALOGUE, features=(GAP, HIDDEN_GAP, DURATION))

CPU, SERIAL = torch.device("cpu"), RuntimeOptions(device="cpu")
LEAKY_REPLICAS = ["akt_unfixed", "atkt_released"]
LEAK_FREE_MODELS = [name for name in list_built_in_models() if name not in LEAKY_REPLICAS]
SIZE_SETTINGS = [
    "embedding",
    "hidden",
    "feed_forward",
    "vector_size",
    "mlp_hidden",
    "skill_embedding",
    "attention_size",
    "key_size",
    "value_size",
    "head_size",
]


def configure_small_model(name, **overrides):
    """A model's class, and its settings at a size that trains in a second."""
    model = load_model(name)
    defaults = model.Settings().model_dump()
    values = {
        key: [16] * len(defaults[key]) if isinstance(defaults[key], list) else 16
        for key in SIZE_SETTINGS
        if key in defaults
    }
    values |= {
        key: value
        for key, value in {"heads": 2, "rank": 3, "answer_embedding": 8, "epsilon": 1.0, "trees": 5}.items()
        if key in defaults
    }
    values |= {
        "batch_answers": 512,
        "learning_rate": max(0.01, defaults["learning_rate"]),
        "mixed_precision": False,
    }
    return model, model.Settings(**values | overrides)


def build_model(name, catalogue=None, **overrides):
    """The default `catalogue` has time columns only if the model needs them."""
    model, settings = configure_small_model(name, **overrides)
    catalogue = catalogue or (TIMED_CATALOGUE if model.needs_times else CATALOGUE)
    torch.manual_seed(settings.seed)
    return model(settings, catalogue)


def perturb_weights(model):
    """The model with every weight moved off its first value, so that none hides a term by being zero."""
    torch.manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.3 * torch.randn_like(parameter)
    return model.eval()


def make_random_dataset(lengths, seed=0):
    random = np.random.default_rng(seed)
    question = random.integers(CATALOGUE.questions, size=sum(lengths))
    correct = random.integers(2, size=sum(lengths))
    return Dataset(
        catalogue=CATALOGUE,
        starts=np.cumsum([0, *lengths]),
        question=question,
        joint_skill=question % CATALOGUE.joint_skills,
        correct=correct,
    )


def add_random_times(dataset, seed=0):
    """`dataset` with time columns that are independent of its answers. Gaps range from a second to a month."""
    random = np.random.default_rng(seed)
    elapsed_seconds = np.exp(random.uniform(0, 15, len(dataset.correct))).round() * (dataset.steps > 0)
    durations = random.integers(1, 300, len(dataset.correct)).astype(np.float32)
    features = split_time_gaps(elapsed_seconds, "submission") | {DURATION.name: durations}
    return replace(dataset, catalogue=replace(dataset.catalogue, features=TIMED_CATALOGUE.features), features=features)


def add_required_times(name, dataset):
    """`dataset`, with random times if the model `name` needs times and the dataset has none."""
    return add_random_times(dataset) if load_model(name).needs_times and not dataset.catalogue.has_times else dataset


def make_batch(dataset, device=CPU):
    windows = make_windows(dataset, np.arange(len(dataset.lengths)), window=1000, overlap=1)
    return next(BatchLoader(dataset, device).iterate_batches(windows, group_by_length(windows, 10**6)))[0]


def make_split(students):
    return Split(*np.split(np.arange(students), [students // 2, 3 * students // 4]))


def train_and_predict(model, dataset, split, directory, procedure=None, device=CPU, **options):
    """Train in place, with the `options` of `Procedure.train`. Returns the history and the test predictions."""
    procedure, loader = procedure or Procedure(), BatchLoader(dataset, device)
    with use_deterministic_mode(device):
        history = procedure.train(model.to(device), loader, split, directory / "checkpoint.pt", "test", **options)
        return history, procedure.predict_part(model, loader, split, "test")


def write_dataset(blocks, name):
    """What the stages clean, folds and graph write, into the current directory."""
    import polars as pl  # which the CUDA tests' machine may lack

    from knowtrace.data import clean, schema
    from knowtrace.data.folds import assign_folds
    from knowtrace.data.graph import write_graph

    clean.write_clean_tables(blocks, layout.CLEAN / name)
    students = pl.read_parquet(layout.CLEAN / name / "students.parquet")
    schema.write_table(layout.FOLDS / name / "folds.parquet", assign_folds(students, 0), schema.FOLDS)
    write_graph(pl.scan_parquet(layout.CLEAN / name / "answers.parquet"), layout.GRAPH / name)


def run_command(*arguments, cwd, status=0, **environment):
    """Run a program of this Python's environment, require its exit status, and return all that it printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1", "KNOWTRACE_JOBS": "1"} | environment
    process = subprocess.run(
        arguments, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.returncode == status, process.stdout
    return process.stdout


def wait_until(condition, timeout_seconds):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
