"""The scikit-learn estimators behind the real/bogus models."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from simgen.table import Array
from trainkit.models.learner import raw_scores

_KERNEL_ROWS = 1000
_SMOOTH_ROWS = 5000


@dataclass(eq=False, repr=False)
class KernelMachine(ClassifierMixin, BaseEstimator):
    """An SVM with the kernel exp(-gamma |x - x'|^2), fitted by libsvm and scored by BLAS."""

    C: float = 1.0
    gamma: float = 1.0

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Find the support vectors."""
        fitted = SVC(C=self.C, gamma=self.gamma, cache_size=600).fit(X, y, sample_weight)
        self.support_ = fitted.support_vectors_.astype(np.float32)
        self.weights_, self.intercept_ = fitted.dual_coef_[0], float(fitted.intercept_[0])
        return self

    def decision_function(self, X: Array) -> Array:
        """Give sum(weight x kernel) over the support vectors, plus the intercept."""
        parts = np.array_split(X.astype(float), len(X) // _KERNEL_ROWS + 1)
        sums = [rbf_kernel(part, self.support_, self.gamma) @ self.weights_ for part in parts]
        return np.concatenate(sums) + self.intercept_


@dataclass(eq=False, repr=False)
class Blend(ClassifierMixin, BaseEstimator):
    """The mean log odds of boosted trees, extremely randomised trees and an SVM.

    Boosting is best on large sets, and the other two steady it on small ones and on stamps
    from another survey. So those two see at most a few thousand rows, and time grows linearly.
    """

    seed: int = 0

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Standardise the features, and fit the boosted trees, the randomised trees and the SVM."""
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        values = _compressed(X)
        self.mean_, self.scale_ = values.mean(axis=0), values.std(axis=0) + 1e-3
        values = (values - self.mean_) / self.scale_
        # Weights make the binning of features several times slower.
        self.boosted_ = HistGradientBoostingClassifier(
            max_iter=200,
            max_leaf_nodes=12,
            min_samples_leaf=10,
            max_features=0.1,
            max_bins=63,
            l2_regularization=1.0,
            early_stopping=False,
            random_state=self.seed,
        ).fit(values, y, sample_weight=weights if np.ptp(weights) else None)
        rng = np.random.default_rng(self.seed)
        classes = (rng.permutation(np.flatnonzero(y == label)) for label in (0, 1))
        some = np.concatenate([rows[: _SMOOTH_ROWS // 2] for rows in classes])
        sample = values[some], y[some], weights[some]
        self.trees_ = ExtraTreesClassifier(
            100, criterion="entropy", max_features=0.15, random_state=self.seed
        ).fit(*sample)
        self.machine_ = KernelMachine(3.0, 1 / X.shape[1]).fit(*sample)
        return self

    def decision_function(self, X: Array) -> Array:
        """Give a score on about the scale of the log odds of being real."""
        values = (_compressed(X) - self.mean_) / self.scale_
        votes = self.trees_.predict_proba(values)[:, 1]
        # The factors bring the three to about the same spread.
        return (
            logit(0.01 + 0.98 * votes)
            + self.boosted_.decision_function(values) / 2
            + self.machine_.decision_function(values) * 2
        ) / 3


def _compressed(X: Array) -> Array:
    """Give arcsinh(5 x), which is linear for small features and logarithmic for large ones."""
    return np.arcsinh(5 * X.astype(np.float32))


@dataclass(eq=False, repr=False)
class Committee(BaseEstimator):
    """Fitted estimators, combined by the three rules of Wright et al.

    Parameters
    ----------
    links
        For each member, None if it gives a probability, or the slope and the intercept that turn
        its score into log odds.
    cuts
        For `vote`: each member's own cut.
    stacker
        For `stacked`: an estimator that is fitted to the members' probabilities.
    """

    members: list[Any]
    links: list[Any]
    cuts: Any = None
    stacker: Any = None

    def hypotheses(self, scores: Any) -> Array:
        """Turn each member's scores into probabilities, with axes (row, member)."""
        pairs = zip(scores, self.links, strict=True)
        return np.column_stack([expit(k[0] * s + k[1]) if k else s for s, k in pairs])

    def combine(self, scores: Any) -> Array:
        """Give the mean probability, the stacker's score, or for a vote, median(p - p at cut)."""
        hypotheses = self.hypotheses(scores)
        if self.cuts is not None:
            return np.median(hypotheses - self.hypotheses(self.cuts), axis=1)
        if self.stacker is not None:
            return raw_scores(self.stacker, hypotheses)
        return hypotheses.mean(axis=1)

    def decision_function(self, X: Array) -> Array:
        """Score rows by every member, and combine the scores."""
        return self.combine([raw_scores(member, X) for member in self.members])
