"""The user's labels, and the labelled curves as templates for more examples of their classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.medians import medians
from simgen.core.photometry import frequencies
from simgen.io.tables.reading import TableLike, read_table
from simgen.table import Array, Table
from trainkit.classifying.library import class_named
from trainkit.models.classes import STEADY

_COLUMNS = ("label", "class")
_VERDICTS = {"variable": "", "unsure": "", "stable": STEADY, "constant": STEADY}
_VERDICTS |= dict.fromkeys(("artefact", "artifact", "bogus"), "artefact")

_EVEN_SHARE = 15  # With so many labels of a class, their copies are as many as its simulations.
_MOST_COPIES = 50
# The scatter, in ln, of a copy's time scale, of its amplitude, and of its flux against frequency.
_STRETCH, _AMPLITUDE, _TILT = 0.1, 0.15, 0.3
_FEWEST_KEPT = 0.6


@dataclass(frozen=True, eq=False)
class Labels:
    """Sources by `source_id` and any `field`, each with its class in `names`."""

    path: str
    sources: Table
    names: Array

    @classmethod
    def read(cls, labels: TableLike, known: Sequence[str]) -> "Labels":
        """Read classes from the column `class`, or where that is absent or empty, from `label`.

        The vetting page's verdicts count too: 'stable' is steady, and 'artefact' is a class.
        """
        given = read_table(labels)
        ids = given.require("the source", "source_id", "runcat", "id", "source", "name")
        given.require("the class", *_COLUMNS)
        blank = np.full(len(given), "")
        verdicts, classes = (given.text(c) if (c := given.find(n)) else blank for n in _COLUMNS)
        # A verdict other than 'variable' overrules the class that stands beside it.
        overruled = np.isin(np.strings.lower(verdicts), [*_VERDICTS.keys() - {"variable"}])
        words = np.where(overruled | (classes == ""), verdicts, classes).tolist()
        names = np.array([_VERDICTS.get(word.lower(), class_named(word, known)) for word in words])
        sources = {"source_id": given.ids(ids).astype(str)}
        sources |= {"field": given.text(found)} if (found := given.find("field")) else {}
        if not np.any(names != ""):
            raise InputError(f"{given.path} names no source's class; fill in its column 'class'.")
        return cls(str(given.path), table.take(sources, names != ""), names[names != ""])

    def rows_of(self, sources: Table) -> Array:
        """Give the row of each source's label, or -1."""
        shared = [name for name in self.sources if name in sources]
        ours, theirs = (
            table.group_keys(*(rows[name].astype(str) for name in shared))
            for rows in (self.sources, sources)
        )
        return table.rows_with(ours, theirs)

    def choice(self, sources: Table) -> Array:
        """List the sources that have a label."""
        return np.flatnonzero(self.rows_of(sources) >= 0)

    def classes_of(self, sources: Table) -> Array:
        """Give the class of each of the labelled `sources`, which must be all that were named."""
        own, first = self.rows_of(sources), self.rows_of(self.sources)
        matches = np.bincount(own, minlength=len(first))[first]
        faults = {
            "is not in the catalogue": matches == 0,
            "is in several fields; add a column 'field'": matches > 1,
            "has two classes": self.names != self.names[first],
        }
        for fault, wrong in faults.items():
            for row in np.flatnonzero(wrong):
                raise InputError(f"{self.path}: source {self.sources['source_id'][row]} {fault}.")
        return self.names[own]


def templates(
    curves: LightCurves, names: Array, simulated: Array, count: int, rng: np.random.Generator
) -> LightCurves:
    """Give copies of labelled curves, each changed as two sources of one class might differ.

    A copy is stretched in time, scaled in amplitude, tilted in colour, and loses some points. The
    first copy of each is left as it is. A class of n labels gets `count` n / 15 copies, or `count`
    if it has no `simulated` examples.
    """
    _, code, labels = np.unique(names, return_inverse=True, return_counts=True)
    each = np.where(simulated, count / np.maximum(labels[code], _EVEN_SHARE), count / labels[code])
    original = np.repeat(np.arange(len(curves)), np.clip(each, 1, _MOST_COPIES).astype(int))
    copies, changed = curves.select(original), np.diff(original, prepend=-1) == 0
    stretch, power, tilt = rng.normal(size=(3, len(copies))) * changed
    kept_share = 1 - changed * rng.uniform(0, 1 - _FEWEST_KEPT, len(copies))
    copies = copies.where(rng.random(copies.offsets[-1]) < kept_share[copies.owner])

    measured, owner, runs = dict(copies.measurements), copies.owner, copies.by_band()[1]
    epochs = table.take(copies.epochs, measured["epoch"])
    # Stretched about each copy's own middle, so that a period or a rise changes but not its date.
    middle = medians(epochs["mjd"], copies.offsets)[owner]
    epochs["mjd"] = middle + (epochs["mjd"] - middle) * np.exp(_STRETCH * stretch[owner])
    level = np.repeat(medians(np.abs(measured["flux"]), runs), np.diff(runs))
    bright = np.fmax(measured["flux"], 3 * measured["flux_err"]) / np.fmax(
        level, 3 * measured["flux_err"]
    )
    colour = np.nan_to_num(np.log(frequencies(epochs)))
    colour -= medians(colour, copies.offsets)[owner]
    factor = bright ** np.expm1(_AMPLITUDE * power[owner]) * np.exp(_TILT * tilt[owner] * colour)
    measured |= {name: measured[name] * factor for name in ("flux", "flux_err")}

    pointing = copies.pointings().searchsorted(measured["epoch"], "right")
    order = np.lexsort((epochs["mjd"], pointing))
    measured["epoch"] = np.argsort(order).astype(np.int32)
    named: Table = {n: copies.sources[n] for n in ("field", "group") if n in copies.sources}
    named |= {"host_id": copies.sources["source_id"], "source_id": np.arange(len(copies))}
    return replace(
        copies,
        sources=named | {"family": names[original]},
        epochs=table.take(epochs, order),
        measurements=measured,
        meta=copies.meta | {"origin": "real"},
    )
