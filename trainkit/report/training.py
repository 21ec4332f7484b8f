"""The report of one or more models that were trained on one hybrid set."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from simgen import table
from simgen.table import Table
from trainkit.evaluation.metrics import Metrics
from trainkit.learning.crossval import Evaluation
from trainkit.learning.results import Trained
from trainkit.models.base import Classifier
from trainkit.models.margin import NewSourceMargin
from trainkit.models.thresholds import SigmaThresholds
from trainkit.models.trained import NEW_SOURCE
from trainkit.report.figures import diagnostics, planes
from trainkit.report.hybrid import dataset_sections, origin_section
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
            figure = diagnostics.confusion_matrix(trained.confusion)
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
        [*sections, *dataset_sections(first.dataset), origin_section(first.dataset, evaluations)],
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
        yield caption, diagnostics.significance_histograms(rows)
        caption = "The margin with the best F-score is chosen (Figure 13)."
        yield caption, diagnostics.margin_curves(rows, classifier)
        return
    series, cuts, first = planes.series_by_outcome(rows["label"] == 1, rows["score"] > 0), None, 10
    if isinstance(classifier, SigmaThresholds):
        cuts, first = classifier.cuts, 8
        sigma = "Dashed: {:.2f} sigma in eta and {:.2f} in V".format(*classifier.sigma_)
        caption = f"Every pair of thresholds (the paper's Figure 7). {sigma}."
        yield caption, diagnostics.threshold_maps(classifier)
    yield f"Outcomes in sample (Figure {first}).", planes.eta_v_plane(rows, series, cuts=cuts)
    yield f"The same, by flux (Figure {first + 1}).", planes.feature_planes(rows, series, cuts)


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
