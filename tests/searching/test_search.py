"""The search, on made-up surveys whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import simgen
import trainkit
from trainkit import Search

QUICK = Search(injections=0)
KINDS = ("smooth", "scatter", "flare", "dip", "periodic", "new", "gone")


def searched(rows, truth, **settings):
    return trainkit.search(rows, Search(injections=0, **settings)).to_pandas().merge(truth)


def candidates(found):
    return found.query("status == 'candidate'")


def test_p_values_are_uniform_where_nothing_varies(made_up):
    runs = [searched(*made_up(seed)) for seed in range(6)]
    assert sum(len(candidates(run)) > 0 for run in runs) <= stats.binom.isf(0.01, 6, 0.05)
    p = pd.concat(runs)["p_value"].dropna()
    for level in (0.001, 0.01):
        assert np.sum(p < level) <= stats.binom.isf(0.001, len(p), level)
    assert 0.05 < np.mean(p < 0.1) < 0.125  # A harmonic mean is only near uniform so far up.


def test_slow_drifts_that_all_sources_have_are_in_the_null(made_up):
    assert len(candidates(searched(*made_up(1, drift=0.03)))) <= 2


def assert_rate_is_held(found):
    """The false candidates are no more than 5% of so many would give, in 99 tries of 100."""
    false = candidates(found)["true_kind"] == "steady"
    assert false.sum() <= stats.binom.isf(0.01, len(false), 0.05)


@pytest.mark.parametrize(("share", "surveys", "least"), [(0.04, 12, 0.72), (0.3, 3, 0.79)])
def test_the_false_discovery_rate_is_held(made_up, share, surveys, least):
    found = pd.concat([searched(*made_up(seed, share)) for seed in range(surveys)])
    varies = found["true_kind"] != "steady"
    assert_rate_is_held(found)
    assert np.sum(candidates(found)["true_kind"] != "steady") >= stats.binom.ppf(
        0.01, varies.sum(), least
    )
    indices = ("eta", "eta_sigma", "robust_eta", "max_sigma")
    best = max(roc_auc_score(varies, found[name].fillna(-9)) for name in indices)
    assert roc_auc_score(varies, found["score"].fillna(-9)) > best


@pytest.fixture(scope="module")
def every_kind(made_up):
    rows, truth = made_up(3, 0.2, KINDS, sources=2000)
    return rows, truth, searched(rows, truth)


def test_q_values_are_benjamini_and_hochbergs(every_kind):
    found = every_kind[2].dropna(subset="p_value")
    np.testing.assert_allclose(found["q_value"], stats.false_discovery_control(found["p_value"]))
    assert ((found["q_value"] <= 0.05) == (found["status"] != "not_selected")).all()
    assert ((found["score"] > 0) == (found["status"] == "candidate")).all()
    assert found["score"].is_monotonic_decreasing


def test_each_kind_is_named_and_the_clearest_changes_lead(every_kind):
    found = every_kind[2]
    clear = found.query("sigma > 10")
    right = (clear["kind"] == clear["true_kind"]).groupby(clear["true_kind"]).mean()
    assert set(right.index) == set(KINDS)
    assert right.min() >= 0.7
    assert found["q_value"][:50].quantile(0.9) < 1e-3
    assert len(set(found["true_kind"][:50])) > 1


def test_events_are_described(every_kind):
    rows, _, found = every_kind
    flares = found.query("true_kind == 'flare' and kind == 'flare' and sigma > 20")
    peaks = rows.loc[rows.groupby("source_id")["flux_mjy"].idxmax()].set_index("source_id")["mjd"]
    np.testing.assert_allclose(flares["event_mjd"], peaks[flares["source_id"]])
    assert flares["amplitude"].median() == pytest.approx(2, rel=0.03)


def test_one_kind_a_share_and_a_least_amplitude(every_kind):
    rows, truth, found = every_kind
    flares = candidates(searched(rows, truth, kind="flare"))
    assert np.mean(flares["true_kind"] == "flare") > 0.75
    top = searched(rows, truth, top=0.02)
    assert list(candidates(top)["source_id"]) == list(found["source_id"][: round(0.02 * len(top))])
    large = candidates(searched(rows, truth, min_amplitude=0.3)).query("kind == 'scatter'")
    assert (
        large["amplitude"].min()
        > 0.3
        > found.query("kind == 'scatter'")["amplitude"].iloc[:40].min()
    )


def test_a_flare_that_nine_share_is_not_taken_for_a_gain(made_up):
    rows, truth = made_up(4, sources=150, fields=1)
    chosen = rows.groupby("source_id")["flux_mjy"].median().nlargest(9).index
    flaring = rows["source_id"].isin(chosen) & (rows["mjd"] == np.unique(rows["mjd"])[12])
    rows.loc[flaring, "flux_mjy"] *= 2
    found = searched(rows, truth).query("kind == 'flare' and q_value < 0.05")
    assert set(found["source_id"]) >= set(rows["source_id"][flaring])


def test_gradients_across_the_field_are_taken_out(made_up):
    rows, _ = made_up(5, fields=1, sources=600)
    slope = np.random.default_rng(1).normal(0, 0.08, 30)[pd.factorize(rows["mjd"])[0]]
    rows["flux_mjy"] *= 1 + slope * rows["dec"]
    found = trainkit.search(rows, QUICK).to_pandas()
    assert len(candidates(found)) <= 1
    assert found.query("median_snr > 100")["v"].median() < 0.02  # The survey's floor is 1%.


@pytest.mark.parametrize("lost", [["field"], ["field", "ra", "dec"], ["mjd"]])
def test_fields_need_no_names_nor_sources_shared_times(made_up, lost):
    rows, truth = made_up(6, 0.05)
    expected = set(candidates(searched(rows, truth))["source_id"])
    if lost == ["mjd"]:
        rows["mjd"] += np.random.default_rng(1).uniform(0, 0.02, len(rows))
    else:
        rows = rows.drop(columns=lost)
    found = set(candidates(searched(rows, truth))["source_id"])
    assert len(found & expected) >= 0.8 * len(found | expected)


@pytest.mark.parametrize(("epochs", "sources", "usual"), [(5, 1000, 0.97), (1000, 100, 0.87)])
def test_few_epochs_and_many(made_up, epochs, sources, usual):
    found = searched(*made_up(7, 0.1, epochs=epochs, sources=sources, fields=1))
    assert_rate_is_held(found)
    clear = found.query("true_kind != 'steady' and sigma > 12")
    assert len(candidates(clear)) >= max(1, stats.binom.ppf(0.001, len(clear), usual))


def test_rows_in_several_files_are_one_curve(made_up):
    rows, _ = made_up(8, 0.05, sources=400)
    early = rows["mjd"] < rows["mjd"].median()
    whole = trainkit.search(rows, QUICK).to_pandas()
    parts = trainkit.search([rows[~early], rows[early], rows[:500]], QUICK).to_pandas()
    pd.testing.assert_frame_equal(whole, parts, rtol=1e-5)


def test_files_that_reuse_ids_are_kept_apart(made_up):
    rows = [made_up(seed, sources=100, fields=1)[0] for seed in (1, 2)]
    found = trainkit.search(rows, QUICK).to_pandas()
    assert (len(found), found["catalogue"].nunique()) == (200, 2)
    with pytest.raises(simgen.InputError, match="two different fluxes"):
        trainkit.search([rows[0], rows[0].eval("flux_mjy = 1.01 * flux_mjy")], QUICK)


def test_bands_are_tested_together(made_up):
    bands = [made_up(9, fields=1, sources=300)[0].assign(band=name) for name in "gri"]
    rng, wave = np.random.default_rng(1), 1.8 * np.sin((bands[0]["mjd"] - 59000) / 25)
    for rows in bands:
        level = rows.groupby("source_id")["flux_mjy"].transform("median") + 10
        rows["flux_mjy"] = (
            level + rng.normal(0, rows["flux_err_mjy"]) + wave * (rows["source_id"] < 15)
        )
    one, three = (
        trainkit.search(rows, QUICK).to_pandas().query("source_id < 15")
        for rows in (bands[0], pd.concat(bands))
    )
    # From seed to seed the gain is 1.65 +- 0.1, which is near the root of 3, and 92% are found.
    assert three["smooth_sigma"].mean() > 1.3 * one["smooth_sigma"].mean()
    assert len(candidates(three)) >= stats.binom.ppf(0.001, 15, 0.92)


def test_magnitudes_give_the_candidates_of_fluxes(made_up):
    rows, truth = made_up(10, 0.05, sources=400)
    flux, error = rows.pop("flux_mjy"), rows.pop("flux_err_mjy")
    mags = rows.assign(mag=16.4 - 2.5 * np.log10(flux), mag_err=2.5 / np.log(10) * error / flux)
    both = searched(mags, truth), searched(rows.assign(flux_mjy=flux, flux_err_mjy=error), truth)
    assert list(candidates(both[0])["source_id"]) == list(candidates(both[1])["source_id"])


def steady(epochs=12, sources=300):
    source, day = np.divmod(np.arange(sources * epochs), epochs)
    flux = np.random.default_rng(1).normal(1 + source / 100, 0.02)
    return pd.DataFrame(
        {"source_id": source, "mjd": 59000 + day, "flux_jy": flux, "flux_err_jy": 0.02}
    )


def kinds(rows):
    return (
        candidates(trainkit.search(rows, QUICK).to_pandas())
        .set_index("source_id")["kind"]
        .to_dict()
    )


def test_a_source_is_new_or_gone_only_if_like_sources_stay():
    rows = steady()
    early, source = rows["mjd"] < 59006, rows["source_id"]
    assert kinds(rows[~((source == 1) & early) & ~((source == 200) & ~early)]) == {
        1: "new",
        200: "gone",
    }
    assert kinds(rows[~((source % 3 == 0) & early)]) == {}
    assert kinds(rows[~((source < 40) & early)]) == {}  # The early images are shallower.


def test_a_rejected_epoch_shows_nothing():
    rows = steady(20)
    early = rows["mjd"] < 59005
    rows.loc[early, "flux_jy"] *= 0.1
    assert kinds(rows[~((rows["source_id"] == 1) & early)]) == {}


def test_upper_limits_and_forced_fits_show_a_step():
    rows = steady().assign(upper_limit=False)
    early = rows["mjd"] < 59006
    rows.loc[(rows["source_id"] == 1) & early, ["flux_jy", "upper_limit"]] = np.nan, True
    rows.loc[(rows["source_id"] == 2) & ~early, "flux_jy"] -= 1.02
    assert kinds(rows) == {1: "new", 2: "gone"}


def test_the_seed_and_the_workers_change_only_the_injections(made_up):
    rows, _ = made_up(11, 0.05, sources=300)
    one, two = (
        trainkit.search(rows, Search(injections=300), seed=n, workers=simgen.Workers(jobs=n))
        for n in (1, 2)
    )
    pd.testing.assert_frame_equal(one.to_pandas(), two.to_pandas())
    made = pd.DataFrame(one.injections).query("snr > 15")
    recovered = (made["score"] > 0).groupby(made["true_amplitude"] > 1).mean()
    assert recovered[False] < recovered[True] > 0.8
    assert len(repr(one)) < 2000


def test_an_injection_of_nothing_is_its_host(made_up):
    nothing = simgen.Variability(min_amplitude=0, max_amplitude=0, transient_fraction=0)
    found = trainkit.search(
        made_up(12, 0.05, sources=300)[0], Search(injections=290), variability=nothing
    )
    both = pd.DataFrame(found.injections).merge(pd.DataFrame(found.ranked), on="group")
    assert (
        np.mean(np.isclose(both["p_value_x"], both["p_value_y"], rtol=1e-3, equal_nan=True)) > 0.97
    )


def test_the_command_with_two_bands_and_hostile_names(made_up, cli, tmp_path):
    rows = pd.concat([made_up(1, 0.03, sources=200)[0].assign(band=name) for name in "gr"])
    rows.assign(source_id="=<b>$x^" + rows["source_id"].astype(str)).to_parquet(
        tmp_path / "a.parquet"
    )
    options = ("--injections", 200, "--without", "edge,dip", "-o", tmp_path / "out")
    summary = cli.json("trainkit", "search", tmp_path / "a.parquet", *options)
    ranked = pd.read_csv(tmp_path / "out" / "candidates.csv")
    assert len(ranked) == ranked["source_id"].nunique() == 200
    assert "dip_sigma" not in ranked
    assert not ranked["source_id"].str.startswith("=").any()
    assert "<b>$x" not in (tmp_path / "out" / "report.html").read_text()
    stored = json.loads((tmp_path / "out" / "search.json").read_text())
    assert stored["candidates"] == summary["candidates"] == len(candidates(ranked))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source_id\n99999\n", "source 99999 is not in the catalogues"),
        ("source_id,opinion\n7,stable\n", "no column 'label'"),
        ("ID;Label\n7;maybe\n", "'maybe' is not variable"),
        ("source_id,label\n7,1\n7,stable\n", "both variable and stable"),
    ],
)
def test_labels_that_do_not_fit_are_refused(made_up, tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(simgen.InputError, match=message):
        trainkit.search(made_up(1, sources=100, fields=1)[0], QUICK, labels=tmp_path / "labels.csv")


def test_a_tiny_catalogue_is_refused():
    with pytest.raises(simgen.InputError, match="needs 50"):
        trainkit.search(simgen.stable(simgen.Stable(sources=20), seed=1))


def test_the_known_meerkat_variables_are_near_the_top(data):
    known = pd.read_csv(data / "meerkat" / "variables.csv").rename(columns={"runcat": "source_id"})
    found = trainkit.search(data / "meerkat" / "lightcurves.parquet", QUICK).to_pandas()
    rank = found.merge(known)["rank"]
    assert (len(rank), len(found)) == (101, 4900)
    assert np.sum(rank <= 245) >= 75
    assert np.sum(rank <= 490) >= 78


def test_sources_whose_floors_differ_are_steady():
    """The simulator gives each source its own fractional error, with a log-normal spread."""
    curves = simgen.stable(simgen.Stable(sources=5000), seed=1)
    # Such surveys have under one false candidate on average.
    assert trainkit.search(curves, QUICK).summary()["candidates"] <= stats.poisson.isf(0.001, 1)


def test_bright_transients_with_no_host_are_found_though_many_are_alike(made_up):
    rows, _ = made_up(13, fields=1)
    times, rng = np.unique(rows["mjd"]), np.random.default_rng(1)
    source, step = np.divmod(np.arange(30 * 3), 3)
    where = {"ra": rng.uniform(29, 31, 30)[source], "dec": rng.uniform(-1, 1, 30)[source]}
    seen = {"mjd": times[rng.integers(27, size=30)[source] + step], "field": "F0"}
    flux = {"flux_mjy": rng.normal(40, 1.3, 90), "flux_err_mjy": 1.0}
    transients = pd.DataFrame({"source_id": 5000 + source} | where | seen | flux)
    found = candidates(trainkit.search(pd.concat([rows, transients]), QUICK).to_pandas())
    assert np.sum(found["source_id"] >= 5000) >= 27
    assert np.sum(found["source_id"] < 5000) <= stats.binom.isf(0.001, len(found), 0.05)


def test_a_step_that_some_of_the_brightest_share_is_not_taken_for_a_gain():
    rng = np.random.default_rng(1)
    level = np.r_[rng.uniform(40, 200, 36), 6 * rng.random(400) ** -0.8]
    true = level[:, None] * np.ones(24)
    true[:8, 13:] *= 1.8
    true[8:36] *= rng.lognormal(0, 0.4, (28, 24))
    source, week = np.divmod(np.arange(true.size), 24)
    flux = (true * rng.normal(1, 0.03, 24) + rng.standard_normal(true.shape)).ravel()
    rows = {"source_id": source, "mjd": 59000 + 7 * week, "flux_mjy": flux, "flux_err_mjy": 1.0}
    found = trainkit.search(pd.DataFrame(rows), QUICK).to_pandas().set_index("source_id")
    assert found["q_value"][range(36)].max() <= 0.05
    assert found["amplitude"][range(8)].min() > 0.2


def test_the_list_gives_the_median_in_the_unit_that_came_and_draws_any_sources(made_up):
    rows = made_up(10, 0.05, sources=100, fields=1)[0]
    flux, error = rows.pop("flux_mjy"), rows.pop("flux_err_mjy")
    rows = rows.assign(mag=16.4 - 2.5 * np.log10(flux), mag_err=2.5 / np.log(10) * error / flux)
    found = trainkit.search(rows, Search(injections=0, clean=False))
    listed = found.to_pandas()
    expected = rows.groupby("source_id")["mag"].median()[listed["source_id"]]
    np.testing.assert_allclose(listed["median_mag"], expected, atol=0.01)
    for chosen in ([40, 3], listed.iloc[[39, 2]]):
        titles = [axes.get_title().split()[2] for axes in found.plot(chosen).axes]
        assert titles == listed["source_id"][[39, 2]].astype(str).tolist()
    with pytest.raises(simgen.InputError, match="from 1 to 100"):
        found.plot([101])


def test_noise_that_an_image_or_a_fit_understates_is_no_change(plain):
    survey = plain(1, 300, faintest=10)
    survey.true[:, 4] += survey.rng.normal(0, 2.2, 300)
    rows = survey.rows()
    rows.loc[(rows.source_id >= 290) & (rows.mjd == survey.time[9]), "flux_err_mjy"] = 0.01
    found = survey.by_id(trainkit.search(rows, QUICK))
    assert np.sum(found.q_value[290:] <= 0.05) <= stats.binom.isf(0.001, 10, 0.01)
    in_that_image = (found.event_mjd == survey.time[4]) & (found.p_value < 0.05)
    assert in_that_image.sum() <= stats.poisson.isf(0.001, 300 * 0.05 / 30)


def test_no_spread_of_slight_variables_widens_the_null_without_bound(plain):
    survey = plain(2, 400, 100, faintest=10)
    survey.true += np.linspace(0, 2.5, 400)[:, None] * survey.rng.normal(size=(400, 100))
    survey.true[:10] = 20 + 5 * survey.rng.normal(size=(10, 100))
    assert (survey.found().q_value[:10] <= 0.05).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change", ["flux_mjy = 10", "flux_mjy = flux_mjy * (source_id % 2)", "ra = ra + 0 / (ra > 150)"]
)
def test_exact_fluxes_zeros_and_missing_positions_are_searched_quietly(plain, change):
    rows = plain(3, 100, 12).rows().eval(change)
    assert np.isfinite(trainkit.search(rows, QUICK).ranked["q_value"]).all()
