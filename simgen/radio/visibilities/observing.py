"""Measurement sets of a sky model."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.core.seeds import resolve_seed, stream
from simgen.core.settings_base import refuse_changes
from simgen.core.table_arguments import TableLike
from simgen.radio.settings import Instrument, Observation
from simgen.radio.skymodels.components import read_sky
from simgen.radio.sphere import Centre
from simgen.radio.visibilities.arrays import beam_of, telescope_of
from simgen.radio.visibilities.measurement_set import MeasurementSet, casacore, open_set, set_bytes
from simgen.radio.visibilities.new_sets import add_column, from_template, from_track, from_whole
from simgen.radio.visibilities.noise import (
    GainSolver,
    baseline_gains,
    draw_gains,
    thermal_sigma,
    unit_noise,
)
from simgen.radio.visibilities.predict import View
from simgen.radio.visibilities.stations import Stations, read_stations, stations_of
from simgen.radio.visibilities.tracks import plan_track
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.limits import require_disk
from simgen.runtime.output import PathLike, check_output, staged, staged_folder
from simgen.sources.families import Family
from simgen.sources.registry import known_families
from simgen.sources.truth import DAY
from simgen.table import Array, Table

_LOW_ELEVATION = 15.0


@dataclass(frozen=True, kw_only=True)
class WrittenSet(Summary):
    """What `ms` wrote. Figures that don't apply to a new set, or to a copy, are None.

    Attributes
    ----------
    sources, total_flux_jy
        The number of sources in the sky model, and their summed flux.
    stations, rows, visibilities
        The size of the set; the last counts the samples of one correlation.
    start_mjd, lowest_elevation_deg, band_mhz
        When a new set starts, how low its field gets, and the edges of its band.
    primary_beam_deg
        The FWHM at the central frequency of the beam that dimmed the sources, if any.
    natural_rms_jy
        The noise of a naturally weighted image.
    added_to
        The columns of a real set that got the sources.
    notes
        What else there is to know.
    output, seed
        The set, or the set of each sub-band, and the seed of its noise.
    """

    sources: int
    total_flux_jy: float
    stations: int | None = None
    rows: int | None = None
    visibilities: int | None = None
    start_mjd: str | None = None
    lowest_elevation_deg: float | None = None
    band_mhz: list[float] | None = None
    primary_beam_deg: float | None = None
    natural_rms_jy: float | None = None
    added_to: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    output: Path | list[Path]
    seed: int | None = None


@spares_inputs
def ms(
    sky: "Table | TableLike",
    output: PathLike,
    observation: Observation | None = None,
    instrument: Instrument | None = None,
    *,
    template: PathLike | None = None,
    into: PathLike | None = None,
    column: str | None = None,
    clear_flags: bool = False,
    separate: bool = False,
    families: Iterable[Family] = (),
    seed: int | None = None,
    overwrite: bool = False,
) -> WrittenSet:
    """Write a measurement set with DATA = g_1 conj(g_2) V + noise, or add V to a real one.

    The noise is Gaussian and independent for each baseline, channel, time and correlation, and
    WEIGHT, SIGMA and WEIGHT_SPECTRUM match it. Calibration adds CORRECTED_DATA.

    Parameters
    ----------
    sky
        A sky model, as a file or a table; see `read_sky`.
    output
        The set to write.
    observation
        The pointing, times and channels of a new set.
    instrument
        The array, its noise, its primary beam and its gain errors.
    template
        A set to copy in place of `observation`. Its UVW, times, channels and flags are kept; its
        visibilities and weights are not. The original is only read.
    into
        A set to copy whole, with the sky's visibilities added to its own and no further noise.
    column
        The one column of `into` to add to; by default DATA and any CORRECTED_DATA.
    clear_flags
        Unflag the whole copy.
    separate
        Write a set for each sub-band: obs_SB000.ms and so on, for an `output` of obs.ms.
    families
        Your own light-curve families, for sources that vary within the set.
    seed
        By default one is drawn, and stored in the set.
    overwrite
        Replace an existing set.

    Returns
    -------
    WrittenSet
        A summary of what was written.

    Examples
    --------
    >>> from simgen.radio import Instrument, Observation, ms
    >>> sky = {"ra": [135.0], "dec": [52.0], "flux": [1.0]}
    >>> made = ms(sky, "vla.ms", Observation(duration=10, band="C"), Instrument(array="vla-d"))
    >>> made.stations, made.band_mhz, round(made.natural_rms_jy * 1e6)
    (27, [4000.0, 8000.0], 41)
    """
    casacore()
    families, instrument = tuple(families), instrument or Instrument()
    model, copied = read_sky(sky, families), template or into
    name = sky if isinstance(sky, str | os.PathLike) else "the sky model"
    if template and into:
        raise InputError("give `template` or `into`, not both.")
    if column and not into:
        raise InputError("`column` applies to `into`.")
    if copied is None and clear_flags:
        raise InputError("`clear_flags` applies to `template` or `into`; a new set has no flags.")
    if copied and (separate or observation not in (None, Observation())):
        raise InputError("a template fixes the pointing, times and channels; drop those settings.")
    known, seed = known_families(families), resolve_seed(seed)
    plan = _Plan(name, model, known, instrument, clear_flags, seed, Path(output), overwrite)
    if copied:
        with open_set(copied) as original:
            check_output(output, overwrite, is_set=True)
            if Path(output).resolve().is_relative_to(Path(copied).resolve()):
                raise InputError(f"{output} would be part of {copied}; choose another `output`.")
            summary = plan.added(original, column) if into else plan.from_copy(original)
    else:
        summary = plan.from_nothing(observation or Observation(), separate)
    total = float(model["flux"].sum())
    drawn = None if into else seed  # Nothing is random in what is added to a real set.
    return WrittenSet(sources=table.length(model), total_flux_jy=total, seed=drawn, **summary)


@dataclass(frozen=True, eq=False)
class _Plan:
    sky_name: PathLike
    sky: Table
    families: Mapping[str, Family]
    instrument: Instrument
    clear_flags: bool
    seed: int
    output: Path
    overwrite: bool

    def from_nothing(self, observation: Observation, separate: bool) -> dict[str, Any]:
        track = plan_track(observation, stations_of(self.instrument))
        track.stations.sefd(track.frequency)
        view = self._view([track.centre], track.frequency.mean(), track.start * DAY)
        stem, suffix = self.output.stem, self.output.suffix
        names = [f"{stem}_SB{band:03}{suffix}" for band in range(observation.subbands)]
        names = names if separate else [self.output.name]
        for name in names:
            check_output(self.output.with_name(name), self.overwrite, is_set=True)
        rows, channels = len(track.times) * len(track.antenna1), len(track.frequency) // len(names)
        size = len(names) * set_bytes(rows, 4 * channels, self.instrument.calibrate)
        require_disk(self.output, size)
        weight, meta = 0.0, self._meta(view, observation=observation)
        with staged_folder(self.output.parent, names, self.overwrite) as folder:
            for index, name in enumerate(names):
                band = slice(index * channels, (index + 1) * channels)
                part = replace(track, frequency=track.frequency[band], width=track.width[band])
                with from_track(folder / name, part, meta) as made:
                    weight += self._fill(made, track.stations, view)
        written = [self.output.with_name(name) for name in names]
        edges = track.frequency[[0, -1]] + track.width[0] * np.array([-0.5, 0.5])
        low = "The field is lower than most arrays observe; change `dec` or `hour_angle`."
        return view.summary([low] * (track.elevation < _LOW_ELEVATION)) | {
            "stations": len(np.union1d(track.antenna1, track.antenna2)),
            "visibilities": track.visibilities,
            "start_mjd": f"{track.start:.6f}",
            "lowest_elevation_deg": track.elevation,
            "band_mhz": (edges / 1e6).round(6).tolist(),
            "natural_rms_jy": float(self.instrument.noise_scale / np.sqrt(weight)),
            "output": written if separate else self.output,
        }

    def from_copy(self, template: MeasurementSet) -> dict[str, Any]:
        path = template.path
        if not (self.clear_flags or any(block.usable().any() for block in template.blocks())):
            raise InputError(f"every visibility of {path} is flagged; set `clear_flags`.")
        stations = _stations_in(template, self.instrument)
        view = self._view(template.centres.values(), template.frequency, template.span[0])
        for frequency, _, _ in template.layouts:
            stations.sefd(frequency)
        rows, cells = template.table.nrows(), template.cells
        subtables = sum(file.stat().st_size for file in Path(path).glob("*/*"))
        require_disk(self.output, subtables + set_bytes(rows, cells, self.instrument.calibrate))
        with (
            staged(self.output, self.overwrite, is_set=True) as scratch,
            from_template(scratch, template, self._meta(view, template=path)) as made,
        ):
            for block in made.blocks() if self.clear_flags else ():
                block.unflag()
            weight = self._fill(made, stations, view)
            if weight == 0:
                raise InputError(f"{path} has only autocorrelations.")
        return view.summary() | {
            "stations": len(stations),
            "rows": rows,
            "natural_rms_jy": float(self.instrument.noise_scale / np.sqrt(weight)),
            "output": self.output,
        }

    def added(self, real: MeasurementSet, column: str | None) -> dict[str, Any]:
        idle = ["antennas", "sefd", "amplitude_error", "phase_error", "calibrate"]
        idle += ["noise_scale"] * (self.instrument.noise_scale != 0)
        refuse_changes(self.instrument, idle, "with `into`, which keeps the set's own noise")
        path, held = real.path, [name for name in real.table.colnames() if name.endswith("DATA")]
        wanted = [column.upper()] if column else ["DATA", "CORRECTED_DATA"]
        if not (names := [name for name in wanted if name in held]):
            raise InputError(f"{path} has no {wanted[0]}; give as `column` one of {held}.")
        view = self._view(real.centres.values(), real.frequency, real.span[0])
        on_disk = sum(file.stat().st_size for file in Path(path).rglob("*"))
        require_disk(self.output, max(on_disk, real.table.nrows() * real.cells * 8 * len(held)))
        usable = False
        with (
            staged(self.output, self.overwrite, is_set=True) as scratch,
            from_whole(scratch, real, self._meta(view, into=path, column=column)) as made,
        ):
            for block in made.blocks():
                if self.clear_flags:
                    block.unflag()
                usable, stokes = usable or bool(block.usable().any()), view.predict(block.rows)
                for name in names:
                    data = block.table.getcol(name)
                    block.add(data, stokes, 0.5 if name in block.halved else 1)
                    block.table.putcol(name, data)
        flagged = "Every visibility is flagged, so no image will show the sources."
        summary = view.summary([] if usable else [flagged])
        return summary | {"rows": real.table.nrows(), "added_to": names, "output": self.output}

    def _view(self, centres: Iterable[Centre], frequency: float, start: float) -> View:
        beam = beam_of(self.instrument, frequency)
        return View(self.sky, self.sky_name, self.families, list(centres), beam, frequency, start)

    def _meta(self, view: View, **given: Any) -> dict[str, Any]:
        usual = {"instrument": self.instrument, "clear_flags": self.clear_flags}
        recipe = {"sky": self.sky_name} | usual | given
        return {"recipe": recipe, "seed": self.seed, "primary_beam_deg_hz": view.beam}

    def _fill(self, made: MeasurementSet, stations: Stations, view: View) -> float:
        """Write the data, and give the summed thermal weight of the usable Stokes I."""
        instrument, solver, total = self.instrument, GainSolver(len(stations)), 0.0
        gains = draw_gains(stream(self.seed, "station gains"), instrument, len(stations))
        for index, block in enumerate(made.blocks()):
            rows = block.rows
            # Sets of different times or sub-bands may well share a seed, but not their noise.
            rng = stream(self.seed, f"{rows.time[0]:.3f} {rows.frequency[0]:.1f}", index)
            stokes, sigma = view.predict(rows), thermal_sigma(rows, stations)
            model, sigma_i = stokes["I"], sigma / np.float32(np.sqrt(len(block.parallel)))
            if gains is not None:
                stokes = {name: one * baseline_gains(gains, rows) for name, one in stokes.items()}
            data = unit_noise(rng, *model.shape) * (np.float32(instrument.noise_scale) * sigma_i)
            data += stokes["I"]
            block.fill(stokes | {"I": data}, sigma, instrument.noise_scale, rng)
            weight = block.usable() / sigma_i**2
            total += weight.sum(dtype=float)
            if instrument.calibrate:
                solver.add(rows, data, model, weight)
        if instrument.calibrate:
            write_corrected(made, solver.solve())
        return total


def write_corrected(made: MeasurementSet, gains: Array) -> None:
    """Add CORRECTED_DATA: DATA with these station gains divided out."""
    add_column(made.table, "CORRECTED_DATA", 0j, made.shapes)
    for block in made.blocks():
        factor = 1 / baseline_gains(gains, block.rows)[..., np.newaxis]
        block.table.putcol("CORRECTED_DATA", block.table.getcol("DATA") * factor)


def _stations_in(template: MeasurementSet, instrument: Instrument) -> Stations:
    names, positions, diameters = (
        np.array(template.column("ANTENNA", name)) for name in ("NAME", "POSITION", "DISH_DIAMETER")
    )
    sefds: Array | float | None = instrument.sefd
    if sefds is None and instrument.antennas is not None:
        listed = read_stations(instrument.antennas)
        by_name = dict(
            zip(np.strings.lower(listed.names), listed.sefd(np.ones(1))[:, 0], strict=True)
        )
        for name in names[~np.isin(np.strings.lower(names), list(by_name))]:
            raise InputError(
                f"{instrument.antennas} lacks the template's station '{name}'; add it."
            )
        sefds = np.array([by_name[name.lower()] for name in names])
    known = telescope_of(instrument.array)
    try:
        inner = "INNER" in template.column("OBSERVATION", "LOFAR_ANTENNA_SET")[0].upper()
    except (RuntimeError, IndexError):  # Where the mode was dropped, the sizes still show it.
        inner = bool(np.any(np.strings.startswith(names, "RS") & (abs(diameters - 31) < 2)))
    return Stations(template.telescope, names, positions, diameters, sefds, inner, known)
