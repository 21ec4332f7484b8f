"""From visibilities to a restored image, for any number of snapshots on the same samples."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from simgen.radio.images.beam import add_beams, fit_beam
from simgen.radio.imaging.bright import Wanted, central_spectrum, find_points
from simgen.radio.imaging.clean import Cleaned, clean, robust_rms
from simgen.radio.imaging.gridding import MAX_Z, corner
from simgen.radio.imaging.points import PointFitter, Points
from simgen.radio.imaging.samples import Dirty, Samples
from simgen.radio.settings import Imaging
from simgen.radio.sphere import primary_beam
from simgen.runtime.limits import require_memory
from simgen.table import Array, Table

_FINEST, _COARSEST = 7, 2.5  # Pixels across the finest fringe.
_SIZES = 1024, 4096
_BYTES_PER_PIXEL = 100
_SEARCH_SIZES = 768, 4096
_SHORT_SHARE = 0.15
_SAMPLES_PER_SOURCE = 200
_QUIETER = 0.97
_FAINTEST_BEAM = 0.05


def with_pixels(imaging: Imaging, longest: float, field: float) -> Imaging:
    """Fill in the size and the scale that suit baselines of up to `longest` wavelengths.

    To span a `field`, in degrees, the pixels first get coarser and then more numerous.
    """
    fringe, wanted = np.degrees(1 / longest) * 3600, 3600 * field
    scale, needed = float(f"{fringe / _FINEST:.0e}"), wanted / (imaging.size or _SIZES[0])
    if needed > scale:
        scale = max(scale, float(f"{min(1.05 * needed, fringe / _COARSEST):.1e}"))
    scale = imaging.scale or scale
    size = imaging.size or int(np.clip(128 * np.ceil(wanted / scale / 128), *_SIZES))
    require_memory("the image", _BYTES_PER_PIXEL * size**2, "lower `size`")
    return replace(imaging, size=size, scale=scale)


@dataclass(frozen=True, eq=False)
class Restored:
    """An image's pixels in Jy/beam, what CLEAN did, and the sources that were fitted before it.

    `count` includes those beyond the image, and `fitted` is as in `Image`.
    """

    pixels: Array
    cleaned: Cleaned
    count: int
    fitted: Table


class Imager(Dirty):
    """Fits the bright sources, CLEANs the rest, and restores both with the beam.

    Parameters
    ----------
    blocks
        Samples whose weights are inverse variances, for one real component.
    imaging
        With its size and scale filled in.
    frequency
        That to which the fluxes of fitted sources refer, in Hz.
    primary
        The primary beam's FWHM times the frequency, in degrees Hz, where it is known.
    reach
        How far from the centre, in degrees, sources beyond the image are sought.
    """

    def __init__(
        self,
        blocks: list[Samples],
        imaging: Imaging,
        frequency: float,
        primary: float | None = None,
        reach: float = 0.0,
    ) -> None:
        super().__init__(blocks, imaging)
        self.too_long = sum(merger.too_long for merger in self.mergers)
        self._imaging = imaging
        self._corrects = bool(primary and (imaging.correct_beam or imaging.primary_beam))
        self.thermal_rms = float(np.sqrt(self.weight.astype(float) ** 2 @ self.variance))
        self.psf = self.gridder.to_image(self.weight)
        pixel = np.degrees(np.diag([-self.scale, self.scale]))
        self.beam = fit_beam(self.psf, pixel)
        self.width = np.radians(self.beam.minor)
        self._form, self._frequency, self._primary = self.beam.form(pixel), frequency, primary
        ends = np.cumsum([len(merger.weight) for merger in self.mergers])
        factors = np.split(self.weight * self.variance, ends[:-1])
        self._weighted = [
            replace(block, weight=block.weight * merger.spread(factor))
            for block, merger, factor in zip(blocks, self.mergers, factors, strict=True)
        ]
        samples = sum(np.count_nonzero(block.weight) for block in self._weighted)
        fits = imaging.iterations and not imaging.target_rms
        self._most = min(imaging.fit, int(samples) // _SAMPLES_PER_SOURCE) if fits else 0
        self._search = _wider(blocks, imaging, reach) if self._most else None

    def restore(self, data: list[Array], noise: float | None = None) -> Restored:
        """Make the restored image of `data`, an array for each block, expecting an rms `noise`."""
        pairs = zip(self._weighted, data, strict=True)
        fitter = PointFitter([replace(block, data=values) for block, values in pairs])
        points, left, dirty = self._bright(fitter)
        cleaned = self._cleaned(left, dirty, noise)
        # In a crowded field, the sidelobes of sources that were not fitted bias those that were.
        if 2 * len(points) > self._most:
            alone = self._cleaned(fitter.blocks, self.image(fitter.blocks), noise)
            if robust_rms(alone.residual) < _QUIETER * robust_rms(cleaned.residual):
                points, cleaned = points[:0], alone
        y, x = np.divmod(np.flatnonzero(cleaned.model != 0), self.size)
        pixels, flux = cleaned.residual.copy(), cleaned.model[y, x].astype(float)
        add_beams(pixels, x.astype(float), y.astype(float), flux, self._form)
        pixels = self.corrected(pixels)
        fitted = self._spectra(fitter, points, robust_rms(cleaned.residual))
        add_beams(pixels, fitted["x"], fitted["y"], fitted["flux"], self._form)
        return Restored(pixels, cleaned, len(points), fitted)

    def corrected(self, pixels: Array) -> Array:
        """Divide out the primary beam, if that is asked for, and blank where it is under 5%."""
        return pixels / self._response if self._corrects else pixels

    @cached_property
    def _response(self) -> Array:
        """Each pixel's primary beam, weighted over the band; NaN below `_FAINTEST_BEAM`."""
        assert self._primary
        band, offsets = PointFitter(self._weighted), (np.arange(self.size) - self.size // 2) ** 2
        squares = np.linspace(0, 2 * offsets[0], 2048)
        n = np.sqrt(1 - squares * self.scale**2)[:, np.newaxis]
        power = primary_beam(n, self._primary / band.frequency) @ band.share
        power = np.interp(offsets + offsets[:, np.newaxis], squares, power).astype(np.float32)
        return np.where(power > _FAINTEST_BEAM, power, np.nan)

    def _cleaned(self, blocks: list[Samples], dirty: Array, noise: float | None) -> Cleaned:
        visibilities = self.merged(blocks)

        def residual_of(model: Array) -> Array:
            unexplained = visibilities - self.gridder.to_visibilities(model)
            return self.gridder.to_image(self.weight * unexplained)

        return clean(dirty, residual_of, self.psf, self._imaging, noise)

    def _bright(self, fitter: PointFitter) -> tuple[Points, list[Samples], Array]:
        points = fitter.flat(np.empty((0, 2)), np.empty(0))
        if not self._most:
            return points, fitter.blocks, self.image(fitter.blocks)
        floor = self._imaging.threshold or 0.0
        wanted = Wanted(self._most, floor, self.width, partial(self._sharpness, fitter))
        left = fitter.blocks
        if self._search:
            points, left, _ = find_points(fitter, points, left, self._search, wanted)
        return find_points(fitter, points, left, self, wanted)

    def _sharpness(self, fitter: PointFitter, position: Array) -> Array:
        """Give the curvature of a point's peak over the PSF's, <B f^2> / (<B> <f^2>).

        B is the primary beam, which off axis favours low frequencies f, and means are over the
        band. Beyond the image it is 0, so that anything counts as a point: CLEAN can't reach it.
        """
        n = np.sqrt(1 - (position**2).sum(axis=1, keepdims=True))
        power = primary_beam(n, (self._primary or np.inf) / fitter.frequency).clip(1e-300)
        squares = fitter.share * fitter.frequency**2
        inside = abs(position).max(axis=1) < self.scale * self.size / 2
        return inside * (power @ squares) / (power @ fitter.share) / squares.sum()

    def _spectra(self, fitter: PointFitter, points: Points, rms: float) -> Table:
        margin = 5 * np.radians(self.beam.major)
        points = points[abs(points.position).max(axis=1) < self.scale * self.size / 2 + margin]
        channels = np.append(fitter.frequency, self._frequency)
        power = np.ones((len(points), len(channels)))
        if self._primary:
            power = primary_beam(points.directions[:, 2:], self._primary / channels).clip(1e-6)
        if not self._corrects:
            power /= power[:, -1:]
        found = [
            central_spectrum(fitter, terms, response[:-1], self._frequency, rms)
            for terms, response in zip(points.terms, power, strict=True)
        ]
        x, y = (points.position * [-1, 1] / self.scale + self.size // 2).T.copy()
        flux, error, index = np.reshape(found, (-1, 3)).T.copy()
        return {"x": x, "y": y, "flux": flux, "flux_err": error, "spectral_index": index}


def _wider(blocks: list[Samples], imaging: Imaging, reach: float) -> Dirty | None:
    """Set up a coarse image of a wider field, from the short baselines, if there are enough."""
    assert imaging.size and imaging.scale
    field = min(np.radians(2 * reach), 0.9)
    if field <= np.radians(imaging.size * imaging.scale / 3600):
        return None
    # An array with no core needs finer pixels before any of its baselines can be used.
    lengths = np.concatenate([block.lengths for block in blocks])
    wanted = 3 * field * np.quantile(lengths[lengths > 0], _SHORT_SHARE)
    size = int(np.clip(128 * np.ceil(wanted / 128), *_SEARCH_SIZES))
    scale = field / size
    longest = 1 / (3 * scale)
    # A baseline that is short on the sky can be long towards it.
    deepest = MAX_Z / 10 / (np.pi * corner(size, scale)[1])
    short = [block.within(longest, deepest) for block in blocks]
    if sum(np.count_nonzero(block.weight) for block in short) < 1000:
        return None
    coarse = Imaging(size=size, scale=np.degrees(scale) * 3600, smearing=0.02)
    full = max(block.longest for block in blocks)
    cuts = longest * 2.5 ** np.arange(1, int(np.log(max(full / longest, 1)) / np.log(2.5) + 0.5))
    return Dirty(short, coarse, cuts.tolist())
