"""The account of how a user's table was read, which every summary shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from simgen.core.results import Summary


@dataclass(frozen=True, kw_only=True)
class Account(Summary):
    """What became of a table's rows and columns. It is empty for simulated light curves.

    Attributes
    ----------
    layout
        The layout that was recognised or asked for.
    rows_read, rows_used
        The rows in the input, and those that were kept.
    skipped
        The others, counted by reason: with `rows_used` they add up to `rows_read`.
    repeated_times
        The rows that were kept though their source has another in that band at that time.
    columns
        For each of our columns the one that was taken for it, with the unit that it came in.
    unused
        The columns that were not used.
    notes
        Whatever was assumed.
    """

    layout: str | None = None
    rows_read: int | None = None
    rows_used: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    repeated_times: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, meta: Mapping[str, Any]) -> "Account":
        """Build the account from the entries of the same names in a result's `meta`."""
        return cls(**{one.name: meta[one.name] for one in fields(cls) if one.name in meta})
