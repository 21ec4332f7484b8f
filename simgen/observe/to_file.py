"""Injections that go straight to a file: flat in memory, and resumed if they are interrupted."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simgen import table
from simgen.core.account import Account
from simgen.core.lightcurves import NOT_NEW, LightCurves
from simgen.core.photometry import frequencies
from simgen.core.results import Summary
from simgen.core.settings import Detection, Noise, Stable, Survey, Variability
from simgen.io.checkpoint import GrowingFile
from simgen.io.curves import FORMAT, append_curves, read_curves, write_curves
from simgen.io.hdf5 import TABLE_FORMATS, read_meta
from simgen.io.settings import Reading
from simgen.observe.injection import Plan, late_events, plan_injection, plan_stable
from simgen.runtime.inputs import spares_inputs
from simgen.runtime.limits import require_disk
from simgen.runtime.output import PathLike, check_output, publish
from simgen.runtime.parallel import Workers, parallel_map
from simgen.runtime.resume import resumable
from simgen.sources.families import Family, supplied_to
from simgen.sources.mixes import Mixture
from simgen.sources.registry import family_name, known_families, parameters_of
from simgen.sources.survey import log_account
from simgen.sources.truth import Truth
from simgen.table import Table

_BLOCKS_PER_TASK = 4


@dataclass(frozen=True, kw_only=True)
class Observed(Summary):
    """What a file of simulated light curves holds.

    Attributes
    ----------
    output, policy, seed
        The file, its detection policy, and the seed that repeats it.
    sources, detected, never_detected, new_sources
        Counts of the sources. New ones are those that the new-source rule flags.
    images, measurements
        Counts of the images, and of the measurements that were recorded.
    resumed_blocks
        The blocks that were taken over from an interrupted run.
    threshold, skipped
        Of a real catalogue: its threshold in rms, and its unusable rows by reason.
    catalogue, epoch_table
        How each was read, and which defaults stand in for what a table of epochs lacks.
    misfit
        Of a fitted population: see `fit_like`.
    warning
        Why the result may not be what was meant.
    """

    output: PathLike
    sources: int
    detected: int
    never_detected: int
    new_sources: int
    images: int
    measurements: int
    policy: str | None
    seed: int
    resumed_blocks: int | None = None
    threshold: float | None = None
    skipped: dict[str, int] | None = None
    catalogue: Account | None = None
    epoch_table: Account | None = None
    misfit: float | None = None
    warning: str | None = None


@spares_inputs
def write_injection(
    output: PathLike,
    truth: Truth,
    realisations: int = 1,
    *,
    survey: Survey | None = None,
    noise: Noise | None = None,
    detection: Detection | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Observed:
    """Write what `inject` would return, a block at a time.

    Parameters
    ----------
    output
        HDF5, or a table as for `write_curves`. An interrupted run carries on when it is repeated.
    truth, realisations, survey, noise, detection, seed, workers
        As for `inject`.
    overwrite
        Replace an existing result, though never an input.

    Returns
    -------
    Observed
        The counts of what was written, and the seed.

    Examples
    --------
    >>> written = simgen.write_injection("curves.h5", simgen.grid(), realisations=2, seed=1)
    >>> written.sources, len(simgen.read_curves("curves.h5"))
    (880, 880)
    """
    plan = partial(plan_injection, truth, realisations, survey, noise, detection)
    summary = _write_plan(
        output, plan, table.digest(truth.columns), _families_in(truth), seed, workers, overwrite
    )
    summary = replace(summary, epoch_table=log_account(survey or truth.survey))
    if late := late_events(truth, survey):
        return replace(summary, warning=f"The events of {late:,} curves come after the last epoch.")
    return summary


@spares_inputs
def write_injection_into(
    output: PathLike,
    catalogue: LightCurves | PathLike,
    variability: Variability | Truth | None = None,
    realisations: int = 1,
    *,
    reading: Reading | None = None,
    families: Iterable[Family] = (),
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Observed:
    """Write what `inject_into` would return, a block at a time.

    Parameters
    ----------
    output
        HDF5, or a table as for `write_curves`. An interrupted run carries on when it is repeated.
    catalogue, variability, realisations, reading, families, seed, workers
        As for `inject_into`.
    overwrite
        Replace an existing result, though never an input.

    Returns
    -------
    Observed
        The counts of what was written, and the seed.

    Examples
    --------
    >>> hosts = simgen.stable(simgen.Stable(sources=50, min_flux=1), seed=1)
    >>> simgen.write_injection_into("hybrid.h5", hosts, realisations=2, seed=1).sources
    100
    """
    from simgen.observe.into_catalogue import plan_implantation, read_hosts

    check_output(output, overwrite)
    hosts = read_hosts(catalogue, reading)
    families = list(families)
    plan = partial(plan_implantation, hosts, variability, realisations, families)
    content = [table.digest(hosts.curves.measurements)]
    if isinstance(variability, Truth):
        content.append(table.digest(variability.columns))
        used = _families_in(variability)
    else:
        mixture = Mixture.chosen(variability or Variability(), known_families(families))
        content += map(table.digest, filter(None, mixture.rows))
        used = [mixture.families[name] for name in mixture.names]
    summary = _write_plan(output, plan, content, used, seed, workers, overwrite)
    meta = hosts.curves.meta
    return replace(
        summary,
        threshold=hosts.threshold,
        skipped=meta.get("skipped"),
        catalogue=Account.of(meta) if "layout" in meta else None,
    )


@spares_inputs
def write_stable(
    output: PathLike,
    settings: Stable | None = None,
    *,
    like: LightCurves | PathLike | None = None,
    reading: Reading | None = None,
    survey: Survey | None = None,
    noise: Noise | None = None,
    detection: Detection | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> Observed:
    """Write what `stable` would return, a block at a time.

    Parameters
    ----------
    output
        HDF5, or a table as for `write_curves`. An interrupted run carries on when it is repeated.
    settings, survey, noise, detection, seed, workers
        As for `stable`.
    like
        Light curves or a table of features, to which `fit_like` fits all the settings but the
        number of sources.
    reading
        How to read `like`, where that can't be told from it.
    overwrite
        Replace an existing result, though never an input.

    Returns
    -------
    Observed
        The counts of what was written, and the seed.

    Examples
    --------
    >>> written = simgen.write_stable("stable.h5", simgen.Stable(sources=50, min_flux=1), seed=1)
    >>> written.detected, written.measurements
    (50, 500)
    """
    fit: dict[str, Any] = {"epoch_table": log_account(survey)}
    if like is not None:
        from simgen.observe.fit_stable import fit_like

        check_output(output, overwrite)
        fitted = fit_like(like, reading=reading)
        settings = replace(fitted.stable, sources=(settings or Stable()).sources)
        survey, noise, detection = fitted.survey, fitted.noise, fitted.detection
        fit = {"misfit": fitted.misfit, "warning": fitted.warning}
        fit["catalogue"] = fitted.account if fitted.account and fitted.account.layout else None
    plan = partial(plan_stable, settings, survey, noise, detection)
    return replace(_write_plan(output, plan, None, [], seed, workers, overwrite), **fit)


def _write_plan(
    output: PathLike,
    plan_with: Callable[[int], Plan],
    content: Any,
    families: list[Family],
    seed: int | None,
    workers: Workers | None,
    overwrite: bool,
) -> Observed:
    """Carry out the plan that `plan_with(seed)` gives. `content` identifies its other inputs."""
    check_output(output, overwrite)
    draft = plan_with(0)
    require_disk(output, draft.size)
    # A table of epochs or a user's family can change under its name, so what they give counts.
    own = [family for family in families if family not in known_families().values()]
    identity = [
        draft.meta,
        content,
        table.digest(draft.epochs),
        [_behaviour(f, draft.epochs) for f in own],
    ]
    files = [Path(family.__code__.co_filename) for family in own if hasattr(family, "__code__")]
    with resumable(output, identity, seed, [file for file in files if file.is_file()]) as run:
        assert run.folder is not None
        plan, path = plan_with(run.seed), run.folder / Path(output).name
        if as_table := path.suffix.lower() in TABLE_FORMATS:
            path = path.with_suffix(".h5")
        starts = plan.blocks
        tasks = [starts[i : i + _BLOCKS_PER_TASK] for i in range(0, len(starts), _BLOCKS_PER_TASK)]
        with GrowingFile(path, FORMAT) as growing:
            counts = Counter(growing.progress)
            resumed = counts["tasks"]
            for block in parallel_map(
                partial(_make, plan), tasks[resumed:], workers, label="injecting"
            ):
                counts = counts + Counter(
                    tasks=1,
                    measurements=int(block.offsets[-1]),
                    detected=int(np.count_nonzero(block.counts)),
                    new=int(np.sum(block.sources.get("new_source", NOT_NEW) != NOT_NEW)),
                )
                with growing.appending(counts) as file:
                    append_curves(file, block)
            policy = read_meta(growing.file)["policy"]
        if as_table:
            whole, path = read_curves(path), run.folder / Path(output).name
            write_curves(whole, path, overwrite=True)
        check_output(output, overwrite)
        run.finish()
        publish(path, Path(output))
    return Observed(
        output=output,
        sources=plan.sources,
        detected=counts["detected"],
        never_detected=plan.sources - counts["detected"],
        new_sources=counts["new"],
        images=table.length(plan.epochs),
        measurements=counts["measurements"],
        policy=policy,
        seed=run.seed,
        resumed_blocks=resumed or None,
    )


def _families_in(truth: Truth) -> list[Family]:
    names = table.factorise(truth.columns["family"])[0].tolist()
    return [truth.families[family_name(name, truth.families)] for name in names]


def _behaviour(family: Family, epochs: Table) -> list[Any]:
    """Identify a family by its defaults, and by the values that it has with them on a survey."""
    defaults = {name: np.array([[value]]) for name, value in parameters_of(family).items()}
    told = dict.fromkeys(supplied_to(family), frequencies(epochs)[:1, np.newaxis])
    with np.errstate(all="ignore"):
        return [defaults, family(np.linspace(0, np.ptp(epochs["mjd"]), 256), **defaults, **told)]


def _make(plan: Plan, starts: range) -> LightCurves:
    return LightCurves.concatenate([plan.block(start) for start in starts])
