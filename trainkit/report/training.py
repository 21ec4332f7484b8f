"""The report of one or more models, and of the hybrid set that they were trained on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from simgen import table
from simgen.core.lightcurves import LightCurves
from simgen.core.settings import Grid, Survey
from simgen.sources.families import VARIABLE
from simgen.sources.populations import grid
from simgen.sources.truth import Truth, example_rows
from simgen.style import GREY
from simgen.table import Table
from trainkit.evaluation.metrics import Metrics
from trainkit.hybrid.checks import check_hybrid, in_plane, simulated_constants
from trainkit.hybrid.dataset import Dataset
from trainkit.learning.results import Evaluation, Trained
from trainkit.models.base import Classifier
from trainkit.models.margin import NewSourceMargin
from trainkit.models.thresholds import SigmaThresholds
from trainkit.models.trained import NEW_SOURCE
from trainkit.report import figures
from trainkit.report.page import Listing, Picture, Section, by_family, picture, span, write_page
from trainkit.settings import PAPER_FEATURES


def write_curve_report(path: Path, models: Mapping[str, Trained]) -> None:
    """Write the page of some models, by their names. It leads with the first."""
    name, first = next(iter(models.items()))
    held = first.main.held_out
    evaluations = {f"{key.capitalize()} model": trained.main for key, trained in models.items()}
    if NEW_SOURCE in first.evaluations and all(t.model.name != "margin" for t in models.values()):
        region = first.model.settings.region
        evaluations[f"New-source margin ({region} rms)"] = first.evaluations[NEW_SOURCE]
    sections = [Section("Results", [_results(evaluations)])]
    sections += [_model_section(title, evaluation) for title, evaluation in evaluations.items()]
    for trained in models.values():
        if trained.confusion:
            figure = figures.confusion_matrix(trained.confusion)
            caption = f"Held-out families of the variables, by the {trained.model.name} model."
            sections.append(Section("Families", [picture(figure, caption)]))
    answer = (
        f"On sources held out of training, the {name} model finds {held.tp:,} of "
        f"{held.tp + held.fn:,} variables, and selects {held.fp:,} of {held.fp + held.tn:,} "
        "stable ones."
    )
    write_page(
        path,
        "Training report",
        answer,
        [*sections, _set_section(first.dataset), _origin_section(first.dataset, evaluations)],
        headline=_headline(held),
        warnings=list(dict.fromkeys(text for one in models.values() for text in one.warnings)),
        provenance={
            "training": [trained.model.settings for trained in models.values()],
            "seed": first.model.seed,
            "dataset": first.dataset.header(),
        },
    )


def _headline(held: Metrics) -> list[tuple[str, str, str]]:
    """Give the held-out recall, precision and false-positive rate, for the top of a page."""
    low, high = (1e4 * rate for rate in held.false_positive_rate_interval)
    return [
        ("Recall", f"{held.recall:.1%}", f"95% interval {span(held.recall_interval)}"),
        (
            "Precision",
            _percent(held.precision),
            f"{span(held.precision_interval)}, if {held.prevalence:.2%} of sources are variable",
        ),
        (
            "False positives in 10,000",
            f"{1e4 * held.false_positive_rate:.1f}",
            f"95% interval {low:.1f} to {high:.1f}",
        ),
    ]


def _percent(share: float | None) -> str:
    return "none selected" if share is None else f"{share:.1%}"


def _results(evaluations: dict[str, Evaluation]) -> Listing:
    lines = [
        {
            "Model": title,
            "Rows": rows,
            **{name.upper(): getattr(m, name) for name in ("tp", "fp", "fn", "tn")},
            "Precision": f"{_percent(m.precision)} ({span(m.precision_interval)})",
            "Recall": f"{m.recall:.1%} ({span(m.recall_interval)})",
        }
        for title, evaluation in evaluations.items()
        for rows, m in (("held out", evaluation.held_out), ("in sample", evaluation.in_sample))
    ]
    caption = (
        "Held out: in folds that keep each source, and all realisations of a curve, together. "
        "In sample: fitted and scored on all rows, as in the paper. Precision is weighted to each "
        "model's stated prevalence. Intervals are 95%, resampled by group."
    )
    return Listing(lines, caption)


def _model_section(title: str, evaluation: Evaluation) -> Section:
    classifier, rows = evaluation.classifier, evaluation.rows
    described = classifier.describe()
    parts: list[str | Picture | Listing] = []
    if "trap" in described:
        parts += ["As TraP takes it:", described["trap"]]
    if "coefficients" in described:
        terms = {"intercept": described["intercept"]} | described["coefficients"]
        parts.append(Listing([terms], "Terms of the log odds."))
    parts += [picture(figure, caption) for caption, figure in _figures(classifier, rows)]
    variable = rows["label"] == 1
    recall = by_family(rows["family"][variable], rows["held_out_score"][variable] > 0)
    caption = "Held-out recall, with binomial intervals. trainkit completeness maps it by flux."
    return Section(title, [*parts, Listing(recall, caption), _false_positives(rows)])


def _figures(classifier: Classifier, rows: Table) -> Iterator[tuple[str, Figure]]:
    """Draw the paper's figures of a classifier, each after its caption."""
    if isinstance(classifier, NewSourceMargin):
        caption = (
            "Each new source's significance in the best earlier image (the paper's Figure 12)."
        )
        yield caption, figures.significance_histograms(rows)
        caption = "The margin with the best F-score is chosen (Figure 13)."
        yield caption, figures.margin_curves(rows, classifier)
        return
    series, cuts, first = figures.series_by_outcome(rows["label"] == 1, rows["score"] > 0), None, 10
    if isinstance(classifier, SigmaThresholds):
        cuts, first = classifier.cuts, 8
        sigma = "Dashed: {:.2f} sigma in eta and {:.2f} in V".format(*classifier.sigma_)
        caption = f"Every pair of thresholds (the paper's Figure 7). {sigma}."
        yield caption, figures.threshold_maps(classifier)
    yield f"Outcomes in sample (Figure {first}).", figures.eta_v_plane(rows, series, cuts=cuts)
    yield f"The same, by flux (Figure {first + 1}).", figures.feature_planes(rows, series, cuts)


