"""The rule that an option of reading is honoured or refused, and never ignored."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.io import hdf5
from simgen.io.curves import read_curves
from simgen.io.settings import Reading


class _Shared(Reading):
    """Reading options for several inputs at once, which our own light curves ignore."""


def reading_for(catalogues: Iterable[Any], reading: Reading | None) -> Reading | None:
    """Give the options with which to read each of a call's inputs.

    They are refused if every input is our own light curves, on which they have no effect.
    """
    given = list(catalogues)
    if reading is None or isinstance(reading, _Shared) or reading == Reading():
        return reading
    if all(isinstance(item, LightCurves) or is_stored(item) for item in given):
        for item in given:
            held = isinstance(item, LightCurves)
            curves = item if held else read_curves(item, slice(0))
            as_stored(curves, reading, "the light curves" if held else item)
    return where_it_applies(reading) if len(given) > 1 else reading


def where_it_applies(reading: Reading) -> Reading:
    """Give options that were not meant for one input, so that our own light curves ignore them."""
    return _Shared(**vars(reading))


def refuse_options(reading: Reading, name: Any, stated: dict[str, Any]) -> None:
    """Refuse each reading option that is neither at its default nor at its value in `stated`."""
    for option in () if isinstance(reading, _Shared) else fields(reading):
        value = getattr(reading, option.name)
        if value != option.default and value != stated.get(option.name):
            raise InputError(
                f"`{option.name}` has no effect on {name}, whose measurements have been read or "
                "simulated already; leave it out."
            )


def as_stored(curves: LightCurves, reading: Reading, name: Any) -> LightCurves:
    """Give our own light curves unchanged, and refuse a reading option that contradicts them."""
    stated = {"policy": curves.policy, "threshold": curves.threshold, "flux_unit": "Jy"}
    refuse_options(reading, name, stated)
    return curves


def is_stored(path: Any) -> bool:
    """Say whether this names one of our HDF5 files, other than a plain table."""
    return hdf5.format_of(path) not in (None, "table")
