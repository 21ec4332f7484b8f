"""The refusal of a catalogue whose answer would change with a column that was not understood."""

import re
from contextlib import suppress

import numpy as np

from simgen.core.errors import InputError
from simgen.core.lightcurves import LightCurves
from simgen.io.readers.fluxes import LIMIT_WORDS, side_of
from simgen.io.readers.layouts import Layout
from simgen.io.tables.coded import Coded
from simgen.io.tables.reading import InputTable
from simgen.io.units import conversion
from simgen.table import Array

MARK = "?"
"""Begins the name under which an unused column travels with the rows."""

_BAND = re.compile(
    r"(?i)(?!.*(width|bw|err)|n(um)?_?[bcf]).*(freq|band|filt|wave|lambda|spw|chan(?!g)|[kmg]hz)"
)
_STOKES = re.compile(r"(?i).*stokes|pol(ari[sz]\w+|n|_?(id|type|name))?$")
_LIMIT = re.compile(r"(?i).*(lim|upper|censor|det)|(is_?)?ul")
_OF_A_LIMIT = re.compile(r"(upper|sig(ma)?|\u03c3).?(lim|ul\b)|no[nt].?detect")
_INSTRUMENT = re.compile(r"(?i).*(receiver|telescope|instr|camera|observatory|survey|setup)|pb$")
_ZONE = re.compile(r"(?i)tz$|(time.?)?zone$|utc?.?offset")
_MASK = re.compile(r"(?i).*mask|(is_?)?(bad|flagged|excluded?|outlier|good|valid)$")
_SCALE = re.compile(r"(?i)(?!.*(err|unc|rms)).*(unit|zp|zero_?p)|.*magsys")
# These follow the flux, or describe it, so that they explain its changes means nothing.
_OF_THE_FLUX = re.compile(
    r"(?i).*(snr|s/n|sig|flux|mag|peak|lum|err|rms|chi|note|comment|remark|state|phase|label|class|true|model|flare)"
)
_SAMPLE = 200_000


def candidates(table: InputTable, layout: Layout, found: dict[str, str]) -> dict[str, Coded]:
    """Read the unused columns that could mark bands, limits or masks: those with few values.

    In a known pipeline's layout, only columns whose names suggest one of those are read.
    """
    spare = {}
    for name in table.names if layout.holds in ("measurements", "epochs") else ():
        if not name or name in found.values() or name in layout.ignored:
            continue
        telling = any(form.match(name) for form in (_BAND, _STOKES, _LIMIT, _MASK, _SCALE))
        if (telling or not layout.signature) and (
            column := table.categories(name, 2000 if telling else 24)
        ):
            spare[name] = column
    return spare


def may_be_ids(table: InputTable, name: str) -> bool:
    """Say whether a column could hold source IDs: several values, all words or whole numbers."""
    column = table.categories(name, len(table))
    varies = column and len(column.values) > 1 and not _INSTRUMENT.match(name)
    return bool(varies) and not table.matches(name, r"-?\d*[.,]\d*[1-9]\d*(e.*)?").any()


def require_harmless(curves: LightCurves, spare: dict[str, Coded]) -> None:
    """Refuse the catalogue if an unused column seems to give limits, masks, units or bands."""
    for name, column in spare.items():
        if problem := _problem(curves, name, column):
            raise InputError(
                f"{curves.meta['source']}: column '{name}' was not understood, and {problem}. If "
                "it makes no difference, name it in `ignore_columns`."
            )


def _problem(curves: LightCurves, name: str, column: Coded) -> str | None:
    words = [word for word in column.values.tolist() if word]
    marks = None not in map(side_of, words) and len(column.values) > 1
    if any(re.fullmatch(LIMIT_WORDS, w) or _OF_A_LIMIT.search(w) for w in words) or (
        marks and (_LIMIT.match(name) or "u" in words)
    ):
        return "seems to mark limits; say so with `columns`, as upper_limit=NAME or detected=NAME"
    if marks and _MASK.match(name):
        return (
            "seems to be a mask; if it marks the rows to leave out, give `columns=masked=NAME`, "
            "and otherwise drop those rows"
        )
    if _ZONE.match(name) and not all(re.fullmatch(r"utc?|gmt|z|[-+0:.]+", w) for w in words):
        return "seems to give time zones; supply UTC, or end each time with its offset"
    if "vega" in words:
        return "says Vega; if of the magnitudes, say so with `columns`, as system=NAME"
    if len(column.values) < 2:
        return None
    in_units = len(words) > 1 and any(conversion(word, "Jy") for word in words)
    calibrated = curves.meta["flux_unit"] == "mag"
    if in_units or (_SCALE.match(name) and not calibrated and _varies(curves, column)):
        return "seems to give units or zero points; supply the fluxes in one unit"
    if _STOKES.match(name) and _varies(curves, column):
        return "seems to give polarisations; say so with `columns`, as stokes=NAME"
    if _OF_THE_FLUX.match(name):
        return None
    named = _BAND.match(name) and "band" not in curves.epochs and not _nearly_equal(words)
    in_turn = not _INSTRUMENT.match(name)
    if _varies(curves, column) if named else splits(curves, column, in_turn):
        return (
            "splits the sources' rows as bands would; say what it is with `columns`, as "
            "band=NAME, frequency=NAME or field=NAME"
        )
    return None


def _nearly_equal(words: list[str]) -> bool:
    with suppress(ValueError):
        return bool(np.ptp(np.array(words, float)) <= 1e-3 * abs(float(words[0])))
    return False


def _varies(curves: LightCurves, column: Coded) -> bool:
    """Say whether a column has two values, other than blank, for one source in one band."""
    rows = np.flatnonzero(np.append(column.values != "", False)[column.codes])
    run = curves.by_band()[1].searchsorted(rows, "right")
    return bool(((np.diff(column.codes[rows]) != 0) & (np.diff(run) == 0)).any())


def splits(curves: LightCurves, column: Coded, in_turn: bool = True) -> bool:
    """Say whether a column's values account for the sources' changes, as an unread band would.

    They do if, in over 30% of the light curves, the reduced chi-squared about one mean is above
    4 max(1, that about a mean for each value). With `in_turn` they must alternate in time, since a
    year or a season explains any slow change.
    """
    flux, error = (curves.measurements[name][:_SAMPLE] for name in ("flux", "flux_err"))
    rows = np.flatnonzero(np.isfinite(flux))
    run = curves.by_band()[1].searchsorted(rows, "right")
    key = run * (len(column.values) + 1) + column.codes[rows]
    _, part, size = np.unique(key, return_inverse=True, return_counts=True)
    kept = size[part] > 1  # A value of its own explains any measurement.
    rows, run, part = rows[kept], run[kept], part[kept]
    flux, weight = flux[rows], error[rows] ** -2.0

    def chi_square(group: Array) -> Array:
        mean = np.bincount(group, weight * flux)[group] / np.bincount(group, weight)[group]
        return np.bincount(run, weight * (flux - mean) ** 2)

    points = np.bincount(run)
    parts = np.bincount(run[np.unique(part, return_index=True)[1]], minlength=len(points))
    turns = np.bincount(run[1:], (np.diff(part) != 0) & (np.diff(run) == 0), len(points))
    tested = (parts > 1) & (turns >= parts * in_turn)
    if not tested.any():
        return False
    whole = chi_square(run)[tested] / (points - 1)[tested]
    within = chi_square(part)[tested] / (points - parts)[tested]
    return bool(np.mean(whole > 4 * np.maximum(within, 1)) > 0.3)
