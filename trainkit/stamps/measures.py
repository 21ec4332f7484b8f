"""Compiled measurements of square images, with axes (stamp, y, x) and the source in the middle."""

from functools import partial

import numpy as np

from simgen.core.compiled import kernel, vector_kernel
from simgen.table import Array

ORDERS = 5
"""Gauss-Hermite functions along each axis."""

_REACH = 7  # Pixels from the middle that a fit sees.
_SPAN = 2 * _REACH + 1
_NARROWEST, _WIDEST, _FARTHEST = 0.4, 3.5, 2.0
_MOST_CLIPS = 20
_MOST_SIGMA = np.float32(1e9)  # So that squares stay finite.
_SIGMA_PER_SPREAD = 1.2946  # For Gaussian noise that is clipped at 2.5 sigma.


@partial(kernel, reorder=True, inline=True)
def _clipped(pixels: Array, sky: np.float32, limit: np.float32) -> tuple[np.float32, np.float32]:
    """Give the mean and the mean absolute offset from `sky` of the pixels within `limit` of it."""
    kept = total = spread = np.float32(0)
    for i in range(len(pixels)):
        offset = pixels[i] - sky
        inside = abs(offset) <= limit  # Never for NaN.
        offset = offset if inside else np.float32(0)
        kept += np.float32(1) if inside else np.float32(0)
        total += offset
        spread += abs(offset)
    kept = max(kept, np.float32(1))
    return sky + total / kept, spread / kept


@vector_kernel
def standardise(images: Array) -> tuple[Array, Array]:
    """Give images less their sky and over their noise, with 0 for NaN, and that noise.

    Both come from clipping at 2.5 sigma until they settle, which needs no sorting.
    """
    flat = images.reshape(len(images), -1)
    scaled, noise = np.empty(flat.shape, np.float32), np.empty(len(flat), np.float32)
    for n in range(len(flat)):
        pixels, out = flat[n], scaled[n]
        sky, _ = _clipped(pixels, np.float32(0), np.float32(np.inf))
        sky, spread = _clipped(pixels, sky, np.float32(np.inf))
        for _ in range(_MOST_CLIPS):
            before = spread
            sky, spread = _clipped(pixels, sky, np.float32(2.5 * _SIGMA_PER_SPREAD) * spread)
            if spread == 0 or spread > 0.99 * before:
                spread = spread if spread > 0 else before
                break
        noise[n] = _SIGMA_PER_SPREAD * spread if spread > 0 else 1
        scale = np.float32(1) / noise[n]
        for i in range(len(pixels)):
            value = (pixels[i] - sky) * scale
            out[i] = min(max(value, -_MOST_SIGMA), _MOST_SIGMA) if value == value else np.float32(0)
    return scaled.reshape(images.shape), noise


@vector_kernel
def _hermite(centre: float, width: float, out: Array) -> None:
    """Fill `out` with the Gauss-Hermite functions, each of unit length on these pixels."""
    step = 1 / width
    start = (-_REACH - centre) * step
    # Along a Gaussian the ratio of neighbours changes by a fixed factor, which saves exponentials.
    value, ratio = np.exp(-start * start / 2), np.exp(-step * (start + step / 2))
    factor = np.exp(-step * step)
    for i in range(_SPAN):
        u, below, term = start + i * step, 0.0, value if value > 1e-12 else 0.0
        for k in range(len(out)):
            out[k, i] = term
            below, term = term, u * term - k / 2 * below
        value *= ratio
        ratio *= factor
    for k in range(len(out)):
        length = np.float32(0)
        for i in range(_SPAN):
            length += out[k, i] * out[k, i]
        length = np.float32(1) / np.sqrt(length)
        for i in range(_SPAN):
            out[k, i] *= length


@vector_kernel
def _project(image: Array, across: Array, down: Array, out: Array) -> None:
    first, sums = len(image) // 2 - _REACH, np.empty(_SPAN, np.float32)
    for j in range(len(down)):
        sums[:] = 0
        for y in range(_SPAN):
            weight = down[j, y]
            for x in range(_SPAN):
                sums[x] += weight * image[np.uint32(first + y), np.uint32(first + x)]
        for i in range(len(across)):
            total = np.float32(0)
            for x in range(_SPAN):
                total += sums[x] * across[i, x]
            out[j, i] = total


