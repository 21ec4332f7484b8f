"""What a pipeline keeps of the measurements that it could have made, and what it calls new."""

from dataclasses import replace

import numpy as np

from simgen import table
from simgen.core.compiled import loop
from simgen.core.lightcurves import BLIND, FORCED, LIKELY_NEW, NOT_NEW, POSSIBLY_NEW, LightCurves
from simgen.core.settings import Detection
from simgen.table import Array, Arrays, Table

_LEFT_OUT = 255


def detect(possible: LightCurves, seen: Array, detection: Detection) -> LightCurves:
    """Apply a forced-fit policy and TraP's new-source rule.

    Parameters
    ----------
    possible
        A measurement of each source in every image that covers it; `kind` is not needed. The
        epochs need `rms_min` and `rms_max`.
    seen
        For each measurement, whether it passes the blind detection threshold.

    Returns
    -------
    The measurements that the pipeline records. Every source stays, and gains `detections`,
    `new_source`, and for one first seen after an earlier image of its band, `sigma_best` and
    `sigma_worst`: its peak flux over the lowest and highest rms of the best earlier image.
    """
    limit, everywhere = detection.threshold + detection.margin, detection.policy == "vast"
    verdicts, detections, kind, offsets = _apply_rules(
        possible, seen, limit, everywhere, detection.max_forced
    )
    rows = slice(None) if offsets[-1] == len(kind) else np.flatnonzero(kind != _LEFT_OUT)
    return replace(
        possible,
        sources=possible.sources | {"detections": detections} | verdicts,
        measurements=table.take(possible.measurements | {"kind": kind}, rows),
        offsets=offsets,
        policy=detection.policy,
        threshold=detection.threshold,
    )


def new_sources(possible: LightCurves, seen: Array, limit: float) -> Table:
    """Apply the new-source rule alone, as `detect` does. `limit` is threshold plus margin."""
    return _apply_rules(possible, seen, limit, True, 0)[0]


def recorded(possible: LightCurves, seen: Array, everywhere: bool, max_forced: int) -> Array:
    """Apply a forced-fit policy alone, as `detect` does: mark the measurements that are kept."""
    return _apply_rules(possible, seen, np.inf, everywhere, max_forced)[2] != _LEFT_OUT


def _apply_rules(
    possible: LightCurves, seen: Array, limit: float, everywhere: bool, max_forced: int
) -> tuple[Table, Array, Array, Array]:
    """Give the new-source columns, each source's detections, each row's kind, and new offsets.

    The kind of a row that is not recorded is `_LEFT_OUT`, and the offsets are those of the rest.
    """
    epochs, measured, sources = possible.epochs, possible.measurements, len(possible)
    unknown = np.zeros(table.length(epochs))
    depths = epochs.get("rms_min", unknown), epochs.get("rms_max", unknown)
    images = epochs["mjd"], table.factorise(epochs.get("band", unknown))[1], *depths
    rows = measured["epoch"], measured.get("peak_flux", measured["flux"]), seen
    detections, sigma = np.zeros(sources, np.int32), np.full((2, sources), np.nan)
    kind, offsets = np.full(len(seen), _LEFT_OUT, np.uint8), np.zeros(sources + 1, np.int64)
    found = detections, sigma, kind, offsets
    _follow(possible.offsets, rows, images, everywhere, max_forced, found)
    verdict = np.full(sources, NOT_NEW, np.int8)
    verdict[sigma[0] > limit] = POSSIBLY_NEW
    verdict[sigma[1] > limit] = LIKELY_NEW
    verdicts = {"new_source": verdict, "sigma_best": sigma[0], "sigma_worst": sigma[1]}
    return verdicts, detections, kind, offsets


@loop
def _follow(
    offsets: Array, rows: Arrays, images: Arrays, everywhere: bool, max_forced: int, found: Arrays
) -> None:
    """Find each source's earliest detection, judge it against earlier images, and follow it up."""
    (epoch, peak, seen), (mjd, band, rms_min, rms_max) = rows, images
    detections, sigma, kind, kept_offsets = found
    kept = 0
    for source in range(len(detections)):
        start, stop = np.uint64(offsets[source]), np.uint64(offsets[source + 1])
        first, discovery, total = start, np.inf, 0
        for row in range(start, stop):
            if seen[row]:
                total += 1
                if mjd[epoch[row]] < discovery:
                    first, discovery = np.uint64(row), mjd[epoch[row]]
        low = high = np.inf
        for row in range(start, first):
            image = epoch[row]
            earlier = band[image] == band[epoch[first]] and mjd[image] < discovery
            if earlier and (rms_min[image], rms_max[image]) < (low, high):
                low, high = rms_min[image], rms_max[image]
        if low < np.inf:
            sigma[0, source], sigma[1, source] = peak[first] / low, peak[first] / high
        misses, current_band = 0, -1
        for row in range(start, stop if total else start):
            if seen[row] or band[epoch[row]] != current_band:
                misses, current_band = 0, band[epoch[row]]
            if not (seen[row] or everywhere):
                if mjd[epoch[row]] <= discovery or misses >= max_forced:
                    continue
                misses += 1
            kind[row] = BLIND if seen[row] else FORCED
            kept += 1
        detections[source], kept_offsets[source + 1] = total, kept
