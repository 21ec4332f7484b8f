"""The published layouts, bands, sensitivities and primary beams of telescopes."""

import re
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

import erfa
import numpy as np

from simgen.core.errors import InputError, unknown
from simgen.radio.settings import Instrument, Observation
from simgen.radio.sphere import axes
from simgen.table import Array

_FILES = resources.files("simgen.radio.visibilities")
_LOFAR_FREQUENCY, _LOFAR_SUBBAND = 156e6, 195312.5


@dataclass(frozen=True)
class Band:
    """A receiver's SEFD (Jy) at the frequencies `mhz`, and its usual `centre` and `width` (MHz)."""

    mhz: list[float]
    sefd: list[float]
    centre: float | None = None
    width: float = np.inf

    def holds(self, frequency: Array) -> Array:
        """Mark the frequencies, in Hz, that lie within the band."""
        return (frequency >= 0.999e6 * self.mhz[0]) & (frequency <= 1.001e6 * self.mhz[-1])


@dataclass(frozen=True)
class Telescope:
    """A telescope's site, dish diameter (m), primary beam (FWHM in degrees at 1 GHz) and bands."""

    name: str
    site: tuple[float, float]
    diameter: float
    beam: float
    bands: dict[str, Band]
    circular: bool = False

    def sefd(self, frequency: Array) -> Array:
        """Give an antenna's SEFD in Jy, in the first band that holds all these frequencies (Hz)."""
        for band in self.bands.values():
            if band.holds(frequency).all():
                return np.interp(frequency / 1e6, band.mhz, band.sefd)
        listed = ", ".join(f"{k} ({b.mhz[0]} to {b.mhz[-1]} MHz)" for k, b in self.bands.items())
        raise InputError(
            f"{self.name} has no SEFD from {frequency.min() / 1e6:g} to {frequency.max() / 1e6:g} "
            f"MHz; give `sefd`, or keep within one of its bands: {listed}."
        )


@cache
def _telescopes() -> dict[str, Telescope]:
    listed = tomllib.loads((_FILES / "arrays.toml").read_text())
    return {
        key: Telescope(**one | {"bands": {k: Band(**v) for k, v in one["bands"].items()}})
        for key, one in listed.items()
    }


def telescope_of(name: str) -> Telescope | None:
    """Find a telescope by an `array`, or by its name in a measurement set. LOFAR has no entry."""
    return _telescopes().get(re.sub(r"^[ej]?vla.*", "vla", name.lower()))


def listed(file: str) -> tuple[Array, Array]:
    """Read one of our own tables: a column of names, and three of numbers."""
    lines = (_FILES / file).read_text().splitlines()
    cells = np.array([line.split(",") for line in lines if not line.startswith("#")])
    return cells[:, 0], cells[:, 1:].astype(float)


def itrf_positions(array: str, site: tuple[float, float]) -> Array:
    """Give an array's antennas as rows of geocentric x, y, z in metres."""
    arrays, offsets = listed("layouts.csv")
    return erfa.gd2gc(erfa.WGS84, *np.radians(site), 0) + offsets[arrays == array] @ axes(site)


def beam_of(instrument: Instrument, frequency: float) -> float | None:
    """Give the primary beam's FWHM times the frequency, in degrees Hz, if there is one."""
    if instrument.primary_beam is not None:
        return instrument.primary_beam * frequency
    telescope = telescope_of(instrument.array)
    return telescope.beam * 1e9 if telescope else None


def tuned(observation: Observation, telescope: Telescope | None) -> Observation:
    """Fill in the frequency and the width of a sub-band: by default, all that a band allows."""
    frequency, width = observation.frequency, observation.subband_width
    if telescope is None:
        if observation.band is not None:
            raise InputError("`band` needs an `array` that has several, such as meerkat.")
        frequency, width = frequency or _LOFAR_FREQUENCY, width or _LOFAR_SUBBAND
    elif frequency is None or width is None:
        bands = {name.lower(): band for name, band in telescope.bands.items()}
        if (name := (observation.band or next(iter(bands))).lower()) not in bands:
            raise unknown("band", str(observation.band), telescope.bands)
        band = bands[name]
        if frequency is not None and observation.band is None:
            band = next((one for one in bands.values() if one.holds(np.array(frequency))), band)
        low, high = 1e6 * band.mhz[0], 1e6 * band.mhz[-1]
        frequency = frequency or 1e6 * (band.centre or 0) or (low + high) / 2
        room = min(1e6 * band.width, 2 * (frequency - low), 2 * (high - frequency))
        width = width or (room / observation.subbands if room > 0 else _LOFAR_SUBBAND)
    if observation.subbands * width >= 2 * frequency:
        raise InputError("the band reaches 0 Hz; lower `subbands` or `subband_width`.")
    return replace(observation, frequency=frequency, subband_width=width)
