"""Tables that hold features in place of light curves: ours, TraP's, TraP_ML_tools' and VAST's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import NOT_NEW, LightCurves
from simgen.core.moments import NAMES
from simgen.io.catalogue import open_catalogue, read_catalogue
from simgen.io.options import refuse_options
from simgen.io.readers.extraction import extract
from simgen.io.readers.layouts import Layout, layout_of
from simgen.io.readers.own import is_ours, one_value
from simgen.io.readers.read_report import ReadReport
from simgen.io.settings import Reading
from simgen.io.tables.coded import Coded, Rows
from simgen.io.tables.reading import InputTable
from simgen.table import Table

_WHOLE = {"points": np.int32, "new_source": np.int8, "detections": np.int32}
_OF_FEATURES = ("layout", "columns", "ignore_columns", "flux_unit", "policy", "threshold")
_OF_NEW_SOURCES = ("sigma_best", "sigma_worst", "threshold")


def read_curves_or_features(
    catalogue: Any, reading: Reading, names: Sequence[str] = ()
) -> LightCurves | tuple[Table, dict[str, Any]]:
    """Read a catalogue's light curves, or if it holds only features, those and their provenance.

    `names` lists the columns that are numbers in a table of our own features.
    """
    if isinstance(catalogue, LightCurves):
        return read_catalogue(catalogue, reading)
    file = open_catalogue(catalogue, reading)
    if (
        isinstance(file, Path)
        or is_ours(file)
        or (layout := layout_of(file, reading)).holds != "features"
    ):
        return read_catalogue(file, reading)
    rows, meta = _read_features(file, layout, reading, names)
    refuse_options(reading, file.path, {name: getattr(reading, name) for name in _OF_FEATURES})
    stated = one_value(rows.pop("policy"), "policy", file) if "policy" in rows else None
    policy = file.meta.get("policy") or stated or layout.policy
    return rows, meta | {"policy": policy if reading.policy == "auto" else reading.policy}


def _read_features(
    file: InputTable, layout: Layout, reading: Reading, names: Sequence[str]
) -> tuple[Table, dict[str, Any]]:
    """Read a table of features, and say where it came from and what was left out."""
    for name in ("source_id", "eta", "v"):
        layout.require(file, name, name)
    if layout.name == "features":
        numeric = (*NAMES, *names, *_WHOLE, *_OF_NEW_SOURCES)
        layout = replace(layout, columns={**{name: [name] for name in numeric}, **layout.columns})
    report = ReadReport()
    rows: Rows = extract(file, layout, reading, report)
    if layout.name == "features":
        rows |= {name.lower(): file.values(name) for name in report.unused}
        report.unused.clear()
        report.columns = {ours: name for ours, name in report.columns.items() if name != ours}
    ids: Coded = rows["source_id"]
    numbers = [rows[name] for name in ("eta", "v", "points") if name in rows]
    unusable = {"no source ID": ids.codes < 0}
    unusable["no features"] = np.isnan(numbers).all(axis=0) & (ids.codes >= 0)
    rows = table.take(rows, ~np.any(list(unusable.values()), axis=0))
    if not table.length(rows):
        raise InputError(f"{file.path} is an empty export; supply a table that has sources.")
    rows["source_id"] = ids.values[rows["source_id"].codes]
    rows |= {name: rows[name].text() for name in ("field", "band") if name in rows}
    if "flux_ratio" not in rows and {"max_flux", "mean_flux"} <= rows.keys():
        mean = np.where(rows["mean_flux"], rows["mean_flux"], np.nan)
        rows["flux_ratio"] = rows["max_flux"] / mean
    report.skipped.update({reason: int(marked.sum()) for reason, marked in unusable.items()})
    meta = {"source": str(file.path), "layout": layout.name} | report.meta(table.length(rows))
    meta |= {key: file.meta[key] for key in ("origin", "cleaning") if file.meta.get(key)}
    if layout.name == "trap-ml-tools":
        rows |= _trap_ml_tools(rows, file.path.stem)
    if "family" in rows:
        meta.setdefault("origin", "simulated")
    for name in _WHOLE.keys() & rows.keys():
        blank = NOT_NEW if name == "new_source" else 0
        rows[name] = np.nan_to_num(rows[name], nan=blank).astype(_WHOLE[name])
    if rows.get("group", np.zeros(0)).dtype.kind != "i":  # Lost, or rounded by a spreadsheet.
        rows["group"] = table.group_keys(*(rows[n] for n in ("field", "source_id") if n in rows))
    return rows, meta


def _trap_ml_tools(rows: Table, stem: str) -> Table:
    """Give the `new_source`, `group` and `family` of a table from TraP_ML_tools.

    Its type 2 means 'not new', and a file named `sim_FAMILY_trans_data.csv` is simulated.
    """
    new = rows["new_source"] != 2
    found = {name: np.where(new, rows[name], np.nan) for name in _OF_NEW_SOURCES if name in rows}
    found["new_source"] = np.where(new, rows["new_source"], NOT_NEW)
    # IDs repeat between files.
    found["group"] = table.group_keys(np.full(len(new), stem), rows["source_id"])
    if simulated := re.fullmatch(r"sim_(?:single_)?(\w+)_trans_data", stem):
        found["family"] = np.full(len(new), simulated[1])
    return found
