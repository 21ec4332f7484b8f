import numpy as np
import pandas as pd
import pytest
from astropy.modeling.models import Moffat2D
from scipy import ndimage

from simgen import InputError, Workers
from simgen.stamps import (
    Cuts,
    Imaging,
    StampCounts,
    apply_cuts,
    inject_stamps,
    read_stamps,
    simulate_stamps,
)
from simgen.stamps.simulation.artefacts import ARTEFACTS
from simgen.stamps.simulation.detection import cut_out, detect
from simgen.stamps.simulation.profiles import Psf, Shape, correlate, moffat
from simgen.stamps.simulation.scene import CANVAS, Dice, Scene, Site
from simgen.stamps.simulation.transients import TRANSIENTS

ONE = Workers(jobs=1)


@pytest.mark.parametrize("beta", [2.5, 3.0, 4.5, 7.0])
def test_moffat_matches_astropy(beta):
    image = moffat(61, np.array([[0.3, -1.2, 500, 0, 0, 0]]), Psf(Shape.ellipse(3, 3, 0), beta))
    gamma = 3 / (2 * np.sqrt(2 ** (1 / beta) - 1))
    model = Moffat2D(500 * (beta - 1) / (np.pi * gamma**2), 30.3, 28.8, gamma, beta)
    assert model.fwhm == pytest.approx(3)
    np.testing.assert_allclose(image, model(*np.indices((61, 61))[::-1]), rtol=1e-4)
    assert image.sum() == pytest.approx(500, rel=0.002)


