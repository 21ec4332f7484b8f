"""What a user says of a search's sources: their verdicts, and which are known already."""

import numpy as np
from scipy.spatial import KDTree

from simgen.core.errors import InputError
from simgen.io.tables.reading import TableLike, read_table
from simgen.pipeline.association import unit_vectors
from simgen.table import Array, Table
from trainkit.recovery.pipeline_tables import positions

STABLE, VARIABLE, ARTEFACT, UNSURE, UNVETTED = 0, 1, 2, 3, -1
VERDICTS = ("stable", "variable", "artefact", "unsure", "")
"""The word for each label."""

_IDS = ("source_id", "runcat", "id", "source", "name")
_NEUTRAL = ("field", "catalogue", "band", "ra", "dec")
_WORDS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "variable", "transient", "real"), VARIABLE),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "stable", "constant"), STABLE),
    **dict.fromkeys(("artefact", "artifact", "bogus"), ARTEFACT),
    "unsure": UNSURE,
    "": UNVETTED,
}
_NAMES = ("name", "main_id", "jname", "psrj", "designation", "object", "source_id", "source", "id")


def vetted_labels(labels: TableLike, rows: Table) -> Array:
    """Give each row's label from a file: its place in `VERDICTS`, or `UNVETTED`.

    The file names sources by `source_id`, with `field` or `catalogue` where IDs repeat. Without
    a column `label`, all that it lists are variable. A row with an empty label is not used, so
    a copy of candidates.csv can be filled in.
    """
    given = read_table(labels)
    path = given.path
    rows = rows | {"source_id": rows["source_id"].astype(str)}
    # Among a few IDs, one such as "12.0" may pass for a number that it isn't in the catalogue.
    spelled = given.text(name := given.require("the source", *_IDS))
    ids = np.where(np.isin(spelled, rows["source_id"]), spelled, given.ids(name).astype(str))
    theirs = {"source_id": ids}
    theirs |= {
        n: given.text(found)
        for n in ("field", "catalogue")
        if n in rows and (found := given.find(n))
    }
    label = np.full(len(ids), VARIABLE)
    if column := given.find(
        "label", "labels", "vetted", "variable", "is_variable", "class", "verdict"
    ):
        words = np.strings.lower(given.text(column)).tolist()
        if wrong := [word for word in words if word not in _WORDS]:
            raise InputError(
                f"{path}, column '{column}': '{wrong[0]}' is not variable, artefact, unsure, "
                "stable, 1 or 0."
            )
        label = np.array([_WORDS[word] for word in words], int)
    elif others := set(given.names) - {given.find(n) for n in (*_IDS, *_NEUTRAL)}:
        # Any of them could hold the verdicts, and to call every row variable would be wrong.
        raise InputError(
            f"{path} has no column 'label', but has '{min(others)}'; name the column of verdicts "
            "'label', or for a list of variables keep only the IDs and fields."
        )

    both = [np.concatenate([theirs[n], rows[n].astype(str)]) for n in theirs]
    keys, ours = np.split(np.unique(np.rec.fromarrays(both), return_inverse=True)[1], [len(ids)])
    sources = np.sort(ours)
    matches = sources.searchsorted(keys, "right") - sources.searchsorted(keys)
    variable, stable = keys[label == VARIABLE], keys[np.isin(label, (STABLE, ARTEFACT))]
    faults = {
        "is not in the catalogues": matches == 0,
        "is in several fields or catalogues; add a column 'field' or 'catalogue'": matches > 1,
        "is labelled both variable and stable or artefact": np.isin(
            keys, np.intersect1d(variable, stable)
        ),
    }
    for fault, wrong_rows in faults.items():
        for row in np.flatnonzero(wrong_rows & (label != UNVETTED)):
            raise InputError(f"{path}, row {row + 1} below the header: source {ids[row]} {fault}.")
    codes = (VARIABLE, ARTEFACT, STABLE, UNSURE)
    return np.select([np.isin(ours, keys[label == code]) for code in codes], codes, UNVETTED)


def known_sources(catalogue: TableLike, sources: Table, radius: float) -> Table:
    """Give each source its nearest counterpart within `radius` arcseconds, if it has one.

    Several sources may share a counterpart, as they do where fields overlap.

    Returns
    -------
    `known`, the counterpart's name or else its row, and `known_separation` in arcseconds.
    """
    given = read_table(catalogue)
    listed = positions(given)
    if not np.isfinite(sources.get("ra", np.nan)).any():
        raise InputError("`known` matches by position, but the light curves have no ra and dec.")
    names = np.strings.mod("row %d", np.arange(len(given)) + 1)
    if column := given.find(*_NAMES):
        names = np.where(given.text(column) == "", names, given.text(column))
    ours, theirs = (unit_vectors(t["ra"], t["dec"]) for t in (sources, listed))
    placed, usable = (np.isfinite(vectors).all(axis=1) for vectors in (ours, theirs))
    chord, row = np.full(len(ours), np.inf), np.full(len(ours), usable.sum())
    chord[placed], row[placed] = KDTree(theirs[usable]).query(
        ours[placed], distance_upper_bound=np.radians(radius / 3600)
    )
    separation = np.where(np.isfinite(chord), 3600 * np.degrees(chord), np.nan)
    return {"known": np.append(names[usable], "")[row], "known_separation": separation}
