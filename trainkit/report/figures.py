"""The paper's figures: planes of features, how a classifier was chosen, and what it confuses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from simgen.style import BLACK, BLUE, GREY, ORANGE, RED, colour, literal, panels, thinned
from simgen.table import Array, Table
from trainkit.models.margin import MARGINS, NewSourceMargin
from trainkit.models.thresholds import SIGMAS, SigmaThresholds

_LABELS = {
    "eta": r"$\eta$",
    "v": "$V$",
    "max_flux": "Maximum flux density (Jy)",
    "flux_ratio": "Maximum over mean flux density",
}
_MOST_SERIES = 12


@dataclass(frozen=True)
class Series:
    """Rows, given as a mask, that are drawn alike."""

    label: str
    rows: Array
    colour: str
    emphasis: bool = False


def series_by(values: Array, among: Array, unnamed: str = "sources") -> list[Series]:
    """Split rows by a column of text, such as band or family."""
    names = np.unique(values[among]).tolist()
    if len(names) > _MOST_SERIES:
        return [Series(unnamed, among, BLUE)]
    return [
        Series(literal(name or unnamed), among & (values == name), colour(index))
        for index, name in enumerate(names)
    ]


def series_by_outcome(positive: Array, selected: Array) -> list[Series]:
    """Split rows into true and false, positive and negative."""
    return [
        Series("stable, not selected", ~positive & ~selected, GREY),
        Series("variable, found", positive & selected, BLUE),
        Series("variable, missed", positive & ~selected, ORANGE),
        Series("stable, selected", ~positive & selected, RED, emphasis=True),
    ]


def eta_v_plane(
    rows: Table, series: Sequence[Series], fit: Array | None = None, cuts: Array | None = None
) -> Figure:
    """Draw V against eta; beside it, histograms of the rows in `fit` with their Gaussians."""
    if fit is None:
        figure, plane = panels(height=5)
    else:
        ratios = {"width_ratios": [5, 1], "height_ratios": [1, 4]}
        figure, ((top, corner), (plane, side)) = panels(
            2, 2, 5.6, sharex="col", sharey="row", **ratios
        )
        corner.remove()
        _histogram(top, rows["eta"][fit], "vertical")
        _histogram(side, rows["v"][fit], "horizontal")
    _scatter(plane, rows, "eta", "v", series, cuts)
    plane.set(xlabel=_LABELS["eta"], ylabel=_LABELS["v"])
    _legend(figure, series)
    return figure


def feature_planes(rows: Table, series: Sequence[Series], cuts: Array | None = None) -> Figure:
    """Draw eta and V against the maximum flux and the flux ratio."""
    figure, grid = panels(2, 2, 5.8, sharex="col", sharey="row")
    for line, y in zip(grid, ("eta", "v"), strict=True):
        for axes, x in zip(line, ("max_flux", "flux_ratio"), strict=True):
            _scatter(axes, rows, x, y, series, cuts)
            axes.set(xlabel=_LABELS[x], ylabel=_LABELS[y])
            axes.label_outer()
    ratio = grid[1, 1].xaxis
    if (highest := ratio.get_view_interval()[1]) < 40:
        ratio.set_ticks([1, 1.1, 1.2, 1.4, 1.7, 2] if highest < 2.5 else [1, 1.5, 2, 3, 5, 10, 20])
        ratio.set_view_interval(ratio.get_view_interval()[0], highest, ignore=True)
    _legend(figure, series)
    return figure


def _scatter(
    axes: Any, rows: Table, x: str, y: str, series: Sequence[Series], cuts: Array | None
) -> None:
    for item in series:
        shown = np.flatnonzero(item.rows & (rows[x] > 0) & (rows[y] > 0))
        shown = shown[thinned(len(shown), 30_000 if item.colour == GREY else 6_000)]
        size = 5 if item.emphasis else 3.5 if len(shown) < 600 else 1.5
        axes.plot(rows[x][shown], rows[y][shown], "o", ms=size, mew=0, color=item.colour, alpha=0.8)
    axes.set(xscale="log", yscale="log")
    for name, limit in ((x, axes.set_xlim), (y, axes.set_ylim)):
        # A few two-point curves lie many decades below the rest.
        if name in ("eta", "v") and np.any(rows[name] > 0):
            limit(np.quantile(rows[name][rows[name] > 0], 0.002) / 3, None, auto=True)
    for axis in (axes.xaxis, axes.yaxis):
        # Ticks, and the typesetting of their powers, would take most of the drawing time.
        axis.set_major_formatter("{x:g}")
        axis.set_major_locator(LogLocator(numticks=6))
        axis.set_minor_locator(NullLocator())
    for name, draw in ((x, axes.axvline), (y, axes.axhline)):
        if cuts is not None and name in ("eta", "v"):
            draw(cuts[int(name == "v")], color="k", linestyle="--", linewidth=0.9)


def _histogram(axes: Any, values: Array, orientation: str) -> None:
    logs = np.log10(values[values > 0])
    density, edges = np.histogram(logs, 60, density=True)
    axes.stairs(density, 10**edges, orientation=orientation, fill=True, color=GREY)
    width = logs.std() or 1.0
    fitted = np.exp(-0.5 * ((edges - logs.mean()) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    vertical = orientation == "vertical"
    axes.plot(*((10**edges, fitted) if vertical else (fitted, 10**edges)), "k", linewidth=1)
    (axes.yaxis if vertical else axes.xaxis).set_ticks([])


def _legend(figure: Figure, series: Sequence[Series]) -> None:
    series = [item for item in series if item.rows.any()]
    handles = [Line2D([], [], marker="o", linestyle="", color=item.colour) for item in series]
    labels = [f"{item.label} ({np.count_nonzero(item.rows):,})" for item in series]
    figure.legend(
        handles,
        labels,
        loc="outside upper center",
        ncols=5,
        frameon=False,
        fontsize=9,
        handletextpad=0.1,
        columnspacing=1,
    )


def threshold_maps(thresholds: SigmaThresholds) -> Figure:
    """Draw precision and recall for every pair of thresholds (Figure 7)."""
    figure, pair = panels(1, 2, 4.0, sharey=True)
    maps = {"Precision": thresholds.precision_map_, "Recall": thresholds.recall_map_}
    for axes, (title, values) in zip(pair, maps.items(), strict=True):
        extent = (0, SIGMAS[-1], 0, SIGMAS[-1])
        image = axes.imshow(
            values.T, origin="lower", extent=extent, vmin=0, vmax=1, cmap="Blues", aspect="auto"
        )
        axes.axvline(thresholds.sigma_[0], color=RED, linestyle="--")
        axes.axhline(thresholds.sigma_[1], color=RED, linestyle="--")
        axes.set(title=title, xlabel=r"Threshold on $\eta$ ($\sigma$)")
    pair[0].set_ylabel(r"Threshold on $V$ ($\sigma$)")
    figure.colorbar(image, ax=pair)
    return figure


def significance_histograms(rows: Table) -> Figure:
    """Draw each new source's significance in the best earlier image (Figure 12)."""
    figure, pair = panels(1, 2, 3.4, sharex=True, sharey=True)
    both = np.r_[rows["sigma_best"], rows["sigma_worst"]]
    edges = np.geomspace(both[both > 0].min() / 1.1, both[both > 0].max() * 1.1, 50)
    for axes, region in zip(pair, ("best", "worst"), strict=True):
        stable, transient = (rows[f"sigma_{region}"][rows["label"] == label] for label in (0, 1))
        axes.hist(stable, edges, histtype="stepfilled", color=GREY, label="stable")
        axes.hist(transient, edges, histtype="step", color=RED, linewidth=1.5, label="transient")
        axes.axvline(np.median(rows["threshold"]), color="k", linestyle="--", label="threshold")
        axes.set(xscale="log", yscale="log", xlabel=rf"Significance in the {region} rms ($\sigma$)")
    pair[0].set_ylabel("New sources")
    pair[1].legend(frameon=False)
    return figure


