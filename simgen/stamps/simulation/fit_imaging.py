"""The seeing, noise and brightness of a user's own stamps, as settings of the simulation."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.stamps.cutouts import SIZE, Stamps
from simgen.stamps.reading.blocks import StampInputs, stamp_blocks
from simgen.stamps.settings import Imaging, StampReading
from simgen.stamps.simulation.profiles import Psf, Shape, moffat
from simgen.stamps.simulation.scene import FULL_GRAIN
from simgen.table import Array, Table

WIDTHS = np.geomspace(1.0, 7.5, 30)  # The FWHMs that are tried, in pixels.
_SIDE = 13
_OFFSETS = np.linspace(-0.5, 0.5, 5)
FEWEST_STARS = 5
_CLEAR_SNR = 8
_WORSE_NIGHTS = 1.15  # The stamps in hand seldom include the worst seeing.


def fit_imaging(like: StampInputs, reading: StampReading | None = None) -> Imaging:
    """Measure a survey from its stamps, so that simulated or injected ones look like them.

    The seeing and the brightness come from Moffat fits to the detections that look like stars,
    leaving out any that are labelled bogus; the noise comes from the backgrounds. `mismatch` and
    `lookalikes` are not measured, but raised to levels that suit a real pipeline.

    Parameters
    ----------
    like : path, Stamps, or a list of them
        What `read_stamps` takes. They need no labels.
    reading : StampReading, optional
        Their labels, and the order of their images.

    Returns
    -------
    Imaging
        For `simulate_stamps` and `inject_stamps`.

    Examples
    --------
    >>> counts = simgen.stamps.StampCounts(real=30, bogus=0)
    >>> stamps = simgen.stamps.simulate_stamps(counts, simgen.stamps.Imaging(seeing=4), seed=1)
    >>> round(np.mean(simgen.stamps.fit_imaging(stamps).seeing))
    4
    """
    found = table.concatenate([measure(block) for block in stamp_blocks(like, reading)])
    stars = table.take(found, found["star"])
    if (clear := stars["snr"] > _CLEAR_SNR).sum() < FEWEST_STARS:
        raise InputError(
            f"only {clear.sum()} of the stamps show a point source above {_CLEAR_SNR} sigma, and "
            f"{FEWEST_STARS} are needed to measure the seeing; add stamps, or give `seeing`."
        )
    best, worst = _span(stars["fwhm"][clear], 0.02, 1.2, 6)
    imaging = Imaging(
        seeing=(best, min(round(worst * _WORSE_NIGHTS, 2), 6)),
        snr=(_span(stars["snr"], 0.02, 6, 100)[0], Imaging.snr[1]),
        grain=_span(found["correlation"] / FULL_GRAIN, 0.1, -0.5, 1),
        mismatch=3.0,
        lookalikes=0.15,
    )
    if np.isfinite(ratio := found["template_noise"]).any():
        imaging = replace(imaging, template_noise=_span(ratio, 0.1, 0.02, 1))
    if np.isfinite(limits := stars["mag"] + 2.5 * np.log10(stars["snr"] / 5)).any():
        imaging = replace(imaging, depth=_span(limits, 0.5, 0, 35)[0])
    return imaging


def measure(stamps: Stamps) -> Table:
    """Fit a round Moffat source to each usable difference image, and describe its background."""
    stamps = stamps.take(stamps.rows["note"] == "")
    scaled, noise = _standardised(stamps.images["difference"])
    middle = slice((SIZE - _SIDE) // 2, (SIZE + _SIDE) // 2)
    core = scaled[:, middle, middle].reshape(-1, _SIDE**2)
    matches = core @ _profiles().T
    snr, fwhm = matches.max(axis=1), WIDTHS[matches.argmax(axis=1) // len(_OFFSETS) ** 2]
    misfit = np.sqrt(np.maximum(np.sum(core**2, axis=1) - snr**2 - _SIDE**2, 0)) / snr.clip(1)
    sky = np.where(np.abs(scaled) < 3, scaled, 0)
    pairs = sky[:, 1:, 1:] * (sky[:, :-1, 1:] + sky[:, 1:, :-1]) / 2
    ratio = np.full(len(snr), np.nan)
    if "science" in stamps.images and "template" in stamps.images:
        template, science = (_standardised(stamps.images[n])[1] for n in ("template", "science"))
        ratio = template / science
    resolved = (fwhm > WIDTHS[2]) & (fwhm < WIDTHS[-1])
    return {
        "snr": snr,
        "fwhm": fwhm,
        "noise": noise,
        "correlation": pairs.mean(axis=(1, 2)) / np.mean(sky**2, axis=(1, 2)),
        "template_noise": ratio,
        "mag": stamps.rows["mag"],
        "star": resolved & (snr > 4) & (misfit < 0.5) & (stamps.rows["label"] != 0),
    }


def _standardised(images: Array) -> tuple[Array, Array]:
    """Give (image - median) / sigma with 0 for NaN, and sigma = median - 16th percentile."""
    flat = images.reshape(-1, SIZE**2)
    ranked, known = np.sort(flat), np.count_nonzero(flat == flat, axis=1)
    # Sources spoil only the upper half of the pixels.
    low, sky = (ranked[np.arange(len(flat)), (q * known).astype(int)] for q in (0.1587, 0.5))
    offset, noise = images - sky[:, None, None], sky - low
    noise[noise == 0] = 1
    return np.nan_to_num(offset / noise[:, None, None]).astype(float), noise


@cache
def _profiles() -> Array:
    """Give stars of each width and position, as vectors of unit length."""
    stars = [
        moffat(_SIDE, np.array([[x, y, 1, 0, 0, 0]]), Psf(Shape.ellipse(fwhm, fwhm, 0))).ravel()
        for fwhm, x, y in product(WIDTHS, _OFFSETS, _OFFSETS)
    ]
    return stars / np.linalg.norm(stars, axis=1, keepdims=True)


def _span(values: Array, tail: float, least: float, most: float) -> tuple[float, ...]:
    return tuple(np.nanquantile(values, [tail, 1 - tail]).clip(least, most).round(2).tolist())
