"""Radio images in FITS: one plane in Jy/beam, with its position, beam, time and frequency."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame

from simgen.core.errors import InputError
from simgen.core.results import Result
from simgen.pipeline.association import unit_vectors
from simgen.radio.images import headers
from simgen.radio.images.beam import Beam
from simgen.radio.images.writing import FITTED, new_header, time_cards, write_image
from simgen.radio.sphere import Centre, axes
from simgen.runtime.inputs import note_inputs
from simgen.runtime.output import PathLike
from simgen.table import Array, Table


@dataclass(frozen=True, kw_only=True, eq=False)
class Image(Result):
    """One plane of a radio image, and what its header says.

    Attributes
    ----------
    name
        The file that it was read from.
    data
        Pixels in Jy/beam, with axes (y, x).
    header, wcs
        The FITS header, and its two celestial axes.
    beam
        The restoring beam: `major`, `minor` and `angle`, in degrees.
    mjd
        The start of the exposure, in UTC.
    exposure, frequency, bandwidth
        In s and Hz; NaN where they are not known.
    stokes
        The polarisation, such as I, V or XX.
    fitted
        The sources that simgen's imager fitted in the visibilities, if any: `x` and `y` in
        pixels from 0, `flux` and `flux_err` in Jy at `frequency`, and `spectral_index`.
    """

    name: str
    data: Array
    header: fits.Header
    wcs: WCS
    beam: Beam
    mjd: float
    exposure: float
    frequency: float
    bandwidth: float
    stokes: str = "I"
    fitted: Table = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Give the size, position, beam, time and frequency."""
        return {
            "name": self.name,
            "pixels": self.data.shape[::-1],
            "middle_deg": self.middle,
            "beam_arcsec": [self.beam.major * 3600, self.beam.minor * 3600],
            "mjd": f"{self.mjd:.6f}",
            "frequency_hz": self.frequency,
            "stokes": self.stokes,
        }

    def plot(self) -> Any:
        """Draw the image on axes of RA and Dec, and return the matplotlib Figure."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.5, 5.2), layout="constrained")
        panel = figure.add_subplot(projection=self.wcs)
        low, middle, high = 1e3 * np.nanpercentile(self.data, [16, 50, 84])
        limits = {"vmin": middle - 1.5 * (high - low), "vmax": middle + 5 * (high - low)}
        shown = panel.imshow(1e3 * self.data, cmap="magma", **limits)
        panel.set(xlabel="Right ascension", ylabel="Declination")
        figure.colorbar(shown, label="mJy/beam", extend="both")
        return figure

    @property
    def form(self) -> Array:
        """The beam in pixels, at the middle of the image; see `Beam.form`."""
        return self.forms(*np.array([self.data.shape[::-1]]).T // 2)[0]

    def forms(self, x: Array, y: Array) -> Array:
        """Give the beam at each of these pixels, with axes (pixel, 2, 2).

        In the SIN projection an interferometer's beam has one shape in pixels everywhere. Any
        other is a reprojection, which stretches the beam as it does the sky.
        """
        if self.wcs.wcs.ctype[0].endswith(("SIN", "NCP")) or not len(x):
            return np.tile(self.beam.form(self.wcs.pixel_scale_matrix), (len(x), 1, 1))
        ra, dec = self.wcs.wcs_pix2world([x, x + 1, x], [y, y, y + 1], 0)
        steps = unit_vectors(ra[1:], dec[1:]).transpose(1, 2, 0)
        return self.beam.form(np.degrees(axes((ra[0], dec[0]))[:, :2] @ steps))

    @property
    def middle(self) -> Centre:
        """The position of the middle pixel."""
        ra, dec = self.to_sky(*np.array(self.data.shape[::-1]) // 2)
        return float(ra), float(dec)

    def to_sky(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Turn pixels, counted from 0, into J2000 RA and Dec."""
        ra, dec = self.wcs.wcs_pix2world(x, y, 0)
        return self._precessed(ra, dec, to_j2000=True)

    def to_pixels(self, ra: Array, dec: Array) -> tuple[Array, Array]:
        """Turn J2000 RA and Dec into pixels, counted from 0."""
        return tuple(self.wcs.wcs_world2pix(*self._precessed(ra, dec, to_j2000=False), 0))

    def _precessed(self, ra: Array, dec: Array, to_j2000: bool) -> tuple[Array, Array]:
        if self.wcs.wcs.radesys == "ICRS" or self.wcs.wcs.equinox == 2000:
            return ra, dec
        source, target = ("fk5", wcs_to_celestial_frame(self.wcs))[:: -1 if to_j2000 else 1]
        moved = SkyCoord(ra, dec, unit="deg", frame=source).transform_to(
            target, merge_attributes=False
        )
        return moved.ra.deg, moved.dec.deg

    def at(self, mjd: float, data: Array) -> "Image":
        """Give a copy with new pixels, whose exposure starts at `mjd`."""
        header = self.header.copy()
        header.update(time_cards(mjd, self.exposure))
        return replace(self, data=data, header=header, mjd=mjd)

    def write(self, path: PathLike, meta: dict[str, Any]) -> None:
        """Write FITS, with the recipe and other provenance as JSON in the card SIMGEN."""
        header = self.header.copy(strip=True)
        for stale in ("BUNIT", "SIMGEN", "BLANK", "CHECKSUM", "DATASUM"):
            header.remove(stale, ignore_missing=True)
        data = self.data.reshape((1,) * (self.header["NAXIS"] - 2) + self.data.shape)
        write_image(path, data, header.tostring(endcard=False, padding=False), self.fitted, meta)


