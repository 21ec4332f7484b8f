"""Delimited text, as programs, spreadsheets and people write it, cut into columns of text."""

import csv
import mmap
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simgen.core.errors import InputError
from simgen.io.tables.aligned import read_aligned
from simgen.io.tables.body import NAME, RULE, VALUE, Body, cut, is_comment
from simgen.io.tables.stored import Stored
from simgen.io.units import is_unit
from simgen.runtime.limits import require_memory

# In order of precedence: commas may be decimal commas, and spaces may pad the other separators.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_BETWEEN_NAMES = re.compile(r"[,;](?![^\[(]*[\])])")  # Those outside brackets.
_CLEAR_COMMA = r"(0,\d+|[\d.]+,(\d{1,2}|\d{4,}))"
_KEYWORDS = re.compile(rb"(?m)(^|\r) *VARLIST:|^# *\w+ *:.*\n#end\s*$|\A@\w+ ")
_BRACKETED = re.compile(r"[\[(](.*)[\])]$")


def read_bytes(path: Path) -> bytes:
    """Read a text file, which may be compressed, as UTF-8. Slice it for true `bytes`."""
    require_memory(str(path), 3 * path.stat().st_size, "split it, or convert it to Parquet")
    with pa.input_stream(path) as stream, path.open("rb") as file:
        if stream.seekable() and stream.size():  # Not compressed, so it needs no copy.
            content: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            content = stream.read()
    if np.frombuffer(content, np.uint8).max(initial=0) < 128:  # ASCII, as large files are.
        return content
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content[:], user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    return (text or "").encode()


def without_keywords(content: bytes) -> bytes:
    """Rewrite the light curves of SNANA and SALT2 as plain columns. Other text stays as it is."""
    if not _KEYWORDS.search(content[: 2**15]):
        return content
    keys, rows = {"SNID:": "1", "ZP_FLUXCAL:": "27.5"}, []
    text = content[:].decode()
    if "VARLIST:" not in text:  # '@KEY value', and perhaps '#name :' for each column, then '#end'.
        head, _, body = re.sub(r"(?m)^@.*\n", "", text).rpartition("#end")
        return (" ".join(re.findall(r"(?m)^#\s*(\w+)\s*:", head)) + body).encode()
    for key, *values in filter(None, (line.split("#")[0].split() for line in text.splitlines())):
        keys[key] = "".join(values[:1])
        if key == "VARLIST:":
            rows.append(["SNID", "ZP_FLUXCAL", *values[: int(keys.get("NVAR:", len(values)))]])
        elif key == "OBS:":
            rows.append([keys["SNID:"], keys["ZP_FLUXCAL:"], *values])
    return "\n".join(map(" ".join, rows)).encode()


def split_text(content: bytes, path: Path, bare: str | None = None) -> Stored:
    """Find the separator and the header, past any titles and comments, and cut the rows.

    `bare` names the column of a plain list of values, which needs no header.
    """
    if b"\0" in content[:4096]:
        raise InputError(
            f"{path} is not text, ECSV, FITS, VOTable, Parquet or HDF5; "
            "save it as one of those, such as 'CSV UTF-8'."
        )
    sample = list(islice(_LINE.finditer(content), _SAMPLE_LINES))
    lines = [line[0].decode().rstrip("\r\n") for line in sample]
    if aligned := read_aligned(content, lines):
        return aligned
    try:
        separator, width = _separator(lines)
        row = _header_row(lines, separator, width)
        if row is None and not any(lines):
            raise InputError(f"{path} is empty; supply a line of column names, then the rows.")
        if row is None and bare and separator in "\t ":
            return split_text(f"sep=\t\n{bare}\n".encode() + content[:], path)
        if row is None:
            header = separator.join(f"col{n + 1}" for n in range(width))
            named = split_text(f"sep={separator}\n{header}\n".encode() + content[:], path)
            return replace(named, notes=("It has no header, so the columns are col1, col2, ...",))
        header, names, units = lines[row], _names(lines[row], separator), []
        if row + 1 < len(lines) and _holds_units(_cells(lines[row + 1], separator)):
            units = _units(header, lines[row + 1], separator)
            row += 1
        body = Body(content, sample[row].end(), row + 2, separator, header, names, path)
        columns = body.columns()
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); check its quotes.") from error
    return Stored(
        names,
        len(columns[0]),
        columns.__getitem__,
        dict(zip(names, units, strict=False)),
        separator=separator,
        decimal_comma=_has_decimal_commas("\n".join(lines[row + 1 :]), separator),
        commented=body.commented,
    )


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(cut([line.lstrip("# ")], separator), [])]


