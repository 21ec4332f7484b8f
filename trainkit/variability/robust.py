"""Scatter that one bad point can't inflate, the extremes, and successive differences."""

import numpy as np

from simgen.core.medians import MAD_TO_SIGMA, medians, order_statistics
from simgen.table import Array, Table
from trainkit.variability.running import per_run, steps

SCATTER = ("median_flux", "robust_v")
DEPARTURES = ("median_snr", "robust_eta", "max_sigma", "min_sigma")
DIFFERENCES = ("von_neumann", "successive_eta")


def scatter(flux: Array, offsets: Array) -> Table:
    """Give each run's `median_flux` M, and `robust_v`: 1.4826 median|S - M| / M."""
    centre, spread = order_statistics(flux, offsets)[:2]
    robust_v = MAD_TO_SIGMA * spread / np.where(centre != 0, centre, np.nan)
    return dict(zip(SCATTER, (centre, robust_v), strict=True))


def departures(flux: Array, flux_err: Array, offsets: Array) -> Table:
    """Describe each run by its departures from its median M, with z = (S - M) / err.

    Returns
    -------
    median_snr
        The median of S / err.
    robust_eta
        (1.4826 median|z|)^2, which for Gaussian scatter is eta.
    max_sigma, min_sigma
        The highest and the lowest z.
    """
    z = (flux - np.repeat(medians(flux, offsets), np.diff(offsets))) / flux_err
    lowest, highest = order_statistics(z, offsets)[2:]
    robust_eta = (MAD_TO_SIGMA * medians(np.abs(z), offsets)) ** 2
    values = (medians(flux / flux_err, offsets), robust_eta, highest, lowest)
    return dict(zip(DEPARTURES, values, strict=True))


def differences(flux: Array, flux_err: Array, offsets: Array, plain: Table) -> Table:
    """Compare each point with the next. `plain` holds the runs' `moments`.

    Returns
    -------
    von_neumann
        Mean squared successive difference over the variance: 2 for noise, less if smooth.
    successive_eta
        The mean of Vs^2 over successive points: 1 for noise that is quoted truly.
    """
    with np.errstate(all="ignore"):
        squares, pairs = steps(flux, offsets) ** 2, plain["points"] - 1
        vs_squared = squares / (flux_err**2 + np.roll(flux_err, 1) ** 2)
        mean_square, eta = (per_run(np.add, x, offsets) / pairs for x in (squares, vs_squared))
        von_neumann = mean_square / (plain["v"] * plain["mean_flux"]) ** 2
    return dict(zip(DIFFERENCES, (von_neumann, eta), strict=True))
