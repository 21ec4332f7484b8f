"""A survey's catalogues, read and cut into batches of whole patches, which workers are given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.io.options import reading_for
from simgen.io.parts.pieces import Pieces, Selection
from simgen.io.parts.scratch import Scratch
from simgen.io.readers.groups import with_groups
from simgen.io.settings import Reading
from simgen.pipeline.coverage import judge_again
from simgen.pipeline.joining import join, sketch, surveys_among
from simgen.table import Array, Table
from trainkit.catalogues import name_of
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
        """Keep, of each corrected point, its epoch, row, flux and `flux_err` x `noise_scale`."""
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


def read_each(given: list[Any], reading: Reading | None, scratch: Scratch) -> dict[str, Pieces]:
    """Read catalogues, each under a name that no other has."""
    reading, names = reading_for(given, reading), [*map(name_of, given)]
    names = [f"{n} ({i + 1})" if names.count(n) > 1 else n for i, n in enumerate(names)]
    read = (scratch.read(item, reading, alone=len(given) == 1) for item in given)
    return dict(zip(names, read, strict=True))


def as_surveys(read: dict[str, Pieces], scratch: Scratch) -> dict[str, Pieces]:
    """Join the catalogues that are parts of one survey, under the name of the first."""
    names, catalogues, joined = [*read], [*read.values()], {}
    if len(read) == 1:
        return read
    for numbers in surveys_among(sketch(pieces.parts) for pieces in catalogues):
        own = [catalogues[number] for number in numbers]
        joined[names[numbers[0]]] = scratch.joined(own, as_one) if own[1:] else own[0]
    return joined


def as_one(parts: list[LightCurves]) -> LightCurves:
    """Join parts of a survey, with the positions and twins that one table of them would give."""
    joined = judge_again(join(parts))
    if "ra" not in joined.measurements or not joined.counts.all():
        return joined
    return with_groups(replace(joined, meta=joined.meta | {"source": "the catalogues together"}))


def read_batch(quality: Quality | None, unread: Unread) -> tuple[Batch, Table]:
    """Read a batch, add its marks, and give it with the table of images from `correct`."""
    held, marks = unread
    curves = held if isinstance(held, LightCurves) else held.read()
    raw = replace(curves, sources=curves.sources | marks)
    corrected, images = correct(raw, quality)
    return Batch(raw, corrected), images


def cut_up(catalogues: Sequence[Pieces]) -> tuple[Sequence[Unread], Array]:
    """Cut catalogues into batches, of which the first are a fair sample; count their rows too.

    Each batch holds whole patches of one catalogue. Batch i of a catalogue's n is ordered by i / n.
    """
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
    """Group batches' raw curves by their `input`, without the `_MARKS` and the column `added`."""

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
