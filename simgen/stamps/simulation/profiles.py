"""Elliptical Moffat profiles, which serve for stars and, made wider, for galaxies."""

import math
from typing import NamedTuple

import numpy as np

from simgen.core.compiled import vector_kernel
from simgen.table import Array


class Shape(NamedTuple):
    """An ellipse as a matrix of squared FWHMs, in pixels. Blurring adds these matrices."""

    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0

    @classmethod
    def ellipse(cls, major: float, minor: float, angle: float) -> "Shape":
        """Give the shape with these FWHMs, and its major axis at `angle` radians from x."""
        c, s, a, b = math.cos(angle), math.sin(angle), major**2, minor**2
        return cls(a * c * c + b * s * s, (a - b) * c * s, a * s * s + b * c * c)

    @property
    def fwhm(self) -> float:
        """The geometric mean of the two FWHMs."""
        return (self.xx * self.yy - self.xy**2) ** 0.25


POINT = Shape()


class Psf(NamedTuple):
    """A PSF of the form (1 + r^2 / alpha^2)^-beta. `beta` is a multiple of 1/2, from 1.5 to 7.5."""

    shape: Shape
    beta: float = 3.0


def moffat(size: int, sources: Array, psf: Psf) -> Array:
    """Draw sources with brightness proportional to (1 + r^2 / alpha^2)^-beta.

    Parameters
    ----------
    sources
        One row each: x and y from the middle pixel, total flux, and the source's own `Shape`.
    """
    return _moffat(size, sources, *psf.shape, round(2 * psf.beta))


@vector_kernel
def _moffat(size: int, sources: Array, pxx: float, pxy: float, pyy: float, halves: int) -> Array:
    image = np.zeros(size * size, np.float32)
    ys, xs = np.empty_like(image), np.empty_like(image)
    for row in range(size):
        for column in range(size):
            ys[row * size + column], xs[row * size + column] = row - size // 2, column - size // 2
    stretch, one = 4 * (2 ** (2 / halves) - 1), np.float32(1)
    for source in sources:
        xx, xy, yy = source[3] + pxx, source[4] + pxy, source[5] + pyy
        area = xx * yy - xy * xy
        peak = np.float32(source[2] * (halves / 2 - 1) * stretch / (np.pi * np.sqrt(area)))
        x0, y0, scale = np.float32(source[0]), np.float32(source[1]), stretch / area
        a, b, c = np.float32(yy * scale), np.float32(-2 * xy * scale), np.float32(xx * scale)
        for i in range(len(image)):
            x, y = xs[i] - x0, ys[i] - y0
            # A square root and repeated squares vectorise, and a general power does not.
            p2 = one / (one + a * x * x + b * x * y + c * y * y)
            p4 = p2 * p2
            low = (np.sqrt(p2) if halves & 1 else one) * (p2 if halves & 2 else one)
            image[i] += peak * low * (p4 if halves & 4 else one) * (p4 * p4 if halves & 8 else one)
    return image.reshape(size, size)


@vector_kernel
def correlate(image: Array, weights: Array) -> Array:
    """Correlate a square image with a small square of `weights`. The image's edges wrap round."""
    size, reach = len(image), len(weights) // 2
    margin = reach * (size + 1)
    flat = image.ravel()
    padded = np.concatenate((flat[len(flat) - margin :], flat, flat[:margin]))
    out = np.zeros(size * size, np.float32)
    for y in range(len(weights)):
        for x in range(len(weights)):
            weight, moved = np.float32(weights[y, x]), padded[y * size + x :]
            if weight != 0:
                for i in range(len(out)):
                    out[i] += weight * moved[i]
    return out.reshape(size, size)
