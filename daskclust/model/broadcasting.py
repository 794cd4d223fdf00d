"""Faster broadcasting along rows of some tens to thousands of values."""

import numpy as np

# NumPy allows no smaller buffer.
SMALLEST_BUFFER = 16


def stop_buffering() -> None:
    """Have NumPy broadcast row by row. Call it within `np.errstate`, whose end undoes it.

    By default NumPy copies a broadcast operand into a buffer, to make its loops longer. For such
    rows the copy takes up to twice as long as the arithmetic.
    """
    np.setbufsize(SMALLEST_BUFFER)
