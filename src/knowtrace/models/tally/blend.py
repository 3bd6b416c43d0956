"""The weights of several predictors' logits in their sum."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

PRIOR_STD = 0.1  # regularises the weights where the validation set is small


def fit_weights(logits: np.ndarray, correct: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Logistic regression on `logits` [answers, predictors], with a Gaussian prior of mean `prior` [predictors].

    It has no intercept, which would only fit the sampling noise of the validation students' ability.
    """
    margins = logits.astype(np.float64) * (2 * correct[:, None] - 1)

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin, offset = (margins * weights).sum(1), (weights - prior) / PRIOR_STD
        gradient = offset / PRIOR_STD - (margins * expit(-margin)[:, None]).sum(0)
        return np.logaddexp(0, -margin).sum() + offset @ offset / 2, gradient

    return minimize(compute_loss_and_gradient, prior, jac=True, bounds=[(0, None)] * len(prior)).x
