"""What all the classifiers share: named features, a stated prevalence, and a cut on a score."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from simgen.core.errors import InputError
from simgen.table import UNITS, Array
from trainkit.evaluation.metrics import positive_weight


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of stable (0) against variable (1) sources.

    `X` is a DataFrame, an astropy Table or a dict with columns named as in `features`, or an
    array with them in that order. With no `features`, every column is used as it stands.
    The variables are weighted to the share `prevalence`, so their number in the training set
    does not set the prior. With `prevalence=None` every row counts once.
    """

    features: Sequence[str]
    prevalence: float | None
    n_features_in_: int

    stored: ClassVar[dict[str, int]] = {}
    """The fitted attributes that define the model: 0 for a number, 1 for one for each feature."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to rows that `can_judge` accepts. Any inner split keeps `groups` whole.

        `y` has two classes, of which the one that sorts last is the variable one.
        """
        if not len(self.features):
            validate_data(self, X, skip_check_array=True)
        values, labels = self._judgeable(X), column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        if len(labels) != len(values):
            raise InputError(f"`X` has {len(values)} rows, and `y` has {len(labels)} labels.")
        if len(classes := np.unique(labels)) != 2:
            check_classification_targets(labels)
            raise InputError(
                f"Only binary classification is supported. `y` has {len(classes)} class(es); "
                "training needs both 0 and 1."
            )
        positive = labels == classes[1]
        groups = np.arange(len(values)) if groups is None else np.asarray(groups)
        self._fit(values, positive, positive_weight(positive, self.prevalence), groups)
        self.classes_ = classes
        self.n_features_in_ = len(self.features) or self.n_features_in_
        return self

    def restore(self, fitted: Mapping[str, Any]) -> Self:
        """Take the `stored` attributes in place of a fit, and refuse any that is damaged."""
        self.classes_, self.n_features_in_ = np.array([0, 1]), len(self.features)
        for name, axes in self.stored.items():
            value, shape = np.array(fitted[name]), (len(self.features),) * axes
            if value.shape != shape or value.dtype.kind not in "fib" or ~np.isfinite(value).all():
                raise ValueError(f"{name} must hold {math.prod(shape)} finite number(s)")
            setattr(self, name, value if axes else value.item())
        return self

    def decision_function(self, X: Any) -> Array:
        """Give each row's score, which is above zero for a candidate."""
        check_is_fitted(self, "classes_")
        values = self._judgeable(X)
        return self._score(values) if len(values) else np.empty(0)

    def predict(self, X: Any) -> Array:
        """Give the variable class (1) for each candidate, and the stable one for other rows."""
        selected = self.decision_function(X) > 0
        return self.classes_[selected.astype(int)]

    def can_judge(self, X: Any) -> Array:
        """Mark the rows whose features this model can use."""
        return self._usable(self.matrix(X))

    def judge(self, X: Any) -> Array:
        """Give each row's score, or NaN where the model can't judge it."""
        check_is_fitted(self, "classes_")
        values = self.matrix(X)
        usable, score = self._usable(values), np.full(len(values), np.nan)
        if usable.any():
            score[usable] = self._score(values[usable])
        return score

    def matrix(self, X: Any) -> Array:
        """Give the features as an array, with axes (row, feature)."""
        if not len(self.features):
            return validate_data(self, X, reset=False, dtype=float, ensure_all_finite=False)
        if hasattr(X, "keys"):
            if missing := [name for name in self.features if name not in X.keys()]:  # noqa: SIM118
                raise InputError(f"the model needs {', '.join(missing)}, which the input lacks.")
            X = np.array([_numbers(X[name], name) for name in self.features]).T
        values = np.asarray(X)
        if values.ndim != 2 or values.shape[1] != len(self.features):
            raise InputError(f"`X` needs one column for each of {', '.join(self.features)}.")
        return values if values.dtype.kind == "f" else values.astype(float)

    def describe(self) -> dict[str, Any]:
        """Give the fitted parameters, as `metrics.json` states them."""
        raise NotImplementedError

    def _judgeable(self, X: Any) -> Array:
        values = self.matrix(X)
        if unusable := np.count_nonzero(~self._usable(values)):
            raise InputError(
                f"{unusable} rows have features that the model can't use, such as NaN, inf, or an "
                "eta or V that is not positive; select rows with can_judge(X), or call judge(X)."
            )
        return values

    def _columns(self, names: Sequence[str]) -> list[int]:
        return [number for number, name in enumerate(self.features) if name in names]

    def _usable(self, values: Array) -> Array:
        logged = values.T[self._columns(getattr(self, "logged", ()))]
        return np.all(np.isfinite(values.T), axis=0) & np.all(logged > 0, axis=0)

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        """Fit, with each positive row counting `weight` times."""
        raise NotImplementedError

    def _score(self, values: Array) -> Array:
        raise NotImplementedError


def _numbers(column: Any, name: str) -> Any:
    """Give an astropy column in our unit, with NaN where it is masked; any other as it is."""
    if not hasattr(column, "unit"):
        return column
    scale = column.unit.to(UNITS[name]) if column.unit and name in UNITS else 1
    return np.where(getattr(column, "mask", False), np.nan, np.asarray(column, float) * scale)
