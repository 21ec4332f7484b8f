"""Mixes of families, and the distributions from which their parameters are drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError, unknown
from simgen.core.photometry import flux_of, named_filter
from simgen.core.seeds import power_law
from simgen.core.settings import Component, Mix
from simgen.core.table_arguments import located
from simgen.io.recipe import find_recipe, read_toml, validate
from simgen.sources.families import Family, modulates
from simgen.sources.registry import choose_families, family_name, is_physical, parameters_of
from simgen.sources.survey import YEAR
from simgen.sources.tabulated import tabulated
from simgen.table import UNITS, Array, Table

FLUXES = ("peak", "quiescent", "amplitude")
_OF_ANY_FAMILY = (*FLUXES, "peak_mag", "quiescent_mag", "spectral_index")


def draw(distribution: float | Mapping[str, Any], rng: np.random.Generator, size: int) -> Array:
    """Draw from a distribution as `Component` writes it. Its ends may be arrays of that size."""
    if not isinstance(distribution, Mapping):
        return np.full(size, float(distribution))
    ((kind, values),) = distribution.items()
    if kind == "choice":
        return rng.choice(np.array(values, float), size)
    if kind == "uniform":
        return rng.uniform(values[0], values[1], size)
    if kind == "normal":
        from scipy.stats import truncnorm

        mean, sigma, *ends = values
        low, high = (np.array(ends or [-np.inf, np.inf]) - mean) / sigma
        return truncnorm.ppf(rng.random(size), low, high, mean, sigma)
    low, high, slope = (*values, -1) if kind == "log_uniform" else values
    return power_law(rng, slope, low, high, size)


@dataclass(frozen=True)
class _File:
    mix: tuple[Component, ...]


def read_mix(mix: Mix, folder: Path = Path()) -> tuple[Component, ...]:
    """Give a mix's components, from its recipe if it names one, with their files in `folder`."""
    if isinstance(mix, str):
        path = find_recipe(folder / mix if (folder / mix).is_file() else mix)
        content = read_toml(path)
        if not (found := content.get("population", content).get("mix")):
            raise InputError(f"{path} has no [[mix]] or [[population.mix]] tables.")
        mix, folder = validate({"mix": found}, _File, path).mix, path.parent

    return tuple(located(part, folder.resolve()) for part in mix)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components that have been checked against their families, and are ready to draw from.

    Attributes
    ----------
    parts, names, rows
        For each component: its settings, its family's name and its table of draws.
    families
        All that are known, with the components' tabulated ones.
    stated
        Whether the user gave components, rather than the names of families alone.
    """

    parts: tuple[Component, ...]
    names: Array
    rows: list[Table]
    families: Mapping[str, Family]
    stated: bool

    @classmethod
    def of(cls, mix: Mix, types: Sequence[str], families: Mapping[str, Family]) -> "Mixture":
        """Resolve a `mix`, or if there is none, make one of `types` with nothing specified."""
        parts = read_mix(mix) or tuple(Component(family=n) for n in types)
        tables = [tabulated(part.table, part.family) for part in parts if part.table]
        families = {**families, **{family.__name__: family for family in tables}}
        names = [family_name(part.family, families) for part in parts]
        rows = [_checked(part, families[name]) for part, name in zip(parts, names, strict=True)]
        if len({part.sky_rate is None and part.sky_density is None for part in parts}) > 1:
            raise InputError("give `sky_rate` or `sky_density` for every component, or for none.")
        return cls(parts, np.array(names), rows, families, bool(mix))

    @classmethod
    def chosen(cls, settings: Any, families: Mapping[str, Family], *more: str) -> "Mixture":
        """Make the mixture of a settings object's `mix`, or else of its `types` and `more`."""
        return cls.of(settings.mix, [*choose_families(settings.types, families), *more], families)

    @property
    def labels(self) -> Array:
        """What each component is called."""
        return np.array([part.name or n for part, n in zip(self.parts, self.names, strict=True)])

    @property
    def modulating(self) -> Array:
        """Whether each component's family is a factor on a source's own flux."""
        return np.array([modulates(self.families[name]) for name in self.names])

    @property
    def on_sky(self) -> bool:
        """Whether the components have numbers on the sky, and not mere weights."""
        return (self.parts[0].sky_rate or self.parts[0].sky_density) is not None

    def numbers(self, span: float) -> Array:
        """Give the components' weights, or their numbers in a square degree over `span` days."""
        found = []
        for part in self.parts:
            times: Any = part.parameters.get("t0", {"uniform": (0, span)})
            events = part.sky_rate and part.sky_rate * np.ptp(times["uniform"]) / YEAR
            found.append(events or part.sky_density or part.weight)
        return np.array(found)

    def draw(self, code: Array, usual: Table, timed: bool, rng: np.random.Generator) -> Table:
        """Draw sources of the components numbered in `code`.

        Parameters
        ----------
        usual
            For each source: the `t0`, `phase` and `duration` (or period) that it takes unless
            its component says otherwise.
        timed
            Whether the user has set the range of durations. If not, physical families and the
            components of a mix keep their own default duration.

        Returns
        -------
        `family`, and all that any component draws or any of their families takes. What a source
        lacks is NaN, and so are the parameters that are left to their defaults.
        """
        taken = [parameters_of(self.families[name]) for name in self.names]
        usual = usual | {"period": usual["duration"]}
        scaled = [timed or not (self.stated or is_physical(self.families[n])) for n in self.names]
        columns = {"family": self.names[code]}
        for name in dict.fromkeys(name for names in taken for name in names):
            used = np.array([name in names for names in taken])
            used &= name not in ("duration", "period") or np.array(scaled)
            columns[name] = np.where(used[code], usual.get(name, np.nan), np.nan)
        if not self.stated:
            return columns
        for number, (part, rows) in enumerate(zip(self.parts, self.rows, strict=True)):
            size = int(np.sum(own := code == number))
            drawn = table.take(rows, rng.integers(max(table.length(rows), 1), size=size))
            drawn |= {name: draw(given, rng, size) for name, given in part.parameters.items()}
            drawn |= {n: flux_of(drawn[f"{n}_mag"]) for n in FLUXES if f"{n}_mag" in drawn}
            if reference := part.reference:
                hertz = named_filter(reference)[1] if isinstance(reference, str) else reference
                drawn["reference_frequency"] = np.full(size, hertz)
            for name, values in drawn.items():
                columns.setdefault(name, np.full(len(code), np.nan))[own] = values
        return columns | {"component": self.labels[code]}


