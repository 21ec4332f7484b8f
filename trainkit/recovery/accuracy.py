"""How well another pipeline measures what it finds, and whether that has got worse."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from simgen import table
from simgen.core.medians import group_medians
from simgen.table import Array, Table
from trainkit.evaluation.binomial import rise_sigma
from trainkit.recovery.results import POOLED, Accuracy, Change, Measured, Spurious
from trainkit.recovery.settings import Check
from trainkit.recovery.tally import bin_of

_STEPS = 2
_FEWEST = 10
_TRIMMED = 0.05  # From each end, so that a few blends don't decide.
# Nearer the threshold only the sources that noise has raised are found, which biases them.
_NEARLY_ALL = 0.85
# A Gaussian's sigma over the trimmed mean of its absolute deviations.
_TO_SIGMA = 1 / 0.7549
_MOST_SIGMA = 99.0

# The sizes, which are compared as ratios, and for each a value too small to matter.
_SIZES = {"flux scatter": 1e-3, "error size": 1e-3, "position offset": 0.01}


def measure_accuracy(snr: Array, row: Array, true: Table, found: Table) -> list[Accuracy]:
    """Give the bias and scatter of fluxes, errors and positions, in bins of true SNR.

    `found` has one detection of each source that was found, and `row` is that source's row of
    `true` and `snr`. Both tables may have `flux`, `ra` and `dec`; the detections `flux_err`, and
    the truth a `place`: the number of its image or field.
    """
    injected = (snr > 0) & (snr < np.inf)
    row, found = row[injected[row]], table.take(found, injected[row])
    bins, code = np.unique(bin_of(np.where(injected, snr, 1), _STEPS), return_inverse=True)
    share = np.bincount(code[row], minlength=len(bins)) / np.bincount(code, injected).clip(1)
    brightest = np.flatnonzero(injected)[np.argsort(-snr[injected])[: injected.sum() // 4 + 1]]
    complete = share >= _NEARLY_ALL * share[code[brightest]].sum() / max(len(brightest), 1)
    kept = complete[code[row]]
    true, found, code = table.take(true, row[kept]), table.take(found, kept), code[row[kept]]

    values: dict[Measured, Array] = {}
    if "flux" in found:
        values["flux bias"] = bias = found["flux"] / true["flux"] - 1
        spread = np.abs(bias - group_medians(bias, code, len(bins))[code]) * _TO_SIGMA
        values["flux scatter"] = spread
        if "flux_err" in found:
            quoted = np.where(found["flux_err"] > 0, found["flux_err"], np.nan)
            values["error size"] = spread * true["flux"] / quoted
    if "ra" in found and "ra" in true:
        east, north = _offsets(true, found)
        values["position offset"] = np.hypot(east, north)
        values["east offset"], values["north offset"] = east, north
    return [_binned(name, one, bins[code], true["place"]) for name, one in values.items()]


def _offsets(true: Table, found: Table) -> tuple[Array, Array]:
    """Project the detections onto the plane that touches the sky at each true position."""
    turn, then, now = np.radians([found["ra"] - true["ra"], true["dec"], found["dec"]])
    north = np.sin(now) * np.cos(then) - np.cos(now) * np.sin(then) * np.cos(turn)
    return 3600 * np.degrees(np.cos(now) * np.sin(turn)), 3600 * np.degrees(north)


def _binned(quantity: Measured, values: Array, bins: Array, place: Array) -> Accuracy:
    values, bins, place = (column[np.isfinite(values)] for column in (values, bins, place))
    numbers, counts = np.unique(bins, return_counts=True)
    numbers, counts, means, errors = numbers[counts >= _FEWEST], counts[counts >= _FEWEST], [], []
    for number in numbers:
        ranked = np.sort(values[bins == number])
        core = ranked[(cut := int(_TRIMMED * len(ranked))) : len(ranked) - cut]
        means.append(float(f"{core.mean():.6g}"))
        # Tukey and McLaughlin's error of a trimmed mean.
        error = ranked.clip(core[0], core[-1]).std(ddof=1) * np.sqrt(len(ranked)) / len(core)
        errors.append(float(f"{error:.3g}"))
    shared = 0.0
    if quantity not in _SIZES and len(places := np.unique(place)) >= 3:
        shared = group_medians(values, place)[places].std(ddof=1) / np.sqrt(len(places))
    return Accuracy(
        quantity=quantity,
        bins=numbers.tolist(),
        sources=counts.tolist(),
        mean=means,
        error=errors,
        shared_error=float(f"{shared:.3g}"),
    )


def accuracy_changes(
    run: list[Accuracy], baseline: list[Accuracy], check: Check
) -> Iterator[tuple[Change, Change]]:
    """For each quantity, give the significance of its having got worse, and better.

    That is (change - tolerance) / error, of the mean over the bins that both runs have, with the
    same weights in both. A bias may move towards zero by any amount, but not past it.
    """
    then = {one.quantity: one for one in baseline}
    offset = then["position offset"].value or 0 if "position offset" in then else 0
    drift = check.position_tolerance * (offset + _SIZES["position offset"])
    tolerances = {
        "flux bias": check.flux_tolerance,
        "flux scatter": np.log1p(check.scatter_tolerance),
        "error size": np.log1p(check.error_tolerance),
        "position offset": np.log1p(check.position_tolerance),
    }
    for new in (one for one in run if one.quantity in then):
        old, tolerance = then[new.quantity], tolerances.get(new.quantity, drift)
        bins, theirs, ours = np.intersect1d(old.bins, new.bins, return_indices=True)
        if len(bins) == 0:
            continue
        weights = 1 / (1 / np.take(old.sources, theirs) + 1 / np.take(new.sources, ours))
        before, first = _pooled(old, theirs, weights)
        after, second = _pooled(new, ours, weights)
        right = -np.inf if new.quantity in ("flux scatter", "position offset") else 0
        worse = max(after - max(before, right), min(before, right) - after)
        better = before - after if right < 0 else abs(before) - abs(after)
        shown = np.exp([before, after]) if new.quantity in _SIZES else np.array([before, after])
        edges, error = np.exp2((bins[[0, -1]] + [-0.5, 0.5]) / _STEPS), np.hypot(first, second)
        case, error = partial(_change, new.quantity, edges, shown[0], shown[1]), max(error, 1e-9)
        yield case((worse - tolerance) / error), case((better - tolerance) / error)


def spurious_changes(run: Spurious, baseline: Spurious, check: Check) -> tuple[Change, Change]:
    """Give the significance of a rise, and of a fall, in spurious detections per image."""
    # Poisson counts are binomial ones out of very many trials.
    many = 1e4 * max(run.found, baseline.found, 1)
    then, now = ((np.array([s.found]), np.array([s.searched * many])) for s in (baseline, run))
    rise = partial(rise_sigma, scale=1 + check.false_tolerance)
    expected = baseline.found * run.searched / baseline.searched
    case = partial(_change, "spurious detections", np.zeros(2), expected, run.found)
    return case(rise(then, now)[0]), case(rise(now, then)[0])


def _pooled(measured: Accuracy, rows: Array, weights: Array) -> tuple[float, float]:
    """Give the weighted mean of some bins and its error; for a size, those of its logarithm."""
    mean, error = np.take(measured.mean, rows), np.take(measured.error, rows)
    if floor := _SIZES.get(measured.quantity):
        mean, error = np.log(mean + floor), error / (mean + floor)
    weights = weights / weights.sum()
    return weights @ mean, np.hypot(np.linalg.norm(weights * error), measured.shared_error)


def _change(quantity: Any, snr: Array, before: float, after: float, sigma: float) -> Change:
    return Change(
        quantity=quantity,
        family=POOLED,
        stage="detected",
        snr_range=(float(snr[0]), float(snr[1])),
        before=float(before),
        after=float(after),
        sigma=float(np.clip(sigma, 0, _MOST_SIGMA)),
        with_known=False,
    )
