"""Light-curve shapes: flux = quiescent + (peak - quiescent) h(t), with h from 0 to 1.

A family is a plain vectorised function of `t`, in days since the survey's first epoch. Its
signature is the only declaration of its parameters. Those named `t0`, `duration` and `period`
are in days, and `phase` is in turns. At t = 0, 1, ... 9 the defaults give the ten-step shapes
of Rowlinson et al. (2019).

A family may also take `frequency` (the image's) and `reference` (that at which fluxes are
stated), in Hz and without defaults. Its h then holds the whole spectrum of what varies.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from simgen.table import Array

Family = Callable[..., Array]
Value = float | Array

_LN2 = np.log(2)
_SIGMA_PER_FWHM = 1 / np.sqrt(8 * _LN2)
_PAPER_FWHM = 4 * np.sqrt(_LN2)
_WAVES = 10
_WAVE_HEIGHT = np.sqrt(2 / _WAVES) / 5
_WAVE_EDGES = [NormalDist(0, 2**0.5).inv_cdf(p) for p in np.linspace(0.501, 0.997, _WAVES + 1)]


def flare(t: Array, t0: Value = 5.0, duration: Value = 1.0) -> Array:
    """Give h = 1 from `t0` until `t0` + `duration`, and 0 otherwise."""
    return ((t >= t0) & (t < t0 + duration)).astype(float)


def turn_on(t: Array, t0: Value = 5.0) -> Array:
    """Give h = 0 (quiescent) before `t0`, and 1 (the peak) from then on."""
    return (t >= t0).astype(float)


def turn_off(t: Array, t0: Value = 5.0) -> Array:
    """Give h = 1 (the peak) before `t0`, and 0 (quiescent) from then on."""
    return 1 - turn_on(t, t0)


def slow_rise(t: Array, t0: Value = 1.0, duration: Value = 8.0) -> Array:
    """Give a linear rise, h = (t - `t0`) / `duration`, held between 0 and 1."""
    return np.clip((t - t0) / duration, 0, 1)


def slow_fall(t: Array, t0: Value = 1.0, duration: Value = 8.0) -> Array:
    """Give a linear fall, h = 1 - (t - `t0`) / `duration`, held between 0 and 1."""
    return 1 - slow_rise(t, t0, duration)


def fred(t: Array, t0: Value = 2.0, duration: Value = 1.0) -> Array:
    """Give a step and exponential decay: h = 2^(-(t - `t0`) / `duration`), and 0 before `t0`."""
    return (t >= t0) * np.exp2(np.minimum(t0 - t, 0) / duration)


def gaussian(t: Array, t0: Value = 4.0, duration: Value = _PAPER_FWHM) -> Array:
    """A Gaussian that peaks at `t0`, with a full width at half maximum of `duration`."""
    return np.exp(-0.5 * ((t - t0) / (duration * _SIGMA_PER_FWHM)) ** 2)


def periodic(t: Array, period: Value = 4.0, phase: Value = 0.0) -> Array:
    """Give a sinusoid, h = (1 + sin(2 pi (t / `period` + `phase`))) / 2."""
    return (1 + np.sin(2 * np.pi * (t / period + phase))) / 2


def scintillation(t: Array, duration: Value = 2.0, phase: Value = 0.0) -> Array:
    """Smooth random wandering, as refractive scintillation gives; not one of the paper's eight.

    Its autocorrelation is near exp(-(lag / `duration`)^2), and 0 and 1 lie 2.5 standard
    deviations from its mean. Each `phase` gives another realisation.
    """
    precision = np.result_type(t, 1.0)
    waves = sum(
        np.cos(rate * t + start, dtype=precision) for rate, start in _waves(duration, phase)
    )
    return np.clip(0.5 + _WAVE_HEIGHT * np.asarray(waves), 0, 1)


def _waves(duration: Value, phase: Value) -> Iterator[tuple[Value, Value]]:
    """Give angular frequencies, one from each slice of a Gaussian spectrum, and their phases."""
    for k in range(_WAVES):
        # Multiples of irrational numbers spread one phase into many unrelated ones.
        spread = ((phase + 1) * 1e4 * np.sqrt(2 * k + n) for n in (2.3, 3.1))
        jitter, start = (turns - np.floor(turns) for turns in spread)  # Far quicker than % 1.
        yield (_WAVE_EDGES[k] + jitter * np.diff(_WAVE_EDGES)[k]) / duration, 2 * np.pi * start


def constant(t: Array) -> Array:
    """No variability: a stable source."""
    return np.zeros_like(t, dtype=float)


VARIABLE: dict[str, Family] = {
    family.__name__: family
    for family in (flare, turn_on, turn_off, slow_rise, slow_fall, fred, gaussian, periodic)
}
OTHERS: dict[str, Family] = {"scintillation": scintillation, "constant": constant}
"""Families that 'all' leaves out."""


def _periodic_mean(start: Array, exposure: Value, period: Value, phase: Value) -> Array:
    """Give `periodic`'s mean: its swing at mid-exposure x sin(pi x) / (pi x), for x periods."""
    from simgen.sources.processes import sine

    half = np.maximum(exposure / period / 2, 1e-100)
    mean = sine((start + exposure / 2) * (1 / period) + phase)
    mean *= sine(half) / (4 * np.pi * half)
    return mean + 0.5


