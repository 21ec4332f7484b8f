"""Figures of how a classifier was chosen, and of the families that it confuses."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from simgen.style import BLACK, BLUE, GREY, RED, literal, panels
from simgen.table import Table
from trainkit.models.margin import MARGINS, NewSourceMargin
from trainkit.models.thresholds import SIGMAS, SigmaThresholds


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
    figure, axes = panels(height=4.3)
    image = axes.imshow(share, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    for (line, column), value in np.ndenumerate(share):
        if np.isfinite(value):
            shade = "w" if value > 0.6 else "k"
            axes.text(column, line, f"{value:.0%}", ha="center", va="center", color=shade, size=8)
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted family", ylabel="True family")
    figure.colorbar(image, label="Share of the true family")
    return figure
