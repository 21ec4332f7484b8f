import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve
from sklearn.svm import SVC

from trainkit import PenalisedLogistic
from trainkit.evaluation.cuts import missed_interval, missed_rate
from trainkit.evaluation.splits import Splitter, limit_bogus, stamp_groups
from trainkit.learning.contamination import label_contamination
from trainkit.report.validation import contamination_section
from trainkit.stamps import measures
from trainkit.stamps.estimators import Committee, KernelMachine
from trainkit.stamps.features import morphology, pixels

Y, X = np.indices((31, 31)) - 15


def test_the_papers_normalisation():
    image = np.full((1, 31, 31), 1e6, "f4")
    image[0, 5:25, 5:25] = 0
    image[0, 15, 15], image[0, 5, 6], image[0, 7, 7] = 30, -30, np.nan
    features = pixels(image)
    expected = np.log(1 + np.sqrt(200))  # Sigma is 30 sqrt(2 / 400).
    assert len(features) == 400
    assert features.pop("pixel_10_10") == pytest.approx(expected)
    assert features.pop("pixel_00_01") == pytest.approx(-expected)
    assert not np.any(list(features.values()))


def test_noise_is_found_beside_a_bright_star_and_a_mask():
    noise = np.random.default_rng(0).normal(100, 4, (200, 31, 31))
    images = (noise + 1e5 * np.exp(-(X**2 + Y**2) / 2)).astype("f4")
    images[:, :5] = np.nan
    scaled, sigma = measures.standardise(images)
    assert sigma.mean() == pytest.approx(4, rel=0.03)
    assert scaled[:, -5:].mean() == pytest.approx(0, abs=0.03)


@given(st.floats(-1, 1), st.floats(-1, 1), st.floats(1, 2.2))
def test_a_gaussian_is_recovered_and_leaves_nothing(x, y, width):
    image = (100 * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * width**2))).astype("f4")[None]
    fit = measures.fit_gaussians(image)
    np.testing.assert_allclose(fit[0], [x, y, width], atol=0.03)
    strength = measures.shapelets(image, fit)[:, 0, 0].copy()
    assert strength == pytest.approx(100 * np.sqrt(np.pi) * width, rel=0.01)
    assert measures.residuals(image, fit, strength).max() < 1


@pytest.mark.parametrize(
    "change",
    [lambda a: a * np.float32(2**-40), lambda a: a[:, ::-1], lambda a: a.transpose(0, 2, 1)],
    ids=["units", "mirror", "transpose"],
)
def test_morphology_ignores_units_and_orientation(simulated, change):
    before = morphology(simulated.images)
    after = morphology({name: change(image) for name, image in simulated.images.items()})
    for name, values in before.items():
        assert np.isfinite(values).all()
        edge_effect = 0.1 if "grain" in name else 0.03  # Its sums run on from one row to the next.
        assert np.isclose(after[name], values, rtol=0.02, atol=edge_effect).mean() > 0.97, name


@given(st.integers(0, 1000), st.sampled_from([0.01, 0.05, 0.3]))
def test_the_figure_of_merit_matches_scikit_learns_curve(seed, rate):
    rng = np.random.default_rng(seed)
    real = np.arange(300) < 100
    score = np.round(rng.normal(2 * real), 1)
    fpr, tpr, _ = roc_curve(real, score, drop_intermediate=False)
    assert missed_rate(score, real, rate) == pytest.approx(1 - tpr[fpr <= rate][-1])


def test_its_interval_covers_the_truth_when_rows_repeat():
    rng, covered = np.random.default_rng(0), 0
    group = np.repeat(np.arange(500), 3)
    for _ in range(60):
        score = rng.normal(1.645 * (np.arange(500) < 200))[group]  # Half are missed at 5%.
        low, high = missed_interval(score, group < 200, group, 0.05)
        covered += low < 0.5 < high
        assert high - low < 0.4
    assert covered >= 52


def test_the_kernel_machine_scores_as_libsvm_does():
    values = np.random.default_rng(0).normal(size=(1500, 5)).astype("f4")
    labels = np.hypot(values[:, 0], values[:, 1]) < 1
    ours, theirs = (m(C=3, gamma=0.2).fit(values[:300], labels[:300]) for m in (KernelMachine, SVC))
    np.testing.assert_allclose(
        ours.decision_function(values), theirs.decision_function(values), atol=1e-4
    )


def test_the_vote_and_the_mean():
    scores = [np.array([0.9, 0.9, 0.1]), np.array([0.0, -9, 9]), np.array([0.3, 0.1, 0.1])]
    links, cuts = [None, [1.0, 0.0], None], [np.array([c]) for c in (0.5, 1.0, 0.2)]
    assert (Committee([], links, cuts).combine(scores) > 0).tolist() == [True, False, False]
    np.testing.assert_allclose(
        Committee([], links).combine(scores), [1.7 / 3, 1 / 3, 0.4], atol=1e-4
    )


def test_a_night_across_midnight_stays_whole():
    mjd = np.array([10.9, 11.1, 11.95, 12.05])
    rows = {"group": np.array([1, 1, 1, 2]), "mjd": mjd, "night": np.full(4, np.nan)}
    a, b, c, d = stamp_groups(rows, "night")
    assert a == b != c == d
    a, b, c, d = stamp_groups(rows, "object-night")
    assert a == b != c != d


def test_the_split_keeps_groups_and_the_ratio_holds():
    groups = np.random.default_rng(0).integers(400, size=2000)
    test = Splitter(groups, groups < 50).parts([0.25], np.random.default_rng(1)) == 0
    assert not set(groups[test]) & set(groups[~test])
    assert test[groups < 50].mean() == pytest.approx(0.25, abs=0.02)
    assert test[groups >= 50].mean() == pytest.approx(0.25, abs=0.01)
    labels = (groups < 50) * 1
    assert np.bincount(labels[limit_bogus(labels, 4, 1)]).tolist() == [
        4 * labels.sum(),
        labels.sum(),
    ]


def test_contamination_of_a_light_curve_set():
    rng, label = np.random.default_rng(0), (np.arange(8000) < 2000) * 1
    rows = {name: 10 ** rng.normal(6 * label) for name in ("eta", "v")}
    rows |= {"label": label, "group": np.arange(8000)}
    study = label_contamination(PenalisedLogistic(features=("eta", "v")), rows, 1, shares=[0.1])
    assert study.training == (0, 0)
    # Flips make 2.5% of the rows into negatives that look positive, and 1% of the 70% that are
    # negatives may pass: so 28% of the true positives are found, which are 3/4 of those labelled.
    assert study.test == pytest.approx((0, 1 - 0.28 * 0.75), abs=0.04)
    assert contamination_section({"logistic": study}).parts[0].png.startswith("iVBORw0KG")
