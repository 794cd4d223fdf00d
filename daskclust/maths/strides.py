"""A quick sample of rows in memory, for estimates that need no random draw."""

from daskclust.maths.records import Array


def strided_sample(rows: Array, most: int) -> Array:
    """A view of at most `most` evenly spaced rows, beginning with the first.

    It holds all the rows if there are fewer than `most`, and otherwise at least half of `most`.
    """
    stride = len(rows) // most + 1
    return rows[::stride]
