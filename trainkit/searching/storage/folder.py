"""A search in its folder: `search.h5` holds all of it, and `search.json` that file's checksum.

The file mirrors the tree of dataclasses that `Found` is. What each part is comes from their
annotations alone, so nothing in a file can name code to run.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import h5py
import numpy as np

from simgen.core.errors import InputError
from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import medians
from simgen.core.results import plain
from simgen.io import hdf5
from simgen.io.curves import append_curves, curves_in
from simgen.io.formats import header, read_json
from simgen.io.recipe import validate
from simgen.runtime.output import PathLike, write_json
from simgen.table import Array
from trainkit.learning.json_files import SearchFile
from trainkit.searching.batches import Batch
from trainkit.searching.found import Found
from trainkit.searching.searcher import Rule

FORMAT = "search"
STATE, SUMMARY = "search.h5", "search.json"
_LARGE = 2**28  # In bytes.


def write_search(folder: Path, found: Found) -> None:
    """Write `search.h5`, and then `search.json`."""
    with hdf5.create(folder / STATE, FORMAT, found.provenance) as file:
        _put_fields(file, found, Found)
    content = header(FORMAT) | found.summary() | found.provenance
    write_json(folder / SUMMARY, SearchFile(**content, checksum=_checksum(folder / STATE)))


def read_summary(folder: PathLike) -> dict[str, Any]:
    """Read the `search.json` of a search that can be carried on."""
    if not (path := Path(folder, SUMMARY)).is_file():
        raise InputError(f"{folder} has no {SUMMARY}; give the folder that a search wrote.")
    summary = read_json(path, FORMAT)
    if "checksum" not in summary:
        raise InputError(
            f"{folder} was written by a release that kept no calibration or curves; run "
            "`trainkit search` on its catalogue again, and use the folder which that writes."
        )
    return summary


def read_search(folder: PathLike, rules: Sequence[Rule] = ()) -> Found:
    """Read a search from the folder that it wrote.

    Parameters
    ----------
    folder : path
        The `output` of `search`.
    rules : list of ChangeTest and Flag, optional
        Those of your own that the search had, if it is to judge other curves. Code is not stored.

    Returns
    -------
    Found
        As `search` returned it.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=100, min_flux=0.5), seed=1)
    >>> _ = trainkit.search(curves, trainkit.Search(injections=0), output="search")
    >>> curves.measurements["flux"][curves.offsets[7] + 4] *= 3
    >>> read_search("search").score(curves.select([6, 7])) > 0
    array([False,  True])
    """
    summary, path = read_summary(folder), Path(folder, STATE)
    with hdf5.open_file(path, FORMAT) as file:
        if _checksum(path) != summary["checksum"]:
            raise InputError(
                f"{path} is damaged, or is not of the same search as {SUMMARY}; copy the folder "
                "again, or search again."
            )
        if file.attrs["format_version"] == 1:
            return _from_version_1(_get_fields(file, Found, searcher=None))
        found = _get_fields(file, Found)
    return replace(found, searcher=found.searcher and replace(found.searcher, own=rules))


def _from_version_1(found: Found) -> Found:
    """Add the columns that it lacked. Its calibration is not read, but made again when needed."""
    ranked, size = found.ranked, len(found.ranked["rank"])
    added = dict.fromkeys(("flags", "confirmed_by"), np.full(size, ""))
    added |= {"excess_rms": ranked["excess_v"], "median_flux": np.full(size, np.nan)}
    for rows, curves in found.curves(np.arange(size)):
        (source, offsets), measured = curves.by_band(), curves.measurements
        levels = medians(measured["corrected"], offsets)
        if "band" in ranked:
            band = curves.epochs["band"][np.append(measured["epoch"], 0)[offsets[:-1]]]
            source, levels = (x[band == ranked["band"][rows[source]]] for x in (source, levels))
        added["median_flux"][rows[source]] = levels
    if found.epochs is not None:
        found.epochs.epochs["image"] = np.arange(len(found.epochs.epochs["mjd"]))
    return replace(found, ranked=ranked | added)


def read_batches(folder: PathLike) -> Sequence[Batch]:
    """Give the curves of a search in its folder. Those of a large one are read as they are used."""
    with hdf5.open_file(Path(folder, STATE), FORMAT) as file:
        return _get(file, "batches", Sequence[Batch])


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _parts(kind: Any) -> dict[str, Any]:
    """Give the type of each field of a dataclass; for one that may be None, its other type."""
    hints = get_type_hints(kind)
    types = {f.name: hints[f.name] for f in fields(kind) if f.metadata.get("stored", True)}
    for name, hint in types.items():
        if isinstance(hint, UnionType) and _holds_arrays(hint):
            (types[name],) = set(get_args(hint)) - {NoneType}
    return types


def _is_array(kind: Any) -> bool:
    return kind == Array or (get_origin(kind) or kind) is np.ndarray


def _holds_arrays(kind: Any) -> bool:
    inner = _parts(kind).values() if is_dataclass(kind) else get_args(kind)
    return _is_array(kind) or any(map(_holds_arrays, inner))


def _put_fields(group: h5py.Group, value: Any, kind: Any) -> None:
    for name, part in _parts(kind).items():
        _put(group, name, getattr(value, name), part)


def _put(parent: h5py.Group, name: str, value: Any, kind: Any) -> None:
    if value is None or not _holds_arrays(kind):
        parent.attrs[name] = json.dumps(value if isinstance(value, float) else plain(value))
    elif _is_array(kind):
        hdf5.append_column(parent, name, value)
    elif kind is LightCurves:
        append_curves(parent.create_group(name), value)
    elif is_dataclass(kind):
        _put_fields(parent.create_group(name), value, kind)
    else:
        group = parent.create_group(name, track_order=True)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _put(group, str(key), item, get_args(kind)[-1])


def _get_fields(group: h5py.Group, kind: Any, **given: Any) -> Any:
    stored = {*group, *group.attrs}
    for field in fields(kind):
        if field.name not in stored and field.default is field.default_factory is MISSING:
            raise InputError(
                f"{group.file.filename} lacks '{field.name}' in '{group.name}', so another release "
                "wrote it; use that release, or search again."
            )
    wanted = {name: part for name, part in _parts(kind).items() if name in stored - given.keys()}
    return kind(**{name: _get(group, name, part) for name, part in wanted.items()}, **given)


def _get(parent: h5py.Group, name: str, kind: Any) -> Any:
    if name in parent.attrs:
        value = json.loads(parent.attrs[name])
        return value if value is None else validate(value, kind, parent.file.filename)
    if _is_array(kind):
        return hdf5.read_table(parent, columns=[name])[name]
    group = parent[name]
    if kind is LightCurves:
        return curves_in(group)
    if is_dataclass(kind):
        return _get_fields(group, kind)
    if (
        get_origin(kind) is Sequence
        and (path := Path(parent.file.filename)).stat().st_size > _LARGE
    ):
        read = partial(_stored_item, path.resolve(), _stamp(path), get_args(kind)[0])
        return Lazy(read, [f"{group.name}/{key}" for key in group])
    items = {key: _get(group, key, get_args(kind)[-1]) for key in group}
    return items if get_origin(kind) is dict else list(items.values())


def _stored_item(path: Path, stamp: tuple[int, int], kind: Any, name: str) -> Any:
    if not path.exists() or _stamp(path) != stamp:
        raise InputError(
            f"{path} has moved or changed, and holds this search's curves; read it again."
        )
    with hdf5.open_file(path, FORMAT) as file:
        return _get(file, name, kind)


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns
