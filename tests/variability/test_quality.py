from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import simgen
from simgen import InputError, Noise, Survey
from simgen.core.lightcurves import LIKELY_NEW, NOT_NEW
from simgen.core.settings import Stable
from simgen.io.curves import write_curves
from trainkit.feature_table import features
from trainkit.quality import assess_epochs, clean_curves
from trainkit.variability.settings import Quality


def survey(sources=600, gain_error=0.05, seed=1, **options):
    settings = {"epochs": 30, "fields": 3, "bands": (1.4e8, 1.6e8)} | options
    noise = Noise(gain_error=gain_error)
    return simgen.stable(Stable(sources=sources), survey=Survey(**settings), noise=noise, seed=seed)


def scaled(curves, factor):
    flux = curves.measurements["flux"] * factor
    return replace(curves, measurements=curves.measurements | {"flux": flux})


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_gains_are_recovered_and_just_the_ruined_epochs_rejected(seed):
    curves, rng = survey(seed=seed), np.random.default_rng(seed)
    epoch = curves.measurements["epoch"]
    ruin = {4: 0.05, 40: 2.0, 77: 0.5, 100: rng.lognormal(0, 0.5, len(epoch))}
    ruin[150] = np.where(curves.owner % 5 < 2, 0.3, 1)
    curves = scaled(curves, np.select([epoch == one for one in ruin], list(ruin.values()), 1))
    found = pd.DataFrame(assess_epochs(curves).epochs).assign(truth=curves.epochs["true_gain"])
    assert found.index[found.rejected].tolist() == list(ruin)
    found = found[~found.rejected]
    # Only ratios of gains within a field and band can be known.
    scale = (found.gain / found.truth).groupby([found.field, found.band]).transform("mean")
    pulls = (found.gain - found.truth * scale) / found.gain_err
    assert 0.7 < pulls.std() < 1.2
    assert pulls.abs().max() < 4
    assert found.gain_err.median() < 0.01


def test_cleaning_leaves_what_a_survey_without_gain_errors_has():
    curves = survey()
    raw, cleaned = features(curves), features(clean_curves(curves, assess_epochs(curves)))
    ideal = features(survey(gain_error=0))
    raw, cleaned, ideal = (rows.v[rows.mean_flux > 2].median() for rows in (raw, cleaned, ideal))
    assert raw > 2 * ideal
    assert cleaned == pytest.approx(ideal, rel=0.1)


