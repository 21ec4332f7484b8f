"""Labels, the feedback that they give, and known sources."""

import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord

import simgen
import trainkit
from trainkit.searching.labels import (
    ARTEFACT,
    STABLE,
    UNSURE,
    UNVETTED,
    VARIABLE,
    known_sources,
    vetted_labels,
)
from trainkit.searching.listing import in_order
from trainkit.searching.settings import KINDS

QUICK = trainkit.Search(injections=0)
STATISTICS = (
    *(*(f"{kind}_sigma" for kind in KINDS), "eta_sigma", "max_sigma", "min_sigma", "amplitude"),
    *("timescale", "v", "eta", "robust_eta", "von_neumann", "median_snr", "points"),
)


def unrelated(seed=0, count=600):
    """Sources in order of rank, of which half are candidates and none is like another."""
    rng, row = np.random.default_rng(seed), np.arange(count)
    return {name: rng.lognormal(0, 1, count) for name in STATISTICS} | {
        **{
            "source_id": row,
            "curve": row,
            "group": row.copy(),
            "on_sky": row.copy(),
            "input": 0 * row,
        },
        **{
            "score": np.linspace(1, -1, count) - 2 * (row >= count / 2),
            "kind": np.full(count, "flare"),
        },
        **{"ra": rng.uniform(0, 2, count), "dec": rng.uniform(0, 2, count)},
        **{"event_mjd": 59000.0 + row, "period": 1.05**row, "p_value": row / count},
    }


def ranks(sources, verdicts):
    label = np.full(len(sources["score"]), UNVETTED)
    label[list(verdicts)] = list(verdicts.values())
    return np.argsort(in_order(sources | {"label": label})["curve"])


@pytest.mark.parametrize("verdicts", [{}, {3: UNSURE, 400: UNSURE}])
def test_with_no_verdicts_the_order_is_unchanged(verdicts):
    assert ranks(unrelated(), verdicts).tolist() == list(range(600))


@pytest.mark.parametrize("shared", [["event_mjd"], ["period"], ["ra", "dec"], STATISTICS])
def test_an_artefact_lowers_its_likes(shared):
    verdicts, falls = {0: VARIABLE, 1: VARIABLE, 2: ARTEFACT, 3: ARTEFACT}, []
    for sources in map(unrelated, range(7)):  # One source's fall depends on what it was like.
        before = ranks(sources, verdicts)[30]
        for name in shared:
            sources[name][30] = sources[name][2]
        falls.append(ranks(sources, verdicts)[30] - before)
    assert np.median(falls) > 4


@pytest.mark.parametrize("verdict", [VARIABLE, STABLE])
def test_only_an_artefact_says_anything_of_its_epoch_or_its_neighbours(verdict):
    sources = unrelated()
    before = ranks(sources, {2: verdict})
    for name in ("event_mjd", "period", "ra", "dec"):
        sources[name][30] = sources[name][2]
    assert np.array_equal(ranks(sources, {2: verdict}), before)


def test_the_same_time_in_another_field_is_another_epoch():
    sources = unrelated() | {"field": np.arange(600) % 2}
    before = ranks(sources, {2: ARTEFACT})
    sources["event_mjd"][31] = sources["event_mjd"][2]
    assert np.array_equal(ranks(sources, {2: ARTEFACT}), before)


@pytest.mark.parametrize("seed", range(3))
def test_rounds_of_verdicts_find_the_sort_that_is_wanted(seed):
    sources, verdicts = unrelated(seed), {}
    wanted = sources["scatter_sigma"] > 2
    sources["amplitude"][wanted] *= 10
    for _ in range(6):
        asked = [row for row in np.argsort(ranks(sources, verdicts)) if row not in verdicts][:10]
        verdicts |= {row: VARIABLE if wanted[row] else STABLE for row in asked}
    assert wanted[list(verdicts)].sum() > 1.5 * wanted[:60].sum()


def test_verdicts_change_the_order_and_a_rejected_source_is_no_candidate(made_up):
    rows = made_up(1, 0.1, sources=300)[0]
    blind = trainkit.search(rows, QUICK).to_pandas()
    labels = blind.loc[[0, 1, 5, 200], ["source_id"]]
    labels["label"] = ["Artefact", "unsure", "variable", "variable"]
    vetted = trainkit.search(rows, QUICK, labels=labels).to_pandas()
    count = np.sum(blind["status"] != "not_selected")
    assert vetted["status"][[0, count - 1, count]].tolist() == [
        "candidate",
        "suspect",
        "not_selected",
    ]
    assert vetted["vetted"][[0, count - 1, count]].tolist() == ["variable", "artefact", "variable"]
    assert vetted["score"].dropna().is_monotonic_decreasing
    same = ["p_value", "q_value", "kind"]
    vetted, blind = (found.set_index("source_id").sort_index() for found in (vetted, blind))
    pd.testing.assert_frame_equal(vetted[same], blind[same])
    assert vetted["blind_score"].equals(blind["score"])


def test_an_id_is_matched_as_it_is_spelled():
    rows = {"source_id": np.array(["12", "12.0", "a"])}
    labels = pd.DataFrame({"source_id": ["12.0"], "label": ["unsure"]})
    assert vetted_labels(labels, rows).tolist() == [UNVETTED, UNSURE, UNVETTED]


def test_known_sources_are_astropys_nearest():
    rng = np.random.default_rng(1)
    ours, theirs = (
        {"ra": rng.normal(0, 0.03, n) % 360, "dec": rng.normal(60, 0.01, n)} for n in (300, 80)
    )
    row, apart, _ = SkyCoord(**ours, unit="deg").match_to_catalog_sky(
        SkyCoord(**theirs, unit="deg")
    )
    found, near = known_sources(pd.DataFrame(theirs), ours, 8), apart.arcsec < 8
    assert 50 < near.sum() < 250
    assert found["known"].tolist() == np.where(near, [f"row {i + 1}" for i in row], "").tolist()
    np.testing.assert_allclose(
        found["known_separation"], np.where(near, apart.arcsec, np.nan), 1e-6
    )


def test_known_sources_with_names_sexagesimal_positions_and_gaps(tmp_path):
    (path := tmp_path / "known.csv").write_text(
        "Name;RAJ2000;DEJ2000\nlost;;\nB1;01:00:00;-00:30:00\n"
    )
    ours = {"ra": np.array([15, np.nan, 15, 15]), "dec": np.array([-0.5, np.nan, 0.5, -0.5005])}
    assert known_sources(path, ours, 5)["known"].tolist() == ["B1", "", "", "B1"]
    with pytest.raises(simgen.InputError, match="have no ra and dec"):
        known_sources(path, {"source_id": np.arange(3)}, 5)
