"""Hybrid sets: stable and variable inputs, labelled and joined (the paper's section 2.3)."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simgen import table
from simgen.core.account import Account
from simgen.core.errors import InputError
from simgen.core.lightcurves import NOT_NEW, LightCurves
from simgen.core.results import Summary, plain
from simgen.io import hdf5
from simgen.io.batches import batches
from simgen.io.curves import append_curves
from simgen.io.options import reading_for
from simgen.io.parts.pieces import Pieces
from simgen.io.settings import Reading
from simgen.pipeline.merging import on_epochs
from simgen.runtime.inputs import expand, spares_inputs
from simgen.runtime.limits import require_disk
from simgen.runtime.output import PathLike, staged
from simgen.runtime.parallel import Workers
from simgen.table import Table, rows_with
from trainkit.catalogues import Catalogues, name_of
from trainkit.feature_table import (
    Catalogue,
    FeatureBlock,
    cleaned,
    feature_blocks,
    opened,
)
from trainkit.hybrid.checks import SAMPLE, check_hybrid
from trainkit.hybrid.dataset import FORMAT, Dataset, invisible
from trainkit.hybrid.epochs import Treatment
from trainkit.quality.epochs import EpochQuality
from trainkit.settings import PAPER_FEATURES
from trainkit.variability.selection import spelt_out
from trainkit.variability.settings import Cleaning, Quality

# What describes a row, with its value where an input doesn't say.
_DESCRIPTION: dict[str, Any] = {
    "field": "",
    "band": "",
    "ra": np.nan,
    "dec": np.nan,
    "points": np.int32(-1),
    "new_source": np.int8(NOT_NEW),
    "sigma_best": np.nan,
    "sigma_worst": np.nan,
    "threshold": np.nan,
    "peak": np.nan,
    "quiescent": np.nan,
    "visibility": np.nan,
    "curve": np.int64(-1),
}


@dataclass(frozen=True, kw_only=True)
class WrittenSet(Summary):
    """What `write_build` wrote.

    Attributes
    ----------
    output, features, policy
        The file, the columns that a model may learn from, and the forced-fit policy.
    stable, variable
        The rows of each class: in the `variable_search`, of a `new_source`, `undetected`, and
        `invisible`.
    cleaning, quality
        The epochs that are treated (all, bad or none), and what was done to each input's.
    read
        How each table was read.
    checks
        How far origin alone separates the classes.
    """

    output: PathLike
    stable: dict[str, int]
    variable: dict[str, int]
    features: tuple[str, ...]
    policy: str | None
    cleaning: str
    quality: dict[str, dict[str, Any]]
    read: dict[str, dict[str, Any]]
    checks: dict[str, Any]


def build(
    stable: Catalogues,
    variable: Catalogues,
    *,
    features: Sequence[str] = (),
    clean: bool = True,
    quality: Quality | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
) -> Dataset:
    """Label stable and variable catalogues, and join them in memory.

    There is a row for each source and band. A source that the new-source rule flagged belongs
    to the margin's channel, and any other to the variable search. Those never detected get no
    row, nor do injections with a `visibility` below 1 sigma; both are counted.

    Parameters
    ----------
    stable, variable
        Light curves or features, as files, glob patterns or tables; or lists of them.
    features
        Any to add to the paper's four.
    clean
        Drop bad epochs and divide out the others' gains, which the stable sources measure for
        both classes. The set records this, so that its models treat other curves alike.
    quality
        When an epoch is bad.
    reading
        How to read a pipeline's export.
    workers
        How to share out the work.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=200), seed=1)
    >>> dataset = build(stable, simgen.inject(simgen.grid(), seed=1))
    >>> dataset.to_pandas().query("label == 1")["family"].nunique()
    8
    """
    return _assemble(
        stable, variable, features, Cleaning().changed(clean, quality), reading, workers
    )


@spares_inputs
def write_build(
    output: PathLike,
    stable: Catalogues,
    variable: Catalogues,
    *,
    features: Sequence[str] = (),
    clean: bool = True,
    quality: Quality | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> WrittenSet:
    """Write what `build` would return, with the light curves, in flat memory.

    Parameters
    ----------
    output
        An HDF5 file.
    stable, variable, features, clean, quality, reading, workers
        As for `build`.
    overwrite
        Replace a file that exists.

    Returns
    -------
    WrittenSet

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=50), seed=1)
    >>> written = write_build("hybrid.h5", stable, simgen.inject(simgen.grid(), seed=1))
    >>> sum(written.variable.values())
    440
    """
    cleaning = Cleaning().changed(clean, quality)
    files = [c for c in expand(stable) + expand(variable) if isinstance(c, Path)]
    require_disk(output, 1.6 * sum(path.stat().st_size for path in files))
    with staged(output, overwrite) as path, hdf5.create(path, FORMAT, {}) as file:
        empty = _assemble(stable, variable, features, cleaning, reading, workers, file, output)
        hdf5.write_meta(file, empty.header())
    # Injections carry the account of their hosts' catalogue, which would only repeat it.
    tables = [one for one in empty.meta["inputs"] if one["meta"].get("origin") != "hybrid"]
    accounts = {one["path"]: Account.of(one["meta"]) for one in tables}
    return WrittenSet(
        output=output,
        stable=dict(total_counts(empty, "stable")),
        variable=dict(total_counts(empty, "variable")),
        features=empty.features,
        policy=empty.policy,
        cleaning=empty.meta["cleaning"]["epochs"],
        quality=empty.treated(),
        read={name: dict(account) for name, account in accounts.items() if account.layout},
        checks=empty.meta["checks"],
    )


def _sample(stored: Any, dataset: Dataset) -> Table:
    """Read evenly spaced rows of each input, enough for the checks."""
    sizes = [
        d["counts"]["variable_search"] + d["counts"]["new_source"] for d in dataset.meta["inputs"]
    ]
    spans = pairwise(accumulate(sizes, initial=0))
    return table.concatenate(
        [hdf5.read_table(stored, slice(a, b, (b - a) // (2 * SAMPLE) + 1)) for a, b in spans]
    )


def total_counts(dataset: Dataset, label: str) -> Counter[str]:
    """Add up the counts of the `stable` or of the `variable` inputs."""
    total: Counter[str] = Counter()
    for described in dataset.meta["inputs"]:
        if described["label"] == label:
            total.update(described["counts"])
    return total


def _assemble(
    stable: Catalogues,
    variable: Catalogues,
    extra: Sequence[str],
    cleaning: Cleaning,
    reading: Reading | None,
    workers: Workers | None,
    file: h5py.File | None = None,
    output: PathLike | None = None,
) -> Dataset:
    """Label the inputs' rows a block at a time, and join them.

    With the open `file` of an `output`, the rows and their light curves go there and not into the
    dataset, and the checks are run.
    """
    names, treatment = spelt_out([*PAPER_FEATURES, *extra]), Treatment(cleaning, workers)
    inputs: list[dict[str, Any]] = []
    hosts: list[Table] = []
    kept: list[Table] = []
    samples: list[LightCurves] = []
    labelled = _labelled(stable, variable)
    reading = reading_for([catalogue for _, catalogue in labelled], reading)
    for number, (label, catalogue) in enumerate(labelled):
        counts: Counter[str] = Counter()
        curves_before = 0
        with opened(catalogue, names, reading, workers, output) as given:
            if file and label == "stable" and not (samples or isinstance(given, FeatureBlock)):
                samples.append(batches(given)[0].select(slice(SAMPLE)))
            epochs = (treatment.of_stable if label == "stable" else treatment.of_variable)(given)
            blocks = feature_blocks(given, names, workers, epochs)
            if file and isinstance(given, Pieces):
                blocks = _on_one_table_of_epochs(blocks, given, epochs)
            for block in blocks:
                if len(inputs) == number:
                    meta = block.meta | ({"quality": epochs.summary()} if epochs else {})
                    named = {"path": name_of(catalogue), "label": label, "policy": block.policy}
                    inputs.append(named | {"counts": counts, "meta": meta})
                    _check_policies(inputs)
                rows = _rows(_with_hosts_groups(block, label, hosts), label, number, names, counts)
                if file and block.curves is not None:
                    append_curves(file.require_group(f"curves/{number}"), block.curves)
                    rows["curve"] += curves_before
                    curves_before += len(block.curves)
                else:
                    rows["curve"][:] = -1
                if file:
                    hdf5.append_table(file, "rows", rows)
                else:
                    kept.append(rows)
    policy = next((described["policy"] for described in inputs if described["policy"]), None)
    meta = {"inputs": inputs, "cleaning": plain(treatment.cleaning)}
    dataset = Dataset({}, names, policy=policy, meta=meta)
    for label in ("stable", "variable"):
        total = total_counts(dataset, label)
        if total["variable_search"] + total["new_source"] == 0:
            raise InputError(
                f"the {label} inputs hold no detected source"
                f"{' that visibly varies' * bool(total['invisible'])}; a set needs both classes."
            )
    if not file:
        return replace(dataset, rows=table.concatenate(kept))
    checks = check_hybrid(replace(dataset, rows=_sample(file["rows"], dataset)), file, *samples)
    return replace(dataset, meta=meta | {"checks": checks})


def _on_one_table_of_epochs(
    blocks: Iterable[FeatureBlock], pieces: Pieces, epochs: EpochQuality | None
) -> Iterator[FeatureBlock]:
    """Renumber each piece's epochs as rows of the whole survey's table, which a set stores."""
    every, rows = pieces.epochs()
    every = cleaned(replace(pieces.like, epochs=every), epochs).epochs
    for block, own in zip(blocks, rows, strict=True):
        yield replace(block, curves=block.curves and on_epochs(block.curves, every, own))


def _labelled(stable: Catalogues, variable: Catalogues) -> list[tuple[str, Catalogue]]:
    lists = {"stable": expand(stable), "variable": expand(variable)}
    for label, catalogues in lists.items():
        if not catalogues:
            raise InputError(f"a set needs both classes; give `{label}`.")
    paths = [{c.resolve() for c in found if isinstance(c, Path)} for found in lists.values()]
    for path in paths[0] & paths[1]:
        raise InputError(f"{path.name} is given as both stable and variable; narrow the pattern.")
    return [(label, catalogue) for label, found in lists.items() for catalogue in found]


def _check_policies(inputs: list[dict[str, Any]]) -> None:
    known = [described for described in inputs if described["policy"]]
    if known and known[0]["policy"] != known[-1]["policy"]:
        first, last = known[0], known[-1]
        raise InputError(
            f"{first['path']} has the forced-fit policy '{first['policy']}' and {last['path']} has "
            f"'{last['policy']}', so eta and V differ; simulate with the same `policy`."
        )


def _with_hosts_groups(block: FeatureBlock, label: str, hosts: list[Table]) -> FeatureBlock:
    """Give each injection the group of its host, so that no split parts them.

    The IDs and groups of a stable block are added to `hosts`. A host is then found by its ID, since
    its group can differ between its curves and its features, or between two releases.
    """
    rows = block.rows
    if label == "stable" and "host_id" not in rows:
        names: Table = {n: rows[n] for n in ("source_id", "field", "group") if n in rows}
        # The last match below wins, and a real source is the likelier host.
        hosts.insert(len(hosts) * (block.meta.get("origin", "real") == "real"), names)
    if "host_id" not in rows:
        return block
    groups = rows["group"].copy()
    settled = np.isin(groups, np.concatenate([groups[:0], *(known["group"] for known in hosts)]))
    for known in hosts if not settled.all() else []:
        fields = ["field"] if "field" in known and "field" in rows else []
        theirs = table.group_keys(known["source_id"].astype(str), *(known[n] for n in fields))
        ours = table.group_keys(rows["host_id"].astype(str), *(rows[n] for n in fields))
        row = rows_with(theirs, ours)
        found = ~settled & (row >= 0)
        groups[found] = known["group"][row[found]]
    return replace(block, rows=rows | {"group": groups})


def _rows(
    block: FeatureBlock, label: str, number: int, names: Sequence[str], counts: Counter[str]
) -> Table:
    """Give a block's detected and visible rows, in a set's columns, and add them to `counts`."""
    given = block.rows
    detected = given.get("points", np.ones(table.length(given))) != 0
    hidden = detected & invisible(given) & (label == "variable")
    kept = np.flatnonzero(detected & ~hidden)
    source_id = given["source_id"][kept]
    if source_id.dtype.kind in "iu":
        source_id = source_id.astype(f"U{len(str(np.abs(source_id).max(initial=0))) + 1}")
    rows = {
        "source_id": source_id,
        "label": np.full(len(source_id), label == "variable", np.int8),
        "group": given["group"][kept],
        "input": np.full(len(source_id), number, np.int32),
        "origin": np.full(len(source_id), block.meta.get("origin", "real")),
    }
    rows |= {name: given[name][kept].astype(float, copy=False) for name in names}
    # A component's name is the user's name for a class, so it is what models and exports call it.
    if "family" in given:
        given = given | {
            "base_family": given["family"],
            "family": given.get("component", given["family"]),
        }
    blanks = _DESCRIPTION | {"family": label, "base_family": ""}
    rows |= table.take(table.completed(given, blanks), kept)
    new = int(np.count_nonzero(rows["new_source"] != NOT_NEW))
    counts.update(
        variable_search=len(kept) - new, new_source=new, undetected=int((~detected).sum())
    )
    counts.update({"invisible": int(hidden.sum())} if label == "variable" else {})
    return rows
