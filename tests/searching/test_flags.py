"""Each flag catches its artefact, which is a candidate without it; and users' tests and flags."""

import numpy as np
import pandas as pd
import pytest

import trainkit
from simgen import InputError
from trainkit.searching.flags.flag import FLAGS

QUICK = trainkit.Search(injections=0)


def jitter(survey, rows, size=0.3):
    survey.true[rows] *= survey.rng.lognormal(0, size, survey.true[rows].shape)


def shared_event(plain):
    survey = plain(1, 600, faintest=20)
    survey.true[:6, 12] += 30
    return survey, np.arange(6)


def shared_gap(plain):
    survey = plain(2, 1000, faintest=15)
    strip = np.flatnonzero(np.abs(survey.dec - 0.2) < 0.03)
    survey.true[strip, 15:] = np.nan
    return survey, strip


def shared_pattern(plain):
    survey = plain(3, 1000)
    survey.true[::10] *= 1 + survey.rng.uniform(0.03, 0.15, (100, 1)) * survey.rng.normal(size=30)
    return survey, np.arange(0, 1000, 10)


def beside_others(plain, own, theirs):
    survey, rows = plain(4, 600), np.arange(30)
    survey.true[rows], survey.true[rows + 30] = own, theirs
    survey.ra[rows], survey.dec[rows] = survey.ra[rows + 30], survey.dec[rows + 30] + 0.003
    jitter(survey, rows)
    return survey, rows


def bright_neighbour(plain):
    return beside_others(plain, 20, 280)


def split(plain):
    survey, rows = beside_others(plain, 20, 20)
    jitter(survey, rows + 30)
    return survey, np.arange(60)


def edge(plain):
    survey = plain(5, 600, faintest=15)
    rows = np.flatnonzero(np.hypot(survey.ra - 150, survey.dec) > 1.15)
    jitter(survey, rows)
    return survey, rows


def saturated(plain):
    survey = plain(6, 1000, faintest=20)
    survey.true[:100] = survey.levels(100, 200) * 3
    jitter(survey, np.arange(100), 0.02)
    jitter(survey, np.arange(10))
    return survey, np.arange(100)


def fragment(plain):
    survey, rows = plain(7, 600, faintest=20), np.arange(8)
    survey.true[rows] = 100
    survey.true[rows, 2 + 3 * rows] *= 3
    survey.true[np.ix_(rows, np.flatnonzero(np.arange(30) % 3 == 1))] = np.nan
    survey.true[rows, 3:-3:3] = np.nan
    return survey, rows


def one_exposure(plain):
    survey, rows = plain(8, 300, faintest=20, paired=20), np.arange(8)
    survey.true[rows, 5 * rows] *= 3
    return survey, rows


def unsteady_fit(plain):
    survey, rows = plain(9, 400, faintest=20, paired=60), np.arange(10)
    survey.true[rows] = 30
    jitter(survey, rows, 0.08)
    return survey, rows


def calendar(plain):
    survey, rows = plain(10, 300, 60, faintest=50), np.arange(3)
    survey.true[rows] *= 1 + 0.2 * np.sin(2 * np.pi * survey.time * 1.0027379 + rows[:, None])
    return survey, rows


ARTEFACTS = [
    *(shared_event, shared_gap, shared_pattern, bright_neighbour, split, edge, saturated),
    *(fragment, one_exposure, unsteady_fit, calendar),
]
NAMES = [flag.name for flag in FLAGS]


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_a_flag_makes_suspects_of_its_artefacts_and_changes_no_q_value(plain, artefact):
    (survey, rows), name = artefact(plain), artefact.__name__
    alone, none = survey.found(without=tuple({*NAMES} - {name})), survey.found(without=(*NAMES,))
    assert alone.q_value.equals(none.q_value)
    passed = none.index[none.status == "candidate"].intersection(rows)
    assert len(passed) >= max(3, len(rows) / 10)
    assert np.mean(alone.status[passed] == "suspect") >= 0.85
    assert set(alone["flags"][alone.status == "suspect"]) == {name}
    assert np.mean(alone["flags"].drop(rows) != "") < 0.15


def test_every_flag_is_tried():
    assert {*NAMES} == {"refuted", *(artefact.__name__ for artefact in ARTEFACTS)}


@pytest.mark.parametrize("artefact", [shared_gap, shared_pattern])
def test_a_dead_strip_or_the_seeing_makes_hardly_any_candidates(plain, artefact):
    assert np.sum(artefact(plain)[0].found().status == "candidate") <= 3


def test_a_shared_gap_does_not_hide_another_change(plain):
    survey, strip = shared_gap(plain)
    jitter(survey, strip[:1], 0.5)
    assert survey.found().status[strip[0]] == "candidate"


def test_a_great_flare_is_not_explained_by_slight_ones(plain):
    survey = plain(1, 600, faintest=20)
    survey.true[:6, 12] += 7
    survey.true[6, 12] += 300
    found = survey.found()
    assert found["flags"][[0, 6]].tolist() == ["shared_event", ""]


def test_a_speck_beside_a_variable_does_not_flag_it(plain):
    survey, rows = beside_others(plain, 20, 280)
    jitter(survey, rows[:3] + 30)
    assert survey.found().status[rows[:3] + 30].eq("candidate").all()


def test_a_variable_that_is_often_missed_is_no_fragment(plain):
    survey, rows = fragment(plain)
    survey.true[rows] = np.where(np.isnan(survey.true[rows]), np.nan, 50)
    jitter(survey, rows, 0.6)
    assert survey.found().status[rows].eq("candidate").all()


