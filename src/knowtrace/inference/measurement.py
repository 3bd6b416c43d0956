"""The metrics that `fit` and `evaluate` report, for a model and for the baseline of average correctness."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.special import logit

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Dataset
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import Predictions
from knowtrace.inference.reading import PredictionLog
from knowtrace.inference.summary import Evaluation, Scores
from knowtrace.inference.vocabulary import Vocabulary

PSEUDO_ANSWER_COUNT = 5  # answers at the overall rate, which smooth each average of the baseline


def compute_score_table(
    name: str, predictions: Predictions, dataset: Dataset, vocabulary: Vocabulary
) -> dict[str, Scores]:
    """The scores of the model `name`, and those of the training answers' average on each question or skill set."""
    table = {name: _compute_scores(predictions, dataset)}
    if vocabulary.questions:
        label, counts, items = "question average", vocabulary.question_counts, dataset.question
    else:
        label, counts, items = "skill average", vocabulary.skill_set_counts, dataset.joint_skill
    if counts:
        overall_rate = (sum(counts.correct) + 1) / (sum(counts.answers) + 2)
        correct_counts = np.append(counts.correct, 0) + PSEUDO_ANSWER_COUNT * overall_rate  # the last is for OOV items
        rates = correct_counts / (np.append(counts.answers, 0) + PSEUDO_ANSWER_COUNT)
        logits = logit(rates).take(items[predictions.rows], mode="clip")
        table[label] = _compute_scores(Predictions(predictions.rows, predictions.correct, logits), dataset)
    return table


def _compute_scores(predictions: Predictions, dataset: Dataset) -> Scores:
    low, high = np.quantile(metrics.bootstrap_auc(predictions, dataset), [0.025, 0.975])
    return Scores(
        auc=metrics.compute_auc(predictions),
        auc_low=float(low),
        auc_high=float(high),
        log_loss=metrics.compute_log_loss(predictions),
        accuracy=metrics.compute_accuracy(predictions),
        ece=metrics.compute_calibration_error(predictions),
    )


def evaluate_model(
    name: str, compute_logits: Callable[[Dataset], np.ndarray], vocabulary: Vocabulary, log: PredictionLog
) -> Evaluation:
    """Score each answer of `log.logs` once. As in the protocol, a student's very first answer is not scored."""
    dataset, unseen_flags = vocabulary.encode(log.answers)
    targets = pl.concat(
        pl.DataFrame({"row": indices, "correct": part.answers["correct"].cast(pl.Int64)})
        for part, indices in zip(log.logs, log.answer_indices, strict=True)
    )
    rows, correct = targets.drop_nulls().unique("row", keep="last").sort("row").to_numpy(writable=True).T
    earlier_answer_counts = np.append(0, np.cumsum(dataset.correct != QUERY))
    is_scored = earlier_answer_counts[rows] > earlier_answer_counts[dataset.starts[dataset.get_student_indices(rows)]]
    rows, correct = rows[is_scored], correct[is_scored]
    if not 0 < correct.sum() < len(correct):
        raise KnowtraceError(
            f"{log.origin} has {correct.sum():,} correct and {(correct == 0).sum():,} wrong answers to score, and the "
            "metrics need both. A student's first answer is scored only if --history has an earlier one"
        )
    predictions = Predictions(rows, correct, compute_logits(dataset)[rows])
    unseen_question_count, unseen_skills_count = unseen_flags[rows].sum().row(0)
    return Evaluation(
        students=len(log.students),
        returning_students=log.returning_student_count,
        scored_answers=len(rows),
        share_correct=float(correct.mean()),
        unseen_question_answers=unseen_question_count,
        unseen_skills_answers=unseen_skills_count,
        scores=compute_score_table(name, predictions, dataset, vocabulary),
    )
