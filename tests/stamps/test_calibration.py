import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import trainkit
from simgen import InputError, Workers
from simgen.stamps import Imaging, StampCounts, Stamps, fit_imaging, simulate_stamps
from trainkit.evaluation.cuts import conformal_cut, sky_rates, supported_rate

ONE = Workers(jobs=1)


def as_real(stamps):
    return Stamps(stamps.images, stamps.rows | {"origin": np.full(len(stamps), "real")})


@pytest.fixture(scope="module")
def survey():
    """Stamps with artefacts of which the model has seen none."""
    imaging = Imaging(lookalikes=0.5)
    return as_real(simulate_stamps(StampCounts(real=60, bogus=500), imaging, seed=9, workers=ONE))


def test_a_cut_delivers_its_rate_on_average_and_its_interval_covers():
    rng, delivered, covered = np.random.default_rng(1), [], []
    for scores in rng.normal(size=(500, 100)):
        cut = conformal_cut(scores, 0.05)
        rates = sky_rates(scores - cut, np.zeros(100, bool), np.arange(100))
        low, high = rates.false_positive_rate_interval
        delivered.append(stats.norm.sf(cut))
        covered.append(low < delivered[-1] < high)
    assert np.mean(delivered) == pytest.approx(5 / 101, abs=0.003)
    assert np.mean(covered) > 0.95


def test_repeated_stamps_of_an_object_count_as_one():
    score, real = np.arange(-39.5, 10), np.ones(50, bool)
    once = sky_rates(score, real, np.arange(50))
    often = sky_rates(score.repeat(8), real.repeat(8), np.arange(50).repeat(8))
    assert once.recall_interval == pytest.approx(stats.binomtest(10, 50).proportion_ci())
    assert often.recall_interval == pytest.approx(once.recall_interval)
    assert once.false_positive_rate is None


def test_a_rate_needs_enough_objects(stamp_set):
    chosen = [supported_rate(None, np.arange(n)) for n in (9, 100, 250, 500)]
    assert chosen == [0.1, 0.05, 0.02, 0.01]
    assert supported_rate(0.05, np.arange(60)) == 0.05
    with pytest.raises(InputError, match=r"at least 60 objects, and there are 59.*0\.051"):
        supported_rate(0.05, np.arange(59).repeat(9))
    with pytest.raises(InputError, match="3,000 objects"):
        trainkit.train(stamp_set, trainkit.Training(false_positive_rate=0.001))


def test_calibration_mends_a_cut_and_is_stored(cli, stamp_model, survey, tmp_path):
    some, others = survey.take(slice(260)), survey.take(slice(260, None))
    np.savez(tmp_path / "mine.npz", **some.images, label=some.rows["label"])
    arguments = stamp_model, tmp_path / "mine.npz", "--jobs", 1, "-o", tmp_path / "new"
    assert "300 objects" in cli.error(
        "trainkit", "calibrate", *arguments, "--false-positive-rate", 0.01
    )
    summary = cli.json("trainkit", "calibrate", *arguments, "--false-positive-rate", 0.05)
    old, new = (trainkit.apply(m, others, workers=ONE) for m in (stamp_model, tmp_path / "new"))
    low, high = summary["on_sky"]["false_positive_rate_interval"]
    # The cut was set on 200 bogus stamps, and is tried on 300 others.
    spread = np.sqrt(0.05 * 0.95 * (1 / 200 + 1 / 300))
    assert np.mean(new.status == "real") == pytest.approx(0.05, abs=4.5 * spread)
    assert low < 0.05 < high < np.mean(old.status == "real")
    assert np.ptp(old.score - new.score) < 1e-6
    assert summary["on_sky"]["recall"] < summary["before"]["recall"]
    assert "5.0% (" in new.attrs["notes"][0]
    assert "an unknown share of bogus" in old.attrs["notes"][0]


def test_stamps_that_would_flatter_the_model_are_left_out(stamp_model, simulated, survey):
    model = trainkit.load_model(stamp_model)
    cut, seen = model.classifiers["real_bogus"].cut_, as_real(simulated.take(slice(300, 400)))
    nameless = Stamps(seen.images, seen.rows | {"object_id": np.full(100, "")})
    found = trainkit.calibrate(model, [survey, nameless, simulated.take(slice(7))], workers=ONE)
    assert found.skipped == {"of an object in the training set": 100, "simulated or injected": 7}
    assert (found.on_sky.bogus, found.on_sky.real) == (500, 60)
    assert model.classifiers["real_bogus"].cut_ == cut
    with pytest.raises(InputError, match="training set: 100"):
        trainkit.calibrate(model, seen, workers=ONE)


def test_only_real_stamps_speak_for_the_sky(stamp_model, stamp_set):
    metrics = json.loads((stamp_model / "metrics.json").read_text())
    assert metrics["measured_on"] == {"bogus": "simulated", "real": "simulated"}
    assert metrics["on_sky"]["recall"] is metrics["on_sky"]["false_positive_rate"] is None
    dataset = trainkit.read_dataset(stamp_set)
    origin = np.where(dataset.rows["label"], "injected", "real")
    dataset = replace(dataset, rows=dataset.rows | {"origin": origin})
    settings = trainkit.Training(model="forest", trees=5, test_share=0.25)
    trained = trainkit.train(dataset, settings, seed=1, workers=ONE)
    assert "cut is rough" in trained.warnings[0]
    on_sky = trained.metrics()["on_sky"]
    assert on_sky["false_positive_rate"] == trained.main.held_out.false_positive_rate
    assert on_sky["recall"] is None


def test_the_imaging_is_recovered_from_stamps(cli, tmp_path):
    truth = Imaging(seeing=(3.5, 4.5), depth=21, grain=0.5, snr=(20, 300), template_noise=0.5)
    stamps = simulate_stamps(StampCounts(real=150, bogus=0), truth, seed=1, workers=ONE)
    found = fit_imaging(stamps)
    # The seeing's range is widened on purpose. Over 30 seeds its ends are 3.0 +- 0.11 and
    # 5.5 +- 0.18, and the others are 20.81 +- 0.03, 0.62 +- 0.044 and 0.60 +- 0.03.
    assert 2.5 < found.seeing[0] < 3.5 and 4.5 < found.seeing[1] < 6.25
    assert found.depth == pytest.approx(21, abs=0.32)
    assert np.mean(found.grain) == pytest.approx(0.5, abs=0.3)
    assert np.mean(found.template_noise) == pytest.approx(0.5, abs=0.22)
    np.savez(tmp_path / "few.npz", **stamps.take(slice(15)).images)
    options = "--real", 2, "--bogus", 2, "--depth", 19, "-o", tmp_path / "a.h5"
    used = cli.json("simgen", "stamps", "--like", tmp_path / "few.npz", *options)["imaging"]
    assert (used["depth"], used["seeing"][0] > 2.3) == (19, True)
    with pytest.raises(InputError, match="seeing"):
        fit_imaging(stamps.take(slice(2)))
