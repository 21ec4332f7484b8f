"""The completeness of a stored search, against closed forms and against planted sources."""

import json
import re
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import simgen
import trainkit
from simgen.core.errors import InputError
from simgen.observe.remeasure import study_hosts
from trainkit.cli import app

sky = SimpleNamespace(**runpy.run_path(Path(__file__).with_name("planting.py")))
varying = SimpleNamespace(**runpy.run_path(Path(__file__).with_name("varying.py")))
QUICK = trainkit.Search(injections=0)
FLARES = {"types": ["flare"], "scintillation_fraction": 0, "reference_rms": 1e-3, "seed": 1}
MAPS = {"min_snr": 12, "max_snr": 100, "min_duration": 3, "max_duration": 12, "map_levels": 2}


@pytest.fixture(scope="module")
def steady():
    return sky.steady(np.random.default_rng(1), 200)


@pytest.fixture(scope="module")
def found(steady):
    return trainkit.search(sky.observe(2, steady, forced=True), QUICK)


@pytest.fixture(scope="module")
def mapped(found):
    return trainkit.completeness(search=found, injections=10, map_injections=500, **FLARES, **MAPS)


def test_each_field_has_the_area_that_its_sources_outline(mapped):
    areas = {field.name: field.area for field in mapped.fields}
    # Sources thin towards the edges, so over 12 seeds these are 2% to 3% low, and scatter by 1.6%.
    assert areas == pytest.approx({"deep": 1, "wide": 9}, rel=0.09)


SHAPES = {  # Each one's box in degrees of RA and Dec, what is kept of that, and its area.
    "square": ((2, 2), lambda x, y: x == x, 4),
    "stripe": ((120, 2), lambda x, y: x == x, 240),
    "ring": ((4, 4), lambda x, y: abs(np.hypot(x, y) - 1.75) < 0.25, 1.75 * np.pi),
    "two patches": ((3, 1), lambda x, y: abs(x) > 0.5, 2),
    "hole": ((2, 2), lambda x, y: np.hypot(x, y) > 0.5, 4 - np.pi / 4),
}


def outlined(ra, dec, **options):
    rows = varying.survey(0, len(ra), share=0)[0]
    found = trainkit.search(rows.assign(ra=ra[rows.source_id], dec=dec[rows.source_id]), QUICK)
    return trainkit.completeness(search=found, injections=10, maps=False, **options)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_area_of_any_shape_is_right_and_stray_positions_are_counted(shape):
    box, inside, area = SHAPES[shape]
    x, y = (np.random.default_rng(1).uniform(-0.5, 0.5, (4000, 2)) * box).T
    x, y = x[inside(x, y)][:800], y[inside(x, y)][:800]
    dec = y - 45 * (shape == "stripe")
    result = outlined(np.r_[150 + x, 0, 0, 300], np.r_[dec, 0, 0, 60])
    expected = area * np.cos(np.radians(dec.mean()))
    assert result.summary()["total_area_deg2"] == pytest.approx(expected, rel=0.1)
    assert 3 <= int(re.search(r"without (\d+) stray", result.notes[1])[1]) <= 6


def test_an_area_that_the_sources_cannot_tell_is_asked_for():
    ra, dec = np.random.default_rng(1).uniform(0, [60, 1], (60, 2)).T
    assert "give `area`" in outlined(ra, dec).notes[1]
    with pytest.raises(InputError, match="give `area`"):
        outlined(ra, dec, found=1)


def kept(rows, detections):
    """Cut a catalogue of detections down to the sources that have so many."""
    return rows[rows.groupby(["field", "source_id"]).mjd.transform("size") >= detections]


def test_no_rate_is_given_for_what_the_catalogue_could_not_have_held(steady):
    found = trainkit.search(kept(sky.observe(2, steady), 10), QUICK)
    options = {"search": found, "injections": 10} | FLARES | MAPS
    learnt = trainkit.completeness(**options)
    assert "10 or more detections" in learnt.notes[0]
    for one in learnt.maps:
        assert not np.any(one.fraction) and one.rate.high == [[None] * 2] * 2
    stated = trainkit.completeness(**options, min_detections=1, min_significance=20)
    assert "1 or more detections of 20 sigma" in stated.notes[0]
    assert stated.maps[0].fraction[0] == [0, 0] and stated.maps[0].rate.high[1][1] > 0


