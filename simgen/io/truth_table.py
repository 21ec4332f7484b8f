"""Truth tables that users have made themselves."""

from collections.abc import Mapping

from simgen.families import Family
from simgen.io.output import PathLike
from simgen.io.tables import read_table
from simgen.registry import parameters_of
from simgen.table import UNITS, Table


def read_user_truth(path: PathLike, families: Mapping[str, Family]) -> Table:
    """Read `family`, `peak`, `quiescent`, and any IDs, positions and parameters of the families.

    Fluxes are in Jy and times in days, unless the file states other units.
    """
    given = read_table(path)
    columns = {"family": given.text(given.require("the family", "family", "type"))}
    for name in ("peak", "quiescent"):
        columns[name] = given.numbers(given.require(f"the {name} flux", name, f"{name}_flux"), "Jy")
    if found := given.find("source_id", "id", "name"):
        columns["source_id"] = given.ids(found)
    for name in ("ra", "dec"):
        if found := given.find(name):
            columns[name] = given.degrees(found, hours=name == "ra")
    parameters = [name for family in families.values() for name in parameters_of(family)]
    for name in dict.fromkeys([*parameters, "spectral_index"]):
        if found := given.find(name):
            columns[name] = given.numbers(found, UNITS.get(name, ""))
    return columns
