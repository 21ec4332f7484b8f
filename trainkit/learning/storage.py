"""Models on disk, in files that run no code when they are opened.

`model.json` holds all that the paper's three classifiers need. A flexible model adds
`estimators.skops`, and its training rows as `training.h5`. If another version of scikit-learn
can't read the estimators, or scores differently with them, `trainkit refit` makes them again.
"""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from simgen.core.errors import InputError
from simgen.io.formats import header, read_json
from simgen.io.recipe import validate
from simgen.runtime.inputs import note_inputs
from simgen.runtime.output import PathLike, write_json
from simgen.table import UNITS, Array
from trainkit.hybrid.dataset import Dataset, write_dataset
from trainkit.learning.json_files import ModelFile, StoredClassifier
from trainkit.models.base import Classifier
from trainkit.models.classes import ClassModel, probabilities
from trainkit.models.learner import Learner
from trainkit.models.logistic import PenalisedLogistic
from trainkit.models.margin import NewSourceMargin
from trainkit.models.thresholds import SigmaThresholds
from trainkit.models.trained import CLASSES, FAR, NEW_SOURCE, REAL_BOGUS, VARIABLE, Model

FORMAT = "model"
FILES = ("model.json", "estimators.skops", "training.h5")
RESULTS = (*FILES, "metrics.json", "report.html")

_CLASSES = {
    c.__name__: c
    for c in (SigmaThresholds, PenalisedLogistic, NewSourceMargin, Learner, ClassModel)
}
_CHANNELS = {"curves": (VARIABLE, NEW_SOURCE), "stamps": (REAL_BOGUS,), CLASSES: (CLASSES,)}
# What our estimators hold beyond the types that skops trusts by default.
_TRUSTED = [
    "trainkit.models.classes.FoldModels",
    "trainkit.models.classes.TreesAndNetwork",
    "trainkit.models.learner.SoftLog",
    "trainkit.models.network.Network",
    "trainkit.stamps.estimators.Blend",
    "trainkit.stamps.estimators.Committee",
    "trainkit.stamps.estimators.KernelMachine",
    "numpy.dtype",
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
]


def save_model(model: Model, folder: Path, dataset: Dataset) -> None:
    """Write a model into a folder. `dataset` is what it was trained on."""
    estimators = {n: c.estimator_ for n, c in model.classifiers.items() if hasattr(c, "estimator_")}
    if estimators:
        import skops.io

        # Deflate, because a forest's nodes shrink tenfold.
        content = estimators | {"families": model.families, "own_rows": model.own_rows}
        skops.io.dump(content, folder / "estimators.skops", compression=8, compresslevel=1)
        write_dataset(dataset, folder / "training.h5")
    features = [name for fitted in model.classifiers.values() for name in fitted.features]
    document = ModelFile(
        **header(FORMAT),
        model=model.name,
        kind=model.kind,
        policy=model.policy,
        units={name: UNITS[name] for name in features if name in UNITS},
        ranges=model.ranges,
        settings=model.settings,
        seed=model.seed,
        classifiers={name: _stored(fitted, dataset) for name, fitted in model.classifiers.items()},
        meta=model.meta,
    )
    write_json(folder / "model.json", document)


def model_folder(folder: PathLike) -> Path:
    """Give the folder that holds a model: this one, or for that of `classify`, one within it."""
    inner = Path(folder, "model")
    return inner if Path(folder, "classes.csv").exists() and inner.is_dir() else Path(folder)


def read_description(folder: PathLike) -> ModelFile:
    """Read a model's `model.json`."""
    path = Path(folder) / "model.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no model.json; give a folder from `trainkit train`.")
    note_inputs(*(path.with_name(name) for name in RESULTS))
    return validate(read_json(path, FORMAT), ModelFile, path)


