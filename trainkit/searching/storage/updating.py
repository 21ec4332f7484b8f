"""An update: new rows joined to those of a stored search, and the changes that come of them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.lightcurves import LightCurves
from simgen.io.parts.pieces import Pieces
from simgen.io.parts.scratch import Scratch
from simgen.pipeline import joining
from simgen.table import Table
from trainkit.searching.batches import as_one
from trainkit.searching.found import OUTDATED, Found, Update, rows_in

_UNUSED = {"ra", "dec", "peak_flux_err"}
_CLEAR, _LARGE = 5.0, 3.0  # In sigma, and as a factor in flux.
_NOTABLE = 3.0
_SHOWN = ("kind", "q_value", "rank", "vetted", "ra", "dec")


def grow(
    earlier: Found, folder: str, read: dict[str, Pieces], scratch: Scratch
) -> tuple[dict[str, Pieces], Update]:
    """Join each of the catalogues that were `read` to the stored one that it continues.

    The `Update` counts what was added to the search in `folder`; its changes are yet to be found.
    """
    names, stored = earlier.names, earlier.pieces(scratch)
    surveys = [[pieces] for pieces in stored]
    sketches = [joining.sketch(pieces.parts) for pieces in stored] if read else []
    for name, pieces in read.items():
        home, new = joining.home_of(joining.sketch(pieces.parts), sketches)
        if home is None:
            if len(stored) == 1:
                joining.require_other_sky(new, sketches[0], name)
            surveys.append([scratch.changed(pieces, _as_added)])
            sketches.append(new)
            names.append(f"{name} ({len(surveys)})" if name in names else name)
            continue
        if joining.is_renumbered(new, sketches[home]):
            raise joining.other_ids(name)
        surveys[home].append(scratch.changed(pieces, partial(_as_added, like=sketches[home])))
        if "match_radius" in new.meta:  # The next one must be matched with this one's too.
            surveys[home] = [scratch.joined(surveys[home], _join)]
            sketches[home] = joining.sketch(surveys[home][0].parts)
    joined = [scratch.joined(parts, _join) if parts[1:] else parts[0] for parts in surveys]
    lost = {
        name
        for old, new in zip(stored, joined, strict=False)
        for name in _columns(old) - _columns(new) - _UNUSED
    }
    lack = f"The new rows lack {', '.join(sorted(lost))}, so the earlier ones' are no longer used."
    warnings = [lack] * bool(lost) + [OUTDATED] * (earlier.searcher is None)
    before, given, after = (sum(p.measurements for p in c) for c in (stored, read.values(), joined))
    sources = sum(map(len, joined)) - sum(map(len, stored))
    update = Update(folder, after - before, before + given - after, sources, {}, warnings)
    return dict(zip(names, joined, strict=True)), update


def _as_added(curves: LightCurves, like: LightCurves | None = None) -> LightCurves:
    named = curves if like is None else joining.named_like(curves, like)
    added = np.ones(curves.offsets[-1], bool)
    return replace(named, measurements=curves.measurements | {"added": added})


def _join(parts: list[LightCurves]) -> LightCurves:
    stored, *new = parts
    unmarked = {"added": np.zeros(stored.offsets[-1], bool)}
    return as_one([replace(stored, measurements=unmarked | stored.measurements), *new])


def _columns(pieces: Pieces) -> set[str]:
    return {*pieces.like.measurements, *pieces.like.epochs}


def with_changes(update: Update, found: Found, earlier: Table) -> Update:
    """Compare a search with what the one that it updates had `recorded`."""
    now, rows = found.ranked, rows_in(earlier, found.ranked)
    blanks: dict[str, Any] = {"status": "", "kind": "", "q_value": np.nan}
    then = {n: np.append(earlier[n], v)[rows] for n, v in blanks.items()}
    news = _departures(found)
    is_one, was_one = now["status"] == "candidate", then["status"] == "candidate"
    clear, large = np.abs(news["new_sigma"]) >= _CLEAR, news.pop("large")
    gone = (now["kind"] == "gone") & (then["kind"] != "gone")
    changed = is_one & (clear | large | gone) | clear & large
    change = np.select(
        [is_one & ~was_one, was_one & ~is_one, changed],
        ["became_candidate", "ceased_to_be", "changed"],
        "",
    )
    listed: Table = {n: now[n] for n in ("source_id", "field", "catalogue") if n in now}
    listed |= {"change": change, "reason": change, "status": now["status"]}
    listed |= {n: now[n] for n in _SHOWN if n in now} | news
    listed |= {f"earlier_{n}": then[n] for n in ("kind", "q_value")}
    listed = table.take(listed, change != "")
    described = pd.DataFrame(listed | {"is_new": rows[change != ""] < 0}).to_dict("records")
    listed["reason"] = np.array([_reason(source) for source in described], str)
    # What the new epochs show comes first; a source that merely crossed the line, last.
    order = np.argsort(~(changed | (rows < 0))[change != ""], kind="stable")
    warnings = [*update.warnings]
    if 2 * (tested := news["new_points"].sum()) < update.rows_added:
        warnings.append(
            f"Only {tested:,} of the {update.rows_added:,} new rows were tested; the others are "
            "limits, or lie in rejected epochs. The report says why an epoch was rejected; check "
            "the unit of flux."
        )
    return replace(update, changes=table.take(listed, order), warnings=warnings)


def _departures(found: Found) -> Table:
    """For each ranked source, find the new point that is furthest from its band's earlier ones.

    `new_sigma` is in units of their scatter and its error together, and `new_ratio` is over their
    median. A `large` one is beyond all of them, and a large factor from that median.
    """
    size = table.length(found.ranked)
    news = {name: np.full(size, np.nan) for name in ("new_mjd", "new_ratio", "new_sigma")}
    news = {"new_points": np.zeros(size, int), "large": np.zeros(size, bool)} | news
    for rows, curves in found.curves(np.arange(size)):
        measured, offsets = curves.measurements, curves.by_band()[1]
        if (new := measured.get("added")) is None:
            continue
        flux, run = measured["corrected"], np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        before = pd.Series(flux[~new]).groupby(run[~new]).agg(["median", "std", "min", "max"])
        new = new & np.isfinite(flux)
        level, scatter, low, high = before.reindex(run[new]).to_numpy().T
        source, flux, error = rows[curves.owner[new]], flux[new], measured["corrected_err"][new]
        ratio = flux / np.where(level > 0, level, np.nan)
        far = (flux > np.maximum(high, _LARGE * level)) | (flux < np.minimum(low, level / _LARGE))
        points = {
            "new_mjd": curves.epochs["mjd"][measured["epoch"][new]],
            "new_ratio": ratio,
            "new_sigma": (flux - level) / np.hypot(np.nan_to_num(scatter), error),
            "large": far & (np.abs(flux - level) >= _CLEAR * error),
        }
        order = np.argsort(np.nan_to_num(np.abs(points["new_sigma"])), kind="stable")
        for name, values in points.items():
            news[name][source[order]] = values[order]  # The last for each source stays.
        news["new_points"] += np.bincount(source, minlength=size)
    return news


def _reason(one: dict[str, Any]) -> str:
    if one["is_new"]:
        return f"first seen in the new rows; q is {one['q_value']:.2g}"
    if one["kind"] == "gone" != one["earlier_kind"] and one["status"] == "candidate":
        cause = "it has vanished"
    elif abs(one["new_sigma"]) >= _NOTABLE or one["change"] == "changed":
        size = "brighter" if one["new_sigma"] > 0 else "fainter"
        size = f"{one['new_ratio']:.3g} times its earlier flux" if one["new_ratio"] > 0 else size
        cause = f"{size} at MJD {one['new_mjd']:.2f} ({one['new_sigma']:+.1f} sigma)"
    elif one["new_points"]:
        cause = "no new point stands out, but the evidence is weighed again"
    else:
        cause = "it has no new point, but the survey is calibrated again"
    before, after = (
        "none" if np.isnan(q) else f"{q:.2g}" for q in (one["earlier_q_value"], one["q_value"])
    )
    return f"{cause}; q went from {before} to {after}"
