"""`tally`'s estimate of each question's difficulty, from the training students' answers."""

from typing import NamedTuple

import numpy as np

from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.kernels.bridge import jit_kernel

CONTEXT_COUNT = 4  # the previous answer was wrong or correct, and to another item or to this one
FIRST_CONTEXT = 1  # a first answer is treated as following a correct answer to another item
STATISTIC_COUNT = 8
DESCRIPTOR_COUNT = 5 + STATISTIC_COUNT
SWEEP_COUNT = 4
# The variance of each effect's prior, in squared logits.
CONTEXT_VARIANCE = 4.0
STUDENT_VARIANCE, STUDENT_SKILL_VARIANCE = 0.5, 0.3
SKILL_VARIANCE, SKILL_CONTEXT_VARIANCE = 0.5, 0.1
ITEM_VARIANCE, ITEM_CONTEXT_VARIANCE = 0.5, 0.15
PSEUDO_ANSWERS = 4
NEIGHBOUR_RADIUS = 4  # steps to either side


class Difficulty(NamedTuple):
    """Effects on the logit, and item statistics. An item is a question, or a joint skill without question ids."""

    skill_effect: np.ndarray  # [joint skills, CONTEXT_COUNT]
    item_effect: np.ndarray  # [items, CONTEXT_COUNT]
    item_facts: np.ndarray  # [items, STATISTIC_COUNT]

    @classmethod
    def make_zeros(cls, catalogue: Catalogue) -> "Difficulty":
        item_count = catalogue.questions or catalogue.joint_skills
        shapes = (catalogue.joint_skills, CONTEXT_COUNT), (item_count, CONTEXT_COUNT), (item_count, STATISTIC_COUNT)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    @classmethod
    def fit(cls, dataset: Dataset, correct_for_ability: bool) -> "Difficulty":
        """Fit a logistic model with Gaussian priors. `correct_for_ability` adds student effects, which are not kept."""
        difficulty, skill = cls.make_zeros(dataset.catalogue), dataset.joint_skill
        item, context = compute_items_and_contexts(dataset)
        student = np.repeat(np.arange(len(dataset.lengths)), dataset.lengths)
        student_skill = np.unique(student * dataset.catalogue.joint_skills + skill, return_inverse=True)[1]
        skill_count, item_count = len(difficulty.skill_effect), len(difficulty.item_effect)
        groups = [
            (context, CONTEXT_COUNT, CONTEXT_VARIANCE),
            (skill, skill_count, SKILL_VARIANCE),
            (skill * CONTEXT_COUNT + context, skill_count * CONTEXT_COUNT, SKILL_CONTEXT_VARIANCE),
            *[(student, len(dataset.lengths), STUDENT_VARIANCE), (student_skill, len(skill), STUDENT_SKILL_VARIANCE)]
            * correct_for_ability,
            (item, item_count, ITEM_VARIANCE),
            (item * CONTEXT_COUNT + context, item_count * CONTEXT_COUNT, ITEM_CONTEXT_VARIANCE),
        ]
        effects = _fit_effects(dataset.correct, groups)
        context_effect, skill_effect, skill_in_context, *_, item_effect, item_in_context = effects
        difficulty.skill_effect[:] = (
            context_effect + skill_effect[:, None] + skill_in_context.reshape(-1, CONTEXT_COUNT)
        )
        difficulty.item_effect[:] = item_effect[:, None] + item_in_context.reshape(-1, CONTEXT_COUNT)

        counts = np.bincount(item, minlength=item_count)
        skill_rate = np.bincount(skill, dataset.correct, skill_count) / np.maximum(
            1, np.bincount(skill, minlength=skill_count)
        )
        log_practice_count = np.log1p(_count_earlier_occurrences(student_skill))
        per_answer_values = dataset.correct - skill_rate[skill], context % 2, context // 2, log_practice_count
        means = [
            np.bincount(item, x - x.sum() / max(1, len(x)), item_count) / (counts + PSEUDO_ANSWERS)
            for x in per_answer_values
        ]
        difficulty.item_facts[:] = np.stack(
            [
                np.log1p(counts) / 3,
                4 * means[0],
                3 * means[1],
                3 * means[2],
                means[3],
                *_compute_neighbour_statistics(dataset, item, item_effect),
            ],
            1,
        )
        return difficulty

    def compute_descriptors(self, joint_skill: np.ndarray, item: np.ndarray, context: np.ndarray) -> np.ndarray:
        """[N, DESCRIPTOR_COUNT] for N answers. The first column is the logit of an average student's P(correct)."""
        descriptors = np.empty((len(item), DESCRIPTOR_COUNT), np.float32)
        _fill_descriptors(*self, *map(np.ascontiguousarray, (joint_skill, item, context)), descriptors)
        return descriptors


