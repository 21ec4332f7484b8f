"""The validation report, after Figures 14 to 16 of Rowlinson et al. (2019)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter

from simgen import style
from trainkit.learning.contamination import Contamination
from trainkit.learning.validation import COLOURS, Point, Spread, Validation, along, error_curves
from trainkit.report.page import Listing, Section, picture, write_page


def write_validation_report(path: Path, result: Validation) -> None:
    """Write the page."""
    splits, unseen = len(result.counts["test"]), result.scores["validation"]
    band = (
        f"Lines are means over {result.settings['curve_repeats']} splits; bands hold 95% of them."
    )
    scores = result.scores.values()
    columns: dict[str, Any] = {"part": list(result.scores), "rows": [round(s.rows) for s in scores]}
    columns |= {k: [_text(getattr(s, k)) for s in scores] for k in ("error", "precision", "recall")}
    repeats = picture(
        _repeats(result), "The error, (FP + FN) / rows, on each split (the paper's Figure 16)."
    )
    learning = picture(
        result.plot(),
        f"Where the curves have met, more rows won't help (the paper's Figure 15). {band}",
    )
    sections = [
        Section("Repeated splits", [Listing(columns, "Means, and 95% of the splits."), repeats]),
        Section("Learning curve", [learning]),
    ]
    if result.lambda_curve:
        penalties = [point.asked["penalty"] for point in result.lambda_curve]
        figure = error_curves(penalties, result.lambda_curve, "lambda")
        if result.settings["penalty"]:
            figure.axes[0].axvline(result.settings["penalty"], color=style.BLACK, ls=":")
        caption = f"The penalty in use is dotted (the paper's Figure 14). {band}"
        sections.append(Section("Lambda curve", [picture(figure, caption)]))
    if result.asked_and_attained:
        caption = "Each point is a mean over splits, for one request. The dotted line is equality."
        drawn = picture(_attained(result.asked_and_attained), caption)
        sections.append(Section("Asked and attained", [drawn]))
    sections.append(contamination_section({result.model: result.contamination}))
    write_page(
        path,
        f"Validation: {result.model}",
        f"Over {splits:,} random 60/30/10 splits that keep each source on one side, the model "
        f"misclassifies {unseen.error.mean:.3%} of the validation rows, and "
        f"{result.scores['training'].error.mean:.3%} of those that it was trained on.",
        sections,
        headline=[
            (f"Validation {name}", f"{spread.mean:.3g}", f"{spread.low:.3g} to {spread.high:.3g}")
            for name in ("error", "precision", "recall")
            if (spread := getattr(unseen, name)).mean is not None
        ],
        warnings=result.warnings,
        provenance={k: getattr(result, k) for k in ("dataset", "settings", "seed", "versions")},
    )


def _text(spread: Spread) -> str | None:
    if spread.mean is None:
        return None
    return f"{spread.mean:.3g} ({spread.low:.3g} to {spread.high:.3g})"


def _repeats(result: Validation) -> Figure:
    figure, (series, spread) = style.panels(1, 2, 3.4, width_ratios=(4, 1), sharey=True)
    errors = {part: result.errors(part) for part in COLOURS}
    # Whole numbers of errors in each bin, or the histogram would be a comb.
    for part, values in errors.items():
        step = 1 / result.scores[part].rows
        step *= max(1, round(np.ptp(values) / step / 25))
        bins = np.arange(values.min() - 0.5 / result.scores[part].rows, values.max() + step, step)
        series.plot(np.arange(len(values)) + 1, values, ".", ms=4, color=COLOURS[part], label=part)
        spread.hist(
            values, bins, density=True, orientation="horizontal", color=COLOURS[part], alpha=0.6
        )
    series.set(xlabel="split", ylabel="error", ylim=(0, None))
    series.legend(ncols=2, loc="lower right")
    spread.set_xticks([])
    return figure


def _attained(points: list[Point]) -> Figure:
    figure, axes = style.panels(1, 2, 3.8)
    for ax, name in zip(axes, ("precision", "recall"), strict=True):
        against = name if name in points[0].asked else "precision"
        asked = [point.asked[against] for point in points]
        for part, colour in COLOURS.items():
            ax.plot(asked, along(points, part, name)[0], "o", ms=4, color=colour, label=part)
        if against == name:
            ax.plot([min(asked), 1], [min(asked), 1], ":", color=style.BLACK)
        ax.set(xlabel=f"{against} asked", ylabel=f"{name} attained")
    axes[0].legend()
    return figure


def contamination_section(studies: Mapping[str, Contamination]) -> Section:
    """Draw the missed rate against the share of flipped labels, for models by their names."""
    figure, pair = style.panels(1, 2, 3.4)
    for axes, side in zip(pair, ("training", "test"), strict=True):
        for number, (name, study) in enumerate(studies.items()):
            missed = getattr(study, side)
            axes.plot(
                study.shares, missed, "o-", color=style.colour(number), label=style.literal(name)
            )
        axes.set(xlabel=f"Share of {side} labels flipped", ylim=(0, None))
        axes.xaxis.set_major_locator(MultipleLocator(0.05))
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    pair[0].set_ylabel(f"Missed at {study.false_positive_rate * 100:g}% false positives")
    pair[1].legend(frameon=False)
    caption = (
        f"One grouped split, of {study.training_rows:,} training and {study.test_rows:,} test "
        "rows (Wright et al., Figure 11). Wrong training labels harm the model. Wrong test labels "
        "harm only the measurement: true positives that are labelled negative use up the allowed "
        "false positives."
    )
    return Section("Label contamination", [picture(figure, caption)])
