"""The cuts before and after ingest that turn detections into candidates (Wright et al. 2015)."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Rows
from simgen.io.tables.reading import TIME_COLUMNS, InputTable, TableLike, read_table
from simgen.io.tables.writing import check_table_output, write_table
from simgen.pipeline.association import group_positions, unit_vectors
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike
from simgen.stamps.settings import Cuts
from simgen.table import Array, Table

CANDIDATE = "candidate"

_ARCSEC = np.radians(1 / 3600)


@dataclass(frozen=True, eq=False)
class CutDetections(Rows):
    """Detections after the cuts. It unpacks as `rows, absent`.

    Attributes
    ----------
    rows : dict of arrays
        The table, with `object_id` and `status`.
    absent : list of str
        The columns for lack of which a cut was left out.
    """

    rows: Table
    absent: list[str]

    def __getitem__(self, index: int) -> Any:
        return (self.rows, self.absent)[index]

    def summary(self) -> dict[str, Any]:
        """Count the detections by status."""
        status = Counter(self.rows["status"].tolist())
        counts = {"detections": status.total(), "status": dict(status.most_common())}
        return counts | {"cuts_without_a_column": self.absent}


def apply_cuts(detections: TableLike, cuts: Cuts | None = None) -> CutDetections:
    """Give each detection an object and a `status`: candidate, or the first cut that it fails.

    Before ingest, a flag rejects a detection. After it, a quality detection must be significant,
    Gaussian and unflagged, and its object is a candidate if, at some time, the field's last few
    observations hold enough of them, in enough filters, and close enough together.

    Parameters
    ----------
    detections : path, DataFrame or astropy Table
        With a time, `ra`, `dec` (degrees) and `snr`, and where they are known `filter`, `field`,
        `object_id`, `xy_moments` and the flags.
    cuts : Cuts, optional
        By default Wright et al.'s.

    Returns
    -------
    CutDetections
        The table, with those two columns added.

    Examples
    --------
    >>> seen = {"mjd": [59000, 59001, 59002], "ra": [10] * 3, "dec": [5] * 3, "snr": [9, 8, 2]}
    >>> simgen.stamps.apply_cuts(seen).rows["status"].tolist()
    ['candidate', 'candidate', 'post-ingest: not significant']
    """
    cuts = cuts or Cuts()
    given = read_table(detections)
    absent: list[str] = []

    def optional(read: Callable[[str], Array], *aliases: str) -> Array | None:
        if name := given.find(*aliases):
            return read(name)
        absent.append(aliases[0])
        return None

    rows = {
        "mjd": given.mjd(given.require("the time", *TIME_COLUMNS)),
        "ra": given.degrees(given.require("the RA", "ra"), hours=True),
        "dec": given.degrees(given.require("the declination", "dec", "decl")),
        "snr": given.numbers(given.require("the significance", "snr", "significance")),
    }
    moments = optional(given.numbers, "xy_moments")
    failing = {f"pre-ingest: {name}": optional(given.flags, name) for name in cuts.pre_ingest_flags}
    failing["no time, position or snr"] = np.isnan(np.sum(list(rows.values()), axis=0))
    failing["post-ingest: not significant"] = rows["snr"] <= cuts.min_snr
    failing["post-ingest: not Gaussian"] = (
        None if moments is None else ~(moments < cuts.max_xy_moments)
    )
    failing |= {f"post-ingest: {n}": optional(given.flags, n) for n in cuts.post_ingest_flags}
    failed = {why: mask for why, mask in failing.items() if mask is not None}
    quality = ~np.any(list(failed.values()), axis=0)

    filters = optional(given.text, "filter", "band", "fid")
    rows |= {
        "filter": np.full(len(given), "") if filters is None else filters,
        "object_id": _objects(given, rows, quality, cuts.radius),
        "observation": _observations(given, rows["mjd"], cuts.window),
    }
    reached = np.zeros(len(given), int)
    reached[quality] = _tests_passed(table.take(rows, quality), cuts, filters is not None)
    for stage, why in enumerate(("too few detections", "too few filters", "scattered positions")):
        failed[f"post-ingest: {why}"] = reached == stage
    status = np.select(list(failed.values()), list(failed), CANDIDATE)
    added = {} if given.find("object_id") else {"object_id": rows["object_id"]}
    own = {name: given.values(name) for name in given.names}
    return CutDetections(own | added | {"status": status}, absent)


@spares_inputs
def write_cuts(
    output: PathLike, detections: TableLike, cuts: Cuts | None = None, *, overwrite: bool = False
) -> CutDetections:
    """Write the table that `apply_cuts` gives.

    Parameters
    ----------
    output : path
        A table, in the format of its extension.
    detections, cuts
        As for `apply_cuts`.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    CutDetections
        What was written.

    Examples
    --------
    >>> seen = {"mjd": [59000, 59001, 59002], "ra": [10, 10, 11], "dec": [5] * 3, "snr": [9] * 3}
    >>> simgen.stamps.write_cuts("candidates.csv", seen).summary()["status"]
    {'candidate': 2, 'post-ingest: too few detections': 1}
    """
    check_table_output(output, overwrite)
    result = apply_cuts(detections, cuts)
    write_table(result.rows, output, meta={"cuts": cuts or Cuts()}, overwrite=overwrite)
    return result


def _objects(given: InputTable, rows: Table, quality: Array, radius: float) -> Array:
    if name := given.find("object_id"):
        objects = given.ids(name)
        for row in np.flatnonzero(objects.astype(str) == ""):
            raise InputError(f"{given.path}, row {row + 1} below the header: {name} is empty.")
        return objects
    return group_positions(np.where(quality, rows["ra"], np.nan), rows["dec"], radius / 3600)


def _observations(given: InputTable, mjd: Array, gap: int) -> Array:
    """Rank each row's time among its field's distinct times; leave `gap` between fields."""
    name = given.find("field")
    field = given.coded_ids(name).codes.astype(int) + 1 if name else np.zeros(len(mjd), int)
    times = np.unique(mjd, return_inverse=True)[1]
    # The gap keeps a window from reaching into the next field.
    return np.unique(field * len(mjd) + times, return_inverse=True)[1] + field * gap


def _tests_passed(rows: Table, cuts: Cuts, has_filters: bool) -> Array:
    """Count the cuts that each row's object passes in turn, in its best window of observations.

    They are: enough detections, enough filters, and a small enough scatter in position. An
    empty cell is no further filter.
    """
    objects = np.unique(rows["object_id"], return_inverse=True)[1]
    order = np.lexsort((rows["observation"], objects))
    owner, observation = objects[order], rows["observation"][order]
    key = owner * (observation.max(initial=0) + cuts.window + 1) + observation
    first = np.searchsorted(key, key - cuts.window + 1)
    last = np.searchsorted(key, key, side="right")

    def in_window(values: Array) -> Array:
        running = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0, dtype=float)
        return running[last] - running[first]

    count, names = last - first, rows["filter"][order]
    filters = sum(in_window(names == name) > 0 for name in np.unique(names) if name)
    vectors = unit_vectors(rows["ra"][order], rows["dec"][order])
    offsets = (vectors - vectors[np.searchsorted(owner, owner)]) / _ARCSEC
    mean = in_window(offsets) / count[:, None]
    variance = in_window((offsets**2).sum(axis=1)) / count - (mean**2).sum(axis=1)
    passes = [
        count >= cuts.min_detections,
        np.full(len(count), np.maximum(filters, 1) >= cuts.min_filters if has_filters else True),
        variance <= cuts.max_scatter**2,
    ]
    best = np.zeros(len(order), int)
    np.maximum.at(best, owner, np.cumprod(passes, axis=0).sum(axis=0))
    return best[objects]
