"""The one parallel map: ordered, bounded in memory, on local cores or on a Dask cluster."""

import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from simgen.core.errors import InputError
from simgen.core.settings_base import Settings, setting
from simgen.runtime.inputs import note_inputs, with_inputs
from simgen.runtime.interrupts import interrupted, stop_if_interrupted, uninterrupted

Task = TypeVar("Task")
Result = TypeVar("Result")

# One thread takes in all the results, so more than this would only fill the memory.
_MOST_THREADS = 6
_SECONDS_BETWEEN_LINES = 30
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True, kw_only=True)
class Workers(Settings):
    """How the work is run. The choice never changes a result.

    Examples
    --------
    >>> simgen.Workers(jobs=2).cores
    2
    """

    jobs: int | None = setting(None, "Cores to use; by default all.", ge=1, le=4096)
    scheduler: str | None = setting(None, "Address of a running Dask scheduler to use instead.")

    @property
    def cores(self) -> int:
        """The number of local cores to use, within what a batch system has granted."""
        if self.jobs is not None:
            return self.jobs
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def locally(workers: Workers | None) -> Workers:
    """Give the same number of `jobs` without any scheduler, so that the work stays here."""
    return Workers(jobs=workers.jobs) if workers else Workers()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep libraries from starting threads of their own, since each worker has one core."""
    with _libraries(len(sys.modules)).limit(limits=1):
        yield


@lru_cache(maxsize=1)
def _libraries(imported: int) -> Any:
    """Find the libraries that have threads. That is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def parallel_map(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    workers: Workers | None = None,
    *,
    processes: bool = False,
    label: str = "",
) -> Iterator[Result]:
    """Yield `function(task)` for each task in order, with only a few results held at a time.

    Local work runs in threads, which suits kernels that release the GIL, or else in
    `processes`. A `label` asks for progress to be shown. Tasks from a generator are drawn only as
    they are needed.
    """
    workers = workers or Workers()
    count = len(tasks) if isinstance(tasks, Sized) else None
    with ExitStack() as stack:
        results: Iterable[Result]
        if workers.scheduler is None and (workers.cores == 1 or count in (0, 1)):
            if count not in (0, 1):
                stack.enter_context(one_thread())
            results = map(function, tasks)
        else:
            pool = _pool(stack, workers, processes)
            results = stack.enter_context(closing(_in_order(pool, function, tasks)))
        if label and count and count > 1:
            results = _with_progress(results, label, count)
        for result in results:
            yield result
            stop_if_interrupted()


def _with_progress(results: Iterable[Result], label: str, count: int) -> Iterator[Result]:
    """Show a bar on a terminal. A batch job's log gets a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(results, label, count, console=Console(stderr=True), transient=True)
        return
    said = time.monotonic()
    for done, result in enumerate(results, 1):
        if time.monotonic() - said >= _SECONDS_BETWEEN_LINES:
            print(f"{label}: {done:,} of {count:,}", file=sys.stderr, flush=True)
            said = time.monotonic()
        yield result


def _cancel(unfinished: Iterable[Future[Any]]) -> None:
    for future in unfinished:
        future.cancel()


class _Pool(NamedTuple):
    """How a task is handed out, how many run at once, and how unfinished ones are given up."""

    submit: Callable[..., Future[Any]]
    width: int
    abandon: Callable[[Iterable[Future[Any]]], None] = _cancel


def _pool(stack: ExitStack, workers: Workers, processes: bool) -> _Pool:
    if workers.scheduler is not None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError("`scheduler` needs Dask: pip install 'dask[distributed]'.") from error
        client = stack.enter_context(Client(workers.scheduler, set_as_default=False))
        # Not client.get_executor(), which fails if a worker dies holding a finished result.
        return _Pool(partial(client.submit, pure=False), max(1, sum(client.nthreads().values())))
    if processes:
        return _processes(workers.cores)
    stack.enter_context(one_thread())
    width = workers.jobs or min(workers.cores, _MOST_THREADS)
    threads = ThreadPoolExecutor(width)
    stack.callback(lambda: threads.shutdown(wait=not interrupted()))
    return _Pool(threads.submit, width)


def _processes(cores: int) -> _Pool:
    """Give a pool of worker processes that ignore Ctrl-C; the main process kills them instead."""
    from multiprocessing.resource_tracker import ensure_running

    from joblib.externals.loky import get_reusable_executor

    with uninterrupted():
        executor = get_reusable_executor(cores, env=dict.fromkeys(_THREAD_LIMITS, "1"))
        if os.name == "posix":
            ensure_running()  # Now, since starting it would undo the mask that workers inherit.

    def submit(*task: Any) -> Future[Any]:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return executor.submit(*task)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    handing = submit if os.name == "posix" else executor.submit
    return _Pool(handing, cores, lambda _: executor.shutdown(kill_workers=True))


def _in_order(
    pool: _Pool, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Generator[Result, None, None]:
    pending: deque[Future[Any]] = deque()

    def oldest() -> Result:
        result, read = pending[0].result()
        pending.popleft()
        note_inputs(*read)
        return result

    try:
        for task in tasks:
            with uninterrupted():
                pending.append(pool.submit(with_inputs, function, task))
            if len(pending) > 2 * pool.width:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        if pending:
            pool.abandon(pending)
