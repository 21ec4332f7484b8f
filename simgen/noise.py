"""What a pipeline would measure for sources of known flux."""

import numpy as np

from simgen import table
from simgen.compiled import kernel
from simgen.settings import Noise, Survey
from simgen.table import Array, Table

# A failed fit loses up to this share of the flux, and this share of them quote a large error.
_MOST_LOST, _ADMITTED_FAILURES = 0.5, 0.5


def with_gains(images: Table, fields: int, noise: Noise, rng: np.random.Generator) -> Table:
    """Repeat one field's images for every field, and draw each image's `true_gain`."""
    count = table.length(images)
    epochs = table.take(images, np.tile(np.arange(count), fields))
    if fields > 1:
        width = len(str(fields))
        epochs["field"] = np.repeat([f"F{n + 1:0{width}}" for n in range(fields)], count)
    return epochs | {"true_gain": 1 + noise.gain_error * rng.standard_normal(count * fields)}


def measure(
    flux: Array,
    curve: Array,
    first_image: Array,
    epochs: Table,
    noise: Noise,
    threshold: float,
    rng: np.random.Generator,
    shared_gains: bool = True,
) -> tuple[Table, Array]:
    """Measure each source in every image of its field.

    A measurement is Gaussian about gain x flux, with variance rms^2 + (fraction x flux)^2. Each
    source keeps one place in the field, where its rms is log-uniform between the image's best
    and worst, and one fractional error, which is log-normal about the survey's.

    Parameters
    ----------
    flux
        True flux, with axes (curve, image).
    curve, first_image
        For each source, its row of `flux`, and the row of `epochs` where its field starts.
    shared_gains
        If false, every measurement has a gain error of its own, in place of its image's.

    Returns
    -------
    The measurements, and for each whether it exceeds `threshold` times its local rms.
    """
    sources = len(curve)
    spread = np.log(np.median(epochs["rms_max"] / epochs["rms_min"]))
    place = rng.random(sources)
    if spread > 0:
        place = np.expm1(place * spread) / np.expm1(spread)
    fraction = noise.fractional_error * log_normal(rng, noise.fractional_spread, sources)
    gain = epochs["true_gain"]
    if not shared_gains:
        fraction, gain = np.sqrt(fraction**2 + noise.gain_error**2), np.ones_like(gain)
    measured = rng.standard_normal(sources * flux.shape[1])
    depth = log_normal(rng, noise.depth_spread, sources)
    if noise.scatter_spread or noise.tail_spread:
        measured *= np.repeat(log_normal(rng, noise.scatter_spread, sources), flux.shape[1])
        measured *= log_normal(rng, noise.tail_spread, len(measured))
    if noise.skew:
        measured += noise.skew / 6 * (np.minimum(measured**2, 9) - 1)
    epoch, flux_err, seen = _measure(
        measured,
        flux,
        curve,
        first_image,
        place,
        depth,
        fraction,
        epochs["rms_min"],
        epochs["rms_max"],
        gain,
        float(noise.error_scale),
        float(noise.quoted_fraction),
        float(threshold),
    )
    if noise.failed_fraction:
        failure = np.maximum(1 - rng.random(len(measured)) / noise.failed_fraction, 0)
        admitted = rng.random(len(measured)) < _ADMITTED_FAILURES
        flux_err = np.hypot(flux_err, measured * failure * admitted * 2)
        measured *= 1 - _MOST_LOST * failure
    return {"epoch": epoch, "flux": measured, "flux_err": flux_err}, seen


def log_normal(rng: np.random.Generator, dex: float, size: int) -> Array:
    """Draw factors with a median of 1."""
    return np.exp(dex * np.log(10) * rng.standard_normal(size)) if dex else np.ones(size)


def covered(survey: Survey, sources: int, images: int, rng: np.random.Generator) -> Array:
    """Mark the images that cover each source, flattened from axes (source, image).

    They are spread evenly over the survey, as the visits of a mosaic are.
    """
    share = np.minimum(survey.coverage * log_normal(rng, survey.coverage_spread, sources), 1)
    visits = np.floor(np.outer(share, np.arange(images + 1)) + rng.random((sources, 1)))
    return np.diff(visits).ravel() > 0


@kernel
def _measure(
    deviates: Array,
    flux: Array,
    curve: Array,
    first_image: Array,
    place: Array,
    depth: Array,
    fraction: Array,
    rms_min: Array,
    rms_max: Array,
    gain: Array,
    error_scale: float,
    quoted_fraction: float,
    threshold: float,
) -> tuple[Array, Array, Array]:
    """Turn `deviates` into measured fluxes in place."""
    size, images = len(deviates), flux.shape[1]
    epoch, flux_err, seen = np.empty(size, np.int32), np.empty(size), np.empty(size, np.bool_)
    for source in range(len(curve)):
        true = flux[curve[source]]
        for step in range(images):
            # Unsigned indices spare the checks for negative ones.
            row, image = np.uint64(source * images + step), np.uint64(first_image[source] + step)
            rms = depth[source] * (
                rms_min[image] + place[source] * (rms_max[image] - rms_min[image])
            )
            signal = gain[image] * true[step]
            value = signal + np.sqrt(rms**2 + (fraction[source] * signal) ** 2) * deviates[row]
            deviates[row], epoch[row], seen[row] = value, image, value > threshold * rms
            flux_err[row] = np.sqrt((error_scale * rms) ** 2 + (quoted_fraction * value) ** 2)
    return epoch, flux_err, seen
