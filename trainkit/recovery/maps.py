"""Completeness for events at random times, and the densities and rates that it implies."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
from scipy.special import ndtri

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import plain
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run
from simgen.sources.families import Family
from simgen.sources.registry import parameters_of
from simgen.sources.truth import Band, shapes
from simgen.table import Array, Table
from trainkit.evaluation.binomial import CONFIDENCE, poisson_interval
from trainkit.recovery.engine import Trial
from trainkit.recovery.results import Cells, Implied, Map, Stage
from trainkit.recovery.settings import CompletenessRecipe
from trainkit.recovery.sky import Sky, Window

# Times from t0, in durations, at which to look for an event's beginning and end.
_REACH = np.geomspace(1 / 16, 4096, 65)
_FOR_A_RATE = 2  # Times as many injections in each window: many fall between the epochs.
_LEAST_RECOVERED = 10  # With fewer, an exposure is too uncertain to divide by.


@dataclass(frozen=True, eq=False)
class Layout:
    """The cells of one map: a family, at each `peak` flux and each of the `levels` of an `axis`.

    Attributes
    ----------
    cells, possible
        The truth of the cells whose peak is above their quiescent flux, and which those are.
    windows
        The injections for a cell in each window of time. Only a map with rates has all three.
    """

    name: str
    axis: Literal["quiescent", "duration"]
    peak: Array
    levels: Array
    cells: Table
    possible: Array
    windows: dict[Window, int]

    def count(
        self, sky: Sky, site: int, trial: Callable[..., Trial], run: Run, workers: Workers | None
    ) -> Table:
        """Inject every cell's events into one field or batch, and count those at each stage.

        `trial` makes a `Trial` from truth rows, their number, and a name for their random stream.
        """
        size, counts = table.length(self.cells), Table()
        for window, total in self.windows.items():
            if each := sky.quota(site, total, window):
                name = f"{self.name} {window} {site}"
                truth = partial(sky.events, site, window, self.cells, each, run.seed, name)
                own = trial(truth, size * each, name).count(size, run, workers, name)
                counts |= {f"{self.name} {window} {stage}": own[stage] for stage in own}
        return counts

    def recovered(self, counts: Table, stage: str, window: Window = "survey") -> Array:
        """Give each cell's number of injections that reached a stage."""
        return counts.get(f"{self.name} {window} {stage}", np.zeros(self.possible.sum(), int))

    def map(self, counts: Table, stage: Stage, sky: Sky, found: int) -> Map:
        """Give each cell's recovered share, density and rate.

        Density = found / (area x share). Rate = found / (area x control time), where the control
        time is the share integrated over the time of the event.
        """

        def exposure(window: Window, extent: Array | float) -> Array:
            k, n = self.recovered(counts, stage, window), self.windows[window]
            return np.array([extent * k / n, extent**2 * k * (n - k) / n**3, k])

        def laid_out(values: Array) -> Cells:
            full = np.full((len(self.peak), len(self.levels)), np.nan)
            full.flat[self.possible] = values
            return plain(full)

        def limits(exposed: Array | None) -> Implied | None:
            if exposed is None or np.isnan(sky.area):
                return None
            value, low, high = (laid_out(x / sky.area) for x in implied(found, *exposed))
            return Implied(value=value, low=low, high=high)

        seen, control = exposure("survey", 1.0), None
        if "wings" in self.windows:
            control = exposure("watched", sky.weights("watched").sum())
            control += exposure("wings", self.cells["lasts"] + self.cells["leads"])
        return Map(
            family=str(self.cells["family"][0]),
            stage=stage,
            axis=self.axis,
            peak=self.peak.tolist(),
            levels=self.levels.tolist(),
            injected=self.windows["survey"],
            fraction=laid_out(seen[0]),
            control_time=None if control is None else laid_out(control[0]),
            density=limits(seen),
            rate=limits(control),
        )


