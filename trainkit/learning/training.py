"""Training on a set of light curves or stamps: the model, and its held-out figures."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from simgen import table
from simgen.core.errors import InputError, unknown
from simgen.core.results import plain
from simgen.core.seeds import stream
from simgen.runtime.output import final_path
from simgen.runtime.parallel import Workers, parallel_map
from simgen.table import Array, Table
from trainkit.evaluation.cuts import sky_rates, supported_rate
from trainkit.evaluation.metrics import measure
from trainkit.evaluation.splits import Splitter, limit_bogus, stamp_groups
from trainkit.hybrid.dataset import Dataset, grid_levels
from trainkit.learning.families import learn_families
from trainkit.learning.results import Evaluation, Trained
from trainkit.models.base import Classifier
from trainkit.models.kinds import ENSEMBLES, FLEXIBLE_MODELS, make_classifier
from trainkit.models.margin import NewSourceMargin
from trainkit.models.trained import (
    NEW_SOURCE,
    REAL_BOGUS,
    VARIABLE,
    Model,
    is_new,
    row_keys,
    training_ranges,
)
from trainkit.settings import Training

LEVELS_HELD_OUT = "The variables lie on a grid, so whole peak levels were held out."

# A kernel SVM's time grows as the square of the rows, or faster.
_MOST_SVM_ROWS = 300_000
_FEW_FALSE_POSITIVES = 10
_LOW_RECALL = 0.1


def fit_model(
    dataset: Dataset,
    settings: Training,
    seed: int,
    workers: Workers | None = None,
    earlier: Iterable[Trained] = (),
) -> Trained:
    """Do what `trainkit.train` does, but write nothing.

    With a `test_share`, an ensemble reuses the `earlier` models of this set, settings and seed.
    """
    settings = settled(dataset, settings)
    fitted = [(one.model.name, one.main.classifier) for one in earlier if settings.test_share]
    classifier, channel = classifier_for(dataset, settings, seed, fitted)
    if channel == REAL_BOGUS:  # A set of stamps has hundreds of features, and a model stores it.
        unused = set(dataset.features) - set(classifier.features)
        used = {name: column for name, column in dataset.rows.items() if name not in unused}
        dataset = replace(dataset, rows=used, features=tuple(classifier.features))
    rows = usable_rows(dataset, classifier, channel)
    if settings.bogus_ratio:
        rows = table.take(rows, limit_bogus(rows["label"], settings.bogus_ratio, seed))
    groups = split_groups(rows, settings)
    main = evaluate(classifier, rows, groups, settings, seed, workers)
    model = Model(
        name=str(settings.model),
        classifiers={channel: main.classifier},
        kind=dataset.kind,
        policy=dataset.policy,
        settings=settings,
        seed=seed,
        meta=provenance(dataset),
    )
    if channel == REAL_BOGUS:
        real, kept = table.take(main.rows, main.rows["origin"] == "real"), main.classifier.plain()
        on_sky = sky_rates(real["held_out_score"], real["label"] == 1, real["group"])
        meta = model.meta | {"on_sky": plain(on_sky)}
        model = replace(model, classifiers={channel: kept}, trained_on=dataset, meta=meta)
        warnings = _stamp_warnings(rows, kept.false_positive_rate)
        return Trained(model, {channel: main}, dataset, warnings)
    return _for_curves(model, main, dataset, workers)


def evaluate(
    classifier: Classifier,
    rows: Table,
    groups: Array,
    settings: Training,
    seed: int,
    workers: Workers | None = None,
) -> Evaluation:
    """Fit to labelled rows, and score each with a fit that saw none of its group.

    With a `test_share` there is one fit, and the evaluation has only the rows that it held out.
    """
    values, positive = classifier.matrix(rows), rows["label"] == 1
    splitter = Splitter(groups, positive)
    if share := settings.test_share:
        left_out = [splitter.parts([share], stream(seed, "test set")) == 0]
        if len(np.unique(2 * left_out[0] + positive)) < 4:
            raise InputError(
                f"a `test_share` of {share:g} leaves one side without both classes; add stamps of "
                "other objects or nights."
            )
    else:
        # The last fit leaves out a fold that doesn't exist, so it has all the rows.
        fold = splitter.folds(settings.folds, stream(seed, "folds"))
        left_out = [fold == k for k in range(settings.folds + 1)]

    def fit(out: Array) -> Classifier:
        return clone(classifier).fit(values[~out], rows["label"][~out], groups[~out])

    unseen, ranking = np.empty((2, len(values)))
    fits = parallel_map(fit, left_out, workers, label="training")
    for out, fitted in zip(left_out, fits, strict=True):
        unseen[out] = fitted.decision_function(values[out])
        ranking[out] = unseen[out] + getattr(fitted, "cut_", 0.0)
    score = unseen.copy()
    score[~out] = fitted.decision_function(values[~out])
    in_sample = measure(score[~out], positive[~out], rows["group"][~out], classifier.prevalence)
    held = rows | {"score": score, "held_out_score": unseen, "ranking": ranking}
    held = table.take(held, out) if share else held
    positive = held["label"] == 1
    held_out = measure(held["held_out_score"], positive, held["group"], classifier.prevalence)
    auc = float(roc_auc_score(positive, held["ranking"]))
    return Evaluation(fitted, held, in_sample, replace(held_out, auc=auc))


def _for_curves(
    model: Model, main: Evaluation, dataset: Dataset, workers: Workers | None
) -> Trained:
    """Add to a model of light curves its new-source margin, families and range of validity."""
    (channel,), settings, seed, rows = model.classifiers, model.settings, model.seed, main.rows
    warnings = [] if split_groups(rows, settings) is rows["group"] else [LEVELS_HELD_OUT]
    if not getattr(main.classifier, "reached_", True):
        aim = f"a precision of {main.classifier.get_params()['precision']:g}"
        warnings.append(f"No cut reaches {aim}; the one with the highest is used.")
    evaluations = {channel: main}
    if channel == VARIABLE:
        if main.held_out.recall < _LOW_RECALL and not settings.false_positive_rate:
            aim = "`false_positive_rate=0.01`" + " in place of `precision`" * bool(
                settings.precision
            )
            warnings.append(
                f"The cut passes only {main.held_out.recall:.1%} of the variables and "
                f"{main.held_out.fp:,} of the stable sources, so expect few candidates or none: "
                "most of the variables change no more than some stable sources do. For a longer "
                f"list give {'lower cuts' if settings.model == 'thresholds' else aim}, or use "
                "`trainkit search`."
            )
        margin = NewSourceMargin(settings.region)
        try:
            new = usable_rows(dataset, margin, NEW_SOURCE)
            evaluations[NEW_SOURCE] = evaluate(margin, new, new["group"], settings, seed, workers)
        except InputError:
            warnings.append(
                "Too few sources are flagged as new to fit TraP's margin, so a source that turns "
                "on and stays on will be listed as not judged. `trainkit search` finds those. Or "
                "state the catalogue's threshold, and each image's mjd, rms_min and rms_max, as in "
                "`simgen inject --threshold 8 --epoch-table images.csv`, and so to build and apply."
            )
    families = confusion = own_rows = None
    if settings.target == "family":
        every = split_groups(dataset.rows, settings)
        families, confusion = learn_families(main.classifier, dataset.rows, every, settings, seed)
    if settings.model in FLEXIBLE_MODELS:
        own = table.take(rows, rows["origin"] == "real")
        own_rows = {"key": row_keys(own, model.features), "score": own["held_out_score"]}
    model = replace(
        model,
        classifiers={name: evaluation.classifier for name, evaluation in evaluations.items()},
        ranges=training_ranges(dataset.rows),
        families=families,
        own_rows=own_rows,
    )
    not_judged = int(_in_channel(dataset, channel).sum()) - table.length(rows)
    return Trained(model, evaluations, dataset, warnings, confusion, not_judged)


def _stamp_warnings(rows: Table, rate: float) -> list[str]:
    warnings = []
    bogus = np.count_nonzero(rows["label"] == 0)
    if bogus * rate < _FEW_FALSE_POSITIVES:
        warnings.append(
            f"Only about {bogus * rate:.1f} of the {bogus:,} bogus stamps may pass at a rate of "
            f"{rate:g}, so the cut is rough; add bogus stamps, or raise `false_positive_rate`."
        )
    if np.all(rows["origin"] == "simulated"):
        warnings.append(
            "These stamps are simulated. The figures are not those of any real survey, where the "
            "cut may pass many times more: set it on your own stamps with `trainkit calibrate`."
        )
    elif np.any(rows["origin"] != "real"):
        warnings.append(
            "Some of these stamps are simulated or injected, and a model can learn what sets those "
            "apart. Only the figures on the sky count real ones alone; see `trainkit calibrate`."
        )
    if np.all(rows["object_id"] == ""):
        warnings.append(
            "The stamps have no object_id, so each counts as an object of its own. If some show "
            "the same object, the held-out figures are too good."
        )
    return warnings


def settled(dataset: Dataset, settings: Training) -> Training:
    """Fill in a set's default model, and for stamps, a rate that the set can support."""
    if dataset.kind == "curves":
        return replace(settings, model=settings.model or "logistic")
    bogus = dataset.rows["group"][dataset.rows["label"] == 0]
    rate = supported_rate(settings.false_positive_rate, bogus)
    return replace(settings, model=settings.model or "morphology", false_positive_rate=rate)


