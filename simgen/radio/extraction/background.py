"""Maps of an image's background and rms, and the peaks that stand above them."""

import numpy as np
from scipy import ndimage

from simgen.core.compiled import vector_kernel
from simgen.table import Array

_CLIP = 3.0
_CLIPPED_SIGMA = 0.9848  # What clipping at 3 sigma, repeated, leaves of a Gaussian's sigma.
_BEAMS_IN_CELL = 16
_SAMPLES_IN_BEAM = 2.5
_FINER = 4  # Where the noise is uneven, cells are this many times narrower,
_SMOOTHING = 2.0  # and are smoothed over this many of themselves.
_UNEVEN = 1.5


def noise_maps(data: Array, form: Array, cell: int | None) -> Array:
    """Give the clipped median and rms in square cells, with axes (kind, y, x).

    Pixels that are NaN or exactly zero are blank. A cell that is mostly blank takes the values
    of its nearest neighbour; if all are, the maps are NaN. With no `cell` given, noise that
    changes across the image, as when a primary beam is divided out, is mapped more finely.
    """
    widths = np.sqrt(4 * np.log(2) / np.linalg.eigvalsh(form))
    side = cell or max(32, round(_BEAMS_IN_CELL * np.sqrt(widths.prod())))
    # Pixels within a beam are alike, so a few of them tell as much as all.
    stride = max(1, min(int(widths.min() / _SAMPLES_IN_BEAM), side // 8))
    maps = _filled(_measured(data, side, stride))
    # A few cells can be alike and still hide a rise towards the edges.
    even = min(maps.shape[1:]) > 2 and maps[1].max() < _UNEVEN * maps[1].min()
    if cell or even or np.isnan(maps).any() or min(data.shape) < side:
        return maps
    trend = _trend(_measured(data, side // _FINER, stride)[1])
    if not trend.max() > _UNEVEN**2 * trend.min():
        return maps
    fine = np.array([trend, trend])
    fine[0] = interpolate(maps, data.shape, *cell_centres(fine, data.shape))[0]
    # Small cells give too low an rms, so the scale comes from pixels all over the image.
    y, x = np.mgrid[tuple(slice(0, size, max(stride, size // 256)) for size in data.shape)]
    level, rms = interpolate(fine, data.shape, x, y)
    flattened = np.where(data[y, x] != 0, (data[y, x] - level) / rms, np.nan)
    fine[1] *= _clipped(np.sort(flattened.astype(np.float32).reshape(1, -1)))[1, 0]
    return maps if np.isnan(fine).any() else fine


def _measured(data: Array, cell: int, stride: int) -> Array:
    rows, columns = (_cells(size, cell, stride) for size in data.shape)
    maps = np.empty((2, len(rows), len(columns)))
    for index, band in enumerate(rows):
        values = data[band][:, columns].transpose(1, 0, 2).reshape(len(columns), -1)
        values = np.where((values != 0) & np.isfinite(values), values, np.float32(np.nan))
        values.sort()
        maps[:, index] = _clipped(values)
    return maps


def _filled(maps: Array) -> Array:
    blank = np.isnan(maps[-1])
    if blank.any() and not blank.all():
        y, x = ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True)
        return np.ascontiguousarray(maps[:, y, x])
    return maps


def _trend(rms: Array) -> Array:
    """Smooth a map of the rms by fitting a quadratic to its logarithm around each cell.

    Unlike an average, that is exact for a Gaussian primary beam, up to the edges. Cells far
    above the fit hold sources, and are left out of the next.
    """
    known, logarithm = np.isfinite(rms), np.log(np.nan_to_num(rms, nan=1))
    offsets = np.arange(-3 * _SMOOTHING, 3 * _SMOOTHING + 1) / _SMOOTHING
    windows = [offsets**power * np.exp(-(offsets**2) / 2) for power in range(5)]
    powers = [(i, j) for i in range(3) for j in range(3 - i)]

    def moment(values: Array, i: int, j: int) -> Array:
        along = ndimage.correlate1d(values, windows[i], 0, mode="constant")
        return ndimage.correlate1d(along, windows[j], 1, mode="constant")

    weight = known.astype(float)
    for _ in range(3):
        sums = {(i, j): moment(weight, i, j) for i in range(5) for j in range(5 - i)}
        normal = np.array([[sums[i + k, j + m] for k, m in powers] for i, j in powers]).T
        normal += np.diag([1e-9, *[1e-2] * 5])  # Where cells are too few, the fit is flat.
        right = np.array([moment(weight * logarithm, i, j) for i, j in powers]).T
        fit = np.linalg.solve(normal, right[..., np.newaxis])[..., 0, 0].T
        weight = (known & (logarithm < fit + np.log(_UNEVEN))).astype(float)
    for edge, inner in ((0, 1), (-1, -2)):  # The outer cells also stand for the pixels beyond.
        for lines in (fit, fit.T):
            lines[edge] += (lines[edge] - lines[inner]).clip(0) / 2
    return _filled(np.exp(np.where(ndimage.binary_dilation(known), fit, np.nan))[np.newaxis])[0]


def _cells(size: int, cell: int, stride: int) -> Array:
    """List the sampled pixels of each cell along one axis."""
    count = max(1, round(size / cell))
    return (np.arange(count) * size // count)[:, np.newaxis] + np.arange(0, size // count, stride)


@vector_kernel
def _clipped(cells: Array) -> Array:
    """Give each row's median and rms, after five rounds of clipping at 3 sigma about the median.

    Rows are sorted, with NaN last. One that is under a quarter full gives NaN.
    """
    found = np.full((2, len(cells)), np.nan)
    for index, everything in enumerate(cells):
        values = everything[: np.searchsorted(everything, np.inf)]
        if len(values) < max(8, len(everything) // 4):
            continue
        middle = np.float64(values[len(values) // 2])
        sigma = (values[3 * len(values) // 4] - values[len(values) // 4]) / 1.349
        for _ in range(5):
            low = np.searchsorted(values, middle - _CLIP * sigma)
            kept = values[low : np.searchsorted(values, middle + _CLIP * sigma, side="right")]
            middle, squares = np.float64(kept[len(kept) // 2]), 0.0
            for pixel in range(len(kept)):
                squares += (kept[pixel] - middle) ** 2
            sigma = np.sqrt(squares / len(kept))
        if sigma > 0:
            found[0, index], found[1, index] = middle, sigma / _CLIPPED_SIGMA
    return found


def cell_centres(maps: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Give the pixels x and y at which the maps' values stand."""
    y, x = np.indices(maps.shape[1:]) + 0.5
    return x * shape[1] / maps.shape[2] - 0.5, y * shape[0] / maps.shape[1] - 0.5


def interpolate(maps: Array, shape: tuple[int, ...], x: Array, y: Array) -> tuple[Array, Array]:
    """Give the background and the rms at these pixels, linearly between the cells' centres."""
    where = [
        (p + 0.5) * cells / size - 0.5
        for p, cells, size in zip((y, x), maps.shape[1:], shape, strict=True)
    ]
    level, rms = (ndimage.map_coordinates(one, where, order=1, mode="nearest") for one in maps)
    return level, rms


def find_peaks(data: Array, maps: Array, threshold: float) -> tuple[Array, Array]:
    """Give x and y of the local maxima over `threshold` times the rms, the highest first.

    A pixel on the edge, or beside a blank, may be the flank of a source beyond it, and is left.
    """
    high = data > np.float32((maps[0] + threshold * maps[1]).min())
    high[[0, -1]] = high[:, [0, -1]] = False
    pixels, width, at = data.ravel(), data.shape[1], np.flatnonzero(high)
    for step in np.add.outer([0, -width, width], [-1, 0, 1]).flat:
        at = at[pixels[at + step] <= pixels[at]]
    y, x = np.divmod(at[pixels[at] < np.inf], width)
    level, rms = interpolate(maps, data.shape, x, y)
    height = data[y, x] - level
    order = np.argsort(-height, kind="stable")
    order = order[(height > threshold * rms)[order]]
    return x[order], y[order]
