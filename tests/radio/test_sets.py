import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.io import fits
from astropy.time import Time
from astropy.utils import iers

from simgen import InputError
from simgen.radio import Imaging, Instrument, Observation, image, ms
from simgen.radio.skymodels.components import point_sources
from simgen.radio.sphere import direction_cosines
from simgen.radio.visibilities.predict import add_by_station, predict
from simgen.radio.visibilities.stations import hba_sefd, stations_of
from simgen.radio.visibilities.tracks import plan_track

SHORT = Observation(duration=40, subbands=3)
NOISELESS = Instrument(noise_scale=0)


def test_hba_sefds_are_those_of_trap():
    assert hba_sefd(np.array([24, 48, 96]), 156e6) == pytest.approx([3022, 1511, 756], abs=1)


def test_w_is_the_delay_towards_the_field():
    stations = stations_of(Instrument())
    track = plan_track(Observation(hour_angle=-5, duration=10), stations)
    site = EarthLocation.from_geocentric(*np.median(stations.positions, axis=0), unit="m")
    with iers.conf.set_temp("auto_download", False):
        frame = AltAz(obstime=Time(track.times[0] / 86400, format="mjd"), location=site)
        seen = SkyCoord(135 * u.deg, 52 * u.deg).transform_to(frame)
    assert track.elevation == pytest.approx(seen.alt.deg, abs=0.01)
    assert seen.az.deg < 180
    lon, lat = site.lon.rad, site.lat.rad
    up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    east = np.array([-np.sin(lon), np.cos(lon), 0])
    towards = seen.cartesian.xyz.value @ [np.cross(up, east), east, up]
    baselines = stations.positions[track.antenna2] - stations.positions[track.antenna1]
    np.testing.assert_allclose(track.rows().uvw[:, 2], baselines @ towards, atol=1)


def test_data_are_the_direct_sum_with_w_spectrum_and_beam(tmp_path, columns, sky_file):
    ra, dec, flux = np.array([133.0, 139.0]), np.array([53.0, 50.0]), np.array([2.0, 7.0])
    observation = replace(SHORT, hour_angle=6, max_baseline=1e6, subband_width=5e6)
    instrument = replace(NOISELESS, primary_beam=5)
    ms(sky_file(ra, dec, flux, -0.8), tmp_path / "a.ms", observation, instrument, seed=1)
    uvw, data = columns(tmp_path / "a.ms", "UVW", "DATA")
    frequency = columns(tmp_path / "a.ms" / "SPECTRAL_WINDOW", "CHAN_FREQ")[0]
    centre, places = SkyCoord(135, 52, unit="deg"), SkyCoord(ra, dec, unit="deg")
    distance, angle = centre.separation(places), centre.position_angle(places).rad
    lmn = [
        np.sin(distance.rad) * np.sin(angle),
        np.sin(distance.rad) * np.cos(angle),
        np.cos(distance.rad) - 1,
    ]
    ratio = frequency[:, None] / 156e6
    apparent = flux * ratio**-0.8 * np.exp(-4 * np.log(2) * (distance.deg * ratio / 5) ** 2)
    phase = 2j * np.pi * (uvw @ lmn)[:, None] * frequency[:, None] / 299792458
    expected = (apparent * np.exp(phase)).sum(axis=-1)[..., None] * [1, 0, 0, 1]
    assert abs(data - expected).max() < 1e-6 * flux.sum()


def test_noise_follows_the_radiometer_equation_and_is_independent(tmp_path, columns, sky_file):
    sky, observation = sky_file(135, 52, 0), Observation(duration=100, max_baseline=1e6)
    ms(sky, tmp_path / "a.ms", observation, seed=1)
    ms(sky, tmp_path / "b.ms", replace(observation, start=56330.0), seed=1)
    names = ("DATA", "ANTENNA1", "ANTENNA2", "SIGMA", "WEIGHT")
    data, one, two, sigma, weight = columns(tmp_path / "a.ms", *names)
    core = np.strings.startswith(columns(tmp_path / "a.ms" / "ANTENNA", "NAME"), "CS")
    for cores, sefds in enumerate([1511**2, 1511 * 3022, 3022**2]):
        rows, expected = core[one] * 1 + core[two] == cores, np.sqrt(sefds / (2 * 195312.5 * 10))
        for part in (data[rows].real, data[rows].imag):
            print(cores, part.std() / expected)
            within = 4.5 / np.sqrt(2 * part[..., 0].size) + 1e-3  # The SEFDs are rounded.
            assert part.std(axis=(0, 1)) == pytest.approx([expected] * 4, rel=within)
            assert abs(part.mean()) < 4 * expected / np.sqrt(part.size)
        assert sigma[rows] == pytest.approx(expected, rel=0.001)
    np.testing.assert_allclose(weight, sigma**-2, rtol=1e-5)

    def correlation(a, b):
        return max(abs(np.mean(a * b.conj())), abs(np.mean(a * b))) * np.sqrt(a.size) / 2

    unit = (data / sigma[:, None]).reshape(10, -1, 10, 4)
    later = columns(tmp_path / "b.ms", "DATA").reshape(unit.shape) / sigma.reshape(10, -1, 1, 4)
    others = [np.roll(unit, 1, axis) for axis in range(4)] + [later]
    assert max(correlation(unit, other) for other in others) < 3.5
    assert correlation(unit[..., 0], unit[..., 3]) < 3.5


