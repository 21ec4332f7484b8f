"""Recovery by another pipeline, from a truth table and what the pipeline detected."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from simgen import table
from simgen.core.errors import InputError
from simgen.io.tables.reading import InputTable
from simgen.pipeline.association import separation, unit_vectors
from simgen.table import Array, Table, rows_with
from trainkit.recovery import pipeline_tables as tables
from trainkit.recovery.accuracy import measure_accuracy
from trainkit.recovery.pipeline_tables import DEC, IMAGE, RA, Images
from trainkit.recovery.results import STRANGERS, Accuracy, Definitions, Spurious
from trainkit.recovery.settings import Matching
from trainkit.recovery.tally import Tally, true_snr

_IDS = ("source_id", "id", "name", "src_id")
_TRUTH_IDS = ("truth_id", "injection_id")
_STRANGER, _BLANK, _ELSEWHERE = -1, -2, -3  # In place of a detection's row in the truth table.


def tally_detections(
    known: InputTable, detections: Any, matching: Matching, definitions: Definitions
) -> tuple[Tally, Spurious, list[Accuracy]]:
    """Count the rows of the truth that were detected, and see how well they were measured.

    `detections` is a table, or a folder with one for each image. If both sides name images, each
    row of the truth is a source in one image. Otherwise a source may have many detections, and it
    reaches a stage if any is so flagged. Forced fits are not detections.
    """
    parts, images = _opened(known, detections)
    true = tables.true_sources(known, images is not None)
    true |= {"flux": true["peak"], "place": _places(known, images)}
    if matching.radius is not None or (known.find(*RA) and known.find(*DEC)):
        true |= tables.positions(known)
    found = _detections(known, true, parts, images, matching)
    row = found["row"]
    blind = ~found.get("forced", np.zeros(len(row), bool))
    if blind.any() and not (row >= 0).any():
        raise InputError(
            f"no row of {parts[0][0].path} matches a source of {known.path}; check that they "
            "belong together, and the IDs, or the radius and the units of the positions."
        )
    chosen = _one_each(true, found, np.flatnonzero(blind & (row >= 0)), images is not None)
    if images:  # An image shows a source once, and not at all while it is off.
        extra = (row >= 0) & np.isfinite(true["flux"])[row.clip(0)]
        extra[chosen[true["flux"][row[chosen]] > 0]] = False
        row = np.where(extra, _STRANGER, row)

    marks = {"detected": blind} | {s: found[s] for s in ("new", "selected") if s in found}
    reached = {
        stage: np.bincount(row[marked & (row >= 0)], minlength=len(known)) > 0
        for stage, marked in marks.items()
    }
    reached = {stage: marked & reached["detected"] for stage, marked in reached.items()}
    tally, snr = Tally(definitions.steps), true_snr(true, definitions)
    tally.add(true["family"], snr, reached)
    unused = {
        "forced fits": ~blind,
        STRANGERS: blind & (row == _STRANGER),
        "detections with no ID or position": blind & (row == _BLANK),
        "detections in images that the truth lacks": blind & (row == _ELSEWHERE),
    }
    tally.skipped.update({reason: int(rows.sum()) for reason, rows in unused.items()})
    spurious = Spurious(found=tally.skipped[STRANGERS], searched=int(true["place"].max()) + 1)
    measured = table.take(found, chosen)
    return tally, spurious, measure_accuracy(snr, measured["row"], true, measured)


def _opened(
    known: InputTable, detections: Any
) -> tuple[list[tuple[InputTable, Any]], Images | None]:
    """Give the tables of detections, each with its rows' images, if the truth names those too."""
    if isinstance(detections, str | os.PathLike) and Path(detections).is_dir():
        images = Images(known)
        return list(images.catalogues(Path(detections))), images
    found = tables.open_table(detections)
    column = known.find(*IMAGE)
    # A truth may call its images fields, if the detections have no fields of their own.
    if found.find(*IMAGE) and (column or (known.find("field") and not found.find("field"))):
        images = Images(known)
        if column or (images.numbers(found) >= 0).any():
            return [(found, images.numbers(found))], images
    if not column:
        return [(found, None)], None
    # A source's rows would compete for its detections.
    sources = [known.text(name) for name in (known.find(*_IDS), known.find("field")) if name]
    sources = sources if known.find(*_IDS) else list(tables.positions(known).values())
    if len(np.unique(table.group_keys(*sources))) < len(known):
        found.require("the image", *IMAGE, fix=f"give a folder with a file for each {column}")
    return [(found, None)], None


def _places(known: InputTable, images: Images | None) -> Array:
    """Number the image, or else the field, of each row of the truth."""
    if images:
        return images.of_truth
    name = known.find("field")
    return table.factorise(known.text(name))[1] if name else np.zeros(len(known), int)


