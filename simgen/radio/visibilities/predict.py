"""The visibilities of a sky model, as the fields of an observation see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.radio.skymodels.columns import LIGHT_SPEED, extents, spectra
from simgen.radio.sphere import Centre, direction_cosines, primary_beam
from simgen.radio.visibilities.tracks import Rows
from simgen.sources.families import Family
from simgen.sources.truth import DAY, shapes
from simgen.table import Array, Table

_CELLS = 2**21  # Sources times channels, or times integrations, at once.
# A product pays from this many baselines for each station, and this many baselines times sources.
_FEWEST_BASELINES, _FEWEST_TERMS = 10, 20_000
_NEAREST_SOURCE = 10.0
_EARLIEST_MJD = 40_000
_DARK = 1e-6  # Of a source's peak: the accuracy of the prediction.


def predict(
    sky: Table, rows: Rows, beam: float | None = None, view: "View | None" = None
) -> dict[str, Array]:
    """Give V = sum of S exp(2 pi i (u l + v m + w (n - 1))), with axes (row, channel).

    There is an entry for Stokes I, and for each of Q, U and V that the sky has. The sum is
    direct, and good to 1e-6 of the total flux. `beam` is the FWHM of a Gaussian primary beam
    times the frequency, in degrees Hz. Sources over 90 degrees from the centre are not seen.
    Sources vary only if a `view` is given.
    """
    shape = len(rows.time), len(rows.frequency)
    stokes = {"I": np.zeros(shape, np.complex64)}
    varies = sky["family"] != "" if view and "family" in sky else np.zeros(len(sky["ra"]), bool)
    seen = direction_cosines(sky["ra"], sky["dec"], rows.centre)[2] > 0
    for chosen in (np.flatnonzero(seen & ~varies), np.flatnonzero(seen & varies)):
        spans, moment = np.empty(0, complex), np.zeros(shape[0], np.int64)
        if varies[chosen].any():
            spans = rows.time - rows.interval / 2 + 1j * rows.interval
            spans, moment = np.unique(spans, return_inverse=True)
        step = max(1, _CELLS // max(shape[1], len(spans)))
        for first in range(0, len(chosen), step):
            part = table.take(sky, chosen[first : first + step])
            directions = direction_cosines(part["ra"], part["dec"], rows.centre).T
            level = np.ones((len(directions), 1))
            if view and len(spans):
                level = view.levels(part, spans.real, spans.imag)
            power = primary_beam(directions[:, 2:], beam / rows.frequency) if beam else 1
            axes = extents(part, rows.centre)
            for name, intrinsic in spectra(part, rows.frequency).items():
                flux = intrinsic * power
                if not (lit := flux.any(axis=1)).any():
                    continue
                total = stokes.setdefault(name, np.zeros(shape, np.complex64))
                plain = lit & ~axes.any(axis=(1, 2)) & (len(spans) == 0)
                if add_by_station(total, rows, directions[plain], flux[plain]):
                    lit &= ~plain
                if lit.any():
                    from simgen.radio.visibilities.fourier import add_sources  # This loads numba.

                    details = axes[lit], level[lit], moment
                    add_sources(total, rows, directions[lit], flux[lit], details)
    return stokes


def add_by_station(total: Array, rows: Rows, directions: Array, flux: Array) -> bool:
    """Add constant points' visibilities to `total`, if that is quick and exact here; say if it did.

    Where each baseline is the difference of two stations' positions, so is its phase. With P the
    phasors of each station and source, the visibilities of one time are conj(P) diag(flux) P^T.
    """
    wavenumber, offsets = rows.frequency / LIGHT_SPEED, directions - [0, 0, 1]
    edges = np.flatnonzero(np.diff(rows.time, prepend=-np.inf, append=np.inf)).tolist()
    parts, one, two = [slice(*pair) for pair in pairwise(edges)], rows.antenna1, rows.antenna2
    count, baselines = max(one.max(), two.max()) + 1, len(total) / len(parts)
    if baselines < _FEWEST_BASELINES * count or baselines * len(flux) < _FEWEST_TERMS:
        return False
    found = (_places(rows.uvw[part], one[part], two[part], count) for part in parts)
    places, errors = zip(*found, strict=True)
    if 2 * np.pi * max(errors) * wavenumber.max() * abs(offsets).sum(axis=1).max() > 1e-6:
        return False
    spectra = np.ascontiguousarray(flux.T, np.complex64)
    for part, place in zip(parts, places, strict=True):
        paths, pairs = place @ offsets.T, one[part] * count + two[part]
        for low in range(0, len(wavenumber), rows.run):
            here = wavenumber[low : low + rows.run]
            now = phasors(paths * here[0])
            step = phasors(paths * ((here[-1] - here[0]) / max(1, len(here) - 1)))
            for channel in range(low, low + len(here)):
                products = now.conj() @ (now * spectra[channel]).T
                total[part, channel] += products.take(pairs)
                now *= step
    return True


def phasors(turns: Array) -> Array:
    """Give exp(2 pi i turns) in single precision, in which NumPy's sines are far quicker."""
    angle = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1).view(np.complex64)[..., 0]


