"""One epoch with its validation, on random answers: a usual size, ten times that, and with one very long history.

Each runs in a process of its own, for its peak memory.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import DEVICE, Selection, build_model, make_row_key, measure_seconds, record_row, run_python
from knowtrace.data.encoded import Catalogue, Dataset, Split
from knowtrace.experiments.procedure import Procedure
from knowtrace.training.batches import BatchLoader
from knowtrace.training.devices import use_deterministic_mode

SKILLS, QUESTIONS = 100, 5000
# Students of 100 answers each, and the length of one more who is in every split.
CASES = {"usual": (1000, 100), "ten times": (10_000, 100), "a student of 25,000": (750, 25_000)}


def train_once(name: str, students: int, longest: int) -> float:
    lengths, random = [longest, *[100] * students], np.random.default_rng(0)
    question, correct = random.integers(QUESTIONS, size=sum(lengths)), random.integers(2, size=sum(lengths))
    edges = np.stack([np.arange(QUESTIONS), np.arange(QUESTIONS) % SKILLS], 1)
    catalogue = Catalogue(QUESTIONS, SKILLS, np.arange(SKILLS)[:, None], edges)
    dataset = Dataset(
        catalogue=catalogue,
        starts=np.cumsum([0, *lengths]),
        question=question,
        joint_skill=question % SKILLS,
        correct=correct,
    )
    held_out = np.arange(students // 10)
    split = Split(np.arange(students + 1), held_out, held_out)
    model, loader = build_model(name, dataset, max_epochs=1), BatchLoader(dataset, DEVICE)
    with tempfile.TemporaryDirectory() as directory, use_deterministic_mode(DEVICE):
        return measure_seconds(partial(Procedure().train, model, loader, split, Path(directory, "checkpoint"), name))


def run(selection: Selection) -> None:
    for name in selection.models:
        for case, (students, longest) in CASES.items():
            with tempfile.TemporaryDirectory() as directory:
                _, peak = run_python("-m", __name__, name, case, f"{directory}/seconds")
                elapsed_seconds = float(Path(directory, "seconds").read_text())
            record_row(
                "benchmarks/scaling",
                make_row_key(name, case),
                answers=100 * students + longest,
                seconds=elapsed_seconds,
                peak_gb=peak,
            )


if __name__ == "__main__":
    model_name, case_name, file = sys.argv[1:]
    train_once(model_name, 40, 100)  # loads the kernels
    Path(file).write_text(str(train_once(model_name, *CASES[case_name])))