def margin_curves(rows: Table, chosen: NewSourceMargin) -> Figure:
    """Draw precision, recall and F-score against the margin, for both regions (Figure 13)."""
    figure, axes = panels(height=3.6)
    for region, style in (("worst", "-"), ("best", "--")):
        margin = NewSourceMargin(region, chosen.prevalence)
        usable = margin.can_judge(rows)
        if len(np.unique(rows["label"][usable])) < 2:
            continue
        margin.fit(margin.matrix(rows)[usable], rows["label"][usable])
        curves = (margin.precision_curve_, margin.recall_curve_, margin.f_curve_)
        for name, curve, shade in zip(
            ("precision", "recall", "F-score"), curves, (RED, BLUE, BLACK), strict=True
        ):
            axes.plot(MARGINS, curve, style, color=shade, label=f"{name}, {region} rms")
    axes.axvline(chosen.margin_, color=GREY, linewidth=3, zorder=0, label="chosen margin")
    axes.set(xlabel=r"Margin ($\sigma$)", ylim=(0, 1.03), xlim=(-0.5, MARGINS[-1]))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def confusion_matrix(confusion: Mapping[str, Mapping[str, int]]) -> Figure:
    """Draw the share of each true family that was given each name."""
    counts, names = pd.DataFrame(confusion), [*map(literal, confusion)]
    share = (counts / counts.sum()).T
    figure, axes = panels(height=3 + 0.2 * len(names))
    image = axes.imshow(share, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    for (line, column), value in np.ndenumerate(share):
        if np.isfinite(value):
            shade = "w" if value > 0.6 else "k"
            axes.text(column, line, f"{value:.0%}", ha="center", va="center", color=shade, size=8)
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted family", ylabel="True family")
    figure.colorbar(image, label="Share of the true family")
    return figure
