"""What a pipeline would measure for sources of known flux."""

import numpy as np

from simgen import table
from simgen.core.compiled import kernel
from simgen.core.settings import Noise, Survey
from simgen.table import Array, Arrays, Table

# A failed fit loses up to this share of the flux, and this share of them quote a large error.
_MOST_LOST, _ADMITTED_FAILURES = 0.5, 0.5
_CHUNK = 512


def with_gains(images: Table, fields: int, noise: Noise, rng: np.random.Generator) -> Table:
    """Repeat one field's images for each field; draw each `true_gain` from N(1, `gain_error`)."""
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

    A measurement is Gaussian about gain x flux, with variance rms^2 + (fraction x flux)^2, and
    in an optical image that of the source's own photons, which the quoted error includes. Each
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
    measured = _standard_normal(rng, sources * flux.shape[1])
    depth = log_normal(rng, noise.depth_spread, sources)
    if noise.scatter_spread or noise.tail_spread:
        measured *= np.repeat(log_normal(rng, noise.scatter_spread, sources), flux.shape[1])
        measured *= log_normal(rng, noise.tail_spread, len(measured))
    if noise.skew:
        measured += noise.skew / 6 * (np.minimum(measured**2, 9) - 1)
    # The variance from photons, over rms x flux.
    gamma = epochs.get("gamma")
    photons = np.zeros(len(gain)) if gamma is None else (0.04 - gamma) / np.sqrt(gamma)
    of_sources = curve, first_image, place, depth, fraction
    of_images = epochs["rms_min"], epochs["rms_max"], gain, photons
    rules = float(noise.error_scale), float(noise.quoted_fraction), float(threshold)
    epoch, flux_err, seen = _measure(measured, flux, of_sources, of_images, rules)
    if noise.failed_fraction:
        luck = rng.random(len(measured))
        failed = np.flatnonzero(luck < noise.failed_fraction)
        failure = 1 - luck[failed] / noise.failed_fraction
        admitted = rng.random(len(measured))[failed] < _ADMITTED_FAILURES
        flux_err[failed] = np.hypot(flux_err[failed], measured[failed] * failure * admitted * 2)
        measured[failed] *= 1 - _MOST_LOST * failure
    return {"epoch": epoch, "flux": measured, "flux_err": flux_err}, seen


def log_normal(rng: np.random.Generator, dex: float, size: int) -> Array:
    """Draw factors 10^(`dex` z), where z is a standard normal deviate."""
    return np.exp(dex * np.log(10) * _standard_normal(rng, size)) if dex else np.ones(size)


def covered(survey: Survey, sources: int, images: int, rng: np.random.Generator) -> Array:
    """Mark the images that cover each source, flattened from axes (source, image).

    They are spread evenly over the survey, as the visits of a mosaic are.
    """
    share = np.minimum(survey.coverage * log_normal(rng, survey.coverage_spread, sources), 1)
    visits = np.floor(np.outer(share, np.arange(images + 1)) + rng.random((sources, 1)))
    return np.diff(visits).ravel() > 0


@kernel
def _standard_normal(rng: np.random.Generator, size: int) -> Array:
    """Draw the same deviates as `rng.standard_normal(size)`, in less than half its time."""
    values = np.empty(size)
    for i in range(size):
        values[i] = rng.standard_normal()
    return values


@kernel
def _measure(
    deviates: Array, flux: Array, of_sources: Arrays, of_images: Arrays, rules: tuple[float, ...]
) -> Arrays:
    """Turn `deviates` into measured fluxes in place; give their epochs, errors and detections."""
    curve, first_image, place, depth, fraction = of_sources
    rms_min, rms_max, gain, photons = of_images
    error_scale, quoted_fraction, threshold = rules
    size, images = len(deviates), flux.shape[1]
    epoch, flux_err, seen = np.empty(size, np.int32), np.empty(size), np.empty(size, np.bool_)
    rms, signal, excess, shot = np.empty((4, _CHUNK + images))
    step = max(1, _CHUNK // images)
    for first in range(0, len(curve), step):
        # Curves are too short to vectorise one by one, so several are laid out end to end first.
        filled = np.uint64(0)
        for source in range(first, min(first + step, len(curve))):
            true, start = flux[curve[source]], np.uint64(source * images)
            low, share = np.uint64(first_image[source]), fraction[source]
            factor, where = depth[source], place[source]
            for visit in range(np.uint64(images)):  # With more arrays, it would not vectorise.
                image, at = low + visit, filled + visit
                rms[at] = factor * (rms_min[image] + where * (rms_max[image] - rms_min[image]))
                shot[at] = photons[image] * rms[at]
            for visit in range(np.uint64(images)):
                image, at = low + visit, filled + visit
                signal[at] = gain[image] * true[visit]
                excess[at], epoch[start + visit] = share * signal[at], image
            filled += np.uint64(images)
        rows = slice(first * images, first * images + np.int64(filled))
        value, error, above = deviates[rows], flux_err[rows], seen[rows]
        for i in range(filled):
            shot[i] *= max(signal[i], 0.0)
            value[i] = signal[i] + np.sqrt(rms[i] ** 2 + excess[i] ** 2 + shot[i]) * value[i]
        for i in range(filled):
            known = (error_scale * rms[i]) ** 2 + error_scale**2 * shot[i]
            error[i] = np.sqrt(known + (quoted_fraction * value[i]) ** 2)
            above[i] = value[i] > threshold * rms[i]
    return epoch, flux_err, seen