@pytest.mark.parametrize("forced", [False, True])
def test_a_catalogue_of_three_detections_has_its_closed_form(steady, forced):
    rows = sky.observe(2, steady, forced=forced)
    seen = (rows.flux_mjy > 5 * rows.flux_err_mjy).groupby([rows.field, rows.source_id])
    found = trainkit.search(rows[seen.transform("sum") >= 3], QUICK)
    result = trainkit.completeness(
        search=found, injections=10, map_injections=6000, **FLARES, **MAPS
    )
    assert "3 or more detections" in result.notes[0]
    # A flare of 12 days covers three images only in the deep field, where they are 2 days apart.
    assert result.maps[0].rate.high[1] == [None, pytest.approx(3 / (58 + 12 - 2 * 4), rel=0.1)]


def test_a_suspect_is_not_recovered_but_serves_a_baseline_of_the_first_release(steady, found):
    options = {"injections": 3000, "maps": False} | FLARES
    now = trainkit.completeness(search=found, **options)
    west = trainkit.Flag("wide", "It is in the wide field.", lambda s: s.sources["ra"] < 35)
    flagged = trainkit.search(sky.observe(2, steady, forced=True), QUICK, rules=[west])
    assert not trainkit.completeness(search=flagged, baseline=now, **options).passed
    lenient = [replace(c, recovered=c.lenient, lenient=None) for c in now.curves]
    released = replace(now, curves=lenient)
    assert trainkit.completeness(search=flagged, baseline=released, **options).passed


def test_sky_that_two_fields_watch_at_once_counts_once(steady):
    rows = sky.observe(2, steady).query("field == 'wide'")
    twice = trainkit.search(pd.concat([rows, rows.assign(field="again", ra=rows.ra + 1.5)]), QUICK)
    result = trainkit.completeness(search=twice, injections=10, maps=False)
    assert result.summary()["total_area_deg2"] == pytest.approx(13.5, rel=0.09)


def test_the_rate_limit_of_bright_flares_has_its_closed_form(mapped):
    for one in mapped.maps:
        expected = [-np.log(0.05) / sky.exposure(duration) for duration in one.levels]
        # Over 12 seeds it is 2.5% high, as the area is low, and scatters by 4%.
        assert one.rate.high[-1] == pytest.approx(expected, rel=0.16)


@pytest.mark.parametrize("forced", [False, True])
def test_faint_transients_are_detected_as_often_as_planted_ones(steady, forced):
    """They fall anywhere, so mostly where the noise is higher than the sources have it."""
    found = trainkit.search(sky.observe(2, steady, forced=forced), QUICK)
    result = trainkit.completeness(
        search=found, injections=10, map_injections=500, **FLARES, **MAPS
    )
    flares = sky.flares(np.random.default_rng(3), 20_000 / sky.window(12), 12, 12)
    # The same seed gives the images the same depths, which would scatter this share by 0.03.
    planted = sky.observe(2, flares).groupby(["field", "source_id"]).ngroups / 20_000
    exposure = result.maps[0].control_time[0][1] * result.summary()["total_area_deg2"]
    # The control time scatters by about 0.025, from its injections and the sources' noise.
    assert exposure / sky.window(12) == pytest.approx(planted, abs=0.09)


@pytest.mark.parametrize("forced", [False, True])
def test_forced_fits_are_imitated_only_where_the_catalogue_has_them(steady, forced):
    hosts = study_hosts(simgen.read_catalogue(sky.observe(2, steady, forced=forced)))
    assert bool(hosts.max_forced) == forced
    assert hosts.threshold == pytest.approx(sky.THRESHOLD, rel=0.04)


