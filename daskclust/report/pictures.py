"""The plots that a report shows, as images that lie inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskclust import plots
from daskclust.explain.digest import Digest
from daskclust.explain.merged import tree_of
from daskclust.explain.number_figures import Column, best_pair
from daskclust.model.model import Model
from daskclust.plots.clusters import is_clear_in_a_plane
from daskclust.plots.inputs import Selection
from daskclust.plots.style import FAINT, INK


class Size(NamedTuple):
    """The size of a picture, in inches."""

    width: float
    height: float


# Most pictures span the page.
WIDE = Size(9.6, 5.0)
# A histogram or a tree needs less height.
LOW = Size(9.6, 3.2)
# A map needs more.
TALL = Size(9.6, 6.5)
# Two pictures of this size stand side by side.
HALF = Size(5.2, 4.0)

_STYLE = {
    # The browser sets the text, since it has fonts for every script.
    "svg.fonttype": "none",
    # With a fixed salt, the same fit gives the same file.
    "svg.hashsalt": "daskclust",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.formatter.limits": (-4, 6),
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "legend.edgecolor": "#dde2e8",
}
# Matplotlib warns of letters that its own fonts lack, which does not matter in a browser.
_FONT_WARNINGS = "Glyph .* missing from|Matplotlib currently does not support"


def draw_pictures(
    model: Model, digest: Digest, columns: list[Column], selection: Selection | None
) -> dict[str, str]:
    """The pictures that suit this model, as data URLs under the names that the template uses."""
    pictures = _pictures_of_clusters(model, digest, columns) | _pictures_of_fit(model, digest)
    if tree_of(model) is not None and model.components.k > 1:
        pictures["tree"] = _picture(partial(plots.plot_tree, model), LOW)
    if digest.label_map is not None:
        pictures["map"] = _picture(partial(plots.plot_map, model, digest), TALL)
    if selection is not None:
        pictures["selection"] = _picture(partial(plots.plot_selection, selection), WIDE)
    return pictures


def _pictures_of_clusters(model: Model, digest: Digest, columns: list[Column]) -> dict[str, str]:
    """The rows in the columns that shape the clusters and, of more than two, in the best pair."""
    varying = model.schema.varying
    columns = [column for column in columns if column.position in varying]
    has_pair = len(columns) > 1 and len(varying) > 2 and (digest.labels >= 0).any()
    size = HALF if has_pair else WIDE
    pictures = {}
    if is_clear_in_a_plane(model, digest):
        pictures["clusters"] = _picture(partial(plots.plot_clusters, model, digest), size)
    else:
        pictures["neighbours"] = _picture(partial(plots.plot_neighbours, model, digest), size)
    if has_pair:
        plot = partial(plots.plot_clusters, model, digest, columns=best_pair(digest, columns))
        pictures["columns"] = _picture(plot, HALF)
    return pictures


def _pictures_of_fit(model: Model, digest: Digest) -> dict[str, str]:
    """The scores and, if there is a choice of clusters, the discriminant factors."""
    plot_scores = partial(plots.plot_scores, model, digest)
    if digest.factors is None or len(digest.cluster_sizes) == 1:
        return {"scores": _picture(plot_scores, LOW)}
    return {
        "scores": _picture(plot_scores, HALF),
        "factors": _picture(partial(plots.plot_discriminant_factors, model, digest), HALF),
    }


def _picture(plot: Callable[[Axes], Axes], size: Size) -> str:
    """Draw `plot` on a figure that pyplot never sees, and return it as a data URL."""
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _FONT_WARNINGS)
        figure = Figure(size)
        plot(_axes_with_fixed_margins(figure, size))
        figure.savefig(file, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _axes_with_fixed_margins(figure: Figure, size: Size) -> Axes:
    """A layout engine would find the margins by drawing everything twice. These are in inches."""
    left = 0.9 / size.width
    bottom = 0.52 / size.height
    width = 1 - 1.05 / size.width
    height = 1 - 0.82 / size.height
    return figure.add_axes((left, bottom, width, height))
