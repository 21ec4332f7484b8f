"""A row of features for each source and band of any catalogue, a block at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.photometry import in_given_unit
from simgen.core.settings import Policy
from simgen.io.batches import Curves, map_curves, outline
from simgen.io.options import is_stored, reading_for
from simgen.io.settings import Reading
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import resumable, scratch_run
from simgen.table import Array, Table
from trainkit.catalogues import files_read
from trainkit.quality.epochs import EpochQuality, assess_images, clean_curves
from trainkit.quality.references import images_of
from trainkit.settings import PAPER_FEATURES
from trainkit.variability.running import running
from trainkit.variability.selection import (
    FEATURES,
    PEAK,
    SHAPE,
    Runs,
    check_features,
    compute,
    spelt_out,
)
from trainkit.variability.settings import Cleaning

if TYPE_CHECKING:
    import astropy.table
    import pandas as pd

Catalogue: TypeAlias = "PathLike | LightCurves | pd.DataFrame | astropy.table.Table"


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """Some of a catalogue's rows, with the light curves behind them where there are any.

    `meta` describes the whole catalogue: its `source`, its `origin` if that is "simulated", and
    the rows that were `skipped`.
    """

    rows: Table
    curves: LightCurves | None = None
    policy: Policy | None = None
    meta: dict[str, Any] = field(default_factory=dict)


def curve_features(curves: LightCurves, names: Sequence[str] = PAPER_FEATURES) -> Table:
    """Give a row for each source and band, under the curves' forced-fit policy.

    A row has its source's columns, `curve` (that source's row in `curves`), `band` and
    `threshold` where known, `points`, `mean_flux`, the paper's four features and any others in
    `names`, which may be ("all",). A source that was never detected has one row, with no points
    and NaN features.
    """
    source, offsets = curves.by_band()
    rows = curves.sources if len(source) == len(curves) else table.take(curves.sources, source)
    rows = rows | {"curve": source}
    if "band" in curves.epochs:
        bands = np.append(curves.epochs["band"], "")
        observed = offsets[:-1] < offsets[1:]
        first = np.full(len(source), -1)
        first[observed] = curves.measurements["epoch"][offsets[:-1][observed]]
        rows["band"] = bands.take(first)
    if curves.threshold is not None:
        rows["threshold"] = np.full(len(source), float(curves.threshold))
    return rows | compute(Runs(curves, source, offsets), names)


def first_of_each_source(rows: Table) -> Array:
    """Mark the first of each source's rows, of which it has one for each band."""
    names = [rows[name] for name in ("input", "field", "source_id") if name in rows]
    first = np.ones(table.length(rows), bool)
    first[1:] = np.any([name[1:] != name[:-1] for name in names], axis=0)
    return first


def running_features(curves: LightCurves) -> Table:
    """Give a row for each usable measurement, with its curve's `eta` and `v` up to that time.

    Parameters
    ----------
    curves
        Light curves; their forced-fit policy says which measurements count.

    Returns
    -------
    dict of arrays
        `source_id`, `mjd`, `flux` and `flux_err` (Jy), `eta`, `v`, and any `field` and `band`.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = {"source_id": 1, "mjd": [60000, 60001, 60002], "flux_Jy": [1, 3, 2], "flux_err": 1}
    >>> running_features(simgen.read_catalogue(pd.DataFrame(rows)))["eta"].tolist()
    [0.0, 2.0, 1.0]
    """
    runs = Runs(curves, *curves.by_band())
    flux, flux_err, offsets = runs.usable
    owner, epoch = np.repeat(runs.source, np.diff(offsets)), curves.measurements["epoch"][runs.rows]
    rows: Table = {
        n: curves.sources[n][owner] for n in ("source_id", "field") if n in curves.sources
    }
    rows |= {name: curves.epochs[name][epoch] for name in ("band", "mjd") if name in curves.epochs}
    eta, v = running(flux, flux_err, offsets)
    return rows | {"flux": flux, "flux_err": flux_err, "eta": eta, "v": v}


Opened: TypeAlias = Curves | FeatureBlock
"""Light curves in memory, in one of our files or in pieces; or a table of features."""


