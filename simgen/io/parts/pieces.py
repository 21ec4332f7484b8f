"""Light curves in pieces, which may lie on disk, with only a row for each source in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simgen import table
from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves, offsets_of
from simgen.io.readers import groups
from simgen.pipeline.association import source_groups
from simgen.pipeline.merging import filled, merged, merged_epochs, stacked, with_used_epochs
from simgen.runtime.blocks import Block, as_json, copied, from_json, nested, part_of
from simgen.table import Array, Table

_TABLES = ("sources", "epochs", "measurements")
_INDEXED = ("source_id", "field", "ra", "dec", "group")


def packed(curves: LightCurves) -> Block:
    """Give the three tables' columns, `offsets`, and as JSON `about`: policy, threshold, meta."""
    about = as_json({name: getattr(curves, name) for name in ("policy", "threshold", "meta")})
    block = nested(**{name: getattr(curves, name) for name in _TABLES})
    block = {name: c.astype(str) if c.dtype.kind == "O" else c for name, c in block.items()}
    return block | {"offsets": curves.offsets, "about": about}


def unpacked(block: Block) -> LightCurves:
    """Give the light curves that were `packed`."""
    tables: Any = {name: part_of(block, name) for name in _TABLES}
    return LightCurves(**tables, offsets=block["offsets"], **from_json(block["about"]))


@dataclass(frozen=True, eq=False)
class Selection:
    """Sources that are yet to be read. If their pieces lie on disk, any worker can be sent it.

    `piece` and `row` say where each lies among the `parts`, and `names` has its `source_id` and
    `group` in the whole survey. `like` has no rows, but the survey's columns and provenance.
    """

    parts: Sequence[LightCurves]
    piece: Array
    row: Array
    names: Table
    like: LightCurves

    def read(self, all_epochs: bool = False) -> LightCurves:
        """Read the sources, with the epochs that they use, or all that their pieces have."""
        found = []
        for number in np.unique(self.piece).tolist():
            part = self.parts[number].select(self.row[self.piece == number])
            part = (
                replace(part, epochs=copied(part.epochs)) if all_epochs else with_used_epochs(part)
            )
            tables: Any = {n: filled(getattr(part, n), getattr(self.like, n)) for n in _TABLES}
            # Positions that only repeat their source's were left out of the piece.
            for name in {"ra", "dec"} & self.like.measurements.keys() - part.measurements.keys():
                tables["measurements"][name] = np.repeat(tables["sources"][name], part.counts)
            found.append(replace(self.like, offsets=part.offsets, **tables))
        curves = merged(found or [self.like])
        if np.any(np.diff(self.piece) < 0):
            curves = curves.select(np.argsort(np.argsort(self.piece, kind="stable")))
        return replace(curves, sources=curves.sources | self.names)


@dataclass(frozen=True, eq=False)
class Pieces:
    """A survey's light curves, in `parts` that each hold whole sources and their own epochs.

    Its sources are numbered in order of field and ID, so that no result depends on how they came.

    Attributes
    ----------
    like
        Light curves with no rows, but with the survey's columns and provenance.
    starts
        The place of each part's first source, if the parts were put end to end; then their total.
    grouped
        Whether the groups of the parts hold for the survey. If not, twins are sought across parts.
    """

    parts: Sequence[LightCurves]
    like: LightCurves
    starts: Array
    measurements: int
    grouped: bool

    @classmethod
    def of(cls, parts: Sequence[LightCurves], grouped: bool = True) -> "Pieces":
        """Take parts as one survey, with the provenance of the first and the columns of all."""
        found = [(with_used_epochs(p.select(slice(0))), len(p), p.offsets[-1]) for p in parts]
        heads, lengths, rows = zip(*found, strict=True)
        columns: Any = {name: stacked([getattr(head, name) for head in heads]) for name in _TABLES}
        like = replace(heads[0], **columns)
        return cls(parts, like, offsets_of(np.array(lengths)), int(sum(rows)), grouped)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def sources(self) -> Table:
        """Each source's ID and group, and any field and position."""
        return {name: self._index[name] for name in _INDEXED if name in self._index}

    @property
    def counts(self) -> Array:
        """The number of measurements of each source."""
        return self._index["counts"]

    def selection(self, sources: Array) -> Selection:
        """Choose sources by their numbers."""
        names = {name: self._index[name][sources] for name in ("source_id", "group")}
        return replace(self.at(self._index["place"][sources]), names=names)

    def at(self, places: Array) -> Selection:
        """Choose sources by their places in the parts, end to end. This needs no index."""
        piece = self.starts.searchsorted(places, "right") - 1
        return Selection(self.parts, piece, places - self.starts[piece], {}, self.like)

    def in_each(self) -> list[Array]:
        """List the numbers of the sources in each piece."""
        return np.split(np.argsort(self._index["piece"], kind="stable"), self.starts[1:-1])

    def each(self) -> Sequence[Selection]:
        """Choose the sources of each piece in turn."""
        return Lazy(self.selection, self.in_each())

    def whole_fields(self) -> list[Array]:
        """Split the sources' numbers between fields, into runs of about a piece's measurements."""
        starts = np.flatnonzero(np.diff(_fields(self._index), prepend=-1))
        size = offsets_of(self.counts)[starts] * len(self.parts) // max(self.measurements, 1)
        return np.split(np.arange(len(self)), starts[1:][np.diff(size) > 0])

    @property
    def cuts_fields(self) -> bool:
        """Whether any field lies in several pieces."""
        return _cuts_fields(self._index)

    def epochs(self) -> tuple[Table, list[Array]]:
        """Give one table of all the epochs, and for each piece the rows of its own in that."""
        return merged_epochs([copied(part.epochs) for part in self.parts])

    @cached_property
    def _index(self) -> Table:
        index = stacked([_indexed(part) for part in self.parts]) | {"place": np.arange(len(self))}
        index["piece"] = self.at(index["place"]).piece
        index = table.take(index, by_name(index))
        return index if self.grouped else index | {"group": self._groups(index)}

    def _groups(self, index: Table) -> Array:
        """Give one group to twins in different pieces: at one place, or sharing a measurement."""
        _, first, same = np.unique(index["group"], return_index=True, return_inverse=True)
        pairs = np.array([np.arange(len(self)), first[same]])
        if "ra" in self.like.measurements and _cuts_fields(index):
            reach = np.concatenate([*map(groups.reach, self.parts)])[index["place"]]
            if len(near := groups.within_reach(index, reach)):
                shared = groups.sharing(self.at(index["place"][near]).read())
                pairs = np.hstack([pairs, near.take(shared)])
        return source_groups(index, *pairs)


def by_name(sources: Table) -> Array | slice:
    """Give the indices that sort sources by field and then ID, or a slice if they are sorted."""
    order = np.lexsort([sources[name] for name in ("source_id", "field") if name in sources])
    return slice(None) if np.array_equal(order, np.arange(table.length(sources))) else order


def _indexed(part: LightCurves) -> Table:
    names = {name: part.sources[name] for name in _INDEXED if name in part.sources}
    return copied(names) | {"counts": part.counts}


def _cuts_fields(index: Table) -> bool:
    return bool(np.any(np.diff(index["piece"])[np.diff(_fields(index)) == 0]))


def _fields(index: Table) -> Array:
    return table.factorise(index.get("field", np.zeros(table.length(index))))[1]
