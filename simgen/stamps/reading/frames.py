"""Stamps cut from whole science, template and difference images."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.io.tables.reading import InputTable, TableLike, read_table
from simgen.runtime.inputs import note_inputs, spares_inputs
from simgen.runtime.output import PathLike, check_output, final_path
from simgen.stamps.cutouts import SIZE, Stamps, save_stamps
from simgen.stamps.reading.blocks import BLOCK, checked
from simgen.stamps.reading.labels import LABEL_COLUMNS, described_by
from simgen.stamps.reading.pixels import window
from simgen.stamps.reading.singles import fits_images
from simgen.stamps.settings import CHANNELS
from simgen.table import Array, Table

Image = PathLike | Array
"""A FITS file, whose first image is used, or an array with axes (y, x)."""

# The names of pixel columns, with the number of their first pixel.
_PIXELS = {"{}win_image": 1, "{}_image": 1, "{}pos": 1, "{}centroid": 0, "{}": 0}
_MIDDLE = SIZE // 2
_FEWEST_TELLING = 10


class Frames:
    """The images of one exposure, which share their pixels.

    Attributes
    ----------
    images, headers
        By channel. An array has no header.
    name, wcs
        The difference image's; `wcs` is None where it has no sky coordinates.
    """

    def __init__(self, science: Image | None, template: Image | None, difference: Image) -> None:
        self.images: Table = {}
        self.headers: dict[str, Any] = {}
        self.name = "image"
        for channel, image in zip(CHANNELS, (science, template, difference), strict=True):
            if isinstance(image, str | os.PathLike):
                note_inputs(image)
                self.headers[channel], self.images[channel] = fits_images(Path(image))[0]
                self.name = final_path(image)
            elif image is not None:
                self.images[channel] = np.ma.filled(np.ma.asarray(image, np.float32), np.nan)
        self.images = {channel: image.squeeze() for channel, image in self.images.items()}
        self.wcs, shape = _wcs(self.headers.get("difference")), self.images["difference"].shape
        for channel, image in self.images.items():
            if image.ndim != 2:
                raise InputError(f"the {channel} image must have two axes, not {image.ndim}.")
            if image.shape != shape or not self._aligned(_wcs(self.headers.get(channel))):
                raise InputError(
                    f"the {channel} image is not on the pixels of the difference image; give the "
                    "resampled one that was subtracted."
                )

    def _aligned(self, other: Any) -> bool:
        if self.wcs is None or other is None:
            return True
        height, width = self.images["difference"].shape
        corners = [0, 0, width], [0, height, height]
        return np.allclose(other.world_to_pixel(self.wcs.pixel_to_world(*corners)), corners, 0, 1)

    def pixels(self, given: InputTable) -> tuple[Array, Array]:
        """Give the x and y of a table's rows, counted from 0. RA and Dec are preferred."""
        ra = given.find("ra", "alphawin_j2000", "alpha_j2000", "raj2000")
        dec = given.find("dec", "decl", "deltawin_j2000", "delta_j2000", "dej2000")
        if ra and dec and self.wcs is not None:
            from astropy.coordinates import SkyCoord

            angles = given.degrees(ra, hours=True), given.degrees(dec)
            if np.any(np.abs(angles[1]) > 90):
                raise InputError(f"{given.path}, column '{dec}': a declination is beyond 90.")
            return tuple(self.wcs.world_to_pixel(SkyCoord(*angles, unit="deg")))
        for pattern, first in _PIXELS.items():
            if (x := given.find(pattern.format("x"))) and (y := given.find(pattern.format("y"))):
                return given.numbers(x) - first, given.numbers(y) - first
        sky = "ra and dec, " if self.wcs else ""
        raise InputError(
            f"{given.path} needs the columns {sky}x and y (counted from 0), or x_image and y_image "
            f"(from 1){'' if self.wcs else ', since the difference image has no sky coordinates'}."
        )

    def inside(self, x: Array, y: Array) -> Array:
        """Mark the positions that are on the images."""
        height, width = self.images["difference"].shape
        return (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)

    def cut(self, x: Array, y: Array, known: Table) -> Stamps:
        """Cut a stamp about each nearest pixel. One that is off the images is NaN, with a note."""
        inside = self.inside(x, y)
        places = np.where(inside, np.rint([x, y]), -SIZE).astype(int).T.tolist()
        images = {
            channel: np.array([window(image, *place) for place in places]).reshape(-1, SIZE, SIZE)
            for channel, image in self.images.items()
        }
        note = np.where(inside, "", np.where(np.isnan(x + y), "no position", "off the image"))
        return checked(images, known | {"note": note}, {"path": self.name})


