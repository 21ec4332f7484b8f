"""Measurement sets, read and filled a block of rows at a time through python-casacore."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.pipeline.association import positions
from simgen.radio.sphere import Centre, axes
from simgen.radio.visibilities.noise import unit_noise
from simgen.radio.visibilities.tracks import Rows
from simgen.runtime.inputs import note_inputs
from simgen.runtime.output import PathLike
from simgen.table import Array

BLOCK_SAMPLES = 2**19
"""Rows times channels in a block. It is part of the meaning of a seed."""

# What each correlation measures: I, Q, U, V; RR, RL, LR, LL; XX, XY, YX, YY in casacore's order.
_MEASURES: dict[int, dict[str, complex]] = {
    **{code: {name: 1} for code, name in enumerate("IQUV", 1)},
    **{5: {"I": 1, "V": 1}, 6: {"Q": 1, "U": 1j}, 7: {"Q": 1, "U": -1j}, 8: {"I": 1, "V": -1}},
    **{9: {"I": 1, "Q": 1}, 10: {"U": 1, "V": 1j}, 11: {"U": 1, "V": -1j}, 12: {"I": 1, "Q": -1}},
}
_SUBTABLES = {"ANTENNA", "DATA_DESCRIPTION", "FIELD", "POLARIZATION", "SPECTRAL_WINDOW"}


def casacore() -> Any:
    """Give `casacore.tables`, or say how to get it."""
    try:
        from casacore import tables
    except ImportError as error:
        raise InputError(
            "measurement sets need python-casacore: pip install python-casacore (Linux x86-64), "
            "or conda install -c conda-forge python-casacore. Campaigns run without it."
        ) from error
    return tables


def set_bytes(rows: int, cells: int, corrected: bool = False) -> int:
    """Bound the size on disk of a set with `cells` channels times correlations in a row."""
    return 2**21 + rows * (200 + cells * (21 if corrected else 13))


def try_room(folder: PathLike, size: int) -> None:
    """Raise OSError if the disk, or a quota, has no room for the next block.

    casacore can't be left to find out: a write that fails as it flushes aborts the process.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # Not on macOS.
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.write(bytes(size))


@dataclass(frozen=True, eq=False)
class Block:
    """Rows of a set, their correlations' `kinds`, and the `halved` columns, where I = XX + YY."""

    table: Any
    rows: Rows
    kinds: list[int]
    halved: tuple[str, ...]

    @property
    def parallel(self) -> list[int]:
        """The correlations whose mean is Stokes I."""
        return [hand for hand, kind in enumerate(self.kinds) if "I" in _MEASURES[kind]]

    def add(self, data: Array, stokes: dict[str, Array], share: float = 1) -> None:
        """Add a `share` of Stokes parameters' visibilities to the correlations that see them."""
        for hand, kind in enumerate(self.kinds):
            for name in sorted(_MEASURES[kind].keys() & stokes):
                factor = share * _MEASURES[kind][name]
                data[..., hand] += stokes[name] if factor == 1 else factor * stokes[name]

    def usable(self) -> Array:
        """Mark the cross-correlations that are not flagged, with axes (row, channel)."""
        rows = (self.rows.antenna1 != self.rows.antenna2) & ~self.table.getcol("FLAG_ROW")
        flags = self.table.getcol("FLAG")
        return rows[:, np.newaxis] & ~(flags[..., self.parallel[0]] | flags[..., self.parallel[-1]])

    def unflag(self) -> None:
        """Clear all the flags."""
        shape = (len(self.rows.time), len(self.rows.frequency), len(self.kinds))
        self.table.putcol("FLAG", np.zeros(shape, bool))
        self.table.putcol("FLAG_ROW", np.zeros(shape[0], bool))

    def stokes_i(self) -> tuple[Array, Array]:
        """Give the visibilities and their inverse variances, which are 0 where unusable."""
        names = self.table.colnames()
        data = self.table.getcol(name := "CORRECTED_DATA" if "CORRECTED_DATA" in names else "DATA")
        hands = len(self.parallel) / (2 if name in self.halved else 1)
        data = sum(data[..., hand] for hand in self.parallel) / np.float32(hands)
        if "WEIGHT_SPECTRUM" in names and self.table.iscelldefined("WEIGHT_SPECTRUM", 0):
            weights = self.table.getcol("WEIGHT_SPECTRUM")
        else:
            weights = self.table.getcol("WEIGHT")[:, np.newaxis]
        with np.errstate(all="ignore"):
            variance = sum(1 / weights[..., hand].clip(0) for hand in self.parallel)
            weight = hands**2 / variance
        good = self.usable() & np.isfinite(data) & np.isfinite(weight)
        data = np.where(good, data, 0).astype(np.complex64, order="C")
        return data, np.where(good, weight, np.float32(0))

    def fill(
        self, stokes: dict[str, Array], sigma: Array, scale: float, rng: np.random.Generator
    ) -> None:
        """Write DATA with these Stokes parameters, and weights, for noise of `scale` times `sigma`.

        Stokes I has its noise already. That of Q, U and V is drawn here, which leaves all the
        correlations independent. Without noise, the weights are those of `sigma`.
        """
        data = unit_noise(rng, *sigma.shape, len(self.kinds))
        data *= (np.float32(scale) * sigma)[..., np.newaxis]
        drawn = sum(data[..., hand] for hand in self.parallel) / len(self.parallel)
        self.add(data, stokes | {"I": stokes["I"] - drawn})
        if "DATA" in self.halved:
            data, sigma = data / 2, sigma / 2
        self.table.putcol("DATA", data)
        spectrum = 1 / (np.float32(scale or 1) * sigma) ** 2
        mean = spectrum.mean(axis=1)
        for name, values in ("WEIGHT_SPECTRUM", spectrum), ("WEIGHT", mean), ("SIGMA", mean**-0.5):
            self.table.putcol(name, values[..., np.newaxis].repeat(len(self.kinds), axis=-1))


