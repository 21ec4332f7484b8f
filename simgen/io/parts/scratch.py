"""Catalogues that are read, changed and joined a piece at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.io.catalogue import read_catalogue
from simgen.io.parts import cuts
from simgen.io.parts.pieces import Pieces, packed, unpacked
from simgen.io.parts.regrouping import regroup
from simgen.io.readers import parquet
from simgen.io.settings import Reading
from simgen.pipeline.joining import keys_of
from simgen.runtime.parallel import Workers, locally
from simgen.runtime.resume import Run


@dataclass
class Scratch:
    """Holds pieces in memory while they are few, and then in the folder of a `run`, if it has one.

    Each step has a folder of its own there, so a killed run carries on within that step.
    """

    run: Run
    workers: Workers | None = None
    _measurements: int = 0
    _steps: int = 0

    def read(self, catalogue: Any, reading: Reading | None, alone: bool = True) -> Pieces:
        """Regroup a catalogue if it is large Parquet, or else read it as one piece.

        Unless it is read `alone`, that piece may be put on disk, to make room for the others.
        """
        if parts := parquet.large_parts(catalogue, reading):
            return regroup(parts, self.step(parts.whole.size), self.workers)
        whole = Pieces.of([read_catalogue(catalogue, reading)])
        return whole if alone else self.changed(whole, lambda curves: curves)

    def keep(
        self, make: Callable[[Any], LightCurves], tasks: Sequence[Any], measurements: int
    ) -> Sequence[LightCurves]:
        """Make a piece for each task. Together they hold about so many `measurements`."""
        run, workers = self.step(measurements), locally(self.workers)
        return Lazy(unpacked, run.keep(lambda task: packed(make(task)), tasks, workers, "joining"))

    def changed(self, pieces: Pieces, change: Callable[[LightCurves], LightCurves]) -> Pieces:
        """Apply a change to each piece."""
        return Pieces.of(self.keep(change, pieces.parts, pieces.measurements), pieces.grouped)

    def joined(
        self,
        catalogues: Sequence[Pieces],
        join: Callable[[list[LightCurves]], LightCurves],
        all_epochs: bool = False,
    ) -> Pieces:
        """Combine catalogues in which a field and an ID name the same source.

        `join` makes each new piece, from the curves that each catalogue has of that piece's
        sources. Sources are taken in order of first appearance, so few old pieces make a new one.
        """
        known, counts, numbers = pd.Index([], dtype=np.int64), np.zeros(0), []
        for pieces in catalogues:
            found = [(keys_of(part.sources), part.counts) for part in pieces.parts]
            keys, own = map(np.concatenate, zip(*found, strict=True))
            known = known.append(pd.Index(keys)).unique()
            numbers.append(known.get_indexer(keys).astype(np.int32))
            counts = np.pad(counts, (0, len(known) - len(counts)))
            counts += np.bincount(numbers[-1], own, len(known))
        starts = np.unique(np.cumsum(counts) // cuts.PIECE_ROWS, return_index=True)[1]

        def piece(bounds: tuple[int, int]) -> LightCurves:
            places = (np.flatnonzero((bounds[0] <= n) & (n < bounds[1])) for n in numbers)
            chosen = map(Pieces.at, catalogues, places)
            return join([one.read(all_epochs) for one in chosen])

        parts = self.keep(piece, [*pairwise([*starts, len(known)])], int(counts.sum()))
        return Pieces.of(parts, grouped=False)

    def step(self, measurements: int) -> Run:
        """Give the run in which to keep the results of a step, which hold so many measurements."""
        self._measurements += measurements
        self._steps += 1
        if self.run.folder is None or self._measurements <= parquet.MOST_IN_MEMORY:
            return Run(self.run.seed)
        (folder := self.run.folder / f"step-{self._steps}").mkdir(exist_ok=True)
        return replace(self.run, folder=folder)
