"""How well `mastery` recovers the simulator's true proficiency in each skill, for students outside the training log."""

import numpy as np
import polars as pl
from scipy.special import logit

import knowtrace
from benchmarks import common
from knowtrace.config.params import Simulation
from knowtrace.data.simulator import simulate_students

MODELS = ["tally", "dkt", "bkt"]  # unless --models is given
TRAINING_STUDENT_COUNT, TEST_STUDENT_COUNT = 1000, 500


def to_matrix(table: pl.DataFrame, column: str) -> np.ndarray:
    """[students, skills], from a row for each pair."""
    return table.sort("student", "skill")[column].to_numpy().reshape(TEST_STUDENT_COUNT, -1)


def correlate_centred(estimates: np.ndarray, truth: np.ndarray, axes: list[int]) -> float:
    """Pearson's r, after the means along each of `axes` are subtracted from both."""
    for axis in axes:
        estimates, truth = (values - values.mean(axis, keepdims=True) for values in (estimates, truth))
    return float(np.corrcoef(estimates.ravel(), truth.ravel())[0, 1])


def record_estimator(name: str, estimates: np.ndarray, truth: np.ndarray) -> None:
    """`overall` removes each skill's mean. `skill_specific` also removes each student's, and so general ability."""
    skill_pairs = np.triu_indices(truth.shape[1], 1)
    common.record_row(
        "benchmarks/mastery",
        {"estimator": name},
        overall=correlate_centred(estimates, truth, [0]),
        skill_specific=correlate_centred(estimates, truth, [0, 1]),
        between_skills=float(np.median(np.corrcoef(estimates.T)[skill_pairs])),
    )


def run(selection: common.Selection) -> None:
    simulation = simulate_students(Simulation(students=TRAINING_STUDENT_COUNT + TEST_STUDENT_COUNT))
    is_test = pl.col("student").cast(int) >= TRAINING_STUDENT_COUNT
    training_log, test_log = simulation.answers.filter(~is_test), simulation.answers.filter(is_test)
    truth = to_matrix(simulation.true_states.filter(is_test), "proficiency")
    record_estimator("true proficiency", truth, truth)
    for name in MODELS if selection.models is common.MODELS else selection.models:
        mastery = knowtrace.fit(training_log, name).mastery(test_log)
        record_estimator(name, logit(to_matrix(mastery, "mastery")), truth)
    # Each skill's rate is smoothed by two answers at the class's rate on that skill.
    correct_counts, answer_counts = to_matrix(mastery, "correct_count"), to_matrix(mastery, "answer_count")
    class_rates = correct_counts.sum(0) / answer_counts.sum(0)
    record_estimator("share correct", logit((correct_counts + 2 * class_rates) / (answer_counts + 2)), truth)
