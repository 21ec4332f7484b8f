"""A row of features for each source and band of any catalogue, a block at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from simgen import table
from simgen.errors import InputError, unknown
from simgen.io import curves as curve_files
from simgen.io import hdf5
from simgen.io.output import PathLike
from simgen.lightcurves import BLIND, NOT_NEW, LightCurves
from simgen.parallel import Workers, parallel_map
from simgen.settings import Policy
from simgen.table import Table
from trainkit.settings import PAPER_FEATURES
from trainkit.variability.moments import moments

if TYPE_CHECKING:
    import pandas as pd

Catalogue: TypeAlias = "PathLike | LightCurves"


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """Some of a catalogue's rows, with the light curves behind them where there are any."""

    rows: Table
    curves: LightCurves | None = None
    policy: Policy | None = None
    meta: dict[str, Any] = field(default_factory=dict)


def curve_features(curves: LightCurves, names: Sequence[str] = PAPER_FEATURES) -> Table:
    """Give a row for each source and band, under the curves' forced-fit policy.

    A row has its source's columns, `curve` (that source's row in `curves`), `band` and
    `threshold` where known, `points`, `mean_flux`, the paper's four features and any others in
    `names`. A source that was never detected has one row, with no points and NaN features.
    """
    source, offsets = curves.by_band()
    measured = curves.measurements
    flux = measured["flux"]
    if curves.policy == "trap1":
        flux = np.where(measured["kind"] == BLIND, flux, np.nan)
    rows = curves.sources if len(source) == len(curves) else table.take(curves.sources, source)
    rows = rows | {"curve": source}
    if "band" in curves.epochs:
        observed = offsets[:-1] < offsets[1:]
        rows["band"] = np.zeros(len(source), curves.epochs["band"].dtype)
        rows["band"][observed] = curves.epochs["band"][measured["epoch"][offsets[:-1][observed]]]
    if curves.threshold is not None:
        rows["threshold"] = np.full(len(source), float(curves.threshold))
    rows |= moments(flux, measured["flux_err"], offsets)
    for name in names:
        if name not in rows:
            raise unknown("feature", name, PAPER_FEATURES)
    return rows


def feature_blocks(
    catalogue: Catalogue,
    names: Sequence[str] = PAPER_FEATURES,
    workers: Workers | None = None,
) -> Iterator[FeatureBlock]:
    """Yield the features of light curves or of a feature table, in blocks of sources."""
    if isinstance(catalogue, LightCurves):
        yield _block(catalogue, names)
    elif hdf5.format_of(catalogue) is not None:
        parts = list(curve_files.source_blocks(catalogue))
        read = partial(_stored_block, Path(catalogue).resolve(), names)
        yield from parallel_map(read, parts, workers, label="features")
    else:
        yield _trap_ml_table(Path(catalogue))


def features(
    catalogue: Catalogue,
    names: Sequence[str] = PAPER_FEATURES,
    workers: Workers | None = None,
) -> "pd.DataFrame":
    """Compute the variability features of each source and band."""
    import pandas as pd

    blocks = [block.rows for block in feature_blocks(catalogue, names, workers)]
    return pd.DataFrame(table.concatenate(blocks)).drop(columns="curve", errors="ignore")


def _block(curves: LightCurves, names: Sequence[str]) -> FeatureBlock:
    return FeatureBlock(curve_features(curves, names), curves, curves.policy, curves.meta)


def _stored_block(path: Path, names: Sequence[str], part: slice) -> FeatureBlock:
    return _block(curve_files.read_curves(path, part), names)


_TRAP_ML_COLUMNS = {
    "source_id": "#Runcat",
    "eta": "eta",
    "v": "V",
    "max_flux": "flux",
    "flux_ratio": "fluxrat",
    "points": "dpts",
    "ra": "RA",
    "dec": "Dec",
    "sigma_worst": "maxRmsSigma",
    "sigma_best": "minRmsSigma",
    "threshold": "detectionThreshold",
}


def _trap_ml_table(path: Path) -> FeatureBlock:
    """Read a TraP_ML_tools table. Its simulated ones are named `sim_FAMILY_trans_data.csv`."""
    import pandas as pd

    read = pd.read_csv(path)
    if missing := set(_TRAP_ML_COLUMNS.values()) - set(read):
        raise InputError(f"{path} lacks the columns {', '.join(sorted(missing))}.")
    rows = {ours: read[theirs].to_numpy() for ours, theirs in _TRAP_ML_COLUMNS.items()}
    new = read["ttype"].to_numpy() != 2
    rows["new_source"] = np.where(new, read["ttype"], NOT_NEW).astype(np.int8)
    rows |= {n: np.where(new, rows[n], np.nan) for n in ("sigma_best", "sigma_worst", "threshold")}
    rows["band"] = np.array([f"{frequency:g}" for frequency in read["freq"]])
    # IDs repeat between files.
    rows["group"] = table.group_keys(np.full(len(new), path.stem), rows["source_id"])
    meta = {"source": path, "layout": "trap-ml-tools"}
    if simulated := re.fullmatch(r"sim_(?:single_)?(\w+)_trans_data", path.stem):
        rows["family"] = np.full(len(new), simulated[1])
        meta["origin"] = "simulated"
    return FeatureBlock(rows, None, "trap", meta)
