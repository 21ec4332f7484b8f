"""A trained model applied to catalogues."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simgen import table
from simgen.io.output import PathLike
from simgen.io.settings import Reading
from simgen.io.tables import check_table_output, table_writer
from simgen.parallel import Workers
from simgen.stamps.settings import StampReading
from simgen.table import Array, Table
from trainkit.building import Catalogues, expand, name_of
from trainkit.feature_table import feature_blocks
from trainkit.models.storage import load_model
from trainkit.models.trained import NEW_SOURCE, VARIABLE, Model, is_new
from trainkit.ranking import best_first
from trainkit.settings import PAPER_FEATURES

if TYPE_CHECKING:
    import pandas as pd

_NAMING = ("source_id", "field", "band")
_DESCRIBING = ("points", "sigma_best", "sigma_worst", "ra", "dec", "family", "peak", "quiescent")
_STATUS = np.array(["stable", "candidate", "not_judged"])


def verdicts(model: Model, rows: Table, score: Array) -> Table:
    """Lay out scored rows as a table of candidates.

    `status` is candidate, stable or not_judged; `note` says why a row was not judged; and
    `outside_training` marks a flux or a number of points far from any that the model has seen.
    """
    new, unjudged = is_new(rows), np.isnan(score)
    notes = np.array(
        ["", "no usable eta or V", "no model for this channel", "no usable significance"]
    )
    note = np.where(new, 3, 1)
    note[~np.where(new, NEW_SOURCE in model.classifiers, VARIABLE in model.classifiers)] = 2
    laid_out = {name: rows[name] for name in _NAMING if name in rows} | {
        "score": score,
        "status": _STATUS[(score > 0) + 2 * unjudged],
        "channel": np.array([VARIABLE, NEW_SOURCE])[new * 1],
    }
    if model.families is not None:
        chosen = np.flatnonzero((score > 0) & model.classifiers[VARIABLE].can_judge(rows))
        laid_out["likely_family"] = np.zeros(len(score), model.families.classes_.dtype)
        if len(chosen):
            values = model.classifiers[VARIABLE].matrix(rows)[chosen]
            laid_out["likely_family"][chosen] = model.families.predict(values)
    for name in (*PAPER_FEATURES, *model.features, *_DESCRIBING):
        if name in rows:
            laid_out[name] = rows[name]
    return laid_out | {"outside_training": model.outside(rows), "note": notes[note * unjudged]}


def apply(
    model: Model | PathLike,
    catalogue: Catalogues,
    *,
    all_rows: bool = False,
    reading: Reading | None = None,
    stamp_reading: StampReading | None = None,
    workers: Workers | None = None,
) -> "pd.DataFrame":
    """Give the candidates of one or more catalogues, best first, then the rows not judged.

    A score above zero marks a candidate; with `all_rows`, the stable rows are listed too.
    A real/bogus model takes stamps, and lists every one.
    """
    import pandas as pd

    model = model if isinstance(model, Model) else load_model(model)
    blocks = _scored(model, catalogue, all_rows, reading, stamp_reading, workers, Counter())
    return pd.DataFrame(table.concatenate(list(best_first(blocks))))


def write_candidates(
    output: PathLike,
    model: Model | PathLike,
    catalogue: Catalogues,
    *,
    all_rows: bool = False,
    reading: Reading | None = None,
    stamp_reading: StampReading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write what `apply` would return, a block at a time, and give a summary."""
    check_table_output(output, overwrite)
    model = model if isinstance(model, Model) else load_model(model)
    counts: Counter[str] = Counter()
    meta = {
        "model": {"settings": model.settings, "seed": model.seed},
        "catalogues": [name_of(item) for item in expand(catalogue)],
    }
    with table_writer(output, meta=meta, overwrite=overwrite) as append:
        blocks = _scored(model, catalogue, all_rows, reading, stamp_reading, workers, counts)
        for chunk in best_first(blocks, Path(output).parent):
            append(chunk)
    return {"output": output, "model": model.name, **counts}


def _scored(
    model: Model,
    catalogues: Catalogues,
    all_rows: bool,
    reading: Reading | None,
    stamp_reading: StampReading | None,
    workers: Workers | None,
    counts: Counter[str],
) -> Iterator[Table]:
    found = expand(catalogues)
    if model.kind == "stamps":
        from trainkit.stamps.scoring import scored_stamps

        yield from scored_stamps(model, found, stamp_reading, workers, counts)
        return
    streams = [_scored_one(model, item, all_rows, reading, workers, counts) for item in found]
    if len(found) == 1:
        yield from streams[0]
        return
    # Catalogues differ in their columns, so the first block of each is seen before any is given.
    firsts = [next(stream) for stream in streams]
    blank = {
        n: np.array("" if c.dtype.kind == "U" else np.nan) for f in firsts for n, c in f.items()
    }
    for item, first, rest in zip(found, firsts, streams, strict=True):
        for block in chain([first], rest):
            size = table.length(block)
            block["source_id"] = block["source_id"].astype(str)
            filled = {name: block.get(name, np.full(size, blank[name])) for name in blank}
            yield filled | {"catalogue": np.full(size, name_of(item))}


def _scored_one(
    model: Model,
    catalogue: Any,
    all_rows: bool,
    reading: Reading | None,
    workers: Workers | None,
    counts: Counter[str],
) -> Iterator[Table]:
    names = tuple(dict.fromkeys(PAPER_FEATURES + model.features))
    for number, block in enumerate(
        feature_blocks(catalogue, names, workers=workers, reading=reading)
    ):
        model.check_policy(block.policy, name_of(catalogue))
        rows, score = block.rows, model.score(block.rows)
        # A simulated source that was never detected is not in any real catalogue.
        detected = rows.get("detections", np.ones(len(score))) > 0
        listed = np.flatnonzero(detected & (all_rows | ~(score <= 0)))
        tallies = {
            "rows": detected,
            "candidates": score > 0,
            "of_which_new_sources": (score > 0) & is_new(rows),
            "not_judged": np.isnan(score) & detected,
            "outside_training": model.outside(rows) & detected,
            "never_detected": ~detected,
        }
        counts.update({name: int(np.count_nonzero(mask)) for name, mask in tallies.items()})
        if number == 0:
            counts.update(
                {f"skipped: {why}": n for why, n in block.meta.get("skipped", {}).items()}
            )
        yield verdicts(model, table.take(rows, listed), score[listed])
