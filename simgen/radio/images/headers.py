"""What a FITS header says of an image, in the spellings that imagers use."""

import re
import warnings
from datetime import datetime, timedelta

import erfa
import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS

from simgen.core.errors import InputError
from simgen.io.units import conversion
from simgen.radio.images.beam import Beam
from simgen.radio.images.writing import MJD_ZERO
from simgen.table import Array

_AIPS_BEAM = re.compile(r"BMAJ=\s*(\S+)\s+BMIN=\s*(\S+)\s+BPA=\s*(\S+)")
_SECONDS_PAST_TAI = {"TAI": 0, "IAT": 0, "GPS": -19} | dict.fromkeys(("TT", "TDT", "TDB"), 32.184)
_POLARISATIONS = dict(enumerate(("YX", "XY", "YY", "XX", "LR", "RL", "LL", "RR", "", *"IQUV"), -8))
# CASA gives a continuum image a width of 1 Hz where it doesn't know better.
_NARROWEST = 2.0


def number(header: fits.Header, *keys: str, default: float = np.nan) -> float:
    """Give the first of these cards that holds a number, as such or as text."""
    for key in keys:
        try:
            return float(header[key])
        except (KeyError, TypeError, ValueError):
            continue
    return default


def _text(header: fits.Header, key: str) -> str:
    return str(header.get(key) or "").strip()


def janskys(header: fits.Header, name: str) -> float:
    """Give the factor that turns the pixels' BUNIT into Jy/beam; 1 if it is absent."""
    unit = _text(header, "BUNIT").replace(" ", "")
    factor = conversion(unit or "Jy", "Jy")
    if factor is None or unit.startswith("MJy"):
        raise InputError(f"{name} is in '{unit}'; give a restored image in Jy/beam.")
    return factor


def celestial(header: fits.Header, name: str) -> WCS:
    """Give the WCS of the first two axes, which must be RA and Dec."""
    header = header.copy()
    for key in ("CUNIT1", "CUNIT2"):
        if unit := re.match(r"deg|rad|arcmin|arcsec", _text(header, key).lower()):
            header[key] = unit[0]
    for key in ("EQUINOX", "EPOCH"):
        if year := re.fullmatch(r"[BJ]?(\d{4}(\.\d*)?)", _text(header, key).upper()):
            header[key] = float(year[1])
        else:
            header.remove(key, ignore_missing=True)
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        try:
            wcs = WCS(header, naxis=2)
        except ValueError as error:
            raise InputError(f"{name} has a broken WCS: {str(error).strip()}") from error
    equatorial = wcs.wcs.radesys in ("ICRS", "FK5", "FK4", "FK4-NO-E")
    if [axis[:3] for axis in wcs.wcs.ctype] != ["RA-", "DEC"] or not equatorial:
        raise InputError(f"{name} needs mean RA and Dec as its first two axes; reproject it.")
    return wcs


def _axis(header: fits.Header, kind: str) -> tuple[int, Array, float]:
    """Give the number (0 if absent), the values and the step of an axis beyond the sky's two."""
    for axis in range(3, 8):
        if _text(header, f"CTYPE{axis}").upper().startswith(kind):
            step = number(header, f"CD{axis}_{axis}", f"CDELT{axis}", default=1)
            step *= number(header, f"PC{axis}_{axis}", default=1)
            pixels = np.arange(1, header.get(f"NAXIS{axis}", 1) + 1)
            offsets = pixels - number(header, f"CRPIX{axis}", default=1)
            return axis, number(header, f"CRVAL{axis}") + offsets * step, step
    return 0, np.empty(0), np.nan


def polarisations(header: fits.Header) -> list[str]:
    """Name the polarisation of each plane. An image that names none is Stokes I."""
    if len(codes := _axis(header, "STOKES")[1]):
        return [_POLARISATIONS.get(code) or "I" for code in codes.tolist()]
    named = (_text(header, key).upper() for key in ("STOKES", "POL", "POLAR"))
    by_code = _POLARISATIONS.get(number(header, "STOKES"))  # type: ignore[call-overload]
    return [by_code or next((n for n in named if n and n in _POLARISATIONS.values()), "I")]


def band(header: fits.Header) -> tuple[float, float]:
    """Give the frequency and bandwidth in Hz, or NaN. RESTFRQ is often a spectral line's."""
    axis, values, step = _axis(header, "FREQ")
    if not axis:
        frequency = number(header, "RESTFRQ", "RESTFREQ", default=0) or number(header, "FREQ")
        return frequency, number(header, "RESTBW")
    hertz = conversion(_text(header, f"CUNIT{axis}") or "Hz", "Hz") or np.nan
    width = abs(step) * hertz
    return values[0] * hertz, width if width > _NARROWEST else np.nan


def restoring_beam(header: fits.Header, name: str) -> Beam:
    """Give the beam of BMAJ, BMIN and BPA, or else the last one in AIPS's history."""
    beam = Beam(*(number(header, key, default=0) for key in ("BMAJ", "BMIN", "BPA")))
    if not beam.major and (noted := _AIPS_BEAM.findall(" ".join(header.get("HISTORY", ())))):
        beam = Beam(*map(float, noted[-1]))
    if not (beam.major > 0 and beam.minor > 0):
        raise InputError(
            f"{name} has no restoring beam; give a restored image, or add BMAJ, BMIN and BPA "
            "(degrees) to its header."
        )
    return beam


def start(header: fits.Header, name: str) -> float:
    """Give the MJD, in UTC, at which the exposure starts."""
    mjd, scale = _stated_start(header, name), _text(header, "TIMESYS").upper()
    if scale in ("", "UTC", "UT", "UT1", "GMT"):
        return mjd
    if scale not in _SECONDS_PAST_TAI:
        raise InputError(f"{name} has TIMESYS '{scale}'; give its time in UTC, TAI, TT or GPS.")
    # Not through astropy's Time, which may go to the network for leap seconds.
    with warnings.catch_warnings(action="ignore", category=erfa.ErfaWarning):
        return float(erfa.taiutc(erfa.DJM0, mjd - _SECONDS_PAST_TAI[scale] / erfa.DAYSEC)[1])


def _stated_start(header: fits.Header, name: str) -> float:
    # DATE-OBS leads, because it is the card that people edit to make a time series.
    text = _text(header, "DATE-OBS") or _text(header, "DATE-BEG")
    if len(text) == len("2000-01-01") and (clock := _text(header, "TIME-OBS")):
        text += f"T{clock}"
    if len(text) <= len("2000-01-01") and (mjd := number(header, "MJD-OBS", "MJD-BEG")) > 0:
        return mjd
    try:
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError as error:
        raise InputError(
            f"{name} has no time that can be read; set DATE-OBS as in 2013-02-01T23:38:00."
        ) from error
    moment = moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
    return (moment - MJD_ZERO) / timedelta(days=1)
