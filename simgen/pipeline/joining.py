"""Catalogues that hold parts of one survey, joined into one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import SAME_TIME, LightCurves, offsets_of
from simgen.core.medians import medians
from simgen.pipeline import association
from simgen.pipeline.merging import stacked
from simgen.table import Array, Table

_SAME_PLACE, _SAME_SOURCE = 30 / 3600, 5 / 3600
_SAME_FLUX = 0.15
_RESTAMPED = 0.6  # In days: rounding, mid-exposure, a time zone, or JD - 2400000 for MJD.
_SAME_BAND = 0.01


def sketch(parts: Iterable[LightCurves]) -> LightCurves:
    """Reduce the parts of a catalogue to what is needed to compare it with others.

    No measurement is left. Sources have their median `flux`, with its `noise`, and of each field
    and band only the first and last epochs in each part stay.
    """
    sources, epochs = [], []
    for part in parts:
        names = ("source_id", "field", "group", "ra", "dec")
        flux, error = (medians(part.measurements[n], part.offsets) for n in ("flux", "flux_err"))
        level = {"flux": flux, "noise": error / np.sqrt(np.maximum(part.counts, 1))}
        sources.append({n: part.sources[n].copy() for n in names if n in part.sources} | level)
        rows, ends = np.arange(table.length(part.epochs)), part.pointings()
        epochs.append(table.take(part.epochs, np.isin(rows, [ends, ends - 1])))
    offsets = np.zeros(sum(map(table.length, sources)) + 1, int)
    return replace(
        part, sources=stacked(sources), epochs=stacked(epochs), measurements={}, offsets=offsets
    )


def surveys_among(sketches: Iterable[LightCurves]) -> list[list[int]]:
    """Group catalogues whose IDs name the same sources, as lists of their indices.

    IDs are often reused, as when each field has a file of its own. So where two catalogues have IDs
    in common, those must be at the same places or, with no positions, of the same fluxes.
    """
    surveys: list[list[int]] = []
    known: list[tuple[tuple[str, ...], pd.DataFrame]] = []
    for number, curves in enumerate(sketches):
        ours = _identities(curves.sources)
        for place, (naming, theirs) in enumerate(known):
            if naming == _naming(curves) and _agree(ours, theirs):
                surveys[place].append(number)
                known[place] = naming, pd.concat([theirs, ours[~ours.index.isin(theirs.index)]])
                break
        else:
            surveys.append([number])
            known.append((_naming(curves), ours))
    return surveys


def join(catalogues: Sequence[LightCurves]) -> LightCurves:
    """Join catalogues in which a field and an ID name the same source.

    A measurement that several hold is kept once. What they say of a source or an image is taken
    from the first that has it. Columns that only some have are left out, but for the sources'
    positions.
    """
    if len({_naming(curves) for curves in catalogues}) > 1:
        raise InputError(
            "only some of the catalogues name their fields or bands; name them in all."
        )
    epochs, sources, measured = (
        table.in_common([getattr(curves, part) for curves in catalogues])
        for part in ("epochs", "sources", "measurements")
    )
    for name in ("ra", "dec") if any("ra" in curves.sources for curves in catalogues) else ():
        parts = [c.sources.get(name, np.full(len(c), np.nan)) for c in catalogues]
        sources[name] = np.concatenate(parts)
    moments = np.unique(epochs["mjd"])
    moment = np.cumsum(np.diff(moments, prepend=-np.inf) > SAME_TIME)
    names = [epochs[name] for name in _naming(catalogues[0])]
    images, image = _distinct(*names, moment[moments.searchsorted(epochs["mjd"])])
    firsts, source = _distinct(*(sources[n] for n in ("field", "source_id") if n in sources))
    before = offsets_of(np.array([table.length(curves.epochs) for curves in catalogues]))[:-1]
    shift = np.repeat(before, [curves.offsets[-1] for curves in catalogues])
    measured["epoch"] = image[measured["epoch"] + shift].astype(np.int32)
    counts = np.concatenate([curves.counts for curves in catalogues])
    owner = np.repeat(source, counts)
    key = owner * len(images) + measured["epoch"]
    order = np.argsort(key, kind="stable")
    again = np.flatnonzero((np.diff(key[order]) == 0) & (np.diff(shift[order]) != 0)) + 1
    flux = measured["flux"]
    for row in order[again][~np.isclose(flux[order[again]], flux[order[again - 1]], 1e-5, 0, True)]:
        raise InputError(
            f"source {sources['source_id'][firsts[owner[row]]]} has two different fluxes at MJD "
            f"{epochs['mjd'][images[measured['epoch'][row]]]:.5f} in two catalogues; give only one "
            "processing of each image."
        )
    _require_like_times(epochs["mjd"][images], measured, order, owner, shift)
    repeats = np.searchsorted(offsets_of(counts), order[again], "right") - 1
    order, counts = np.delete(order, again), counts - np.bincount(repeats, minlength=len(counts))
    first, units = catalogues[0], {curves.meta.get("flux_unit") for curves in catalogues}
    unit = {"flux_unit": units.pop()} if len(units) == 1 else {}
    merged = table.take(sources, firsts)
    if "ra" in sources:  # Weighted by the measurements in each catalogue.
        places, weight = (sources["ra"], sources["dec"]), np.maximum(counts, 1e-9)
        merged["ra"], merged["dec"] = association.mean_positions(*places, source, weight)
    return LightCurves(
        sources=merged,
        epochs=table.take(epochs, images),
        measurements=table.take(measured, order),
        offsets=offsets_of(np.bincount(owner[order], minlength=len(firsts))),
        policy=first.policy if all(c.policy == first.policy for c in catalogues) else None,
        threshold=first.threshold,
        meta={"reading": first.meta.get("reading")} | unit,
    )


def named_like(curves: LightCurves, earlier: LightCurves) -> LightCurves:
    """Rename the fields, bands and source IDs of `curves` to agree with the `earlier` catalogue's.

    A lone field or band needs no name, a field's letter case is free, a band that is named by its
    frequency may have moved a little, and sources that were associated by position were numbered
    in order of discovery.
    """
    epochs, sources = dict(curves.epochs), dict(curves.sources)
    for name in _naming(earlier):
        known = np.unique(earlier.epochs[name])
        if name not in epochs and len(known) == 1:
            epochs[name] = known.repeat(len(epochs["mjd"]))
            sources |= {name: known.repeat(len(curves))} if name == "field" else {}
    if "field" in sources and "field" in earlier.sources:
        spelled = {name.lower(): name for name in np.unique(earlier.epochs["field"]).tolist()}
        if any(spelled.get(name.lower(), name) != name for name in set(sources["field"].tolist())):
            for part in (epochs, sources):
                part["field"] = np.array([spelled.get(f.lower(), f) for f in part["field"]], str)
    if {"band", "frequency"} <= epochs.keys() & earlier.epochs.keys():
        epochs["band"] = _nearest_bands(epochs, earlier.epochs)
    radius = curves.meta.get("match_radius")
    if radius and "ra" in earlier.sources:
        sources = with_ids(sources, _by_position(sources, earlier.sources, radius / 3600))
    return replace(curves, sources=sources, epochs=epochs)


def home_of(curves: LightCurves, stored: list[LightCurves]) -> tuple[int | None, LightCurves]:
    """Give the index of the `stored` sketch with the IDs of `curves` (or None), and `curves`.

    The curves' fields, bands and IDs are renamed to agree with that catalogue's.
    """
    homes = []
    for number, theirs in enumerate(stored):
        ours = named_like(curves, theirs)
        if len(surveys_among([theirs, ours])) == 1:
            new, old = ours.sources, theirs.sources
            shared = np.isin(keys_of(new), keys_of(old)).sum() if len(stored) > 1 else 0
            homes.append((shared, number, ours))
    return max(homes, key=lambda home: home[0])[1:] if homes else (None, curves)


def require_like_names(curves: LightCurves, stored: LightCurves, name: str) -> None:
    """Refuse curves that name their fields or bands where the search's don't, or the reverse."""
    for key in ("field", "band"):
        if key in stored.epochs and key not in curves.epochs:
            raise InputError(f"the search has several {key}s, but {name} names none; add them.")
        if key in curves.epochs and key not in stored.epochs:
            raise InputError(
                f"{name} names its {key}s, but the search's catalogue named none; if that makes "
                f"no difference, give `columns={key}=`."
            )


def require_other_sky(curves: LightCurves, stored: LightCurves, name: str) -> None:
    """Refuse curves with other IDs than the search's, unless under 10% lie within 5" of its own."""
    require_like_names(named_like(curves, stored), stored, name)
    if "ra" in curves.sources and "ra" in stored.sources:
        new, old = (table.take(c.sources, np.isfinite(c.sources["ra"])) for c in (curves, stored))
        on = association.match(new["ra"], new["dec"], old["ra"], old["dec"], _SAME_SOURCE)
        if np.mean(on >= 0) < 0.1:
            return
    raise other_ids(name)


