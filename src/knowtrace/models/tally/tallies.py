"""`tally`'s running statistics. An answer's features are read before that answer updates them.

An accumulator holds one student's statistics within one scope: all answers, or those to one skill or item. An answer
reads and updates several, in this order: all answers; those that are not retries; its joint skill's; those of its joint
skill that are not retries; its item's; and one for each of its skills, which share the last scope's features.
"""

import math

import numpy as np

from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.bridge import jit_function, jit_kernel

ACCUMULATOR_SIZE = 10
CORRECT_COUNT, WRONG_COUNT, LAST_STEP, STREAK, RESIDUAL_SUM, VARIANCE_SUM = range(6)
FAST_MEAN, SLOW_MEAN, MEAN_LOGIT, LAST_TIME = range(6, ACCUMULATOR_SIZE)
SCOPE_COUNT, FEATURES_PER_SCOPE = 6, 8
TALLY_COUNT = SCOPE_COUNT * FEATURES_PER_SCOPE
ELAPSED_TIME = FEATURES_PER_SCOPE  # the index of one more feature per scope, which is 0 without times
ITEM_SCOPE, SKILL_SCOPE = 4, 5
# Per scope: whether retries update it, and the smoothing factors of its two exponential moving averages.
INCLUDES_RETRIES = True, False, True, False, True, True
FAST_FACTORS = 0.3, 0.12, 0.5, 0.3, 0.8, 0.25
SLOW_FACTORS = 0.05, 0.015, 0.12, 0.06, 0.25, 0.04


