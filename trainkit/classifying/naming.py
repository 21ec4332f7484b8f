"""From a survey's light curves to their classes: simulate, build, train, and apply."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError, unknown
from simgen.core.lightcurves import LightCurves
from simgen.core.results import Rows, plain
from simgen.core.seeds import stream
from simgen.core.settings import Component
from simgen.runtime.parallel import Workers
from simgen.sources.families import Family
from simgen.table import Array, Table
from trainkit.classifying.labels import Labels, templates
from trainkit.classifying.library import ON_THE_SKY, choose_classes, class_named, is_radio
from trainkit.classifying.simulating import Simulator, measured_points, varies
from trainkit.classifying.survey import CLEANING, Targets, random_sources
from trainkit.feature_table import FeatureBlock, feature_blocks, first_of_each_source
from trainkit.hybrid.building import write_build
from trainkit.hybrid.dataset import read_dataset
from trainkit.learning.candidates import class_table
from trainkit.learning.families import TrainedClasses, class_scores, train_classes
from trainkit.learning.training import provenance
from trainkit.models.classes import (
    OF_PERIODS,
    STEADY,
    UNKNOWN,
    ClassModel,
    estimated_prior,
)
from trainkit.models.trained import CLASSES, Model
from trainkit.settings import Classifying, Training
from trainkit.variability.shape.all_bands import FEWEST_POINTS

_SAMPLE, _SAMPLE_PER_EXAMPLE = 8000, 8  # The more steady sources, the rarer the faults they show.
_EXAMPLES, _MOST_POINTS = 18_000, 20_000_000  # In a set.
_EXAMPLES_OF_A_CLASS = (200, 3000)
_FEWEST_EXAMPLES = 20
_MOST_FOR_THE_PRIOR = 50_000
_UNKNOWN_WEIGHT = 1 / 3  # Beside 1 for a class. With more, it takes the classes' unusual members.
_MOST_STEADY = 35
"""The steady share, over the mean share of the other classes. A few thousand examples can't show
odds of more than some hundreds, so a prior nearer the truth would call a plain variable steady."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Naming(Rows):
    """All of `trainkit.Classified`, which describes the attributes, but for its figure."""

    rows: Table
    trained: TrainedClasses
    prior: dict[str, float]
    on_labels: dict[str, Any] | None
    hosts: int
    warnings: list[str]
    provenance: dict[str, Any]

    @property
    def model(self) -> Model:
        """What `apply` takes, to name other sources of the same survey."""
        return self.trained.model

    def summary(self) -> dict[str, Any]:
        """Count the sources of each class, commonest first, and say what that rests on."""
        judged = self.rows["note"] == ""
        return {
            "sources": len(judged),
            "classes": dict(Counter(self.rows["class"][judged].tolist()).most_common()),
            f"fewer_than_{FEWEST_POINTS}_points": int(np.sum(~judged)),
            "warnings": self.warnings,
            "on_held_out_labels": self.on_labels,
            "balanced_accuracy_on_simulations": self.trained.held_out["balanced_accuracy"],
            "prior": self.prior,
            "steady_hosts": self.hosts,
            "seed": self.model.seed,
        }