def is_renumbered(curves: LightCurves, stored: LightCurves) -> bool:
    """Say whether most sources lie within 5" of stored ones, but under another ID or field."""
    if "ra" not in curves.sources or "ra" not in stored.sources:
        return False
    new, old = (table.take(c.sources, np.isfinite(c.sources["ra"])) for c in (curves, stored))
    unknown = table.take(new, ~np.isin(keys_of(new), keys_of(old)))
    if 2 * table.length(unknown) <= len(curves):
        return False
    on = association.match(unknown["ra"], unknown["dec"], old["ra"], old["dec"], _SAME_SOURCE)
    # A field that overlaps a stored one is new, and has IDs of its own.
    same = unknown["source_id"].astype(str) == old["source_id"][on].astype(str)
    same |= unknown["field"] == old["field"][on] if "field" in old else True
    return bool(2 * np.sum((on >= 0) & same) > len(curves))


def other_ids(name: str) -> InputError:
    """Give the error for rows that name their sources otherwise than a search does."""
    return InputError(
        f"the IDs in {name} don't name the same sources as in the search: their positions or "
        "fluxes disagree, or their field has another name. Keep each source's field and ID; "
        "or to match by position, give "
        "`columns=source_id=` and `match_radius`; or for another field, search all afresh."
    )


