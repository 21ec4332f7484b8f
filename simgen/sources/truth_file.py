"""Truth tables on disk: our HDF5 format, or any table that a user has made."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.results import plain
from simgen.core.settings import Survey
from simgen.core.table_arguments import TableLike
from simgen.io import hdf5
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, staged
from simgen.sources.families import Family
from simgen.sources.registry import known_families
from simgen.sources.survey import epochs_of_log
from simgen.sources.tabulated import tabulated
from simgen.sources.truth import Truth, truth_columns

FORMAT = "truth"


@spares_inputs
def write_truth(truth: Truth, output: PathLike, *, overwrite: bool = False) -> None:
    """Write a truth table, with the survey that it was made for.

    Parameters
    ----------
    truth
        From `grid`, `population` or `read_truth`.
    output
        The file, whose extension names the format. In CSV, VOTable and MRT a survey other than the
        default is a column, `survey`.
    overwrite
        Whether to replace an existing file.

    Examples
    --------
    >>> simgen.write_truth(simgen.grid(survey=simgen.Survey(epochs=25)), "grid.csv")
    >>> simgen.read_truth("grid.csv").survey.epochs
    25
    """
    survey, suffix = truth.survey, Path(output).suffix.lower()
    # A copy, so that the file doesn't depend on another.
    epochs = survey.epoch_table and epochs_of_log(survey)[0]
    settings = plain(replace(survey, epoch_columns=()))
    if suffix in (".h5", ".hdf5"):
        with (
            staged(output, overwrite) as path,
            hdf5.create(path, FORMAT, truth.meta | {"survey": settings}) as file,
        ):
            hdf5.append_table(file, "sources", truth.columns)
            if epochs:
                hdf5.append_table(file, "epochs", epochs)
        return
    from simgen.io.tables.writing import write_table

    settings["epoch_table"], columns = plain(epochs), dict(truth.columns)
    changed = {
        name: value for name, value in settings.items() if value != plain(getattr(Survey, name))
    }
    if suffix in (".csv", ".vot", ".mrt") and changed:
        # On every row, so that any choice of rows keeps it, unless that would be most of the file.
        text = json.dumps(changed)
        columns["survey"] = np.full(len(truth), text if len(text) < 300 else "", object)
        columns["survey"][:1] = text
    write_table(columns, output, meta=truth.meta | {"survey": settings}, overwrite=overwrite)


def read_truth(path: TableLike, families: Iterable[Family] = ()) -> Truth:
    """Read a truth table.

    Parameters
    ----------
    path
        A file that `write_truth` wrote, or your own table: a file, a DataFrame or an astropy
        table. It needs the columns `family`, `peak` and `quiescent`, in Jy unless it states
        another unit or has `peak_mag` and `quiescent_mag`, and
        may have the families' parameters, with times in days.
    families
        Your own families, if the table names any.

    Returns
    -------
    Truth

    Examples
    --------
    >>> truth = simgen.read_truth({"family": ["turn_on"], "peak (mJy)": [50], "quiescent": [0]})
    >>> truth.columns["peak"]
    array([0.05])
    """
    known = known_families(families)
    if hdf5.format_of(path) in (None, "table"):
        from simgen.io.tables.reading import read_table
        from simgen.sources.truth_table import read_user_truth

        table = read_table(path)
        known = _with_tables(known, table.meta)
        (columns, meta), name = read_user_truth(table, known), table.path
    else:
        name = Path(path)
        with hdf5.open_file(name, FORMAT) as file:
            if "sources" not in file:
                raise InputError(f"{path} lacks its 'sources'; write it again.")
            columns, meta = hdf5.read_table(file["sources"]), hdf5.read_meta(file)
            known = _with_tables(known, meta)
            if "epochs" in file:
                meta["survey"]["epoch_table"] = name.resolve()
    try:
        survey = Survey(**meta.pop("survey", {}))
    except TypeError as error:
        raise InputError(f"{name}: its survey is damaged ({error}); write it again.") from error
    return Truth(truth_columns(columns, known, str(name)), survey, known, meta)


def _with_tables(known: dict[str, Family], meta: Mapping[str, Any]) -> dict[str, Family]:
    """Add the tabulated families of the mix that made a table, if their files are still there."""
    for part in meta.get("recipe", {}).get("population", {}).get("mix", ()):
        if part["table"] and Path(part["table"]).is_file():
            family = tabulated(part["table"], part["family"])
            if known.get(family.__name__) is known_families().get(family.__name__):
                known = known | {family.__name__: family}
    return known
