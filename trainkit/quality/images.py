"""The one calibration of a survey's images, and the rules by which one is rejected or left alone.

Rowlinson et al. (2019, section 3.1) reject images by their noise and beam. Most of their false
candidates came from images that passed those tests with a wrong flux scale, so here each image
is also judged by its field's bright sources, the references.
"""

from functools import cached_property

import numpy as np

from simgen import table
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import MAD_TO_SIGMA, group_medians
from simgen.pipeline.gains import fit_gains, group_scatter
from simgen.pipeline.images import image_rms, measured_runs, pointing_of
from simgen.table import Array, Table
from trainkit.quality.references import reference_snr
from trainkit.variability.settings import Quality

MOST_ERROR_SCALE, MOST_FLOOR = 3.0, 0.05
"""An instrument's noise is at most hypot(3 x the quoted error, 5% of the flux)."""

_FEW = 0.1  # Of the references.
_MOST_FAILURES = 1 / 3  # Of a field's images.
_RAGGED = 0.25  # The most by which a wrong flux scale differs from source to source.
_LEAST_PATTERN, _FOLLOWS = 0.04, 0.3
_FEWEST_IMAGES, _CORE_SIGMA = 5, 3.5


def instrument_reach(level: Array, error: Array) -> Array:
    """Give hypot(3 x `error`, 5% of `level`): the most that a steady source plausibly scatters."""
    return np.sqrt((MOST_ERROR_SCALE * error) ** 2 + (MOST_FLOOR * level) ** 2)


class Calibration:
    """The `gains` of curves each of whose epochs is an image, and whose rows all have a flux."""

    def __init__(self, curves: LightCurves, quality: Quality, shapes: Array | None = None) -> None:
        """Fit a gain to each image, and a term for each further column of the sources' `shapes`."""
        self.curves, source, self.offsets = measured_runs(curves)
        self.pointing, self.quality = pointing_of(curves), quality
        flux, error, epoch = (self.curves.measurements[n] for n in ("flux", "flux_err", "epoch"))
        shapes = None if shapes is None else shapes[source]
        self.gains = fit_gains(flux, error, self.offsets, epoch, self.pointing, shapes)

    @cached_property
    def images(self) -> Table:
        """A row for each image, as `EpochQuality` describes it."""
        quality, epochs, epoch = self.quality, self.curves.epochs, self._references["epoch"]
        count = np.bincount(epoch, minlength=len(self.pointing))
        solved = count >= quality.min_sources
        gain = np.where(solved, self.gains.gain, np.nan)
        off = (gain < 1 / quality.max_gain) | (gain > quality.max_gain)
        # A source that is far out in other images too is a variable, and no sign of a bad one.
        run, deviates = self._references["run"], self._references["deviates"]
        squares = deviates**2 * ~off[epoch]
        others = (np.bincount(run, squares)[run] - squares) / (np.bincount(run)[run] - 1)
        scatter = group_scatter(deviates / np.sqrt(others.clip(1)), epoch, len(count))[0]
        scatter = np.where(solved, scatter, np.nan)
        # Scatter that the quoted errors allow is no fault, even where most images have less.
        scatter /= np.fmax(group_medians(scatter, self.pointing), 1)[self.pointing]
        ragged = scatter > quality.max_scatter
        shared, vanished = self._shared(solved, off, ragged)
        error = self.gains.gain_err * np.maximum(scatter, 1)
        fitted = {"gain": gain, "gain_err": error, "scatter": scatter}
        found: Table = {name: epochs[name] for name in ("field", "band", "mjd") if name in epochs}
        found |= {"references": count}
        found |= {name: np.where(shared, np.nan, column) for name, column in fitted.items()}
        found |= {"shared": shared} | _noise_and_beams(self.curves)
        faults = {"flux scale": off & ~shared | vanished, "sources scatter": ragged & ~shared}
        if quality.image_sigma is not None:
            faults["rms"] = np.abs(found["rms_sigma"]) > quality.image_sigma
        if "ellipticity" in found:
            faults["beam"] = found["ellipticity"] > (quality.max_ellipticity or np.inf)
            faults["beam"] |= _deviates(found["ellipticity"]) > (quality.image_sigma or np.inf)
        reason = np.select(list(faults.values()), list(faults), "")
        return found | {"rejected": reason != "", "reason": reason}

    @cached_property
    def _references(self) -> Table:
        """The references' points: each one's flux, residual and error, over its level."""
        counts, measured = np.diff(self.offsets), self.curves.measurements
        bright = reference_snr(self.curves, self.offsets) >= self.quality.min_snr
        rows, run = np.repeat(bright, counts), np.repeat(np.arange(bright.sum()), counts[bright])
        flux, level = measured["flux"][rows], self.gains.level[bright][run]
        return {
            "run": run,
            "epoch": measured["epoch"][rows],
            "ratio": flux / level,
            "residual": (flux - self.gains.shift[rows]) / level - 1,
            "error": measured["flux_err"][rows] / level,
            "deviates": self.gains.deviates[rows],
        }

    def _shared(self, solved: Array, off: Array, ragged: Array) -> tuple[Array, Array]:
        """Tell a wrong flux scale from variability that the references share.

        A gain is one factor for all the sources of an image, and a bad image is the exception
        among its field's. Sources that truly vary in step change by unlike factors.

        Returns
        -------
        shared
            Marks the images that give no gain, because their references vary.
        vanished
            Marks those that are bad even so: nearly all their references fade.
        """
        points, limit, pointing = self._references, self.quality.max_gain, self.pointing
        run, epoch, residual = points["run"], points["epoch"], points["residual"]

        def often(marked: Array) -> Array:
            count, total = (np.bincount(pointing, x) for x in (marked, solved))
            return (count > _MOST_FAILURES * total)[pointing]

        vanished = solved & (_means(points["ratio"] > 1 / limit, epoch, len(solved)) < _FEW)
        vanished &= ~often(off | vanished)
        # Only where half of the references rise so far can their median do so.
        risen = (_means(points["ratio"] > limit, epoch, len(solved)) >= 1 / 2)[epoch]
        ratio, image = np.log(points["ratio"][risen].clip(1e-3)), epoch[risen]
        typical = group_medians(ratio, image, len(solved))
        spread = MAD_TO_SIGMA * group_medians(np.abs(ratio - typical[image]), image, len(solved))
        flares = (typical > np.log(limit)) & (spread > _RAGGED)
        steady = _means((residual / instrument_reach(np.ones(1), points["error"])) ** 2, run) < 1
        restless = often(solved & (_means(steady[run], epoch, len(solved)) < _FEW))
        varies = flares | restless | often(off) | self._follow(~(off | ragged | vanished))
        return solved & varies & ~vanished, vanished

    def _follow(self, good: Array) -> Array:
        """Mark the images of fields whose references follow one pattern, with unlike amplitudes.

        Over the `good` images, the median reference's residuals then have r^2 - 1 / n above
        `_FOLLOWS` with the gains, and those have an rms above `_LEAST_PATTERN`.
        """
        points = table.take(self._references, good[self._references["epoch"]])
        first, run = np.unique(points["run"], return_index=True, return_inverse=True)[1:]
        field, fields = self.pointing[points["epoch"][first]], self.pointing.max(initial=0) + 1
        x, y = (
            v - _means(v, run)[run] for v in (self.gains.gain[points["epoch"]], points["residual"])
        )
        xx, xy, yy = (_means(v, run) for v in (x * x, x * y, y * y))
        explained = xy**2 / (xx * yy).clip(1e-30) - 1 / np.bincount(run)
        follow = group_medians(explained, field, fields) > _FOLLOWS
        return (follow & (group_medians(xx, field, fields) > _LEAST_PATTERN**2))[self.pointing]


