"""Light curves in HDF5, written and read a block of sources at a time."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.io import hdf5
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, staged

FORMAT = "lightcurves"


@spares_inputs
def write_curves(
    curves: LightCurves | Iterable[LightCurves],
    output: PathLike,
    *,
    overwrite: bool = False,
) -> None:
    """Write light curves, as HDF5 or as a table with a row for each measurement.

    Parameters
    ----------
    curves
        Light curves, whole or as blocks of sources that share their epochs.
    output
        A name that ends in .csv, .ecsv, .fits, .parquet, .vot, .mrt or .tex gets the rows of
        `to_pandas`. Any other gets our HDF5 format, which is smaller and faster.
    overwrite
        Whether to replace an existing file.

    Examples
    --------
    >>> simgen.write_curves(simgen.stable(simgen.Stable(sources=3), seed=1), "stable.csv")
    >>> curves = simgen.read_catalogue("stable.csv")
    >>> len(curves), len(curves.epochs["mjd"]), curves.policy
    (3, 10, 'trap')
    """
    if Path(output).suffix.lower() in hdf5.TABLE_FORMATS:
        from simgen.io.tables.writing import write_table

        whole = curves if isinstance(curves, LightCurves) else LightCurves.concatenate([*curves])
        write_table(whole.long_table(), output, meta=whole.meta, overwrite=overwrite)
        return
    with staged(output, overwrite) as path, hdf5.create(path, FORMAT, {}) as file:
        for block in [curves] if isinstance(curves, LightCurves) else curves:
            append_curves(file, block)


def append_curves(group: h5py.Group, block: LightCurves) -> None:
    """Add a block of sources. The first block brings the epochs and the provenance."""
    if "offsets" not in group:
        hdf5.write_meta(group, block.meta | {"policy": block.policy, "threshold": block.threshold})
        hdf5.append_table(group, "epochs", block.epochs)
        hdf5.append_column(group, "offsets", block.offsets)
    else:
        hdf5.append_column(group, "offsets", block.offsets[1:] + group["offsets"][-1])
    hdf5.append_table(group, "sources", block.sources)
    narrow = block.measurements["epoch"].astype(np.min_scalar_type(len(block.epochs["mjd"])))
    hdf5.append_table(group, "measurements", block.measurements | {"epoch": narrow})


def read_curves(path: PathLike, sources: slice = slice(None)) -> LightCurves:
    """Read one of our HDF5 files of light curves.

    Parameters
    ----------
    path
        The file. For a table or a pipeline's export, use `read_catalogue`.
    sources
        The range of sources to read.

    Returns
    -------
    LightCurves

    Examples
    --------
    >>> simgen.write_curves(simgen.stable(simgen.Stable(sources=9), seed=1), "stable.h5")
    >>> len(simgen.read_curves("stable.h5", slice(2, 6)))
    4
    """
    if sources.step not in (None, 1):
        raise InputError("`sources` must be a range with no step; `select` then takes any of them.")
    with hdf5.open_file(path, FORMAT) as file:
        return curves_in(file, sources)


def curves_in(group: h5py.Group, sources: slice = slice(None)) -> LightCurves:
    """Read a range of the sources that `append_curves` put in a group."""
    for part in ("offsets", "sources", "epochs", "measurements"):
        if part not in group:
            raise InputError(f"{group.file.filename} lacks its '{part}'; write it again.")
    start, stop, _ = sources.indices(len(group["offsets"]) - 1)
    offsets = group["offsets"][start : max(start, stop) + 1]
    meta = hdf5.read_meta(group)
    measurements = hdf5.read_table(group["measurements"], slice(offsets[0], offsets[-1]))
    return LightCurves(
        sources=hdf5.read_table(group["sources"], slice(start, stop)),
        epochs=hdf5.read_table(group["epochs"]),
        measurements=measurements | {"epoch": measurements["epoch"].astype(np.int32)},
        offsets=offsets - offsets[0],
        policy=meta.pop("policy"),
        threshold=meta.pop("threshold"),
        meta=meta,
    )
