import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score
from support import CATALOGUE, make_random_dataset

from knowtrace.data.encoded import Dataset
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import Predictions
from knowtrace.evaluation.scores import compute_slice_masks


def make_predictions(correct, logits):
    return Predictions(np.arange(len(correct)), np.array(correct), np.array(logits, dtype=np.float32))


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-3, 3), st.integers(1, 5)), max_size=30))
def test_auc_and_log_loss_agree_with_scikit_learn_under_ties_and_weights(answers):
    correct, logits, weights = zip((0, 0, 1), (1, 0, 1), *answers, strict=True)
    predictions = make_predictions(correct, logits)
    weighted = metrics.compute_weighted_aucs(predictions, np.arange(len(weights)), [np.array([weights], float)])
    assert weighted == pytest.approx([roc_auc_score(correct, logits, sample_weight=weights)])
    assert metrics.compute_auc(predictions) == pytest.approx(roc_auc_score(correct, logits))
    assert metrics.compute_log_loss(predictions) == pytest.approx(log_loss(correct, predictions.probabilities))


def test_calibration_error():
    # Four answers at 0.5, of which three are right, and one at 0.9 that is wrong.
    predictions = make_predictions([1, 1, 1, 0, 0], [0, 0, 0, 0, np.log(9)])
    assert metrics.compute_calibration_error(predictions) == pytest.approx((4 * 0.25 + 0.9) / 5)


def test_replicates_resample_students_with_weights_that_models_share():
    random = np.random.default_rng(0)
    correct = random.integers(2, size=200)
    logits = correct + random.normal(size=200)
    original = metrics.bootstrap_auc(make_predictions(correct, logits), make_random_dataset([1] * 200))
    # Fifty copies of each student's answer add no information, and a monotonic change alters no rank.
    copied = metrics.bootstrap_auc(
        make_predictions(correct.repeat(50), 2 * logits.repeat(50)), make_random_dataset([50] * 200)
    )
    np.testing.assert_allclose(copied, original)
    assert np.std(original) == pytest.approx(0.034, abs=0.007)  # Hanley and McNeil's standard error


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(-3, 3)), max_size=30))
def test_balanced_auc_is_the_weighted_auc_of_the_questions_with_both_classes(answers):
    answers = [(0, 0, 0), (0, 1, 1), (7, 1, -3), *answers]
    questions, correct, logits = map(np.array, zip(*answers, strict=True))
    labels = [correct[questions == question] for question in questions]
    weights = [len(x) / (2 * (x == label).sum()) * np.ptp(x) for x, label in zip(labels, correct, strict=True)]
    actual = metrics.compute_balanced_auc(make_predictions(correct, logits), questions)
    assert actual == pytest.approx(roc_auc_score(correct, logits, sample_weight=weights))
    assert metrics.compute_balanced_auc(make_predictions(correct, questions), questions) == pytest.approx(0.5)


def test_balanced_auc_is_undefined_if_every_question_has_one_class():
    assert metrics.compute_balanced_auc(make_predictions([0, 1], [0, 1]), np.array([0, 1])) is None


def test_first_encounters_count_single_skills_and_rare_questions_count_training_answers():
    def make_dataset(starts, questions):
        questions = np.array(questions)
        columns = {"question": questions, "joint_skill": questions % 6, "correct": 0 * questions}
        return Dataset.from_columns(CATALOGUE, np.array(starts), columns)

    # Question 4 has skills 0 and 1, and questions 0 and 6 have skill 0.
    dataset, training = make_dataset([0, 4, 6], [0, 6, 4, 1, 1, 1]), make_dataset([0, 11], [0] * 6 + [1] * 5)
    masks = {name: mask.astype(int).tolist() for name, mask in compute_slice_masks(dataset, training).items()}
    assert masks["first_encounters"] == [1, 0, 1, 0, 1, 0]
    assert masks["rare_questions"] == [0, 1, 1, 1, 1, 1]
    assert masks["unseen_questions"] == [0, 1, 1, 0, 0, 0]
