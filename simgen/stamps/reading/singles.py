"""Stamps that come one at a time: FITS cutouts."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from simgen.core.errors import InputError
from simgen.stamps.reading.pixels import ALIASES, channel_of, channel_order
from simgen.table import Array, Table

FITS_SUFFIX = re.compile(r"(?i)\.(fits?|fts)(\.gz|\.fz)?$")

_CHANNEL_IN_NAME = re.compile(rf"(?i)[._-]({'|'.join(ALIASES)})$")


class Single(NamedTuple):
    """One stamp's images as they are stored, and what its file says of it."""

    images: Table
    facts: dict[str, Any]


def stamp_name(file: str) -> str:
    """Name the stamp in a file: `a/sn1_diff.fits` and `sn1_ref.fits` both belong to `sn1`."""
    if not FITS_SUFFIX.search(file):
        return file.removesuffix(".avro")
    return _CHANNEL_IN_NAME.sub("", FITS_SUFFIX.sub("", re.split(r"[/\\]", file)[-1]))


def fits_stamps(paths: Iterable[Path], channels: Sequence[str]) -> Iterator[Single]:
    """Read stamps from named extensions, cubes, or files whose names end in their channel."""
    files: dict[str, list[Path]] = {}
    for path in paths:
        files.setdefault(stamp_name(path.name), []).append(path)
    for name, own in files.items():
        images: Table = {}
        facts: dict[str, Any] = {"source_id": name}
        for path in own:
            found, header = _fits_channels(path, channels)
            if twice := found.keys() & images.keys():
                raise InputError(f"{path} is a second {min(twice)} image of '{name}'; rename it.")
            images |= found
            if "difference" in found and isinstance(header.get("MJD-OBS"), int | float):
                facts["mjd"] = header["MJD-OBS"]
        yield Single(images, facts)


def _fits_channels(path: Path, channels: Sequence[str]) -> tuple[Table, Any]:
    found = fits_images(path)
    header = found[0][0]
    named = {channel_of(own.get("EXTNAME")) or "": data for own, data in found if data.ndim == 2}
    named.pop("", None)
    # In a file that is named for its channel, SCI is only the usual name of the data.
    if suffix := _CHANNEL_IN_NAME.search(FITS_SUFFIX.sub("", path.name)):
        named = {ALIASES[suffix[1].lower()]: found[0][1]}
    elif "difference" not in named:
        planes = [plane for _, data in found for plane in data.reshape(-1, *data.shape[-2:])]
        planes = planes[:1] if len(channels) == 1 and found[0][1].ndim == 2 else planes
        named = dict(zip(channel_order(channels, len(planes), path), planes, strict=True))
    if any(image.ndim != 2 for image in named.values()):
        raise InputError(f"{path} is named for one channel, and must hold one flat image.")
    return named, header


def fits_images(path: Path) -> list[tuple[Any, Array]]:
    """Give the header and pixels of each image, whichever extension it is in."""
    from astropy.io import fits

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            fits.open(path, memmap=False, ignore_missing_simple=True) as hdus,
        ):
            found = [(h.header, h.data) for h in hdus if h.is_image and len(h.shape) >= 2]
    except (OSError, ValueError, TypeError, KeyError, EOFError) as error:
        raise InputError(f"{path} is truncated, damaged or not FITS ({error}).") from error
    if not found:
        raise InputError(f"{path} holds no image.")
    return found