@contextmanager
def opened(
    catalogue: Catalogue,
    names: Sequence[str],
    reading: Reading | None,
    workers: Workers | None,
    output: PathLike | None = None,
) -> Iterator[Opened]:
    """Open a catalogue: in memory, or if it can be streamed, on disk.

    A table of features must hold the `names`. Large Parquet is regrouped by source into pieces,
    which lie in `OUTPUT.partial` until the `with` block ends.
    """
    check_features(names)
    reading = reading_for([catalogue], reading)
    if isinstance(catalogue, LightCurves):
        yield catalogue
    elif isinstance(catalogue, str | os.PathLike) and is_stored(Path(catalogue)):
        yield Path(catalogue)
    else:
        from simgen.io.readers.parquet import large_parts

        if parts := large_parts(catalogue, reading):
            from simgen.io.parts.regrouping import regroup

            files, token = files_read([catalogue], reading, [Path(output or "")])
            with resumable(output, [reading, token], 0, files) if output else scratch_run() as run:
                yield regroup(parts, run, workers)
        else:
            yield _read(catalogue, names, reading or Reading())


def assessed(given: Opened, cleaning: Cleaning, workers: Workers | None) -> EpochQuality | None:
    """Measure each image's gain, and decide which images to reject, in flat memory.

    Give None if there is nothing to do: for features, cleaned curves, or no `cleaning`.
    """
    if isinstance(given, FeatureBlock) or cleaning.epochs == "none":
        return None
    if "quality" in outline(given).meta:
        return None
    images = images_of(given, cleaning.quality, workers)
    found = assess_images(images, cleaning.quality)
    found = replace(found, epochs=found.epochs | {"until": images.epochs["until"]})
    return found if cleaning.epochs == "all" else found.faults_only()


def feature_blocks(
    given: Opened,
    names: Sequence[str],
    workers: Workers | None,
    epochs: EpochQuality | None = None,
    then: Callable[[FeatureBlock], Any] = lambda block: block,
) -> Iterator[Any]:
    """Yield each batch's `FeatureBlock`, or what `then` makes of it in the worker that computed it.

    Light curves are first cleaned as `epochs` says.
    """
    if isinstance(given, FeatureBlock):
        return map(then, [given])

    def work(raw: LightCurves) -> Any:
        curves = cleaned(raw, epochs)
        return then(FeatureBlock(curve_features(curves, names), curves, raw.policy, curves.meta))

    return map_curves(work, given, workers, "features")


def cleaned(curves: LightCurves, epochs: EpochQuality | None) -> LightCurves:
    """Drop the curves' points in rejected `epochs`, and divide the others by their gains."""
    if epochs is None or not (epochs.corrected | epochs.epochs["rejected"]).any():
        return curves
    own = epochs if epochs.describes(curves.epochs) else epochs.on(curves.epochs)
    # The count of dropped measurements would be this block's alone.
    return replace(
        clean_curves(curves, own) if own else curves,
        meta=curves.meta | {"quality": epochs.summary()},
    )


def features(
    catalogue: Catalogue,
    names: Sequence[str] = PAPER_FEATURES,
    workers: Workers | None = None,
    reading: Reading | None = None,
) -> "pd.DataFrame":
    """Compute the variability features of each source and band, from the fluxes as they are.

    Parameters
    ----------
    catalogue
        Light curves, anything that `read_catalogue` takes, or a table of features.
    names
        Features beyond the paper's four, which are always given; ("all",) for every one.
    workers
        How to share out the work.
    reading
        How to read a pipeline's export.

    Returns
    -------
    pandas.DataFrame
        A row for each source and band, with fluxes in Jy and times in days. Fluxes that came in
        another unit are given in that too, as `mean_mag` or `mean_flux_mJy`.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = {"source_id": "A", "mjd": [60000, 60001], "flux_Jy": [1, 3], "flux_err": 0.5}
    >>> features(pd.DataFrame(rows), ["m"])[["source_id", "eta", "flux_ratio"]]
      source_id  eta  flux_ratio
    0         A  8.0         1.5
    """
    import pandas as pd

    with opened(catalogue, names, reading, workers) as given:
        blocks = feature_blocks(given, names, workers)
        rows = table.concatenate(
            [b.rows | in_given_unit(b.rows, b.meta.get("flux_unit")) for b in blocks]
        )
    return pd.DataFrame(rows).drop(columns="curve", errors="ignore")


def _read(catalogue: Any, names: Sequence[str], reading: Reading) -> LightCurves | FeatureBlock:
    from simgen.io.features import read_curves_or_features

    read = read_curves_or_features(
        catalogue, reading, (*FEATURES, *SHAPE, *(n + PEAK for n in FEATURES))
    )
    if isinstance(read, LightCurves):
        return read
    rows, meta = read
    if missing := [name for name in spelt_out(names, ()) if name not in rows]:
        raise InputError(
            f"{meta['source']} holds features but not '{missing[0]}'; supply the light curves."
        )
    return FeatureBlock(rows, None, meta.pop("policy"), meta)
