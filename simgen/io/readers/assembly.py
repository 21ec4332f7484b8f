"""From a catalogue's rows, in any order, to light curves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.core.lightcurves import BLIND, FORCED, SAME_TIME, UPPER_LIMIT, LightCurves, offsets_of
from simgen.core.results import plain
from simgen.io.readers import unused
from simgen.io.readers.epochs import (
    LOWEST_FREQUENCY,
    NUMBERS,
    band_names,
    by_frequency,
    find_images,
    unwanted_images,
    usual_threshold,
)
from simgen.io.readers.fluxes import FLUXES
from simgen.io.readers.gathering import Export
from simgen.io.readers.groups import with_groups
from simgen.io.readers.read_report import ReadReport
from simgen.io.settings import Reading
from simgen.io.tables.coded import Coded, Rows, combinations, release_memory, stack
from simgen.pipeline import association
from simgen.table import Array, Table, group_keys, length, take

ONE_EPOCH = "The catalogue has one epoch, so it says nothing of variability."
_MANY_IMAGES = 1000
# A band or a field that was not read repeats up to half the times. Real archives repeat under 1%.
_MOST_REPEATS = 0.05
_OF_MEASUREMENT = (*FLUXES, "local_rms", "det_sigma", "ra", "dec")
_NAMING_AN_IMAGE = ("field", "band", "band_id", "image", "stokes", "frequency", "time")
_MARKS = ("quality_flag", "lower_limit", "masked", "placeholder", "unknown_magnitude_system")
_OF_EPOCH = (*NUMBERS, "beam_major", "beam_minor", "centre_ra", "centre_dec")


class NoLightCurves(InputError):
    """A table has no usable row. Its `report` says why."""

    report: ReadReport


def assemble(export: Export, reading: Reading, path: Path) -> LightCurves:
    """Sort rows into sources and epochs, count those that can't be used, and check the rest."""
    report = export.report
    # Times may repeat where a known pipeline names each row's image: it counts them all too.
    trusted = "image" in export.rows and bool(export.layout.signature or export.listed)
    if reading.margin is None:
        reading = replace(reading, margin=export.margin or 0.0)
    curves, spare = _sorted_into_curves(export, reading, path)
    curves, usable = _with_detections(with_groups(curves), export, reading.margin or 0.0)
    curves.meta.update(report.meta(int(curves.offsets[-1])), reading=plain(reading))
    unused.require_harmless(curves, take(spare, usable))
    if not (trusted or reading.simultaneous):
        curves.meta["repeated_times"] = _count_repeated_times(curves, report) or None
    if "frequency" in curves.epochs and not export.layout.signature:
        _require_one_frequency(curves, report)
    release_memory(report.rows_read)
    return curves


