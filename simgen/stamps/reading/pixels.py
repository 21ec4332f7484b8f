"""Users' images brought to our names, size and mark for missing pixels, or refused."""

from collections.abc import Sequence

import numpy as np

from simgen.core.compiled import vector_kernel
from simgen.core.errors import InputError
from simgen.runtime.output import PathLike
from simgen.stamps.cutouts import SIZE, SMALLEST
from simgen.stamps.settings import CHANNELS
from simgen.table import Array, Table

_HUGE = np.float32(1e30)
_FILL_VALUES = (0, -99, -999, -9999, -99999, -32768)
_FEWEST_FILLED = 5

ALIASES = {
    alias: channel
    for channel, aliases in zip(
        CHANNELS,
        ("science sci target new", "template reference ref tmpl temp", "difference diff sub"),
        strict=True,
    )
    for alias in aliases.split()
}


def centred(images: Array) -> Array:
    """Crop or pad images, with axes (stamp, y, x), to `SIZE` about their middle pixel.

    Fill values become NaN: infinities, numbers near the limits of float32, and, in an image
    that is not all whole numbers, a repeated 0, -999 or the like.
    """
    out = window(images, images.shape[2] // 2, images.shape[1] // 2)
    flat = out.reshape(len(out), SIZE**2)
    _mask_fill_values(flat, np.array(_FILL_VALUES, np.float32))
    return out


def window(image: Array, x: int, y: int) -> Array:
    """Copy the 31 x 31 pixels centred on (x, y) of an image or a stack, with NaN past its edges."""
    out = np.full((*image.shape[:-2], SIZE, SIZE), np.nan, np.float32)
    (from_y, to_y), (from_x, to_x) = map(_overlap, image.shape[-2:], (y, x))
    with np.errstate(over="ignore"):
        out[..., to_y, to_x] = image[..., from_y, from_x]
    return out


def size_fault(shape: tuple[int, ...]) -> str:
    """Say why an image of this shape can't be used, or give ''."""
    height, width = shape
    if min(shape) < SMALLEST:
        return f"undersized: {width} x {height} pixels, below {SMALLEST} x {SMALLEST}"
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
        known = np.sum(~np.isnan(flat), axis=1, dtype=np.int16)
        faults[f"the {name} image is all NaN"] = known == 0
        faults[f"the {name} image is nearly all NaN"] = known < SMALLEST**2 / 4
        faults[f"the {name} image is blank"] = np.fmax.reduce(flat, 1) == np.fmin.reduce(flat, 1)
    faults["the source is masked"] = np.isnan(core).all(axis=(1, 2))
    first = np.argmax([*faults.values(), np.ones(len(core), bool)], axis=0)
    found, codes = np.unique(first, return_inverse=True)
    return np.array([[*faults, ""][n] for n in found], str)[codes]


def _overlap(side: int, middle: int) -> tuple[slice, slice]:
    start = min(max(middle - SIZE // 2, -SIZE), side)
    first, last = max(start, 0), min(start + SIZE, side)
    return slice(first, last), slice(first - start, last - start)


@vector_kernel
def _mask_fill_values(images: Array, fills: Array) -> None:
    for n in range(len(images)):
        pixels, whole, fractional = images[n], 0, 0
        for i in range(len(pixels)):
            pixels[i] = pixels[i] if abs(pixels[i]) < _HUGE else np.float32(np.nan)
            whole += pixels[i] == np.floor(pixels[i])
            fractional += pixels[i] > np.floor(pixels[i])
        if whole >= _FEWEST_FILLED and fractional:
            for fill in fills:
                if np.sum(pixels == fill) >= _FEWEST_FILLED:
                    pixels[pixels == fill] = np.nan


def channel_of(name: object) -> str | None:
    """Give the channel that a name such as `REF` or `cutoutScience` stands for, if any."""
    text = name.decode() if isinstance(name, bytes) else str(name)
    return ALIASES.get(text.strip().lower().removeprefix("cutout").strip("_"))


def channel_order(names: Sequence[object], count: int, path: PathLike) -> list[str]:
    """Name `count` stacked images. Projects differ in their order, so it is never guessed."""
    order = [channel_of(name) or "" for name in names] or ["difference"] * (count == 1)
    if len(set(order) - {""}) != count or len(order) != count or "difference" not in order:
        raise InputError(
            f"{path} has {count} images a stamp, and they need a name each, one of them the "
            f"difference; give their order in `channels`, such as {','.join(CHANNELS[-count:])}."
        )
    return order
