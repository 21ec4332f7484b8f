import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import trainkit
from simgen.core.errors import InputError
from simgen.core.results import plain
from simgen.runtime.parallel import Workers
from trainkit.evaluation.splits import Splitter
from trainkit.hybrid.dataset import Dataset, write_dataset
from trainkit.learning.validation import split_parts
from trainkit.models.logistic import newton_logistic
from trainkit.settings import Training, Validating
from trainkit.workflows.training import Validation, validate

QUICK = Validating(repeats=20, curve_repeats=2, sizes=4)
LOGISTIC = Training(prevalence=0.2)


@pytest.fixture(scope="module")
def gaussians():
    """Two classes, 3 sigma apart in log eta, in which each source has two identical rows."""
    rng, label = np.random.default_rng(1), (np.arange(4000) < 800).astype(np.int8)
    logs = rng.normal(size=(2, 4000)) + np.outer([3, 0], label)
    rows = {"label": label, "group": np.arange(4000), "eta": 10 ** logs[0], "v": 10 ** logs[1]}
    rows["origin"] = np.full(4000, "real")
    return Dataset({name: column.repeat(2) for name, column in rows.items()}, ("eta", "v"))


def splits(groups, positive):
    return partial(split_parts, Splitter(groups, positive), 1)


@given(st.integers(0, 999), st.floats(0.01, 1))
def test_splits_keep_groups_whole_and_nest(split, share):
    groups = np.random.default_rng(1).integers(0, 500, 3000)
    positive = groups < 50
    splitter = splits(groups, positive)
    full, part = splitter(split), splitter(split, share)
    assert len(set(zip(groups, part, strict=True))) == len(set(groups))
    assert np.array_equal(np.maximum(part, 0), full)
    assert np.bincount(full[positive]) / positive.sum() == pytest.approx([0.6, 0.3, 0.1], abs=0.04)
    assert np.any(full != splitter(split + 1))


def test_groups_that_hold_both_classes_are_shared_out_too():
    nights = np.arange(1000) % 10
    part = splits(nights, np.arange(1000) < 300)(0)
    assert np.bincount(part).tolist() == [600, 300, 100]


@given(st.integers(0, 999))
def test_every_part_has_both_classes_however_unequal_the_groups(split):
    groups = np.repeat(np.arange(10), [900, 1, 1, 1, 1] * 2)
    part = splits(groups, groups < 5)(split, 0.01)
    for label in (groups < 5, groups >= 5):
        assert [len(set(groups[label & (part == n)])) for n in range(3)] == [3, 1, 1]


def test_too_few_sources_are_refused():
    with pytest.raises(InputError, match="one class has 4"):
        splits(np.arange(100), np.arange(100) < 4)(0)


def test_errors_reach_the_bayes_error_and_a_heavy_penalty_gives_the_prior(gaussians):
    result = validate(gaussians, LOGISTIC, QUICK, seed=1)
    cut = 1.5 + np.log(4) / 3
    bayes = 0.8 * stats.norm.sf(cut) + 0.2 * stats.norm.cdf(cut - 3)
    assert result.scores["validation"].error.mean == pytest.approx(bayes, abs=0.008)
    assert result.errors("validation").mean() == pytest.approx(
        result.scores["validation"].error.mean
    )
    first, last = result.lambda_curve[0], result.lambda_curve[-1]
    assert [first.asked["penalty"], last.asked["penalty"]] == pytest.approx([1e-5, 1e5])
    assert last.validation.error.mean == pytest.approx(0.2)
    small, full = result.learning_curve[0], result.learning_curve[-1]
    assert small.training.rows < 20 and full.training.rows == 4800
    assert small.validation.error.mean > full.validation.error.mean
    # A cut stops just below a variable, and at a low precision those are far apart.
    over = [
        one.training.precision.mean - one.asked["precision"] for one in result.asked_and_attained
    ]
    assert min(over) > -1e-9 and np.median(over) < 0.02


def test_no_precision_is_asked_of_a_cut_that_a_false_positive_rate_sets(gaussians):
    result = validate(gaussians, Training(false_positive_rate=0.01), QUICK, seed=1)
    assert result.asked_and_attained == [] and len(result.lambda_curve) == 21