def _sorted_into_curves(export: Export, reading: Reading, path: Path) -> tuple[LightCurves, Rows]:
    """Sort rows by source and epoch into light curves, and the unused columns likewise.

    To save memory, `export.rows` is emptied. Rows without a usable error stay for now, since they
    still show when a source was detected.
    """
    rows, report = export.rows, export.report
    meta: dict[str, Any] = {"source": str(path), "layout": export.layout.name}

    def drop(unwanted: Array, reason: str) -> None:
        if unwanted.any():
            report.skipped[reason] += int(unwanted.sum())
            _take_in_place(rows, np.flatnonzero(~unwanted))
        if not length(rows):
            raise no_light_curves(path, report)

    if "source_id" in rows:
        drop(rows["source_id"].codes < 0, "no source ID")
    else:
        drop(~np.isfinite(rows["ra"] + rows["dec"]), "no position")
    if "time" in rows and not (export.listed and "image" in rows):
        drop(~np.isfinite(rows["time"]), "no time")
    for mark in [mark for mark in _MARKS if mark in rows]:
        drop(rows.pop(mark), mark.replace("_", " "))
    if "pointing" in rows:
        rows.setdefault("field", _commonest(rows.pop("pointing"), rows["source_id"]))
    images, image = _images(rows, export)
    for name in _NAMING_AN_IMAGE:
        rows.pop(name, None)
    release_memory(len(image))
    rows["image"] = image
    kept = np.ones(len(images["time"]), bool)
    for reason, unwanted in unwanted_images(images).items():
        drop(unwanted[rows["image"]], reason)
        kept &= ~unwanted
    # Where each source has its own times, close ones are not one time that was rounded twice.
    own_times = len(kept) > max(length(rows) / 2, _MANY_IMAGES)
    epochs, epoch_of, field = _epochs(images, kept, export.bands, 0 if own_times else SAME_TIME)
    stored = usual_threshold(images) or export.layout.threshold
    threshold = stored if reading.threshold is None else reading.threshold
    del images, image
    rows["epoch"] = epoch_of.take(rows.pop("image"))
    if "source_id" not in rows:
        meta["match_radius"] = reading.match_radius or _match_radius(rows, path)
        rows["source_id"] = _associated(rows, epochs, field, meta["match_radius"] / 3600)

    ids = rows.pop("source_id")
    fields = [Coded(field.values, field.codes.take(rows["epoch"]))] if np.ptp(field.codes) else []
    example, source = combinations([*fields, ids])
    sources = {"source_id": ids.values[ids.codes[example]]}
    if "field" in epochs:
        sources["field"] = epochs["field"][rows["epoch"][example]]
    spare = {name[1:]: rows[name] for name in rows if name.startswith(unused.MARK)}
    order, repeats = _order(source, rows, len(epochs["mjd"]), bool(export.layout.parts))
    report.skipped["repeated row"] = repeats
    measured = _measured(rows, threshold)
    rows.clear()
    _take_in_place(measured, order)
    curves = LightCurves(
        sources=sources,
        epochs=epochs,
        measurements=measured,
        offsets=offsets_of(np.bincount(source[order] if repeats else source)),
        policy=export.layout.policy if reading.policy == "auto" else reading.policy,
        threshold=threshold,
        meta=meta,
    )
    return curves, take(spare, order)


def no_light_curves(path: Path | str, report: ReadReport) -> NoLightCurves:
    """Make the error for a table with no usable row, with the count for each reason."""
    reasons = ", ".join(f"{reason}: {count}" for reason, count in (+report.skipped).items())
    error = NoLightCurves(
        f"{path} holds no usable light curves ({reasons or 'it is empty'}); supply rows that "
        "have a source, a time, a flux and a positive error."
    )
    error.report = report
    return error


def _commonest(pointing: Coded, source: Coded) -> Coded:
    """Give each row the pointing in which its source is most often measured."""
    example, pair = combinations([source, pointing])
    counts = np.bincount(pair) * (pointing.codes[example] >= 0)
    rising = example[np.argsort(counts, kind="stable")]
    best = np.empty(len(source.values), pointing.codes.dtype)
    best[source.codes[rising]] = pointing.codes[rising]  # The last for each source stays.
    return Coded(pointing.values, best[source.codes])


def _take_in_place(rows: Rows, which: Array | slice) -> None:
    """Select rows a column at a time, so that the table is never held twice."""
    for name in rows:
        plain_rows = isinstance(rows[name], np.ndarray) and not isinstance(which, slice)
        rows[name] = rows[name].take(which, mode="clip") if plain_rows else rows[name][which]
        release_memory(len(rows[name]))


def _images(rows: Rows, export: Export) -> tuple[Rows, Array]:
    """List the images (distinct in `_NAMING_AN_IMAGE`), and give the index of each row's.

    A table of images adds its columns and, if it tells fields and bands apart, its other images.
    """
    example, image = combinations([rows[name] for name in _NAMING_AN_IMAGE if name in rows])
    described = (*_NAMING_AN_IMAGE, *_OF_EPOCH, "threshold")
    images = {name: rows[name][example] for name in described if name in rows}
    if (listed := export.listed) is None:
        return images, image
    found = find_images(images, listed, export.listed_in)
    images |= take(listed, found)
    # An image in which nothing was found still says that a later source is new.
    if images.keys() & {"field", "band", "band_id", "frequency"} <= listed.keys():
        empty = np.setdiff1d(np.arange(len(listed["time"])), found)
        images = stack([images, take(listed, empty)])
    return images, image


