"""Surveys that hide strong variables from a careless search, or make it see false ones."""

import numpy as np
import pandas as pd
import pytest

import trainkit
from simgen import InputError
from trainkit.searching.instrument.patches import find_patches

QUICK = trainkit.Search(injections=0)


def test_eclipses_at_independent_epochs_are_candidates(plain):
    survey = plain(1, 1000)
    survey.true[:50] = survey.levels(50, faintest=20)
    survey.true[np.arange(50).repeat(2), survey.rng.integers(30, size=100)] *= 0.5
    assert np.mean(survey.found().status[:50] == "candidate") >= 0.95


def test_fast_variables_are_found_where_exposures_are_paired(plain):
    survey = plain(2, 400, paired=40)
    phase = 2 * np.pi * survey.time / 0.107 + np.arange(10)[:, np.newaxis]
    survey.true[:10] = 100 * (1 + 0.3 * np.sin(phase))
    survey.true[10:20] = 100 * survey.rng.lognormal(0, 0.3, (10, 80))
    survey.true[20, 31] += 1000
    found = survey.found()
    assert (found.status[:20] == "candidate").all()
    assert (found.status[20], found["flags"][20]) == ("suspect", "one_exposure")


@pytest.mark.parametrize("varying", [400, 500])
def test_a_list_of_targets_that_mostly_vary(plain, varying):
    survey = plain(3, 500, faintest=20)
    survey.true[:varying] *= survey.rng.lognormal(0, 0.3, (varying, 30))
    found = trainkit.search(survey.rows(), QUICK)
    assert np.mean(survey.by_id(found).status[:varying] == "candidate") >= 0.95
    assert "of the sources change" in found.warnings[-1]


def test_bright_new_sources_in_one_image_are_candidates(plain):
    survey = plain(4, 1000)
    survey.true[:6, :-1], survey.true[:6, -1] = np.nan, 100
    assert survey.found()[["status", "kind"]][:6].eq(["candidate", "new"]).all(axis=None)


def test_targets_are_not_gone_after_the_end_of_their_table(plain):
    survey = plain(5, 300)
    rows = survey.rows()
    bright = rows.source_id.isin(np.flatnonzero(survey.true[:, 0] > 20))
    judged = trainkit.apply_search(
        trainkit.search(rows, QUICK), rows[bright & (rows.mjd < survey.time[20])]
    )
    assert len(judged) > 30 and (judged.status == "not_selected").all()


def test_moving_a_field_in_ra_changes_nothing(made_up, monkeypatch):
    monkeypatch.setattr("trainkit.searching.instrument.patches._MOST_IN_A_PATCH", 200)
    rows = made_up(1, 0.2, sources=600)[0].eval("dec = dec - 37")
    moved = rows.assign(ra=(rows.ra + 329.5 * (rows.field == "F0")) % 360)
    here, there = (trainkit.search(one, QUICK).to_pandas() for one in (rows, moved))
    columns = ["source_id", "status", "flags", "q_value"]
    pd.testing.assert_frame_equal(here[columns], there[columns], rtol=1e-3)


def test_an_update_that_renames_a_field_is_refused(made_up):
    rows = made_up(2, sources=200, epochs=12, fields=1)[0]
    late = rows.mjd == rows.mjd.max()
    with pytest.raises(InputError, match="their field has another name"):
        trainkit.search(rows[late].assign(field="F0A"), update=trainkit.search(rows[~late], QUICK))


def test_an_image_is_counted_once_however_many_patches_it_has(plain, monkeypatch):
    monkeypatch.setattr("trainkit.searching.instrument.patches._MOST_IN_A_PATCH", 100)
    survey = plain(6, 400)
    survey.true[:, 7] *= 0.1
    survey.true[5:, 9] = np.nan
    found = trainkit.search(survey.rows(), QUICK)
    assert found.summary()["epochs_rejected"] == 1
    assert found.warnings[0].startswith("1 of 30 images")


@pytest.mark.parametrize("placed", [True, False])
def test_long_curves_make_smaller_patches_that_keep_enough_sources(placed):
    ra, dec = np.random.default_rng(1).uniform(1, 2, (2, 2400))
    sources = {"ra": ra, "dec": dec} if placed else {}
    for points, size in {400: 2400, 800: 1200, 3000: 300, 10**5: 300}.items():
        patch = find_patches(sources, np.full(2400, points))[0]
        assert set(np.bincount(patch)) == {size}
    # A table that is sorted by flux must not give one patch all the bright sources.
    assert len(set(patch[:100])) == 8


