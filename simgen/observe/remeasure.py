"""Real light curves given another true flux, as the catalogue's pipeline would have seen them."""

from dataclasses import dataclass, replace

import numpy as np

from simgen import table
from simgen.core.lightcurves import BLIND, FORCED, UPPER_LIMIT, LightCurves, offsets_of, rows_of
from simgen.core.medians import group_medians, medians
from simgen.observe.rounding import Rounding
from simgen.pipeline.coverage import Footprints, judge_again
from simgen.pipeline.detection import recorded
from simgen.pipeline.gains import fit_gains
from simgen.pipeline.images import pointing_of
from simgen.table import Array

_BRIGHT_SNR = 20
_FEWEST_BRIGHT = 10
_TRAP_EXPIRY = 10
_LEAST_FILLED = 0.3
_LEAST_THRESHOLD, _WELL_BELOW = 3.0, 0.8
_ERRORS = {"flux_err", "peak_flux_err", "local_rms"}

UNRECORDED = 255

HIGHEST_THRESHOLD = 10.0
"""In sigma. A catalogue whose faintest points lie above it is a list of bright sources."""


@dataclass(frozen=True, eq=False)
class Hosts:
    """A catalogue, and what has been learnt from it of its errors and its rules.

    Attributes
    ----------
    curves
        The catalogue, whose measurements also have `level` (their band's median flux), `sigma`
        (their significance), `noise` (the rms to which that refers) and `seen` (found blindly).
        Epochs in which a source was too faint to be recorded have rows too, of kind `UNRECORDED`.
    gain, floor
        For each epoch: its flux scale, and the typical quoted error.
    quoted_fraction, scatter_fraction
        How the quoted error and the true scatter grow with flux S: each is proportional to
        hypot(floor, fraction x S).
    threshold
        The catalogue's own, or else the significance at which its sources are first found.
    max_forced
        The most forced fits in a row that its pipeline makes.
    looks_back
        Whether it records forced fits or upper limits before a source's first detection.
    kinds
        The kinds of measurement that it holds.
    rounding
        The steps to which its values were rounded.
    """

    curves: LightCurves
    gain: Array
    floor: Array
    quoted_fraction: float
    scatter_fraction: float
    threshold: float
    max_forced: int
    looks_back: bool
    kinds: frozenset[int]
    rounding: Rounding


def study_hosts(curves: LightCurves) -> Hosts:
    """Learn from a catalogue how a source of another flux would have been measured."""
    measured, epochs = curves.measurements, table.length(curves.epochs)
    flux, epoch = measured["flux"], measured["epoch"]
    error = np.where(measured["flux_err"] > 0, measured["flux_err"], np.nan)
    offsets = curves.by_band()[1]
    run = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    level = np.nan_to_num(medians(flux, offsets))[run]
    floor = group_medians(error, epoch, epochs)
    # Where each source has its own times, its own error says nothing of the image's depth.
    shared = np.isfinite(floor) & (np.bincount(epoch, minlength=epochs) >= min(len(curves), 3))
    floor[~shared] = np.nanmedian(floor) if np.isfinite(floor).any() else 1.0

    snr = level / floor[epoch]
    bright = (snr > _BRIGHT_SNR) & (np.diff(offsets)[run] >= 3) & np.isfinite(flux + error)
    runs = offsets_of(np.unique(run[bright], return_counts=True)[1])
    references = flux[bright], error[bright], runs, epoch[bright]
    solved = np.bincount(epoch[bright], minlength=epochs) >= _FEWEST_BRIGHT
    gain = np.where(solved, fit_gains(*references, pointing_of(curves)).gain, 1.0)
    residual = np.abs(flux - gain[epoch] * level)

    noise, sigma = _significances(curves, np.where(np.isnan(error), floor[epoch], error))
    threshold, seen = _blind_detections(curves, sigma)
    known = {"level": level, "sigma": sigma, "noise": noise, "seen": seen}
    max_forced, studied = _longest_run(~seen, run), replace(curves, measurements=measured | known)
    if not _looks_back(curves):
        studied = _with_unrecorded(studied, floor, threshold, max_forced)
    return Hosts(
        curves=studied,
        gain=gain,
        floor=floor,
        quoted_fraction=_growth(error / floor[epoch], snr),
        scatter_fraction=_growth(residual / floor[epoch], snr),
        threshold=threshold,
        max_forced=max_forced,
        looks_back=_looks_back(curves),
        kinds=frozenset(np.unique(measured["kind"]).tolist()),
        rounding=Rounding.of(curves),
    )


