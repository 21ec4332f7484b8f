"""The record that is kept while tables are read, and ends in the light curves' `meta`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from simgen.io.tables.reading import InputTable


@dataclass
class ReadReport:
    """What has been taken from the tables so far. `simgen.core.account` explains the fields."""

    rows_read: int = 0
    repeated_times: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    columns: dict[str, str] = field(default_factory=dict)
    unused: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    flux_unit: str | None = None

    def open(self, table: InputTable) -> None:
        """Add a newly opened table's rows, commented-out rows and notes to the record."""
        self.rows_read += len(table) + table.stored.commented
        self.skipped["commented out"] += table.stored.commented
        self.notes |= dict.fromkeys(table.stored.notes)

    def add(self, meta: Mapping[str, Any]) -> None:
        """Add the record of another part of the same table, as `meta` gave it."""
        self.rows_read += meta["rows_read"]
        self.repeated_times += meta["repeated_times"] or 0
        self.skipped.update(meta["skipped"])
        self.columns |= meta["columns"]
        self.unused |= dict.fromkeys(meta["unused"])
        self.notes |= dict.fromkeys(meta["notes"])
        self.flux_unit = self.flux_unit or meta["flux_unit"]

    def took(self, ours: str, theirs: str, unit: str = "") -> None:
        """Record which column served as one of ours, and the unit that it was taken to have."""
        shown = f"{theirs} [{unit}]" if unit and not theirs.endswith(f"({unit})") else theirs
        earlier = self.columns.setdefault(ours, shown)
        if shown not in earlier.split(" or "):  # The files of a folder may differ.
            self.columns[ours] += f" or {shown}"

    def note(self, text: str) -> None:
        """Add a note on something that was assumed, unless it is there already."""
        self.notes[text] = None

    def meta(self, rows_used: int) -> dict[str, Any]:
        """Give the record as plain entries for light curves' `meta`, which `Account.of` reads."""
        return {
            "rows_read": self.rows_read,
            "rows_used": rows_used,
            "skipped": dict(+self.skipped),
            "repeated_times": self.repeated_times or None,
            "columns": self.columns,
            "unused": list(self.unused),
            "notes": list(self.notes),
            "flux_unit": self.flux_unit,
        }
