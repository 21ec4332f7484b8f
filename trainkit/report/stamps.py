"""The report of real/bogus models that were judged on the same held-out stamps.

Its figures take those rows, which pass with a score above zero.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.stats import beta

from simgen import table
from simgen.core.errors import InputError
from simgen.core.seeds import stream
from simgen.io import hdf5
from simgen.runtime.parallel import Workers
from simgen.stamps.cutouts import gallery
from simgen.style import BLACK, BLUE, GREY, RED, colour, literal, log_ticks, panel_grid, panels
from simgen.table import Array, Table
from trainkit.evaluation.cuts import SkyRates, trade_off_curves
from trainkit.evaluation.splits import Splitter, stamp_groups
from trainkit.hybrid.dataset import FORMAT
from trainkit.learning.contamination import Contamination, label_contamination
from trainkit.learning.results import Trained
from trainkit.learning.training import classifier_for
from trainkit.models.kinds import ENSEMBLES
from trainkit.report.page import Listing, Section, picture, span, write_page
from trainkit.report.validation import contamination_section
from trainkit.stamps.features import PIXELS, SIDE

Models = Mapping[str, Trained]

_GALLERY = 12
_FIRST_DETECTIONS = 15
_STUDY_TREES, _STUDY_ROWS = 100, 12_000

_FEWEST_IN_BIN = 5


def write_stamp_report(path: Path, models: Models, workers: Workers | None = None) -> None:
    """Write the page. It leads with the first model, and studies that and any forest closely."""
    name, first = next(iter(models.items()))
    studied = {key: trained for key, trained in models.items() if key in (name, "forest")}
    held_rows = {key: trained.main.rows for key, trained in studied.items()}
    held, settings = first.main.held_out, first.model.settings
    made = " and ".join(sorted(set(first.main.rows["origin"].tolist())))
    made = "" if made == "real" else f"{made} "
    sky = SkyRates(**first.model.meta["on_sky"])
    answer = (
        f"On {made}stamps held out of training, the {name} model keeps {held.tp:,} of "
        f"{held.tp + held.fn:,} real detections, and passes {held.fp:,} of {held.fp + held.tn:,} "
        f"bogus ones, at a cut that was chosen without them. {sky}"
    )
    headline = [
        (
            f"Missed at {_rate(entry)} false positives",
            f"{entry['missed']:.1%}",
            f"{made}stamps; 95% interval {span(entry['interval'])}",
        )
        for entry in first.missed
    ]
    sections = [
        _results(models),
        _importances(studied),
        *_brightness(held_rows),
        _families(models),
        _errors(first),
        *_objects(held_rows, first.dataset.rows),
        _contamination(studied, workers),
    ]
    write_page(
        path,
        "Real/bogus report",
        answer,
        sections,
        headline=[*headline, ("Area under the ROC curve", f"{held.auc:.4f}", "held out")],
        warnings=first.warnings,
        provenance={"training": settings, "seed": first.model.seed, "dataset": first.dataset.meta},
    )


def _rate(entry: Mapping[str, Any]) -> str:
    return f"{100 * entry['false_positive_rate']:g}%"


def _results(models: Models) -> Section:
    lines = [
        {"Model": name, "AUC": f"{trained.main.held_out.auc:.4f}"}
        | {
            f"Missed at {_rate(entry)}": f"{entry['missed']:.1%} ({span(entry['interval'])})"
            for entry in trained.missed
        }
        | {
            "Missed at its cut": f"{1 - trained.main.held_out.recall:.1%}",
            "False positives at its cut": f"{trained.main.held_out.false_positive_rate:.2%}",
        }
        for name, trained in models.items()
    ]
    settings = next(iter(models.values())).model.settings
    split = f"{settings.folds} folds"
    if settings.test_share:
        split = f"a test set of {settings.test_share:.0%}"
    caption = (
        f"Held out in {split}, grouped by {settings.group_by}. The missed rates at stated false "
        "positives are read off the held-out curve, as in the paper, with 95% intervals. Each "
        "model's own cut comes from folds within its training rows."
    )
    held = {name: trained.main.rows for name, trained in models.items()}
    curves = trade_off_curves(held, settings.false_positive_rate)
    return Section(
        "Results",
        [
            Listing(lines, caption),
            picture(curves, "The trade-off as the cut moves. Dots mark each model's own cut."),
            picture(_score_histograms(held), "Held-out scores, less the cut."),
        ],
    )


def _importances(models: Models) -> Section:
    parts = []
    for name, trained in models.items():
        fitted: Any = trained.main.classifier
        forest = fitted.estimator_.members[0] if hasattr(fitted, "members") else fitted.estimator_
        if name == "morphology":
            bars = _importance_bars(fitted.features, forest.trees_.feature_importances_)
            parts.append(picture(bars, "What the morphology model's randomised trees split on."))
        elif hasattr(forest, "estimators_") and tuple(fitted.features) == PIXELS:
            pixels = _importance_map(forest.feature_importances_.reshape(SIDE, SIDE))
            caption = "The forest's pixels; if all were equal, each would have 0.0025 (Figure 10)."
            parts.append(picture(pixels, caption))
    return Section("Importance", parts)


def _brightness(models: Mapping[str, Table]) -> Iterator[Section]:
    rows = next(iter(models.values()))
    real = {name: rows[name][rows["label"] == 1] for name in ("mag", "snr")}
    if known := [name for name, v in real.items() if np.any((v > 0) & np.isfinite(v))]:
        figure = _missed_by_brightness(models, known)
        caption = "Real stamps missed at each model's cut, with 68% intervals (Figure 12)."
        yield Section("Brightness", [picture(figure, caption)])


def _families(models: Models) -> Section:
    families = next(iter(models.values())).families
    lines = [
        {"Family": family, "Stamps": counts["stamps"], "Labelled real": counts["real"]}
        | {n: f"{t.families[family]['passed'] / counts['stamps']:.1%}" for n, t in models.items()}
        for family, counts in sorted(families.items(), key=lambda item: -item[1]["real"])
    ]
    return Section("Families", [Listing(lines, "The share of each that passes a model's cut.")])


def _errors(trained: Trained) -> Section:
    """Show the worst mistakes, if the set's file holds its pixels."""
    if trained.dataset.path is None:
        return Section("Errors")
    rows, parts = trained.main.rows, []
    score, order = rows["held_out_score"], np.argsort(rows["held_out_score"])
    wrong = order[((score > 0) != (rows["label"] == 1))[order]]
    worst = {
        "Real stamps with the lowest scores": wrong[score[wrong] <= 0][:_GALLERY],
        "Bogus stamps with the highest scores": wrong[score[wrong] > 0][::-1][:_GALLERY],
    }
    with hdf5.open_file(trained.dataset.path, FORMAT) as file:
        for caption, chosen in worst.items():
            if len(chosen) and "images" in file:
                stored, numbers = file["images"].items(), rows["row"][chosen]
                images = {name: np.array([own[n] for n in numbers]) for name, own in stored}
                titles = [
                    f"{rows['source_id'][n][-30:]}\n{rows['family'][n][:22]}, {score[n]:+.2f}"
                    for n in chosen
                ]
                note = f"{caption}: {', '.join(images)}. Masked pixels are orange."
                parts.append(picture(gallery(images, titles), note))
    return Section("Errors", parts)


