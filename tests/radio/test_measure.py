import numpy as np
import pytest
from astropy.coordinates import FK4, FK5, SkyCoord
from astropy.io import fits
from astropy.modeling.models import Gaussian2D
from astropy.wcs import WCS
from scipy import ndimage

from simgen import Detection, InputError, read_curves
from simgen.core.lightcurves import BLIND, FORCED, LIKELY_NEW, NOT_NEW
from simgen.pipeline.association import match
from simgen.radio import Extraction, measure, read_image

SIZE, RMS = 320, 0.01
HEADER = {
    **{"CTYPE1": "RA---SIN", "CRVAL1": 0.0, "CRPIX1": 161, "CDELT1": -0.001},
    **{"CTYPE2": "DEC--SIN", "CRVAL2": -40.0, "CRPIX2": 161, "CDELT2": 0.001},
    **{"BMAJ": 0.006, "BMIN": 0.004, "BPA": 30.0, "BUNIT": "Jy/beam", "RESTFRQ": 1e9},
}


def write(path, sources, day=1, depth=1.0, **cards):
    """Write noise and sources (x, y, flux), drawn by astropy."""
    noise = ndimage.gaussian_filter(
        np.random.default_rng(day).normal(size=(SIZE, SIZE)), 1.4, mode="wrap"
    )
    data, (y, x) = noise / noise.std() * RMS * depth + 0.05, np.indices((SIZE, SIZE))
    for at_x, at_y, flux in sources:
        near = (abs(x - at_x) < 16) & (abs(y - at_y) < 16)
        shape = Gaussian2D(flux, at_x, at_y, 6 / 2.35482, 4 / 2.35482, np.radians(120))
        data[near] += shape(x[near], y[near])
    cards = HEADER | {"DATE-OBS": f"2020-01-{day:02}T12:00:00"} | cards
    fits.writeto(path, data, fits.Header({k: v for k, v in cards.items() if v is not None}))
    return path


def test_fluxes_and_positions_scatter_as_their_errors_say(tmp_path):
    rng = np.random.default_rng(1)
    x, y = np.mgrid[20:310:30, 20:310:30].reshape(2, -1) + rng.random((2, 100))
    path = write(tmp_path / "a.fits", zip(x, y, np.full(100, 0.3), strict=True))
    curves, image = measure(path), read_image(path)
    row = match(*image.to_sky(x, y), curves.sources["ra"], curves.sources["dec"], 0.0005)
    assert len(curves) == 100
    assert (row >= 0).all()
    pulls = (curves.measurements["flux"] - 0.3) / curves.measurements["peak_flux_err"]
    assert abs(pulls.mean()) < 0.4
    assert pulls.std() == pytest.approx(1, abs=4 / np.sqrt(2 * 100))


def test_the_rms_map_follows_the_noise_past_blanks(tmp_path):
    path = write(tmp_path / "a.fits", [(60, 160, 2), (260, 160, 2)], depth=np.linspace(1, 3, SIZE))
    with fits.open(path, "update") as file:
        file[0].data[:90], file[0].data[-30:] = np.nan, 0
    found = measure(path).measurements
    assert np.sort(found["local_rms"]) == pytest.approx([0.0138, 0.0263], rel=0.12)


def test_a_faint_neighbour_does_not_take_a_bright_source_s_flux(tmp_path):
    found = measure(write(tmp_path / "a.fits", [(100, 100, 20), (108.5, 103, 1)])).measurements
    assert found["flux"] == pytest.approx([20, 1], abs=4 * RMS)


