"""Injections that go straight to a file: flat in memory, and resumed if they are interrupted."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from simgen import table
from simgen.injection import Injection, plan_injection, plan_stable
from simgen.io.curves import write_curves
from simgen.io.output import PathLike, check_output
from simgen.lightcurves import NOT_NEW, LightCurves
from simgen.limits import require_disk
from simgen.parallel import Workers
from simgen.resume import Block, resumable
from simgen.settings import Detection, Noise, Stable, Survey
from simgen.survey import epoch_times
from simgen.truth import Truth, shapes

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
    # A plugin can change under its name, so some of each family's curves join the run's identity.
    examples = table.take(truth.columns, np.unique(truth.columns["family"], return_index=True)[1])
    times = np.linspace(0, epoch_times(survey or truth.survey)[-1], 101)
    content = [
        table.group_keys(*truth.columns.values()).sum(),
        shapes(examples, truth.families, times, 0.0),
    ]
    return write_plan(output, plan, content, seed, workers, overwrite)


def write_stable(
    output: PathLike,
    settings: Stable | None = None,
    *,
    survey: Survey | None = None,
    noise: Noise | None = None,
    detection: Detection | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write what `stable` would return, and give a summary of it."""
    plan = partial(plan_stable, settings, survey, noise, detection)
    return write_plan(output, plan, None, seed, workers, overwrite)


def write_plan(
    output: PathLike,
    plan_with: Callable[[int], Injection],
    content: Any,
    seed: int | None,
    workers: Workers | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Carry out the plan that `plan_with(seed)` gives. `content` identifies its other inputs."""
    check_output(output, overwrite)
    draft = plan_with(0)
    require_disk(output, 2 * draft.size)  # The kept blocks, and the file.
    with resumable(output, [draft.meta["recipe"], draft.images, content], seed) as run:
        plan = plan_with(run.seed)
        starts = plan.blocks
        tasks = [starts[i : i + _BLOCKS_PER_TASK] for i in range(0, len(starts), _BLOCKS_PER_TASK)]
        counts = np.zeros(3, int)

        def blocks() -> Iterable[LightCurves]:
            for arrays in run.map(partial(_make, plan), tasks, workers, label="injecting"):
                block = _unpack(plan, arrays)
                new = block.sources["new_source"] != NOT_NEW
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
        "images": table.length(plan.epochs),
        "measurements": measurements,
        "policy": plan.detection.policy,
        "seed": run.seed,
        "resumed_blocks": run.resumed or None,
    }


def _make(plan: Injection, starts: range) -> Block:
    curves = LightCurves.concatenate([plan.block(start) for start in starts])
    return (
        {"offsets": curves.offsets}
        | {f"sources/{name}": values for name, values in curves.sources.items()}
        | {f"measurements/{name}": values for name, values in curves.measurements.items()}
    )


def _unpack(plan: Injection, arrays: Block) -> LightCurves:
    def part(prefix: str) -> table.Table:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    return LightCurves(
        sources=part("sources/"),
        epochs=plan.epochs,
        measurements=part("measurements/"),
        offsets=arrays["offsets"],
        policy=plan.detection.policy,
        threshold=plan.detection.threshold,
        meta=plan.meta,
    )
