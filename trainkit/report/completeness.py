"""The completeness report: the verdict, the curves over their baseline, and the 50% and 90% SNR."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from simgen import style
from simgen.io.tables.writing import write_table
from simgen.runtime.output import write_json
from trainkit.recovery.results import HOSTLESS, POOLED, STABLE, STRANGERS, Completeness, Curve
from trainkit.report.maps import fraction_sections, map_sections, map_table
from trainkit.report.page import Listing, Section, picture, write_page

_STAGES = {
    "detected": "Detected and catalogued",
    "new": "Flagged as a new source",
    "selected": "Selected as a candidate",
}
_AXES = {
    "flux": "median flux (Jy)",
    "amplitude": "(peak - quiescent) / quiescent",
    "excess_rms": "true rms / median flux",
    "timescale": "duration or period (d)",
}
_SHADES = (*style.PALETTE, "#6a3d9a", "#8c564b", "#e41a1c", "#17becf")
_FEW_BINS, _FEWEST = 15, 20


def write_results(folder: Path, result: Completeness, baseline: Completeness | None) -> None:
    """Write the JSON, the tables, `report.html`, and its main figure as `completeness.png`."""
    write_json(folder / "completeness.json", result)
    tables = {"completeness": result.table(), "maps": map_table(result.maps)}
    tables |= {"variables": result.variables_table(), "fractions": result.fractions_table()}
    for name in filter(tables.get, tables):
        write_table(tables[name], folder / f"{name}.csv")
    snr = result.summary()["snr"]
    caption = (
        f"The recovered share of all injected sources, with 95% binomial intervals. SNR is {snr}. "
        "A source that is seen in the first epoch can't be new."
    )
    if searched := result.variables and not baseline:
        caption = (
            "The share of variables, put into the search's steady sources, that become candidates, "
            "with 95% binomial intervals. Each panel is over the whole population in the rest."
        )
    if baseline:
        caption += " Dashed curves are the baseline's, and the ranges that fail are shaded."
    drawn = picture(completeness_figure(result, baseline), caption, folder / "completeness.png")
    sections = [
        *_comparison(result),
        *fraction_sections(folder, result),
        Section("Variables", [drawn])
        if searched
        else Section("Completeness against SNR", [drawn, _crossings(result.curves)]),
        *_measurements(result),
        *map_sections(result),
    ]
    lead = result.curves[0]
    headline = [
        (f"50% {c.stage}", f"SNR {c.snr50.value:.3g}", f"{c.family}; 90% at {_text(c.snr90)}")
        for c in result.curves
        if c.family == lead.family and c.snr50.value
    ]
    for c in result.false_positives:
        share = f"{100 * (c.overall.value or 0):.3g}%"
        headline.append((f"Stable, yet {c.stage}", share, f"of {sum(c.injected):,} injected"))
    if result.definitions.origin == "search":
        overall = result.curve(lead.family, "selected").overall.value or 0
        headline = [("Variables recovered", f"{overall:.0%}", "of the population injected")]
        if one := result.overall_fraction:
            headline.append(("Sources that vary", f"{one.fraction:.1%}", "in the complete bins"))
        if area := result.summary()["total_area_deg2"]:
            headline.append(("Sky searched", f"{area:.3g} deg²", "for transients with no host"))
    uncounted = {why: count for why, count in result.skipped.items() if why != STRANGERS}
    stored = ("definitions", "inputs", "recipe", "seed", "versions")
    write_page(
        folder / "report.html",
        "Completeness",
        f"{_verdict(result)}{result.injected:,} sources were injected. SNR is {snr}.",
        sections,
        headline=headline,
        warnings=[f"Not counted: {n:,} rows ({why})." for why, n in uncounted.items()]
        + result.notes,
        provenance={name: getattr(result, name) for name in stored},
    )


def completeness_figure(result: Completeness, baseline: Completeness | None = None) -> Figure:
    """Draw a panel for each stage, over any baseline's curves; or for each axis of `variables`."""
    panels: dict[tuple[str, str], list[Any]] = {}
    if result.variables and not baseline:
        for profile in result.variables:
            panels.setdefault(("Selected as a candidate", _AXES[profile.axis]), []).append(profile)
    else:
        for curve in result.curves:
            if not curve.family.endswith(HOSTLESS):
                panels.setdefault((_STAGES[curve.stage], "SNR"), []).append(curve)
        panels |= {(f"Stable, yet {c.stage}", "SNR"): [c] for c in result.false_positives}
    families = [*dict.fromkeys(one.family for each in panels.values() for one in each)]
    named = [family for family in families if family not in (POOLED, STABLE)]
    colours = {POOLED: "#56606b", STABLE: "#8a929c"}
    colours |= zip(named, _SHADES, strict=False) if len(named) <= len(_SHADES) else ()
    old = baseline.curves + baseline.false_positives if baseline else []
    failed = result.comparison.regressions if baseline and result.comparison else []
    figure, axes = style.panel_grid(len(panels), 2, 3.0)
    # A fixed layout, since measuring the labels would take longer than the injections.
    figure.set_layout_engine(None)
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(0.07, 0.5 * inch, 0.98, 1 - inch, hspace=0.4)
    for ax, ((title, label), each) in zip(axes, panels.items(), strict=True):
        for one in (one for one in each if one.family in colours):
            _draw(ax, one, colours[one.family], old, failed)
            if one is each[0]:  # The intervals of them all would hide the curves.
                ax.fill_between(ax.lines[0].get_xdata(), one.low, one.high, color="#e3e8ee", lw=0)
        ax.set(xscale="log", xlabel=label, ylabel="share of those injected", ylim=(-0.001, None))
        ax.set_title(title, fontsize=11, y=1)
        if ax.dataLim.x1 < 200 * ax.dataLim.x0:
            style.log_ticks(ax.xaxis, subs=(1, 2, 5))
        ax.grid(color="#e3e8ee")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="upper center", ncols=6, frameon=False)
    return figure