@pytest.mark.parametrize(
    ("policy", "kinds"), [("trap", [BLIND, FORCED]), ("vast", [FORCED, BLIND, FORCED])]
)
def test_a_flare_is_followed_under_each_policy(policy, kinds, tmp_path, cli):
    for name, day, flare in (("c", 1, 0.04), ("b", 2, 0.5), ("a", 3, 0.04)):
        write(tmp_path / f"{name}.fits", [(161, 90, 1), (200.4, 170.6, flare), (15, 15, 1)], day)
    command = ("simgen", "measure", tmp_path / "*.fits", tmp_path / "a.fits", "--radius", 0.15)
    summary = cli.json(*command, "--policy", policy, "-o", tmp_path / "curves.h5")
    assert (summary["images"], summary["sources"], summary["new_sources"]) == (3, 2, 1)
    curves = read_curves(tmp_path / "curves.h5")
    assert list(curves.sources["new_source"]) == [NOT_NEW, LIKELY_NEW]
    flare = curves.curve(1)
    assert list(flare["kind"]) == kinds
    assert list(flare["mjd"]) == [58849.5, 58850.5, 58851.5][-len(kinds) :]
    assert flare["flux"] == pytest.approx([0.04, 0.5, 0.04][-len(kinds) :], abs=4.5 * RMS)


def test_bands_pointings_and_empty_images(tmp_path):
    write(tmp_path / "a.fits", [(100, 100, 1)], 1, RESTFRQ=2e9)
    write(tmp_path / "b.fits", [], 2, RESTFRQ=1.0001e9)
    write(tmp_path / "c.fits", [], 3, CRVAL1=180.0, CRVAL2=40.0)
    curves = measure(tmp_path / "*.fits", None, Extraction(), Detection(policy="vast"))
    assert list(curves.epochs["band"]) == ["1000", "1000", "2000"]
    assert list(curves.measurements["epoch"]) == [0, 2]
    assert len(measure(tmp_path / "b.fits", tmp_path / "none.h5")) == 0


@pytest.mark.parametrize(
    ("cards", "scale"),
    [
        ({"BUNIT": "mJy/beam"}, 1e-3),
        ({"BUNIT": "Jy beam-1", "DATE-OBS": "2020-01-01", "TIME-OBS": "12:00:00"}, 1),
        ({"DATE-OBS": None, "MJD-OBS": 58849.5}, 1),
        ({"BMAJ": None, "HISTORY": "AIPS   CLEAN BMAJ=  6.0E-03 BMIN=  4.0E-03 BPA=  30.00"}, 1),
        ({"RESTFRQ": 1420.4e6, "CTYPE3": "FREQ", "CRVAL3": 1000.0, "CUNIT3": "MHz"}, 1),
        ({"TIMESYS": "TAI", "DATE-OBS": "2020-01-01T12:00:37"}, 1),
        ({"TIMESYS": "gps", "DATE-OBS": "2020-01-01T12:00:18"}, 1),
        ({"TIMESYS": "TT", "DATE-OBS": "", "MJD-OBS": 58849.5 + 69.184 / 86400}, 1),
        ({"CUNIT1": "degree", "CUNIT2": "DEGREES", "EQUINOX": "J2000"}, 1),
        ({"EXPTIME": "", "BPA": "30.0"}, 1),
        ({"EXPTIME": fits.card.UNDEFINED}, 1),
    ],
)
def test_headers_as_imagers_write_them(cards, scale, tmp_path):
    plain, other = (read_image(write(tmp_path / f"{len(c)}.fits", [], **c)) for c in ({}, cards))
    assert (other.beam, other.frequency, other.middle) == (plain.beam, 1e9, plain.middle)
    assert other.mjd == pytest.approx(58849.5, abs=1e-9)
    np.testing.assert_allclose(other.data, plain.data * scale, rtol=1e-6)


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ({"BMAJ": None}, "no restoring beam"),
        ({"BMAJ": 0.0}, "no restoring beam"),
        ({"BMAJ": 21.6, "BMIN": 14.4}, "in degrees"),
        ({"DATE-OBS": None}, "DATE-OBS"),
        ({"TIMESYS": "LOCAL"}, "TIMESYS"),
        ({"BUNIT": "Jy/pixel"}, "Jy/beam"),
        ({"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}, "RA and Dec"),
        ({"depth": 0}, "no noise"),
    ],
)
def test_unusable_images_are_refused(cards, message, tmp_path, cli):
    path = write(tmp_path / "a.fits", [], **cards)
    error = cli.error("simgen", "measure", path, "-o", tmp_path / "curves.h5")
    assert message in error
    assert "a.fits" in error
    assert list(tmp_path.iterdir()) == [path]


