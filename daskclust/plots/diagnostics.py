"""How well the rows fit, and how sure each decision is."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskclust.explain.influence import largest
from daskclust.maths.records import Array
from daskclust.plots import style

DOUBTFUL = np.log(0.1)  # the other choice is at least a tenth as likely
CERTAIN = np.log(1e-10)  # bars end here, so that the doubtful ones can be seen
MOST_GROUPS = 12


def plot_scores(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the rows' scores, with the cut below which rows are trimmed.

    The axis is linear among the bulk of the scores and logarithmic in their tail.

    Parameters
    ----------
    model : estimator
        Fitted.
    X : array, DataFrame, xarray object or Digest
        Data is read once; ``model.digest(X)`` shares that pass between plots.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    (model, digest), ax = style.with_digest(model, X), style.axes(ax)
    scores, cut = digest.scores, model.threshold
    top, width, seen = _bulk(scores, cut)
    low = min(scores[seen].min(initial=top - width), cut if cut >= top - 1e6 * width else top)

    def squeeze(score: Any) -> Any:
        return np.arcsinh((score - top) / width)

    def stretch(position: Any) -> Any:
        return top + width * np.sinh(position)

    step = -squeeze(low) / 60
    edges = stretch(step * np.arange(-61, 1))
    kept, trimmed = (
        np.histogram(scores[rows], edges)[0] for rows in (digest.labels >= 0, digest.labels < 0)
    )
    if kept.any():
        ax.stairs(kept + trimmed, edges, baseline=trimmed, fill=True, color="#8fb4dc", label="kept")
    if trimmed.any():
        ax.stairs(trimmed, edges, fill=True, color=style.TRIMMED_COLOR, label="trimmed")
    if cut >= low:
        ax.axvline(
            cut, color=style.INK, linestyle="--", linewidth=1.2, label=f"cut at {_signed(cut, 5)}"
        )
    ax.set_xscale("function", functions=(squeeze, stretch))
    ax.set_xlim(edges[0], stretch(step))
    ticks = style.round_ticks(stretch(step * np.linspace(-57, -3, 6)))
    ticks = ticks[(edges[0] <= ticks) & (ticks <= edges[-1])]
    ax.set_xticks(ticks, [_signed(tick, 6) for tick in ticks])
    if trimmed.any() or cut >= low:
        ax.legend(loc="upper left", fontsize="small")
    meaning = "minus the squared distance" if digest.factors is None else "log of weight × density"
    style.name_axes(ax, f"score ({meaning})", "rows")
    cut_remark = f"cut at {_signed(cut, 3)}" if -np.inf < cut < low else ""
    style.remark(ax, style.rows_drawn(digest), style.out_of_view((~seen).sum()), cut_remark)
    return ax


def _bulk(scores: Array, cut: float) -> tuple[float, float, Array]:
    """The best score, how far below it a typical one lies, and which scores are not absurd."""
    finite = scores[np.isfinite(scores)]
    top = finite.max(initial=cut) if finite.size or cut > -np.inf else 0.0
    gaps = top - finite[finite < top]
    width = np.quantile(gaps, 0.5, method="lower") if gaps.size else 1.0
    width = max(width, 1e-9 * abs(top))  # scores that differ only by rounding
    return top, width, scores >= top - 1e6 * width


def _signed(value: float, digits: int) -> str:
    return f"{value:z.{digits}g}".replace("-", "−")


def plot_discriminant_factors(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw each row's discriminant factor as a bar, sorted within its cluster, as in a silhouette plot.

    A long bar is a sure decision. One that does not reach the line at log 0.1 is doubtful.

    Parameters
    ----------
    model : TCLUST
        Fitted.
    X : array, DataFrame, xarray object or Digest
        Data is read once; ``model.digest(X)`` shares that pass between plots.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model = style.as_model(model)
    if not model.family.has_shapes or (digest := style.with_digest(model, X)[1]).factors is None:
        raise TypeError("Only TCLUST has discriminant factors. For k-means, use plot_scores.")
    ax, labels, factors = style.axes(ax), digest.labels, np.maximum(digest.factors, CERTAIN)
    named = largest(model, MOST_GROUPS)
    groups = [(str(j), style.color(j), labels == j) for j in named]
    groups += [("others", "#b9c6d6", (labels >= 0) & ~np.isin(labels, named))]
    groups += [("trimmed", style.TRIMMED_COLOR, labels < 0)]

    start, ticks = 0.0, {}
    for name, color, rows in groups:
        if rows.any():
            height = max(rows.mean(), 0.06)  # room for the name
            bars = np.sort(factors[rows])
            edges = np.linspace(start, start + height, len(bars) + 1)
            ax.fill_betweenx(
                edges, np.r_[bars, bars[-1]], step="post", color=color, lw=0, rasterized=True
            )
            ticks[name], start = start + height / 2, start + height + 0.02
    ax.axvline(DOUBTFUL, color=style.INK, linestyle="--", linewidth=1.2)
    ax.set_yticks(list(ticks.values()), list(ticks))
    ax.set(xlim=(min(factors.min(), 2 * DOUBTFUL), 0), ylim=(start, -0.02))
    style.name_axes(ax, "discriminant factor (doubtful to the right of the line)", "cluster")
    style.remark(ax, style.rows_drawn(digest), f"{(factors > DOUBTFUL).sum():,} doubtful")
    return ax