@pytest.mark.parametrize("amplitude", [0.1, 0.5])
def test_the_brightest_source_of_a_sparse_field_keeps_its_variability(amplitude):
    curves = survey(40, 0.03, fields=1, bands=1.4e8, epochs=100)
    brightest = features(curves).mean_flux.idxmax()
    wave = amplitude * np.sin(np.arange(100))
    own = np.where(curves.owner == brightest, 10 + 10 * wave[curves.measurements["epoch"]], 1)
    curves = scaled(curves, own)
    assessed = assess_epochs(curves)
    assert assessed.corrected.all() and assessed.epochs["references"].max() < 25
    flux = clean_curves(curves, assessed).curve(brightest)["flux"]
    assert np.polyfit(wave, flux / flux.mean(), 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("sources", [1, 12])
def test_a_field_with_too_few_bright_sources_is_left_and_says_so(sources):
    curves = survey(sources, fields=1, bands=1.4e8)
    assessed = assess_epochs(curves)
    assert "30 of 30 epochs are left as they are" in assessed.notes[0]
    for name, column in clean_curves(curves, assessed).measurements.items():
        np.testing.assert_array_equal(column, curves.measurements[name])


def test_the_papers_cuts_on_noise_and_beam():
    curves, rng = survey(30, fields=1, bands=1.4e8, epochs=2000), np.random.default_rng(1)
    sigma = np.r_[np.full(100, 20), rng.permutation(special.ndtri(np.arange(1, 1901) / 1901))]
    beams = {"beam_major": np.where(np.arange(2000) == 999, 1.5, 1.1), "beam_minor": np.ones(2000)}
    curves = replace(curves, epochs=curves.epochs | beams | {"rms": 10 ** (0.07 * sigma - 2)})
    assert not assess_epochs(curves).epochs["rejected"].any()
    found = assess_epochs(curves, Quality(image_sigma=2, max_ellipticity=1.42)).epochs
    np.testing.assert_allclose(found["rms_sigma"][100:], sigma[100:], atol=0.1)
    clear = np.abs(np.abs(sigma) - 2) > 0.1
    np.testing.assert_array_equal((found["reason"] == "rms")[clear], (np.abs(sigma) > 2)[clear])
    assert np.flatnonzero(found["reason"] == "beam").tolist() == [999]


def test_one_assessment_cleans_other_curves_and_their_new_sources():
    real = survey(200, fields=1, bands=156e6, epochs=10)
    assessed = assess_epochs(scaled(real, np.where(real.measurements["epoch"] == 5, 0.1, 1)))
    injected = simgen.inject(simgen.grid(), seed=1)
    cleaned = clean_curves(injected, assessed)
    assert 5 not in cleaned.measurements["epoch"]
    # These were seen only in the epoch that is gone.
    flares = (injected.sources["family"] == "flare") & (injected.sources["quiescent"] == 0)
    assert LIKELY_NEW in injected.sources["new_source"][flares]
    assert (cleaned.sources["new_source"][flares] == NOT_NEW).all()
    with pytest.raises(InputError, match="other epochs"):
        clean_curves(survey(), assessed)


def test_the_command_is_raw_unless_asked(cli, tmp_path):
    curves = survey(200, fields=2, bands=1.4e8)
    curves = scaled(curves, np.where(curves.measurements["epoch"] == 3, 0.1, 1))
    curves.epochs["field"] = np.repeat(["<b>$x^", "z"], 30)
    curves.sources["field"] = np.where(curves.sources["field"] == "F1", "<b>$x^", "z")
    write_curves(curves, tmp_path / "a.h5")
    command = ("trainkit", "features", tmp_path / "a.h5", "-o", tmp_path / "f.csv", "--overwrite")
    summary = cli.json(*command, "--report", tmp_path / "q.html", "--running", tmp_path / "r.csv")
    assert (summary["quality"]["applied"], summary["quality"]["rejected"]) == (False, 1)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "f.csv").eta, features(curves).eta)
    assert len(pd.read_csv(tmp_path / "r.csv")) == curves.offsets[-1]
    page = (tmp_path / "q.html").read_text()
    assert "<td>&lt;b&gt;$x^</td>" in page and "56327.000" in page
    cli(*command, "--clean")
    assert pd.read_csv(tmp_path / "f.csv").eta.max() < features(curves).eta.max() / 10
    assert "--clean" in cli.error(*command, "--max-gain", 2)


def test_a_bad_image_is_found_where_each_source_has_its_own_times():
    rows = survey(200, epochs=10, fields=1, bands=(1.4e8,)).to_pandas().dropna(subset="flux")
    bad = rows.mjd == np.unique(rows.mjd)[4]
    rows["flux"] *= np.where(bad, 0.3, 1)
    rows["mjd"] += np.random.default_rng(1).uniform(0, 1e-3, len(rows))
    curves = simgen.read_catalogue(rows)
    kept = clean_curves(curves, assess_epochs(curves)).to_pandas().dropna(subset="flux")
    assert sorted(kept.mjd) == pytest.approx(sorted(rows.mjd[~bad]), abs=1e-6)


@pytest.mark.parametrize(("factor", "spread", "bad"), [(2, 0.1, 1), (2, 0.15, 1), (4, 0.6, 0)])
def test_a_ragged_flux_scale_is_bad_but_flares_in_step_are_kept(factor, spread, bad):
    curves = survey(500, 0.01, fields=1, bands=1.4e8)
    epoch = curves.measurements["epoch"]
    factors = factor * np.random.default_rng(1).lognormal(0, spread, len(epoch))
    found = assess_epochs(scaled(curves, np.where(epoch == 10, factors, 1))).epochs
    assert np.flatnonzero(found["rejected"]).tolist() == [10] * bad
    assert found["shared"][10] != bad
