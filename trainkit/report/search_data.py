"""What the script of a search's page is given: its table, its maps and its light curves."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from simgen import table
from simgen.core.lightcurves import BLIND, LightCurves, offsets_of
from simgen.core.medians import medians
from simgen.io.tables.reading import read_table
from simgen.pipeline.association import unit_vectors
from simgen.style import thinned
from simgen.table import Array, Table
from trainkit.searching.found import Found
from trainkit.searching.settings import KINDS

MOST_POINTS = 1_500_000
"""The most points of candidates' curves on a page. Neighbours and gains may add a fifth."""

MOST_ON_MAPS = 20_000
LISTED = ("candidate", "suspect")

_NAMING = ("source_id", "field", "catalogue")
# templates/curves.js reads this. Fifteen bytes are twenty characters of base 64, so the page
# can cut out one curve without decoding the others.
_POINT = np.dtype(
    [("days", "<f4"), ("values", "<i2", 4), ("kind", "u1"), ("rejected", "u1"), ("band", "u1")]
)
_VALUES = ("flux", "corrected", "flux_err", "corrected_err")
_STEPS, _BLANK = 1000, -(2**15)
_NEAREST, _CONSIDERED = 2, 24
_STEADY_ETA = 2


class _Curves:
    """Curves in 15 bytes a point: a value is stored as 1000 arcsinh((flux - median) / error)."""

    def __init__(self) -> None:
        self.points = 0
        self.bands: dict[str, int] = {}
        self.packed: list[bytes] = []

    def add(self, rows: Table, offsets: Array) -> list[tuple[float, ...]]:
        """Pack curves; give each one's first point and length, and first time, level and scale."""
        counts = np.diff(offsets)
        level = _typical(rows["flux"], offsets, 0.0)
        scale = _typical(rows["flux_err"], offsets, 1.0)
        start = np.minimum.reduceat(rows["mjd"], offsets[:-1])
        values = np.column_stack([rows[name] for name in _VALUES])
        values[:, :2] -= level.repeat(counts)[:, np.newaxis]
        values /= scale.repeat(counts)[:, np.newaxis]
        steps = np.rint(_STEPS * np.arcsinh(values)).clip(_BLANK + 1, -_BLANK - 1)
        points = np.zeros(len(values), _POINT)
        points["days"] = rows["mjd"] - start.repeat(counts)
        points["values"] = np.where(np.isnan(steps), _BLANK, steps)
        points["kind"], points["rejected"] = rows.get("kind", BLIND), rows["rejected"]
        if "band" in rows:
            names, codes = table.factorise(rows["band"])
            numbers = [self.bands.setdefault(str(name), len(self.bands)) for name in names]
            points["band"] = np.array(numbers)[codes].clip(max=255)
        self.packed.append(points.tobytes())
        places = self.points + offsets[:-1], counts, start, level, scale
        self.points += len(points)
        return list(zip(*(column.tolist() for column in places), strict=True))

    def add_gains(self, images: Table) -> tuple[float, ...]:
        """Pack the gains of a field's images as one more curve."""
        values = dict(zip(_VALUES, 2 * [images["gain"]] + 2 * [images["gain_err"]], strict=True))
        return self.add(images | values, np.array([0, table.length(images)]))[0]