def _places(one: Any) -> Any:
    """Give the middles of a curve's or a profile's bins; NaN for those with too few injections."""
    at = one.snr if isinstance(one, Curve) else np.sqrt(np.multiply(one.start, one.stop))
    return np.where(np.array(one.injected) >= min(_FEWEST, np.median(one.injected)), at, np.nan)


def _draw(ax: Any, one: Any, colour: str, old: list[Curve], failed: list[Any]) -> None:
    """Draw a curve or a profile with its baseline, and the ranges that fail."""
    at = _places(one)
    width, marks = 2.5 if one.family == POOLED else 1, ".-" if len(at) < _FEW_BINS else "-"
    ax.plot(at, one.fraction, marks, color=colour, lw=width, label=style.literal(one.family))
    for then in (c for c in old if (c.family, c.stage) == (one.family, one.stage)):
        ax.plot(_places(then), then.fraction, "--", color=colour, lw=0.8)
    for change in failed:
        if change.of_curve and (change.family, change.stage) == (one.family, one.stage):
            ax.axvspan(*change.snr_range, color="#fbdfd0", zorder=0)


def _verdict(result: Completeness) -> str:
    if result.comparison is None:
        return ""
    if result.passed:
        return "Passed: nothing is significantly worse than in the baseline. "
    if needed := result.comparison.injections_needed:
        return f"Too small to tell: this run and its baseline each need {needed:,} injections. "
    worst = max(result.comparison.regressions, key=lambda change: change.sigma)
    return f"Failed. The clearest regression: {worst}. "


def _comparison(result: Completeness) -> list[Section]:
    if (compared := result.comparison) is None:
        return []
    parts: list[str | Listing] = [
        f"Against {compared.baseline}, {compared.tests:,} tests of the curves were made, so a "
        f"change must pass its tolerance by {compared.critical_sigma:.1f} sigma. Runs of this "
        f"size find a loss of about {compared.detectable_loss:.2g} in one family over a factor of "
        "two in SNR."
    ]
    listed = {"Regressions": compared.regressions, "Improvements": compared.improvements}
    parts += [Listing({name: [*map(str, changes)]}) for name, changes in listed.items() if changes]
    if compared.not_compared:
        parts.append(f"Not compared: {'; '.join(compared.not_compared)}.")
    return [Section("Against the baseline", parts)]


def _measurements(result: Completeness) -> list[Section]:
    if result.spurious is None:
        return []
    parts: list[str | Listing] = [
        f"Detections that match nothing in the truth: {result.spurious.found:,}. "
        f"Images or fields searched: {result.spurious.searched:,}."
    ]
    if result.accuracy:
        rows = [{"quantity": one.quantity, "value": one.value} for one in result.accuracy]
        caption = (
            "Where nearly every source is found. Bias and scatter are fractions of the true flux, "
            "error size is the true scatter over the quoted, and offsets are in arcseconds."
        )
        parts.append(Listing(rows, caption))
    return [Section("Spurious detections and accuracy", parts)]


def _crossings(curves: list[Curve]) -> Listing:
    columns = {
        "family": [curve.family for curve in curves],
        "stage": [curve.stage for curve in curves],
        "injected": [f"{sum(curve.injected):,}" for curve in curves],
        "recovered": [f"{sum(curve.recovered):,}" for curve in curves],
        "SNR at 50%": [_text(curve.snr50) for curve in curves],
        "SNR at 90%": [_text(curve.snr90) for curve in curves],
    }
    return Listing(columns, "With 95% bounds. A dash is a level that the bins don't bracket.")


def _text(estimate: Any) -> str:
    value, low, high = (f"{v:.3g}" if v else "\N{EN DASH}" for v in vars(estimate).values())
    return f"{value} ({low}, {high})" if estimate.value else value
