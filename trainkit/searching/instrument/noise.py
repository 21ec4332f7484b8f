"""The true noise of a survey: how far its quoted errors are off, and how heavy its tails are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.lightcurves import UPPER_LIMIT, LightCurves, offsets_of
from simgen.core.medians import medians
from simgen.pipeline.gains import FREEDOM, group_scatter, robust_means
from simgen.pipeline.images import measured_runs
from simgen.table import Array, Table
from trainkit.quality.images import MOST_FLOOR, instrument_reach
from trainkit.searching.instrument.nulls import Null, gaussian
from trainkit.searching.instrument.series import Series
from trainkit.searching.settings import Search

USUAL_THRESHOLD = 5.0

_WIDTH_OF_A_GAUSSIAN = 0.83  # As `robust_means` measures it.
_FEWEST_IN_A_BAND = 30
_FLOORS = np.geomspace(MOST_FLOOR / 100, MOST_FLOOR, 25)
_LEAST_ERROR = 0.4  # Of the median of its curve. Fits that fail can claim to be exact.
_TAIL_EDGES = np.linspace(0, 8, 161)  # Beyond the last, real flares may be as common as outliers.
_TAIL_WIDTHS = np.geomspace(0.5, 2, 120)
_TAIL_FREEDOMS = 1 / np.linspace(1 / 2, 1 / 60, 100)
_RESTLESS = 1.5


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise of steady sources.

    Attributes
    ----------
    bands, scales, floors
        The rms is about hypot(scale x quoted error, floor x flux) in each band. The last of each
        stands for any other band.
    trend
        ln of what steady sources have beyond that, against their signal-to-noise and flux.
    tails
        The width and the degrees of freedom of Student's t, for a point's departure over that rms.
    """

    bands: Array
    scales: Array
    floors: Array
    trend: Null
    tails: Array

    @classmethod
    def fit(cls, samples: Sequence[LightCurves], settings: Search) -> "Noise":
        """Learn from corrected curves, but not from those that no instrument could explain."""
        runs = table.concatenate([_scatter_over_errors(curves) for curves in samples])
        runs = table.take(runs, runs["scatter"] < instrument_reach(runs["snr"], np.ones(1)))
        runs = table.take(runs, runs["points"] > 1)
        # ln of the rms of n points is low by this much, in the median.
        scatter = np.log(runs["scatter"].clip(1e-3)) + 1 / (3 * (runs["points"] - 1))
        names, counts = np.unique(runs["band"], return_counts=True)
        names = names[counts >= _FEWEST_IN_A_BAND]
        members = [*(runs["band"] == name for name in names), slice(None)]
        scales, floors = np.array([_law(scatter[rows], runs["snr"][rows]) for rows in members]).T
        band = pd.Index(names).get_indexer(runs["band"])
        scatter -= np.log(np.hypot(scales[band], floors[band] * runs["snr"]))
        trend = Null.fit(scatter, {name: runs[name] for name in ("snr", "flux", "band")})
        light = cls(names, scales, floors, trend, np.array([1, 1e6]))
        series = [light.series(curves, settings) for curves in samples]
        quiet = [s.deviates[(s.sources["scatter"] < _RESTLESS)[s.owner]] for s in series]
        return replace(light, tails=np.array(_tails(np.abs(np.concatenate(quiet)))))

    def series(self, curves: LightCurves, settings: Search) -> Series:
        """Give corrected curves their true noise, and merge their bands."""
        measured, offsets, runs = _runs(_with_limits_as_fluxes(curves))
        counts, flux, band = runs["points"], measured["flux"], runs["band"]
        band = pd.Index(self.bands).get_indexer(band)
        thermal, floor = self.scales[band], self.floors[band] * runs["snr"]
        usual, beyond = np.hypot(thermal, floor), np.exp(self.trend.expect(runs)[0])
        reach = instrument_reach(runs["snr"], np.ones(1))
        thermal, floor = np.minimum(beyond, reach / usual) * [thermal, floor]

        def each(values: Array) -> Array:
            return np.repeat(values, counts)

        error = np.maximum(measured["flux_err"], each(_LEAST_ERROR * runs["error"]))
        sigma = np.sqrt((each(thermal) * error) ** 2 + each((floor * runs["error"]) ** 2))
        sigma *= measured["noise_scale"]
        level, scatter = robust_rms(flux, sigma, offsets, runs["level"])
        change = flux - each(level)
        t = change / (sigma * each(np.sqrt((counts - 1).clip(1) / counts)))
        # Each point is judged by the scatter of the source's others, where that exceeds the noise.
        run = each(np.arange(len(counts)))
        t /= np.maximum(group_scatter(t / _WIDTH_OF_A_GAUSSIAN, run, len(counts))[1], 1)
        unit = each(np.maximum(level, np.hypot(thermal, floor) * runs["error"]))
        points = {
            "time": curves.epochs["mjd"][measured["epoch"]] + measured["delay"],
            "change": change / unit,
            "sigma": sigma / unit,
            "deviates": gaussian(t / self.tails[0], self.tails[1]),
            "error": measured["flux_err"] / unit,
            "snr": np.where(measured["kind"] == UPPER_LIMIT, 0, flux / measured["flux_err"]),
            "epoch": measured["epoch"],
        }
        runs |= {"scatter": scatter, "floor_share": floor**2 / (thermal**2 + floor**2)}
        runs["floor"] = floor / runs["snr"]
        runs["steady"] = scatter * np.hypot(thermal, floor) < reach
        return Series(
            **_merged(curves, points, runs), curves=curves, settings=settings, tails=self.tails
        )


