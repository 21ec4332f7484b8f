"""Tables of the stamps' labels, and the check that their rows match the stamps."""

from collections.abc import Sequence

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.io.tables.reading import TIME_COLUMNS, InputTable, read_table
from simgen.stamps.cutouts import UNLABELLED
from simgen.stamps.reading.singles import stamp_name
from simgen.table import Array, Table

LABEL_COLUMNS = ("label", "labels", "real", "is_real", "real_bogus", "class", "y")
_ID_COLUMNS = (
    *("source_id", "candid", "file", "filename", "path", "difference", "stamp", "stamp_id"),
    *("id", "name", "index", "row"),
)
_NAMED = 5
_LABELS = (
    dict.fromkeys(("1", "1.0", "1,0", "real", "true", "yes"), 1)
    | dict.fromkeys(("0", "0.0", "0,0", "bogus", "false", "no"), 0)
    | dict.fromkeys(("", "nan"), UNLABELLED)
)


def described_by(
    given: InputTable, date_order: str = "auto", labels: Sequence[str] = LABEL_COLUMNS
) -> Table:
    """Give those of the columns of `DESCRIPTION` that a user's table has."""
    known: Table = {}
    if name := given.find(*_ID_COLUMNS):
        known["source_id"] = np.array([stamp_name(str(i)) for i in given.ids(name).tolist()], str)
    if name := given.find(*labels):
        known["label"] = _labels(given, name)
    if name := given.find("object_id", "object", "oid"):
        known["object_id"] = given.ids(name).astype(str)
    if name := given.find("family", "kind"):
        known["family"] = given.text(name)
    elif name := given.find("known_asteroid"):
        known["family"] = np.where(given.flags(name), "known_asteroid", "")
    if name := given.find("origin"):
        origin = np.strings.lower(given.text(name))  # The user's may name a telescope.
        known["origin"] = np.where(np.isin(origin, ("simulated", "injected")), origin, "real")
    if name := given.find(*TIME_COLUMNS):
        known["mjd"] = given.mjd(name, date_order=date_order)
    if name := given.find("night", "nid"):
        names = given.ids(name)  # A night needs only to be told from the others.
        keys = names if names.dtype.kind == "i" else table.group_keys(names) >> 12
        known["night"] = np.where(names.astype(str) == "", np.nan, keys)
    for column, aliases in (("mag", ("mag", "magpsf", "magnitude")), ("snr", ("snr",))):
        if name := given.find(*aliases):
            known[column] = given.numbers(name)
    return known


def listed(names: Sequence[str], total: int = 0) -> str:
    """Join the first five names with commas, and add 'and N more' for the rest of `total`."""
    rest = max(total, len(names)) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


class Labels:
    """A user's table of labels: `attach` pairs rows with stamps, and `finish` refuses spares."""

    def __init__(self, path: str, date_order: str) -> None:
        given = read_table(path, bare="label")
        given.require("the label", *LABEL_COLUMNS)
        self.path, self._known = path, described_by(given, date_order)
        self._used = np.zeros(len(given), bool)
        self._rows: dict[str, int] = {}
        for row, name in enumerate(self._known.get("source_id", np.array([])).tolist()):
            if self._rows.setdefault(name, row) != row:
                raise InputError(f"{path} has two rows for the stamp '{name}'; remove one.")

    def attach(self, known: Table, place: object, numbered: Array | None = None) -> Table:
        """Add the labels of some stamps. `numbered` are the names that an array's rows get."""
        names = known.get("source_id")
        if names is None and numbered is not None and not self._rows.keys().isdisjoint(numbered):
            names = numbered
        if self._rows and names is not None:
            rows = np.array([self._rows.get(name, -1) for name in names.tolist()], int)
            if (rows < 0).any():
                missing = listed(names[rows < 0].tolist())
                raise InputError(f"{self.path} has no row for {missing}, of {place}; add them.")
        elif numbered is not None:
            rows = self._in_order(len(numbered), place)
        else:
            raise InputError(
                f"{self.path} must say which stamp each label is for; add a column file or id."
            )
        self._used[rows] = True
        own = table.take(self._known, rows)
        if "object_id" in own and "object_id" in known:
            for row in np.flatnonzero(own["object_id"] != known["object_id"]):
                raise InputError(
                    f"{self.path}, row {rows[row] + 1} below the header: the object is "
                    f"'{own['object_id'][row]}', and in {place} it is '{known['object_id'][row]}'."
                )
        return known | own

    def finish(self) -> None:
        """Refuse labels for which no stamp came."""
        if len(spare := np.flatnonzero(~self._used)):
            names = self._known.get("source_id", np.arange(1, len(self._used) + 1))[spare]
            raise InputError(
                f"{self.path} has labels for {listed(names.astype(str).tolist())}, which are not "
                "among the stamps that take labels."
            )

    def _in_order(self, count: int, place: object) -> Array:
        """Pair an array with the table's rows, which may be numbered from 0 or 1 in any order."""
        if count != len(self._used) or self._used.any():
            raise InputError(
                f"{self.path} has {np.count_nonzero(~self._used):,} labels for the {count:,} "
                f"stamps of {place}; give one for each stamp, in the same order."
            )
        first = 0 if "0" in self._rows else 1
        rows = np.array([self._rows.get(str(first + n), -1) for n in range(count)], int)
        if count / 2 <= np.count_nonzero(rows >= 0) < count:
            raise InputError(
                f"{self.path} numbers the stamps of {place}, but has no row for number "
                f"{first + np.argmin(rows)}; correct its numbers."
            )
        return rows if (rows >= 0).all() else np.arange(count)


def _labels(given: InputTable, name: str) -> Array:
    words, codes = np.unique(given.text(name), return_inverse=True)
    for number, word in enumerate(words.tolist()):
        if word.lower() not in _LABELS:
            raise InputError(
                f"{given.path}, column '{name}', row {np.argmax(codes == number) + 1}: '{word}' is "
                "not a label; use real or bogus, or 1 or 0."
            )
    return np.array([_LABELS[word.lower()] for word in words.tolist()], np.int8)[codes]