def _objects(models: Mapping[str, Table], whole: Table) -> Iterator[Section]:
    """Follow the best-observed real object, and look at the first detections of all."""
    rows = next(iter(models.values()))
    timed = np.flatnonzero((rows["label"] == 1) & np.isfinite(rows["mjd"]))
    if len(timed) == 0:
        return
    objects, counts = np.unique(rows["group"][timed], return_counts=True)
    if counts.max() > 1:
        own = timed[rows["group"][timed] == objects[counts.argmax()]]
        figure = _score_over_time({n: table.take(r, own) for n, r in models.items()})
        caption = f"The held-out detections of {rows['object_id'][own[0]]} (Figure 16)."
        yield Section("One object over time", [picture(figure, caption)])
    firsts = timed[np.isin(rows["row"][timed], _first_detections(whole))]
    if len(firsts) == 0:
        return
    kept = {name: np.sum(r["held_out_score"][firsts] > 0) for name, r in models.items()}
    shares = (f"{name} keeps {n:,} ({n / len(firsts):.1%})" for name, n in kept.items())
    lowest = firsts[np.argsort(rows["held_out_score"][firsts])[:_FIRST_DETECTIONS]]
    shown = {name: rows[name][lowest] for name in ("object_id", "family", "mag", "snr")}
    shown |= {"mjd": np.strings.mod("%.3f", rows["mjd"][lowest])}
    shown |= {name: r["held_out_score"][lowest] for name, r in models.items()}
    text = f"Of {len(firsts):,} held-out first detections of real objects, {' and '.join(shares)}."
    yield Section("First detections", [text, Listing(shown, "Those with the lowest scores.")])


def _first_detections(rows: Table) -> Array:
    real = np.flatnonzero(rows["label"] == 1)
    in_time = real[np.argsort(rows["mjd"][real])]
    return in_time[np.unique(rows["group"][in_time], return_index=True)[1]]


def _contamination(models: Models, workers: Workers | None) -> Section:
    try:
        studies = {name: _study_labels(trained, workers) for name, trained in models.items()}
    except InputError:
        return Section("Label contamination", ["The set has too few groups for this study."])
    return contamination_section(studies)


def _study_labels(fit: Trained, workers: Workers | None) -> Contamination:
    """Study wrong labels, with a smaller forest and fewer rows where the set is large.

    An ensemble is studied through its forest, and a search is not repeated.
    """
    settings, seed, rows = fit.model.settings, fit.model.seed, fit.dataset.rows
    name = "forest" if settings.model in ENSEMBLES else settings.model
    quick = replace(settings, model=name, trees=min(settings.trees, _STUDY_TREES))
    groups = stamp_groups(rows, settings.group_by)
    share, rng = _STUDY_ROWS / len(groups), stream(seed, "test set")
    if share < 1:
        some = Splitter(groups, rows["label"] == 1).parts([share], rng) == 0
        rows, groups = table.take(rows, some), groups[some]
    classifier, rate = classifier_for(fit.dataset, quick, seed)[0], quick.false_positive_rate or 0
    return label_contamination(
        classifier, rows, seed, workers, groups=groups, false_positive_rate=rate
    )


