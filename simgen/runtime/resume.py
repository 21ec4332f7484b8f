"""Long runs that keep their finished blocks, so that the same command carries on from them."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout

import simgen
from simgen.core.errors import InputError
from simgen.core.lazy import Lazy
from simgen.core.results import plain
from simgen.core.seeds import resolve_seed
from simgen.runtime.blocks import LAYOUT, Block, copied, map_block, save_block
from simgen.runtime.inputs import note_inputs
from simgen.runtime.interrupts import interruptible, uninterrupted
from simgen.runtime.limits import shortage
from simgen.runtime.output import PathLike, remove_folder, scratch_folder
from simgen.runtime.parallel import Workers, parallel_map

Task = TypeVar("Task")


@dataclass
class Run:
    """A seeded run. Without a `folder` it keeps nothing on disk."""

    seed: int
    folder: Path | None = None
    resumed: int = 0
    ending: ExitStack = field(default_factory=ExitStack)

    def map(
        self,
        function: Callable[[Task], Block],
        tasks: Sequence[Task],
        workers: Workers | None = None,
        *,
        label: str,
        processes: bool = False,
    ) -> Iterator[Block]:
        """Do what `parallel_map` does, but keep each result and reuse those already kept.

        A result is a dictionary of arrays. Maps within one run need different labels.
        """
        done = 0
        while self.folder and done < len(tasks) and self._path(label, done).exists():
            yield copied(map_block(self._path(label, done)))
            done += 1
        self.resumed += done
        results = parallel_map(function, tasks[done:], workers, processes=processes, label=label)
        for index, block in enumerate(results, done):
            if self.folder:
                save_block(self._path(label, index), block)
            yield block

    def keep(
        self,
        function: Callable[[Task], Block],
        tasks: Sequence[Task],
        workers: Workers | None,
        label: str,
    ) -> Sequence[Block]:
        """Run `map` to its end. With a folder, its results stay on disk until they are indexed."""
        blocks = self.map(function, tasks, workers, label=label)
        if self.folder is None:
            return [*blocks]
        return Lazy(map_block, [self._path(label, index) for index, _ in enumerate(blocks)])

    def finish(self) -> None:
        """Put off Ctrl-C from here on, because kept work is about to move into the result."""
        if self.folder:
            self.ending.enter_context(uninterrupted())

    def _path(self, label: str, index: int) -> Path:
        assert self.folder is not None
        return self.folder / f"{label}-{index}.npy"


@contextmanager
def resumable(
    output: PathLike | None, recipe: Any, seed: int | None, inputs: Iterable[PathLike] = ()
) -> Iterator[Run]:
    """Claim `output` for one run, with its blocks kept in the folder `OUTPUT.partial`.

    Blocks of an interrupted run are reused only if the recipe, the seed, the input files and
    the release are the same. With no seed, the interrupted run's is taken up. The folder goes
    when the run succeeds, has finished no block, or was new and is refused. Otherwise it stays.
    """
    inputs = list(inputs)
    note_inputs(*inputs)  # A resumed run may not open them again.
    if output is None:
        yield Run(resolve_seed(seed))
        return
    target = Path(output).resolve()
    inside = target.is_dir() and not os.access(target.parent, os.W_OK)
    folder = (target if inside else target.parent) / f"{target.name}.partial"
    identity = {
        "recipe": plain(recipe),
        "inputs": [_stamp(Path(path)) for path in inputs],
        "release": [simgen.__version__, np.__version__, LAYOUT],
    }
    drawn = resolve_seed(seed)
    if folder.exists() and any(folder.iterdir()) and not (folder / "lock").exists():
        raise InputError(f"{folder} is in the way of this run's scratch folder; move it.")
    folder.mkdir(parents=True, exist_ok=True)
    blocks = folder / "blocks"
    with interruptible(), ExitStack() as ending, _claim(folder / "lock", output):
        earlier = any(blocks.rglob("*.npy"))
        try:
            with interruptible():
                yield Run(_resume_or_reset(folder, identity, seed, drawn), blocks, ending=ending)
                ending.enter_context(uninterrupted())
        except BaseException as error:
            refused = isinstance(error, InputError) and not (earlier or shortage(error))
            if isinstance(error, Exception) and (refused or not any(blocks.rglob("*.npy"))):
                remove_folder(folder)
            else:
                _tidy(blocks)
                error.add_note(f"Finished work is kept in {folder}; the same run carries on.")
            raise
        remove_folder(folder)


@contextmanager
def scratch_run(run: Run | None = None) -> Iterator[Run]:
    """Give `run` if it has a folder. If not, give one whose folder is in TMPDIR for the while."""
    if run and run.folder:
        yield run
        return
    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        yield Run(0, folder)


def _resume_or_reset(folder: Path, identity: Any, seed: int | None, drawn: int) -> int:
    """Keep the blocks in a folder if they are this run's, and give the seed to go on with."""
    record, blocks = folder / "run.json", folder / "blocks"
    before = json.loads(record.read_text()) if record.exists() else {}
    if before.get("identity") == identity and seed in (None, before["seed"]):
        _tidy(blocks)
        return before["seed"]
    record.unlink(missing_ok=True)
    remove_folder(blocks)
    blocks.mkdir()
    (folder / "run.new").write_text(json.dumps({"identity": identity, "seed": drawn}))
    (folder / "run.new").replace(record)
    return drawn


def _tidy(blocks: Path) -> None:
    """Remove what killed workers were writing."""
    for unfinished in [*blocks.glob(".writing-*"), *blocks.glob("*/.writing-*")]:
        remove_folder(unfinished)


def _claim(path: Path, output: PathLike) -> AbstractContextManager[object]:
    try:
        return FileLock(path).acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"another run is writing {output}; wait for it, or change `output`."
        ) from error


def _stamp(path: Path) -> list[Any]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [[str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns] for file in files]
