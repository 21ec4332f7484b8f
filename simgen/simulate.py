"""Injections that go straight to a file: flat in memory, and resumed if they are interrupted."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simgen import table
from simgen.families import Family
from simgen.injection import Plan, late_events, plan_injection, plan_stable
from simgen.io.curves import write_curves
from simgen.io.output import PathLike, check_output
from simgen.io.settings import Reading
from simgen.lightcurves import NOT_NEW, LightCurves
from simgen.limits import require_disk
from simgen.parallel import Workers
from simgen.resume import Block, resumable
from simgen.settings import Detection, Noise, Stable, Survey, Variability
from simgen.truth import Truth

_BLOCKS_PER_TASK = 4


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
) -> dict[str, Any]:
    """Write what `inject` would return, and give a summary of it."""
    plan = partial(plan_injection, truth, realisations, survey, noise, detection)
    summary = write_plan(output, plan, _content(truth), seed, workers, overwrite)
    if late := late_events(truth, survey):
        summary["warning"] = f"The events of {late:,} curves come after the last epoch."
    return summary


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
) -> dict[str, Any]:
    """Write what `inject_into` would return, and give a summary of it."""
    from simgen.implanting import plan_implantation, read_hosts

    check_output(output, overwrite)
    hosts = read_hosts(catalogue, reading)
    plan = partial(plan_implantation, hosts, variability, realisations, list(families))
    content = [table.group_keys(*hosts.curves.measurements.values()).sum()]
    if isinstance(variability, Truth):
        content.append(_content(variability))
    learnt = {"threshold": hosts.threshold, "skipped": hosts.curves.meta.get("skipped")}
    return write_plan(output, plan, content, seed, workers, overwrite) | learnt


def _content(truth: Truth) -> int:
    return int(table.group_keys(*truth.columns.values()).sum())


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
) -> dict[str, Any]:
    """Write what `stable` would return, and give a summary of it.

    With `like`, all settings but the number of sources are fitted to that catalogue.
    """
    fit = {}
    if like is not None:
        from simgen.likeness import fit_like

        check_output(output, overwrite)
        fitted = fit_like(like, reading=reading)
        settings = replace(fitted.stable, sources=(settings or Stable()).sources)
        survey, noise, detection, fit = (
            fitted.survey,
            fitted.noise,
            fitted.detection,
            fitted.summary(),
        )
    plan = partial(plan_stable, settings, survey, noise, detection)
    return write_plan(output, plan, None, seed, workers, overwrite) | fit


def write_plan(
    output: PathLike,
    plan_with: Callable[[int], Plan],
    content: Any,
    seed: int | None,
    workers: Workers | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Carry out the plan that `plan_with(seed)` gives. `content` identifies its other inputs."""
    check_output(output, overwrite)
    draft = plan_with(0)
    require_disk(output, 2 * draft.size)  # The kept blocks, and the file.
    # A table of epochs or a plugin can change under its name, so what they give is compared.
    trial = [draft.block(start) for start in draft.blocks[:: -(-len(draft.blocks) // 8)]]
    gives = [trial[0].epochs, [np.nansum(block.measurements["flux"]) for block in trial]]
    with resumable(output, [draft.meta["recipe"], gives, content], seed) as run:
        plan = plan_with(run.seed)
        model = plan.block(0)
        starts = plan.blocks
        tasks = [starts[i : i + _BLOCKS_PER_TASK] for i in range(0, len(starts), _BLOCKS_PER_TASK)]
        counts = np.zeros(3, int)

        def blocks() -> Iterable[LightCurves]:
            for arrays in run.map(partial(_make, plan), tasks, workers, label="injecting"):
                block = _unpack(model, arrays)
                new = block.sources.get("new_source", np.array(NOT_NEW)) != NOT_NEW
                counts[:] += block.offsets[-1], np.count_nonzero(block.counts), new.sum()
                yield block

        write_curves(blocks(), output, overwrite=overwrite, scratch=run.folder)
    measurements, detected, new = counts.tolist()
    return {
        "output": output,
        "sources": plan.sources,
        "detected": detected,
        "never_detected": plan.sources - detected,
        "new_sources": new,
        "images": table.length(model.epochs),
        "measurements": measurements,
        "policy": model.policy,
        "seed": run.seed,
        "resumed_blocks": run.resumed or None,
    }


def _make(plan: Plan, starts: range) -> Block:
    curves = LightCurves.concatenate([plan.block(start) for start in starts])
    return (
        {"offsets": curves.offsets}
        | {f"sources/{name}": values for name, values in curves.sources.items()}
        | {f"measurements/{name}": values for name, values in curves.measurements.items()}
    )


def _unpack(model: LightCurves, arrays: Block) -> LightCurves:
    def part(prefix: str) -> table.Table:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    tables = part("sources/"), part("measurements/")
    return replace(model, sources=tables[0], measurements=tables[1], offsets=arrays["offsets"])