def _false_positives(rows: Table) -> str | Listing:
    chosen = np.flatnonzero((rows["label"] == 0) & (rows["score"] > 0))
    if len(chosen) == 0:
        return "No stable source is selected."
    rows = table.take(rows, chosen[np.argsort(-rows["score"][chosen])])
    names = ("source_id", "field", "band", "score", *PAPER_FEATURES, "sigma_worst", "ra", "dec")
    shown = {
        name: np.strings.mod("%.4f", rows[name]) if name in ("ra", "dec") else rows[name]
        for name in names
        if np.any(rows[name] != "" if rows[name].dtype.kind == "U" else np.isfinite(rows[name]))
    }
    caption = "Stable sources that the model selects. In real data, these are its candidates."
    return Listing(shown, caption)


def _set_section(dataset: Dataset) -> Section:
    """Account for every input, and draw the paper's Figures 1 and 3 to 6."""
    rows = dataset.rows
    stable, variable = (in_plane(rows) & (rows["label"] == label) for label in (0, 1))
    parts: list[Listing | Picture] = [_inputs(dataset), *_shapes(dataset)]
    if stable.any():
        bands = figures.series_by(rows["band"], stable, "stable")
        families = [
            figures.Series("stable", stable, GREY),
            *figures.series_by(rows["family"], variable, "variable"),
        ]
        drawn = {
            "The stable sources, by band (the paper's Figure 3).": figures.feature_planes(
                rows, bands
            ),
            "Their eta and V, with the fitted Gaussians (Figure 4).": figures.eta_v_plane(
                rows, bands, stable
            ),
            "The variables among them (Figure 5).": figures.eta_v_plane(rows, families, stable),
            "The same, by flux (Figure 6).": figures.feature_planes(rows, families),
        }
        parts += [picture(figure, caption) for caption, figure in drawn.items()]
    return Section("The training set", parts)


