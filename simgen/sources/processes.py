"""Compiled functions of time: a sine, and random processes.

Nothing is drawn in sequence. Each random number is a hash of the realisation and of a place on a
fixed lattice, so any survey, block or worker sees the same curve.
"""

import math
from collections.abc import Callable
from functools import wraps
from statistics import NormalDist

import numpy as np

from simgen.core.compiled import kernel
from simgen.table import Array

_BITS = 14
_NORMAL = np.array([NormalDist().inv_cdf((k + 0.5) / 2**_BITS) for k in range(2**_BITS)])
_NORMAL /= _NORMAL.std()

# The walk's anchors are this many time scales apart, and so independent. Each level of the
# bridge between two of them halves the step.
_ANCHORS, _LEVELS = 16.0, 20
_STEPS = _ANCHORS / 2.0 ** np.arange(1, _LEVELS + 1)
_PULL, _SCATTER = 0.5 / np.cosh(_STEPS), np.sqrt(np.tanh(_STEPS))

_FLARE_TAIL = 16.0  # Time scales after which a flare is taken to be over.

# Taylor coefficients, highest first, of sin(x) / x in x^2; good to 1e-16 up to a quarter turn.
_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))


def _elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compile a function of flat arrays, so that it takes any arrays that broadcast together."""
    compiled = kernel(function)

    @wraps(function)
    def broadcast(*given: Array) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, given))
        whole = (v if np.shape(v) == shape else np.broadcast_to(v, shape) for v in given)
        return compiled(*(np.require(v, float, ["C", "W"]).ravel() for v in whole)).reshape(shape)

    return broadcast


@_elementwise
def sine(turns: Array) -> Array:
    """Give sin(2 pi turns), ten times as fast as NumPy does in double precision."""
    values = np.empty(len(turns))
    for i in range(len(turns)):
        rest = turns[i] - np.rint(turns[i])
        x, total = 2 * np.pi * np.copysign(min(abs(rest), 0.5 - abs(rest)), rest), 0.0
        for order in range(len(_SERIES)):
            total = total * (x * x) + _SERIES[order]
        values[i] = total * x
    return values


@kernel
def _hash(key: np.uint64, place: int) -> np.uint64:
    """Give output number `place` of the generator SplitMix64."""
    x = key + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def _key(phase: float) -> np.uint64:
    """Hash `phase` to the key of its realisation; rounded to 1e-9, so that it survives as text."""
    return _hash(np.uint64(1), round(phase * 1e9))


@kernel
def _normal(key: np.uint64, place: int) -> float:
    return _NORMAL[_hash(key, place) >> np.uint64(64 - _BITS)]


@kernel
def _uniform(key: np.uint64, place: int) -> float:
    return float(_hash(key, place) >> np.uint64(11)) / 2.0**53


@_elementwise
def walk(time: Array, phase: Array) -> Array:
    """Give a Gaussian process of unit variance whose autocorrelation is exp(-|lag|).

    The stretch that holds each instant is halved 20 times, drawing its middle given its two ends.
    """
    values = np.empty(len(time))
    for i in range(len(time)):
        key, place = _key(phase[i]), time[i] / _ANCHORS * 2**_LEVELS
        cell = int(np.floor(place))
        start = cell >> _LEVELS << _LEVELS
        left, right = _normal(key, start), _normal(key, start + 2**_LEVELS)
        for level in range(_LEVELS):
            shift = _LEVELS - 1 - level
            middle = _PULL[level] * (left + right)
            middle += _SCATTER[level] * _normal(key, (cell >> shift | 1) << shift)
            later = cell >> shift & 1
            left, right = middle if later else left, right if later else middle
        values[i] = left + (place - cell) * (right - left)
    return values


@_elementwise
def smooth(time: Array, phase: Array, layer: Array) -> Array:
    """Give a Gaussian process of unit variance whose autocorrelation is exp(-lag^2).

    It is white noise at each half unit of time, blurred. Each whole `layer` is independent.
    """
    values = np.empty(len(time))
    for i in range(len(time)):
        key, place = _hash(_key(phase[i]), int(layer[i])), 2 * time[i]
        cell, total = int(np.floor(place)), 0.0
        for point in range(cell - 3, cell + 5):
            total += _normal(key, point) * np.exp(-0.5 * (place - point) ** 2)
        values[i] = total / np.pi**0.25
    return values


@_elementwise
def flares(time: Array, phase: Array, duration: Array, slope: Array, spread: Array) -> Array:
    """Add up flares that start at random, at a mean rate of one in each unit of time.

    Their energies E run from 1 / `spread` to 1, with dN/dE proportional to E^`slope`. Each rises
    at once to E^(2/3), and decays on the time scale `duration` E^(1/3).
    """
    values = np.zeros(len(time))
    for i in range(len(time)):
        source, now, index, span = _key(phase[i]), time[i], slope[i] + 1, np.log(spread[i])
        earliest = now - _FLARE_TAIL * duration[i]
        for cell in range(int(np.floor(earliest)), int(np.floor(now)) + 1):
            key, start, number = _hash(source, cell), float(cell), 0  # Waits are exponential.
            while (start := start - np.log1p(-_uniform(key, number))) <= min(cell + 1, now):
                share, number = _uniform(key, number + 1), number + 2
                if start > earliest:
                    above = np.log1p(share * np.expm1(index * span)) / index
                    size = np.exp(((above if index else share * span) - span) / 3)
                    values[i] += size**2 * np.exp((start - now) / (duration[i] * size))
    return values
