"""`trainkit classify`, and classes on their way through the other commands."""

import json

import numpy as np
import pandas as pd
import pytest

import simgen
import trainkit
from simgen import Component, InputError, Workers
from trainkit import Classifying
from trainkit.classifying.examples import Example
from trainkit.classifying.naming import _prior
from trainkit.learning.families import class_scores
from trainkit.models.classes import estimated_prior
from trainkit.report.classes import side_by_side

ONE = Workers(jobs=1)
STARS = Classifying(classes=["rr_lyrae_ab", "eclipsing", "agn"], examples=120)


@pytest.fixture(scope="module")
def survey(sky, tmp_path_factory):
    rows, truth = sky.stars(["rr_lyrae_ab", "eclipsing"] * 12 + ["steady"] * 150)
    path = tmp_path_factory.mktemp("survey") / "survey.parquet"
    short = rows.head(3).assign(source_id="short")
    pd.concat([rows, short]).to_parquet(path, index=False, row_group_size=2000)
    return path, truth


@pytest.fixture(scope="module")
def named(cli, survey):
    folder = survey[0].with_name("classes")
    asked = "--classes", "RR Lyrae ab,eclipsing,agn", "--examples", 120, "--seed", 1
    summary = cli.json("trainkit", "classify", survey[0], *asked, "-o", folder)
    return folder, summary, pd.read_csv(folder / "classes.csv")


def test_a_survey_is_named_from_simulations_alone(survey, named):
    (_, truth), (folder, summary, table) = survey, named
    names = ["agn", "eclipsing", "rr_lyrae_ab", "steady", "unknown"]
    leading = ["source_id", "field", "class", "probability", "period"]
    assert list(table)[:10] == leading + [f"p_{name}" for name in names]
    both = truth.merge(table, on="source_id", suffixes=("", "_found"))
    assert (both["class"] == both["class_found"]).groupby(both["class"]).mean().min() > 0.8
    periodic = both.query("`class` != 'steady'")
    assert np.mean(np.abs(periodic["period_found"] / periodic["period"] - 1) < 0.01) > 0.8
    np.testing.assert_allclose(both.filter(like="p_").sum(axis=1), 1, rtol=1e-5)
    assert table.iloc[-1][["class", "note"]].tolist() == ["unknown", "fewer than 5 points"]
    assert summary["steady_hosts"] >= 145
    # In a whole survey the classes are weighted as on the sky, and the steady share is estimated.
    prior = summary["prior"]
    assert prior["eclipsing"] / prior["agn"] == pytest.approx(10 / 3)
    assert prior["steady"] == pytest.approx(150 / 174, abs=0.03)
    assert set(trainkit.read_dataset(folder / "set.h5").rows["family"]) == {*names, "stable"} - {
        "steady"
    }
    assert "Real beside simulated" in (folder / "report.html").read_text()


def test_the_stored_model_gives_the_same_classes_streamed_and_on_dask(
    survey, named, cluster, monkeypatch
):
    folder, _, table = named
    columns = ["probability", "period", "p_agn"]
    on_dask = Workers(scheduler=cluster.scheduler_address)
    for workers in (ONE, on_dask):
        applied = trainkit.apply(folder, survey[0], workers=workers).sort_values("source_id")
        assert applied["class"].tolist() == table["class"].tolist()
        np.testing.assert_allclose(applied[columns], table[columns], rtol=1e-5)
        for limit in ("readers.parquet.MOST_IN_MEMORY", "parts.cuts.PIECE_ROWS"):
            monkeypatch.setattr(f"simgen.io.{limit}", 4000)


def test_its_own_steady_sources_are_scored_by_a_model_that_never_saw_them(survey, named):
    model, curves = trainkit.load_model(named[0]), simgen.read_catalogue(survey[0])
    own = trainkit.apply(model, curves)["p_steady"][24:-1]
    curves.sources["group"][:] = -1
    remembered = trainkit.apply(model, curves)["p_steady"][24:-1]
    assert (1 - own).mean() > 1.3 * (1 - remembered).mean()