def _epochs(
    images: Rows, kept: Array, bands: Table | None, tolerance: float
) -> tuple[Table, Array, Coded]:
    """Give the epochs, by field, band and time; each image's row in them; and their fields."""
    images = take(images, kept)
    named = {"field": images.get("field"), "band": band_names(images, bands)}
    labels = {name: column.as_text() for name, column in named.items() if column is not None}
    epochs, keys = {"mjd": images["time"]}, list(labels.values())
    times = Coded.of(images["time"])
    moment = np.cumsum(np.diff(times.values, prepend=-np.inf) > tolerance) - 1
    keys += [Coded(times.values, moment[times.codes])]
    example, epoch = combinations(keys + ([images["image"]] if "image" in images else []))
    epochs |= {n: images[n] for n in _OF_EPOCH if n in images and np.isfinite(images[n]).any()}
    if not (epochs.get("frequency", np.zeros(1)) >= LOWEST_FREQUENCY).any():
        epochs.pop("frequency", None)  # In an unknown unit, it can only tell the bands apart.
    epoch_of = np.full(len(kept), -1, np.int32)
    epoch_of[kept] = epoch
    field = labels["field"][example] if "field" in labels else Coded.repeated("", len(example))
    epochs = take(epochs, example) | {n: c[example].text() for n, c in labels.items()}
    return epochs, epoch_of, field


def _match_radius(rows: Rows, path: Path) -> float:
    size = rows.get("size", np.zeros(0))
    if not (size > 0).any():
        raise InputError(f"{path} gives no source sizes; give `match_radius`, in arcseconds.")
    return float(np.median(size[size > 0]) / 2 * 3600)


def _associated(rows: Rows, epochs: Table, field: Coded, radius: float) -> Coded:
    """Number each field's sources from 1, in order of discovery and then of position."""
    in_time = np.argsort(np.argsort(epochs["mjd"], kind="stable"))[rows["epoch"]]
    fields = field.codes[rows["epoch"]]
    order = np.lexsort((rows["flux"], rows["dec"], rows["ra"], fields))
    source = np.empty(len(order), np.int64)
    for part in np.split(order, np.flatnonzero(np.diff(fields[order])) + 1):
        ra, dec, epoch = rows["ra"][part], rows["dec"][part], in_time[part]
        # A repeated row would otherwise start a source of its own.
        _, first, copy = np.unique(group_keys(ra, dec, epoch), True, True)
        distinct = np.sort(first)
        found = association.associate(ra[distinct], dec[distinct], epoch[distinct], radius)
        source[part] = found[np.searchsorted(distinct, first)][copy]
    return Coded(np.arange(source.max() + 1) + 1, source)


def _order(source: Array, rows: Rows, epochs: int, alerts: bool) -> tuple[Array | slice, int]:
    """Give the rows in order of source and epoch, without duplicates, and the duplicates' count.

    In `alerts`, a forced fit repeats any detection in the same image.
    """
    key = np.multiply(source, epochs, dtype=np.int32 if len(source) * epochs < 2**31 else np.int64)
    key += rows["epoch"]
    if (key[1:] > key[:-1]).all():
        return slice(None), 0
    order = np.argsort(key, kind="stable")
    key = key[order]
    if not len(same := np.flatnonzero(key[1:] == key[:-1])):
        return order, 0
    tied = np.union1d(same, same + 1)
    compared = [name for name in ("upper_limit", "flux_err", "flux") if name in rows]
    values = np.array([rows[name][order[tied]] for name in compared])
    forced = rows["forced"][order[tied]] if alerts and "forced" in rows else tied < 0
    ranks = np.lexsort((*values, forced, key[tied]))
    order[tied], values = order[tied][ranks], np.nan_to_num(values[:, ranks], nan=np.inf)
    repeated = (values[:, 1:] == values[:, :-1]).all(axis=0) | forced[ranks][1:]
    repeated &= np.diff(key[tied]) == 0
    return np.delete(order, tied[1:][repeated]), int(repeated.sum())


def _measured(rows: Rows, threshold: float | None) -> Table:
    """Give the columns of measurements, with `kind`: blind detection, forced fit or upper limit."""
    measured = {name: rows[name] for name in ("epoch", *_OF_MEASUREMENT) if name in rows}
    kind = np.full(len(rows["epoch"]), BLIND, np.uint8)
    if "forced" in rows:
        kind[rows["forced"]] = FORCED
    elif "det_sigma" in rows and threshold is not None:
        kind[rows["det_sigma"] < threshold] = FORCED
    limit = rows.get("upper_limit", np.zeros(len(kind), bool))
    if "detected" in rows:
        missed = ~rows["detected"]
        for name in FLUXES:
            if f"forced_{name}" in rows:
                measured[name] = np.where(missed, rows[f"forced_{name}"], measured[name])
        kind[missed] = FORCED
        limit = limit | missed & ~np.isfinite(measured["flux"] + measured["flux_err"])
    if limit.any():
        kind[limit] = UPPER_LIMIT
        rms = np.where(rows["flux_err"] > 0, rows["flux_err"], np.nan)
        if "local_rms" in rows:
            rms = np.where(rows["local_rms"] > 0, rows["local_rms"], rms)
        for name in measured.keys() & FLUXES:
            measured[name] = np.where(limit, rms if "err" in name else np.nan, measured[name])
    return measured | {"kind": kind}


