"""A trained model applied to catalogues."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.lightcurves import NOT_NEW, POSSIBLY_NEW, LightCurves
from simgen.core.results import Summary
from simgen.core.settings import Detection
from simgen.core.settings_base import refuse_changes
from simgen.io.options import reading_for
from simgen.io.settings import Reading
from simgen.io.tables.writing import check_table_output, table_writer
from simgen.pipeline.images import as_images
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.output import PathLike
from simgen.runtime.parallel import Workers
from simgen.stamps.settings import StampReading
from simgen.table import Array, Table
from trainkit.catalogues import Catalogues, name_of
from trainkit.evaluation.cuts import SkyRates
from trainkit.feature_table import (
    FeatureBlock,
    assessed,
    feature_blocks,
    first_of_each_source,
    opened,
    outline,
)
from trainkit.learning.ranking import best_first
from trainkit.learning.storage import load_model
from trainkit.models.classes import ClassModel, probabilities
from trainkit.models.trained import CLASSES, NEW_SOURCE, VARIABLE, Model, is_new
from trainkit.settings import PAPER_FEATURES
from trainkit.variability.selection import Runs
from trainkit.variability.settings import Cleaning, Quality
from trainkit.variability.shape.all_bands import FEWEST_POINTS

_NAMING = ("source_id", "field", "band")
_DESCRIBING = ("points", "sigma_best", "sigma_worst", "ra", "dec", "family", "peak", "quiescent")
# These columns are small numbers until they are written: as text they would be most of a row.
_WORDS = {
    "status": ["stable", "candidate", "not_judged"],
    "channel": [VARIABLE, NEW_SOURCE],
    "note": [
        "",
        "no usable eta or V",
        "no model for this channel",
        "new, but the images' rms or the threshold is unknown",
        "appears late, and the model has no margin to judge that",
    ],
}


def _verdicts(model: Model, rows: Table, score: Array) -> Table:
    """Lay out scored rows as a table of candidates.

    `status` is candidate, stable or not_judged; `note` says why a row was not judged; and
    `outside_training` marks a flux or a number of points far from any that the model has seen.
    """
    new, unjudged = is_new(rows), np.isnan(score)
    if_new = 3 if NEW_SOURCE in model.classifiers else 4
    note = np.where(new, if_new, 1 if VARIABLE in model.classifiers else 2)
    laid_out = {name: rows[name] for name in _NAMING if name in rows} | {
        "score": score,
        "status": ((score > 0) + 2 * unjudged).astype(np.int8),
        "channel": new.astype(np.int8),
    }
    if model.families is not None:
        names = model.families.classes_
        chosen = (score > 0) & model.classifiers[VARIABLE].can_judge(rows)
        found = np.full((len(score), len(names)), np.nan)
        if chosen.any():
            values = model.classifiers[VARIABLE].matrix(rows)[chosen]
            found[chosen] = probabilities(model.families, values)
        laid_out["likely_family"] = np.where(chosen, names[np.nan_to_num(found).argmax(axis=1)], "")
        laid_out |= {f"p_{name}": column for name, column in zip(names, found.T, strict=True)}
    for name in (*PAPER_FEATURES, *model.features, *_DESCRIBING):
        if name in rows:
            laid_out[name] = rows[name]
    return laid_out | {
        "outside_training": model.outside(rows),
        "note": (note * unjudged).astype(np.int8),
    }


def _ranked(model: Model, blocks: Iterator[Table], scratch: Path | None = None) -> Iterator[Table]:
    """Sort blocks of verdicts, and spell them out. Classes stay in the catalogue's order."""
    for chunk in blocks if model.kind == CLASSES else best_first(blocks, scratch):
        for name, words in _WORDS.items():
            if name in chunk and chunk[name].dtype == np.int8:
                chunk[name] = np.array(words[: chunk[name].max(initial=0) + 1])[chunk[name]]
        yield chunk


@dataclass(frozen=True)
class Applied(Summary):
    """The summary of applying a model: its counts, and how the catalogues were treated.

    Each of the `counts` is also a key: for light curves, `rows`, `candidates`, `not_judged` and
    the like, and the rows that were skipped, by reason.

    Attributes
    ----------
    output, model
        The table of candidates, and the model's name.
    cleaning, quality
        The epochs that are treated (all, bad or none), and what was done to each catalogue's.
    read
        How each table was read.
    notes
        Where the catalogues could not be treated as the training curves were.
    """

    output: PathLike | None
    model: str
    cleaning: str | None
    counts: Counter[str] = field(default_factory=Counter)
    quality: dict[str, dict[str, Any]] = field(default_factory=dict)
    read: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        return iter(["output", "model", *self.counts, "cleaning", "quality", "read", "notes"])

    def __getitem__(self, name: str) -> Any:
        return self.counts[name] if name in self.counts else super().__getitem__(name)


