"""What wrong labels do, in the training set and in the test set (Wright et al., section 5.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone

from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.seeds import stream
from simgen.runtime.parallel import Workers, parallel_map
from simgen.table import Array, Table
from trainkit.evaluation.cuts import missed_rate
from trainkit.evaluation.metrics import positive_weight
from trainkit.evaluation.splits import Splitter
from trainkit.models.base import Classifier
from trainkit.models.learner import Learner, fit_weighted, raw_scores

SHARES = (0.0, 0.01, 0.03, 0.06, 0.1, 0.2)

_TEST_DRAWS = 20


@dataclass(frozen=True)
class Contamination(Summary):
    """The share of positives that is missed at `false_positive_rate`, as labels are flipped.

    Attributes
    ----------
    training
        For each of `shares`, with that share of the training labels flipped and a clean test set.
    test
        The same for a model that had clean labels, judged on flipped ones; a mean of many draws.
    """

    shares: tuple[float, ...]
    training: tuple[float, ...]
    test: tuple[float, ...]
    false_positive_rate: float
    training_rows: int
    test_rows: int

    def to_pandas(self) -> pd.DataFrame:
        """Give the two missed shares, indexed by the share flipped; its `plot` draws them."""
        flipped = pd.Index(self.shares, name="flipped")
        return pd.DataFrame({"training": self.training, "test": self.test}, flipped)


def label_contamination(
    classifier: Classifier,
    rows: Table,
    seed: int,
    workers: Workers | None = None,
    *,
    groups: Array | None = None,
    shares: Sequence[float] = SHARES,
    false_positive_rate: float = 0.01,
) -> Contamination:
    """Flip labels at random, on either side of a grouped 75/25 split, and measure the harm.

    Parameters
    ----------
    classifier : Classifier
        Unfitted, such as `PenalisedLogistic()`.
    rows : DataFrame, astropy Table or dict of arrays
        Rows that it can judge, of light curves or of stamps, with `label` and `group`.
    seed : int
        Fixes the split and the flips.
    workers : Workers, optional
        Where the fits are made.
    groups : array, optional
        In place of the rows' own.
    shares : sequence of float
        Of labels to flip, each below 0.5.
    false_positive_rate : float
        At which the missed share is read.

    Returns
    -------
    Contamination
        The missed share, for each share of wrong labels.

    Examples
    --------
    >>> label = np.arange(400) % 2
    >>> rows = {"eta": 10 ** (label + np.linspace(0, 0.5, 400)), "label": label}
    >>> model, groups = trainkit.PenalisedLogistic(features=["eta"]), np.arange(400)
    >>> study = trainkit.label_contamination(model, rows, 1, groups=groups, shares=[0.2])
    >>> study.test[0], study.test[1] > 0.5
    (0.0, True)
    """
    if not all(0 <= share < 0.5 for share in shares):
        raise InputError("the `shares` of labels to flip must be from 0 to below 0.5.")
    shares = sorted({0.0, *shares})
    values, positive = classifier.matrix(rows), np.asarray(rows["label"]) == 1
    groups = np.asarray(rows["group"] if groups is None else groups)
    test = Splitter(groups, positive).folds(4, stream(seed, "contamination split")) == 0
    # One order of flips serves every share, so the curve is not jagged from unrelated draws.
    luck = stream(seed, "contaminated training").random(np.count_nonzero(~test))

    def scores_with(share: float) -> Array:
        labels = positive[~test] ^ (luck < share)
        if not isinstance(classifier, Learner) or classifier.estimator is None:
            fitted = clone(classifier).fit(values[~test], labels, groups[~test])
            return fitted.decision_function(values[test])
        # The figure of merit needs no cut, and the folds that choose one are most of the time.
        weights = np.where(labels, positive_weight(labels, classifier.prevalence), 1.0)
        fitted = fit_weighted(classifier.estimator, values[~test], labels, weights)
        return raw_scores(fitted, values[test])

    scores = list(parallel_map(scores_with, shares, workers, label="contamination"))
    truth = positive[test]
    draws = stream(seed, "contaminated test").random((_TEST_DRAWS, len(truth)))

    def missed_with(share: float) -> float:
        flipped = (wrong for wrong in truth ^ (draws < share) if 0 < wrong.sum() < len(wrong))
        return float(np.mean([missed_rate(scores[0], f, false_positive_rate) for f in flipped]))

    return Contamination(
        tuple(shares),
        tuple(missed_rate(score, truth, false_positive_rate) for score in scores),
        tuple(map(missed_with, shares)),
        false_positive_rate,
        len(luck),
        len(truth),
    )
