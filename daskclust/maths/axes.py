"""The direction in which rows spread most."""

import numpy as np

from daskclust.maths.records import Array


def long_axis(points: Array, direction: Array, iterations: int) -> Array:
    """Turn `direction` towards the long axis of centred points, by power iterations."""
    for _ in range(iterations):
        direction = (points @ (direction / (np.abs(direction).max() or 1.0))) @ points
    return direction / (np.abs(direction).max() or 1.0)
