"""Features by name, for integrated and for peak flux."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri_exp

from simgen.core import moments
from simgen.core.errors import InputError, unknown
from simgen.core.lightcurves import BLIND, LightCurves, offsets_of
from simgen.core.photometry import frequencies
from simgen.table import Array, Table, take
from trainkit.variability import bands, pairs, red_noise, robust, running, structure
from trainkit.variability.periodogram import best_periods, false_alarm
from trainkit.variability.running import eta_sigma, excess_v, per_run
from trainkit.variability.shape import features as shape
from trainkit.variability.shape.all_bands import AllBands

PEAK = "_peak"
"""Any feature's name with this ending is that feature of the peak fluxes."""

_PERIOD = ("best_period", "period_fap", "period_sigma", "period_power", "period_amplitude")
_MIN_PERIOD = 0.1
# In a shorter survey a period and red noise say little, and 'all' leaves them out.
_FEWEST_EPOCHS = 20


@dataclass(frozen=True, eq=False)
class Runs:
    """One kind of flux, cut into a run for each source and band."""

    curves: LightCurves
    source: Array
    offsets: Array
    column: str = "flux"

    @cached_property
    def counted(self) -> tuple[Array, Array, Array]:
        """Fluxes, errors and offsets, with NaN for the fluxes that the policy leaves out."""
        measured = self.curves.measurements
        flux = measured[self.column]
        if self.curves.policy == "trap1":
            blind, owner = measured["kind"] == BLIND, self.curves.owner
            monitored = np.bincount(owner, blind)[owner] == 0  # It has only forced fits.
            flux = np.where(blind | monitored, flux, np.nan)
        return flux, measured[f"{self.column}_err"], self.offsets

    @cached_property
    def plain(self) -> Table:
        """The `moments` of each run."""
        return moments.moments(*self.counted)

    @cached_property
    def rows(self) -> Array | slice:
        """The measurements that have a flux that counts and a positive error."""
        flux, error, _ = self.counted
        if self.plain["points"].sum() == len(flux):
            return slice(None)
        return np.flatnonzero(np.isfinite(flux) & (error > 0) & (error < np.inf))

    @cached_property
    def usable(self) -> tuple[Array, Array, Array]:
        """Fluxes, errors and offsets of those `rows` alone."""
        flux, error, _ = self.counted
        return flux[self.rows], error[self.rows], offsets_of(self.plain["points"])

    @cached_property
    def mjd(self) -> Array:
        """The times of the `usable` points."""
        return self.curves.epochs["mjd"][self.curves.measurements["epoch"][self.rows]]

    @cached_property
    def frequency(self) -> Array:
        """Each run's frequency, or NaN."""
        found, filled = np.full(len(self.source), np.nan), np.diff(self.offsets) > 0
        first = self.curves.measurements["epoch"][self.offsets[:-1][filled]]
        found[filled] = frequencies(self.curves.epochs)[first]
        return found

    @cached_property
    def all_bands(self) -> AllBands:
        """The `usable` points of each source, as one series."""
        return AllBands.of(self.mjd, *self.usable, self.source, self.frequency)


def _period(runs: Runs) -> Table:
    """Find each run's best sinusoid, down to `_MIN_PERIOD` days or its mean gap if less.

    Give its period, the chance that noise has such a peak, that as one-sided sigma, its power, and
    its amplitude over the mean flux.
    """
    mjd, offsets, points = runs.mjd, runs.usable[2], runs.plain["points"]
    span = per_run(np.maximum, mjd, offsets) - per_run(np.minimum, mjd, offsets)
    best = best_periods(mjd, *runs.usable, np.maximum(span / _MIN_PERIOD, points))
    with np.errstate(invalid="ignore", divide="ignore"):
        # ln of the number of such peaks that noise gives; there is one with the chance 1 - e^-n.
        expected = false_alarm(best["power"], points, best["trials"])
        chance = np.where(expected < -30, expected, np.log(-np.expm1(-np.exp(expected))))
        sigma = np.maximum(-ndtri_exp(chance), 0)
        amplitude = best["amplitude"] / runs.plain["mean_flux"]
        found = 1 / best["frequency"], np.exp(chance), sigma, best["power"], amplitude
    return dict(zip(_PERIOD, found, strict=True))


