"""The part of a report that describes the hybrid set itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from simgen.core.lightcurves import LightCurves
from simgen.core.settings import Grid, Survey
from simgen.sources.families import VARIABLE
from simgen.sources.populations import grid
from simgen.sources.truth import Truth, example_rows
from simgen.style import GREY
from trainkit.hybrid.checks import check_hybrid, in_plane, simulated_constants
from trainkit.hybrid.dataset import Dataset
from trainkit.learning.crossval import Evaluation
from trainkit.report.figures import planes
from trainkit.report.page import Listing, Picture, Section, picture


def dataset_sections(dataset: Dataset) -> list[Section]:
    """Account for every input, and draw the paper's Figures 1 and 3 to 6."""
    rows = dataset.rows
    stable, variable = (in_plane(rows) & (rows["label"] == label) for label in (0, 1))
    parts: list[Listing | Picture] = [_inputs(dataset), *_shapes(dataset)]
    if stable.any():
        bands = planes.series_by(rows["band"], stable, "stable")
        families = [
            planes.Series("stable", stable, GREY),
            *planes.series_by(rows["family"], variable, "variable"),
        ]
        figures = {
            "The stable sources, by band (the paper's Figure 3).": planes.feature_planes(
                rows, bands
            ),
            "Their eta and V, with the fitted Gaussians (Figure 4).": planes.eta_v_plane(
                rows, bands, stable
            ),
            "The variables among them (Figure 5).": planes.eta_v_plane(rows, families, stable),
            "The same, by flux (Figure 6).": planes.feature_planes(rows, families),
        }
        parts += [picture(figure, caption) for caption, figure in figures.items()]
    return [Section("The training set", parts)]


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


def origin_section(dataset: Dataset, evaluations: Mapping[str, Evaluation]) -> Section:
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
