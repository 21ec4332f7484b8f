"""The columns of a sky model, and what they make of each source's spectrum and shape.

Every model has `COLUMNS`. It has others only where a source needs them: those of `OPTIONAL`,
further terms of the spectrum as `spectral_index_2` and so on, and for sources that vary a
`family` with its `peak`, `quiescent` and parameters.
"""

from itertools import count, takewhile

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.photometry import LIGHT_SPEED
from simgen.radio.sphere import Centre, axes
from simgen.table import Array, Table

COLUMNS = ("name", "ra", "dec", "flux", "spectral_index", "frequency")
OPTIONAL: dict[str, float | bool] = {
    **dict.fromkeys(("q", "u", "v", "major", "minor", "pa"), 0.0),
    **dict.fromkeys(("rotation_measure", "polarized_fraction", "polarization_angle"), 0.0),
    "logarithmic": True,
    "orientation_is_absolute": True,
}
"""With the value that a source has where the column is absent."""

_WIDEST = 36_000.0  # Arcseconds. A wider Gaussian is no longer flat.


def term_name(order: int) -> str:
    """Name the column of a spectrum's term, counted from 1."""
    return "spectral_index" if order == 1 else f"spectral_index_{order}"


def spectral_terms(sky: Table) -> list[Array]:
    """List the terms of the spectra, the lowest first."""
    return [sky[name] for name in takewhile(sky.__contains__, map(term_name, count(1)))]


def column(sky: Table, name: str) -> Array:
    """Give one of the `OPTIONAL` columns, whether or not the model has it."""
    return sky[name] if name in sky else np.full(len(sky["ra"]), OPTIONAL[name])


def checked(sky: Table, place: object) -> Table:
    """Refuse a model that can't be simulated, and drop the columns that no source needs."""
    if table.length(sky) == 0:
        raise InputError(f"{place} has no sources.")
    terms = spectral_terms(sky)
    sloped = np.any(terms, axis=0)
    faults = {
        "its reference frequency is missing, or not in Hz": sloped & ~(sky["frequency"] > 1e6)
    }
    sky = sky | {"frequency": np.where(sky["frequency"] > 0, sky["frequency"], 1.0)}
    numbers = [*COLUMNS[1:], *OPTIONAL, *map(term_name, range(1, len(terms) + 1))]
    faults |= {f"its {name} is missing": ~np.isfinite(sky[name]) for name in numbers if name in sky}
    sizes = np.array([column(sky, "major"), column(sky, "minor")])
    linear = (column(sky, "q") != 0) | (column(sky, "u") != 0)
    rotated = (column(sky, "rotation_measure") != 0) | (column(sky, "polarized_fraction") != 0)
    faults |= {
        "its declination is beyond a pole": abs(sky["dec"]) > 90,
        "its axes must be from 0 to 10 degrees": ((sizes < 0) | (sizes > _WIDEST)).any(axis=0),
        "give its Q and U, or its rotation measure with a polarized fraction": linear & rotated,
        "its polarized fraction is above 1": abs(column(sky, "polarized_fraction")) > 1,
    }
    for fault, rows in faults.items():
        for row in np.flatnonzero(rows):
            raise InputError(f"{place}, source {row + 1} ('{sky['name'][row]}'): {fault}.")
    idle = {name for name, usual in OPTIONAL.items() if (column(sky, name) == usual).all()}
    idle |= set() if sizes.any() else {"pa", "orientation_is_absolute"}
    idle |= {term_name(n + 1) for n in range(1, len(terms)) if not np.any(terms[n:])}
    return {name: sky[name] for name in dict.fromkeys([*COLUMNS, *sky]) if name not in idle}


def spectra(sky: Table, frequency: Array) -> dict[str, Array]:
    """Give Stokes I, and Q, U and V if any source has them, in Jy with axes (source, channel).

    With x the frequency over the reference and c the terms, I is flux x^(c1 + c2 log10(x) + ...)
    or, where not `logarithmic`, flux + c1 (x - 1) + c2 (x - 1)^2 + ... Q, U and V keep their
    share of I.
    """
    ratio, flux = frequency / sky["frequency"][:, np.newaxis], sky["flux"][:, np.newaxis]
    logarithmic = column(sky, "logarithmic")[:, np.newaxis]
    x, series = np.where(logarithmic, np.log10(ratio), ratio - 1), np.zeros(ratio.shape)
    for term in spectral_terms(sky)[::-1]:
        series = (series + term[:, np.newaxis]) * x
    with np.errstate(over="ignore"):
        shape = np.exp(np.log(10) * np.where(logarithmic, series, 0))
    if not shape.max(initial=0) < 1e20:
        name = sky["name"][shape.max(axis=1).argmax()]
        raise InputError(f"the spectrum of '{name}' runs away at these frequencies; check it.")
    stokes = {"I": np.where(logarithmic, flux * shape, flux + series)}
    if sky.keys() & {"q", "u", "v", "polarized_fraction"}:
        shape = np.divide(stokes["I"], flux, out=shape, where=flux != 0)
        stokes |= {name: column(sky, name.lower())[:, np.newaxis] * shape for name in "QUV"}
        angle = np.outer(column(sky, "rotation_measure"), (LIGHT_SPEED / frequency) ** 2)
        angle += column(sky, "polarization_angle")[:, np.newaxis]
        linear = column(sky, "polarized_fraction")[:, np.newaxis] * stokes["I"]
        stokes["Q"] += linear * np.cos(2 * angle)
        stokes["U"] += linear * np.sin(2 * angle)
    return stokes


def extents(sky: Table, centre: Centre) -> Array:
    """Give each Gaussian's two axes as vectors in l, m, n, with axes (source, 2, 3).

    Their lengths are such that a baseline b, in wavelengths, sees exp(-sum of (b . axis)^2).
    The position angle counts from north at the source, or, where the orientation is not
    absolute, from north at the phase centre.
    """
    local = axes((sky["ra"], sky["dec"]))[:, :2] @ axes(centre).T
    absolute = column(sky, "orientation_is_absolute")[:, np.newaxis, np.newaxis]
    angle = np.radians(column(sky, "pa"))
    turn = np.array([[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]])
    turn *= np.radians([[column(sky, "major")], [column(sky, "minor")]]) / 3600
    scale = np.pi / np.sqrt(4 * np.log(2))
    return scale * turn.transpose(2, 0, 1) @ np.where(absolute, local, np.eye(3)[:2])
