"""Whatever the command, --overwrite replaces only that command's own results."""

import shutil

import numpy as np
import pandas as pd
import pytest

import trainkit


def test_a_campaign_keeps_other_files_in_its_folders(cli, tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("mine.fits", "field0007-003.fits"):
        (tmp_path / "images" / name).write_text("before")
    options = ("--level", "image", "--fields", 1, "--jobs", 1, "-o", tmp_path, "--overwrite")
    cli("simgen", "campaign", "rowlinson2019-images", *options)
    assert [path.name for path in (tmp_path / "images").iterdir()] == ["mine.fits"]


def test_only_a_set_replaces_a_set(cli, tmp_path):
    (tmp_path / "obs.ms").mkdir()
    (tmp_path / "obs.ms" / "table.dat").write_text("mine")
    assert "is a folder" in cli.error("simgen", "sky", "-o", tmp_path / "obs.ms", "--overwrite")


def test_features_do_not_replace_a_light_curve_of_the_folder(cli, tmp_path):
    (tmp_path / "a.csv").write_text("mjd,flux_jy,flux_err_jy\n59000,1,0.1\n59001,1,0.1\n")
    error = cli.error("trainkit", "features", tmp_path, "-o", tmp_path / "a.csv", "--overwrite")
    assert "would be lost" in error


def test_clean_survives_a_sparse_array(cli, data, tmp_path):
    pytest.importorskip("casacore")
    shutil.unpack_archive(data / "measurement-sets" / "lofar.MS.tgz", tmp_path)
    (tmp_path / "sky.csv").write_text("ra,dec,flux\n24.422081,33.159759,100\n")
    template, made = next(tmp_path.glob("*.MS")), tmp_path / "made.ms"
    cli(
        "simgen",
        "ms",
        "--sky",
        tmp_path / "sky.csv",
        "--template",
        template,
        "--seed",
        1,
        "-o",
        made,
    )
    summary = cli.json("simgen", "image", made, made, "-o", tmp_path / "image.fits")
    assert summary["peak_jy"] == pytest.approx(100, rel=0.01)
    assert summary["visibilities"] == 928


def test_detections_match_only_within_their_field():
    truth = pd.DataFrame({"field": ["a", "b"], "ra": [10, 10.5], "dec": 0.0, "peak": 1.0})
    found = pd.DataFrame({"field": "a", "ra": [10, 10.5], "dec": 0.0})
    result = trainkit.completeness(truth=truth, detections=found, radius=5, reference_rms=0.1)
    assert result.summary()["recovered"] == {"detected": 1}


def test_a_mistyped_row_number_does_not_shift_the_labels(cli, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(1).normal(size=(4, 31, 31)))
    (tmp_path / "labels.csv").write_text("index,label\n3,real\n2,real\n1,bogus\n99,bogus\n")
    inputs = ("--stamps", tmp_path / "a.npy", "--labels", tmp_path / "labels.csv")
    assert "correct its numbers" in cli.error(
        "trainkit", "build", *inputs, "-o", tmp_path / "set.h5"
    )
