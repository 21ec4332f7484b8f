"""Any scikit-learn classifier, weighted to a prevalence and cut on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_outlier_detector
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import ThreadpoolController

from simgen.core.seeds import stream
from simgen.table import Array
from trainkit.evaluation.metrics import choose_cut
from trainkit.evaluation.splits import Splitter
from trainkit.models.base import Classifier
from trainkit.settings import PAPER_FEATURES, PREVALENCE


@dataclass(eq=False, repr=False)
class Learner(Classifier):
    """Wraps a scikit-learn classifier, to weight it to a prevalence and choose its cut.

    A flexible model's scores on its own training rows are too good, so the cut comes from
    out-of-fold scores, in `folds` grouped folds; the model is then fitted to all rows. The cut
    makes the fewest weighted errors, unless `precision` or `false_positive_rate` is given.

    An outlier detector, such as an isolation forest, learns from the stable rows alone.

    Parameters
    ----------
    estimator : estimator
        A classifier, a pipeline that ends in one, or an outlier detector. It must cope with NaN
        in features other than the paper's four. If it takes no `sample_weight`, the prevalence
        sets its cut alone.
    features : sequence of str
        The columns to learn from. With none, every column as it stands.
    precision, false_positive_rate : float, optional
        What the cut must give.
    prevalence : float or None
        The share of variables to which the rows are weighted; None counts each once.
    folds, seed : int
        The number of folds behind the cut, and their seed.

    Attributes
    ----------
    estimator_
        Fitted to all rows.
    cut_, reached_
        The cut on its score, and whether that gives `precision`.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> eta = np.arange(1.0, 61)
    >>> model = trainkit.Learner(DecisionTreeClassifier(), features=["eta"])
    >>> model.fit({"eta": eta}, (eta > 40) * 1).predict({"eta": [5, 55]})
    array([0, 1])
    """

    stored: ClassVar = {"cut_": 0, "reached_": 0}

    estimator: Any
    features: Sequence[str] = PAPER_FEATURES
    precision: float | None = None
    false_positive_rate: float | None = None
    prevalence: float | None = PREVALENCE
    folds: int = 3
    seed: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def describe(self) -> dict[str, Any]:
        """Name the estimator, and give its cut."""
        return {"estimator": " ".join(repr(_last_step(self.estimator_)).split()), "cut": self.cut_}

    def _usable(self, values: Array) -> Array:
        paper = values[:, self._columns(PAPER_FEATURES)]
        defined = np.all((paper > 0) & (paper < np.inf), axis=1)
        return defined & ~np.isinf(values).any(axis=1) & ~np.isnan(values).all(axis=1)

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        weights = np.where(positive, weight, 1.0)
        estimator = self._choose(values, positive, weights, groups)
        self.unseen_ = self._out_of_fold(estimator, values, positive, weights, groups)
        self.cut_, self.reached_ = choose_cut(
            self.unseen_, positive, weight, self.precision, self.false_positive_rate
        )
        self.estimator_ = fit_weighted(estimator, values, positive, weights)

    def _choose(self, values: Array, positive: Array, weights: Array, groups: Array) -> Any:
        """Give the estimator to fit. A subclass may search for it."""
        return self.estimator

    def _out_of_fold(
        self, estimator: Any, values: Array, positive: Array, weights: Array, groups: Array
    ) -> Array:
        fold = Splitter(groups, positive).folds(self.folds, stream(self.seed, "cut"))
        unseen = np.empty(len(values))
        for held in (fold == k for k in range(self.folds)):
            fitted = fit_weighted(estimator, values[~held], positive[~held], weights[~held])
            unseen[held] = raw_scores(fitted, values[held])
        return unseen

    def _score(self, values: Array) -> Array:
        return raw_scores(self.estimator_, values) - self.cut_


def fit_weighted(estimator: Any, values: Array, labels: Array, weights: Array) -> Any:
    """Fit a fresh copy of an estimator or pipeline."""
    prefix = f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""
    if (empty := np.isnan(values).all(axis=0)).any():  # Boosting can't bin such a feature.
        values = np.where(empty, 0, values)
    if hasattr(estimator, "max_bins"):  # Boosted trees.
        values = _binned(values, weights, estimator.max_bins)
    last = _last_step(estimator)
    with one_thread():
        if is_outlier_detector(last):
            return clone(estimator).fit(values[labels == 0])
        if not has_fit_parameter(last, "sample_weight"):  # The MLP, before scikit-learn 1.7.
            return clone(estimator).fit(values, labels)
        return clone(estimator).fit(values, labels, **{f"{prefix}sample_weight": weights})


def _binned(values: Array, weights: Array, bins: int) -> Array:
    """Round each feature to the nearest of its weighted quantiles.

    Boosting would spend most of its time finding those, one by one. Given no more values than
    it has bins, it cuts midway between them, so it scores values that aren't rounded alike.
    """
    binned, shares = values.astype(float), (np.arange(bins) + 0.5) / bins
    for column in binned.T:
        known = np.isfinite(column)
        if len(np.unique(given := column[known])) > bins:
            levels = np.quantile(given, shares, weights=weights[known], method="inverted_cdf")
            levels = np.unique(levels)
            column[known] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, given)]
    return binned


def raw_scores(estimator: Any, values: Array) -> Array:
    """Give a fitted estimator's decision function, or else its probability or outlier score."""
    with one_thread():
        if is_outlier_detector(_last_step(estimator)):
            return -estimator.score_samples(values)
        if hasattr(estimator, "decision_function"):
            return estimator.decision_function(values)
        return estimator.predict_proba(values)[:, 1]


def one_thread() -> Any:
    """Hold OpenMP to one thread: folds run side by side, and sums must not depend on the cores."""
    return _controller().limit(limits=1, user_api="openmp")


_controller = cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


class SoftLog(TransformerMixin, BaseEstimator):
    """arcsinh(x / scale): a logarithm for features that span decades, which also takes x <= 0."""

    def fit(self, X: Array, y: Any = None) -> Self:
        """Set each feature's scale to the 2nd percentile of its non-zero |x|, or else to 1."""
        sizes = [np.abs(column[np.abs(column) > 0]) for column in X.T]
        self.scale_ = np.array([np.quantile(size, 0.02) if len(size) else 1.0 for size in sizes])
        return self

    def transform(self, X: Array) -> Array:
        """Give arcsinh(x / scale)."""
        return np.arcsinh(X / self.scale_)
