"""Cuts at a false-positive rate: the rates that a sample allows, and the share that is missed.

That share is the figure of merit of Brink et al.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.seeds import stream
from simgen.style import GREY, colour, panels
from simgen.table import Array, Table
from trainkit.evaluation.binomial import binomial_interval
from trainkit.evaluation.metrics import ROUNDING, trade_off

if TYPE_CHECKING:
    from matplotlib.figure import Figure

USUAL_RATES = (0.01, 0.02, 0.05, 0.1)

# The rule of three: a smaller sample would not show the rate even if none of it passed.
_FEWEST_PASSING = 3
_ENOUGH_PASSING = 5
_RESAMPLES = 500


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


def missed_rate(score: Array, positive: Array, false_positive_rate: float) -> float:
    """Give the share of positives missed at the last point of the ROC curve within that rate."""
    _, tp, fp = trade_off(score, positive)
    return float(1 - tp[fp <= false_positive_rate * fp[-1] + ROUNDING][-1] / tp[-1])


def missed_interval(
    score: Array, positive: Array, groups: Array, false_positive_rate: float
) -> tuple[float, float]:
    """Give a 95% interval of `missed_rate`, from a Bayesian bootstrap over whole groups.

    The cut is found again in each resample, since its own scatter is most of the error.
    """
    order = np.lexsort((positive, -score))  # In a tie the negatives come first, and count.
    real, group = positive[order], np.unique(groups, return_inverse=True)[1][order]
    real_groups, bogus_groups = group[real], group[~real]
    above = np.cumsum(real)[~real]
    rng, drawn = stream(0, "bootstrap"), np.empty(_RESAMPLES)
    for n in range(_RESAMPLES):
        weights = rng.standard_exponential(group.max() + 1)
        passed, found = np.cumsum(weights[bogus_groups]), weights[real_groups]
        stop = above[np.searchsorted(passed, false_positive_rate * passed[-1], side="right")]
        drawn[n] = found[stop:].sum() / found.sum()
    low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
    estimate = missed_rate(score, positive, false_positive_rate)
    return min(low, estimate), max(high, estimate)


def trade_off_curves(models: Mapping[str, Table], rate: float | None = None) -> "Figure":
    """Draw false positives against missed detections, with a dot at each model's own cut."""
    figure, axes = panels(height=4.2)
    for number, (name, rows) in enumerate(models.items()):
        real, passed = rows["label"] == 1, rows["held_out_score"] > 0
        _, tp, fp = trade_off(rows["ranking"], real)
        axes.plot(1 - tp / tp[-1], fp / fp[-1], color=colour(number), label=name)
        axes.plot(1 - passed[real].mean(), passed[~real].mean(), "o", color=colour(number))
    if rate:
        axes.axhline(rate, color=GREY, zorder=0)
    axes.set(xscale="log", yscale="log", xlim=(0.5 / tp[-1], 1), ylim=(0.5 / fp[-1], 1))
    axes.set(xlabel="Missed detections", ylabel="False positives")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    figure.legend(loc="outside right center", frameon=False)
    return figure
