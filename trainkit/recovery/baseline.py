"""A run against a stored one: has completeness fallen, or has anything else got worse?"""

from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from simgen.core.errors import InputError
from simgen.table import Array
from trainkit.evaluation.binomial import rise_sigma
from trainkit.recovery.accuracy import accuracy_changes, spurious_changes
from trainkit.recovery.results import (
    POOLED,
    STABLE,
    STRANGERS,
    Change,
    Comparison,
    Completeness,
    Curve,
    Definitions,
)
from trainkit.recovery.settings import Check

# The share of a baseline's injections that must lie in bins that the new run has too.
_LEAST_OVERLAP = 0.8
_POWER_SIGMA = 1.645  # Past the critical value by this, 95% of runs fail.
_REMEDY = "run with the baseline's settings, or store a new baseline"


def check_definitions(ours: Definitions, theirs: Definitions, name: str) -> None:
    """Refuse a baseline with another meaning of SNR, other bins or other injections."""
    for key in (field.name for field in fields(Definitions)):
        now, then = getattr(ours, key), getattr(theirs, key)
        if now != then:
            raise InputError(
                f"{name} can't be compared: its {key} is {then}, this run's {now}; {_REMEDY}."
            )


@dataclass(frozen=True)
class Pair:
    """A curve and the baseline's, as (events, trials) in the bins that they share."""

    curve: Curve
    bins: Array
    before: Array
    after: Array
    with_known: bool

    @property
    def quantity(self) -> Literal["completeness", "false positives"]:
        """What the events are."""
        false = self.curve.family == STABLE and self.curve.stage != "detected"
        return "false positives" if false else "completeness"

    def ranges(self) -> tuple[Array, Array, Array, Array]:
        """Give each range of adjacent bins: its first, its last, and its counts before and after.

        Bins are first thinned to one ratio of trials, so that a different spread of injections
        over the bins can't pass for a change.
        """
        ratio = self.before[1].sum() / self.after[1].sum()
        trials = np.minimum(self.before[1], ratio * self.after[1])
        first, last = np.triu_indices(len(trials))
        pooled = []
        for counts, kept in ((self.before, trials), (self.after, trials / ratio)):
            sums = np.pad(np.cumsum(counts * kept / counts[1], axis=1), ((0, 0), (1, 0)))
            sums = sums[:, last + 1] - sums[:, first]
            pooled.append(np.minimum(sums, sums[1]))
        return self.bins[first], self.bins[last], pooled[0], pooled[1]


def paired(run: Completeness, baseline: Completeness, name: str) -> tuple[list[Pair], list[str]]:
    """Pair each of the baseline's curves with the run's, and name those of the run left over."""
    ours = {(c.family, c.stage): c for c in run.curves + run.false_positives}
    families = [{c.family for c in r.curves} - {STABLE} for r in (run, baseline)]
    pairs = []
    for old in baseline.curves + baseline.false_positives:
        if old.family == POOLED and families[0] != families[1]:
            continue
        if (new := ours.pop((old.family, old.stage), None)) is None:
            remedy = "give its `model` or other detector" if old.stage == "selected" else _REMEDY
            raise InputError(
                f"{name} can't be compared: it has the family '{old.family}' at the stage "
                f"'{old.stage}', and this run has not; {remedy}."
            )
        bins, then, now = np.intersect1d(old.bins, new.bins, return_indices=True)
        # A search of the first release had no suspects, and took any detection to be catalogued.
        counted = replace(new, recovered=new.lenient) if new.lenient and not old.lenient else new
        # A source that a better pipeline sees from the first epoch is not a new source lost.
        with_known = bool(old.known and new.known) and old.family != STABLE
        before, after = _counts(old, with_known)[:, then], _counts(counted, with_known)[:, now]
        if before[1].sum() < _LEAST_OVERLAP * sum(old.injected):
            raise InputError(
                f"{name} can't be compared: this run has no '{old.family}' in many of its bins of "
                "SNR; inject the same fluxes, or use wider bins (`steps`) in both."
            )
        pairs.append(Pair(new, bins, before, after, with_known))
    return pairs, [f"{family}, {stage}" for family, stage in ours]


def _counts(curve: Curve, with_known: bool) -> Array:
    known = np.array(curve.known) if with_known else 0
    return np.array([np.add(curve.recovered, known), curve.injected], float)


