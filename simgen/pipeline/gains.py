"""What each image does to its sources' fluxes, fitted to the sources themselves.

    flux(source, image) = level(source) x (1 + sum over k of a_k(image) shape_k(source)) + noise

The first shape is 1, so 1 + a_0 is the image's gain. Others may describe how the gain changes
across the field. Three things keep a variable from shaping the fit that will correct it: a source's
weight falls with its own scatter, the noise is taken to be Student's t, and each measurement is
corrected by the fit to the other sources alone.
"""

from typing import NamedTuple

import numpy as np

from simgen.core.compiled import loop, vector_loop
from simgen.core.medians import group_medians, medians
from simgen.table import Array

FREEDOM = 4.0
"""Of the Student's t by which points are weighted. A prior is worth as many points."""

_STEADIEST = 0.01  # No source is taken to be steadier, however small its quoted error.
_USUAL_TERM = 0.03  # The prior width of every a_k, until the field's images show their own.
_ROUNDS = 4


class Gains(NamedTuple):
    """A fit to the images of a survey.

    Attributes
    ----------
    gain, gain_err
        For each image. The median gain of a field and band is 1.
    shift
        For each point, the flux that its image added, as the other sources show.
    deviates
        For each point, what is left, in units of its source's own scatter.
    level
        For each run, its flux in the typical image.
    """

    gain: Array
    gain_err: Array
    shift: Array
    deviates: Array
    level: Array


def fit_gains(
    flux: Array,
    flux_err: Array,
    offsets: Array,
    epoch: Array,
    pointing: Array,
    shapes: Array | None = None,
) -> Gains:
    """Fit the levels and the images by turns, by ridge regression.

    Parameters
    ----------
    flux, flux_err, offsets, epoch
        Finite measurements, as a run for each source and band.
    pointing
        For each epoch, a rising number for its field and band.
    shapes
        With axes (run, k). By default an image has a gain alone.
    """
    counts, images = np.diff(offsets), len(pointing)
    shapes = np.ones((len(counts), 1)) if shapes is None else shapes
    level = medians(flux, offsets)
    usual, terms = np.repeat(level, counts), shapes.shape[1]
    sigma = np.hypot(flux_err, _STEADIEST * usual)
    # A start from the median ratio finds an image that is so far off that all its points are.
    clear = usual > FREEDOM * sigma
    ratio = group_medians(flux[clear] / usual[clear], epoch[clear], images)
    ratio[np.bincount(epoch[clear], minlength=images) <= FREEDOM] = 1
    shift = usual * (ratio - 1)[epoch]
    prior = np.full((pointing.max(initial=0) + 1, terms), _USUAL_TERM**2)
    weight = np.empty(len(flux))
    # The matrices are laid flat, so that one loop over all their entries can be vectorised.
    products = np.einsum("ij,ik->ijk", shapes, shapes).reshape(len(shapes), terms**2)
    for _ in range(_ROUNDS):
        level, scatter = robust_means(flux - shift, sigma, offsets, level)
        covariance, fit = np.zeros((images, terms, terms)), np.zeros((images, terms))
        points = flux, offsets, epoch, level, shapes, products, weight
        flat = covariance.reshape(images, terms**2)
        _normal_equations(*points, shift, sigma, scatter, flat, fit)
        _solve(covariance, fit, prior[pointing], np.empty(terms))
        _predict(*points, flat, fit, shift)
        # MacKay's update: each term's mean square, over the number of images that fix it.
        fixed = 1 - np.einsum("jkk->jk", covariance) / prior[pointing]
        for k in range(terms):
            squares, count = (np.bincount(pointing, x[:, k], len(prior)) for x in (fit**2, fixed))
            prior[:, k] = (squares + _STEADIEST**2) / (count + 1)
    deviates = (flux - shift - np.repeat(level, counts)) / (sigma * np.repeat(scatter, counts))
    seen = np.bincount(epoch, minlength=images) > 0
    typical = group_medians(np.where(seen, 1 + fit[:, 0], np.nan), pointing)[pointing]
    error = np.sqrt(covariance[:, 0, 0] * (FREEDOM + 3) / (FREEDOM + 1))
    return Gains((1 + fit[:, 0]) / typical, error / typical, shift, deviates, level)


def robust_means(
    values: Array, sigma: Array, offsets: Array, start: Array, prior: float = FREEDOM
) -> tuple[Array, Array]:
    """Fit Student's t to each run, from a `start` such as its median.

    Returns
    -------
    Each run's centre, and its width in units of `sigma`. The width is drawn towards 1 by a
    `prior` that is worth that many points. For Gaussian noise it is 0.83 of the rms.
    """
    centre, width = start.astype(float), np.ones(len(start))
    _student(values, 1 / sigma**2, offsets, float(prior), centre, width)
    return centre, width


def group_scatter(deviates: Array, group: Array, groups: int) -> tuple[Array, Array]:
    """Give the width of a Student's t about zero: for each group, and for each point's fellows."""
    variance, others, group = np.ones(groups), np.empty(len(group)), np.asarray(group, int)
    _group_variances(deviates, group, variance, np.empty(groups), np.empty(groups), others)
    return np.sqrt(variance), np.sqrt(others)


