import numpy as np
import pytest
from scipy.integrate import quad

import simgen
from simgen.sources import families
from simgen.sources.registry import parameters_of
from simgen.sources.survey import epoch_table
from simgen.sources.truth import Truth, true_flux, truth_columns

STEP = np.arange(10.0)
PAPER = {
    "flare": STEP == 5,
    "turn_on": STEP >= 5,
    "turn_off": STEP < 5,
    "slow_rise": [0, 0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1],
    "slow_fall": [1, 1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125, 0],
    "fred": [0, 0, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128],
    "gaussian": np.exp(-((STEP - 4) ** 2) / 4),
    "periodic": [0.5, 1, 0.5, 0, 0.5, 1, 0.5, 0, 0.5, 1],
}


def noiseless(truth, survey=None):
    survey = survey or truth.survey
    return true_flux(truth.columns, epoch_table(survey), survey, truth.families)


def one(family, **parameters):
    columns = {"family": family, "peak": 1.0, "quiescent": 0.0} | parameters
    known = simgen.grid().families
    return Truth(truth_columns({name: [value] for name, value in columns.items()}, known))


@pytest.mark.parametrize("name", PAPER)
def test_defaults_are_the_papers_shapes(name):
    np.testing.assert_allclose(families.VARIABLE[name](STEP), PAPER[name], atol=1e-12)


@pytest.mark.parametrize("name", PAPER)
def test_exposure_mean_is_the_integral(name):
    family, rng = families.VARIABLE[name], np.random.default_rng(1)
    for _ in range(20):
        parameters = {key: rng.uniform(0.3, 4) for key in parameters_of(family)}
        start, exposure = rng.uniform(0, 5), rng.uniform(0.01, 3)
        t0 = parameters.get("t0", 0)
        kinks = [t0, t0 + parameters.get("duration", 0)]
        shape = lambda t, p=parameters: family(np.array(t), **p)  # noqa: E731
        area = quad(shape, start, start + exposure, points=kinks)[0]
        mean = families.exposure_mean(family, np.array([start]), exposure, parameters)
        assert mean[0] == pytest.approx(area / exposure, abs=1e-7)


def test_a_short_flare_is_diluted_and_one_between_exposures_is_missed():
    second = 1 / 86400
    diluted = noiseless(one("flare", t0=3 + 100 * second, duration=6.6 * second))[0]
    np.testing.assert_allclose(diluted, 0.01 * (STEP == 3), atol=1e-9)
    assert not noiseless(one("flare", t0=3.2, duration=0.5)).any()


def test_shapes_keep_real_time_on_another_cadence():
    flux = noiseless(one("fred"), simgen.Survey(epochs=20, cadence=0.5, exposure=0))[0]
    np.testing.assert_allclose(flux[::2], PAPER["fred"])
    assert flux[5] == pytest.approx(2**-0.5)


@pytest.mark.parametrize("epochs", [2, 5, 6, 10, 37])
def test_every_curve_of_a_grid_varies_on_its_own_survey(epochs):
    flux = noiseless(simgen.grid(survey=simgen.Survey(epochs=epochs, cadence=7.0)))
    assert np.all(np.ptp(flux, axis=1) > 0)


def test_a_users_family_is_averaged_too():
    def parabola(t, t0=3.0, height=0.01):
        return height * (t - t0) ** 2

    survey = simgen.Survey(exposure=86400)
    truth = simgen.grid(simgen.Grid(types="parabola", peaks=1), survey, families=[parabola])
    exact = 0.01 * ((STEP - 2) ** 3 - (STEP - 3) ** 3) / 3
    np.testing.assert_allclose(noiseless(truth)[0], exact, atol=1e-6)


def test_the_default_grid():
    columns = simgen.grid().columns
    assert np.unique(columns["family"], return_counts=True)[1].tolist() == [55] * 8
    np.testing.assert_allclose(np.unique(columns["peak"]), np.geomspace(0.2, 50, 10))
    assert np.count_nonzero(columns["quiescent"] == 0) == 80
    assert np.all(columns["quiescent"] < columns["peak"])
    assert len(set(columns["group"])) == 440


def test_a_curve_has_one_group_in_every_grid():
    everything, alone = simgen.grid().columns, simgen.grid(simgen.Grid(types="fred")).columns
    np.testing.assert_array_equal(
        everything["group"][everything["family"] == "fred"], alone["group"]
    )


def test_a_population_follows_its_distributions():
    from scipy.stats import kstest

    settings = simgen.Population(sources=8000, flux_slope=-2.5, min_duration=0.1, max_duration=10)
    drawn = simgen.population(settings, seed=1).columns
    counts_below = lambda s: (0.2**-1.5 - s**-1.5) / (0.2**-1.5 - 50**-1.5)  # noqa: E731
    assert kstest(drawn["peak"], counts_below).pvalue > 1e-4
    flares = drawn["family"] == "flare"
    assert flares.sum() == 1000
    assert kstest(np.log10(drawn["duration"][flares]), "uniform", (-1, 2)).pvalue > 1e-4
    assert kstest(drawn["t0"][flares], "uniform", (0, 9)).pvalue > 1e-4
    assert np.mean(drawn["quiescent"] == 0) == pytest.approx(0.2, abs=0.02)
