"""Statistics of counts: recovered fractions, their intervals, and whether two of them differ."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simgen.table import Array

CONFIDENCE = 0.95


def binomial_interval(
    recovered: ArrayLike, injected: ArrayLike, confidence: float = CONFIDENCE
) -> tuple[Array, Array]:
    """Give the Clopper-Pearson interval of a fraction, whose coverage is at least `confidence`.

    Examples
    --------
    >>> [round(float(bound), 3) for bound in binomial_interval(9, 10)]
    [0.555, 0.997]
    """
    k, n, tail = np.asarray(recovered, float), np.asarray(injected, float), (1 - confidence) / 2
    low = np.where(k > 0, special.betaincinv(np.maximum(k, 1), n - k + 1, tail), 0.0)
    high = np.where(k < n, special.betaincinv(k + 1, np.maximum(n - k, 1), 1 - tail), 1.0)
    return low, high


def poisson_interval(found: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """Give Garwood's interval of a Poisson mean; with none found, the one-sided upper limit."""
    if found == 0:
        return 0.0, float(-np.log1p(-confidence))
    tail = (1 - confidence) / 2
    low, high = special.gammaincinv([found, found + 1], [tail, 1 - tail])
    return float(low), float(high)


def crossing(
    snr: Array, recovered: Array, injected: Array, level: float
) -> tuple[float | None, float | None, float | None]:
    """Give the SNR at which the recovered fraction first rises to `level`, and its bounds.

    The rising part of the curve is made monotonic, and interpolated in probit against log SNR.
    The bounds are where the ends of the binomial intervals cross. Each is None where the bins
    don't bracket it.
    """
    from scipy.optimize import isotonic_regression

    low, high = binomial_interval(recovered, injected)
    rising = slice(len(low) - low[::-1].argmax())
    snr, injected = snr[rising], injected[rising]
    fraction = recovered[rising] / injected
    best, least, most = (
        _first_crossing(snr, isotonic_regression(curve, weights=injected).x, injected, level)
        for curve in (fraction, high[rising], low[rising])
    )
    return (None, None, None) if best is None else (best, least, most)


def _first_crossing(snr: Array, fraction: Array, injected: Array, level: float) -> float | None:
    above = int(np.searchsorted(fraction, level))
    if above in (0, len(fraction)):
        return None
    pair = slice(above - 1, above + 1)
    # A fraction of 0 or 1 has no probit; it stands for one within a count of that.
    edge = np.minimum(0.5 / (injected[pair] + 1), min(level, 1 - level) / 2)
    probit = special.ndtri(np.clip(fraction[pair], edge, 1 - edge))
    return float(np.exp(np.interp(special.ndtri(level), probit, np.log(snr[pair]))))


def rise_sigma(
    before: tuple[Array, Array], after: tuple[Array, Array], shift: float = 0.0, scale: float = 1.0
) -> Array:
    """Give the significance, in sigma, of p_after > `scale` x p_before + `shift`.

    `before` and `after` are each binomial (events, trials). The result is sqrt(2 ln(likelihood
    ratio)) against the best fit on that boundary, and 0 where the fractions are within it.
    """
    counts = np.array(np.broadcast_arrays(*before, *after), float)
    beyond = counts[2] / counts[3] > scale * counts[0] / counts[1] + shift + 1e-12
    k0, n0, k1, n1 = counts[:, beyond]
    # On the edge of the allowance the log likelihood is concave, so bisect its slope.
    low, high = np.zeros(len(k0)), np.full(len(k0), (1 - shift) / scale)
    for _ in range(44):
        p0 = (low + high) / 2
        p1 = scale * p0 + shift
        rising = (k0 - n0 * p0) * p1 * (1 - p1) + scale * (k1 - n1 * p1) * p0 * (1 - p0) > 0
        low, high = np.where(rising, p0, low), np.where(rising, high, p0)
    sigma = np.zeros(beyond.shape)
    sigma[beyond] = np.sqrt(np.maximum(_deviance(k0, n0, p0) + _deviance(k1, n1, p1), 0))
    return sigma


def _deviance(k: Array, n: Array, p: Array) -> Array:
    return 2 * (special.rel_entr(k, n * p) + special.rel_entr(n - k, n * (1 - p)))
