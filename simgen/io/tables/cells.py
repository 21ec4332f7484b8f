"""Numbers and dates, from the ways in which they are typed."""

import re
import warnings
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from erfa import cal2jd, leap_seconds

from simgen.table import Array

MJD_OF_1970 = 40587.0
HUGE = 1e19
"""No measurement is this large in any unit, but fill values such as 1e20 are."""

_NINES = [10.0**whole - 10.0**-places for whole in range(1, 7) for places in range(7 - whole)]
_FILLS = [*(n for n in _NINES if n > 9), *10.0 ** np.arange(7, 19) - 1, 2**15 - 1, 2**15, 2**16 - 1]
_FILL_EDGES = np.sort([*np.outer(_FILLS, [1 - 1e-7, 1 + 1e-7]).flat, HUGE, np.finfo(float).max])


def _leading_bits(sizes: Array) -> Array:
    return sizes.view(np.int64) >> 47


_NEAR_A_FILL = np.arange(2**16) >= _leading_bits(np.array([HUGE]))
_NEAR_A_FILL[_leading_bits(_FILL_EDGES)] = True

_MISSING = r"(?i)^(|-+|\.|\?|n/?a|#n/a|-?nan|nat|null|none|masked|\\n|<na>)$"
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?$"
_GAP = "[ '\u00a0\u202f]"
_EITHER_MARK = (
    "may have a decimal mark or a thousands separator; save all numbers with a decimal point "
    "and no separator"
)
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})(?!\d)")
# As in 2020-01-05.25, 2020 Jan 5.25 UT and Jan 5.25, 2020.
_DECIMAL_DAY = re.compile(
    r"(\d{4}[-/ ]+\w+\.?[-/ ]+\d{1,2}|[a-zA-Z]+\.? \d{1,2}|\d{1,2}(?=\.\d+ [a-zA-Z]))"
    r"\.(\d+)([^:]*?)(?: *UTC?)?"
)
_PLUS_MINUS = r"\s*(?:\+or-|\+/?[-\x{2212}]|\x{b1}|\\pm)\s*"
_QUOTED = (
    rf"^(?P<sign>[<>\x{{2264}}\x{{2265}}]?)=?\s*(?P<value>.*?)(?:{_PLUS_MINUS}(?P<error>.*))?$"
)
_MJD_ZERO = datetime(1858, 11, 17, tzinfo=UTC)


class CellError(ValueError):
    """A cell that can't be read, with what is wrong and the fix."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(f"'{cell.strip()}' {problem}")
        self.cell = cell


def without_blanks(cells: pa.Array) -> pa.Array:
    """Trim the cells, and turn the usual marks for a missing value into nulls."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.match_substring_regex(cells, _MISSING), None, cells)


def parse_numbers(cells: pa.Array, decimal_comma: bool) -> pa.Array:
    """Read text as floats, with a decimal point or comma, and any thousands separators."""
    if decimal_comma:
        cells = _without_thousands_points(cells)
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        text = without_blanks(cells)
    wide = pc.match_substring_regex(text, "^[\uff0b-\uff19]+$")  # Full-width digits.
    text = pc.replace_substring(
        pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text), "\u2212", "-"
    )
    text = pc.replace_substring_regex(text, r"(\d)[dD]([-+]?\d)", r"\1e\2")
    text = _ungrouped(text, _GROUPED % (_GAP, "[.,]"), _GAP)
    with_comma = text.filter(pc.match_substring(text, ","))
    if len(with_comma):
        thousands = pc.all(pc.match_substring_regex(with_comma, _GROUPED % (",", r"\."))).as_py()
        if thousands and pc.any(pc.match_substring_regex(text, r"\.|,.*,")).as_py():
            text = pc.replace_substring(text, ",", "")
        elif thousands and not decimal_comma:
            raise CellError(with_comma[0].as_py(), _EITHER_MARK)
        else:
            text = _ungrouped(text, _GROUPED % (r"\.", ","), r"\.")
            text = pc.replace_substring(text, ",", ".")
    wrong = cells.filter(pc.invert(pc.match_substring_regex(text, _NUMBER)))
    if len(wrong):
        raise CellError(wrong[0].as_py(), "is not a number; correct it, or leave the cell empty")
    return text.cast(pa.float64())


