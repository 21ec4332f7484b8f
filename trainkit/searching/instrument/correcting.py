"""A batch of a survey, with what its images did to their sources taken out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from simgen.core.lightcurves import LightCurves
from simgen.core.medians import group_medians
from simgen.pipeline.association import unit_vectors
from simgen.pipeline.gains import group_scatter
from simgen.table import Array, Table
from trainkit.quality.epochs import EpochQuality, clean_curves
from trainkit.quality.images import Calibration
from trainkit.searching.instrument.patches import centres, on_images
from trainkit.variability.settings import Quality

_FEWEST_FOR_A_SURFACE = 20
_FEWEST_IN_A_CLASS, _MOST_CLASSES = 50, 4


def correct(curves: LightCurves, quality: Quality | None) -> tuple[LightCurves, Table]:
    """Put a batch `on_images`, and with a `quality`, correct those images or drop them.

    Returns
    -------
    curves
        Measurements gain `row`, their place in the source's uncorrected curve, and `noise_scale`:
        the factor by which other sources of like brightness scatter more in that image than usual.
    images
        What was found of each image; nothing without a `quality`.
    """
    batch = on_images(curves)
    row = np.arange(batch.offsets[-1]) - np.repeat(batch.offsets[:-1], batch.counts)
    added = {"row": row.astype(np.int32), "noise_scale": np.ones(len(row), np.float32)}
    batch = replace(batch, measurements=batch.measurements | added)
    if quality is None:
        return batch, {}
    fit = Calibration(batch, quality, _surface(batch.sources))
    images, counts, epoch = fit.images, np.diff(fit.offsets), fit.curves.measurements["epoch"]
    rows = batch.offsets[fit.curves.owner] + fit.curves.measurements["row"]
    # `clean_curves` divides by each image's mean gain, so only the rest is subtracted here.
    mean = np.repeat(fit.gains.level, counts) * np.nan_to_num(images["gain"] - 1)[epoch]
    flux = batch.measurements["flux"].copy()
    flux[rows] -= np.where(images["shared"][epoch], 0, fit.gains.shift - mean)
    classes = np.repeat(_brightness_classes(fit), counts) + _MOST_CLASSES * epoch.astype(int)
    counted = np.repeat(counts > 1, counts)  # A lone point is its own level.
    added["noise_scale"][rows[counted]] = group_scatter(
        fit.gains.deviates[counted], classes[counted], _MOST_CLASSES * len(fit.pointing)
    )[1]
    batch = replace(batch, measurements=batch.measurements | {"flux": flux})
    return clean_curves(batch, EpochQuality(images, quality)), images


def _surface(sources: Table) -> Array | None:
    """Give each source's terms 1, x, y, x^2 + y^2 - 1, x^2 - y^2 and xy; None if there are none.

    x and y are its offsets over its patch's median radius, held within 3. In a patch of under
    `_FEWEST_FOR_A_SURFACE` sources, all terms but the first are 0.
    """
    patch = np.unique(sources["patch"], return_inverse=True)[1]
    crowded = np.bincount(patch)[patch] >= _FEWEST_FOR_A_SURFACE
    if "ra" not in sources or not crowded.any():
        return None
    where = unit_vectors(sources["ra"], sources["dec"])
    centre = centres(where, patch)
    east = np.cross([1e-9, 0, 1], centre)
    east /= np.linalg.norm(east, axis=1, keepdims=True).clip(1e-12)
    x, y = (np.sum(where * axis, axis=1) for axis in (east, np.cross(centre, east)))
    radius = np.fmax(group_medians(np.hypot(x, y), patch), 1e-9)[patch]
    x, y = np.clip([x / radius, y / radius], -3, 3)
    terms = np.nan_to_num([x, y, x * x + y * y - 1, x * x - y * y, x * y]) * crowded
    return np.column_stack([np.ones(len(x)), *terms])


def _brightness_classes(fit: Calibration) -> Array:
    """Sort the runs of each patch and band into classes of equal size, by their flux."""
    epoch = fit.curves.measurements["epoch"][fit.offsets[:-1]]
    runs = pd.Series(fit.gains.level).groupby(fit.pointing[epoch])
    count = runs.transform("count")
    classes = np.clip(count // _FEWEST_IN_A_CLASS, 1, _MOST_CLASSES)
    return ((runs.rank(method="first") - 1) * classes // count).to_numpy(int)
