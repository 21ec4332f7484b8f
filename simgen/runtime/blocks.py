"""Dictionaries of arrays in scratch files, from which any few rows are quick to read."""

import json
import math
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from simgen.core.results import plain
from simgen.table import Array

Block = dict[str, Array]

LAYOUT = 3
"""Numbers the way in which blocks are written, so that a run takes up only those it can read."""

_ALIGNED = np.lib.format.ARRAY_ALIGN
# NumPy parses a header with `ast`, which two threads can't do at once in Python 3.11.7.
_PARSING = Lock()


def save_block(path: Path, block: Block) -> None:
    """Write the names and then the arrays, end to end: a zip file's checksums would cost more."""
    unfinished = path.with_suffix(".new")
    with unfinished.open("wb") as file:
        for array in (np.array(list(block), str), *block.values()):
            np.lib.format.write_array(file, np.asarray(array), (1, 0), allow_pickle=False)
            file.write(bytes(-file.tell() % _ALIGNED))
    unfinished.replace(path)


def map_block(path: Path) -> Block:
    """Give arrays that are read as they are used. The file is open as long as any is held."""
    whole, arrays = np.memmap(path, mode="c"), []
    with path.open("rb") as file, _PARSING:
        while file.tell() < len(whole):
            np.lib.format.read_magic(file)
            shape, fortran, kind = np.lib.format.read_array_header_1_0(file)
            arrays.append(
                np.ndarray(shape, kind, whole, file.tell(), order="F" if fortran else "C")
            )
            file.seek(_ALIGNED * math.ceil(arrays[-1].nbytes / _ALIGNED), 1)
    return dict(zip(arrays[0].tolist(), arrays[1:], strict=True))


def copied(block: Block) -> Block:
    """Read mapped arrays into memory."""
    return {name: array.copy() for name, array in block.items()}


def nested(**parts: Block) -> Block:
    """Put several blocks into one, each under its name."""
    return {f"{key}/{name}": array for key, part in parts.items() for name, array in part.items()}


def part_of(block: Block, key: str) -> Block:
    """Take out one of the blocks that were `nested`."""
    return {n.removeprefix(f"{key}/"): a for n, a in block.items() if n.startswith(f"{key}/")}


def as_json(value: Any) -> Array:
    """Give an array that holds plain data, so that it can travel in a block."""
    return np.array(json.dumps(plain(value)))


def from_json(array: Array) -> Any:
    """Give the data that `as_json` was given."""
    return json.loads(array.item())
