"""The stations of an array: where they stand and how noisy they are."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.radio.settings import Instrument
from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.visibilities.arrays import Telescope, itrf_positions, listed, telescope_of
from simgen.table import Array

_BOLTZMANN = 1380.649  # Jy m^2 / K
_HBA_BAND = (100e6, 270e6)


@dataclass(frozen=True, eq=False)
class Stations:
    """Names, ITRF positions (m), diameters (m) and SEFDs (Jy; one for all, or one for each).

    LOFAR's HBA needs no SEFDs, and nor does a telescope that is `known`. In LOFAR's `inner`
    modes the remote stations use only as many tiles as a core field.
    """

    telescope: str
    names: Array
    positions: Array
    diameters: Array
    sefds: Array | float | None = None
    inner: bool = False
    known: Telescope | None = None

    def __len__(self) -> int:
        return len(self.names)

    def sefd(self, frequency: Array) -> Array:
        """Give the SEFD in Jy, with axes (station, channel)."""
        if self.sefds is not None:
            return np.outer(np.full(len(self), self.sefds), np.ones(len(frequency)))
        if self.known is not None:
            return np.outer(np.ones(len(self)), self.known.sefd(frequency))
        if not _HBA_BAND[0] <= frequency.min() <= frequency.max() <= _HBA_BAND[1]:
            raise InputError(
                f"LOFAR's HBA has no SEFD at {frequency.mean() / 1e6:g} MHz; give another "
                "`array`, or `sefd`, or `antennas`."
            )
        return hba_sefd(np.array([[_tiles(name, self.inner)] for name in self.names]), frequency)


def hba_sefd(tiles: Array, frequency: Array) -> Array:
    """Give the SEFD in Jy of a LOFAR HBA station, after Nijboer et al.

    It is 2 k T / A, with a sky of 60 wavelength^2.55 K and an instrument of 200 K. Each of a
    tile's 16 dipoles collects wavelength^2 / 3, up to the 1.5625 m^2 that it occupies.
    """
    wavelength = LIGHT_SPEED / frequency
    area = 16 * tiles * np.minimum(wavelength**2 / 3, 1.5625)
    return 2 * _BOLTZMANN * (60 * wavelength**2.55 + 200) / area


def _tiles(name: str, inner: bool) -> int:
    parts = re.fullmatch(r"([A-Z]{2})\d{3}HBA([01]?)", name)
    if parts is None:
        raise InputError(
            f"the SEFD of station '{name}' is not known; give its `array`, one `sefd` for all, or "
            "`antennas`: a table that gives each its own."
        )
    return (
        24 if parts[2] or (inner and parts[1] == "RS") else 48 if parts[1] in ("CS", "RS") else 96
    )


def stations_of(instrument: Instrument) -> Stations:
    """Give the user's array or a built-in one; of LOFAR, the 62 Dutch fields of the HBA."""
    if instrument.antennas is not None:
        return read_stations(instrument.antennas, instrument.sefd)
    if known := telescope_of(instrument.array):
        positions = itrf_positions(instrument.array, known.site)
        names, diameters = _numbered(len(positions)), np.full(len(positions), known.diameter)
    else:
        names, positions = listed("lofar_hba.csv")
        diameters = np.where(np.strings.startswith(names, "CS"), 30.75, 41.05)
    telescope = known.name if known else "LOFAR"
    return Stations(telescope, names, positions, diameters, instrument.sefd, known=known)


def _numbered(count: int) -> Array:
    return np.array([f"ANT{number:03}" for number in range(count)])


def read_stations(path: Any, sefd: float | None = None) -> Stations:
    """Read a table of `x`, `y`, `z` and `sefd`, and optionally `name` and `diameter`."""
    from simgen.io.tables.reading import read_table

    table = read_table(path)
    count = len(table)
    if count < 2:
        raise InputError(f"{path} has {count} stations; an interferometer needs at least 2.")
    values = {
        axis: table.numbers(table.require(f"the ITRF {axis}", axis, f"itrf_{axis}"), "m")
        for axis in "xyz"
    }
    if sefd is None:
        values["sefd"] = table.numbers(table.require("the SEFD", "sefd", fix="give `sefd`"), "Jy")
    # The diameter is only passed on to the set's ANTENNA table.
    size = table.find("diameter", "dish_diameter", "dish_diam")
    values["diameter"] = table.numbers(size, "m") if size else np.ones(count)
    for name, column in values.items():
        for row in np.flatnonzero(~np.isfinite(column) | ((column <= 0) & (len(name) > 1))):
            raise InputError(f"{path}, station {row + 1}: its {name} is missing or impossible.")
    positions = np.column_stack([values[axis] for axis in "xyz"])
    for row in np.flatnonzero(abs(np.linalg.norm(positions, axis=1) - 6.37e6) > 3e4):
        raise InputError(
            f"{path}, station {row + 1} is not on the Earth's surface; give x, y and z as "
            "geocentric (ITRF) metres, not as offsets from the array's centre."
        )
    if len(np.unique(positions, axis=0)) < count:
        raise InputError(f"{path} has two stations at one position; remove one.")
    label = table.find("name", "station", "antenna")
    names = table.text(label) if label else _numbered(count)
    return Stations("SIMGEN", names, positions, values["diameter"], values.get("sefd", sefd))