def apply(
    model: Model | PathLike,
    catalogue: Catalogues,
    *,
    all_rows: bool = False,
    clean: bool | None = None,
    quality: Quality | None = None,
    reading: Reading | None = None,
    stamp_reading: StampReading | None = None,
    workers: Workers | None = None,
) -> pd.DataFrame:
    """Give the candidates of one or more catalogues, best first, then the rows not judged.

    Parameters
    ----------
    model
        A model, or the folder that `train` or `classify` wrote. A model of classes lists every
        source, as classes.csv does.
    catalogue
        Light curves or features, as files, glob patterns or tables; or a list of them. A
        real/bogus model takes stamps, and lists every one.
    all_rows
        List the stable rows too.
    clean
        Whether to drop bad epochs and divide out the others' gains. By default the curves are
        treated as the model's training curves were; where that isn't known, only bad epochs are.
    quality
        When an epoch is bad; by default as in training.
    reading, stamp_reading
        How to read a pipeline's export, or stamps.
    workers
        How to share out the work.

    Returns
    -------
    pandas.DataFrame
        A `score` above zero marks a candidate. `attrs` holds the counts, and under `quality`
        what was done to the epochs.

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=500), seed=1)
    >>> dataset = trainkit.build(stable, simgen.inject(simgen.grid(), seed=1))
    >>> model = trainkit.train(dataset, seed=1).model
    >>> stable.measurements["flux"][stable.measurements["epoch"] == 3] *= 0.1
    >>> [apply(model, stable, clean=c).attrs["candidates"] > 50 for c in (False, None)]
    [True, False]
    """
    model, cleaning, done = _prepared(model, clean, quality, None)
    blocks = _scored(model, catalogue, all_rows, cleaning, reading, stamp_reading, workers, done)
    frame = pd.DataFrame(table.concatenate(list(_ranked(model, blocks))))
    frame.attrs = dict(done)
    return frame


