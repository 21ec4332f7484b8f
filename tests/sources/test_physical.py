import pickle

import numpy as np
import pytest
from astropy import units as u
from astropy.modeling.models import BlackBody
from scipy import signal, stats
from scipy.optimize import brentq

import simgen
from simgen.sources import physical
from simgen.sources.families import exposure_mean
from simgen.sources.registry import parameters_of
from simgen.sources.survey import epoch_table
from simgen.sources.truth import true_flux

PHASES = np.random.default_rng(1).random((20_000, 1))


def noiseless(truth, survey, rows=slice(None)):
    return true_flux(truth.rows(rows), epoch_table(survey), survey, truth.families)


def test_the_walk_has_its_structure_function():
    lags = np.array([0, 0.1, 1, 10, 50, 200, 2000])
    flux = physical.random_walk(123.4 + lags, 2e14, 1e14, 50.0, 0.2, 0.5, PHASES)
    mag = -2.5 * np.log10(flux)
    expected = 2 * (0.2 * 2**0.5) ** 2 * -np.expm1(-lags[1:] / 50)
    found = ((mag[:, 1:] - mag[:, :1]) ** 2).mean(axis=0)
    np.testing.assert_allclose(found, expected, rtol=4 * np.sqrt(2 / len(PHASES)))
    assert stats.kstest(mag[:, 0], "norm", (0, 0.2 * 2**0.5)).pvalue > 1e-4


def test_flares_found_in_the_curve_have_their_rate_and_energy_slope():
    time = np.arange(0, 3000, 0.002)
    h = physical.flare_star(time, 1.0, 1.0, 0.03, 1.0, -1.8, 100.0, 0.0, 0.3)
    start = signal.find_peaks(h)[0][:-1]
    # Each flare's energy is its height times its decay time, both read from the curve.
    start = start[h[start - 1] < 1e-3 * h[start]]
    decay = 0.002 / np.log(h[start] / h[start + 1])
    energy = h[start] * np.exp(0.001 / decay) * decay / 0.03
    mean_log = np.log(energy[energy > 0] / 0.01).mean()
    index = brentq(lambda k: np.log(100) / (1 - 100.0**-k) - 1 / k - mean_log, -3, -0.1)
    assert index - 1 == pytest.approx(-1.8, abs=0.05)
    assert len(signal.find_peaks(h)[0]) == pytest.approx(3000, abs=4 * np.sqrt(3000))


def test_the_synchrotron_spectrum_has_its_slopes_and_peak():
    frequency = np.geomspace(1e7, 1e12, 5001)
    flux = physical.synchrotron(np.array(30.0), frequency, 3e9, 0, 30, 2.5, 1, 2.6)
    slope = np.diff(np.log(flux)) / np.diff(np.log(frequency))
    np.testing.assert_allclose(slope[[0, -1]], [2.5, -0.8], atol=1e-3)
    # The spectrum peaks where the optical depth solves exp(d) = 1 + (p + 4) d / 5.
    in_frequency, in_time = (
        brentq(lambda d, k=k: np.expm1(d) - k * d, 0.1, 9) for k in (1.32, 1.4)
    )
    peak = 3e9 * (in_time / in_frequency) ** (2 / 6.6)
    assert frequency[flux.argmax()] == pytest.approx(peak, rel=0.003)
    age = np.geomspace(0.03, 3e4, 6001)
    curve = physical.synchrotron(age, 3e9, 3e9, 0, 30)
    assert (age[curve.argmax()], curve.max()) == pytest.approx((30, 1))
    np.testing.assert_allclose(
        (np.diff(np.log(curve)) / np.diff(np.log(age)))[[0, -1]], [2.5, -1], atol=1e-3
    )


def test_a_supernova_is_a_cooling_black_body():
    age, (blue, red) = np.array([5.0, 18, 60]), (6.2e14, 4.8e14)
    body = BlackBody((5000 + 10_000 * np.exp(-age / 25)) * u.K)
    flux = physical.supernova(age, np.array([[blue], [red]]), red, t0=0)
    np.testing.assert_allclose(flux[0] / flux[1], body(blue * u.Hz) / body(red * u.Hz), rtol=1e-5)
    np.testing.assert_allclose(flux[1, 1:], [1, 1 / np.cosh(42 / 20)])


