import subprocess
import sys

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from simgen import InputError
from simgen.radio import Sky, read_sky, write_sky
from simgen.radio.skymodels.columns import spectra
from simgen.radio.skymodels.components import draw_sky, point_sources

HEADER = "FORMAT = Name, Type, Ra, Dec, I\n"


@pytest.mark.parametrize("dec", [52, 90, -10])
def test_sources_are_uniform_on_the_sphere_with_power_law_fluxes(dec):
    sky = draw_sky(Sky(sources=5000, ra=0, dec=dec, radius=60), np.random.default_rng(1))
    centre, places = SkyCoord(0, dec, unit="deg"), SkyCoord(sky["ra"], sky["dec"], unit="deg")
    area = (1 - np.cos(centre.separation(places).rad)) / 0.5
    angle = centre.position_angle(places).deg / 360
    for share in (area, angle, np.log(sky["flux"] / 0.1) / np.log(1000)):
        assert stats.kstest(share, "uniform").pvalue > 1e-4


@given(ra=st.floats(0, 360, exclude_max=True), dec=st.floats(-90, 90), flux=st.floats(0, 1e4))
def test_text_keeps_a_source(tmp_path_factory, ra, dec, flux):
    path = tmp_path_factory.mktemp("sky") / "sky.txt"
    write_sky(
        point_sources("a, b", np.array([ra]), np.array([dec]), np.array([flux]), -1, 1e8), path
    )
    back = read_sky(path)
    assert [back["ra"][0], back["dec"][0]] == pytest.approx([ra, dec], abs=1e-9)
    assert (back["flux"][0], back["spectral_index"][0], back["frequency"][0]) == (flux, -1, 1e8)


@pytest.mark.parametrize("suffix", ["csv", "fits", "parquet"])
def test_tables_hold_the_same_sky_as_text(suffix, cli, tmp_path):
    for name in ("sky.txt", f"sky.{suffix}"):
        cli("simgen", "sky", "--seed", 1, "-o", tmp_path / name)
    text, table = read_sky(tmp_path / "sky.txt"), read_sky(tmp_path / f"sky.{suffix}")
    assert list(text.pop("name")) == list(table["name"])
    for name, values in text.items():
        np.testing.assert_allclose(table[name], values, rtol=1e-10)


