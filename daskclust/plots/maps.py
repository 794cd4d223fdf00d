"""A raster's labels as a map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from daskclust.explain.influence import largest
from daskclust.maths.records import SKIPPED, TRIMMED
from daskclust.plots import style


def plot_map(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a raster's pixels in their clusters' colours. Trimmed ones are grey, and skipped ones blank.

    Parameters
    ----------
    model : estimator
        Fitted.
    X : xarray object or Digest
        Of a large raster, evenly spaced pixels are drawn: at most 500 along each side.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model, digest = style.with_digest(model, X)
    if (labels := digest.label_map) is None:
        raise TypeError(
            "A map needs a raster: an xarray object whose pixels lie along two dimensions or more."
        )
    if str(labels.dims[0]).lower().startswith(("lon", "x")):
        labels = labels.T
    (down, across), values, ax = labels.dims, labels.values, style.axes(ax)
    image = to_rgba_array(style.COLORS)[values % len(style.COLORS)]
    image[values == TRIMMED], image[values == SKIPPED] = to_rgba_array(style.TRIMMED_COLOR), 0
    (left, right), (top, bottom) = _ends(labels[across].values), _ends(labels[down].values)
    ax.imshow(image, extent=(left, right, bottom, top), interpolation="none")
    ax.set_xlim(*sorted([left, right]))
    if (
        down in labels.coords
    ):  # north is up; with no coordinates, the first row is, as in a photograph
        ax.set_ylim(*sorted([top, bottom]))
    if not {down, across} <= set(labels.coords):
        ax.set(xticks=[], yticks=[])
    named = [*largest(model, len(style.COLORS)), *[TRIMMED] * int((values == TRIMMED).any())]
    patches = [
        Patch(color=style.color(j), label="trimmed" if j == TRIMMED else str(j)) for j in named
    ]
    ax.legend(
        handles=patches, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False
    )
    style.name_axes(ax, style.short(str(across)), style.short(str(down)))
    return ax


def _ends(coordinates: Any) -> tuple[float, float]:
    """The outer edges of the first pixel and of the last."""
    if coordinates.dtype.kind not in "fiu" or len(coordinates) < 2:
        coordinates = np.arange(max(len(coordinates), 2))
    first, last = float(coordinates[0]), float(coordinates[-1])
    half = (last - first) / (len(coordinates) - 1) / 2
    return first - half, last + half