def remeasure(
    hosts: Hosts, copies: LightCurves, change: Array, rng: np.random.Generator
) -> LightCurves:
    """Change the true flux of copies of hosts, and give what the pipeline would then record.

    A measurement keeps its host's own departure from the median, scaled as the scatter of real
    sources scales with flux, so the noise and systematics stay real. Where `change` is zero, it
    stays exactly as it is.

    Parameters
    ----------
    copies
        A selection from `hosts.curves`.
    change
        For each of their measurements, the new true flux less the host's `level`, in Jy.
    """
    new = dict(copies.measurements)
    level, sigma, noise, was_seen = (new.pop(name) for name in ("level", "sigma", "noise", "seen"))
    gain, floor, kind = hosts.gain[new["epoch"]], hosts.floor[new["epoch"]], new["kind"]
    scatter, quoted = (
        np.hypot(floor, fraction * (level + change)) / np.hypot(floor, fraction * level)
        for fraction in (hosts.scatter_fraction, hosts.quoted_fraction)
    )
    # Where nothing was measured the noise is drawn, within the fact that the host went unseen.
    limit = kind >= UPPER_LIMIT
    drawn = np.where(kind == UNRECORDED, gain * level, 0) + noise * rng.standard_normal(len(kind))
    flux = np.where(limit, np.minimum(drawn, 0.95 * hosts.threshold * noise), new["flux"])
    shift = gain * change + (flux - gain * level) * (scatter - 1)
    before, sigma = sigma, (np.where(limit, flux / noise, sigma) + shift / noise) / quoted
    above = sigma >= hosts.threshold
    # A point that was recorded below the threshold is not lost to a change too small to see.
    seen = np.where(
        change > 0, was_seen | above, was_seen & (above | (change == 0) | (sigma > 0.99 * before))
    )

    if "peak_flux" in new:
        # Added flux is a point source's; lost flux goes in the host's own proportions.
        compact = np.ones(len(flux))
        np.divide(new["peak_flux"], flux, out=compact, where=(shift < 0) & (flux > 5 * floor))
        new["peak_flux"] = np.where(limit, flux, new["peak_flux"]) + shift * compact
    new["flux"] = flux + shift
    for name in new.keys() & _ERRORS:
        new[name] = new[name] * quoted
    if "det_sigma" in new:
        new["det_sigma"] = sigma

    # A catalogue that doesn't flag its forced fits would not flag these.
    unseen = FORCED if FORCED in hosts.kinds else max(hosts.kinds, default=BLIND)
    unchanged = (seen == was_seen) & (kind != UNRECORDED)
    new["kind"] = np.where(unchanged, kind, np.where(seen, BLIND, unseen)).astype(np.uint8)
    for name in new.keys() & {"flux", "peak_flux"}:
        new[name][new["kind"] == UPPER_LIMIT] = np.nan
    possible = replace(copies, measurements=new)
    made = judge_again(possible.where(recorded(possible, seen, hosts.looks_back, hosts.max_forced)))
    made.sources["detections"] = np.diff(offsets_of(seen)[copies.offsets]).astype(np.int32)
    return made


def fewest_detections(curves: LightCurves) -> int:
    """Give the fewest detections with which a catalogue keeps a source.

    A number doesn't count if ten times as many sources have one more: those have lost a row.
    """
    kind, error = curves.measurements["kind"], curves.measurements["flux_err"]
    sigma = _significances(curves, np.where(error > 0, error, np.nan))[1]
    threshold, seen = _blind_detections(curves, sigma)
    seen |= (kind == BLIND) & (sigma > 0.95 * threshold)  # A learnt one is a bit high.
    sources = np.append(np.bincount(np.diff(offsets_of(seen)[curves.offsets]), minlength=2), 0)
    return 1 + int(np.argmax(10 * sources[1:-1] > sources[2:]))


def _significances(curves: LightCurves, error: Array) -> tuple[Array, Array]:
    measured, noise = curves.measurements, _local_noise(curves, error)
    return noise, measured.get("det_sigma", measured.get("peak_flux", measured["flux"]) / noise)


def _local_noise(curves: LightCurves, error: Array) -> Array:
    """Give the rms that detection refers to, which a quoted error may exceed by some factor."""
    measured = curves.measurements
    if "local_rms" in measured:
        return np.where(measured["local_rms"] > 0, measured["local_rms"], error)
    snr = measured.get("peak_flux", measured["flux"]) / error
    # Fits that fail at low significance spoil peak / det_sigma, so only its scale is used.
    if (sure := (measured.get("det_sigma", 0 * snr) > _BRIGHT_SNR / 2) & (snr > 0)).any():
        return error * np.median(snr[sure] / measured["det_sigma"][sure])
    blind = (measured["kind"] == BLIND) & (snr > 0)
    # The faintest blind detections lie at the threshold, unless forced fits hide among them.
    if curves.threshold and blind.any() and (curves.policy is None or not blind.all()):
        return error * min(1, np.quantile(snr[blind], 0.002) / curves.threshold)
    return error


def _looks_back(curves: LightCurves) -> bool:
    """Say whether the pipeline records something before a source's first detection."""
    return curves.policy == "vast" or bool(np.any(curves.measurements["kind"] == UPPER_LIMIT))


