"""The tests of Rowlinson et al. (2019, section 4.2), for any of the models."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import clone

from simgen import style
from simgen.core.results import Result, plain
from simgen.core.seeds import stream
from simgen.io.formats import header
from simgen.runtime.output import final_path
from simgen.runtime.parallel import Workers
from simgen.runtime.resume import Run
from simgen.table import Array
from trainkit.evaluation.cuts import USUAL_RATES
from trainkit.evaluation.metrics import rates
from trainkit.evaluation.splits import Splitter
from trainkit.hybrid.dataset import Dataset
from trainkit.learning.contamination import Contamination, label_contamination
from trainkit.learning.json_files import Document
from trainkit.learning.training import (
    LEVELS_HELD_OUT,
    classifier_for,
    settled,
    split_groups,
    usable_rows,
)
from trainkit.models.base import Classifier
from trainkit.models.kinds import PAPER_MODELS
from trainkit.settings import Training, Validating

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS = ("training", "validation", "test")
TRAINING, VALIDATION, TEST = 0.6, 0.3, 0.1
PENALTIES = np.logspace(-5, 5, 21)
ASKED = (0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
COLOURS = {"training": style.BLUE, "validation": style.GREEN}

_FEWEST_ROWS = 10
# Groups of each class in the test, validation and training parts, and among the rows not used.
# The inner folds of a flexible model need three.
_LEAST = (1, 1, 3, 0)

Trial = tuple[int, float, dict[str, float]]
"""One fit: the number of its split, the share of the training part, and parameters to change."""


@dataclass(frozen=True, kw_only=True)
class Spread:
    """A figure's mean over splits, and the range that holds 95% of them; None if never defined."""

    mean: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The error, precision and recall of many fits, on one part of their splits.

    The error is (FP + FN) / rows, the paper's equation 11. Precision is at the model's prevalence.
    """

    rows: float
    error: Spread
    precision: Spread
    recall: Spread


@dataclass(frozen=True, kw_only=True)
class Point:
    """A point of a curve: the settings that it changes, and the scores over its splits."""

    asked: dict[str, float]
    training: Scores
    validation: Scores


@dataclass(frozen=True, kw_only=True)
class Validation(Document, Result):
    """The result of `validate`, and the content of `validation.json`.

    Attributes
    ----------
    scores, counts : dict
        For the training, validation and test parts: the scores over the repeated splits, and
        each split's TP, FP, FN and TN.
    learning_curve, lambda_curve, asked_and_attained : list of Point
        The last two are empty for a model that has no penalty, or can't be asked for a precision.
    contamination : Contamination
        What wrong labels cost.
    """

    format: Literal["validation"]
    model: str
    scores: dict[str, Scores]
    learning_curve: list[Point]
    lambda_curve: list[Point]
    asked_and_attained: list[Point]
    contamination: Contamination
    counts: dict[str, list[tuple[int, int, int, int]]]
    warnings: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    dataset: str | None = None
    seed: int

    def to_pandas(self) -> pd.DataFrame:
        """Give TP, FP, FN, TN and the error, for each part of each repeated split."""
        parts = {
            part: pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"]).assign(
                error=self.errors(part)
            )
            for part, counts in self.counts.items()
        }
        return pd.concat(parts, names=["part", "split"]).reset_index()

    def plot(self) -> "Figure":
        """Draw the learning curve: the training and validation errors against training rows."""
        points = self.learning_curve
        return error_curves([point.training.rows for point in points], points, "training rows")

    def errors(self, part: str) -> Array:
        """Give the error on one part of each repeated split."""
        tp, fp, fn, tn = np.array(self.counts[part]).T
        return (fp + fn) / (tp + fp + fn + tn)

    def summary(self) -> dict[str, Any]:
        """Give the mean scores, those on unseen rows first."""
        means = {
            part: {k: getattr(self.scores[part], k).mean for k in ("error", "precision", "recall")}
            for part in ("validation", "test", "training")
        }
        splits = {"model": self.model, "splits": len(self.counts["test"])}
        return splits | means | {"warnings": self.warnings, "seed": self.seed}


def run_suite(
    dataset: Dataset, settings: Training, suite: Validating, run: Run, workers: Workers | None
) -> Validation:
    """Make the fits of `trainkit.validate`, but for those that `run` has kept."""
    settings = settled(dataset, settings)
    quick = settings.model in PAPER_MODELS
    repeats = suite.repeats or (1000 if quick else 20)
    curve_repeats = suite.curve_repeats or (10 if quick else 2)
    sizes = suite.sizes or (50 if quick else 8)
    classifier, channel = classifier_for(dataset, settings, run.seed)
    rows = usable_rows(dataset, classifier, channel)
    positive, groups = rows["label"] == 1, split_groups(rows, settings)
    on_grid = dataset.kind == "curves" and groups is not rows["group"]
    values = np.ascontiguousarray(classifier.matrix(rows).T)
    count = partial(
        split_counts, classifier, values, positive, Splitter(groups, positive), run.seed
    )
    batch = 50 if quick else 1

    def fits(trials: list[Trial], label: str) -> Array:
        tasks = [trials[first : first + batch] for first in range(0, len(trials), batch)]
        done = run.map(count, tasks, workers, label=label)
        return np.concatenate([np.empty((0, len(PARTS), 4), int), *(d["counts"] for d in done)])

    def curve(points: list[tuple[float, dict[str, float]]], label: str) -> list[Point]:
        counts = fits([(n, *point) for point in points for n in range(curve_repeats)], label)
        return [
            Point(
                asked=asked,
                training=_scores(each[:, 0], classifier.prevalence, positive.mean()),
                validation=_scores(each[:, 1], classifier.prevalence),
            )
            for (_, asked), each in zip(
                points, counts.reshape(-1, curve_repeats, 3, 4), strict=True
            )
        ]

    tunable = classifier.get_params(deep=False) if settings.sigma_eta is None else {}
    # A false-positive rate sets the cut, whatever precision is asked for.
    aims = [n for n in ("precision", "recall") if n in tunable and not settings.false_positive_rate]
    asked = [dict(zip(aims, aim, strict=True)) for aim in product(ASKED, repeat=len(aims)) if aim]
    penalties = PENALTIES.tolist() if "penalty" in tunable else []
    shares = np.geomspace(min(_FEWEST_ROWS / (TRAINING * len(positive)), 0.5), 1, sizes)
    repeated = fits([(n, 1, {}) for n in range(repeats)], "repeated splits")
    rate = settings.false_positive_rate or USUAL_RATES[0]
    return Validation(
        **header("validation"),
        model=str(settings.model),
        scores={p: _scores(repeated[:, n], classifier.prevalence) for n, p in enumerate(PARTS)},
        learning_curve=curve([(share, {}) for share in shares], "learning curve"),
        lambda_curve=curve([(1, {"penalty": p}) for p in penalties], "lambda curve"),
        asked_and_attained=curve([(1, aim) for aim in asked], "asked and attained"),
        counts={part: list(map(tuple, repeated[:, n].tolist())) for n, part in enumerate(PARTS)},
        contamination=label_contamination(
            classifier, rows, run.seed, workers, groups=groups, false_positive_rate=rate
        ),
        warnings=[LEVELS_HELD_OUT] if on_grid else [],
        settings=plain(settings)
        | {"repeats": repeats, "curve_repeats": curve_repeats, "sizes": sizes},
        dataset=final_path(dataset.path) if dataset.path else None,
        seed=run.seed,
    )


def split_parts(splitter: Splitter, seed: int, split: int, share: float = 1.0) -> Array:
    """Give each row's index in `PARTS`, or -1 for a training row beyond the `share` in use."""
    splitter.require(sum(_LEAST), "a 60/30/10 split needs")
    shares = TEST, VALIDATION, share * TRAINING
    return 2 - splitter.parts(shares, stream(seed, "split", split), _LEAST)


