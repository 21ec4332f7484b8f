"""Finding families by name, the user's own among them."""

import importlib.util
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path

from simgen.core.errors import InputError, unknown
from simgen.runtime.inputs import note_inputs
from simgen.runtime.output import PathLike
from simgen.sources import general  # noqa: F401 (it adds to PHYSICAL)
from simgen.sources.families import OTHERS, VARIABLE, Family, supplied_to
from simgen.sources.physical import PHYSICAL
from simgen.sources.tabulated import tabulated

_RESERVED = {"source_id", "truth_id", "group", "family", "peak", "quiescent", "field", "ra", "dec"}
_ALIASES = {"single_flare": "flare", "drw": "random_walk", "damped_random_walk": "random_walk"}


def known_families(own: Iterable[Family] = ()) -> dict[str, Family]:
    """Give the built-in families and the user's `own`, by name."""
    known = VARIABLE | OTHERS | {family.__name__: family for family in own}
    return known | {name: family for name, family in PHYSICAL.items() if name not in known}


def is_physical(family: Family) -> bool:
    """Say whether a family has time scales of its own, which no survey should stretch."""
    return hasattr(family, "pace")


def plain_spelling(name: str) -> str:
    """Give a name in lower case, with underscores for its spaces and hyphens."""
    return "_".join(name.lower().replace("-", " ").split())


def family_name(name: str, families: Mapping[str, Family]) -> str:
    """Resolve a name as it was typed: in any letter case, with spaces or hyphens."""
    spellings = _ALIASES | {known.lower(): known for known in families}
    key = plain_spelling(name)
    if key not in spellings:
        raise InputError(f"{unknown('family', name, families)} Give your own in `families`.")
    return spellings[key]


def choose_families(types: Iterable[str], families: Mapping[str, Family]) -> list[str]:
    """Resolve a list of names, in which 'all' means the paper's eight and the user's own."""
    chosen: list[str] = []
    for name in types:
        if name.strip().lower() == "all":
            chosen += [
                n for n, f in families.items() if n not in OTHERS and f is not PHYSICAL.get(n)
            ]
        else:
            chosen.append(family_name(name, families))
    if not chosen:
        raise InputError("`types` is empty; name a family, or 'all'.")
    return list(dict.fromkeys(chosen))


def parameters_of(family: Family) -> dict[str, float]:
    """Read a family's parameters and their defaults from its signature."""
    _, *parameters = inspect.signature(family).parameters.values()
    supplied = supplied_to(family)
    parameters = [parameter for parameter in parameters if parameter.name not in supplied]
    for parameter in parameters:
        if not isinstance(parameter.default, int | float) or parameter.name in _RESERVED:
            raise InputError(
                f"family '{family.__name__}': parameter '{parameter.name}' needs a number as its "
                f"default, and a name other than {', '.join(sorted(_RESERVED))}."
            )
    return {parameter.name: float(parameter.default) for parameter in parameters}


def parameter_names(families: Iterable[Family]) -> list[str]:
    """List the parameters that any of these families takes, each once."""
    return list(dict.fromkeys(name for family in families for name in parameters_of(family)))


def load_plugin(path: PathLike | None) -> list[Family]:
    """Run a Python file, and give its public functions as families; or read a tabulated one."""
    if path is None:
        return []
    if Path(path).suffix.lower() != ".py" and Path(path).is_file():
        return [tabulated(path)]
    spec = importlib.util.spec_from_file_location("simgen_plugin", path)
    if spec is None or spec.loader is None or not Path(path).is_file():
        raise InputError(f"{path}: no such Python file.")
    note_inputs(path)
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} failed to run: {type(error).__name__}: {error}") from error
    functions = inspect.getmembers(module, inspect.isfunction)
    own: list[Family] = [
        f for name, f in functions if f.__module__ == spec.name and not name.startswith("_")
    ]
    if not own:
        raise InputError(f"{path} defines no family; write one as `def name(t, t0=5.0): ...`.")
    return own
