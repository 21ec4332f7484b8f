"""Building, training and applying, on simulated surveys."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

import simgen
import trainkit
from simgen import Detection, Grid, Stable, Survey
from trainkit import Training
from trainkit.learning import ranking


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    survey = Survey(bands=(150e6, 180e6))
    simgen.write_stable(folder / "stable.h5", Stable(sources=2000), survey=survey, seed=1)
    for seed in (1, 2):
        simgen.write_injection(folder / f"v{seed}.h5", simgen.grid(), survey=survey, seed=seed)
    inputs = ("--stable", folder / "stable.h5", "--variable", folder / "v?.h5")
    cli("trainkit", "build", *inputs, "-o", folder / "set.h5")
    (folder / "model").mkdir()
    trainkit.train(folder / "set.h5", seed=1).save(folder / "model")
    return folder


@pytest.fixture(scope="module")
def quickstart(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quickstart")
    cli("trainkit", "run", "quickstart", "-o", folder)
    return folder


def test_the_quickstart_finds_a_30_sigma_turn_on(quickstart):
    listed = pd.read_csv(quickstart / "candidates.csv")
    turn_on = listed.query("family == 'turn_on' and quiescent == 0 and 0.6 < peak < 0.7")
    assert turn_on[["status", "channel"]].to_numpy().tolist() == [["candidate", "new_source"]]
    assert listed["score"].dropna().is_monotonic_decreasing
    curves = simgen.inject(simgen.grid(Grid(types="turn_on", peaks=30 * 0.02)), 200, seed=5)
    assert (trainkit.apply(quickstart / "logistic", curves)["status"] == "candidate").sum() == 200


def test_the_report_has_the_papers_figures(quickstart):
    page = (quickstart / "report.html").read_text()
    for number in (1, *range(3, 14)):
        assert f"Figure {number})" in page
    assert ".writing-" not in page
    assert "tell the classes apart" not in page


def test_a_set_accounts_for_every_source(folder):
    dataset = trainkit.read_dataset(folder / "set.h5")
    rows = pd.DataFrame(dataset.rows)
    # Both bands of both realisations, even from different files.
    assert (
        rows.query("label == 1").groupby(["family", "peak", "quiescent"])["group"].nunique().max()
        == 1
    )
    assert rows.query("label == 1").groupby("group").size().max() == 4
    counts = dataset.meta["inputs"][0]["counts"]
    assert rows.query("label == 0")["source_id"].nunique() + counts["undetected"] == 2000
    assert counts["undetected"] > 0
    last = dataset.light_curve(len(dataset) - 1).curve(0)
    assert last["flux"][last["band"] == "180"].max() == rows["max_flux"].iloc[-1]
    with h5py.File(folder / "set.h5") as file:
        assert file["rows/max_flux"].attrs["unit"] == "Jy"
        assert file["rows/eta"].chunks


@pytest.mark.parametrize("name", ["thresholds", "logistic", "margin"])
def test_a_saved_model_gives_the_same_scores(folder, tmp_path, name):
    trained = trainkit.train(folder / "set.h5", Training(model=name), seed=1)
    trained.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.json", "model.json"]
    rows = trained.dataset.rows
    np.testing.assert_array_equal(
        trainkit.load_model(tmp_path).score(rows), trained.model.score(rows)
    )


def test_a_model_refuses_another_policy(cli, folder, tmp_path):
    simgen.write_stable(
        tmp_path / "vast.h5", Stable(sources=20), detection=Detection(policy="vast")
    )
    error = cli.error(
        "trainkit", "apply", folder / "model", tmp_path / "vast.h5", "-o", tmp_path / "c.csv"
    )
    assert "'vast'" in error
    inputs = ("--stable", tmp_path / "vast.h5", "--variable", folder / "v1.h5")
    assert "policy" in cli.error("trainkit", "build", *inputs, "-o", tmp_path / "set.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["vast.h5"]


def test_rows_far_from_the_training_set_are_flagged(folder):
    def flagged(flux, epochs):
        settings = Stable(sources=5, min_flux=flux, max_flux=flux)
        curves = simgen.stable(settings, survey=Survey(epochs=epochs), seed=1)
        return set(trainkit.apply(folder / "model", curves, all_rows=True)["outside_training"])

    assert (flagged(1, 10), flagged(1000, 10), flagged(1, 100)) == ({False}, {True}, {True})


def test_one_point_is_not_judged(folder):
    curves = simgen.stable(Stable(sources=5, min_flux=1), survey=Survey(epochs=1), seed=1)
    listed = trainkit.apply(folder / "model", curves)
    assert (
        listed[["status", "note"]].to_numpy().tolist() == [["not_judged", "no usable eta or V"]] * 5
    )


def test_a_source_that_appears_faintly_and_then_flares_is_found(folder):
    truth = simgen.grid(Grid(types="slow_rise", peaks=1.7))
    listed = trainkit.apply(folder / "model", simgen.inject(truth, 100, seed=1), all_rows=True)
    assert (listed["sigma_worst"] < 8).sum() > 20
    assert (listed["status"] == "candidate").mean() > 0.9


def test_a_one_class_set_is_refused(cli, folder, tmp_path):
    output = ("-o", tmp_path / "out")
    assert "both classes" in cli.error(
        "trainkit", "build", "--stable", folder / "stable.h5", *output
    )
    both = ("--stable", folder / "*1.h5", "--variable", folder / "v?.h5")
    assert "both stable and variable" in cli.error("trainkit", "build", *both, *output)
    (tmp_path / "one.h5").write_bytes((folder / "set.h5").read_bytes())
    with h5py.File(tmp_path / "one.h5", "a") as file:
        file["rows/label"][:] = 0
    assert "both classes" in cli.error("trainkit", "train", tmp_path / "one.h5", *output)
    assert [path.name for path in tmp_path.iterdir()] == ["one.h5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[survey]\nrmss = 1", "in survey: unknown key 'rmss'. Did you mean 'rms'?"),
        ("realizations = 2", "unknown key 'realizations'. Did you mean 'realisations'?"),
        ("[[train]]\nmodle = 'margin'", "in train: unknown key 'modle'"),
        ("[[train]]\nmodel = 'logistc'", "unknown model 'logistc'"),
        ("[survey]\nrms = -1", "`rms` must be above 0 Jy"),
        ("[grid]\ntypes = ['nova']", "unknown family 'nova'"),
        ("stable_files = ['absent.csv']", "as --data"),
        ("kind = 'stamps'\nstamp_files = ['absent.npz']", "as --data"),
        ("stable.sources = 50\n[[train]]\nmodel = 'classes'", "unknown model 'classes'"),
        ("seed = = 1", "line 1"),
    ],
)
def test_a_bad_recipe_leaves_nothing(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    assert message in cli.error("trainkit", "run", tmp_path / "bad.toml", "-o", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]


def test_a_recipe_takes_its_epochs_from_a_table_in_memory(tmp_path, undrawn):
    log = pd.DataFrame({"mjd": 60000.0 + np.arange(7), "rms": 0.02, "frequency": 156e6})
    recipe = trainkit.Recipe(stable=Stable(sources=300), survey=Survey(epoch_table=log), seed=1)
    trainkit.run(recipe, tmp_path)
    assert simgen.read_curves(tmp_path / "stable.h5").epochs["mjd"].tolist() == log["mjd"].tolist()


def test_a_survey_recipe_finds_the_files_beside_it(tmp_path):
    (tmp_path / "log.csv").write_text("mjd,rms\n60000,0.02\n60003,0.02\n60007,0.02\n")
    (tmp_path / "sky.toml").write_text("[[mix]]\nfamily = 'fred'\n")
    tables = "stable.sources = 20\npopulation = {sources = 9, mix = 'sky.toml'}\n"
    (tmp_path / "s.toml").write_text(f"kind = 'survey'\n{tables}survey.epoch_table = 'log.csv'")
    made = trainkit.run(tmp_path / "s.toml", tmp_path / "out", seed=1)
    assert set(pd.read_parquet(made.catalogue)["mjd"]) == {60000, 60003, 60007}
    assert set(pd.read_csv(made.truth)["family"]) == {"fred"}


def test_overwriting_a_folder_keeps_the_users_files(cli, folder, tmp_path, undrawn):
    for name in ("notes.txt", "model.json", "estimators.skops"):
        (tmp_path / name).write_text("old")
    command = ("trainkit", "train", folder / "set.h5", "--model", "margin", "-o", tmp_path)
    assert "--overwrite" in cli.error(*command)
    cli(*command, "--overwrite")
    assert (tmp_path / "notes.txt").read_text() == "old"
    assert not (tmp_path / "estimators.skops").exists()
    assert json.loads((tmp_path / "model.json").read_text())["model"] == "margin"


def test_ranking_in_chunks_is_a_stable_sort(monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_ROWS", 7)
    score = np.random.default_rng(1).choice([np.nan, -1, 0.5, 2], 100)
    parts = np.split(np.arange(100), [0, 3, 40, 41])
    blocks = [
        {"score": score[part], "name": np.array([f"s{i}" for i in part], str)} for part in parts
    ]
    ranked = np.concatenate([chunk["name"] for chunk in ranking.best_first(blocks)])
    assert ranked.tolist() == [f"s{i}" for i in np.argsort(-score, kind="stable")]


def test_no_command_replaces_its_own_input(cli, folder, tmp_path, undrawn):
    curves = tmp_path / "stable.h5"
    curves.write_bytes(content := (folder / "stable.h5").read_bytes())
    error = cli.error(
        "trainkit", "apply", folder / "model", tmp_path / "*.h5", "-o", curves, "--overwrite"
    )
    assert "would be lost" in error
    (tmp_path / "logistic").mkdir()
    (tmp_path / "logistic" / "notes.txt").write_text("mine")
    recipe = "stable_files = ['stable.h5']\n[[train]]\nfeatures = ['eta', 'excess_v']"
    (tmp_path / "run.toml").write_text(recipe)
    cli("trainkit", "run", tmp_path / "run.toml", "-o", tmp_path, "--overwrite")
    assert curves.read_bytes() == content
    assert (tmp_path / "logistic" / "notes.txt").read_text() == "mine"
    assert trainkit.load_model(tmp_path / "logistic").features == ("eta", "excess_v")


def test_a_turn_on_is_not_called_stable_where_the_margin_cannot_be_applied(folder):
    rows = [
        (source, 59000 + day, 3 + 0.01 * (-1) ** day, 0.02) for source in (1, 2) for day in range(8)
    ]
    long = pd.DataFrame(rows[4:], columns=["source_id", "mjd", "flux_jy", "flux_err_jy"])
    listed = trainkit.apply(folder / "model", long, all_rows=True)
    assert dict(zip(listed["source_id"], listed["status"], strict=True)) == {
        1: "not_judged",
        2: "stable",
    }


@pytest.mark.parametrize(
    "options",
    [
        "margin --precision 0.5",
        "thresholds --penalty 5",
        "thresholds --false-positive-rate 0.01",
        "logistic --recall 0.5",
        "logistic --precision 0.5 --false-positive-rate 0.01",
    ],
)
def test_an_option_that_a_model_would_ignore_is_refused(cli, folder, tmp_path, options):
    error = cli.error(
        "trainkit", "train", folder / "set.h5", "--model", *options.split(), "-o", tmp_path
    )
    assert "has no effect" in error


def test_an_empty_list_of_catalogues_is_refused():
    stable = simgen.stable(Stable(sources=99), seed=1)
    dataset = trainkit.build(stable, simgen.inject(simgen.grid(), seed=1))
    with pytest.raises(simgen.InputError, match="empty list"):
        trainkit.apply(trainkit.train(dataset, seed=1).model, [])


def test_a_cut_that_passes_nothing_is_explained_and_its_remedy_works(tmp_path, undrawn):
    stable = simgen.stable(Stable(sources=1000, min_flux=1), seed=1)
    slight = simgen.Variability(min_amplitude=0.02, max_amplitude=0.05, transient_fraction=0)
    dataset = trainkit.build(stable, simgen.inject_into(stable, slight, seed=1))
    strict = trainkit.train(dataset, Training(prevalence=1e-5), output=tmp_path, seed=1)
    assert "use <code>trainkit search</code>" in (tmp_path / "report.html").read_text()
    low_recall, no_margin = strict.warnings
    assert "`false_positive_rate=0.01`" in low_recall and "--epoch-table" in no_margin
    assert "learnt to reject them" in trainkit.apply(strict.model, stable).attrs["notes"][0]
    advised = trainkit.train(dataset, Training(false_positive_rate=0.01), seed=1)
    listed = trainkit.apply(advised.model, stable).attrs
    assert (listed["candidates"], listed["notes"]) == (10, [])
    # Advice is neither what was already done, nor what the model would refuse.
    tight = trainkit.train(dataset, Training(false_positive_rate=0.001), seed=1)
    assert tight.main.held_out.recall < 0.1 and tight.warnings == [no_margin]
    fixed = trainkit.train(dataset, Training(model="thresholds", sigma_eta=9, sigma_v=9), seed=1)
    assert "give lower cuts" in fixed.warnings[0]
    dataset.rows["eta"][0] = dataset.rows["v"][0] = 1e3  # A stable source that passes every cut.
    rare = trainkit.train(dataset, Training(model="thresholds", prevalence=1e-5), seed=1)
    assert rare.warnings[0].startswith("No cut reaches a precision of 0.95;")


def test_apply_explains_rows_that_appear_late_or_are_unlike_the_training_set():
    stable = simgen.stable(Stable(sources=300, min_flux=1), seed=1)
    model = trainkit.train(trainkit.build(stable, simgen.inject_into(stable, seed=1)), seed=1).model
    assert "new_source" not in model.classifiers
    rows = [(source, 59000 + day, 3000 + (-1) ** day, 20) for source in (1, 2) for day in range(8)]
    long = pd.DataFrame(rows[2:], columns=["source_id", "mjd", "flux_jy", "flux_err_jy"])
    listed = trainkit.apply(model, long)
    assert listed["note"].tolist() == ["appears late, and the model has no margin to judge that"]
    _, late, far = listed.attrs["notes"]
    assert late.startswith("1 rows start after") and far.startswith("2 rows have a flux")


def test_a_report_shows_the_margin_that_was_asked_for(tmp_path, undrawn):
    models = Training(model="margin", prevalence=0.9), Training(model="logistic")
    made = trainkit.run(trainkit.Recipe(stable=Stable(sources=600), train=models), tmp_path, seed=1)
    held = made.held_out["margin-worst"]
    row = f"model</td><td>held out</td><td>{held['tp']}</td><td>{held['fp']}</td>"
    assert f"Margin-worst {row}" in made.report.read_text()
