"""The one way in which tables are read.

>>> table = read_table("epochs.csv")                            # doctest: +SKIP
>>> mjd = table.mjd(table.require("the time", *TIME_COLUMNS))   # doctest: +SKIP
>>> rms = table.numbers(table.require("the noise", "rms"), "Jy")  # doctest: +SKIP
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simgen.core.errors import InputError
from simgen.core.table_arguments import TableArgument, TableLike
from simgen.io.tables import cells
from simgen.io.tables.coded import Coded
from simgen.io.tables.formats import damaged, open_stored
from simgen.io.tables.stored import Column, Stored, from_memory
from simgen.io.tables.writing import FORMULA
from simgen.io.units import conversion, is_unit
from simgen.runtime.inputs import note_inputs
from simgen.runtime.output import PathLike
from simgen.table import Array

Alias: TypeAlias = str | re.Pattern[str]

TIME_COLUMNS = (
    *("mjd", "mjd_obs", "taustart_ts", "datetime", "date_obs", "obs_date", "timestamp"),
    *("date", "jd", "time", "obs_time", "start_time", "utc"),
)
"""The usual names of a column of times, the most trusted first."""

# For each way of counting time: its units in a day, and the MJD of its zero.
_CLOCKS = {
    "mjd": (1, 0.0),
    "jd": (1, -2400000.5),
    "unix": (86400, cells.MJD_OF_1970),
    "spreadsheet": (1, 15018.0),
    "mjd seconds": (86400, 0.0),
    "gaia": (1, 55197.0),
}
_CLOCK_COLUMNS = ("time", "utc", "ut", "start_time", "time_obs", "obs_time", "ut_start", "start")
_COUNT = re.compile(r"(?i)[-+]?([\d,\s]*\.?[\d,]*(e.*)?|inf.*)")  # A time that is no date.
_REDUCED_JD = re.compile(r"jd\w*\)?\s*[-\u2212]\s*(24\d{5}(?:\.\d+)?)")  # As in HJD-2450000.
_LOCAL = re.compile(r"(?i)(?!(ut|gmt|tt|tdt)$)([a-z]{1,3}[sdea]t|l?t|local.*|(utc?|gmt) ?[-+].*)$")
_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")  # Full-width ones.
_A_MINIMUM = re.compile(r"(?i)(?!exp|dur|int).*[_ ]min$")  # As in rms_min; not minutes.
_PREFIX = re.compile(r"(?i)[a-z]:|candidate\.")  # As brokers name an alert's fields.
_UNIT_IN_NAME = re.compile(r"(.+?)\s*[\[(]([^\[(]+)[\])]$|(.+?)(?:\s*/\s*|[_ ])([^_ ]+)$")


def read_table(table: TableLike, *, bare: str | None = None) -> "InputTable":
    """Open a table in memory, or a file of any format, whatever its name.

    In memory it may be a DataFrame, an astropy Table, QTable or TimeSeries, an Arrow table or a
    dictionary of columns. `bare` allows a file that is a plain list of values with no header,
    and names its one column.
    """
    if isinstance(table, InputTable):
        return table
    if isinstance(table, TableArgument):
        return InputTable(from_memory(table.table), table)
    if not isinstance(table, str | os.PathLike):
        return InputTable(from_memory(table), "the table")
    note_inputs(table)
    return InputTable(open_stored(Path(table), bare), table)


class InputTable:
    """A user's table. `find` or `require` gives a column's name, and the other methods its values.

    Attributes
    ----------
    names
        The columns, as the file spells them.
    meta
        The provenance, if `write_table` wrote the file in a format that holds it.
    stored
        The columns as they are stored.
    used
        The columns whose values have been asked for.
    """

    def __init__(self, stored: Stored, path: PathLike) -> None:
        self.path, self.meta = Path(path), stored.meta
        # astropy writes a mask as a column of its own, even where it doesn't say so.
        self._masks = {f"{name}.mask" for name in stored.names} & set(stored.names)
        self.names = [name for name in stored.names if name not in self._masks]
        self.stored, self.used = stored, set[str]()
        self._units = dict(stored.units)
        self._by_key: dict[str, list[str]] = {}
        stems: dict[str, list[str]] = {}
        for name in self.names:
            self._by_key.setdefault(_key(name), []).append(name)
            if prefix := _PREFIX.match(name):
                stems.setdefault(_key(name[prefix.end() :]), []).append(name)
            parts = _UNIT_IN_NAME.match(name.translate(_BRACKETS))
            if parts and (parts[2] or is_unit(parts[4])) and not _A_MINIMUM.match(name):
                stems.setdefault(_key(parts[1] or parts[3]), []).append(name)
                self._units[name] = self._units.get(name) or parts[2] or parts[4]
        self._by_key = stems | self._by_key

    def __len__(self) -> int:
        return self.stored.rows

    def to_arrow(self) -> pa.Table:
        """Give every column as it is stored, with its unit."""
        names, units = self.stored.names, self.stored.units
        columns = [*map(self._read, range(len(names)))]
        named = zip(names, columns, strict=True)
        fields = [pa.field(n, c.type, metadata={"unit": units.get(n, "")}) for n, c in named]
        return pa.table(columns, schema=pa.schema(fields))

    def find(self, *aliases: Alias) -> str | None:
        """Name the column that matches the earliest alias, or give None.

        Letter case, spaces, punctuation and a unit, as in 'Flux (mJy)', make no difference. A
        pattern must match the whole of a name's lower-case letters and digits.
        """
        for alias in aliases:
            if isinstance(alias, re.Pattern):
                if key := next(filter(alias.fullmatch, self._by_key), None):
                    return self._by_key[key][0]
                continue
            found = self._by_key.get(_key(alias), [])
            if len(found) > 1 and found.count(alias) != 1:
                raise InputError(
                    f"{self.path} has {len(found)} columns called '{alias}'; remove or rename one."
                )
            if found:
                return alias if alias in found else found[0]
        return None

    def require(self, what: str, *aliases: Alias, fix: str = "") -> str:
        """Do what `find` does, but refuse a table that lacks `what`, such as 'the flux'."""
        if (name := self.find(*aliases)) is not None:
            return name
        shown = ", ".join(self.names[:40]) + (", ..." if len(self.names) > 40 else "")
        plain = [alias for alias in dict.fromkeys(aliases) if isinstance(alias, str)]
        raise InputError(
            f"{self.path} has no column for {what}; name one {' or '.join(plain[:4])}"
            f"{', or ' + fix if fix else ''}. Its columns are: {shown}."
            + "".join(f" {note}" for note in self.stored.notes)
        )

    def unit(self, name: str) -> str:
        """Give the unit that the file states for a column, or ''."""
        return self._units.get(name, "").strip()

    def numbers(self, name: str, unit: str = "", *, assume: str | None = None) -> Array:
        """Give a column as float64 in `unit`, with NaN where it is empty. It may be read-only.

        Where the file states no unit, the values are taken to be in `assume`, or else in `unit`.
        """
        values = self._floats(self._load(name), name)
        stated = self.unit(name) or assume
        factor = conversion(stated, unit) if stated and unit else 1
        if factor is None:
            raise InputError(
                f"{self.path}, column '{name}': the unit '{stated}' is unknown or can't be "
                f"converted to {unit}; supply the column in {unit}."
            )
        return values if factor == 1 else values * factor

    def quoted(self, name: str) -> tuple[Array, Array | None, Array | None]:
        """Give `numbers` that may be written as '1.0 +/- 0.1', '<0.3' or '>5'.

        Returns
        -------
        The values; their errors, if any has one; and if any is a limit, -1 for '<' and 1 for '>'.
        """
        column = self._load(name)
        try:
            return self._floats(column, name), None, None
        except InputError:
            if not _is_text(column):
                raise
        sign, value, error = cells.split_quoted(column.cast(pa.string()))
        below, above = (pc.is_in(sign, pa.array(list(s))) for s in ("<\u2264", ">\u2265"))
        side = np.asarray(above, np.int8) - np.asarray(below, np.int8)
        errors = self._floats(error, name)
        return (
            self._floats(value, name),
            errors if np.isfinite(errors).any() else None,
            side if side.any() else None,
        )

    def categories(self, name: str, most: int) -> Coded | None:
        """Give any column as lower-case text, if it has at most `most` distinct values."""
        try:
            column = self._load(name)
            if len(pc.unique(column[: 50 * most])) > most:
                return None
            words, codes = _distinct(column)
            spelled = cells.without_blanks(pc.utf8_lower(self._words(words))).fill_null("")
        except (InputError, pa.ArrowException):  # Lists, or bytes.
            return None
        if len(words) > most:
            return None
        values, rank = np.unique(_numpy_text(spelled), return_inverse=True)
        return Coded(values, rank.astype(np.int16)[codes])

    def matches(self, name: str, pattern: str) -> Array:
        """Mark the cells whose lower-case text matches a whole pattern. An empty cell is ''."""
        column = self.categories(name, len(self)) or Coded.repeated("", len(self))
        return np.array([re.fullmatch(pattern, word) for word in column.values], bool)[column.codes]

    def degrees(self, name: str, *, hours: bool = False) -> Array:
        """Give angles, which may be sexagesimal; if so, `hours` says that they are an RA."""
        column = self._load(name)
        if not _is_text(column) or not re.search(r"\d[:hd\u00b0 ].*\d[:m'\u2032 ]", _first(column)):
            return self.numbers(name, "deg")
        words, codes = _distinct(column)
        with self._locating_errors(name):
            texts = cells.without_blanks(words).to_pylist()
            angles = np.array([cells.parse_sexagesimal(text, False) for text in texts])
            if hours and conversion(self.unit(name), "deg") != 1 and not (angles >= 24).any():
                angles = np.array([cells.parse_sexagesimal(text, True) for text in texts])
        return angles[codes]

    def text(self, name: str) -> Array:
        """Give a column as text, with '' where it is empty."""
        words, codes = _distinct(self._load(name))
        return _numpy_text(self._words(words))[codes]

    def lists(self, name: str) -> list[Any] | None:
        """Give a column of lists of numbers, as stored or as text such as '[1, 2]'; else None."""
        if pa.types.is_nested((column := self._read(self.stored.names.index(name))).type):
            return [row or [] for row in column.to_pylist()]
        if not np.strings.startswith(text := self.text(name), "[").any():
            return None
        return [re.findall(r"[^\[\], ]+", cell) for cell in text.tolist()]

    def flags(self, name: str) -> Array:
        """Give a column of true and false, yes and no, or numbers. Empty and 0 are false."""
        words, codes = _distinct(self._load(name))
        spelled = self._words(words).to_pylist()
        with self._locating_errors(name):
            return np.array([cells.parse_flag(word) for word in spelled], bool)[codes]

    def values(self, name: str) -> Array:
        """Give a column of unknown meaning as stored, or from text as integers, floats or text."""
        column = self._load(name)
        if not _is_text(column):
            return np.asarray(column.to_numpy(zero_copy_only=False))
        if self.stored.separator is not None:
            with suppress(pa.ArrowInvalid):
                return column.cast(pa.int64()).to_numpy()
            with suppress(InputError):
                return self.numbers(name)
        return self.text(name)

    def ids(self, name: str) -> Array:
        """Give identifiers: int64 if that loses nothing, such as a leading zero, or else text.

        An empty cell makes the column text, and is ''.
        """
        coded = self.coded_ids(name)
        return coded.text() if (coded.codes < 0).any() else coded.values[coded.codes]

    def coded_ids(self, name: str, *, any_case: bool = False) -> Coded:
        """Give the distinct `ids` in rising order, and each row's index in them, or -1 if empty.

        Names that differ only in their encoding or a last full stop are one, as with `any_case`
        are those that differ only in letter case.
        """
        column = self._load(name)
        if pa.types.is_signed_integer(column.type) and not column.null_count:
            return Coded.of(column.cast(pa.int64()).to_numpy())
        words, codes = _distinct(column)
        if pa.types.is_floating(words.type):
            words = pc.if_else(pc.is_nan(words), None, words)
            if pc.all(pc.equal(pc.floor(words), words)).as_py():
                if pc.max(pc.abs(words)).as_py() > 2 ** (53 if words.type == pa.float64() else 24):
                    raise InputError(
                        f"{self.path}, column '{name}': these IDs were rounded when stored as "
                        "floating-point numbers; export them as integers or text."
                    )
                words = words.cast(pa.int64())
        if not pa.types.is_signed_integer(words.type):
            words = self._identifiers(self._words(words), name)
        given = words.is_valid().to_numpy(zero_copy_only=False)
        words = words.drop_null()
        if _is_text(words):
            keys = pc.utf8_normalize(pc.utf8_lower(words) if any_case else words, "NFKC")
            keys, order = pc.utf8_rtrim(keys, "."), pc.sort_indices(words)
            values = _numpy_text(words.take(order).take(pc.index_in(keys, keys.take(order))))
        else:
            values = words.to_numpy().astype(np.int64)
        rank = np.full(len(given), -1, np.int32)
        values, rank[given] = np.unique(values, return_inverse=True)
        return Coded(values, rank[codes])

    def mjd(
        self, name: str, *, date_order: str = "auto", time_format: str = "auto", offset: float = 0
    ) -> Array:
        """Give times as MJD, with NaN where the column is empty.

        Parameters
        ----------
        date_order
            dmy or mdy, for dates such as 05/09/2018; auto refuses a column that could be either.
        time_format
            What numbers count: mjd, jd, unix (seconds) or spreadsheet (days from 1900); auto
            goes by the column's name and range, and refuses what those leave open.
        offset
            What to add to numbers, unless they are whole JDs, to make them JD or MJD.
        """
        column = self._load(name)
        if pa.types.is_timestamp(column.type):
            return cells.timestamps_to_mjd(column)
        column = column.cast(pa.string()) if pa.types.is_date(column.type) else column
        if not _is_text(column) or _COUNT.fullmatch(_first(column)):
            return self._counted_mjd(name, time_format, offset)
        clock = self.clock(name)
        for local in (n for n in (name, clock) if n and _LOCAL.match(self.unit(n))):
            raise InputError(
                f"{self.path}, column '{local}': its times are local; give them in UTC, or end "
                "each with its offset, as in +02:00, and remove the zone from the header."
            )
        if clock:
            parts = (c.cast(pa.string()) for c in (column, self._load(clock)))
            column = pc.binary_join_element_wise(*parts, " ")
        words, codes = _distinct(column)
        with self._locating_errors(name):
            return cells.parse_dates(words, date_order)[codes]

    def clock(self, name: str) -> str | None:
        """Name the column that holds the time of day, if column `name` holds dates without it."""
        column = self._load(name)
        if not (_is_text(column) or pa.types.is_date(column.type)) or ":" in _first(column):
            return None
        if _COUNT.fullmatch(_first(column)):
            return None
        twin = _key(name).replace("date", "time")
        for clock in filter(None, map(self.find, (twin, *_CLOCK_COLUMNS))):
            times = self._load(clock)
            if pa.types.is_time(times.type) or (
                _is_text(times) and re.match(r"\d\d?:\d\d", _first(times))
            ):
                return clock
        return None

    def _counted_mjd(self, name: str, time_format: str, offset: float) -> Array:
        values = cells.without_placeholders(self.numbers(name))
        if time_format in ("auto", "mjd"):  # A placeholder for a JD, less 2,400,000.5.
            values = np.where(values < -2e6, np.nan, values)
        label = f"{name} {self.unit(name)}".lower()
        if time_format == "auto" and not offset and (reduced := _REDUCED_JD.search(label)):
            offset = float(reduced[1])
        if offset:
            values = np.where(values < 2.3e6, values + offset, values)
        if time_format == "auto":
            low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=0)
            if low > 2.3e6 and high < 2.6e6:
                time_format = "jd"
            elif high < 1e5 and (offset or "mjd" in label or (low > 5e4 and "jd" not in label)):
                time_format = "mjd"
            else:
                raise InputError(
                    f"{self.path}, column '{name}': times from {low:.10g} to {high:.10g} are not "
                    "clearly MJD or JD; supply MJDs in a column named mjd. For a catalogue, give "
                    "the JD that they count from as `time_offset`, such as 2450000, or give "
                    "`time_format`: mjd, jd, unix or spreadsheet."
                )
        in_a_day, zero = _CLOCKS[time_format]
        return values if time_format == "mjd" else values / in_a_day + zero

    def _read(self, index: int) -> Column:
        self.used.add(self.stored.names[index])
        try:
            return self.stored.load(index)
        except (OSError, pa.ArrowException) as error:
            raise damaged(self.path, error) from error

    def _load(self, name: str) -> Column:
        column = self._read(self.stored.names.index(name))
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{self.path}, column '{name}' holds several values in each row; supply a row "
                "for each value."
            )
        if f"{name}.mask" in self._masks:
            return pc.if_else(pa.array(self.flags(f"{name}.mask")), None, column)
        return column

    def _floats(self, column: Column, name: str) -> Array:
        with self._locating_errors(name):
            if _is_text(column):
                column = cells.parse_numbers(column.cast(pa.string()), self.stored.decimal_comma)
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _words(self, values: pa.Array) -> pa.Array:
        words = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
        if self.stored.separator not in (None, " ") and pc.any(pc.starts_with(words, "'")).as_py():
            return pc.replace_substring_regex(words, f"^'({FORMULA})", r"\1")
        return words

    def _identifiers(self, words: pa.Array, name: str) -> pa.Array:
        words = pc.if_else(pc.equal(words, ""), None, words)
        with self._locating_errors(name):
            for cell in words.filter(pc.match_substring_regex(words, r"^\d[.,]\d+[eE]\+\d+$")):
                raise cells.CellError(str(cell), "is an ID that was rounded; export IDs as text")
        if pc.all(pc.match_substring_regex(words, r"^(0|-?[1-9]\d{0,18})(\.0)?$")).as_py():
            with suppress(pa.ArrowInvalid):  # Past 2^63.
                return pc.replace_substring(words, ".0", "").cast(pa.int64())
        return words

    @contextmanager
    def _locating_errors(self, name: str) -> Iterator[None]:
        """Add the file, column and row to the error for a cell that can't be read."""
        try:
            yield
        except cells.CellError as error:
            rows = np.flatnonzero(self.text(name) == error.cell.strip())
            known = len(rows) and self.stored.numbered
            place = f", row {rows[0] + 1} below the header" if known else ""
            raise InputError(f"{self.path}, column '{name}'{place}: {error}.") from error
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"{self.path}, column '{name}' must hold plain numbers.") from error


@lru_cache(4096)
def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _is_text(column: Column) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _first(column: Column) -> str:
    """Give the first cell that is filled."""
    if len(column) and (cell := column[0].as_py()) and str(cell)[-1].isdigit():
        return str(cell).strip()
    filled = cells.without_blanks(column.cast(pa.string())).drop_null()
    return filled[0].as_py() if len(filled) else ""


def _distinct(column: Column) -> tuple[pa.Array, Array]:
    """Give a column's distinct values, a null among them if need be, and each row's index."""
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    coded = pc.dictionary_encode(column)
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    words, codes = coded.dictionary, coded.indices
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(words))
        words = pa.concat_arrays([words, pa.nulls(1, words.type)])
    return words, codes.to_numpy()


def _numpy_text(words: pa.Array) -> Array:
    return np.array(words.to_pylist(), str)
