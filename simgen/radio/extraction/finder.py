"""The point sources of one image: those that stand out, and those that are asked for."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from simgen import table
from simgen.core.errors import InputError
from simgen.pipeline.association import separation
from simgen.radio.extraction.background import cell_centres, find_peaks, interpolate, noise_maps
from simgen.radio.extraction.fitting import distinct, fit_blind, fit_forced
from simgen.radio.images.fits import Image, read_image
from simgen.radio.settings import Extraction
from simgen.table import Array, Table

MEASURED = ("ra", "dec", "flux", "local_rms", "peak_flux_err")
"""The columns of a blind or a forced fit."""

EPOCH = (
    *("mjd", "exposure", "frequency", "bandwidth", "beam_major", "beam_minor"),
    *("rms", "rms_min", "rms_max"),
)
"""What is noted of each image."""


def covers(image: Image, ra: Array, dec: Array, radius: float | None) -> Array:
    """Mark the positions that fall on a pixel with data, within `radius` of the middle."""
    x, y = np.rint(image.to_pixels(ra, dec))
    inside = (x >= 0) & (y >= 0) & (x < image.data.shape[1]) & (y < len(image.data))
    inside &= separation(ra, dec, *np.array(image.middle)) <= (radius or 90)
    values = image.data[y[inside].astype(int), x[inside].astype(int)]
    inside[inside] = np.isfinite(values) & (values != 0)
    return inside


def search(extraction: Extraction, threshold: float, given: Image | Path) -> dict[str, Array]:
    """Find and fit the sources whose peaks are over `threshold` times the local rms.

    Returns
    -------
    The `MEASURED` columns and `halo`; the image's `stokes`, `middle` and `epoch`, in the order of
    `EPOCH`; and for `force`, the noise `maps` and all the `fits` in pixels, which include those
    outside the radius. Of an image that is blank or has no noise, only its `stokes`.
    """
    image = _loaded(given)
    data, form = image.data, image.form
    if not 1e-4 < np.linalg.eigvalsh(form).mean() < 3:
        raise InputError(
            f"{image.name} has a beam ({image.beam.major:g} degrees) that doesn't suit its "
            "pixels; give BMAJ and BMIN in degrees."
        )
    maps = noise_maps(data, form, extraction.cell)
    if np.isnan(maps).any():
        return {"stokes": np.array([image.stokes])}
    x, y = find_peaks(data, maps, threshold)
    keep = distinct(x, y, form)
    x, y = x[keep], y[keep]
    background, rms = interpolate(maps, data.shape, x, y)
    fits = fit_blind(data, x, y, background, extraction.analysis * rms, image.forms(x, y))
    ra, dec = image.to_sky(fits[:, 0], fits[:, 1])
    # A peak on the wing of a brighter source may owe all its height to that source.
    real = fits[:, 2] > min(threshold, extraction.analysis) * rms
    wanted = real & covers(image, ra, dec, extraction.radius)
    columns = ra, dec, fits[:, 2], rms, _errors(image, fits, rms)
    found = {name: values[wanted] for name, values in zip(MEASURED, columns, strict=True)}
    found["halo"] = _halo(image, fits[wanted], background[wanted], fits[real])

    noise = _rms_within(image, maps, extraction.radius)
    epoch = [image.mjd, image.exposure, image.frequency, image.bandwidth]
    epoch += [image.beam.major, image.beam.minor, np.median(noise), noise.min(), noise.max()]
    found |= {"stokes": np.array([image.stokes]), "middle": np.array(image.middle)}
    return found | {"epoch": np.array(epoch), "maps": maps, "fits": fits[real]}


def _halo(image: Image, sources: Array, background: Array, fits: Array) -> Array:
    """Give the mean residual flux one FWHM from each source, on four sides, after all `fits`."""
    axes = np.sqrt(4 * np.log(2)) * np.linalg.inv(np.linalg.cholesky(image.form))
    x, y = (sources[:, :2] + np.r_[axes, -axes][:, np.newaxis]).reshape(-1, 2).T
    left = fit_forced(image.data, x, y, np.tile(background, 4), fits, image.forms(x, y))
    return np.nan_to_num(left).reshape(4, -1).mean(axis=0)


def _errors(image: Image, places: Array, rms: Array) -> Array:
    """Give the rms or, where the imager took a source's flux from its spectrum, that fit's error.

    Far off axis in a wide band, the flux at the central frequency is in part an extrapolation.
    """
    if not table.length(image.fitted):
        return rms
    listed = KDTree(np.column_stack([image.fitted["x"], image.fitted["y"]]))
    nearest = listed.query(places[:, :2], distance_upper_bound=1)[1]
    return np.maximum(rms, np.append(image.fitted["flux_err"], 0)[nearest])


def _rms_within(image: Image, maps: Array, radius: float | None) -> Array:
    """List the rms of the map's cells within `radius` of the middle, or if none, the middle's."""
    shape = image.data.shape
    used = covers(image, *image.to_sky(*cell_centres(maps, shape)), radius)
    middle = np.array([shape[::-1]]).T / 2
    return maps[1][used] if used.any() else interpolate(maps, shape, *middle)[1]


def force(
    ra: Array, dec: Array, extraction: Extraction, task: tuple[Image | Path, Table, Array]
) -> Table:
    """Fit the fluxes of the sources that an image covers but that were not found in it.

    `task` is the image, what `search` gave for it, and the rows of the sources that it found.
    In the result, `source` gives the rows of those that were fitted.
    """
    given, searched, seen = task
    image, row = _loaded(given), np.delete(np.arange(len(ra)), seen)
    row = row[covers(image, ra[row], dec[row], extraction.radius)]
    x, y = image.to_pixels(ra[row], dec[row])
    background, rms = interpolate(searched["maps"], image.data.shape, x, y)
    flux = fit_forced(image.data, x, y, background, searched["fits"], image.forms(x, y))
    columns = ra[row], dec[row], flux, rms, _errors(image, np.column_stack([x, y]), rms)
    return dict(zip(MEASURED, columns, strict=True)) | {"source": row}


def _loaded(image: Image | Path) -> Image:
    return image if isinstance(image, Image) else read_image(image)
