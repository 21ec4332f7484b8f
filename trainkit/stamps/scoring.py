"""A real/bogus model applied to stamps."""

from collections import Counter
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.errors import InputError
from simgen.runtime.parallel import Workers, parallel_map
from simgen.stamps.cutouts import Stamps, described
from simgen.stamps.reading.blocks import stamp_blocks
from simgen.stamps.settings import StampReading
from simgen.table import Table
from trainkit.models.base import Classifier
from trainkit.models.trained import Model
from trainkit.stamps.features import stamp_features

_STATUS = np.array(["bogus", "real", "not_judged"])
_MOST_NAMED = 10


def scored_stamps(
    model: Model,
    stamps: list[Any],
    reading: StampReading | None,
    workers: Workers | None,
    counts: Counter[str],
) -> Iterator[Table]:
    """Yield a row for every stamp, and add to `counts`. A `note` says why one was not judged."""
    (classifier,) = model.classifiers.values()
    counts.update(dict.fromkeys(("stamps", "real", "bogus", "not_judged"), 0))
    for rows in map(verdicts, described_stamps(classifier, stamps, reading, workers)):
        room = max(_MOST_NAMED - counts["not_judged"], 0)
        for row in np.flatnonzero(rows["note"] != "")[:room]:
            counts[f"not judged: {rows['source_id'][row]} ({rows['note'][row]})"] += 1
        counts.update(rows["status"].tolist(), stamps=len(rows["status"]))
        yield rows


def score_alerts(model: Model, alerts: Any) -> pd.DataFrame:
    """Score a batch of ZTF or Rubin alerts that is held in memory, and keep their order.

    Parameters
    ----------
    model : Model
        A real/bogus model, from `load_model`.
    alerts : sequence or table
        The bytes of Avro messages that carry their schema, as ZTF's do; decoded records; or a
        DataFrame or Arrow table with an alert in each row.

    Returns
    -------
    pandas.DataFrame
        A row for each alert, with the columns that `apply` gives. One whose cutouts can't be used
        has no `score`, and a `note`.

    Examples
    --------
    >>> import io
    >>> from astropy.io import fits
    >>> stamps = simgen.stamps.simulate_stamps(simgen.stamps.StampCounts(real=30, bogus=30), seed=1)
    >>> settings = trainkit.Training(model="svm", test_share=0.2)
    >>> model = trainkit.train(trainkit.build_stamp_set(stamps), settings, seed=1).model
    >>> header, cutout = fits.Header({"CRPIX1": 16, "CRPIX2": 16}), io.BytesIO()
    >>> fits.writeto(cutout, stamps.images["difference"][stamps.rows["snr"][:30].argmax()], header)
    >>> alert = {f"cutout{n}": cutout.getvalue() for n in ("Science", "Template", "Difference")}
    >>> alert["diaSource"] = {"diaSourceId": 7, "midpointMjdTai": 61000.2, "psfFlux": 3631.0}
    >>> trainkit.score_alerts(model, [alert]).dropna(subset="score")[["source_id", "mag"]].round(2)
      source_id   mag
    0         7  22.5
    """
    if not isinstance(model, Model) or model.kind != "stamps":
        raise InputError("`model` must be a real/bogus model, from `load_model`.")
    alerts = alerts if isinstance(alerts, Sized) else list(alerts)
    if len(alerts) == 0:  # A poll may bring none.
        return pd.DataFrame(
            verdicts(described({"source_id": np.zeros(0)}) | {"score": np.zeros(0)})
        )
    blocks = scored_stamps(model, alerts, None, Workers(jobs=1), Counter())
    return pd.DataFrame(table.concatenate(list(blocks)))


def described_stamps(
    classifier: Classifier, stamps: Any, reading: StampReading | None, workers: Workers | None
) -> Iterator[Table]:
    """Yield blocks of rows with their `score`, and the features behind it."""

    def describe(block: Stamps) -> Table:
        features = stamp_features(block, tuple(classifier.features))
        if not features.keys() >= set(classifier.features):
            raise InputError(
                "the model learnt from science, template and difference images, and these stamps "
                f"have only: {', '.join(block.images)}. Train it with `images='difference'`."
            )
        return block.rows | features | {"score": classifier.judge(features)}

    return parallel_map(describe, stamp_blocks(stamps, reading), workers, label="scoring")


def verdicts(rows: Table) -> Table:
    """Give the columns of `apply`: each stamp's IDs, score, status, label and note."""
    score = rows["score"]
    unjudged = np.isnan(score)
    return {
        "source_id": rows["source_id"],
        "object_id": rows["object_id"],
        "score": score,
        "status": _STATUS[(score > 0) + 2 * unjudged],
        "label": np.array(["bogus", "real", ""])[rows["label"]],
        **{name: rows[name] for name in ("mjd", "mag", "snr")},
        "note": np.where(unjudged & (rows["note"] == ""), "no usable features", rows["note"]),
    }