def page_data(found: Found, classes: Table) -> tuple[dict[str, Any], str]:
    """Give the page's JSON, and the points of its curves in base 64.

    Candidates with no verdict get the room for curves first, in order of rank.
    """
    ranked, curves = found.ranked, _Curves()
    chosen = np.isin(ranked["status"], LISTED)
    rows, verdicts = np.flatnonzero(chosen), ranked.get("vetted", np.full(len(chosen), ""))
    carried = np.flatnonzero(~chosen & (verdicts != ""))
    naming, named = [name for name in _NAMING if name in ranked], _given_classes(found)
    classes = {"class_period" if name == "period" else name: c for name, c in classes.items()}
    changes = {n: c for n, c in (found.changes or {}).items() if n in (*naming, "change", "reason")}
    keys: dict[int, str] = {}
    for own, some in found.curves(rows):
        keys.update(zip(own.tolist(), _fingerprints(some), strict=True))
    wanted = rows[np.argsort(verdicts[rows] != "", kind="stable")]
    drawn = wanted[offsets_of(ranked["length"][wanted])[:-1] < MOST_POINTS]
    fields = ranked.get("field", ranked["patch"])[drawn].astype(str).tolist()
    epochs = found.epochs.epochs if found.epochs else {}
    images = table.rows_by(epochs["field"].astype(str)) if epochs else {}
    near, known = np.column_stack(_neighbours(ranked, drawn)).tolist(), {-1, *drawn.tolist()}
    beside, gain_of, gains, room = {}, {}, {}, 1.2 * MOST_POINTS - ranked["length"][drawn].sum()
    for row, field, others in zip(drawn.tolist(), fields, near, strict=True):
        if room <= curves.points:
            break
        beside[row] = others
        room -= ranked["length"][[*{*others} - known]].sum()
        known.update(others)
        if field in images and field not in gains:
            gains[field] = curves.add_gains(table.take(epochs, images[field]))
        gain_of[row] = gains.get(field)
    packed: dict[int, tuple[float, ...]] = {}
    for own, some in found.curves(np.array(sorted(known - {-1}), int)):
        packed.update(zip(own.tolist(), curves.add(_flat(some), some.offsets), strict=True))
    rest = np.flatnonzero(~chosen)
    shown = rest[thinned(len(rest), MOST_ON_MAPS)]
    others = np.setdiff1d(np.array(list(packed), int), rows)
    data = {
        "candidates": _columns(ranked, rows, [*found.candidates])
        | _joined(ranked, rows, changes)
        | _joined(ranked, rows, classes)
        | _joined(ranked, rows, named)
        | {"key": [keys[row] for row in rows.tolist()]}
        | {n: [*map(of.get, rows)] for n, of in {"beside": beside, "gain": gain_of}.items()},
        "neighbours": _columns(ranked, others, ["source_id", "field", "rank", "ra", "dec"]),
        "background": _columns(ranked, shown, ["field", "ra", "dec", "eta", "v"]),
        "carried": _columns(ranked, carried, [*naming, "vetted"]) | _joined(ranked, carried, named),
        "curves": {row + 1: place for row, place in packed.items()},
        "naming": naming,
        "bands": list(curves.bands),
        "kinds": [*dict.fromkeys([*KINDS, *ranked["kind"][rows].tolist()])],
        "classes": [name.removeprefix("p_") for name in classes if name.startswith("p_")],
        "flag_reasons": found.flag_reasons,
        "cleaned": found.settings.clean,
        "magnitudes": all(one.raw.meta.get("flux_unit") == "mag" for one in found.batches),
        "without_curve": sum(row not in packed for row in rows.tolist()),
        "without_neighbours": len(rows) - len(beside),
    }
    return data, base64.b64encode(b"".join(curves.packed)).decode()


