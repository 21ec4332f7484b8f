"""One patch of sky on one night: its science image, its template, and their difference.

Pixels are in electrons. The pipeline blurs the template to the science image's PSF and subtracts
it; it never does so perfectly, so every static source leaves a residual in proportion to its flux.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from simgen.stamps.cutouts import SIZE
from simgen.stamps.settings import Imaging
from simgen.stamps.simulation.profiles import POINT, Psf, Shape, correlate, moffat
from simgen.table import Array, Table

SEARCH = 4
"""How far from the middle of a scene a detection can be, in pixels."""

CANVAS = SIZE + 2 * SEARCH
Y, X = np.indices((CANVAS, CANVAS), np.float32) - CANVAS // 2

Source = tuple[float, float, float, float, float, float]
"""x, y, flux and the three terms of a `Shape`."""

FULL_GRAIN = 0.47
"""The correlation of neighbouring pixels in a resampled image."""

_TYPICAL_SKY = 600.0
_RESAMPLING = np.outer([0.25, 0.935, 0.25], [0.25, 0.935, 0.25])  # Keeps the variance.
_HIGH_PASS = np.outer([-0.41, 0.82, -0.41], [-0.41, 0.82, -0.41])


class Dice:
    """A random generator, with the single draws from which simulated scenes are built."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def between(self, low: float, high: float) -> float:
        """Draw a number uniformly between `low` and `high`."""
        return low + (high - low) * self.rng.random()

    def scale(self, low: float, high: float) -> float:
        """Draw a number between `low` and `high`, uniformly in its logarithm."""
        return low * (high / low) ** self.rng.random()

    def normal(self, sigma: float) -> float:
        """Draw a Gaussian number of mean 0 and standard deviation `sigma`."""
        return sigma * self.rng.standard_normal()

    def chance(self, probability: float) -> bool:
        """Give True with this `probability`."""
        return self.rng.random() < probability

    def sign(self) -> int:
        """Draw 1 or -1."""
        return 1 if self.chance(0.5) else -1

    def place(self, radius: float) -> tuple[float, float]:
        """Draw x and y at a distance `radius` from the middle, in a random direction."""
        angle = self.between(0, math.tau)
        return radius * math.cos(angle), radius * math.sin(angle)

    def shape(self, fwhm: float, most_elongated: float) -> Shape:
        """Draw an ellipse of geometric mean `fwhm`, with an axis ratio up to `most_elongated`."""
        stretch = most_elongated ** (self.rng.random() ** 2 / 2)
        return Shape.ellipse(fwhm * stretch, fwhm / stretch, self.between(0, math.pi))

    def psf(self, fwhm: float) -> Psf:
        """Draw a Moffat PSF of this FWHM, an axis ratio up to 1.3, and beta from 2.5 to 4.5."""
        return Psf(self.shape(fwhm, 1.3), round(self.between(5, 9)) / 2)

    def noise(self) -> Array:
        """Draw an image of unit Gaussian noise."""
        return self.rng.standard_normal((CANVAS, CANVAS), np.float32)


def point_source_noise(fwhm: float, sky: float) -> float:
    """Give 1.9 FWHM sqrt(`sky` variance): the flux of a faint star with a signal-to-noise of 1."""
    return 1.9 * fwhm * math.sqrt(sky)


@dataclass(frozen=True)
class Site:
    """What stays the same from night to night: the template and the static sources.

    Attributes
    ----------
    unit
        The flux of a 1 sigma point source on a typical night.
    depth
        The template's noise, as a share of a typical night's.
    """

    psf: Shape
    unit: float
    depth: float
    sources: list[Source] = field(default_factory=list)

    @classmethod
    def draw(cls, dice: Dice, imaging: Imaging) -> "Site":
        """Draw a template with field stars and galaxies, none of them in the middle."""
        fwhm = dice.scale(*imaging.seeing)
        unit = point_source_noise(fwhm, _TYPICAL_SKY)
        site = cls(dice.shape(fwhm, 1.15), unit, dice.between(*imaging.template_noise))
        for _ in range(dice.rng.poisson(dice.scale(0.5, 12))):
            x, y = dice.place(math.sqrt(dice.between(4**2, 22**2)))
            shape = dice.shape(dice.scale(1, 6), 3) if dice.chance(0.25) else POINT
            site.add(x, y, min(2 / dice.between(1e-4, 1) ** 1.5, 2000), shape)
        return site

    def add(self, x: float, y: float, snr: float, shape: Shape = POINT) -> None:
        """Add a static source, with the flux of a star of that signal-to-noise ratio."""
        self.sources.append((x, y, snr * self.unit, *shape))