def test_broken_files_and_cubes_are_refused(tmp_path, cli):
    whole = write(tmp_path / "a.fits", []).read_bytes()
    (tmp_path / "cut.fits").write_bytes(whole[:50_000])
    (tmp_path / "text.fits").write_text("not an image")
    fits.writeto(tmp_path / "cube.fits", np.ones((2, 8, 8)))
    for name, message in (("cut", "truncated"), ("text", "not FITS"), ("cube", "several")):
        assert message in cli.error(
            "simgen", "measure", tmp_path / f"{name}.fits", "-o", tmp_path / "c.h5"
        )


@pytest.mark.parametrize(
    "cards",
    [{"CTYPE4": "STOKES", "CRVAL4": 4}, {"CTYPE3": "STOKES", "CRVAL3": -5}, {"STOKES": "V"}],
)
def test_other_polarisations_and_blank_images_are_left_out(cards, tmp_path, cli):
    for day in (1, 2):
        write(tmp_path / f"{day}-I.fits", [(100, 100, 1)], day)
        write(tmp_path / f"{day}-V.fits", [(100, 100, 0.3)], day, **cards)
    write(tmp_path / "3-I.fits", [], 3, np.nan)
    summary = cli.json("simgen", "measure", tmp_path / "*.fits", "-o", tmp_path / "a.h5")
    assert list(summary["images_left_out"].values()) == [1, 2]
    assert "3-I.fits is left out: it is blank" in summary["notes"][0]
    assert read_curves(tmp_path / "a.h5").measurements["flux"] == pytest.approx([1, 1], abs=4 * RMS)


@pytest.mark.parametrize(
    ("images", "bands"),
    [
        (
            [(1, 1070, 428), (1, 1498, 428), (1, 1284, 856), (2, 1070, 428)],
            [1070, 1070, 1284, 1498],
        ),
        ([(1, 1284, 856), (1, 1284, 285), (2, 1284, 285)], [1284, 1284, "1284/856"]),
        ([(1, 887.5, 1e-6), (2, 887.5003, 1e-6), (3, 887.6, 0.001)], [887.5] * 3),
        ([(1, 1420, 0.02), (1, 1420.02, 0.02), (2, 1420.02, 0.02)], [1420, 1420.02, 1420.02]),
        ([(1, 1284, 856), (2, 1350, 700)], [1284, 1284]),
    ],
)
def test_images_fall_into_bands(images, bands, tmp_path):
    for number, (day, centre, width) in enumerate(images):
        cards = {"CTYPE3": "FREQ", "CRVAL3": centre * 1e6, "CDELT3": width * 1e6}
        write(tmp_path / f"{number}.fits", [], day, **cards)
    assert sorted(measure(tmp_path / "*.fits").epochs["band"]) == list(map(str, bands))


def test_an_image_and_its_residuals_are_not_two_epochs(tmp_path):
    write(tmp_path / "image.fits", [(100, 100, 1)])
    write(tmp_path / "residual.fits", [])
    with pytest.raises(InputError, match="same pointing, band and time"):
        measure(tmp_path / "*.fits")