@loop
def _group_variances(
    deviates: Array, group: Array, variance: Array, total: Array, count: Array, others: Array
) -> None:
    """Iterate from a variance of 1, which is also the prior."""
    for _ in range(_ROUNDS):
        for one in range(len(variance)):
            total[one] = count[one] = FREEDOM
        for i, one in enumerate(group):
            others[i] = weight = (FREEDOM + 1) / (FREEDOM + deviates[i] ** 2 / variance[one])
            total[one] += weight * deviates[i] ** 2
            count[one] += weight
        for one in range(len(variance)):
            variance[one] = total[one] / count[one]
    for i, one in enumerate(group):
        others[i] = (total[one] - others[i] * deviates[i] ** 2) / (count[one] - others[i])


@vector_loop
def _student(
    values: Array, weight: Array, offsets: Array, prior: float, centre: Array, width: Array
) -> None:
    for run in range(len(centre)):
        own, count = slice(offsets[run], offsets[run + 1]), offsets[run + 1] - offsets[run]
        if count < 2:
            continue
        value, inverse, mean, root = values[own], weight[own], centre[run], 0.0
        for i in range(count):
            root += np.sqrt(abs(value[i] - mean) * np.sqrt(inverse[i]))
        variance = max((root / (count - 1)) ** 4, 1e-12)
        for _ in range(_ROUNDS):
            weights = total = robustness = squares = 0.0
            for i in range(count):
                off = value[i] - mean
                robust = (FREEDOM + 1) * variance / (FREEDOM * variance + off * off * inverse[i])
                weighted = robust * inverse[i]
                weights, total = weights + weighted, total + weighted * off
                robustness, squares = robustness + robust, squares + weighted * off * off
            mean += total / weights
            free = robustness * (count - 1) / count
            variance = max((squares - total * total / weights + prior) / (free + prior), 1e-12)
        centre[run], width[run] = mean, np.sqrt(variance)


@vector_loop
def _normal_equations(
    flux: Array,
    offsets: Array,
    epoch: Array,
    level: Array,
    shapes: Array,
    products: Array,
    weight: Array,
    shift: Array,
    sigma: Array,
    scatter: Array,
    matrix: Array,
    vector: Array,
) -> None:
    """Add each point's flux / level - 1 to its image's normal equations, with Student's weight.

    That is (`FREEDOM` + 1) level^2 / (`FREEDOM` (sigma scatter)^2 + (flux - level - shift)^2).
    """
    for run in range(len(level)):
        usable = offsets[run + 1] - offsets[run] > 1 and level[run] > 0
        for i in range(np.uint64(offsets[run]), np.uint64(offsets[run + 1])):
            off, image = flux[i] - level[run], np.uint64(epoch[i])
            spread = FREEDOM * (sigma[i] * scatter[run]) ** 2 + (off - shift[i]) ** 2
            share = (FREEDOM + 1) * level[run] / spread if usable else 0.0
            weight[i] = own = share * level[run]
            for j in range(shapes.shape[1]):
                vector[image, j] += share * off * shapes[run, j]
            for j in range(products.shape[1]):
                matrix[image, j] += own * products[run, j]


@loop
def _solve(matrix: Array, vector: Array, prior: Array, scratch: Array) -> None:
    """Replace each image's `matrix` by C = (matrix + diag(1 / `prior`))^-1, and `vector` by C v.

    Those are its fit's covariance and terms. The inverse is by Gauss-Jordan elimination.
    """
    n = len(scratch)
    for image in range(len(matrix)):
        m = matrix[image]
        for j in range(n):
            m[j, j] += 1 / prior[image, j]
            scratch[j], vector[image, j] = vector[image, j], 0.0
        for j in range(n):
            pivot, m[j, j] = 1 / m[j, j], 1.0
            for k in range(n):
                m[j, k] *= pivot
            for row in range(n):
                if row != j and m[row, j] != 0:
                    factor, m[row, j] = m[row, j], 0.0
                    for k in range(n):
                        m[row, k] -= factor * m[j, k]
        for j in range(n):
            for k in range(n):
                vector[image, j] += m[j, k] * scratch[k]


@vector_loop
def _predict(
    flux: Array,
    offsets: Array,
    epoch: Array,
    level: Array,
    shapes: Array,
    products: Array,
    weight: Array,
    covariance: Array,
    fit: Array,
    shift: Array,
) -> None:
    """Give each point the fit to its image without it, by the Sherman-Morrison formula."""
    for run in range(len(level)):
        for i in range(np.uint64(offsets[run]), np.uint64(offsets[run + 1])):
            image, fitted, leverage = np.uint64(epoch[i]), 0.0, 0.0
            for j in range(shapes.shape[1]):
                fitted += level[run] * shapes[run, j] * fit[image, j]
            for j in range(products.shape[1]):
                leverage += weight[i] * products[run, j] * covariance[image, j]
            shift[i] = fitted - leverage * (flux[i] - level[run] - fitted) / (1 - leverage)
