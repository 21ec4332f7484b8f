"""Truth tables that users have made themselves."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.photometry import flux_of
from simgen.io.tables.reading import InputTable
from simgen.io.units import is_magnitude
from simgen.sources.families import Family
from simgen.sources.registry import family_name, is_physical, parameters_of
from simgen.table import UNITS, Table

_LATEST_EVENT = 40_000
_HARMLESS = ("id", "name", "type", "group", "field", "note", "comment", "survey")


def read_user_truth(
    given: InputTable, families: Mapping[str, Family]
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
    parameters = [name for family in read for name in parameters_of(family)]
    for name in dict.fromkeys([*parameters, "spectral_index", "reference_frequency", "sky_weight"]):
        if found := given.find(name):
            columns[name] = given.numbers(found, UNITS.get(name, ""))
    if np.any(columns.get("t0", 0) > _LATEST_EVENT):
        raise InputError(f"{path}: t0 is in days from the first epoch, and these look like MJDs.")
    lacking = {p for name in used for p in parameters_of(families[name])} - columns.keys()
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


def _survey_column(given: InputTable) -> dict[str, Any]:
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
