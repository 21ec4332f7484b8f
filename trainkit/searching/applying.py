"""Other curves of a survey, judged with the calibration of its search.

They are joined to the stored curves, so that the same references correct the same images.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import medians
from simgen.io.parts.pieces import Pieces
from simgen.io.parts.scratch import Scratch
from simgen.pipeline import joining
from simgen.pipeline.merging import with_used_epochs
from simgen.runtime.blocks import Block
from simgen.runtime.parallel import one_thread
from simgen.table import Array, Table
from trainkit.searching.batches import Unread, cut_up, read_batch
from trainkit.searching.flags.overlaps import overlapping
from trainkit.searching.listing import FEATURES, listed, named
from trainkit.searching.searcher import Searcher
from trainkit.searching.survey import compare, examine, tested_sources

_LEEWAY = 2.0
_PLACED = ("ra", "dec", *FEATURES)
_MISFITS = {
    "band": "the search has no such band",
    "depth": "the errors are not of the size of the search's",
    "length": "the number of points is not like the search's",
    "images": "too few bright sources share the images to give their gains",
}
_REMEDIES = {
    "depth": "Check the unit of flux, or search them on their own.",
    "images": "To add epochs to the survey, use `trainkit search NEW --update DIR`.",
}


@one_thread()
def judge_curves(
    searcher: Searcher,
    stored: list[Pieces],
    curves: Pieces,
    needs_gains: bool,
    scratch: Scratch,
) -> Table:
    """Give each source the columns of the list, in the order in which `curves` hold them.

    One that the calibration doesn't fit is not judged, and gets a `note`. If most are such, all
    are refused.
    """
    name, workers = curves.like.meta.get("source") or "these curves", scratch.workers
    joined, places = _among_the_stored(curves, stored, name, scratch)
    misfit = _misfits(joined, stored)
    _require_a_fit(misfit[places], name)
    wanted, (one, other) = np.isin(np.arange(len(joined)), places), overlapping(joined.sources)
    wanted[other[wanted[one]]] = True
    held = [batch for batch in cut_up([joined])[0] if wanted[batch[1]["curve"]].any()]
    run = scratch.step(joined.measurements)
    blocks = run.keep(partial(_examine, searcher), held, workers, "testing")
    rows = named(tested_sources(searcher, blocks, workers), [joined], [name])
    rows |= compare(searcher, rows, blocks)
    order = table.rows_with(rows["curve"], places)
    rows = {column: rows.pop(column)[order] for column in [*rows]}  # So that none is held twice.
    misfit = misfit[rows["curve"]]
    misfit = np.where(needs_gains & rows["unreferenced"] & (misfit == ""), "images", misfit)
    _require_a_fit(misfit, name)
    rows["p_value"] = np.where(misfit == "", rows["p_value"], np.nan)
    ids = np.concatenate([part.sources["source_id"].copy() for part in curves.parts])
    rows |= searcher.verdicts(rows) | {"source_id": ids}
    for column in listed(rows).keys() - {"source_id", "field", "band", "status", *_PLACED}:
        blank = "" if rows[column].dtype.kind == "U" else np.nan
        rows[column] = np.where(misfit == "", rows[column], blank)
    notes = np.array([_MISFITS.get(key, "") for key in misfit.tolist()], str)
    return listed(rows) | {"note": notes, "on_sky": rows["on_sky"]}


def _among_the_stored(
    curves: Pieces, stored: list[Pieces], name: str, scratch: Scratch
) -> tuple[Pieces, Array]:
    """Join curves to the stored ones, in place of those with their IDs; give their numbers too."""
    sketches = [joining.sketch(pieces.parts) for pieces in stored]
    home = joining.home_of(joining.sketch(curves.parts), sketches)[0]
    theirs = sketches[home or 0]

    def renamed(part: LightCurves) -> LightCurves:
        part = joining.named_like(part, theirs)
        if home is not None:
            return part
        # Its IDs name other sources than the stored ones do.
        ids = np.strings.add("given ", part.sources["source_id"].astype(str))
        return replace(part, sources=joining.with_ids(part.sources, ids))

    curves = scratch.changed(curves, renamed)
    ours = joining.sketch(curves.parts)
    joining.require_like_names(ours, theirs, name)
    span = ours.epochs["mjd"].min(), ours.epochs["mjd"].max()
    in_their_place = partial(_in_their_place, _at_other_times(curves, theirs), span)
    joined = scratch.joined([stored[home or 0], curves], in_their_place, all_epochs=True)
    return joined, table.rows_with(joining.keys_of(joined.sources), joining.keys_of(ours.sources))


def _at_other_times(curves: Pieces, stored: LightCurves) -> Array:
    """List the fields of which most measurements lie before or after the stored ones.

    Such a field needs references of its own, and its stored sources would seem to be absent.
    """
    span, counted = _of_epochs(stored).groupby("field")["mjd"].agg(["min", "max"]), []
    for part in curves.parts:
        rows = _of_epochs(part).join(span, on="field")
        rows["all"] = np.bincount(part.measurements["epoch"], minlength=len(rows))
        rows["inside"] = rows["all"] * rows["mjd"].between(rows["min"] - 1e-3, rows["max"] + 1e-3)
        counted.append(rows.groupby("field")[["all", "inside"]].sum())
    return pd.concat(counted).groupby("field").sum().query("2 * inside < all").index.to_numpy(str)


def _in_their_place(
    apart: Array, span: tuple[float, float], parts: list[LightCurves]
) -> LightCurves:
    """Join stored curves and given ones, which replace those of their IDs and the fields `apart`.

    A table says nothing of the images outside its own `span`, unless it repeats a stored curve.
    So sources gain `looked_from` and `looked_until`, and `given`; and epochs gain `stored`.
    """
    theirs, curves = parts
    ours, other = joining.keys_of(curves.sources), joining.keys_of(theirs.sources)
    kept = theirs.select(~np.isin(other, ours) & ~np.isin(theirs.sources.get("field", ""), apart))
    differs = np.append(theirs.counts, -1)[table.rows_with(other, ours)] != curves.counts

    def marked(part: LightCurves, bounded: Array, given: bool) -> LightCurves:
        marks = {"given": np.full(len(part), given)}
        marks["looked_from"] = np.where(bounded, span[0], -np.inf)
        marks["looked_until"] = np.where(bounded, span[1], np.inf)
        epochs = part.epochs | {"stored": np.full(table.length(part.epochs), not given)}
        return replace(part, sources=part.sources | marks, epochs=epochs)

    both = [marked(kept, np.zeros(len(kept), bool), False), marked(curves, differs, True)]
    return with_used_epochs(joining.join(both))


def _of_epochs(curves: LightCurves) -> pd.DataFrame:
    return pd.DataFrame({n: curves.epochs.get(n, "") for n in ("field", "band", "mjd")})


def _runs(pieces: Pieces) -> pd.DataFrame:
    """Give the `depth` and `length` of each source in each band, and those usual in its field."""
    frames = []
    for numbers in pieces.in_each():
        curves = pieces.selection(numbers).read()
        source, offsets = curves.by_band()
        runs = {"source": numbers[source], "length": np.diff(offsets)}
        runs["depth"] = medians(curves.measurements["flux_err"], offsets)
        runs = table.take(runs, filled := runs["length"] > 0)
        epoch = curves.measurements["epoch"][offsets[:-1][filled]]
        frames.append(_of_epochs(curves).iloc[epoch].assign(**runs))
    frame = pd.concat(frames, ignore_index=True)
    usual = frame.groupby(["field", "band"])[["depth", "length"]].transform("median")
    return frame.join(usual.add_prefix("usual_"))


def _misfits(joined: Pieces, stored: list[Pieces]) -> Array:
    """Name the way in which each source lies outside all that the search has seen, if it does."""
    ours, theirs = _runs(joined), pd.concat(map(_runs, stored)).groupby("band")
    misfit = np.full(len(joined), "", "U6")
    for column in ("length", "usual_length", "depth", "usual_depth"):
        low, high = (ours["band"].map(theirs[column].agg(end)) for end in ("min", "max"))
        outside = ours[column] > _LEEWAY * high
        if column != "length":  # Any survey has some sources with few points.
            outside |= ours[column] < low / _LEEWAY
        misfit[ours["source"][outside]] = column.removeprefix("usual_")
    misfit[ours["source"][low.isna()]] = "band"
    return misfit


def _require_a_fit(misfit: Array, name: str) -> None:
    faults = Counter(misfit[misfit != ""].tolist())
    if 2 * faults.total() > len(misfit):
        key, count = faults.most_common(1)[0]
        raise InputError(
            f"the search's calibration doesn't fit {name}: for {count:,} of its {len(misfit):,} "
            f"sources, {_MISFITS[key]}. {_REMEDIES.get(key, 'Search them on their own.')}"
        )


def _examine(searcher: Searcher, unread: Unread) -> Block:
    """Examine a batch, and mark the sources that lie on new images that have no gain."""
    batch, images = read_batch(searcher.quality, unread)
    curves, block = batch.corrected, examine(searcher, (batch, images))
    unknown = ~curves.epochs["stored"] & ~(
        np.isfinite(images.get("gain", 1)) | images.get("shared", False)
    )
    unreferenced = curves.where(unknown[curves.measurements["epoch"]]).counts > 0
    return block | {"sources/unreferenced": unreferenced[block["sources/row"]]}
