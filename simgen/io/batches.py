"""Light curves as one sequence of batches of whole sources, wherever they are held."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from simgen import table
from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.io.curves import FORMAT, read_curves
from simgen.io.hdf5 import open_file
from simgen.io.parts.pieces import Pieces, Selection
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers, parallel_map

Curves = LightCurves | PathLike | Pieces
"""Light curves in memory, in one of our HDF5 files, or regrouped on disk."""

Result = TypeVar("Result")

_BLOCK_MEASUREMENTS = 2**19
_BLOCK_SOURCES = 2**16


def batches(curves: Curves) -> Lazy[LightCurves]:
    """Cut light curves into batches that fit in memory. Each is read when it is asked for."""
    if isinstance(curves, Pieces):
        return Lazy(partial(Selection.read, all_epochs=True), curves.each())
    if isinstance(curves, LightCurves):
        return Lazy(lambda view: view, [_view(curves, part) for part in _ranges(curves.offsets)])
    with open_file(curves, FORMAT) as file:
        return Lazy(partial(read_curves, Path(curves).resolve()), list(_ranges(file["offsets"])))


def map_curves(
    function: Callable[[LightCurves], Result], curves: Curves, workers: Workers | None, label: str
) -> Iterator[Result]:
    """Yield `function` of each batch. One on disk is read by the worker that takes it."""
    read, keys = (found := batches(curves)).make, found.keys
    return parallel_map(lambda key: function(read(key)), keys, workers, label=label)


def outline(curves: Curves, all_epochs: bool = False) -> LightCurves:
    """Give the columns, the provenance and the epochs, reading no source.

    The epochs of pieces can be as many as their measurements, so they come only with `all_epochs`.
    """
    if isinstance(curves, Pieces):
        return replace(curves.like, epochs=curves.epochs()[0]) if all_epochs else curves.like
    return curves if isinstance(curves, LightCurves) else read_curves(curves, slice(0))


def _ranges(stored: Any) -> Iterator[slice]:
    """Cut sources into ranges, given their offsets as an array or as an HDF5 dataset."""
    for start in range(0, max(len(stored) - 1, 1), _BLOCK_SOURCES):
        offsets = stored[start : start + _BLOCK_SOURCES + 1]
        cuts = np.flatnonzero(np.diff((offsets[:-1] - offsets[0]) // _BLOCK_MEASUREMENTS)) + 1
        for first, last in pairwise([0, *cuts.tolist(), len(offsets) - 1]):
            yield slice(start + first, start + last)


def _view(curves: LightCurves, sources: slice) -> LightCurves:
    """Select a range of sources without copying their measurements."""
    offsets = curves.offsets[sources.start : sources.stop + 1]
    return replace(
        curves,
        sources=table.take(curves.sources, sources),
        measurements=table.take(curves.measurements, slice(offsets[0], offsets[-1])),
        offsets=offsets - offsets[0],
    )