def _red(runs: Runs) -> Table:
    """Weigh red noise in each run. Its amplitude is a share of the mean flux."""
    found, mean = red_noise.red_noise(runs.mjd, *runs.usable), runs.plain["mean_flux"]
    return found | {"red_amplitude": found["red_amplitude"] / np.where(mean == 0, np.nan, mean)}


_GROUPS: dict[tuple[str, ...], Callable[[Runs], Table]] = {
    (*moments.NAMES, "points"): lambda r: r.plain,
    ("eta_sigma",): lambda r: {"eta_sigma": eta_sigma(r.plain["eta"], r.plain["points"])},
    ("excess_v",): lambda r: {"excess_v": excess_v(*r.usable[1:], r.plain)},
    running.NAMES: lambda r: running.running_maxima(*r.usable),
    pairs.NAMES: lambda r: pairs.pair_maxima(*r.usable),
    robust.SCATTER: lambda r: robust.scatter(*r.usable[::2]),
    robust.DEPARTURES: lambda r: robust.departures(*r.usable),
    robust.DIFFERENCES: lambda r: robust.differences(*r.usable, r.plain),
    structure.NAMES: lambda r: structure.scintillation(*r.usable, r.mjd),
    _PERIOD: _period,
    red_noise.NAMES: _red,
    bands.NAMES: lambda r: bands.agreement(*r.usable[::2], r.mjd, r.source, r.plain),
    bands.COLOURS: lambda r: bands.colours(*r.usable, r.mjd, r.source, r.frequency),
}
FEATURES = tuple(name for names in _GROUPS for name in names)
"""Every feature of one band's integrated fluxes."""

SHAPE = shape.NAMES
"""The features of a whole source, by which classes are told apart. Each band's row repeats them."""

_GROUPS[SHAPE] = lambda r: take(shape.shape_features(r.all_bands), r.source)


def available_features(curves: LightCurves) -> tuple[str, ...]:
    """Name the features that these curves can give: what 'all' stands for."""
    one_band = len(np.unique(curves.epochs.get("band", ()))) <= 1
    colourless = one_band or np.isnan(frequencies(curves.epochs)).all()
    lacking = bands.NAMES * one_band + bands.COLOURS * bool(colourless)
    lacking += (_PERIOD + red_noise.NAMES) * bool(
        np.diff(curves.pointings()).max() < _FEWEST_EPOCHS
    )
    names = tuple(name for name in FEATURES if name not in lacking)
    return names + (tuple(name + PEAK for name in names) if _has_peaks(curves) else ())


def check_features(names: Sequence[str]) -> None:
    """Refuse a name that is no feature."""
    for name in names:
        if name not in ("all", "shape", *SHAPE) and name.removesuffix(PEAK) not in FEATURES:
            raise unknown("feature", name, (*FEATURES, "shape", *SHAPE))


def spelt_out(names: Sequence[str], every: Sequence[str] = FEATURES) -> tuple[str, ...]:
    """Put `every` in place of 'all', and the shape features in place of 'shape'."""
    sets = {"all": every, "shape": SHAPE}
    return tuple(dict.fromkeys(one for name in names for one in sets.get(name, [name])))


def compute(runs: Runs, names: Sequence[str]) -> Table:
    """Give each run's eta, v, max_flux, flux_ratio, mean_flux and points, and then `names`."""
    check_features(names)
    names = spelt_out(names, available_features(runs.curves) if "all" in names else ())
    found = runs.plain
    peaks = Runs(runs.curves, runs.source, runs.offsets, "peak_flux")
    for name in names:
        of_peaks = name.endswith(PEAK)
        if of_peaks and not _has_peaks(runs.curves):
            raise InputError(f"'{name}' needs peak fluxes and their errors, and there are none.")
        if name not in found:
            group = next(f for group, f in _GROUPS.items() if name.removesuffix(PEAK) in group)
            values = group(peaks if of_peaks else runs)
            found = found | {key + PEAK * of_peaks: column for key, column in values.items()}
    return runs.plain | {name: found[name] for name in names}


def _has_peaks(curves: LightCurves) -> bool:
    return {"peak_flux", "peak_flux_err"} <= curves.measurements.keys()
