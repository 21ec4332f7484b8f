"""Labelled sets of stamps, with both the paper's features and ours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Summary
from simgen.io import hdf5
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.limits import require_disk
from simgen.runtime.output import PathLike, staged
from simgen.runtime.parallel import Workers, parallel_map
from simgen.stamps.cutouts import UNLABELLED
from simgen.stamps.reading.blocks import StampInputs, stamp_blocks
from simgen.stamps.reading.labels import listed
from simgen.stamps.settings import StampReading
from trainkit.evaluation.splits import object_groups
from trainkit.hybrid.dataset import FORMAT, Dataset
from trainkit.stamps.features import stamp_features

CLASSES = ("bogus", "real")

_MOST_NAMED = 200  # For each reason; the rest are only counted.


@dataclass(frozen=True)
class StampSetWritten(Summary):
    """The stamps in a set, their images, and the names of those left out, by reason."""

    output: PathLike
    real: int
    bogus: int
    channels: tuple[str, ...]
    skipped: dict[str, str]


def build_stamp_set(
    stamps: StampInputs, *, reading: StampReading | None = None, workers: Workers | None = None
) -> Dataset:
    """Describe labelled stamps by their features, in memory, without keeping their pixels.

    Stamps that have no label or can't be used are left out; `meta["skipped"]` names them.

    Parameters
    ----------
    stamps : path, Stamps, or a list of them
        What `simgen.stamps.read_stamps` takes; globs are expanded.
    reading : StampReading, optional
        Their labels, and the order of their images.
    workers : Workers, optional
        Where the features are measured.

    Returns
    -------
    Dataset
        What `train` takes.

    Examples
    --------
    >>> stamps = simgen.stamps.simulate_stamps(simgen.stamps.StampCounts(real=2, bogus=3), seed=1)
    >>> dataset = trainkit.build_stamp_set(stamps)
    >>> len(dataset), sum(name.startswith("pixel_") for name in dataset.features)
    (5, 400)
    """
    return _assemble(expand(stamps), reading, workers)


@spares_inputs
def write_stamp_set(
    output: PathLike,
    stamps: StampInputs,
    *,
    reading: StampReading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> StampSetWritten:
    """Write what `build_stamp_set` would return, with the pixels, in flat memory.

    Parameters
    ----------
    output : path
        The HDF5 file to write.
    stamps, reading, workers
        As for `build_stamp_set`.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    StampSetWritten
        The counts.

    Examples
    --------
    >>> stamps = simgen.stamps.simulate_stamps(simgen.stamps.StampCounts(real=2, bogus=3), seed=1)
    >>> trainkit.write_stamp_set("set.h5", stamps).bogus
    3
    """
    inputs: list[Any] = expand(stamps)
    ours = [item for item in inputs if isinstance(item, Path) and hdf5.format_of(item)]
    require_disk(output, 1.2 * sum(path.stat().st_size for path in ours))
    with staged(output, overwrite) as path, hdf5.create(path, FORMAT, {}) as file:
        hdf5.write_meta(file, meta := _assemble(inputs, reading, workers, file).header())
    skipped = {why: listed(some["stamps"], some["count"]) for why, some in meta["skipped"].items()}
    return StampSetWritten(output, **meta["counts"], channels=meta["channels"], skipped=skipped)


def _assemble(
    inputs: list[Any], reading: StampReading | None, workers: Workers | None, file: Any = None
) -> Dataset:
    """Measure the usable stamps. With an open `file`, their rows and pixels go there instead."""
    counts, kept = dict.fromkeys(reversed(CLASSES), 0), []
    skipped: dict[str, Any] = {}
    origins: list[dict[str, Any]] = []
    blocks = stamp_blocks(inputs, reading)
    measured = parallel_map(lambda s: (s, stamp_features(s)), blocks, workers, label="features")
    for block, features in measured:
        rows = dict(block.rows)
        reasons = np.where(rows["label"] == UNLABELLED, "no label", rows.pop("note"))
        usable, classes = reasons == "", np.array(CLASSES)[rows["label"].clip(0)]
        for why, name in zip(reasons[~usable].tolist(), rows["source_id"][~usable], strict=True):
            some = skipped.setdefault(why, {"count": 0, "stamps": []})
            some["count"] += 1
            some["stamps"] += [str(name)] if some["count"] <= _MOST_NAMED else []
        counts = {name: n + int(np.sum(classes[usable] == name)) for name, n in counts.items()}
        origins += [] if block.meta in origins[-1:] else [block.meta]
        family = np.where(rows["family"] == "", classes, rows["family"])
        rows |= features | {"group": object_groups(rows), "family": family}
        chosen = slice(None) if usable.all() else usable
        if not file:
            kept.append(table.take(rows, chosen))
        elif usable.any():
            hdf5.append_table(file, "rows", table.take(rows, chosen))
            hdf5.append_table(file, "images", table.take(block.images, chosen))
    for name in (name for name, count in counts.items() if count == 0):
        listing = "".join(f" ({why}: {some['count']:,})" for why, some in skipped.items())
        fix = "give `labels`" if "no label" in skipped else "add some to `stamps`"
        raise InputError(
            f"no usable stamp is labelled {name}{listing}; a set needs both, so {fix}."
        )
    meta = {
        "inputs": origins,
        "channels": tuple(block.images),
        "skipped": skipped,
        "counts": counts,
    }
    return Dataset({} if file else table.concatenate(kept), tuple(features), "stamps", meta=meta)
