import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from matplotlib.backends.backend_agg import FigureCanvasAgg
from sklearn.metrics import roc_auc_score

import trainkit
from simgen import InputError, Workers
from simgen.io.recipe import built_in
from simgen.stamps import StampCounts, StampReading, Stamps, read_stamps, simulate_stamps
from trainkit.learning.training import fit_model
from trainkit.stamps.building import build_stamp_set

ONE = Workers(jobs=1)


@pytest.fixture(scope="module")
def fresh():
    return simulate_stamps(StampCounts(real=150, bogus=400), seed=8, workers=ONE)


def test_the_default_is_morphology_and_its_cut_holds_on_new_stamps(stamp_model, fresh):
    metrics = json.loads((stamp_model / "metrics.json").read_text())
    assert metrics["model"] == "morphology"
    assert metrics["held_out"]["auc"] > 0.98
    scored = trainkit.apply(stamp_model, fresh, workers=ONE)
    assert len(scored) == 550
    assert scored.score.is_monotonic_decreasing
    passed = (scored.status == "real").groupby(scored.label).mean()
    assert passed["real"] > 0.93
    assert 0.01 < passed["bogus"] < 0.1


def test_stamps_of_the_papers_size_are_scored_alike(stamp_model, fresh):
    cropped = Stamps({n: image[:, 5:25, 5:25] for n, image in fresh.images.items()}, fresh.rows)
    whole, small = (
        trainkit.apply(stamp_model, stamps, workers=ONE).set_index("source_id").status.sort_index()
        for stamps in (fresh, cropped)
    )
    assert np.mean(whole == small) > 0.95


def test_bad_stamps_are_named_and_never_scored(cli, stamp_model, fresh, tmp_path):
    cube = np.array([image[0] for image in fresh.images.values()])
    for name, images in {"good": cube, "void": cube * np.nan, "tiny": cube[:, :9, :9]}.items():
        fits.writeto(tmp_path / f"{name}.fits", images)
    options = "--channels", "science,template,difference", "-o", tmp_path / "s.csv"
    printed = cli("trainkit", "apply", stamp_model, tmp_path / "*.fits", *options).stdout
    assert "void (the difference image is all NaN)" in printed
    assert "tiny (undersized: 9 x 9" in printed
    scored = pd.read_csv(tmp_path / "s.csv").set_index("source_id")
    assert scored.status.to_dict() == {"good": "real", "tiny": "not_judged", "void": "not_judged"}
    assert scored.score.isna().tolist() == [False, True, True]


def test_building_names_what_it_leaves_out(cli, fresh, tmp_path):
    images = fresh.images["difference"][140:160].copy()
    images[3] = np.nan
    np.savez(tmp_path / "mine.npz", difference=images, label=fresh.rows["label"][140:160])
    np.savez(tmp_path / "bare.npz", difference=images)
    built = cli.json(
        "trainkit", "build", "--stamps", tmp_path / "mine.npz", "-o", tmp_path / "a.h5"
    )
    assert (built["real"], built["bogus"]) == (9, 10)
    assert built["skipped"] == {"the difference image is all NaN": "mine-3"}
    arguments = "--stamps", tmp_path / "bare.npz", "-o", tmp_path / "b.h5"
    assert "--labels" in cli.error("trainkit", "build", *arguments)
    assert not (tmp_path / "b.h5").exists()


def test_missing_channels_are_dropped_from_a_set_and_refused_by_a_model(stamp_model, fresh):
    alone = Stamps({"difference": fresh.images["difference"]}, fresh.rows)
    assert build_stamp_set([fresh, alone], workers=ONE).meta["channels"] == ("difference",)
    with pytest.raises(InputError, match=r"images.*difference"):
        trainkit.apply(stamp_model, alone, workers=ONE)


def test_nothing_about_the_test_rows_reaches_the_model_or_its_cut(stamp_set):
    dataset = trainkit.read_dataset(stamp_set)
    settings = trainkit.Training(model="svm", test_share=0.25, search=("svm",))
    first = trainkit.train(dataset, settings, seed=1, workers=ONE)
    test = np.isin(np.arange(len(dataset)), first.main.rows["row"])
    assert not set(dataset.rows["object_id"][test]) & set(dataset.rows["object_id"][~test])
    spoilt = {name: np.where(test, 0, dataset.rows[name]) for name in dataset.features}
    second = trainkit.train(replace(dataset, rows=dataset.rows | spoilt), settings, seed=1)
    described = first.main.classifier.describe()
    assert second.main.classifier.describe() == described
    best = min(described["search"], key=lambda trial: (trial["missed"], -trial["auc"]))
    assert first.main.classifier.estimator_.gamma == best["gamma"]