def _score_histograms(models: Mapping[str, Table]) -> Figure:
    """Draw the scores of real and of bogus stamps, for each model."""
    figure, grid = panel_grid(len(models), 4, 2.2, sharey=True)
    for axes, (name, rows) in zip(grid, models.items(), strict=True):
        score = rows["held_out_score"]
        edges = np.histogram_bin_edges(score, 40)
        bogus, real = (np.histogram(score[rows["label"] == label], edges)[0] for label in (0, 1))
        axes.stairs(bogus, edges, fill=True, color=GREY, label="bogus")
        axes.stairs(real, edges, color=BLUE, linewidth=1.5, label="real")
        axes.axvline(0, color=RED, linestyle="--", label="cut")
        axes.set(title=name, xlabel="Score", yscale="log")
    figure.supylabel("Stamps", size="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _importance_map(importance: Array) -> Figure:
    """Draw a forest's importances of the pixels, which have axes (y, x) and sum to 1."""
    figure, axes = panels(height=3.8)
    floor = np.maximum(importance, importance.max() / 1000)
    image = axes.imshow(floor, origin="lower", norm=LogNorm(), cmap="magma")
    ticks = range(0, len(importance), 5)
    axes.set(xlabel="x (pixels)", ylabel="y (pixels)", xticks=ticks, yticks=ticks)
    figure.colorbar(image, label="Relative importance")
    figure.get_layout_engine().set(rect=(0.25, 0, 0.5, 1))  # type: ignore[union-attr,call-arg]
    return figure


def _importance_bars(names: Sequence[str], importance: Array) -> Figure:
    """Draw the dozen features that a model's trees rely on most."""
    figure, axes = panels(height=3.2)
    best = np.argsort(importance)[-12:]
    axes.barh([literal(names[n]) for n in best], importance[best], color=BLUE)
    axes.set_xlabel("Relative importance")
    return figure


def _missed_by_brightness(models: Mapping[str, Table], columns: Sequence[str]) -> Figure:
    """Draw the missed share of real stamps in bins of `mag` or `snr`, over their histogram."""
    figure, grid = panels(1, len(columns), 3.6, squeeze=False, sharey=True)
    for axes, column in zip(grid.flat, columns, strict=True):
        for number, (name, rows) in enumerate(models.items()):
            known = (rows["label"] == 1) & (rows[column] > 0) & np.isfinite(rows[column])
            values, missed = rows[column][known], rows["held_out_score"][known] <= 0
            if column == "mag":
                edges = np.arange(np.floor(values.min()), np.floor(values.max()) + 2)
            else:
                edges = np.geomspace(values.min() / 1.01, values.max() * 1.01, 9)
            total, lost = np.histogram(values, edges)[0], np.histogram(values[missed], edges)[0]
            shown = total >= _FEWEST_IN_BIN
            x, n, k = (edges[1:] + edges[:-1])[shown] / 2, total[shown], lost[shown]
            axes.plot(x, k / n, "o-", color=colour(number), label=name, markersize=4)
            bounds = beta.ppf([[0.16], [0.84]], k + 0.5, n - k + 0.5)
            axes.fill_between(x, *bounds, color=colour(number), alpha=0.2, linewidth=0)
        behind = axes.twinx()
        behind.stairs(total, edges, color=GREY)
        behind.set_ylabel("Real stamps (grey)")
        axes.set(xlabel="Magnitude" if column == "mag" else "Signal-to-noise ratio")
        if column == "snr":
            axes.set_xscale("log")
            log_ticks(axes.xaxis, subs=(1, 2, 5))
    grid[0, 0].set(ylabel="Missed detections", ylim=(0, None))
    grid[0, 0].yaxis.set_major_formatter(PercentFormatter(1))
    grid[0, 0].legend(frameon=False, loc="upper left")
    return figure


def _score_over_time(models: Mapping[str, Table]) -> Figure:
    """Draw one object's magnitudes over each model's scores of it."""
    figure, stack = panels(1 + len(models), 1, 2.2 + 1.5 * len(models), sharex=True)
    for number, (axes, (name, rows)) in enumerate(zip(stack[1:], models.items(), strict=True)):
        axes.plot(rows["mjd"], rows["held_out_score"], "o", color=colour(number))
        axes.axhline(0, color=RED, linestyle="--")
        axes.set_ylabel(f"Score ({name})")
    stack[0].plot(rows["mjd"], rows["mag"], "o", color=BLACK)
    stack[0].set_ylabel("Magnitude")
    stack[0].invert_yaxis()
    stack[-1].set_xlabel("MJD")
    stack[-1].ticklabel_format(axis="x", useOffset=False)
    return figure
