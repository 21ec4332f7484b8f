import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

from simgen import Detection, Grid, InputError, Survey, Workers, read_curves, read_truth
from simgen.io.recipe import load_recipe
from simgen.radio import (
    CampaignRecipe,
    Imaging,
    Instrument,
    Observation,
    Sky,
    campaign,
    image,
    read_image,
    read_sky,
)
from simgen.radio.campaigns.fields import Fields
from simgen.radio.campaigns.snapshots import InImagePlane
from simgen.radio.visibilities.stations import stations_of
from simgen.sources.truth import true_flux

ONE = Workers(jobs=1)
SMALL = CampaignRecipe(
    seed=1,
    grid=Grid(types=("turn_on", "fred"), peaks=(0.03, 2), quiescent=0),
    survey=Survey(epochs=4),
    sky=Sky(sources=6, radius=0.6, min_flux=0.4, max_flux=30),
    observation=Observation(integration=60, subbands=2),
    imaging=Imaging(size=320, scale=15),
    detection=Detection(policy="vast"),
)


def errors(path, survey=SMALL.survey):
    """Measured minus true flux, for sources that were measured in every epoch."""
    curves = read_curves(path)
    curves = curves.select(curves.counts > 0)
    epochs = {name: values[: curves.counts[0]] for name, values in curves.epochs.items()}
    epochs = {"exposure": np.zeros(curves.counts[0])} | epochs
    true = true_flux(curves.sources, epochs, survey)
    return curves.measurements["flux"].reshape(true.shape) - true


@pytest.mark.parametrize("level", ["visibilities", "image"])
def test_light_curves_follow_the_truth(level, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "casacore", None)
    summary = campaign(SMALL, tmp_path, level=level, workers=ONE)
    assert (summary["images"], summary["variables_detected"]) == (16, 2)
    assert summary["median_rms_jy"] == pytest.approx(0.02, rel=0.1)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"variables.h5", "stable.h5", "truth.h5", "campaign.json"}
    variables = read_curves(tmp_path / "variables.h5")
    assert list(variables.counts) == [0, 4, 0, 4]
    assert variables.curve(3)["field"].tolist() == ["field0003"] * 4
    assert np.array_equal(read_truth(tmp_path / "truth.h5").columns["ra"], variables.sources["ra"])
    assert abs(errors(tmp_path / "variables.h5")).max() < 0.08
    stable = errors(tmp_path / "stable.h5")
    assert abs(np.median(stable)) < 0.012
    scatter, freedom = np.sqrt(stable.var(axis=1, ddof=1).mean()), stable.size - len(stable)
    assert scatter == pytest.approx(0.021, rel=4 / np.sqrt(2 * freedom))


def test_image_plane_noise_is_correlated_like_gridded_noise():
    plane = InImagePlane(replace(SMALL, survey=Survey(epochs=20)))
    nothing = dict.fromkeys(("ra", "dec", "flux"), np.zeros(0))
    noise = np.array([image.data for image in plane.series(nothing, np.zeros((0, 20)), 1, 0)])
    expected = plane.imager.gridder.to_image(plane.imager.weight**2 * plane.imager.variance)
    for dy, dx in ((0, 0), (0, 3), (3, 0), (4, 4), (4, -4), (0, 10)):
        found = np.mean(noise * np.roll(noise, (dy, dx), (1, 2))) / 0.02**2
        assert found == pytest.approx(expected[160 + dy, 160 + dx] / expected[160, 160], abs=0.03)
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.03 * 0.02**2


def test_kept_sets_are_the_ones_that_were_imaged(tmp_path, tables):
    errors = Instrument(amplitude_error=0.1, phase_error=30, calibrate=True)
    imaging = replace(SMALL.imaging, iterations=0)
    recipe = replace(SMALL, instrument=errors, imaging=imaging, survey=Survey(epochs=2))
    campaign(recipe, tmp_path, fields=1, keep_sets=True, keep_images=True, workers=ONE)
    image(tmp_path / "sets" / "field0000-001.ms", tmp_path / "again.fits", imaging)
    kept, again = (
        read_image(tmp_path / "images/field0000-001.fits"),
        read_image(tmp_path / "again.fits"),
    )
    np.testing.assert_allclose(again.data, kept.data, atol=1e-3)
    assert (kept.mjd, again.mjd) == pytest.approx((56325, 56325), abs=1e-8)
    assert len(read_sky(tmp_path / "skies" / "field0000-001.txt")["flux"]) == 7


def test_workers_and_interruptions_change_nothing(tmp_path, monkeypatch):
    options = {"level": "image", "keep_images": True}
    campaign(SMALL, tmp_path / "two", workers=Workers(jobs=2), **options)
    make = Fields.make

    def interrupted(self, task):
        if task[0] == 2:
            raise KeyboardInterrupt
        return make(self, task)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Fields, "make", interrupted)
        campaign(SMALL, tmp_path / "one", workers=ONE, **options)
    assert not (tmp_path / "one").exists()
    assert campaign(SMALL, tmp_path / "one", workers=ONE, **options)["resumed_fields"] == 2
    assert len(list((tmp_path / "one" / "images").iterdir())) == 16
    one, two = (read_curves(tmp_path / run / "stable.h5").measurements for run in ("one", "two"))
    assert all(np.array_equal(one[name], two[name]) for name in one)
    assert {path.name for path in tmp_path.iterdir()} == {"one", "two"}
    with pytest.raises(InputError, match="`overwrite`"):
        campaign(SMALL, tmp_path / "one", workers=ONE, **options)


