"""Our files in wsclean, DP3 and PySE, and theirs in our code."""

import hashlib
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits

from simgen.core.settings import Detection
from simgen.pipeline.association import match, separation
from simgen.radio import Extraction, Imaging, Instrument, Observation, image, measure, ms

NOISELESS = Instrument(noise_scale=0)
POINTINGS = {
    "zenith": Observation(subbands=2, integration=60),
    "30 degrees": Observation(subbands=2, integration=60, hour_angle=7.15),
}


@pytest.mark.parametrize("pointing", POINTINGS)
def test_both_imagers_recover_an_off_centre_source(
    pointing, tmp_path, wsclean, sky_file, offset, peak
):
    ra, dec = offset(135, 52, 15, -233.3, 193.4)
    made = ms(sky_file(ra, dec, 5), tmp_path / "a.ms", POINTINGS[pointing], NOISELESS, seed=1)
    expected = 89 if pointing == "zenith" else 30
    assert made["lowest_elevation_deg"] == pytest.approx(expected, abs=1)
    options = "-size 512 512 -scale 15asec -weight briggs 0 -use-wgridder -no-small-inversion"
    image(tmp_path / "a.ms", tmp_path / "dirty.fits", Imaging(size=512, scale=15, iterations=0))
    image(tmp_path / "a.ms", tmp_path / "clean.fits", Imaging(size=512, scale=15, threshold=0.02))
    theirs = wsclean(tmp_path / "a.ms", options)
    for path in (theirs, tmp_path / "dirty.fits", tmp_path / "clean.fits"):
        flux, distance = peak(path, ra, dec)
        print(f"{path}: flux {flux / 5 - 1:+.3%}, {distance:.3f} pixels")
        assert flux == pytest.approx(5, rel=0.005)
        assert distance < 0.1


# DP3 gives Q, U and V no spectrum, so only flat sources are polarised here.
RICH_SKY = """\
FORMAT = Name, Type, Ra, Dec, I, ReferenceFrequency='{0}', SpectralIndex, LogarithmicSI, \
Q, U, V, MajorAxis, MinorAxis, Orientation, OrientationIsAbsolute
a, POINT, {1}deg, {2}deg, 3, , [], true, 0.5, -0.4, 0.2
b, GAUSSIAN, {3}deg, {2}deg, 2, , [], true, 0.1, 0.3, 0, 60, 20, 35, false
c, GAUSSIAN, {3}deg, {4}deg, 2, , [-0.7, 0.2], true, 0, 0, 0, 45, 10, 110, true
d, POINT, {1}deg, {4}deg, 1, , [-0.5, 0.3], false
"""


@pytest.mark.parametrize("name", ["ours", "lofar", "meerkat_flagged"])
def test_dp3_predicts_what_we_add(name, request, tmp_path, dp3, columns, sky_file):
    real = tmp_path / "ours.ms"
    if name == "ours":
        ms(sky_file(135, 52, 1), real, Observation(hour_angle=7.15, integration=330), seed=1)
    else:
        real = unpack(request.getfixturevalue("data"), name, tmp_path)
    ra, dec = np.degrees(columns(real / "FIELD", "PHASE_DIR")[0, 0])
    frequency = 0.8 * columns(real / "SPECTRAL_WINDOW", "CHAN_FREQ").mean()
    places = ra + 0.3, dec - 0.2, ra - 0.7, dec + 0.5
    (tmp_path / "rich.txt").write_text(RICH_SKY.format(frequency, *places))
    total = ms(tmp_path / "rich.txt", tmp_path / "a.ms", into=real).total_flux_jy
    added = columns(tmp_path / "a.ms", "DATA") - columns(real, "DATA")
    predict = ["steps=[predict]", "predict.sourcedb=rich.txt"]
    dp3("msin=a.ms", "msout=.", "msout.datacolumn=DP3_DATA", *predict)
    crossed = np.not_equal(*columns(real, "ANTENNA1", "ANTENNA2"))  # DP3 leaves the rest at zero.
    error = abs(added - columns(tmp_path / "a.ms", "DP3_DATA"))[crossed].max()
    print(f"{error / total:.1e} of the total flux")
    assert error < 1e-5 * total


@pytest.mark.parametrize(("name", "arcsec"), [("lofar", 2), ("meerkat_flagged", 60)])
def test_wsclean_recovers_an_added_source_and_a_flare_in_its_interval(
    name, arcsec, data, tmp_path, columns, wsclean, offset
):
    real = unpack(data, name, tmp_path)
    centre = np.degrees(columns(real / "FIELD", "PHASE_DIR")[0, 0])
    (ra, dec), step = offset(*centre, arcsec, 30, -20), columns(real, "INTERVAL")[0]
    sky = {"ra": [ra], "dec": [dec], "family": ["flare"], "peak": [3e4], "quiescent": [1e4]}
    sky |= {"t0 (s)": [2 * step], "duration (s)": [step]}
    ms(sky, tmp_path / "a.ms", into=real, clear_flags=name != "lofar")
    count = len(np.unique(columns(real, "TIME")))
    options = f"-size 128 128 -scale {arcsec}asec -use-wgridder -intervals-out {count}"
    wsclean(tmp_path / "a.ms", options)
    flux = [fits.getdata(path)[0, 0, 44, 94] for path in sorted(tmp_path.glob("*-t*-image.fits"))]
    print(flux)
    assert flux == pytest.approx([1e4, 1e4, 3e4, 1e4, 1e4, 1e4][:count], rel=0.02)