def _with_unrecorded(
    curves: LightCurves, floor: Array, threshold: float, max_forced: int
) -> LightCurves:
    """Add rows for the epochs in which a brighter source would have been found.

    Those are the epochs before a source's first, or with no forced fits, all that it lacks. One
    in which the host should itself have been seen can't have covered it.
    """
    measured, mjd, (source, offsets) = curves.measurements, curves.epochs["mjd"], curves.by_band()
    source, start = source[np.diff(offsets) > 0], offsets[:-1][np.diff(offsets) > 0]
    bounds = curves.pointings()
    pointing = np.searchsorted(bounds, measured["epoch"][start], "right") - 1
    counts = np.diff(bounds)[pointing]
    if curves.offsets[-1] < _LEAST_FILLED * counts.sum():  # Too few rows to tell what was where.
        return curves
    run = np.repeat(np.arange(len(source)), counts)
    epoch = rows_of(bounds, pointing)
    keys = curves.owner * len(mjd) + measured["epoch"]
    new_keys = source[run] * len(mjd) + epoch
    first = np.full(len(curves), np.inf)
    np.minimum.at(first, source, mjd[measured["epoch"][start]])
    like = start[run]
    depth = floor[epoch] / floor[measured["epoch"][like]]
    wanted = (mjd[epoch] < first[source[run]]) if max_forced else ~np.isin(new_keys, keys)
    wanted &= measured["level"][like] < (threshold + 3) * measured["noise"][like] * depth
    wanted &= Footprints(curves).cover(curves.sources, source[run], epoch)
    added = table.take(measured, like[wanted])
    for name in added.keys() & {"noise", *_ERRORS}:
        added[name] = added[name] * depth[wanted]
    added["epoch"][:], added["kind"][:], added["seen"][:] = epoch[wanted], UNRECORDED, False
    keys = np.r_[keys, new_keys[wanted]]
    return replace(
        curves,
        measurements=table.take(
            table.concatenate([measured, added]), np.argsort(keys, kind="stable")
        ),
        offsets=offsets_of(np.bincount(keys // len(mjd), minlength=len(curves))),
    )


def _growth(size: Array, snr: Array) -> float:
    """Give the f for which `size` goes as hypot(1, f x snr); 0 if few points are bright.

    It is the brightest points' median of sqrt((size / s)^2 - 1) / snr, where s is the median size
    of the fainter half.
    """
    usable = np.isfinite(size)
    size, snr = size[usable], np.abs(snr[usable])
    if np.count_nonzero(snr > _BRIGHT_SNR) < _FEWEST_BRIGHT:
        return 0.0
    faint, bright = snr <= np.median(snr), snr >= max(np.quantile(snr, 0.95), _BRIGHT_SNR)
    low = np.median(size[faint])
    excess = np.maximum((size[bright] / (low or np.inf)) ** 2 - 1, 0)
    return float(np.median(np.sqrt(excess) / snr[bright]))


def _blind_detections(curves: LightCurves, sigma: Array) -> tuple[float, Array]:
    """Give the threshold, and mark the measurements that the pipeline found by itself."""
    blind = curves.measurements["kind"] == BLIND
    mjd, owner = curves.epochs["mjd"][curves.measurements["epoch"]], curves.owner
    first, first_blind = np.full((2, len(curves)), np.inf)
    np.minimum.at(first, owner, mjd)
    np.minimum.at(first_blind, owner[blind], mjd[blind])
    discoveries = sigma[blind & (mjd == first_blind[owner]) & np.isfinite(sigma)]
    threshold = curves.threshold
    if threshold is None:
        threshold = float(np.quantile(discoveries, 0.02)) if len(discoveries) else 0.0
        threshold = min(threshold, HIGHEST_THRESHOLD)
    if blind.all() and _holds_only_detections(curves, sigma, mjd == first[owner], threshold):
        return curves.threshold or min(
            float(np.nanquantile(sigma, 0.005)), HIGHEST_THRESHOLD
        ), blind
    if blind.all():
        blind = ~(sigma < threshold)
    # Whatever started a curve counts as a detection, or the host itself would not be recorded.
    unexplained = np.bincount(owner, blind, len(curves)) == 0
    return threshold, blind | (
        (mjd == first[owner]) & (unexplained[owner] | (not _looks_back(curves)))
    )


def _holds_only_detections(
    curves: LightCurves, sigma: Array, first: Array, threshold: float
) -> bool:
    """Say whether a catalogue that flags no forced fits has none.

    Then its curves have gaps, and a source's later rows are no fainter than its first can be.
    """
    offsets, faint = curves.by_band()[1], sigma < _WELL_BELOW * threshold
    starts = np.isin(np.arange(len(sigma)), offsets)
    gaps = np.any((np.diff(curves.measurements["epoch"], prepend=0) > 1) & ~starts)
    alike = faint.sum() <= len(faint) * (2 * faint[first].mean() + 1e-3) if gaps else False
    return bool(curves.policy is None and threshold >= _LEAST_THRESHOLD and alike)


def _longest_run(forced: Array, run: Array) -> int:
    """Give the most forced fits in a row in any run, but at least TraP's 10; 0 if it has none."""
    stretch = np.cumsum(~forced | (np.diff(run, prepend=-1) != 0))
    longest = int(np.bincount(stretch[forced]).max(initial=0))
    return longest and max(longest, _TRAP_EXPIRY)