def test_a_least_amplitude_keeps_what_surely_changes_by_more_with_its_flags(plain):
    survey = plain(7, 600, faintest=50)
    survey.true[:60] *= 1 + np.geomspace(0.05, 0.3, 60)[:, None] * survey.rng.normal(size=(60, 30))
    survey.true[60:80] *= 1 + 0.25 * survey.rng.normal(size=30)
    every, large = survey.found(), survey.found(min_amplitude=0.15)
    pd.testing.assert_frame_equal(every[["q_value", "flags"]], large[["q_value", "flags"]])
    selected = large.status != "not_selected"
    assert large.status[selected].equals(every.status[selected])
    assert large.amplitude[selected].min() > 0.15 and selected[every.amplitude > 0.18].mean() > 0.9
    assert (large.status[60:80] == "suspect").all()


def changed_curves(rng, kind, time, count):
    """Give factors on the flux, of which each source draws its own."""
    epochs, size = len(time), rng.uniform(0.35, 0.9, (count, 1))
    order = np.argsort(rng.random((count, epochs)), axis=1)
    since = np.arange(epochs) - rng.integers(1, epochs - 2, (count, 1))
    turns = (time - time[0]) / np.ptp(time) * 10 ** rng.uniform(0, 3, (count, 1))
    walk = np.cumsum(rng.normal(size=(count, epochs)), axis=1)
    return {
        "eclipses": 1 - size * (order < 2),
        "flares": 1 + 5 * size * (order < 2),
        "outburst": 1 + 5 * size * (since >= 0) * 0.7 ** since.clip(0),
        "step": 1 + 2 * size * (since >= 0),
        "scatter": np.exp(size * rng.normal(size=(count, epochs))),
        "wave": 1 + size * np.sin(2 * np.pi * (turns + rng.random((count, 1)))),
        "walk": np.exp(size * (walk - walk.mean(axis=1)[:, None]) / walk.std(axis=1)[:, None]),
    }[kind]


def large_changes(plain, seed):
    """Search a random survey, and give the sources that depart by 20 sigma and 30% twice."""
    rng = np.random.default_rng(seed)
    epochs, sources = int(8 * 15 ** rng.random()), int(60 * 8 ** rng.random())
    survey = plain(seed, sources, epochs, paired=epochs // 2 if rng.random() < 0.3 else 0)
    if rng.random() < 0.3:  # Two seasons.
        survey.time[len(survey.time) // 2 :] += 200
    count = max(1, round(sources * rng.choice([0.02, 0.1, rng.random(), 1])))
    kinds = ["eclipses", "flares", "outburst", "step", "scatter", "wave", "walk"]
    kinds = rng.choice(kinds, rng.choice([1, 3]))
    factors = [changed_curves(rng, rng.choice(kinds), survey.time, 1) for _ in range(count)]
    survey.true[:count] = survey.levels(count, faintest=40) * np.vstack(factors)
    survey.true *= rng.normal(1, rng.choice([0, 0.03]), len(survey.time))
    survey.true[rng.random(survey.true.shape) < rng.choice([0, 0.1])] = np.nan
    rows = survey.rows()
    median = rows.groupby("source_id").flux_mjy.transform("median")
    far = (rows.flux_mjy - median).abs() >= np.maximum(20, 0.3 * median)
    found = survey.by_id(trainkit.search(rows, QUICK))
    return found[far.groupby(rows.source_id).sum() >= 2].assign(seed=seed, made="+".join(kinds))


def test_no_large_change_is_lost_whatever_the_survey(plain):
    found = pd.concat([large_changes(plain, seed) for seed in range(30)])
    assert len(found) > 500
    assert (found.q_value <= 0.05).all()
    # A survey's sources are flagged together, so each survey counts once.
    assert (found.status == "candidate").groupby(found.seed).mean().mean() >= 0.95


def test_rr_lyrae_stars_alone_are_nearly_all_candidates(data):
    found = trainkit.search(data / "classes/stripe82/lightcurves.parquet", QUICK).to_pandas()
    assert np.mean(found.status == "candidate") >= 0.95
