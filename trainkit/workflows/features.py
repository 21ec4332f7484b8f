"""A catalogue's features as a file, with the account of its epochs if that is asked for."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.photometry import in_given_unit
from simgen.io.settings import Reading
from simgen.io.tables.writing import check_table_output, table_writer
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.output import PathLike, check_output, staged
from simgen.runtime.parallel import Workers
from simgen.table import Table
from trainkit.feature_table import (
    Catalogue,
    FeatureBlock,
    assessed,
    feature_blocks,
    opened,
    running_features,
)
from trainkit.settings import PAPER_FEATURES
from trainkit.variability.settings import Cleaning, Quality

_LEADING = ("source_id", "field", "band", *PAPER_FEATURES)


@dataclass(frozen=True, kw_only=True)
class WrittenFeatures(Account):
    """What `write_features` wrote, beside the `Account` of how the catalogue was read.

    Attributes
    ----------
    output, running, report
        The files.
    rows
        The number in `output`, one for each source and band.
    policy, match_radius
        The forced-fit policy, and the radius by which any detections were associated.
    quality
        With `clean` or `report`: the epochs, counted by what is or would be done to them.
    """

    output: PathLike
    rows: int
    running: PathLike | None
    report: PathLike | None
    policy: str | None
    match_radius: float | None
    quality: dict[str, Any] | None


@spares_inputs
def write_features(
    catalogue: Catalogue,
    output: PathLike,
    names: Sequence[str] = PAPER_FEATURES,
    *,
    clean: bool = False,
    report: PathLike | None = None,
    running: PathLike | None = None,
    quality: Quality | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> WrittenFeatures:
    """Write the table that `features` gives, a block at a time.

    Parameters
    ----------
    catalogue, names, reading, workers
        As for `features`.
    output
        A table: CSV, ECSV, FITS, Parquet, HDF5, VOTable (.vot), MRT or LaTeX (.tex).
    clean
        First drop bad epochs and divide out the others' gains. Otherwise the statistics are raw.
    report
        An HTML page on the epochs' quality, which shows what `clean` does or would do.
    running
        A second table, of eta and V after each measurement.
    quality
        When an epoch is bad.
    overwrite
        Replace files that exist.

    Returns
    -------
    WrittenFeatures

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=200), seed=1)
    >>> written = write_features(curves, "features.csv", clean=True)
    >>> written.rows, written.quality["corrected"]
    (200, 10)
    """
    outputs = [Path(path).resolve() for path in (output, running, report) if path]
    if len(set(outputs)) < len(outputs):
        raise InputError("`output`, `running` and `report` need different names.")
    for path in filter(None, (output, running)):
        check_table_output(path, overwrite)
    if report:
        check_output(report, overwrite)
    if not (clean or report) and quality not in (None, Quality()):
        raise InputError(
            "the settings of epoch quality have no effect without `clean` or `report`."
        )
    with ExitStack() as stack:
        given = stack.enter_context(opened(catalogue, names, reading, workers, output))
        if isinstance(given, FeatureBlock) and (clean or report or running):
            asked = "clean" if clean else "report" if report else "running"
            raise InputError(
                f"`{asked}` needs light curves, and the catalogue holds only features."
            )
        cleaning = Cleaning().changed(bool(clean or report), quality)
        epochs = assessed(given, cleaning, workers)
        if report and epochs is None:
            raise InputError("these curves were cleaned before; `report` needs the raw ones.")
        blocks = feature_blocks(given, names, workers, epochs if clean else None)
        first = next(blocks)
        meta = first.meta | {"policy": first.policy, "cleaning": cleaning if clean else None}
        rows, unit = 0, first.meta.get("flux_unit")
        append = stack.enter_context(table_writer(output, meta=meta, overwrite=overwrite))
        if running:
            extend = stack.enter_context(table_writer(running, meta=meta, overwrite=overwrite))
        if report and epochs:
            from trainkit.report.quality import write_quality_page

            page = stack.enter_context(staged(report, overwrite))
            write_quality_page(page, epochs, meta | {"settings": epochs.settings})
        for block in chain([first], blocks):
            append(_ordered(block.rows) | in_given_unit(block.rows, unit))
            rows += table.length(block.rows)
            if running and block.curves is not None:
                extend((so_far := running_features(block.curves)) | in_given_unit(so_far, unit))
    read = dict(Account.of(first.meta))
    read |= {"policy": first.policy, "match_radius": first.meta.get("match_radius")}
    treated = {"applied": clean} | epochs.summary() if epochs else None
    return WrittenFeatures(
        output=output, rows=rows, running=running, report=report, quality=treated, **read
    )


def _ordered(rows: Table) -> Table:
    leading = {name: rows[name] for name in _LEADING if name in rows}
    return leading | {name: column for name, column in rows.items() if name != "curve"}
