"""Probabilities of several classes, from a model for each fold, under a stated prior."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from simgen.runtime.parallel import Workers, parallel_map
from simgen.table import Array, Table
from trainkit.models.base import Classifier
from trainkit.models.learner import fit_weighted, one_thread

STEADY, UNKNOWN = "steady", "unknown"

OF_PERIODS = (
    "fitted_period",
    "cycle_period",
    "orbital_period",
    "cycle_evidence",
    "wander_evidence",
)
"""The features from which a source's period is chosen."""

_CLEARLY_PERIODIC = 20.0  # ln of a Bayes factor.
_QUANTILES, _TREES = 64, 40
_LEAST_SHARE = 3e-4  # Neither model alone rules a class out.
_PRIOR_STEPS = 200


class TreesAndNetwork(ClassifierMixin, BaseEstimator):
    """Extremely randomised trees and a small network, both on each feature's quantile.

    Real sources never match simulated ones exactly. Both models change slowly from one source to
    the next, and they err in different ways. Each is too timid alone, so a class's probability goes
    as trees^0.75 network^0.55.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit the two."""
        from sklearn.tree import ExtraTreeClassifier

        from trainkit.models.network import Network

        self.quantiles_ = np.nanquantile(X, np.linspace(0, 1, _QUANTILES), axis=0).T
        self.classes_, values = np.unique(y), self._ranked(X)
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        # Not scikit-learn's forest, which can clear the warning filters when run in two threads.
        tree = ExtraTreeClassifier(min_samples_leaf=5, max_features=0.25)
        seeds = np.random.RandomState(self.seed).randint(2**31 - 1, size=_TREES).tolist()
        self.trees_ = [
            fit_weighted(tree.set_params(random_state=seed), values, y, weights) for seed in seeds
        ]
        # The more classes there are, the more weights must be allowed to grow.
        network = Network((96,), alpha=15 / len(self.classes_), learning_rate_init=3e-3)
        network.set_params(max_iter=40, batch_size=min(200, len(X)), random_state=self.seed)
        self.network_ = fit_weighted(network, _with_gaps_marked(values), y, weights)
        del self.network_._optimizer  # It serves only to train further.
        return self

    def predict_proba(self, X: Array) -> Array:
        """Give each class's probability, in proportion to trees' share^0.75 x network's^0.55."""
        values = self._ranked(X)
        votes = sum(tree.predict_proba(values, check_input=False) for tree in self.trees_)
        shares = (votes / len(self.trees_) + _LEAST_SHARE) ** 0.75
        shares *= (self.network_.predict_proba(_with_gaps_marked(values)) + _LEAST_SHARE) ** 0.55
        return shares / shares.sum(axis=1, keepdims=True)

    def _ranked(self, X: Array) -> Array:
        places, columns = np.linspace(-2, 2, _QUANTILES), zip(X.T, self.quantiles_, strict=True)
        return np.array([np.interp(x, known, places) for x, known in columns], np.float32).T


def _with_gaps_marked(values: Array) -> Array:
    # In double precision, since the weights that decay to zero are very slow in single.
    return np.hstack([np.nan_to_num(values), np.isnan(values)], dtype=float)


class FoldModels(BaseEstimator):
    """A fitted copy of an estimator for each fold, each without the groups of that fold.

    A source's fold is its group modulo their number. A real source that was trained on is judged
    by the one model that never saw it, and any other by the mean of them all.
    """

    def __init__(self, estimator: Any, folds: int = 5) -> None:
        self.estimator = estimator
        self.folds = folds

    def fit(
        self, X: Array, y: Array, groups: Array, real: Array, workers: Workers | None = None
    ) -> Self:
        """Fit with the classes weighted equally. `real` marks the rows of real sources."""
        self.classes_, code, counts = np.unique(y, return_inverse=True, return_counts=True)
        fit = partial(_fit_without, self.estimator, X, code, (counts.mean() / counts)[code])
        held = [groups % self.folds == fold for fold in range(self.folds)]
        self.models_ = list(parallel_map(fit, held, workers, label="training"))
        self.real_groups_ = np.unique(groups[real])
        return self

    def predict_proba(self, X: Array, groups: Array | None = None, held_out: bool = False) -> Array:
        """Average the folds' models; a real group, or if `held_out` any, uses its own fold's."""
        groups = np.full(len(X), -1) if groups is None else groups
        seen = np.isin(groups, self.real_groups_) | held_out
        total = np.zeros((len(X), len(self.classes_)))
        for fold, model in enumerate(self.models_):
            if (rows := np.flatnonzero(~seen | (groups % self.folds == fold))).size:
                total[np.ix_(rows, model.classes_)] += probabilities(model, X[rows])
        return total / total.sum(axis=1, keepdims=True)