@pytest.mark.parametrize(
    "text",
    [
        "# (Name, Type, Patch, Ra, Dec, I, Q, ReferenceFrequency='150e6', SpectralIndex='[]') = "
        "format\r\n\r\n, , p, 00:00:00, +00.00.00\r\n"
        "a, POINT, p, 01:30:00, -00.30.00, 2, 0, , [-0.8, 0]",
        "\ufeff# mine\nformat = name type ra dec i spectralindex referencefrequency = 150e6\n"
        "a point 1h30m0s -0d30m0s 2.0 [-0.8]\n",
        "Format = Name, Ra, Dec, I, Spectral Index, LogarithmicSI, Reference_Frequency\n"
        "a,22.5deg,-0.00872664626rad,2,[-0.8],true,150000000,,\n",
        "Name;RA;Dec;Flux (mJy);Alpha;Freq (MHz)\na;01:30:00;-00:30:00;2000;-0,8;150\n",
    ],
)
def test_sky_models_as_others_write_them(text, tmp_path):
    (tmp_path / "sky").write_text(text, encoding="utf-8")
    name, *numbers = (column.item() for column in read_sky(tmp_path / "sky").values())
    assert (name, numbers) == ("a", pytest.approx([22.5, -0.5, 2, -0.8, 150e6]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no sources"),
        ("a, POINT, 09:00:00, +52.00.00, 1\nb, POINT, 09:00:00, +52.00.00, 1", "header"),
        (HEADER + "a, POINT, 09:00:00, +52:00:00, 1", "line 2.*dots"),
        (HEADER + "a, POINT, 135.0, 52.0, 1", "line 2.*135deg"),
        (HEADER + "a, POINT, 09:00:00, +52.00.00", "line 2: I must be a number"),
        (HEADER + "a, POINT, 09:00:00, +52.00.00, 1,5", "line 2 has more values"),
        (HEADER + "a, POINT, 09:00:00, +52.00.00, nan", "flux is missing"),
        (HEADER + "a, POINT, 09:00:00, +92.00.00, 1", "beyond a pole"),
        (HEADER + "a, SHAPELET, 09:00:00, +52.00.00, 1", "only POINT and GAUSSIAN"),
        ("FORMAT = Name, Ra, Dec, I, SpectralIndex\na, 1deg, 1deg, 1, [1]", "ReferenceFrequency"),
        ("FORMAT = Name, Ra, Dec, I, LineWidth\na, 1deg, 1deg, 1, 5", "'linewidth'"),
        ("FORMAT = Name, Ra, Dec, I, LogarithmicSI\na, 1deg, 1deg, 1, maybe", "true or false"),
        ("RA,DEC,Total_flux,Spec_Indx\n135,52,10,-0.8", "frequency"),
        ("RA,DEC,Total_flux,Maj\n135,52,10,0.2", "'Maj' seems to give a size"),
        ("ra,dec,flux,FWHM (arcsec)\n135,52,10,20", "a size"),
        ("ra,dec,flux,alpha,freq,curvature\n135,52,10,-1,1e8,0.1", "'curvature'.*a spectrum"),
        ("ra,dec,flux,frac_pol\n135,52,10,0.1", "polarisation"),
        ("ra,dec,flux,t0,duration\n135,52,10,1,1", "variability"),
        ("ra,dec,flux,type\n135,52,10,GAUSSIAN", "major axis"),
        ("ra,dec,flux,major\n135,52,10,-3", "axes"),
        ("ra,dec,flux,q,rm\n135,52,10,1,30", "rotation measure"),
        ("ra,dec,flux,family,peak,quiescent\n135,52,3,flare,10,1", "neither"),
        ("ra,dec,flux,family,peak\n135,52,3,flair,10", "Did you mean 'flare'"),
    ],
)
def test_bad_sky_models_are_refused(text, message, tmp_path):
    (tmp_path / "sky.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_sky(tmp_path / "sky.txt")


@pytest.mark.parametrize(("name", "start"), [("a.txt", "FORMAT"), ("a.vot", "<?xml")])
def test_a_negative_right_ascension_keeps_its_place(name, start, tmp_path):
    write_sky({"ra": [-10.0], "dec": [-0.5], "flux": [1.0]}, tmp_path / name)
    assert (tmp_path / name).read_text().startswith(start)
    assert read_sky(tmp_path / name)["ra"] % 360 == pytest.approx([350])


def test_only_the_variable_changes_between_epochs(cli, tmp_path):
    options = ["--variable", "flare", "--peak", 5, "--quiescent", 1, "--isolation", 0.3]
    cli("simgen", "sky", *options, "--seed", 1, "-o", tmp_path / "sky.txt")
    skies = [read_sky(path) for path in sorted(tmp_path.iterdir())]
    flux = np.array([sky["flux"] for sky in skies])
    assert flux[:, -1] == pytest.approx([1] * 5 + [5] + [1] * 4)
    assert (flux[:, :-1] == flux[0, :-1]).all()
    places = SkyCoord(skies[0]["ra"], skies[0]["dec"], unit="deg")
    assert places[-1].separation(places[:-1]).deg.min() > 0.3
    assert "--variable" in cli.error("simgen", "sky", "--peak", 3, "-o", tmp_path / "b.txt")


def test_sky_loads_no_heavy_library(tmp_path):
    script = (
        "import sys; from simgen.cli import app\n"
        "app(['sky', '--variable', 'flare', '-o', 'sky.txt'], standalone_mode=False)\n"
        "assert not {'numba', 'astropy', 'scipy', 'h5py', 'pyarrow', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, capture_output=True)


X = 156 / 60
FIELDS = "Format = Name, Ra, Dec, I, ReferenceFrequency='60e6', "


@pytest.mark.parametrize(
    ("text", "flux"),
    [
        (
            FIELDS + "SpectralIndex\na,1deg,1deg,10,,[-0.8, 0.2]",
            10 * X ** (0.2 * np.log10(X) - 0.8),
        ),
        (FIELDS + "SpectralIndex, LogarithmicSI\na,1deg,1deg,10,,[-5,1],F", 10 - 8 + 1.6**2),
        (FIELDS + "SpectralIndexDegree, SpectralIndex:0\na,1deg,1deg,10,,0,-0.8", 10 * X**-0.8),
        ('ra,dec,I,ref_freq,SpectralIndex,LogarithmicSI\n1,1,10,6e7,"[-5, 1]",no', 10 - 8 + 1.6**2),
        (
            "# (component_id,ra_deg,dec_deg,i_pol_jy,ref_freq_hz,spec_idx,log_spec_idx) = format\n"
            'a,1,1,10,6e7,"[-0.8]",true',
            10 * X**-0.8,
        ),
    ],
)
def test_spectra_as_others_write_them(text, flux, tmp_path):
    (tmp_path / "sky.txt").write_text(text)
    assert spectra(read_sky(tmp_path / "sky.txt"), np.array([156e6]))["I"] == pytest.approx(flux)


@pytest.mark.parametrize("name", ["a.fits", "a.vot", "a.ecsv", "a.parquet"])
@pytest.mark.parametrize("second", [[0.5], [0.5, 0.0]])
def test_lists_of_spectral_terms_of_any_length(name, second, tmp_path):
    terms = [np.array([-0.8, 0.1]), np.array(second)]
    columns = {"ra": [1.0, 2], "dec": [3.0, 4], "flux": [10.0, 5], "frequency": [6e7] * 2}
    table = Table(columns | {"SpectralIndex": np.array(terms, float if second[1:] else object)})
    table.write(tmp_path / name, format="votable" if "vot" in name else None)
    for sky in map(read_sky, (tmp_path / name, table)):
        assert sky["spectral_index"].tolist() == [-0.8, 0.5]
        assert sky["spectral_index_2"].tolist() == [0.1, 0]


@pytest.mark.parametrize("name", ["a.fits", "a.vot", None])
def test_lsmtool_s_tables(name, tmp_path):
    columns = {"Name": ["a", "b"], "Type": ["POINT", "GAUSSIAN"], "Ra": [1.0, 2], "Dec": [3.0, 4]}
    columns |= {"I": [10.0, 5], "Q": [0.0, 1], "MajorAxis": [9.0, 600], "MinorAxis": [9.0, 300]}
    table = Table(columns | {"ReferenceFrequency": [6e7] * 2, "SpectralIndex": [[-0.8], [0.0]]})
    if name:
        table.write(tmp_path / name, format="votable" if "vot" in name else "fits")
    sky = read_sky(tmp_path / name if name else table)
    assert spectra(sky, np.array([156e6]))["I"][:, 0] == pytest.approx([4.656, 5], abs=1e-3)
    assert [sky[key].tolist() for key in ("major", "minor", "q")] == [[0, 600], [0, 300], [0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        '# Reference frequency of the detection ("ch0") image: 1.0e+09 Hz\n\n'
        "# Source_id, RA, DEC, Total_flux, Peak_flux, Maj, E_Maj, Min, PA, DC_Maj, DC_Min, DC_PA, "
        "Spec_Indx\n0, 10, 20, 2, 1, 0.02, 0.1, 0.02, 5, 0.01, 0.005, 30, -0.5\n",
        "component_id,ra_deg_cont,dec_deg_cont,freq,flux_peak,flux_int,maj_axis,min_axis,pos_ang,"
        "maj_axis_deconv,min_axis_deconv,pos_ang_deconv,spectral_index,spectral_curvature\n"
        "1a,10,20,1000,1000,2000,50,40,5,36,18,30,-0.5,-99\n",
        "ra,dec,peak_flux,int_flux,a,b,pa,psf_a,psf_b,psf_pa,alpha,freq\n"
        "10,20,1,2,43.266615,30,30,24,24,70,-0.5,1e9\n",
    ],
    ids=["PyBDSF", "Selavy", "Aegean"],
)
def test_finders_give_their_integrated_fluxes_and_deconvolved_sizes(text, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    sky = read_sky(tmp_path / "list.csv")
    assert [sky[key][0] for key in ("major", "minor", "pa")] == pytest.approx([36, 18, 30])
    assert spectra(sky, np.array([4e9]))["I"] == pytest.approx(1)


@pytest.mark.parametrize("suffix", ["txt", "csv", "fits"])
def test_every_column_is_written_and_read_back(suffix, tmp_path):
    columns = {"ra": [1, 2], "dec": [3, 4], "flux": [5, 6], "v": [0, 1], "major": [0, 30]}
    columns |= {"spectral_index": [1, 2], "spectral_index_2": [0, 3], "frequency": [1e8, 1e9]}
    columns |= {"logarithmic": [True, False], "rm": [4, 0], "polarized_fraction": [0.1, 0]}
    sky = read_sky(columns | {"pa": [0, 40]})
    write_sky(sky, tmp_path / f"sky.{suffix}")
    back = read_sky(tmp_path / f"sky.{suffix}")
    assert {k: v.tolist() for k, v in back.items()} == {k: v.tolist() for k, v in sky.items()}


def test_sources_may_be_named_by_numbers(tmp_path):
    sky = point_sources("s", np.ones(2), np.ones(2), np.ones(2), 0, 1e8) | {
        "name": np.array([7, 8])
    }
    write_sky(sky, tmp_path / "sky.txt")
    assert read_sky(tmp_path / "sky.txt")["name"].tolist() == ["7", "8"]
