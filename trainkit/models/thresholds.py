"""Sigma thresholds on eta and V (Rowlinson et al. 2019, section 4.1.1)."""

from typing import Any

import numpy as np

from simgen.errors import InputError
from simgen.table import Array
from trainkit.evaluation.metrics import ROUNDING
from trainkit.models.base import Classifier
from trainkit.settings import PREVALENCE

SIGMAS = np.arange(500) * (3.5 / 500)


class SigmaThresholds(Classifier):
    """Select sources above a cut in both log eta and log V.

    The cuts are in sigma of Gaussians fitted to the stable sources, and all 500 x 500 pairs from
    0 to 3.5 sigma are tried. Of those that reach `precision`, the one nearest to (`precision`,
    `recall`) is taken. If none does, the highest precision is taken, at its best recall. Of
    tied pairs, the one nearest their middle wins, as the least likely to hang on one source.

    Parameters
    ----------
    sigma_eta, sigma_v
        Fixed cuts, in place of the search.

    Attributes
    ----------
    mean_, std_, sigma_
        The Gaussian fits and the cuts, each for (log10 eta, log10 V).
    precision_map_, recall_map_
        For each pair of `SIGMAS`, with axes (eta, V).
    """

    features = ("eta", "v")
    stored = ("mean_", "std_", "sigma_", "reached_")

    def __init__(
        self,
        precision: float = 0.95,
        recall: float = 0.95,
        sigma_eta: float | None = None,
        sigma_v: float | None = None,
        prevalence: float | None = PREVALENCE,
    ) -> None:
        self.precision = precision
        self.recall = recall
        self.sigma_eta = sigma_eta
        self.sigma_v = sigma_v
        self.prevalence = prevalence

    @property
    def cuts(self) -> Array:
        """The cuts on eta and V themselves."""
        return 10 ** (self.mean_ + self.sigma_ * self.std_)

    def describe(self) -> dict[str, Any]:
        """Give the cuts, in sigma and as TraP's search takes them."""
        eta, v = self.cuts
        shortfall = (
            f"No pair of thresholds reaches a precision of {self.precision:g}; "
            "the pair with the highest precision is used."
        )
        return {
            "sigma_eta": self.sigma_[0],
            "sigma_v": self.sigma_[1],
            "eta": eta,
            "v": v,
            "log_eta": {"mean": self.mean_[0], "std": self.std_[0]},
            "log_v": {"mean": self.mean_[1], "std": self.std_[1]},
            "trap": f"[transient_search]\neta_min = {eta:.6g}\nv_min = {v:.6g}",
            "warning": None if self.reached_ else shortfall,
        }

    def _usable(self, values: Array) -> Array:
        return np.all((values > 0) & (values < np.inf), axis=1)

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        if (self.sigma_eta is None) != (self.sigma_v is None):
            raise InputError("fixed cuts need both sigma_eta and sigma_v.")
        stable = np.log10(values.T[:, ~positive])
        self.mean_, self.std_ = stable.mean(axis=1), stable.std(axis=1)
        if not self.std_.all():
            raise InputError("the stable sources all have the same eta or V; more are needed.")
        levels = self._levels(values)
        tp, fp = counts_above(levels[:, positive]), counts_above(levels[:, ~positive])
        self.recall_map_ = tp / positive.sum()
        with np.errstate(invalid="ignore"):
            self.precision_map_ = tp / (tp + fp / weight)
        if self.sigma_eta is None:
            self.sigma_, self.reached_ = self.choose(self.precision, self.recall)
        else:
            self.sigma_, self.reached_ = np.array([self.sigma_eta, self.sigma_v]), True

    def choose(self, precision: float, recall: float) -> tuple[Array, bool]:
        """Pick the pair of sigmas from the fitted maps, and say whether it reaches `precision`."""
        precisions, recalls = self.precision_map_.ravel(), self.recall_map_.ravel()
        cells = np.flatnonzero(precisions >= precision - ROUNDING)
        reached = len(cells) > 0
        if not reached:
            attained = np.nan_to_num(precisions)
            cells, recall = np.flatnonzero(attained >= attained.max() - ROUNDING), 1.0
        distance = (np.nan_to_num(precisions[cells]) - precision) ** 2 + (
            recalls[cells] - recall
        ) ** 2
        tied = np.array(np.divmod(cells[distance <= distance.min() * (1 + ROUNDING)], len(SIGMAS)))
        middle = ((tied - tied.mean(axis=1, keepdims=True)) ** 2).sum(axis=0).argmin()
        return SIGMAS[tied[:, middle]], reached

    def _levels(self, values: Array) -> Array:
        return (np.log10(values.T) - self.mean_[:, np.newaxis]) / self.std_[:, np.newaxis]

    def _score(self, values: Array) -> Array:
        return np.minimum(*(self._levels(values) - self.sigma_[:, np.newaxis]))


def counts_above(levels: Array) -> Array:
    """Count, for every pair of `SIGMAS`, the sources above both. `levels` is (2, source)."""
    size = len(SIGMAS)
    # A source that passes k cuts goes in bin size - k, so a running sum counts it k times.
    eta, v = size - np.searchsorted(SIGMAS, levels[:, (levels > 0).all(axis=0)])
    counts = np.bincount(eta * size + v, minlength=size**2).reshape(size, size)
    return counts.cumsum(axis=0, out=counts).cumsum(axis=1, out=counts)[::-1, ::-1]
