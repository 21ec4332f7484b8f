"""What completeness implies: maps with their rates, and the share of sources that vary."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from simgen import style, table
from simgen.core.errors import InputError
from simgen.table import Array, Table
from trainkit.recovery.results import Completeness, Implied, Map
from trainkit.report.page import Listing, Picture, Section, picture

_AXES = {"quiescent": "quiescent flux (Jy)", "duration": "duration or period (d)"}


def map_table(maps: list[Map]) -> Table:
    """Give a row for each cell of each map."""
    parts = []
    for one in maps:
        peak, level = (a.ravel() for a in np.meshgrid(one.peak, one.levels, indexing="ij"))
        empty = np.full(len(peak), np.nan)
        rows = {key: np.full(len(peak), getattr(one, key)) for key in ("family", "stage", "axis")}
        rows |= {"peak": peak, "quiescent": empty, "duration": empty, one.axis: level}
        rows["injected"] = np.full(len(peak), one.injected)
        cells = {"fraction": one.fraction, "control_time": one.control_time}
        for name in ("density", "rate") if one.density else ():
            for key, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                cells[name + suffix] = getattr(getattr(one, name), key, None)
        rows |= {k: empty if v is None else np.array(v, float).ravel() for k, v in cells.items()}
        parts.append(table.take(rows, np.isfinite(rows["fraction"])))
    return table.concatenate(parts or [{}])


def fraction_figure(result: Completeness) -> Figure:
    """Draw the share of a search's sources that vary, and below it the completeness."""
    if not (rows := result.fractions_table()):
        raise InputError("there are no fractions; they need a `search`, as its own detector.")
    figure, (top, bottom) = style.panels(2, 1, 5, sharex=True, height_ratios=(3, 1))
    ends = np.array([rows["flux_from"], rows["flux_to"]])
    flux, value = np.sqrt(ends.prod(axis=0)), 100 * rows["fraction"]
    bars = np.abs(100 * np.array([rows["low"], rows["high"]]) - value)
    top.errorbar(flux, value, bars, np.abs(ends - flux), "o", color=style.BLUE, label="corrected")
    counted = 100 * rows["candidates"] / (rows["sources"] - rows["suspects"]).clip(1)
    top.plot(flux, counted, "x", color="#56606b", label="as counted")
    # The brightest bins hold a few sources, and their intervals would flatten the rest.
    highest = np.fmax.reduce([*value, 100 * getattr(result.overall_fraction, "high", 0)])
    top.set_ylim(-0.03 * highest, min(102, 1.6 * highest or 100))
    top.set_ylabel(f"sources with rms > {100 * result.recipe['selecting']['min_rms']:g}% (%)")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    bottom.errorbar(flux, rows["completeness"], None, np.abs(ends - flux), ".", color="#56606b")
    bottom.set(xscale="log", xlabel="median flux (Jy)", ylabel="completeness", ylim=(-0.05, 1.05))
    return figure


def fraction_sections(folder: Path, result: Completeness) -> list[Section]:
    """Show any fractions, and write their figure as `fractions.png`."""
    if not result.fractions:
        return []
    caption = "With 95% intervals. A bin that is too incomplete has no corrected fraction."
    drawn = picture(fraction_figure(result), caption, folder / "fractions.png")
    return [Section("Sources that vary", [drawn, Listing([*map(vars, result.fractions)])])]


def map_sections(result: Completeness) -> list[Section]:
    """Draw the maps of the last stage that every source can reach, and their limits."""
    caption = "Each counts by its area, in deg². Spans are in days, and the median rms in Jy."
    fields = [*map(vars, result.fields)]
    sections = [Section("Fields", [Listing(fields, caption)])] if fields else []
    if not result.maps:
        return sections
    stage = "selected" if "selected" in result.stages else "detected"
    settings = result.recipe["maps"]
    fractions: list[str | Picture] = [
        "These are transients with no host, anywhere on the sky that was searched. "
        * (result.definitions.origin == "search")
        + f"Events come at random times within the survey. These are the shares {stage}; "
        "maps.csv has every stage."
    ]
    limits: list[str | Picture] = []
    for axis, label in _AXES.items():
        maps = [one for one in result.maps if (one.stage, one.axis) == (stage, axis)]
        if maps:
            figure = _figure(
                maps, [one.fraction for one in maps], Normalize(0, 1), f"share {stage}"
            )
            fractions.append(picture(figure, f"Completeness over peak flux and {label}."))
        kind, unit = ("rate", "deg⁻² d⁻¹") if axis == "duration" else ("density", "deg⁻²")
        implied: dict[int, Implied] = {n: i for n, m in enumerate(maps) if (i := getattr(m, kind))}
        values = np.array(
            [i.value if settings["found"] else i.high for i in implied.values()], float
        )
        if np.isfinite(values).any():
            what = kind if settings["found"] else f"95% upper limit on the {kind}"
            norm = LogNorm(np.nanmin(values), np.nanmax(values) * 1.01)
            figure = _figure([maps[n] for n in implied], values, norm, f"{what} ({unit})")
            area = sum(one.area or 0 for one in result.fields) or settings["area"]
            where = f" in {area:g} deg²" if area else ""
            caption = f"The {what}, from {settings['found']} found{where}."
            limits.append(picture(figure, f"{caption} Blank cells are unconstrained."))
    return [*sections, Section("Maps", fractions), Section("Densities and rates", limits)]


def _figure(maps: list[Map], values: Any, norm: Normalize, label: str) -> Figure:
    figure, axes = style.panel_grid(len(maps), 4 if len(maps) > 6 else 3, 2.3, sharey=True)
    for ax, one, cells in zip(axes, maps, values, strict=True):
        colours = "viridis_r" if isinstance(norm, LogNorm) else "viridis"
        image = ax.imshow(np.array(cells, float), colours, norm, origin="lower", aspect="auto")
        ax.set_xticks(*_ticks(one.levels))
        ax.set_yticks(*_ticks(one.peak))
        ax.set_title(style.literal(one.family), fontsize=11)
    figure.supxlabel(_AXES[maps[0].axis], fontsize=11)
    figure.supylabel("peak flux (Jy)", fontsize=11)
    figure.colorbar(image, ax=axes, label=label)
    return figure


def _ticks(levels: list[float]) -> tuple[Array, list[str]]:
    at = np.unique(np.linspace(0, len(levels) - 1, 4).round().astype(int))
    return at, [f"{float(f'{levels[n]:.2g}'):g}" for n in at]