def split_quoted(cells: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Take cells such as '<0.3' and '1.0 +/- 0.1' apart, into a sign, a value and an error."""
    parts = pc.extract_regex(pc.utf8_trim(cells.fill_null(""), " \t$"), _QUOTED)
    sign, value, error = (pc.struct_field(parts, [i]) for i in range(3))
    return sign, pc.coalesce(value, cells), error


def _without_thousands_points(cells: pa.Array) -> pa.Array:
    """In a file with decimal commas, take 1.234.567 as a whole number, but not 1.234 alone."""
    dotted = cells.filter(pc.match_substring(cells, "."))
    grouped = _GROUPED % (r"\.", ",")
    if not pc.all(pc.match_substring_regex(pc.utf8_trim_whitespace(dotted), grouped)).as_py():
        return cells
    if not pc.any(pc.match_substring_regex(cells, r",|\..*\.")).as_py():
        raise CellError(dotted[0].as_py(), _EITHER_MARK)
    return pc.replace_substring(cells, ".", "")


def _ungrouped(text: pa.Array, form: str, separator: str) -> pa.Array:
    """Remove a thousands separator from the cells that have a given form."""
    plain = pc.replace_substring_regex(text, separator, "")
    return pc.if_else(pc.match_substring_regex(text, form), plain, text)


def fill_values(values: Array, below: float, above: float) -> Array:
    """List the rows under `below` or over `above` that hold the likes of -99.9, -32768 or 1e20."""
    rows = np.flatnonzero((values < below) | (values > above))
    sizes = np.abs(values.take(rows))
    near = np.flatnonzero(_NEAR_A_FILL.take(_leading_bits(sizes)))  # A sieve, for speed.
    # Between each pair of edges is one such number, as single precision may have rounded it.
    return rows[near[_FILL_EDGES.searchsorted(sizes[near]) % 2 == 1]]


def without_placeholders(values: Array) -> Array:
    """Put NaN for the likes of -99 and 1e20, in a column where they can't be real."""
    if len(rows := fill_values(values, -98, HUGE)):
        values = values.copy()
        values[rows] = np.nan
    return values


def parse_flag(text: str) -> bool:
    """Read true or false, yes or no, or a whole number."""
    if re.fullmatch(r"(?i)t|true|y|yes|[1-9]\d*([.,]0*)?(e\+?0+)?", text):
        return True
    if re.fullmatch(r"(?i)f|false|n|no|0([.,]0*)?(e\+?0+)?", text) or re.match(_MISSING, text):
        return False
    raise CellError(text, "is neither true nor false; use 1 or 0")


def timestamps_to_mjd(times: pa.Array) -> Array:
    """Convert Arrow dates or timestamps; those without a zone are UTC."""
    micro = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
    days = micro.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return days / 86400e6 + MJD_OF_1970


def tai_to_utc(mjd: Array) -> Array:
    """Take the leap seconds off MJDs in TAI: 37 since 2017."""
    steps = leap_seconds.get()
    starts = cal2jd(steps["year"], steps["month"], 1)[1] + steps["tai_utc"] / 86400
    late = mjd.min(initial=np.inf) >= starts[-1]  # As is usual, which saves the search.
    return mjd - steps["tai_utc"][-1 if late else starts[1:].searchsorted(mjd, "right")] / 86400


def parse_dates(cells: pa.Array, date_order: str) -> Array:
    """Read dates, with or without times and zones, as MJD. `date_order` is auto, dmy or mdy."""
    cells = without_blanks(cells)
    try:
        return timestamps_to_mjd(cells.cast(pa.timestamp("ns")))
    except pa.ArrowInvalid:
        texts = cells.to_pylist()
    day_first = date_order == "dmy" if date_order != "auto" else _day_comes_first(texts)
    return np.array([np.nan if text is None else _mjd(text, day_first) for text in texts])


def _day_comes_first(texts: list[str | None]) -> bool:
    dates = [found for text in texts if text and (found := _DAY_AND_MONTH.match(text))]
    if any(int(date[1]) > 12 for date in dates):
        return True
    unclear = [date.string for date in dates if int(date[1]) != int(date[2])]
    if unclear and not any(int(date[2]) > 12 for date in dates):
        raise CellError(
            unclear[0],
            "may have the day or the month first; write dates as YYYY-MM-DD, or for a "
            "catalogue give `date_order`: dmy or mdy",
        )
    return False


def _mjd(text: str, day_first: bool) -> float:
    if decimal := _DECIMAL_DAY.fullmatch(text):
        before, fraction, after = (part for part in decimal.groups() if part is not None)
        return _mjd(before + after, day_first) + float(f"0.{fraction}")
    spelled = re.sub(r"^(\d{4}/\w+/\d+)/", r"\1 ", text)  # As CASA writes it.
    if date := _DAY_AND_MONTH.match(text):
        day, month = (date[1], date[2]) if day_first else (date[2], date[1])
        year = date[3] if len(date[3]) == 4 else datetime.strptime(date[3], "%y").year
        spelled = f"{year}-{month:0>2}-{day:0>2}{text[date.end() :]}"
    # dateutil reads UTC+2 as POSIX does, as two hours behind.
    spelled = re.sub(
        r"(?i)\(?(?:UTC?|GMT)\s*([-+][\d:]+)\)?$", r"\1", spelled.replace("\u2212", "-")
    )
    try:
        with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
            # A part that is left out would be taken from the default, so two are tried.
            one, other = (parser.parse(spelled, default=datetime(n, n, n)) for n in (1, 3))
        if one != other or (date and one.month != int(month)):
            raise ValueError(text)
    except (ValueError, OverflowError, parser.UnknownTimezoneWarning) as error:
        raise CellError(text, "is not a date; write it as YYYY-MM-DD HH:MM:SS, in UTC") from error
    return (one.replace(tzinfo=one.tzinfo or UTC) - _MJD_ZERO) / timedelta(days=1)


def parse_sexagesimal(text: str | None, hours: bool) -> float:
    """Read an angle such as 12:30:45.6 or -29d58m40s, in degrees."""
    if text is None:
        return np.nan
    found = re.fullmatch(
        r"([-+\u2212]?)(\d+)([hd\u00b0:. ]) *([0-5]?\d)[m'\u2032:. ] *"
        r"([0-6]?\d(?:\.\d*)?)[s\"\u2033]?",
        text,
    )
    if not found:
        raise CellError(text, "is not an angle; write it in degrees")
    size = int(found[2]) + int(found[4]) / 60 + float(found[5]) / 3600
    in_hours = found[3] == "h" or (hours and found[3] in ": ")
    return size * (15 if in_hours else 1) * (1 if found[1] in "+" else -1)
