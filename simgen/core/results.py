"""What public functions return: results that print a few lines, and typed summaries."""

import html
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_MOST_LINES = 18
_WIDEST_LINE = 100


class Result:
    """Base of results, which show their `summary` in a terminal and in a notebook."""

    def __init_subclass__(cls) -> None:
        # Set on the class itself, so that @dataclass doesn't write one that prints every array.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def summary(self) -> Mapping[str, Any]:
        """Give the figures, by name, that are shown when the result is printed."""
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = _first(list(lines_of(plain(dict(self.summary())), "  ")))
        return "\n".join([type(self).__name__, *map(_short, lines)])

    def _repr_html_(self) -> str:
        return f"<b>{type(self).__name__}</b>{_html(plain(dict(self.summary())))}"


class Summary(Result, Mapping[str, Any]):
    """Base of dataclasses that hold only figures. A field is an attribute, and also a key."""

    def summary(self) -> Mapping[str, Any]:
        """Give all the fields, by name."""
        return self

    def to_pandas(self) -> "pd.DataFrame":
        """Give the figures as one row, so that those of several runs can be joined."""
        import pandas as pd

        return pd.json_normalize(plain(dict(self)))

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        if name not in iter(self):
            raise KeyError(name)
        return getattr(self, name)


class Tabular(Result):
    """Base of results that can be given as a table, with `table` or `to_pandas`."""

    def table(self) -> dict[str, Any]:
        """Give an array for each column."""
        raise NotImplementedError

    def to_pandas(self) -> "pd.DataFrame":
        """Give `table` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.table())


class Rows(Tabular):
    """Base of results that hold their table as `rows`."""

    rows: dict[str, Any]

    def table(self) -> dict[str, Any]:
        """Give `rows`, a dictionary with an array for each column."""
        return self.rows


def plain(value: Any) -> Any:
    """Convert settings, arrays and paths to what JSON can hold. NaN becomes null."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def lines_of(summary: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Lay a `plain` summary out as text, without its empty entries."""
    shown = {key: value for key, value in summary.items() if value not in (None, {}, [])}
    width = max(map(len, shown), default=0)
    for key, value in shown.items():
        if isinstance(value, dict):
            yield f"{indent}{key}"
            yield from lines_of(value, indent + "  ")
        else:
            text = _text(value).replace("\n", "\n" + " " * (len(indent) + width + 2))
            yield f"{indent}{key:<{width}}  {text}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        sentences = any(isinstance(item, str) and " " in item for item in value)
        return ("\n" if sentences else ", ").join(map(_text, value))
    return f"{value:.5g}" if isinstance(value, float) else "-" if value is None else str(value)


def _first(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "  ..."]


def _short(line: str) -> str:
    return line if len(line) <= _WIDEST_LINE else line[: _WIDEST_LINE - 3] + "..."


def _html(value: Any) -> str:
    if not isinstance(value, dict):
        return html.escape(_text(value)).replace("\n", "<br>")
    rows = [
        f"<tr><th>{html.escape(key)}</th><td style='text-align: left'>{_html(item)}</td></tr>"
        for key, item in value.items()
        if item not in (None, {}, [])
    ]
    return f"<table>{''.join(rows[:_MOST_LINES])}</table>"