def _detections(
    known: InputTable,
    true: Table,
    parts: list[tuple[InputTable, Any]],
    images: Images | None,
    matching: Matching,
) -> Table:
    """Join the detections, in the columns that they all have, and give each its `row` of truth."""
    read = []
    for found, image in parts:
        rows = tables.detected(found)
        if image is not None:
            rows["place"] = np.broadcast_to(image, len(found))
        if matching.radius is None:
            rows["row"] = _by_id(known, found, matching.id_column, images, rows.get("place"))
        elif "ra" not in rows:
            rows |= tables.positions(found)
        if matching.radius is not None and image is None:
            rows["place"] = _fields(known, found, true["place"].max() > 0)
        read.append(rows)
    if not read:  # Every catalogue is an empty file.
        return dict.fromkeys(("row", "flux", "flux_err", "ra", "dec"), np.zeros(0, int))
    joined = table.in_common(read)
    if matching.radius is not None:
        joined["row"] = _by_position(known, true, joined, matching.radius)
    if images:
        joined["row"] = np.where(joined["place"] < 0, _ELSEWHERE, joined["row"])
    return joined


def _fields(known: InputTable, found: InputTable, several: bool) -> Array:
    """Give the number of each detection's field, or -1."""
    if not several:
        return np.zeros(len(found), int)
    fix = f"if the fields of {known.path} don't overlap, remove its own"
    theirs = found.text(found.require("the field", "field", fix=fix))
    return rows_with(np.unique(known.text(known.require("the field", "field"))), theirs)


def _one_each(true: Table, found: Table, matched: Array, by_image: bool) -> Array:
    """Pick each source's detection: in an image the nearest, and over many epochs the brightest."""
    row, demerit = found["row"][matched], np.zeros(len(matched))
    if by_image and "ra" in true and "ra" in found:
        seen = (found[name][matched] for name in ("ra", "dec"))
        demerit = separation(true["ra"][row], true["dec"][row], *seen)
    elif "flux" in found:
        demerit = -found["flux"][matched]
    order = np.argsort(demerit, kind="stable")
    return matched[order[np.unique(row[order], return_index=True)[1]]]


def _by_id(
    known: InputTable, found: InputTable, column: str | None, images: Images | None, place: Any
) -> Array:
    """Give each detection the truth's row of its ID and image; else `_STRANGER`, or `_BLANK`."""
    fix = "give `radius` to match by position"
    name = known.require("the source's ID", *_TRUTH_IDS, *_IDS, fix=fix)
    theirs = found.require("the ID", *([column] if column else [*_TRUTH_IDS, name, *_IDS]), fix=fix)
    # A pipeline numbers its own sources too, and those numbers would match by accident.
    if not (column or found.find(*_TRUTH_IDS)) and found.find(*RA) and known.find(*RA):
        raise InputError(
            f"{found.path} has both IDs and positions. Give `radius` in arcseconds to match by "
            f"position, or `id_column={theirs}` if that column holds the IDs of {known.path}."
        )
    ours, asked = known.coded_ids(name), found.coded_ids(theirs)
    ids, wanted = ours.values, asked.values
    if ids.dtype.kind != wanted.dtype.kind:
        ids, wanted = ids.astype(str), wanted.astype(str)
    keys, sought = ours.codes.astype(int), np.append(rows_with(ids, wanted), -1)[asked.codes]
    if images:
        keys = keys + images.of_truth * len(ids)
        sought = np.where(sought < 0, -1, sought + place * len(ids))
    wrong = (ours.codes < 0) | (rows_with(keys, keys) != np.arange(len(keys)))
    for row in np.flatnonzero(wrong)[:1]:
        raise InputError(
            f"{known.path}, column '{name}', row {row + 1} below the header: the ID is empty or "
            "repeated; give each injected source its own."
        )
    return np.where(asked.codes < 0, _BLANK, rows_with(keys, sought))


def _by_position(known: InputTable, true: Table, found: Table, radius: float) -> Array:
    """Give each detection the row of the nearest injected source of its own image or field.

    It is `_STRANGER` if none lies within `radius` arcsec, and `_BLANK` if it has no position.
    """
    # Images and simulated fields can share one patch of sky, so each is moved far from the others.
    injected, seen = (np.c_[unit_vectors(t["ra"], t["dec"]), 4 * t["place"]] for t in (true, found))
    for row in np.flatnonzero(np.isnan(injected).any(axis=1))[:1]:
        raise InputError(f"{known.path}, row {row + 1} below the header: it needs a position.")
    placed = ~np.isnan(seen).any(axis=1)
    chord = 2 * np.sin(np.radians(radius / 3600) / 2)
    tree = KDTree(injected, balanced_tree=False, compact_nodes=False)
    nearest = tree.query(seen[placed], distance_upper_bound=chord)[1]
    rows = np.full(len(seen), _BLANK)
    rows[placed] = np.where(nearest < len(injected), nearest, _STRANGER)
    return rows
