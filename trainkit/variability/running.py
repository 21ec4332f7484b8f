"""Statistics that allow for the length of a curve, or follow it as it grows."""

import numpy as np

from simgen.core.compiled import kernel
from simgen.table import Array, Table

NAMES = ("eta_max", "v_max")


def per_run(function: np.ufunc, values: Array, offsets: Array) -> Array:
    """Reduce each run's values, as with `np.add` or `np.fmax`; NaN for an empty run."""
    filled, found = np.diff(offsets) > 0, np.full(len(offsets) - 1, np.nan)
    found[filled] = function.reduceat(values, offsets[:-1][filled])
    return found


def steps(values: Array, offsets: Array) -> Array:
    """Give each value less the one before it in its run, and 0 for a run's first."""
    changes = np.diff(values, prepend=0)
    changes[offsets[:-1][np.diff(offsets) > 0]] = 0
    return changes


@kernel
def running(flux: Array, flux_err: Array, offsets: Array) -> tuple[Array, Array]:
    """Give, for each point of each run, the eta and V of the run up to and including it."""
    eta, v = np.empty(len(flux)), np.empty(len(flux))
    for curve in range(len(offsets) - 1):
        mean = squares = weight = centre = chi_squared = 0.0
        for before, i in enumerate(range(offsets[curve], offsets[curve + 1])):
            # Welford's updates, which never subtract two large sums.
            step = flux[i] - mean
            mean += step / (before + 1)
            squares += step * step * before / (before + 1)
            w, step = 1 / flux_err[i] ** 2, flux[i] - centre
            share = w / (weight + w)
            centre += step * share
            chi_squared += step * step * weight * share
            weight += w
            eta[i] = chi_squared / max(before, 1)
            v[i] = np.sqrt(squares / max(before, 1)) / mean if mean != 0 else np.nan
    return eta, v


def running_maxima(flux: Array, flux_err: Array, offsets: Array) -> Table:
    """Give the highest eta and V that each run reached, which a long quiet tail can't dilute."""
    maxima = (per_run(np.fmax, values, offsets) for values in running(flux, flux_err, offsets))
    return dict(zip(NAMES, maxima, strict=True))


def excess_v(flux_err: Array, offsets: Array, plain: Table) -> Array:
    """Give sqrt(variance - mean squared error) / mean, or 0 where noise explains the scatter.

    `plain` holds the runs' `moments`.
    """
    points, mean = plain["points"], plain["mean_flux"]
    with np.errstate(all="ignore"):
        left = plain["v"] ** 2 - per_run(np.add, flux_err**2, offsets) / (points * mean**2)
    return np.where(points > 1, np.copysign(np.sqrt(left.clip(0)), mean), np.nan)


def eta_sigma(eta: Array, points: Array) -> Array:
    """Turn a reduced chi-squared into a one-sided Gaussian deviate; NaN for under two points.

    This is the saddlepoint form r + ln(u / r) / r. Unlike the tail probability it can't
    underflow, so the most variable sources keep their order.
    """
    half = np.where(points > 1, points - 1, np.nan) / 2
    excess = np.maximum(eta, 1e-12) - 1
    excess = np.where(np.abs(excess) < 1e-4, 1e-4, excess)  # The form is 0 / 0 at eta = 1.
    r = np.sign(excess) * np.sqrt(2 * half * (excess - np.log1p(excess)))
    return r + np.log(excess * np.sqrt(half) / r) / r
