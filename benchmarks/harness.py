"""Timing for the benchmarks: each case runs beside its peer or floor, in the same run.

A benchmark module has a function `run(size)` that yields `Result`s, where `size` is "small"
or "large". `python benchmarks/run.py [MODULE...]` runs them on one thread and prints the table.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Cost:
    """CPU and wall seconds, and for a whole process its peak memory in bytes."""

    cpu: float
    wall: float
    memory: int | None = None


@dataclass(frozen=True)
class Result:
    """Our cost for some work, and that of a peer or floor for the same work."""

    case: str
    ours: Cost
    against: str
    theirs: Cost
    note: str = ""


def call(function: Callable[[], object], repeats: int = 3, warm: bool = True) -> Cost:
    """Time a function in this process; the least of `repeats` runs counts."""
    if warm:
        function()
    costs = []
    for _ in range(repeats):
        cpu, wall = time.process_time(), time.perf_counter()
        function()
        costs.append(Cost(time.process_time() - cpu, time.perf_counter() - wall))
    return min(costs, key=lambda cost: cost.cpu)


def process(*command: object, repeats: int = 1, **environment: str) -> Cost:
    """Time a whole process and the children that it waits for; the least of `repeats` counts."""
    program = shutil.which(str(command[0]), path=Path(sys.executable).parent) or str(command[0])
    costs = []
    for _ in range(repeats):
        wall = time.perf_counter()
        child = subprocess.Popen(
            [program, *map(str, command[1:])],
            stdout=subprocess.DEVNULL,
            env=os.environ | environment,
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        cpu = usage.ru_utime + usage.ru_stime
        costs.append(Cost(cpu, time.perf_counter() - wall, usage.ru_maxrss * 1024))
    return min(costs, key=lambda cost: cost.cpu)


def scaled(cost: Cost, factor: float) -> Cost:
    """Extend the cost of a sample of the work to all of it."""
    return Cost(cost.cpu * factor, cost.wall * factor, cost.memory)
