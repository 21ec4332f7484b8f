"""Points and Gaussians in the makesourcedb text format, which DP3 and wsclean use."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.results import plain
from simgen.io.formats import header
from simgen.radio.skymodels import columns
from simgen.runtime.inputs import note_inputs
from simgen.runtime.output import PathLike
from simgen.table import Table

# The fields that hold a plain number or flag, and their columns in a sky model.
_FIELDS = {
    **{"Q": "q", "U": "u", "V": "v", "LogarithmicSI": "logarithmic"},
    **{"MajorAxis": "major", "MinorAxis": "minor", "Orientation": "pa"},
    "OrientationIsAbsolute": "orientation_is_absolute",
    "RotationMeasure": "rotation_measure",
    "PolarizedFraction": "polarized_fraction",
    "PolarizationAngle": "polarization_angle",
}
_KNOWN = re.compile(
    r"name|type|patch|ra|dec|i|referencefrequency|spectralindex(degree|\d*)|dummy\d*|"
    r"category|epoch|comments?|notes?|remarks?|" + "|".join(_FIELDS).lower()
)
# The SKA's sky models have the same layout, under other names.
_SKA_FIELDS = {
    **{"componentid": "name", "sourceid": "patch", "ipoljy": "i", "padeg": "orientation"},
    **{"aarcsec": "majoraxis", "barcsec": "minoraxis", "reffreqhz": "referencefrequency"},
    **{"specidx": "spectralindex", "logspecidx": "logarithmicsi"},
}

_FORMAT = re.compile(r"#?\s*format\s*=\s*\(?(.*?)\)?$|#?\s*\((.*)\)\s*=\s*format$", re.IGNORECASE)
_CELL = r"""(?:\[[^\]]*\]|'[^']*'|"[^"]*"|[^{}])"""
_COMMA_CELLS = re.compile(r"(?:^|,)(" + _CELL.format(",") + "*)")
_SPACE_CELLS = re.compile("(" + _CELL.format(r"\s") + "+)")
_SEXAGESIMAL = re.compile(r"([-+]?)(\d+)([:h.d])(\d+)[:m.](\d+(?:\.\d*)?(?:e-\d+)?)s?")


def is_makesourcedb(path: PathLike) -> bool:
    """Say whether a file has a FORMAT line near its top."""
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        return any(_FORMAT.match(line.strip()) for line in file.read(2**16).splitlines())


def write_text(sky: Table, path: Path, meta: dict[str, Any]) -> None:
    """Write a sky model, with its provenance in a comment."""
    if "family" in sky:
        raise InputError("makesourcedb text can't hold sources that vary; write a table, as .csv.")
    extended = (columns.column(sky, "major") > 0) | (columns.column(sky, "minor") > 0)
    shape = ("major", "minor", "pa", "orientation_is_absolute") if extended.any() else ()
    more = {field: name for field, name in _FIELDS.items() if name in (*sky, *shape)}
    fields = ["Name, Type, Ra, Dec, I, SpectralIndex, ReferenceFrequency", *more]
    values = [sky["flux"], np.transpose(columns.spectral_terms(sky)), sky["frequency"]]
    values += [columns.column(sky, name) for name in more.values()]
    with path.open("w", encoding="utf-8") as file:
        file.write(f"FORMAT = {', '.join(fields)}\n")
        file.write(f"# {json.dumps(plain(meta) | header('sky'))}\n")
        rows = (one.tolist() for one in (sky["name"], extended, sky["ra"], sky["dec"], *values))
        for name, gaussian, ra, dec, *rest in zip(*rows, strict=True):
            label, kind = re.sub(r"[^\w+.-]", "_", str(name)), "GAUSSIAN" if gaussian else "POINT"
            hours, degrees = _sexagesimal(ra % 360 / 15, ":"), _sexagesimal(abs(dec), ".")
            place = f"{hours}, {'-+'[dec >= 0]}{degrees}"
            file.write(f"{label}, {kind}, {place}, {', '.join(map(repr, rest)).lower()}\n")


def _sexagesimal(value: float, mark: str) -> str:
    minutes, ticks = divmod(round(value * 36e9), 60 * 10**7)
    return f"{minutes // 60:02}{mark}{minutes % 60:02}{mark}{ticks / 1e7:010.7f}"


def read_text(path: PathLike) -> Table:
    """Read a sky model. Patches are passed over, and what can't be simulated is refused."""
    sources = []
    for number, cells in _rows(path):
        try:
            sources.append(_source(cells))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}.") from error
    names = dict.fromkeys(name for source in sources for name in source)
    sky = {name: np.array([source.get(name, 0.0) for source in sources]) for name in names}
    return columns.checked(sky, path)


