"""Properties that are specific to one model or layer."""

from operator import itemgetter

import numpy as np
import pytest
import torch
from support import (
    CATALOGUE,
    build_model,
    make_batch,
    make_random_dataset,
    make_split,
    perturb_weights,
    train_and_predict,
)

from knowtrace.data.encoded import Dataset
from knowtrace.models.layers.dense import Dropout
from knowtrace.models.layers.tables import apply_per_answer


def test_bkt_recovers_known_parameters(tmp_path):
    true_parameters = np.array([[0.2, 0.15, 0.25, 0.1], [0.6, 0.3, 0.1, 0.2]])
    random, student_count, length = np.random.default_rng(0), 8000, 16
    skill, all_students = random.integers(2, size=(student_count, length)), np.arange(student_count)
    is_mastered, correct = (
        random.random((student_count, 2)) < true_parameters[:, 0],
        np.zeros((student_count, length), dtype=int),
    )
    for t in range(length):
        step_skills = skill[:, t]
        correct[:, t] = random.random(student_count) < np.where(
            is_mastered[all_students, step_skills], 1 - true_parameters[step_skills, 3], true_parameters[step_skills, 2]
        )
        is_mastered[all_students, step_skills] |= random.random(student_count) < true_parameters[step_skills, 1]
    dataset = Dataset(
        catalogue=CATALOGUE,
        starts=np.arange(student_count + 1) * length,
        question=skill.ravel(),
        joint_skill=skill.ravel(),
        correct=correct.ravel(),
    )
    model = build_model("bkt", cap=0.5)
    train_and_predict(model, dataset, make_split(student_count), tmp_path)
    estimates = (model.filter.pooled + model.filter.offsets[:2]).sigmoid() * torch.tensor([1, 1, 0.5, 0.5])
    np.testing.assert_allclose(estimates.detach(), true_parameters, atol=0.05)
    torch.testing.assert_close(model.filter.offsets[2], model.filter.offsets[5])  # unseen skills get the pooled fit


def test_bkt_logits_never_decrease_after_a_correct_answer():
    batch = make_batch(make_random_dataset([3000]))
    all_correct = batch._replace(skill=0 * batch.skill, correct=torch.ones_like(batch.correct))
    logits = perturb_weights(build_model("bkt"))(all_correct)[0]
    assert logits.isfinite().all()
    assert (logits.diff() >= -1e-6).all()
    assert logits[-1] > logits[0]


def test_kqn_odds_ratio_identity():
    """(log OR)² = 2 (k·Δ)² d_cos, for one state k and the unit vector Δ difference two skills."""
    model, batch = perturb_weights(build_model("kqn")), make_batch(make_random_dataset([8]))
    k, vectors = model.compute_knowledge_states(batch)[0, -2], model.compute_skill_vectors()
    p = [model(batch._replace(skill=batch.skill.index_fill(1, torch.tensor(7), s)))[0, -1].sigmoid() for s in range(6)]
    for i, j in torch.combinations(torch.arange(6)):
        log_odds_ratio, difference = torch.log(p[i] / (1 - p[i]) / (p[j] / (1 - p[j]))), vectors[i] - vectors[j]
        expected = 2 * (k @ difference / difference.norm()) ** 2 * (1 - vectors[i] @ vectors[j])
        torch.testing.assert_close(log_odds_ratio**2, expected, rtol=1e-3, atol=1e-5)
        assert log_odds_ratio.abs() <= k.norm() * difference.norm()


def test_kqn_counts_its_zero_vectors():
    model = build_model("kqn")
    assert model.diagnostics() == {"zero_skill_vectors": 0}
    torch.nn.init.constant_(model.skill_output.bias, -100)
    assert model.diagnostics() == {"zero_skill_vectors": CATALOGUE.joint_skills}


def test_epsilon_means_the_same_in_any_batch_as_in_a_chunk_padded_to_500():
    model, batch = perturb_weights(build_model("atkt", epsilon=12)), make_batch(make_random_dataset([40, 7, 25]))

    def compute_perturbation(batch):
        e = apply_per_answer(model.embed_answers(batch))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            model.compute_logits(model.input_weights(e), batch)[batch.scored], batch.correct[batch.scored].float()
        )
        return model.compute_perturbation(torch.autograd.grad(loss, e)[0])

    batched = compute_perturbation(batch)
    torch.testing.assert_close(batched.norm(dim=(1, 2)), torch.full((3,), 12.0))
    assert not batched[~batch.real].any()
    for row in range(3):
        alone = compute_perturbation(batch.map(itemgetter(slice(row, row + 1))).pad_to_width(500))
        torch.testing.assert_close(alone[0, :40], batched[row], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("rate", [0.05, 0.4])
def test_dropout_drops_at_its_rate_and_preserves_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(50_001, 4)
    dropped = Dropout(rate)(ones)
    np.testing.assert_allclose((dropped == 0).float().mean(0), rate, atol=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(Dropout(rate).eval()(ones), ones)


def test_epsilon_does_not_change_the_settings_when_beta_is_zero():
    assert build_model("atkt", beta=0, epsilon=1).settings == build_model("atkt", beta=0, epsilon=5).settings
    assert build_model("atkt", beta=1, epsilon=1).settings != build_model("atkt", beta=1, epsilon=5).settings
