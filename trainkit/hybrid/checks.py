"""Checks for the ways in which a hybrid set can mislead.

Simulated rows differ from real ones in more than their variability, and a flexible model will
learn any such difference. Each check asks how well boosted trees can separate two sets of rows
on held-out groups: an AUC of 0.5 is not at all, and 1 is perfectly.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.core.seeds import stream
from simgen.core.settings import Detection, Noise, Survey, Variability
from simgen.observe.injection import inject
from simgen.observe.into_catalogue import inject_into
from simgen.runtime.parallel import Workers
from simgen.sources.registry import known_families
from simgen.sources.truth import Truth, truth_columns
from simgen.table import Array, Table
from trainkit.feature_table import curve_features
from trainkit.hybrid.dataset import Dataset, grid_levels
from trainkit.hybrid.sequences import Sequences, stored_sequences
from trainkit.models.kinds import flexible_estimator
from trainkit.models.learner import fit_weighted, raw_scores
from trainkit.models.trained import is_new
from trainkit.settings import PAPER_FEATURES

SAMPLE = 4000
_FEWEST = 40
_MOST_MEASUREMENTS = 2_000_000
# For each check: the AUC above which it warns, and what it then says.
_WARNINGS = {
    "constant_auc": (
        0.75,
        "Simulated constant sources differ from the stable ones (AUC {auc:.2f}), so a flexible "
        "model can learn origin in place of variability. A likely cause is that their errors "
        "follow different conventions, which `error_scale` cures: `simgen measure` quotes one "
        "sigma, and `simgen inject` by default 1.73. Otherwise use `simgen inject --into`, or the "
        "noise that `simgen stable --like` fits.",
    ),
    "sampling_auc": (
        0.7,
        "Length, cadence, errors and gaps tell the classes apart (AUC {auc:.2f}), so a network "
        "can learn those in place of variability. {advice}",
    ),
    "marks_auc": (
        0.65,
        "Injections too small to see can be told from their hosts (AUC {auc:.2f}), so a model can "
        "learn the marks of injection in place of variability. {marks}",
    ),
}
_SAME_HOSTS = (
    "Inject into the very sources that are the stable class. If you did, injections that fade "
    "have lost points which the catalogue would keep: give a lower `simgen inject --threshold`."
)
_UNROUNDED = "The catalogue's values are probably rounded: use `simgen inject --rounding`."
_TIED_ERRORS = (
    "The catalogue's errors probably follow its fluxes exactly, as ZTF's do. Models of eta and V "
    "can't see that; give a network the fluxes without their errors."
)


def check_hybrid(
    dataset: Dataset, file: Any = None, hosts: LightCurves | None = None
) -> dict[str, Any]:
    """Run the checks on a sample of a set's rows. An AUC is None where it can't be had.

    The set's open `file` has its light curves, and `hosts` are some stable sources, uncleaned.

    Returns
    -------
    description_auc, error_auc
        From band, position and number of points, which no model is offered; and from the size of
        the quoted errors, which a model can work out from eta, V and the flux.
    constant_auc
        Between the stable rows and constant sources simulated just as the variables were.
    sampling_auc
        From the length, cadence, errors and gaps of the light curves, all of which a network sees.
        Sources brighter than 95% of the stable ones are left out, if enough remain.
    marks_auc
        Between real hosts and injections into them that are too small to see.
    grid_levels, warnings
        The number of peak fluxes, if the variables lie on a grid that a model could memorise; and
        what to do about any AUC that is too high.
    """
    metas = [d["meta"] for d in dataset.meta["inputs"] if d["label"] == "variable"]
    into = [meta for meta in metas if meta.get("origin") == "hybrid"]
    stable, variable = _sample(dataset, 0), _sample(dataset, 1)
    bands = np.unique(np.r_[stable["band"], variable["band"]])

    def described(rows: Table) -> list[Array]:
        return [bands.searchsorted(rows["band"]), rows["ra"], rows["dec"], rows["points"]]

    def error(rows: Table) -> list[Array]:
        return [rows["v"] * rows["max_flux"] / rows["flux_ratio"] / np.sqrt(rows["eta"])]

    checks: dict[str, Any] = dict.fromkeys(_WARNINGS)
    checks["description_auc"] = _separation(stable, variable, described)
    checks["error_auc"] = _separation(stable, variable, error)
    if constants := simulated_constants(dataset):
        checks["constant_auc"] = _separation(stable, constants, itemgetter(*PAPER_FEATURES))
    if file and min(rows["curve"].min(initial=0) for rows in (stable, variable)) >= 0:
        sampling = partial(_sampling, stored_sequences(file))
        among_faint = _separation(*_without_the_brightest(stable, variable), sampling)
        checks["sampling_auc"] = among_faint or _separation(stable, variable, sampling)
    # A table keeps no recipe, so it is taken to be rounded, as injections are by default.
    rounded = all(meta.get("rounded", "recipe" not in meta) for meta in into)
    if into and hosts:
        checks["marks_auc"] = _injection_auc(hosts, rounded)
    advice = _SAME_HOSTS if into else "Use `simgen inject --into`."
    warnings = [
        text.format(auc=checks[name], advice=advice, marks=_TIED_ERRORS if rounded else _UNROUNDED)
        for name, (limit, text) in _WARNINGS.items()
        if (checks[name] or 0) > limit
    ]
    levels = grid_levels(variable)
    return checks | {
        "grid_levels": None if levels is None else len(set(levels)),
        "warnings": warnings,
    }


def _without_the_brightest(stable: Table, variable: Table) -> tuple[Table, Table]:
    """Keep the rows of each whose mean flux is at most the stable rows' 95th percentile.

    Errors rightly grow with flux, so a grid's bright sources would stand out by theirs.
    """
    means = [rows["max_flux"] / rows["flux_ratio"] for rows in (stable, variable)]
    limit = np.quantile(means[0], 0.95) if len(means[0]) else 0
    return table.take(stable, means[0] <= limit), table.take(variable, means[1] <= limit)


def _injection_auc(hosts: LightCurves, rounding: bool) -> float | None:
    """Give the AUC between hosts and copies of them with changes of 0.1% injected.

    It uses the paper's features and the shares of repeated values, and should be 0.5.
    """
    hosts = hosts.select(slice(hosts.offsets.searchsorted(_MOST_MEASUREMENTS // 10)))
    if np.count_nonzero(hosts.counts > 2) < _FEWEST:
        return None
    tiny = Variability(
        min_amplitude=1e-3, max_amplitude=1e-3, transient_fraction=0, rounding=rounding
    )
    injected = inject_into(hosts, tiny, seed=0, workers=Workers(jobs=1))
    both = []
    for curves in (hosts.select(injected.sources["host"]), injected):
        rows, offsets = curve_features(curves), curves.by_band()[1]
        flux, error = curves.measurements["flux"], curves.measurements["flux_err"]
        with np.errstate(invalid="ignore", divide="ignore"):
            values = {"fluxes": flux, "errors": error, "fractional_errors": error / flux}
        both.append(rows | {name: _repeats(column, offsets) for name, column in values.items()})
    return _separation(both[0], both[1], itemgetter(*PAPER_FEATURES, "points", *values))


def _repeats(values: Array, offsets: Array) -> Array:
    """Give the share of each curve's values that equal an earlier one, in single precision."""
    run = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    ranked = values.astype(np.float32)[np.lexsort((values, run))]
    again = (np.diff(ranked) == 0) & (np.diff(run) == 0)
    return np.bincount(run[1:], again, len(offsets) - 1) / np.maximum(np.diff(offsets), 1)


