"""Cuts at a false-positive rate: the rates that a sample allows, and their intervals."""

import math
from dataclasses import dataclass

import numpy as np

from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.table import Array
from trainkit.evaluation.binomial import binomial_interval
from trainkit.evaluation.metrics import ROUNDING

USUAL_RATES = (0.01, 0.02, 0.05, 0.1)

# The rule of three: a smaller sample would not show the rate even if none of it passed.
_FEWEST_PASSING = 3
_ENOUGH_PASSING = 5


@dataclass(frozen=True)
class SkyRates(Summary):
    """What a cut does to a survey's own stamps. Simulated and injected ones never count.

    Attributes
    ----------
    bogus, real
        The numbers of stamps behind the figures. A class that has none has no figures.
    false_positive_rate, recall
        The shares of each that pass.
    false_positive_rate_interval, recall_interval
        Their 95% intervals, for further stamps like those.
    """

    bogus: int = 0
    false_positive_rate: float | None = None
    false_positive_rate_interval: tuple[float, float] | None = None
    real: int = 0
    recall: float | None = None
    recall_interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        def share(count: int, rate: float | None, interval: tuple[float, float] | None) -> str:
            if rate is None or interval is None:
                return "an unknown share"
            return f"{rate:.1%} ({interval[0]:.1%} to {interval[1]:.1%}, from {count:,} stamps)"

        bogus = share(self.bogus, self.false_positive_rate, self.false_positive_rate_interval)
        real = share(self.real, self.recall, self.recall_interval)
        fix = "" if self.bogus and self.real else "; `trainkit calibrate` measures them"
        return f"On the sky the cut passes {bogus} of bogus and {real} of real detections{fix}."


def supported_rate(rate: float | None, groups: Array) -> float:
    """Check a false-positive rate r: it needs the bogus stamps of at least 3 / r objects.

    With no rate, give the lowest of 1%, 2%, 5% and 10% for which there are 5 / r objects.
    """
    objects = len(np.unique(groups))
    if rate is None:
        return next((r for r in USUAL_RATES if r * objects >= _ENOUGH_PASSING), USUAL_RATES[-1])
    if rate * objects < _FEWEST_PASSING - ROUNDING:
        lowest = math.ceil(1000 * _FEWEST_PASSING / max(objects, 1)) / 1000
        raise InputError(
            f"a `false_positive_rate` of {rate:g} needs the bogus stamps of at least "
            f"{math.ceil(_FEWEST_PASSING / rate - 1e-9):,} objects, and there are {objects:,}; add "
            f"some{f', or ask for {lowest:g} or more' * (lowest < 1)}."
        )
    return rate


def conformal_cut(bogus: Array, rate: float) -> float:
    """Give the k-th highest of n scores, which a new one exceeds with probability k / (n + 1).

    k is the largest for which that is within `rate`.
    """
    return float(np.sort(bogus)[-math.floor(rate * (len(bogus) + 1) + ROUNDING)])


def sky_rates(score: Array, real: Array, groups: Array) -> SkyRates:
    """Measure the shares of bogus and of real stamps that score above zero."""
    return SkyRates(*_share(score[~real], groups[~real]), *_share(score[real], groups[real]))


def _share(score: Array, groups: Array) -> tuple[int, float | None, tuple[float, float] | None]:
    """Give a count, the share that passes, and its Clopper-Pearson interval.

    The stamp that set a cut counts as failing for the lower end, and as passing for the upper.
    Stamps of one object pass or fail together, so the interval is for an effective count of
    n^2 p (1 - p) / (sum over objects of (passed - p x stamps)^2), and at most n.
    """
    if not (count := len(score)):
        return 0, None, None
    passed, group = score >= 0, np.unique(groups, return_inverse=True)[1]
    share = passed.mean()
    spread = np.sum(np.bincount(group, passed - share) ** 2)
    effective = min(count**2 * share * (1 - share) / spread, count) if spread else group.max() + 1
    low, high = binomial_interval(np.array([np.mean(score > 0), share]) * effective, effective)
    return count, float(share), (float(low[0]), float(high[1]))
