"""`knowtrace check`: a short training on simulated students, and then the leak check at every step."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP, split_time_gaps
from knowtrace.data.encoded import Catalogue, Dataset, Split
from knowtrace.evaluation.hook_check import validate_query_hooks
from knowtrace.evaluation.leak_check import find_leaks
from knowtrace.evaluation.perturbations import Leak
from knowtrace.experiments.procedure import Procedure
from knowtrace.models.base import Model, Schedule
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode, use_seed

EPOCH_COUNT, UPDATE_COUNT = 10, 1000
BATCH_ANSWERS, SHORT_LENGTH = 96, 24  # small batches give many updates in little time
MIN_LEARNING_RATE = 3e-3  # large enough to open a gate that starts closed
EXHAUSTIVE_STEPS = 512
SKILL_COUNT, QUESTION_COUNT, VALIDATION_STUDENTS = 10, 64, 32
CPU = torch.device("cpu")


def check_model(
    model_class: type[Model],
    settings: Schedule,
    update_count: int = UPDATE_COUNT,
    exhaustive_steps: int = EXHAUSTIVE_STEPS,
    source: Dataset | None = None,
) -> list[Leak]:
    """Train for about `update_count` updates, and probe each of the first `exhaustive_steps` steps of a history.

    The histories are cut from the rows of `source`, and the model gets its catalogue. Without it, both are simulated.
    """
    longest_length, answer_budget = 4 * exhaustive_steps, 128 * exhaustive_steps
    if not model_class.carries_state:  # every position of a first window, and of one that starts with context
        exhaustive_steps = min(settings.window + settings.window // 2, 2 * exhaustive_steps)
    schedule = {
        "batch_answers": BATCH_ANSWERS,
        "max_epochs": min(EPOCH_COUNT, 1 + update_count // 100),
        "learning_rate": max(settings.learning_rate, MIN_LEARNING_RATE),
        "halve_every": None,
        "mixed_precision": False,
    }
    settings = settings.model_copy(update=schedule)
    student_count = update_count // settings.max_epochs * BATCH_ANSWERS // SHORT_LENGTH
    training_lengths = [exhaustive_steps, *[SHORT_LENGTH] * student_count]
    lengths = np.array([*training_lengths, *[SHORT_LENGTH] * VALIDATION_STUDENTS, longest_length])
    if source is None:
        dataset = simulate_histories(lengths)
    else:
        dataset = source.select_rows(np.arange(lengths.sum()) % len(source.correct), lengths)
    # The last student only sets the length that the check extends a validation history to.
    split = Split(*np.split(np.arange(len(dataset.lengths)), [len(training_lengths), -1]))
    loader, epoch_numbers = BatchLoader(dataset, CPU), itertools.count()

    class KeepLastEpoch(Procedure):
        """The best epoch may precede the update that opens a leak."""

        def compute_selection_score(self, auc: float, loss: float) -> float:
            return next(epoch_numbers)

    with tempfile.TemporaryDirectory() as directory, use_deterministic_mode(CPU), use_seed(settings.seed):
        model = model_class(settings, dataset.catalogue)
        _validate_logits(model_class(settings, dataset.catalogue), loader, split)
        KeepLastEpoch().train(model, loader, split, Path(directory, "checkpoint.pt"), model.name(), may_leak=True)
        if not (leaks := find_leaks(model, loader, split, answer_budget, exhaustive_steps)):
            validate_query_hooks(model, dataset.select_students(split.valid[:4]), CPU)
        return leaks


def simulate_histories(lengths: np.ndarray) -> Dataset:
    """Answers that follow the student's ability and the question's difficulty, in runs on one skill, with retries."""
    random, row_count = np.random.default_rng(0), int(lengths.sum())
    single_skills = [[skill, SKILL_COUNT] for skill in range(SKILL_COUNT)]
    members = np.array([*single_skills, *([skill, skill + 1] for skill in range(6))])
    edges = [
        (question, skill)
        for question in range(QUESTION_COUNT)
        for skill in members[question % len(members)]
        if skill < SKILL_COUNT
    ]
    joint_skill = random.integers(len(members), size=row_count)[np.cumsum(random.random(row_count) < 0.4) - 1]
    question = joint_skill + len(members) * random.integers(QUESTION_COUNT // len(members), size=row_count)
    logits = random.normal(0.5, 1.5, len(lengths)).repeat(lengths) - random.normal(size=QUESTION_COUNT)[question]
    correct = (random.logistic(size=row_count) < logits).astype(np.int64)
    question_ids, skill_ids = (tuple(map(str, range(count))) for count in (QUESTION_COUNT, SKILL_COUNT))
    features = GAP, HIDDEN_GAP, DURATION
    catalogue = Catalogue(QUESTION_COUNT, SKILL_COUNT, members, np.array(edges), features, question_ids, skill_ids)
    durations = random.lognormal(4 - correct, 1)
    breaks = (random.random(row_count) < 0.1) * random.lognormal(11, 2, row_count)
    columns = {"question": question, "joint_skill": joint_skill, "correct": correct}
    columns |= split_time_gaps(durations + breaks, "submission") | {DURATION.name: durations.astype(np.float32)}
    return Dataset.from_columns(catalogue, np.append(0, np.cumsum(lengths)), columns)


@torch.no_grad()
def _validate_logits(model: Model, loader: BatchLoader, split: Split) -> None:
    """Name a malformed output, which the trainer would report as an error inside the loss."""
    model.prepare(loader.dataset.select_students(split.valid))
    windows = make_windows(loader.dataset, split.valid, model.settings.window, overlap=1)
    batch, _ = next(loader.iterate_batches(windows, group_by_length(windows, BATCH_ANSWERS)))
    logits = model.eval()(batch)
    if not isinstance(logits, torch.Tensor) or logits.shape != batch.real.shape:
        actual = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise KnowtraceError(f"{model.name()} should return logits of shape {list(batch.real.shape)}, not {actual}")
    if not logits[batch.real].isfinite().all():
        raise KnowtraceError(f"{model.name()} returned logits that are not finite")