class Scene:
    """A site on one night. Change its attributes to add sources and faults, then `expose` it.

    Attributes
    ----------
    new, stale
        Light that is only in the science image, and only in the template.
    shift, blur, gain, lumps
        The errors of the matched template: its offset in FWHMs, its fractional errors in width
        and in flux, and the share of its light that an unstable kernel scatters.
    ringing
        How much the kernel amplifies the photon noise of the template's sources.
    """

    def __init__(self, site: Site, dice: Dice, imaging: Imaging) -> None:
        self.site, self.dice = site, dice
        low, high = imaging.seeing
        self.fwhm = min(max(site.psf.fwhm * math.exp(dice.normal(0.2)), low), high)
        self.psf = dice.psf(self.fwhm)
        self.sky = _TYPICAL_SKY * dice.scale(0.5, 2)
        self.sigma, self.unit = math.sqrt(self.sky), point_source_noise(self.fwhm, self.sky)
        self.full_well = self.sigma * dice.scale(3000, 10_000)
        self.new = np.zeros((CANVAS, CANVAS), np.float32)
        self.stale = np.zeros((CANVAS, CANVAS), np.float32)
        self.masked = np.zeros((CANVAS, CANVAS), bool)
        self.covered: Array | float = 1.0
        error = dice.scale(0.002, 0.015) * imaging.mismatch
        self.shift, self.blur = dice.place(dice.normal(error / 2)), dice.normal(error)
        self.gain, self.lumps = dice.normal(error / 2), error / 2
        self.ringing = dice.scale(0.5, 4) if self.fwhm < site.psf.fwhm else 0.0
        self.grain = dice.between(0.3, 1) if dice.chance(0.25) else 0.0
        if imaging.grain:
            self.grain = dice.between(*imaging.grain)
        self.excess_noise = 1.0
        if dice.chance(0.05):
            self.mask_box(*dice.place(dice.between(10, 18)), dice.between(2, 7))
        if dice.chance(0.03):
            self.masked |= self.beyond(dice.between(5, 15))
        if dice.chance(0.1):
            self.new += dice.noise()[0] * (self.sigma * dice.between(0.1, 0.6))

    def draw(self, x: float, y: float, flux: float, shape: Shape = POINT) -> Array:
        """Give the image of a source in tonight's seeing."""
        return moffat(CANVAS, np.array([(x, y, flux, *shape)]), self.psf)

    def beyond(self, distance: float) -> Array:
        """Mark the pixels over `distance` from the middle, on one of the four sides at random."""
        return self.dice.sign() * (X if self.dice.chance(0.5) else Y) > distance

    def mask_box(self, x: float, y: float, half: float) -> None:
        """Mask a rectangle, as a pipeline does over a bright star."""
        self.masked |= (np.abs(X - x) < half) & (np.abs(Y - y) < half * self.dice.between(1, 2))

    def expose(self) -> tuple[Table, Array]:
        """Give the three images, and the variance that the pipeline expects in the difference."""
        dice, site = self.dice, self.site
        sources = np.array(site.sources).reshape(-1, 6)
        static = moffat(CANVAS, sources, self.psf)
        template = moffat(CANVAS, sources, Psf(site.psf)) * self.covered + self.stale
        moved = sources + np.array([*self.shift, 0, 0, 0, 0]) * self.fwhm
        widened = Shape(*(term * (1 + self.blur) ** 2 for term in self.psf.shape))
        matched = moffat(CANVAS, moved, Psf(widened, self.psf.beta)) * self.covered
        matched = correlate(np.minimum(matched, self.full_well), self._kernel()) + self.stale

        light = np.clip(static + self.new + self.sky, 1, self.full_well)
        noise = dice.noise()
        if self.grain:
            noise += self.grain * (correlate(noise, _RESAMPLING) - noise)
        science = light + np.sqrt(light) * noise * self.excess_noise
        deviates = dice.noise()
        glow = np.clip(template, 0, self.full_well)
        template_noise = (
            correlate(deviates, _RESAMPLING) * np.sqrt(glow + _TYPICAL_SKY) * site.depth
        )
        difference = science - self.sky - matched - template_noise
        if self.ringing:
            difference += correlate(deviates * np.sqrt(glow), _HIGH_PASS) * self.ringing
        template = np.minimum(template, self.full_well) + template_noise + self.sky
        images = {"science": science, "template": template, "difference": difference}
        for image in images.values():
            image[self.masked] = np.nan
        return images, light + site.depth**2 * (glow + _TYPICAL_SKY)

    def _kernel(self) -> Array:
        """Draw the matching kernel's error: a middle weight of 1 + `gain`, and `lumps` of sum 0."""
        step = max(round(self.fwhm / 2.2), 1)
        weights = np.zeros((4 * step + 1, 4 * step + 1))
        scattered = self.dice.rng.standard_normal((5, 5)) * (self.lumps / 2)
        weights[::step, ::step] = scattered - scattered.sum() / 25
        weights[2 * step, 2 * step] += 1 + self.gain
        return weights
