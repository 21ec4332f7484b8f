"""A real/bogus model's cut, set again on a few of a survey's own labelled stamps."""

import copy
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simgen import table
from simgen.core.errors import InputError
from simgen.core.results import Result, plain
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.output import PathLike, staged_folder
from simgen.runtime.parallel import Workers
from simgen.stamps.cutouts import UNLABELLED
from simgen.stamps.reading.blocks import StampInputs
from simgen.stamps.settings import StampReading
from simgen.table import Array, Table
from trainkit.evaluation.cuts import SkyRates, conformal_cut, sky_rates, supported_rate
from trainkit.evaluation.splits import object_groups
from trainkit.hybrid.dataset import Dataset, read_dataset
from trainkit.learning.storage import RESULTS, load_model, save_model
from trainkit.models.trained import REAL_BOGUS, Model
from trainkit.settings import Training
from trainkit.stamps.scoring import described_stamps


@dataclass(frozen=True, eq=False)
class Calibrated(Result):
    """A model with a new cut, and the shares of real and bogus stamps that pass it.

    Attributes
    ----------
    model : Model
        What `apply` takes.
    on_sky, before : SkyRates
        The shares of bogus and real stamps that pass the new cut, and the old one, with intervals.
    skipped : dict
        The number of stamps that were not used, by reason.
    """

    model: Model
    on_sky: SkyRates
    before: SkyRates
    skipped: dict[str, int]

    def summary(self) -> dict[str, Any]:
        """Give the rate that was asked for, and those before and after."""
        asked = {"asked_for": self.model.meta["calibration"]["false_positive_rate"]}
        return asked | {"on_sky": self.on_sky, "before": self.before, "skipped": self.skipped}


@spares_inputs
def calibrate(
    model: Model | PathLike,
    stamps: StampInputs,
    false_positive_rate: float | None = None,
    *,
    output: PathLike | None = None,
    reading: StampReading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Calibrated:
    """Move a real/bogus model's cut so that a stated share of your survey's bogus stamps passes.

    The order of the scores stays. Stamps that are simulated, injected or of an object that the
    model was trained on are left out, since they would flatter it.

    Parameters
    ----------
    model : Model or path
        From `train`.
    stamps : path, Stamps, or a list of them
        Labelled stamps, picked without regard to their scores. The bogus ones set the cut, and any
        real ones measure its recall.
    false_positive_rate : float, optional
        A rate r needs the bogus stamps of 3 / r objects. By default, the lowest of 1%, 2%, 5% and
        10% that five of them may pass.
    output : path, optional
        A folder for the new model.
    reading : StampReading, optional
        Their labels, and the order of their images.
    workers : Workers, optional
        Where the stamps are scored.
    overwrite : bool
        Whether to replace a model in `output`.

    Returns
    -------
    Calibrated
        The new model, and its rates with their intervals.

    Examples
    --------
    >>> stamps = simgen.stamps.simulate_stamps(simgen.stamps.StampCounts(real=30, bogus=30), seed=1)
    >>> settings = trainkit.Training(model="svm", test_share=0.2)
    >>> model = trainkit.train(trainkit.build_stamp_set(stamps), settings, seed=1).model
    >>> np.savez("mine.npz", difference=np.random.normal(size=(100, 31, 31)), label=[0] * 100)
    >>> rates = trainkit.calibrate(model, "mine.npz", 0.05).on_sky
    >>> rates.false_positive_rate, np.round(rates.false_positive_rate_interval, 3)
    (0.05, array([0.011, 0.113]))
    """
    Training(false_positive_rate=false_positive_rate)  # Checks its range.
    with nullcontext() if output is None else staged_folder(output, RESULTS, overwrite) as folder:
        model = model if isinstance(model, Model) else load_model(model)
        if model.kind != "stamps":
            raise InputError("only a real/bogus model can be calibrated; this is for light curves.")
        classifier: Any = copy.copy(model.classifiers[REAL_BOGUS])
        trained = model.trained_on
        trained = trained if isinstance(trained, Dataset) else read_dataset(trained)
        blocks = described_stamps(classifier, expand(stamps), reading, workers)
        rows, skipped = _usable(table.concatenate(list(blocks)), trained, classifier.features)
        score, real, groups = rows["score"], rows["label"] == 1, object_groups(rows)
        try:
            rate = supported_rate(false_positive_rate, groups[~real])
            shift = conformal_cut(score[~real], supported_rate(rate, groups[~real]))
        except InputError as error:
            reasons = "".join(f" Left out, {why}: {count:,}." for why, count in skipped.items())
            raise InputError(f"{error}{reasons}") from None
        classifier.cut_, classifier.false_positive_rate = classifier.cut_ + shift, rate
        on_sky = sky_rates(score - shift, real, groups)
        made = {"on_sky": on_sky, "calibration": {"false_positive_rate": rate, "skipped": skipped}}
        model = replace(model, classifiers={REAL_BOGUS: classifier}, meta=model.meta | plain(made))
        if folder:
            save_model(model, folder, trained)
    return Calibrated(model, on_sky, sky_rates(score, real, groups), skipped)


def _usable(rows: Table, trained: Dataset, features: Any) -> tuple[Table, dict[str, int]]:
    """Keep labelled, scored, real stamps of objects not in training; count the rest by reason."""

    # Rounded, since another machine may sum in another order; but not so far that stamps collide.
    names, decimals = features[:20], 2 if len(features) >= 20 else 6

    def keys(of: Table) -> Array:
        return table.group_keys(*(np.arcsinh(of[name]).round(decimals) + 0.0 for name in names))

    seen = np.isin(keys(rows), keys(trained.rows))
    seen |= (rows["object_id"] != "") & np.isin(rows["object_id"], trained.rows["object_id"])
    faults = {
        "no label": rows["label"] == UNLABELLED,
        "not judged": np.isnan(rows["score"]),
        "simulated or injected": rows["origin"] != "real",
        "of an object in the training set": seen,
    }
    why = np.select(list(faults.values()), list(faults), "")
    return table.take(rows, why == ""), dict(Counter(why[why != ""].tolist()))
