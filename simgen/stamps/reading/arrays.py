"""Stamps that are kept as arrays, in npy, npz and HDF5 files, read a block at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from simgen.core.errors import InputError
from simgen.stamps.reading.pixels import channel_of, channel_order
from simgen.table import Array, Table

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf")

_BLOCK_PIXELS, _BLOCK_STAMPS = 2**23, 2000
_MOST_CHANNELS = 4


class _Npy:
    """An array in a stream, such as a compressed member of an npz file, to be read in order."""

    def __init__(self, stream: IO[bytes]) -> None:
        major, _ = np.lib.format.read_magic(stream)
        read = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
        self.shape, fortran, self.dtype = read(stream)
        self._stream, self._whole = stream, None
        if fortran:
            self._whole = np.frombuffer(stream.read(), self.dtype).reshape(self.shape, order="F")

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects; save text with dtype=str")
        if self._whole is not None:
            return self._whole[rows]
        shape = (len(range(*rows.indices(self.shape[0]))), *self.shape[1:])
        content = self._stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(content, self.dtype).reshape(shape)


class ArrayFile:
    """A file with an array for each channel, or one array of all, and perhaps columns beside.

    Attributes
    ----------
    columns
        The one-dimensional arrays, of any length.
    """

    def __init__(self, path: Path, arrays: Mapping[str, Any], channels: Sequence[str]) -> None:
        self.columns = {
            n: a[:].ravel() for n, a in arrays.items() if a.shape and a.shape[1:] in ((), (1,))
        }
        names = list(self.columns.pop("channels", channels))
        stacks = {name: item for name, item in arrays.items() if len(item.shape) in (3, 4)}
        self._named = {channel_of(name) or "": item for name, item in stacks.items()}
        self._named.pop("", None)
        if "difference" in self._named:
            used, self.channels = list(self._named.values()), list(self._named)
            if len({item.shape for item in used}) > 1 or len(used[0].shape) != 3:
                raise InputError(f"{path}: its images must all have the same axes (stamp, y, x).")
        elif len(stacks) == 1 and not self._named:
            used = list(stacks.values())
            shape = used[0].shape
            if len(shape) == 3 and 3 in (shape[0], shape[-1]) and len(names) != 1:
                raise InputError(
                    f"{path} has the shape {shape}. If that is one stamp's three images, add a "
                    "first axis of length 1; if not, give only difference in `channels`."
                )
            self._axis = 3 if len(shape) == 4 and shape[3] <= _MOST_CHANNELS < shape[1] else 1
            self.channels = channel_order(names, shape[self._axis] if len(shape) == 4 else 1, path)
        else:
            held = ", ".join(f"{name} {item.shape}" for name, item in arrays.items())
            raise InputError(
                f"{path} must hold one array of stamps, or arrays named science, template and "
                f"difference, with axes (stamp, y, x); it holds {held or 'nothing'}."
            )
        if used[0].dtype.kind not in "fiu":
            raise InputError(f"{path}: its images must hold plain numbers.")
        self._first, self.count = used[0], used[0].shape[0]

    def blocks(self) -> Iterator[tuple[slice, Table]]:
        """Yield ranges of rows with their images."""
        pixels = math.prod(self._first.shape[1:]) * max(len(self._named), 1)
        step = min(max(_BLOCK_PIXELS // max(pixels, 1), 1), _BLOCK_STAMPS)
        for rows in (slice(start, start + step) for start in range(0, self.count, step)):
            if self._named:
                yield rows, {name: item[rows] for name, item in self._named.items()}
                continue
            stack = self._first[rows]
            planes = np.moveaxis(stack, self._axis, 0) if stack.ndim == 4 else [stack]
            yield rows, dict(zip(self.channels, planes, strict=True))


@contextmanager
def open_arrays(path: Path, channels: Sequence[str]) -> Iterator[ArrayFile]:
    """Open a file of arrays. `channels` gives their order, if the file does not."""
    try:
        with ExitStack() as stack:
            yield ArrayFile(path, _arrays(path, stack), channels)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} can't be read as arrays ({error}).") from error


def _arrays(path: Path, stack: ExitStack) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        return {"stamps": _Npy(stack.enter_context(path.open("rb")))}
    if path.suffix.lower() == ".npz":
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = {Path(n).stem: stack.enter_context(archive.open(n)) for n in archive.namelist()}
        return {name: _Npy(member) for name, member in members.items()}
    file, arrays = stack.enter_context(h5py.File(path)), {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if Path(name).name in arrays:
                raise InputError(f"{path} has two arrays called {Path(name).name}; keep one.")
            arrays[Path(name).name] = item
        if "channels" in item.attrs:
            arrays["channels"] = np.array(item.attrs["channels"], ndmin=1)

    note("", file)
    file.visititems(note)
    return arrays
