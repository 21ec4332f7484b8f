"""Penalised logistic regression (Rowlinson et al. 2019, section 4.1.2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simgen.table import Array
from trainkit.evaluation.metrics import choose_cut, shortfall
from trainkit.models.base import Classifier
from trainkit.models.newton import newton_logistic
from trainkit.settings import PAPER_FEATURES, PREVALENCE


class PenalisedLogistic(Classifier):
    """Logistic regression, by default on log eta, log V, log maximum flux and the flux ratio.

    It minimises sum(w loss) + `penalty` / 2 x sum(theta^2), with the natural-log loss and the
    intercept unpenalised. The score is the log odds, less `cut_`.

    Parameters
    ----------
    penalty
        The paper's lambda.
    logged
        The features that enter as base-10 logarithms.
    precision
        Cut where the training rows reach this precision, and not at even odds.
    """

    stored = ("intercept_", "coef_", "cut_", "reached_")

    def __init__(
        self,
        penalty: float = 0.1,
        features: Sequence[str] = PAPER_FEATURES,
        logged: Sequence[str] = ("eta", "v", "max_flux"),
        precision: float | None = None,
        prevalence: float | None = PREVALENCE,
    ) -> None:
        self.penalty = penalty
        self.features = features
        self.logged = logged
        self.precision = precision
        self.prevalence = prevalence

    def predict_proba(self, X: Any) -> Array:
        """Give the probabilities of stable and of variable, at the stated prevalence."""
        variable = np.exp(-np.logaddexp(0, -self.decision_function(X) - self.cut_))
        return np.column_stack([1 - variable, variable])

    def describe(self) -> dict[str, Any]:
        """Give the intercept and the coefficient of each term."""
        terms = [f"log_{name}" if name in self.logged else name for name in self.features]
        return {
            "penalty": self.penalty,
            "intercept": self.intercept_,
            "coefficients": dict(zip(terms, self.coef_, strict=True)),
            "cut_log_odds": self.cut_,
            "warning": None if self.reached_ else shortfall(self.precision),
        }

    def _is_logged(self) -> Array:
        return np.array([name in self.logged for name in self.features])

    def _usable(self, values: Array) -> Array:
        floor = np.where(self._is_logged(), 0, -np.inf)
        return np.logical_and.reduce(
            [(x > low) & (x < np.inf) for x, low in zip(values.T, floor, strict=True)]
        )

    def _design(self, values: Array) -> Array:
        """Give the terms with axes (term, row); the first is the constant."""
        design = np.ones((len(self.features) + 1, len(values)))
        for term, column, logged in zip(design[1:], values.T, self._is_logged(), strict=True):
            term[:] = np.log10(column) if logged else column
        return design

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        design = self._design(values)
        theta = newton_logistic(design, positive, weight, self.penalty)
        self.intercept_, self.coef_ = float(theta[0]), theta[1:]
        self.cut_, self.reached_ = 0.0, True
        if self.precision is not None:
            self.cut_, self.reached_ = choose_cut(theta @ design, positive, weight, self.precision)

    def _score(self, values: Array) -> Array:
        return np.r_[self.intercept_ - self.cut_, self.coef_] @ self._design(values)