@kernel
def fit_gaussians(images: Array) -> Array:
    """Give the x, y and sigma, in pixels, of the round Gaussian that best fits each middle.

    At the best fit the first and second Gauss-Hermite terms vanish, so they give the steps. The
    pixels sample a sigma below 1 poorly, and it comes out a few per cent low.
    """
    fits = np.empty((len(images), 3), np.float32)
    across, down = np.empty((3, _SPAN), np.float32), np.empty((3, _SPAN), np.float32)
    terms = np.empty((3, 3), np.float32)
    for n, image in enumerate(images):
        x, y, width = 0.0, 0.0, 1.2
        for _ in range(6):
            _hermite(x, width, across)
            _hermite(y, width, down)
            _project(image, across, down, terms)
            scale = abs(terms[0, 0]) + 1
            dx, dy = terms[0, 1] / scale, terms[1, 0] / scale
            growth = (terms[0, 2] + terms[2, 0]) / scale
            x = min(max(x + width * min(max(1.2 * dx, -0.5), 0.5), -_FARTHEST), _FARTHEST)
            y = min(max(y + width * min(max(1.2 * dy, -0.5), 0.5), -_FARTHEST), _FARTHEST)
            width = min(max(width * (1 + min(max(0.6 * growth, -0.3), 0.4)), _NARROWEST), _WIDEST)
            if abs(dx) + abs(dy) + abs(growth) < 0.02:
                break
        fits[n] = x, y, width
    return fits


@kernel
def shapelets(images: Array, fits: Array) -> Array:
    """Give Gauss-Hermite terms about each fit, in sigma, with axes (stamp, y order, x order)."""
    terms = np.empty((len(images), ORDERS, ORDERS), np.float32)
    across, down = np.empty((ORDERS, _SPAN), np.float32), np.empty((ORDERS, _SPAN), np.float32)
    for n, image in enumerate(images):
        _hermite(fits[n, 0], fits[n, 2], across)
        _hermite(fits[n, 1], fits[n, 2], down)
        _project(image, across, down, terms[n])
    return terms


@vector_kernel
def residuals(images: Array, fits: Array, strength: Array) -> Array:
    """Subtract the Gaussian; give the rms left in its core, its skirt, and two more ways.

    Those are the rms of the residual's Laplacian (roughness), and of its difference from itself
    turned by 180 degrees (lopsidedness).
    """
    out = np.empty((len(images), 4), np.float32)
    across, down = np.empty((1, _SPAN), np.float32), np.empty((1, _SPAN), np.float32)
    left = np.empty((_SPAN, _SPAN), np.float32)
    first = images.shape[1] // 2 - _REACH
    for n, image in enumerate(images):
        x0, y0, width = fits[n]
        _hermite(x0, width, across)
        _hermite(y0, width, down)
        for y in range(_SPAN):
            for x in range(_SPAN):
                left[y, x] = image[first + y, first + x] - strength[n] * down[0, y] * across[0, x]
        core = skirt = rough = uneven = core_area = skirt_area = 1e-6
        scale = 1 / (1.5 * width + 0.7) ** 2
        for y in range(1, _SPAN - 1):
            for x in range(1, _SPAN - 1):
                r2 = ((x - _REACH - x0) ** 2 + (y - _REACH - y0) ** 2) * scale
                near, far = max(1 - r2 / 2, 0), max(1 - abs(r2 - 3) / 2.5, 0)
                value = left[y, x]
                around = left[y - 1, x] + left[y + 1, x] + left[y, x - 1] + left[y, x + 1]
                core += near * value**2
                skirt += far * value**2
                rough += (near + far) * (4 * value - around) ** 2 / 20
                uneven += (near + far) * (value - left[_SPAN - 1 - y, _SPAN - 1 - x]) ** 2 / 2
                core_area += near
                skirt_area += far
        both = core_area + skirt_area
        out[n] = core / core_area, skirt / skirt_area, rough / both, uneven / both
    return np.sqrt(out)


@vector_kernel
def rings(images: Array, order: Array, edges: Array) -> Array:
    """Give each ring's mean, scatter, lowest and highest value, with axes (which, ring, stamp).

    Ring k holds the pixels `order[edges[k]:edges[k + 1]]`.
    """
    out = np.empty((4, len(edges) - 1, len(images)), np.float32)
    for n, pixels in enumerate(images.reshape(len(images), -1)):
        for k in range(len(edges) - 1):
            total = squares = 0.0
            low = high = pixels[order[edges[k]]]
            for index in order[edges[k] : edges[k + 1]]:
                value = pixels[index]
                total += value
                squares += value * value
                low, high = min(low, value), max(high, value)
            count = edges[k + 1] - edges[k]
            out[0, k, n] = total / count
            out[1, k, n] = np.sqrt(max(squares / count - (total / count) ** 2, 0))
            out[2, k, n], out[3, k, n] = low, high
    return out