def _scintillation_integral(t: Array, duration: Value, phase: Value) -> Array:
    from simgen.sources.processes import sine

    waves = sum(
        sine((rate * t + start) / (2 * np.pi)) / rate for rate, start in _waves(duration, phase)
    )
    return t / 2 + _WAVE_HEIGHT * np.asarray(waves)


def _ramp_integral(t: Array, t0: Value, duration: Value) -> Array:
    return slow_rise(t, t0, duration) ** 2 * duration / 2 + np.maximum(t - t0 - duration, 0)


def _gaussian_integral(t: Array, t0: Value, duration: Value) -> Array:
    from scipy.special import ndtr

    sigma = duration * _SIGMA_PER_FWHM
    return np.sqrt(2 * np.pi) * sigma * ndtr((t - t0) / sigma)


# Antiderivatives, so that an event of any brevity is averaged exactly.
_INTEGRALS: dict[Family, Family] = {
    flare: lambda t, t0, duration: np.clip(t - t0, 0, duration),
    turn_on: lambda t, t0: np.maximum(t - t0, 0),
    turn_off: lambda t, t0: np.minimum(t - t0, 0),
    slow_rise: _ramp_integral,
    slow_fall: lambda t, t0, duration: t - _ramp_integral(t, t0, duration),
    fred: lambda t, t0, duration: -np.exp2(np.minimum(t0 - t, 0) / duration) * duration / _LN2,
    gaussian: _gaussian_integral,
    scintillation: _scintillation_integral,
    constant: constant,
}

SAMPLES_PER_EXPOSURE = 64
_SAMPLES_PER_PACE, _MOST_SAMPLES = 4, 1024
_HALF_MINUTE = 30.001 / 86400


@lru_cache(maxsize=256)
def supplied_to(family: Family) -> list[str]:
    """List which of `frequency` and `reference` a family takes without a default."""
    _, *taken = inspect.signature(family).parameters.values()
    return [p.name for p in taken if p.name in ("frequency", "reference") and p.default is p.empty]


def modulates(family: Family) -> bool:
    """Say whether a family's h multiplies the source's whole flux, as scintillation does."""
    return getattr(family, "modulates", False)


def exposure_mean(
    family: Family, start: Array, exposure: Value, parameters: Mapping[str, Value]
) -> Array:
    """Average a shape over exposures that begin at `start` and last `exposure` days.

    The paper's families are integrated exactly, and physical ones are sampled as finely as their
    `pace` demands. A user's family is sampled at `SAMPLES_PER_EXPOSURE` evenly spaced instants,
    or if it takes the frequency, at no more than one in 30 s. An exposure of zero is an instant.
    """
    if not np.any(exposure):
        return family(start, **parameters)
    if family is periodic:
        return _periodic_mean(start, exposure, **parameters)
    if pace := getattr(family, "pace", None):
        count = np.minimum(_SAMPLES_PER_PACE * exposure / pace(parameters), _MOST_SAMPLES)
        return _sampled(family, start, exposure, parameters, count)
    integral = _INTEGRALS.get(family)
    if integral is None and supplied_to(family):
        count = np.minimum(exposure / _HALF_MINUTE, SAMPLES_PER_EXPOSURE)
        return _sampled(family, start, exposure, parameters, count)
    if integral is None:
        instants = (np.arange(SAMPLES_PER_EXPOSURE) + 0.5) / SAMPLES_PER_EXPOSURE
        total = sum(family(start + share * exposure, **parameters) for share in instants)
        return np.asarray(total) / SAMPLES_PER_EXPOSURE
    end = start + exposure
    width = end - start
    area = integral(end, **parameters) - integral(start, **parameters)
    mean = np.clip(area / np.where(width > 0, width, 1), 0, 1)
    return mean if np.all(width > 0) else np.where(width > 0, mean, family(start, **parameters))


def _sampled(
    family: Family, start: Array, exposure: Value, parameters: Mapping[str, Value], count: Value
) -> Array:
    """Average a family over `count` evenly spaced instants of each exposure; counts may differ."""
    if np.max(count) <= 1:
        return family(start + exposure / 2, **parameters)
    count = np.maximum(np.ceil(count), 1)
    arrays = np.broadcast_arrays(start, exposure / count, count, *parameters.values())
    start, step, counts, *values = (array.ravel() for array in arrays)
    total, rows = np.zeros(len(start)), np.arange(len(start))
    for instant in range(int(counts.max())):
        rows = rows[counts[rows] > instant]
        own = {name: column[rows] for name, column in zip(parameters, values, strict=True)}
        total[rows] += family(start[rows] + (instant + 0.5) * step[rows], **own)
    return (total / counts).reshape(arrays[0].shape)
