"""`tally`'s pattern statistics: how the training students answered in situations like that of each step.

A pattern is a tuple of values that are known before the answer, such as the item and the previous item. Each is
stored under a 63-bit hash, so that all types of pattern share one sorted table.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Dataset
from knowtrace.kernels.bridge import jit_function, jit_kernel

# A student's cursor is a float64 row. Items and skills are stored as id + 1, so that a new student's row is all zeros.
CURSOR_SIZE = 13
STEP, LAST_ITEM, SECOND_LAST_ITEM, LAST_OTHER_ITEM, LAST_SKILL, LAST_ANSWERS, ITEM_RUN, SKILL_RUN = range(8)
LAST_RESIDUAL, SECOND_LAST_RESIDUAL, LAST_LOGIT, RESIDUAL_SUM, VARIANCE_SUM = range(8, CURSOR_SIZE)
RECENT_FEATURE_COUNT = 5

PATTERN_COUNT = 12
ORDER_FREE_PATTERN_COUNT = 2  # the first patterns do not depend on the order of the items
ITEM_PATTERN, PAIR_PATTERN = 0, 2
STATISTIC_COUNT = 3
EFFECT, LOG_COUNT, ABILITY = range(STATISTIC_COUNT)
# Statistics that are also averaged over a student's earlier answers: pattern, statistic and smoothing factor.
AVERAGES = (
    (ITEM_PATTERN, ABILITY, 0.02),
    (PAIR_PATTERN, ABILITY, 0.02),
    (ITEM_PATTERN, LOG_COUNT, 0.2),
    (PAIR_PATTERN, LOG_COUNT, 0.2),
)
AVERAGE_COUNT = len(AVERAGES)
AVERAGE_STATE_SIZE = AVERAGE_COUNT + 1  # the last entry is the answer count
PATTERN_FEATURE_COUNT = RECENT_FEATURE_COUNT + PATTERN_COUNT * STATISTIC_COUNT + AVERAGE_COUNT

MAX_RETRY_COUNT = 5
ABILITY_BOUND = 0.3  # in logits; it separates weak, average and strong students
ABILITY_PRIOR_PRECISION, EFFECT_PRIOR_PRECISION, PSEUDO_ANSWERS = 2, 4, 4
MAX_TABLE_SIZE = 2**21  # 40 MB
UNSEEN_KEY = -1
# In training, this share of the answers loses this share of its order-dependent patterns.
DROPOUT_ROW_RATE, DROPOUT_PATTERN_RATE = 0.04, 0.75


class PatternTable(NamedTuple):
    keys: np.ndarray  # [patterns], sorted
    statistics: np.ndarray  # [patterns, STATISTIC_COUNT]

    @classmethod
    def make_empty(cls) -> "PatternTable":
        return cls(np.zeros(0, np.int64), np.zeros((0, STATISTIC_COUNT), np.float32))

    @classmethod
    def fit(cls, dataset: Dataset, item: np.ndarray, logits: np.ndarray) -> "PatternTable":
        """`item` and `logits`, an average student's, have one entry per row of `dataset`."""
        student, correct = np.repeat(np.arange(len(dataset.lengths)), dataset.lengths), dataset.correct
        cursors = np.zeros((len(dataset.lengths), CURSOR_SIZE))
        keys, _ = scan_cursors(cursors, student, item, dataset.joint_skill, correct, logits)

        def sum_other_answers(values: np.ndarray) -> np.ndarray:
            return np.asarray(np.bincount(student, values)[student] - values)

        p = expit(logits)
        ability = sum_other_answers(correct - p) / (sum_other_answers(p * (1 - p)) + ABILITY_PRIOR_PRECISION)
        p = expit(logits + ability)
        residual, variance, ability = correct - p, p * (1 - p), ability - ability.sum() / max(1, len(ability))
        tables = []
        for pattern_keys in keys.T:
            unique_keys, indices, counts = np.unique(pattern_keys, return_inverse=True, return_counts=True)
            effects = np.bincount(indices, residual) / (np.bincount(indices, variance) + EFFECT_PRIOR_PRECISION)
            abilities = np.bincount(indices, ability) / (counts + PSEUDO_ANSWERS)
            tables.append((unique_keys, np.stack([effects, np.log1p(counts), abilities], 1, dtype=np.float32)))
        all_keys, statistics = map(np.concatenate, zip(*tables, strict=True))
        order = np.argsort(all_keys, kind="stable")
        return cls(all_keys[order], statistics[order])

    def find_size_threshold(self) -> float:
        """The lowest threshold at which `select_common` leaves at most `MAX_TABLE_SIZE` patterns."""
        if len(self.keys) <= MAX_TABLE_SIZE:
            return 0.0
        return float(np.partition(self.statistics[:, LOG_COUNT], -MAX_TABLE_SIZE - 1)[-MAX_TABLE_SIZE - 1])

    def select_common(self, threshold: float) -> "PatternTable":
        """The patterns whose log count exceeds `threshold`."""
        is_common = self.statistics[:, LOG_COUNT] > threshold
        return PatternTable(self.keys[is_common], self.statistics[is_common])

    def look_up(self, averages: np.ndarray, student: np.ndarray, keys: np.ndarray, correct: np.ndarray) -> np.ndarray:
        """The statistics of `keys` [N, PATTERN_COUNT], which are 0 for an unseen one, and then their averages.

        Each row that is not a `QUERY` updates its student's row of `averages` [students, AVERAGE_STATE_SIZE].
        """
        return np.asarray(_look_up(*self, averages, student, keys, np.ascontiguousarray(correct)))


