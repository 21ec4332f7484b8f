"""Scatter that one bad point can't inflate, the extremes, and successive differences."""

import numpy as np

from simgen.compiled import kernel
from simgen.table import Array, Table

NAMES = (
    *("median_flux", "median_snr", "robust_v", "robust_eta", "max_sigma", "min_sigma"),
    *("von_neumann", "successive_eta"),
)
MAD_TO_SIGMA = 1.482602218505602


def robust(flux: Array, flux_err: Array, offsets: Array) -> Table:
    """Describe each run by its departures from its median M, with z = (S - M) / err.

    Returns
    -------
    median_flux, median_snr
        M, and the median of S / err.
    robust_v, robust_eta
        1.4826 median|S - M| / M and (1.4826 median|z|)^2: V and eta, for Gaussian scatter.
    max_sigma, min_sigma
        The highest and the lowest z.
    von_neumann
        Mean squared successive difference over the variance: 2 for noise, less if smooth.
    successive_eta
        The mean of Vs^2 over successive points: 1 for noise that is quoted truly.
    """
    return dict(zip(NAMES, _robust(flux, flux_err, offsets), strict=True))


@kernel
def median(values: Array) -> float:
    """Find the median by selection, in place: the values are left in another order."""
    middle, low, high = len(values) // 2, 0, len(values)
    while high - low > 1:
        # Partitions without branches, which random data would mispredict half the time.
        pivot, below = values[(low + high) // 2], low
        for i in range(low, high):
            value = values[i]
            values[i], values[below] = values[below], value
            below += value < pivot
        if middle < below:
            high = below
        elif below > low:
            low = below
        else:  # The pivot is the least that is left, so its copies are put first.
            for i in range(low, high):
                value = values[i]
                values[i], values[below] = values[below], value
                below += not value > pivot
            low = below if below <= middle else high
    return values[middle] if len(values) % 2 else (values[middle] + values[:middle].max()) / 2


@kernel
def _robust(flux: Array, flux_err: Array, offsets: Array) -> Array:
    values = np.full((len(NAMES), len(offsets) - 1), np.nan)
    counts = np.diff(offsets)
    scratch = np.empty((3, counts.max() if len(counts) else 0))
    for curve in np.flatnonzero(counts):
        n, out = counts[curve], values[:, curve]
        s, err = flux[offsets[curve] :], flux_err[offsets[curve] :]
        first, second, third = scratch[0, :n], scratch[1, :n], scratch[2, :n]
        for i in range(n):
            first[i] = s[i]
        centre, mean = median(first), first.mean()
        low, high, squares, steps, chi_squared = np.inf, -np.inf, 0.0, 0.0, 0.0
        for i in range(n):
            z = (s[i] - centre) / err[i]
            first[i], second[i], third[i] = s[i] / err[i], abs(s[i] - centre), abs(z)
            low, high = min(low, z), max(high, z)
            squares += (s[i] - mean) ** 2
            if i:
                steps += (s[i] - s[i - 1]) ** 2
                chi_squared += (s[i] - s[i - 1]) ** 2 / (err[i] ** 2 + err[i - 1] ** 2)
        out[0], out[1] = centre, median(first)
        out[2] = MAD_TO_SIGMA * median(second) / centre if centre != 0 else np.nan
        out[3], out[4], out[5] = (MAD_TO_SIGMA * median(third)) ** 2, high, low
        out[6], out[7] = steps / squares, chi_squared / (n - 1)
    return values