def with_ids(sources: Table, ids: Array) -> Table:
    """Give sources new IDs, and rehash their groups so that they share none with the old IDs."""
    return sources | {"source_id": ids, "group": table.group_keys(sources["group"])}


def keys_of(sources: Table) -> Array:
    """Hash each source's field and ID, alike whether the ID is held as a number or as text."""
    ids = pd.util.hash_array(sources["source_id"].astype(str).astype(object), categorize=False)
    return table.group_keys(sources.get("field", np.full(len(ids), "")), ids)


def _nearest_bands(epochs: Table, earlier: Table) -> Array:
    known = pd.Series(earlier["frequency"]).groupby(earlier["band"]).median().dropna()
    own = pd.Series(epochs["frequency"]).groupby(epochs["band"]).median().dropna()
    free, names = known.drop(own.index, errors="ignore"), {}
    for name, frequency in own.drop(known.index, errors="ignore").items():
        off = (free / frequency - 1).abs()
        by_frequency = abs(pd.to_numeric(name, "coerce") * 1e6 / frequency - 1) < 1e-3
        if by_frequency and off.min() < _SAME_BAND:
            names[name] = off.idxmin()
            free = free.drop(names[name])
    return pd.Series(epochs["band"]).replace(names).to_numpy(str)


def _by_position(sources: Table, earlier: Table, radius: float) -> Array:
    """Give each source the ID of its counterpart in its field, or else the next free number."""
    ours, theirs = (t.get("field", np.full(table.length(t), "")) for t in (sources, earlier))
    ids = np.zeros(len(ours), np.result_type(earlier["source_id"], np.int64))
    for field in np.unique(ours):
        rows, known = np.flatnonzero(ours == field), table.take(earlier, theirs == field)
        numbers = pd.to_numeric(known["source_id"], "coerce")
        known = table.take(known, np.isfinite(known["ra"] + known["dec"]))
        here = sources["ra"][rows], sources["dec"][rows]
        match = association.match(*here, known["ra"], known["dec"], radius)
        ids[rows] = int(np.fmax.reduce(numbers, initial=0)) + np.cumsum(match < 0)
        ids[rows[match >= 0]] = known["source_id"][match[match >= 0]]
    return ids


def _naming(curves: LightCurves) -> tuple[str, ...]:
    return tuple(name for name in ("field", "band") if name in curves.epochs)


def _identities(sources: Table) -> pd.DataFrame:
    known = {name: sources.get(name, np.nan) for name in ("ra", "dec", "flux", "noise")}
    found = pd.DataFrame(known, keys_of(sources))
    return found[~found.index.duplicated()]


def _agree(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    ours, theirs = ours.align(theirs, "inner", axis=0)
    places = (frame[name].to_numpy() for frame in (ours, theirs) for name in ("ra", "dec"))
    if len(apart := pd.Series(association.separation(*places)).dropna()):
        return bool(apart.median() < _SAME_PLACE)
    ratio = (ours["flux"] / theirs["flux"]).dropna()
    # The two may differ by a gain, but source by source only by their noise.
    noise = np.hypot(*(frame["noise"] / frame["flux"] for frame in (ours, theirs)))
    off = (ratio / ratio.median() - 1).abs() / np.hypot(_SAME_FLUX, noise)
    return len(ratio) == 0 or bool(off.median() < 1)


def _require_like_times(
    mjd: Array, measured: Table, order: Array, owner: Array, catalogue: Array
) -> None:
    """Refuse catalogues with the same fluxes at times under 0.6 d apart: they'd count twice."""
    flux, epoch = measured["flux"], measured["epoch"]
    follows, across = np.diff(owner[order]) == 0, np.diff(catalogue[order]) != 0

    def pairs(marked: Array) -> tuple[Array, Array]:
        """Give the gap between a sample of successive rows, and whether they are the same."""
        first = np.flatnonzero(marked & np.isfinite(flux)[order[1:]])[:100_000]
        one, other = order[first], order[first + 1]
        same = [np.isclose(c[one], c[other], 1e-6, 0) for c in (flux, measured["flux_err"])]
        return np.abs(mjd[epoch[one]] - mjd[epoch[other]]), same[0] & same[1]

    (gap, same), by_chance = pairs(follows & across), pairs(follows & ~across)[1]
    near = (gap > 0) & (gap < _RESTAMPED)
    if near.sum() >= 20 and same[near].mean() > 0.4 + by_chance.sum() / max(len(by_chance), 1):
        raise InputError(
            f"two catalogues hold the same measurements at times that differ by up to "
            f"{86400 * gap[near & same].max():.3g} s; write the times alike, or give each row once."
        )


def _distinct(*columns: Array) -> tuple[Array, Array]:
    """Give the first row of each distinct combination, in sorted order, and each row's number."""
    frame = pd.DataFrame(dict(enumerate(columns)))
    number = frame.groupby(list(frame)).ngroup().to_numpy()
    return np.unique(number, return_index=True)[1], number