def test_image_rms_is_the_predicted_one(tmp_path, tables, sky_file):
    made = ms(sky_file(135, 52, 0), tmp_path / "a.ms", seed=1)
    assert made["natural_rms_jy"] == pytest.approx(1.2e-3, rel=0.02)
    for weighting, expected in (("natural", 1.2e-3), ("briggs", 1.8e-3)):
        path = tmp_path / f"{weighting}.fits"
        summary = image(tmp_path / "a.ms", path, Imaging(weighting=weighting, iterations=0))
        print(weighting, fits.getdata(path).std() / summary["rms_from_weights_jy"])
        assert summary["rms_from_weights_jy"] == pytest.approx(expected, rel=0.04)
        assert fits.getdata(path).std() == pytest.approx(summary["rms_from_weights_jy"], rel=0.05)


def test_separate_subbands_image_like_the_combined_set(tmp_path, columns, sky_file):
    sky, small = sky_file(135.2, 52.1, 3, -1), Imaging(size=256, iterations=0, smearing=0)
    ms(sky, tmp_path / "all.ms", SHORT, NOISELESS, seed=1)
    parts = ms(sky, tmp_path / "b.ms", SHORT, NOISELESS, seed=1, separate=True)["output"]
    assert [path.name for path in parts] == ["b_SB000.ms", "b_SB001.ms", "b_SB002.ms"]
    image(tmp_path / "all.ms", tmp_path / "all.fits", small)
    image(parts, tmp_path / "parts.fits", small)
    one, other = (fits.getdata(tmp_path / name) for name in ("all.fits", "parts.fits"))
    np.testing.assert_allclose(one, other, atol=1e-4)


def test_calibration_undoes_station_gains(tmp_path, columns, sky_file):
    sky = sky_file([135.5, 134], [52.5, 51.8], [50, 20])
    errors = replace(NOISELESS, amplitude_error=0.2, phase_error=60, calibrate=True)
    ms(sky, tmp_path / "true.ms", SHORT, NOISELESS, seed=1)
    ms(sky, tmp_path / "off.ms", SHORT, errors, seed=1)
    true = columns(tmp_path / "true.ms", "DATA")
    data, corrected = columns(tmp_path / "off.ms", "DATA", "CORRECTED_DATA")
    assert abs(data - true).mean() > 10
    assert abs(corrected - true).max() < 1e-3


def test_another_array_from_a_table(tmp_path, columns, sky_file, offset, peak):
    rng = np.random.default_rng(1)
    places = EarthLocation(21.4 + rng.normal(0, 0.01, 16), -30.7 + rng.normal(0, 0.01, 16))
    rows = [
        f"m{i};{p.x.value};{p.y.value};{p.z.value};{100 * (i + 1)}" for i, p in enumerate(places)
    ]
    (tmp_path / "array.csv").write_text("\n".join(["Station;X;Y;Z;SEFD (Jy)", *rows]))
    ra, dec = offset(0, -70, 2, 100.5, -80)
    observation = Observation(ra=0, dec=-70, frequency=1.4e9, duration=3600, integration=60)
    instrument = Instrument(antennas=tmp_path / "array.csv")
    ms(sky_file(ra, dec, 2), tmp_path / "a.ms", observation, instrument, seed=1)
    assert columns(tmp_path / "a.ms", "SIGMA")[1, 0] == pytest.approx(
        np.sqrt(100 * 300 / (120 * 195312.5))
    )
    image(tmp_path / "a.ms", tmp_path / "a.fits", Imaging(size=300, scale=2))
    flux, distance = peak(tmp_path / "a.fits", ra, dec)
    assert flux == pytest.approx(2, rel=0.005)
    assert distance < 0.1


def test_antennas_may_be_a_table_in_memory(tmp_path, tables, sky_file):
    x, y, z = stations_of(Instrument()).positions[:5].T
    instrument = Instrument(antennas=pd.DataFrame({"x": x, "y": y, "z": z, "sefd": 100.0}))
    assert ms(sky_file(135, 52, 1), tmp_path / "a.ms", SHORT, instrument).stations == 5


