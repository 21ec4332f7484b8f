"""AB magnitudes and named filters. They exist only at the boundary: inside there are fluxes."""

import re
import tomllib
from pathlib import Path

import numpy as np

from simgen import table
from simgen.core.errors import InputError, unknown
from simgen.table import Array, Table

MAGNITUDE_OF_ONE_JY = 8.9
MAGNITUDES_PER_E_FOLD = 2.5 / np.log(10)
LIGHT_SPEED = 299_792_458.0

_TABLES = tomllib.loads(Path(__file__).with_name("filters.toml").read_text("utf-8"))
FILTERS: dict[str, float] = _TABLES["wavelengths"]
"""Effective wavelengths in nm."""

SMALL_UNITS = {"mJy": 1e-3, "uJy": 1e-6, "nJy": 1e-9}
_A_FREQUENCY = re.compile(r"(?i)(\d+\.?\d*) ?([MG])Hz")
_SHOWN = ("flux", "mean_flux", "median_flux", "max_flux")
_IN_OTHER_UNITS = re.compile(rf"(mag|flux(_err)?_({'|'.join(SMALL_UNITS)}))|mag_err")


def flux_of(magnitude: Array) -> Array:
    """Give the flux in Jy of AB magnitudes m: 10^(0.4 (8.9 - m))."""
    exponent = (MAGNITUDE_OF_ONE_JY - magnitude) / MAGNITUDES_PER_E_FOLD
    return np.exp(exponent, out=exponent if np.ndim(exponent) else None)


def magnitude_of(flux: Array) -> Array:
    """Give the AB magnitudes 8.9 - 2.5 log10(flux in Jy), or NaN where it is not positive."""
    return MAGNITUDE_OF_ONE_JY - 2.5 * np.log10(np.where(flux > 0, flux, np.nan))


def named_filter(text: str) -> tuple[str, float]:
    """Give the name and frequency (Hz) of a known filter, or of one like J=1235 or 4.8GHz."""
    name, own, wavelength = (part.strip() for part in text.partition("="))
    if own:
        if not re.fullmatch(r"[1-9]\d*\.?\d*", wavelength):
            raise InputError(f"filter '{text}': give its wavelength in nm, as in J=1235.")
        return name, LIGHT_SPEED / float(wavelength) * 1e9
    if stated := _A_FREQUENCY.fullmatch(name):
        return name, float(stated[1]) * (1e9 if stated[2] in "Gg" else 1e6)
    if (known := _known(name)) is None:
        raise InputError(
            f"{unknown('filter', name, FILTERS)} Give another as NAME=WAVELENGTH (nm)."
        )
    return known, LIGHT_SPEED / FILTERS[known] * 1e9


def frequencies(epochs: Table) -> Array:
    """Give each image's frequency in Hz: as stated, or else its filter's, or else NaN."""
    if "frequency" in epochs:
        return epochs["frequency"]
    names, code = table.factorise(epochs.get("band", np.full(table.length(epochs), "")))
    # One unknown name casts doubt on the rest: beside L and X, 'c' is a radio band.
    if not all(_known(name) or _A_FREQUENCY.fullmatch(name) for name in names.tolist()):
        return np.full(len(code), np.nan)
    return np.array([named_filter(name)[1] for name in names.tolist()])[code]


def ab_minus_vega(band: str) -> float:
    """Give what to add to a band's Vega magnitudes to make them AB, or NaN if it is not known."""
    return _TABLES["ab_minus_vega"].get(_known(band) or band, np.nan)


def _known(name: str) -> str | None:
    """Give the key in `FILTERS` of a name such as ZTF_g, lsstr, ps1::g or r_03, or None."""
    name = re.sub(r"(?i)^(lsst|sdss|des|ps1|atlas)[_: -]*|_\d+$", "", name)
    name = re.sub(r"(?i)^(?:bessell|2mass)(.+)", lambda found: found[1].title(), name)
    name = re.sub(r"(?i)^ztf[_ -]?", "z", name)
    name = name.lower() if re.fullmatch(r"(?i)z[gri]", name) else name
    return name if name in FILTERS else None


def in_magnitudes(unit: str | None) -> bool:
    """Say whether a catalogue's `flux_unit` is magnitudes, or counts with a zero point."""
    return unit == "mag" or "zero point" in (unit or "")


def in_given_unit(rows: Table, unit: str | None) -> Table:
    """Give copies of a table's fluxes in the `unit` that they came in, if that is not Jy.

    They are called `mag`, `mag_err`, `mean_mag` and so on, or `flux_nJy` and so on.
    """
    shown = [name for name in _SHOWN if name in rows]
    if unit in SMALL_UNITS:
        shown += ["flux_err"] * ("flux_err" in rows)
        return {f"{name}_{unit}": rows[name] / SMALL_UNITS[unit] for name in shown}
    if not in_magnitudes(unit):
        return {}
    copies = {n.replace("max", "min").replace("flux", "mag"): magnitude_of(rows[n]) for n in shown}
    if "flux_err" in rows:
        flux = np.where(rows["flux"] > 0, rows["flux"], np.nan)
        copies["mag_err"] = MAGNITUDES_PER_E_FOLD * rows["flux_err"] / flux
    return copies


def unit_of_copy(name: str) -> str | None:
    """Give the unit of a column that `in_given_unit` adds to measurements, or None for others."""
    found = _IN_OTHER_UNITS.fullmatch(name)
    return found and (found[3] or "mag")
