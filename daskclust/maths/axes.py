"""The direction in which rows spread most."""

import numpy as np

from daskclust.maths.records import Array


def long_axis(points: Array, direction: Array, iterations: int) -> Array:
    """Turn `direction` towards the long axis of centred points, by power iterations."""
    for _ in range(iterations):
        coordinates = points @ _rescaled(direction)
        direction = coordinates @ points
    return _rescaled(direction)


def _rescaled(direction: Array) -> Array:
    """Divide by the largest entry. Dividing by the length would need squares, which overflow."""
    largest = np.abs(direction).max()
    return direction / (largest or 1.0)