def test_correlate_matches_scipy_away_from_the_edges():
    rng = np.random.default_rng(0)
    image, weights = rng.normal(size=(12, 12)).astype("f4"), rng.normal(size=(5, 5))
    expected = ndimage.correlate(image, weights)
    np.testing.assert_allclose(
        correlate(image, weights)[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-5
    )


def test_detection_gives_the_optimal_significance_and_centres_a_trough():
    psf = Psf(Shape.ellipse(2.5, 2.5, 0), 4.0)
    image = moffat(CANVAS, np.array([[3.0, -2, -400, 0, 0, 0]]), psf)
    (peak,) = detect(image, np.full_like(image, 9), psf, 5.0)
    assert (peak.x, peak.y) == (3, -2)
    assert peak.flux == pytest.approx(-400, rel=1e-3)
    assert peak.snr == pytest.approx(-np.sqrt(np.sum(image**2) / 9), rel=1e-3)
    assert cut_out({"difference": image}, peak)["difference"][15, 15] == -image.min()
    image[CANVAS // 2 - 2, CANVAS // 2 + 4] = np.nan
    assert detect(image, np.full_like(image, 9), psf, 5.0) == []


def test_an_empty_difference_has_the_expected_noise():
    dice, imaging = Dice(np.random.default_rng(1)), Imaging()
    scene = Scene(Site(Shape.ellipse(2, 2, 0), 100.0, 0.4), dice, imaging)
    scene.grain, scene.new[:], scene.masked[:] = 0.0, 0, False
    pulls = [i["difference"] / np.sqrt(v) for i, v in (scene.expose() for _ in range(20))]
    assert np.mean(pulls) == pytest.approx(0, abs=0.03)
    assert np.std(pulls) == pytest.approx(1, abs=0.02)


def test_every_kind_is_there_and_passes_the_same_detection(simulated):
    rows, real = simulated.rows, simulated.rows["label"] == 1
    assert (real.sum(), (~real).sum()) == (300, 700)
    assert set(rows["family"][real]) == {kind.__name__ for kind in TRANSIENTS}
    assert set(rows["family"][~real]) == {kind.__name__ for kind in ARTEFACTS}
    assert rows["snr"].min() >= 5
    assert np.isfinite(simulated.images["difference"][:, 14:17, 14:17]).all()
    assert 2 < 300 / len(set(rows["object_id"][real])) < 6
    assert np.ptp(rows["mag"][real]) > 3


def test_magnitudes_follow_the_stated_depth():
    imaging = Imaging(depth=20, snr=50, seeing=2.5)
    rows = simulate_stamps(StampCounts(real=300, bogus=0), imaging, seed=1, workers=ONE).rows
    asteroid = rows["family"] == "asteroid"
    # Trails and a source's own photons take from 17.5 mag and 50 sigma. Over 30 seeds the
    # medians are 17.56 +- 0.013 and 36.7 +- 1.3.
    assert 17.5 < np.median(rows["mag"][asteroid]) < 17.62
    assert 31 < np.median(rows["snr"][asteroid]) < 50


def test_the_command_gives_the_same_stamps_on_two_cores(cli, simulated, tmp_path):
    options = "--real", 300, "--bogus", 700, "--seed", 7, "--jobs", 2
    assert cli.json("simgen", "stamps", *options, "-o", tmp_path / "s.h5")["bogus"] == 700
    stored = read_stamps(tmp_path / "s.h5")
    np.testing.assert_equal(stored.images, simulated.images)
    np.testing.assert_equal(stored.rows, simulated.rows)
    assert stored.meta["seed"] == 7


def test_impossible_requests_are_refused(cli, tmp_path):
    output = "-o", tmp_path / "s.h5"
    assert "of disk" in cli.error("simgen", "stamps", "--real", 10**9, *output)
    assert "lowest and then" in cli.error("simgen", "stamps", "--seeing", "4,2", *output)
    assert "--copies" in cli.error("simgen", "stamps", "--into", tmp_path, "--real", 5, *output)
    assert not list(tmp_path.iterdir())


def test_injection_replaces_the_detection_and_keeps_the_host(simulated):
    hosts = simulated.take(np.isin(simulated.rows["family"], ["chip_defect", "dipole"]))
    made = inject_stamps(hosts, 2, Imaging(seeing=2.5, snr=30), seed=1, workers=ONE)
    assert len(made) / 2 + sum(made.meta["skipped"].values()) == len(hosts)
    assert len(made) > len(hosts) / 2
    source = [hosts.rows["object_id"].tolist().index(name) for name in made.rows["object_id"]]
    np.testing.assert_equal(made.images["template"], hosts.images["template"][source])
    assert np.median(made.rows["snr"]) == pytest.approx(30, rel=0.2)
    core = made.images["difference"][:, 11:20, 11:20]
    # A few have a masked pixel, or a neighbour's residual, near the source.
    assert np.mean(core.min(axis=(1, 2)) > -0.5 * core.max(axis=(1, 2))) > 0.95
    assert set(made.rows["label"]) == {1}


def _detections():
    """Ten nights of one field. Each object is made to fail one cut."""
    lines = [("steady", night, "gr"[night % 2], 0) for night in range(10)]
    lines += [("lone", 0, "g", 0), ("one filter", 0, "g", 0), ("one filter", 2, "g", 0)]
    lines += [("just", 0, "g", 0), ("just", 6, "r", 0.9), ("late", 0, "g", 0), ("late", 7, "r", 0)]
    lines += [("scattered", 0, "g", 0), ("scattered", 1, "r", 1.1)]
    lines += [(name, 3, "g", 0) for name in ("saturated", "faint", "ragged")]
    frame = pd.DataFrame(lines, columns=["object_id", "night", "filter", "arcsec"])
    return frame.assign(
        mjd=56000.3 + frame.night,
        ra=10.0 + pd.factorize(frame.object_id)[0],
        dec=40 + frame.arcsec / 3600,
        snr=np.where(frame.object_id == "faint", 3, 8),
        xy_moments=np.where(frame.object_id == "ragged", 1.2, 0.4),
        saturated=frame.object_id == "saturated",
    )


def test_each_cut_rejects_its_own_object():
    rows, absent = apply_cuts(_detections().sample(frac=1, random_state=0))
    assert set(zip(rows["object_id"], rows["status"], strict=True)) == {
        ("steady", "candidate"),
        ("just", "candidate"),
        ("lone", "post-ingest: too few detections"),
        ("late", "post-ingest: too few detections"),
        ("one filter", "post-ingest: too few filters"),
        ("scattered", "post-ingest: scattered positions"),
        ("saturated", "pre-ingest: saturated"),
        ("faint", "post-ingest: not significant"),
        ("ragged", "post-ingest: not Gaussian"),
    }
    assert "masked" in absent
    assert "saturated" not in absent


def test_cuts_associate_by_position_and_take_settings(cli, tmp_path):
    _detections().drop(columns="object_id").to_csv(tmp_path / "d.csv", index=False)
    options = "--min-filters", 1, "--window", 8, "-o", tmp_path / "c.csv"
    assert cli.json("simgen", "cuts", tmp_path / "d.csv", *options)["status"]["candidate"] == 14
    assert "candidate" not in apply_cuts(_detections(), Cuts(min_snr=100))[0]["status"]
    with pytest.raises(InputError, match="the significance"):
        apply_cuts(_detections().drop(columns="snr"))


def test_an_empty_cell_is_not_a_second_filter():
    seen = {"mjd": [59000, 59001], "ra": [10] * 2, "dec": [5] * 2, "snr": [9] * 2}
    assert apply_cuts(seen | {"filter": ["g", ""]}).rows["status"][0].endswith("too few filters")
    assert (
        apply_cuts(seen | {"filter": ["", ""]}, Cuts(min_filters=1)).rows["status"][0]
        == "candidate"
    )
