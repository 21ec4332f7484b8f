"""Penalised logistic regression (Rowlinson et al. 2019, section 4.1.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from simgen.table import Array
from trainkit.evaluation.metrics import choose_cut, shortfall
from trainkit.models.base import Classifier
from trainkit.models.newton import newton_logistic
from trainkit.settings import PAPER_FEATURES, PREVALENCE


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
            "warning": None if self.reached_ else shortfall(self.precision),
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
