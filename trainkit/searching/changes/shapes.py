"""Changes that fill a whole light curve: its scatter, its smoothness and its period."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from simgen.core.lightcurves import offsets_of, rows_of
from simgen.core.seeds import stream
from simgen.table import Array, Table
from trainkit.quality.images import MOST_FLOOR
from trainkit.searching.instrument.noise import robust_rms
from trainkit.searching.instrument.series import Series
from trainkit.variability.periodogram import SLOW_CYCLES, best_periods, false_alarm
from trainkit.variability.red_noise import red_noise
from trainkit.variability.shape.periods import periods

CLEAR, HINT = 3.0, 2.0
"""In sigma: what clearly stands out from the noise, and what may."""

VISIT = 1 / 24
"""Exposures that are under this many days apart are of one visit."""

_CLIP = 3.5
_PRIOR_VISITS, _PRIOR_POINTS = 2, 10
_YEAR, _MANY_DAYS = 365.25, 20
_SAMPLING = 0.7  # The variance of ln of a robust rms, times its degrees of freedom.
_OWN_FLOORS = np.arange(-3, 8, 0.25)
_FLOOR_SPREAD = 0.4  # In ln of the floor of the noise, from one source to another.
_TWINS, _TWIN_ROWS = 3000, 2**18  # In all, and at one time.
_LEVELS = np.linspace(-2.5, 2.3, 25)  # In Gaussian sigma; 30 of the twins lie above the last.
_RESTLESS = 1.15
_FEWEST_CYCLES = 2.5


def smooth(series: Series) -> Table:
    """Test for red noise, and for the excess scatter that it brings."""
    red, points = series.once(_red_noise), series.sources["points"]
    redness = _against_white_noise(red["red_evidence"], points, series.learnt["smooth"])
    sigma = (2 * redness + series.once(excess)) / np.sqrt(5)
    found = {"sigma": sigma, "describes": redness > HINT, "timescale": red["red_timescale"]}
    return found | series.once(excess_rms)


def scatter(series: Series) -> Table:
    """Test for change from one point to the next, and for excess scatter."""
    later = np.diff(series.owner, prepend=-1) == 0
    steps = np.diff(series.change, prepend=0)[later]
    sigma = np.sqrt(series.sigma**2 + np.roll(series.sigma, 1) ** 2)[later]
    offsets = offsets_of((series.sources["points"] - 1).clip(0))
    width = robust_rms(steps, sigma, offsets, np.zeros(len(offsets) - 1))[1]
    sigma = (_in_sigma(width, series.sources) + series.once(excess)) / 2
    return {"sigma": sigma, "describes": sigma > HINT} | series.once(excess_rms)


def periodic(series: Series) -> Table:
    """Test for a sinusoid. It must beat red noise: its evidence, or the power at like periods."""
    points, time, offsets = series.sources["points"], series.time, series.offsets
    span = np.zeros(len(points))
    span[points > 0] = time[offsets[1:][points > 0] - 1] - time[offsets[:-1][points > 0]]
    # Under the null the scatter says nothing of the period, so it may decide how hard to look. A
    # sinusoid that explains a scatter s has the chance s^(3 - points), which must beat the tries.
    least = np.maximum(_RESTLESS, (4.0 * points**2) ** (1 / (points - 3).clip(1)))
    most = 4 * points * np.where(series.sources["scatter"] > least, points, 1)
    cycles = np.minimum(np.maximum(span / series.settings.min_period, points), most)
    best = best_periods(time, series.once(clipped), series.sigma, offsets, cycles)
    with np.errstate(invalid="ignore", divide="ignore"):
        against_red = false_alarm(best["power"], points, best["trials"])
        against_red += np.maximum(series.once(_red_noise)["red_evidence"], 0)
        power = 1 - (1 - best["power"]) / (1 - best["slow_power"])
        independent = np.minimum(points, 1 + 2 / best["background"])
        against_like = false_alarm(power, independent, best["trials"])
    turns = best["frequency"] * span
    # A slow change has aliases at the periods of the calendar.
    of_the_calendar = calendar(best["frequency"], span)
    fast = (turns >= SLOW_CYCLES) & ~of_the_calendar
    log_p = np.where(fast, np.fmin(against_red, against_like), against_red)
    sigma = sigma_of(np.where(turns >= _FEWEST_CYCLES, log_p + np.log(2), 0))
    # The best sinusoid is often an alias of a sharp curve, or half of a binary's orbit. One of the
    # calendar's periods stays as it is, for its flag to see.
    period = 1 / best["frequency"]
    if len(clear := np.flatnonzero((sigma > CLEAR) & ~of_the_calendar)):
        rows = rows_of(offsets, clear)
        own = time[rows], series.change[rows], series.sigma[rows], offsets_of(points[clear])
        fitted = periods(*own, series.settings.min_period)["fitted_period"]
        period[clear] = np.where(np.isnan(fitted), period[clear], fitted)
    found = {"sigma": sigma, "describes": sigma > CLEAR, "period": period}
    error = series.once(excess_rms)["noise"] * np.sqrt(2 / points.clip(1))
    return found | {"amplitude": best["amplitude"], "amplitude_err": error}


def sigma_of(log_p: Array) -> Array:
    """Give the Gaussian deviate that has a chance of exp(`log_p`), which may be above 1."""
    return -special.ndtri_exp(np.fmin(log_p, -1e-3))


def excess(series: Series) -> Array:
    """Give the significance of each source's scatter."""
    return _in_sigma(series.sources["scatter"], series.sources)


