"""Our own results, written as tables and read back."""

import numpy as np
import pandas as pd
import pytest

import simgen
from simgen import Detection, InputError, Reading, Survey
from trainkit import features


@pytest.fixture(scope="module")
def made():
    """Curves in two fields and bands, with forced fits that don't count, and sources unseen."""
    survey = Survey(epochs=6, bands=(60e6, 150e6), fields=2, rms=0.05)
    truth = simgen.grid(simgen.Grid(levels=2), survey)
    curves = simgen.inject(truth, detection=Detection(policy="trap1", margin=2), seed=1)
    curves = curves.where(curves.measurements["epoch"] != 3)
    assert 0 in curves.counts
    return curves


@pytest.mark.parametrize("way", ["to_pandas", "to_astropy", "csv", "ecsv", "fits", "parquet"])
def test_curves_come_back_whole(made, tmp_path, way):
    if way.startswith("to_"):
        table = getattr(made, way)()
    else:
        simgen.write_curves(made, table := tmp_path / f"a.{way}")
    read = simgen.read_catalogue(table)
    for part in ("sources", "epochs", "measurements", "offsets", "policy", "threshold"):
        np.testing.assert_equal(getattr(read, part), getattr(made, part))
    pd.testing.assert_frame_equal(
        features(table), features(made), check_dtype=False, check_like=True
    )


def test_real_curves_come_back_with_their_own_positions():
    rows = {"id": [*"aab"], "mjd": [1, 2, 1], "flux_Jy": [1, 2, 3], "err": [1] * 3}
    curves = simgen.read_catalogue(rows | {"ra": [1, 1.001, 5], "dec": [0] * 3})
    read = simgen.read_catalogue(curves.to_pandas())
    np.testing.assert_equal(
        (read.sources, read.measurements), (curves.sources, curves.measurements)
    )


def test_features_in_csv_keep_their_policy(cli, made, tmp_path):
    simgen.write_curves(made, tmp_path / "a.h5")
    cli("trainkit", "features", tmp_path / "a.h5", "-o", tmp_path / "f.csv")
    again = cli.json("trainkit", "features", tmp_path / "f.csv", "-o", tmp_path / "g.csv")
    assert again["policy"] == "trap1"


@pytest.mark.parametrize("name", ["a.csv", "a.fits", "a.h5", "a.vot"])
@pytest.mark.parametrize(
    "survey",
    [
        Survey(epochs=4, cadence=7, rms=1e-3),
        Survey(epoch_table=pd.DataFrame({"mjd": 59000 + np.arange(40.0), "rms (mJy)": 3})),
    ],
)
def test_a_truth_table_keeps_its_epochs(tmp_path, name, survey):
    simgen.write_truth(truth := simgen.grid(simgen.Grid(levels=2), survey), tmp_path / name)
    first, again = (simgen.inject(t, seed=1) for t in (truth, simgen.read_truth(tmp_path / name)))
    np.testing.assert_equal((again.epochs, again.measurements), (first.epochs, first.measurements))


@pytest.mark.parametrize(
    "command",
    [
        "trainkit features a.h5 -o out.csv",
        "trainkit build --stable a.h5 --variable b.h5 -o out.h5",
        "trainkit search a.h5 -o out",
        "simgen inject --into a.h5 -o out.h5",
        "simgen stable --like a.h5 -o out.h5",
    ],
)
def test_reading_options_are_refused_for_our_own_files(cli, made, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("a.h5", "b.h5"):
        simgen.write_curves(made, name)
    assert "--policy has no effect on a.h5" in cli.error(*command.split(), "--policy", "vast")
    assert simgen.read_catalogue("a.h5", Reading(policy="trap1")).policy == "trap1"


def test_a_source_is_found_by_its_id():
    rows = {"id": [7, 7, 8], "field": [*"ABB"], "mjd": [1] * 3, "flux_Jy": [1, 2, 3]}
    curves = simgen.read_catalogue(rows | {"err": [1] * 3})
    assert curves.source("8").measurements["flux"] == [3]
    assert curves.source(7, "B").measurements["flux"] == [2]
    for source, message in ((7, "give the `field`"), (9, "no source has the ID 9")):
        with pytest.raises(InputError, match=message):
            curves.source(source)
    assert "<th>rows_read</th>" in curves._repr_html_()


def test_a_plot_shows_each_measurement(made):
    (axes,) = made.plot(1).axes
    drawn = np.concatenate([bars.lines[0].get_ydata() for bars in axes.containers])
    np.testing.assert_allclose(
        np.sort(drawn), np.sort(made.curve(np.argmax(made.counts > 0))["flux"])
    )
