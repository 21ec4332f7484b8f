"""The one rule that an output never replaces an input.

Readers `note_inputs`, and the check on every output `claim`s it. Whichever comes second finds
the clash, so a call is refused as soon as it is known to read what it would replace. Both last
for one command, or one call of a function that `spares_inputs`: a later call may replace what an
earlier one read.
"""

import glob
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from simgen.core.errors import InputError

Function = TypeVar("Function", bound=Callable[..., object])
Value = TypeVar("Value")
Identity = tuple[int, int]


@dataclass
class _Call:
    """What a call has read, and the existing files and folders that it means to replace."""

    read: set[Path] = field(default_factory=set)
    to_replace: dict[Path, list[Identity]] = field(default_factory=dict)

    def check(self, inputs: Iterable[Path], outputs: Collection[Path]) -> None:
        """Refuse an output that is one of the inputs, holds one, or lies within one."""
        for path in inputs if outputs else ():
            own = _inodes_up_to_root(path)
            for output in outputs if own else ():
                theirs = self.to_replace[output]
                if theirs[0] in own:
                    holds = "is" if theirs[0] == own[0] else f"holds {path}, which is"
                    raise _lost(output, f"{holds} also an input")
                if own[0] in theirs:
                    raise _lost(output, f"is part of the input {path}")


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


@contextmanager
def one_call() -> Iterator[_Call]:
    """Within a block, refuse any output that is also an input. Nested blocks share one record."""
    call = _CALL.get() or _Call()
    token = _CALL.set(call)
    try:
        yield call
    finally:
        _CALL.reset(token)


def spares_inputs(function: Function) -> Function:
    """Make a function that reads and writes files refuse to replace any that it reads."""
    return one_call()(function)


def note_inputs(*paths: str | os.PathLike[str]) -> None:
    """Record files that are read. A folder stands for all that is in it."""
    if call := _CALL.get():
        new = {Path(path).absolute() for path in paths} - call.read
        call.read |= new
        call.check(new, call.to_replace)


def expand(inputs: Any) -> list[Any]:
    """List an input, or a sequence of them, with glob patterns expanded and no file twice."""
    found: dict[Any, Any] = {}
    for item in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if not isinstance(item, str | os.PathLike):
            found[id(item)] = item
            continue
        paths = [item] if Path(item).exists() else sorted(glob.glob(os.fspath(item)))  # noqa: PTH207
        if not paths:
            raise InputError(f"{item}: no such file.")
        found |= {Path(path).resolve(): Path(path) for path in paths}
    note_inputs(*filter(Path.is_file, (key for key in found if isinstance(key, Path))))
    return list(found.values())


def with_inputs(function: Callable[..., Value], *args: object) -> tuple[Value, set[Path]]:
    """Call a function in a worker, and give what it read too, for the caller to note."""
    with one_call() as call:
        return function(*args), call.read


def claim(outputs: Iterable[Path]) -> None:
    """Refuse to replace these if the call has read them, and refuse to read them from now on."""
    if call := _CALL.get():
        found = {output: inodes for output in outputs if (inodes := _inodes_up_to_root(output))}
        call.to_replace |= found
        call.check(call.read, found)


def release(outputs: Iterable[Path]) -> None:
    """Forget outputs that are about to be replaced, since new files may reuse their inodes."""
    if call := _CALL.get():
        for output in outputs:
            call.to_replace.pop(output, None)


def _inodes_up_to_root(path: Path) -> list[Identity]:
    """Give the (device, inode) of a file and of each folder above it; none if it is missing."""
    real = Path(os.path.realpath(path))
    with suppress(OSError):
        return [(found.st_dev, found.st_ino) for found in map(Path.stat, (real, *real.parents))]
    return []


def _lost(output: Path, reason: str) -> InputError:
    return InputError(f"{output} {reason}, and would be lost; choose another `output`.")
