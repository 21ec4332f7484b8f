"""Where and when a survey watched, and events that fall at random within that."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import stream
from simgen.core.settings import Survey
from simgen.io import hdf5
from simgen.sources.survey import epoch_table
from simgen.sources.truth import DAY
from simgen.table import Array, Table
from trainkit.recovery.results import Watched

_SQUARE_DEGREES = re.compile(r"(?i)|deg(rees?)?\W*[2\u00b2]|sq(uare)?[\W_]*deg(rees?)?\.?")

Window = Literal["survey", "watched", "wings"]
"""When an event comes: in the whole survey's span; while its own place is watched; or up to its
`lasts` days before that, and its `leads` days after."""

Rows = Callable[[slice], Table]
"""Gives a range of the rows of a truth table."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Sky:
    """The places that a survey watched: simulated fields, or the sky about each real source.

    Attributes
    ----------
    site, share, start, span
        For each place: the number of the field or batch with which it is injected into; its share
        of the `area`, which is in deg^2 or NaN; its first MJD; and the days that it was watched.
    gap, faintest, frequency
        The usual days between images; and a flux too low to matter, with where that is measured.
    """

    site: Array
    share: Array
    start: Array
    span: Array
    area: float
    gap: float
    faintest: float
    frequency: float

    @property
    def length(self) -> float:
        """The days from the start of the first exposure to the end of the last."""
        return float((self.start - self.start.min() + self.span).max())

    def weights(self, window: Window) -> Array:
        """Weight each place by its area, and for the window `watched`, by its span too."""
        return self.share * (self.span if window == "watched" else 1)

    def quota(self, site: int, injections: int, window: Window = "survey") -> int:
        """Give a site's number of some injections, in proportion to its places' `weights`."""
        return shared_out(injections, np.bincount(self.site, self.weights(window)))[site]

    def events(
        self, site: int, window: Window, cells: Table, each: int, seed: int, name: str, rows: slice
    ) -> Table:
        """Draw `rows` of a truth with `each` copies of every cell, at a random `place` and `t0`.

        t0 is uniform over the `window`, and counts days from the first image of that place.
        """
        cell, own = np.arange(rows.start, rows.stop) // each, np.flatnonzero(self.site == site)
        truth, rng = table.take(cells, cell), stream(seed, f"{name} times", rows.start)
        weights, (share, phase) = self.weights(window)[own], rng.random((2, len(cell)))
        place = rng.choice(own, len(cell), p=weights / weights.sum() if len(own) > 1 else None)
        t0 = share * self.span[place]
        if window == "survey":
            t0 = self.start.min() - self.start[place] + share * self.length
        elif window == "wings":
            t0 = share * (truth["lasts"] + truth["leads"]) - truth["lasts"]
            t0 += self.span[place] * (t0 > 0)
        truth["reference_frequency"] = np.full(len(cell), self.frequency)
        return truth | {"source_id": cell, "place": place, "t0": t0, "phase": phase}


def shared_out(total: int, weights: Array) -> list[int]:
    """Split a whole number in proportion to some weights."""
    ends = np.rint(total * np.cumsum([0, *weights]) / (weights.sum() or 1))
    return np.diff(ends).astype(int).tolist()


def fields_of(survey: Survey, area: float | None) -> tuple[list[Watched], list[Table]]:
    """Split a survey by the `field` of its table of epochs; describe each, and give its images."""
    images = epoch_table(survey, with_field=True)
    rows = table.rows_by(images.pop("field", np.full(table.length(images), "")))
    parts = [table.take(images, own) for own in rows.values()]
    areas = stated_areas(survey, area, np.array([*rows]))
    fields = [
        Watched(
            name=name,
            images=table.length(own),
            span=float((own["mjd"] - own["mjd"].min() + own["exposure"] / DAY).max()),
            rms=float(np.median(own["rms"])),
            area=areas.get(name),
        )
        for name, own in zip(rows, parts, strict=True)
    ]
    return fields, parts


def stated_areas(survey: Survey, area: float | None, names: Array) -> dict[str, float]:
    """Give each field the `area`, or else the least that the table of epochs lists for it."""
    from simgen.core.table_arguments import column_pairs
    from simgen.io.readers.layouts import known_layouts
    from simgen.io.tables.reading import read_table

    path, alike = survey.epoch_table, dict.fromkeys(names.tolist(), area) if area else {}
    if path is None or hdf5.format_of(path) == "truth":
        return alike
    log = read_table(path, bare="mjd")
    if not (column := log.find("area", "area_deg2", "area_sq_deg", "field_area", "sky_area")):
        return alike
    if area is not None:
        raise InputError(f"`area` has no effect when {path} gives each field's.")
    if not _SQUARE_DEGREES.fullmatch(log.unit(column)):
        raise InputError(f"{path}, column '{column}': supply the areas in deg2.")
    listed, whose = log.numbers(column), np.full(len(log), "")
    own = column_pairs(survey.epoch_columns).get("field")
    if field := log.find(*([own] if own else known_layouts()["epochs"].columns["field"])):
        whose = log.coded_ids(field, any_case=True).text()
    areas = np.array([np.fmin.reduce(listed[whose == name]) for name in names])
    for name in names[~((areas > 0) & (areas <= 41_253))][:1]:
        raise InputError(f"{path}, column '{column}': give the field '{name}' its area in deg2.")
    return dict(zip(names.tolist(), areas.tolist(), strict=True))
