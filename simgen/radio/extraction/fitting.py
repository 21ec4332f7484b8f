"""Least-squares fits of the beam to point sources, each with its neighbours subtracted.

Sources are rows of x, y (pixels) and height. Distances are those of the beam's quadratic form,
in which the beam is exp(-distance^2). `forms` holds that form at each source.
"""

import numpy as np
from scipy.spatial import KDTree

from simgen.core.compiled import kernel
from simgen.radio.images.beam import box
from simgen.table import Array, Arrays

_HALF_POWER = np.log(2)
_REACH = 5.0  # Pixels count out to where the beam is exp(-5).
_NEIGHBOURS = 6.0
_RESOLVED = 1.5  # About the beam's full width at half maximum.
_SWEEPS = 12


def distinct(x: Array, y: Array, form: Array) -> Array:
    """Mark the peaks that are not within about one FWHM of the beam from an earlier one."""
    keep = np.ones(len(x), bool)
    close = _tree(np.column_stack([x, y]), form).query_pairs(_RESOLVED, output_type="ndarray")
    keep[close[:, 1]] = False
    return keep


def fit_blind(
    data: Array, x: Array, y: Array, background: Array, floor: Array, forms: Array
) -> Array:
    """Fit each peak's x, y and height, to its core and the pixels `floor` over `background`."""
    sources = np.column_stack([x, y, data[y, x] - background]).astype(float)
    _fit_all(data, sources, (background, floor, forms), _neighbours(sources, sources, forms), True)
    return sources


def fit_forced(
    data: Array, x: Array, y: Array, background: Array, blind: Array, forms: Array
) -> Array:
    """Fit the beam's height at each fixed (x, y), with the `blind` sources subtracted."""
    sources = np.column_stack([x, y, np.zeros(len(x))])
    local = background, np.full(len(x), -np.inf), forms
    _fit_all(data, sources, local, _neighbours(sources, blind, forms), False)
    return sources[:, 2]


def _tree(sources: Array, form: Array) -> KDTree:
    return KDTree(sources[:, :2] @ np.linalg.cholesky(form))


def _neighbours(sources: Array, others: Array, forms: Array) -> Arrays:
    """Give `others`, bounds and rows: those near source i are rows[bounds[i]:bounds[i + 1]]."""
    form = forms.mean(axis=0) if len(forms) else np.eye(2)
    pairs = _tree(sources, form).sparse_distance_matrix(
        _tree(others, form), _NEIGHBOURS, output_type="ndarray"
    )
    pairs.sort(order=["i", "j"])
    pairs = pairs[pairs["i"] != pairs["j"]] if others is sources else pairs
    return others, np.searchsorted(pairs["i"], np.arange(len(sources) + 1)), pairs["j"].copy()


@kernel
def _squared(form: Array, dx: float, dy: float) -> float:
    return (form[0, 0] * dx + 2 * form[0, 1] * dy) * dx + form[1, 1] * dy * dy


@kernel
def _fit_all(data: Array, sources: Array, local: Arrays, nearby: Arrays, free: bool) -> None:
    """Fit each source in turn, and again while any of its neighbours still changes."""
    (background, floor, forms), (others, bounds, neighbours) = local, nearby
    starts, moved = sources.copy(), np.ones(len(others), np.bool_)
    for sweep in range(_SWEEPS if free else 1):
        for index, source in enumerate(sources):
            near = neighbours[bounds[index] : bounds[index + 1]]
            if sweep and not moved[near].any():
                moved[index] = False
                continue
            x, y, before, form = starts[index, 0], starts[index, 1], source[2], forms[index]
            pixels = _pixels(data, x, y, background[index], floor[index], form, others[near])
            if free:
                _move(source, pixels, form)
                strayed = _squared(form, source[0] - x, source[1] - y)
                if not strayed < _HALF_POWER + form[0, 0] + form[1, 1]:
                    source[0], source[1] = x, y
            source[2] = _height(source, pixels, form)
            if free:
                moved[index] = abs(source[2] - before) > 0.003 * floor[index]


@kernel
def _pixels(
    data: Array, x: float, y: float, background: float, floor: float, form: Array, others: Array
) -> Array:
    """List x, y and value, less background and neighbours, of core pixels and any over `floor`."""
    bottom, top, left, right = box(data.shape, x, y, form, _REACH)
    pixels, count = np.empty(((top - bottom) * (right - left), 3)), 0
    for j in range(bottom, top):
        for i in range(left, right):
            value, distance = data[j, i] - background, _squared(form, i - x, j - y)
            core = distance < _HALF_POWER or max(abs(i - x), abs(j - y)) <= 1
            if np.isfinite(value) and distance < _REACH and (core or value > floor):
                for other in range(len(others)):
                    apart = _squared(form, i - others[other, 0], j - others[other, 1])
                    value -= others[other, 2] * np.exp(-apart)
                pixels[count, 0], pixels[count, 1], pixels[count, 2] = i, j, value
                count += 1
    return pixels[:count]


@kernel
def _height(source: Array, pixels: Array, form: Array) -> float:
    """Give the least-squares height sum(B value) / sum(B^2), for the beam B at the source."""
    overlap = norm = 0.0
    for pixel in range(len(pixels)):
        shape = np.exp(-_squared(form, pixels[pixel, 0] - source[0], pixels[pixel, 1] - source[1]))
        overlap, norm = overlap + shape * pixels[pixel, 2], norm + shape * shape
    return overlap / norm


@kernel
def _move(source: Array, pixels: Array, form: Array) -> None:
    """Take Gauss-Newton steps in position, with the height refitted before each."""
    for _ in range(20):
        height = _height(source, pixels, form)
        xx = xy = yy = x_pull = y_pull = 0.0
        for pixel in range(len(pixels)):
            dx, dy = pixels[pixel, 0] - source[0], pixels[pixel, 1] - source[1]
            model = height * np.exp(-_squared(form, dx, dy))
            by_x = 2 * model * (form[0, 0] * dx + form[0, 1] * dy)
            by_y = 2 * model * (form[0, 1] * dx + form[1, 1] * dy)
            xx, xy, yy = xx + by_x * by_x, xy + by_x * by_y, yy + by_y * by_y
            x_pull += by_x * (pixels[pixel, 2] - model)
            y_pull += by_y * (pixels[pixel, 2] - model)
        area = xx * yy - xy * xy
        step_x, step_y = (yy * x_pull - xy * y_pull) / area, (xx * y_pull - xy * x_pull) / area
        source[0], source[1] = source[0] + step_x, source[1] + step_y
        if not _squared(form, step_x, step_y) > 1e-7:
            return
