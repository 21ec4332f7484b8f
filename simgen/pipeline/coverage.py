"""Where a source could have been seen, which a real catalogue doesn't list.

The features' new-source rule, the injector and the search all ask `Footprints`.
"""

from dataclasses import replace

import numpy as np

from simgen import table
from simgen.core.lightcurves import BLIND, FORCED, LightCurves, offsets_of
from simgen.pipeline.association import unit_vectors
from simgen.pipeline.detection import new_sources
from simgen.table import Array, Table

_BLOCK_PAIRS = 2**20
_FEWEST_TO_PLACE = 20


class Footprints:
    """The sky that each image shows.

    An image is a disc about its centre, or else about the mean position of its sources. It
    reaches as far as any measurement lies from the centre of its own image. One that can't be
    placed shows all of its field, and a rejected one shows nothing.
    """

    def __init__(self, curves: LightCurves) -> None:
        """Find each image's centre, and the distance that images reach, from the measurements."""
        epochs, size = curves.epochs, table.length(curves.epochs)
        self.usable, self.reach = ~epochs.get("rejected", np.zeros(size, bool)), np.nan
        if "ra" not in curves.sources:
            return
        epoch = curves.measurements["epoch"]
        where = unit_vectors(curves.sources["ra"], curves.sources["dec"])[curves.owner]
        if {"centre_ra", "centre_dec"} <= epochs.keys():
            centres, slack = unit_vectors(epochs["centre_ra"], epochs["centre_dec"]), 1.0
        else:
            centres = np.column_stack([np.bincount(epoch, x, size) for x in np.nan_to_num(where.T)])
            length = np.linalg.norm(centres, axis=1, keepdims=True)
            centres = centres / np.where(length >= _FEWEST_TO_PLACE, length, np.nan)
            slack = 1.25  # A mean position wanders with the sources that an image shows.
        chords = np.linalg.norm(where - centres[epoch], axis=1)
        self.centres, self.reach = centres, slack * float(np.fmax.reduce(chords, initial=np.nan))

    def cover(self, sources: Table, source: Array, epoch: Array) -> Array:
        """Say for each pair (`source`, `epoch`) whether the image is usable and shows it."""
        if np.isnan(self.reach):
            return self.usable[epoch] & (source >= 0)
        where = unit_vectors(sources["ra"], sources["dec"])
        chord = np.linalg.norm(where[source] - self.centres[epoch], axis=-1)
        return self.usable[epoch] & ~(chord > self.reach)


def find_new_sources(curves: LightCurves, margin: float) -> Table:
    """Give `new_source`, `sigma_best` and `sigma_worst`, or nothing if the rule can't apply.

    It needs the threshold and each image's `rms_min` and `rms_max`. Where forced fits were made
    in every epoch, a source's rows say which images cover it. Otherwise their `Footprints` do.
    """
    if curves.threshold is None or not {"rms_min", "rms_max"} <= curves.epochs.keys():
        return {}
    limit, kind = curves.threshold + margin, curves.measurements["kind"]
    if curves.policy == "vast" and (kind == FORCED).any():
        return new_sources(curves, kind == BLIND, limit)
    step = max(1, _BLOCK_PAIRS // _field_ranges(curves)[1].max())
    images = Footprints(curves)
    blocks = (curves.select(slice(start, start + step)) for start in range(0, len(curves), step))
    return table.concatenate([new_sources(*_possible(block, images), limit) for block in blocks])


def judge_again(curves: LightCurves) -> LightCurves:
    """Recompute `detections` and the new-source rule, after measurements have changed or gone."""
    blind = offsets_of(curves.measurements["kind"] == BLIND)
    found = {"detections": np.diff(blind[curves.offsets]).astype(np.int32)}
    found |= find_new_sources(curves, curves.margin)
    return replace(curves, sources=curves.sources | found)


def _field_ranges(curves: LightCurves) -> tuple[Array, Array]:
    """For each source, give the first epoch of its field and the number of them."""
    names = curves.epochs.get("field", np.zeros(table.length(curves.epochs)))
    wanted = curves.sources.get("field", np.zeros(len(curves)))
    first = np.searchsorted(names, wanted)
    return first, np.searchsorted(names, wanted, "right") - first


def _possible(curves: LightCurves, images: Footprints) -> tuple[LightCurves, Array]:
    """Give a row for every image that covers each source, and mark the blind detections."""
    first, counts = _field_ranges(curves)
    offsets, measured = offsets_of(counts), curves.measurements
    shift = first - offsets[:-1]
    epoch = (np.arange(offsets[-1]) + np.repeat(shift, counts)).astype(np.int32)
    blind = measured["kind"] == BLIND
    at = (measured["epoch"] - shift[curves.owner])[blind]
    seen, peak = np.zeros(len(epoch), bool), np.zeros(len(epoch))
    seen[at], peak[at] = True, measured.get("peak_flux", measured["flux"])[blind]
    rows = {"epoch": epoch, "flux": peak}
    possible = LightCurves(
        sources=curves.sources, epochs=curves.epochs, measurements=rows, offsets=offsets
    )
    covered = seen | images.cover(curves.sources, possible.owner, epoch)
    return possible.where(covered), seen[covered]