@spares_inputs
def write_candidates(
    output: PathLike,
    model: Model | PathLike,
    catalogue: Catalogues,
    *,
    all_rows: bool = False,
    clean: bool | None = None,
    quality: Quality | None = None,
    reading: Reading | None = None,
    stamp_reading: StampReading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Applied:
    """Write what `apply` would return, a block at a time.

    Parameters
    ----------
    output
        A table: CSV, ECSV, FITS, Parquet, HDF5, VOTable (.vot), MRT or LaTeX (.tex).
    model, catalogue, all_rows, clean, quality, reading, stamp_reading, workers
        As for `apply`.
    overwrite
        Replace a file that exists.

    Returns
    -------
    Applied

    Examples
    --------
    >>> variables = simgen.inject(simgen.grid(), seed=1)
    >>> dataset = trainkit.build(simgen.stable(simgen.Stable(sources=500), seed=1), variables)
    >>> done = write_candidates("found.csv", trainkit.train(dataset, seed=1).model, variables)
    >>> done["candidates"] > 0.8 * done["rows"]
    True
    """
    check_table_output(output, overwrite)
    model, cleaning, done = _prepared(model, clean, quality, output)
    meta = {
        "model": {"settings": model.settings, "seed": model.seed},
        "catalogues": [name_of(item) for item in expand(catalogue)],
        "cleaning": cleaning if done.cleaning else None,
    }
    with table_writer(output, meta=meta, overwrite=overwrite) as append:
        found = _scored(model, catalogue, all_rows, cleaning, reading, stamp_reading, workers, done)
        for chunk in _ranked(model, found, Path(output).parent):
            append(chunk)
    return done


def _prepared(
    model: Model | PathLike, clean: bool | None, quality: Quality | None, output: PathLike | None
) -> tuple[Model, Cleaning, Applied]:
    """Load a model, settle how epochs are treated, and start the summary."""
    model = model if isinstance(model, Model) else load_model(model)
    trained = Cleaning.recorded(model.meta)
    cleaning = trained.changed(clean, quality)
    if model.kind == "stamps" and cleaning != trained:
        raise InputError("`clean` and the settings of epoch quality have no effect on stamps.")
    done = Applied(output, model.name, None if model.kind == "stamps" else cleaning.epochs)
    return model, cleaning, done


def _scored(
    model: Model,
    catalogues: Catalogues,
    all_rows: bool,
    cleaning: Cleaning,
    reading: Reading | None,
    stamp_reading: StampReading | None,
    workers: Workers | None,
    done: Applied,
) -> Iterator[Table]:
    if not (found := expand(catalogues)):
        raise InputError("`catalogue` is an empty list; give at least one.")
    if model.kind == "stamps":
        from trainkit.stamps.scoring import scored_stamps

        if reading:
            refuse_changes(reading, vars(reading).keys() - {"date_order"}, "on stamps")
        done.notes.append(str(SkyRates(**model.meta.get("on_sky", {}))))
        yield from scored_stamps(model, found, stamp_reading, workers, done.counts)
        return
    if stamp_reading:
        refuse_changes(stamp_reading, ["labels", "channels"], "on light curves")
    names = tuple(dict.fromkeys(PAPER_FEATURES + model.features))
    reading = reading_for(found, reading)
    for item in found:
        name = name_of(item)
        with opened(item, names, reading, workers, done.output) as given:
            if epochs := assessed(given, cleaning, workers):
                done.quality[name] = epochs.summary()
            elif isinstance(given, FeatureBlock) and not given.meta.get("cleaning"):
                done.notes.append(
                    f"{name} holds only features, so its epochs were not checked: one bad epoch "
                    "makes a whole field vary. Give the light curves if you have them."
                )
            judge = partial(_judge, model, name, all_rows)
            for listed, tallies in feature_blocks(given, names, workers, epochs, judge):
                done.counts.update(tallies)
                if len(found) > 1:
                    listed["source_id"] = listed["source_id"].astype(str)
                    listed["catalogue"] = np.full(table.length(listed), name)
                yield listed
        read = Account.of(given.meta if isinstance(given, FeatureBlock) else outline(given).meta)
        done.counts.update({f"skipped: {why}": count for why, count in read.skipped.items()})
        done.read.update({name: dict(read)} if read.layout else {})
    done.notes.extend(_advice(done.counts))


def _advice(counts: Counter[str]) -> Iterator[str]:
    """Say what to do if no row is a candidate, or over a tenth are late or unlike the training."""
    if counts.get("candidates") == 0:
        yield (
            "No source passes the cut. If these were the model's stable sources, it learnt to "
            "reject them: rank them with `all_rows`, or use "
            "`trainkit train --false-positive-rate 0.01`."
        )
    if (late := counts["of_which_appear_late"]) > counts["rows"] / 10:
        yield (
            f"{late:,} rows start after their field's first image, and don't pass the cut. They "
            "are not judged, as they may have turned on; `trainkit search` tests that."
        )
    if (far := counts["outside_training"]) > counts["rows"] / 10:
        yield (
            f"{far:,} rows have a flux or a number of points far from any in training, so their "
            "scores mean little. Train on this survey, with `simgen inject --into`."
        )


def _judge(
    model: Model, name: str, all_rows: bool, block: FeatureBlock
) -> tuple[Table, dict[str, int]]:
    """Score a block with the model; give the rows to write, and the counts for the summary."""
    model.check_policy(block.policy, name)
    rows = block.rows
    if isinstance(classifier := model.classifiers.get(CLASSES), ClassModel):
        rows = table.take(rows, first_of_each_source(rows))
        named = class_table(classifier, classifier.likelihoods(rows), rows)
        return named, {"sources": len(named["class"])} | Counter(named["class"].tolist())
    if block.curves is not None and "new_source" not in rows:
        rows = rows | {"new_source": np.where(_appears(block.curves), POSSIBLY_NEW, NOT_NEW)}
    score = model.score(rows)
    # A simulated source that was never detected is not in any real catalogue.
    absent = (rows.get("detections", np.ones(len(score))) == 0) & ("peak" in rows)
    listed = np.flatnonzero(~absent & (all_rows | ~(score <= 0)))
    tallies = {
        "rows": ~absent,
        "candidates": score > 0,
        "of_which_new_sources": (score > 0) & is_new(rows),
        "not_judged": np.isnan(score) & ~absent,
        "of_which_appear_late": np.isnan(score) & ~absent & is_new(rows),
        "outside_training": model.outside(rows) & ~absent,
        "never_detected": absent,
        "trained_on_and_scored_out_of_fold": np.isfinite(model.held_out_scores(rows)),
    }
    counts = {kind: int(np.count_nonzero(mask)) for kind, mask in tallies.items()}
    return _verdicts(model, table.take(rows, listed), score[listed]), counts


def class_table(classifier: ClassModel, likelihoods: Array, rows: Table) -> Table:
    """Lay out the classes of sources as classes.csv holds them."""
    names = {
        "source_id": rows["source_id"],
        "field": rows.get("field", np.full(len(likelihoods), "")),
    }
    place = {name: rows[name] for name in ("ra", "dec") if name in rows}
    note = np.where(np.isnan(likelihoods[:, 0]), f"fewer than {FEWEST_POINTS} points", "")
    return names | classifier.name(likelihoods, rows) | place | {"note": note}


def _appears(curves: LightCurves) -> Array:
    """Mark each source and band whose first flux is above the threshold, and after the first image.

    This stands in for TraP's new-source rule where the images' rms is unknown. Such a source may
    have turned on, though its eta and V are those of a stable one.
    """
    curves = as_images(curves)[0]  # A source's own time in the first image is not late.
    runs = Runs(curves, *curves.by_band())
    flux, error, offsets = runs.usable
    filled = np.diff(offsets) > 0
    first, epoch = offsets[:-1][filled], curves.measurements["epoch"]
    covered = epoch[runs.offsets[:-1][filled]]
    if curves.policy != "vast":  # Its rows don't say which earlier images covered it.
        bounds = curves.pointings()
        covered = bounds[bounds.searchsorted(covered, "right") - 1]
    if "rejected" in curves.epochs:  # Nothing is late for missing those.
        kept = np.flatnonzero(~curves.epochs["rejected"])
        covered = kept[kept.searchsorted(covered)]
    late = runs.mjd[first] > curves.epochs["mjd"][covered]
    filled[filled] = late & (flux[first] > (curves.threshold or Detection.threshold) * error[first])
    return filled
