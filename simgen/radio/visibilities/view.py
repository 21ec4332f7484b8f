"""A sky model as the fields of one observation see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.radio.skymodels.columns import levels
from simgen.radio.sphere import Centre, direction_cosines
from simgen.radio.visibilities.predict import predict
from simgen.radio.visibilities.tracks import Rows
from simgen.sources.families import Family
from simgen.sources.truth import DAY
from simgen.table import Array, Table

_NEAREST_SOURCE = 10.0
_DARK = 1e-6  # Of a source's peak: the accuracy of the prediction.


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
        return predict(sky, rows, self.beam, self._levels)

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

    def _levels(self, sources: Table, start: Array, exposure: Array) -> Array:
        found = levels(sources, self.families, self.start, start, exposure)
        shines = np.abs(found.T * sources["flux"]).max(axis=0) > _DARK * np.abs(sources["peak"])
        for name, now in zip(sources["name"].tolist(), shines.tolist(), strict=True):
            self._shone[name] = now or self._shone.get(name, False)
        return found