def test_injection_into_the_user_s_images(tmp_path):
    campaign(SMALL, tmp_path / "a", level="image", fields=1, keep_images=True, workers=ONE)
    paths = sorted((tmp_path / "a" / "images").iterdir())
    fits.setval(paths[0], "DATE-OBS", value="2013-02-11T00:00:00")
    before = [path.read_bytes() for path in paths]
    options = {"into": (tmp_path / "a" / "images" / "*.fits",), "variables_per_field": 2}
    summary = campaign(SMALL, tmp_path / "b", keep_images=True, workers=ONE, **options)
    assert (summary["fields"], summary["variables_detected"]) == (2, 2)
    assert summary["stable"] >= 5
    assert list(read_curves(tmp_path / "b" / "stable.h5").epochs["mjd"]) == [
        56325,
        56326,
        56327,
        56334,
    ]
    assert abs(errors(tmp_path / "b" / "variables.h5")).max() < 0.08
    assert [path.read_bytes() for path in paths] == before

    truth = pd.read_csv(tmp_path / "b" / "image-truth.csv")
    assert truth["flux"].nunique() > 2
    assert truth["flux"].isna().sum() == summary["stable"] * summary["images"]
    for name, rows in truth.dropna().groupby("image"):
        kept = read_image(tmp_path / "b" / "images" / f"{name}.fits")
        original = next(one for one in map(read_image, paths) if one.mjd == kept.mjd)
        x, y = np.rint(kept.to_pixels(rows["ra"], rows["dec"])).astype(int)
        assert (kept.data - original.data)[y, x] == pytest.approx(rows["flux"], rel=0.03, abs=1e-6)
        assert (rows["mjd"] == kept.mjd).all()


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_campaign_with_another_array(in_memory, tmp_path):
    instrument = Instrument(array="vla-d")
    observation = Observation(dec=30, duration=600, integration=120, subbands=3, band="C")
    if in_memory:
        antennas = pd.DataFrame(stations_of(instrument).positions, columns=list("xyz"))
        instrument = Instrument(antennas=antennas, sefd=310)
        observation = replace(observation, band=None, frequency=6e9)
    recipe = CampaignRecipe(
        grid=Grid(types=("fred",), peaks=1, quiescent=0.5),
        survey=Survey(epochs=2, rms=1e-3),
        sky=Sky(sources=2, radius=0.05, min_flux=1, max_flux=2),
        observation=observation,
        instrument=instrument,
        imaging=Imaging(size=192),
    )
    campaign(recipe, tmp_path, seed=1, keep_images=True, workers=ONE)
    stable = read_curves(tmp_path / "stable.h5")
    assert stable.epochs["frequency"] == pytest.approx([6e9] * 2)
    truth = pd.read_csv(tmp_path / "image-truth.csv").query("family == 'constant'")
    assert stable.measurements["flux"] == pytest.approx(truth["flux"], abs=0.008)


def test_the_paper_s_recipe_observes_each_epoch_at_transit():
    recipe = load_recipe("rowlinson2019-images", CampaignRecipe)
    plane = InImagePlane(recipe)
    assert plane.mjd[0] == pytest.approx(plane.track.start, abs=1e-6)
    assert plane.track.visibilities == pytest.approx(780_000, rel=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sky]\nra = 10", "set ra in [observation]"),
        ("[sky]\nradius = 5\n[imaging]\nscale = 2", "beyond the image"),
        ("[observation]\ndec = -70", "horizon"),
        ("[campaign]\nlevel = 'image'\n[instrument]\nphase_error = 5", "gain errors"),
        ("[imaging]\nsise = 3", "Did you mean 'size'"),
    ],
)
def test_bad_recipes_leave_nothing(text, message, cli, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    assert message in cli.error("simgen", "campaign", tmp_path / "a.toml", "-o", tmp_path / "out")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_recipes_paths_start_from_its_folder_and_its_result_can_be_counted(cli, tmp_path):
    folder = tmp_path / "my [recipes]"
    folder.mkdir()
    (folder / "epochs.csv").write_text("mjd\n56324\n56327\n")
    antennas = pd.DataFrame(stations_of(Instrument()).positions, columns=list("xyz"))
    antennas.assign(sefd=3000).to_csv(folder / "antennas.csv", index=False)
    grid = "seed = 1\ngrid = { types = ['turn_off'], peaks = 2, quiescent = 0 }\n"
    (folder / "made.toml").write_text(
        f"{grid}survey.epoch_table = 'epochs.csv'\ninstrument.antennas = 'antennas.csv'\n"
        "sky = { sources = 2, radius = 0.3, min_flux = 1 }\nimaging = { size = 128, scale = 25 }\n"
        "observation = { duration = 10, subbands = 1 }\n"
        "campaign = { level = 'image', keep_images = true }"
    )
    (folder / "into.toml").write_text(f"{grid}campaign.into = ['made/images/*.fits']")
    for name in ("made", "into"):
        command = ("simgen", "campaign", folder / f"{name}.toml", "--jobs", 1, "-o", folder / name)
        assert cli.json(*command)["images"] == 2
    counted = cli.json("trainkit", "completeness", folder / "made", "-o", tmp_path / "counted")
    assert counted["injected"] == 3