def test_a_label_makes_a_new_class_and_is_scored_out_of_fold(sky):
    rows, truth = sky.stars(["rr_lyrae_ab", "eclipsing", "blinker"] * 15)
    labels = truth.head(18)[["source_id", "class"]]
    found = trainkit.classify(rows, STARS, labels=labels, seed=1, workers=ONE)
    assert found.hosts == 0
    assert np.mean(found.rows["class"][18:] == truth["class"][18:]) > 0.85
    assert found.on_labels["sources"] == 18
    # Names that say nothing of the curves could only be got right by remembering them.
    labels = truth.assign(**{"class": np.where(truth.index // 3 % 2, "odd", "even")})
    asked = Classifying(classes=["odd", "even"], examples=120)
    found = trainkit.classify(rows, asked, labels=labels[["source_id", "class"]], seed=1)
    assert found.on_labels["balanced_accuracy"] < 0.5 + 4 * 0.5 / np.sqrt(45)


def test_the_number_of_workers_changes_nothing_and_the_prior_only_weighs(sky):
    rows, _ = sky.stars(["rr_lyrae_ab", "eclipsing"] * 4, points=30)
    asked = {"classes": ["rr_lyrae_ab", "eclipsing"], "examples": 40}
    equal = trainkit.classify(rows, Classifying(**asked), seed=1, workers=ONE).rows
    tilted = Classifying(**asked, prior="eclipsing=7")
    weighted = trainkit.classify(rows, tilted, seed=1, workers=Workers(jobs=2)).rows
    odds = [table["p_eclipsing"] / table["p_rr_lyrae_ab"] for table in (equal, weighted)]
    np.testing.assert_allclose(odds[1], 7 * odds[0])


def test_binaries_that_show_no_cycle_are_not_learnt_from(sky, tmp_path):
    rows = sky.stars(["steady"] * 60, points=40)[0]
    hosts = simgen.read_catalogue(rows)
    narrow = {"eclipse_width": 0.03, "ellipsoidal": 0, "period": {"uniform": [5, 50]}}
    mix = [
        Component(
            family="eclipsing", name="wide", parameters={"eclipse_width": 0.4, "period": 3.3}
        ),
        Component(family="eclipsing", name="narrow", parameters=narrow),
    ]
    variables = simgen.inject_into(hosts, simgen.Variability(mix=mix), 3, seed=1)
    dataset = trainkit.build(hosts, variables, features=["shape"])
    trained = trainkit.train(dataset, trainkit.Training(model="classes", folds=2), seed=1)
    built, learnt = (pd.Series(r["family"]).value_counts() for r in (dataset.rows, trained.rows))
    # One or two of 40 points fall in a narrow eclipse, as one or two of any star's may be bad.
    assert built["narrow"] > 30
    assert learnt.get("narrow", 0) < built["narrow"] / 2  # About 25%, give or take 5%.
    assert learnt["wide"] == built["wide"]


def test_a_plain_variable_is_named_among_very_many_steady_sources():
    likelihoods = np.array([[0.01, 0.99]] * 9999 + [[0.99, 0.01]])
    prior = _prior(likelihoods, ["mira", "steady"], "equal", {})
    assert 0.9 < prior["steady"] < 0.99


def test_a_searchs_candidates_are_classified_for_its_vetting_page(cli, survey, tmp_path):
    found = trainkit.search(survey[0], trainkit.Search(injections=0), output=tmp_path / "s", seed=1)
    (tmp_path / "verdicts.csv").write_text(
        "source_id,label,class\nS0000,variable,RR Lyrae ab\nS0002,variable,\nS0100,stable,\n"
    )
    asked = "--classes", "rr_lyrae_ab,eclipsing", "--examples", 60, "--seed", 1
    labels = "--labels", tmp_path / "verdicts.csv"
    summary = cli.json(
        "trainkit", "classify", tmp_path / "s", *asked, *labels, "-o", tmp_path / "c"
    )
    listed = found.to_pandas().query("status in ['candidate', 'suspect']")
    assert set(pd.read_csv(tmp_path / "c/classes.csv")["source_id"]) == set(listed["source_id"])
    assert summary["classes"]["rr_lyrae_ab"] >= 9
    assert list(summary["on_held_out_labels"]["recall"]) == ["rr_lyrae_ab"]
    assert "p_eclipsing" in (tmp_path / "c/vetting.html").read_text()


@pytest.mark.parametrize(
    ("asked", "labels", "message"),
    [
        ({"classes": "mira,cepheed"}, None, "unknown class 'cepheed'. Did you mean 'cepheid'"),
        ({"classes": "mira"}, None, "nothing to tell mira from; name at least two"),
        ({"prior": "mirra=2"}, None, "unknown class in `prior` 'mirra'"),
        ({"prior": "mira"}, None, "`prior` is auto, equal, sky, estimate, or weights"),
        ({}, {"source_id": ["nobody"], "class": ["mira"]}, "nobody is not in the catalogue"),
        ({}, {"source_id": ["S0000"] * 2, "class": ["mira", "agn"]}, "S0000 has two classes"),
        ({}, {"source_id": ["S0000"], "label": ["variable"]}, "names no source's class"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(survey, asked, labels, message):
    with pytest.raises(InputError, match=message):
        trainkit.classify(survey[0], Classifying(**asked), labels=labels and pd.DataFrame(labels))


def test_too_few_points_are_refused(sky):
    with pytest.raises(InputError, match="too few points to classify; they need at least 5"):
        trainkit.classify(sky.stars(["steady"] * 20, points=4)[0])


def test_the_estimated_prior_is_the_true_share():
    rng = np.random.default_rng(1)
    x = rng.normal(rng.choice([0, 2, 4], 20_000, p=[0.7, 0.2, 0.1]))
    likelihoods = np.exp(-0.5 * (x[:, None] - [0, 2, 4]) ** 2)
    found = estimated_prior(likelihoods, np.ones(3), np.ones(3, bool))
    np.testing.assert_allclose(found, [0.7, 0.2, 0.1], atol=0.02)  # Its error is 0.005.
    tied = estimated_prior(likelihoods, np.array([1, 2, 1]), np.array([True, False, False]))
    assert tied[1] == pytest.approx(2 * tied[2])


def test_the_scores_weigh_classes_equally():
    true, named = np.array([*"aaab"]), np.array([*"aaba"])
    scores = class_scores(true, named, np.array([0.9, 0.9, 0.9, 0.5]))
    assert scores["balanced_accuracy"] == pytest.approx(1 / 3)
    assert scores["calibration_error"] == pytest.approx((0.9 - 2 / 3) / 2 + 0.5 / 2)


def test_your_own_names_pass_through_with_no_hosts(cli, tmp_path):
    survey = simgen.Survey(epochs=60, cadence=3, filters=["r", "g"], depth=22)
    drawn = {"peak_mag": {"uniform": [17, 19]}, "t0": {"uniform": [10, 60]}}
    mix = [
        Component(family="explosion", name=name, parameters=drawn | {"plateau": plateau})
        for name, plateau in (("SNIa", 1), ("SNII", 80))
    ]
    truth = simgen.population(simgen.Population(sources=120, mix=mix), survey, seed=1)
    curves = simgen.inject(truth, seed=1)
    steady = simgen.Stable(sources=100, min_flux=1e-4, max_flux=1e-3)
    stable = simgen.stable(steady, survey=survey, seed=1)
    trainkit.write_build(tmp_path / "set.h5", stable, curves, features=["shape"])
    trainkit.export(tmp_path / "set.h5", tmp_path / "set.npz")
    assert set(np.load(tmp_path / "set.npz")["family"]) == {"SNIa", "SNII", "constant"}
    simgen.write_curves(curves, tmp_path / "curves.h5")
    asked = {"class": ["classes"], "likely_family": ["boosted", "--target", "family", "--folds", 2]}
    for column, model in asked.items():
        cli("trainkit", "train", tmp_path / "set.h5", "--model", *model, "-o", tmp_path / column)
        assert "SNII" in json.loads((tmp_path / column / "metrics.json").read_text())["confusion"]
        applied = trainkit.apply(tmp_path / column, tmp_path / "curves.h5").dropna(subset="p_SNII")
        true = truth.columns["component"][applied["source_id"]]
        assert len(applied) >= 110
        assert np.mean(applied[column] == true) > 0.95
        assert np.mean((applied["p_SNII"] > 0.5) == (true == "SNII")) > 0.95


def test_a_model_finds_variables_among_the_rows_that_it_took_for_stable(sky, tmp_path):
    rows = sky.stars(["rr_lyrae_ab"] * 5 + ["steady"] * 300, points=20)[0]
    curves = simgen.read_catalogue(rows.assign(mjd=59000 + rows.index % 20))
    dataset = trainkit.build(curves, simgen.inject_into(curves, seed=1))
    trained = trainkit.train(dataset, trainkit.Training(model="forest", folds=2), seed=1)
    trained.save(tmp_path)
    applied = trainkit.apply(tmp_path, curves, all_rows=True)
    held_out = trained.to_pandas().query("label == 0").set_index("source_id")["held_out_score"]
    np.testing.assert_allclose(applied["score"], held_out[applied["source_id"]])
    assert applied.attrs["trained_on_and_scored_out_of_fold"] == 305


def test_real_rr_lyrae_stars_are_named_and_timed(data):
    folder = data / "classes" / "stripe82"
    curves = simgen.read_catalogue(folder / "lightcurves.parquet").select(slice(60))
    asked = Classifying(classes="rr_lyrae_ab,rr_lyrae_c,eclipsing,agn", examples=150)
    found = trainkit.classify(curves, asked, seed=1).to_pandas()
    both = found.merge(pd.read_csv(folder / "labels.csv"), on="source_id")
    # Of all 242 stars, over 90% are right in each; 60 of them scatter by 4%.
    assert np.mean(both["class"] == both["label"]) > 0.75
    assert np.mean(np.abs(both["period_x"] / both["period_y"] - 1) < 0.01) > 0.75


@pytest.mark.parametrize("radio", [True, False])
def test_only_optical_curves_are_drawn_in_magnitudes(radio):
    points = {"mjd": np.arange(5.0), "flux": np.ones(5), "flux_err": np.full(5, 0.01)}
    figure = side_by_side({"pulsar": ([Example("one", points, np.nan, radio)], [])})
    assert figure.axes[0].yaxis_inverted() != radio
