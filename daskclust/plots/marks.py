"""Rows as dots, and clusters as numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from daskclust.maths.records import Array
from daskclust.plots import style

MOST_MARKED = 40  # more numbers would hide the rows


def scatter(ax: Axes, points: Array, labels: Array) -> None:
    kept, size = labels >= 0, float(np.clip(600 / np.sqrt(len(points) + 1), 7, 28))
    colors = to_rgba_array(style.COLORS, 0.6)[labels[kept] % len(style.COLORS)]
    ax.scatter(points[kept, 0], points[kept, 1], s=size, c=colors, linewidths=0, rasterized=True)
    if not kept.all():
        looks: dict[str, Any] = {"marker": "x", "color": style.TRIMMED_COLOR, "linewidths": 0.8}
        x, y = points[~kept].T
        ax.scatter(x, y, s=1.5 * size, label="trimmed", rasterized=True, **looks)


def middle(points: Array) -> Array:
    """The point nearest to the others. Unlike their mean, it lies within a cluster of any shape."""
    points = points[:: len(points) // 200 + 1]
    return points[np.abs(points[:, None] - points).sum(axis=(1, 2)).argmin()]


def number(ax: Axes, centers: dict[int, Array]) -> None:
    """Draw each cluster's number on its centre or, if another number is there, beside it."""
    size = 8 if len(centers) <= 12 else 6  # points
    turns = np.radians([90, 270, 0, 180, 45, 225, 135, 315])
    offsets = np.vstack([[0, 0], 2.2 * size * np.c_[np.cos(turns), np.sin(turns)]])
    taken = np.empty((0, 2))
    for j, center in centers.items():
        places = ax.transData.transform(center) * 72 / ax.figure.dpi + offsets
        free = (np.linalg.norm(places[:, None] - taken, axis=2) > 1.6 * size).all(axis=1).argmax()
        taken = np.vstack([taken, places[free]])
        ax.annotate(
            str(j),
            tuple(center),
            tuple(offsets[free]),
            textcoords="offset points",
            ha="center",
            va="center",
            size=size,
            weight="bold",
            color=style.INK,
            bbox={"boxstyle": "circle,pad=0.22", "fc": "white", "ec": style.color(j), "alpha": 0.9},
            arrowprops={"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "shrinkB": 0} if free else None,
        )
