"""Opening a file of any format as a table."""

import json
import re
import sqlite3
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simgen.core.errors import InputError
from simgen.io import hdf5
from simgen.io.formats import check_header
from simgen.io.tables.delimited import read_bytes, split_text, without_keywords
from simgen.io.tables.parquet_parts import as_dataset, is_parquet_folder, parts_in
from simgen.io.tables.stored import (
    Stored,
    from_arrow,
    from_astropy,
    from_dataset,
    in_memory,
    with_schema,
)
from simgen.runtime.inputs import note_inputs

_COMMENTS = re.compile(rb"(?:#.*\n)*")
# Where astropy has spread a mask, a time or a coordinate over columns, only it can join them.
_MIXINS = "__serialized_columns__"


def open_stored(path: Path, bare: str | None = None) -> Stored:
    """Open a table, knowing its format by its first bytes."""
    if not (path.is_file() or is_parquet_folder(path)):
        raise InputError(
            f"{path} is a folder, not a table." if path.is_dir() else f"{path}: no such file."
        )
    try:
        if path.is_dir():
            return from_dataset(as_dataset(path, parts_in(path)))
        with pa.input_stream(path) as stream:
            start = stream.read(2048).removeprefix(b"\xef\xbb\xbf")
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path} is a workbook or an archive; save the table as CSV.")
        if b"<VOTABLE" in start:
            return _votable(path)
        reader = next((r for magic, r in _READERS.items() if start.startswith(magic)), None)
        return (
            reader(path) if reader else split_text(without_keywords(read_bytes(path)), path, bare)
        )
    except (InputError, PermissionError):
        raise
    except (OSError, ValueError, TypeError, KeyError, EOFError) as error:
        raise damaged(path, error) from error


