import numpy as np
import pytest
import torch
from support import build_model, make_batch, make_random_dataset

from knowtrace.models.bkt.expectation import fit_skills


def test_the_fit_is_a_local_maximum_of_the_filters_likelihood(simulated):
    dataset = simulated[0]
    model, batch = build_model("bkt", dataset.catalogue, cap=1.0, smoothing=1e-6), make_batch(dataset)
    model.prepare(dataset)
    fitted_loss, offsets = next(model.losses(batch)), model.filter.offsets.clone()
    torch.manual_seed(0)
    for shift in torch.randn(10, *offsets.shape):
        model.filter.offsets.copy_(offsets + 0.1 * shift)
        assert next(model.losses(batch)) > fitted_loss


@pytest.mark.parametrize("cap", [0.3, 1.0])
def test_guess_and_slip_keep_their_bounds_where_answers_get_worse(cap):
    dataset = make_random_dataset([40] * 50)
    dataset.correct[:] = dataset.steps < 20
    *_, guess, slip = fit_skills(dataset, cap, 0.5).T
    assert (np.maximum(guess, slip) < cap).all()
    assert (guess + slip < 1).all()


def test_a_skill_without_answers_gets_the_pooled_fit():
    dataset = make_random_dataset([40] * 50)
    dataset.joint_skill[:] = 0
    parameters = fit_skills(dataset, 0.5, 0.5)
    np.testing.assert_allclose(parameters[1], parameters[5])
    prior, _, guess, slip = parameters[1]
    assert prior * (1 - slip) + (1 - prior) * guess == pytest.approx(0.5, abs=0.1)  # coin flips