def simulated_constants(dataset: Dataset) -> Table | None:
    """Give the features of constant sources of the stable rows' fluxes, made as the variables were.

    There are none unless the variables came from the injector.
    """
    metas = [d["meta"] for d in dataset.meta["inputs"] if d["label"] == "variable"]
    recipes = [m["recipe"] for m in metas if m.get("origin") == "simulated" and "recipe" in m]
    stable = _sample(dataset, 0)
    if not recipes or "noise" not in recipes[0] or table.length(stable) == 0:
        return None
    survey = Survey(**recipes[0]["survey"])
    most = max(_FEWEST, _MOST_MEASUREMENTS // (survey.epochs * np.size(survey.bands)))
    flux = (stable["max_flux"] / stable["flux_ratio"])[:most]
    constant = {"family": np.full(len(flux), "constant"), "peak": flux, "quiescent": flux}
    constant["group"] = stable["group"][:most]
    truth = Truth(truth_columns(constant, known_families()), survey)
    noise, detection = Noise(**recipes[0]["noise"]), Detection(**recipes[0]["detection"])
    if any("quality" in meta for meta in metas):  # The variables' gains were divided out.
        noise = replace(noise, gain_error=0)
    try:
        curves = inject(truth, noise=noise, detection=detection, seed=0, workers=Workers(jobs=1))
    except InputError:  # The table of epochs is no longer where the recipe says.
        return None
    rows = curve_features(curves, dataset.features)
    return table.take(rows, in_plane(rows))


def _sampling(sequences: Sequences, rows: Table) -> list[Array]:
    """Give each curve's points, span, median and longest gap, limits, band and low errors.

    The fluxes are not used. Errors may rightly follow the flux, so only the lowest and the lower
    quartile count.
    """
    inputs, curves = rows["input"], rows["curve"]
    longest, parts = sequences.lengths(inputs, curves).max(initial=2), []
    for some in np.array_split(np.arange(len(inputs)), len(inputs) * longest // 2**19 + 1):
        seen = sequences.padded(longest, {"input": inputs[some], "curve": curves[some]})
        time, points = seen["time"], seen["mask"].sum(axis=1)
        gaps = np.sort(np.diff(time).clip(0))
        errors = np.sort(np.where(seen["mask"], seen["flux_err"], np.inf))
        each = np.arange(len(some))
        cadence = points, time.max(axis=1), gaps[each, -(points // 2)], gaps[:, -1]
        others = seen["limit"].sum(axis=1), seen["band"].max(axis=1)
        parts.append([*cadence, *others, errors[:, 0], errors[each, points // 4]])
    return list(np.hstack(parts))


def in_plane(rows: Table) -> Array:
    """Mark the rows that are not new sources, and have eta > 0 and V > 0."""
    return ~is_new(rows) & (rows["eta"] > 0) & (rows["v"] > 0)


def _sample(dataset: Dataset, label: int) -> Table:
    chosen = np.flatnonzero(in_plane(dataset.rows) & (dataset.rows["label"] == label))
    return table.take(dataset.rows, stream(0, "checks").permutation(chosen)[:SAMPLE])


def _separation(first: Table, second: Table, columns: Callable[[Table], Any]) -> float | None:
    """Train trees to tell two tables apart on half of the groups; give the AUC on the rest."""
    values = np.nan_to_num(np.hstack([columns(first), columns(second)]).T, nan=-999)
    is_second = np.arange(len(values)) >= table.length(first)
    held = np.r_[first["group"], second["group"]] % 2 == 0
    if np.bincount(2 * held + is_second, minlength=4).min() < _FEWEST / 2:
        return None
    trees = flexible_estimator("boosted", 0).set_params(max_iter=30, max_bins=63)
    fitted = fit_weighted(trees, values[~held], is_second[~held], np.ones(np.sum(~held)))
    return float(roc_auc_score(is_second[held], raw_scores(fitted, values[held])))