def apply_pattern_dropout(keys: np.ndarray, random: np.random.Generator) -> None:
    """In place. `mastery` and recommendations ask for items out of order, which a fixed curriculum never trains."""
    rows = np.flatnonzero(random.random(len(keys)) < DROPOUT_ROW_RATE)
    is_dropped = random.random((len(rows), PATTERN_COUNT)) < DROPOUT_PATTERN_RATE
    is_dropped[:, :ORDER_FREE_PATTERN_COUNT] = False
    keys[rows] = np.where(is_dropped, UNSEEN_KEY, keys[rows])


def scan_cursors(cursors: np.ndarray, student: np.ndarray, *columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's keys [N, PATTERN_COUNT] and features [N, RECENT_FEATURE_COUNT], from its student's cursor.

    `columns` are the item, joint skill, answer and logit. Each row that is not a `QUERY` advances the cursor.
    """
    keys, features = _scan_cursors(cursors, student, *map(np.ascontiguousarray, columns))
    return keys, features


@jit_function
def _hash_pattern(index: int, values: tuple[int, int, int]) -> int:
    digest = np.uint64(index + 1)
    for value in values:
        digest = (digest * np.uint64(0x9E3779B97F4A7C15) + np.uint64(value)) * np.uint64(0xC2B2AE3D27D4EB4F)
        digest ^= digest >> np.uint64(29)
    return int(digest >> np.uint64(1))


@jit_kernel
def _scan_cursors(
    cursors: np.ndarray,
    students: np.ndarray,
    items: np.ndarray,
    joint_skills: np.ndarray,
    correct: np.ndarray,
    logits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    keys = np.empty((len(items), PATTERN_COUNT), np.int64)
    features = np.empty((len(items), RECENT_FEATURE_COUNT), np.float32)
    for row in range(len(items)):
        cursor, item, skill = cursors[students[row]], items[row] + 1, joint_skills[row] + 1
        last_item, last_skill, answers = int(cursor[LAST_ITEM]), int(cursor[LAST_SKILL]), int(cursor[LAST_ANSWERS])
        retry_count, skill_run = int(cursor[ITEM_RUN]) * (item == last_item), cursor[SKILL_RUN] * (skill == last_skill)
        other_item = int(cursor[LAST_OTHER_ITEM]) if retry_count else last_item
        ability = cursor[RESIDUAL_SUM] / (cursor[VARIANCE_SUM] + ABILITY_PRIOR_PRECISION)
        patterns = (
            (item, 0, 0),
            (item, int(ability > -ABILITY_BOUND) + int(ability > ABILITY_BOUND), 0),
            (item, last_item, 0),
            (item, last_item, answers % 2),
            (item, last_item, int(cursor[SECOND_LAST_ITEM])),
            (item, other_item, 0),
            (item, min(retry_count, MAX_RETRY_COUNT), 0),
            (item, answers, 0),
            (item, int(math.log2(1.5 + skill_run)), 0),
            (item, int(math.log2(1.5 + cursor[STEP])), 0),
            (skill, last_skill, answers % 2),
            (last_item, int(skill == last_skill), answers % 2),
        )
        for index in range(PATTERN_COUNT):
            keys[row, index] = _hash_pattern(index, patterns[index])
        features[row, :3] = cursor[LAST_RESIDUAL : LAST_LOGIT + 1]
        features[row, 3], features[row, 4] = math.log1p(retry_count), math.log1p(skill_run)
        if correct[row] != QUERY:
            p = 1 / (1 + math.exp(-logits[row]))
            cursor[LAST_ITEM], cursor[SECOND_LAST_ITEM], cursor[LAST_OTHER_ITEM] = item, last_item, other_item
            cursor[LAST_SKILL], cursor[LAST_ANSWERS] = skill, (2 * answers + correct[row]) % 8
            cursor[ITEM_RUN], cursor[SKILL_RUN], cursor[LAST_LOGIT] = retry_count + 1, skill_run + 1, logits[row]
            cursor[LAST_RESIDUAL], cursor[SECOND_LAST_RESIDUAL] = correct[row] - p, cursor[LAST_RESIDUAL]
            cursor[RESIDUAL_SUM] += correct[row] - p
            cursor[VARIANCE_SUM] += p * (1 - p)
            cursor[STEP] += 1
    return keys, features


@jit_kernel
def _look_up(
    table_keys: np.ndarray,
    statistics: np.ndarray,
    averages: np.ndarray,
    students: np.ndarray,
    keys: np.ndarray,
    correct: np.ndarray,
) -> np.ndarray:
    if statistics.shape != (len(table_keys), STATISTIC_COUNT):
        raise IndexError("the pattern table's keys and statistics differ in shape")
    features = np.zeros((len(keys), PATTERN_COUNT * STATISTIC_COUNT + AVERAGE_COUNT), np.float32)
    for row in range(len(keys)):
        for pattern in range(PATTERN_COUNT):
            index = np.searchsorted(table_keys, keys[row, pattern])
            if index < len(table_keys) and table_keys[index] == keys[row, pattern]:
                for statistic in range(STATISTIC_COUNT):
                    features[row, pattern * STATISTIC_COUNT + statistic] = statistics[index, statistic]
        state, is_answer = averages[students[row]], correct[row] != QUERY
        state[AVERAGE_COUNT] += is_answer
        for index, (pattern, statistic, factor) in enumerate(AVERAGES):
            features[row, PATTERN_COUNT * STATISTIC_COUNT + index] = state[index]
            if is_answer:
                value = features[row, pattern * STATISTIC_COUNT + statistic]
                state[index] += max(factor, 1 / (state[AVERAGE_COUNT] + 1)) * (value - state[index])
    return features
