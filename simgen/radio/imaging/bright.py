"""Finding the sources that are worth fitting, and their fluxes at the image's frequency."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgen.radio.imaging.clean import robust_rms
from simgen.radio.imaging.points import PointFitter, Points
from simgen.radio.imaging.samples import Dirty, Samples
from simgen.table import Array

_SIGMAS = 7.0  # A source is fitted if it stands this far above the residuals,
_DEPTH = 0.25  # and this share of the highest peak, below which it may be a sidelobe.
_SHARP = 0.6  # A peak with less of a point's curvature than this, every way, is extended.
_ROUNDS = 25
_SPECTRUM_STEPS = 100
_CROWD = 3  # More points than this within two beams are tiling an extended source.


@dataclass(frozen=True)
class Wanted:
    """The `most` sources to fit, none under `floor` Jy, for a beam of `width` radians.

    `sharpness` gives, for rows of l and m, the curvature of a point's peak over the PSF's.
    """

    most: int
    floor: float
    width: float
    sharpness: Callable[[Array], Array]


def find_points(
    fitter: PointFitter, points: Points, left: list[Samples], finder: Dirty, wanted: Wanted
) -> tuple[Points, list[Samples], Array]:
    """Add sharp peaks of over 7 rms in the residuals `left` to `points`; refit until none remains.

    Returns
    -------
    The sources, the visibilities without them, and the finder's image of those.
    """

    def least(sources: Points) -> Array:
        return _SHARP * wanted.sharpness(sources.position)

    before, grew = np.inf, True
    for turn in range(_ROUNDS + 1):
        image = finder.image(left)
        if (
            turn < _ROUNDS
            and not (sharp := _sharpness_of(points, image, finder) >= least(points)).all()
        ):
            points = points[sharp]
            left = fitter.without(fitter.blocks, points)
            continue
        rms = robust_rms(image)
        position, heights, sharpness = _peaks(image, max(_SIGMAS * rms, wanted.floor), finder)
        new = fitter.flat(position, heights)
        crowded = (_distances(new, points) < 2 * finder.width).sum(axis=1) >= _CROWD
        new = new[(sharpness >= least(new)) & ~crowded]
        new = new[: wanted.most - len(points)]
        settled = rms > 0.9 * before or not (turn and len(points))
        if turn == _ROUNDS or (settled and not (grew and len(new))):
            break
        count, heights = len(points), new.terms[:, 0]
        for longest in finder.cuts:
            short = [block.within(longest) for block in fitter.without(left, new)]
            short = fitter.averaged(short, new, finder.width)
            new = fitter.fit(short, new, 0.1 * heights.min(initial=np.inf))
        # While sidelobes set the rms, there is no use in fitting more finely than that.
        tolerance = rms * (2 if len(new) else 0.2)
        fewer = fitter.averaged(fitter.without(left, new), points + new, finder.width)
        points = fitter.fit(fewer, points + new, tolerance)
        # Sidelobes fade once their source is fitted, and two guesses may find one source.
        real = np.r_[points.terms[:count, 0] > rms, points.terms[count:, 0] > 0.3 * heights]
        real &= ~np.tril(_distances(points, points) <= 0.03 * wanted.width, -1).any(axis=1)
        if not real.all():
            points = fitter.fit(fewer, points[real], tolerance)
        before, grew, left = rms, len(points) > count, fitter.without(fitter.blocks, points)
    return points, left, image


def _peaks(image: Array, floor: float, finder: Dirty) -> tuple[Array, Array, Array]:
    """Give the l and m, height and sharpness of the maxima, the highest first."""
    y, x = np.array(np.nonzero(image[1:-1, 1:-1] > max(floor, _DEPTH * image.max()))) + 1
    for j, i in np.ndindex(3, 3):
        highest = image[y, x] >= image[y + j - 1, x + i - 1]
        y, x = y[highest], x[highest]
    order = np.argsort(-image[y, x], kind="stable")
    y, x = y[order], x[order]
    patches = _patches(image, y, x)

    def vertex(line: Array) -> Array:
        return (line[:, 2] - line[:, 0]) / (6 * line[:, 1] - 2 * line.sum(axis=1) + 1e-30)

    pixels = np.column_stack([x + vertex(patches[:, 1]), y + vertex(patches[..., 1])])
    position = (pixels - len(image) // 2) * [-finder.scale, finder.scale]
    return position, patches[:, 1, 1], _sharpness(patches, finder)


def _sharpness_of(points: Points, image: Array, finder: Dirty) -> Array:
    """Give the `_sharpness` of each fitted source, added back alone to the residual `image`."""
    x, y = np.rint(points.position / [-finder.scale, finder.scale]).astype(int).T + len(image) // 2
    inside = (np.minimum(x, y) > 0) & (np.maximum(x, y) < len(image) - 1)
    patches = np.multiply.outer(points.terms[:, 0], finder.core)
    patches[inside] += _patches(image, y[inside], x[inside])
    return _sharpness(patches, finder)


def _patches(image: Array, y: Array, x: Array) -> Array:
    j, i = np.mgrid[-1:2, -1:2]
    return image[np.add.outer(y, j), np.add.outer(x, i)].astype(float)


def _sharpness(patches: Array, finder: Dirty) -> Array:
    """Give each patch's greatest ratio of curvature to the PSF's: 1 for a point, less if wide."""
    ratios = np.linalg.eigvals(np.linalg.solve(_curvature(finder.core), _curvature(patches)))
    return ratios.real.max(axis=1, initial=0)


def _curvature(patches: Array) -> Array:
    """Give the second derivatives, over its height, at the middle of each 3 x 3 patch."""
    second, first, middle = [1, -2, 1], [-0.5, 0, 0.5], [0, 1, 0]
    mixed = np.outer(first, first)
    stencils = np.array([[np.outer(middle, second), mixed], [mixed, np.outer(second, middle)]])
    return np.einsum("abji,...ji->...ab", stencils, patches / patches[..., 1:2, 1:2])


def _distances(some: Points, others: Points) -> Array:
    return np.linalg.norm(some.position[:, np.newaxis] - others.position, axis=2)


def central_spectrum(
    fitter: PointFitter, terms: Array, response: Array, frequency: float, rms: float
) -> tuple[float, float, float]:
    """Give a source's flux, its error and its spectral index at `frequency`.

    The spectrum, seen through `response` in each channel, is flat, a power law or a curved one:
    the simplest that fits within the noise. A flat one has an index of NaN.
    """
    x, wanted = np.log(fitter.frequency / frequency), terms / terms[0]
    project = fitter.basis.T * (fitter.share * response)
    span = abs(x).max() or 1
    powers = (x / span)[:, np.newaxis] ** np.arange(len(terms))
    series = np.array([-np.log(project[0].sum())])
    for spare in range(len(terms) - 1, -1, -1):
        series, squares, slopes = _fit_spectrum(project, powers[:, : len(series)], wanted, series)
        if squares * (terms[0] / rms) ** 2 < spare + 3 * np.sqrt(2 * spare):
            break
        if spare:
            series = np.append(series, 0)
        elif squares > 2e-6:  # Nothing smooth fits, so the mean must do.
            return terms[0] / project[0].sum(), rms / project[0].sum(), np.nan
    height, variance = np.exp(series[0]), np.linalg.pinv(slopes.T @ slopes)[0, 0]
    return terms[0] * height, rms * height * np.sqrt(variance), np.append(series, np.nan)[1] / span


def _fit_spectrum(
    project: Array, powers: Array, wanted: Array, series: Array
) -> tuple[Array, float, Array]:
    """Fit project @ exp(powers @ series) to `wanted`; give the series, squares and Jacobian."""
    least, trial, step = np.inf, series, np.zeros(len(series))
    for _ in range(_SPECTRUM_STEPS):
        shape = np.exp(np.clip(powers @ trial, -50, 50))
        misfit = wanted - project @ shape
        if misfit @ misfit <= least:  # A Gauss-Newton step, which is halved until it helps.
            series, least, slopes = trial, misfit @ misfit, project * shape @ powers
            step = np.linalg.lstsq(slopes, misfit)[0]
        else:
            step /= 2
        if abs(step).max() < 1e-8:
            break
        trial = series + step
    return series, least, slopes
