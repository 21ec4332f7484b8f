"""The Fourier transform between visibilities and a wide, real image.

The w-term is expanded in Chebyshev polynomials of x, which is n - 1 scaled to [-1, 1]:

    exp(-i z x) = J_0(z) + 2 sum over k of (-i)^k J_k(z) T_k(x),

with z = pi w (1 - n) at the image's corner. T_k is real, so each term is one real FFT, which
is pruned to the part of the uv plane that holds data. Four terms are gridded at once, as one
vector of eight floats.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy import fft

from simgen.core.compiled import vector_kernel, vector_loop
from simgen.core.errors import InputError
from simgen.radio.imaging.simd import LANES, add_scaled, register
from simgen.table import Array, Arrays

W_ERROR = 1e-4
"""The most by which the dropped terms in w can change a pixel, as a share of the total flux."""

_TERMS = LANES // 2
MAX_Z = 2000.0
_Z_STEP = 0.01
_CHUNK = 32

# A Kaiser-Bessel kernel, whose aliases stay under 1e-4 on a grid padded this much.
_PADDING, _SUPPORT, _SHAPE = 1.5, 6, 12.3
_FRACTIONS = 2**13
_OFFSETS = np.arange(_SUPPORT) - 2 - (np.arange(_FRACTIONS)[:, np.newaxis] + 0.5) / _FRACTIONS
_KERNEL = np.i0(_SHAPE * np.sqrt(1 - (2 * _OFFSETS / _SUPPORT) ** 2)) / np.i0(_SHAPE)


def uv_limit(size: int, scale: float) -> float:
    """Give the largest |u| or |v| that can be gridded for pixels of `scale` radians."""
    return (0.5 - (_SUPPORT // 2 + 1) / (_PADDING * size)) / scale


def corner(size: int, scale: float) -> tuple[float, float]:
    """Give the largest sqrt(l^2 + m^2) and 1 - n in an image."""
    radius = np.sqrt(2) * (size // 2) * scale
    if radius >= 1:
        raise InputError("the image is wider than the sky; lower `size` or `scale`.")
    return radius, 1 - np.sqrt(1 - radius**2)


class Gridder:
    """Transforms for fixed samples. Images have axes (north, west) and their centre at size // 2.

    Parameters
    ----------
    uvw
        Rows of u, v and w in wavelengths, with 0 <= u and |v| within `uv_limit`.
    weight
        The samples' imaging weights, which decide how many terms in w are needed.
    scale
        The pixel size in radians.
    """

    def __init__(self, uvw: Array, weight: Array, size: int, scale: float) -> None:
        self.size = size
        # FFTs are quickest where the length has no prime factors but 2, 3 and 5.
        self._padded = next(n for n in count(int(_PADDING * size)) if 30**15 % n == 0)
        position = uvw[1::-1] * [[-1], [1]] * (scale * self._padded)
        cell = np.floor(position).astype(np.int64)
        self._fractions = ((position - cell) * _FRACTIONS).clip(0, _FRACTIONS - 1).astype(np.uint16)
        self._v = np.arange(cell[0].min() - 2, cell[0].max() + 4)
        u = np.arange(-2, cell[1].max() + 4)
        self._cells = (cell[0] - 2 - self._v[0]) * len(u) + cell[1]
        # This phase puts the image's first pixel, rather than its centre, at index 0.
        turns = (axis * (size // 2) / self._padded for axis in (self._v, u))
        self._shift = np.outer(*(np.exp(-2j * np.pi * t).astype(np.complex64) for t in turns))
        self._kernel = _KERNEL.astype(np.float32)

        pixels = np.arange(size) - size // 2
        root = np.sqrt(_SHAPE**2 - (np.pi * _SUPPORT * pixels / self._padded) ** 2)
        taper = _SUPPORT * np.sinh(root) / root / np.i0(_SHAPE)
        # Each FFT is made to divide by its length, as only then does NumPy keep single precision.
        self._untaper = (self._padded / taper).astype(np.float32)
        depth, squares = corner(size, scale)[1], (np.arange(size // 2 + 1) * scale) ** 2
        n = np.sqrt(1 - squares - squares[:, np.newaxis])  # One quadrant; the rest mirror it.
        quadrant = (2 * (n - 1) / depth + 1).astype(np.float32)
        self._x = quadrant.take(abs(pixels), axis=1)[abs(pixels)]
        self._z, self._coefficients = _expansion(np.pi * depth * uvw[2], weight)
        self.terms = self._coefficients.shape[1]

    def to_image(self, visibilities: Array) -> Array:
        """Give the real part of the sum of V exp(-2 pi i (u l + v m + w (n - 1)))."""
        image = np.zeros((self.size, self.size), np.float32)
        values = visibilities.astype(np.complex64, copy=False)
        for terms, samples in self._groups():
            grid = np.zeros((*self._shift.shape, _TERMS), np.complex64)
            _spread(grid.view(np.float32), values, samples)
            columns = np.zeros((len(terms), self._padded, grid.shape[1]), np.complex64)
            _unpack(grid, self._shift, self._v % self._padded, columns)
            columns = fft.ifft(columns, axis=1, out=columns)[:, : self.size]
            # The kernel spills over u = 0; a real image sees that as the conjugate at -u.
            columns[..., 2:5] += columns[..., 2::-1].conj()
            half = np.zeros((len(terms), _CHUNK, self._padded // 2 + 1), np.complex64)
            for rows in _chunks(np.arange(self.size)):
                half[:, : len(rows), : grid.shape[1] - 2] = columns[:, rows[0] : rows[-1] + 1, 2:]
                planes = fft.irfft(half, self._padded)
                _weigh(planes, image, rows, terms[0], self._x, self._untaper, True)
        return image

    def to_visibilities(self, image: Array) -> Array:
        """Give the sum of I exp(2 pi i (u l + v m + w (n - 1))); quickest for a sparse image."""
        values = np.zeros(len(self._cells), np.complex64)
        filled, width = np.flatnonzero(image.any(axis=1)), self._shift.shape[1]
        for terms, samples in self._groups() if len(filled) else ():
            columns = np.zeros((len(terms), self._padded, width), np.complex64)
            planes = np.zeros((len(terms), _CHUNK, self._padded), np.float32)
            for rows in _chunks(filled):
                _weigh(planes, image, rows, terms[0], self._x, self._untaper, False)
                half = fft.rfft(planes[:, : len(rows)], norm="forward")
                columns[:, rows, 2:] = half[..., : width - 2]
            columns[..., :2] = columns[..., 4:2:-1].conj()
            columns = fft.fft(columns, axis=1, norm="forward", out=columns)[:, self._v]
            grid = np.zeros((*self._shift.shape, _TERMS), np.complex64)
            np.multiply(columns, self._shift.conj(), out=grid.transpose(2, 0, 1)[: len(terms)])
            _gather(grid.view(np.float32), values, samples)
        return values

    def _groups(self) -> Iterator[tuple[range, Arrays]]:
        for first in range(0, self.terms, _TERMS):
            terms = range(first, min(first + _TERMS, self.terms))
            table = np.zeros((len(self._coefficients), _TERMS), np.complex64)
            table[:, : len(terms)] = self._coefficients[:, terms]
            # A complex product with the table is then two real ones, on eight lanes.
            lanes = np.stack([table, 1j * table], axis=1).view(np.float32)
            yield terms, (self._cells, self._fractions, self._kernel, self._z, lanes)


def _chunks(rows: Array) -> Iterator[Array]:
    return (rows[first : first + _CHUNK] for first in range(0, len(rows), _CHUNK))


def _expansion(z: Array, weight: Array) -> tuple[Array, Array]:
    """Give each sample's place in a table, and the table, with axes (z, k), of the w-term's series.

    Term k is (-i)^k J_k(z) exp(i z), doubled for k > 0. The terms left out sum to under `W_ERROR`.
    """
    if abs(z).max() > MAX_Z:
        raise InputError("the field is too wide for baselines this long; lower `size` or `scale`.")
    place = (z - z.min()) / _Z_STEP
    nodes = z.min() + _Z_STEP * np.arange(int(place.max()) + 2)
    # |T_k| <= 1, so the weighted mean of the dropped |coefficients| bounds the error.
    total, edges = np.histogram(abs(z), 256, (0, abs(z).max() + 1e-9), weights=weight)
    orders = np.arange(int(1.1 * edges[-1]) + 20)
    sizes = 2 * abs(_bessel(edges[1:], len(orders))).T @ (total / total.sum())
    kept = orders[np.cumsum(sizes[::-1])[::-1] > W_ERROR]
    series = np.where(kept, 2, 1) * (-1j) ** kept * _bessel(nodes, len(orders))[:, kept]
    return place, (series * np.exp(1j * nodes)[:, np.newaxis]).astype(np.complex64)


def _bessel(z: Array, orders: int) -> Array:
    """Give J_k(z), with axes (z, k), as the Fourier series of exp(i z sin a). Needs orders > z."""
    waves = np.exp(1j * np.outer(z, np.sin(np.linspace(0, np.pi, orders + 1))))
    return fft.hfft(waves, norm="forward")[:, :orders]


@vector_kernel
def _spread(grid: Array, values: Array, samples: Arrays) -> None:
    """Add each visibility, times four of its coefficients in w, to the 6 x 6 cells around it."""
    cells, fractions, kernel, z, lanes = samples
    for sample, value in enumerate(values):
        node = int(z[sample])
        above = np.float32(z[sample] - node)
        terms = register()
        for side, share in enumerate((np.float32(1) - above, above)):
            add_scaled(terms, 0, lanes, 2 * (node + side) * LANES, share * value.real)
            add_scaled(terms, 0, lanes, (2 * (node + side) + 1) * LANES, share * value.imag)
        along_v, along_u = fractions[0, sample], fractions[1, sample]
        first, width, across = cells[sample], grid.shape[1], register()
        for i in range(_SUPPORT):
            across[i] = kernel[along_u, i]
        for j in range(_SUPPORT):
            row = register()
            add_scaled(row, 0, terms, 0, kernel[along_v, j])
            for i in range(_SUPPORT):
                add_scaled(grid, (first + j * width + i) * LANES, row, 0, across[i])


@vector_loop
def _unpack(grid: Array, shift: Array, rows: Array, columns: Array) -> None:
    """Set columns[term, rows[j], i] to grid[j, i, term] x shift[j, i] / 2."""
    for j, row in enumerate(rows):
        for term in range(len(columns)):
            for i in range(grid.shape[1]):
                columns[term, row, i] = grid[j, i, term] * shift[j, i] * np.float32(0.5)


@vector_kernel
def _gather(grid: Array, values: Array, samples: Arrays) -> None:
    """Do the adjoint of `_spread`: add to each visibility what the cells around it hold."""
    cells, fractions, kernel, z, lanes = samples
    for sample in range(len(values)):
        terms = register()
        along_v, along_u = fractions[0, sample], fractions[1, sample]
        for j in range(_SUPPORT):
            first, row = cells[sample] + j * grid.shape[1], register()
            for i in range(_SUPPORT):
                add_scaled(row, 0, grid, (first + i) * LANES, kernel[along_u, i])
            add_scaled(terms, 0, row, 0, kernel[along_v, j])
        node = int(z[sample])
        above = np.float32(z[sample] - node)
        ones, turned = register(), register()
        for side, share in enumerate((np.float32(1) - above, above)):
            add_scaled(ones, 0, lanes, 2 * (node + side) * LANES, share)
            add_scaled(turned, 0, lanes, (2 * (node + side) + 1) * LANES, share)
        real = imag = np.float32(0)
        for lane in range(LANES):
            real += terms[lane] * ones[lane]
            imag += terms[lane] * turned[lane]
        values[sample] += complex(real, imag)


@vector_kernel
def _weigh(
    planes: Array, image: Array, rows: Array, first: int, x: Array, untaper: Array, to_image: bool
) -> None:
    """Add planes x T_k(x) x untaper to image `rows`; or set planes to rows x T_k(x) x untaper."""
    size = len(image)
    current, previous = np.empty(size, np.float32), np.empty(size, np.float32)
    for index, row in enumerate(rows):
        pixels, along = image[row], x[row]
        for i in range(size):
            current[i] = untaper[row] * untaper[i]
            previous[i] = current[i] * along[i]
        for term in range(first + len(planes)):
            if term >= first:
                plane = planes[term - first, index]
                if to_image:
                    for i in range(size):
                        pixels[i] += plane[i] * current[i]
                else:
                    for i in range(size):
                        plane[i] = pixels[i] * current[i]
            for i in range(size):
                following = np.float32(2) * along[i] * current[i] - previous[i]
                previous[i], current[i] = current[i], following
