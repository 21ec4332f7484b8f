"""The search: correct each batch and measure it, then calibrate the tests and flags on them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.errors import InputError
from simgen.core.lazy import Lazy
from simgen.core.lightcurves import LightCurves
from simgen.io.parts.pieces import Pieces, packed, unpacked
from simgen.runtime.blocks import Block, copied, nested, part_of
from simgen.runtime.limits import require_memory
from simgen.runtime.parallel import Workers, locally, one_thread, parallel_map
from simgen.runtime.resume import Run
from simgen.table import Table
from trainkit.feature_table import curve_features
from trainkit.quality.epochs import EpochQuality
from trainkit.searching.batches import Batch, Unread, cut_up, read_batch
from trainkit.searching.flags.overlaps import compare_fields
from trainkit.searching.instrument.nulls import DESCRIBED_BY
from trainkit.searching.listing import FEATURES, named
from trainkit.searching.ranking import Ranking
from trainkit.searching.searcher import Rule, Searcher
from trainkit.searching.settings import Search
from trainkit.variability.settings import Quality

FEWEST_SOURCES = 50

_IMAGE = ("field_name", "band", "mjd")
_SAMPLE_ROWS = 2**20
_BYTES_OF_A_SOURCE = 1200


@one_thread()
def run_search(
    catalogues: Sequence[Pieces],
    names: list[str],
    settings: Search,
    quality: Quality | None,
    rules: Sequence[Rule],
    run: Run,
    workers: Workers | None,
) -> tuple[Searcher, Table, Sequence[Block]]:
    """Search catalogues as one survey.

    Returns
    -------
    The calibration; the judged sources, in no set order; and what `examine` gave for each batch,
    which stays in the run's folder if it has one.
    """
    if (usable := sum(int(np.sum(c.counts > 1)) for c in catalogues)) < FEWEST_SOURCES:
        raise InputError(
            f"a search learns from the survey's own sources, and needs {FEWEST_SOURCES} with two "
            f"or more points; there are {usable}. Use `trainkit features` or `trainkit apply`."
        )
    require_memory(
        f"ranking {usable:,} sources", _BYTES_OF_A_SOURCE * usable, "search part of the sky"
    )
    unread, sizes = cut_up(catalogues)
    first = int(np.searchsorted(np.cumsum(sizes), _SAMPLE_ROWS)) + 1
    sample = list(parallel_map(partial(read_batch, quality), unread[:first], workers))
    searcher = Searcher.begin([batch.corrected for batch, _ in sample], settings, quality, rules)
    tasks = Lazy(lambda n: sample[n] if n < first else unread[n], range(len(unread)))
    blocks = run.keep(partial(examine, searcher), tasks, workers, label="testing")
    sample.clear()
    needed = {*DESCRIBED_BY, "steady", *(f"{name}_sigma" for name in searcher.weights)}
    measured = ({n: c for n, c in rows.items() if n in needed} for rows in _sources(blocks))
    searcher = searcher.with_nulls(_stacked(measured, sum(map(len, catalogues))))
    sources = named(tested_sources(searcher, blocks, workers), catalogues, names)
    ranking = Ranking.fit(sources["p_value"])
    searcher = replace(searcher, ranking=ranking)
    sources |= compare(searcher, sources, blocks)
    searcher = searcher.with_limits(sources, ranking.q_values(sources["p_value"]) <= settings.fdr)
    if settings.top is not None:
        flagged = searcher.flags(sources) != ""
        searcher = replace(searcher, ranking=ranking.with_top(sources, flagged, settings))
    return searcher, sources | searcher.verdicts(sources), blocks


def examine(searcher: Searcher, task: Unread | tuple[Batch, Table]) -> Block:
    """Give all that a search needs of a batch: its `sources`, `images` and curves."""
    held, images = task
    batch, images = (
        (held, images) if isinstance(held, Batch) else read_batch(searcher.quality, (held, images))
    )
    curves, slim = batch.corrected, batch.slimmed()
    sources = searcher.measure(searcher.series(curves)) | _usual_features(curves)
    places = {name: curves.sources[name] for name in ("input", "curve", "patch")}
    places |= {"row": np.arange(len(curves)), "length": batch.raw.counts}
    sources |= {name: column.astype(np.int32) for name, column in places.items()}
    if "truth_id" in curves.sources and "given" not in curves.sources:
        # Only a simulated survey holds sources that were never detected.
        sources = table.take(sources, sources["detected"])
    if images:
        keys = table.group_keys(*(curves.epochs[n] for n in _IMAGE if n in curves.epochs))
        field = curves.epochs.get("field_name", images["field"].astype(str))
        told = np.isfinite(images["gain"]) | images["rejected"] | images["shared"]
        images = table.take(images | {"field": field, "image": keys}, told)
        images = nested(images=images) | {"image_keys": keys}
    return nested(sources=sources, raw=packed(slim.raw), corrected=packed(slim.corrected)) | images


def tested_sources(searcher: Searcher, blocks: Sequence[Block], workers: Workers | None) -> Table:
    """Give every source its p-value, and the number of its `batch`."""
    counts = [len(rows["row"]) for rows in _sources(blocks)]
    sources = _stacked(parallel_map(searcher.test, _sources(blocks), locally(workers)), sum(counts))
    return sources | {"batch": np.repeat(np.arange(len(blocks), dtype=np.int32), counts)}


def compare(searcher: Searcher, sources: Table, blocks: Sequence[Block]) -> Table:
    """Ask other fields about the sources that changed."""
    changed = searcher.ranking.q_values(sources["p_value"]) <= searcher.settings.fdr
    return compare_fields(sources, changed, batches_in(blocks))


def batches_in(blocks: Sequence[Block]) -> Sequence[Batch]:
    """Give each batch's curves, as they are asked for."""
    return Lazy(_batch_in, blocks)


def images_in(blocks: Sequence[Block], quality: Quality | None) -> tuple[EpochQuality | None, int]:
    """Gather the images of which anything was found, and count all.

    Each patch of a field has its own row for an image, and they share a key, `image`.
    """
    if quality is None:
        return None, 0
    found = table.in_common([copied(part_of(block, "images")) for block in blocks])
    count = len(pd.unique(np.concatenate([block["image_keys"] for block in blocks])))
    return EpochQuality(found, quality), count


def _sources(blocks: Sequence[Block]) -> Iterator[Table]:
    return (part_of(block, "sources") for block in blocks)


def _stacked(tables: Iterable[Table], most_rows: int) -> Table:
    """Stack a table for each batch, without holding the result twice."""
    stack = table.Stack(most_rows)
    for rows in tables:
        stack.append(rows)
    return stack.table


def _batch_in(block: Block) -> Batch:
    return Batch(*(unpacked(part_of(block, name)) for name in ("raw", "corrected")))


def _usual_features(curves: LightCurves) -> Table:
    """Give the `FEATURES` of each source's most variable band, and that `band`."""
    rows = curve_features(curves, [name for name in FEATURES if name != "points"])
    order = np.argsort(-rows["eta_sigma"], kind="stable")
    best = order[np.unique(rows["curve"][order], return_index=True)[1]]
    features = {name: rows[name][best] for name in FEATURES}
    return features | {"band": rows.get("band", np.full(len(order), ""))[best]}
