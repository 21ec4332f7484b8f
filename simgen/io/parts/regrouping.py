"""From Parquet rows in any order to pieces of whole sources, each read as any table is.

A random sample of the rows fixes the boundaries between pieces. A chunk of input that overlaps at
most three pieces is read in place; the rows of any other are first copied to a folder for each
piece. DuckDB's external sort needs a third more memory, and is slower on sorted input.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lazy import Lazy
from simgen.core.results import plain
from simgen.io.catalogue import curves_of
from simgen.io.parts.cuts import Cuts, census
from simgen.io.parts.pieces import Pieces, packed, unpacked
from simgen.io.readers.assembly import ONE_EPOCH, NoLightCurves, no_light_curves
from simgen.io.readers.epochs import across_images, distinct_images
from simgen.io.readers.layouts import Layout
from simgen.io.readers.parquet import Chunk, Parts
from simgen.io.readers.read_report import ReadReport
from simgen.io.settings import Reading
from simgen.io.tables.coded import release_memory
from simgen.io.tables.reading import InputTable
from simgen.io.tables.stored import Column, Stored, from_arrow
from simgen.runtime.blocks import Block, as_json, from_json, nested, part_of
from simgen.runtime.limits import require_disk
from simgen.runtime.output import remove_folder
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run
from simgen.table import Table

_MOST_REREADS = 3
_BYTES_OF_A_ROW = 21  # An epoch, a flux, its error and its kind.


def regroup(parts: Parts, run: Run, workers: Workers | None) -> Pieces:
    """Read a catalogue into pieces in the folder of a `run`, which can carry on if it is killed."""
    assert run.folder is not None
    chunks, layout, dealt = parts.chunks, parts.layout, run.folder / "dealt"
    if not any(run.folder.iterdir()):
        require_disk(dealt, _BYTES_OF_A_ROW * parts.whole.size)
    count = partial(_count, layout, parts.whole.reading)
    counted = table.concatenate([*run.map(count, chunks, workers, label="counting")])
    cuts, (bands, threshold) = Cuts.of(counted), across_images(part_of(counted, "images"))
    reading = _for_workers(parts.whole.reading, None if parts.ours else threshold)
    deal = partial(_deal, layout, cuts, dealt)
    in_place = defaultdict(list)
    placed = run.map(deal, [*enumerate(chunks)], workers, label="regrouping")
    for found, chunk in zip(placed, chunks, strict=True):
        for piece in found["in_place"].tolist():
            in_place[piece].append(chunk)
    read = _Reader(layout, reading, cuts, bands, parts.whole.path, dealt)
    tasks = [(piece, in_place[piece]) for piece in range(len(cuts))]
    blocks = run.keep(read, tasks, workers, label="reading")
    remove_folder(dealt)
    release_memory(parts.whole.size)
    return _gathered(blocks, parts)


def _for_workers(reading: Reading, threshold: float | None) -> Reading:
    """Give options with the whole survey's threshold, and paths that hold in any folder."""
    paths = {name: getattr(reading, name) for name in ("epoch_table", "layout")}
    found: Any = {n: str(Path(p).absolute()) for n, p in paths.items() if p and Path(p).is_file()}
    return replace(
        reading, **found, threshold=threshold if reading.threshold is None else reading.threshold
    )


def _count(layout: Layout, reading: Reading, chunk: Chunk) -> Block:
    return table.concatenate(
        [
            census(rows, layout) | nested(images=distinct_images(rows, layout, reading))
            for rows in chunk.tables()
        ]
    )


def _deal(layout: Layout, cuts: Cuts, folder: Path, task: tuple[int, Chunk]) -> Block:
    """Copy a chunk's rows to a folder for each piece, or list the pieces to read it in place."""
    from pyarrow.dataset import write_dataset

    number, chunk = task
    for batch, rows in enumerate(chunk.tables()):
        piece = cuts.piece_of(rows, layout)
        if chunk.fits and len(few := np.flatnonzero(np.bincount(piece))) <= _MOST_REREADS:
            return {"in_place": few}
        write_dataset(
            rows.to_arrow().append_column("(piece)", pa.array(piece)),
            folder,
            format="arrow",
            partitioning=["(piece)"],
            basename_template=f"{number:08}-{batch:06}-{{i}}.arrow",
            existing_data_behavior="overwrite_or_ignore",
            max_partitions=len(cuts),
            max_open_files=128,
            use_threads=False,
        )
    return {"in_place": np.zeros(0, int)}


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads a piece from its chunks and its `dealt` rows. Gives its curves, and their `report`."""

    layout: Layout
    reading: Reading
    cuts: Cuts
    bands: Table | None
    catalogue: Path
    dealt: Path

    def __call__(self, task: tuple[int, list[Chunk]]) -> Block:
        if (rows := self._rows(*task)) is None:
            return {"report": as_json(ReadReport().meta(0))}
        try:
            curves = curves_of(rows, self.reading, self.bands)
        except NoLightCurves as error:
            return {"report": as_json(error.report.meta(0))}
        return packed(curves) | {"report": as_json(curves.meta)}

    def _rows(self, piece: int, chunks: list[Chunk]) -> InputTable | None:
        held: list[tuple[Stored, pa.Array | None]] = []
        for rows in map(Chunk.table, chunks):
            own = self.cuts.piece_of(rows, self.layout) == piece
            held.append((replace(rows.stored, rows=int(own.sum())), pa.array(own)))
        if files := sorted((self.dealt / str(piece)).glob("*.arrow")):
            held.append((from_arrow(pa.concat_tables(map(_mapped, files))), None))
        if not held:
            return None

        @cache
        def load(index: int) -> Column:
            parts = [
                rows.load(index) if own is None else rows.load(index).filter(own)
                for rows, own in held
            ]
            return pa.chunked_array([array for part in parts for array in part.chunks])

        count = sum(rows.rows for rows, _ in held)
        return InputTable(
            replace(held[0][0], rows=count, load=load, numbered=False), self.catalogue
        )


def _mapped(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def _gathered(blocks: Sequence[Block], parts: Parts) -> Pieces:
    """Take the pieces that hold any curves as one survey, with the sum of all their accounts."""
    path, accounts = parts.whole.path, [from_json(block["report"]) for block in blocks]
    report = ReadReport(notes=dict.fromkeys(parts.whole.notes))
    for account in accounts:
        report.add(account)
    if not (used := [number for number, block in enumerate(blocks) if "offsets" in block]):
        raise no_light_curves(path, report)
    curves = Lazy(lambda number: unpacked(blocks[number]), used)
    if not all(ONE_EPOCH in accounts[number]["notes"] for number in used):
        report.notes.pop(ONE_EPOCH, None)
    for name in ("policy", "threshold"):
        if len({getattr(piece, name) for piece in curves}) > 1:
            raise InputError(f"{path} mixes values of {name}; keep each in a table of its own.")
    pieces = Pieces.of(curves, grouped=parts.ours)  # Our own rows state their groups.
    meta = pieces.like.meta | report.meta(sum(account["rows_used"] for account in accounts))
    if not parts.ours:
        meta["reading"] = plain(parts.whole.reading) | {"margin": meta["reading"]["margin"]}
    return replace(pieces, like=replace(pieces.like, meta=meta))
