import numpy as np
import pytest
from scipy import stats

import simgen
import trainkit
from simgen import Component, Population, Survey, Workers

SKY = """
[[mix]]
family = "eclipsing"
name = "contact"
weight = 3
parameters = { peak = 2, eclipse_width = 0.5, period = { uniform = [2, 3] } }

[[mix]]
family = "synchrotron"
parameters = { peak = { log_uniform = [1, 3] }, duration = 2 }
"""


def drawn(*mix, sources=4000, survey=None):
    return simgen.population(Population(sources=sources, mix=mix), survey, seed=1).columns


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"uniform": [2, 5]}, stats.uniform(2, 3)),
        ({"log_uniform": [0.1, 30]}, stats.loguniform(0.1, 30)),
        ({"normal": [9, 0.5]}, stats.norm(9, 0.5)),
        ({"normal": [1, 2, 0.5, 4]}, stats.truncnorm(-0.25, 1.5, 1, 2)),
        ({"power_law": [1, 50, -2.5]}, stats.truncpareto(1.5, 50)),
    ],
)
def test_a_parameter_follows_its_distribution(given, expected):
    rows = drawn(Component(family="supernova", parameters={"fade": given}))
    assert stats.kstest(rows["fade"], expected.cdf).pvalue > 1e-4
    assert set(rows["duration"]) == {18}


def test_rows_of_draws_stay_whole_and_fluxes_complete_each_other():
    draws = {"duration (h)": [12, 48], "quiescent_mag": [8.9, 11.4]}
    rows = drawn(Component(family="fred", draws=draws, parameters={"amplitude": 3}), sources=50)
    found = {
        tuple(row) for row in np.round([rows[n] for n in ("duration", "quiescent", "peak")], 6).T
    }
    assert found == {(0.5, 1, 4), (2, 0.1, 0.4)}


def test_a_transient_takes_its_peak_from_the_populations_range():
    rows = drawn(Component(family="synchrotron", parameters={"quiescent": 0}), sources=50)
    assert rows["peak"].min() >= 0.2 and not rows["quiescent"].any()


def test_rates_on_the_sky_set_the_shares_and_the_weights():
    events, steady = Component(family="fred", sky_rate=3), Component(family="drw", sky_density=2)
    rows = drawn(events, steady, survey=Survey(epochs=3, cadence=365.25))
    assert np.mean(rows["family"] == "fred") == 0.75
    assert rows["sky_weight"].sum() == pytest.approx(8)
    assert not rows["quiescent"][rows["family"] == "random_walk"].any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"parameters": {"peirod": 2}}, "period"),
        ({"parameters": {"period": {"gauss": [1, 2]}}}, "normal"),
        ({"parameters": {"period": {"uniform": [3, 2]}}}, "low, high"),
        ({"parameters": {"period": [2, 3]}}, "a number"),
        ({"parameters": {"eclipse_depth": 2}}, "from 0 to 1"),
        ({"parameters": {"quiescent": 1}}, "whole source"),
        ({"parameters": {"peak": 1, "peak_mag": 9}}, "twice"),
        ({"sky_rate": 1}, "sky_density"),
    ],
)
def test_a_wrong_component_is_refused(given, message):
    with pytest.raises(simgen.InputError, match=message):
        drawn(Component(family="eclipsing", **given))


def test_a_mix_works_in_every_command(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sky.toml").write_text(SKY)
    cli("simgen", "population", "--mix", "sky.toml", "--sources", 200, "--seed", 1, "-o", "t.csv")
    cli("simgen", "inject", "t.csv", "--seed", 1, "-o", "curves.h5")
    assert np.sum(simgen.read_curves("curves.h5").sources["component"] == "contact") == 150
    cli("simgen", "stable", "--sources", 300, "--min-flux", 1, "--seed", 1, "-o", "stable.h5")
    cli("simgen", "inject", "--into", "stable.h5", "--mix", "sky.toml", "--seed", 1, "-o", "in.h5")
    into, hosts = (simgen.read_curves(name) for name in ("in.h5", "stable.h5"))
    binary, host = (
        into.sources["family"] == "eclipsing",
        hosts.sources["peak"][into.sources["host"]],
    )
    np.testing.assert_allclose(into.sources["quiescent"][~binary], host[~binary], rtol=0.08)
    assert np.median(into.sources["amplitude"][binary]) == pytest.approx(0.42, abs=0.06)
    assert set(trainkit.build("stable.h5", "in.h5").rows["family"]) >= {"contact", "synchrotron"}
    found = trainkit.completeness(mix="sky.toml", injections=6000, stable=0, seed=1)
    assert 5 < found.curve("eclipsing", "detected").snr50.value < 9


def test_workers_change_no_random_curve(monkeypatch):
    monkeypatch.setattr("simgen.observe.injection.BLOCK_MEASUREMENTS", 100)
    truth = simgen.population(Population(sources=60, types=["drw", "flare_star"]), seed=1)
    one, two = (simgen.inject(truth, seed=1, workers=Workers(jobs=n)) for n in (1, 2))
    np.testing.assert_array_equal(one.measurements["flux"], two.measurements["flux"])


def test_a_plan_takes_one_survey_by_its_name():
    bursts = Component(family="flare", parameters={"peak": 5, "duration": 2})
    found = trainkit.plan("meerkat", [bursts], trainkit.Planning(injections=10), seed=1)
    assert found.rows["survey"].tolist() == ["meerkat"]


def test_a_plan_gives_the_yield_of_a_closed_form(tmp_path):
    bursts = Component(family="flare", sky_rate=2, parameters={"peak": 5, "duration": 2})
    survey = Survey(epochs=74, cadence=5, exposure=0, footprint=100)
    settings = trainkit.Planning(detections=1, cadences=2.5, injections=3000)
    rows = trainkit.plan({"mine": survey}, [bursts], settings, seed=1, output=tmp_path).rows
    np.testing.assert_allclose(rows["expected"], [200 * 2 / 5, 200 * 2 / 2.5], rtol=0.06)
    assert rows["survey"].tolist() == ["mine", "mine every 2.5 d"]
    assert {path.name for path in tmp_path.iterdir()} == {"plan.csv", "plan.png", "report.html"}
