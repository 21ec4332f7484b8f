"""Fluxes in Jy, from units, zero points or magnitudes, with limits and fill values marked."""

import re

import numpy as np

from simgen.core.errors import InputError
from simgen.core.photometry import MAGNITUDES_PER_E_FOLD, ab_minus_vega, flux_of, in_magnitudes
from simgen.io.readers.layouts import Layout
from simgen.io.readers.read_report import ReadReport
from simgen.io.settings import Reading
from simgen.io.tables import cells
from simgen.io.tables.coded import Coded, Rows, combinations
from simgen.io.tables.reading import InputTable
from simgen.io.units import conversion, is_magnitude, is_relative
from simgen.table import UNITS, Array

FLUXES = ("flux", "flux_err", "peak_flux", "peak_flux_err")
LIMIT_WORDS = r"<=?|\u2264|ul|nd|up(per)?[ _-]?lim(it)?|lim(it)?|no[nt][ _-]?det(ect(ion|ed))?"

_MAGNITUDES = (-30, 50)  # Beyond these it is a placeholder.
_AN_ERROR = re.compile(r"(?i)err|unc|sig|^[de]_?[fs]")
_SCALES = ("flux_unit", "zero_point", "system")
_UPPER, _LOWER = -1, 1
_SIDES = {
    _UPPER: LIMIT_WORDS + r"|u|upper|t|true|y|yes|1([.,]0*)?(e\+?0+)?",
    _LOWER: r">=?|\u2265|ll|lower([ _-]?lim(it)?)?",
    0: r"|[=:~]|d|det(ect(ion|ed))?|blind|forced|ok|f|false|n|no|0([.,]0*)?(e\+?0+)?",
}


def is_photometry(ours: str) -> bool:
    """Say whether one of our columns is a flux, magnitude, error, limit, unit or zero point."""
    in_jy = UNITS.get(ours.removeprefix("forced_")) == "Jy"
    return in_jy or ours in ("mag", "mag_err", "upper_limit", *_SCALES)


def side_of(word: str) -> int | None:
    """Read a lower-case mark as -1 for an upper limit, 1 for a lower one, or 0 for neither."""
    return next((side for side, form in _SIDES.items() if re.fullmatch(form, word)), None)


def choose(table: InputTable, layout: Layout) -> dict[str, str]:
    """Match a table's columns to ours, taking as flux the integrated one, the peak or the mag."""
    found = layout.find(table)
    if "flux" not in found and "peak_flux" in found:
        found["flux"] = found.pop("peak_flux")
        if "peak_flux_err" in found:
            found["flux_err"] = found.pop("peak_flux_err")
    if "flux" not in found and "mag" in found:
        dropped = {*FLUXES, "local_rms", "zero_point"}  # A magnitude is calibrated already.
    else:
        dropped = {"mag", "mag_err"}
        found["flux"] = found.get("flux") or layout.require(table, "flux", "the flux")
        if table.unit(found["flux"]) and conversion(table.unit(found["flux"]), "Jy"):
            dropped.add("zero_point")  # So is a flux in Jy.
    return {ours: name for ours, name in found.items() if ours not in dropped}


def adopt(table: InputTable, found: dict[str, str], spare: dict[str, Coded]) -> dict[str, str]:
    """Find the `spare` columns whose values show them to be units of flux or marks of limits."""
    adopted: dict[str, str] = {}
    main = found.get("flux") or found.get("mag") or ""
    for name, column in spare.items():
        words = [word for word in column.values.tolist() if word]
        # In CDS's tables, l_x marks the limits of column x.
        other = name.startswith("l_") and table.find(name[2:]) not in (None, main)
        if words and all(conversion(word, "Jy") for word in words):
            adopted.setdefault("flux_unit", name)
        elif other:
            adopted[f"limit of {name[2:]}"] = name
        elif None not in map(side_of, words) and any(
            re.fullmatch(f"{LIMIT_WORDS}|>", word) for word in words
        ):
            adopted.setdefault("upper_limit", name)
    return {ours: name for ours, name in adopted.items() if ours not in found}


