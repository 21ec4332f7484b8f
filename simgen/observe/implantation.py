"""Variability added to a catalogue's own light curves, in fixed blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import medians
from simgen.core.photometry import frequencies
from simgen.core.results import plain
from simgen.core.seeds import stream
from simgen.core.settings import Variability
from simgen.observe.injection import Plan
from simgen.observe.remeasure import UNRECORDED, Hosts, remeasure
from simgen.observe.visibility import visibility
from simgen.sources.families import Family, modulates
from simgen.sources.mixes import FLUXES, Mixture, draw
from simgen.sources.registry import is_physical, known_families, parameters_of
from simgen.sources.survey import epoch_times
from simgen.sources.truth import DAY, Band, Truth, shape, truth_columns
from simgen.table import Array, Table

_TIMES = ("t0", "duration", "period")
_OF_THE_HOST = ("quiescent_mag", "peak_mag", "spectral_index")


@dataclass(frozen=True, kw_only=True, eq=False)
class Implantation(Plan):
    """A plan of injections into hosts. Times count from the first epoch that covers the host.

    Attributes
    ----------
    variability
        What to draw for each host; or a truth table, each of whose curves gets the hosts
        nearest to its quiescent flux.
    most
        A cap on the injections, which are otherwise `realisations` for each host or curve.
    """

    hosts: Hosts
    variability: Variability | Truth
    realisations: int = 1
    families: Mapping[str, Family] = field(default_factory=known_families)
    most: int | None = None
    seed: int
    precision: ClassVar[type] = float  # Of the times at which shapes are taken.

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.usable) == 0:
            raise InputError("the catalogue has no light curve with two epochs to inject into.")
        if isinstance(self.variability, Variability):
            # Read here, so that a bad mix fails at once and workers need no access to files.
            object.__setattr__(self, "families", self.mixture.families)

    @cached_property
    def mixture(self) -> Mixture:
        """What is drawn, unless there is a truth table. Without a mix, the last scintillates."""
        return Mixture.chosen(self.variability, self.families, "scintillation")

    @cached_property
    def _extent(self) -> Table:
        """Each source's first time, span, number of epochs and median flux."""
        curves = self.hosts.curves
        mjd, owner = curves.epochs["mjd"][curves.measurements["epoch"]], curves.owner
        first, last = np.full(len(curves), np.inf), np.full(len(curves), -np.inf)
        np.minimum.at(first, owner, mjd)
        np.maximum.at(last, owner, mjd)
        bands = np.bincount(curves.by_band()[0])
        level = medians(self._scale(curves), curves.offsets)
        return {
            "first": first,
            "span": last - first,
            "epochs": curves.counts / bands,
            "level": level,
        }

    @cached_property
    def usable(self) -> Array:
        """The sources that can be hosts, in an order in which any stretch is a fair sample."""
        return stream(self.seed, "hosts").permutation(np.flatnonzero(self._extent["span"] > 0))

    @property
    def sources(self) -> int:
        """The number of injections."""
        curves = self.variability if isinstance(self.variability, Truth) else self.usable
        return min(len(curves) * self.realisations, self.most or 2**62)

    @property
    def epochs(self) -> Table:
        """The catalogue's epochs."""
        return self.hosts.curves.epochs

    @property
    def longest(self) -> int:
        """The most measurements that a host has."""
        return int(self.hosts.curves.counts.max())

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The resolved recipe and the seed, beside the catalogue's provenance."""
        given = self.variability
        if isinstance(given, Variability) and given.mix:
            given = replace(given, mix=self.mixture.parts)
        recipe = {"truth": given.meta} if isinstance(given, Truth) else {"variability": given}
        recipe = self.hosts.curves.meta.get("recipe", {}) | recipe
        made = {"recipe": recipe | {"realisations": self.realisations}, "seed": self.seed}
        made["rounded"] = isinstance(given, Truth) or given.rounding
        return plain(self.hosts.curves.meta | made | {"origin": "hybrid"})

    def block(self, start: int) -> LightCurves:
        """Make the block whose first injection is `start`."""
        ids = np.arange(start, min(start + self.blocks.step, self.sources))
        rng = stream(self.seed, "implant", start)
        if isinstance(self.variability, Truth):
            host, truth = self._assigned(self.variability, ids // self.realisations, rng)
        else:
            host = self.usable[ids % len(self.usable)]
            truth = self._drawn(self.variability, host, rng)
        copies = self.hosts.curves.select(host)
        owner, level = copies.owner, self._extent["level"][host]
        scale = self._scale(copies)
        h = self._shapes(truth, copies, self._extent["first"][host], scale / level[owner])
        if "amplitude" in truth:
            truth |= about_the_host(truth, level, h, copies.offsets)
        true = truth["quiescent"][owner] + (truth["peak"] - truth["quiescent"])[owner] * h
        # As a share of the host's flux, so that every band keeps its colour.
        change = (true / level[owner] - 1) * scale
        made = remeasure(self.hosts, copies, change, rng)
        truth["visibility"] = _visibility(copies, made, change)
        truth["true_rms"] = _fractional_rms(true, copies)
        return self._labelled(made, truth, ids, host, rng)

    def _labelled(
        self, made: LightCurves, truth: Table, ids: Array, host: Array, rng: np.random.Generator
    ) -> LightCurves:
        """Round new curves as the catalogue is rounded, and give them their truth and names."""
        if self.meta["rounded"]:
            made = self.hosts.rounding.applied(made, rng)
        kept = {n: c for n, c in made.sources.items() if n not in ("truth_id", *_TIMES, "phase")}
        named = {
            "source_id": ids,
            "host_id": kept["source_id"],
            "group": kept["group"],
            "host": host,
        }
        return replace(made, sources=kept | truth | named, meta=self.meta)

    def _scale(self, curves: LightCurves) -> Array:
        """Give the flux that variability multiplies: the host's, or the noise if that is more."""
        floor = self.hosts.floor[curves.measurements["epoch"]]
        return np.maximum(curves.measurements["level"], floor)

    def _drawn(self, settings: Variability, host: Array, rng: np.random.Generator) -> Table:
        size, span, mixture = len(host), self._extent["span"][host], self.mixture
        if mixture.stated:
            numbers = mixture.numbers(float(np.median(self._extent["span"][self.usable])))
            scintillates = np.zeros(size, bool)
            code = rng.choice(len(numbers), size, p=numbers / numbers.sum())
        else:
            scintillates = rng.random(size) < settings.scintillation_fraction
            last = len(mixture.names) - 1
            code = np.where(scintillates, last, rng.integers(last, size=size))
        gap = span / np.maximum(self._extent["epochs"][host] - 1, 1)
        longest = settings.max_duration or np.maximum(span, settings.min_duration or 0)
        shortest = settings.min_duration or np.minimum(gap / np.where(scintillates, 4, 1), longest)
        ratio = settings.max_amplitude / (settings.min_amplitude or 1) or 1
        distributions: dict[str, Any] = {
            "duration": {"log_uniform": (shortest, longest)},
            "t0": {"uniform": (0, span)},
            "phase": {"uniform": (0, 1)},
            "amplitude": {"power_law": (1, ratio, settings.amplitude_slope)},
            "transient": {"uniform": (0, 1)},
        }
        usual = {name: draw(given, rng, size) for name, given in distributions.items()}
        drawn = mixture.draw(code, usual, bool(settings.min_duration or settings.max_duration), rng)
        peak, quiescent, amplitude = (drawn.pop(n, np.full(size, np.nan)) for n in FLUXES)
        # The host is the quiescent source, and an event of a stated peak is added to it.
        added = np.isnan(amplitude) & ~np.isnan(peak)
        event = (peak - np.nan_to_num(quiescent)) / self._extent["level"][host]
        free = np.isnan(amplitude) & ~added
        amplitude = np.where(added, event, amplitude)
        columns = drawn | {
            "peak": np.zeros(size),
            "quiescent": np.zeros(size),
            "amplitude": np.where(free, settings.min_amplitude * usual["amplitude"], amplitude),
            "transient": free & ~scintillates & (usual["transient"] < settings.transient_fraction),
            "added": added,
            "modulated": mixture.modulating[code],
        }
        columns = {n: c for n, c in columns.items() if n not in _OF_THE_HOST}
        return truth_columns(columns, self.families, "the mix") | {"family": drawn["family"]}

    def _assigned(self, given: Truth, rows: Array, rng: np.random.Generator) -> tuple[Array, Table]:
        truth = table.take(given.columns, rows)
        ranked = self.usable[np.argsort(self._extent["level"][self.usable])]
        width = min(len(ranked), max(10, len(ranked) // 20))
        names, code = table.factorise(truth["family"])
        scaled, physical = (
            np.array([test(self.families[name]) for name in names])[code]
            for test in (modulates, is_physical)
        )
        usual = np.where(scaled, truth["peak"], truth["quiescent"])
        nearest = np.searchsorted(self._extent["level"][ranked], usual)
        lowest = np.clip(nearest - width // 2, 0, len(ranked) - width)
        host = ranked[lowest + rng.integers(width, size=len(rows))]
        if "grid" in given.meta.get("recipe", {}):
            stretch = self._extent["span"][host] / (epoch_times(given.survey)[-1] or 1)
            for name in truth.keys() & _TIMES:
                truth[name] = truth[name] * np.where(physical & (name != "t0"), 1, stretch)
        truth["truth_id"] = truth.pop("source_id")
        return host, {n: c for n, c in truth.items() if n not in ("ra", "dec", "amplitude")}

    @cached_property
    def _frequencies(self) -> tuple[Array, float]:
        """Each epoch's frequency, and the median one, to which fluxes refer by default."""
        frequency = frequencies(self.epochs)
        return frequency, float(np.sort(frequency)[np.isfinite(frequency).sum() // 2])

    def _shapes(self, truth: Table, copies: LightCurves, first: Array, spectrum: Array) -> Array:
        owner, epoch = copies.owner, copies.measurements["epoch"]
        start: Array = (self.epochs["mjd"][epoch] - first[owner]).astype(self.precision, copy=False)
        exposure = np.nan_to_num(self.epochs.get("exposure", 0 * self.epochs["mjd"]))[epoch] / DAY
        frequency, usual = self._frequencies
        stated = truth.get("reference_frequency", np.full(len(copies), usual))
        band = Band(frequency[epoch], np.nan_to_num(stated, nan=usual)[owner], spectrum)
        names, code = np.unique(truth["family"], return_inverse=True)
        h, code = np.empty(len(owner)), code[owner]
        for index, name in enumerate(names):
            rows, family = np.flatnonzero(code == index), self.families[name]
            parameters = {key: truth[key][owner[rows]] for key in parameters_of(family)}
            h[rows] = shape(family, parameters, start[rows], exposure[rows], band.take(rows))
        return h


def _visibility(copies: LightCurves, made: LightCurves, change: Array) -> Array:
    """Judge a change at the host's own epochs, and at those it lacked if it has gained any."""
    measured, owner = copies.measurements, copies.owner
    lacked = measured["kind"] == UNRECORDED
    gained = made.counts > np.bincount(owner, ~lacked, len(copies))
    error = np.fmax(measured["flux_err"], measured["noise"])
    return visibility(copies, change, np.where(lacked & ~gained[owner], np.inf, error))


def _fractional_rms(true: Array, copies: LightCurves) -> Array:
    """Give the standard deviation of each true curve over its median, or inf if that is zero."""
    owner, counts = copies.owner, copies.counts
    squares = np.bincount(owner, (true - (np.bincount(owner, true) / counts)[owner]) ** 2)
    rms, level = np.sqrt(squares / (counts - 1)), medians(true, copies.offsets)
    above_zero = level > 1e-30 * rms  # The tail of a flare can be too small to divide by.
    return np.divide(rms, level, out=np.full(len(rms), np.inf), where=above_zero).round(4)


def about_the_host(truth: Table, level: Array, h: Array, offsets: Array) -> Table:
    """Set the fluxes so that a variable's median is its host's: brightness then gives no clue.

    A family that modulates scales the whole host, and its `amplitude` is the range that it shows.
    """
    transient, added, modulated = (truth.pop(n) for n in ("transient", "added", "modulated"))
    amplitude, typical = truth["amplitude"], medians(h, offsets)
    quiescent = np.where(added, level, level / (1 + amplitude * typical))
    peak = np.where(transient, level, quiescent) * (1 + amplitude)
    if modulated.any():
        shown = np.maximum.reduceat(h, offsets[:-1]) - np.minimum.reduceat(h, offsets[:-1])
        typical = np.where(typical > 0, typical, 1)
        peak = np.where(modulated, level / typical, peak)
        amplitude = np.where(modulated, shown / typical, amplitude)
    quiescent = np.where(transient | modulated, 0, quiescent)
    return {"peak": peak, "quiescent": quiescent, "amplitude": amplitude}