def _means(values: Array, group: Array, groups: int = 0) -> Array:
    return np.bincount(group, values, groups) / np.bincount(group, None, groups).clip(1)


def _noise_and_beams(curves: LightCurves) -> Table:
    """Give each image's `rms`, `rms_sigma`, and `ellipticity`, which is beam major / minor.

    `rms_sigma` is the `_deviates` of log10(rms x sqrt(exposure)) among the images of its band.
    """
    epochs, rms = curves.epochs, image_rms(curves)
    # Within a band, the theoretical noise differs only by the root of the exposure.
    exposure = epochs.get("exposure", np.zeros(1))
    root = np.sqrt(exposure) if (exposure > 0).all() else 1
    over_theory = np.where(rms > 0, rms, np.nan) * root
    band, sigma = table.factorise(epochs.get("band", np.zeros(len(rms))))[1], np.empty(len(rms))
    for one in range(band.max() + 1):
        sigma[band == one] = _deviates(np.log10(over_theory[band == one]))
    found = {"rms": rms, "rms_sigma": sigma}
    if {"beam_major", "beam_minor"} <= epochs.keys():
        minor = np.where(epochs["beam_minor"] > 0, epochs["beam_minor"], np.nan)
        found["ellipticity"] = epochs["beam_major"] / minor
    return found


def _deviates(values: Array) -> Array:
    """Express values in sigma of a Gaussian fitted to their core; NaN if too few or too alike."""
    known = values[np.isfinite(values)]
    if len(known) < _FEWEST_IMAGES:
        return np.full(len(values), np.nan)
    mean = np.median(known)
    sigma = MAD_TO_SIGMA * np.median(np.abs(known - mean))
    for _ in range(3):
        core = known[np.abs(known - mean) <= _CORE_SIGMA * sigma + 1e-12]
        mean, sigma = core.mean(), core.std(ddof=1)
    return (values - mean) / (sigma if sigma > 1e-6 else np.nan)