def test_variables_are_recovered_as_often_as_planted_ones(steady, found):
    flare = {"min_amplitude": 0.7, "max_amplitude": 0.7, "min_duration": 10, "max_duration": 10}
    rng, recovered = np.random.default_rng(5), []
    for _ in range(4):
        changed, chosen = {}, set()
        for name, (x, y, noise, flux) in steady.items():
            time, rows = sky.FIELDS[name][1], rng.choice(len(x), 30, replace=False)
            t0, flux = rng.uniform(time[0], time[-1], (30, 1)), flux + 0 * time
            flux[rows] *= 1 + 0.7 * ((time >= t0) & (time < t0 + 10))
            changed[name] = x, y, noise, flux
            chosen |= {(name, row) for row in rows}
        again = trainkit.search(sky.observe(2, changed, forced=True), QUICK)
        status = again.to_pandas().set_index(["field", "source_id"]).status
        hosts = chosen & {*zip(found.ranked["field"], found.ranked["source_id"], strict=True)}
        recovered += [*status[[*hosts]].eq("candidate")]
    # A search with more candidates has a looser cut, so inject into one that has the planted ones.
    options = {"injections": 2000, "stable": 0, "maps": False} | FLARES | flare
    injected = trainkit.completeness(search=again, **options).curve("flare", "selected")
    assert 0.2 < np.mean(recovered) < 0.8
    # Over 12 seeds the difference scatters by 0.035.
    assert injected.overall.value == pytest.approx(np.mean(recovered), abs=0.12)


def test_nothing_is_not_recovered_however_many_sources_are_candidates(made_up):
    found = trainkit.search(made_up(1, 0.3, sources=400, epochs=20)[0], QUICK)
    assert found.summary()["candidates"] > 50
    nothing = {"min_amplitude": 0, "max_amplitude": 0, "injections": 1000, "seed": 1}
    result = trainkit.completeness(search=found, **nothing)
    assert result.curve("all families", "selected").overall.value < 0.005
    assert result.curve("constant", "selected").overall.value < 0.005


def test_its_json_is_a_baseline_that_a_stricter_search_fails(found, tmp_path):
    few = ["--types", "flare", "--injections", "1500", "--no-maps", "--json"]
    strict = trainkit.Search(injections=0, min_amplitude=1)
    trainkit.search(update=found, settings=strict, output=tmp_path / "strict")
    options = {"types": ["flare"], "injections": 1500, "maps": False}
    trainkit.completeness(search=found, output=tmp_path / "before", seed=1, **options)
    assert pd.read_csv(tmp_path / "before/variables.csv").axis.nunique() == 4
    assert trainkit.completeness(
        search=found, baseline=tmp_path / "before", seed=2, **options
    ).passed
    folders = [f"--{k}={tmp_path / v}" for k, v in (("search", "strict"), ("baseline", "before"))]
    done = CliRunner().invoke(app, ["completeness", *folders, "-o", str(tmp_path / "now"), *few])
    assert done.exit_code == 1, done.output
    assert "selected" in json.loads(done.output)["regressions"][0]


def test_stated_areas_take_the_place_of_the_outlines(found):
    areas = pd.DataFrame({"field": ["deep", "wide"], "area": [2, 30]})
    result = trainkit.completeness(search=found, epoch_table=areas, injections=10, maps=False)
    assert [field.area for field in result.fields] == pytest.approx([2, 30])


def test_without_positions_a_rate_needs_an_area(steady):
    found = trainkit.search(sky.observe(2, steady, forced=True).drop(columns=["ra", "dec"]), QUICK)
    with pytest.raises(InputError, match="give `area`"):
        trainkit.completeness(search=found, found=2)
    result = trainkit.completeness(search=found, area=5, injections=10, **FLARES, **MAPS)
    watched = sum(5 * (np.ptp(time) + 12) for _, time, _ in sky.FIELDS.values())
    assert result.maps[0].rate.high[1][1] == pytest.approx(3 / watched, rel=0.1)


@pytest.mark.parametrize("option", [{"threshold": 5}, {"quiescent": 1}, {"radius": 5}])
def test_what_would_have_no_effect_is_refused(found, option):
    with pytest.raises(InputError, match="`search`"):
        trainkit.completeness(search=found, **option)


def test_the_command_gives_a_searchs_own_defaults_and_says_where_the_rates_are(
    cli, steady, tmp_path
):
    text = " ".join(cli("trainkit", "completeness", "--search", "--help").stdout.split())
    assert "axis of a map. [default: 7]" in text and "400000" not in text
    trainkit.search(sky.observe(2, steady, forced=True), QUICK, output=tmp_path / "search")
    small = ("--types", "flare", "--injections", 50, "--map-levels", 2, "--map-injections", 5)
    options = ("--search", tmp_path / "search", "--area", 1, "-o", tmp_path / "out")
    summary = cli.json("trainkit", "completeness", *options, *small)
    assert pd.read_csv(summary["rates"])["rate_high"].notna().any()
    assert "fraction" in pd.read_csv(summary["fractions_by_flux"])