def name_sources(
    targets: Targets,
    settings: Classifying,
    labels: Labels | None,
    families: Iterable[Family],
    set_path: Path,
    seed: int,
    workers: Workers | None,
) -> Naming:
    """Write the training set to `set_path`, train on it, and classify the targets."""
    sample = targets.select(random_sources(_SAMPLE, seed))
    sample = sample.select(measured_points(sample) >= FEWEST_POINTS)
    if not len(sample):
        raise InputError(
            f"the sources of {targets.name} have too few points to classify; they need at least "
            f"{FEWEST_POINTS}, and 30 or more to tell most classes apart."
        )
    named = np.unique(labels.names).tolist() if labels else []
    classes = choose_classes(settings, is_radio(sample), named)
    weights = {class_named(n, [*classes, STEADY]): w for n, w in settings.weights().items()}
    for name in weights.keys() - {*classes, STEADY}:
        raise unknown("class in `prior`", name, [*classes, STEADY])
    affordable = min(_EXAMPLES, _MOST_POINTS // int(sample.counts.mean())) // (len(classes) + 1)
    count = settings.examples or int(np.clip(affordable, *_EXAMPLES_OF_A_CLASS))
    sample = sample.select(random_sources(_SAMPLE_PER_EXAMPLE * count, seed)(sample.sources))

    stable, variable, hosts = _examples(
        targets, sample, classes, labels, families, count, seed, workers
    )

    # The sample is clean already, and other curves are to be cleaned as it was.
    write_build(set_path, stable, variable, features=["shape"], clean=False, workers=workers)
    dataset = read_dataset(set_path)
    dataset.meta["cleaning"] = plain(CLEANING)
    trained = train_classes(dataset, Training(model=CLASSES), seed, provenance(dataset), workers)
    classifier = trained.model.classifiers[CLASSES]
    assert isinstance(classifier, ClassModel)

    judge = partial(_likelihoods, classifier)
    blocks = feature_blocks(targets.curves, ["shape"], workers, targets.epochs, judge)
    rows = table.concatenate(list(blocks))
    if settings.prior == "sky" or (settings.prior == "auto" and hosts):
        weights = dict(ON_THE_SKY)
    classifier.prior = _prior(rows["likelihoods"], list(classifier.prior), settings.prior, weights)
    rows = class_table(classifier, rows["likelihoods"], rows)
    unseen = [name for name in classes if name != UNKNOWN and name not in classifier.prior]
    warning = f"This survey could hardly ever see {', '.join(unseen)} vary, so they are left out."
    return Naming(
        rows=rows,
        trained=trained,
        prior=dict(classifier.prior),
        on_labels=_on_labels(rows, labels) if labels else None,
        hosts=hosts,
        warnings=[warning] if unseen else [],
        provenance=plain({"catalogue": targets.name, "recipe": settings, "seed": seed}),
    )


def _examples(
    targets: Targets,
    sample: LightCurves,
    classes: dict[str, list[Component]],
    labels: Labels | None,
    families: Iterable[Family],
    count: int,
    seed: int,
    workers: Workers | None,
) -> tuple[list[LightCurves], list[LightCurves], int]:
    """Give the steady and the variable examples to train on, and the number of real hosts."""
    if labels:
        labelled = targets.select(labels.choice)
        names = labels.classes_of(labelled.sources)
    shape = table.concatenate([_of_sources(b) for b in feature_blocks(sample, ["shape"], workers)])
    steady = ~varies(shape) & (labels.rows_of(sample.sources) < 0 if labels else True)
    simulator = Simulator.of(sample, steady, families, seed)
    simulated = simulator.classes(classes, count, workers)
    made = Counter(simulated.sources["component"].tolist())
    seen = [name for name in made if made[name] >= _FEWEST_EXAMPLES]
    if not (set(seen) - {UNKNOWN} or labels):
        raise InputError(
            f"the light curves of {targets.name} are too short or too noisy to show any of the "
            f"classes {', '.join(name for name in classes if name != UNKNOWN)}; choose others."
        )
    stable = [simulator.steady_sources(count)]
    variable = [simulated.select(np.isin(simulated.sources["component"], seen))]
    if labels:
        rng, has_examples = stream(seed, "templates"), np.isin(names, [STEADY, *seen])
        copies = templates(labelled, names, has_examples, count, rng)
        stable.append(copies.select(copies.sources["family"] == STEADY))
        variable.append(copies.select(copies.sources["family"] != STEADY))
    return [*filter(len, stable)], [*filter(len, variable)], len(simulator.steady or ())


def _of_sources(block: FeatureBlock) -> Table:
    return table.take(block.rows, first_of_each_source(block.rows))


def _likelihoods(classifier: ClassModel, block: FeatureBlock) -> Table:
    """Keep of each source only what `class_table` needs."""
    rows = _of_sources(block)
    kept = {n: rows[n] for n in ("source_id", "field", "ra", "dec", *OF_PERIODS) if n in rows}
    return kept | {"likelihoods": classifier.likelihoods(rows)}


def _prior(
    likelihoods: Array, names: list[str], kind: str, weights: dict[str, float]
) -> dict[str, float]:
    """Give each class its weight, and estimate the shares that are left free."""
    free = [kind == "estimate" or (name == STEADY and STEADY not in weights) for name in names]
    judged = likelihoods[np.isfinite(likelihoods[:, 0])]
    judged = judged[:: len(judged) // _MOST_FOR_THE_PRIOR + 1]
    weights = {UNKNOWN: _UNKNOWN_WEIGHT} | weights
    shares = np.array([weights.get(name, 1.0) for name in names])
    prior = estimated_prior(judged, shares, np.array(free))
    steady = np.array(names) == STEADY
    if STEADY not in weights:
        prior[steady] = np.minimum(prior[steady], _MOST_STEADY * prior[~steady].mean())
    return dict(zip(names, (prior / prior.sum()).tolist(), strict=True))


def _on_labels(rows: Table, labels: Labels) -> dict[str, Any] | None:
    """Score the labelled sources, each of which was named by a model that never saw it."""
    label = labels.rows_of(rows)
    known = table.take(rows, label >= 0)
    if not np.any(label >= 0):
        return None
    return class_scores(labels.names[label[label >= 0]], known["class"], known["probability"])
