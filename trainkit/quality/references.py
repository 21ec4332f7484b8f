"""The bright sources by which a survey's images are judged, picked in memory or from disk."""

from dataclasses import replace
from functools import partial

import numpy as np

from simgen import table
from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves, offsets_of
from simgen.core.medians import medians
from simgen.io.batches import Curves, map_curves, outline
from simgen.io.curves import read_curves
from simgen.io.parts.pieces import Pieces, Selection
from simgen.pipeline.images import are_images, as_images, image_rms, measured_runs, well_apart
from simgen.pipeline.merging import merged, on_epochs
from simgen.runtime.limits import require_memory
from simgen.runtime.parallel import Workers, parallel_map
from simgen.table import Array
from trainkit.variability.settings import Quality

_MOST_REFERENCES = 1000
_BYTES_OF_A_ROW = 150


def reference_snr(curves: LightCurves, offsets: Array) -> Array:
    """Give each run's median signal-to-noise, or 0 if it has under three points."""
    snr = medians(curves.measurements["flux"] / curves.measurements["flux_err"], offsets)
    return np.where(np.diff(offsets) >= 3, snr, 0)


def brightest(curves: LightCurves, min_snr: float) -> LightCurves:
    """Of the sources that start in each epoch, and of those that end in it, keep the best 1000.

    They are ranked by S/N, down to `min_snr`. Choosing from each block, and then from the joined
    choices, gives the same sources, so a file can be streamed.
    """
    usable, source, offsets = measured_runs(curves)
    snr, epoch = reference_snr(usable, offsets), usable.measurements["epoch"]
    bright = np.flatnonzero(snr >= min_snr)
    bright, kept = bright[np.argsort(-snr[bright], kind="stable")], np.zeros(len(curves), bool)
    for end in (epoch[offsets[bright]], epoch[offsets[bright + 1] - 1]):
        order = np.argsort(end, kind="stable")
        rank = np.arange(len(end)) - offsets_of(np.bincount(end))[end[order]]
        kept[source[bright[order[rank < _MOST_REFERENCES]]]] = True
    return curves.select(kept)


def images_of(curves: Curves, quality: Quality, workers: Workers | None) -> LightCurves:
    """Give a survey's images, with at least the bright sources by which they are assessed."""
    if isinstance(curves, LightCurves):
        return as_images(curves)[0]
    if isinstance(curves, Pieces):
        return _images_of_pieces(curves, quality, workers)
    if quality.image_sigma and "rms" not in outline(curves).epochs:
        return as_images(read_curves(curves))[0]
    kept: list[LightCurves] = []
    for part in map_curves(partial(brightest, min_snr=quality.min_snr), curves, workers, "epochs"):
        kept = [brightest(LightCurves.concatenate([*kept, part]), quality.min_snr)]
    return as_images(kept[0])[0]


def _images_of_pieces(pieces: Pieces, quality: Quality, workers: Workers | None) -> LightCurves:
    """Give what is needed to assess the images of a survey in pieces.

    A field must be read whole if its rms is to be judged, or its times must be sorted into images.
    """
    if not quality.image_sigma:
        read = partial(_of_selection, quality.min_snr, False)
        parts, plain = zip(*parallel_map(read, pieces.each(), workers, label="epochs"), strict=True)
        found = merged(parts)
        if not pieces.cuts_fields or (all(plain) and well_apart(found)):
            return found
    fields = pieces.whole_fields()
    size = _BYTES_OF_A_ROW * max(pieces.counts[rows].sum() for rows in fields)
    require_memory("cleaning the largest field", size, "name smaller fields, or don't `clean`")
    read, tasks = partial(_of_selection, quality.min_snr, True), Lazy(pieces.selection, fields)
    return merged([part for part, _ in parallel_map(read, tasks, workers, label="fields")])


def _of_selection(min_snr: float, own_fields: bool, chosen: Selection) -> tuple[LightCurves, bool]:
    """Give the images and their references, and say whether the epochs were images already."""
    curves = chosen.read(all_epochs=True)
    if own_fields and "field" in curves.sources:
        own = np.isin(curves.epochs["field"], np.unique(curves.sources["field"]))
        curves = on_epochs(curves, table.take(curves.epochs, own), np.cumsum(own, dtype="i4") - 1)
    images = as_images(curves)[0]
    images = replace(images, epochs=images.epochs | {"rms": image_rms(images)})
    return brightest(images, min_snr), are_images(curves)