def _fit_without(estimator: Any, X: Array, code: Array, weights: Array, held: Array) -> Any:
    return fit_weighted(estimator, X[~held], code[~held], weights[~held])


def probabilities(estimator: Any, values: Array) -> Array:
    """Give a fitted estimator's probabilities. An SVM has none, so its scores' softmax serves."""
    with one_thread():
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(values)
        scores = estimator.decision_function(values)
    return softmax(np.c_[-scores, scores] if scores.ndim == 1 else scores, axis=1)


class ClassModel(Classifier):
    """Names the class of each source. Its score is the probability of the likeliest class.

    Parameters
    ----------
    estimator : FoldModels
        Gives the probabilities for equal priors, which are the likelihoods.
    features : sequence of str
        The columns that it learnt from.
    prior : dict
        Each class's share of the sources, before their light curves are looked at.
    periods : dict
        For each periodic class, the feature that is its period.
    """

    stored: ClassVar = {}

    def __init__(
        self,
        estimator: Any,
        features: Sequence[str],
        prior: Mapping[str, float],
        periods: Mapping[str, str],
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.prior = prior
        self.periods = periods

    @property
    def estimator_(self) -> Any:
        """The estimator, which comes fitted."""
        return self.estimator

    def describe(self) -> dict[str, Any]:
        """Give the prior."""
        return {"prior": dict(self.prior)}

    def likelihoods(self, rows: Table, held_out: bool = False) -> Array:
        """Give the probabilities for equal priors, with axes (row, class); NaN if not judged.

        If `held_out`, each row is judged only by the model that never saw its group.
        """
        values = self.matrix(rows)
        usable = self._usable(values)
        found = np.full((len(values), len(self.prior)), np.nan)
        found[usable] = self.estimator.predict_proba(
            values[usable], rows["group"][usable], held_out
        )
        return found

    def name(self, likelihoods: Array, rows: Table) -> Table:
        """Give each row's likeliest `class`, its `probability`, its `period`, and each `p_NAME`.

        The period is the one that suits the class. In a class that has none, it is given only where
        it fits far better than red noise does.
        """
        names = self.estimator.classes_
        found = likelihoods * [self.prior[name] for name in names]
        found /= found.sum(axis=1, keepdims=True)
        best = np.where(np.isnan(found[:, 0]), UNKNOWN, names[np.nan_to_num(found).argmax(axis=1)])
        named = {"class": best, "probability": found.max(axis=1)}
        if all(name in rows for name in OF_PERIODS):
            lead = rows["cycle_evidence"] - np.fmax(rows["wander_evidence"], 0)
            named["period"] = np.where(lead > _CLEARLY_PERIODIC, rows["fitted_period"], np.nan)
            for name, feature in self.periods.items():
                named["period"][best == name] = rows[feature][best == name]
        return named | {f"p_{name}": column for name, column in zip(names, found.T, strict=True)}

    def matrix(self, X: Any) -> Array:
        """Give the features as an array, with NaN for any that is not finite."""
        values = super().matrix(X)
        return np.where(np.isinf(values), np.nan, values)

    def _usable(self, values: Array) -> Array:
        return np.isfinite(values).sum(axis=1) > 0

    def _score(self, values: Array) -> Array:
        return self.estimator.predict_proba(values).max(axis=1)


def estimated_prior(likelihoods: Array, shares: Array, free: Array) -> Array:
    """Find the prior under which a catalogue is likeliest, by expectation-maximisation.

    Each step sets a class's prior to its mean posterior probability (Saerens et al. 2002), counting
    one more source in all that has the first `shares`, so that no class becomes impossible.
    Classes that are not `free` keep their ratios to one another.
    """
    shares = prior = shares / shares.sum()
    for _ in range(_PRIOR_STEPS):
        posterior = likelihoods * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = (posterior.sum(axis=0) + shares) / (len(posterior) + 1)
        if not free.all():
            prior[~free] = shares[~free] * prior[~free].sum() / shares[~free].sum()
    return prior
