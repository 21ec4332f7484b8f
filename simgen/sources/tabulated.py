"""Families from tables of flux against time and frequency, which other programs have computed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from simgen.core.errors import InputError
from simgen.core.photometry import LIGHT_SPEED, flux_of
from simgen.core.table_arguments import TableLike
from simgen.io.units import is_magnitude
from simgen.sources.families import Family, Value
from simgen.table import Array

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "\u03bcm": 1e-6, "micron": 1e-6, "nm": 1e-9}
_METRES |= dict.fromkeys(("a", "aa", "\u00e5", "angstrom"), 1e-10)
_PER_WAVELENGTH = re.compile(r"(?i)angstrom|\u00e5|\b(aa|[nu\u03bc]m|micron|flam)\b|/ ?a\b")
_ROUNDING = 1e-3  # In ln frequency: how far beyond the table a frequency may be.


@dataclass(eq=False)
class _Tabulated:
    """A family that interpolates a table of `flux`, with axes (time, frequency)."""

    name: str
    time: Array
    ln_frequency: Array
    flux: Array

    bounds: ClassVar = {"stretch": (1e-9, np.inf), "redshift": (0, 100)}

    def __post_init__(self) -> None:
        self.__name__ = self.name

    def __call__(
        self,
        t: Array,
        frequency: Value,
        reference: Value,
        t0: Value = 0.0,
        stretch: Value = 1.0,
        redshift: Value = 0.0,
    ) -> Array:
        age = (t - t0) / (stretch * (1 + redshift))
        flux = self._at(np.interp(age, self.time, np.arange(len(self.time))), frequency, redshift)
        inside = (age >= self.time[0]) & (age <= self.time[-1])
        places, which = np.unique(np.multiply(reference, 1 + redshift), return_inverse=True)
        peak = self._at(np.arange(len(self.time)), places[:, np.newaxis], 0.0).max(axis=1)
        return inside * flux / peak[which]

    def pace(self, parameters: Mapping[str, Array]) -> Array:
        """Give the days in which the flux can change by a tenth of its greatest."""
        steepest = np.abs(np.diff(self.flux, axis=0)) / np.diff(self.time)[:, np.newaxis]
        return parameters["stretch"] / max(10 * (steepest / self.flux.max(axis=0)).max(), 1e-9)

    def _at(self, row: Array, frequency: Value, redshift: Value) -> Array:
        """Interpolate linearly in time, and as a power law in frequency."""
        wanted, known = np.log(frequency * (1 + redshift)), self.ln_frequency
        if np.any((wanted < known[0] - _ROUNDING) | (wanted > known[-1] + _ROUNDING)):
            raise InputError(
                f"family '{self.name}' is tabulated from {np.exp(known[0]):.4g} to "
                f"{np.exp(known[-1]):.4g} Hz, and is needed from {np.exp(np.min(wanted)):.4g} to "
                f"{np.exp(np.max(wanted)):.4g} Hz; extend its table."
            )
        column = np.interp(wanted, known, np.arange(len(known)))
        early = np.minimum(row.astype(int), len(self.time) - 2)
        low = np.nan_to_num(column).astype(int)
        below, above = (
            self.flux[early, at] * (early + 1 - row) + self.flux[early + 1, at] * (row - early)
            for at in (low, np.minimum(low + 1, len(known) - 1))
        )
        return below ** (low + 1 - column) * above ** (column - low)


def tabulated(table: TableLike, name: str | None = None) -> Family:
    """Make a family from a table of flux against time and frequency.

    It is scaled to peak at 1 at the reference frequency, and is 0 outside the table's times.
    Its parameters are `t0` (days; the table's time zero), `stretch` (a factor on its times)
    and `redshift`, which stretches it further and shifts its spectrum.

    Parameters
    ----------
    table
        A file, a DataFrame or an astropy table, with a row for every pair of a `time` (days)
        and a `frequency` (Hz) or a `wavelength` (with its unit), and their `flux` (a flux
        density for each unit of frequency, on any scale) or `mag` (AB).
    name
        The family's name; by default the file's.

    Returns
    -------
    callable
        A family, to be given in `families`.

    Examples
    --------
    >>> rows = {"time": [0, 0, 4, 4], "frequency (GHz)": [1, 4, 1, 4], "flux": [0, 0, 1, 16]}
    >>> ramp = simgen.tabulated(rows, "ramp")
    >>> ramp(np.array([1.0, 4.0, 5.0]), frequency=2e9, reference=1e9).round(6)
    array([1., 4., 0.])
    """
    from simgen.io.tables.reading import read_table

    given = read_table(table)
    time = given.numbers(given.require("the time", "time", "t", "phase", "age", "days"), "d")
    axis = given.require("the frequency", "frequency", "freq", "nu", "wavelength", "wave")
    if axis != given.find("wavelength", "wave"):
        frequency = given.numbers(axis, "Hz")
    elif size := _METRES.get(given.unit(axis).casefold()):
        length = given.numbers(axis)
        frequency = LIGHT_SPEED / size / np.where(length > 0, length, np.nan)
    else:
        raise InputError(f"{given.path}: state the unit of '{axis}', as in 'wavelength (nm)'.")
    level = given.require("the flux", "flux", "flux_density", "fnu", "mag", "magnitude")
    flux, unit = given.numbers(level), given.unit(level)
    if level == given.find("mag", "magnitude") or is_magnitude(unit):
        flux = flux_of(flux)
    elif _PER_WAVELENGTH.search(unit):
        raise InputError(f"{given.path}: '{level}' is per wavelength; multiply it by wavelength^2.")
    if (wrong := ~(np.isfinite(time + frequency + flux) & (flux >= 0) & (frequency > 0))).any():
        raise InputError(
            f"{given.path}, row {wrong.argmax() + 1} below the header: it needs a time, a positive "
            "frequency and a flux of at least 0."
        )
    times, row = np.unique(time, return_inverse=True)
    bands, column = np.unique(frequency, return_inverse=True)
    cells = len(times) * len(bands)
    if len(times) < 2 or not len(np.unique(row * len(bands) + column)) == len(flux) == cells:
        raise InputError(
            f"{given.path} has {len(flux)} rows for {len(times)} times and {len(bands)} "
            "frequencies; give one for every pair, at two times or more."
        )
    grid = flux[np.lexsort((column, row))].reshape(len(times), len(bands))
    if not grid.any(axis=0).all():
        raise InputError(f"{given.path} has a frequency with no flux at any time; remove it.")
    name = "_".join((name or given.path.stem).replace("-", " ").split())
    return _Tabulated(name, times, np.log(bands), grid)