def _neighbours(ranked: Table, rows: Array) -> tuple[Array, Array]:
    """Find, in the field of each of `rows`, its two nearest sources and a steady one like it.

    The steady one is, of those nearby that are as well sampled and have eta < 2, the closest in
    signal to noise. Where there is none, its row is -1. With no positions, none is the nearest.
    """
    snr = np.log(np.fmax(ranked["median_snr"], 1).clip(max=1e9))
    blank = np.full(len(snr), np.nan)
    where = unit_vectors(ranked.get("ra", blank), ranked.get("dec", blank))
    placed = np.isfinite(where[:, 0])
    field = table.group_keys(*(ranked[n] for n in ("input", "field") if n in ranked), placed)
    # A further axis keeps the fields apart; another stands in for a missing position.
    apart = 10 * np.unique(field, return_inverse=True)[1]
    points = np.column_stack([np.nan_to_num(where), ~placed * snr / 20, apart])
    near = KDTree(points).query(points[rows], _CONSIDERED, distance_upper_bound=5)[1]
    measured = np.append(ranked["points"] > 0, False)[near]
    near = np.where(measured & (near != rows[:, None]), near, -1)
    near = np.take_along_axis(near, np.argsort(near < 0, axis=1, kind="stable"), axis=1)
    alike = (near >= 0) & (ranked["status"][near] == "not_selected")
    alike &= ranked["eta"][near] < _STEADY_ETA
    alike &= ranked["group"][near] != ranked["group"][rows, None]
    sparse = ranked["points"][near] < 0.8 * ranked["points"][rows, None]
    mismatch = np.abs(snr[near] - np.maximum(snr[rows, None], np.log(5))) + 100 * sparse
    best = np.where(alike, mismatch, np.inf).argmin(axis=1)
    steady = np.where(alike.any(axis=1), near[np.arange(len(rows)), best], -1)
    return np.where(placed[rows, None], near[:, :_NEAREST], -1), steady


def _given_classes(found: Found) -> Table:
    """Read the class names in the search's file of verdicts, so that a download keeps them."""
    if not (path := Path(found.provenance["labels"] or "")).is_file():
        return {}
    if not {"source_id", "label", "class"} <= {*(given := read_table(path)).names}:
        return {}
    names = {name: given.text(name) for name in _NAMING if name in given.names}
    return names | {"your_class": given.text("class")}


def _joined(ranked: Table, rows: Array, other: Table) -> dict[str, list[Any]]:
    """Give what another table has for these sources, with blanks for those that it lacks."""
    if not other:
        return {}
    naming = [name for name in _NAMING if name in ranked and name in other]
    theirs = table.group_keys(*(other[name].astype(str) for name in naming))
    ours = table.group_keys(*(ranked[name][rows].astype(str) for name in naming))
    padded = {n: np.append(c, np.nan if c.dtype.kind == "f" else "") for n, c in other.items()}
    return _columns(padded, table.rows_with(theirs, ours), [n for n in other if n not in naming])


def _flat(curves: LightCurves) -> Table:
    epochs = {name: c for name, c in curves.epochs.items() if name in ("mjd", "band")}
    return table.take(epochs, curves.measurements["epoch"]) | curves.measurements


def _fingerprints(curves: LightCurves) -> list[str]:
    """Hash each source's ID, field and first detection: a key that an update doesn't change."""
    rows, sources = _flat(curves), curves.sources
    later = rows.get("kind", 0 * rows["epoch"]) != BLIND
    first = np.lexsort((rows["mjd"], later, curves.owner))[curves.offsets[:-1]]
    fields = sources.get("field", np.full(len(curves), ""))
    named = zip(sources["source_id"], fields, rows["mjd"][first], rows["flux"][first], strict=True)
    texts = ("{}|{}|{:.4f}|{:.5e}".format(*one) for one in named)
    return [hashlib.blake2b(text.encode(), digest_size=8).hexdigest() for text in texts]


def _typical(values: Array, offsets: Array, otherwise: float) -> Array:
    usable = np.where(np.isfinite(values) & (values != 0), values, np.nan)
    return np.nan_to_num(medians(usable, offsets), nan=otherwise)


def _columns(ranked: Table, rows: Array, names: list[str]) -> dict[str, list[Any]]:
    """Give IDs as text, which a browser doesn't round, and numbers to ten digits."""
    return {
        name: ranked[name][rows].astype(str).tolist()
        if name in _NAMING or ranked[name].dtype.kind not in "fiu"
        else [float(f"{v:.10g}") if abs(v) < np.inf else None for v in ranked[name][rows].tolist()]
        for name in names
        if name in ranked
    }
