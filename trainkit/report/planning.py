"""The figure and the page that compare surveys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from simgen.style import colour, literal, panels
from simgen.table import Table
from trainkit.report.page import Listing, Section, picture, write_page
from trainkit.settings import Planning


def plan_figure(rows: Table) -> Figure:
    """Draw each survey's completeness, and its yield if any is known, by component."""
    surveys, components = (list(dict.fromkeys(rows[n].tolist())) for n in ("survey", "component"))
    shown = [("completeness", "low", "high", "Share found")]
    if np.any(rows["expected"] > 0):
        shown += [("expected", "expected_low", "expected_high", "Expected number found")]
    height = 1.5 + 0.2 * len(components) * (len(surveys) + 1)
    figure, (axes,) = panels(1, len(shown), height, sharey=True, squeeze=False)
    for one, (*names, label) in zip(axes, shown, strict=True):
        for number, survey in enumerate(surveys):
            value, low, high = (rows[name][rows["survey"] == survey] for name in names)
            place = np.arange(len(components)) + (number + 1) / (len(surveys) + 1) - 0.5
            spread = np.maximum([value - low, high - value], 0)
            one.errorbar(
                value, place, xerr=spread, fmt="o", color=colour(number), label=literal(survey)
            )
        for border in np.arange(len(components) - 1) + 0.5:
            one.axhline(border, color="0.85", linewidth=0.8)
        one.set(xlabel=label, xscale="linear" if one is axes[0] else "log")
    axes[0].set(xlim=(-0.02, 1.02), ylim=(len(components) - 0.5, -0.5))
    axes[0].set_yticks(range(len(components)), list(map(literal, components)))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def write_report(folder: Path, rows: Table, settings: Planning, meta: Mapping[str, Any]) -> None:
    """Write `plan.png` and `report.html`."""
    caption = "Bars are 95% intervals, from the number of injections."
    drawn = picture(plan_figure(rows), caption, folder / "plan.png")
    merit = "expected" if np.isfinite(rows["expected"]).all() else "completeness"
    size = "about {:,.3g}" if merit == "expected" else "{:.0%}"
    leaders = []
    for component, own in pd.DataFrame(rows).groupby("component", sort=False):
        best = own.loc[own[merit].idxmax()]
        leader = f"{best['survey']} finds most, {size.format(best[merit])}"
        leaders.append(f"Of {component}, {leader if best[merit] else 'none is found'}.")
    rule = (
        f"A source is found if it has at least {settings.detections} blind detections, and is new "
        f"or has an eta of over {settings.min_sigma:g} sigma in a band. Every survey sees the same "
        "sources, and each yield is their number in its footprint times the share that it finds."
    )
    unknown = "A yield needs a sky_rate or sky_density in the mix, and a footprint in the survey."
    write_page(
        folder / "report.html",
        "Surveys compared",
        " ".join(leaders),
        [Section("Completeness and yield", [rule, drawn, Listing(rows)])],
        warnings=[unknown] * (merit != "expected"),
        provenance=meta,
    )
