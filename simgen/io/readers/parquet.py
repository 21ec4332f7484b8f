"""Parquet files that together are one catalogue, cut into chunks that each fit in memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from simgen.core.errors import InputError
from simgen.io.readers import gathering, own
from simgen.io.readers.layouts import Layout, layout_of
from simgen.io.settings import Reading
from simgen.io.tables.formats import damaged
from simgen.io.tables.parquet_parts import as_dataset, is_parquet_folder, partition_of, parts_in
from simgen.io.tables.reading import InputTable
from simgen.io.tables.stored import from_arrow, from_dataset
from simgen.runtime.inputs import note_inputs

if TYPE_CHECKING:
    from pyarrow.dataset import FileSystemDataset

_HATS = ("properties", "hats.properties")  # LSDB's catalogues have their parts in `dataset`.
_HEAD = 50_000
CHUNK_ROWS = 2**19
MOST_IN_MEMORY = 2**21
"""Measurements beyond which a catalogue is regrouped on disk, and not read whole."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive row groups of the catalogue at `path`, which hold about `size` measurements."""

    rows: "FileSystemDataset"
    size: int
    path: Path
    reading: Reading
    notes: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        """Whether it may be read at once. A single row group can be too large."""
        return self.size <= 4 * CHUNK_ROWS

    def table(self) -> InputTable:
        """Give all the measurements, whose columns are read as they are asked for."""
        stored = replace(from_dataset(self.rows), notes=self.notes)
        return gathering.flat(InputTable(stored, self.path), self.reading)

    def tables(self) -> Iterator[InputTable]:
        """Give the measurements in tables that fit in memory."""
        if self.fits:
            yield self.table()
            return
        count = max(1, 2 * CHUNK_ROWS * from_dataset(self.rows).rows // self.size)
        try:
            for batch in self.rows.to_batches(batch_size=count, batch_readahead=1):
                stored = replace(from_arrow(pa.table(batch)), numbered=False)
                yield gathering.flat(InputTable(stored, self.path), self.reading)
        except (OSError, pa.ArrowException) as error:
            raise damaged(self.path, error) from error


@dataclass(frozen=True, eq=False)
class Parts:
    """A catalogue in Parquet, `whole` and in `chunks`. It is `ours` if `to_pandas` made it."""

    whole: Chunk
    chunks: list[Chunk]
    layout: Layout
    ours: bool

    @property
    def large(self) -> bool:
        """Whether they are light curves to regroup on disk."""
        return self.whole.size > MOST_IN_MEMORY and self.layout.holds == "measurements"


def open_parts(path: Path, reading: Reading) -> Parts | None:
    """Open a Parquet file, or a folder of them as one table.

    None means that the files are to be read one by one. A plain folder counts as one table only if
    its files share their columns, each row names its source, and they are large, or hold features
    or our own light curves.
    """
    if (collection := path / "collection.properties").is_file():  # Its other tables are margins.
        path /= "".join(re.findall(r"hats_primary_table_url\s*=\s*(\S+)", collection.read_text()))
    if any((path / name).is_file() for name in _HATS) and (path / "dataset").is_dir():
        path = path / "dataset"
    if path.is_dir():
        if not (files := parts_in(path)):
            return None
        whole = is_parquet_folder(path) or any(partition_of(file, path) for file in files)
        if whole or not (tables := {*gathering.tables_in(path, reading)}):
            return _opened(path, files, reading)
        if not tables <= {*files}:
            return None
    elif path.suffix.lower() == ".parquet":
        files = [path]
    else:
        return None
    try:
        parts = _opened(path, files, reading)
    except InputError:
        return None  # Reading each file will say what is wrong, if anything is.
    if parts and (parts.large or parts.ours or parts.layout.holds == "features"):
        return parts
    return None


def large_parts(catalogue: Any, reading: Reading | None) -> Parts | None:
    """Open a catalogue if it is one to regroup on disk."""
    if not isinstance(catalogue, str | Path):
        return None
    if (path := Path(catalogue)).is_file() and path.stat().st_size < MOST_IN_MEMORY:
        return None  # No measurement takes under a byte.
    parts = open_parts(path, reading or Reading())
    return parts if parts and parts.large else None


def _opened(path: Path, files: list[Path], reading: Reading) -> Parts | None:
    note_inputs(*files)
    parts = as_dataset(path, files, alike=not is_parquet_folder(path))
    head = _head(parts, reading)
    if head is None or not (own.is_ours(head) or gathering.stands_alone(head, reading)):
        return None
    chunks = _chunks(parts, path, reading)
    notes = gathering.not_read(path, files, reading)
    whole = Chunk(parts, sum(chunk.size for chunk in chunks), path, reading, notes)
    return Parts(whole, chunks, layout_of(head, reading), own.is_ours(head))


def _head(parts: "FileSystemDataset", reading: Reading) -> InputTable | None:
    """Give the first measurements of the first file that has any."""
    for file in parts.get_fragments():
        for number in (group.id for group in file.row_groups if group.num_rows):
            group = file.metadata.row_group(number)
            count = max(1, _HEAD * group.num_rows // max(_size(group), 1))
            try:
                scanner = file.subset(row_group_ids=[number]).scanner(
                    parts.schema, batch_size=count
                )
                rows = scanner.head(count)
            except (OSError, pa.ArrowException) as error:
                raise damaged(Path(file.path), error) from error
            return gathering.flat(InputTable(from_arrow(rows), file.path), reading)
    return None


def _size(group: Any) -> int:
    """Count a row group's measurements by its footer, which counts the items of lists too."""
    return max((group.column(i).num_values for i in range(group.num_columns)), default=0)


def _chunks(parts: "FileSystemDataset", path: Path, reading: Reading) -> list[Chunk]:
    groups: list[list[Any]] = [[]]
    sizes = [0]
    for file in parts.get_fragments():
        for number in range(file.num_row_groups):
            if sizes[-1] >= CHUNK_ROWS:
                groups.append([])
                sizes.append(0)
            groups[-1].append(file.subset(row_group_ids=[number]))
            sizes[-1] += _size(file.metadata.row_group(number))
    return [
        Chunk(type(parts)(held, parts.schema, parts.format, parts.filesystem), size, path, reading)
        for held, size in zip(groups, sizes, strict=True)
    ]
