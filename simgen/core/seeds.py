"""Random streams that depend on what they are for, never on the order of work."""

import secrets
import zlib

import numpy as np

from simgen.core.errors import InputError
from simgen.table import Array, group_keys


def resolve_seed(seed: int | None) -> int:
    """Check the seed, or draw one where there is none."""
    if seed is None:
        return secrets.randbits(31)
    if not 0 <= seed < 2**63:
        raise InputError(f"`seed` must be a whole number from 0 to 2^63 - 1, not {seed}.")
    return int(seed)


def stream(seed: int, purpose: str, block: int = 0) -> np.random.Generator:
    """Give a generator that depends only on the seed, the name `purpose` and the `block` number."""
    key = np.random.SeedSequence(seed, spawn_key=(_number_of(purpose), block))
    return np.random.Generator(np.random.SFC64(key))


def power_law(rng: np.random.Generator, slope: float, low: float, high: float, size: int) -> Array:
    """Draw from dN/dx proportional to x**slope. A slope of -1 is uniform in log."""
    share, span, index = rng.random(size), np.log(high / low), slope + 1
    if index == 0:
        return low * np.exp(share * span)
    return low * np.exp(np.log1p(share * np.expm1(index * span)) / index)


def drawn_groups(seed: int, purpose: str, rows: Array) -> Array:
    """Give each drawn source's `group`: a hash of the seed, the purpose and its row number."""
    return group_keys(np.full(len(rows), seed), np.full(len(rows), _number_of(purpose)), rows)


def _number_of(purpose: str) -> int:
    return zlib.crc32(purpose.encode())
