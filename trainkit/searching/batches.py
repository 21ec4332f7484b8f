"""A survey cut into batches of whole patches, which are what workers are given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.io.parts.pieces import Pieces, Selection
from simgen.table import Array, Table
from trainkit.searching.instrument.correcting import correct
from trainkit.searching.instrument.patches import deal_out, find_patches
from trainkit.variability.settings import Quality

_MARKS = ("input", "curve", "patch", "offset")

Unread = tuple[LightCurves | Selection, Table]
"""A batch's curves, which may yet lie on disk, and the `_MARKS` of its sources."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some sources of a survey: `raw`, and `corrected` as they are tested.

    Each has its `input` (its catalogue's number), `curve` (its row there), `patch`, and `offset`
    in degrees from its field's centre. A corrected point's `row` is its place in the raw curve.
    After an update, `added` marks the raw measurements that it brought.
    """

    raw: LightCurves
    corrected: LightCurves

    def slimmed(self) -> "Batch":
        """Keep only as much of the corrected curves as is needed to draw and compare them."""
        curves, measured = self.corrected, self.corrected.measurements
        drawn = {
            "flux": measured["flux"],
            "flux_err": measured["flux_err"] * measured["noise_scale"],
        }
        narrow = np.min_scalar_type(measured["row"].max(initial=0))
        kept = {"epoch": measured["epoch"], "row": measured["row"].astype(narrow)}
        kept |= {name: column.astype(np.float32) for name, column in drawn.items()}
        epochs: Table = {
            n: curves.epochs[n] for n in ("field", "band", "mjd") if n in curves.epochs
        }
        sources = {"curve": curves.sources["curve"]}
        slim = replace(curves, sources=sources, measurements=kept, epochs=epochs, meta={})
        return Batch(self.raw, slim)


def read_batch(quality: Quality | None, unread: Unread) -> tuple[Batch, Table]:
    """Read a batch and correct it; give what was found of its images too."""
    held, marks = unread
    curves = held if isinstance(held, LightCurves) else held.read()
    raw = replace(curves, sources=curves.sources | marks)
    corrected, images = correct(raw, quality)
    return Batch(raw, corrected), images


def cut_up(catalogues: Sequence[Pieces]) -> tuple[Sequence[Unread], Array]:
    """Cut catalogues into batches, of which the first are a fair sample; count their rows too."""
    found = []
    for number, curves in enumerate(catalogues):
        (patch, offset), counts = find_patches(curves.sources, curves.counts), curves.counts
        parts = deal_out(patch, counts)
        for place, rows in enumerate(parts):
            marks = (np.full(len(rows), number), rows, patch[rows], offset[rows])
            found.append(
                (place / len(parts), counts[rows].sum(), dict(zip(_MARKS, marks, strict=True)))
            )
    _, sizes, marked = zip(*sorted(found, key=lambda item: item[0]), strict=True)
    return Lazy(partial(_unread, catalogues), marked), np.array(sizes)


def catalogues_of(raw: Sequence[LightCurves]) -> list[Pieces]:
    """Sort the raw curves of a search's batches into the catalogues that they came from."""

    def unmarked(number: int) -> LightCurves:
        curves = raw[number]
        sources = {name: c for name, c in curves.sources.items() if name not in _MARKS}
        measured = {name: c for name, c in curves.measurements.items() if name != "added"}
        return replace(curves, sources=sources, measurements=measured)

    inputs = np.array([curves.sources["input"][0] for curves in raw])
    own = (np.flatnonzero(inputs == number).tolist() for number in np.unique(inputs))
    return [Pieces.of(Lazy(unmarked, numbers)) for numbers in own]


def _unread(catalogues: Sequence[Pieces], marks: Table) -> Unread:
    chosen = catalogues[marks["input"][0]].selection(marks["curve"])
    # A catalogue that is held whole must not be sent to a cluster with every batch.
    return chosen.read() if isinstance(chosen.parts, list) else chosen, marks
