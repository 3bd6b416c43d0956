"""The leak check in evaluation mode, through the evaluator.

A probe is a history that is perturbed from a target step on and truncated just after it. Its logits up to that step
must equal the original's. All probes are evaluated together, and only one that differs is examined on its own.
"""

import numpy as np
import torch

from knowtrace.data.encoded import Dataset
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.evaluation.model_state import preserve_state
from knowtrace.evaluation.perturbations import (
    COMBINED,
    SECOND_RUN,
    SINGLE_PERTURBATIONS,
    TOLERANCE,
    Leak,
    Perturbation,
    Perturber,
    compare_logits,
)
from knowtrace.models.base import Model
from knowtrace.training.batches import BatchLoader

MODE = "evaluation"
SHAPE_TOLERANCE = 2e-3  # in logits, between batches of different shapes, whose sums run in another order
EXCERPT_LENGTH = 4
SUSPECT_COUNT = 3  # steps that the screening passes on to probes, and probes that are examined
JITTER, JITTER_RUNS, JITTER_MARGIN = 2.0**-21, 6, 4  # JITTER is relative: a few units of float32 rounding


def find_evaluation_leaks(
    model: Model, loader: BatchLoader, students: np.ndarray, answer_budget: int, exhaustive_steps: int
) -> list[Leak]:
    """Evaluate about `answer_budget` answers, besides a probe at each of the first `exhaustive_steps` steps."""
    random, validation = np.random.default_rng(0), loader.dataset.select_students(students)
    histories = _sample_histories(model, validation, int(loader.dataset.lengths.max()), answer_budget // 8, random)
    with preserve_state(model):
        check = _EvaluationCheck(model, loader.device, Perturber(histories, validation, random), random)
        suspects = check.screen_longest_history(answer_budget // 8)
        return check.run_probes(*_choose_probes(model, histories, suspects, answer_budget, exhaustive_steps, random))


def _count_evaluated_answers(model: Model, lengths: np.ndarray) -> np.ndarray:
    """Windows overlap by half, so answers after the first window are evaluated twice."""
    return lengths if model.carries_state else np.where(lengths > model.settings.window, 2 * lengths, lengths)


def _sample_histories(
    model: Model, validation: Dataset, longest_length: int, answer_budget: int, random: np.random.Generator
) -> Dataset:
    """The longest history, whole histories at random, and excerpts, whose probes cost little and meet many questions.

    History 0 is the longest, continued by the others to `longest_length`, which a test history may have.
    """
    if not model.carries_state:  # it cannot tell a later window from the second
        longest_length = max(int(validation.lengths.max()), min(longest_length, 2 * model.settings.window))
    by_length = np.argsort(-validation.lengths, kind="stable")
    longest_rows = np.resize(validation.get_prefix_rows(by_length, validation.lengths[by_length]), longest_length)
    others = random.permutation(np.flatnonzero(validation.lengths > 1))
    others = others[np.cumsum(_count_evaluated_answers(model, validation.lengths[others])) <= answer_budget]
    excerpt_ends = random.permutation(np.flatnonzero(validation.steps >= EXCERPT_LENGTH - 1))
    excerpts = excerpt_ends[: answer_budget // (2 * EXCERPT_LENGTH), None] + np.arange(1 - EXCERPT_LENGTH, 1)
    rows = [longest_rows, validation.get_prefix_rows(others, validation.lengths[others]), excerpts.ravel()]
    lengths = [np.array([longest_length]), validation.lengths[others], np.full(len(excerpts), EXCERPT_LENGTH)]
    return validation.select_rows(np.concatenate(rows), np.concatenate(lengths))


def _choose_probes(
    model: Model,
    histories: Dataset,
    suspects: np.ndarray,
    answer_budget: int,
    exhaustive_steps: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The student and the target step of each probe. A row of history 0 equals its step."""
    steps, length, window = histories.steps, int(histories.lengths[0]), model.settings.window

    def take_within_budget(rows: np.ndarray, budget: int) -> np.ndarray:
        return rows[np.cumsum(_count_evaluated_answers(model, steps[rows] + 2)) <= budget]

    boundaries = np.array([window - 1, window, window + window // 2 - 1, window + window // 2, length - 1])
    consecutive = take_within_budget(np.arange(length), answer_budget // 3)  # these meet every short period
    is_excerpt = histories.lengths == EXCERPT_LENGTH
    excerpts = histories.starts[1:][is_excerpt] - 2
    scattered = random.permutation(np.flatnonzero(~is_excerpt.repeat(histories.lengths)))
    scattered = take_within_budget(scattered, answer_budget // 4)
    exhaustive = np.arange(min(exhaustive_steps, length))
    boundaries = boundaries[boundaries < length]
    rows = np.unique(np.concatenate([boundaries, suspects, consecutive, excerpts, scattered, exhaustive]))
    rows = rows[steps[rows] > 0]  # a student's first answer is not scored
    return histories.get_student_indices(rows), steps[rows]


class _EvaluationCheck:
    def __init__(self, model: Model, device: torch.device, perturber: Perturber, random: np.random.Generator) -> None:
        self.model, self.device, self.perturber, self.random = model, device, perturber, random
        self.histories = perturber.histories
        self.original_logits = self.compute_logits(self.histories)

    def compute_logits(self, dataset: Dataset) -> np.ndarray:
        """One logit per row, and 0 at a row that the evaluator does not score."""
        predictions = predict_students(self.model, BatchLoader(dataset, self.device), np.arange(len(dataset.lengths)))
        logits = np.zeros(len(dataset.correct))
        logits[predictions.rows] = predictions.logits
        return logits

    def screen_longest_history(self, answer_budget: int) -> np.ndarray:
        """The steps of history 0 whose logits follow their own answers most, which proves nothing yet.

        A probe at every step would cost the square of the length. Here copy i has every n-th answer from i replaced.
        """
        length = int(self.histories.lengths[0])
        cost = _count_evaluated_answers(self.model, self.histories.lengths[:1])[0]
        copy_count, steps = int(np.clip(answer_budget // cost, 2, 16)), np.arange(length)
        replaced = steps % copy_count == np.arange(copy_count)[:, None]  # [copies, length]
        masks = {
            column.name: replaced.ravel() for column in self.histories.catalogue.columns if column.known == "after"
        }
        copies = self.perturber.replace_values(np.tile(steps, copy_count), np.full(copy_count, length), masks)
        differences = self.compute_logits(copies).reshape(copy_count, length) - self.original_logits[:length]
        towards_answer = (differences * replaced).sum(0) * (1 - 2 * self.histories.correct[:length])
        return np.argsort(-towards_answer, kind="stable")[:SUSPECT_COUNT]

    def run_probes(self, students: np.ndarray, target_steps: np.ndarray) -> list[Leak]:
        lengths = np.minimum(target_steps + 2, self.histories.lengths[students])
        probes = self.perturber.perturb_from_steps(COMBINED, students, target_steps, lengths)
        expected = self.original_logits[self.histories.get_prefix_rows(students, lengths)]
        differences = np.abs(self.compute_logits(probes) - expected) * (probes.steps <= target_steps.repeat(lengths))
        largest = np.maximum.reduceat(differences, probes.starts[:-1])
        for probe in np.argsort(-largest, kind="stable")[:SUSPECT_COUNT]:
            start, target_step = probes.starts[probe], int(target_steps[probe])
            if largest[probe] > TOLERANCE and (
                leaks := self.examine_probe(int(students[probe]), differences[start : start + target_step + 1])
            ):
                return leaks
        return []

    def examine_probe(self, student: int, probe_differences: np.ndarray) -> list[Leak]:
        """Apply one perturbation at a time, to name the cause and to tell a leak from rounding."""
        length, target_step = int(self.histories.lengths[student]), len(probe_differences) - 1

        def evaluate(perturbation: Perturbation, step: int, *lengths: int) -> np.ndarray:
            """The logits up to `step` of the last of the student's copies, which have `lengths`."""
            students, steps = np.full(len(lengths), student), np.full(len(lengths), step)
            copies = self.perturber.perturb_from_steps(perturbation, students, steps, np.array(lengths))
            return self.compute_logits(copies)[copies.starts[-2] :][: step + 1]

        original = evaluate(SECOND_RUN, length - 1, length)

        def compare(name: str, logits: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> list[Leak]:
            count = len(logits)
            return compare_logits(MODE, name, np.abs(logits - expected[:count]), tolerance[:count], length)

        repeated = evaluate(SECOND_RUN, target_step, length)
        if leaks := compare(SECOND_RUN.name, repeated, original, np.full(length, SHAPE_TOLERANCE)):
            return leaks  # every other comparison would fail for this reason alone
        rounding = JITTER_MARGIN * self.measure_sensitivity(
            self.histories.select_students(np.array([student])), original
        )
        for perturbation in SINGLE_PERTURBATIONS:
            # The answer being predicted is that of the step that moved, which may precede the probe's target.
            moved_step = int(probe_differences.argmax())
            for step in {moved_step} if perturbation.at_target else {moved_step, target_step - 1, target_step}:
                logits = evaluate(perturbation, step, length)
                if step_leaks := compare(perturbation.name, logits, original, TOLERANCE + rounding):
                    leaks += step_leaks
                    break
        count, tolerance = target_step + 1, SHAPE_TOLERANCE + rounding
        truncated, paired = evaluate(SECOND_RUN, target_step, count), evaluate(SECOND_RUN, target_step, count, count)
        padded = evaluate(SECOND_RUN, target_step, min(length, count + count // 2 + 1), count)
        # Perturbed from step 0 on, the companion is a history that shares nothing with the student's.
        companions = self.perturber.perturb_from_steps(
            COMBINED, np.full(2, student), np.array([0, count]), np.full(2, count)
        )
        leaks += compare("length", truncated, original, tolerance)
        leaks += compare("padding", padded, paired, tolerance)
        leaks += compare("batch companions", self.compute_logits(companions)[count:], truncated, tolerance)
        return leaks or compare_logits(MODE, COMBINED.name, probe_differences, tolerance[:count], length)

    @torch.no_grad()
    def measure_sensitivity(self, history: Dataset, logits: np.ndarray) -> np.ndarray:
        """How far each logit moves when the weights are jittered by a rounding error.

        A causal model can amplify rounding, in a long recurrence or at a tie in a top-k selection.
        """
        sensitivity = np.zeros(len(logits))
        for _ in range(JITTER_RUNS):
            with preserve_state(self.model):
                for parameter in self.model.parameters():
                    if parameter.is_floating_point():
                        factors = 1 + self.random.uniform(-JITTER, JITTER, tuple(parameter.shape))
                        parameter.mul_(torch.as_tensor(factors).to(parameter))
                sensitivity = np.maximum(sensitivity, np.abs(self.compute_logits(history) - logits))
        return sensitivity
