"""Point sources, fitted to the visibilities themselves with a position and a spectrum each.

CLEAN's components lie on pixels, have flat spectra, and are subtracted from merged samples, and
each of these leaves a bright source sidelobes far above the noise. A fitted point has none of
those errors, and need not lie within the image.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import legendre

from simgen.core.compiled import vector_kernel
from simgen.radio.imaging.samples import Samples
from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.visibilities.fourier import ROWS, add_sources, start_phasors, turned
from simgen.radio.visibilities.predict import phasors
from simgen.table import Array

_MOST_TERMS = 10
_SPECTRUM_ERROR = 1e-6
_DRAWS = 14  # For each parameter.
_ITERATIONS = 12
_LEAST_DAMPING = 1e-5
_SMEARING = 0.03


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of l and m, and of the terms of each spectrum. The first is the mean flux, in Jy."""

    position: Array
    terms: Array

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Array | slice) -> "Points":
        return Points(self.position[rows], self.terms[rows])

    def __add__(self, more: "Points") -> "Points":
        return Points(np.r_[self.position, more.position], np.r_[self.terms, more.terms])

    @property
    def directions(self) -> Array:
        """Each source's direction cosines l, m and n = sqrt(1 - l^2 - m^2), as a row."""
        return np.column_stack([self.position, np.sqrt(1 - (self.position**2).sum(axis=1))])