def layouts(
    recipe: CompletenessRecipe,
    sky: Sky,
    events: Table,
    families: Mapping[str, Family],
    rms: float,
    hosted: bool,
) -> Iterator[Layout]:
    """Give each family's grids of peak against quiescent flux, and against duration.

    Events that are not `hosted` have no quiescent flux, so they get the first only if they have no
    duration or period.
    """
    if sky.length == 0:
        raise InputError("maps need a survey that lasts some time; give an `exposure` above 0.")
    settings, sampling, each = recipe.maps, recipe.sampling, recipe.maps.map_injections
    longest = settings.max_duration or max(10 * sky.length, 10 * (settings.min_duration or 0))
    shortest = settings.min_duration or min(sky.gap or sky.length, longest) / 10
    peak = rms * np.geomspace(sampling.min_snr, sampling.max_snr, settings.map_levels)
    for row, name in enumerate(events["family"].tolist()):
        parameters = parameters_of(families[name])
        scales = sorted(parameters.keys() & {"duration", "period"})
        axes: dict[Literal["quiescent", "duration"], Array] = {}
        if hosted or not scales:
            axes["quiescent"] = np.r_[0, peak[:-1]] if hosted else np.zeros(1)
        if scales:
            axes["duration"] = np.geomspace(shortest, longest, settings.map_levels)
        for axis, levels in axes.items():
            cells = table.take(events, np.full(len(peak) * len(levels), row))
            cells["peak"] = peak.repeat(len(levels))
            cells["quiescent"] = np.full(len(cells["peak"]), sampling.quiescent)
            for key in scales if axis == "duration" else [axis]:
                cells[key] = np.tile(levels, len(peak))
            cells |= _reach(cells, cells[scales[0]], families, sky) if axis == "duration" else {}
            reach = cells.get("lasts", 0) + cells.get("leads", 0)
            possible = (cells["peak"] > cells["quiescent"]) & ~np.isnan(reach)
            cells, windows = table.take(cells, possible), dict[Window, int]([("survey", each)])
            # An event that never fades is seen from any distance in time, so it has no rate.
            if axis == "duration" and "t0" in parameters and not np.any(np.isinf(reach) & possible):
                windows |= {"watched": _FOR_A_RATE * each, "wings": _FOR_A_RATE * each}
            if possible.any():
                yield Layout(f"{axis} {row}", axis, peak, levels, cells, possible, windows)


def implied(found: int, exposure: Array, variance: Array, recovered: Array) -> tuple[Array, ...]:
    """Give found / exposure and its 95% interval, or NaN where too few injections were recovered.

    The interval is Poisson's, widened by the exposure's own error. With none found it runs from
    zero to the upper limit, about 3.0 / exposure.
    """
    exposure = np.where((recovered >= _LEAST_RECOVERED) & (exposure > 0), exposure, np.nan)
    error, (low, high) = np.sqrt(variance) / exposure, poisson_interval(found)
    if found == 0:  # The mean of exp(-rate x exposure) over that error, to second order.
        return 0 * exposure, 0 * exposure, high * (1 + high * error**2 / 2) / exposure
    value, reach = found / exposure, ndtri((1 + CONFIDENCE) / 2) * error
    below, above = (np.hypot(np.log(bound / found), reach) for bound in (low, high))
    return value, value * np.exp(-below), value * np.exp(above)


def _reach(cells: Table, duration: Array, families: Mapping[str, Family], sky: Sky) -> Table:
    """Give the days after t0 (`lasts`) and before it (`leads`) that an event can be seen.

    That is while it exceeds `sky.faintest`. They are NaN if the family can't have such a duration.
    """
    found, band = {"lasts": np.nan * duration, "leads": np.nan * duration}, Band.at(sky.frequency)
    for (name, direction), days in product((("lasts", 1), ("leads", -1)), np.unique(duration)):
        own = table.take(cells | {"t0": 0 * duration}, duration == days)
        with suppress(InputError):
            h = shapes(own, families, direction * _REACH * days, 0.0, band)
            seen = h * (own["peak"] - own["quiescent"])[:, np.newaxis] > sky.faintest
            beyond = np.max(seen * (np.arange(len(_REACH)) + 1), axis=1)
            found[name][duration == days] = days * np.r_[_REACH, np.inf][beyond]
    return found
