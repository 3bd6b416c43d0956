from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from support import CATALOGUE, build_model, make_random_dataset, make_split, train_and_predict

from knowtrace.data.encoded import Catalogue, Dataset, Split
from knowtrace.evaluation import metrics
from knowtrace.models.tally.blend import fit_weights
from knowtrace.models.tally.difficulty import Difficulty
from knowtrace.models.tally.trees import Trees


def test_the_stored_trees_predict_as_scikit_learns(monkeypatch):
    boosters, fit = [], HistGradientBoostingClassifier.fit
    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", lambda *arguments: boosters.append(fit(*arguments)))
    random, trees = np.random.default_rng(0), Trees(20)
    x = random.normal(size=(5001, 6)).round(1).astype(np.float32)
    trees.fit(x, (x[:, 0] * x[:, 1] + random.normal(size=5001) > 0).astype(int), learning_rate=0.3, seed=0)
    assert trees(x).std() > 0.3
    np.testing.assert_allclose(trees(x), boosters[0].decision_function(x), atol=1e-6)


def test_a_training_answer_reaches_none_of_its_own_students_features_until_the_next_step():
    dataset, row = make_random_dataset([20] * 30), 47
    features = []
    for variant in (dataset, replace(dataset, correct=dataset.correct ^ (np.arange(600) == row))):
        model = build_model("tally", trees=0, standardise=False)
        model.prepare(variant)
        features.append(model.training_features)
    is_changed = (features[0] != features[1]).any(1)
    assert not is_changed[40 : row + 1].any()
    assert is_changed[row + 1]
    assert is_changed[60:80].any()  # the out-of-fold difficulties of other students depend on it


def test_difficulty_is_corrected_for_student_ability():
    """Questions 0 and 6 are alike, but only strong students get the first and only weak ones the second."""
    random, is_strong = np.random.default_rng(0), np.repeat(np.arange(400) % 2 == 0, 30)
    question = np.where(np.arange(12_000) % 30 == 15, np.where(is_strong, 0, 6), random.choice([1, 2, 3], 12_000))
    correct = (random.random(12_000) < np.where(is_strong, 0.8, 0.3)).astype(int)
    dataset = Dataset(
        catalogue=CATALOGUE, starts=30 * np.arange(401), question=question, joint_skill=question % 6, correct=correct
    )
    raw, corrected = (
        Difficulty.fit(dataset, correct_for_ability).item_effect[:, :2].mean(1) for correct_for_ability in (False, True)
    )
    assert raw[0] - raw[6] > 1.5
    assert abs(corrected[0] - corrected[6]) < 0.5 * (raw[0] - raw[6])


def test_coin_flips_on_questions_seen_twice_give_no_confidence(tmp_path):
    random, question_count = np.random.default_rng(0), 3000
    question = random.permutation(np.arange(2 * question_count) // 2)
    catalogue = Catalogue(
        question_count, 1, np.zeros((1, 1), int), np.stack([np.arange(question_count), 0 * question[::2]], 1)
    )
    dataset = Dataset(
        catalogue=catalogue,
        starts=50 * np.arange(121),
        question=question,
        joint_skill=0 * question,
        correct=random.integers(2, size=len(question)),
    )
    _, predictions = train_and_predict(build_model("tally", catalogue, trees=50), dataset, make_split(120), tmp_path)
    assert metrics.compute_log_loss(predictions) == pytest.approx(np.log(2), abs=0.02)


@pytest.mark.parametrize("student_count", [1, 3])
@pytest.mark.parametrize("all_correct", [False, True])
def test_trains_on_very_few_students(student_count, all_correct, tmp_path):
    dataset = make_random_dataset([12] * 5)
    dataset.correct[:36] |= all_correct
    split = Split(np.arange(student_count), np.array([3]), np.array([4]))
    _, predictions = train_and_predict(build_model("tally", max_epochs=1), dataset, split, tmp_path)
    assert torch.tensor(predictions.logits).isfinite().all()
    assert not all_correct or predictions.logits.mean() > 0.5


@pytest.mark.parametrize(("answer_count", "expected"), [(100_000, [0.25, 0.7]), (10, [0.6, 0.4])])
def test_the_blend_follows_many_answers_and_stays_at_its_prior_on_few(answer_count, expected):
    random = np.random.default_rng(0)
    logits = random.normal(size=(answer_count, 2))
    correct = (random.logistic(size=answer_count) < logits @ [0.25, 0.7]).astype(int)
    assert fit_weights(logits, correct, np.array([0.6, 0.4])) == pytest.approx(expected, abs=0.03)


def test_the_blend_is_fitted_on_the_validation_students_and_on_no_test_answer(simulated, tmp_path):
    (dataset, split), blends = simulated, {}
    for flipped in ("none", "test", "valid"):
        rows = np.isin(dataset.get_student_indices(np.arange(len(dataset.correct))), vars(split).get(flipped, []))
        model = build_model("tally", dataset.catalogue, trees=10, max_epochs=1)
        (tmp_path / flipped).mkdir()
        train_and_predict(model, replace(dataset, correct=dataset.correct ^ rows), split, tmp_path / flipped)
        blends[flipped] = model.blend.tolist()
    assert blends["none"] == blends["test"] != blends["valid"]
