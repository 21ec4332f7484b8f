"""A trained model: its classifiers, and what it knows of the data that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import NOT_NEW
from simgen.core.results import Result
from simgen.core.settings import Policy
from simgen.table import Array, Table
from trainkit.models.base import Classifier
from trainkit.settings import Training

VARIABLE, NEW_SOURCE, REAL_BOGUS = "variable", "new_source", "real_bogus"
CLASSES = "classes"

# How many times beyond the training range a value must be to be flagged.
FAR = {"max_flux": 3.0, "points": 2.0}


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(Result):
    """What `train` makes and `apply` uses.

    Attributes
    ----------
    name, kind : str
        Which model it is, and whether it is for `curves`, `stamps` or `classes`.
    classifiers : dict of Classifier
        By channel. For light curves: `variable` for sources present from the start, and
        `new_source` for those that the new-source rule flagged. Either may be absent.
    policy : str or None
        The forced-fit policy of its training curves.
    settings, seed, meta
        How it was trained, and on what.
    ranges : dict
        The lowest and highest `max_flux` (Jy) and `points` in training.
    families
        With `target="family"`, an estimator of the family, on the `variable` channel's features.
    own_rows
        For a flexible model: the `key` of each real row that it was trained on, and the `score`
        that the row got when it was held out.
    trained_on
        For stamps, the training set or its file, by which `calibrate` knows what it has seen.
    """

    name: str
    classifiers: dict[str, Classifier]
    kind: str = "curves"
    policy: Policy | None = None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    settings: Training = field(default_factory=Training)
    seed: int = 0
    families: Any = None
    own_rows: Table | None = None
    trained_on: Any = None
    meta: dict[str, Any] = field(default_factory=dict)

    @property
    def features(self) -> tuple[str, ...]:
        """The features that the variable search, or the naming of classes, needs."""
        main = self.classifiers.get(VARIABLE) or self.classifiers.get(CLASSES)
        return tuple(main.features) if main else ()

    def held_out_scores(self, rows: Table) -> Array:
        """Give the held-out score of each row that it was trained on, and NaN for the others.

        A flexible model remembers its stable rows, and would pass none of them as a candidate.
        """
        if self.own_rows is None or not all(name in rows for name in self.features):
            return np.full(table.length(rows), np.nan)
        known = table.rows_with(self.own_rows["key"], row_keys(rows, self.features))
        return np.append(self.own_rows["score"], np.nan)[known]

    def summary(self) -> dict[str, Any]:
        """Name the model, and give each channel's fitted parameters."""
        described = {name: fitted.describe() for name, fitted in self.classifiers.items()}
        return {"model": self.name, "policy": self.policy, "features": self.features} | described

    def check_policy(self, policy: Policy | None, place: str) -> None:
        """Refuse light curves whose forced fits were made in another way than in training."""
        if policy and self.policy and policy != self.policy:
            raise InputError(
                f"{place} has the forced-fit policy '{policy}', and the model was trained with "
                f"'{self.policy}', which gives other eta and V; simulate with `policy` '{policy}'."
            )

    def score(self, rows: Table) -> Array:
        """Score rows of features: above zero for a candidate, NaN where there is no verdict.

        A new source is judged by the margin. One that fails it can still vary after it appears,
        so the variable search gets a second look, which can only make it a candidate.
        """
        score = np.full(table.length(rows), np.nan)
        if VARIABLE in self.classifiers:
            own = self.held_out_scores(rows)
            score = np.where(np.isnan(own), self.classifiers[VARIABLE].judge(rows), own)
        new = np.flatnonzero(is_new(rows))
        margin = self.classifiers.get(NEW_SOURCE)
        by_margin = np.full(len(new), np.nan)
        if margin is not None and all(name in rows for name in margin.features):
            by_margin = margin.judge({name: rows[name][new] for name in margin.features})
        score[new] = np.where(score[new] > 0, np.fmax(score[new], by_margin), by_margin)
        return score

    def outside(self, rows: Table) -> Array:
        """Mark rows whose flux is 3 times, or whose points twice, beyond the training range."""
        far = np.zeros(table.length(rows), bool)
        for name, (low, high) in self.ranges.items():
            if name in rows:
                far |= (rows[name] < low / FAR[name]) | (rows[name] > high * FAR[name])
        return far


def row_keys(rows: Table, features: Sequence[str]) -> Array:
    """Hash each row's features, in single precision, on which all processors agree."""
    return table.group_keys(*(rows[name].astype(np.float32) for name in features))


def is_new(rows: Table) -> Array:
    """Mark the rows that TraP's new-source rule flagged."""
    return rows.get("new_source", np.full(table.length(rows), NOT_NEW)) != NOT_NEW


def training_ranges(rows: Table) -> dict[str, tuple[float, float]]:
    """Give the lowest and highest positive `max_flux` and `points` of the rows."""
    known = {name: rows[name][rows[name] > 0] for name in FAR}
    return {name: (float(v.min()), float(v.max())) for name, v in known.items() if len(v)}
