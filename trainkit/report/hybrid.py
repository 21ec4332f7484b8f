"""The part of a report that describes the hybrid set itself."""

from pathlib import Path

import numpy as np

from simgen.lightcurves import LightCurves
from simgen.populations import grid
from simgen.settings import Grid, Survey
from simgen.shapes_figure import example_rows, shapes_figure
from simgen.truth import Truth
from trainkit.dataset import Dataset
from trainkit.models.trained import is_new
from trainkit.report import planes
from trainkit.report.page import Listing, Picture, Section, picture
from trainkit.report.style import GREY


def dataset_sections(dataset: Dataset) -> list[Section]:
    """Account for every input, and draw the paper's Figures 1 and 3 to 6."""
    rows = dataset.rows
    searched = ~is_new(rows) & (rows["eta"] > 0) & (rows["v"] > 0)
    stable, variable = (searched & (rows["label"] == label) for label in (0, 1))
    parts: list[Listing | Picture] = [_inputs(dataset), _shapes(dataset)]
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
    for name in ("variable_search", "new_source", "undetected"):
        columns[name.replace("_", " ").capitalize()] = [d["counts"].get(name, 0) for d in inputs]
    caption = (
        "Where each input's rows went. Recall counts only those that reach a channel; "
        "trainkit completeness counts all that was injected."
    )
    return Listing(columns, caption)


def _shapes(dataset: Dataset) -> Picture:
    """Draw an example of each family, as observed where the set has its light curve."""
    rows = dataset.rows
    known = (rows["label"] == 1) & (rows["curve"] >= 0) & (rows["origin"] == "simulated")
    known = np.flatnonzero(known & (rows["input"] == rows["input"][known.argmax()]))
    if dataset.path is None or len(known) == 0:
        figure = shapes_figure(grid(Grid(peaks=6.3, quiescent=1.6)))
        return picture(figure, "The paper's eight families (its Figure 1).")
    described = {name: rows[name][known] for name in ("family", "peak", "quiescent")}
    examples = [dataset.light_curve(row) for row in known[example_rows(described)]]
    observed = LightCurves.concatenate([curves for curves in examples if curves])
    survey = Survey(**observed.meta.get("recipe", {}).get("survey", {}))
    figure = shapes_figure(Truth(observed.sources, survey), observed)
    return picture(
        figure, "One variable of each family, with its measurements (the paper's Figure 1)."
    )
