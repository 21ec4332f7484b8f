"""The images behind a catalogue's times, where each source has its own, such as an HJD."""

import numpy as np

from simgen import table
from simgen.core.compiled import kernel
from simgen.core.lightcurves import LightCurves, offsets_of
from simgen.core.medians import group_medians
from simgen.pipeline.merging import on_epochs
from simgen.table import Array

_LIGHT_TRAVEL = 60 / 86400  # Heliocentric times differ by this much across seven degrees.


def are_images(curves: LightCurves) -> bool:
    """Say whether the epochs are plainly images: shared by many sources, and `well_apart`."""
    return bool(_shared(curves).all()) and well_apart(curves)


def well_apart(curves: LightCurves) -> bool:
    """Say whether no two epochs of a field and band are close enough to be one image."""
    close = np.flatnonzero(np.diff(curves.epochs["mjd"]) <= _LIGHT_TRAVEL) + 1
    return bool(np.isin(close, curves.pointings()).all())


def _shared(curves: LightCurves) -> Array:
    bounds = curves.pointings()
    rows = offsets_of(np.bincount(curves.measurements["epoch"], minlength=bounds[-1]))
    return np.diff(rows[bounds]) >= 1.5 * np.diff(bounds)


def image_starts(curves: LightCurves) -> Array:
    """Mark the epochs that begin an image. The rest are the same image, at another source's time.

    Times that many sources share are images already. Where each has its own, an image lasts half
    as long as the short gaps in a light curve.
    """
    mjd, epoch, bounds = curves.epochs["mjd"], curves.measurements["epoch"], curves.pointings()
    if are_images(curves):
        return np.ones(len(mjd), bool)
    import pandas as pd

    of = pointing_of(curves)[epoch]
    gaps = np.diff(mjd[epoch])
    within = (np.diff(curves.owner) == 0) & (np.diff(of) == 0) & (gaps > 0)
    short = pd.Series(gaps[within]).groupby(of[1:][within]).quantile(0.02)
    width = short.reindex(range(len(bounds) - 1), fill_value=0).to_numpy() / 2
    return _bins(mjd, bounds, np.where(_shared(curves), np.minimum(width, _LIGHT_TRAVEL), width))


def as_images(curves: LightCurves) -> tuple[LightCurves, Array]:
    """Give curves each of whose epochs is an image, and the image of each epoch that they had.

    The epochs gain `until`, the last of the times that count as that image.
    """
    starts = image_starts(curves)
    image = (np.cumsum(starts) - 1).astype(np.int32)
    until = curves.epochs["mjd"][np.roll(starts, -1)]
    return on_epochs(curves, table.take(curves.epochs, starts) | {"until": until}, image), image


def image_rms(curves: LightCurves) -> Array:
    """Give each epoch's rms, for which its sources' errors stand in if it isn't known."""
    epochs, measured = curves.epochs, curves.measurements
    if "rms" in epochs:
        return epochs["rms"]
    name = next(n for n in ("local_rms", "peak_flux_err", "flux_err") if n in measured)
    return group_medians(measured[name], measured["epoch"], table.length(epochs))


def pointing_of(curves: LightCurves) -> Array:
    """Give each epoch a rising number for its field and band."""
    bounds = curves.pointings()
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def measured_runs(curves: LightCurves) -> tuple[LightCurves, Array, Array]:
    """Keep the measurements that have a flux and a positive error, whatever their kind.

    Returns
    -------
    Those curves; and for each source and band that has any, its source and the runs' offsets.
    """
    error = curves.measurements["flux_err"]
    usable = np.isfinite(curves.measurements["flux"]) & (error > 0) & (error < np.inf)
    curves = curves if usable.all() else curves.where(usable)
    source, offsets = curves.by_band()
    filled = np.diff(offsets) > 0
    return curves, source[filled], offsets[np.append(True, filled)]


@kernel
def _bins(mjd: Array, bounds: Array, width: Array) -> Array:
    starts = np.zeros(len(mjd), np.bool_)
    for pointing in range(len(width)):
        end = -np.inf
        for epoch in range(bounds[pointing], bounds[pointing + 1]):
            if mjd[epoch] >= end:
                starts[epoch], end = True, mjd[epoch] + width[pointing]
    return starts