class AccumulatorKeys:
    """Assigns each of a student's accumulators an integer key below `key_count`."""

    def __init__(self, catalogue: Catalogue) -> None:
        joint_skills = np.arange(catalogue.joint_skills)
        first_item_key = 2 + 2 * len(joint_skills)
        first_skill_key = first_item_key + (catalogue.questions or len(joint_skills))
        scope_keys = np.broadcast_arrays(0, 1, 2 + joint_skills, 2 + len(joint_skills) + joint_skills, first_item_key)
        # [joint skills, SKILL_SCOPE + most skills in one]. An answer's item is added to the column ITEM_SCOPE.
        self.by_joint_skill = np.column_stack([*scope_keys, first_skill_key + catalogue.members])
        self.skill_counts = (catalogue.members < catalogue.skills).sum(1)
        self.key_count = first_skill_key + catalogue.skills + 1  # the last is the key of `members`' padding

    def get_keys(self, joint_skill: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The keys [N, keys per answer] of N answers' accumulators."""
        keys = self.by_joint_skill.take(joint_skill, 0)
        keys[:, ITEM_SCOPE] += item
        return keys


def compute_history_tallies(
    keys: AccumulatorKeys,
    starts: np.ndarray,
    joint_skill: np.ndarray,
    item: np.ndarray,
    is_retry: np.ndarray,
    correct: np.ndarray,
    logits: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """[N, SCOPE_COUNT, FEATURES_PER_SCOPE + 1] for the N rows of histories that begin at `starts`.

    `logits` are an average student's. `times` [N, 2] are each row's, as known before and after its answer.
    """
    tallies = np.zeros((len(item), SCOPE_COUNT, FEATURES_PER_SCOPE + 1), np.float32)
    columns = starts, joint_skill, item, keys.skill_counts[joint_skill], is_retry, correct, logits, times
    _scan_histories(keys.by_joint_skill, keys.key_count, *map(np.ascontiguousarray, columns), tallies)
    return tallies


def compute_step_tallies(
    accumulators: np.ndarray,
    indices: np.ndarray,
    steps: np.ndarray,
    skill_counts: np.ndarray,
    is_retry: np.ndarray,
    correct: np.ndarray,
    logits: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """The same for N independent rows, each at its entry of `steps` in its student's history.

    `indices` [N, keys per answer] select rows of `accumulators`, which are updated unless `correct` is `QUERY`.
    """
    tallies = np.zeros((len(steps), SCOPE_COUNT, FEATURES_PER_SCOPE + 1), np.float32)
    columns = indices, steps, skill_counts, is_retry, correct, logits, times
    _scan_rows(accumulators, *map(np.ascontiguousarray, columns), tallies)
    return tallies


@jit_function
def _add_features(accumulator: np.ndarray, step: int, time: float, weight: float, features: np.ndarray) -> None:
    if accumulator[CORRECT_COUNT] + accumulator[WRONG_COUNT]:
        streak = accumulator[STREAK]
        features[0] += weight * math.log(1 + accumulator[CORRECT_COUNT]) / 2
        features[1] += weight * math.log(1 + accumulator[WRONG_COUNT]) / 2
        features[2] += weight * 2 / math.sqrt(step - accumulator[LAST_STEP])
        features[3] += weight * math.copysign(math.log(1 + abs(streak)), streak)
        features[4] += weight * accumulator[RESIDUAL_SUM] / (1 + accumulator[VARIANCE_SUM])  # a Newton step on ability
        features[5] += weight * accumulator[FAST_MEAN] * 3
        features[6] += weight * accumulator[SLOW_MEAN] * 6
        features[7] += weight * accumulator[MEAN_LOGIT]
        features[ELAPSED_TIME] += weight * math.log1p(time - accumulator[LAST_TIME])


@jit_function
def _update_accumulator(accumulator: np.ndarray, scope: int, step: int, correct: int, p: float, logit: float) -> None:
    accumulator[CORRECT_COUNT if correct else WRONG_COUNT] += 1
    accumulator[LAST_STEP] = step
    accumulator[STREAK] = max(accumulator[STREAK], 0) + 1 if correct else min(accumulator[STREAK], 0) - 1
    accumulator[RESIDUAL_SUM] += correct - p
    accumulator[VARIANCE_SUM] += p * (1 - p)
    accumulator[FAST_MEAN] += FAST_FACTORS[scope] * (correct - p - accumulator[FAST_MEAN])
    accumulator[SLOW_MEAN] += SLOW_FACTORS[scope] * (correct - p - accumulator[SLOW_MEAN])
    answer_count = accumulator[CORRECT_COUNT] + accumulator[WRONG_COUNT]
    accumulator[MEAN_LOGIT] += max(0.3, 1 / answer_count) * (logit - accumulator[MEAN_LOGIT])


@jit_function
def _process_row(
    accumulators: np.ndarray,
    indices: np.ndarray,
    step: int,
    is_retry: int,
    correct: int,
    logit: float,
    times: np.ndarray,
    tallies: np.ndarray,
) -> None:
    """Read `accumulators[indices]` into `tallies`, which has a row per scope, and add the answer to them."""
    p = 1 / (1 + math.exp(-logit))
    for position, index in enumerate(indices):
        scope = min(position, SKILL_SCOPE)
        weight = 1 / (len(indices) - SKILL_SCOPE) if scope == SKILL_SCOPE else 1.0
        _add_features(accumulators[index], step, times[0], weight, tallies[scope])
        if correct != QUERY and (INCLUDES_RETRIES[scope] or not is_retry):
            _update_accumulator(accumulators[index], scope, step, correct, p, logit)
            accumulators[index, LAST_TIME] = times[1]


@jit_kernel
def _scan_rows(
    accumulators: np.ndarray,
    indices: np.ndarray,
    steps: np.ndarray,
    skill_counts: np.ndarray,
    is_retry: np.ndarray,
    correct: np.ndarray,
    logits: np.ndarray,
    times: np.ndarray,
    tallies: np.ndarray,
) -> None:
    if indices.max() >= len(accumulators):
        raise IndexError("an index is outside `accumulators`")
    for row in range(len(steps)):
        row_indices = indices[row, : SKILL_SCOPE + skill_counts[row]]
        _process_row(
            accumulators, row_indices, steps[row], is_retry[row], correct[row], logits[row], times[row], tallies[row]
        )


@jit_kernel
def _scan_histories(
    keys_by_joint_skill: np.ndarray,
    key_count: int,
    starts: np.ndarray,
    joint_skill: np.ndarray,
    item: np.ndarray,
    skill_counts: np.ndarray,
    is_retry: np.ndarray,
    correct: np.ndarray,
    logits: np.ndarray,
    times: np.ndarray,
    tallies: np.ndarray,
) -> None:
    # All students share the accumulators. One is reset when a student other than its last owner first uses it.
    accumulators, owners = np.empty((key_count, ACCUMULATOR_SIZE)), np.full(key_count, -1)
    key_buffer = np.empty(keys_by_joint_skill.shape[1], np.int64)
    for student in range(len(starts) - 1):
        step = 0
        for row in range(starts[student], starts[student + 1]):
            keys = key_buffer[: SKILL_SCOPE + skill_counts[row]]
            for position in range(len(keys)):
                key = keys_by_joint_skill[joint_skill[row], position] + item[row] * (position == ITEM_SCOPE)
                keys[position] = key
                if owners[key] != student:
                    accumulators[key], owners[key] = 0, student
            _process_row(accumulators, keys, step, is_retry[row], correct[row], logits[row], times[row], tallies[row])
            step += correct[row] != QUERY
