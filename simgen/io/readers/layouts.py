"""Layouts: which of a pipeline's columns are which of ours, and in what units."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

from simgen.core.errors import InputError, unknown
from simgen.core.settings import Policy
from simgen.core.table_arguments import column_pairs
from simgen.io.recipe import read_toml
from simgen.io.settings import Reading
from simgen.io.tables.reading import Alias, InputTable

_ERRORS = ("{}_err", "{}_error", "{}_unc", "e_{}", "err_{}")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a kind of table names its columns, with its units and flags; see `layouts.toml`."""

    name: str
    signature: list[Alias] | None = None
    named_like: str = ""
    holds: str = "measurements"
    flux_unit: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    semi_axes: bool = False
    policy: Policy | None = None
    threshold: float | None = None
    file_name: str = "(?P<source_id>.+)"
    one_source: bool = False
    time_format: str = "auto"
    time_offset: float = 0.0
    in_tai: list[str] = field(default_factory=list)
    any_case: Sequence[str] = ("field", "stokes")
    no_id: list[str] = field(default_factory=list)
    zero_point: float | None = None
    fainter: str = ">"
    needs: list[str] = field(default_factory=list)
    quality: dict[str, Any] = field(default_factory=dict)
    others: str = ""
    parts: list[list[str]] = field(default_factory=list)
    using: dict[str, dict[str, Any]] = field(default_factory=dict)
    band_names: dict[str, str] = field(default_factory=dict)
    zero_points: dict[str, float] = field(default_factory=dict)
    each_band: list[str] = field(default_factory=list)
    good: list[str] = field(default_factory=list)
    read_noise: float = 0.0
    band: str = ""
    columns: dict[str, list[Alias]] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()

    def find(self, table: InputTable) -> dict[str, str]:
        """Give the table's name for each of our columns that it has."""
        found = {ours: table.find(*aliases) for ours, aliases in self.columns.items()}
        return {ours: name for ours, name in found.items() if name is not None}

    def for_band(self, band: str) -> "Layout":
        """Give the layout with `band` in place of {band} in its columns and quality rules."""
        columns: dict[str, list[Alias]] = {
            ours: [a.replace("{band}", band) if isinstance(a, str) else a for a in aliases]
            for ours, aliases in self.columns.items()
        }
        quality = {
            name.replace("{band}", band): rule.get(band, rule) if isinstance(rule, dict) else rule
            for name, rule in self.quality.items()
        }
        return replace(self, band=band, columns=columns, quality=quality)

    def fits(self, table: InputTable) -> bool:
        """Say whether a table has all the `signature` columns, and a name like `named_like`."""
        named = self.signature is not None and re.search(self.named_like, table.path.name)
        return bool(named) and all(map(table.find, self.signature or ()))

    def require(self, table: InputTable, ours: str, what: str) -> str:
        """Give the table's name for our column `ours`, or refuse a table that lacks it."""
        fix = f"name yours with `{'epoch_' * (self.holds == 'epochs')}columns={ours}=NAME`"
        return table.require(what, *self.columns.get(ours) or [ours], fix=fix)


@cache
def known_layouts() -> dict[str, Layout]:
    """Give the built-in layouts, in the order in which they are tried."""
    sections = tomllib.loads(files("simgen.io.readers").joinpath("layouts.toml").read_text("utf-8"))

    def build(name: str) -> Layout:
        base = sections[name].get("base")
        start = build(base) if base else Layout(name="")
        return _extend(replace(start, name=name, signature=None), sections[name])

    return {name: build(name) for name in sections}


def layout_of(table: InputTable, reading: Reading, default: str | None = None) -> Layout:
    """Give the layout that was asked for or that the table has, with the user's columns."""
    known, name = known_layouts(), reading.layout or default
    if name is None:
        layout = next(one for one in known.values() if one.fits(table))
    elif name in known:
        layout = known[name]
    elif name.lower().endswith(".toml"):
        layout = _own_layout(Path(name))
    else:
        raise unknown("layout", name, known)
    pairs = [*["zero_point="] * bool(reading.zero_point), *reading.columns]
    layout = with_columns(layout, table, pairs, reading.ignore_columns)
    return replace(layout, zero_point=reading.zero_point or layout.zero_point)