def read(
    table: InputTable,
    layout: Layout,
    found: dict[str, str],
    reading: Reading,
    rows: Rows,
    report: ReadReport,
) -> Rows:
    """Read the columns of photometry into Jy, and mark the limits and the placeholders."""
    main = found.get("flux") or found.get("mag")
    stated = table.unit(main) if main else ""
    in_mag = "mag" in found or is_magnitude(stated or reading.flux_unit or "")
    names = {n.replace("mag", "flux"): name for n, name in found.items() if is_photometry(n)}
    limits = names.pop("upper_limit", None)
    names = {ours: name for ours, name in names.items() if ours not in _SCALES}
    read: Rows = {ours: table.numbers(name) for ours, name in names.items() if ours != "flux"}
    if main and layout.holds in ("measurements", "detections"):
        read["flux"], errors, side = table.quoted(main)
        if "flux_err" not in read:
            others = set(table.names) - set(found.values())
            if errors is None and "local_rms" in read and not any(map(_AN_ERROR.search, others)):
                report.note(f"There is no column of errors, so '{names['local_rms']}' serves.")
                errors, names["flux_err"] = read["local_rms"], names["local_rms"]
            elif errors is None:
                layout.require(table, "mag_err" if "mag" in found else "flux_err", "the flux error")
            read["flux_err"] = errors
            names.setdefault("flux_err", main)
        if side is not None:
            side = -side if in_mag and layout.fainter == ">" else side
        if limits:
            marked = _marked_limits(table, limits, read["flux"], in_mag)
            side = marked if side is None else np.where(side, side, marked)
            report.took("upper_limit", limits)
        if "detected" in rows and not (layout.signature or "forced" in rows or side is not None):
            side = _undetected_limits(read, rows["detected"], in_mag, report)
        if side is not None:
            read |= {"upper_limit": side == _UPPER, "lower_limit": side == _LOWER}
        _blank_placeholders(read, rows, in_mag)
    for ours, name in names.items():
        if in_mag and ours in ("flux", "flux_err"):
            unit = _magnitudes(table, name, read, ours, reading)
        else:
            scale = _by_zero_point(table, layout, name, found.get("zero_point"), rows)
            factor, unit = scale or _to_jy(table, layout, found, reading, name)
            read[ours] = read[ours] if np.all(factor == 1) else read[ours] * factor
        report.took(ours, name, unit)
        report.flux_unit = report.flux_unit or (unit if ours == "flux" else None)
    if reading.zero_point and main and "zero point" not in (report.flux_unit or ""):
        raise InputError(f"{table.path}: '{main}' is calibrated already; leave out `zero_point`.")
    if is_relative(report.flux_unit or ""):
        report.note(f"Fluxes have no zero point: where a result says Jy, read {report.flux_unit}.")
    elif "flux_err" in read and "depth" in rows:
        _limits_from_depth(read, rows.pop("depth"))
    vega = "vega" in f"{stated} {reading.flux_unit or layout.flux_unit}".lower()
    if in_magnitudes(report.flux_unit) and (vega or "system" in found):
        factor = _from_vega(table, found.get("system"), rows, report)
        read |= {name: read[name] * factor for name in FLUXES if name in read}
        read["unknown_magnitude_system"] = np.isnan(factor)
    elif in_mag:
        report.note("Magnitudes were taken to be AB, and turned into fluxes in Jy.")
    if "sign" in rows:  # It is 0 where it is unknown.
        read["flux"] = read["flux"] * np.where(rows["sign"], rows.pop("sign"), np.nan)
    return read


def _from_vega(table: InputTable, system: str | None, rows: Rows, report: ReadReport) -> Array:
    """Give each row's factor 10^(-0.4 (AB - Vega)); 1 if `system` says AB, and NaN if unknown."""
    band = rows.get("band", Coded.repeated("", len(table))).as_text()
    offset = np.array([*map(ab_minus_vega, band.values)])[band.codes]
    if system:
        report.took("system", system)
        offset[~table.matches(system, "vega.*")] = np.nan
        offset[table.matches(system, "(ab.*)?")] = 0
    if (np.abs(offset) > 0).any():
        report.note("Vega magnitudes were converted, and any that are given back are AB.")
    return 10 ** (-0.4 * offset)


def _limits_from_depth(read: Rows, depth: Array) -> None:
    """Make each row with a 5-sigma `depth` but no measurement an upper limit, of rms F5 / 5."""
    flux, error = read["flux"], read["flux_err"]
    if "upper_limit" not in read and np.isfinite(flux.sum() + error.sum()):
        return
    five_sigma = flux_of(np.where((depth > 0) & (depth < _MAGNITUDES[1]), depth, np.nan))
    limit = np.isnan(flux) | (np.isnan(error) & (flux < 1.01 * five_sigma))
    known = (limit | read.get("upper_limit", np.False_)) & (five_sigma > 0)
    read["upper_limit"] = known | read.get("upper_limit", np.False_)
    read["flux_err"] = np.where(known, five_sigma / 5, error)
    if "placeholder" in read:
        read["placeholder"] = read["placeholder"] & ~known