def _places(uvw: Array, one: Array, two: Array, count: int) -> tuple[Array, float]:
    """Find positions of stations that give these baselines, and the largest error in metres."""
    places, known = np.zeros((count, 3)), np.zeros(count, bool)
    while (left := ~(known[one] & known[two])).any():
        forward, back = known[one] & left, known[two] & left
        places[two[forward]] = places[one[forward]] + uvw[forward]
        places[one[back]] = places[two[back]] - uvw[back]
        reached = np.r_[two[forward], one[back]]
        known[reached if len(reached) else one[left.argmax()]] = True
    return places, abs(places[two] - places[one] - uvw).max()


@dataclass(frozen=True, eq=False)
class View:
    """A sky model as one observation's fields see it. One that is far from them all is refused.

    `beam` is the primary beam's FWHM times the frequency, in degrees Hz; `frequency` is the
    central one; and `start`, in MJD seconds, is the time from which variable sources count.
    """

    sky: Table
    name: object
    families: Mapping[str, Family]
    centres: list[Centre]
    beam: float | None
    frequency: float
    start: float
    _shone: dict[str, bool] = field(default_factory=dict, init=False)  # Of the variables so far.

    def __post_init__(self) -> None:
        place = "the phase centre (RA {:.6f}, Dec {:.6f})".format(*self.centres[0])
        if not any(map(self._sees, self.centres)):
            raise InputError(
                f"no source of {self.name} is within {self._reach:.3g} degrees of {place}; "
                "give the sky and the set the same `ra` and `dec`."
            )
        nearest = np.max([self._cosines(centre) for centre in self.centres], axis=0)
        if nearest.min() <= 0:
            name = self.sky["name"][nearest.argmin()]
            raise InputError(f"{self.name}: '{name}' is over 90 degrees from {place}; remove it.")

    def predict(self, rows: Rows) -> dict[str, Array]:
        """Give the visibilities of each Stokes parameter; none for a field far from the sky."""
        sky = self.sky if self._sees(rows.centre) else table.take(self.sky, slice(0))
        return predict(sky, rows, self.beam, self)

    def summary(self, notes: Sequence[str] = ()) -> dict[str, Any]:
        """Give the primary beam's FWHM, and notes on empty fields and always dark variables."""
        far = sum(not self._sees(centre) for centre in self.centres)
        note = f"{far} of the fields got no sources: none is within {self._reach:.3g} degrees."
        notes = [*notes, note] if far else list(notes)
        if dark := [name for name, shone in self._shone.items() if not shone]:
            notes.append(
                f"Variable sources that are dark throughout the set: {len(dark):,}, such as "
                f"'{dark[0]}'. Check `t0`, which is an MJD or counts days from the set's start, "
                f"MJD {self.start / DAY:.5f}."
            )
        return {
            "primary_beam_deg": self.beam and float(self.beam / self.frequency),
            "notes": notes,
        }

    @property
    def _reach(self) -> float:
        return max(_NEAREST_SOURCE, (self.beam or 0) / self.frequency)

    def _cosines(self, centre: Centre) -> Array:
        return direction_cosines(self.sky["ra"], self.sky["dec"], centre)[2]

    def _sees(self, centre: Centre) -> bool:
        return bool(self._cosines(centre).max() >= np.cos(np.radians(min(self._reach, 90))))

    def levels(self, sources: Table, start: Array, exposure: Array) -> Array:
        """Give the flux of variable sources over their `flux`, with axes (source, integration).

        Integrations begin at `start` and last `exposure`, in MJD seconds. A `t0` counts days from
        the view's `start`, unless it is itself an MJD. Which sources shine is noted for `summary`.
        """
        if (t0 := sources.get("t0")) is not None:
            sources = sources | {"t0": t0 - self.start / DAY * (t0 > _EARLIEST_MJD)}
        shape = shapes(sources, self.families, (start - self.start) / DAY, exposure / DAY)
        peak, quiescent = (sources[name][:, np.newaxis] for name in ("peak", "quiescent"))
        flux = quiescent + (peak - quiescent) * shape
        shines = np.abs(flux).max(axis=1) > _DARK * np.abs(sources["peak"])
        for name, now in zip(sources["name"].tolist(), shines.tolist(), strict=True):
            self._shone[name] = now or self._shone.get(name, False)
        return flux / sources["flux"][:, np.newaxis]
