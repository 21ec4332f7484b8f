import json

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score

import simgen
import trainkit
from simgen import Noise, Population, Stable
from trainkit import Training
from trainkit.hybrid.checks import check_hybrid
from trainkit.learning.training import split_groups
from trainkit.models import kinds
from trainkit.settings import PAPER_FEATURES


def hybrid(seed, noise=None, **options):
    variables = simgen.inject(simgen.population(Population(sources=600), seed=seed), seed=seed)
    stable = simgen.stable(Stable(sources=1500), noise=noise, seed=seed)
    return trainkit.build(stable, variables, **options)


@pytest.fixture(scope="module")
def dataset():
    return hybrid(1)


@pytest.mark.parametrize("name", ["boosted", "forest", "svm", "mlp", "isolation"])
def test_each_model_learns_and_survives_saving(dataset, tmp_path, monkeypatch, name):
    estimator = kinds.flexible_estimator(name, 1)
    estimator.set_params(**{key: 20 for key in estimator.get_params() if "n_estimators" in key})
    monkeypatch.setattr(kinds, "flexible_estimator", lambda name, seed: estimator)
    trained = trainkit.train(dataset, Training(model=name, folds=2, prevalence=0.1), seed=1)
    assert trained.main.held_out.auc > 0.93
    assert trained.main.held_out.recall > 0.7
    trained.save(tmp_path)
    loaded = trainkit.load_model(tmp_path)
    np.testing.assert_array_equal(loaded.score(dataset.rows), trained.model.score(dataset.rows))


@pytest.mark.parametrize("name", ["logistic", "boosted"])
def test_the_precision_asked_for_holds_on_a_fresh_survey(dataset, name):
    fresh, recalls = hybrid(2).rows, []
    for asked in (0.5, 0.97):
        settings = Training(model=name, precision=asked, prevalence=0.1, folds=2)
        score = trainkit.train(dataset, settings, seed=1).main.classifier.judge(fresh)
        judged = ~np.isnan(score) & (fresh["new_source"] < 0)
        recall, false_rate = (np.mean(score[judged & (fresh["label"] == k)] > 0) for k in (1, 0))
        assert 0.1 * recall / (0.1 * recall + 0.9 * false_rate) > asked - 0.07
        recalls.append(recall)
    assert recalls[0] > recalls[1]


def test_a_model_that_no_longer_scores_alike_says_so_and_is_refitted(
    cli, dataset, tmp_path, undrawn
):
    trained = trainkit.train(dataset, Training(model="svm", folds=2), seed=1)
    trained.save(tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    document["classifiers"]["variable"]["probe"]["scores"] = [7.0] * 32
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(simgen.InputError, match=r"gives other scores.*trainkit refit"):
        trainkit.load_model(tmp_path)
    assert cli.json("trainkit", "refit", tmp_path, "-o", tmp_path / "again")["seed"] == 1
    assert (tmp_path / "again" / "report.html").exists()
    again = trainkit.load_model(tmp_path / "again")
    np.testing.assert_array_equal(again.score(dataset.rows), trained.model.score(dataset.rows))


def test_a_model_file_cannot_bring_in_other_code(dataset, tmp_path):
    import skops.io
    from sklearn.preprocessing import FunctionTransformer

    trainkit.train(dataset, Training(model="svm", folds=2), seed=1).save(tmp_path)
    skops.io.dump({"variable": FunctionTransformer(print)}, tmp_path / "estimators.skops")
    with pytest.raises(simgen.InputError, match="UntrustedTypes"):
        trainkit.load_model(tmp_path)


def test_families_on_a_grid_with_whole_levels_held_out(tmp_path, undrawn):
    variables = simgen.inject(
        simgen.grid(simgen.Grid(types="flare,slow_rise,periodic", levels=6)), 4, seed=1
    )
    dataset = trainkit.build(
        simgen.stable(Stable(sources=600), seed=1), variables, features=["von_neumann"]
    )
    settings = Training(model="svm", target="family", folds=3)
    groups = split_groups(dataset.rows, settings)[dataset.rows["label"] == 1]
    assert (
        len(set(zip(groups, dataset.rows["peak"][dataset.rows["label"] == 1], strict=True)))
        == len(set(groups))
        == 6
    )
    trained = trainkit.train(dataset, settings, output=tmp_path, seed=1)
    assert all(max(line, key=line.get) == name for name, line in trained.confusion.items())
    listed = trainkit.apply(tmp_path, variables).query(
        "status == 'candidate' and channel == 'variable'"
    )
    assert np.mean(listed["likely_family"] == listed["family"]) > 0.9


def test_the_checks_notice_another_noise_model(dataset):
    alike, unlike = check_hybrid(dataset), check_hybrid(hybrid(1, Noise(error_scale=4)))
    assert alike["constant_auc"] == pytest.approx(0.5, abs=0.06)
    assert (alike["warnings"], alike["grid_levels"]) == ([], None)
    assert min(unlike["constant_auc"], unlike["error_auc"]) > 0.8
    assert "--into" in unlike["warnings"][0]


def test_a_fit_recovers_the_noise_of_a_simulated_catalogue(cli, tmp_path):
    survey, noise = (
        simgen.Survey(epochs=30, rms=1e-4),
        Noise(error_scale=1.2, fractional_error=0.05),
    )
    simgen.write_stable(
        tmp_path / "a.h5",
        Stable(sources=4000, min_flux=1e-3, max_flux=0.3),
        survey=survey,
        noise=noise,
        seed=1,
    )
    cli("simgen", "stable", "--like", tmp_path / "a.h5", "--sources", 100, "-o", tmp_path / "b.h5")
    recipe = simgen.info(tmp_path / "b.h5")["recipe"]
    assert recipe["survey"]["rms"] * recipe["noise"]["error_scale"] == pytest.approx(
        1.2e-4, rel=0.1
    )
    assert recipe["noise"]["fractional_error"] == pytest.approx(0.05, rel=0.3)
    assert recipe["stable"]["sources"] == 100


def test_a_fitted_population_is_hard_to_tell_from_the_lofar_rows(data):
    import pandas as pd

    table = data / "lofar-rsm" / "stable_sources.csv"
    drawn = trainkit.features(simgen.fit_like(table).draw(7000, seed=1))
    rows = pd.concat([trainkit.features(table).assign(y=0), drawn.assign(y=1)])
    rows = rows.query("new_source < 0 and eta > 0 and v > 0")
    X, trees = rows[list(PAPER_FEATURES)], HistGradientBoostingClassifier(random_state=0)
    assert (
        cross_val_score(
            trees, X, rows["y"], groups=rows["group"], cv=GroupKFold(3), scoring="roc_auc"
        ).mean()
        < 0.65
    )
