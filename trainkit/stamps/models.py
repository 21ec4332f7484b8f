"""The real/bogus models that can be asked for by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid

from simgen.core.errors import unknown
from simgen.core.seeds import stream
from simgen.core.settings_base import refuse_changes
from simgen.table import Array
from trainkit.evaluation.cuts import USUAL_RATES, missed_rate
from trainkit.evaluation.metrics import choose_cut
from trainkit.models.kinds import MEMBERS, STAMP_MODELS
from trainkit.models.learner import Learner
from trainkit.models.network import Network
from trainkit.settings import Training
from trainkit.stamps.estimators import Blend, Committee, KernelMachine
from trainkit.stamps.features import PIXELS

GRIDS: dict[str, dict[str, list[Any]]] = {
    "forest": {"max_features": [10, 25, 50], "min_samples_leaf": [1, 2, 4]},
    "svm": {"C": [3.0, 10.0], "gamma": [0.005, 0.01, 0.02]},
    "mlp": {"hidden_layer_sizes": [25, 100, 200], "alpha": [0.3, 1.0]},
}

_FOLD_TREES = 100


@dataclass(eq=False, repr=False)
class StampLearner(Learner):
    """A `Learner` that may first search a grid for the fewest missed detections, in its folds.

    Parameters
    ----------
    grid
        Values to try for the estimator's parameters, on about `search_rows` of the rows.
    """

    false_positive_rate: float = USUAL_RATES[0]
    grid: dict[str, list[Any]] | None = None
    search_rows: int = Training.search_rows

    def describe(self) -> dict[str, Any]:
        """Name the fitted estimator, and give its cut and what any search found."""
        return super().describe() | {"search": self.trials_ or None}

    def plain(self) -> Learner:
        """Give the fitted estimator and its cut as a plain `Learner`, which is what is stored."""
        rate = self.false_positive_rate
        learner = Learner(self.estimator_, self.features, None, rate, self.prevalence)
        learner.estimator_ = self.estimator_
        return learner.restore({"cut_": self.cut_, "reached_": True})

    def _out_of_fold(
        self, estimator: Any, values: Array, positive: Array, weights: Array, groups: Array
    ) -> Array:
        # With all of a large forest's trees, the folds would cost more than the fit itself.
        if isinstance(estimator, RandomForestClassifier) and estimator.n_estimators > _FOLD_TREES:
            estimator = clone(estimator).set_params(n_estimators=_FOLD_TREES)
        return super()._out_of_fold(estimator, values, positive, weights, groups)

    def _choose(self, values: Array, positive: Array, weights: Array, groups: Array) -> Any:
        self.trials_: list[dict[str, Any]] = []
        if not self.grid:
            return self.estimator
        names, group = np.unique(groups, return_inverse=True)
        share = self.search_rows / len(values)
        rows = (stream(self.seed, "search").random(len(names)) < share)[group]
        sample = values[rows], positive[rows], weights[rows], groups[rows]
        trial = clone(self.estimator)
        for parameters in ParameterGrid(self.grid):
            score = self._out_of_fold(trial.set_params(**parameters), *sample)
            missed = missed_rate(score, positive[rows], self.false_positive_rate)
            auc = roc_auc_score(positive[rows], score)
            self.trials_.append(parameters | {"missed": missed, "auc": auc})
        best = min(self.trials_, key=lambda tried: (tried["missed"], -tried["auc"]))
        return clone(self.estimator).set_params(**{name: best[name] for name in self.grid})


@dataclass(eq=False, repr=False, kw_only=True)
class Ensemble(StampLearner):
    """The paper's three models together. The rule and the cut see only out-of-fold scores.

    Parameters
    ----------
    members
        Learners. Any that is a scikit-learn `FrozenEstimator` was fitted to these same rows.
    rule
        vote, mean or stacked.
    """

    members: list[Any]
    rule: str

    def describe(self) -> dict[str, Any]:
        """Give the rule, its cut, and the members."""
        members = dict(zip(MEMBERS, (member.describe() for member in self.members_), strict=True))
        return {"estimator": self.rule, "cut": self.cut_, "members": members}

    def _fit(self, values: Array, positive: Array, weight: float, groups: Array) -> None:
        self.members_ = [clone(member).fit(values, positive, groups) for member in self.members]
        unseen = [member.unseen_ for member in self.members_]
        links = [_link(member, positive) for member in self.members_]
        committee = Committee([member.estimator_ for member in self.members_], links)
        rate = self.false_positive_rate
        if self.rule == "vote":
            committee.cuts, self.cut_ = [np.array([member.cut_]) for member in self.members_], 0.0
        elif self.rule == "mean":
            self.cut_, _ = choose_cut(committee.combine(unseen), positive, weight, None, rate)
        else:
            stacker = Learner(KernelMachine(), MEMBERS, None, rate, self.prevalence, seed=self.seed)
            stacker.fit(committee.hypotheses(unseen), positive, groups)
            committee.stacker, self.cut_ = stacker.estimator_, stacker.cut_
        self.estimator_ = committee


def _link(member: Any, positive: Array) -> list[float] | None:
    """Fit Platt's sigmoid to the out-of-fold scores of a member that gives no probability."""
    if not hasattr(member.estimator_, "decision_function"):
        return None
    sigmoid = LogisticRegression().fit(member.unseen_[:, None], positive)
    return [sigmoid.coef_.item(), sigmoid.intercept_.item()]


def stamp_classifier(
    settings: Training, features: Sequence[str], seed: int, fitted: Iterable[tuple[str, Any]] = ()
) -> StampLearner:
    """Make the unfitted classifier that `settings` names, for a set that has these features.

    An ensemble reuses any members, given with their names, that are already `fitted` to its rows.
    """
    name = settings.model or "morphology"
    if name not in STAMP_MODELS:
        raise unknown("model for stamps", name, STAMP_MODELS)
    for searched in set(settings.search) - set(MEMBERS):
        raise unknown("model to search", searched, MEMBERS)
    refuse_changes(settings, ("precision", "target", "sigma_eta"), "on stamps; it is for curves")
    rate = settings.false_positive_rate or USUAL_RATES[0]
    shared: Any = {"false_positive_rate": rate, "prevalence": settings.prevalence, "seed": seed}
    if name == "morphology":
        start = "difference_" if settings.images == "difference" else ""
        chosen = [f for f in features if f.startswith(start) and not f.startswith("pixel_")]
        return StampLearner(Blend(seed % 2**32), settings.features or tuple(chosen), **shared)
    shared |= {"features": settings.features or PIXELS, "search_rows": settings.search_rows}
    members = {
        member: StampLearner(one, grid=GRIDS[member] if member in settings.search else {}, **shared)
        for member, one in _paper_estimators(settings.trees, seed % 2**32).items()
    }
    if name in MEMBERS:
        return members[name]
    reused = {member: FrozenEstimator(one) for member, one in fitted if member in MEMBERS}
    return Ensemble(None, members=list((members | reused).values()), rule=name, **shared)


def _paper_estimators(trees: int, seed: int) -> dict[str, Any]:
    return {
        "forest": RandomForestClassifier(trees, max_features=25, random_state=seed),
        "svm": KernelMachine(3.0, 0.01),
        "mlp": Network(100, "logistic", solver="lbfgs", alpha=1.0, max_iter=200, random_state=seed),
    }
