"""A trained model, with how it fared."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simgen.core.results import Result, Rows, plain
from simgen.io.formats import header
from simgen.runtime.output import write_json
from simgen.table import Table
from trainkit.evaluation.cuts import SkyRates, missed_interval, missed_rate, trade_off_curves
from trainkit.evaluation.metrics import Metrics
from trainkit.hybrid.dataset import Dataset
from trainkit.learning.json_files import Figures, MetricsFile
from trainkit.learning.storage import save_model
from trainkit.models.base import Classifier
from trainkit.models.trained import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUOTED_RATES = (0.01, 0.05)


@dataclass(frozen=True, eq=False)
class Evaluation(Rows):
    """A fitted classifier, the rows that it judged, and how it did.

    Attributes
    ----------
    classifier : Classifier
        Fitted to all the rows, or with `test_share` to those not held out.
    in_sample, held_out : Metrics
        On the rows that it was fitted to, and on rows that a fit had not seen.
    rows : dict of arrays
        With `score`, from the classifier fitted to all of them, and `held_out_score`, from one
        that saw nothing of the row's group. `ranking` is that before the fold's own cut is taken
        off: cuts scatter from fold to fold, which would blur a curve drawn through all of them.
    """

    classifier: Classifier
    rows: Table
    in_sample: Metrics
    held_out: Metrics

    def summary(self) -> dict[str, Any]:
        """Give the figures, those held out first."""
        return {"held_out": self.held_out, "in_sample": self.in_sample}


@dataclass(frozen=True, eq=False)
class Trained(Result):
    """A model, with its held-out and in-sample figures. `train` and `refit` return one.

    Attributes
    ----------
    model : Model
        What `apply` takes.
    main : Evaluation
        Of the model that was asked for. Quote `main.held_out`.
    evaluations : dict of Evaluation
        For each channel: `main`, and then any new-source margin.
    dataset : Dataset
        The training set. For stamps it has only the features that the model uses.
    warnings : list of str
        What a reader of the figures should know.
    confusion : dict or None
        With `target="family"`: the held-out confusion matrix, as {true: {predicted: count}}.
    not_judged : int
        Rows of the main channel that were left out, as the model can't use their features.
    """

    model: Model
    evaluations: dict[str, Evaluation]
    dataset: Dataset
    warnings: list[str] = field(default_factory=list)
    confusion: dict[str, dict[str, int]] | None = None
    not_judged: int = 0

    @property
    def main(self) -> Evaluation:
        """The evaluation of the model that was asked for."""
        return next(iter(self.evaluations.values()))

    @cached_property
    def missed(self) -> list[dict[str, Any]]:
        """The share of held-out positives missed at 1%, 5% and the model's false-positive rate."""
        rows = self.main.rows
        score, real = rows["ranking"], rows["label"] == 1
        return [
            {
                "false_positive_rate": rate,
                "missed": missed_rate(score, real, rate),
                "interval": missed_interval(score, real, rows["group"], rate),
            }
            for rate in sorted({*_QUOTED_RATES, self.model.settings.false_positive_rate or 0.01})
        ]

    @cached_property
    def families(self) -> dict[str, dict[str, int]]:
        """For each family: its held-out stamps, those labelled real, and those that passed."""
        rows = self.main.rows
        counted = {"stamps": 1, "real": rows["label"], "passed": rows["held_out_score"] > 0}
        return pd.DataFrame(counted).astype(int).groupby(rows["family"]).sum().to_dict("index")

    @property
    def measured_on(self) -> dict[str, str]:
        """Where the held-out stamps of each class came from: real, simulated or injected."""
        origin, label = self.main.rows["origin"], self.main.rows["label"]
        classes = enumerate(self.dataset.classes)
        return {name: " and ".join(np.unique(origin[label == n])) for n, name in classes}

    def metrics(self) -> dict[str, Any]:
        """Give the content of `metrics.json`."""
        main, *others = (
            Figures(parameters=e.classifier.describe(), held_out=e.held_out, in_sample=e.in_sample)
            for e in self.evaluations.values()
        )
        document = MetricsFile(
            **header("metrics"),
            **vars(main),
            model=self.model.name,
            channel=next(iter(self.evaluations)),
            not_judged=self.not_judged,
            new_source=others[0] if others else None,
            confusion=self.confusion,
            warnings=self.warnings,
            settings=plain(self.model.settings),
            seed=self.model.seed,
            dataset=self.model.meta["dataset"],
        )
        if self.model.kind != "stamps":
            return plain(document)
        stamps = {"measured_on": self.measured_on, "on_sky": self.model.meta["on_sky"]}
        stamps |= {"figure_of_merit": self.missed, "families": self.families}
        return plain(document) | plain(stamps)

    def summary(self) -> dict[str, Any]:
        """Give the leading figures."""
        metrics = self.metrics()
        names = ("model", "held_out", "warnings", "in_sample", "parameters", "not_judged", "seed")
        summary = {name: metrics[name] for name in names}
        if self.model.kind == "stamps":
            missed = {f"{m['false_positive_rate']:g}": m["missed"] for m in self.missed}
            sky = {"on_sky": str(SkyRates(**metrics["on_sky"])), "measured_on": self.measured_on}
            summary = {"model": self.model.name} | sky | summary
            summary["missed_at_false_positive_rate"] = missed
        return summary | {"new_source": (metrics["new_source"] or {}).get("parameters")}

    def to_pandas(self) -> pd.DataFrame:
        """Give the rows that the model judged, with `score` and `held_out_score`."""
        return self.main.to_pandas()

    def plot(self) -> "Figure":
        """Draw the held-out trade-off between missed and false detections, and the model's cut."""
        return trade_off_curves({self.model.name: self.main.rows})

    def save(self, folder: Path) -> None:
        """Write the model and `metrics.json` into a folder that exists."""
        save_model(self.model, folder, self.dataset)
        write_json(folder / "metrics.json", self.metrics())
