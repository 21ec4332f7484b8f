"""Corrected light curves as the tests and the flags see them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import special

from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.pipeline.association import unit_vectors
from simgen.pipeline.images import pointing_of
from simgen.table import Array, Table, rows_by
from trainkit.searching.settings import Search

Value = TypeVar("Value")

FEWEST_IN_COMPANY = 3
_RARE = 1e-3


@dataclass(frozen=True, eq=False)
class Series:
    """The points of many sources, end to end, each in time order with its bands on one scale.

    Attributes
    ----------
    time, change, sigma
        Each point's MJD, its departure from its band's level, and its true noise. The last two
        are shares of that level; or of the noise, for a source that is fainter than its noise.
    deviates
        That departure in Gaussian sigma, given the source's own scatter and the survey's tails.
    error, snr, epoch
        Its quoted error, as a share too; its flux over that; and its row in `curves.epochs`.
    offsets
        The bounds of each source's points. A band's only point is left out.
    sources
        A row for each: `source_id`, `points`, `patch`, any `ra` and `dec`, and in its best band
        its `flux` and `snr`. `scatter` is its robust rms over its noise. A flag also finds here
        what the tests gave: `kind`, `amplitude`, `timescale`, `period` and `event_mjd`.
    curves
        The corrected curves from which all this comes.
    learnt
        What the tests have learnt of the whole survey, each under its name.
    settings
        What is searched for.
    tails
        The width and the degrees of freedom of the Student's t that the noise follows.
    real
        Where these curves are injections, the survey's own sources in the same images.
    """

    time: Array
    change: Array
    sigma: Array
    deviates: Array
    error: Array
    snr: Array
    epoch: Array
    offsets: Array
    sources: Table
    curves: LightCurves
    settings: Search
    tails: Array
    learnt: dict[str, Table] = field(default_factory=dict)
    real: "Series | None" = None
    _results: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def survey(self) -> "Series":
        """The real sources of these images."""
        return self.real or self

    @cached_property
    def owner(self) -> Array:
        """For each point, the row of its source."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def places(self) -> Array:
        """Each source's direction, as a unit vector; zero if it has none."""
        return np.nan_to_num(unit_vectors(self.sources["ra"], self.sources["dec"]))

    @cached_property
    def _images(self) -> tuple[Array, Array]:
        """Each image's pointing, and its number of rows."""
        pointing = pointing_of(self.curves)
        return pointing, np.bincount(self.curves.measurements["epoch"], minlength=len(pointing))

    def each(self, function: Callable[[Array, Array, Array], Any]) -> Array:
        """Call `function(time, change, sigma)` for each source with points; the others get 0."""
        points = self.time, self.change, self.sigma
        return np.array(
            [
                function(*(column[start:stop] for column in points)) if stop > start else False
                for start, stop in pairwise(self.offsets)
            ]
        )

    def checked(self, values: Any, name: str) -> Array:
        """Refuse what the test or flag `name` gave, unless it is a number for each source."""
        values = np.asarray(values)
        if values.shape != (len(self.curves),) or values.dtype.kind not in "biuf":
            raise InputError(
                f"'{name}' must give a number for each of the {len(self.curves)} sources of a "
                f"batch, but gave {values.dtype} of shape {values.shape}."
            )
        return values

    def sums(self, values: Array) -> Array:
        """Add up the values of each source's points."""
        return np.bincount(self.owner, values, len(self.offsets) - 1)

    def once(self, function: Callable[["Series"], Value]) -> Value:
        """Give `function(self)`, which is computed only the first time."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    def patches(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows of each patch's sources, here and in the `survey`."""
        ours, theirs = (rows_by(series.sources["patch"]) for series in (self, self.survey))
        return ((rows, theirs[patch]) for patch, rows in ours.items())

    def crowded(self, events: Array, asked: Array, counted: Array | bool) -> Array:
        """Mark the `asked` images that hold more `events` than their patch's others would suggest.

        Both are rows of the epochs. Where the asker is `counted` among the events, it is left out.
        """
        pointing, held = self._images
        count = np.bincount(events, minlength=len(pointing))
        elsewhere, rows = (
            np.bincount(pointing, x)[pointing[asked]] - x[asked] for x in (count, held)
        )
        return beyond_chance(count[asked] - counted, held[asked] * (elsewhere + 1) / rows.clip(1))


def beyond_chance(count: Array, expected: Array) -> Array:
    """Mark the counts that a Poisson distribution gives less than once in a thousand times."""
    return (count >= FEWEST_IN_COMPANY) & (special.gammainc(np.maximum(count, 1), expected) < _RARE)
