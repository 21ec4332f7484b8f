"""What selects a source: thresholds, a trained model, a class, or the user's own function."""

import os
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.sources.mixes import read_mix
from simgen.table import Array, Table
from trainkit.feature_table import curve_features, first_of_each_source
from trainkit.recovery.engine import Judge
from trainkit.recovery.settings import Selecting
from trainkit.variability.settings import Cleaning


def judge_of(settings: Selecting, model: Any, own: Callable[[LightCurves], Any] | None) -> Judge:
    """Make the `Judge` that selects by thresholds, a model or its folder, or a function."""
    if sum(map(bool, (settings.above, model, own))) > 1:
        raise InputError("give one of `above`, `model` and `detector`.")
    if isinstance(model, str | os.PathLike):
        from trainkit.learning.storage import load_model

        model = load_model(model)
    classes = model.classifiers["classes"].prior if model and model.kind == "classes" else ()
    if settings.named not in (None, *classes):
        known = ", ".join(classes) or "none; give a `model` from `trainkit classify`"
        raise InputError(f"`named` must be one of the model's classes: {known}.")
    fewest = settings.min_detections or 1
    if own:  # A function can change under its name, so its run is never resumed.
        return Judge(partial(_by_function, own), fewest, identity=uuid.uuid4().hex)
    if not model:
        return Judge(partial(above, settings.thresholds) if settings.above else None, fewest)
    if model.kind == "stamps":
        raise InputError("the model judges stamps; give one trained on light curves.")
    import joblib

    detector = partial(_by_class, model, settings.named) if classes else partial(_by_score, model)
    identity = joblib.hash(model.classifiers), Cleaning.recorded(model.meta)
    return Judge(detector, fewest, model, identity)


def of_the_class(mix: Any, named: str | None) -> Any:
    """Read a mix. If some of its components are of the class that is selected, keep only those."""
    return tuple(part for part in read_mix(mix) if named and part.name == named) or read_mix(mix)


def above(thresholds: dict[str, float], curves: LightCurves) -> Table:
    """Select the sources that are above all the thresholds on their features, in some band."""
    rows = curve_features(curves, [*thresholds])
    passed = np.all([rows[name] > least for name, least in thresholds.items()], axis=0)
    return _selected(curves, rows["curve"][passed])


def _by_score(model: Any, curves: LightCurves) -> Table:
    rows = curve_features(curves, model.features)
    return _selected(curves, rows["curve"][model.score(rows) > 0])


def _by_class(model: Any, named: str | None, curves: LightCurves) -> Table:
    """Select the sources that are given one class; with none named, any class of variable."""
    from trainkit.models.classes import STEADY, UNKNOWN

    rows, classifier = curve_features(curves, model.features), model.classifiers["classes"]
    rows = table.take({"group": rows["curve"]} | rows, first_of_each_source(rows))
    given = classifier.name(classifier.likelihoods(rows), rows)["class"]
    return {"selected": given == named if named else ~np.isin(given, (STEADY, UNKNOWN))}


def _by_function(function: Callable[[LightCurves], Any], curves: LightCurves) -> Table:
    measured = np.flatnonzero(curves.counts)
    marks = np.asarray(function(curves.select(measured))) if len(measured) else np.zeros(0, bool)
    if marks.dtype != bool or marks.shape != measured.shape:
        raise InputError(
            f"`detector` must give True or False for each of the {len(measured)} sources that it "
            f"is given, not an array of {marks.dtype} with the shape {marks.shape}."
        )
    return _selected(curves, measured[marks])


def _selected(curves: LightCurves, rows: Array) -> Table:
    return {"selected": np.bincount(rows, minlength=len(curves)) > 0}
