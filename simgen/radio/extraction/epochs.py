"""Which of a series of images belong in the light curves, and in which band."""

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.table import Array, Table

_DOPPLER = 2.5e-4  # The Earth's orbit moves a frequency by up to this share.
_SHIFT = 0.45  # Flagging moves it by less than this share of the width; a sub-band lies 0.5 off.
_WIDER = 2.5  # The middle one of three sub-bands is a third as wide as the whole.


def left_out(searched: list[dict[str, Array]], names: list[str]) -> dict[str, list[int]]:
    """List, by reason, the images that are blank or of another polarisation than the rest."""
    blank = [row for row, found in enumerate(searched) if "maps" not in found]
    if len(blank) == len(names):
        raise InputError(f"{names[0]} is blank or has no noise, so nothing can be measured in it.")
    kinds = {row: str(found["stokes"][0]) for row, found in enumerate(searched) if "maps" in found}
    present = sorted(set(kinds.values()))
    if "I" not in present and len(present) > 1:
        raise InputError(f"the images are of {' and '.join(present)}; give Stokes I images.")
    reasons = {"blank": blank}
    for kind in present if "I" in present else ():
        if kind != "I":
            reasons[f"of polarisation {kind}"] = [row for row in kinds if kinds[row] == kind]
    return {reason: rows for reason, rows in reasons.items() if rows}


def in_bands(epochs: Table) -> tuple[Table, Array]:
    """Give each image a `band`, and sort them by band and time. The order is returned too."""
    frequency, width = np.nan_to_num(epochs["frequency"]), epochs["bandwidth"]
    band = _group(frequency, width, epochs["mjd"])
    lowest, label = np.zeros(len(band)), np.zeros(len(band), object)
    for rows in sorted((band == b for b in np.unique(band)), key=lambda r: np.median(width[r])):
        lowest[rows] = frequency[rows].min()
        name = f"{lowest[rows][0] / 1e6:.12g}" if lowest[rows][0] else ""
        label[rows] = f"{name}/{width[rows][0] / 1e6:.6g}" if name in label else name
    order = np.lexsort((epochs["image"], epochs["mjd"], band, lowest))
    unknown = [name for name in ("exposure", "frequency") if np.isnan(epochs[name]).any()]
    kept = {name: values for name, values in epochs.items() if name not in (*unknown, "bandwidth")}
    return table.take(kept | {"band": label.astype(str)}, order), order


def _group(frequency: Array, width: Array, mjd: Array) -> Array:
    """Give each image's band, as the row of that band's lowest image.

    Images share a band if their widths agree to a factor of 2.5, and their frequencies to 0.45 of
    the narrower or a Doppler shift, unless they are of one moment at different frequencies.
    """
    band, taken = np.empty(len(mjd), int), dict[tuple[int, float], float]()
    firsts = np.empty(0, int)
    for row in np.argsort(frequency, kind="stable").tolist():
        apart = frequency[row] - frequency[firsts]
        narrower = np.nan_to_num(np.fmin(width[row], width[firsts]), nan=2e-3 * frequency[row])
        alike = apart <= np.maximum(_SHIFT * narrower, _DOPPLER * frequency[row])
        alike &= ~(abs(np.log(width[firsts] / width[row])) > np.log(_WIDER))
        for first in firsts[alike][::-1].tolist():
            if taken.setdefault((first, mjd[row]), frequency[row]) == frequency[row]:
                band[row] = first
                break
        else:
            band[row], taken[row, mjd[row]], firsts = row, frequency[row], np.append(firsts, row)
    return band


def refuse_twins(epochs: Table, middles: Array) -> None:
    """Refuse two images of one pointing, band and time, such as an image and its residuals."""
    seen: dict[tuple[object, ...], str] = {}
    keys = zip(epochs["band"], epochs["mjd"], *middles.round(5).T, strict=True)
    for key, name in zip(keys, epochs["image"].tolist(), strict=True):
        if (twin := seen.setdefault(key, name)) != name:
            raise InputError(
                f"{twin} and {name} have the same pointing, band and time; give one restored "
                "Stokes I image of each, or correct DATE-OBS."
            )