def _magnitudes(table: InputTable, name: str, read: Rows, ours: str, reading: Reading) -> str:
    """Turn magnitudes into fluxes S in Jy or, after that, their errors into S error / 1.0857."""
    unit = table.unit(name) or reading.flux_unit or "mag"
    if not is_magnitude(unit) or not is_magnitude(reading.flux_unit or "mag"):
        raise InputError(
            f"{table.path}: column '{name}' holds magnitudes, which must be AB or Vega, not "
            f"'{reading.flux_unit if is_magnitude(unit) else unit}'; convert them, correct the "
            "header, or leave out `flux_unit`."
        )
    if ours == "flux":
        read[ours] = flux_of(read[ours])
    else:
        read[ours] = read[ours] * read["flux"] / MAGNITUDES_PER_E_FOLD
    return "mag"


def _by_zero_point(
    table: InputTable, layout: Layout, name: str, column: str | None, rows: Rows
) -> tuple[Array, str] | None:
    """Give the factor to Jy for counts: by a `column`, or by the layout's zero point or points."""
    if conversion(table.unit(name), "Jy"):
        return None
    if column:
        zero = cells.without_placeholders(table.numbers(column))
        if ((zero < 5) | (zero > 40)).any():
            raise InputError(
                f"{table.path}: column '{column}' is not a zero point in AB magnitudes; correct "
                "it, or name it in `ignore_columns`."
            )
        return flux_of(zero), f"AB zero point '{column}'"
    if layout.zero_point:
        return flux_of(np.array(layout.zero_point)), f"AB zero point {layout.zero_point:g}"
    if not layout.zero_points:
        return None
    band = rows.get("band", Coded.repeated("", len(table))).as_text()
    zero = np.array([layout.zero_points.get(one, np.nan) for one in band.values])[band.codes]
    for one in band[np.isnan(zero)].text()[:1]:
        raise InputError(f"{table.path}: layout '{layout.name}' has no zero point for '{one}'.")
    return flux_of(zero), "AB zero point of the band"


def _to_jy(
    table: InputTable, layout: Layout, found: dict[str, str], reading: Reading, name: str
) -> tuple[float | Array, str]:
    """Give the factor to Jy from a unit, for the column or for each row, and say which."""
    if "flux_unit" not in found:
        unit = flux_unit(table, layout, reading, name)
        return conversion(unit, "Jy") or 1, unit
    units = table.coded_ids(found["flux_unit"]).as_text()
    own = conversion(table.unit(name), "Jy")
    factors = np.ones(len(units.values))
    for index in np.unique(units.codes):
        word = str(units.values[index]) or flux_unit(table, layout, reading, name)
        factor = conversion(word, "Jy")
        if factor is None or (own not in (None, factor) and name == found.get("flux")):
            raise InputError(
                f"{table.path}: column '{found['flux_unit']}' gives the unit '{word}', which "
                f"{'the header contradicts' if factor else 'is not a flux density'}; correct it, "
                "or name the column in `ignore_columns`."
            )
        factors[index] = own or factor
    return factors[units.codes], table.unit(name) if own else f"as '{found['flux_unit']}' says"


def flux_unit(table: InputTable, layout: Layout, reading: Reading, name: str) -> str:
    """Give a flux column's unit, from the file, the user or the layout; refuse it if none says."""
    fluxes = [n for ours in FLUXES if (n := table.find(*layout.columns.get(ours, ())))]
    shared = next(filter(None, map(table.unit, fluxes)), "")
    stated, given = table.unit(name) or shared, reading.flux_unit
    if conversion(stated, "Jy") is not None:
        if given and not table.unit(name):
            return given
        if given and name in fluxes[:1] and conversion(stated, given) != 1:
            raise InputError(
                f"{table.path} says that '{name}' is in {stated}, and `flux_unit` says "
                f"{given}; leave the option out, or correct the file."
            )
        return stated
    unit = given or (None if stated else layout.flux_unit)
    if is_relative(unit or stated):
        return unit or stated
    # The user's unit can stand for that of the fluxes, but not for another, such as % or mag.
    if not conversion(unit or "", "Jy") or (fluxes and stated not in ("", table.unit(fluxes[0]))):
        problem = f"has the unknown unit '{stated}'" if stated else "has no unit"
        raise InputError(
            f"{table.path}: column '{name}' {problem}; supply flux densities and give "
            "`flux_unit` (Jy, mJy, uJy or nJy), or put the unit in the header, as in 'flux (mJy)'. "
            "For counts, give `zero_point`, or `flux_unit` relative."
        )
    return str(unit)


