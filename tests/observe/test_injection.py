import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simgen
import trainkit
from simgen import Detection, Grid, Noise, Stable, Survey
from simgen.core.lightcurves import BLIND, FORCED, LIKELY_NEW, NOT_NEW, POSSIBLY_NEW, LightCurves
from simgen.pipeline.detection import detect


def constant(flux, sources, **options):
    return simgen.stable(Stable(sources=sources, min_flux=flux, max_flux=flux), seed=1, **options)


def test_eta_of_constant_sources_follows_the_chi_squared_law():
    survey = Survey(rms=np.linspace(0.01, 0.04, 10))
    eta = trainkit.features(constant(2, 20_000, survey=survey, noise=Noise.thermal()))["eta"]
    assert stats.kstest(9 * eta, "chi2", (9,)).pvalue > 1e-4


def test_each_kind_of_noise_has_its_stated_size():
    noise = Noise(
        gain_error=0.05,
        fractional_error=0.02,
        fractional_spread=0,
        error_scale=2,
        quoted_fraction=0.01,
    )
    curves = constant(3, 20_000, survey=Survey(rms=0.08, rms_spread=1, fields=100), noise=noise)
    measured, gain = curves.measurements, curves.epochs["true_gain"]
    assert gain.std() == pytest.approx(0.05, rel=4 / np.sqrt(2 * len(gain)))
    assert np.std(measured["flux"] - 3 * gain[measured["epoch"]]) == pytest.approx(0.1, rel=0.01)
    np.testing.assert_allclose(measured["flux_err"], np.hypot(0.16, 0.01 * measured["flux"]))
    assert np.all(
        curves.epochs["field"][measured["epoch"]] == curves.sources["field"][curves.owner]
    )


def test_local_rms_is_log_uniform_over_the_spread():
    errors = constant(5, 5000, survey=Survey(rms_spread=4), noise=Noise.thermal()).measurements[
        "flux_err"
    ]
    assert stats.kstest(np.log2(errors[::10] / 0.02), "uniform", (-1, 2)).pvalue > 1e-4


def test_bands_follow_the_spectral_index_and_take_quantities():
    survey = Survey(bands=[200, 100] * u.MHz, spectral_index=-1, rms=1 * u.mJy, exposure=1 * u.min)
    assert (survey.rms, survey.exposure) == (0.001, 60)
    rows = trainkit.features(constant(1, 200, survey=survey, noise=Noise.thermal()))
    assert rows.groupby("band")["mean_flux"].mean().to_dict() == pytest.approx(
        {"100": 2, "200": 1}, rel=1e-3
    )
    assert set(rows.groupby("source_id")["group"].nunique()) == {1}
    with pytest.raises(simgen.InputError, match="`rms` must be in units of 'Jy'"):
        Survey(rms=1 * u.m)


def test_overlapping_pointings_give_several_measurements_in_an_epoch():
    curves = constant(1, 3, survey=Survey(times=(58000, 58000, 58001)))
    assert curves.curve(0)["mjd"].tolist() == [58000, 58000, 58001]


def observed(flux, rms_min=1.0, rms_max=2.0, **detection):
    """One source with these fluxes, which is seen wherever it is above 10."""
    flux = np.array(flux, float)
    ones = np.ones(len(flux))
    possible = LightCurves(
        sources={"source_id": np.array([0])},
        epochs={
            "mjd": np.arange(len(flux)) * 1.0,
            "rms_min": ones * rms_min,
            "rms_max": ones * rms_max,
        },
        measurements={
            "epoch": np.arange(len(flux), dtype=np.int32),
            "flux": flux,
            "flux_err": ones,
        },
        offsets=np.array([0, len(flux)]),
    )
    return detect(possible, flux > 10, Detection(**detection))