def test_scintillation_has_its_statistics():
    lags = np.array([0, 5.0, 10])
    slow = physical.refractive(77 + lags, 1e9, 1e9, 10.0, 0.3, PHASES)
    assert (slow.mean(), slow.std()) == pytest.approx((1, 0.3), rel=0.02)
    np.testing.assert_allclose(
        np.corrcoef(np.log(slow).T)[0], np.exp(-((lags / 10) ** 2)), atol=4 / np.sqrt(len(PHASES))
    )
    lower = physical.refractive(77 + lags, 6e8, 1e9, 10.0, 0.3, PHASES)
    assert lower.std() == pytest.approx(0.3 * 0.6 ** (17 / 30), rel=0.02)
    for scintles in (1, 6):
        fast = physical.diffractive(lags[:1], 1e9, 1e9, 0.01, scintles, PHASES)[:, 0]
        assert stats.kstest(fast, stats.gamma(scintles, scale=1 / scintles).cdf).statistic < 0.02


def test_an_exposure_averages_eclipses_and_scintles():
    binary = {"period": 0.1, "eclipse_depth": 0.6, "secondary_ratio": 0.5, "eclipse_width": 0.2}
    np.testing.assert_allclose(
        physical.eclipsing(np.array([0, 0.025, 0.05]), **binary), [0.4, 1, 0.7]
    )
    mean = exposure_mean(physical.eclipsing, np.array([0.013]), 0.1, binary)
    assert mean == pytest.approx(1 - 0.9 * 0.2 / 2, rel=1e-3)
    given = {"frequency": 1e9, "reference": 1e9, "duration": 0.01, "phase": PHASES[:1000]}
    # Over T, the variance falls to about sqrt(pi) duration / T.
    assert exposure_mean(physical.diffractive, np.zeros(1), 1.0, given).var() == pytest.approx(
        0.016, rel=0.1 + 4 * np.sqrt(2 / 1000)
    )


@pytest.mark.parametrize("name", physical.PHYSICAL)
def test_a_curve_is_the_same_whatever_samples_it(name):
    dense = simgen.Survey(epochs=40, cadence=2, bands=[1e9, 1.4e9], exposure=3600)
    truth = pickle.loads(
        pickle.dumps(simgen.population(simgen.Population(types=name, sources=6), dense, seed=1))
    )
    flux = noiseless(truth, dense)
    assert np.isfinite(flux).all() and flux.min() >= 0 and np.ptp(flux, axis=1).max() > 0
    sparse = dense.changed(epochs=10, cadence=8, bands=1e9)
    np.testing.assert_allclose(noiseless(truth, sparse, slice(2, 3))[0], flux[2, :40:4], rtol=1e-12)
    assert name not in simgen.grid().columns["family"]


def test_a_users_family_may_take_the_frequency_or_have_a_parameter_of_that_name():
    def steep(t, frequency, reference, index=-2.0):
        return (frequency / reference) ** index + 0 * t

    def wobble(t, frequency=0.25):
        return np.sin(np.pi * frequency * t) ** 2

    survey = simgen.Survey(epochs=3, bands=[1e9, 2e9], spectral_index=1, exposure=1)
    truth = simgen.grid(simgen.Grid(types="steep", peaks=3, quiescent=1), survey, families=[steep])
    np.testing.assert_allclose(noiseless(truth, survey)[0], [3] * 3 + [2 + 2 / 4] * 3)
    assert parameters_of(wobble) == {"frequency": 0.25}


def test_a_users_family_with_a_built_in_name_is_among_all():
    def supernova(t, t0=3.0):
        return 1.0 * (t > t0)

    assert "supernova" in simgen.grid(families=[supernova]).columns["family"]


def test_a_table_gives_the_family_that_it_was_computed_from(tmp_path, cli):
    age, frequency = (
        a.ravel() for a in np.meshgrid(np.arange(0, 200, 0.5), np.geomspace(5e8, 5e9, 30))
    )
    rows = {
        "time": age,
        "frequency": frequency,
        "flux": 7 * physical.synchrotron(age, frequency, 1e9, 0),
    }
    simgen.write_table(rows, tmp_path / "jet.csv")
    (tmp_path / "sky.toml").write_text('[[mix]]\nfamily = "jet"\ntable = "jet.csv"\n')
    survey = simgen.Survey(epochs=20, cadence=9, bands=[1e9, 3e9])
    tabled = simgen.population(
        simgen.Population(sources=5, mix=tmp_path / "sky.toml"), survey, seed=1
    )
    simgen.write_truth(tabled, tmp_path / "truth.h5")
    direct = simgen.population(simgen.Population(sources=5, types="synchrotron"), survey, seed=1)
    found, expected = (
        noiseless(t, survey) for t in (simgen.read_truth(tmp_path / "truth.h5"), direct)
    )
    np.testing.assert_allclose(found, expected, atol=0.01 * expected.max())
    with pytest.raises(simgen.InputError, match="extend its table"):
        noiseless(tabled, survey.changed(bands=[1e9, 9e9]))
    cli("simgen", "grid", "--plugin", tmp_path / "jet.csv", "--types", "jet")