def with_columns(
    layout: Layout, table: InputTable, pairs: Iterable[str], ignore: Iterable[str] = ()
) -> Layout:
    """Apply a user's pairs, such as 'flux=S' or 'field=', and the columns to `ignore`."""
    mapping = column_pairs(pairs)
    _check_columns(mapping)
    for ours, theirs in mapping.items():
        if theirs:  # A field of a list or record has lost the start of its path.
            what = f"{ours}, given as '{theirs}'"
            mapping[ours] = table.require(what, theirs, theirs.rpartition(".")[2])
    used = _renamed(layout, table, mapping, ignore).find(table).values() if layout.using else ()
    for column, section in layout.using.items():
        if not column or table.find(column) in used:
            layout = _extend(layout, section)
    return _renamed(layout, table, mapping, ignore)


def _renamed(
    layout: Layout, table: InputTable, mapping: dict[str, str], ignore: Iterable[str]
) -> Layout:
    unnamed = [ours for ours in ("peak_flux", *mapping) if not mapping.get(ours)]
    usual = {ours: table.find(*layout.columns.get(ours, ())) for ours in unnamed}
    given: dict[str, list[Alias]] = {k: [theirs] if theirs else [] for k, theirs in mapping.items()}
    for ours, rivals in ("mag", ("flux", "peak_flux")), ("flux", ("mag",)):
        if theirs := mapping.get(ours):
            error = "peak_flux_err" if theirs == usual.get("peak_flux") else f"{ours}_err"
            errors = [*(form.format(theirs) for form in _ERRORS), *layout.columns.get(error, ())]
            given = {f"{ours}_err": errors} | {rival: [] for rival in rivals} | given
            bands = [b for b in layout.each_band if theirs.lower().startswith(b.lower())]
            layout = replace(layout, each_band=bands)
    holds = layout.holds
    if holds == "detections" and mapping.get("source_id"):
        holds = "measurements"
    ignored = {usual.get(ours) for ours in mapping if not mapping[ours]}
    ignored |= set(map(table.find, ignore))
    # A column that the user has given one meaning can't also have its usual one.
    taken = (ignored | set(mapping.values())) - {None}
    columns = {
        ours: [alias for alias in aliases if not taken or table.find(alias) not in taken]
        for ours, aliases in layout.columns.items()
    }
    quality = {
        n: rule for n, rule in layout.quality.items() if table.find(n) not in ignored - {None}
    }
    if "flagged" in mapping:
        quality = {n: rule for n, rule in quality.items() if table.find(n) == mapping["flagged"]}
    ignored |= {table.find(name) for name in [*layout.others.split(), *layout.quality]}
    return replace(
        layout,
        holds=holds,
        columns=columns | given,
        quality=quality,
        needs=[ours for ours in layout.needs if ours not in mapping],
        ignored=frozenset(filter(None, ignored)),
    )


def _extend(base: Layout, section: dict[str, Any]) -> Layout:
    given = {key: value for key, value in section.items() if key != "base"}
    given["columns"] = {ours: _aliases(names) for ours, names in given.get("columns", {}).items()}
    given |= {"signature": _aliases(given["signature"])} if "signature" in given else {}
    tables = ("columns", "units", "quality", "using")
    return replace(base, **given | {n: getattr(base, n) | given.get(n, {}) for n in tables})


def _aliases(named: str | list[str]) -> list[Alias]:
    names = filter(None, [named] if isinstance(named, str) else named)
    return [re.compile(name[1:-1]) if name[0] == name[-1] == "/" else name for name in names]


def _own_layout(path: Path) -> Layout:
    section = read_toml(path)
    keys = ["base", *(f.name for f in fields(Layout) if f.name not in ("name", "band", "ignored"))]
    try:
        for key in section.keys() - keys:
            raise unknown("key", key, keys)
        if (base := section.get("base", "generic")) not in known_layouts():
            raise unknown("layout", base, known_layouts())
        # The file's own keys hold whichever columns are in use.
        start = replace(known_layouts()[base], name=path.stem, signature=None)
        layout = _extend(_extend(start, section), {"using": {"": section}})
        _check_columns(layout.columns)
        Reading(flux_unit=layout.flux_unit, threshold=layout.threshold)
        if layout.policy not in (None, *get_args(Policy)):
            raise unknown("policy", str(layout.policy), get_args(Policy))
        if "source_id" not in re.compile(layout.file_name).groupindex:
            raise InputError("file_name needs a group (?P<source_id>...).")
    except (ValueError, TypeError, AttributeError, re.error) as error:
        raise InputError(f"{path} is not a valid layout: {error}") from error
    return layout


def _check_columns(names: dict[str, Any]) -> None:
    ours = {name: None for layout in known_layouts().values() for name in layout.columns}
    for name in names.keys() - ours:
        raise unknown("kind of column", name, ours)