def test_an_ensemble_is_the_same_with_members_that_were_fitted_before(stamp_set):
    dataset = trainkit.read_dataset(stamp_set)
    settings = trainkit.Training(model="mean", test_share=0.25, trees=5, bogus_ratio=1)
    settings = replace(settings, false_positive_rate=0.05)
    settings = replace(settings, features=("difference_width", "difference_dipole"))
    forest = fit_model(dataset, replace(settings, model="forest"), 1)
    alone, shared = (fit_model(dataset, settings, 1, ONE, earlier) for earlier in ([], [forest]))
    assert shared.main.classifier.estimator_.members[0] is forest.main.classifier.estimator_
    np.testing.assert_array_equal(alone.main.rows["score"], shared.main.rows["score"])
    assert alone.main.held_out.fp + alone.main.held_out.tn == 75


def test_a_model_can_be_refitted_from_what_it_stored(stamp_set, fresh, tmp_path):
    settings = trainkit.Training(model="svm", folds=2, bogus_ratio=1)
    with mock.patch.object(FigureCanvasAgg, "print_png"):  # The recipe's test draws them.
        first = trainkit.train(stamp_set, settings, output=tmp_path, seed=1, workers=ONE)
    assert len(first.to_pandas()) == 600
    again = trainkit.refit(tmp_path, workers=ONE).model
    scores = [trainkit.apply(model, fresh, workers=ONE).score for model in (tmp_path, again)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_labels_come_from_a_table_in_memory_and_stamps_show_themselves(fresh, tmp_path):
    images = fresh.images["difference"][:3].copy()
    images[1] = np.nan
    np.savez(tmp_path / "mine.npz", difference=images)
    labels = pd.DataFrame({"label": ["bogus", "real", "real"], "family": "$a_b"})
    stamps = read_stamps(tmp_path / "mine.npz", StampReading(labels=labels))
    assert stamps.to_pandas()["label"].tolist() == [0, 1, 1]
    assert (stamps.summary()["real"], stamps.summary()["bogus"]) == (2, 1)
    figure = stamps.plot()
    figure.savefig(tmp_path / "stamps.png")
    assert figure.axes[2].get_title() == "mine-2\n$a_b"


def test_settings_for_light_curves_are_refused(cli, stamp_set, tmp_path):
    for options, message in (
        (("--model", "logistic"), "morphology"),
        (("--precision", 0.9), "curves"),
    ):
        assert message in cli.error("trainkit", "train", stamp_set, *options, "-o", tmp_path)


def test_the_small_recipe_runs_every_model_and_analysis(cli, tmp_path, fresh):
    recipe = built_in()["wright2015-small"].read_text()
    smaller = recipe.replace("real = 200", "real = 100").replace("bogus = 800", "bogus = 300")
    (tmp_path / "small.toml").write_text(smaller)
    summary = cli.json("trainkit", "run", tmp_path / "small.toml", "--jobs", 1, "-o", tmp_path)
    held = summary["held_out"]
    assert list(held) == ["morphology", "forest", "svm", "mlp", "vote", "mean", "stacked"]
    assert held["morphology"]["missed"] < held["forest"]["missed"] / 2
    for name in held:
        scored = trainkit.apply(tmp_path / name, fresh, workers=ONE)
        assert roc_auc_score(scored.label == "real", scored.score) > 0.7, name
    page = (tmp_path / "report.html").read_text()
    for title in (
        "Importance",
        "Brightness",
        "Errors",
        "One object over time",
        "First detections",
        "Label contamination",
    ):
        assert f">{title}</h2>" in page
    assert "are simulated" in page


def test_a_model_from_simulated_stamps_ranks_ztf_and_scores_its_alerts(
    cli, data, stamp_model, tmp_path
):
    scored = trainkit.apply(stamp_model, data / "ztf" / "stamps.npz", workers=ONE)
    assert roc_auc_score(scored.label == "real", scored.score) > 0.85
    output = tmp_path / "alerts.csv"
    summary = cli.json("trainkit", "apply", stamp_model, data / "ztf" / "*.avro", "-o", output)
    assert (summary["stamps"], summary["not_judged"]) == (2, 0)
    assert set(pd.read_csv(output).source_id) == {697251920015010010, 697252381615015003}


def test_the_default_on_ztf(data):
    stamps = read_stamps(data / "ztf" / "stamps.npz")
    trained = trainkit.train(
        build_stamp_set(stamps), trainkit.Training(test_share=0.5), seed=1, workers=ONE
    )
    assert trained.main.held_out.auc > 0.95
    assert trained.model.settings.false_positive_rate == 0.05
    assert trained.main.held_out.recall > 0.7
