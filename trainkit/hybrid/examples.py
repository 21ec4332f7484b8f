"""A set's light curves or stamps as examples for other models, such as PyTorch's."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import h5py
import numpy as np

from simgen import table
from simgen.core.errors import InputError, unknown
from simgen.core.lazy import Lazy
from simgen.core.results import Result
from simgen.core.seeds import resolve_seed, stream
from simgen.io import hdf5
from simgen.runtime.output import PathLike
from simgen.table import Array, Table
from trainkit.hybrid.dataset import FORMAT
from trainkit.hybrid.sequences import gather, stored_sequences
from trainkit.settings import Splits

Split = Literal["train", "validation", "test"]
SPLITS: tuple[str, ...] = get_args(Split)

_DESCRIBING = ("label", "family", "group", "source_id")
_BLOCK_ROWS = 2**14


def split_of(groups: Array, splits: Splits, seed: int) -> Array:
    """Put each group in train, validation or test, by a hash of it and the seed alone."""
    salt = np.full(len(groups), stream(seed, "splits").integers(2**62))
    share = table.group_keys(groups, salt, salt) / 2**63
    bounds = 1 - np.cumsum([splits.test_share, splits.validation_share])[::-1]
    return np.array(SPLITS)[np.searchsorted(bounds, share, "right")]


def in_split(groups: Array, split: str | None, splits: Splits, seed: int) -> Array:
    """Mark the groups of a split, or with None, all of them."""
    if split is not None and split not in SPLITS:
        raise unknown("split", split, SPLITS)
    return np.isin(split_of(groups, splits, seed), split or SPLITS)


class StoredSet:
    """The examples in a set's file, which each process opens for itself.

    Attributes
    ----------
    counts, length
        The examples of each label, and the most points of any light curve.
    meta
        The set's header, with the names of the `bands` or of the `channels`.
    """

    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError("only a set's file keeps its curves or stamps; use `write_build`.")
        with hdf5.open_file(path, FORMAT) as file:
            self.path, self.meta = Path(path).absolute(), hdf5.read_meta(file)
            self.stamps = self.meta["kind"] == "stamps"
            for number, one in enumerate(self.meta["inputs"]):
                if ("images" if self.stamps else f"curves/{number}") not in file:
                    raise InputError(
                        f"{path} has only features for {one.get('path') or 'an input'}; build "
                        "the set from light curves or stamps."
                    )
        self._opened: tuple[int, Any, Any] | None = None
        self.counts, self.length = np.zeros(2, int), 0
        for rows in self.index():
            self.counts += np.bincount(rows["label"], minlength=2)
            if not self.stamps:
                lengths = self._open()[1].lengths(rows["input"], rows["curve"])
                self.length = int(lengths.max(initial=self.length))
        if not self.stamps:
            self.meta["bands"] = self._open()[1].bands
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def close(self) -> None:
        """Let go of the file until it is next needed."""
        self._opened = None

    def _open(self) -> tuple[Any, Any]:
        if self._opened is None or self._opened[0] != os.getpid():
            file = h5py.File(self.path, rdcc_nbytes=0)
            held = dict(file["images"]) if self.stamps else stored_sequences(file)
            self._opened = os.getpid(), file, held
        return self._opened[1:]

    def index(self) -> Iterator[Table]:
        """Yield blocks with a row for each stamp, or for each source in all its bands."""
        stored, last = self._open()[0]["rows"], (-1, -1)
        for start in range(0, len(stored["label"]), _BLOCK_ROWS):
            some = slice(start, start + _BLOCK_ROWS)
            rows = hdf5.read_table(stored, some, (*_DESCRIBING, "input", "curve"))
            for name in ("family", "source_id"):  # Text that isn't ASCII would vary in width.
                rows[name] = rows[name].astype(f"U{stored[name].dtype.itemsize}")
            if self.stamps:
                yield rows | {"curve": start + np.arange(len(rows["label"]))}
                continue
            keys = np.c_[rows["input"], rows["curve"]]
            yield table.take(rows, np.diff(keys, axis=0, prepend=[last]).any(axis=1))
            last = tuple(keys[-1])

    def arrays(self, rows: Table) -> Table:
        """Give the padded curves, or the filled stamps, of some rows of the index."""
        held = self._open()[1]
        if not self.stamps:
            return held.padded(self.length, rows)
        channels = [held[name] for name in self.meta["channels"]]
        images = np.stack(gather(channels, rows["curve"], np.ones_like(rows["curve"])), axis=1)
        mask = np.isfinite(images)
        for place in zip(*np.nonzero(~mask.all(axis=(2, 3))), strict=True):
            images[place][~mask[place]] = np.median(images[place][mask[place]])
        return {"image": images, "mask": mask}


def described(rows: Table, counts: Array, splits: Splits) -> Table:
    """Give the examples' labels, names and weights.

    A negative weighs 1, and a positive p / (1 - p) x negatives / positives, for the prevalence p.
    """
    odds = splits.prevalence / (1 - splits.prevalence)
    weight = np.array([1, odds * counts[0] / max(counts[1], 1)], np.float32)[rows["label"]]
    return {n: rows[n] for n in _DESCRIBING} | {
        "label": rows["label"].astype(int),
        "weight": weight,
    }


class Examples(Result):
    """One split of a set, as a dataset that PyTorch's `DataLoader` takes, with any workers.

    Curves and stamps are read when they are asked for. An index gives a dictionary with the
    arrays that `export` writes, and a slice or a list of indices gives a batch of them.

    Parameters
    ----------
    dataset : path
        A file from `trainkit build`.
    split : str or None
        train, validation or test; None for all.
    seed : int
        Decides the splits, as in `export`. Give every split the same.
    splits : Splits, optional
        Their sizes, and the weight of the positives.

    Attributes
    ----------
    bands : list of str
        For light curves, the names that the numbers in `band` stand for.

    Examples
    --------
    >>> stable = simgen.stable(simgen.Stable(sources=50, min_flux=1), seed=1)
    >>> _ = trainkit.write_build("set.h5", stable, simgen.inject_into(stable, seed=1))
    >>> train, test = (trainkit.Examples("set.h5", split, seed=1) for split in ("train", "test"))
    >>> train[:8]["flux"].shape, set(train[:]["group"]) & set(test[:]["group"])
    ((8, 10), set())
    """

    _arrays: Callable[[Table], Table]

    def __init__(
        self, dataset: PathLike, split: Split | None, *, seed: int, splits: Splits | None = None
    ) -> None:
        self._splits, stored = splits or Splits(), StoredSet(dataset)
        self._counts, self.bands = stored.counts, stored.meta.get("bands", [])
        chosen = split, self._splits, resolve_seed(seed)
        blocks = [table.take(block, in_split(block["group"], *chosen)) for block in stored.index()]
        self._rows, self._arrays = table.concatenate(blocks), stored.arrays
        stored.close()

    def __len__(self) -> int:
        return table.length(self._rows)

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> dict[str, Any]:
        if isinstance(index, int | np.integer):
            return self.__getitems__([int(index)])[0]
        rows = table.take(self._rows, index if isinstance(index, slice) else np.asarray(index))
        return self._arrays(rows) | described(rows, self._counts, self._splits)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Read a batch at once; PyTorch calls this where it exists."""
        batch = self[indices]
        return [dict(zip(batch, one, strict=True)) for one in zip(*batch.values(), strict=True)]

    def summary(self) -> dict[str, Any]:
        """Count the examples."""
        return {"examples": len(self), "positives": self._rows["label"].sum(), "bands": self.bands}

    def batches(self, size: int, seed: int | None = None) -> Sequence[dict[str, Any]]:
        """Give a dataset of whole batches, shuffled if there is a `seed`.

        `DataLoader(batches, batch_size=None)` is spared joining examples one at a time.
        """
        if size < 1:
            raise InputError(f"`size` must be at least 1, not {size}.")
        order = np.arange(len(self))
        order = order if seed is None else stream(seed, "order").permutation(order)
        return Lazy(self.__getitem__, [order[n : n + size] for n in range(0, len(order), size)])