def excess_rms(series: Series) -> Table:
    """Give the rms that the `noise` doesn't explain, as an `amplitude`, with its error."""
    weight, points = 1 / series.sigma**2, series.sources["points"]
    weights, free = series.sums(weight).clip(1e-300), series.sources["free"]
    total = series.sums(weight * series.change)
    chi2 = series.sums(weight * series.change**2) - total**2 / weights
    noise, ratio = np.sqrt(points / weights), np.sqrt(np.maximum(chi2 / free - 1, 0))
    error = noise * np.sqrt((1 + 0.5 / ratio.clip(0.1) ** 2) / free)  # Vaughan et al. 2003.
    return {"amplitude": noise * ratio, "amplitude_err": error, "noise": noise}


def lasting_share(series: Series) -> Array:
    """Give the share of the variance beyond the noise that lasts from one exposure to the next.

    It is 1 unless visits have several exposures. Outliers are clipped, but for flares and dips.
    """
    paired = (np.diff(series.owner, prepend=-1) == 0) & (np.diff(series.time, prepend=0) < VISIT)
    pairs, points, variance = series.sums(paired), series.sources["points"], series.sigma**2
    if not np.any(visits := np.minimum(pairs, (points - pairs - 1).clip(0))):
        return np.ones(len(points))
    event = np.isin(series.sources["kind"], ("flare", "dip"))[series.owner]
    change = np.where(event, series.change, series.once(clipped))
    steps = np.diff(change, prepend=0) ** 2 / (variance + np.roll(variance, 1))
    overall = series.sums(change**2 / variance) / series.sources["free"] - 1
    within = series.sums(paired * steps) / pairs.clip(1) - 1
    fleeting = np.clip(within / overall.clip(1e-9), 0, 1) * (overall > 0)
    return 1 - fleeting * visits / (visits + _PRIOR_VISITS)


def smoothness(series: Series) -> Array:
    """Give ln of the factor by which red noise predicts each point better than white noise does."""
    evidence = np.fmax(series.once(_red_noise)["red_evidence"], 0)
    seen = np.minimum(series.sources["scatter"], 1)  # A curve far below its noise shows nothing.
    return seen * evidence / (series.sources["points"] + _PRIOR_POINTS)


def clipped(series: Series) -> Array:
    """Give the changes, held within `_CLIP` x their noise x the source's scatter, if over 1."""
    reach = _CLIP * series.sigma * np.maximum(series.sources["scatter"], 1)[series.owner]
    return np.clip(series.change, -reach, reach)