def provenance(dataset: Dataset) -> dict[str, Any]:
    """Give what a model records of its training set."""
    return {"dataset": plain(dataset.meta | {"path": dataset.path and final_path(dataset.path)})}


def classifier_for(
    dataset: Dataset, settings: Training, seed: int, fitted: Iterable[Any] = ()
) -> tuple[Classifier, str]:
    """Make the unfitted classifier that `settings` names, and say which channel it serves."""
    for name in settings.features:
        if name not in dataset.features:
            raise unknown("feature", name, dataset.features)
    if dataset.kind == "stamps":
        from trainkit.stamps.models import stamp_classifier

        return stamp_classifier(settings, dataset.features, seed, fitted), REAL_BOGUS
    classifier = make_classifier(settings, settings.features or dataset.features, seed)
    return classifier, NEW_SOURCE if settings.model == "margin" else VARIABLE


def _in_channel(dataset: Dataset, channel: str) -> Array:
    """Mark the new sources for the margin, and the other rows for the variable search.

    If every variable is new, as when none has a host, the variables serve in both.
    """
    new, variable = is_new(dataset.rows), dataset.rows["label"] == 1
    if channel == NEW_SOURCE:
        return new
    return ~new | (variable & new[variable].all())


def usable_rows(dataset: Dataset, classifier: Classifier, channel: str) -> Table:
    """Give the rows of a channel that a classifier can judge, each with its `row` in the set."""
    chosen = np.flatnonzero(_in_channel(dataset, channel) & classifier.can_judge(dataset.rows))
    rows = table.take(dataset.rows, chosen) | {"row": chosen}
    for label, name in enumerate(("stable", "variable")):
        if label not in rows["label"]:
            which = "new source" if channel == NEW_SOURCE else "source present from the start"
            raise InputError(
                f"{dataset.path or 'the set'} has no usable {name} {which}, and training needs "
                f"both classes; build it with more `{name}` sources."
            )
    return rows


def split_groups(rows: Table, settings: Training) -> Array:
    """Give the groups that a split keeps whole: for a flexible model on a grid, peak levels.

    Every fit starts here, so more rows than the model can take are refused here too.
    """
    if settings.model in ("svm", *ENSEMBLES) and table.length(rows) > _MOST_SVM_ROWS:
        raise InputError(f"an SVM takes at most {_MOST_SVM_ROWS:,} rows; choose another `model`.")
    if "peak" not in rows:  # Stamps.
        return stamp_groups(rows, settings.group_by)
    levels = grid_levels(rows) if settings.model in FLEXIBLE_MODELS else None
    if levels is None:
        return rows["group"]
    groups = rows["group"].copy()
    groups[rows["label"] == 1] = table.group_keys(np.unique(levels, return_inverse=True)[1])
    return groups