class PointFitter:
    """Weighted least squares by Levenberg-Marquardt steps.

    The gradient is summed over all the visibilities given. The curvature only sets the pace, and
    is estimated from a few thousand.

    Attributes
    ----------
    frequency, share
        The channels that have data, in Hz, and their shares of the weight.
    basis
        Polynomials that are orthonormal under those shares, with axes (channel, term).
    """

    def __init__(self, blocks: list[Samples]) -> None:
        self.blocks = blocks
        listed = np.concatenate([block.rows.frequency for block in blocks])
        frequency, channel = np.unique(listed, return_inverse=True)
        share = np.bincount(channel, np.concatenate([b.weight.sum(0, float) for b in blocks]))
        self.frequency, self.share = frequency[share > 0], share[share > 0] / share.sum()
        low, high = self.frequency[[0, -1]]
        # A smooth spectrum's terms fall by about half the fractional bandwidth each.
        needed = np.log(_SPECTRUM_ERROR) / np.log(np.clip((high - low) / (high + low), 1e-9, 0.5))
        terms = min(len(self.frequency), _MOST_TERMS, int(np.ceil(needed)))
        plain = legendre.legvander((2 * self.frequency - low - high) / (high - low or 1), terms - 1)
        self.basis = np.linalg.qr(plain * np.sqrt(self.share)[:, np.newaxis])[0]
        self.basis *= np.sign(self.basis[0, 0]) / np.sqrt(self.share)[:, np.newaxis]

    def flat(self, position: Array, flux: Array) -> Points:
        """Make `Points` at these rows of l and m, with the same `flux` in every channel."""
        return Points(position, np.outer(flux, np.eye(self.basis.shape[1])[0]))

    def without(self, blocks: list[Samples], points: Points) -> list[Samples]:
        """Give the visibilities with these sources subtracted."""
        left = [replace(block, data=block.data.copy()) for block in blocks]
        for block in left if len(points) else ():
            flux = points.terms @ self.basis[self._channels(block)].T
            add_sources(block.data, block.rows, points.directions, -flux)
        return left

    def averaged(self, left: list[Samples], points: Points, width: float) -> list[Samples]:
        """Give fewer visibilities to fit: the average of what the sources leave, plus the sources.

        Averaging then dims not the sources but their errors, which the next fit takes up.
        `width` is the beam's, in radians.
        """
        radius = np.hypot(*points.position.T).max(initial=0) + width
        blocks = [block.averaged(radius, _SMEARING) for block in left if block.weight.any()]
        return self.without(blocks, Points(points.position, -points.terms))

    def fit(self, blocks: list[Samples], points: Points, tolerance: float) -> Points:
        """Fit the sources to these visibilities, until steps are under `tolerance` Jy."""
        total = sum(block.weight.sum(dtype=float) for block in blocks)
        if total == 0 or not len(points):
            return points
        uvw, basis, weight = self._draw(blocks, total, _DRAWS * max(300, points.terms.size))
        to_phase = 2 * np.pi * uvw[:: len(uvw) // 500 + 1, :2]
        best, least, damping, stale = points, np.inf, _LEAST_DAMPING, True
        for _ in range(_ITERATIONS):
            squares, pull = self._gradient(blocks, points)
            gained = (least - squares) / total
            if squares <= least:
                best, least, downhill = points, squares, pull.ravel() / total
                damping = max(damping / 4, _LEAST_DAMPING)
                if stale:
                    normal = _curvature(best, uvw, basis, weight)
                    scale = np.sqrt(normal.diagonal()) + 1e-30
                    normal /= np.outer(scale, scale)
            else:  # The step was too long, most often between the parts of a blend.
                damping = np.sqrt(damping) + 2 * damping
            change = np.linalg.solve(normal + damping * np.eye(len(scale)), downhill / scale)
            step = (change / scale).reshape(len(best), -1)
            turn = np.sqrt(np.mean((to_phase @ step[:, :2].T) ** 2, axis=0))
            step[:, :2] /= np.maximum(turn, 1)[:, np.newaxis]  # At most a radian of phase.
            stale = bool(((turn > 0.5) | (abs(step[:, 2]) > 0.5 * abs(best.terms[:, 0]))).any())
            points = Points(best.position + step[:, :2], best.terms + step[:, 2:])
            moving = abs(change).reshape(len(best), -1).max(axis=1) >= tolerance
            if not moving.any():
                return points
            if moving.mean() <= 0.5:  # Most are done, and need not be summed again.
                others, start = self.without(blocks, points[~moving]), best if stale else points
                few = self.fit(others, start[moving], tolerance)
                points.position[moving], points.terms[moving] = few.position, few.terms
                return points
            if 0 <= gained < len(best) * (tolerance / 3) ** 2:  # Doubtful sources may never settle.
                break
        return best

    def _channels(self, block: Samples) -> Array:
        return self.frequency.searchsorted(block.rows.frequency).clip(0, len(self.share) - 1)

    def _gradient(self, blocks: list[Samples], points: Points) -> tuple[float, Array]:
        """Give chi^2 = sum of w |V - model|^2, and -1/2 its gradient, as (source, parameter)."""
        directions, gradient = points.directions, np.zeros((len(points), 2 + self.basis.shape[1]))
        squares = 0.0
        for block in blocks:
            rows, basis = block.rows, self.basis[self._channels(block)]
            misfit, by_flux, by_phase = _project(
                block.data,
                block.weight,
                np.ascontiguousarray(rows.uvw.T),
                rows.frequency / LIGHT_SPEED,
                rows.run,
                directions - [0, 0, 1],
                points.terms @ basis.T,
            )
            squares, tilt = squares + misfit, directions[:, :2] / directions[:, 2:]
            gradient[:, :2] += 2 * np.pi * (by_phase[:, :2] - by_phase[:, 2:] * tilt)
            gradient[:, 2:] += by_flux @ basis
        return squares, gradient

    def _draw(self, blocks: list[Samples], total: float, count: int) -> tuple[Array, Array, Array]:
        """Draw about `count` samples, evenly over the channels; give uvw, basis and weight."""
        parts, rng = [], np.random.default_rng(0)
        for block in blocks:
            channels = self._channels(block)
            running = np.cumsum(block.weight / self.share[channels])
            if running[-1] > 0:
                some = int(np.ceil(count * running[-1] / total / len(self.share)))
                picks = (np.arange(some) + rng.random(some)) * running[-1] / some
                row, channel = np.divmod(running.searchsorted(picks), len(channels))
                uvw = block.rows.uvw[row] * block.rows.frequency[channel, np.newaxis] / LIGHT_SPEED
                weight = self.share[channels[channel]] * running[-1] / some / total
                parts.append((uvw, self.basis[channels[channel]], weight))
        uvw, basis, weight = map(np.concatenate, zip(*parts, strict=True))
        return uvw, basis, weight


def _curvature(points: Points, uvw: Array, basis: Array, weight: Array) -> Array:
    """Give the normal matrix sum of w Re(J J^H), for the model's Jacobian J at these samples."""
    directions, size = points.directions, points.position.size + points.terms.size
    normal, tilt = np.zeros((size, size)), (directions[:, :2] / directions[:, 2:])[..., np.newaxis]
    for first in range(0, len(uvw), 512):
        part = slice(first, first + 512)  # Samples are the last axis, so that the loops are long.
        some, terms = uvw[part].T.copy(), basis[part].T.copy() * np.sqrt(weight[part])
        lever = (some[:2] - some[2] * tilt) * (2 * np.pi * points.terms @ terms)[:, np.newaxis]
        waves = phasors((directions - [0, 0, 1]) @ some)[:, np.newaxis]
        slopes = 1j * waves * lever.astype(np.float32), waves * terms.astype(np.float32)
        jacobian = np.concatenate(slopes, 1).reshape(size, -1).view(np.float32)
        normal += jacobian @ jacobian.T
    return normal


@vector_kernel
def _project(
    data: Array, weight: Array, uvw: Array, wavenumber: Array, run: int, offsets: Array, flux: Array
) -> tuple[float, Array, Array]:
    """Subtract the sources, turn the weighted residuals back by each one's phase, and sum them.

    Returns the weighted squares, the real part for each channel, and the imaginary part times
    the flux and u, v, w.
    """
    squares, by_flux, by_phase = 0.0, np.zeros(flux.shape), np.zeros((len(flux), 3))
    left, starts = np.empty((run, 2, ROWS), np.float32), np.empty((len(flux), 4, ROWS), np.float32)
    work = np.empty((3, ROWS), np.float32)
    x, y, pull = work[0], work[1], work[2]
    for first in range(0, len(data), ROWS):
        part = slice(first, first + ROWS)
        u, v, w = uvw[0][part], uvw[1][part], uvw[2][part]
        for low in range(0, len(wavenumber), run):
            here = wavenumber[low : low + run]
            step = (here[-1] - here[0]) / max(1, len(here) - 1)
            for channel in range(len(here)):
                for row, value in enumerate(data[part, low + channel]):
                    left[channel, 0, row], left[channel, 1, row] = value.real, value.imag
            for source in range(len(flux)):
                step_x, step_y = starts[source, 2], starts[source, 3]
                start_phasors(u, v, w, offsets[source], here[0], x, y)
                start_phasors(u, v, w, offsets[source], step, step_x, step_y)
                for row in range(len(u)):  # Starting them is half the cost, so they are kept.
                    starts[source, 0, row], starts[source, 1, row] = x[row], y[row]
                for channel in range(len(here)):
                    real, imag = left[channel, 0], left[channel, 1]
                    height = np.float32(flux[source, low + channel])
                    for row in range(len(u)):
                        real[row] -= height * x[row]
                        imag[row] -= height * y[row]
                        x[row], y[row] = turned(x[row], y[row], step_x[row], step_y[row])
            for channel in range(len(here)):
                real, imag = left[channel, 0], left[channel, 1]
                for row, factor in enumerate(weight[part, low + channel]):
                    squares += factor * (real[row] * real[row] + imag[row] * imag[row])
                    real[row], imag[row] = factor * real[row], factor * imag[row]
            for source in range(len(flux)):
                step_x, step_y = starts[source, 2], starts[source, 3]
                for row in range(len(u)):
                    x[row], y[row], pull[row] = starts[source, 0, row], starts[source, 1, row], 0
                for channel in range(len(here)):
                    real, imag, overlap = left[channel, 0], left[channel, 1], np.float32(0)
                    lever = np.float32(flux[source, low + channel] * here[channel])
                    for row in range(len(u)):
                        overlap += real[row] * x[row] + imag[row] * y[row]
                        pull[row] += lever * (imag[row] * x[row] - real[row] * y[row])
                        x[row], y[row] = turned(x[row], y[row], step_x[row], step_y[row])
                    by_flux[source, low + channel] += overlap
                for axis, along in enumerate((u, v, w)):
                    summed = 0.0
                    for row in range(len(u)):
                        summed += pull[row] * along[row]
                    by_phase[source, axis] += summed
    return squares, by_flux, by_phase
