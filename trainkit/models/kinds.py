"""The models that can be asked for by name."""

from collections.abc import Sequence
from typing import Any

from simgen.core.errors import unknown
from simgen.core.settings_base import refuse_changes
from trainkit.models.base import Classifier
from trainkit.models.learner import Learner, SoftLog
from trainkit.models.logistic import PenalisedLogistic
from trainkit.models.margin import NewSourceMargin
from trainkit.models.thresholds import SigmaThresholds
from trainkit.settings import NEW_SOURCE_PREVALENCE, PREVALENCE, Training

PAPER_MODELS = ("thresholds", "logistic", "margin")
FLEXIBLE_MODELS = ("boosted", "forest", "svm", "mlp", "isolation")
ENSEMBLES = ("vote", "mean", "stacked")  # For stamps; each holds an SVM.
MEMBERS = ("forest", "svm", "mlp")
STAMP_MODELS = ("morphology", *MEMBERS, *ENSEMBLES)

_UNUSED = {
    "thresholds": ("penalty", "features", "false_positive_rate"),
    "logistic": ("recall", "sigma_eta"),
    "margin": ("precision", "recall", "sigma_eta", "penalty", "features", "false_positive_rate"),
}
_FOR_STAMPS = ("images", "group_by", "test_share", "bogus_ratio", "trees", "search")


def make_classifier(settings: Training, features: Sequence[str], seed: int) -> Classifier:
    """Make the unfitted light-curve classifier that `settings` names."""
    name, prevalence = settings.model or "logistic", settings.prevalence or PREVALENCE
    if name not in PAPER_MODELS + FLEXIBLE_MODELS:
        raise unknown("model", name, PAPER_MODELS + FLEXIBLE_MODELS)
    refuse_changes(settings, _FOR_STAMPS, "on light curves; it is for stamps")
    refuse_changes(
        settings, _UNUSED.get(name, ("recall", "sigma_eta", "penalty")), f"on the {name} model"
    )
    if settings.false_positive_rate:
        refuse_changes(settings, ["precision"], "with a `false_positive_rate`")
    if name == "thresholds":
        wanted = settings.precision or 0.95, settings.recall
        return SigmaThresholds(*wanted, settings.sigma_eta, settings.sigma_v, prevalence)
    if name == "margin":
        return NewSourceMargin(settings.region, settings.prevalence or NEW_SOURCE_PREVALENCE)
    shared: dict[str, Any] = {
        "features": tuple(features),
        "precision": settings.precision,
        "prevalence": prevalence,
        "false_positive_rate": settings.false_positive_rate,
    }
    if name == "logistic":
        return PenalisedLogistic(settings.penalty, **shared)
    return Learner(flexible_estimator(name, seed), seed=seed, **shared)


def flexible_estimator(name: str, seed: int) -> Any:
    """Make the scikit-learn estimator behind one of `FLEXIBLE_MODELS`."""
    from sklearn import ensemble, impute, pipeline, preprocessing, svm

    from trainkit.models.network import Network

    seed %= 2**32
    if name == "boosted":
        # Early stopping would split off rows without regard to their groups.
        return ensemble.HistGradientBoostingClassifier(
            max_iter=100,
            max_leaf_nodes=15,
            l2_regularization=1.0,
            early_stopping=False,
            random_state=seed,
        )
    if name == "forest":
        return ensemble.RandomForestClassifier(100, min_samples_leaf=5, random_state=seed)
    last = {
        "svm": svm.SVC(C=10.0, random_state=seed),
        "mlp": Network((32,), solver="lbfgs", alpha=0.1, max_iter=500, random_state=seed),
        "isolation": ensemble.IsolationForest(n_estimators=200, random_state=seed),
    }[name]
    imputer = impute.SimpleImputer(strategy="median", keep_empty_features=True)
    return pipeline.make_pipeline(SoftLog(), imputer, preprocessing.StandardScaler(), last)
