"""The plots as images that lie inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from daskclust.plots.style import FAINT, INK

_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "daskclust",  # the same fit gives the same file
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


def picture(plot: Callable[..., Any], *args: Any, size: tuple[float, float], **options: Any) -> str:
    """Draw `plot` on a figure of `size` inches that pyplot never sees, and return it as a data URL."""
    width, height = size
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from|Matplotlib currently does not support"
        )
        figure, file = Figure(size), io.BytesIO()
        # Fixed margins, as a layout engine would draw everything twice.
        ax = figure.add_axes((0.9 / width, 0.52 / height, 1 - 1.05 / width, 1 - 0.82 / height))
        plot(*args, ax=ax, **options)
        figure.savefig(file, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
