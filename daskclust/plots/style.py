"""What the plots share: colours, axes, users' text, and the note on what is not shown."""

import numpy as np
from matplotlib.axes import Axes

from daskclust.explain.digest import Digest
from daskclust.explain.notes import counted
from daskclust.maths.records import Array

# The clusters take these colours in turn. None is grey, since that is for trimmed rows.
COLORS = (
    "#2a78c2",
    "#ee8a1d",
    "#2f9e6e",
    "#d1495b",
    "#8a63c7",
    "#17b0c4",
    "#9c6644",
    "#e377c2",
    "#a3a81c",
    "#27408b",
)
# Trimmed rows are grey.
TRIMMED_COLOR = "#7b828c"
# Text and lines have this colour.
INK = "#1d2430"
# Text of less importance has this one.
FAINT = "#5b6472"


def color(label: int) -> str:
    """The colour of a cluster, or of the trimmed rows."""
    return TRIMMED_COLOR if label < 0 else COLORS[label % len(COLORS)]


def axes(ax: Axes | None) -> Axes:
    """`ax`, or else the axes of a new figure."""
    if ax is not None:
        return ax
    # Importing pyplot chooses a backend, which a caller who brings axes may not want.
    from matplotlib import pyplot

    _, new_ax = pyplot.subplots(layout="constrained")
    return new_ax


def round_ticks(ticks: Array, low: float, high: float) -> Array:
    """Round rising ticks as far as their spacing allows, and drop any that leave the limits."""
    units = 10 ** np.floor(np.log10(np.gradient(ticks)))
    rounded = np.unique(np.round(ticks / units) * units)
    return rounded[(low <= rounded) & (rounded <= high)]


def short(name: str, most: int = 40) -> str:
    """A column's name on one line. It loses its middle, as long names often differ at the end."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    if len(name) <= most:
        return name
    n_first = most // 2
    n_last = n_first - 1
    return f"{name[:n_first]}…{name[-n_last:]}"


def name_axes(ax: Axes, x: str, y: str) -> None:
    """Label both axes. A column's name is never read as a formula, whatever signs it holds."""
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def remark(ax: Axes, parts: list[str]) -> None:
    """Write a small line above the axes, which leaves the title to the caller."""
    ax.annotate(
        "; ".join(parts),
        xy=(1, 1),
        xytext=(0, 4),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        size="small",
        color=FAINT,
    )


def rows_drawn(digest: Digest) -> str:
    """The part of a remark that says whether the picture is of a sample."""
    n_rows = len(digest.labels)
    return f"all {n_rows:,} rows" if n_rows == digest.n_rows else f"a sample of {n_rows:,} rows"


def out_of_view(is_hidden: Array, noun: str = "row") -> list[str]:
    """The part of a remark that counts what the picture leaves out, if it leaves anything out."""
    count = int(is_hidden.sum())
    return [f"{counted(count, noun)} out of view"] if count else []
