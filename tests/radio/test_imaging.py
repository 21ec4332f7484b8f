import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

from simgen import InputError
from simgen.radio import (
    Imaging,
    Instrument,
    Observation,
    Sky,
    image,
    measure,
    ms,
    read_image,
    read_sky,
    sky,
    write_sky,
)
from simgen.radio.images.beam import Beam, add_beams, fit_beam
from simgen.radio.imaging.gridding import Gridder, uv_limit
from simgen.radio.imaging.imager import with_pixels
from simgen.radio.imaging.samples import Merger
from simgen.radio.skymodels.components import point_sources
from simgen.radio.visibilities.predict import predict
from simgen.radio.visibilities.stations import stations_of
from simgen.radio.visibilities.tracks import plan_track

FIELD = Imaging(size=384, scale=15)


@pytest.mark.parametrize(("size", "depth"), [(64, 0), (75, 3), (128, 3000)])
def test_both_transforms_match_the_direct_sum(size, depth):
    rng, scale = np.random.default_rng(size), 1e-3
    uvw = rng.uniform([0, -1, -1], 1, (200, 3)).T * np.array(
        [[uv_limit(size, scale)]] * 2 + [[depth]]
    )
    weight = np.full(200, 1 / 200)
    north, west = (np.indices((size, size)).reshape(2, -1) - size // 2) * scale
    kernel = np.exp(2j * np.pi * uvw.T @ [-west, north, np.sqrt(1 - west**2 - north**2) - 1])
    gridder = Gridder(uvw, weight, size, scale)
    for pixel in (0, size * size - 1, size * size // 3):
        model = np.zeros((size, size), np.float32)
        model.flat[pixel] = 1
        assert abs(gridder.to_visibilities(model) - kernel[:, pixel]) @ weight < 5e-4
        dirty = gridder.to_image(weight * kernel[:, pixel]).ravel()
        assert abs(dirty - (weight * kernel[:, pixel] @ kernel.conj()).real).max() < 3e-4


@pytest.mark.parametrize("hour_angle", [0, 7, 11])
@pytest.mark.parametrize("smearing", [0.002, 0.02])
def test_merging_keeps_its_bound_at_any_elevation(hour_angle, smearing, offset):
    track = plan_track(Observation(hour_angle=hour_angle, duration=200), stations_of(Instrument()))
    rows, (ra, dec) = track.rows(), offset(135, 52, 10, np.array([-512.0]), np.array([-512.0]))
    data = predict(point_sources("s", ra, dec, np.ones(1), 0.0, 1.0), rows)["I"]
    merger = Merger(
        rows, np.ones(data.shape, np.float32), Imaging(size=1024, scale=10, smearing=smearing)
    )
    assert len(merger.weight) < data.size / 2
    assert 1 - smearing < np.average(abs(merger.average(data)), weights=merger.weight) < 1


def test_beam_angle_runs_from_north_through_east():
    pixel, data = np.diag([-0.01, 0.01]), np.zeros((65, 65), np.float32)
    add_beams(
        data,
        np.array([32.0]),
        np.array([32.0]),
        np.ones(1),
        Beam(0.1, 0.04, np.degrees(np.arctan2(3, 4))).form(pixel),
    )
    assert data[32 + 4, 32 - 3] == pytest.approx(0.5)
    fitted = fit_beam(data, pixel)
    assert (fitted.major, fitted.minor, fitted.angle) == pytest.approx((0.1, 0.04, 36.8699))


@pytest.fixture(scope="module")
def field(tmp_path_factory, tables):
    folder = tmp_path_factory.mktemp("field")
    turn, radius = np.arange(8) * 2.4, np.linspace(0.05, 0.68, 8)  # A spiral, with no blends.
    places = {"ra": 135 + radius * np.sin(turn) / 0.616, "dec": 52 + radius * np.cos(turn)}
    spectra = {"flux": [0.5, 30, 2, 9, 0.8, 15, 4, 1.3], "alpha": [-0.7] * 8, "freq": [156e6] * 8}
    write_sky(places | spectra, folder / "sky.txt")
    instrument = Instrument(noise_scale=11, primary_beam=3)
    ms(folder / "sky.txt", folder / "a.ms", Observation(integration=60), instrument, seed=1)
    return folder


@pytest.mark.parametrize("fit", [0, 4, 100])
def test_clean_reaches_the_noise_and_keeps_the_fluxes(fit, field, tmp_path):
    summary = image(field / "a.ms", tmp_path / "a.fits", replace(FIELD, primary_beam=3, fit=fit))
    assert summary["stopped_by"] == "threshold"
    assert summary["rms_jy"] == pytest.approx(summary["rms_from_weights_jy"], rel=0.15)
    found, true = measure(tmp_path / "a.fits").measurements, read_sky(field / "sky.txt")
    error = np.sort(found["flux"]) - np.sort(true["flux"])
    assert np.all(abs(error) < 4.5 * found["local_rms"].max() + 0.003 * np.sort(true["flux"]))
    header = fits.getheader(tmp_path / "a.fits")
    assert (header["DATE-OBS"][:16], header["EXPTIME"]) == ("2013-02-01T23:38", pytest.approx(660))
    assert (header["CRVAL3"], header["CDELT3"]) == pytest.approx((156e6, 1953125))


def test_clean_stops_where_it_is_asked_to(field, tmp_path):
    shallow = image(field / "a.ms", tmp_path / "a.fits", replace(FIELD, target_rms=0.1))
    assert shallow["stopped_by"] == "target_rms"
    assert 0.07 < shallow["rms_jy"] <= 0.1
    brief = image(field / "a.ms", tmp_path / "b.fits", replace(FIELD, iterations=7, fit=0))
    assert (brief["stopped_by"], brief["iterations"]) == ("iterations", 7)


def test_flagged_and_broken_samples_are_counted_and_left_out(field, tmp_path, tables):
    with tables.table(str(field / "a.ms"), ack=False) as table:
        table.copy(str(tmp_path / "a.ms"), deep=True).close()
    with tables.table(str(tmp_path / "a.ms"), readonly=False, ack=False) as table:
        data, flag = table.getcol("DATA"), table.getcol("FLAG")
        data[:5, 0, 3], flag[:5, 0, 3], data[9, 2, 0] = 1e9, True, np.nan
        table.putcol("DATA", data)
        table.putcol("FLAG", flag)
    summary = image(tmp_path / "a.ms", tmp_path / "a.fits", replace(FIELD, iterations=0))
    assert list(summary["skipped"].values()) == [6]
    assert summary["peak_jy"] < 100


@pytest.mark.parametrize(
    ("imaging", "message"),
    [
        (Imaging(size=64, scale=0.1), "wider than the image"),
        (Imaging(size=64, scale=2000), "too coarse"),
        (Imaging(scale=2000), "wider than the sky"),
    ],
)
def test_unusable_pixels_are_refused(imaging, message, field, tmp_path):
    with pytest.raises(InputError, match=message):
        image(field / "a.ms", tmp_path / "a.fits", imaging)


def test_bright_sources_in_and_beyond_a_wide_band_image(tmp_path, tables, offset):
    """A blend, steep spectra, the primary beam and a source outside the image, at 100,000 sigma."""
    ra, dec = offset(135, 52, 8, np.array([0.3, 70.6, -40.2, -43.9, 200]), [0, 20.5, -60, -62, 40])
    flux, index = np.array([8, 3, 2, 0.5, 20]), [-0.7, -2, 0.5, -1, -0.7]
    model = {"ra": ra, "dec": dec, "flux": flux, "alpha": index, "frequency": [1.5e9] * 5}
    observation = Observation(duration=7200, integration=600, subbands=8)
    ms(model, tmp_path / "a.ms", observation, Instrument(array="vla-d"), seed=1)
    made = image(
        tmp_path / "a.ms", tmp_path / "a.fits", Imaging(size=256, scale=8, correct_beam=True)
    )
    assert made.fitted_sources in (5, 6)  # Some seeds also fit a faint sixth.
    assert made.rms_jy == pytest.approx(made.rms_from_weights_jy, rel=0.1)
    restored = read_image(tmp_path / "a.fits")
    order = np.argsort(-restored.fitted["flux"])[:4]
    assert restored.fitted["spectral_index"][order] == pytest.approx(index[:4], abs=0.002)
    assert (
        abs((restored.fitted["flux"][order] - flux[:4]) / restored.fitted["flux_err"][order]).max()
        < 4
    )
    expected = np.zeros((256, 256), np.float32)
    add_beams(expected, *restored.to_pixels(ra, dec), flux, restored.form)
    assert abs(restored.data - expected)[50:-50, 50:-50].max() < 12 * made.rms_jy < 1e-3


def test_an_extended_source_keeps_its_shape(tmp_path, tables):
    model = {"ra": [135], "dec": [52], "flux": [20], "major": [500], "minor": [300]}
    ms(model, tmp_path / "a.ms", Observation(integration=110, subbands=2), seed=1)
    image(tmp_path / "a.ms", tmp_path / "a.fits", Imaging(size=160, scale=20))
    restored = read_image(tmp_path / "a.fits")
    own = Beam(500 / 3600, 300 / 3600, 0).form(restored.wcs.pixel_scale_matrix)
    seen = np.linalg.inv(np.linalg.inv(own) + np.linalg.inv(restored.form))
    height = np.array([20 * np.sqrt(np.linalg.det(seen) / np.linalg.det(restored.form))])
    expected = np.zeros((160, 160), np.float32)
    add_beams(expected, np.array([80.0]), np.array([80.0]), height, seen)
    assert abs(restored.data - expected).max() < 0.05 * height


@pytest.mark.parametrize(
    ("given", "longest", "field", "pixels"),
    [
        (Imaging(), 3000, 0, (1024, 10)),
        (Imaging(), 44_000, 2.0, (3840, 1.9)),
        (Imaging(), 6900, 0.84, (1024, 4)),
        (Imaging(), 240_000, 0.84, (4096, 0.34)),
        (Imaging(size=2048), 15_000, 2.0, (2048, 3.7)),
        (Imaging(scale=3), 44_000, 2.0, (2432, 3)),
    ],
)
def test_pixels_suit_the_array(given, longest, field, pixels, monkeypatch):
    monkeypatch.setattr("simgen.radio.imaging.imager.require_memory", lambda *_: None)
    chosen = with_pixels(given, longest, field)
    assert (chosen.size, chosen.scale) == pixels


def test_a_crowded_field_is_no_noisier_for_fitting_its_brightest(tmp_path, tables):
    sky(tmp_path / "sky.txt", Sky(sources=500), seed=1)
    ms(
        tmp_path / "sky.txt",
        tmp_path / "set.ms",
        Observation(subbands=1),
        seed=1,
    )
    fitted, alone = (
        image(
            tmp_path / "set.ms",
            tmp_path / f"{fit}.fits",
            Imaging(fit=fit, size=512, scale=25),
        )
        for fit in (30, 0)
    )
    assert fitted.rms_jy <= alone.rms_jy / 0.97


@pytest.mark.parametrize("note", ["", "it's", "'" * 100, "a long line, isn't it & " * 9])
def test_astropy_reads_back_every_card_that_is_written(note, field, tmp_path):
    image(field / "a.ms", tmp_path / "a.fits", FIELD)
    first = read_image(tmp_path / "a.fits")
    first.header["HISTORY"] = "edited"
    first.write(tmp_path / "b.fits", {"note": note})
    with fits.open(tmp_path / "b.fits") as file:
        file.verify("exception")
        assert json.loads(file[0].header["SIMGEN"])["note"] == note
        assert not fits.HeaderDiff(file[0].header, first.header, ["SIMGEN"]).diff_keyword_values
        assert list(file[0].header["HISTORY"]) == ["edited"]
        assert np.array_equal(file[0].data[0, 0], first.data)
        assert file[1].columns["flux"].unit == "Jy"
        assert np.array_equal(file[1].data["flux"], first.fitted["flux"])


@pytest.mark.parametrize(
    ("call", "spared"),
    [
        ("sky('s.txt'); ms('s.txt', 'a.ms', Observation(duration=20))", "numba"),
        ("image(sys.argv[1], 'a.fits', Imaging(size=384, scale=15, fit=4))", "scipy._lib._util"),
    ],
)
def test_short_runs_spare_the_libraries_that_are_slow_to_load(call, spared, field, tmp_path):
    names = ", ".join(dict.fromkeys(re.findall(r"(\w+)\(", call)))
    script = f"import sys; from simgen.radio import {names}; {call}; print(*sys.modules)"
    for run in ("compiling", "cached"):
        (tmp_path / run).mkdir()
        command = [sys.executable, "-c", script, field / "a.ms"]
        loaded = subprocess.check_output(command, cwd=tmp_path / run, text=True).split()
    assert "casacore" in loaded
    assert not {spared, "astropy"} & set(loaded)


def test_a_source_beside_the_phase_centre_is_fitted_to_the_noise(tmp_path, tables, offset):
    """Every baseline sees it at one phase, yet averaging must leave enough to place it."""
    ra, dec = offset(135, 52, 10, [0.3], [-0.4])
    model = {"ra": ra, "dec": dec, "flux": [100.0]}
    ms(model, tmp_path / "a.ms", Observation(subbands=2), seed=1)
    image(tmp_path / "a.ms", tmp_path / "a.fits", Imaging(size=128, scale=10))
    fitted = read_image(tmp_path / "a.fits").fitted
    assert fitted["flux"] == pytest.approx([100], abs=5 * fitted["flux_err"][0])
    assert [*fitted["x"], *fitted["y"]] == pytest.approx([64.3, 63.6], abs=0.002)
