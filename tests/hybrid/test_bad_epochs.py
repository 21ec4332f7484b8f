"""`build` and `apply` treat bad epochs alike, and leave what sources truly share."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simgen
import trainkit
from simgen import Grid, InputError, Noise, Stable, Survey
from trainkit.variability.settings import Cleaning, Quality


def stable(sources=1000, seed=1, gain_error=0.005):
    return simgen.stable(Stable(sources=sources), noise=Noise(gain_error=gain_error), seed=seed)


def spoilt(curves, factor, epoch=4):
    measured = curves.measurements
    flux = measured["flux"] * np.where(measured["epoch"] == epoch, factor, 1)
    return replace(curves, measurements=measured | {"flux": flux})


def exported(curves):
    """Give a plain table of measurements, with no truth and no provenance."""
    measured = curves.measurements
    columns = {"source_id": curves.owner, "mjd": curves.epochs["mjd"][measured["epoch"]]}
    return pd.DataFrame(columns | {"flux_Jy": measured["flux"], "flux_err": measured["flux_err"]})


def scores(model, catalogue, **options):
    return trainkit.apply(model, catalogue, all_rows=True, **options).sort_values("source_id").score


@pytest.fixture(scope="module")
def variables():
    return simgen.inject(simgen.grid(), 3, seed=1)


@pytest.fixture(scope="module")
def model(variables):
    return trainkit.train(trainkit.build(stable(3000), variables), seed=1).model


@pytest.fixture(scope="module")
def unrecorded(model):
    """As a model of format version 1, which says nothing of its curves' epochs."""
    return replace(model, meta={"dataset": {"inputs": []}})


@pytest.mark.parametrize(("factor", "epoch"), [(0.05, 4), (0.3, 0), (0.67, 9), (1.45, 2), (3, 4)])
def test_one_bad_epoch_makes_no_candidates(model, unrecorded, factor, epoch):
    good = stable(seed=2)
    bad = spoilt(good, factor, epoch)
    usual = trainkit.apply(model, good).attrs
    # How many a mild fault would select depends on the model's cut, so compare the log odds.
    raw, cleaned = (scores(model, bad, clean=c).median() for c in (False, None))
    assert raw - 2 > scores(model, good).median() > cleaned - 0.5
    for judge in (model, unrecorded):
        assert trainkit.apply(judge, bad).attrs["candidates"] <= usual["candidates"] + 15
    found = trainkit.apply(model, exported(bad)).attrs
    assert found["candidates"] < 15 and found["not_judged"] < 100


def test_a_streamed_file_is_treated_as_curves_in_memory_are(model, tmp_path, monkeypatch):
    curves = spoilt(stable(4000, 2, 0.05), 0.2)
    simgen.write_curves(curves, tmp_path / "a.h5")
    monkeypatch.setattr("simgen.io.batches._BLOCK_SOURCES", 700)
    np.testing.assert_allclose(scores(model, tmp_path / "a.h5"), scores(model, curves), 1e-9)
    done = trainkit.write_candidates(tmp_path / "c.csv", model, tmp_path / "a.h5")
    (quality,) = done.quality.values()
    assert (done["cleaning"], quality["rejected"], quality["corrected"]) == ("all", 1, 9)
    assert "can't be told" in quality["notes"][0]


def test_a_model_with_no_record_scores_good_curves_raw(unrecorded):
    curves = stable(gain_error=0.04)
    raw = scores(unrecorded, curves, clean=False)
    np.testing.assert_array_equal(scores(unrecorded, curves), raw)
    assert not np.allclose(scores(unrecorded, curves, clean=True), raw, equal_nan=True)


def test_a_stored_model_records_its_treatment(cli, variables, tmp_path):
    simgen.write_curves(spoilt(stable(), 0.3), tmp_path / "s.h5")
    simgen.write_curves(variables, tmp_path / "v.h5")
    build = ("trainkit", "build", "--stable", tmp_path / "s.h5", "--variable", tmp_path / "v.h5")
    asked = {
        ("--max-gain", 4): Cleaning(epochs="all", quality=Quality(max_gain=4)),
        ("--no-clean",): Cleaning(epochs="none"),
    }
    for options, cleaning in asked.items():
        cli(*build, *options, "-o", tmp_path / "set.h5", "--overwrite")
        trainkit.train(tmp_path / "set.h5", seed=1).save(tmp_path)
        assert Cleaning.recorded(trainkit.load_model(tmp_path).meta) == cleaning
    apply = ("trainkit", "apply", tmp_path, tmp_path / "s.h5", "-o", tmp_path / "c.csv")
    assert cli.json(*apply)["quality"] == {}
    assert (
        cli.json(*apply, "--clean", "--overwrite")["quality"][str(tmp_path / "s.h5")]["rejected"]
        == 1
    )
    with pytest.raises(InputError, match="no effect"):
        trainkit.apply(tmp_path, variables, clean=False, quality=Quality(max_gain=2))