def _names(line: str, separator: str) -> list[str]:
    """Cut a header into names. Where spaces part the values, commas may part the names."""
    if separator != " " or _holds_units(_cells(line, separator)):
        return _cells(line, separator)
    line = line.lstrip("# ")
    parts = [part.strip() for part in _BETWEEN_NAMES.split(line)]
    return [name.strip('"') for name in (parts if len(parts) > 2 else NAME.findall(line))]


def _separator(lines: list[str]) -> tuple[str, int]:
    """Give the separator that cuts the most lines into one number of cells, and that number."""
    filled = [line for line in lines if not RULE.match(line)]
    filled = [line for line in filled if not is_comment(line)] or filled[-1:]

    @cache
    def widths(separator: str) -> Counter[int]:
        """Count the lines that it cuts into each number of cells."""
        having = (line for line in filled if separator in line or separator == " ")
        return Counter(n for line in having if (n := len(_cells(line, separator))) > 1)

    def agreement(separator: str) -> tuple[int, int]:
        return max(((n, width) for width, n in widths(separator).items()), default=(0, 1))

    if lines and (declared := re.match(r"sep=(.)", lines[0])):  # As Excel writes it.
        return declared[1], agreement(declared[1])[1]
    best = max(_SEPARATORS, key=lambda separator: agreement(separator)[0])
    if 2 * widths(best).total() > len(filled) or agreement(best)[0] >= max(1, agreement(" ")[0]):
        return best, agreement(best)[1]
    # One column of values, or of names that may hold spaces.
    if 2 * widths(" ").total() <= len(filled) or (
        len(filled[0].split()) == 1 and not any(map(VALUE.match, filled[-1].split()[1:]))
    ):
        return "\t", 1
    return " ", agreement(" ")[1]


def _header_row(lines: list[str], separator: str, width: int) -> int | None:
    """Give the header's line number: the fullest line of words above the values, or None."""
    candidates: list[int] = []
    found_values = False
    for row, line in enumerate(lines):
        filled = [cell for cell in _names(line, separator) if cell]
        if 2 * len(filled) < width or RULE.match(line) or line.startswith("sep="):
            continue
        if not any(map(VALUE.match, filled)):
            candidates += [] if candidates and _holds_units(filled) else [row]
        elif not is_comment(line) and (candidates or len(filled) >= width):
            found_values = True
            break

    def likelihood(row: int) -> tuple[float, ...]:
        cells, comment = _names(lines[row], separator), is_comment(lines[row])
        fits = not comment or abs(len(cells) - width) <= 1
        fullness = min(sum(map(bool, cells)), width)
        set_apart = row > 0 and not any(_cells(lines[row - 1], separator))
        heads_values = set_apart and found_values and row == candidates[-1]
        followed = row + 1 < len(lines) and any(_cells(lines[row + 1], separator))
        return fits, fullness, not comment, heads_values, followed, row if comment else -row

    return max(candidates, key=likelihood, default=None)


def _has_decimal_commas(rows: str, separator: str) -> bool:
    """Say whether a comma, as in 0,5, can only be decimal, or ';' parts rows with no points."""
    if separator == ",":
        return bool(re.search(f'"[-+]?{_CLEAR_COMMA}"', rows))
    clear = re.search(rf"(?<![^\s;|+-]){_CLEAR_COMMA}(?![^\s;|eE])", rows)
    return bool(clear) or (separator == ";" and not re.search(r"\d\.\d", rows))


def _holds_units(cells: list[str]) -> bool:
    named = [cell for cell in cells if cell.strip("-")]
    units = sum(bool(_BRACKETED.match(cell)) or is_unit(cell) for cell in named)
    if not named:
        return any(cells)  # Only dashes: no units, or a rule under the header.
    return 2 * units > len(named) and not any(map(VALUE.match, named))


def _units(header: str, line: str, separator: str) -> list[str]:
    names, cells = _names(header, separator), _cells(line, separator)
    if separator == " " and len(cells) != len(names):
        # Fixed-width text leaves gaps in this row: a unit is under the name that it overlaps.
        spans = [word.span() for word in re.finditer(r"[^#\s]+", header)]
        words = list(re.finditer(r"[^#\s]+", line))
        cells = [
            next((w[0] for w in words if w.start() < end and start < w.end()), "")
            for start, end in spans
        ]
    return [_BRACKETED.sub(r"\1", cell) if cell.strip("-") else "" for cell in cells[: len(names)]]
