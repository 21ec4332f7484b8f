"""Sigma thresholds on eta and V (Rowlinson et al. 2019, section 4.1.1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from simgen.core.compiled import kernel
from simgen.core.errors import InputError
from simgen.table import Array
from trainkit.evaluation.metrics import ROUNDING
from trainkit.models.base import Classifier
from trainkit.settings import PREVALENCE

SIGMAS = np.arange(500) * (3.5 / 500)


@dataclass(eq=False, repr=False)
class SigmaThresholds(Classifier):
    """Select sources above a cut in both log eta and log V.

    The cuts are in sigma of Gaussians fitted to the stable sources, and all 500 x 500 pairs from
    0 to 3.5 sigma are tried. Of those that reach `precision`, the one nearest to (`precision`,
    `recall`) is taken. If none does, the highest precision is taken, at its best recall. Of
    tied pairs, the one nearest their middle wins, as the least likely to hang on one source.

    Parameters
    ----------
    precision, recall : float
        What to aim for.
    sigma_eta, sigma_v : float, optional
        Fixed cuts, in place of the search.
    prevalence : float or None
        The share of variables to which the rows are weighted; None counts each once.

    Attributes
    ----------
    mean_, std_, sigma_
        The Gaussian fits and the cuts, each for (log10 eta, log10 V).
    precision_map_, recall_map_
        For each pair of `SIGMAS`, with axes (eta, V).

    Examples
    --------
    >>> rows = {"eta": [0.1, 10, 1e4], "v": [0.01, 0.1, 3]}
    >>> trainkit.SigmaThresholds(sigma_eta=2, sigma_v=3).fit(rows, [0, 0, 1]).cuts.round(3)
    array([100.,   1.])
    """

    features = logged = ("eta", "v")
    stored: ClassVar = {"mean_": 1, "std_": 1, "sigma_": 1, "reached_": 0}

    precision: float = 0.95
    recall: float = 0.95
    sigma_eta: float | None = None
    sigma_v: float | None = None
    prevalence: float | None = PREVALENCE

    @property
    def cuts(self) -> Array:
        """The cuts on eta and V themselves."""
        return 10 ** (self.mean_ + self.sigma_ * self.std_)

    def describe(self) -> dict[str, Any]:
        """Give the cuts, in sigma and as TraP's search takes them."""
        eta, v = self.cuts
        return {
            "sigma_eta": self.sigma_[0],
            "sigma_v": self.sigma_[1],
            "eta": eta,
            "v": v,
            "log_eta": {"mean": self.mean_[0], "std": self.std_[0]},
            "log_v": {"mean": self.mean_[1], "std": self.std_[1]},
            "trap": f"[transient_search]\neta_min = {eta:.6g}\nv_min = {v:.6g}",
        }

    def restore(self, fitted: Mapping[str, Any]) -> Self:
        """Take stored cuts, whose Gaussians must have a width."""
        if super().restore(fitted).std_.min() <= 0:
            raise ValueError("std_ must be above zero")
        return self

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        if (self.sigma_eta is None) != (self.sigma_v is None):
            raise InputError("fixed cuts need both `sigma_eta` and `sigma_v`.")
        stable = np.log10(values.T.compress(~positive, axis=1))
        self.mean_, self.std_ = stable.mean(axis=1), stable.std(axis=1)
        if not self.std_.all():
            raise InputError("the stable sources all have the same eta or V; more are needed.")
        levels = self._levels(values)
        passing = np.minimum(*levels) > 0
        eta, v = np.searchsorted(SIGMAS, levels.compress(passing, axis=1)) - 1
        order = np.argsort(-eta)
        self.precision_map_, self.recall_map_ = _maps(
            eta[order],
            v[order],
            positive[passing][order],
            positive.sum(),
            float(weight),
            len(SIGMAS),
        )
        if self.sigma_eta is None:
            self.sigma_, self.reached_ = self.choose(self.precision, self.recall)
        else:
            self.sigma_, self.reached_ = np.array([self.sigma_eta, self.sigma_v]), True

    def choose(self, precision: float, recall: float) -> tuple[Array, bool]:
        """Pick the pair of sigmas from the fitted maps, and say whether it reaches `precision`."""
        precisions, recalls = self.precision_map_.ravel(), self.recall_map_.ravel()
        precision, recall = float(precision), float(recall)
        cells = _nearest(precisions, recalls, precision - ROUNDING, precision, recall)
        reached = len(cells) > 0
        if not reached:
            attained = np.nan_to_num(precisions)
            cells = _nearest(attained, recalls, attained.max() - ROUNDING, precision, 1.0)
        tied = np.array(np.divmod(cells, len(SIGMAS)))
        middle = ((tied - tied.mean(axis=1, keepdims=True)) ** 2).sum(axis=0).argmin()
        return SIGMAS[tied[:, middle]], reached

    def _levels(self, values: Array) -> Array:
        return (np.log10(values.T) - self.mean_[:, np.newaxis]) / self.std_[:, np.newaxis]

    def _score(self, values: Array) -> Array:
        return np.minimum(*(self._levels(values) - self.sigma_[:, np.newaxis]))


@kernel
def _maps(
    eta: Array, v: Array, positive: Array, variables: int, weight: float, size: int
) -> tuple[Array, Array]:
    """Give the precision and the recall of every pair of cuts, with axes (eta, V).

    `eta` and `v` number the highest cut that each source passes; `eta` must be in falling order.
    """
    precision, recall = np.empty((size, size)), np.empty((size, size))
    tp, fp, source = np.zeros(size), np.zeros(size), 0
    arrivals = np.zeros((2, size), np.int64)
    for row in range(size - 1, -1, -1):
        while source < len(eta) and eta[source] == row:
            arrivals[int(positive[source]), v[source]] += 1
            source += 1
        stable = variable = 0
        for column in range(size - 1, -1, -1):
            stable, variable = stable + arrivals[0, column], variable + arrivals[1, column]
            fp[column], tp[column] = stable, variable
        for column in range(size):
            precision[row, column] = tp[column] / (tp[column] + fp[column] / weight)
            recall[row, column] = tp[column] / variables
    return precision, recall


@kernel
def _nearest(
    precisions: Array, recalls: Array, least: float, precision: float, recall: float
) -> Array:
    """Of cells with a precision of `least` or more, list those nearest (precision, recall)."""
    cells, count, best = np.empty(len(precisions), np.int32), 0, np.inf
    for cell in range(len(precisions)):
        distance = (precisions[cell] - precision) ** 2 + (recalls[cell] - recall) ** 2
        if precisions[cell] >= least and distance <= best * (1 + ROUNDING):
            if distance * (1 + ROUNDING) < best:
                count, best = 0, distance
            cells[count] = cell
            count += 1
    return cells[:count]
