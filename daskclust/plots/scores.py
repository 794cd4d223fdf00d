"""How well the rows fit, as a histogram of their scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Locator

from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.plots import style
from daskclust.plots.inputs import Estimator, as_digest, as_model

# This many bins lie between the lowest score that is shown and the best one.
N_BINS = 60
# A score that lies more than this many typical distances below the best one is left out.
ABSURD = 1e6
# The kept rows' bars have this colour.
KEPT_COLOR = "#8fb4dc"
# The score axis has at most this many ticks.
MOST_TICKS = 6
# A character of a tick's label is about this wide, as a share of the font's size.
CHARACTER_WIDTH = 0.7


@dataclass(frozen=True)
class _ScoreScale:
    """An axis that is linear within about `width` below the `best` score, and then logarithmic."""

    best: float
    width: float

    @classmethod
    def of(cls, scores: Array, threshold: float) -> Self:
        """The scale whose width is the typical distance of a score below the best one."""
        finite = scores[np.isfinite(scores)]
        best = finite.max(initial=threshold)
        if best == -np.inf:
            best = 0.0
        distances = best - finite[finite < best]
        width = np.quantile(distances, 0.5, method="lower") if distances.size else 1.0
        # Scores that differ only by rounding are not to be spread over the axis.
        return cls(best, max(width, 1e-9 * abs(best)))

    @property
    def lowest_allowed(self) -> float:
        return self.best - ABSURD * self.width

    def position(self, score: Any) -> Any:
        return np.arcsinh((score - self.best) / self.width)

    def score(self, position: Any) -> Any:
        return self.best + self.width * np.sinh(position)


class _ScoreTicks(Locator):
    """As many round ticks as have room for their labels.

    They are chosen at each drawing, since only then has the layout fixed the width of the axes.
    """

    def __init__(self, ax: Axes, scale: _ScoreScale) -> None:
        self.ax = ax
        self.scale = scale

    def __call__(self) -> list[float]:
        low, high = sorted(self.ax.get_xlim())
        left, right = self.scale.position(np.array([low, high]))
        # The outer ticks stay inside the ends, so that their labels do not stick out.
        inset = (right - left) / 16
        for n_ticks in range(MOST_TICKS, 1, -1):
            positions = np.linspace(left + inset, right - inset, n_ticks)
            ticks = style.round_ticks(self.scale.score(positions), low, high)
            if self._have_room(ticks):
                break
        return ticks.tolist()

    def _have_room(self, ticks: Array) -> bool:
        """Whether each label stands about a character apart from the next."""
        font_points = self.ax.xaxis.get_major_ticks(1)[0].label1.get_fontproperties().get_size()
        character_pixels = CHARACTER_WIDTH * font_points * self.ax.figure.dpi / 72
        widths = character_pixels * np.array([len(_tick_label(tick)) + 1 for tick in ticks])
        middles = self.ax.get_xaxis_transform().transform(np.c_[ticks, np.zeros_like(ticks)])[:, 0]
        return bool((np.abs(np.diff(middles)) >= (widths[:-1] + widths[1:]) / 2).all())


def plot_scores(model: Model | Estimator, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the rows' scores, with the cut below which rows are trimmed.

    The axis is linear among the bulk of the scores and logarithmic in their tail.

    Parameters
    ----------
    model : estimator
        The fitted model.
    X : array, DataFrame, xarray object or Digest
        Data is read once; ``model.digest(X)`` shares that pass between plots.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model = as_model(model)
    digest = as_digest(model, X)
    ax = style.axes(ax)
    cut = model.threshold
    scale = _ScoreScale.of(digest.scores, cut)
    is_seen = digest.scores >= scale.lowest_allowed
    cut_is_seen = cut >= scale.lowest_allowed
    lowest = digest.scores[is_seen].min(initial=scale.best - scale.width)
    if cut_is_seen:
        lowest = min(lowest, cut)

    # One bin is added on the left, so that rounding loses no score.
    bin_width = -scale.position(lowest) / N_BINS
    edges = scale.score(bin_width * np.arange(-N_BINS - 1, 1))
    n_kept, _ = np.histogram(digest.scores[digest.labels >= 0], edges)
    n_trimmed, _ = np.histogram(digest.scores[digest.labels < 0], edges)
    _draw_bars(ax, edges, n_kept, n_trimmed)
    if cut_is_seen:
        label = f"cut at {_signed(cut, 5)}"
        ax.axvline(cut, color=style.INK, linestyle="--", linewidth=1.2, label=label)
    _set_score_axis(ax, scale, edges, bin_width)

    if n_trimmed.any() or cut_is_seen:
        ax.legend(loc="upper left", fontsize="small")
    meaning = "minus the squared distance" if digest.factors is None else "log of weight × density"
    style.name_axes(ax, f"score ({meaning})", "rows")
    remarks = [style.rows_drawn(digest), *style.out_of_view(~is_seen)]
    if cut > -np.inf and not cut_is_seen:
        remarks.append(f"cut at {_signed(cut, 3)}")
    style.remark(ax, remarks)
    return ax


def _draw_bars(ax: Axes, edges: Array, n_kept: Array, n_trimmed: Array) -> None:
    if n_kept.any():
        tops = n_kept + n_trimmed
        ax.stairs(tops, edges, baseline=n_trimmed, fill=True, color=KEPT_COLOR, label="kept")
    if n_trimmed.any():
        ax.stairs(n_trimmed, edges, fill=True, color=style.TRIMMED_COLOR, label="trimmed")


def _set_score_axis(ax: Axes, scale: _ScoreScale, edges: Array, bin_width: float) -> None:
    ax.set_xscale("function", functions=(scale.position, scale.score))
    ax.set_xlim(edges[0], scale.score(bin_width))
    ax.xaxis.set_major_locator(_ScoreTicks(ax, scale))
    ax.xaxis.set_major_formatter(lambda tick, _: _tick_label(tick))


def _tick_label(tick: float) -> str:
    return _signed(tick, 6)


def _signed(value: float, digits: int) -> str:
    """A number with a true minus sign, as Matplotlib writes its own."""
    return f"{value:z.{digits}g}".replace("-", "−")
