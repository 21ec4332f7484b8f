"""The rows below the header of delimited text, cut into columns."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from simgen.core.errors import InputError

VALUE = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/ eETZ]*$")
RULE = re.compile(r"[-=+|:;,`\s]*$")
NAME = re.compile(r"""(?:"[^"]*"|[^\s\[(]|[\[(][^\])]*[\])]|[\[(])+(?:\s+[\[(][^\])]*[\])])?""")
"""A name among others with spaces between, and the unit that follows it in brackets."""

_REMARK = re.compile(r"(?i)comment|note|remark|flag")


def is_comment(line: str) -> bool:
    """Say whether a line begins with '#', other than as a spreadsheet's error such as #DIV/0!."""
    return line.lstrip(" ").startswith("#") and not re.match(r" *#(N/A|[A-Z/0]+[!?])", line)


def cut(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Cut lines into cells."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


@dataclass
class Body:
    """The rows from byte `start` on. Once cut, `commented` counts those that '#' put out of use."""

    content: bytes
    start: int
    first_line: int
    separator: str
    header: str
    names: list[str]
    path: Path
    commented: int = 0

    def columns(self) -> list[pa.ChunkedArray]:
        """Cut the rows, leaving out empty ones and repeats of the header."""
        cells = self._regular()
        if cells is None:
            cells = self._parse(pa.py_buffer(self._tidied()), ",")
        self._require_closed_quotes(cells)
        for unwanted in ([""] * len(self.names), self.names):
            same = pa.scalar(True)
            for column, word in zip(cells.columns, unwanted, strict=True):
                same = pc.and_(same, pc.equal(pc.ascii_trim_whitespace(column), word))
                if not pc.any(same).as_py():
                    break
            else:
                cells = cells.filter(pc.invert(same))
        return cells.columns

    def _regular(self) -> pa.Table | None:
        """Parse the rows as they stand, or give None if comments, spaces or widths need tidying."""
        if self.separator == " " or self.separator.encode() + b' "' in self.content[: 2**20]:
            return None
        try:
            cells = self._parse(pa.py_buffer(self.content).slice(self.start), self.separator)
        except pa.ArrowInvalid:
            return None
        if self.content.find(b"#", self.start) < 0:
            return cells
        return None if re.compile(rb"[\r\n] *#").search(self.content, self.start - 1) else cells

    def _parse(self, rows: pa.Buffer, separator: str) -> pa.Table:
        names = [str(index) for index in range(len(self.names))]
        if not rows.size:
            return pa.table({name: pa.array([], pa.string()) for name in names})
        return pyarrow.csv.read_csv(
            pa.BufferReader(rows),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=rows.size > 2**22 and pa.cpu_count() > 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,  # It has been decoded already.
            ),
        )

    def _require_closed_quotes(self, cells: pa.Table) -> None:
        """Refuse a stray quote, which makes one cell of the rows that follow it."""
        if self.content.find(b'"', self.start) < 0:
            return
        between = " +" if self.separator == " " else re.escape(self.separator)
        a_row = rf"[\r\n](?:[^\r\n]*{between}){{{max(len(self.names) - 2, 1)}}}"
        for name, column in zip(self.names, cells.columns, strict=True):
            texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
            if not any(text.min(initial=255) <= ord("\r") for text in texts):
                continue
            for cell in column.filter(pc.match_substring_regex(column, a_row)):
                raise InputError(
                    f"{self.path}, column '{name}': the quote before "
                    f"'{str(cell).splitlines()[0]}' is not closed, and takes in the rows after "
                    "it; close or remove it."
                )

    def _tidied(self) -> bytes:
        """Rewrite the rows without comments, and as wide as the header."""
        lines = self._uncommented(io.StringIO(self.content[self.start :].decode(), "").readlines())
        width, rows = len(self.names), list(cut(lines, self.separator))
        for line, cells in enumerate(rows, self.first_line):
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} values under {width} column names; "
                    f"put quotes around any value that contains {self.separator!r}."
                )
        if self.separator == " " and any(0 < len(cells) < width for cells in rows):
            rows = self._by_place(lines) or self._lacking_only_remarks(rows)
        tidy = io.StringIO()
        csv.writer(tidy).writerows(row[:width] + [""] * (width - len(row)) for row in rows if row)
        return tidy.getvalue().encode()

    def _uncommented(self, lines: list[str]) -> list[str]:
        """Blank the rules and comments, and count rows put out of use. '#1' may be an ID."""
        marked = {row: line for row, line in enumerate(lines) if is_comment(line)}
        kept = ["" if row in marked or RULE.match(line) else line for row, line in enumerate(lines)]
        firsts = {row[0].strip() for row in cut(kept, self.separator) if row} if marked else ()
        numbered = any(map(VALUE.match, firsts))
        for row, line in marked.items():
            cells = next(cut([line.lstrip("# ")], self.separator), [])
            if len(cells) != len(self.names) or not any(map(VALUE.match, cells)):
                continue
            if re.match(r" *#\d+[^.\d]", line) and not numbered:
                kept[row] = line
            else:
                self.commented += 1
        return kept

    def _by_place(self, lines: list[str]) -> list[list[str]] | None:
        """Cut fixed-width lines where all have a space; None unless each piece has one name."""
        header = NAME.sub(lambda name: "x" * len(name[0]), self.header.replace("#", " "))
        lines = [line.rstrip().expandtabs() for line in lines if line.strip()]
        used = np.zeros(max(map(len, [header, *lines])) + 1, bool)
        for line in (header, *lines):
            used[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), np.uint32) != ord(" ")
        spans = np.flatnonzero(np.diff(used, prepend=False)).reshape(-1, 2).tolist()
        if [len(header[start:end].split()) for start, end in spans] != [1] * len(self.names):
            return None
        return [[line[start:end].strip(' "') for start, end in spans] for line in lines]

    def _lacking_only_remarks(self, rows: list[list[str]]) -> list[list[str]]:
        """Refuse short rows, unless the columns that they lack are trailing comments or flags."""
        for line, cells in enumerate(rows, self.first_line):
            if cells and not all(map(_REMARK.search, self.names[len(cells) :])):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} values under {len(self.names)} column "
                    "names, and spaces don't show which is missing; write nan in the empty cell."
                )
        return rows