def _with_detections(
    curves: LightCurves, export: Export, margin: float
) -> tuple[LightCurves, Array | slice]:
    """Count detections, flag new sources, and drop unusable rows; give the mask of those kept."""
    measured, report = curves.measurements, export.report
    has_flux, error = np.isfinite(measured["flux"]), measured["flux_err"]
    usable = has_flux & (error > 0) & (error < np.inf) | (measured["kind"] == UPPER_LIMIT)
    unusable = np.flatnonzero(~usable)
    blank = unusable[~has_flux[unusable]]
    report.skipped.update({"no flux": len(blank), "no positive error": len(unusable) - len(blank)})
    if not usable.any():
        raise no_light_curves(curves.meta["source"], report)
    measured["kind"][blank] = FORCED  # Whatever it is, it is no detection.
    blind = measured["kind"] == BLIND
    found = {"detections": np.add.reduceat(blind, curves.offsets[:-1], dtype=np.int32)}
    if "rms_min" in curves.epochs:
        from simgen.pipeline.coverage import find_new_sources

        found |= find_new_sources(curves, margin)
        if curves.threshold is None:
            report.note("The new-source rule was not applied; it needs `threshold`.")
    if np.ptp(curves.epochs["mjd"]) == 0:
        report.note(ONE_EPOCH)
    curves = replace(curves, sources=curves.sources | found)
    return (curves, slice(None)) if usable.all() else (curves.where(usable), usable)


def _count_repeated_times(curves: LightCurves, report: ReadReport) -> int:
    """Count rows that repeat their source's band and time; refuse them if over 5% do."""
    later = np.diff(curves.epochs["mjd"], prepend=-np.inf) > SAME_TIME
    later[curves.pointings()[:-1]] = True
    epoch = curves.measurements["epoch"]
    moment = epoch if later.all() else np.cumsum(later, dtype=np.int32)[epoch]
    if not len(again := np.flatnonzero(moment[1:] == moment[:-1])):
        return 0
    rows = np.union1d(again, again + 1)
    rows = rows[curves.measurements["kind"][rows] != UPPER_LIMIT]
    owner = curves.offsets.searchsorted(rows, "right") - 1
    twice = np.flatnonzero((np.diff(moment[rows]) == 0) & (np.diff(owner) == 0))
    if len(twice) > _MOST_REPEATS * len(epoch):
        mjd = curves.epochs["mjd"][epoch[rows[twice[0]]]]
        spare = f" (these were not used: {', '.join(report.unused)})" if report.unused else ""
        source = curves.sources["source_id"][owner[twice[0]]]
        raise InputError(
            f"{curves.meta['source']}: source {source} has two "
            f"different fluxes in one band at MJD {mjd:.12g}; rows like that: {len(twice):,}. Name "
            f"the column that tells them apart{spare} with `columns=field=NAME` or "
            "`columns=band=NAME`, or give finer times. If both are real, set `simultaneous`."
        )
    return len(twice)


def _require_one_frequency(curves: LightCurves, report: ReadReport) -> None:
    """Refuse a band of several frequencies if `unused.splits` finds fluxes change with them."""
    fine = by_frequency(np.nan_to_num(curves.epochs["frequency"]), 1e-3)
    mixed = len(fine.values) > len(np.unique(curves.epochs.get("band", "")))
    if mixed and unused.splits(curves, fine[curves.measurements["epoch"]]):
        raise InputError(
            f"{curves.meta['source']}: within one band, the fluxes change with "
            f"'{report.columns.get('frequency', 'frequency')}'. To keep each frequency apart, name "
            "that column with `columns=band=NAME`; to join them, give `columns=frequency=`."
        )
