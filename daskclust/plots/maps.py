"""A raster's labels as a map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from daskclust.explain.influence import largest_clusters
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model
from daskclust.plots import style
from daskclust.plots.inputs import Estimator, as_digest, as_model


def plot_map(model: Model | Estimator, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a raster's pixels in their clusters' colours: trimmed ones grey, and skipped ones blank.

    Parameters
    ----------
    model : estimator
        The fitted model.
    X : xarray object or Digest
        Of a large raster, evenly spaced pixels are drawn: at most 500 along each side.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model = as_model(model)
    labels = as_digest(model, X).label_map
    if labels is None:
        raise TypeError(
            "A map needs a raster: an xarray object whose pixels lie along two dimensions or more."
        )
    runs_east_first = str(labels.dims[0]).lower().startswith(("lon", "x"))
    if runs_east_first:
        labels = labels.T
    down, across = labels.dims
    left, right = _outer_edges(labels[across].values)
    top, bottom = _outer_edges(labels[down].values)

    ax = style.axes(ax)
    ax.imshow(_image(labels.values), extent=(left, right, bottom, top), interpolation="none")
    ax.set_xlim(min(left, right), max(left, right))
    # With coordinates, north is up. With none, the first row is, as in a photograph.
    if down in labels.coords:
        ax.set_ylim(min(top, bottom), max(top, bottom))
    if down not in labels.coords or across not in labels.coords:
        ax.set(xticks=[], yticks=[])
    _add_legend(ax, model, labels.values)
    style.name_axes(ax, style.short(str(across)), style.short(str(down)))
    return ax


def _image(labels: Array) -> Array:
    """The red, green, blue and opacity of each pixel."""
    image = to_rgba_array(style.COLORS)[labels % len(style.COLORS)]
    image[labels == TRIMMED] = to_rgba_array(style.TRIMMED_COLOR)
    image[labels == SKIPPED] = 0
    return image


def _outer_edges(coordinates: Array) -> tuple[float, float]:
    """The outer edges of the first pixel and of the last."""
    if coordinates.dtype.kind not in "fiu" or len(coordinates) < 2:
        coordinates = np.arange(max(len(coordinates), 2))
    first = float(coordinates[0])
    last = float(coordinates[-1])
    half_pixel = (last - first) / (len(coordinates) - 1) / 2
    return first - half_pixel, last + half_pixel


def _add_legend(ax: Axes, model: Model, labels: Array) -> None:
    largest = largest_clusters(model, len(style.COLORS))
    patches = [Patch(color=style.color(j), label=str(j)) for j in largest]
    if (labels == TRIMMED).any():
        patches.append(Patch(color=style.TRIMMED_COLOR, label="trimmed"))
    ax.legend(
        handles=patches, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False
    )