def _checked(part: Component, family: Family) -> Table:
    """Refuse what a component's family can't use, and give its table of draws."""
    known, rows = [*parameters_of(family), *_OF_ANY_FAMILY], {}
    place = f"component '{part.name or part.family}'"
    if part.draws:
        from simgen.io.tables.reading import read_table

        given = read_table(part.draws)
        found = {name: column for name in known if (column := given.find(name))}
        rows = {name: given.numbers(column, UNITS.get(name, "")) for name, column in found.items()}
        for column in set(given.names) - {*found.values(), ""}:
            raise InputError(f"{given.path}: {unknown('parameter', column, known)}")
        if not len(given) or not np.isfinite(list(rows.values())).all():
            raise InputError(f"{given.path} needs rows of draws, with a number in every cell.")
    for name in part.parameters.keys() - set(known):
        raise InputError(f"{place}: {unknown('parameter', name, known)}")
    stated = [name.removesuffix("_mag") for name in (*part.parameters, *rows)]
    stated = [name for name in stated if name in FLUXES or name in known]
    fluxes = set(stated) & set(FLUXES)
    times: Any = part.parameters.get("t0", {"uniform": ()})
    evenly = "t0" in known and "t0" not in rows and isinstance(times, dict) and "uniform" in times
    faults = {
        "it gives a parameter twice": len(set(stated)) < len(stated),
        "give at most two of peak, quiescent and amplitude": len(fluxes) == 3,
        "its family scales the whole source, whose flux is `peak` or `peak_mag`": modulates(family)
        and bool(fluxes)
        and "peak" not in fluxes,
        "`sky_rate` is for events whose t0 is uniform; give `sky_density`": part.sky_rate
        and not evenly,
    }
    for fault in filter(faults.__getitem__, faults):
        raise InputError(f"{place}: {fault}.")
    return rows
