"""The minimum of the penalised logistic loss, by Newton's method."""

from functools import partial

import numpy as np

from simgen.table import Array

_MOST_STEPS = 200
# On the fall in loss that the last step promises; what is left after it is about the square.
_CONVERGED, _ROUGH = 1e-7, 1e-2
_THINNING = 32
_LEAST_PENALTY_TO_SAMPLE = 1e-3
_HARDLY_MATTERS = -7.0  # Log odds.
_MOST_LOG_ODDS = 300.0  # So that the odds stay finite.


def newton_logistic(design: Array, positive: Array, weight: float, penalty: float) -> Array:
    """Find the theta that minimises sum(w x logistic loss) + penalty x sum(theta^2) / 2.

    `design` has axes (term, row), and its first term, the constant, is not penalised. w is `weight`
    for a positive row, and otherwise 1. For speed, the fit starts on one stable row in 32, then
    adds those near the boundary, and ends on all rows; the loss is convex, so the result is the
    same.
    """
    ridge, weights = np.full(len(design), float(penalty)), np.where(positive, weight, 1.0)
    theta, stable = np.zeros(len(design)), np.count_nonzero(~positive)
    ridge[0], theta[0] = 0, np.log(weight * (len(positive) - stable) / stable)
    # Without a penalty a sample may be separable where the whole is not, and lead far astray.
    if penalty > _LEAST_PENALTY_TO_SAMPLE and stable > 100 * _THINNING:
        sample = np.zeros(len(positive), bool)
        sample[np.flatnonzero(~positive)[::_THINNING]] = True
        for second in (False, True):
            whole = positive | (theta @ design > _HARDLY_MATTERS) if second else positive
            rows = np.flatnonzero(whole | sample)
            counted = weights[rows] * np.where(whole[rows], 1, _THINNING)
            theta = _descend(design.take(rows, 1), positive[rows], counted, ridge, theta, _ROUGH)
    return _descend(design, positive, weights, ridge, theta, _CONVERGED)


def _descend(
    design: Array, positive: Array, weights: Array, ridge: Array, theta: Array, tolerance: float
) -> Array:
    """Take Newton steps from `theta`, halving any that overshoots."""
    at = partial(_derivatives, design * np.where(positive, -1.0, 1.0), weights, ridge)
    loss, gradient, hessian = at(theta)
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < tolerance * (1 + loss):
            return theta - step
        while (trial := at(theta - step))[0] > loss:
            step /= 2
        theta, (loss, gradient, hessian) = theta - step, trial
    return theta


def _derivatives(signed: Array, weights: Array, ridge: Array, theta: Array) -> tuple[Array, ...]:
    """Give the loss, sum(w ln(1 + e^z)) + sum(ridge theta^2) / 2, and its gradient and Hessian.

    The terms are `signed` so that z = theta . terms is the log odds of a row's wrong class.
    """
    z = theta @ signed
    odds = np.exp(capped := np.minimum(z, _MOST_LOG_ODDS))
    right = 1 / (1 + odds)
    slope = weights * odds * right
    loss = weights @ (z - capped - np.log(right)) + ridge @ theta**2 / 2
    hessian = (signed * (slope * right)) @ signed.T
    # A little damping lets terms that repeat one another be solved for without a penalty.
    damping = 1e-12 * hessian.diagonal() + 1e-30
    return loss, signed @ slope + ridge * theta, hessian + np.diag(ridge + damping)
