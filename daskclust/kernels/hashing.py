"""Hashes: of a chunk, to notice that it has changed, and of a row's number, to sample it."""

import numpy as np

from daskclust.kernels.jit import frozen, kernel
from daskclust.maths.records import Array

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: its multiples are spread evenly


def checksum(values: Array) -> int:
    """A sum of 32-bit words, each scrambled by its position. A change to any single word alters it."""
    return int(sum_words(words(values), 0))


def partial_checksum(values: Array, start: int, stop: int) -> int:
    """What the rows from `start` to `stop` add to the checksum, modulo 2**64."""
    return int(sum_words(words(values[start:stop]), values[:start].nbytes // 4))


def version_1_checksum(values: Array) -> int:
    """The checksum that checkpoints of format version 1 hold: the sum of words times odd numbers."""
    stored = words(values).astype(np.uint64)
    return int((stored * np.arange(1, 2 * len(stored), 2, dtype=np.uint32)).sum())


def words(values: Array) -> Array:
    return frozen(values).reshape(-1).view(np.uint32)


@kernel
def sum_words(some: Array, offset: int) -> np.uint64:
    """The part of the checksum from the words that start at position `offset`."""
    result, key = np.uint64(0), np.uint64(offset + 1) * np.uint64(_GOLDEN)
    for i in range(len(some)):
        # Mixing a product with an exclusive or is what keeps several changes from cancelling.
        result += (np.uint64(np.uint32(np.uint64(some[i]) + key)) * np.uint64(0x85EBCA6B)) ^ key
        key += np.uint64(_GOLDEN)
    return result


def uniform_hash(rows: Array, hash_seed: int) -> Array:
    """A uniform number in (0, 1) for each row number: the same under any chunking."""
    result = np.empty(len(rows))
    _mix(frozen(rows), np.uint64(hash_seed), result)
    return result


@kernel
def _mix(rows: Array, hash_seed: np.uint64, result: Array) -> None:
    # The constants are those of SplitMix64 (Steele, Lea and Flood 2014).
    for i in range(len(rows)):
        z = hash_seed + np.uint64(rows[i] + 1) * np.uint64(_GOLDEN)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        result[i] = (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52
