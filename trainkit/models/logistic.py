"""Penalised logistic regression (Rowlinson et al. 2019, section 4.1.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from simgen.table import Array
from trainkit.evaluation.metrics import choose_cut
from trainkit.models.base import Classifier
from trainkit.settings import PAPER_FEATURES, PREVALENCE

_MOST_STEPS = 200
# On the fall in loss that the last step promises; what is left after it is about the square.
_CONVERGED, _ROUGH = 1e-7, 1e-2
_THINNING = 32
_LEAST_PENALTY_TO_SAMPLE = 1e-3
_HARDLY_MATTERS = -7.0  # Log odds.
_MOST_LOG_ODDS = 300.0  # So that the odds stay finite.


@dataclass(eq=False, repr=False)
class PenalisedLogistic(Classifier):
    """Logistic regression, by default on log eta, log V, log maximum flux and the flux ratio.

    It minimises sum(w loss) + `penalty` / 2 x sum(theta^2), with the natural-log loss and the
    intercept unpenalised. The score is the log odds, less `cut_`.

    Parameters
    ----------
    penalty : float
        The paper's lambda.
    features : sequence of str
        The columns to learn from. With none, every column as it stands.
    logged : sequence of str
        The features that enter as base-10 logarithms. Fluxes are in Jy.
    precision, false_positive_rate : float, optional
        Cut where the training rows give this, and not at even odds.
    prevalence : float or None
        The share of variables to which the rows are weighted; None counts each once.

    Attributes
    ----------
    intercept_, coef_
        The terms of the log odds.
    cut_, reached_
        The log odds of the cut, and whether it gives `precision`.

    Examples
    --------
    >>> model = trainkit.PenalisedLogistic(features=["eta"], prevalence=None)
    >>> model.fit({"eta": [0.1, 1, 100, 1000]}, [0, 0, 1, 1]).predict({"eta": [9, 11]})
    array([0, 1])
    """

    stored: ClassVar = {"intercept_": 0, "coef_": 1, "cut_": 0, "reached_": 0}

    penalty: float = 0.1
    features: Sequence[str] = PAPER_FEATURES
    logged: Sequence[str] = ("eta", "v", "max_flux")
    precision: float | None = None
    prevalence: float | None = PREVALENCE
    false_positive_rate: float | None = None

    def predict_proba(self, X: Any) -> Array:
        """Give the probabilities of stable and of variable, at the stated prevalence."""
        variable = expit(self.decision_function(X) + self.cut_)
        return np.column_stack([1 - variable, variable])

    def describe(self) -> dict[str, Any]:
        """Give the intercept and the coefficient of each term."""
        terms = [f"log_{name}" if name in self.logged else name for name in self.features]
        return {
            "penalty": self.penalty,
            "intercept": self.intercept_,
            "coefficients": dict(zip(terms or range(len(self.coef_)), self.coef_, strict=True)),
            "cut_log_odds": self.cut_,
        }

    def _design(self, values: Array) -> Array:
        """Give the terms with axes (term, row); the first is the constant."""
        design = np.ones((values.shape[1] + 1, len(values)))
        design[1:] = values.T
        for column in self._columns(self.logged):
            design[column + 1] = np.log10(design[column + 1])
        return design

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        design = self._design(values)
        theta = newton_logistic(design, positive, weight, self.penalty)
        self.intercept_, self.coef_ = float(theta[0]), theta[1:]
        self.cut_, self.reached_ = 0.0, True
        if any(aims := (self.precision, self.false_positive_rate)):
            self.cut_, self.reached_ = choose_cut(theta @ design, positive, weight, *aims)

    def _score(self, values: Array) -> Array:
        return np.r_[self.intercept_ - self.cut_, self.coef_] @ self._design(values)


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