def test_a_flexible_model_cannot_learn_a_source_from_its_twin_row(gaussians):
    rows = {name: column[::-1][:600] for name, column in gaussians.rows.items()}
    noise = Dataset(rows | {"label": (rows["group"] % 2).astype(np.int8)}, gaussians.features)
    suite = Validating(repeats=3, curve_repeats=1, sizes=2)
    result = validate(noise, Training(model="svm", prevalence=0.5), suite, seed=1)
    assert result.scores["validation"].error.mean == pytest.approx(0.5, abs=0.1)
    assert result.lambda_curve == []


def test_the_command_and_the_function_agree_for_any_jobs(cli, gaussians, tmp_path):
    write_dataset(gaussians, tmp_path / "set.h5")
    options = ("--repeats", 60, "--curve-repeats", 2, "--sizes", 4, "--prevalence", 0.2)
    cli("trainkit", "validate", tmp_path / "set.h5", *options, "--seed", 1, "-o", tmp_path / "out")
    stored = json.loads((tmp_path / "out" / "validation.json").read_text())
    assert plain(TypeAdapter(Validation).validate_python(stored)) == stored
    suite = Validating(repeats=60, curve_repeats=2, sizes=4)
    direct = plain(validate(gaussians, LOGISTIC, suite, seed=1, workers=Workers(jobs=1)))
    assert all(stored[key] == direct[key] for key in ("counts", "learning_curve", "lambda_curve"))
    assert (tmp_path / "out" / "report.html").read_text().count("<img") == 5


@given(st.integers(0, 99), st.sampled_from([0, 1e-5, 0.1, 1e5]), st.sampled_from([50, 6000]))
def test_the_logistic_fit_ends_where_the_gradient_vanishes(seed, penalty, size):
    rng = np.random.default_rng(seed)
    positive = np.arange(size) < rng.integers(3, size // 4)
    design = rng.standard_t(3, (4, size)) + rng.uniform(0, 6, (4, 1)) * positive
    design[0], design[3], weight = 1, design[2], 10 ** rng.uniform(-2, 2)
    theta = newton_logistic(design, positive, weight, penalty)
    weights = np.where(positive, weight, 1)
    gradient = design @ (weights * (special.expit(theta @ design) - positive))
    assert gradient + penalty * theta * [0, 1, 1, 1] == pytest.approx(0, abs=1e-6 * weights.sum())


@pytest.fixture(scope="module")
def published(data):
    folder = data / "lofar-rsm"
    return trainkit.build(folder / "stable_sources.csv", folder / "sim_*.csv")


def test_each_split_has_the_errors_of_a_converged_scikit_learn_fit(published):
    result = validate(published, Training(), QUICK, seed=1)
    rows = published.rows
    used = (rows["new_source"] < 0) & (rows["eta"] > 0) & (rows["v"] > 0)
    logs = [np.log10(rows[name][used]) for name in ("eta", "v", "max_flux")]
    x, y = np.column_stack([*logs, rows["flux_ratio"][used]]), rows["label"][used] == 1
    splitter = splits(rows["group"][used], y)
    for split in range(10):
        part = splitter(split)
        train = part == 0
        weight = 320 / 24_456 * np.sum(~y[train]) / np.sum(y[train])
        peer = LogisticRegression(C=10, solver="newton-cholesky", tol=1e-12)
        wrong = peer.fit(x[train], y[train], np.where(y[train], weight, 1)).predict(x) != y
        assert result.errors("validation")[split] == wrong[part == 1].mean()


def test_thresholds_attain_what_is_asked_as_in_the_paper(published):
    result = validate(published, Training(model="thresholds"), QUICK, seed=1)
    assert len(result.asked_and_attained) == 36
    for point in result.asked_and_attained:
        assert -1e-9 < point.training.precision.mean - point.asked["precision"] < 0.05
        assert point.training.recall.mean == pytest.approx(point.asked["recall"], abs=0.06)


def test_the_margin_errs_far_more_than_the_variable_search(published):
    result = validate(published, Training(model="margin"), QUICK, seed=1)
    assert result.scores["training"].error.mean == pytest.approx((20 + 23) / 1918, abs=0.004)
    assert result.asked_and_attained == result.lambda_curve == []
