"""A classifier fitted to all rows, and judged both on them and on rows held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Rows
from simgen.core.seeds import stream
from simgen.runtime.parallel import Workers, parallel_map
from simgen.table import Array, Table
from trainkit.evaluation.metrics import Metrics, measure
from trainkit.evaluation.splits import Splitter
from trainkit.models.base import Classifier
from trainkit.settings import Training


@dataclass(frozen=True, eq=False)
class Evaluation(Rows):
    """A fitted classifier, the rows that it judged, and how it did.

    Attributes
    ----------
    classifier : Classifier
        Fitted to all the rows, or with `test_share` to those not held out.
    in_sample, held_out : Metrics
        On the rows that it was fitted to, and on rows that a fit had not seen.
    rows : dict of arrays
        With `score`, from the classifier fitted to all of them, and `held_out_score`, from one
        that saw nothing of the row's group. `ranking` is that before the fold's own cut is taken
        off: cuts scatter from fold to fold, which would blur a curve drawn through all of them.
    """

    classifier: Classifier
    rows: Table
    in_sample: Metrics
    held_out: Metrics

    def summary(self) -> dict[str, Any]:
        """Give the figures, those held out first."""
        return {"held_out": self.held_out, "in_sample": self.in_sample}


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