@pytest.mark.parametrize("projection", ["ZEA", "CAR", "TAN"])
def test_the_beam_is_stretched_as_the_projection_is(projection, tmp_path):
    cards = {f"CTYPE{i}": f"{name}{projection}" for i, name in ((1, "RA---"), (2, "DEC--"))}
    path = write(tmp_path / "a.fits", [], CRPIX1=30_000, CRPIX2=40_000, CRVAL2=0.0, **cards)
    with fits.open(path, "update") as file:
        pixels = WCS(file[0].header, fix=False).pixel_to_world(*np.mgrid[:40, :40][::-1])
        apart, angle = pixels[20, 20].separation(pixels), pixels[20, 20].position_angle(pixels)
        along = apart.deg * np.exp(1j * (angle.rad - np.radians(30)))
        file[0].data[:40, :40] += 5 / 16 ** ((along.real / 0.006) ** 2 + (along.imag / 0.004) ** 2)
    assert measure(path).measurements["flux"] == pytest.approx([5], abs=4 * RMS)


@pytest.mark.parametrize("centre", [(160, 160), (110, 190)])
def test_noise_that_rises_with_the_primary_beam_makes_no_sources(centre, tmp_path):
    y, x = np.indices((SIZE, SIZE))
    depth = np.exp(((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / 85**2)
    depth[depth > 20] = np.nan
    sources = [(*centre, 0.2), (centre[0] + 110, centre[1], 30)]
    for day in (1, 2, 3):
        path = write(tmp_path / f"{day}.fits", sources, day, depth)
        found = measure(path, None, None, Detection(threshold=5)).measurements
        assert found["local_rms"] == pytest.approx([RMS * 5.34, RMS], rel=0.2)


@pytest.mark.parametrize(
    ("cards", "frame"), [({"EQUINOX": 1975.0}, FK5(equinox="J1975")), ({"EPOCH": 1950.0}, FK4())]
)
def test_positions_are_precessed_to_j2000(cards, frame, tmp_path):
    cards = cards | {"RADESYS": frame.name.upper()}
    write(tmp_path / "a.fits", [(160, 160, 3)], **cards)
    write(tmp_path / "b.fits", [(160, 160, 0.06)], 2, **cards)
    curves = measure(tmp_path / "*.fits")
    found = SkyCoord(curves.sources["ra"], curves.sources["dec"], unit="deg")
    assert found.separation(SkyCoord(0, -40, unit="deg", frame=frame).icrs).arcsec < 0.2
    assert curves.measurements["flux"] == pytest.approx([3, 0.06], abs=4 * RMS)


def test_casa_s_beam_table_and_stokes_cube(tmp_path):
    plain = read_image(write(tmp_path / "a.fits", [], BMAJ=1.0))
    del plain.header["BMAJ"], plain.header["BMIN"]
    plain.header.update(CTYPE3="STOKES", CRVAL3=1, CDELT3=1, CRPIX3=1)
    beams = [("BMAJ", "arcsec", 40), ("BMIN", "arcsec", 20), ("BPA", "deg", 10)]
    columns = [fits.Column(name, "E", unit, array=[v, 2 * v]) for name, unit, v in beams]
    cube = fits.PrimaryHDU(np.array([plain.data, 0 * plain.data]), plain.header)
    fits.HDUList([cube, fits.BinTableHDU.from_columns(columns, name="BEAMS")]).writeto(
        tmp_path / "b.fits"
    )
    image = read_image(tmp_path / "b.fits")
    assert (image.beam.major * 3600, image.beam.angle) == pytest.approx((40, 10))
    assert np.array_equal(image.data, plain.data)


def test_a_source_two_beams_wide_is_marked_as_resolved(tmp_path):
    points = [(x, y, flux) for x in range(30, 300, 40) for y, flux in ((40, 0.15), (280, 30))]
    with fits.open(path := write(tmp_path / "a.fits", points), "update") as file:
        wide = Gaussian2D(1 / 4, 160, 160, 12 / 2.35482, 8 / 2.35482, np.radians(120))
        file[0].data += wide(*np.indices((SIZE, SIZE))[::-1])
    sources = measure(path).sources
    assert len(sources["dec"]) == 15
    assert sources["dec"][sources["resolved"]] == pytest.approx([-40], abs=1e-3)
