"""What the plots share: colours, axes, users' text, and the note on what is not shown."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskclust.explain.digest import Digest, digest_of
from daskclust.explain.names import column_titles
from daskclust.maths.records import Array
from daskclust.model.model import Model

# No grey among them: that is for trimmed rows.
COLORS = (
    *("#2a78c2", "#ee8a1d", "#2f9e6e", "#d1495b", "#8a63c7"),
    *("#17b0c4", "#9c6644", "#e377c2", "#a3a81c", "#27408b"),
)
TRIMMED_COLOR, INK, FAINT = "#7b828c", "#1d2430", "#5b6472"


def color(cluster: int) -> str:
    return TRIMMED_COLOR if cluster < 0 else COLORS[cluster % len(COLORS)]


def as_model(model: Any) -> Model:
    """A model, or that of a fitted estimator."""
    return model if isinstance(model, Model) else model._reader()


def with_digest(estimator: Any, X: Any, **settings: Any) -> tuple[Model, Digest]:
    """The model that `as_model` gives, and `X` as its digest. With no `settings`, that has only what plots need."""
    model = as_model(estimator)
    if not isinstance(X, Digest):
        return model, digest_of(model, X, **settings or {"n_outliers": 1, "n_described": 0})
    if len(X.columns) != model.schema.n_features or X.labels.max() >= len(model.cluster_sizes):
        raise ValueError("This digest is of another model. Make one with model.digest(X).")
    return model, X


def axis_names(model: Model) -> list[str]:
    """The columns as the model sees them, such as "price (log scale)"."""
    names = list(column_titles(model))
    for a, text in model.schema.transform_of_column().items():
        names[a] = f"{names[a]} ({text.partition(':')[0]} scale)"
    return [f"{name} / length" for name in names] if model.schema.unit_length else names


def filled(model: Model, digest: Digest) -> Array:
    """The sample as the model sees it, with what its cluster expects in each missing cell of a row."""
    if np.isfinite(digest.points).all():
        return digest.points
    models = model.shown
    scorer = model.shown_family.scorer(models, digest.points.dtype)
    return scorer.completed(digest.points, scorer.assign(digest.points).labels[0])


def round_ticks(ticks: Array) -> Array:
    """Rising ticks, each rounded as far as the distance to its neighbours allows."""
    units = 10 ** np.floor(np.log10(np.gradient(ticks)))
    return np.unique(np.round(ticks / units) * units)


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, as it chooses a backend

        ax = pyplot.subplots(layout="constrained")[1]
    return ax


def short(name: str, most: int = 40) -> str:
    """A column's name on one line. The middle goes, since long names often differ only at the end."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def remark(ax: Axes, *parts: str) -> None:
    """A small line above the axes, which leaves the title to the caller."""
    ax.annotate(
        "; ".join(filter(None, parts)),
        (1, 1),
        (0, 4),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        size="small",
        color=FAINT,
    )


def rows_drawn(digest: Digest) -> str:
    n = len(digest.labels)
    return f"all {n:,} rows" if n == digest.n_rows else f"a sample of {n:,} rows"


def out_of_view(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * int(count > 1)} out of view" if count else ""
