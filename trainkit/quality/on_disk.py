"""The images of a survey that lies on disk, with the bright sources by which they are judged."""

from dataclasses import replace
from functools import partial

import numpy as np

from simgen import table
from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.io.batches import Curves, map_curves, outline
from simgen.io.curves import read_curves
from simgen.io.parts.pieces import Pieces, Selection
from simgen.pipeline.images import are_images, as_images, image_rms, well_apart
from simgen.pipeline.merging import merged, on_epochs
from simgen.runtime.limits import require_memory
from simgen.runtime.parallel import Workers, parallel_map
from trainkit.quality.references import brightest
from trainkit.variability.settings import Quality

_BYTES_OF_A_ROW = 150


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
