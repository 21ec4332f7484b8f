"""The evidence for red noise: a Matern 3/2 process, against white noise alone.

The mean and the scale of the errors are marginalised, so only the order of the points counts, not
the size of their scatter. A Kalman filter gives each likelihood in one pass over a light curve.
"""

import numpy as np

from simgen.core.compiled import loop, vector_loop
from simgen.core.medians import medians
from simgen.table import Array, Table
from trainkit.variability.running import steps

NAMES = ("red_evidence", "red_timescale", "red_amplitude")

_SCALES, _AMPLITUDES = 6, 8
_LEAST_AMPLITUDE = 0.35  # Of the typical error; each of the others is twice the last.
_H = _SCALES * _AMPLITUDES
# All hypotheses advance together, as rows of one flat array, which the compiler can vectorise.
_VARIANCE, _LAG, _DECAY, _D00, _D01, _D11, _Y0, _Y1, _U0, _U1, _YY, _YU, _UU, _DET, _END = range(
    0, 15 * _H, _H
)


def red_noise(time: Array, flux: Array, error: Array, offsets: Array) -> Table:
    """Weigh red noise in each run, whose points are in time order.

    Returns
    -------
    red_evidence
        ln of the Bayes factor, averaged over time scales from the median gap to the span, and over
        amplitudes from a third of the noise to 45 times it. NaN for under three points.
    red_timescale, red_amplitude
        Posterior geometric means, in the units of `time` and of `flux`.
    """
    gap, noise = median_gaps(time, offsets), medians(error, offsets)
    found = np.full((len(NAMES), len(gap)), np.nan)
    scratch = (np.empty(size) for size in (_END, _SCALES, _H, _H))
    _weigh(time, flux, error, offsets, gap, noise, found, *scratch)
    return dict(zip(NAMES, found, strict=True))


def median_gaps(time: Array, offsets: Array) -> Array:
    """Give each run's median interval between distinct times."""
    gaps = steps(time, offsets)
    return medians(np.where(gaps > 0, gaps, np.nan), offsets)


@loop
def _weigh(
    time: Array,
    flux: Array,
    error: Array,
    offsets: Array,
    gap: Array,
    noise: Array,
    found: Array,
    state: Array,
    scales: Array,
    likelihood: Array,
    power: Array,
) -> None:
    for run in range(len(gap)):
        start, stop = offsets[run], offsets[run + 1]
        if stop - start < 3 or not gap[run] > 0:
            continue
        span = time[stop - 1] - time[start]
        for k in range(_SCALES):
            scales[k] = gap[run] * (span / gap[run]) ** (k / (_SCALES - 1))
        for h in range(_END):
            state[h] = 0.0
        for h in range(_H):
            state[_VARIANCE + h] = _LEAST_AMPLITUDE**2 * (1 << 2 * (h % _AMPLITUDES))
            state[_DET + h], likelihood[h] = 1.0, 0.0
        yy = yu = uu = 0.0
        for i in range(start, stop):
            y, variance = (flux[i] - flux[start]) / noise[run], (error[i] / noise[run]) ** 2
            yy, yu, uu = yy + y * y / variance, yu + y / variance, uu + 1 / variance
            for k in range(_SCALES):
                lag = np.sqrt(3) * (time[i] - time[max(i - 1, start)]) / scales[k]
                decay = np.exp(-lag) if lag < 30 else 0.0
                for h in range(k * _AMPLITUDES, (k + 1) * _AMPLITUDES):
                    state[_LAG + h], state[_DECAY + h] = lag, decay
            _advance(state, y, variance)
            if (i - start) % 24 == 23 or i == stop - 1:  # Before the products can overflow.
                for h in range(_H):
                    likelihood[h] -= np.log(state[_DET + h]) / 2
                    state[_DET + h] = 1.0
        white, free, best = yy - yu * yu / uu, stop - start - 1, -np.inf
        if not white > 1e-12 * yy:
            continue
        for h in range(_H):
            power[h] = max(state[_YY + h] - state[_YU + h] ** 2 / state[_UU + h], 1e-12 * white)
            likelihood[h] -= (np.log(state[_UU + h] / uu) + free * np.log(power[h] / white)) / 2
            best = max(best, likelihood[h])
        total = scale = amplitude = 0.0
        for h in range(_H):
            weight = np.exp(likelihood[h] - best)
            total += weight
            if weight > 1e-4:
                scale += weight * np.log(scales[h // _AMPLITUDES])
                amplitude += weight * np.log(state[_VARIANCE + h] * power[h] / free) / 2
        found[0, run] = best + np.log(total / _H)
        found[1, run], found[2, run] = np.exp(scale / total), noise[run] * np.exp(amplitude / total)


@vector_loop
def _advance(s: Array, y: float, variance: float) -> None:
    """Take in one point. The filter runs on the data (Y) and on a constant (U), to fit the mean.

    The state is the process and its rate of change; D is its covariance less the stationary one.
    """
    weight = 1 / variance
    for h in range(_H):
        b = s[_DECAY + h] * s[_LAG + h]
        a, d = s[_DECAY + h] + b, s[_DECAY + h] - b  # The transition is [[a, b], [-b, d]].
        p, q, r = s[_D00 + h], s[_D01 + h], s[_D11 + h]
        upper, lower = a * p + b * q, a * q + b * r
        d00, d01 = a * upper + b * lower, d * lower - b * upper
        d11 = b * b * p - 2 * b * d * q + d * d * r
        y0, y1 = a * s[_Y0 + h] + b * s[_Y1 + h], d * s[_Y1 + h] - b * s[_Y0 + h]
        u0, u1 = a * s[_U0 + h] + b * s[_U1 + h], d * s[_U1 + h] - b * s[_U0 + h]
        spread = d00 + s[_VARIANCE + h]
        inverse = 1 / (spread + variance)
        k0, k1, new_y, new_u = spread * inverse, d01 * inverse, y - y0, 1 - u0
        s[_D00 + h], s[_D01 + h], s[_D11 + h] = d00 - k0 * spread, d01 - k0 * d01, d11 - k1 * d01
        s[_Y0 + h], s[_Y1 + h] = y0 + k0 * new_y, y1 + k1 * new_y
        s[_U0 + h], s[_U1 + h] = u0 + k0 * new_u, u1 + k1 * new_u
        s[_YY + h] += new_y * new_y * inverse
        s[_YU + h] += new_y * new_u * inverse
        s[_UU + h] += new_u * new_u * inverse
        s[_DET + h] *= (spread + variance) * weight
