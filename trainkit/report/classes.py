"""The report of a classification: what was found, beside what was simulated."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen.core.photometry import magnitude_of
from simgen.io.formats import header
from simgen.style import colour, literal, panels
from trainkit.classifying.examples import EACH, Example, Examples
from trainkit.classifying.library import CHECKED
from trainkit.classifying.naming import Naming
from trainkit.learning.families import TrainedClasses
from trainkit.models.classes import STEADY, UNKNOWN
from trainkit.report.figures import confusion_matrix
from trainkit.report.page import Listing, Section, picture, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SURE = 0.9


def write_report(path: Path, named: Naming, examples: Examples, vetting: bool) -> None:
    """Write the page of `trainkit classify`."""
    rows, counts = named.rows, named.summary()["classes"]
    variables = {name: n for name, n in counts.items() if name not in (STEADY, UNKNOWN)}
    leading = ", ".join(f"{n:,} {name}" for name, n in list(variables.items())[:3])
    answer = (
        f"Of {len(rows['class']):,} sources, {sum(variables.values()):,} are named as variables"
    )
    answer += f"; the commonest are {leading}." if leading else "."
    answer += " Vet them, with their classes, in vetting.html beside this page." * vetting
    own_mix = bool(named.provenance["recipe"]["mix"])
    names = sorted(named.prior, key=lambda name: -counts.get(name, 0))
    found = {
        "Class": names,
        "Sources": [counts.get(name, 0) for name in names],
        f"With p > {_SURE}": [int(np.sum(rows[f"p_{name}"] > _SURE)) for name in names],
        "Prior": [f"{named.prior[name]:.2%}" for name in names],
        "Tested on real objects of": [None if own_mix else CHECKED.get(name) for name in names],
    }
    made = (
        f"Each class was added to {named.hosts:,} of the survey's own steady sources."
        if named.hosts
        else "Too few of its sources are steady to serve as hosts, so each class was simulated on "
        "the survey's own times and errors."
    )
    sections = [
        Section(
            "Classes",
            [
                Listing(
                    found, "A source's class is its likeliest; classes.csv has every probability."
                ),
                "The probabilities hold for this prior. A class that is rarer than its prior says "
                "gets too many sources; the prior 'estimate' fits the shares to the catalogue. A "
                "source is unknown if some shape outside every class fits it better.",
            ],
        ),
        Section(
            "Real beside simulated",
            [
                made,
                picture(
                    side_by_side(examples),
                    "The likeliest real sources of each class, and three that it was trained on. "
                    "Periodic ones are folded, and colours are bands.",
                ),
            ],
        ),
    ]
    if named.on_labels:
        sections.append(_scores("On your labels", named.on_labels, "labelled sources"))
    write_page(
        path,
        f"Classes of {Path(named.provenance['catalogue']).name}",
        answer,
        [*sections, _on_the_set(named.trained)],
        warnings=named.warnings,
        provenance=header("report") | named.provenance,
    )


def write_training_report(path: Path, trained: TrainedClasses) -> None:
    """Write the page of `trainkit train --model classes`."""
    accuracy, count = trained.held_out["balanced_accuracy"], len(trained.confusion)
    answer = (
        f"Held out of training, {accuracy:.0%} of the sources of {count} classes are named rightly."
    )
    provenance = header("report") | {"settings": trained.model.settings, "seed": trained.model.seed}
    write_page(path, "Training report", answer, [_on_the_set(trained)], provenance=provenance)


def _scores(title: str, scores: dict[str, Any], what: str, *more: Any) -> Section:
    text = (
        f"Each of the {scores['sources']:,} {what} was named by a model that never saw it. With "
        f"the classes weighted equally, {scores['balanced_accuracy']:.0%} are right, and the "
        f"probabilities are off by {scores['calibration_error']:.2f} on average."
    )
    recall = {
        "Class": [*scores["recall"]],
        "Right": [f"{r:.0%}" for r in scores["recall"].values()],
    }
    return Section(title, [text, *(more or [Listing(recall)])])


def _on_the_set(trained: TrainedClasses) -> Section:
    caption = "Which classes this survey can tell apart. Real sources will fare somewhat worse."
    figure = picture(confusion_matrix(trained.confusion), caption)
    return _scores("On the training set", trained.held_out, "training sources", figure)


def side_by_side(examples: Examples) -> "Figure":
    """Draw a row for each class: its real examples, and then its simulated ones."""
    figure, grid = panels(len(examples), 2 * EACH, 0.3 + 1.3 * len(examples), squeeze=False)
    curves = [example.points for pair in examples.values() for side in pair for example in side]
    bands = sorted(
        {band for points in curves for band in points.get("band", np.array([""])).tolist()}
    )
    for row, (name, sides) in zip(grid, examples.items(), strict=True):
        for own, side in zip((row[:EACH], row[EACH:]), sides, strict=True):
            for axes, example in zip(own, side, strict=False):
                _draw(axes, example, bands)
            for spare in own[len(side) :]:
                spare.set_axis_off()
        row[0].set_ylabel(literal(name), fontweight="bold")
    figure.supxlabel("Days, or phase. In mJy, or in magnitudes if the axis falls.", size="small")
    return figure


def _draw(axes: Any, example: Example, bands: list[str]) -> None:
    points, period = example.points, example.period
    time, flux = points["mjd"] - points["mjd"].min(), points["flux"]
    # Slow variables wander from cycle to cycle, and are clearer as they were observed.
    folded = np.ptp(time) > 30 * period
    in_mag = not (example.radio or np.any(flux < 2 * points["flux_err"]))
    x, y = time / period % 1 if folded else time, magnitude_of(flux) if in_mag else 1e3 * flux
    band = points.get("band", np.full(len(time), ""))
    for name in np.unique(band).tolist():
        axes.plot(x[band == name], y[band == name], ".", ms=2, color=colour(bands.index(name)))
    if in_mag:
        axes.invert_yaxis()
    axes.set_title(
        example.title + f"\nP = {period:.4g} d" * bool(period > 0),
        fontsize=6,
        pad=2,
        parse_math=False,
    )
    axes.tick_params(labelsize=6, pad=1)