@jit_kernel
def _fill_descriptors(
    skill_effects: np.ndarray,
    item_effects: np.ndarray,
    item_statistics: np.ndarray,
    joint_skills: np.ndarray,
    items: np.ndarray,
    contexts: np.ndarray,
    descriptors: np.ndarray,
) -> None:
    for row in range(len(descriptors)):
        skill, item, context = joint_skills[row], items[row], contexts[row]
        if not (0 <= skill < len(skill_effects) and 0 <= item < len(item_effects) and 0 <= context < CONTEXT_COUNT):
            raise IndexError("a question, joint skill or context is out of range")
        skill_effect, item_effect = skill_effects[skill, context], item_effects[item, context]
        descriptors[row, 0], descriptors[row, 1] = skill_effect + item_effect, skill_effect
        descriptors[row, 2], descriptors[row, 3], descriptors[row, 4] = item_effect, context % 2, context // 2
        for column in range(STATISTIC_COUNT):
            descriptors[row, 5 + column] = item_statistics[item, column]


def compute_context(item: np.ndarray, previous_item: np.ndarray, previous_correct: np.ndarray) -> np.ndarray:
    return previous_correct + 2 * (item == previous_item)


def compute_items_and_contexts(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each row's context depends on its student's previous answer. `QUERY` rows are not answers."""
    item = dataset.question if dataset.catalogue.questions else dataset.joint_skill
    rows = np.arange(len(item))
    previous_rows = np.maximum.accumulate(np.where(dataset.correct != QUERY, rows, -1))[rows - 1]
    is_first = (rows == 0) | (previous_rows < rows - dataset.steps)
    context = compute_context(item, item[previous_rows], dataset.correct[previous_rows])
    return item, np.where(is_first, FIRST_CONTEXT, context)


def _compute_neighbour_statistics(dataset: Dataset, item: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
    """Per item: its neighbours' mean effect within 1 and `NEIGHBOUR_RADIUS` steps, and log answers per predecessor."""
    item_count, steps, skill = len(effects), dataset.steps, dataset.joint_skill
    totals, counts, neighbour_means = np.zeros(item_count), np.zeros(item_count), []
    for lag in range(1, NEIGHBOUR_RADIUS + 1):
        rows = np.flatnonzero((steps >= lag) & (item != np.roll(item, lag)) & (skill == np.roll(skill, lag)))
        for item_ids, neighbour_ids in ((item[rows], item[rows - lag]), (item[rows - lag], item[rows])):
            totals += np.bincount(item_ids, effects[neighbour_ids], item_count)
            counts += np.bincount(item_ids, minlength=item_count)
        if lag in (1, NEIGHBOUR_RADIUS):
            neighbour_means.append(4 * totals / (counts + PSEUDO_ANSWERS))
    rows = np.flatnonzero((steps > 0) & (item != np.roll(item, 1)))
    predecessor_counts = np.bincount(
        np.unique(item[rows] * item_count + item[rows - 1]) // item_count, minlength=item_count
    )
    return [*neighbour_means, np.log((1 + np.bincount(item[rows], minlength=item_count)) / (1 + predecessor_counts))]


def _fit_effects(correct: np.ndarray, groups: list[tuple[np.ndarray, int, float]]) -> list[np.ndarray]:
    """Backfitting by Newton steps. Each of `groups` is every answer's key, the key count and the prior variance."""
    effects, logits = [np.zeros(size) for _, size, _ in groups], np.zeros(len(correct))
    for _ in range(SWEEP_COUNT):
        for effect, (key, size, variance) in zip(effects, groups, strict=True):
            p = 1 / (1 + np.exp(-logits))
            gradient = np.bincount(key, correct - p, size) - effect / variance
            step = np.clip(gradient / (np.bincount(key, p * (1 - p), size) + 1 / variance), -2, 2)
            effect += step
            logits += step[key]
    return effects


def _count_earlier_occurrences(keys: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys))
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
