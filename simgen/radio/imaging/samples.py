"""Visibilities as weighted points in u, v, w: fewer of them, and weighted for imaging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from simgen.core.compiled import kernel
from simgen.core.errors import InputError
from simgen.radio.imaging.gridding import Gridder, corner, uv_limit
from simgen.radio.settings import Imaging
from simgen.radio.skymodels.columns import LIGHT_SPEED
from simgen.radio.visibilities.tracks import Rows
from simgen.table import Array

# Weights are counted in the same uv cells as wsclean's, so that robustness means the same.
_WEIGHT_PADDING = 1.2


@dataclass(frozen=True, eq=False)
class Samples:
    """Stokes I `data` and its `weight`, with axes (row, channel). Both are 0 where unusable."""

    rows: Rows
    data: Array
    weight: Array

    @property
    def longest(self) -> float:
        """The longest projected baseline that has data, in wavelengths."""
        return float(self.lengths.max(initial=0))

    def within(self, longest: float, deepest: float = np.inf) -> "Samples":
        """Give no weight to the baselines that are longer, or whose w is larger, in wavelengths."""
        w = abs(self.rows.uvw[:, 2]) * self.rows.frequency.max() / LIGHT_SPEED
        short = (self.lengths <= longest) & (w <= deepest)
        return replace(self, weight=self.weight * short[:, np.newaxis])

    def averaged(self, radius: float, smearing: float) -> "Samples":
        """Average rows of like UVW, so that a source `radius` radians off loses a share `smearing`.

        Rows without weight are dropped. Of the new rows, only the UVW has a meaning.
        """
        top, total = self.rows.frequency.max() / LIGHT_SPEED, np.einsum("rc->r", self.weight)
        per_cell = _per_cell(radius, radius**2 / 2, smearing)
        cell, sums = _merge(self.rows.uvw, np.array([top]), total[:, np.newaxis], per_cell, np.inf)
        shape = len(sums), self.data.shape[1]
        data, weight = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
        _sum_rows(self.data, self.weight, cell, data, weight)
        data *= 1 / np.where(weight > 0, weight, 1)
        return Samples(replace(self.rows, uvw=sums[:, :3] / sums[:, 3:] / top), data, weight)

    @cached_property
    def lengths(self) -> Array:
        """Each row's projected baseline, in wavelengths of the top channel; 0 without data."""
        metres = np.hypot(*self.rows.uvw.T[:2]) * self.weight.any(axis=1)
        return metres * self.rows.frequency.max() / LIGHT_SPEED


class Merger:
    """Averages the samples that share a small cell in u, v, w, each at their weighted centre.

    Phases spread evenly over a cell of side d lower a source at distance r by (2 pi d r)^2 / 24.
    The cell is set so that this is `imaging.smearing` at the image's corner, with a tenth of
    that left for w. Samples with u < 0 are mirrored, so that all lie in one half plane.

    Attributes
    ----------
    uvw, weight
        The merged samples: rows of u, v and w in wavelengths, and their summed weights.
    too_long
        The number of samples left out because the pixels are too coarse for them.
    """

    def __init__(self, rows: Rows, weight: Array, imaging: Imaging) -> None:
        assert imaging.size and imaging.scale
        scale = np.radians(imaging.scale / 3600)
        per_cell = _per_cell(*corner(imaging.size, scale), imaging.smearing)
        self._weight = weight.ravel()
        self._sign = np.where(rows.uvw[:, 0] < 0, -1, 1).astype(np.float32)
        uvw, wavenumber = rows.uvw * self._sign[:, np.newaxis], rows.frequency / LIGHT_SPEED
        limit = uv_limit(imaging.size, scale)
        self._target, sums = _merge(uvw, wavenumber, weight, per_cell, limit)
        # In order of v, the samples sweep once through the grid, which then stays in the cache.
        self._order = np.argsort(
            (sums[:, 1] / sums[:, 3] * 100 / limit).astype(np.int8), kind="stable"
        )
        sums = np.ascontiguousarray(sums.take(self._order, axis=0).T)
        self.uvw, self.weight = sums[:3] / sums[3], sums[3].copy()
        self.too_long = int(np.count_nonzero(self._weight[self._target < 0]))

    def average(self, visibilities: Array) -> Array:
        """Give each merged sample's weighted mean of visibilities with axes (row, channel)."""
        sums = _sum(visibilities, self._sign, self._weight, self._target, len(self.weight))
        return (sums.take(self._order) * (1 / self.weight)).astype(np.complex64)

    def spread(self, values: Array) -> Array:
        """Give each visibility the value of its merged sample, or 0 if it is in none."""
        unsorted = np.zeros(len(values) + 1, np.float32)
        unsorted[self._order] = values
        return unsorted[self._target].reshape(len(self._sign), -1)