def new_image(data: Array, *view: Any, **when: Any) -> Image:
    """Make an `Image` of these pixels, with the header that `new_header` makes of the rest."""
    header = fits.PrimaryHDU(data[np.newaxis, np.newaxis]).header
    header.update(new_header(len(data), *view, **when), BUNIT="JY/BEAM")
    return _described(data, header, "the new image")


def read_image(path: PathLike) -> Image:
    """Read the first image in a FITS file; of several polarisations, the plane of Stokes I.

    Parameters
    ----------
    path
        A restored image of one frequency, with a beam, a time, and axes of RA and Dec.

    Returns
    -------
    Image
        The pixels in Jy/beam, and what the header says.

    Examples
    --------
    >>> from astropy.io import fits
    >>> cards = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "BUNIT": "mJy/beam"}
    >>> cards |= {"BMAJ": 3.0, "BMIN": 2.0, "DATE-OBS": "2020-01-01T12:00:00"}
    >>> fits.writeto("image.fits", np.full((8, 8), 250.0), fits.Header(cards))
    >>> image = simgen.radio.read_image("image.fits")
    >>> image.mjd, float(image.data.max())
    (58849.5, 0.25)
    """
    note_inputs(path)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
            fits.open(path) as file,
        ):
            data, header = _plane(file, path)
            names = file[FITTED].columns.names if FITTED in file else ()
            fitted = {name: file[FITTED].data[name].astype(float) for name in names}
    except InputError:
        raise
    except (OSError, TypeError, ValueError) as error:
        if getattr(error, "filename", None):
            raise
        raise InputError(f"{path} is truncated or not FITS; copy or write it again.") from error
    return replace(_described(data, header, str(path)), fitted=fitted)


def _plane(file: fits.HDUList, path: PathLike) -> tuple[Array, fits.Header]:
    """Give the pixels of one plane, and a header that describes that plane alone."""
    hdu = next((hdu for hdu in file if hdu.is_image and len(hdu.shape) >= 2), None)
    if hdu is None:
        raise InputError(f"{path} holds no image; give one Stokes I plane in each file.")
    header, kinds = hdu.header.copy(), headers.polarisations(hdu.header)
    if np.prod(hdu.shape[:-2]) != len(kinds) or (len(kinds) > 1 and kinds[0] != "I"):
        raise InputError(
            f"{path} holds several channels or polarisations; give one Stokes I plane in each file."
        )
    header.update({f"NAXIS{axis}": 1 for axis in range(3, len(hdu.shape) + 1)})
    if "BEAMS" in file:  # CASA's table, with a row for each plane.
        beams = file["BEAMS"]
        for key, usual in (("BMAJ", "arcsec"), ("BMIN", "arcsec"), ("BPA", "deg")):
            unit = units.Unit(beams.columns[key].unit or usual)
            header[key] = unit.to("deg", float(beams.data[key][0]))
    return np.array(hdu.data.reshape(-1, *hdu.shape[-2:])[0], np.float32), header


def _described(data: Array, header: fits.Header, name: str) -> Image:
    janskys, (frequency, bandwidth) = headers.janskys(header, name), headers.band(header)
    return Image(
        name=name,
        data=data if janskys == 1 else data * np.float32(janskys),
        header=header,
        wcs=headers.celestial(header, name),
        beam=headers.restoring_beam(header, name),
        mjd=headers.start(header, name),
        exposure=headers.number(header, "EXPTIME", "DURATION", "XPOSURE"),
        frequency=frequency,
        bandwidth=bandwidth,
        stokes=headers.polarisations(header)[0],
    )