def _rows(path: PathLike) -> Iterator[tuple[int, dict[str, str]]]:
    defaults: dict[str, str] = {}
    splitter = _COMMA_CELLS
    note_inputs(path)
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not defaults and (found := _FORMAT.match(line)):
            spec = re.sub(r"\s*=\s*", "=", found[1] or found[2] or "")
            splitter = _COMMA_CELLS if "," in spec else _SPACE_CELLS
            fields = (field.partition("=") for field in splitter.findall(spec))
            defaults = {re.sub(r"[\W_]", "", k.lower()): v.strip("'\" ") for k, _, v in fields}
            defaults = {_SKA_FIELDS.get(key, key): value for key, value in defaults.items()}
            for name in {"name", "ra", "dec", "i"} - {key.removesuffix("deg") for key in defaults}:
                raise InputError(f"{path}, line {number}: the format lacks the field '{name}'.")
        elif defaults and line.strip(", ") and not line.startswith("#"):
            values = [value.strip().strip("'\" ") for value in splitter.findall(line)]
            if any(values[len(defaults) :]):
                raise InputError(f"{path}, line {number} has more values than the format names.")
            cells = defaults | {k: v for k, v in zip(defaults, values, strict=False) if v}
            if cells["name"] or not cells.get("patch"):
                yield number, cells


def _source(cells: dict[str, str]) -> dict[str, Any]:
    cells |= {key: f"{cells.pop(key + 'deg')}deg" for key in ("ra", "dec") if key not in cells}
    for key, text in cells.items():
        if text.strip("0.[] ") and not _KNOWN.fullmatch(key):
            raise ValueError(f"the field '{key}' can't be simulated; remove it")
    kind = cells.get("type", "").lower() or "gaussian"  # One of no size is a point.
    if kind not in ("point", "gaussian"):
        raise ValueError(f"only POINT and GAUSSIAN sources can be simulated, not {cells['type']}")
    source: dict[str, Any] = {"name": cells["name"], "flux": _number(cells["i"], "I")}
    source |= {"ra": _angle(cells["ra"], "Ra"), "dec": _angle(cells["dec"], "Dec")}
    for field, name in _FIELDS.items():
        text = cells.get(field.lower(), "")
        if isinstance(columns.OPTIONAL[name], bool):
            source[name] = _flag(text, field) if text else name == "logarithmic"
        else:
            source[name] = _number(text, field) if text else 0.0
    if kind == "point":
        source["major"] = source["minor"] = 0.0
    terms = _terms(cells)
    frequency = cells.get("referencefrequency", "")
    source["frequency"] = (
        _number(frequency, "ReferenceFrequency") if frequency or any(terms) else 1.0
    )
    return source | {columns.term_name(order): term for order, term in enumerate(terms, 1)}


def _terms(cells: dict[str, str]) -> list[float]:
    """Read a list of spectral terms, or the older fields SpectralIndex:0, :1 and so on."""
    listed = re.findall(r"[^\[\],\s]+", cells.get("spectralindex", ""))
    if not listed:
        while (key := f"spectralindex{len(listed)}") in cells:
            listed.append(cells[key] or "0")
        if degree := cells.get("spectralindexdegree"):
            listed = listed[: round(_number(degree, "SpectralIndexDegree")) + 1]
    return [_number(term, "SpectralIndex") for term in listed] or [0.0]


def _flag(text: str, field: str) -> bool:
    if text.lower() not in ("true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"):
        raise ValueError(f"{field} must be true or false, not '{text}'")
    return text[0].lower() in "ty1"


def _number(text: str, field: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{field} must be a number, not '{text}'") from None


def _angle(text: str, field: str) -> float:
    """Give degrees. As in casacore, colons mean hours and dots mean degrees."""
    if text.endswith(("deg", "rad")):
        value = _number(text[:-3], field)
        return value if text.endswith("deg") else math.degrees(value)
    parts = _SEXAGESIMAL.fullmatch(text)
    hours = parts is not None and parts[3] in ":h"
    if parts is None or (hours and field == "Dec") or max(int(parts[4]), float(parts[5])) > 60:
        example = "09:00:00.0 or 135deg" if field == "Ra" else "+52.00.00.0 (with dots) or 52deg"
        raise ValueError(f"write {field} as in {example}, not '{text}'")
    size = int(parts[2]) + int(parts[4]) / 60 + float(parts[5]) / 3600
    return size * (15 if hours else 1) * (-1 if parts[1] == "-" else 1)
