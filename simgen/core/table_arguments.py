"""How settings hold a user's table, and the user's names for its columns."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from simgen.core.errors import InputError

if TYPE_CHECKING:
    import astropy.table
    import pandas as pd

TableLike: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | astropy.table.Table"
"""A table, or the path of one."""

Holder = TypeVar("Holder")


class TableArgument(str):
    """A table in memory, given where a setting takes a path.

    As text it is a label, such as "the given DataFrame"; `read_table` opens its `table`.
    """

    table: Any


def table_argument(value: Any) -> str | None:
    """Give a path as text, and wrap a table in memory as a `TableArgument`. None stays None."""
    if value is None or isinstance(value, str | os.PathLike):
        return value if value is None else os.fspath(value)
    name = TableArgument(f"the given {type(value).__name__}")
    name.table = value
    return name


def located(settings: Holder, folder: Path) -> Holder:
    """Copy settings, and those nested in them, with their tables' relative paths under `folder`."""
    found: dict[str, Any] = {}
    for field in fields(settings):  # type: ignore[arg-type]
        if is_dataclass(value := getattr(settings, field.name)):
            found[field.name] = located(value, folder)
        elif field.metadata.get("table") and value and not isinstance(value, TableArgument):
            found[field.name] = folder / value
    return replace(settings, **found)  # type: ignore[type-var]


def as_words(value: Any) -> tuple[str, ...]:
    """Turn "a,b" or a list into ("a", "b"), and a mapping {"a": "x"} into ("a=x",)."""
    if isinstance(value, Mapping):
        return tuple(f"{ours}={theirs}" for ours, theirs in value.items())
    return tuple(filter(None, value.split(",")) if isinstance(value, str) else value)


def column_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """Give the user's column for each of ours, from pairs such as 'flux=S'."""
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"columns are named in pairs such as flux=S_int, not '{pair}'.")
    parts = (pair.partition("=") for pair in pairs)
    return {ours.strip().lower(): theirs.strip() for ours, _, theirs in parts}
