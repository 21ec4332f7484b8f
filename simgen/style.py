"""Colours and small helpers that keep the figures alike."""

from typing import TYPE_CHECKING, Any

import numpy as np

from simgen.table import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, BLACK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#000000"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#b8a800", BLACK)
GREY = "#b4bac2"

WIDTH = 9.4


def panels(
    rows: int = 1, columns: int = 1, height: float = 4.0, **options: Any
) -> tuple["Figure", Any]:
    """Start a figure of the page's width, without pyplot's global state."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def panel_grid(
    count: int, columns: int, height: float, **options: Any
) -> tuple["Figure", list[Any]]:
    """Start a figure with `count` panels, in rows of up to `columns`, each `height` inches high."""
    columns = max(min(columns, count), 1)
    rows = max(-(-count // columns), 1)
    figure, grid = panels(rows, columns, 0.7 + height * rows, squeeze=False, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])


def log_ticks(axis: Any, subs: tuple[int, ...]) -> None:
    """Label a log axis in plain numbers, at these multiples of each power of ten."""
    from matplotlib.ticker import LogLocator

    axis.set(major_locator=LogLocator(subs=subs), major_formatter="{x:g}")
    axis.minorticks_off()


def colour(index: int) -> str:
    """Give the colour of the series numbered `index`."""
    return PALETTE[index % len(PALETTE)]


def literal(text: object) -> str:
    """Keep a user's text from being read as mathematics, or hidden from a legend."""
    return str(text).replace("$", r"\$").replace("_", " ")


def thinned(count: int, most: int = 30_000) -> Array:
    """Choose at most `most` of `count` rows to draw, the same ones every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
