"""BKT's parameters by expectation-maximisation, skill by skill."""

import math

import numpy as np

from knowtrace.data.encoded import Dataset
from knowtrace.kernels.bridge import jit_function, jit_kernel

# Prior, learning rate, guess and slip. Each skill is fitted from every row, as the likelihood has local maxima.
INITIAL_VALUES = np.array([[0.5, 0.2, 0.2, 0.1], [0.2, 0.02, 0.4, 0.2], [0.8, 0.02, 0.1, 0.3], [0.1, 0.6, 0.2, 0.3]])
MAX_ITERATIONS, TOLERANCE, MARGIN = 200, 1e-3, 1e-4


def fit_skills(dataset: Dataset, cap: float, smoothing: float) -> np.ndarray:
    """[joint skills, 4]: L₀, T, G and S. Each is shrunk towards the fit to all skills by `smoothing` pseudo-answers."""
    order = np.argsort(dataset.joint_skill, kind="stable")
    skill, student, correct = dataset.joint_skill[order], dataset.get_student_indices(order), dataset.correct[order]
    is_first = (np.diff(skill, prepend=-1) != 0) | (np.diff(student, prepend=-1) != 0)

    def fit_groups(bounds: np.ndarray, initial_values: np.ndarray, pooled: np.ndarray, weight: float) -> np.ndarray:
        estimates = np.empty((len(bounds) - 1, 4))
        _run_em(correct, is_first, bounds, initial_values, pooled, float(weight), float(cap), estimates)
        return estimates

    (pooled,) = fit_groups(np.array([0, len(skill)]), INITIAL_VALUES[:1], INITIAL_VALUES[0], 1)
    return fit_groups(
        np.searchsorted(skill, np.arange(dataset.catalogue.joint_skills + 1)), INITIAL_VALUES, pooled, smoothing
    )


@jit_function
def _accumulate_expected_counts(
    correct: np.ndarray, is_first: np.ndarray, parameters: np.ndarray, p_mastered: np.ndarray, counts: np.ndarray
) -> float:
    """The E-step: add each parameter's expected successes and trials to `counts` [2, 4]. Returns the log likelihood."""
    prior, learning, guess, slip = parameters[0], parameters[1], parameters[2], parameters[3]
    likelihood, log_likelihood, p_before = 1.0, 0.0, prior
    for t in range(len(correct)):
        p_before = prior if is_first[t] else p_mastered[t - 1] + (1 - p_mastered[t - 1]) * learning
        p_if_mastered, p_if_unmastered = (1 - slip, guess) if correct[t] else (slip, 1 - guess)
        p = p_before * p_if_mastered + (1 - p_before) * p_if_unmastered
        p_mastered[t] = p_before * p_if_mastered / p
        likelihood *= p
        if likelihood < 1e-200:
            log_likelihood, likelihood = log_likelihood + math.log(likelihood), 1.0
    next_posterior = 0.0  # P(mastered at the next step | all the student's answers)
    for t in range(len(correct) - 1, -1, -1):
        posterior = p_mastered[t]
        if t + 1 < len(correct) and not is_first[t + 1]:
            posterior = next_posterior * p_mastered[t] / (p_mastered[t] + (1 - p_mastered[t]) * learning)
            counts[0, 1] += next_posterior - posterior
            counts[1, 1] += 1 - posterior
        counts[0, 0] += is_first[t] * posterior
        counts[1, 0] += is_first[t]
        counts[0, 2] += correct[t] * (1 - posterior)
        counts[1, 2] += 1 - posterior
        counts[0, 3] += (1 - correct[t]) * posterior
        counts[1, 3] += posterior
        next_posterior = posterior
    return log_likelihood + math.log(likelihood)


@jit_kernel
def _run_em(
    correct: np.ndarray,
    is_first: np.ndarray,
    bounds: np.ndarray,
    initial_values: np.ndarray,
    pooled: np.ndarray,
    smoothing: float,
    cap: float,
    estimates: np.ndarray,
) -> None:
    p_mastered, counts = np.empty(len(correct)), np.empty((2, 4))
    for skill in range(len(estimates)):
        rows, best_score = slice(bounds[skill], bounds[skill + 1]), -np.inf
        for initial_parameters in initial_values:
            parameters, score = initial_parameters.copy(), -np.inf
            for _ in range(MAX_ITERATIONS):
                counts.fill(0)
                previous_score = score
                score = _accumulate_expected_counts(correct[rows], is_first[rows], parameters, p_mastered, counts)
                for i in range(4):
                    score += smoothing * (
                        pooled[i] * math.log(parameters[i]) + (1 - pooled[i]) * math.log(1 - parameters[i])
                    )
                    estimate = (counts[0, i] + smoothing * pooled[i]) / (counts[1, i] + smoothing)
                    upper_bound = 1.0 if i < 2 else cap if i == 2 else min(cap, 1 - parameters[2])
                    parameters[i] = min(max(estimate, MARGIN * upper_bound), (1 - MARGIN) * upper_bound)
                if abs(score - previous_score) < TOLERANCE:
                    break
            if score > best_score:
                best_score = score
                for i in range(4):
                    estimates[skill, i] = parameters[i]
