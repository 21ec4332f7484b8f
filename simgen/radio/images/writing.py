"""Writing images as FITS, without astropy, which would take a sixth of `simgen image` to load."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.results import plain
from simgen.io.formats import header as format_header
from simgen.radio.images.beam import Beam
from simgen.radio.sphere import Centre
from simgen.runtime.output import PathLike
from simgen.table import Array, Table

FITTED = "SIMGEN_FITTED"
MJD_ZERO = datetime(1858, 11, 17)
_CARD, _BLOCK = 80, 2880


def new_header(
    size: int,
    centre: Centre,
    scale: float,
    beam: Beam,
    *,
    mjd: float,
    exposure: float,
    band: tuple[float, float],
    telescope: str,
) -> dict[str, Any]:
    """Give the FITS cards of `size` x `size` pixels of `scale` degrees; `band` is in Hz."""
    header: dict[str, Any] = {}
    middle, frequency, width = size // 2 + 1, sum(band) / 2, band[1] - band[0]
    axes = [
        ("RA---SIN", middle, centre[0], -scale, "deg"),
        ("DEC--SIN", middle, centre[1], scale, "deg"),
        ("FREQ", 1, frequency, width, "Hz"),
        ("STOKES", 1, 1.0, 1.0, ""),
    ]
    for number, values in enumerate(axes, 1):
        keys = (f"{key}{number}" for key in ("CTYPE", "CRPIX", "CRVAL", "CDELT", "CUNIT"))
        header.update(zip(keys, values, strict=True))
    header.update(RADESYS="FK5", EQUINOX=2000.0, LONPOLE=180.0, SPECSYS="TOPOCENT")
    header.update(RESTFRQ=frequency, RESTBW=width, BTYPE="Intensity")
    header.update(BMAJ=beam.major, BMIN=beam.minor, BPA=beam.angle, ORIGIN="simgen")
    header.update(time_cards(mjd, exposure), TELESCOP=re.sub(r"[^ -~]", "?", telescope))
    return header


def time_cards(mjd: float, exposure: float) -> dict[str, Any]:
    """Give the cards of an exposure that starts at this MJD and lasts so many seconds."""
    begin = MJD_ZERO + timedelta(days=mjd)
    end = begin + timedelta(seconds=exposure)
    return {
        "DATE-OBS": begin.isoformat(timespec="microseconds"),
        "MJD-OBS": mjd,
        "END_UTC": end.isoformat(timespec="microseconds"),
        "EXPTIME": exposure,
        "TIMESYS": "UTC",
    }


def cards(header: dict[str, Any]) -> str:
    """Give the text of a header's cards. A long string runs on over CONTINUE cards."""
    lines = []
    for key, value in header.items():
        if isinstance(value, str):
            pieces = re.findall("(?:[^']{1,2}|''){1,33}", value.replace("'", "''").ljust(8))
            text = "'" + "&'\nCONTINUE  '".join(pieces) + "'"
        else:
            text = ("T" if value is True else str(value).upper()).rjust(20)
        lines += f"{key:8}= {text}".split("\n")
    return "".join(line.ljust(_CARD) for line in lines)


def write_image(
    path: PathLike, data: Array, header: str, fitted: Table, meta: dict[str, Any]
) -> None:
    """Write FITS in Jy/beam, with the cards in `header`, the `fitted` sources and `meta`."""
    shape = {f"NAXIS{axis}": size for axis, size in enumerate(data.shape[::-1], 1)}
    first = {"SIMPLE": True, "BITPIX": -32, "NAXIS": data.ndim, **shape, "EXTEND": True}
    last = {"BUNIT": "JY/BEAM", "SIMGEN": json.dumps(plain(meta) | format_header("image"))}
    units = [(cards(first) + header + cards(last), data.astype(">f4"))]
    if rows := table.length(fitted):
        listed = {"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": 8 * len(fitted)}
        listed |= {"NAXIS2": rows, "PCOUNT": 0, "GCOUNT": 1, "TFIELDS": len(fitted)}
        for number, name in enumerate(fitted, 1):
            column = {"TTYPE": name, "TFORM": "D", "TUNIT": table.UNITS.get(name)}
            listed |= {f"{key}{number}": value for key, value in column.items() if value}
        values = np.column_stack(list(fitted.values())).astype(">f8")
        units.append((cards(listed | {"EXTNAME": FITTED}), values))
    with Path(path).open("xb") as file:
        for text, values in units:
            for part, filler in ((text + "END").encode("ascii"), b" "), (values.tobytes(), b"\0"):
                file.write(part + filler * (-len(part) % _BLOCK))
