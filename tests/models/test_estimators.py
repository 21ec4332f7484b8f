import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn, QTable, Table
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from simgen import InputError
from trainkit import NewSourceMargin, PenalisedLogistic, SigmaThresholds
from trainkit.evaluation.metrics import choose_cut, measure
from trainkit.evaluation.splits import Splitter
from trainkit.models.learner import _binned, fit_weighted
from trainkit.models.thresholds import SIGMAS


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(1)
    y = (np.arange(2000) < 200).astype(int)
    names = ["eta", "v", "max_flux", "flux_ratio", "sigma_worst"]
    X = pd.DataFrame(
        np.exp(rng.normal(size=(2000, 5)) + np.outer(y, [2.5, 2, 0.5, 0.3, 3])), columns=names
    )
    return X.assign(threshold=8.0), y


def test_threshold_maps_are_the_plain_counts(sample):
    X, y = sample
    model = SigmaThresholds(prevalence=None).fit(X, y)
    logs = np.log10(X[["eta", "v"]].to_numpy())
    mean, std = logs[y == 0].mean(axis=0), logs[y == 0].std(axis=0)
    for i, j in np.random.default_rng(2).integers(0, 500, (200, 2)):
        above = (logs > mean + SIGMAS[[i, j]] * std).all(axis=1)
        assert model.recall_map_[i, j] == above[y == 1].mean()
        assert model.precision_map_[i, j] == pytest.approx(y[above].mean())


def test_a_precision_that_cannot_be_reached_is_stated(sample):
    X, y = sample
    hidden = X.assign(eta=X["eta"].where(y == 0, 1.0), v=X["v"].where(y == 0, 1.1))
    assert not SigmaThresholds().fit(hidden, y).reached_
    assert SigmaThresholds().fit(X, y).reached_


@pytest.mark.parametrize("penalty", [1e-5, 0.1, 100])
def test_logistic_matches_a_converged_scikit_learn_fit(sample, penalty):
    X, y = sample
    ours = PenalisedLogistic(penalty, prevalence=0.02).fit(X, y)
    design = np.c_[np.log10(X[["eta", "v", "max_flux"]]), X["flux_ratio"]]
    weights = np.where(y, 0.02 / 0.98 * 9, 1)
    # Scaling the weights is the same as setting C, whose name differs between versions.
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(
        design, y, weights / penalty
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(design), atol=1e-6)


def test_logistic_copes_with_separable_classes(sample):
    X, _ = sample
    y = (X["eta"] > 5).astype(int)
    np.testing.assert_array_equal(PenalisedLogistic(0, prevalence=None).fit(X, y).predict(X), y)


@pytest.mark.parametrize("model", [SigmaThresholds(), PenalisedLogistic(), NewSourceMargin()])
def test_copies_of_the_variables_change_nothing(sample, model):
    X, y = sample
    rows = np.r_[np.arange(2000), np.tile(np.arange(200), 30)]
    once, often = clone(model).fit(X, y), clone(model).fit(X.iloc[rows], y[rows])
    np.testing.assert_allclose(once.decision_function(X), often.decision_function(X), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (SigmaThresholds(prevalence=None), "precision", [0.01, 0.8]),
        (PenalisedLogistic(prevalence=None), "penalty", [1e7, 0.1]),
        (NewSourceMargin(), "prevalence", [1e-9, 0.1]),
    ],
)
def test_in_a_pipeline_and_a_grid_search(sample, model, name, values):
    X, y = sample
    key = f"{type(model).__name__.lower()}__{name}"
    folds = GroupKFold(3)
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), model), {key: values}, scoring="f1", cv=folds
    )
    search.fit(X, y, groups=np.arange(2000) // 4)
    assert search.best_params_ == {key: values[1]}


def test_rows_that_cannot_be_judged_are_never_called_stable(sample):
    X, y = sample
    model = PenalisedLogistic().fit(X, y)
    bad = X[:3].assign(eta=[0, np.nan, 1])
    assert np.isnan(model.judge(bad)).tolist() == [True, True, False]
    with pytest.raises(InputError, match="2 rows"):
        model.predict(bad)


def test_an_astropy_table_is_read_with_its_units_and_masks(sample):
    X, y = sample
    model, given = PenalisedLogistic().fit(X, y), Table.from_pandas(X[:3])
    given["max_flux"] = given["max_flux"] * 1000 * u.mJy
    given["v"] = MaskedColumn(given["v"], mask=[False, True, False])
    for rows in (given, QTable(given)):
        np.testing.assert_allclose(model.judge(rows), model.judge(X[:3]) * [1, np.nan, 1])


def test_boosting_on_rounded_features_scores_the_rows_as_it_saw_them(sample):
    X, y = sample
    values, weights = X.to_numpy(copy=True), np.where(y, 0.1, 1)
    values[::7, 2] = np.nan
    trees = fit_weighted(HistGradientBoostingClassifier(max_iter=10), values, y, weights)
    rounded = _binned(values, weights, trees.max_bins)
    assert len(np.unique(rounded[:, 0])) == 255
    np.testing.assert_array_equal(trees.predict_proba(values), trees.predict_proba(rounded))


def test_cuts_give_what_is_asked():
    score, positive = np.arange(8.0, 0, -1), np.array([1, 1, 0, 1, 1, 0, 0, 1], bool)
    assert choose_cut(score, positive, 1, precision=0.8) == (3.5, True)
    assert choose_cut(score, positive, 0.1, precision=0.8) == (6.5, True)
    assert choose_cut(score, positive, 1, false_positive_rate=0.34) == (3.5, True)
    assert choose_cut(score, positive, 1) == (3.5, True)
    assert not choose_cut(score, ~positive, 1, precision=0.9)[1]


def test_intervals_count_groups_and_not_rows():
    from scipy.stats import beta

    positive = np.arange(400) < 100
    score = np.where(np.arange(400) < 80, 1.0, -1.0)
    jeffreys = beta.ppf([0.025, 0.975], 80.5, 20.5)
    for copies in (1, 50):
        rows = np.repeat(np.arange(400), copies)
        metrics = measure(score[rows], positive[rows], rows, 0.01)
        assert metrics.recall_interval == pytest.approx(jeffreys, abs=0.01)
        assert metrics.precision == 1
        assert metrics.precision_interval[0] < 0.9


def test_folds_keep_groups_whole_and_share_out_both_classes():
    rng = np.random.default_rng(1)
    groups = np.r_[:200, rng.integers(0, 200, 800)]
    positive = groups < 10
    fold = Splitter(groups, positive).folds(5, rng)
    assert set(pd.Series(fold).groupby(groups).nunique()) == {1}
    assert [len(set(groups[positive & (fold == k)])) for k in range(5)] == [2] * 5
