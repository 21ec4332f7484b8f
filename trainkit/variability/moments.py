"""The paper's four features: eta, V, maximum flux and flux ratio."""

import numpy as np

from simgen.compiled import kernel
from simgen.table import Array, Table

NAMES = ("eta", "v", "max_flux", "flux_ratio", "mean_flux")


def moments(flux: Array, flux_err: Array, offsets: Array) -> Table:
    """Compute the variability statistics of each run `offsets[i]:offsets[i + 1]`.

    With w = 1 / err^2 and N usable points,

        eta = sum(w (S - weighted mean)^2) / (N - 1)
        V = sample standard deviation / mean
        flux_ratio = max_flux / mean

    A point is usable if its flux is finite and its error finite and positive. With one point
    eta and V are 0, as in TraP; with none, all are NaN. A negative mean gives a negative V and
    ratio, and a zero mean gives NaN for both.

    Returns
    -------
    `eta`, `v`, `max_flux`, `flux_ratio`, `mean_flux` and `points`.
    """
    values, points = _moments(flux, flux_err, offsets)
    return dict(zip(NAMES, values, strict=True)) | {"points": points}


@kernel
def _moments(flux: Array, flux_err: Array, offsets: Array) -> tuple[Array, Array]:
    values = np.full((len(NAMES), len(offsets) - 1), np.nan)
    points = np.zeros(len(offsets) - 1, np.int32)
    for curve in range(len(points)):
        s, err = (
            flux[offsets[curve] : offsets[curve + 1]],
            flux_err[offsets[curve] : offsets[curve + 1]],
        )
        n, total, weight, weighted, highest = 0, 0.0, 0.0, 0.0, -np.inf
        for i in range(len(s)):
            if np.isfinite(s[i]) and 0 < err[i] < np.inf:
                n += 1
                total += s[i]
                weight += 1 / err[i] ** 2
                weighted += s[i] / err[i] ** 2
                highest = max(highest, s[i])
        points[curve] = n
        if n == 0:
            continue
        # Squares are taken about the means: the paper's one-pass form cancels for bright sources.
        mean, centre, squares, chi_squared = total / n, weighted / weight, 0.0, 0.0
        for i in range(len(s)):
            if np.isfinite(s[i]) and 0 < err[i] < np.inf:
                squares += (s[i] - mean) ** 2
                chi_squared += ((s[i] - centre) / err[i]) ** 2
        values[0, curve] = chi_squared / (n - 1) if n > 1 else 0.0
        values[2, curve], values[4, curve] = highest, mean
        if mean != 0:
            values[1, curve] = np.sqrt(squares / (n - 1)) / mean if n > 1 else 0.0
            values[3, curve] = highest / mean
    return values, points