def split_counts(
    classifier: Classifier,
    values: Array,
    positive: Array,
    splitter: Splitter,
    seed: int,
    trials: Sequence[Trial],
) -> dict[str, Array]:
    """Fit to `values` (feature, row); give `counts` with axes (trial, part, TP | FP | FN | TN)."""
    counts = np.empty((len(trials), len(PARTS), 4), np.int64)
    for row, (split, share, parameters) in zip(counts, trials, strict=True):
        part = split_parts(splitter, seed, split, share)
        train, fitted = np.flatnonzero(part == 0), clone(classifier).set_params(**parameters)
        fitted.fit(values.take(train, axis=1).T, positive[train], splitter.group[train])
        missed = fitted.decision_function(values.T) <= 0
        outcome = 4 * (part + 1) + 2 * missed.view(np.int8) + ~positive
        row[:] = np.bincount(outcome, minlength=4 + row.size)[4:].reshape(row.shape)
    return {"counts": counts}


def _scores(counts: Array, prevalence: float | None, share: Any = None) -> Scores:
    """Give the spread of precision, recall and error = s (1 - recall) + (1 - s) FPR over fits.

    s is the `share` of positives; by default that in the rows, which a tiny sample overstates.
    """
    share = counts[:, ::2].sum(axis=1) / counts.sum(axis=1) if share is None else share
    with np.errstate(invalid="ignore"):
        precision, recall, false_rate = rates(counts.T, prevalence or share)
    error = share * np.nan_to_num(1 - recall) + (1 - share) * np.nan_to_num(false_rate)
    return Scores(
        rows=float(counts.sum(axis=1).mean()),
        error=_spread(error),
        precision=_spread(precision),
        recall=_spread(recall),
    )


def _spread(values: Array) -> Spread:
    values = values[np.isfinite(values)]
    if len(values) == 0:
        return Spread(mean=None, low=None, high=None)
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    return Spread(mean=float(values.mean()), low=low, high=high)


def along(points: list[Point], part: str, name: str) -> Array:
    """Give the mean, low and high of one score, each along a curve."""
    spreads = [getattr(getattr(point, part), name) for point in points]
    return np.array([[s.mean, s.low, s.high] for s in spreads], float).T


def error_curves(x: list[float], points: list[Point], label: str) -> "Figure":
    """Draw the mean training and validation errors against `x`, in bands of 95% of the splits."""
    figure, ax = style.panels(height=3.6)
    for part, colour in COLOURS.items():
        mean, low, high = along(points, part, "error")
        ax.fill_between(x, low, high, color=colour, alpha=0.2, lw=0)
        ax.plot(x, mean, color=colour, marker=".", label=part)
    ax.set(xscale="log", xlabel=label, ylabel="error")
    ax.set_ylim(bottom=0)
    ax.legend()
    return figure
