"""Injection and recovery: a survey observes sources, its catalogue keeps some, a detector judges.

Every measure of completeness comes through here, whether the survey is simulated or real.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simgen.core.lightcurves import BLIND, NOT_NEW, LightCurves
from simgen.observe.injection import Plan
from simgen.runtime.parallel import Workers, parallel_map
from simgen.runtime.resume import Run
from simgen.table import Table

Detector = Callable[[LightCurves], Table]
"""Gives a row for each source, with `selected` and anything else that it has to say."""

COUNTED = ("detected", "new", "known", "selected", "lenient_detected", "lenient_selected")

_BLOCKS_PER_TASK = 8
# Processes share no lock, but each must import the libraries, which this many blocks repay.
_BLOCKS_FOR_PROCESSES = 1000


@dataclass(frozen=True, eq=False)
class Judge:
    """Says which sources are catalogued (by `min_detections`) and selected (by a `detector`).

    The detector may rest on a `model`. A run is resumed only if its `identity` is the same.
    """

    detector: Detector | None = None
    min_detections: int = 1
    model: Any = None
    identity: Any = None

    def outcomes(self, curves: LightCurves, cleaned: LightCurves | None = None) -> Table:
        """Mark the sources that reach each stage, and those `known` from the first epoch.

        The detector sees the `cleaned` curves, if there are any. If it tells which sources
        `changed`, the lenient stages count them whatever their flags and number of detections.
        """
        sources = curves.sources
        if (detections := sources.get("detections")) is None:
            detections = curves.where(curves.measurements["kind"] == BLIND).counts
        kept = detections >= self.min_detections
        reached = {"detected": kept}
        if "new_source" in sources:
            reached["new"] = kept & (sources["new_source"] != NOT_NEW)
            if "sigma_best" in sources:
                reached["known"] = kept & ~reached["new"] & np.isnan(sources["sigma_best"])
        if self.detector is None:
            return reached
        verdict = self.detector(curves if cleaned is None else cleaned)
        if (changed := verdict.pop("changed", None)) is not None:
            reached["lenient_detected"] = detections > 0
            reached["lenient_selected"] = changed & (detections > 0)
        return verdict | reached | {"selected": kept & verdict["selected"]}


@dataclass(frozen=True, eq=False)
class Trial:
    """Observes the sources of a `plan` a block at a time, and has the `judge` mark them.

    The detector sees the curves of the `cleaned` plan instead, if there is one.
    """

    plan: Plan
    judge: Judge
    cleaned: Plan | None = None

    def block(self, start: int) -> tuple[Table, Table]:
        """Give the truth of a block's sources, and their outcomes."""
        curves = self.plan.block(start)
        cleaned = self.cleaned.block(start) if self.cleaned else None
        return curves.sources, self.judge.outcomes(curves, cleaned) if len(curves) else {}

    def blocks(self, workers: Workers | None) -> Iterator[tuple[Table, Table]]:
        """Yield the truth and the outcomes of each block in turn."""
        return parallel_map(self.block, self.plan.blocks, workers, label="injecting")

    def count(self, cells: int, run: Run, workers: Workers | None, label: str) -> Table:
        """Count the sources that reach each stage, by their `truth_id`, which is below `cells`."""
        blocks, count = self.plan.blocks, partial(self._count, cells)
        step = max(_BLOCKS_PER_TASK, len(blocks) // 200)  # So that kept results stay few.
        tasks = [blocks[first : first + step] for first in range(0, len(blocks), step)]
        processes = len(blocks) >= _BLOCKS_FOR_PROCESSES
        return added(run.map(count, tasks, workers, label=label, processes=processes))

    def _count(self, cells: int, blocks: range) -> Table:
        return added(
            {n: np.bincount(truth["truth_id"][own[n]], None, cells) for n in COUNTED if n in own}
            for truth, own in map(self.block, blocks)
        )


def added(tables: Iterable[Table]) -> Table:
    """Add up tables of counts. A column that one of them lacks is zero there."""
    totals: Table = {}
    for counts in tables:
        totals |= {name: totals.get(name, 0) + values for name, values in counts.items()}
    return totals