def compare(
    run: Completeness,
    baseline: Completeness,
    check: Check | None = None,
    name: str = "the baseline",
) -> Comparison:
    """Test a run against a baseline.

    Completeness is tested in every range of adjacent bins of every curve, and false positives
    over all bins together, each by a one-sided likelihood ratio against its tolerance. Another
    pipeline's spurious detections, fluxes, errors and positions are tested too, and then take half
    of the significance. Each half is divided among its tests (Bonferroni).

    Parameters
    ----------
    run, baseline
        Results of `completeness`, which must agree on their `definitions`.
    check
        The tolerances and the significance.
    name
        What messages call the baseline.

    Returns
    -------
    Comparison
        A run that is too small to show a loss has not `passed`, and gives `injections_needed`.

    Examples
    --------
    >>> small = {"types": ["flare"], "injections": 5000, "stable": 0, "seed": 1}
    >>> baseline = trainkit.completeness(**small)
    >>> worse = compare(trainkit.completeness(threshold=12, **small), baseline)
    >>> worse.passed, worse.regressions[0].family
    (False, 'flare')
    """
    check = check or Check()
    check_definitions(run.definitions, baseline.definitions, name)
    pairs, left_over = paired(run, baseline, name)
    cases, unmatched = _measurement_cases(run, baseline, check, name)
    sizes = [len(pair.bins) if pair.quantity == "completeness" else 1 for pair in pairs]
    tests = sum(size * (size + 1) // 2 for size in sizes)
    significance = check.significance / (2 if cases else 1)
    critical = float(-ndtri(significance / tests))
    strict = -ndtri(significance / max(2 * len(cases), 1))  # Some are tested both ways.
    steps = run.definitions.steps
    regressions, improvements = (
        [c for pair in pairs if (c := _change(pair, check, steps, worse)).sigma > critical]
        + [c for case in cases if (c := case[not worse]).sigma > strict]
        for worse in (True, False)
    )
    needed = None if regressions else _injections_needed(pairs, check, critical, name)
    error = _error(pairs, steps)
    return Comparison(
        baseline=name,
        passed=not (regressions or needed),
        regressions=regressions,
        improvements=improvements,
        not_compared=left_over + unmatched,
        tests=tests,
        critical_sigma=critical,
        detectable_loss=min(1.0, check.tolerance + (critical + _POWER_SIGMA) * error),
        injections_needed=needed,
    )


def visible_loss(check: Check) -> float:
    """Give the share of detections whose loss a run must see: at least twice the tolerance."""
    return check.visible_loss and min(1.0, max(check.visible_loss, 2 * check.tolerance))


def _measurement_cases(
    run: Completeness, baseline: Completeness, check: Check, name: str
) -> tuple[list[tuple[Change, Change]], list[str]]:
    """Test for changes in accuracy and spurious detections; list those with no baseline."""
    ours = [one.quantity for one in run.accuracy]
    for lost in (one.quantity for one in baseline.accuracy if one.quantity not in ours):
        raise InputError(
            f"{name} can't be compared: it has the {lost}, and this run's tables lack the "
            "columns for that; supply them, or store a new baseline."
        )
    cases = list(accuracy_changes(run.accuracy, baseline.accuracy, check))
    then = baseline.spurious
    alike = run.injected == baseline.injected
    if run.spurious and not then and (alike or run.spurious.searched == 1):
        # The first release kept the count, though not how much sky it came from.
        then = replace(run.spurious, found=baseline.skipped.get(STRANGERS, 0))
    if run.spurious and then:
        cases.append(spurious_changes(run.spurious, then, check))
    tested = [worse.quantity for worse, _ in cases]
    known = [*ours, *["spurious detections"] * bool(run.spurious)]
    return cases, [quantity for quantity in known if quantity not in tested]


def _injections_needed(pairs: list[Pair], check: Check, critical: float, name: str) -> int | None:
    """Give the injections with which 95% of runs would fail on `visible_loss`; None if enough."""
    if not (loss := visible_loss(check)):
        return None
    detected = [pair for pair in pairs if pair.curve.stage == "detected"]
    injected = sum(pair.before[1].sum() for pair in detected if pair.curve.family != POOLED)

    def sigma(pair: Pair, trials: Array) -> float:
        thinned = np.array([trials * (1 - loss) * pair.before[0] / pair.before[1], trials])
        _, _, before, after = replace(pair, after=thinned).ranges()
        return float(rise_sigma(tuple(after), tuple(before), shift=check.tolerance).max())

    # The largest curves tell the most; one of them may be of sources too faint to tell anything.
    detected = sorted(detected, key=lambda pair: -pair.before[0].sum())[:3]
    if max(sigma(pair, pair.after[1]) for pair in detected) >= critical + _POWER_SIGMA:
        return None
    if not (alike := max(sigma(pair, pair.before[1]) for pair in detected)):
        raise InputError(
            f"{name} recovered too little for a loss of {loss:.0%} to pass the tolerance; inject "
            "brighter sources, and store a new baseline."
        )
    # Significance grows as the root of the trials. More of them fill more bins, so allow a margin.
    return int(np.ceil(1.5 * injected * ((critical + _POWER_SIGMA) / alike) ** 2 / 10) * 10)


def _change(pair: Pair, check: Check, steps: int, worse: bool) -> Change:
    """Find where a curve has most significantly got worse, or better."""
    first, last, before, after = pair.ranges()
    if pair.quantity == "completeness":
        lower, higher = (after, before) if worse else (before, after)
        sigma = rise_sigma(tuple(lower), tuple(higher), shift=check.tolerance)
        judged = where = sigma.argmax()
    else:
        # Lower noise moves false positives to fainter sources, so only their total is judged.
        lower, higher = (before, after) if worse else (after, before)
        sigma = rise_sigma(tuple(lower), tuple(higher), scale=1 + check.false_tolerance)
        judged, where = (last - first).argmax(), sigma.argmax()
    edges = np.exp2(np.array([first[where] - 0.5, last[where] + 0.5]) / steps)
    return Change(
        quantity=pair.quantity,
        family=pair.curve.family,
        stage=pair.curve.stage,
        snr_range=(float(edges[0]), float(edges[1])),
        before=float(before[0, where] / before[1, where]),
        after=float(after[0, where] / after[1, where]),
        sigma=float(sigma[judged]),
        with_known=pair.with_known,
    )


def _error(pairs: list[Pair], steps: int) -> float:
    """Give sqrt(1 / 4n + 1 / 4n'), for the two runs' typical trials in a factor of 2 in SNR."""
    single = [pair for pair in pairs if pair.curve.family not in (POOLED, STABLE)] or pairs
    trials = [
        np.array([pair.before[1].sum(), pair.after[1].sum()])
        * min(1, steps / (np.ptp(pair.bins) + 1))
        for pair in single
    ]
    return float(np.median([np.sqrt(np.sum(0.25 / n)) for n in trials]))
