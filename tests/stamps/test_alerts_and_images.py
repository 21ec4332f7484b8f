import gzip
import io

import fastavro
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS

import trainkit
from simgen import InputError
from simgen.stamps import Fakes, Stamps, cut_stamps, inject_images, read_stamps

CUTOUTS = {name: f"cutout{name.capitalize()}" for name in ("science", "template", "difference")}


def as_fits(image, **cards):
    content = io.BytesIO()
    fits.writeto(content, image, fits.Header(cards))
    return content.getvalue()


def record(name, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def ztf_packet(images, candid):
    cutouts = {field: record(f"{field}Type", stampData="bytes") for field in CUTOUTS.values()}
    candidate = record("measured", jd="double", magpsf="double", sigmapsf="double")
    schema = record("alert", candid="long", objectId="string", candidate=candidate, **cutouts)
    alert = {"candid": candid, "objectId": "ZTF1"}
    alert["candidate"] = {"jd": 2459000.5, "magpsf": 19, "sigmapsf": 0.1}
    for name, field in CUTOUTS.items():
        alert[field] = {"stampData": gzip.compress(as_fits(np.pad(images[name], 16)))}
    packet = io.BytesIO()
    fastavro.writer(packet, schema, [alert])
    return packet.getvalue()


def test_alerts_in_memory_score_as_their_stamps_do_and_keep_their_order(stamp_model, simulated):
    model, stamps = trainkit.load_model(stamp_model), simulated.take(np.array([900, 0, 500, 0]))
    packets = [ztf_packet({n: i[k] for n, i in stamps.images.items()}, k) for k in range(4)]
    stamps = Stamps(stamps.images, stamps.rows | {"source_id": np.arange(4).astype(str)})
    expected = trainkit.apply(model, stamps).sort_values("source_id").score
    records = [next(fastavro.reader(io.BytesIO(packet))) for packet in packets]
    for alerts in (packets, records, pd.DataFrame(records), iter(packets)):
        np.testing.assert_allclose(trainkit.score_alerts(model, alerts).score, expected, atol=1e-5)
    records[2]["cutoutScience"]["stampData"] = b"torn"
    notes = trainkit.score_alerts(model, records).note
    assert notes.tolist() == ["", "", "the science cutout is damaged", ""]
    assert len(trainkit.score_alerts(model, [])) == 0
    for torn in (packets[1][:-200], packets[1][:-1], packets[1][:99], b"", b"\0" * 99):
        with pytest.raises(InputError, match="item 2 of the alerts"):
            trainkit.score_alerts(model, [packets[0], torn])


def test_a_rubin_alert_is_centred_on_its_source_and_made_positive():
    image = np.random.default_rng(1).normal(size=(30, 44)).astype(np.float32)
    image[14, 20] = -50.5
    alert = dict.fromkeys(CUTOUTS.values(), as_fits(image, CRPIX1=21.3, CRPIX2=14.8))
    source = {"diaSourceId": 2**60 + 1, "diaObjectId": 0, "ssObjectId": 5, "psfFlux": -3631.0}
    stamps = read_stamps(alert | {"diaSource": source | {"midpointMjdTai": 61000.0}})
    assert [stamps.images[name][0, 15, 15] for name in CUTOUTS] == [-50.5, -50.5, 50.5]
    row = stamps.to_pandas().iloc[0]
    assert (row.source_id, row.object_id, row.note) == (str(2**60 + 1), "5", "")
    assert (row.mag, (61000 - row.mjd) * 86400) == pytest.approx((22.5, 37), abs=1e-3)


def test_rubins_own_alerts_are_read(data):
    stamps = read_stamps(data / "rubin" / "alerts.parquet")
    assert stamps.rows["note"].tolist() == [""] * 25
    brightest = stamps.images["difference"][stamps.rows["snr"].argmax()]
    assert np.nanargmax(brightest) in (15 * 31 + 15, 15 * 31 + 16)


@pytest.fixture
def frames(tmp_path):
    """Images with 36 Moffat stars of FWHM 3, and their WCS."""
    rng, (y, x), wcs = np.random.default_rng(1), np.indices((300, 400)), WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [150, -30]
    wcs.wcs.cdelt = [-1 / 3600, 1 / 3600]
    alpha = 1.5 / np.sqrt(2 ** (1 / 3) - 1)
    places = rng.uniform(20, [380, 280], (36, 2))
    stars = sum(60 * (1 + ((x - a) ** 2 + (y - b) ** 2) / alpha**2) ** -3 for a, b in places)
    science, template = (stars + rng.normal(100, noise, x.shape) for noise in (1, 0.2))
    for name, image in {"sci": science, "ref": template, "diff": science - template}.items():
        fits.writeto(tmp_path / f"{name}.fits", image.astype(np.float32), wcs.to_header())
    return wcs


def test_every_way_to_give_a_position_cuts_what_astropy_does(frames, tmp_path):
    x, y = np.array([3.2, 200.4]), np.array([150.0, 296.7])
    sky, science = frames.pixel_to_world(x, y), fits.getdata(tmp_path / "sci.fits")
    expected = [Cutout2D(science, place, 31, mode="partial").data for place in np.c_[x, y]]
    for at in (
        {"x": x, "y": y},
        {"X_IMAGE": x + 1, "Y_IMAGE": y + 1},
        {"RA": sky.ra.deg, "Dec": sky.dec.deg},
        {"ra": sky.ra.to_string("hour", sep=":"), "dec": sky.dec.to_string(sep=":")},
    ):
        stamps = cut_stamps(tmp_path / "diff.fits", at, science=tmp_path / "sci.fits")
        np.testing.assert_array_equal(stamps.images["science"], expected)
        assert stamps.rows["label"].tolist() == [-1, -1]


def test_images_that_differ_in_their_pixels_are_refused(frames, tmp_path):
    fits.setval(tmp_path / "ref.fits", "CRPIX1", value=4)
    for template in (tmp_path / "ref.fits", np.ones((300, 300))):
        with pytest.raises(InputError, match="template image is not on the pixels"):
            cut_stamps(tmp_path / "diff.fits", {"x": [9], "y": [9]}, template=template)


def test_fakes_have_the_stars_seeing_and_their_listed_flux(cli, frames, tmp_path):
    made, template = tmp_path / "fakes", ("--template", tmp_path / "ref.fits")
    images = tmp_path / "diff.fits", "--science", tmp_path / "sci.fits", *template
    options = "--sources", 30, "--snr", 40, "--seed", 1, "-o", made
    assert cli.json("simgen", "fakes", *images, *options)["seeing"] == pytest.approx(3, abs=0.2)
    listed = pd.read_csv(made / "injections.csv")
    for new, old in (("science", "sci"), ("difference", "diff")):
        added = fits.getdata(made / f"{new}.fits") - fits.getdata(tmp_path / f"{old}.fits")
        assert added.sum() == pytest.approx(listed.flux.sum(), rel=0.03)
    assert np.sqrt(np.sum(added**2) / 30) == pytest.approx(40, rel=0.1)
    options = "--at", made / "injections.csv", "-o", tmp_path / "cut.h5"
    assert (
        cli.json("simgen", "cutouts", made / "difference.fits", *template, *options)["stamps"] == 30
    )
    stamps = read_stamps(tmp_path / "cut.h5")
    assert set(zip(stamps.rows["label"], stamps.rows["origin"], strict=True)) == {(1, "injected")}
    assert np.sum(stamps.images["template"][:, 15, 15] > 101) >= 12
    with pytest.raises(InputError, match="counted from 1"):
        cut_stamps(made / "difference.fits", listed[["x", "y"]] + 1)


def test_fakes_at_given_places_skip_those_off_the_image(tmp_path):
    image = np.random.default_rng(1).normal(size=(60, 60))
    at = {"x": [30, 99], "y": [30, 30], "flux": [-500, 1]}
    done = inject_images(tmp_path, image, Fakes(seeing=2, gain=100), at=at, seed=1)
    assert (done.sources, done.skipped) == (1, {"off the image": 1})
    assert np.sum(fits.getdata(tmp_path / "difference.fits") - image) == pytest.approx(-500, abs=15)
    with pytest.raises(InputError, match="give `seeing`"):
        inject_images(tmp_path / "other", image)


def test_fakes_keep_no_stale_checksum_and_name_a_missing_position(tmp_path):
    image = np.random.default_rng(1).normal(size=(80, 80))
    fits.writeto(tmp_path / "d.fits", image, checksum=True)
    at = {"x": [40, np.nan], "y": [40, 40]}
    done = inject_images(tmp_path / "out", tmp_path / "d.fits", Fakes(seeing=2), at=at, seed=1)
    assert done.skipped == {"no position": 1}
    assert not {"CHECKSUM", "DATASUM"} & set(fits.getheader(tmp_path / "out" / "difference.fits"))
