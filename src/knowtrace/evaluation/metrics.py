"""Metrics pooled over a split's scored answers, and their bootstrap by student."""

from collections.abc import Iterable

import numpy as np

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset
from knowtrace.evaluation.evaluator import Predictions
from knowtrace.kernels.bridge import jit_kernel

CALIBRATION_BINS = 15
REPLICATE_COUNT = 400
REPLICATE_BLOCK_SIZE = 50  # which bounds the memory of their weights


def compute_auc(predictions: Predictions) -> float:
    one_group = np.zeros(len(predictions.logits), np.int64)
    return float(compute_weighted_aucs(predictions, one_group, [np.ones((1, 1))])[0])


def has_both_classes(predictions: Predictions) -> bool:
    return 0 < predictions.correct.sum() < len(predictions.correct)


def compute_balanced_auc(predictions: Predictions, items: np.ndarray) -> float | None:
    """The AUC with each item's correct and wrong answers weighted equally, so that difficulty alone scores 0.5.

    `items` has each prediction's question. Items with one class are left out, and None means that none remains.
    """
    groups = 2 * items + predictions.correct
    counts = np.bincount(groups, minlength=2 * (items.max() + 1)).reshape(-1, 2)
    weights = counts.all(1, keepdims=True) * counts.sum(1, keepdims=True) / (2 * np.maximum(counts, 1))
    return float(compute_weighted_aucs(predictions, groups, [weights.reshape(1, -1)])[0]) if weights.any() else None


def compute_weighted_aucs(predictions: Predictions, groups: np.ndarray, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """An AUC for each row of each block [weightings, groups] of weights. Answer i has the weight of groups[i]."""
    if not has_both_classes(predictions):
        raise KnowtraceError("AUC needs both correct and wrong answers, but the scored answers have only one class")
    order = np.argsort(predictions.logits)
    ranked = (
        predictions.logits[order].astype(np.float64),
        predictions.correct[order] == 1,
        groups[order].astype(np.int64),
    )
    return np.concatenate([_sum_ranked_pairs(*ranked, np.ascontiguousarray(block.T)) for block in blocks])


@jit_kernel
def _sum_ranked_pairs(logits: np.ndarray, correct: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of (correct, wrong) pairs in which the correct one has the higher logit. Ties count half."""
    count = weights.shape[1]
    wins, positives, negatives, tied = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros((2, count))
    for i in range(len(logits)):
        for k in range(count):
            tied[int(correct[i]), k] += weights[groups[i], k]
        if i + 1 == len(logits) or logits[i + 1] != logits[i]:
            for k in range(count):
                wins[k] += tied[1, k] * (negatives[k] + tied[0, k] / 2)
                negatives[k] += tied[0, k]
                positives[k] += tied[1, k]
                tied[0, k] = tied[1, k] = 0
    for k in range(count):
        wins[k] /= positives[k] * negatives[k]
    return wins


def compute_log_loss(predictions: Predictions) -> float:
    return float(np.logaddexp(0, (1 - 2.0 * predictions.correct) * predictions.logits).mean())


def compute_accuracy(predictions: Predictions) -> float:
    return float(((predictions.logits >= 0) == predictions.correct).mean())


def compute_calibration_bins(predictions: Predictions) -> np.ndarray:
    """[3, bins of equal width]: each bin's answer count, sum of probabilities and count of correct answers."""
    p = predictions.probabilities
    bins = np.minimum((p * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.stack([np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, p, predictions.correct)])


def compute_calibration_error(predictions: Predictions) -> float:
    answer_counts, expected_counts, correct_counts = compute_calibration_bins(predictions)
    return float(np.abs(expected_counts - correct_counts).sum() / answer_counts.sum())


def bootstrap_auc(predictions: Predictions, dataset: Dataset) -> list[float]:
    """The AUC under resampled students. All models of a dataset get the same weights, so replicates are paired.

    The weights are exponential (the Bayesian bootstrap): none is zero, so no replicate loses a class.
    """
    random, shape = np.random.default_rng(0), (REPLICATE_BLOCK_SIZE, len(dataset.lengths))
    blocks = (-np.log1p(-random.random(shape)) for _ in range(REPLICATE_COUNT // REPLICATE_BLOCK_SIZE))
    return compute_weighted_aucs(predictions, dataset.get_student_indices(predictions.rows), blocks).tolist()
