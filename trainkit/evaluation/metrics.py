"""Counts, precision and recall at a stated prevalence, their intervals, and cuts on a score."""

from dataclasses import dataclass

import numpy as np

from simgen.core.results import Summary
from simgen.core.seeds import stream
from simgen.table import Array

ROUNDING = 1e-12
"""Ratios of counts that differ by less than this are equal."""

_RESAMPLES = 2000


@dataclass(frozen=True)
class Metrics(Summary):
    """The counts and rates of a selection, with 95% intervals from resampling whole groups.

    The counts are of rows, unweighted. `precision` is what they imply at `prevalence`.
    """

    tp: int
    fp: int
    fn: int
    tn: int
    precision: float | None
    recall: float
    false_positive_rate: float
    prevalence: float
    precision_interval: tuple[float, float]
    recall_interval: tuple[float, float]
    false_positive_rate_interval: tuple[float, float]
    auc: float


def positive_weight(positive: Array, prevalence: float | None) -> float:
    """Give p / (1 - p) x negatives / positives, the weight that makes positives the share p."""
    if prevalence is None:
        return 1.0
    count = np.count_nonzero(positive)
    return prevalence / (1 - prevalence) * (len(positive) - count) / count


def measure(score: Array, positive: Array, groups: Array, prevalence: float | None) -> Metrics:
    """Give the counts, precision, recall and AUC of the selection score > 0, with intervals.

    The intervals come from a Bayesian bootstrap over groups, with half a group of each outcome
    as a Jeffreys prior, so that no errors at all still leave an interval of some width.
    """
    from sklearn.metrics import roc_auc_score  # It is slow to load, and a search needs none.

    prevalence = float(positive.mean()) if prevalence is None else prevalence
    group = np.unique(groups, return_inverse=True)[1]
    outcome = 2 * (score <= 0) + ~positive  # TP, FP, FN, TN.
    counts = np.bincount(4 * group + outcome, minlength=4 * (group.max() + 1)).reshape(-1, 4)
    # Groups with the same counts are drawn together: a sum of exponentials is one gamma deviate.
    kinds, repeats = np.unique(counts, axis=0, return_counts=True)
    by_class = counts[:, :2] + counts[:, 2:]
    typical = np.tile(by_class.sum(axis=0) / np.count_nonzero(by_class, axis=0), 2)
    shape = np.r_[repeats, np.full(4, 0.5)]
    weights = stream(0, "bootstrap").standard_gamma(shape, (_RESAMPLES, len(shape)))
    totals = counts.sum(axis=0)
    estimate = rates(totals, prevalence)
    drawn = rates((weights @ np.vstack([kinds, np.diag(typical)])).T, prevalence)
    low, high = np.quantile(drawn, [0.025, 0.975], axis=1)
    low, high = np.fmin(low, estimate).tolist(), np.fmax(high, estimate).tolist()
    tp, fp, fn, tn = totals.tolist()
    return Metrics(
        tp=tp,
        fp=fp,
        fn=fn,
        tn=tn,
        precision=float(estimate[0]) if tp + fp else None,
        recall=float(estimate[1]),
        false_positive_rate=float(estimate[2]),
        prevalence=prevalence,
        precision_interval=(low[0], high[0]),
        recall_interval=(low[1], high[1]),
        false_positive_rate_interval=(low[2], high[2]),
        auc=float(roc_auc_score(positive, score)),
    )


def rates(counts: Array, prevalence: float | Array) -> Array:
    """Turn TP, FP, FN and TN into precision, recall r and false-positive rate f.

    r = TP / (TP + FN), f = FP / (FP + TN), and precision = p r / (p r + (1 - p) f) at prevalence p.
    """
    tp, fp, fn, tn = counts
    recall, false_rate = tp / (tp + fn), fp / (fp + tn)
    with np.errstate(invalid="ignore"):
        precision = prevalence * recall / (prevalence * recall + (1 - prevalence) * false_rate)
    return np.array([precision, recall, false_rate])


def trade_off(score: Array, positive: Array) -> tuple[Array, Array, Array]:
    """Give every distinct cut, highest first, with the true and false positives above it.

    Each cut lies midway between two scores. The first selects nothing, and the last everything.
    """
    order = np.argsort(-score, kind="stable")
    ranked = score[order]
    last = np.flatnonzero(np.diff(ranked, append=-np.inf))
    tp = np.r_[0, np.cumsum(positive[order])[last]]
    levels = np.r_[ranked[0], ranked[last], ranked[-1] - 1]
    return (levels[:-1] + levels[1:]) / 2, tp, np.r_[0, last + 1] - tp


def choose_cut(
    score: Array,
    positive: Array,
    weight: float,
    precision: float | None = None,
    false_positive_rate: float | None = None,
) -> tuple[float, bool]:
    """Choose a cut on a score, and say whether it gives what was asked.

    With `precision`, it has the best recall at that precision, or failing that the best
    precision. With `false_positive_rate`, it is the lowest within that rate. With neither, it
    makes the fewest errors, where a missed positive counts `weight` times.
    """
    cuts, tp, fp = trade_off(score, positive)
    if false_positive_rate is not None:
        return float(cuts[fp <= false_positive_rate * fp[-1] + ROUNDING][-1]), True
    if precision is None:
        errors = fp - weight * tp
        best = np.flatnonzero(errors <= errors.min() + ROUNDING)
        return float(cuts[best[len(best) // 2]]), True
    attained = tp / np.maximum(tp + fp / weight, ROUNDING)
    enough = attained >= min(precision, attained.max()) - ROUNDING
    reached = bool(attained.max() >= precision - ROUNDING)
    return float(cuts[np.argmax(np.where(enough, tp, -1))]), reached
