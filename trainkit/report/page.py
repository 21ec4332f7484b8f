"""One self-contained HTML page: the answer first, then sections of figures and tables."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd

from simgen.core.results import plain
from simgen.io.formats import header
from simgen.table import Array
from trainkit.evaluation.binomial import binomial_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 110
MAX_TABLE_ROWS = 100


@dataclass(frozen=True)
class Picture:
    """A figure, as a PNG in base 64. As pixels, its size doesn't grow with the sources."""

    png: str
    caption: str


@dataclass(frozen=True)
class Listing:
    """A table, as anything that `pandas.DataFrame` takes. The page shows its first rows."""

    table: Any
    caption: str = ""

    def shown(self) -> tuple[pd.DataFrame, int]:
        """Give the first rows as text, and the number of all rows."""
        frame = pd.DataFrame(self.table, dtype=object)
        return frame.head(MAX_TABLE_ROWS).map(_cell), len(frame)


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, pictures and tables. Text with line breaks is set as code."""

    title: str
    parts: Sequence[str | Picture | Listing] = ()


def picture(figure: "Figure", caption: str, copy: Path | None = None) -> Picture:
    """Draw a figure for a page, and write it as the file `copy` too."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    buffer = io.BytesIO()
    figure.set_dpi(DPI)
    FigureCanvasAgg(figure).print_png(buffer)  # savefig would draw it twice.
    if copy:
        copy.write_bytes(buffer.getvalue())
    return Picture(base64.b64encode(buffer.getvalue()).decode(), caption)


def write_page(
    path: Path,
    title: str,
    answer: str,
    sections: Sequence[Section],
    *,
    headline: Sequence[tuple[str, str, str]] = (),
    warnings: Sequence[str] = (),
    provenance: Mapping[str, Any],
    template: str = "page.html",
    **content: Any,
) -> None:
    """Write a page, without its empty sections. All text is escaped.

    Parameters
    ----------
    answer
        What the reader came for, in a sentence or two.
    headline
        The leading figures, each as (label, value, small print).
    template, content
        A template that extends page.html, and what else it is filled with.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainkit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).stream(
        title=title,
        answer=answer,
        headline=headline,
        warnings=warnings,
        sections=[section for section in sections if section.parts],
        provenance=json.dumps(plain(header("report") | dict(provenance)), indent=2),
        **content,
    )
    page.dump(str(path), encoding="utf-8")


def span(interval: tuple[float, float]) -> str:
    """Write an interval of shares in percent."""
    return f"{100 * interval[0]:.1f} to {interval[1]:.1%}"


def by_family(family: Array, found: Array) -> dict[str, Any]:
    """Count each family's sources and those `found`, with the share's binomial 95% interval."""
    names, code, total = np.unique(family, return_inverse=True, return_counts=True)
    hits = np.bincount(code, found).astype(int)
    shares = zip(hits / total, *binomial_interval(hits, total), strict=True)
    texts = [f"{share:.1%} ({span((low, high))})" for share, low, high in shares]
    return {"Family": names, "Sources": total, "Found": hits, "Share": texts}


def _cell(value: Any) -> str:
    if (value := plain(value)) is None:
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
    return str(value)
