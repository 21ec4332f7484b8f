"""Families with physical time scales and spectra. 'all' leaves them out.

`frequency` is that of the image, and `reference` the one at which `peak` and `quiescent` are
stated, both in Hz. In a random family, each `phase` gives another realisation.
"""

from collections.abc import Callable, Mapping

import numpy as np

from simgen.core.errors import InputError
from simgen.core.photometry import MAGNITUDES_PER_E_FOLD
from simgen.sources.families import Family, Value
from simgen.table import Array

PHYSICAL: dict[str, Family] = {}

_KELVIN_PER_HZ = 4.799243e-11  # h / k.
_MOST_FLARES_AT_ONCE = 100
POSITIVE = (1e-9, np.inf)
SHARE = (0, 1)


def physical(
    pace: Callable[[Mapping[str, Array]], Array],
    modulates: bool = False,
    **bounds: tuple[float, float],
) -> Callable[[Family], Family]:
    """Register a family, with the ranges that its parameters must keep to.

    `pace` gives the days in which it can change markedly, which sets how finely an exposure is
    sampled. If it `modulates`, h is a factor near 1 on the source's own flux and spectrum.
    """

    def register(family: Family) -> Family:
        vars(family).update(pace=pace, modulates=modulates, bounds=bounds)
        return PHYSICAL.setdefault(family.__name__, family)

    return register


@physical(lambda p: p["duration"] / 10, modulates=True, sigma_mag=(0, 10))
def random_walk(
    t: Array,
    frequency: Value,
    reference: Value,
    duration: Value = 200.0,
    sigma_mag: Value = 0.15,
    sigma_index: Value = 0.5,
    phase: Value = 0.0,
) -> Array:
    """A damped random walk in magnitude, as of an AGN, about a median of 1.

    Its structure function is 2 sigma^2 (1 - exp(-lag / `duration`)). Sigma is `sigma_mag` at
    the reference and goes as frequency^`sigma_index`, so the source is bluer when brighter.
    """
    from simgen.sources.processes import walk

    sigma = sigma_mag / MAGNITUDES_PER_E_FOLD * frequency_ratio(frequency, reference) ** sigma_index
    return np.exp(sigma * walk(t / duration, phase))


@physical(
    lambda p: p["duration"] * frequency_ratio(p["frequency"], p["reference"]) ** -2.2,
    modulates=True,
    modulation=(0, 3),
)
def refractive(
    t: Array,
    frequency: Value,
    reference: Value,
    duration: Value = 10.0,
    modulation: Value = 0.2,
    phase: Value = 0.0,
) -> Array:
    """Refractive scintillation in strong Kolmogorov scattering: log-normal, with a mean of 1.

    At the reference its rms is `modulation`, and its logarithm has the autocorrelation
    exp(-(lag / `duration`)^2). They go as frequency^(17/30) and frequency^(-11/5).
    """
    from simgen.sources.processes import smooth

    ratio = frequency_ratio(frequency, reference)
    # A blend of the two nearest octaves of time scale keeps neighbouring bands correlated.
    octave, part = np.divmod(-2.2 * np.log2(ratio), 1)
    screen = np.sqrt(1 - part) * smooth(t / duration / 2**octave, phase, octave)
    if np.any(part):
        screen += np.sqrt(part) * smooth(t / duration / 2 ** (octave + 1), phase, octave + 1)
    variance = np.log1p((modulation * ratio ** (17 / 30)) ** 2)
    return np.exp(np.sqrt(variance) * screen - variance / 2)


@physical(
    lambda p: 2 * p["duration"] * frequency_ratio(p["frequency"], p["reference"]) ** 1.2,
    modulates=True,
    scintles=(1, np.inf),
)
def diffractive(
    t: Array,
    frequency: Value,
    reference: Value,
    duration: Value = 0.02,
    scintles: Value = 1.0,
    phase: Value = 0.0,
) -> Array:
    """Diffractive scintillation, as of a pulsar: a mean of 1 and a variance of 1 / `scintles`.

    `scintles` is the number across the band, and those beyond the first go as frequency^(-22/5).
    The time scale `duration` goes as frequency^(6/5). Bands are independent.
    """
    from simgen.sources.processes import smooth

    ratio = frequency_ratio(frequency, reference)
    screen = smooth(t / (duration * ratio**1.2), phase, np.rint(1e3 * np.log(ratio)))
    # The cube root of a gamma variate is very nearly Gaussian (Wilson and Hilferty 1931).
    variance = 1 / (9 * (1 + (scintles - 1) * ratio**-4.4))
    return np.maximum(1 - variance + np.sqrt(variance) * screen, 0) ** 3


@physical(
    lambda p: p["duration"] / np.cbrt(p["energy_range"]),
    flare_rate=POSITIVE,
    energy_slope=(-10, 10),
    energy_range=(1, 1e12),
    temperature=(0, np.inf),
)
def flare_star(
    t: Array,
    frequency: Value,
    reference: Value,
    duration: Value = 0.03,
    flare_rate: Value = 3.0,
    energy_slope: Value = -2.0,
    energy_range: Value = 1000.0,
    temperature: Value = 9000.0,
    phase: Value = 0.0,
) -> Array:
    """Flares at random times, `flare_rate` a day, with dN/dE proportional to E^`energy_slope`.

    The greatest reaches 1, decays by e in `duration`, and has `energy_range` times the energy of
    the least. Heights go as E^(2/3) and durations as E^(1/3). The spectrum is a black body's at
    `temperature` (K), or flat if that is 0.
    """
    from simgen.sources.processes import flares

    if np.max(duration * flare_rate) > _MOST_FLARES_AT_ONCE:
        raise InputError(
            f"flare_star: duration x flare_rate must be at most {_MOST_FLARES_AT_ONCE}; so many "
            "flares at once are a steady glow."
        )
    given = phase, duration * flare_rate, energy_slope, energy_range
    hot = np.greater(temperature, 0)
    colour = black_body(frequency, reference, np.where(hot, temperature, 1e4))
    return flares(t * flare_rate, *given) * np.where(hot, colour, 1)