def load_model(folder: PathLike) -> Model:
    """Read a model that `train` wrote. No code is run, and a damaged model is refused.

    Parameters
    ----------
    folder : path
        The `output` of `train`.

    Returns
    -------
    Model
        What `apply` takes.

    Examples
    --------
    >>> from pathlib import Path
    >>> stable = simgen.stable(simgen.Stable(sources=300), seed=1)
    >>> dataset = trainkit.build(stable, simgen.inject(simgen.grid(), seed=1))
    >>> trainkit.train(dataset, trainkit.Training(model="thresholds"), seed=1).save(Path("."))
    >>> trainkit.load_model(".").features
    ('eta', 'v')
    """
    folder = model_folder(folder)
    document = read_description(folder)
    for name, unit in document.units.items():
        if UNITS.get(name, unit) != unit:
            raise InputError(f"{folder} has {name} in {unit}, and every input is in {UNITS[name]}.")
    try:
        classifiers = {name: _restore(entry) for name, entry in document.classifiers.items()}
        if not classifiers or classifiers.keys() - _CHANNELS[document.kind]:
            raise ValueError(f"its channels must be among {', '.join(_CHANNELS[document.kind])}")
        if document.ranges.keys() - FAR.keys():
            raise ValueError(f"its ranges must be of {', '.join(FAR)}")
    except (KeyError, TypeError, ValueError) as error:
        fault = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{folder / 'model.json'} is damaged: {fault}. Train again.") from error
    flexible = any(entry.probe for entry in document.classifiers.values())
    stored = _load_estimators(folder, document, classifiers) if flexible else {}
    return Model(
        name=document.model,
        classifiers=classifiers,
        kind=document.kind,
        policy=document.policy,
        ranges=document.ranges,
        settings=document.settings,
        seed=document.seed,
        families=stored.get("families"),
        own_rows=stored.get("own_rows"),
        trained_on=(folder / "training.h5").absolute() if document.kind == "stamps" else None,
        meta=document.meta,
    )


def _restore(entry: StoredClassifier) -> Classifier:
    """Make a stored classifier, but for any estimator that it holds."""
    inner: dict[str, Any] = {"estimator": None} if entry.probe else {}
    classifier = _CLASSES[entry.type](**entry.parameters, **inner).restore(entry.fitted)
    if not entry.features or list(classifier.features) != entry.features:
        raise ValueError("it lists a classifier's features in two ways")
    if not entry.probe:
        classifier.judge(np.ones((1, len(entry.features))))  # Tries its parameters.
    return classifier


def _stored(classifier: Classifier, dataset: Dataset) -> StoredClassifier:
    parameters = classifier.get_params(deep=False)
    parameters.pop("estimator", None)
    return StoredClassifier(
        type=type(classifier).__name__,
        features=list(classifier.features),
        parameters=parameters,
        fitted={name: getattr(classifier, name) for name in classifier.stored},
        probe=_probe(classifier, dataset) if hasattr(classifier, "estimator_") else None,
    )


def _probe(classifier: Classifier, dataset: Dataset) -> dict[str, Any]:
    """Record the scores of a few rows, by which a later load can tell that nothing has changed."""
    rows = np.linspace(0, len(dataset) - 1, 32).astype(int)
    values = classifier.matrix({name: dataset.rows[name][rows] for name in classifier.features})
    return {"values": values, "scores": classifier.judge(values)}


def _load_estimators(folder: Path, document: ModelFile, classifiers: dict[str, Classifier]) -> Any:
    """Give the flexible classifiers their estimators, and return all that the file holds."""
    import skops.io

    path = folder / "estimators.skops"
    try:
        # The probe decides whether another version matters.
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            estimators = skops.io.load(path, trusted=_TRUSTED)
        check_sound(estimators)
        families = estimators.get("families")
        for channel, learner in classifiers.items():
            if isinstance(learner, Learner | ClassModel):
                learner.estimator = estimators[channel]
                if isinstance(learner, Learner):
                    learner.estimator_ = learner.estimator
                _check_probe(learner, families, **document.classifiers[channel].probe or {})
    except Exception as error:  # Damage can show as any error at all.
        fault = textwrap.shorten(f"{type(error).__name__}: {error}", 120)
        raise InputError(
            f"{path} is damaged, or from another scikit-learn ({fault}). It was saved with "
            f"{document.versions.get('sklearn')}, and this is {sklearn.__version__}; "
            f"run `trainkit refit {folder} -o NEW`."
        ) from error
    return estimators


