"""Telling variables apart: by family beside a variable search, or by class in its place."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Rows, plain
from simgen.core.settings_base import refuse_changes
from simgen.io.formats import header
from simgen.runtime.output import write_json
from simgen.runtime.parallel import Workers
from simgen.table import Array, Table
from trainkit.feature_table import first_of_each_source
from trainkit.hybrid.dataset import Dataset
from trainkit.learning.json_files import ClassMetricsFile
from trainkit.learning.storage import save_model
from trainkit.models.base import Classifier
from trainkit.models.classes import STEADY, UNKNOWN, ClassModel, FoldModels, TreesAndNetwork
from trainkit.models.kinds import flexible_estimator
from trainkit.models.trained import CLASSES, Model
from trainkit.settings import Training
from trainkit.variability.selection import SHAPE

Confusion = dict[str, dict[str, int]]

_MULTICLASS = ("boosted", "forest", "svm", "mlp")
_PERIOD_OF = {
    "pulsation": "cycle_period",
    "periodic": "cycle_period",
    "eclipsing": "orbital_period",
}
_BINS = 5
_CYCLE_SEEN, _SPREAD_SEEN = 10.0, 3.0  # ln of a Bayes factor, and the quartiles' width in errors.


def learn_families(
    classifier: Classifier, rows: Table, groups: Array, settings: Training, seed: int
) -> tuple[FoldModels, Confusion]:
    """Fit an estimator of the variables' family, and give its held-out confusion matrix.

    The families count equally, however many of each were simulated.
    """
    if settings.model not in _MULTICLASS:
        raise InputError(f"`target` 'family' needs one of the models {', '.join(_MULTICLASS)}.")
    variable = (rows["label"] == 1) & classifier.can_judge(rows)
    values, family = classifier.matrix(rows)[variable], rows["family"][variable]
    if len(np.unique(family)) < 2:
        raise InputError("`target` 'family' needs variables of at least two families.")
    # A fold is a group's number modulo `folds`, so count from 0 to fill every fold.
    groups = np.unique(groups[variable], return_inverse=True)[1]
    models = FoldModels(flexible_estimator(settings.model, seed), settings.folds)
    models.fit(values, family, groups, np.zeros(len(groups), bool), Workers(jobs=1))
    named = models.classes_[models.predict_proba(values, groups, held_out=True).argmax(axis=1)]
    return models, confusion(family, named)


def confusion(true: Array, named: Array) -> Confusion:
    """Count the rows of each true class by the name that they were given."""
    names = np.unique(np.r_[true, named]).tolist()
    return {a: {b: int(np.sum(named[true == a] == b)) for b in names} for a in names}


def class_scores(true: Array, named: Array, probability: Array) -> dict[str, Any]:
    """Measure how well sources of known class were named, with the classes weighted equally.

    The balanced accuracy is the mean over classes of the share named rightly. The calibration
    error is the mean of |accuracy - probability| over five equal bins of probability.
    """
    names, code, counts = np.unique(true, return_inverse=True, return_counts=True)
    right, weight = named == true, 1 / counts[code] / len(names)
    probability = np.nan_to_num(probability)
    bins = np.minimum(probability * _BINS, _BINS - 1).astype(int)
    return {
        "sources": len(true),
        "balanced_accuracy": float(weight @ right),
        "calibration_error": float(np.abs(np.bincount(bins, weight * (right - probability))).sum()),
        "recall": dict(zip(names.tolist(), np.bincount(code, right) / counts, strict=True)),
    }


@dataclass(frozen=True, eq=False)
class TrainedClasses(Rows):
    """A model of classes, and how it fared. `train` returns one for the model 'classes'.

    Attributes
    ----------
    model : Model
        What `apply` takes.
    dataset : Dataset
        The training set.
    rows : dict of arrays
        A row for each of its sources, with the true `family` and the `class`, `probability` and
        `p_NAME` that a model which never saw its group gives it, for equal priors.
    """

    model: Model
    dataset: Dataset
    rows: Table

    @cached_property
    def held_out(self) -> dict[str, Any]:
        """The `class_scores` of all the rows."""
        return class_scores(*(self.rows[name] for name in ("family", "class", "probability")))

    @cached_property
    def confusion(self) -> Confusion:
        """The held-out confusion matrix, as {true: {named: count}}."""
        return confusion(self.rows["family"], self.rows["class"])

    def summary(self) -> dict[str, Any]:
        """Give the leading figures."""
        return {"model": self.model.name, "held_out": self.held_out, "seed": self.model.seed}

    def save(self, folder: Path) -> None:
        """Write the model and `metrics.json` into a folder that exists."""
        save_model(self.model, folder, self.dataset)
        figures = ClassMetricsFile(
            **header("class-metrics"),
            held_out=self.held_out,
            confusion=self.confusion,
            settings=plain(self.model.settings),
            seed=self.model.seed,
        )
        write_json(folder / "metrics.json", figures)


def train_classes(
    dataset: Dataset, settings: Training, seed: int, meta: dict[str, Any], workers: Workers | None
) -> TrainedClasses:
    """Learn each source's `family`, or that it is steady, from the set's shape features."""
    refuse_changes(settings, vars(settings).keys() - {"model", "features", "folds"}, "on classes")
    features = settings.features or tuple(name for name in SHAPE if name in dataset.features)
    if not features:
        raise InputError("the model 'classes' needs a set built with `features` 'shape'.")
    first = np.flatnonzero(first_of_each_source(dataset.rows))
    rows = table.take(dataset.rows, first) | {"row": first}
    rows["family"] = np.where(rows["label"] == 1, rows["family"], STEADY)
    kinds = zip(rows["family"].tolist(), rows["base_family"].tolist(), strict=True)
    periods: dict[Any, str] = {name: _PERIOD_OF[base] for name, base in kinds if base in _PERIOD_OF}
    periods.pop(UNKNOWN, None)
    models = FoldModels(TreesAndNetwork(seed % 2**32), settings.folds)
    classifier = ClassModel(models, features, {}, periods).restore({})
    rows = table.take(rows, classifier.can_judge(rows) & ~_lost_in_the_noise(rows, [*periods]))
    names = np.unique(rows["family"]).tolist()
    if len(names) < 2 or len(np.unique(rows["group"] % settings.folds)) < settings.folds:
        raise InputError(
            "the set has too few sources of five points or more to tell classes apart."
        )
    classifier.prior = dict.fromkeys(names, 1 / len(names))
    real = rows["origin"] == "real"
    models.fit(classifier.matrix(rows), rows["family"], rows["group"], real, workers)
    model = Model(
        name=CLASSES,
        kind=CLASSES,
        classifiers={CLASSES: classifier},
        policy=dataset.policy,
        settings=settings,
        seed=seed,
        meta=meta,
    )
    named = classifier.name(classifier.likelihoods(rows, held_out=True), rows)
    return TrainedClasses(model, dataset, rows | named)


def _lost_in_the_noise(rows: Table, periodic: list[str]) -> Array:
    """Mark the simulated periodic stars in which neither the cycle nor a wide spread is seen.

    They look like a steady source with a few bad points, and would teach the model to name those.
    """
    simulated = np.isin(rows["family"], periodic) & (rows["origin"] != "real")
    cycle, spread = (rows.get(name, np.inf) for name in ("cycle_evidence", "spread_sigma"))
    return simulated & ~((cycle > _CYCLE_SEEN) | (spread > _SPREAD_SEEN))
