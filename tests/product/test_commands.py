"""What the commands choose by default, and what their summaries and reports say."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simgen
import trainkit
from trainkit.report import training


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def peaks(cli, *arguments):
    return cli.json("simgen", *arguments)["peak_range_jy"]


def test_fluxes_are_those_of_the_recipe(cli):
    drawn = ("population", "--survey", "meerkat", "--seed", 1)
    assert peaks(cli, *drawn) == pytest.approx([0.0002, 0.02], rel=0.02)
    assert peaks(cli, *drawn, "--max-flux", 0.001) == pytest.approx([0.0002, 0.001], rel=0.02)
    cli("simgen", "stable", "--survey", "meerkat", "--sources", 50, "-o", "stable.h5")
    flux = simgen.read_curves("stable.h5").sources["peak"]
    assert 0.0002 <= flux.min() < flux.max() <= 0.1


def test_fluxes_that_a_recipe_leaves_open_follow_its_depth(cli, tmp_path):
    (tmp_path / "deep.toml").write_text("[survey]\nrms = 0.0002")
    assert peaks(cli, "grid", "--survey", "deep.toml") == pytest.approx([0.002, 0.5])
    assert peaks(cli, "grid", "--survey", "deep.toml", "--peaks", "1,2") == [1, 2]
    assert peaks(cli, "grid") == pytest.approx([0.2, 50])


def test_a_summary_leads_with_the_result(cli):
    made = cli("simgen", "stable", "--sources", 50, "--min-flux", 1, "-o", "stable.h5").stdout
    assert made.split()[:2] == ["sources", "50"] and made.split()[-2:] == ["output", "stable.h5"]
    assert cli("trainkit", "features", "stable.h5").stdout.split()[:2] == ["rows", "50"]
    Path("small.toml").write_text("seed = 1\nstable.sources = 300")
    assert cli("trainkit", "run", "small.toml").stdout.split()[:2] == ["held_out", "logistic"]


@pytest.mark.parametrize("program", ["simgen", "trainkit"])
def test_the_list_of_commands_gives_whole_sentences(cli, program):
    listed = cli(program, "--help").stdout.partition("Commands:")[2]
    assert "..." not in listed and listed.endswith(".\n")


def test_a_level_that_is_not_bracketed_is_shown_as_a_dash(cli):
    peaks = np.repeat([0.1, 0.2, 0.4], 10)
    pd.DataFrame({"id": range(30), "peak": peaks}).to_csv("truth.csv", index=False)
    pd.DataFrame({"id": range(3, 30)}).to_csv("found.csv", index=False)
    tables = ("--truth", "truth.csv", "--detections", "found.csv", "--reference-rms", 0.02)
    assert "transient  -, " in cli("trainkit", "completeness", *tables, "-o", "out").stdout


def test_a_missing_column_is_offered_each_name_once(cli):
    Path("truth.csv").write_text("source_id,peak\n1,0.1\n")
    Path("found.csv").write_text("ra,dec\n1,2\n")
    tables = ("--truth", "truth.csv", "--detections", "found.csv", "--reference-rms", 0.02)
    assert cli.error("trainkit", "completeness", *tables, "-o", "out").count("source_id") == 1


@pytest.fixture
def hosts():
    return simgen.stable(simgen.Stable(sources=400, min_flux=1), seed=1)


def test_a_report_draws_only_the_families_that_the_set_holds(hosts, monkeypatch):
    def drawn(dataset):
        return [sorted(a.get_title() for a in figure.axes) for figure in training._shapes(dataset)]

    monkeypatch.setattr(training, "picture", lambda figure, caption: figure)
    for family, without_curves in (("fred", [["fred"]]), ("eclipsing", [])):
        kinds = simgen.Variability(types=[family], scintillation_fraction=0)
        variables = simgen.inject_into(hosts, kinds, seed=1)
        trainkit.write_build(f"{family}.h5", hosts, variables)
        assert drawn(trainkit.read_dataset(f"{family}.h5")) == [[family]]
        assert drawn(trainkit.build(hosts, variables)) == without_curves


def test_a_set_of_injections_into_hosts_is_not_told_to_inject_into_hosts(hosts):
    shorter = hosts.where(hosts.measurements["epoch"] < 6)
    shorter.sources["group"] = np.arange(len(hosts))
    written = trainkit.write_build("set.h5", hosts, simgen.inject_into(shorter, seed=1))
    warnings = " ".join(written.checks["warnings"])
    assert "very sources that are the stable class" in warnings and "--into" not in warnings
    assert "a lower `simgen inject --threshold`" in warnings


def test_one_note_speaks_for_all_the_fields_that_it_holds_for():
    sparse = simgen.stable(simgen.Stable(sources=90), survey=simgen.Survey(fields=30), seed=1)
    (note,) = trainkit.assess_epochs(sparse).notes
    assert "and 29 more fields or bands, 300 of 300 epochs are left as they are" in note