def test_a_set_of_features_alone_leaves_its_variables_raw(variables):
    dataset = trainkit.build(trainkit.features(stable(300)), variables)
    assert Cleaning.recorded(dataset.meta).epochs == "bad"
    raw = trainkit.features(variables).query("points > 0")
    np.testing.assert_array_equal(dataset.to_pandas().query("label == 1").eta, raw.eta)


def test_injections_into_a_survey_take_its_gains():
    real = simgen.read_catalogue(exported(spoilt(stable(400, gain_error=0.05), 0.1)))
    dataset = trainkit.build(real, simgen.inject_into(real, seed=1))
    ours, theirs = dataset.treated().values()
    assert ours["rejected"] == theirs["rejected"] == 1
    assert ours["gain_rms"] == theirs["gain_rms"]
    assert dataset.rows["points"].max() == 9


def test_simulated_variables_lose_the_gains_that_the_stable_sources_do():
    truth = simgen.grid(Grid(types=("flare",), peaks=(50.0,), quiescent=49.0))
    flares = simgen.inject(truth, 100, noise=Noise(gain_error=0.1), seed=3)
    v = trainkit.build(stable(gain_error=0.1), flares).to_pandas().query("label == 1").v
    # V is the scatter of ten gains, 0.1 sqrt(chi^2 / 9), which is below 0.03 once in 3,000 seeds.
    assert v.median() < 0.02 < 0.03 < trainkit.features(flares).v.median()


FAMILIES = ("all", "flare", "turn_on", "turn_off", "slow_rise", "fred", "gaussian", "periodic")


@pytest.mark.parametrize("family", FAMILIES)
def test_injections_keep_their_variability_with_or_without_their_truth(family):
    curves = simgen.inject(simgen.grid(Grid(types=(family,))), seed=1)
    for given in (curves, simgen.read_catalogue(exported(curves))):
        assessed = trainkit.assess_epochs(given)
        assert not assessed.epochs["rejected"].any()
        assert "not by one factor" in assessed.notes[0]
        v = trainkit.features(trainkit.clean_curves(given, assessed)).v
        np.testing.assert_allclose(v, trainkit.features(given).v, atol=0.02)


def test_a_population_of_variables_keeps_its_variability():
    curves = simgen.read_catalogue(exported(simgen.inject(simgen.population(seed=1), seed=1)))
    assessed = trainkit.assess_epochs(curves)
    assert not assessed.epochs["rejected"].any()
    assert np.nanmax(np.abs(assessed.epochs["gain"] - 1), initial=0) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_a_bad_epoch_goes_and_a_shared_wave_of_unlike_amplitudes_stays(seed):
    rng = np.random.default_rng(seed)
    curves = simgen.stable(
        Stable(sources=int(rng.integers(100, 400))), survey=Survey(epochs=24), seed=seed
    )
    measured, bad = curves.measurements, rng.integers(1, 23)
    wave = rng.uniform(0.1, 0.4, len(curves))[curves.owner] * np.sin(measured["epoch"] / 2)
    curves = replace(curves, measurements=measured | {"flux": measured["flux"] * (1 + wave)})
    found = trainkit.assess_epochs(spoilt(curves, 0.05, bad))
    assert np.flatnonzero(found.epochs["rejected"]).tolist() == [bad]
    assert not found.corrected.any()


def test_one_shared_factor_is_a_gain_whatever_the_truth_says():
    truth = simgen.grid(Grid(types=("flare",), peaks=(6.0,), quiescent=2.0))
    flares = simgen.inject(truth, 50, seed=1)
    for given in (flares, simgen.read_catalogue(exported(flares))):
        found = trainkit.assess_epochs(given)
        assert found.epochs["rejected"].sum() == 1 and "can't be told" in found.notes[0]


def test_results_print_briefly_and_draw(variables):
    curves = spoilt(stable(300), 0.3)
    dataset, assessed = trainkit.build(curves, variables), trainkit.assess_epochs(curves)
    assert "rejected   1" in repr(assessed) and f"{len(dataset)}" in repr(dataset)
    drawn = dataset.plot().axes[0].collections
    assert sum(len(points.get_offsets()) for points in drawn) == len(dataset)
    assert replace(dataset, features=("v",)).plot().axes[0].get_ylabel() == "v"
    assert assessed.plot().axes[0].containers[1][0].get_ydata() == pytest.approx([0.3], abs=0.01)