@physical(
    lambda p: p["duration"] / 10,
    rise_index=(0.1, 10),
    decay_index=(0.1, 10),
    electron_index=(1, 10),
)
def synchrotron(
    t: Array,
    frequency: Value,
    reference: Value,
    t0: Value = 2.0,
    duration: Value = 30.0,
    rise_index: Value = 2.5,
    decay_index: Value = 1.0,
    electron_index: Value = 3.0,
) -> Array:
    """An expanding, self-absorbed synchrotron source that is born at `t0` (Chevalier 1998).

    While it is opaque it goes as age^`rise_index` frequency^(5/2), and once it is transparent as
    age^-`decay_index` frequency^(-(p - 1) / 2), where p is `electron_index`. At the reference it
    peaks at 1, at the age `duration`; lower frequencies peak later.
    """
    # The optical depth at the peak solves exp(depth) = 1 + k depth: by Newton's method.
    k = 1 + decay_index / rise_index
    at_peak = 2 * np.log(k)
    for _ in range(8):
        at_peak = at_peak - (np.expm1(at_peak) - k * at_peak) / (np.exp(at_peak) - k)
    age, ratio = np.maximum((t - t0) / duration, 1e-9), frequency_ratio(frequency, reference)
    depth = at_peak * ratio ** (-2 - electron_index / 2) * age ** -(rise_index + decay_index)
    return (t > t0) * age**rise_index * np.expm1(-depth) * (ratio**2.5 / np.expm1(-at_peak))


@physical(
    lambda p: np.minimum(p["duration"], p["fade"]) / 10,
    fade=POSITIVE,
    cooling=POSITIVE,
    temperature=(100, np.inf),
    final_temperature=(100, np.inf),
)
def supernova(
    t: Array,
    frequency: Value,
    reference: Value,
    t0: Value = 2.0,
    duration: Value = 18.0,
    fade: Value = 20.0,
    temperature: Value = 15_000.0,
    final_temperature: Value = 5000.0,
    cooling: Value = 25.0,
) -> Array:
    """A cooling black body that explodes at `t0`.

    At the reference it rises as age^2 at first, peaks at 1 at the age `duration`, and in the end
    falls by e in each `fade` days. It cools from `temperature` towards `final_temperature` (K),
    by e in `cooling` days, so blue light peaks first.
    """
    age = np.maximum(t - t0, 0)
    rise, fall = np.minimum(age / duration, 1), np.exp(np.minimum(duration - age, 0) / fade)
    now = final_temperature + (temperature - final_temperature) * np.exp(-age / cooling)
    shape = (rise * (2 - rise)) ** 2 * 2 * fall / (1 + fall**2)
    return shape * black_body(frequency, reference, now)


@physical(
    lambda p: p["period"] * p["eclipse_width"] / 4,
    modulates=True,
    eclipse_depth=SHARE,
    secondary_ratio=SHARE,
    eclipse_width=(1e-6, 0.5),
    ellipsoidal=SHARE,
    asymmetry=(-0.5, 0.5),
)
def eclipsing(
    t: Array,
    period: Value = 1.3,
    eclipse_depth: Value = 0.4,
    secondary_ratio: Value = 0.5,
    eclipse_width: Value = 0.1,
    phase: Value = 0.0,
    ellipsoidal: Value = 0.0,
    asymmetry: Value = 0.0,
) -> Array:
    """A binary that is 1 between eclipses, and at zero phase is in mid-eclipse at t = 0.

    The primary eclipse takes the share `eclipse_depth` of the light, and the secondary, half a
    `period` later, `secondary_ratio` of that. Each is a dip of cos^2 that lasts `eclipse_width`
    of the period; at 0.5 they meet, as in a contact binary. Tides dim it by the share
    `ellipsoidal` towards each eclipse, and spots raise one maximum and lower the other by
    `asymmetry`.
    """
    half_turns = 2 * (t / period + phase)
    nearest = np.rint(half_turns)
    dip = np.cos(np.pi / 2 * np.minimum(np.abs(half_turns - nearest) / eclipse_width, 1)) ** 2
    eclipses = 1 - eclipse_depth * dip * np.where(nearest % 2, secondary_ratio, 1)
    if not (np.any(ellipsoidal) or np.any(asymmetry)):
        return eclipses
    side = np.sin(np.pi * half_turns)
    return eclipses * (1 - ellipsoidal * (1 - side**2) + asymmetry * side)


def frequency_ratio(frequency: Value, reference: Value) -> Array:
    """Give frequency / reference, or 1 for a band whose frequency is unknown."""
    return np.where(np.isnan(frequency), 1, np.divide(frequency, reference))


def black_body(frequency: Value, reference: Value, temperature: Value) -> Array:
    """Give B(frequency) / B(reference), for Planck's B = nu^3 / (exp(h nu / k T) - 1)."""
    x, x0 = (_KELVIN_PER_HZ * nu / temperature for nu in (frequency, reference))
    planck = (frequency / reference) ** 3 * np.exp(x0 - x) * np.expm1(-x0) / np.expm1(-x)
    return np.where(np.isnan(frequency), 1, planck)
