import h5py
import numpy as np
import pytest

import simgen


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_commands_agree_with_the_functions(cli, here):
    assert (
        cli.json("simgen", "grid", "--types", "all", "--cadence", 7, "-o", "g.h5")["curves"] == 440
    )
    cli("simgen", "inject", "g.h5", "--realisations", 3, "--rms", 0.05, "--seed", 4, "-o", "c.h5")
    survey = simgen.Survey(cadence=7, rms=0.05)
    expected = simgen.inject(simgen.grid(survey=survey), 3, seed=4)
    written = simgen.read_curves("c.h5")
    np.testing.assert_equal(written.measurements, expected.measurements)
    np.testing.assert_equal(written.sources, expected.sources)
    assert cli.json("simgen", "info", "c.h5")["recipe"]["survey"]["cadence"] == 7
    with h5py.File("c.h5") as file:
        assert file["measurements/flux"].attrs["unit"] == "Jy"
        assert file["sources/family"].asstr()[0] == "flare"


def test_a_drawn_seed_is_stored_and_repeats_the_run(cli, here):
    seed = cli.json("simgen", "stable", "--sources", 50, "-o", "a.h5")["seed"]
    first = simgen.read_curves("a.h5")
    assert first.meta["seed"] == seed
    again = simgen.stable(simgen.Stable(sources=50), seed=seed)
    np.testing.assert_equal(first.measurements, again.measurements)


def test_a_table_of_epochs(cli, here):
    (here / "epochs.csv").write_text("Date;RMS (mJy)\n2020-01-03;30\n2020-01-01;10\n")
    cli("simgen", "stable", "--sources", 5, "--epoch-table", "epochs.csv", "-o", "s.h5")
    epochs = simgen.read_curves("s.h5").epochs
    assert epochs["mjd"].tolist() == [58849, 58851]
    assert epochs["rms"].tolist() == pytest.approx([0.01, 0.03])


def test_a_users_own_truth_table_and_family(cli, here):
    (here / "mine.py").write_text("def dip(t, t0=2.0):\n    return 1.0 * (abs(t - t0) > 0.5)\n")
    (here / "truth.csv").write_text("Family,Peak (mJy),Quiescent (mJy),t0\ndip,9000,3000,4\n")
    command = ("simgen", "inject", "truth.csv", "--seed", 1, "-o", "c.h5")
    assert "--plugin" in cli.error(*command)
    cli(*command, "--plugin", "mine.py")
    flux = simgen.read_curves("c.h5").measurements["flux"]
    np.testing.assert_allclose(flux, np.where(np.arange(10) == 4, 3, 9), rtol=0.15)


def test_the_figure_of_the_shapes(cli, here):
    cli("simgen", "population", "--sources", 80, "--figure", "shapes.png")
    assert (here / "shapes.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("grid --types flair", "unknown family 'flair'. Did you mean 'flare'?"),
        ("grid --peaks 1 --quiescent 2", "peak is below its quiescent level"),
        ("grid --min-flux 5 --max-flux 1", "--min-flux (5) is above --max-flux (1)"),
        ("stable --rms -0.02", "--rms must be above 0 Jy, not -0.02"),
        ("stable --rms nan", "rms must be a finite number"),
        ("stable --rms 0.1,0.2", "rms has 2 values for 10 epochs"),
        ("stable --bands 150", "bands must be at least 100000 Hz"),
        ("grid --peaks 1,2 --levels 5", "--levels has no effect with --peaks"),
        ("stable --times 1,2 --epochs 5", "epochs has no effect"),
        ("stable --seed -1", "seed must be"),
        ("stable --sources 1000000000000", "GB of disk"),
        ("inject missing.h5", "missing.h5"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(cli, here, arguments, message):
    error = cli.error("simgen", *arguments.split(), "-o", "out.h5")
    assert message in error
    assert len(error.splitlines()) == 1
    assert names(here) == []


def test_damaged_newer_and_wrong_files_are_named(cli, here):
    cli("simgen", "grid", "-o", "grid.h5")
    (here / "cut.h5").write_bytes((here / "grid.h5").read_bytes()[:20_000])
    assert "cut.h5 is truncated" in cli.error("simgen", "inject", "cut.h5", "-o", "c.h5")
    cli("simgen", "stable", "--sources", 5, "-o", "s.h5")
    assert "a 'truth' file is needed" in cli.error("simgen", "inject", "s.h5", "-o", "c.h5")
    with h5py.File("grid.h5", "a") as file:
        file.attrs["format_version"] = 2
    assert "format version 2" in cli.error("simgen", "info", "grid.h5")
    assert names(here) == ["cut.h5", "grid.h5", "s.h5"]


def test_a_result_is_replaced_only_when_asked(cli, here):
    (here / "grid.h5").write_text("mine")
    assert "--overwrite" in cli.error("simgen", "grid", "-o", "grid.h5")
    assert (here / "grid.h5").read_text() == "mine"
    cli("simgen", "grid", "-o", "grid.h5", "--overwrite")
    assert len(simgen.read_truth("grid.h5")) == 440


@pytest.mark.parametrize("name", ["grid.h5", "grid.parquet"])
def test_a_truth_file_keeps_its_epochs(cli, here, name):
    (here / "epochs.csv").write_text("mjd\n59000\n59100\n59300\n")
    cli("simgen", "grid", "--epoch-table", "epochs.csv", "-o", name)
    if name.endswith(".h5"):
        (here / "epochs.csv").unlink()
    cli("simgen", "inject", name, "-o", "curves.h5")
    assert simgen.read_curves("curves.h5").epochs["mjd"].tolist() == [59000, 59100, 59300]


@pytest.mark.parametrize(
    ("columns", "values", "message"),
    [
        ("t0", "56327", "look like MJDs"),
        ("t0", "150", "after the survey's last epoch"),
        ("t_peak", "3", "'t_peak'"),
    ],
)
def test_a_truth_table_that_would_be_misread_is_refused(cli, here, columns, values, message):
    (here / "truth.csv").write_text(f"family,peak,quiescent,{columns}\nturn_on,2,1,{values}\n")
    assert message in cli.error("simgen", "inject", "truth.csv", "-o", "curves.h5")


def test_a_blank_spectral_index_is_the_surveys(cli, here):
    (here / "truth.csv").write_text(
        "family,peak,quiescent,spectral_index\nconstant,9,9,\nconstant,9,9,1\n"
    )
    cli(
        "simgen",
        "inject",
        "truth.csv",
        "--bands",
        "1e8,2e8",
        "--spectral-index",
        -1,
        "--seed",
        1,
        "-o",
        "c.h5",
    )
    flux = simgen.read_curves("c.h5").measurements["flux"].reshape(4, 10).mean(axis=1)
    np.testing.assert_allclose(flux, [9, 4.5, 9, 18], rtol=0.05)


@pytest.mark.parametrize("command", ["inject g.h5", "inject --into s.h5", "stable --sources 20"])
def test_light_curves_can_be_written_as_a_table(cli, here, command):
    cli("simgen", "grid", "--types", "flare", "-o", "g.h5")
    cli("simgen", "stable", "--sources", 20, "--seed", 1, "-o", "s.h5")
    for name in ("c.h5", "c.csv"):
        cli("simgen", *command.split(), "--seed", 1, "-o", name)
    assert names(here) == ["c.csv", "c.h5", "g.h5", "s.h5"]
    table, stored = (simgen.read_catalogue(name) for name in ("c.csv", "c.h5"))
    assert table.measurements["flux"] == pytest.approx(stored.measurements["flux"])
