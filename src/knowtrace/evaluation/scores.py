"""The metrics that a result file stores for one part of a split."""

from typing import Any

import numpy as np

from knowtrace.data.encoded import Dataset, Split
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import Predictions

EARLY_ANSWER_COUNT = 10
MAX_RARE_ANSWER_COUNT = 5  # a question is rare if it has at most this many training answers


def compute_scores(predictions: Predictions, dataset: Dataset, split: Split) -> dict[str, Any]:
    """Score `predictions`, whose rows index `dataset`. `split` tells which answers the model was trained on."""
    masks = compute_slice_masks(dataset, split.select_training_data(dataset))
    slices = {name: predictions.select(mask[predictions.rows]) for name, mask in masks.items()}
    answer_counts, expected_counts, correct_counts = metrics.compute_calibration_bins(predictions)
    items = dataset.question if dataset.catalogue.questions else dataset.joint_skill
    balanced_auc = metrics.compute_balanced_auc(predictions, items[predictions.rows])
    return {
        **summarise_auc(predictions),
        "balanced_auc": None if balanced_auc is None else round(balanced_auc, 6),
        "log_loss": round(metrics.compute_log_loss(predictions), 6),
        "ece": round(metrics.compute_calibration_error(predictions), 6),
        "accuracy": round(metrics.compute_accuracy(predictions), 6),
        "calibration": {
            "answers": answer_counts.astype(int).tolist(),
            "expected": expected_counts.round(1).tolist(),
            "right": correct_counts.astype(int).tolist(),
        },
        "slices": {name: summarise_auc(subset) for name, subset in slices.items() if metrics.has_both_classes(subset)},
        "auc_replicates": np.round(metrics.bootstrap_auc(predictions, dataset), 5).tolist(),
    }


def summarise_auc(predictions: Predictions) -> dict[str, Any]:
    return {"answers": len(predictions.rows), "auc": round(metrics.compute_auc(predictions), 6)}


def compute_slice_masks(dataset: Dataset, training: Dataset) -> dict[str, np.ndarray]:
    """For each slice, a mask over the rows of `dataset`. `training` holds the answers that the model was trained on."""
    steps = dataset.steps
    masks = {"first_ten": steps < EARLY_ANSWER_COUNT, "first_encounters": _find_first_encounters(dataset)}
    if question_count := dataset.catalogue.questions:
        training_counts = np.bincount(training.question, minlength=question_count)[dataset.question]
        masks["unseen_questions"] = training_counts == 0
        masks["rare_questions"] = training_counts <= MAX_RARE_ANSWER_COUNT
        masks["first_attempts"] = (steps == 0) | (dataset.question != np.roll(dataset.question, 1))
    return masks


def _find_first_encounters(dataset: Dataset) -> np.ndarray:
    """A mask of the rows with at least one skill that occurs in none of the student's earlier rows."""
    skill_count, skills = dataset.catalogue.skills, dataset.catalogue.members[dataset.joint_skill]
    rows, slots = np.nonzero(skills < skill_count)
    _, first_indices = np.unique(
        dataset.get_student_indices(rows) * skill_count + skills[rows, slots], return_index=True
    )
    return np.bincount(rows[first_indices], minlength=len(skills)) > 0