class MeasurementSet:
    """An open set. `centres` gives the phase centre, in degrees, of each field that has rows."""

    def __init__(self, table: Any, path: PathLike) -> None:
        self.table, self.path = table, path
        if not set(table.keywordnames()) >= _SUBTABLES or "UVW" not in table.colnames():
            raise InputError(f"{path} is a casacore table, but not a measurement set.")
        if table.nrows() == 0:
            raise InputError(f"{path} has no rows.")
        self.telescope = str(next(iter(self.column("OBSERVATION", "TELESCOPE_NAME")), ""))
        self.halved = self._halved_columns() if self.telescope == "ASKAP" else ()
        self.centres = self._phase_centres()

    def column(self, subtable: str, name: str) -> list[Any]:
        """Read a column of a subtable, whose cells may differ in shape."""
        with casacore().table(self.table.getkeyword(subtable), ack=False) as table:
            return [table.getcell(name, row) for row in range(table.nrows())]

    @property
    def provenance(self) -> dict[str, Any]:
        """How simgen made the set's data; empty for a real set."""
        made = "SIMGEN" in self.table.keywordnames()
        return json.loads(self.table.getkeyword("SIMGEN")) if made else {}

    def _scalars(self, name: str) -> Iterator[Array]:
        """Go through a column of the main table that has one number in each row."""
        starts = range(0, self.table.nrows(), BLOCK_SAMPLES)
        return (self.table.getcol(name, start, BLOCK_SAMPLES) for start in starts)

    @property
    def span(self) -> tuple[float, float]:
        """When the first integration starts and the last one ends, in MJD seconds."""
        pairs = zip(self._scalars("TIME"), self._scalars("INTERVAL"), strict=True)
        ends = np.array([[(t - d / 2).min(), (t + d / 2).max()] for t, d in pairs])
        return ends.min(), ends.max()

    @property
    def frequency(self) -> float:
        """The middle of all the channels, in Hz."""
        channels = np.concatenate([layout[0] for layout in self.layouts])
        return (channels.min() + channels.max()) / 2

    @cached_property
    def layouts(self) -> list[tuple[Array, Array, Array]]:
        """For each data description: its channels' frequencies and widths, and its correlations."""
        frequency, width = (self.column("SPECTRAL_WINDOW", n) for n in ("CHAN_FREQ", "CHAN_WIDTH"))
        kinds = self.column("POLARIZATION", "CORR_TYPE")
        ids = (
            self.column("DATA_DESCRIPTION", f"{n}_ID") for n in ("SPECTRAL_WINDOW", "POLARIZATION")
        )
        return [(frequency[i], abs(width[i]), kinds[j]) for i, j in zip(*ids, strict=True)]

    @property
    def cells(self) -> int:
        """The most channels times correlations in a row."""
        return max(channels * correlations for channels, correlations in self.shapes)

    @property
    def shapes(self) -> set[tuple[int, ...]]:
        """The numbers of channels and correlations that rows can have."""
        return {(len(frequency), len(kinds)) for frequency, _, kinds in self.layouts}

    def blocks(self, chosen: Array | None = None) -> Iterator[Block]:
        """Go through the rows, or those `chosen`, each block within one field and window."""
        step = max(1, BLOCK_SAMPLES // max(len(layout[0]) for layout in self.layouts))
        count = self.table.nrows() if chosen is None else len(chosen)
        for first in range(0, count, step):
            rows = np.arange(first, min(first + step, count))
            rows = rows if chosen is None else chosen[rows]
            with self.table.selectrows(rows.tolist()) as part:
                keys = part.getcol("FIELD_ID") * len(self.layouts) + part.getcol("DATA_DESC_ID")
            if self.table.iswritable():
                self.table.flush()
                try_room(self.path, set_bytes(len(rows), self.cells))
            for key in np.unique(keys).tolist():
                field, description = divmod(key, len(self.layouts))
                with self.table.selectrows(rows[keys == key].tolist()) as part:
                    yield self._block(part, self.centres[field], *self.layouts[description])

    def _block(
        self, part: Any, centre: Centre, frequency: Array, width: Array, kinds: Array
    ) -> Block:
        measured = [_MEASURES.get(kind, {}) for kind in kinds.tolist()]
        if not all(measured) or not any("I" in one for one in measured):
            raise InputError(f"{self.path} has mixed feeds, or no correlation with Stokes I.")
        exposure, interval = part.getcol("EXPOSURE"), part.getcol("INTERVAL")
        rows = Rows(
            centre=centre,
            uvw=np.nan_to_num(part.getcol("UVW")),
            antenna1=part.getcol("ANTENNA1"),
            antenna2=part.getcol("ANTENNA2"),
            time=part.getcol("TIME"),
            interval=interval,
            # Averaging leaves no exposure in a row that was wholly flagged.
            exposure=np.where(exposure > 0, exposure, interval),
            frequency=frequency,
            width=width,
        )
        return Block(part, rows, kinds.tolist(), self.halved)

    def _phase_centres(self) -> dict[int, Centre]:
        centres = {}
        used = {field for ids in self._scalars("FIELD_ID") for field in np.unique(ids).tolist()}
        with casacore().table(self.table.getkeyword("FIELD"), ack=False) as fields:
            frame = fields.getcolkeyword("PHASE_DIR", "MEASINFO")
            for field in sorted(used):
                name = frame.get("Ref")
                if "VarRefCol" in frame:
                    name = fields.getcell(frame["VarRefCol"], field)
                    if "TabRefCodes" in frame:
                        name = frame["TabRefTypes"][list(frame["TabRefCodes"]).index(name)]
                if name not in ("J2000", "ICRS"):
                    raise InputError(f"{self.path} has a phase centre in {name}; make it J2000.")
                if "EPHEMERIS_ID" in fields.colnames() and fields[field]["EPHEMERIS_ID"] >= 0:
                    raise InputError(f"{self.path} tracks an ephemeris; give it a fixed centre.")
                ra, dec = np.degrees(fields.getcell("PHASE_DIR", field)[0])
                if self.telescope == "ASKAP":
                    ra, dec = self._beam_centre(field, ra, dec)
                centres[field] = float(ra % 360), float(dec)
        return centres

    def _beam_centre(self, field: int, ra: float, dec: float) -> tuple[Array, Array]:
        """Move from the centre of ASKAP's footprint, west and north by the beam's offset."""
        with self.table.query(f"FIELD_ID = {field}") as rows:
            beams, time = np.unique(rows.getcol("FEED1")), rows.getcell("TIME", 0)
        feed = {n: np.array(self.column("FEED", n)) for n in ("FEED_ID", "TIME", "INTERVAL")}
        if len(beams) > 1 or beams[0] not in feed["FEED_ID"]:
            raise InputError(f"{self.path} must hold one beam that FEED lists; split it by beam.")
        outside = np.abs(feed["TIME"] - time) - feed["INTERVAL"] / 2
        row = np.where(feed["FEED_ID"] == beams[0], outside, np.inf).argmin()
        west, north = self.column("FEED", "BEAM_OFFSET")[row][0]
        east, _, towards = axes((ra, dec + np.degrees(north)))
        return positions(np.cos(west) * towards - np.sin(west) * east)

    def _halved_columns(self) -> tuple[str, ...]:
        """Name the columns in which I = XX + YY, as ASKAPsoft has it, and not their mean.

        FixMS zeroes the beams' offsets, notes the feeds' angle and writes CORRECTED_DATA in the
        usual way. Pipelines may then rename that to DATA, and DATA to INSTRUMENT_DATA.
        """
        held = tuple(name for name in self.table.colnames() if name.endswith("DATA"))
        with casacore().table(self.table.getkeyword("FEED"), ack=False) as feed:
            if "INSTRUMENT_RECEPTOR_ANGLE" in feed.colnames():
                raw = "CORRECTED_DATA" in held and "INSTRUMENT_DATA" not in held
                return ("DATA",) if raw else ("INSTRUMENT_DATA",)
            if feed.getcol("BEAM_OFFSET").any():
                return held
        if not self.provenance:
            raise InputError(
                f"{self.path} is from ASKAP and has no beam offsets, so it doesn't show whether I "
                "is XX + YY or their mean; run FixMS's fix_ms_corrs on it, which settles that."
            )
        return ()


@contextmanager
def open_set(path: PathLike) -> Iterator[MeasurementSet]:
    """Open a set without writing to it, not even to its lock file."""
    tables = casacore()
    if not (Path(path) / "table.dat").is_file():
        raise InputError(f"{path} is not a measurement set: a folder that holds table.dat.")
    note_inputs(path)
    try:
        with tables.table(str(Path(path).resolve()), ack=False, lockoptions="usernoread") as table:
            yield MeasurementSet(table, path)
    except RuntimeError as error:
        raise InputError(f"{path} can't be read: {error}") from error
