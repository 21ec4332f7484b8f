"""Search a survey and write its candidates with their report, or judge other curves as it did."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from simgen import table
from simgen.core.errors import InputError
from simgen.core.settings import Variability
from simgen.io.parts.pieces import by_name
from simgen.io.parts.scratch import Scratch
from simgen.io.settings import Reading
from simgen.io.tables.reading import TableLike
from simgen.io.tables.writing import check_table_output, table_writer, write_table
from simgen.pipeline.merging import stacked
from simgen.runtime.inputs import expand, note_inputs, spares_inputs
from simgen.runtime.output import PathLike, check_folder, staged_folder
from simgen.runtime.parallel import Workers, locally, parallel_map
from simgen.runtime.resume import resumable, scratch_run
from simgen.table import Table
from trainkit.catalogues import Catalogues, files_read, name_of
from trainkit.searching.batches import as_surveys, read_each
from trainkit.searching.found import OUTDATED, Found, verdicts_in
from trainkit.searching.labels import UNVETTED, known_sources, vetted_labels
from trainkit.searching.listing import counted, every_source, in_order, listed
from trainkit.searching.searcher import Rule, rules_in_use
from trainkit.searching.sensitivity.injecting import first_injections
from trainkit.searching.settings import Search
from trainkit.searching.storage.folder import (
    STATE,
    SUMMARY,
    read_batches,
    read_search,
    write_search,
)
from trainkit.searching.storage.updating import grow, with_changes
from trainkit.searching.survey import batches_in, images_in, run_search
from trainkit.variability.settings import Quality

FILES = ("candidates.csv", "changes.csv", "report.html", STATE, SUMMARY)
_ROWS_AT_ONCE = 2**15


@spares_inputs
def search(
    catalogue: Catalogues = (),
    settings: Search | None = None,
    *,
    output: PathLike | None = None,
    update: Found | PathLike | None = None,
    labels: "TableLike | None" = None,
    known: "TableLike | None" = None,
    rules: Sequence[Rule] = (),
    variability: Variability | None = None,
    quality: Quality | None = None,
    reading: Reading | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Found:
    """Test every source of a survey for each kind of change, at a stated false discovery rate.

    The null hypothesis is that a source changes no more than the steady sources like it do, once
    each image's gain is corrected. That null is learnt from the survey, and needs no labels. A
    source that changed is a `candidate`, or a `suspect` if a flag says that the instrument could
    have done it.

    Parameters
    ----------
    catalogue : path, table, LightCurves, or a list of them
        The light curves. A path may be a glob, and a source's rows may lie in several files.
        Large Parquet is streamed, and other files are read one at a time.
    settings : Search, optional
        The false discovery rate, and the kind and size of change to look for.
    output : path, optional
        A folder for `candidates.csv`, `report.html`, and the search itself: see `read_search`.
        With it the curves stay on disk, and a search that is killed carries on when run again.
    update : Found or path, optional
        An earlier search, whose rows are searched together with any in `catalogue`. Its verdicts
        carry over, as do its settings where none are given here. Its folder is only read, and
        `output` gains `changes.csv`.
    labels : path or table, optional
        Sources that you have vetted: `source_id`, `field` where IDs repeat, and `label`.
        They settle those sources' status and reorder the rest, but change no p-value.
    known : path or table, optional
        Sources that are known already, to be marked: `ra`, `dec` and perhaps `name`.
    rules : list of ChangeTest and Flag, optional
        Tests and flags of your own, beside the built-in ones. `Search.without` switches any off.
    variability : Variability, optional
        What to inject into the survey's own curves, to measure the search's completeness.
    quality : Quality, optional
        When an epoch is rejected.
    reading : Reading, optional
        What the catalogue leaves open, such as the unit of flux.
    seed : int, optional
        Fixes the injections. The p-values and the order don't depend on it.
    workers : Workers, optional
        Where the work runs.
    overwrite : bool
        Whether to replace a search in `output`.

    Returns
    -------
    Found
        Every source, best first.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=300, min_flux=0.5), seed=1)
    >>> curves.measurements["flux"][curves.offsets[7] + 4] *= 3
    >>> found = trainkit.search(curves, trainkit.Search(injections=0)).to_pandas()
    >>> print(*found.loc[0, ["source_id", "status", "kind"]])
    7 candidate flare
    """
    given = expand(catalogue)
    earlier = update if update is None or isinstance(update, Found) else read_search(update, rules)
    if earlier is not None:
        stored = earlier.recipe
        settings, variability = settings or stored.search, variability or stored.variability
        quality = quality or stored.quality
        if earlier.searcher is not None:
            rules = rules or earlier.searcher.own
            earlier.searcher.require(rules, settings.without)
        seed = earlier.provenance["seed"] if seed is None else seed
        reading = reading or (stored.reading_again() if given else stored.reading)
        if known is None and Path(earlier.provenance["known"] or "").is_file():
            known = earlier.provenance["known"]  # So that new sources are marked too.
    elif not given:
        raise InputError("give a catalogue to search, or an earlier search to `update`.")
    settings, variability = settings or Search(), variability or Variability()
    quality = (quality or Quality()) if settings.clean else None
    used = {"search": settings, "variability": variability, "quality": quality, "reading": reading}
    in_use = [rule.name for some in rules_in_use(settings, rules) for rule in some]
    if output:
        check_folder(output, FILES, overwrite)
    files, token = files_read([*given, update], reading, [Path(output or "", n) for n in FILES])
    with resumable(output or None, [used, in_use, token], seed, files) as run:
        with scratch_run(run) as on_disk:
            read = read_each(given, reading, scratch := Scratch(on_disk, workers))
            accounts = {name: pieces.like.account for name, pieces in read.items()}
            if earlier is None:
                read, added, before, recorded = as_surveys(read, scratch), None, {}, {}
            else:
                read, added = grow(earlier, name_of(update), read, scratch)
                before, recorded = earlier.provenance, earlier.recorded()
            del earlier  # Its list is large.
            names, catalogues = [*read], [*read.values()]
            # A fault in these must not wait till the end.
            if labels is not None or known is not None:
                _told(labels, known, every_source(catalogues, names), settings)
            searcher, sources, blocks = run_search(
                catalogues, names, settings, quality, rules, run, workers
            )
        del read, catalogues
        sources |= verdicts_in(recorded, sources) if recorded else {}
        sources |= _told(labels, known, sources, settings)
        provenance = {
            "catalogues": [*dict.fromkeys([*before.get("catalogues", ()), *accounts])],
            "labels": before.get("labels") if labels is None else name_of(labels),
            "known": before.get("known") if known is None else name_of(known),
            "recipe": used,
            "seed": run.seed,
        }
        epochs, images = images_in(blocks, quality)
        ranked, batches = in_order(sources), batches_in(blocks)
        found = Found(ranked, {}, searcher, batches, images, epochs, accounts, provenance)
        found = replace(found, injections=first_injections(found, run.seed, workers))
        found = replace(found, update=added and with_changes(added, found, recorded))
        if output:
            with staged_folder(output, FILES, overwrite, run.folder) as folder:
                _write(found, folder, workers)
            found = replace(found, batches=read_batches(output))
    return found


@spares_inputs
def apply_search(
    search: Found | PathLike,
    catalogue: Catalogues,
    *,
    output: PathLike | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Judge other curves of a survey with the calibration of its search.

    They are corrected with the survey's own references, and a curve that has a stored field and
    ID takes that one's place. Curves of other fields or times need references of their own. A
    catalogue that the calibration doesn't fit is refused: one of another band, depth or length.

    Parameters
    ----------
    search : Found or path
        A search, or its folder.
    catalogue : path, table, LightCurves, or a list of them
        The light curves.
    output : path, optional
        A table to write; its extension picks the format.
    reading : Reading, optional
        What the catalogue leaves open; by default as for the search.
    workers : Workers, optional
        Where the work runs.
    overwrite : bool
        Whether to replace `output`.

    Returns
    -------
    pandas.DataFrame
        Every source, best first, with the columns of `candidates.csv`. A `q_value` is what the
        source would have as one more of the survey's. A `note` says why one doesn't fit, and
        `attrs` holds the counts.

    Examples
    --------
    >>> curves = simgen.stable(simgen.Stable(sources=100, min_flux=0.5), seed=1)
    >>> found = trainkit.search(curves, trainkit.Search(injections=0))
    >>> curves.measurements["flux"][curves.offsets[7] + 4] *= 3
    >>> print(*apply_search(found, curves.select([6, 7])).loc[0, ["source_id", "status", "kind"]])
    7 candidate flare
    """
    if output is not None:
        check_table_output(output, overwrite)
    if not isinstance(search, Found):
        note_inputs(*(Path(search, name) for name in FILES))
    found = search if isinstance(search, Found) else read_search(search)
    given, reading = expand(catalogue), reading or found.recipe.reading_again()
    files, token = files_read([*given, search], reading, [Path(output or "")])
    outdated, found, parts = found.searcher is None, found.calibrated(workers)[0], []
    with resumable(output, [reading, token], 0, files) as run, scratch_run(run) as on_disk:
        read = read_each(given, reading, scratch := Scratch(on_disk, workers))
        for number, (name, curves) in enumerate((surveys := as_surveys(read, scratch)).items()):
            rows, size = found.judge_pieces(curves, scratch), len(curves)
            rows = table.take(rows, by_name(rows))
            rows |= {"input": np.full(size, number), "curve": np.arange(size)}
            rows["on_sky"] = table.group_keys(rows["on_sky"], rows["input"])
            parts.append(rows | ({"catalogue": np.full(size, name)} if len(surveys) > 1 else {}))
    del found  # Its list may be as large as this one.
    rows = listed(in_order(stacked(parts)))
    if output is not None:
        meta = {"search": name_of(search), "catalogues": list(read)}
        write_table(rows, output, meta=meta, overwrite=overwrite)
    frame = pd.DataFrame(rows)
    frame.attrs = {
        "output": output,
        **counted(rows),
        "warnings": [OUTDATED] * outdated,
        "not_fitted": dict(Counter(filter(None, rows["note"].tolist()))),
        "read": {name: dict(pieces.like.account) for name, pieces in read.items()},
    }
    return frame


def _told(
    labels: "TableLike | None", known: "TableLike | None", sources: Table, settings: Search
) -> Table:
    """Give the columns of `known_sources`, and each `label`: the new one, or else the earlier."""
    told = {} if known is None else known_sources(known, sources, settings.known_radius)
    if labels is not None:
        label = vetted_labels(labels, sources)
        told["label"] = np.where(label == UNVETTED, sources.get("label", label), label)
    return told


def _write(found: Found, folder: Path, workers: Workers | None) -> None:
    from trainkit.report.search import write_report

    def tables() -> None:
        listed = found.candidates
        with table_writer(folder / "candidates.csv") as append:
            for start in range(0, table.length(listed), _ROWS_AT_ONCE):
                append(table.take(listed, slice(start, start + _ROWS_AT_ONCE)))
        if found.changes is not None:
            write_table(found.changes, folder / "changes.csv")

    writers: list[Callable[[], None]] = [
        partial(write_search, folder, found),
        tables,
        partial(write_report, folder / "report.html", found),
    ]
    list(parallel_map(lambda write: write(), writers, locally(workers)))
