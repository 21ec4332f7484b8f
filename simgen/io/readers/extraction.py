"""One table's columns, under our names and in our units."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from simgen.core.errors import InputError
from simgen.io.readers import fluxes, unused
from simgen.io.readers.layouts import Layout
from simgen.io.readers.read_report import ReadReport
from simgen.io.settings import Reading
from simgen.io.tables.cells import tai_to_utc, without_placeholders
from simgen.io.tables.coded import Coded, Rows, concatenate, release_memory
from simgen.io.tables.reading import InputTable
from simgen.runtime.limits import require_memory
from simgen.table import UNITS, Array

_IDS = ("source_id", "field", "pointing", "band", "band_id", "image", "beam", "stokes")
_NO_ID = ("-1", "-99", "-999", "-9999", str(-(2**63)), "nan", "NaN", "null", "NULL", "None", "--")
_POSITIVE, _NEGATIVE = r"t|true|\+?1([.,]0*)?", r"f|false|(0|[-\u2212]1)([.,]0*)?"
_FLAGS = ("forced", "detected", "rejected", "masked")


def extract(table: InputTable, layout: Layout, reading: Reading, report: ReadReport) -> Rows:
    """Read the columns that a layout names. `time` is MJD.

    Of a table of measurements, the columns that might split its sources come too, for
    `unused.require_harmless` to judge.
    """
    measurements = layout.holds in ("measurements", "detections")
    found = fluxes.choose(table, layout) if measurements else layout.find(table)
    # The columns, a sorted copy of one, and the keys between.
    fix = "split it by field, or see the manual on streaming Parquet"
    require_memory(str(table.path), 16 * len(table) * (len(found) + 2), fix)
    report.open(table)
    rows: Rows = {"band": Coded.repeated(layout.band, len(table))} if layout.band else {}
    for ours, name in list(found.items()):
        unit = ""
        if ours in _IDS:
            rows[ours] = table.coded_ids(name, any_case=ours in layout.any_case)
            numbered = ours == "band" and rows[ours].values.dtype.kind == "i"
            if numbered and layout.band_names and (layout.signature or "depth" in found):
                rows[ours] = _named_bands(rows[ours], layout)
            if ours == "source_id":
                rows[ours] = rows[ours].without([*_NO_ID, *layout.no_id])
        elif ours == "sign":
            rows[ours] = table.matches(name, _POSITIVE) - 1.0 * table.matches(name, _NEGATIVE)
            for word in table.text(name)[(rows[ours] == 0) & ~table.matches(name, "")][:1]:
                raise InputError(f"{table.path}, column '{name}': '{word}' is not t, f, 1 or -1.")
        elif ours in _FLAGS:
            rows[ours] = table.flags(name)
        elif ours in ("time", "end"):
            name, rows[ours] = _times(table, layout, ours, reading)
            found[ours] = name
            if clock := table.clock(name):
                found[f"{ours} of day"], name = clock, f"{name} + {clock}"
        elif ours.endswith(("ra", "dec")):
            rows[ours] = without_placeholders(table.degrees(name, hours=ours.endswith("ra")))
        elif fluxes.is_photometry(ours) or ours == "flagged":
            continue
        else:
            wanted, assumed = UNITS.get(ours, "deg" * (ours == "size")), layout.units.get(ours)
            rows[ours] = table.numbers(name, wanted, assume=assumed)
            unit = table.unit(name) or assumed or (wanted if ours != "frequency" else "")
        report.took(ours, name, unit)
        release_memory(len(table))
    if "sign" not in found and (names := layout.columns.get("sign")):
        report.note(f"There is no column {names[0]}, so each difference was taken to be positive.")
    rows |= _flagged(table, layout, found, report)
    spare = unused.candidates(table, layout, found)
    found |= fluxes.adopt(table, found, spare)
    rows |= fluxes.read(table, layout, found, reading, rows, report)
    release_memory(len(table))
    left = [name for name in table.names if name and name not in found.values()]
    report.unused |= dict.fromkeys(left)
    rows |= {unused.MARK + name: column for name, column in spare.items() if name in left}
    for name in {"beam_major", "beam_minor", "size"} & rows.keys() if layout.semi_axes else ():
        rows[name] = 2 * rows[name]
    if "dec" in rows and (np.abs(rows["dec"]) > 90).any():
        raise InputError(
            f"{table.path}, column '{found['dec']}': a declination is beyond 90 degrees; "
            "correct it, or leave the cell empty."
        )
    return rows


def _flagged(table: InputTable, layout: Layout, found: dict[str, str], report: ReadReport) -> Rows:
    """Mark the rows that fail any test of quality, and add those columns to `found`."""
    usual = "|".join(["", *map(re.escape, map(str.lower, layout.good))]) if layout.good else False
    rules = dict.fromkeys(map(table.find, layout.columns.get("flagged", ())), usual)
    rules |= {table.find(name): rule for name, rule in layout.quality.items()}
    if missing := [name for name in layout.quality if not table.find(name)]:
        report.note(f"No row was left out by {', '.join(missing)}, which the table lacks.")
    if not (tests := {name: rule for name, rule in rules.items() if name}):
        return {}
    found |= {f"flag {name}": name for name in tests}
    report.took("flagged", " + ".join(tests))
    return {"quality_flag": np.any([_fails(table, *test) for test in tests.items()], axis=0)}


def _fails(table: InputTable, name: str, rule: Any) -> Array:
    if rule is False:
        return table.flags(name)
    if isinstance(rule, str):
        return ~table.matches(name, rule)
    values = table.numbers(name)
    if "bits" in rule:
        return np.nan_to_num(values).astype(np.int64) & rule["bits"] != 0
    return (values <= rule.get("above", -np.inf)) | (values >= rule.get("below", np.inf))


def _named_bands(band: Coded, layout: Layout) -> Coded:
    names = [layout.band_names.get(number, number) for number in map(str, band.values.tolist())]
    return concatenate([Coded(np.array(names), band.codes)])  # Which sorts the names.


def _times(table: InputTable, layout: Layout, ours: str, reading: Reading) -> tuple[str, Array]:
    """Give the name and MJDs of the first column of times, or a later one if only it has hours."""
    counted = layout.time_format if reading.time_format == "auto" else reading.time_format

    def read(name: str) -> Array:
        offset = reading.time_offset or layout.time_offset
        mjd = table.mjd(name, date_order=reading.date_order, time_format=counted, offset=offset)
        return tai_to_utc(mjd) if name in map(table.find, layout.in_tai) else mjd

    def whole_days(mjd: Array) -> bool:
        return not ((mjd[:64] % 0.5 > 0).any() or (mjd % 0.5 > 0).any())  # A whole JD is noon.

    first, *others = dict.fromkeys(filter(None, map(table.find, layout.columns[ours])))
    times = read(first)
    for name in others if others and whole_days(times) else ():
        with suppress(InputError):
            finer = read(name)
            if not whole_days(finer) and (np.abs(finer - times) <= 1)[np.isfinite(times)].all():
                return name, finer
    return first, times
