"""Tables written in the format that their name says, whole or a block at a time."""

import csv
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from simgen.core.errors import InputError
from simgen.core.results import plain
from simgen.core.settings_base import in_unit
from simgen.io import hdf5
from simgen.io.formats import header
from simgen.runtime.output import PathLike, check_output, staged
from simgen.table import UNITS, Array, Table, concatenate

FORMULA = r"'*[-=+@\t\r]"
"""How text begins that a spreadsheet would run. In CSV and ECSV it gets a leading apostrophe."""

_LATEX = {ord(c): rf"\{c}" for c in "&%$#_{}"} | {ord(c): rf"\symbol{{{ord(c)}}}" for c in "\\^~"}

Append = Callable[[Table], None]


def check_table_output(path: PathLike, overwrite: bool = False) -> None:
    """Refuse a table that could not be written, before any work is done on it."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: a table's name must end in one of {', '.join(_WRITERS)}.")
    check_output(path, overwrite)


def write_table(
    table: Any, path: PathLike, *, meta: Mapping[str, Any] | None = None, overwrite: bool = False
) -> None:
    """Write a table as CSV, ECSV, FITS, Parquet, HDF5, VOTable (.vot), MRT or LaTeX (.tex).

    Parameters
    ----------
    table
        A DataFrame, an astropy table or a dictionary of arrays. A column's name fixes its unit
        (`simgen.table.UNITS`), which every format but CSV states; quantities are converted.
    path
        The file, whose extension names the format.
    meta
        Provenance, which ECSV, FITS, Parquet and HDF5 hold.
    overwrite
        Whether to replace an existing file.

    Examples
    --------
    >>> simgen.write_table({"source_id": ["=A1"], "flux": [0.5]}, "rows.csv")
    >>> print(open("rows.csv").read())
    source_id,flux
    "'=A1",0.5
    """
    with table_writer(path, meta=meta, overwrite=overwrite) as append:
        append(table)


@contextmanager
def table_writer(
    path: PathLike, *, meta: Mapping[str, Any] | None = None, overwrite: bool = False
) -> Iterator[Callable[[Any], None]]:
    """Give a function that appends blocks of rows, as `write_table` would write them.

    The first block, which may have no rows, fixes the columns. The file appears at the end.
    """
    check_table_output(path, overwrite)
    writer = _WRITERS[suffix := Path(path).suffix.lower()]
    with staged(path, overwrite) as scratch, ExitStack() as stack:
        appends: list[Append] = []

        def append(block: Any) -> None:
            names = getattr(block, "colnames", block)
            columns = {str(name): _array(block[name], str(name)) for name in names}
            if suffix not in (".csv", ".parquet"):  # The others have no type for dates.
                columns |= {n: c.astype(str) for n, c in columns.items() if c.dtype.kind == "M"}
            # These hold no provenance, and features mean nothing without their policy.
            features = {"eta", "v", "max_flux", "group"} <= {*columns} and "score" not in columns
            if features and suffix in (".csv", ".vot", ".mrt") and meta and meta.get("policy"):
                columns["policy"] = np.full(len(columns["eta"]), meta["policy"])
            if not appends:
                appends.append(stack.enter_context(writer(scratch, columns, dict(meta or {}))))
            appends[0](columns)

        yield append


def _array(column: Any, name: str) -> Array:
    if name in UNITS and getattr(column, "unit", None):
        column = in_unit(1.0 * column.unit, UNITS[name], name) * column.value
    if not hasattr(column, "iloc") and np.any(getattr(column, "mask", False)):
        blank = "" if column.dtype.kind in "US" else np.nan
        column = np.where(column.mask, blank, getattr(column, "unmasked", column))
    values = np.asarray(column)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8")
    if values.dtype.kind in "OT":
        return np.array([v if isinstance(v, str) else _word(v) for v in values.tolist()], str)
    return values


def _word(value: Any) -> str:
    return "" if str(value) in ("None", "nan", "<NA>") else str(value)


def _provenance(meta: dict[str, Any]) -> str:
    return json.dumps(plain(meta) | header("table"))


def _without_formulas(values: Array) -> pa.Array:
    """Give cells that a spreadsheet won't run. NaN becomes an empty cell."""
    column = pa.array(values, from_pandas=True)
    if values.dtype.kind != "U":
        return column
    return pc.replace_substring_regex(column, f"^({FORMULA})", r"'\1")


@contextmanager
def _csv(path: Path, first: Table, meta: dict[str, Any]) -> Iterator[Append]:
    with path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, lineterminator="\n").writerow(
            _without_formulas(np.array(list(first))).to_pylist()
        )
    with path.open("ab") as file:
        options = pyarrow.csv.WriteOptions(include_header=False)
        yield lambda block: pyarrow.csv.write_csv(
            pa.table({name: _without_formulas(values) for name, values in block.items()}),
            file,
            options,
        )


