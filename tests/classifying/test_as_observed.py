"""Simulations take on a catalogue's rounding, errors, outliers and depth."""

import numpy as np
import pandas as pd
import pytest

import simgen
import trainkit
from simgen import Component, Variability
from simgen.core.photometry import magnitude_of


@pytest.fixture(scope="module")
def rounded(sky):
    rows, _ = sky.stars(["steady"] * 400, points=60, error=0.06)
    rows["mag_err"] *= np.random.default_rng(1).uniform(0.8, 1.5, len(rows))
    return simgen.read_catalogue(rows.round({"mag": 2, "mag_err": 2}).astype({"mag": "f4"}))


@pytest.mark.parametrize("rounding", [True, False])
def test_the_check_sees_injections_that_are_not_rounded(rounded, rounding, tmp_path):
    injected = simgen.inject_into(rounded, Variability(rounding=rounding), seed=1)
    checks = trainkit.write_build(tmp_path / "set.h5", rounded, injected).checks
    # Between 200 and 200 alike, an AUC has a spread of 0.03.
    assert checks["marks_auc"] < 0.62 if rounding else checks["marks_auc"] > 0.95
    assert any("marks of injection" in text for text in checks["warnings"]) != rounding


def test_rounded_injections_are_not_told_to_be_rounded(sky, tmp_path):
    rows, _ = sky.stars(["steady"] * 300, points=200, error=0.02)
    rows["mag"] = rows["mag"].round(3)
    rows["mag_err"] = (0.1 + 0.05 * (rows["mag"] - rows["mag"].min())).round(3)
    hosts = simgen.read_catalogue(rows)
    written = trainkit.write_build(tmp_path / "set.h5", hosts, simgen.inject_into(hosts, seed=1))
    assert "errors probably follow its fluxes" in written.checks["warnings"][-1]


def test_rounding_keeps_a_signal_of_less_than_half_a_step(rounded):
    amplitude = 10 ** (0.4 * 0.003) - 1
    wave = Component(
        family="periodic", parameters={"amplitude": amplitude, "period": 7.3, "phase": 0}
    )
    injected = simgen.inject_into(rounded, Variability(mix=[wave]), realisations=10, seed=1)
    hosts = rounded.select(injected.sources["host"])
    mag, before = (magnitude_of(curves.measurements["flux"]) for curves in (injected, hosts))
    np.testing.assert_allclose(mag, mag.round(2), atol=2e-6)
    time = injected.epochs["mjd"][injected.measurements["epoch"]]
    sine = np.sin(2 * np.pi * (time - time[injected.offsets[:-1]][injected.owner]) / 7.3)
    # The rounding's own noise of 0.003 mag, over 240,000 points, leaves an error of 0.6%.
    assert 2 * np.polyfit(sine, before - mag, 1)[0] == pytest.approx(0.003, rel=0.03)


def test_without_hosts_the_errors_noise_and_outliers_are_the_catalogues():
    rng, time = np.random.default_rng(1), 59000 + np.arange(300.0)
    true = np.geomspace(30, 3000, 100)[:, None] * np.exp(np.sin(time / 200 + rng.random((100, 1))))
    error = np.sqrt(1 + true / 20 + (0.01 * true) ** 2)
    flux = true + error * (0.5 * rng.normal(size=true.shape) + 15 * (rng.random(true.shape) < 0.01))
    rows = {"source_id": np.repeat(np.arange(100), 300), "mjd": np.tile(time, 100)}
    catalogue = pd.DataFrame(rows | {"flux_mJy": flux.ravel(), "flux_err_mJy": error.ravel()})
    constant = Component(family="constant", parameters={"amplitude": 0})
    made = simgen.inject_into(catalogue, Variability(mix=[constant], hosts=False), 5, seed=1)
    flux, error = (1e3 * made.measurements[name] for name in ("flux", "flux_err"))
    assert np.quantile(np.abs(error / np.sqrt(1 + flux / 20 + (0.01 * flux) ** 2) - 1), 0.95) < 0.03
    z = (flux - 1e3 * made.sources["peak"][made.owner]) / error
    assert 1.48 * np.median(np.abs(z)) == pytest.approx(0.5, rel=0.1)
    assert np.mean(z > 5) == pytest.approx(0.01, rel=0.25)
    assert np.mean(z < -5) < 0.001


def test_a_long_event_outlasts_the_short_ones_whose_times_it_borrows():
    rng, age = np.random.default_rng(1), np.arange(-15.0, 16, 2)
    rows = [
        pd.DataFrame({"source_id": n, "mjd": 59000 + 9 * n + age, "mag": 18 + (age / 10) ** 2})
        for n in range(80)
    ]
    catalogue = pd.concat(rows).assign(
        mag=lambda rows: rows["mag"] + rng.normal(0, 0.01, len(rows))
    )
    catalogue["mag_err"] = 0.02 * 10 ** (0.4 * (catalogue["mag"] - 18))
    slow = Component(family="gaussian", parameters={"duration": 80, "amplitude": 1})
    made = simgen.inject_into(catalogue, Variability(mix=[slow], hosts=False), seed=1)
    assert (made.sources["quiescent"] == 0).all()
    assert magnitude_of(made.measurements["flux"]).max() < 20.3
    # It stays above 20.25 mag for 80 sqrt(log2(7.9)) = 138 days, unless the season ends.
    spans = [np.ptp(made.curve(n)["mjd"]) for n in range(len(made))]
    assert np.quantile(spans, 0.75) == pytest.approx(138, abs=10)


def test_a_brief_transient_has_an_infinite_fractional_rms(rounded):
    # Its median is far out in the Gaussian's tail, where a division would overflow.
    brief = Component(family="gaussian", parameters={"duration": {"uniform": [5, 15]}})
    made = simgen.inject_into(rounded, Variability(mix=[brief], transient_fraction=1), 5, seed=1)
    assert np.isinf(made.sources["true_rms"]).all()


def test_injections_that_came_as_a_table_are_not_taken_for_unrounded(rounded, tmp_path):
    simgen.write_curves(simgen.inject_into(rounded, seed=1), tmp_path / "injected.csv")
    checks = trainkit.write_build(tmp_path / "set.h5", rounded, tmp_path / "injected.csv").checks
    assert checks["marks_auc"] < 0.62
