"""Hashes: of a chunk, to notice that it has changed, and of a row's number, to sample the row."""

import numpy as np

from daskclust.kernels.jit import frozen, kernel
from daskclust.maths.records import Array

# 2**64 over the golden ratio. Its multiples, modulo 2**64, are spread evenly.
_GOLDEN = 0x9E3779B97F4A7C15
# An odd multiplier that spreads a change in one bit of a word over the higher bits.
_WORD_MULTIPLIER = 0x85EBCA6B


def checksum(values: Array) -> int:
    """A sum of 32-bit words, each scrambled by its position. A change to any one word alters it."""
    return int(sum_words(as_words(values), 0))


def partial_checksum(values: Array, start: int, stop: int) -> int:
    """What the rows from `start` to `stop` add to the checksum, modulo 2**64."""
    words = as_words(values[start:stop])
    n_earlier_words = values[:start].nbytes // words.itemsize
    return int(sum_words(words, n_earlier_words))


def version_1_checksum(values: Array) -> int:
    """The checksum in checkpoints of format version 1: the sum of the words times odd numbers."""
    words = as_words(values).astype(np.uint64)
    odd_numbers = np.arange(1, 2 * len(words), 2, dtype=np.uint32)
    return int((words * odd_numbers).sum())


def as_words(values: Array) -> Array:
    """The bytes of an array, as a flat array of 32-bit words."""
    return frozen(values).reshape(-1).view(np.uint32)


@kernel
def sum_words(words: Array, offset: int) -> np.uint64:
    """What these words add to the checksum, if the first of them is at the position `offset`."""
    result = np.uint64(0)
    key = np.uint64(offset + 1) * np.uint64(_GOLDEN)
    for i in range(len(words)):
        keyed = np.uint32(np.uint64(words[i]) + key)
        # Mixing a product with an exclusive or is what keeps several changes from cancelling.
        result += (np.uint64(keyed) * np.uint64(_WORD_MULTIPLIER)) ^ key
        key += np.uint64(_GOLDEN)
    return result


def uniform_hash(rows: Array, hash_seed: int) -> Array:
    """A uniform number in (0, 1) for each row number. It is the same under any chunking."""
    result = np.empty(len(rows))
    _split_mix(frozen(rows), np.uint64(hash_seed), result)
    return result


@kernel
def _split_mix(rows: Array, hash_seed: np.uint64, result: Array) -> None:
    """The outputs of SplitMix64 (Steele, Lea and Flood 2014) that have the rows' numbers."""
    for i in range(len(rows)):
        bits = hash_seed + np.uint64(rows[i] + 1) * np.uint64(_GOLDEN)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits = bits ^ (bits >> np.uint64(31))
        # The middle of one of 2**52 equal intervals is never 0 or 1.
        interval = np.int64(bits >> np.uint64(12))
        result[i] = (interval + 0.5) * 2.0**-52