def robust_rms(values: Array, sigma: Array, offsets: Array, start: Array) -> tuple[Array, Array]:
    """Give each run's level, and its rms in units of `sigma`. A few outliers move neither."""
    level, width = robust_means(values, sigma, offsets, start, prior=0)
    return level, width / _WIDTH_OF_A_GAUSSIAN


def _runs(curves: LightCurves) -> tuple[Table, Array, Table]:
    """Cut the usable measurements into a run for each source and band, and describe each run."""
    curves, source, offsets = measured_runs(curves)
    measured = curves.measurements
    level, error = (medians(measured[name], offsets) for name in ("flux", "flux_err"))
    runs = {"source": source, "points": np.diff(offsets), "level": level, "error": error}
    # All sources that are fainter than their noise are alike.
    runs |= {"flux": np.maximum(level, error), "snr": np.maximum(level / error, 1)}
    blank, first = np.full(len(curves.epochs["mjd"]), ""), measured["epoch"][offsets[:-1]]
    names = {"field": "field_name", "band": "band"}
    runs |= {n: curves.epochs.get(c, blank)[first] for n, c in names.items()}
    return measured, offsets, runs


def _scatter_over_errors(curves: LightCurves) -> Table:
    measured, offsets, runs = _runs(curves)
    error = measured["flux_err"] * measured["noise_scale"]
    return runs | {"scatter": robust_rms(measured["flux"], error, offsets, runs["level"])[1]}


def _law(scatter: Array, snr: Array) -> tuple[float, float]:
    """Fit ln hypot(scale, floor x snr) to ln of the scatter, by least absolute deviations."""
    if len(scatter) < _FEWEST_IN_A_BAND:
        return 1.0, MOST_FLOOR
    left = scatter - np.log(np.hypot(1, _FLOORS[::-1, np.newaxis] * snr))
    scale = np.median(left, axis=1, keepdims=True)
    best = np.abs(left - scale).sum(axis=1).argmin()
    return np.exp(scale[best, 0]), np.exp(scale[best, 0]) * _FLOORS[::-1][best]


def _tails(deviates: Array) -> tuple[float, float]:
    """Fit Student's t to the sizes of deviates: of those within a sigma, the heaviest."""
    counts = np.histogram(deviates, len(_TAIL_EDGES) - 1, (0, _TAIL_EDGES[-1]))[0]
    t = (_TAIL_EDGES[1:] + _TAIL_EDGES[:-1])[:, np.newaxis] / 2 / _TAIL_WIDTHS
    freedom = _TAIL_FREEDOMS[:, np.newaxis, np.newaxis]
    density = -(freedom + 1) / 2 * np.log1p(t * t / freedom)
    costs = counts.sum() * np.log(np.exp(density).sum(axis=1)) - counts @ density
    if counts.sum() < _FEWEST_IN_A_BAND:
        return 1.0, FREEDOM
    chosen = np.argmax(costs.min(axis=1) < costs.min() + 1 / 2)
    return _TAIL_WIDTHS[costs[chosen].argmin()], _TAIL_FREEDOMS[chosen]


def _merged(curves: LightCurves, points: Table, runs: Table) -> dict[str, Any]:
    """Put each source's points in time order, and describe it by its best band."""
    source, lengths = runs["source"], runs["points"]
    used = lengths * (lengths > 1)  # A band's only point says nothing, since it is its own level.
    counts = np.bincount(source, used, len(curves)).astype(int)
    if np.any(used == 0) or np.any(np.diff(source) == 0):
        rows = np.flatnonzero(np.repeat(used, lengths))
        order = np.lexsort((points["time"][rows], np.repeat(source, used)))
        points = table.take(points, rows[order])
    free = np.bincount(source, lengths - 1, len(curves))
    scatter = np.bincount(source, (lengths - 1) * runs["scatter"] ** 2, len(curves))
    best = np.full(len(curves), len(source))  # A source with no points gets the 1 at the end.
    order = np.argsort(runs["snr"] * np.sqrt(used + 1e-9), kind="stable")
    best[source[order]] = order
    names = ("snr", "flux", "field", "band", "floor", "floor_share", "steady")
    sources = {n: np.append(runs[n], np.ones(1, runs[n].dtype))[best] for n in names}
    sources |= {"points": counts, "free": free.clip(1), "scatter": np.sqrt(scatter / free.clip(1))}
    sources["best_band"] = sources.pop("band")
    sources["steady"] &= counts > 1
    return points | {"offsets": offsets_of(counts), "sources": curves.sources | sources}


def _with_limits_as_fluxes(curves: LightCurves) -> LightCurves:
    """Put an upper limit below its source's level at the limit: the least change that it shows."""
    measured = curves.measurements
    if not np.any(limit := measured["kind"] == UPPER_LIMIT):
        return curves
    offsets = curves.by_band()[1]
    level = np.repeat(medians(measured["flux"], offsets), np.diff(offsets))
    highest = (curves.threshold or USUAL_THRESHOLD) * measured["flux_err"]
    flux = np.where(limit & (highest < level), highest, measured["flux"])
    return replace(curves, measurements=measured | {"flux": flux})
