"""The share of sources that vary, on surveys in which it is known."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import trainkit

survey = runpy.run_path(Path(__file__).with_name("varying.py"))["survey"]
QUICK = trainkit.Search(injections=0)
FEW = {"maps": False, "injections": 5000, "stable": 0, "seed": 1}


def fractions(rows, **options):
    return trainkit.completeness(search=trainkit.search(rows, QUICK, **options), **FEW)


@pytest.fixture(scope="module")
def rows():
    return survey(0, 800, share=0.3)[0]


@pytest.fixture(scope="module")
def found(rows):
    return trainkit.search(rows, QUICK)


@pytest.fixture(scope="module")
def plain(found):
    return trainkit.completeness(search=found, **FEW)


def test_the_intervals_hold_the_true_share_where_many_are_missed():
    held, counted, corrected = [], [], []
    for seed in range(4):
        rows, truth = survey(seed, 2500, share=0.3, faintest=4)
        bins = pd.DataFrame(fractions(rows).fractions_table()).query("sources > 20")
        assert bins.fraction[bins.completeness > 0.5].notna().all()
        assert bins.fraction[bins.completeness < 0.5].isna().all()
        for one in bins.dropna().itertuples():
            binomial = stats.binomtest(round(truth * one.sources), one.sources).proportion_ci()
            assert one.high - one.low < 2 * (binomial.high - binomial.low)
            held.append(one.low <= truth <= one.high)
            if one.completeness < 0.75:
                counted.append(one.candidates / one.sources / truth)
                corrected.append(one.fraction / truth)
    assert stats.binom.cdf(sum(held), len(held), 0.95) > 0.005
    # Each of these rests on about 50 candidates.
    assert np.mean(corrected) == pytest.approx(1, abs=3 / np.sqrt(50 * len(corrected)))
    assert np.mean(counted) < 0.75


def test_injections_record_the_rms_that_the_search_measures(rows):
    scintillation = trainkit.search(rows, trainkit.Search(injections=600), seed=1).injections
    made = pd.DataFrame(scintillation).query("family == 'scintillation' and snr > 50")
    made = made[made.true_rms > 0.05]
    assert (made.excess_rms / made.true_rms).median() == pytest.approx(1, abs=0.05)
    assert (made.true_amplitude / made.excess_rms).median() > 4


def test_a_faint_host_does_not_seem_new_in_a_catalogue_that_has_every_row(rows):
    made = pd.DataFrame(trainkit.search(rows, trainkit.Search(injections=2000), seed=1).injections)
    slight = made.query("true_rms < 0.05 and snr < snr.quantile(0.15)")
    assert len(slight) > 20 and not (slight.kind == "new").any()


def test_a_source_that_two_fields_show_counts_once(rows, plain):
    twice = fractions(pd.concat([rows.assign(field="a"), rows.assign(field="b")]))
    assert twice.fractions_table()["sources"].sum() == pytest.approx(800, abs=3)  # Chance pairs.
    once = plain.overall_fraction.fraction
    assert twice.overall_fraction.fraction == pytest.approx(once, rel=0.05)


def test_verdicts_are_honoured(rows, found, plain):
    large = found.to_pandas().query("status == 'candidate' and excess_rms > 0.1")
    labels = large.assign(label=np.resize(["variable", "artefact"], len(large)))
    vetted = fractions(rows, labels=labels[["source_id", "label"]]).overall_fraction
    assert (vetted.candidates, vetted.false) == (np.sum(labels.label == "variable"), 0)
    assert plain.overall_fraction.false > 0
    assert vetted.fraction == pytest.approx(plain.overall_fraction.fraction / 2, rel=0.1)


def test_flagged_variables_are_made_up_for_whether_or_not_they_are_vetted(rows, plain):
    north = [trainkit.Flag("north", "It is in the north.", lambda s: s.sources["dec"] > 0.4)]
    listed = trainkit.search(rows, QUICK, rules=north).to_pandas()
    labels = listed.query("status == 'suspect'")[["source_id"]]
    blind, vetted = (
        fractions(rows, rules=north, labels=x).overall_fraction for x in (None, labels)
    )
    assert blind.completeness < 0.75 < vetted.completeness
    assert blind.low < plain.overall_fraction.fraction < blind.high
    assert vetted.fraction == pytest.approx(plain.overall_fraction.fraction, rel=0.05)


def test_there_is_no_fraction_without_injections_near_the_limit(found):
    large = {"types": ["periodic"], "scintillation_fraction": 0, "min_injected_amplitude": 2}
    result = trainkit.completeness(search=found, **large, **FEW)
    assert result.overall_fraction is None and result.plot_fractions().axes


def test_the_command_writes_the_table_and_the_figure_for_the_stated_rms(cli, rows, tmp_path):
    trainkit.search(rows, QUICK, output=tmp_path / "search")
    options = ("--search", tmp_path / "search", "--no-maps", "--injections", 3000, "--min-rms", 0.3)
    summary = cli.json("trainkit", "completeness", *options, "--seed", 1, "-o", tmp_path / "out")
    overall = summary["variable_fraction"]
    assert overall["low"] < 0.3 * np.log(2) / np.log(20) < overall["high"]
    assert pd.read_csv(tmp_path / "out/fractions.csv").sources.sum() == 800
    assert (tmp_path / "out/fractions.png").exists()
