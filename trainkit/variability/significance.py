"""Statistics that mean the same whatever the number of points and the noise."""

import numpy as np

from simgen.table import Array, Table
from trainkit.variability.moments import moments

NAMES = ("eta_sigma", "excess_v")


def significance(flux: Array, flux_err: Array, offsets: Array) -> Table:
    """Allow for each run's length and errors.

    Returns
    -------
    eta_sigma
        The Gaussian deviate that is as improbable as eta, for a constant source.
    excess_v
        sqrt(variance - mean squared error) / mean; 0 where noise explains the scatter.
    """
    plain = moments(flux, flux_err, offsets)
    points, mean = plain["points"], plain["mean_flux"]
    noise = np.full(len(points), np.nan)
    noise[points > 0] = np.add.reduceat(flux_err**2, offsets[:-1][points > 0]) / points[points > 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.sqrt(np.maximum(plain["v"] ** 2 - noise / mean**2, 0)) * np.sign(mean)
    return {
        "eta_sigma": eta_sigma(plain["eta"], points),
        "excess_v": np.where(points > 1, excess, np.nan),
    }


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