def _wcs(header: Any) -> Any:
    from astropy.wcs import WCS

    try:
        with warnings.catch_warnings(action="ignore"):
            return wcs.celestial if header and (wcs := WCS(header)).has_celestial else None
    except ValueError as error:
        raise InputError(f"an image's sky coordinates can't be read ({error}).") from error


def cut_stamps(
    difference: Image, at: TableLike, *, science: Image | None = None, template: Image | None = None
) -> Stamps:
    """Cut a stamp from whole images at each position in a table.

    The difference's sign is turned for a source that has faded. Pixels past an edge are NaN, and a
    position that is off the image or masked gets a `note`.

    Parameters
    ----------
    difference, science, template : path or array
        FITS files, or arrays with axes (y, x), on the same pixels and in the same unit.
    at : path or table
        With `ra` and `dec` in degrees, `x` and `y` counted from 0, or `x_image` and `y_image`
        counted from 1. Its `id`, `label`, `object_id`, `mjd`, `mag` and `snr` are kept.

    Returns
    -------
    Stamps
        One for each row, in order.

    Examples
    --------
    >>> image = np.random.default_rng(1).normal(size=(100, 200))
    >>> image[40, 150] = -99.5
    >>> stamps = simgen.stamps.cut_stamps(image, {"x": [150, 300], "y": [40, 40]})
    >>> float(stamps.images["difference"][0, 15, 15]), stamps.rows["note"].tolist()
    (99.5, ['', 'off the image'])
    """
    return Stamps.concatenate(list(_blocks(Frames(science, template, difference), at)))


@dataclass(frozen=True)
class StampsCut(Summary):
    """The number of stamps in a file, and of those among them that can't be used, by reason."""

    output: PathLike
    stamps: int
    unusable: dict[str, int]


@spares_inputs
def write_cut_stamps(
    output: PathLike,
    difference: Image,
    at: TableLike,
    *,
    science: Image | None = None,
    template: Image | None = None,
    overwrite: bool = False,
) -> StampsCut:
    """Write what `cut_stamps` would return, a block at a time, and give a summary.

    Parameters
    ----------
    output : path
        The HDF5 file to write.
    difference, at, science, template
        As for `cut_stamps`.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    StampsCut
        The counts.

    Examples
    --------
    >>> image = np.random.default_rng(1).normal(size=(100, 200))
    >>> simgen.stamps.write_cut_stamps("cut.h5", image, {"x": [9, 300], "y": [9, 9]}).unusable
    {'off the image': 1}
    """
    check_output(output, overwrite)
    blocks = _blocks(Frames(science, template, difference), at)
    notes: Counter[str] = save_stamps(blocks, output, overwrite, count="note")
    return StampsCut(output, notes.total(), {why: n for why, n in notes.items() if why})


def _blocks(frames: Frames, at: TableLike) -> Iterator[Stamps]:
    given = read_table(at)
    x, y = frames.pixels(given)
    if not frames.inside(x, y).any():
        raise InputError(f"none of the {len(x):,} positions in {given.path} is on the image.")
    rows = np.arange(len(x)).astype(f"U{len(str(len(x)))}")
    known = {"source_id": np.strings.add(f"{Path(frames.name).stem}-", rows)}
    if isinstance(mjd := frames.headers.get("difference", {}).get("MJD-OBS"), int | float):
        known["mjd"] = np.full(len(x), mjd)
    known |= described_by(given, labels=[name for name in LABEL_COLUMNS if name != "y"])
    for some in (slice(start, start + BLOCK) for start in range(0, len(x), BLOCK)):
        block = frames.cut(x[some], y[some], table.take(known, some))
        usable, difference = block.rows["note"] == "", block.images["difference"]
        near = difference[usable, _MIDDLE - 2 : _MIDDLE + 3, _MIDDLE - 2 : _MIDDLE + 3]
        near = np.nan_to_num(near - np.nanmedian(difference[usable], (1, 2), keepdims=True))
        difference[np.flatnonzero(usable)[near[:, 1:4, 1:4].sum(axis=(1, 2)) < 0]] *= -1
        below = np.abs(near).reshape(-1, 25).argmax(axis=1) == 6  # One pixel down and to the left.
        if len(below) >= _FEWEST_TELLING and below.mean() > 0.5:
            raise InputError(
                f"most sources lie one pixel below and left of their positions in {given.path}. If "
                "its pixels are counted from 1, name the columns x_image and y_image."
            )
        yield block