def test_real_variables_teach_no_limit(made_up):
    assert not any(trainkit.search(made_up(1, 0.3)[0], QUICK).searcher.limits.values())


@pytest.fixture(scope="module")
def overlapping(plain):
    """Two fields share 100 sources: 0 varies in both, 1 in the first alone, and 2 is fast."""
    one, two = plain(11, 300, faintest=50), plain(12, 300, faintest=50)
    two.time, two.true[:100] = one.time + 0.5, one.true[:100]
    two.ra += 2
    two.ra[:100], two.dec[:100] = one.ra[:100], one.dec[:100] + 3 / 3600
    fast = one.rng.lognormal(0, 0.3, 30)  # In another order, but of one variance in both.
    for survey in (one, two):
        survey.true[0] *= 1 + 0.3 * np.sin(survey.time / 40)
        survey.true[2] *= survey.rng.permutation(fast)
    one.true[1] *= 1 + 0.3 * np.cos(one.time / 30)
    return pd.concat([one.rows().assign(field="A"), two.rows().assign(field="B")])


def test_the_report_counts_a_suspect_of_two_fields_once(overlapping, tmp_path):
    labels = pd.DataFrame({"source_id": [0, 0], "field": ["A", "B"], "label": "artefact"})
    found = trainkit.search(overlapping, QUICK, labels=labels, output=tmp_path)
    once = found.summary()["suspects"]
    assert once < (found.ranked["status"] == "suspect").sum()
    assert f" {once} suspects" in (tmp_path / "report.html").read_text()


def test_another_field_confirms_or_refutes_and_a_source_counts_once(overlapping):
    found = trainkit.search(overlapping, QUICK)
    listed = found.to_pandas().set_index(["field", "source_id"]).sort_index()
    assert listed.confirmed_by["A"][:3].tolist() == ["B", "", ""]
    assert listed["flags"]["A"][:3].tolist() == ["", "refuted", ""]
    assert listed.status["A"][:3].tolist() == ["candidate", "suspect", "candidate"]
    summary = found.summary()
    assert (summary["sources"], summary["duplicates"], summary["confirmed"]) == (500, 100, 1)
    assert (summary["candidates"], summary["over_10_percent"]) == (2, 2)
    assert (summary["suspects"], summary["flags"]) == (1, {"refuted": 1})
    apart = trainkit.search(overlapping.eval("ra = ra + 9 * (field == 'B')"), QUICK).to_pandas()
    assert listed.score["A", 0] > apart.set_index(["field", "source_id"]).score["A", 0]
    again = found.judge(overlapping.query("field == 'A' and source_id < 3"))
    np.testing.assert_allclose(again["score"], listed.score["A"][:3])


def test_a_verdict_promotes_a_suspect(overlapping):
    labels = pd.DataFrame({"field": "A", "source_id": [1], "label": "variable"})
    first = trainkit.search(overlapping, QUICK, labels=labels).to_pandas().iloc[0]
    assert (first.source_id, first.status, first["flags"]) == (1, "candidate", "refuted")
    assert first.score > 0 > first.blind_score


def zigzag(time, change, sigma):
    return np.sum(change / sigma * (-1) ** np.arange(len(time))) / np.sqrt(len(time))


OWN = [
    trainkit.ChangeTest("zigzag", lambda series: series.each(zigzag)),
    trainkit.Flag("south", "It lies in the south.", lambda series: series.sources["dec"] < 0),
]


def test_a_users_own_test_and_flag(plain, tmp_path):
    survey = plain(13, 300, 100)
    survey.true[:2] = 10 + 0.8 * (-1) ** np.arange(100)
    survey.time += np.random.default_rng(1).uniform(-1.4, 1.4, 100)
    survey.dec[:2] = 0.5, -0.5
    found = trainkit.search(survey.rows(), QUICK, rules=OWN, output=tmp_path / "a")
    listed = survey.by_id(found)
    assert listed.kind[:2].tolist() == ["zigzag"] * 2 and listed.zigzag_sigma[0] > 4  # 5.6 +- 0.4.
    assert listed.status[:2].tolist() == ["candidate", "suspect"]
    assert found.flag_reasons[listed["flags"][1]] == "It lies in the south."

    few = survey.rows().query("source_id < 2")
    judged = trainkit.read_search(tmp_path / "a", OWN).judge(few)
    np.testing.assert_allclose(judged["score"], listed.score[:2])
    with pytest.raises(InputError, match="of your own, 'south'"):
        trainkit.apply_search(tmp_path / "a", few)
    with pytest.raises(InputError, match="of your own, 'south'"):
        trainkit.search(update=tmp_path / "a")


def test_a_test_can_be_switched_off(plain):
    survey = plain(14, 300, faintest=20)
    survey.true[0, 9] -= 10
    found = survey.found(without=("dip", "periodic"))
    assert (survey.found().status[0], found.status[0]) == ("candidate", "not_selected")
    assert "dip_sigma" not in found and "dip" not in set(found.kind)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": ("edges",)}, "edge"),
        ({"without": ("flare",), "kind": "flare"}, "no test"),
        ({"rules": [trainkit.Flag("edge", "", len)]}, "that no other has"),
        ({"rules": [trainkit.Flag("odd", "", lambda series: [True])]}, "each of the 60 sources"),
    ],
)
def test_rules_that_do_not_fit_are_refused(plain, options, message):
    with pytest.raises(InputError, match=message):
        plain(15, 60, 8).found(**options)