def is_sqlite(path: Path) -> bool:
    """Say whether a path is an SQLite database."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def from_query(path: Path, query: str) -> Stored:
    """Hold the rows that a query selects from an SQLite database."""
    note_inputs(path)
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            cursor = database.execute(query)
            names, rows = [column[0] for column in cursor.description], cursor.fetchall()
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from error
    columns = np.array(rows, object).reshape(-1, len(names)).T
    stored = in_memory(dict(zip(names, columns, strict=True)))
    return replace(stored, load=cache(stored.load))


def damaged(path: Path, error: Exception) -> InputError:
    """Make the error for a file that a library failed to read."""
    return InputError(f"{path} is truncated or damaged; copy or write it again. ({error})")


def _by_astropy(source: Any, **options: Any) -> Stored:
    from astropy.table import Table

    with warnings.catch_warnings(action="ignore"):  # Of units, which are judged where used.
        return from_astropy(Table.read(source, **options))


def _ours(stored: Stored, provenance: str | bytes | None, path: Path) -> Stored:
    """Add the provenance of a table that `write_table` wrote."""
    if provenance:
        stored.meta.update(json.loads(provenance))
        check_header(stored.meta, path, None)
    return stored


def _ecsv(path: Path) -> Stored:
    """Leave the rows to pyarrow, which is many times faster than astropy."""
    from astropy.table.meta import YamlParseError, get_header_from_yaml

    content = read_bytes(path)
    comments = _COMMENTS.match(content)[0]  # type: ignore[index]
    try:
        header = get_header_from_yaml([line[2:] for line in comments.decode().splitlines()[1:]])
    except YamlParseError as error:
        raise ValueError("its header is not valid YAML") from error
    meta = dict(header.get("meta", {}))
    if _MIXINS in meta:
        return _by_astropy(content[:].decode().splitlines(), format="ascii.ecsv")
    units = {column["name"]: column.get("unit", "") for column in header["datatype"]}
    declared = f"sep={header.get('delimiter', ' ')}\n".encode()
    stored = replace(split_text(declared + memoryview(content)[len(comments) :], path), units=units)
    return _ours(stored, meta.get("simgen"), path)


def _parquet(path: Path) -> Stored:
    file = pq.ParquetFile(path)
    schema, notes = file.schema_arrow, file.schema_arrow.metadata or {}
    if b"table_meta_yaml" in notes:
        return _by_astropy(path, format="parquet")
    words = [f.name for f in schema if f.type in (pa.string(), pa.large_string())]
    names, rows = schema.names, file.metadata.num_rows
    # Mapping is quicker, but the pages of a large file would count as memory in use.
    file = pq.ParquetFile(
        path, metadata=file.metadata, read_dictionary=words, memory_map=rows < 2**22
    )
    stored = with_schema(schema, rows, lambda i: file.read([names[i]])[0])
    return _ours(stored, notes.get(b"simgen"), path)


def _arrow(opener: Callable[[Any], Any], path: Path) -> Stored:
    return from_arrow(opener(pa.memory_map(str(path))).read_all())


def _avro(path: Path) -> Stored:
    import fastavro

    with pa.input_stream(path) as stream:
        return from_arrow(pa.Table.from_pylist([*fastavro.reader(stream)]))


def _fits(path: Path) -> Stored:
    from astropy.io import fits

    with fits.open(path, memmap=False, character_as_bytes=True) as file:
        hdus = [hdu for hdu in file if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        _require_one(path, [hdu.columns.names for hdu in hdus])
        names = path.with_name(path.name.replace("PHOT.", "HEAD.").replace("phot.", "head."))
        if "FLUXCAL" in hdus[0].columns.names and names != path and names.is_file():
            return _snana(hdus[0].data, fits.getdata(names, 1), file[0].header)
        head = hdus[0].header
        # astropy would take any column called TIME for a time, whatever it counts from.
        timed = "TIMESYS" in head and bool(head["TCTYP*"] or head["JDREF*"] or head["MJDREF*"])
        stored = _by_astropy(hdus[0], unit_parse_strict="silent", astropy_native=timed)
        # astropy drops the units that it can't parse, such as JY/BEAM.
        spelled = {c.name: c.unit for c in hdus[0].columns if c.unit}
        times = {name: unit for name, unit in stored.units.items() if unit == "MJD"}
        stored = replace(stored, units={**stored.units, **spelled, **times})
        return _ours(stored, head.get("SIMGEN"), path)


def _snana(rows: Any, sources: Any, header: Any) -> Stored:
    """Name the rows of a PHOT file from its HEAD file. An MJD of -777 ends each source."""
    real = np.flatnonzero(rows["MJD"] != -777)
    named = {"SNID": sources["SNID"][sources["PTROBS_MAX"].searchsorted(real + 1)]}
    named["ZP_FLUXCAL"] = np.full(len(real), header.get("ZP_FLUXCAL", 27.5))
    return in_memory({name: rows[name][real] for name in rows.names} | named)


def _votable(path: Path) -> Stored:
    from astropy.io import votable

    tables = list(votable.parse(path, verify="ignore").iter_tables())
    _require_one(path, [[field.name for field in table.fields] for table in tables])
    return from_astropy(tables[0].to_table(use_names_over_ids=True))


def _require_one(path: Path, columns: list[list[str]]) -> None:
    """Refuse a file whose first table is missing, or is only a part of the rows."""
    if not columns:
        raise InputError(f"{path} holds no table; supply a catalogue, not an image.")
    if columns[0] in columns[1:]:
        raise InputError(
            f"{path} holds {columns.count(columns[0])} tables with the same columns; stack them "
            "into one, or save each as a file in one folder."
        )


def _hdf5(path: Path) -> Stored:
    """Read a file's one table: a compound dataset, or a group of equally long datasets."""
    with h5py.File(path, "r") as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        sets = [node for node in nodes if isinstance(node, h5py.Dataset) and node.ndim == 1]
        compound = [node for node in sets if node.dtype.names]
        groups = {node.parent.name for node in sets}
        if any("pandas_type" in node.attrs for node in nodes):
            raise InputError(f"{path} is a pandas store; save the table with to_parquet instead.")
        meta = {}
        if "format_version" in file.attrs:
            with hdf5.open_file(path, "table"):
                meta = hdf5.read_meta(file)
        if len(compound) == 1:
            return _by_astropy(file, format="hdf5", path=compound[0].name)
        if compound or len(groups) != 1 or len({len(node) for node in sets}) != 1:
            raise InputError(f"{path} must hold exactly one table; save that table on its own.")
        named = {name: node for name, node in sets[0].parent.items() if node in sets}
        stated = {
            name: node.attrs.get("unit", node.attrs.get("units", ""))
            for name, node in named.items()
        }
        units = {name: u.decode() if isinstance(u, bytes) else str(u) for name, u in stated.items()}
        stored = in_memory({name: node[:] for name, node in named.items()}, units)
        stored.meta.update(meta)
        return stored


_READERS: dict[bytes, Callable[[Path], Stored]] = {
    b"# %ECSV": _ecsv,
    b"PAR1": _parquet,
    b"ARROW1": partial(_arrow, pa.ipc.open_file),
    b"\xff\xff\xff\xff": partial(_arrow, pa.ipc.open_stream),
    b"Obj\x01": _avro,
    b"SIMPLE  =": _fits,
    b"\x89HDF": _hdf5,
}
