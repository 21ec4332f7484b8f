"""Bogus detections. Each kind is one function, which puts its cause into a scene."""

import math
from collections.abc import Callable

import numpy as np

from simgen.stamps.simulation.profiles import Psf, Shape, moffat
from simgen.stamps.simulation.scene import CANVAS, Scene, X, Y

_MIDDLE = CANVAS // 2


def chip_defect(scene: Scene) -> None:
    """A clump of hot or dead pixels, or a bad column."""
    dice = scene.dice
    level = dice.sign() * scene.sigma * dice.scale(6, 100)
    if dice.chance(0.25):
        length = dice.scale(2, 30)
        scene.new[:, _MIDDLE] += level / 2 * (np.abs(Y[:, 0] + dice.normal(length / 2)) < length)
        return
    x = y = _MIDDLE
    for _ in range(round(dice.scale(1, 7))):
        scene.new[y, x] += level * dice.between(0.4, 1)
        x, y = (x + dice.sign(), y) if dice.chance(0.5) else (x, y + dice.sign())


def cosmic_ray(scene: Scene) -> None:
    """A short, wandering track, which the seeing has not blurred."""
    dice = scene.dice
    steps = round(dice.scale(1, 12))
    heading = dice.between(0, math.tau) + np.cumsum(dice.rng.normal(0, 0.4, steps))
    track = np.zeros((steps, 6))
    track[:, 0], track[:, 1] = np.cumsum([np.cos(heading), np.sin(heading)], axis=1) * 0.6
    track[:, :2] += dice.place(0.5) - track[steps // 2, :2]
    track[:, 2] = dice.rng.exponential(scene.unit * dice.scale(6, 80) / steps**0.7, steps)
    scene.new += moffat(CANVAS, track, Psf(dice.shape(dice.between(0.7, 1.2), 1.5), 7.0))


def edge_duplicate(scene: Scene) -> None:
    """A star where two sky cells meet, of which the template holds only a part."""
    _add_star(scene, scene.dice.scale(30, 1000))
    outside = scene.beyond(scene.dice.between(-0.2, 0.8) * scene.fwhm)
    scene.covered = 1 - outside * np.float32(scene.dice.between(0.4, 1))
    scene.stale += outside * np.float32(scene.dice.normal(2 * scene.sigma))


def masking(scene: Scene) -> None:
    """The wings of a bright star, which reach past the mask on its core."""
    dice = scene.dice
    distance = dice.between(1.5, 3.5) * scene.fwhm
    x, y = dice.place(distance)
    scene.site.add(x, y, dice.scale(2000, 30_000))
    scene.mask_box(x, y, distance * dice.between(0.4, 0.7))
    scene.blur, scene.lumps = dice.normal(0.06), dice.scale(0.02, 0.2)


def spurious(scene: Scene) -> None:
    """Noise where the pipeline underestimates it, or a faint smudge of scattered light."""
    dice = scene.dice
    if dice.chance(0.5):
        scene.excess_noise, scene.grain = dice.between(1.5, 2.2), dice.between(0, 1)
    else:
        smudge = dice.shape(scene.fwhm * dice.between(3, 6), 6)
        scene.new += scene.draw(*dice.place(1), scene.unit * dice.scale(60, 400), smudge)


def unclean_subtraction(scene: Scene) -> None:
    """A star that an unstable kernel has broken into lumps and ripples."""
    dice = scene.dice
    snr = dice.scale(50, 5000)
    _add_star(scene, snr)
    error = _error(scene, snr, 0.6)
    scene.lumps, scene.blur, scene.gain = error, dice.normal(error / 2), dice.normal(error / 3)
    scene.ringing *= dice.scale(1, 4)


def over_subtraction(scene: Scene) -> None:
    """A star matched to the wrong width, which leaves a core inside a ring of the other sign."""
    snr = scene.dice.scale(50, 5000)
    _add_star(scene, snr)
    error = _error(scene, snr, 0.4)
    scene.blur, scene.lumps = scene.dice.sign() * error, error / 4


def dipole(scene: Scene) -> None:
    """A star that is not quite in the same place in the two images."""
    snr = scene.dice.scale(25, 4000)
    _add_star(scene, snr)
    error = _error(scene, snr, 0.6)
    scene.shift, scene.lumps = scene.dice.place(error), error / 5


def host_subtraction(scene: Scene) -> None:
    """The core of a bright galaxy, badly matched."""
    dice = scene.dice
    snr, (x, y) = dice.scale(150, 3000), dice.place(dice.between(0, 1))
    scene.site.add(x, y, snr, dice.shape(scene.fwhm * dice.between(0.4, 1.2), 2))
    scene.site.add(x, y, snr * dice.scale(1, 5), dice.shape(scene.fwhm * dice.between(2, 5), 3))
    error = _error(scene, snr / 2, 0.4)
    scene.shift, scene.blur = dice.place(dice.normal(error)), dice.normal(error)
    scene.gain, scene.lumps = dice.normal(error / 4), error / 2


def faint_galaxy(scene: Scene) -> None:
    """A faint galaxy, of which a kernel that was fitted to stars leaves a smooth remnant."""
    dice = scene.dice
    shape = dice.shape(scene.fwhm * dice.between(1.8, 3.5), 4)
    scene.site.add(*dice.place(dice.between(0, 1)), dice.scale(80, 500), shape)
    scene.gain = dice.sign() * dice.between(0.15, 0.5)
    scene.shift = dice.place(dice.between(0.3, 1))


def saturated_star(scene: Scene) -> None:
    """A star past the full well, with its bleed trail, or one of its spikes."""
    dice = scene.dice
    excess = dice.scale(1, 20)
    x, y = dice.place(dice.between(0, 1) if dice.chance(0.6) else dice.between(4, 18))
    flux = excess * scene.full_well * 1.6 * scene.fwhm**2
    scene.site.add(x, y, flux / scene.site.unit)
    scene.blur, scene.lumps = dice.normal(0.05), dice.scale(0.01, 0.1)
    scene.new += ((np.abs(X - x) < 0.8) & (np.abs(Y - y) < excess / 2)) * np.float32(flux)
    spike = Shape.ellipse(30, 0, math.atan2(y, x))
    scene.new += scene.draw(x, y, scene.unit * dice.scale(50, 500), spike)


def trail(scene: Scene) -> None:
    """A satellite or an aircraft: a streak across the stamp, or a row of glints."""
    dice = scene.dice
    angle, flux = dice.between(0, math.pi), scene.unit * dice.scale(5, 30)
    if dice.chance(0.5):
        streak = Shape.ellipse(60, 0, angle)
        scene.new += scene.draw(*dice.place(0.5), flux * dice.scale(10, 25), streak)
        return
    for along in scene.fwhm * dice.between(1.5, 5) * np.arange(-6, 7):
        x, y = along * math.cos(angle), along * math.sin(angle)
        scene.new += scene.draw(x, y, flux * dice.between(0.6, 1.2))


def ghost(scene: Scene) -> None:
    """A faint image of a bright star, a little way from it."""
    dice = scene.dice
    scene.site.add(*dice.place(dice.between(7, 17)), dice.scale(1500, 15_000))
    blur = dice.shape(scene.fwhm * dice.between(0.1, 1), 3)
    scene.new += scene.draw(*dice.place(0.5), scene.unit * dice.scale(6, 25), blur)


def hole(scene: Scene) -> None:
    """A dip in the science image where the template has no source, as crosstalk leaves."""
    scene.new -= scene.draw(*scene.dice.place(0.5), scene.unit * scene.dice.scale(5, 30))


def _add_star(scene: Scene, snr: float) -> None:
    scene.site.add(*scene.dice.place(scene.dice.between(0, 1)), snr)


def _error(scene: Scene, snr: float, most: float) -> float:
    """Draw a fractional error of k sqrt(1 + snr / 30) / snr, k from 8 to 60, and at most `most`."""
    return min(scene.dice.scale(8, 60) * math.sqrt(1 + snr / 30) / snr, most)


ARTEFACTS: dict[Callable[[Scene], None], float] = {
    chip_defect: 0.12,
    cosmic_ray: 0.10,
    edge_duplicate: 0.05,
    masking: 0.07,
    spurious: 0.05,
    unclean_subtraction: 0.23,
    over_subtraction: 0.08,
    dipole: 0.12,
    host_subtraction: 0.07,
    faint_galaxy: 0.03,
    saturated_star: 0.08,
}
"""Each kind, with its share of the bogus stamps."""

LOOKALIKES: dict[Callable[[Scene], None], float] = {trail: 0.5, ghost: 0.25, hole: 0.25}
"""The kinds that look like a star but for their surroundings, each with its share of those."""
