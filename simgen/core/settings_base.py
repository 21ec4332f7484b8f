"""Settings that are declared once and serve as Python arguments, options and recipe keys.

This module and those that hold settings import only the standard library, because `--help`
reads them.
"""

import dataclasses
import inspect
import math
import operator
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, get_args, get_origin

from simgen.core.errors import InputError, unknown
from simgen.core.table_arguments import as_words, table_argument

Floats = float | tuple[float, ...]
"""One number, or several; comma-separated on the command line."""

_SECTION = re.compile(r"\n\n\w+\n-{4,}\n")
_BOUNDS = {
    "gt": (operator.gt, "above"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "below"),
    "le": (operator.le, "at most"),
}


def setting(default: Any, description: str, unit: str = "", **bounds: float) -> Any:
    """Declare a field of a `Settings` class, with bounds given as `gt`, `ge`, `lt` and `le`."""
    text = f"{description} In {unit}." if unit else description
    metadata = {"description": text, "unit": unit, "bounds": bounds}
    return dataclasses.field(default=default, metadata=metadata)


def table_setting(description: str) -> Any:
    """Declare a field that takes a table: its path, a DataFrame or an astropy table."""
    return dataclasses.field(default=None, metadata={"description": description, "table": True})


def in_unit(value: Any, unit: str, name: str) -> Any:
    """Strip an astropy quantity to plain numbers in `unit`. Plain numbers pass unchanged."""
    if not hasattr(value, "to_value"):
        return value
    try:
        return value.to_value(unit)
    except ValueError as error:
        raise InputError(f"`{name}` must be in units of '{unit}', not '{value.unit}'.") from error


def _lead_only(schema: dict[str, Any]) -> None:
    """Keep the sections of a docstring out of a schema, whose keys describe themselves."""
    if "description" in schema:
        schema["description"] = _SECTION.split(schema["description"])[0].rstrip()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of frozen settings: strips quantities, and checks bounds and choices."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "json_schema_extra": _lead_only,
    }

    def __init_subclass__(cls) -> None:
        """List the settings in the class's docstring, so that `help` says what --help does."""
        text = inspect.cleandoc(cls.__doc__ or "")
        declared = getattr(cls, "__dataclass_fields__", {}) | vars(cls)
        entries = [
            f"{name}\n{textwrap.indent(textwrap.fill(field.metadata['description'], 92), '    ')}"
            for name, field in declared.items()
            if isinstance(field, dataclasses.Field) and "description" in field.metadata
        ]
        if text and entries and "\nAttributes\n" not in text:
            lead, *examples = text.partition("\n\nExamples\n")
            described = "\n".join([lead, "\nAttributes\n----------", *entries])
            cls.__doc__ = described + "".join(examples)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            value = table_argument(value) if "table" in field.metadata else _plain(value, field)
            if field.type == tuple[str, ...] and isinstance(value, str | Mapping):
                value = as_words(value)
            for item in value if isinstance(value, tuple) else (value,):
                _check(item, field)
            object.__setattr__(self, field.name, value)


class Ranges(Settings):
    """Base of settings in which no `min_NAME` may be above its `max_NAME`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in vars(self):
            if name.startswith("min_"):
                require_order(self, name, name.replace("min_", "max_"))


def require_order(settings: Settings, low: str, high: str) -> None:
    """Refuse a range whose ends, the settings named `low` and `high`, are swapped."""
    first, last = getattr(settings, low), getattr(settings, high)
    if first is not None and last is not None and first > last:
        raise InputError(f"`{low}` ({first:g}) is above `{high}` ({last:g}); swap them.")


def refuse_changes(settings: Settings, names: Iterable[str], when: str) -> None:
    """Refuse any of these settings that is not at its default, because it would have no effect."""
    for name in names:
        if getattr(settings, name) != getattr(type(settings), name):
            raise InputError(f"`{name}` has no effect {when}; leave it out.")


def _plain(value: Any, field: dataclasses.Field[Any]) -> Any:
    value = in_unit(value, field.metadata.get("unit", ""), field.name)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_plain(item, field) for item in value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check(value: Any, field: dataclasses.Field[Any]) -> None:
    if get_origin(field.type) is Literal and value not in get_args(field.type):
        raise unknown(field.name, str(value), map(str, get_args(field.type)))
    if field.type is int and not isinstance(value, int):
        raise InputError(f"`{field.name}` must be a whole number, not {value!r}.")
    if not isinstance(value, int | float):
        return
    if isinstance(value, int) and abs(value) >= 2**63:
        raise InputError(f"`{field.name}` is too large: it must be below 2^63.")
    if not math.isfinite(value):
        raise InputError(f"`{field.name}` must be a finite number, not {value}.")
    for kind, bound in field.metadata.get("bounds", {}).items():
        holds, words = _BOUNDS[kind]
        if not holds(value, bound):
            limit = f"{bound:g} {field.metadata['unit']}".strip()
            raise InputError(f"`{field.name}` must be {words} {limit}, not {value:g}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnyRecipe(Settings):
    """Base of recipes, whose other fields are the tables of a TOML file."""

    description: str = setting("", "What the recipe is for.")
    seed: int | None = setting(None, "Random seed; by default drawn.", ge=0)