@contextmanager
def _ecsv(path: Path, first: Table, meta: dict[str, Any]) -> Iterator[Append]:
    def described(name: str, values: Array) -> str:
        kind = "string" if values.dtype.kind == "U" else values.dtype.name
        unit = {"unit": UNITS[name]} if name in UNITS else {}
        return f"- {json.dumps({'name': name, **unit, 'datatype': kind})}"

    def spelled(block: Table) -> pa.Table:
        flags = {n: np.where(v, "True", "False") for n, v in block.items() if v.dtype.kind == "b"}
        words = {n: _without_formulas(v) for n, v in block.items() if v.dtype.kind == "U"}
        return pa.table(block | flags | words)

    # The header is YAML, of which JSON is a part.
    lines = ["%ECSV 1.0", "---", "delimiter: ','", "datatype:"]
    lines += [described(name, values) for name, values in first.items()]
    lines += [f"meta: {json.dumps({'simgen': _provenance(meta)})}"]
    with path.open("wb") as file:
        file.write("".join(f"# {line}\n" for line in lines).encode())
        with pyarrow.csv.CSVWriter(file, spelled(first).schema) as writer:
            yield lambda block: writer.write_table(spelled(block))


@contextmanager
def _parquet(path: Path, first: Table, meta: dict[str, Any]) -> Iterator[Append]:
    fields = [
        f.with_metadata({"unit": UNITS[f.name]}) if f.name in UNITS else f
        for f in pa.table(first).schema
    ]
    schema = pa.schema(fields, {"simgen": _provenance(meta)})
    words = [name for name, values in first.items() if values.dtype.kind == "U"]
    with pq.ParquetWriter(path, schema, use_dictionary=words) as writer:
        yield lambda block: writer.write_table(pa.table(block).cast(schema))


@contextmanager
def _hdf5(path: Path, first: Table, meta: dict[str, Any]) -> Iterator[Append]:
    with hdf5.create(path, "table", meta) as file:
        yield lambda block: hdf5.append_table(file, "table", block)


def _widened(values: Array) -> Array:
    """Give integers as int32 or int64: FITS and VOTable have no int8, and no unsigned ones."""
    wide = np.int64 if values.itemsize > 2 else np.int32
    return values.astype(wide) if values.dtype.kind in "iu" else values


@contextmanager
def _fits(path: Path, first: Table, meta: dict[str, Any]) -> Iterator[Append]:
    """Keep the blocks aside until the header's row count and text widths are known."""
    from astropy.io import fits

    def stored(values: Array) -> Array:
        return np.strings.encode(values, "utf-8") if values.dtype.kind == "U" else _widened(values)

    kinds = {name: stored(values[:0]).dtype for name, values in first.items()}
    lengths = []
    with path.with_suffix(".blocks").open("w+b") as aside:

        def append(block: Table) -> None:
            for name in kinds:
                values = stored(block[name])
                kinds[name] = np.promote_types(kinds[name], values.dtype)
                np.save(aside, values)
            lengths.append(len(values))

        yield append
        head = fits.BinTableHDU(np.zeros(0, list(kinds.items()))).header
        head.update(NAXIS2=sum(lengths), SIMGEN=_provenance(meta))
        head.update({f"TUNIT{i}": UNITS[name] for i, name in enumerate(kinds, 1) if name in UNITS})
        row = [(n, "S1" if k.kind == "b" else k.newbyteorder(">")) for n, k in kinds.items()]
        aside.seek(0)
        with path.open("wb") as file:
            file.write((fits.PrimaryHDU().header.tostring() + head.tostring()).encode())
            for length in lengths:
                rows = np.empty(length, row)
                for name in kinds:
                    values = np.load(aside)
                    rows[name] = np.where(values, b"T", b"F") if values.dtype == bool else values
                file.write(rows.tobytes())
            file.write(bytes(-file.tell() % 2880))


@contextmanager
def _by_astropy(form: str, path: Path, first: Table, meta: dict[str, Any]) -> Iterator[Append]:
    import astropy.table

    blocks: list[Table] = []
    yield blocks.append
    rows = astropy.table.Table()
    for name, values in concatenate(blocks).items():
        unit, blank = UNITS.get(name), values != values
        if form == "ascii.latex":
            name = name.translate(_LATEX)
            values = np.array([v.translate(_LATEX) if isinstance(v, str) else v for v in values])
        values = values.astype(int) if values.dtype == bool and form == "ascii.mrt" else values
        rows[name] = astropy.table.MaskedColumn(_widened(values), mask=blank, unit=unit)
    rows.write(path, format=form, overwrite=True)


_WRITERS: dict[str, Callable[[Path, Table, dict[str, Any]], AbstractContextManager[Append]]] = {
    ".csv": _csv,
    ".ecsv": _ecsv,
    ".fits": _fits,
    ".parquet": _parquet,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".vot": partial(_by_astropy, "votable"),
    ".mrt": partial(_by_astropy, "ascii.mrt"),
    ".tex": partial(_by_astropy, "ascii.latex"),
}
