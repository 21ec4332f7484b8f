"""A few real and simulated light curves of each class, for a reader to compare."""

from typing import NamedTuple

import numpy as np

from simgen import table
from simgen.table import Table
from trainkit.classifying.labels import Labels
from trainkit.classifying.library import is_radio
from trainkit.classifying.naming import Naming
from trainkit.classifying.survey import Targets

EACH = 3


class Example(NamedTuple):
    """A light curve's measurements, and the period on which to fold them, or NaN."""

    title: str
    points: Table
    period: float
    radio: bool


Examples = dict[str, tuple[list[Example], list[Example]]]
"""For each class that was found: its real examples, and its simulated ones."""


def examples_of(named: Naming, targets: Targets) -> Examples:
    """Choose the likeliest real sources of each class, and some that it was trained on."""
    rows, trained = named.rows, named.trained
    best = np.argsort(-np.nan_to_num(rows["probability"]), kind="stable")
    found = {name: best[rows["class"][best] == name][:EACH] for name in named.summary()["classes"]}
    chosen = table.take(rows, np.concatenate(list(found.values())))
    wanted = Labels("", {name: chosen[name] for name in ("source_id", "field")}, chosen["class"])
    curves = targets.select(wanted.choice)
    examples: Examples = {name: ([], []) for name in found}
    radio = is_radio(curves)
    for index, row in enumerate(wanted.rows_of(curves.sources)):
        title = f"{chosen['source_id'][row]}, p = {chosen['probability'][row]:.2f}"
        example = Example(title, curves.curve(index), chosen["period"][row], radio)
        examples[chosen["class"][row]][0].append(example)
    for name, (_, simulated) in examples.items():
        right = (trained.rows["family"] == name) & (trained.rows["class"] == name)
        for row in np.flatnonzero(right)[:EACH]:
            if curve := trained.dataset.light_curve(trained.rows["row"][row]):
                title = "real" if trained.rows["origin"][row] == "real" else "simulated"
                simulated.append(Example(title, curve.curve(0), trained.rows["period"][row], radio))
    return examples