def _marked_limits(table: InputTable, name: str, flux: Array, in_mag: bool) -> Array:
    """Give -1 (upper limit), 1 (lower) or 0 for each row, from a column of marks or of limits."""
    marks = table.categories(name, 20)
    if marks is not None and None not in (sides := [side_of(word) for word in marks.values]):
        # A larger magnitude is a smaller flux.
        signs = [-1 if in_mag and not word[:1].isalnum() else 1 for word in marks.values]
        return np.multiply(sides, signs).astype(np.int8)[marks.codes]  # type: ignore[arg-type]
    level = cells.without_placeholders(table.quoted(name)[0])
    if (level < 0).any():
        raise InputError(
            f"{table.path}, column '{name}': negative values don't say which rows are limits; "
            "use 1 and 0, or name the column in `ignore_columns`."
        )
    marked = level > 0
    if marked[np.isfinite(flux)].all():  # Every image's depth.
        marked &= ~np.isfinite(flux) | (flux == level)
    return -marked.astype(np.int8)


def _undetected_limits(
    read: Rows, detected: Array, in_mag: bool, report: ReadReport
) -> Array | None:
    """Give -1 (upper limit) for non-detections; None if any is under 2 sigma, like a forced fit."""
    flux, error = read["flux"][~detected], read["flux_err"][~detected]
    if not np.isfinite(flux).any() or (not in_mag and (flux < 2 * error).any()):
        return None
    report.note("The values of non-detections were taken to be upper limits, not forced fits.")
    return _UPPER * (~detected).astype(np.int8)


def _blank_placeholders(read: Rows, rows: Rows, in_mag: bool) -> None:
    """Put NaN for fill values, and mark the rows whose flux or error was one as `placeholder`."""
    source = [rows[name] for name in ("source_id", "field", "band") if name in rows]
    filled = np.zeros(len(read["flux"]), bool)
    for flux in [name for name in read if name.endswith("flux")]:
        error = f"{flux}_err" if f"{flux}_err" in read else "flux_err"
        pair = read[flux], read[error]
        wrong = _fill_magnitudes(*pair) if in_mag else _fill_fluxes(*pair, source)
        for name, marked in zip((flux, error), wrong, strict=True):
            if len(marked) and name.startswith(flux):
                read[name] = read[name].copy()
                read[name][marked] = np.nan
                filled[marked] |= flux == "flux"
    if "local_rms" in read:
        read["local_rms"] = cells.without_placeholders(read["local_rms"])
    if filled.any():  # A limit needs only its value or its noise, and a non-detection neither.
        known = np.fmax(read["flux"], np.fmax(read["flux_err"], read.get("local_rms", 0))) > 0
        limit = read.get("upper_limit", np.False_) & known
        read["placeholder"] = filled & ~limit & rows.get("detected", np.True_)


def _fill_magnitudes(mag: Array, error: Array) -> tuple[Array, Array]:
    beyond = (mag < _MAGNITUDES[0]) | (mag > _MAGNITUDES[1]) | (mag == 0)
    filled = np.union1d(np.flatnonzero(beyond), cells.fill_values(mag, 0, np.inf))
    return filled, np.flatnonzero(error >= 9.9)


def _fill_fluxes(flux: Array, error: Array, source: list[Coded]) -> tuple[Array, Array]:
    """List the rows whose flux, and those whose error, is a fill value.

    A real flux can be 99.99 or -99, so one that is written in nines must also make no sense:
    beside its error, or beside the other measurements of its source.
    """
    suspect, vague = cells.fill_values(flux, -9, 98), cells.fill_values(error, -np.inf, 98)
    if not len(both := np.r_[suspect, vague]):
        return suspect, vague
    # Only the sources that have such a value need be looked at.
    near = np.arange(len(flux))
    if source:
        near = np.flatnonzero(np.isin(source[0].codes, source[0].codes[both], kind="table"))
    owner = combinations([column[near] for column in source] or [0 * near])[1]
    sound = ~np.isin(near, both)

    def extreme(function: np.ufunc, values: Array, rows: Array) -> Array:
        found = np.full(owner.max() + 1, np.nan)
        function.at(found, owner[sound], values[near[sound]])
        return found[owner[near.searchsorted(rows)]]

    value, spread, size = flux[suspect], error[suspect], np.abs(flux[suspect])
    lowest, highest = extreme(np.fmin, flux, suspect), extreme(np.fmax, flux, suspect)
    gap = np.maximum(lowest - value, value - highest)
    far = (gap > size / 2) & (gap > 5 * spread) & (value != 99)  # A flare can well be just 99.
    alone = np.isnan(gap) & ((value < -5 * spread) | (value > 9998))
    senseless = ~(spread > 0) | (np.isin(suspect, vague) & (spread >= size)) | (size > cells.HUGE)
    loose = (error[vague] > 5 * extreme(np.fmax, error, vague)) | (error[vague] > cells.HUGE)
    return suspect[far | alone | senseless], vague[loose]
