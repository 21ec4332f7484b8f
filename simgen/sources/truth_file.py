"""Truth tables on disk: our HDF5 format, or any table that a user has made."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.photometry import flux_of
from simgen.core.results import plain
from simgen.core.settings import Survey
from simgen.core.table_arguments import TableLike
from simgen.io import hdf5
from simgen.io.units import is_magnitude
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, staged
from simgen.sources.families import Family
from simgen.sources.registry import family_name, is_physical, known_families, parameter_names
from simgen.sources.survey import epochs_of_log
from simgen.sources.tabulated import tabulated
from simgen.sources.truth import Truth, truth_columns
from simgen.table import UNITS, Table

if TYPE_CHECKING:
    from simgen.io.tables.reading import InputTable

FORMAT = "truth"
_LATEST_EVENT = 40_000
_HARMLESS = ("id", "name", "type", "group", "field", "note", "comment", "survey")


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

        table = read_table(path)
        known = _with_tables(known, table.meta)
        (columns, meta), name = _users_truth(table, known), table.path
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


def _users_truth(
    given: "InputTable", families: Mapping[str, Family]
) -> tuple[Table, dict[str, Any]]:
    """Read `family`, `peak`, `quiescent`, and any IDs, positions and parameters of the families.

    Fluxes are in Jy and times in days, unless the file states other units. A table that
    `write_truth` wrote also gives its provenance.
    """
    path = given.path
    columns = {"family": given.text(given.require("the family", "family", "type"))}
    for name in ("peak", "quiescent"):
        level = given.require(f"the {name} flux", name, f"{name}_flux", f"{name}_mag")
        if level == given.find(f"{name}_mag") or is_magnitude(given.unit(level)):
            columns[name] = flux_of(given.numbers(level))
            columns[name][np.isnan(columns[name]) & (name == "quiescent")] = 0
        else:
            columns[name] = given.numbers(level, "Jy")
    if found := given.find("component"):
        columns["component"] = given.text(found)
    if found := given.find("source_id", "id", "name"):
        columns["source_id"] = given.ids(found)
    # `write_truth` starts a table so. Elsewhere 'group' is the user's word, for anything.
    if list(given.names[:2]) == ["source_id", "group"] and given.ids("group").dtype.kind == "i":
        columns["group"] = given.ids("group")
    for name in ("ra", "dec"):
        if found := given.find(name):
            columns[name] = given.degrees(found, hours=name == "ra")
    used = {family_name(name, families) for name in np.unique(columns["family"]).tolist()}
    read = [family for name, family in families.items() if name in used or not is_physical(family)]
    for name in (*parameter_names(read), "spectral_index", "reference_frequency", "sky_weight"):
        if found := given.find(name):
            columns[name] = given.numbers(found, UNITS.get(name, ""))
    if np.any(columns.get("t0", 0) > _LATEST_EVENT):
        raise InputError(f"{path}: t0 is in days from the first epoch, and these look like MJDs.")
    lacking = set(parameter_names(families[name] for name in used)) - columns.keys()
    known = given.used | set(map(given.find, (*_HARMLESS, "peak_mag", "quiescent_mag")))
    if lacking and (strange := set(given.names) - known):
        raise InputError(
            f"{path} has the unknown column '{min(strange)}' and lacks '{min(lacking)}'; "
            "rename it, or remove it to use the defaults."
        )
    ours: dict[str, Any] = {
        name: given.meta[name] for name in ("survey", "recipe", "seed") if name in given.meta
    }
    if "survey" in given.names and not ours:
        ours = _survey_column(given)
    return columns, ours or {"source": path}


def _survey_column(given: "InputTable") -> dict[str, Any]:
    """Read the survey that `write_truth` puts in CSV. A user's column of that name is left."""
    texts = set(given.text("survey").tolist()) - {""}
    if texts and not any(text.startswith("{") for text in texts):
        return {}
    with suppress(ValueError):
        (text,) = texts
        return {"survey": json.loads(text)}
    raise InputError(
        f"{given.path}: its column 'survey' must give one survey, as it was written. Restore that "
        "cell, or remove the column and give the epochs again."
    )