def white_noise(samples: Sequence[Series]) -> Table:
    """Simulate the evidence for red noise that white noise gives, on the survey's own cadences.

    Returns
    -------
    The `octaves` of the number of points, and for each the `evidence` at the `_LEVELS` of
    significance. The stream is fixed, so that p-values don't depend on the seed.
    """
    time, sigma = (np.concatenate([getattr(s, n) for s in samples]) for n in ("time", "sigma"))
    counts = np.concatenate([series.sources["points"] for series in samples])
    octave = np.where(counts >= 3, _octave(counts), -1)
    octaves, found = np.unique(octave[octave >= 0]), []
    for one in octaves:
        rng = stream(0, "white noise", int(one))
        chosen, evidence = rng.choice(np.flatnonzero(octave == one), _TWINS), []
        for twins in np.array_split(chosen, 1 + counts[chosen].sum() // _TWIN_ROWS):
            rows = rows_of(offsets_of(counts), twins)
            noise = sigma[rows] * rng.standard_normal(len(rows))
            red = red_noise(time[rows], noise, sigma[rows], offsets_of(counts[twins]))
            evidence.append(np.nan_to_num(red["red_evidence"]))
        found.append(np.quantile(np.concatenate(evidence), special.ndtr(_LEVELS)))
    return {"octaves": octaves, "evidence": np.reshape(found, (-1, len(_LEVELS)))}


def _against_white_noise(evidence: Array, points: Array, white: Table) -> Array:
    sigma, octaves = np.zeros(len(points)), white["octaves"]
    nearest = np.searchsorted((octaves[1:] + octaves[:-1]) / 2, _octave(points))
    for number, known in enumerate(white["evidence"]):
        values = evidence[rows := (nearest == number) & np.isfinite(evidence)]
        # Under the null, a Bayes factor of B is rarer than in proportion to 1 / B.
        beyond = sigma_of(special.log_ndtr(-_LEVELS[-1]) - (values - known[-1]))
        sigma[rows] = np.where(values > known[-1], beyond, np.interp(values, known, _LEVELS))
    return sigma


def _red_noise(series: Series) -> Table:
    return red_noise(series.time, series.once(clipped), series.sigma, series.offsets)


def _octave(points: Array) -> Array:
    return np.log2(np.maximum(points, 1)).astype(int)


def _in_sigma(ratio: Array, sources: Table) -> Array:
    """Give the significance of a scatter that is `ratio` times the noise.

    A source may have a floor of its own, u sigma above the usual. The result is the least
    hypot(u, z) over u, where z is what the sampling of its points must then explain.
    """
    share, error = sources["floor_share"], np.sqrt(_SAMPLING / sources["free"])
    u = _OWN_FLOORS[:, np.newaxis]
    factor = np.minimum(np.exp(_FLOOR_SPREAD * u), np.maximum(2 * MOST_FLOOR / sources["floor"], 1))
    left = ratio.clip(1e-3) ** 2 / (1 - share + share * factor**2)
    z = (3 * np.cbrt(np.sqrt(left)) - 3 + error**2 / 2) / error
    return np.sign(z[_OWN_FLOORS == 0][0]) * np.sqrt(np.min(u * u + z * z, axis=0))


def calendar(frequency: Array, span: Array) -> Array:
    """Mark frequencies (per day) of the year or the day: the hour angle, airmass, or an alias.

    That is within 1 / (3 `span`) of one a year; or, in a span of over `_MANY_DAYS`, within 1 /
    `span` + one a year of the range from n a solar day to n a sidereal day, for n > 0.
    """
    harmonic = np.rint(frequency)
    # The sidereal day has one more turn a year, and the seasons put aliases a turn to each side.
    off = np.abs(frequency - harmonic * (1 + 0.5 / _YEAR)) - (harmonic / 2 + 1) / _YEAR
    daily = (harmonic > 0) & (off * span < 1) & (span > _MANY_DAYS)
    return daily | (np.abs(frequency - 1 / _YEAR) * span < 1 / 3)
