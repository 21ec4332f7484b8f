"""The features that tell classes apart, against what was put in."""

import numpy as np
import pandas as pd
import pytest
from astropy.timeseries import LombScargle

import simgen
import trainkit
from trainkit.variability.periodogram import highest_peaks
from trainkit.variability.selection import SHAPE


def shape(rows):
    return trainkit.features(rows, ["shape"]).drop_duplicates("source_id")


@pytest.mark.parametrize("cycles", [40, 3000, 60_000])  # One piece of the transform, and many.
def test_the_highest_peak_is_astropys(cycles):
    rng = np.random.default_rng(cycles)
    time = np.r_[0, np.sort(rng.uniform(0, 1000, 198)), 1000]
    for frequency in rng.uniform(0.05, 0.99, 5) * cycles / 1000:
        flux = np.sin(2 * np.pi * frequency * time) + rng.normal(0, 0.5, 200)
        given = time, flux, np.ones(200), np.array([0, 200]), np.array([float(cycles)])
        grid = frequency + np.linspace(-1e-3, 1e-3, 201)
        expected = grid[LombScargle(time, flux).power(grid).argmax()]
        assert highest_peaks(*given, 3)[0, 0] == pytest.approx(expected, abs=1e-4)


def test_bands_that_are_too_sparse_alone_give_a_period_together(sky):
    rng, rows, periods = np.random.default_rng(1), [], []
    for number in range(20):
        time, period = sky.nights(rng, 60), rng.uniform(0.52, 0.7)
        band = rng.permutation(np.arange(60) % 5)
        mag = 17 + band + sky.change("rr_lyrae_ab", time, period, rng) * (1.3 - 0.15 * band)
        star = {"mjd": time, "mag": mag + rng.normal(0, 0.02, 60), "mag_err": 0.02}
        rows.append(pd.DataFrame(star | {"source_id": number, "band": np.array([*"ugriz"])[band]}))
        periods.append(period)
    found = shape(pd.concat(rows))
    assert np.sum(np.abs(found["fitted_period"] / periods - 1) < 1e-3) >= 17
    assert found["amplitude_index"].median() > 0.3
    assert 1 / 6 < found["cycle_rise"].median() < 1 / 3  # Smoothing lengthens it.


@pytest.mark.parametrize("depths", [(0.5, 0.5), (0.6, 0.4), (0.6, 0.1), (1.5, 0)])
def test_a_binary_gets_its_orbital_period(sky, depths):
    time = sky.nights(np.random.default_rng(2), 400)
    dips = [np.exp(-0.5 * ((time / 2.345 % 1 - at) / 0.03) ** 2) for at in (0.25, 0.75)]
    mag = 15 + np.dot(depths, dips) + np.random.default_rng(3).normal(0, 0.01, 400)
    found = shape(pd.DataFrame({"source_id": 1, "mjd": time, "mag": mag, "mag_err": 0.01}))
    assert found["fitted_period"].item() == pytest.approx(2.345, rel=1e-3)


def test_an_eccentric_orbit_keeps_its_period(sky):
    time = sky.nights(np.random.default_rng(2), 400)
    dips = [np.exp(-0.5 * ((time / 2.345 % 1 - at) / 0.02) ** 2) for at in (0.25, 0.25 + 1 / 3)]
    mag = 15 + np.dot((0.5, 0.45), dips) + np.random.default_rng(3).normal(0, 0.01, 400)
    found = shape(pd.DataFrame({"source_id": 1, "mjd": time, "mag": mag, "mag_err": 0.01}))
    assert found["orbital_period"].item() == pytest.approx(2.345, rel=1e-3)


def test_a_trend_is_not_taken_for_its_daily_alias():
    time = 59000 + np.arange(0, 60, 2) + np.random.default_rng(1).normal(0, 0.01, 30)
    rows = {"source_id": 1, "mjd": time, "mag": 17 + (time - 59000) / 60, "mag_err": 0.02}
    assert shape(pd.DataFrame(rows))["cycle_period"].item() > 30


def test_an_events_widths_and_colour_are_those_of_its_formula():
    time = np.arange(-600.0, 900, 1.5)
    event = np.exp(np.where(time < 0, -0.5 * (time / 10) ** 2, -0.5 * (time / 30) ** 2))
    bands = [("zg", 472, 2.0), ("zr", 634, 5.0)]
    rows = [
        pd.DataFrame({"mjd": 59000 + time, "band": band, "flux_mJy": host + event * (nm / 550)})
        for band, nm, host in bands
    ]
    found = shape(pd.concat(rows).assign(source_id=1, flux_err_mJy=0.01)).iloc[0]
    half = np.sqrt(2 * np.log(2))
    assert found["rise_50"] + found["fall_50"] == pytest.approx(40 * half, rel=0.08)
    assert found["fall_50"] > 2 * found["rise_50"]
    assert found["event_colour"] == pytest.approx(-1, abs=0.05)
    assert found["event_reddening"] == pytest.approx(0, abs=0.003)


def test_brightness_and_date_are_not_features(sky):
    rows, _ = sky.stars(["rr_lyrae_ab", "eclipsing", "steady"] * 3)
    moved = rows.assign(mag=rows["mag"] + 3.3, mjd=rows["mjd"] + 1234.5)
    pd.testing.assert_frame_equal(
        shape(rows)[[*SHAPE]], shape(moved)[[*SHAPE]], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_curves_of_any_length_give_numbers_or_nan(seed):
    rng = np.random.default_rng(seed)
    source = np.repeat(np.arange(60), np.arange(60) // 2 + 1)
    flux = rng.choice([0, 1, -1], 60)[source] + rng.normal(size=len(source)) * (source % 4 > 0)
    rows = {
        "source_id": source,
        "mjd": 59000 + rng.uniform(0, 1, len(source)) * 10.0 ** (source % 5),
    }
    rows |= {"flux_Jy": flux, "flux_err": 0.1, "band": rng.choice([*"gri"], len(source))}
    found = shape(simgen.read_catalogue(pd.DataFrame(rows)))
    assert found["spread"].notna().tolist() == (np.bincount(source) >= 5).tolist()


def test_the_search_lists_the_same_periods(sky):
    rows, truth = sky.stars(["eclipsing"] * 10 + ["steady"] * 90, points=200)
    found = trainkit.search(rows, trainkit.Search(injections=0), seed=1).to_pandas()
    both = truth.head(10).merge(found, on="source_id")
    assert np.sum(np.abs(both["period_y"] / both["period_x"] - 1) < 0.01) >= 8