def unpack(data, name, folder):
    shutil.unpack_archive(data / "measurement-sets" / f"{name}.MS.tgz", folder)
    return next(folder.glob("*.MS"))


def digest(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [(path, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files]


@pytest.mark.parametrize(
    ("name", "arcsec", "options"),
    [("lofar", 2, []), ("meerkat_flagged", 60, ["--sefd", 425, "--clear-flags"])],
)
def test_wsclean_recovers_a_source_from_a_template(
    name, arcsec, options, data, tmp_path, cli, tables, columns, wsclean, sky_file, offset, peak
):
    template, copy = unpack(data, name, tmp_path), tmp_path / "copy.ms"
    centre = np.degrees(columns(template / "FIELD", "PHASE_DIR")[0, 0])
    ra, dec = offset(*centre, arcsec, 30, -20)
    before = digest(template)
    command = ["simgen", "ms", "--sky", sky_file(ra, dec, 50), "--template", template, "-o", copy]
    if options:
        assert "--clear-flags" in cli.error(*command)
        assert "--sefd" in cli.error(*command, "--clear-flags")
        assert not copy.exists()
    cli(*command, *options, "--seed", 1)
    assert digest(template) == before

    image(copy, tmp_path / "ours.fits", Imaging(size=128, scale=arcsec, iterations=0))
    for path in (wsclean(copy, f"-size 128 128 -scale {arcsec}asec"), tmp_path / "ours.fits"):
        flux, distance = peak(path, ra, dec)
        print(f"{path}: flux {flux / 50 - 1:+.3%}, {distance:.3f} pixels")
        assert flux == pytest.approx(50, rel=0.02)
        assert distance < 0.2
    assert np.array_equal(columns(copy, "UVW"), columns(template, "UVW"))
    assert np.array_equal(columns(copy, "FLAG"), columns(template, "FLAG") & (not options))
    with tables.table(str(copy), ack=False) as table:
        assert not {"CORRECTED_DATA", "MODEL_DATA"} & set(table.colnames())


PYSE = """
import functools, json, sys
import numba

# On import PySE compiles many functions that it doesn't call here. Compile each on first use.
def on_first_use(*args, eager=numba.guvectorize, **options):
    def decorate(function):
        compiled = functools.cache(lambda: eager(*args, **options)(function))
        return lambda *values, **named: compiled()(*values, **named)
    return decorate

numba.guvectorize = on_first_use
from sourcefinder.accessors import open, sourcefinder_image_from_accessor
from sourcefinder.config import Conf, ExportSettings, ImgConf

report = []
for path, threshold in json.loads(sys.argv[1]):
    settings = ImgConf(detection_thr=threshold, force_beam=True, vectorized=False, nr_threads=1)
    file = open(path)
    conf = Conf(settings, ExportSettings(pandas_df=False))
    found = sourcefinder_image_from_accessor(file, conf=conf).extract()
    rows = [[s.ra.value, s.dec.value, s.flux.value, s.flux.error] for s in found]
    report.append([rows, str(file.taustart_ts), file.tau_time, file.freq_eff, file.freq_bw])
print(json.dumps(report, default=float))
"""


def test_fluxes_agree_with_pyse(data, tmp_path, cli, pyse_python):
    recipe = tmp_path / "small.toml"
    recipe.write_text(
        "[survey]\nepochs = 1\n[sky]\nsources = 15\nradius = 0.6\n[imaging]\nsize = 512\n"
        "[observation]\nintegration = 60\n[campaign]\nfields = 1\nkeep_images = true\n"
    )
    cli("simgen", "campaign", recipe, "--seed", 1, "--jobs", 1, "-o", tmp_path / "run")
    images = {"ami_grb120422a": 5.0, "lofar_cutout": 8.0, "epoch01": 8.0}
    cases = [(str(data / "images" / f"{name}.fits"), level) for name, level in images.items()]
    cases.append((str(tmp_path / "run" / "images" / "field0000-000.fits"), 8.0))
    command = [pyse_python, "-c", PYSE, json.dumps(cases)]
    quick_to_compile = os.environ | {"NUMBA_OPT": "0"}
    done = subprocess.run(command, capture_output=True, text=True, env=quick_to_compile)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert report[-1][1:] == ["2013-02-01 00:00:00", 660, 156e6, 1953125]
    for (path, threshold), (rows, *_) in zip(cases, report, strict=True):
        ra, dec, flux, error = np.array(rows).T
        ours = measure(path, None, Extraction(error_scale=1.73), Detection(threshold=threshold))
        found, beam = ours.sources, ours.epochs["beam_major"][0]
        apart = separation(ra[:, None], dec[:, None], found["ra"], found["dec"])
        isolated = (apart < 3 * beam).sum(axis=1) <= 1
        row = match(ra, dec, found["ra"], found["dec"], beam / 2)
        clear = flux / error * 1.73 > 1.3 * threshold
        assert (row[isolated & clear] >= 0).all()
        both = isolated & (row >= 0)
        sigmas = (ours.measurements["flux"][row] - flux)[both] / error[both]
        print(f"{path}: {both.sum()} sources, at most {abs(sigmas).max():.2f} sigma")
        assert abs(sigmas).max() < 2
        assert np.median(ours.measurements["flux_err"][row][both] / error[both]) == pytest.approx(
            1, abs=0.25
        )
