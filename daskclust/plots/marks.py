"""Rows as dots, and clusters as numbers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from daskclust.maths.records import Array
from daskclust.plots import style

# At most this many clusters are marked with their numbers, since more would hide the rows.
MOST_MARKED = 40
# More clusters than this get smaller numbers and thinner lines.
FEW_CLUSTERS = 12
# A cluster's middle is sought among about this many of its rows.
MIDDLE_CANDIDATES = 200
# Matplotlib measures text in points, of which an inch has this many.
POINTS_PER_INCH = 72
# A number whose place is taken tries these directions in turn. They are in degrees.
DIRECTIONS = (90, 270, 0, 180, 45, 225, 135, 315)


def scatter(ax: Axes, points: Array, labels: Array) -> None:
    """Draw kept rows as dots in their clusters' colours, and trimmed rows as crosses."""
    # The more rows there are, the smaller each is drawn.
    size = float(np.clip(600 / np.sqrt(len(points) + 1), 7, 28))
    is_kept = labels >= 0
    colors = to_rgba_array(style.COLORS, alpha=0.6)[labels[is_kept] % len(style.COLORS)]
    x, y = points[is_kept].T
    ax.scatter(x, y, s=size, c=colors, linewidths=0, rasterized=True)
    if is_kept.all():
        return
    x, y = points[~is_kept].T
    ax.scatter(
        x,
        y,
        s=1.5 * size,
        marker="x",
        color=style.TRIMMED_COLOR,
        linewidths=0.8,
        label="trimmed",
        rasterized=True,
    )


def middle(points: Array) -> Array:
    """The point nearest to the others. Unlike their mean, it lies within a cluster of any shape."""
    stride = len(points) // MIDDLE_CANDIDATES + 1
    points = points[::stride]
    total_distances = np.abs(points[:, None] - points).sum(axis=(1, 2))
    return points[total_distances.argmin()]


def number_clusters(ax: Axes, centers: dict[int, Array]) -> None:
    """Draw each cluster's number on its centre or, if another number is there, beside it."""
    font_size = 8 if len(centers) <= FEW_CLUSTERS else 6
    angles = np.radians(DIRECTIONS)
    beside = 2.2 * font_size * np.column_stack([np.cos(angles), np.sin(angles)])
    offsets = np.vstack([[0, 0], beside])
    taken = np.empty((0, 2))
    for j, center in centers.items():
        places = ax.transData.transform(center) * POINTS_PER_INCH / ax.figure.dpi + offsets
        is_free = (np.linalg.norm(places[:, None] - taken, axis=2) > 1.6 * font_size).all(axis=1)
        # This is the first free place, or the centre if none is free.
        choice = is_free.argmax()
        taken = np.vstack([taken, places[choice]])
        _draw_number(ax, j, center, offsets[choice], font_size)


def _draw_number(ax: Axes, cluster: int, center: Array, offset: Array, font_size: int) -> None:
    circle = {
        "boxstyle": "circle,pad=0.22",
        "fc": "white",
        "ec": style.color(cluster),
        "alpha": 0.9,
    }
    line_to_center = {"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "shrinkB": 0}
    ax.annotate(
        str(cluster),
        xy=tuple(center),
        xytext=tuple(offset),
        textcoords="offset points",
        ha="center",
        va="center",
        size=font_size,
        weight="bold",
        color=style.INK,
        bbox=circle,
        arrowprops=line_to_center if offset.any() else None,
    )