class Dirty:
    """The merged samples, weights and transform that make dirty images of some blocks.

    `scale` is the pixel size in radians. `variance` is that of each merged sample, and `weight` its
    imaging weight; those sum to 1. In a search for sources, `width` is the beam's, in radians, and
    new ones are first fitted to the baselines up to each of `cuts` wavelengths in turn, so that a
    coarse position doesn't settle on a sidelobe of the full array.
    """

    def __init__(self, blocks: list[Samples], imaging: Imaging, cuts: Sequence[float] = ()) -> None:
        assert imaging.size and imaging.scale
        self.size, self.scale = imaging.size, np.radians(imaging.scale / 3600)
        self.mergers = [Merger(block.rows, block.weight, imaging) for block in blocks]
        self.uvw = np.concatenate([merger.uvw for merger in self.mergers], axis=1)
        self.variance = 1 / np.concatenate([merger.weight for merger in self.mergers])
        if not len(self.variance):
            raise InputError("the pixels are too coarse for every baseline; lower `scale`.")
        self.weight = imaging_weights(self.uvw, 1 / self.variance, imaging).astype(np.float32)
        self.gridder = Gridder(self.uvw, self.weight, self.size, self.scale)
        self.width, self.cuts = 3 * self.scale, cuts

    @cached_property
    def core(self) -> Array:
        """The 3 x 3 middle pixels of the PSF."""
        steps = (2 * np.pi * self.scale * np.arange(-1, 2)).tolist()
        u, v = self.uvw[:2].astype(np.float32)
        psf = [[np.cos(north * v - west * u) @ self.weight for west in steps] for north in steps]
        return np.array(psf)

    def merged(self, blocks: list[Samples]) -> Array:
        """Give the weighted mean visibility of each merged sample, from the blocks' data."""
        pairs = zip(self.mergers, blocks, strict=True)
        return np.concatenate([merger.average(block.data) for merger, block in pairs])

    def image(self, blocks: list[Samples]) -> Array:
        """Make the dirty image of blocks that have the first ones' rows, and any data."""
        return self.gridder.to_image(self.weight * self.merged(blocks))


def _per_cell(radius: float, depth: float, smearing: float) -> Array:
    side = np.sqrt(24 * max(smearing, 1e-12)) / (2 * np.pi)
    return np.array([radius, radius, 3 * depth]) / (side * np.sqrt(0.9))


@kernel
def _sum_rows(data: Array, weight: Array, cell: Array, sums: Array, totals: Array) -> None:
    for row, target in enumerate(cell):
        for channel in range(data.shape[1] * (target >= 0)):
            sums[target, channel] += weight[row, channel] * data[row, channel]
            totals[target, channel] += weight[row, channel]


@kernel
def _merge(
    uvw: Array, wavenumber: Array, weight: Array, per_cell: Array, limit: float
) -> tuple[Array, Array]:
    """Number the occupied cells through a hash table, and sum weight times (u, v, w, 1) in each."""
    slots = np.full(1 << int(np.log2(1.5 * weight.size + 1) + 1), -1, np.int32)
    cells, sums = np.empty((weight.size, 3), np.int64), np.empty((weight.size, 4))
    target, count = np.full(weight.size, -1, np.int32), 0
    for row in range(len(uvw)):
        for channel, factor in enumerate(wavenumber):
            u, v, w = uvw[row, 0] * factor, uvw[row, 1] * factor, uvw[row, 2] * factor
            if not (weight[row, channel] > 0 and u < limit and abs(v) < limit):
                continue
            a, b, c = round(u * per_cell[0]), round(v * per_cell[1]), round(w * per_cell[2])
            slot = ((a * 0x9E3779B1 + b * 0x85EBCA77 + c * 0xC2B2AE3D) * 0x27D4EB2F) >> 24
            while True:
                slot &= len(slots) - 1
                cell = slots[slot]
                if cell < 0 or (cells[cell, 0], cells[cell, 1], cells[cell, 2]) == (a, b, c):
                    break
                slot += 1
            if cell < 0:
                cell = np.int32(count)
                slots[slot] = cell
                cells[cell, 0], cells[cell, 1], cells[cell, 2] = a, b, c
                sums[cell] = 0
                count += 1
            target[row * len(wavenumber) + channel] = cell
            for axis, value in enumerate((u, v, w, 1.0)):
                sums[cell, axis] += weight[row, channel] * value
    return target, sums[:count]


@kernel
def _sum(visibilities: Array, sign: Array, weight: Array, target: Array, count: int) -> Array:
    sums, channels = np.zeros(count, np.complex128), visibilities.shape[1]
    for row in range(len(visibilities)):
        for channel in range(channels):
            sample, value = row * channels + channel, visibilities[row, channel]
            if target[sample] >= 0:
                sums[target[sample]] += weight[sample] * complex(value.real, sign[row] * value.imag)
    return sums


def uv_cells(uvw: Array, field: float) -> tuple[Array, Array]:
    """Give each sample's cell, round(u x `field`) and round(v x `field`); `field` is in radians."""
    u, v = np.rint(uvw[:2] * field).astype(np.int64)
    return u, v


def imaging_weights(uvw: Array, weight: Array, imaging: Imaging) -> Array:
    """Turn inverse variances w into imaging weights that sum to 1.

    With W the sum of w in a sample's uv cell, they go as w (natural), w / W (uniform) or w / (1 + W
    f^2) (Briggs), where f^2 = (5 x 10^-robust)^2 sum(w) / sum over cells of W^2.
    """
    if imaging.weighting != "natural":
        assert imaging.size and imaging.scale
        u, v = uv_cells(uvw, _WEIGHT_PADDING * imaging.size * np.radians(imaging.scale / 3600))
        v = np.where(u == 0, abs(v), v)
        cell = (v - v.min()) * (u.max() + 1) + u
        density = np.bincount(cell, weight)
        if imaging.weighting == "uniform":
            weight = weight / density[cell]
        else:
            strength = (5 * 10**-imaging.robust) ** 2 * weight.sum() / (density @ density)
            weight = weight / (1 + strength * density[cell])
    return weight / weight.sum()