def _inputs(dataset: Dataset) -> Listing:
    inputs = dataset.meta["inputs"]
    columns = {
        "Input": [Path(described["path"]).name for described in inputs],
        "Label": [described["label"] for described in inputs],
        "Origin": [described["meta"].get("origin", "real") for described in inputs],
    }
    for name in ("variable_search", "new_source", "undetected", "invisible"):
        columns[name.replace("_", " ").capitalize()] = [d["counts"].get(name, 0) for d in inputs]
    caption = (
        "Where each input's rows went. Recall counts only those that reach a channel; "
        "trainkit completeness counts all that was injected."
    )
    return Listing(columns, caption)


def _shapes(dataset: Dataset) -> Iterator[Picture]:
    """Draw one injected variable of each family, or without light curves, the paper's shapes."""
    rows = dataset.rows
    variable = rows["label"] == 1
    known = variable & (rows["curve"] >= 0) & np.isfinite(rows["peak"])
    known = np.flatnonzero(known & (rows["input"] == rows["input"][known.argmax()]))
    if len(known) == 0 or dataset.light_curve(known[0]) is None:
        if held := tuple(name for name in VARIABLE if name in rows["family"][variable]):
            figure = grid(Grid(types=held, peaks=6.3, quiescent=1.6)).plot()
            yield picture(figure, "The set's families among the paper's (its Figure 1).")
        return
    if simulated := rows["origin"][known[0]] == "simulated":
        chosen = known[example_rows({n: rows[n][known] for n in ("family", "peak", "quiescent")})]
    else:  # The paper's 6 Jy would pick a survey's saturated stars, so take the clearest.
        known = known[np.argsort(-rows["visibility"][known])]
        chosen = known[np.unique(rows["family"][known], return_index=True)[1]]
    observed = LightCurves.concatenate([*filter(None, map(dataset.light_curve, chosen))])
    if simulated:
        survey = Survey(**observed.meta.get("recipe", {}).get("survey", {}))
        figure = Truth(observed.sources, survey).plot(observed)
    else:  # Each has the times of its own host.
        figure = replace(observed, sources={"source_id": rows["family"][chosen]}).plot(len(chosen))
    yield picture(figure, "One variable of each family, as measured (the paper's Figure 1).")


def _origin_section(dataset: Dataset, evaluations: Mapping[str, Evaluation]) -> Section:
    """Say how far origin alone separates the classes, and how simulated constants are scored."""
    checks = dataset.meta.get("checks") or check_hybrid(dataset)
    aucs = {
        "Band, position and number of points (offered to no model)": checks.get("description_auc"),
        "The size of the quoted errors": checks.get("error_auc"),
        "Length, cadence, errors and gaps, which a network sees": checks.get("sampling_auc"),
        "The features of simulated constant sources": checks.get("constant_auc"),
    }
    parts: list[str | Listing] = [
        "Variables from another origin than the stable sources differ in more than variability. "
        "An AUC of 0.5 means that a difference gives nothing away, and 1 that it gives all.",
        Listing(
            {"Separation by": list(aucs), "AUC": list(aucs.values())},
            "Boosted trees, on held-out groups.",
        ),
        *checks["warnings"],
    ]
    if levels := checks["grid_levels"]:
        parts.append(
            f"The variables lie on {levels} peak levels, which a flexible model can "
            "memorise. Train those on a sampled population."
        )
    searches = {n: e for n, e in evaluations.items() if "threshold" not in e.classifier.features}
    if searches and (constants := simulated_constants(dataset)):
        selected = {
            "Model": list(searches),
            "Stable, held out": [
                f"{e.held_out.false_positive_rate:.3%}" for e in searches.values()
            ],
            "Simulated constant": [
                f"{np.mean(e.classifier.judge(constants) > 0):.3%}" for e in searches.values()
            ],
        }
        caption = f"Shares selected, which should be alike ({len(constants['eta']):,} simulated)."
        parts.append(Listing(selected, caption))
    return Section("Origin", parts)