def test_forced_fit_policies():
    flux = [0, 0, 20, 0, 0, 0, 20, 0]
    trap = observed(flux, max_forced=2).measurements
    assert trap["epoch"].tolist() == [2, 3, 4, 6, 7]
    assert trap["kind"].tolist() == [BLIND, FORCED, FORCED, BLIND, FORCED]
    assert observed(flux, policy="vast").measurements["epoch"].tolist() == list(range(8))
    assert observed([0, 0], policy="vast").counts.tolist() == [0]


def test_the_policy_decides_the_eta_of_a_turn_on():
    truth = simgen.grid(Grid(types="turn_on", peaks=0.6))
    eta = {}
    for policy in ("trap", "trap1", "vast"):
        options = {"survey": Survey(rms_spread=1), "noise": Noise.thermal(), "seed": 1}
        curves = simgen.inject(truth, 2000, detection=Detection(policy=policy), **options)
        eta[policy] = trainkit.features(curves)["eta"].mean()
    # Five points at 0 and five at 30 sigma lie 15 sigma from their mean.
    assert eta == pytest.approx({"trap": 1, "trap1": 1, "vast": 1 + 10 * 15**2 / 9}, rel=0.05)


@pytest.mark.parametrize(
    ("flux", "margin", "verdict"),
    [(17, 0, LIKELY_NEW), (16, 0, POSSIBLY_NEW), (17, 3, POSSIBLY_NEW), (11, 3, NOT_NEW)],
)
def test_the_new_source_rule(flux, margin, verdict):
    # The best earlier image is the second: the lowest rms_min, then the lowest rms_max.
    rms_min, rms_max = np.array([1, 1, 1.5, 0.1]), np.array([3, 2, 1.6, 0.1])
    sources = observed([0, 0, 0, flux], rms_min, rms_max, margin=margin).sources
    assert sources["new_source"][0] == verdict
    assert (sources["sigma_best"][0], sources["sigma_worst"][0]) == (flux, flux / 2)


def test_a_source_in_the_first_image_is_not_new():
    assert observed([50, 50]).sources["new_source"][0] == NOT_NEW


def test_undetected_sources_stay():
    curves = simgen.inject(simgen.grid(Grid(peaks=0.01)), 5, seed=1)
    assert (len(curves), curves.offsets[-1]) == (40, 0)
    assert set(curves.sources["peak"]) == {0.01}


def test_the_stable_default_resembles_the_lofar_rows():
    rows = trainkit.features(simgen.stable(seed=1))
    assert 0.05 < np.mean(rows["new_source"] != NOT_NEW) < 0.12  # 1,809 of 26,585.
    rows = rows[rows["new_source"] == NOT_NEW]
    for low, high, eta, v in [(0.2, 0.4, 0.27, 0.09), (6, 13, 4.5, 0.016)]:
        medians = rows[rows["max_flux"].between(low, high)][["eta", "v"]].median()
        assert medians.tolist() == pytest.approx([eta, v], rel=0.3)


@pytest.mark.parametrize("noise", [Noise.thermal(), Noise()], ids=["thermal", "default"])
def test_the_published_ladder_gives_the_published_rows(data, noise):
    truth = simgen.grid(Grid(peaks=50 / 2.0 ** np.arange(10)))
    ours = trainkit.features(simgen.inject(truth, 25, noise=noise, seed=1)).query("points > 1")
    ours = (
        ours[ours["new_source"] == NOT_NEW]
        .groupby(["family", "truth_id"])[["v", "flux_ratio"]]
        .median()
    )
    files = sorted((data / "lofar-rsm").glob("sim_*.csv"))
    assert len(files) == 8
    for file in files:
        family = (
            file.name.removeprefix("sim_").removeprefix("single_").removesuffix("_trans_data.csv")
        )
        theirs = pd.read_csv(file).query("flux > 5 and ttype == 2")[["V", "fluxrat"]].to_numpy()
        mismatch = np.abs(theirs[:, None] / ours.loc[family].to_numpy() - 1).max(axis=2).min(axis=1)
        assert np.median(mismatch) < 0.025, family