def _check_probe(learner: Classifier, families: Any, values: Any, scores: Any) -> None:
    values = np.array(values, float)
    if not np.allclose(learner.judge(values), np.array(scores, float), 1e-5, 1e-5, equal_nan=True):
        raise ValueError("it gives other scores than when it was saved")
    if families is not None and (usable := learner.can_judge(values)).any():
        probabilities(families, values[usable])


def check_sound(part: Any) -> None:
    """Raise an error unless an estimator, and all that it holds, is safe to score with.

    scikit-learn's compiled code follows the indices in a tree, and the sizes in an SVM, without
    checking them. One that is wrong would crash the interpreter, or never return.
    """
    if isinstance(part, np.ndarray) and part.dtype.kind == "f":
        _require(not np.isnan(part).any(), "an array holds NaN")
    if hasattr(part, "tree_"):
        tree = part.tree_
        nodes = tree.children_left, tree.children_right, tree.feature, tree.threshold, tree.value
        _check_tree(part.n_features_in_, tree.children_left != -1, *nodes)
    for stage in getattr(part, "_predictors", ()):  # Boosted trees.
        _require(len(stage) == part.n_trees_per_iteration_, "a stage lacks a tree")
        for nodes in (tree.nodes for tree in stage):
            _require(not nodes["is_categorical"].any(), "a tree splits on categories")
            fields = (nodes[n] for n in ("left", "right", "feature_idx", "num_threshold", "value"))
            _check_tree(part.n_features_in_, nodes["is_leaf"] == 0, *fields)
    if hasattr(part, "_n_support"):
        _check_svm(part)
    if hasattr(part, "get_params"):
        part = vars(part)
    if isinstance(part, dict | list | tuple):
        for item in part.values() if isinstance(part, dict) else part:
            check_sound(item)
    for name in ("_decision_path_lengths", "_average_path_length_per_tree"):  # Isolation trees.
        if isinstance(part, dict) and name in part:
            sizes = [tree.tree_.node_count for tree in part["estimators_"]]
            _require(list(map(len, part[name])) == sizes, "a tree lacks its depths")


def _check_tree(
    width: int, splits: Array, left: Array, right: Array, feature: Array, cut: Array, value: Array
) -> None:
    # Children come after their parent, so every path ends.
    parent, children = np.flatnonzero(splits), np.array([left[splits], right[splits]])
    _require(
        len(splits) > 0 and np.all((parent < children) & (children < len(splits))),
        "a tree's branch leads back, or out of the tree",
    )
    used = feature[splits]
    _require(np.all((used >= 0) & (used < width)), "a tree splits on a feature that doesn't exist")
    _require(np.isfinite(value).all() and not np.isnan(cut[splits]).any(), "a tree holds NaN")


def _check_svm(svm: Any) -> None:
    classes, vectors = len(svm.classes_), svm._n_support.sum()
    shapes = {
        "_n_support": (classes,),
        "support_": (vectors,),
        "support_vectors_": (vectors, svm.n_features_in_),
        "_dual_coef_": (classes - 1, vectors),
        "_intercept_": (classes * (classes - 1) // 2,),
    }
    agree = all(getattr(svm, name).shape == shape for name, shape in shapes.items())
    _require(agree and svm._n_support.min() > 0, "an SVM's arrays don't agree in size")
    _require(svm.kernel == "rbf", "an SVM has another kernel")


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