def test_a_template_with_two_windows_and_stale_columns(tmp_path, tables, columns, sky_file):
    old, joined = sky_file(135, 52, 100, name="old.txt"), str(tmp_path / "joined.ms")
    ms(old, joined, SHORT, Instrument(calibrate=True), seed=1)
    for name, values in {
        "SPECTRAL_WINDOW": {"CHAN_FREQ": np.array([170e6, 171e6, 172e6])},
        "DATA_DESCRIPTION": {"SPECTRAL_WINDOW_ID": 1},
    }.items():
        with tables.table(f"{joined}/{name}", readonly=False, ack=False) as table:
            table.copyrows(table, nrow=1)
            for column, value in values.items():
                table.putcell(column, 1, value)
    with tables.table(joined, readonly=False, ack=False) as table:
        table.putcol("DATA_DESC_ID", np.arange(table.nrows()) % 2)
    ms(sky_file(135, 52, 1, 1), tmp_path / "b.ms", None, NOISELESS, template=joined, seed=1)
    data = columns(tmp_path / "b.ms", "DATA")
    assert data[1::2, :, 0] == pytest.approx(np.ones((len(data) // 2, 1)) * [170, 171, 172] / 156)
    assert data[::2, 1, 3] == pytest.approx(1)
    assert (
        image(tmp_path / "b.ms", tmp_path / "b.fits", Imaging(size=128, iterations=0))["peak_jy"]
        < 1.2
    )
    with pytest.raises(InputError, match="also an input"):
        ms(old, joined, template=joined, overwrite=True)
    with pytest.raises(InputError, match="would be part of"):
        ms(old, f"{joined}/inner.ms", into=joined)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dec", -60], "never rises"),
        (["--dec", 10, "--hour-angle", 11], "below the array's horizon"),
        (["--ra", 200], "same --ra and --dec"),
        (["--frequency", 1.4e9], "--sefd"),
        (["--max-baseline", 1], "no baseline"),
        (["--template", "nowhere.ms"], "not a measurement set"),
        (["--template", "nowhere.ms", "--dec", 3], "template fixes"),
    ],
)
def test_bad_requests_leave_nothing(options, message, cli, tables, tmp_path, sky_file):
    sky = sky_file(135, 52, 1)
    assert message in cli.error("simgen", "ms", "--sky", sky, *options, "-o", tmp_path / "a.ms")
    assert list(tmp_path.iterdir()) == [sky]


def test_without_casacore_or_disk_space(cli, tmp_path, sky_file, monkeypatch, tables):
    command = ("simgen", "ms", "--sky", sky_file(135, 52, 1), "-o", tmp_path / "a.ms")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1e6))
    assert "of disk" in cli.error(*command)
    monkeypatch.setitem(sys.modules, "casacore", None)
    assert "pip install python-casacore" in cli.error(*command)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("limit", [2_000, 5_000_000])
def test_a_disk_that_fills_while_writing(limit, tmp_path, sky_file, tables):
    script = (
        "import resource; from simgen.cli import app\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
        "app(['ms', '--sky', 'sky.txt', '--duration', '200', '-o', 'a.ms'])"
    )
    sky = sky_file(135, 52, 1)
    ms(sky, tmp_path / "a.ms", SHORT)  # So that the compiled code is already cached.
    shutil.rmtree(tmp_path / "a.ms")
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2, done.stderr
    assert "disk" in done.stderr
    assert list(tmp_path.iterdir()) == [sky]


@pytest.mark.parametrize(("mode", "ratio"), [("HBA_DUAL", 2), ("HBA_DUAL_INNER", 1)])
def test_remote_stations_are_core_sized_in_inner_modes(
    mode, ratio, tmp_path, tables, columns, sky_file
):
    sky, template = sky_file(135, 52, 1), tmp_path / "a.ms"
    ms(sky, template, Observation(duration=10, subbands=1, max_baseline=1e6))
    with tables.table(f"{template}/OBSERVATION", readonly=False, ack=False) as table:
        table.addcols(tables.makescacoldesc("LOFAR_ANTENNA_SET", ""))
        table.putcell("LOFAR_ANTENNA_SET", 0, mode)
    ms(sky, tmp_path / "b.ms", template=template)
    sigma = columns(tmp_path / "b.ms", "SIGMA")
    assert sigma.max() / sigma.min() == pytest.approx(ratio)


@pytest.mark.parametrize("jitter", [0, 0.1])
def test_many_sources_are_summed_by_station_where_baselines_close(jitter):
    rng, stations = np.random.default_rng(1), stations_of(Instrument(array="vla-a"))
    rows = plan_track(Observation(duration=40, subbands=2, hour_angle=3), stations).rows(50)
    rows = replace(rows, uvw=rows.uvw + rng.normal(0, jitter, rows.uvw.shape))
    ra, dec, flux = rng.normal([135, 52, 0.5], 1, (120, 3)).T
    offsets = direction_cosines(ra, dec, rows.centre).T - [0, 0, 1]
    phase = (rows.uvw @ offsets.T)[:, None] * rows.frequency[:, None] / 299792458
    found = predict(point_sources("s", ra, dec, flux, 0.0, 1.0), rows)["I"]
    assert abs(found - np.exp(2j * np.pi * phase) @ flux).max() < 1e-6 * abs(flux).sum()
    closes = add_by_station(found, rows, offsets + np.array([0, 0, 1]), np.ones((120, 2)))
    assert closes == (jitter == 0)
