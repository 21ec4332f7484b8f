import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import simgen
from simgen import Detection, Survey
from simgen.sources.processes import sine
from simgen.sources.survey import epoch_table

VISITS = pd.DataFrame(
    {
        "observationStartMJD": [61000.1, 61001.1, 61002.1, 61003.1],
        "fieldRA": [359.5, 0.5, 40, 0],
        "fieldDec": -30.0,
        "filter": ["r_57", "g_6", "r_57", "r_57"],
        "fiveSigmaDepth": [24.2, 24.6, 24, 23.9],
        "visitExposureTime": 30,
    }
)


@pytest.mark.parametrize("mag", [17, 21, 24.5])
def test_signal_to_noise_follows_the_five_sigma_formula(mag):
    survey = Survey(
        epochs=4000, filters="r,y", depth=[24.5, 22], gamma=[0.039, 0.038], spectral_index=0
    )
    truth = simgen.read_truth({"family": ["constant"], "peak_mag": [mag], "quiescent_mag": [mag]})
    curves = simgen.inject(
        truth, survey=survey, detection=Detection(threshold=0, policy="vast"), seed=1
    )
    rows, flux = curves.to_pandas().groupby("band"), 10 ** (0.4 * (8.9 - mag))
    x, gamma = 10 ** (0.4 * (mag - np.array([24.5, 22]))), np.array([0.039, 0.038])
    error = flux * np.sqrt((0.04 - gamma) * x + gamma * x**2)
    np.testing.assert_allclose(rows["flux_err"].mean(), error, rtol=1e-9)
    np.testing.assert_allclose(rows["flux"].std(), error, rtol=4 / np.sqrt(2 * 4000))


def test_a_visit_table_gives_the_visits_of_one_place(tmp_path):
    with closing(sqlite3.connect(tmp_path / "baseline.db")) as database:
        VISITS.to_sql("observations", database, index=False)
    for log in (VISITS, tmp_path / "baseline.db"):
        with pytest.raises(simgen.InputError, match="`position`"):
            epoch_table(Survey(epoch_table=log))
        survey = Survey(epoch_table=log, position=[0, -30])
        for name in ("t.h5", "t.csv"):
            simgen.write_truth(simgen.grid(survey=survey), tmp_path / name, overwrite=True)
            images = epoch_table(simgen.read_truth(tmp_path / name).survey)
            assert images["band"].tolist() == ["r", "r", "g"]
            assert images["depth"].tolist() == [24.2, 23.9, 24.6]


def test_filters_choose_from_a_log_and_give_it_depths():
    log = {"expMidptMJD": [61000.1, 61001.1, 61002.1], "band": ["g", "r", "i"], "expTime": [30] * 3}
    images = epoch_table(Survey(epoch_table=log, filters="r,g", depth=[24, 25]))
    assert (images["band"].tolist(), images["depth"].tolist()) == (["r", "g"], [24, 25])


def test_the_logs_of_ztf_and_askap():
    log = {
        "obsjd": [2459000.7, 2459001.7, 2459002.7],
        "fid": [1, 2, 2],
        "maglimit": [20.5, 20.1, 17],
    }
    images = epoch_table(
        Survey(epoch_table=log | {"infobits": [0, 0, 33554432], "field": [600] * 3})
    )
    assert (images["band"].tolist(), images["depth"].tolist()) == (["zr", "zg"], [20.1, 20.5])
    log = {
        "FIELD_NAME": ["A", "A", "B"],
        "SBID": [1, 2, 3],
        "SCAN_START": [58700 * 86400.0, 58710 * 86400.0, -1],
    }
    log |= {"SCAN_TINT": [720, 740, -1], "MED_RMS_uJy": [250, 300, -1], "MAX_RMS_uJy": [5e4] * 3}
    images = epoch_table(Survey(epoch_table=log, bands=888e6))
    np.testing.assert_allclose([images["mjd"], images["rms"]], [[58700, 58710], [250e-6, 300e-6]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filters": "g"}, "both"),
        ({"filters": "q", "depth": 20}, "NAME=WAVELENGTH"),
        ({"filters": "g,r,i", "depth": [20, 21]}, "3 filters"),
        ({"filters": "g", "depth": 20, "rms": 1}, "no effect"),
        ({"filters": "g", "depth": 20, "visits": 11}, "10 epochs"),
    ],
)
def test_a_survey_that_is_not_whole_is_refused(settings, message):
    with pytest.raises(simgen.InputError, match=message):
        epoch_table(Survey(**settings))


def test_a_named_survey_is_changed_by_options(tmp_path, cli):
    options = ["--survey", "rubin", "--depth", 22, "--depth-scatter", 0, "--sources", 3]
    cli("simgen", "stable", *options, "-o", tmp_path / "s.h5")
    curves = simgen.read_curves(tmp_path / "s.h5")
    bands, visits = np.unique(curves.epochs["band"], return_counts=True)
    assert dict(zip(bands, visits, strict=True)) == {
        "u": 56,
        "g": 80,
        "r": 184,
        "i": 184,
        "z": 160,
        "y": 160,
    }
    assert set(curves.epochs["depth"]) == {22}
    assert (curves.policy, curves.meta["recipe"]["noise"]["error_scale"]) == ("vast", 1)


def test_the_quick_sine_is_numpys():
    turns = np.random.default_rng(1).uniform(-3, 3, (40, 50)).T
    np.testing.assert_allclose(sine(turns), np.sin(2 * np.pi * turns), rtol=0, atol=4e-15)
    assert sine(np.array(1e9 + 0.25)) == pytest.approx(1, abs=1e-15)
