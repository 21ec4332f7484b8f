"""Users' images brought to one size and one mark for missing pixels, or refused with a reason."""

import numpy as np

from simgen.stamps.cutouts import SIZE, SMALLEST
from simgen.table import Array, Table

_HUGE = 1e30
_FEWEST_FILLED = 5


def centred(images: Array) -> Array:
    """Crop or pad images, with axes (stamp, y, x), to `SIZE` about their middle pixel.

    Fill values become NaN: infinities, numbers near the limits of float32, and, in an image
    that is not all whole numbers, a repeated 0 or a repeated lowest value such as -999.
    """
    out = np.full((len(images), SIZE, SIZE), np.nan, np.float32)
    (from_y, to_y), (from_x, to_x) = (_overlap(side) for side in images.shape[1:])
    with np.errstate(over="ignore"):
        out[:, to_y, to_x] = images[:, from_y, from_x]
    out[np.abs(out) > _HUGE] = np.nan
    flat = out.reshape(len(out), SIZE**2)
    lowest = np.fmin.reduce(flat, axis=1, keepdims=True)
    filled = (flat == 0) | (flat == np.where((lowest <= -99) & (lowest % 1 == 0), lowest, 0))
    for row in np.flatnonzero(np.count_nonzero(filled, axis=1) >= _FEWEST_FILLED):
        if np.any(flat[row] % 1 > 0):
            flat[row, filled[row]] = np.nan
    return out


def size_fault(shape: tuple[int, ...]) -> str:
    """Say why an image of this shape can't be used, or give ''."""
    height, width = shape
    if min(shape) < SMALLEST:
        return f"undersized: {width} x {height} pixels, of at least {SMALLEST} x {SMALLEST}"
    if abs(height - width) > 1:
        return f"undersized on one side: {width} x {height} pixels, so its centre is unknown"
    return ""


def pixel_faults(images: Table) -> Array:
    """Say why each stamp can't be used, or give '' where it can."""
    middle = SIZE // 2
    core = images["difference"][:, middle - 1 : middle + 2, middle - 1 : middle + 2]
    faults = {}
    for name, image in reversed(images.items()):
        flat = image.reshape(len(image), SIZE**2)
        known = SIZE**2 - np.count_nonzero(np.isnan(flat), axis=1)
        spread = np.fmax.reduce(flat, axis=1) - np.fmin.reduce(flat, axis=1)
        faults[f"the {name} image is all NaN"] = known == 0
        faults[f"the {name} image is nearly all NaN"] = known < SMALLEST**2 / 4
        faults[f"the {name} image is blank"] = spread == 0
    faults["the source is masked"] = np.isnan(core).all(axis=(1, 2))
    first = np.argmax([*faults.values(), np.ones(len(core), bool)], axis=0)
    return np.array([*faults, ""])[first] if (first < len(faults)).any() else np.full(len(core), "")


def _overlap(side: int) -> tuple[slice, slice]:
    start = side // 2 - SIZE // 2
    first, last = max(start, 0), min(start + SIZE, side)
    return slice(first, last), slice(first - start, last - start)
