"""Fit a grid of settings in shared passes, and recommend one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import Run
from daskclust.execution.sources import Source
from daskclust.families.gaussian import gaussian_of
from daskclust.maths.records import Array, Setting
from daskclust.methods.starts.grid import best_allowed_models
from daskclust.model.checks import check_parameters
from daskclust.model.parameters import Parameters
from daskclust.pipeline.fit import optimize
from daskclust.pipeline.job import Weights, open_job
from daskclust.pipeline.merged import count_groups
from daskclust.pipeline.plan import make_plan
from daskclust.pipeline.recommend import Curves, recommend
from daskclust.pipeline.result import make_model
from daskclust.pipeline.table import choose_columns, scan

if TYPE_CHECKING:
    import pandas as pd

# The default grid.
N_CLUSTERS = (1, 2, 3, 4, 5, 6)
ALPHAS = (0.0, 0.05, 0.1, 0.15, 0.2)
RATIOS = (50.0,)


@dataclass(frozen=True)
class Selection:
    """What `select` found.

    Attributes
    ----------
    table_ : pandas.DataFrame
        One row a setting: ``n_clusters``, ``alpha``, ``max_ratio``, ``log_likelihood``, the
        information criteria (``clacla``, or ``bic`` and ``icl`` under soft assignment; lower is
        better, at equal alpha), ``min_weight``, ``unconstrained_ratio`` and ``converged``. Every
        figure is for all the rows, and for the columns that are not constant.
    best_ : TCLUST
        The recommended setting, fitted.
    clear_ : bool
        Whether the curves leave no doubt about it.
    reason_ : str
        Why it was chosen, and what is unclear.
    n_passes_ : int
        How often the data was read, for the whole grid.

    Examples
    --------
    >>> from daskclust import select
    >>> from daskclust.datasets import make_contaminated
    >>> X, _, _ = make_contaminated(500, 2, 2, noise=0.1, random_state=0)
    >>> selection = select(X, n_clusters=[1, 2, 3], alpha=[0, 0.1], random_state=0)
    >>> len(selection.table_), selection.best_.n_clusters, selection.best_.alpha
    (6, 2, 0.1)
    """

    table_: "pd.DataFrame"
    best_: Any
    clear_: bool
    reason_: str
    n_passes_: int

    def plot(self, ax: Any = None) -> Any:
        """Draw the trimmed likelihood against alpha, one curve for each number of clusters.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            A new figure by default.

        Returns
        -------
        ax : matplotlib.axes.Axes
        """
        from daskclust.plots import plot_selection

        return plot_selection(self, ax=ax)

    def __repr__(self) -> str:
        ratio = getattr(self.best_, "_model", self.best_).parameters.max_ratio
        return f"<Selection among {len(self.table_)} settings, max_ratio={ratio:g}: {self.reason_}>"

    def unconverged_warning(self) -> str | None:
        """What to say of the settings that ran out of steps, if any did."""
        count = int((~self.table_["converged"]).sum())
        if not count:
            return None
        return (
            f"{count} of the {len(self.table_)} settings had not converged when select stopped. "
            "The table's column 'converged' says which."
        )


class Axes(NamedTuple):
    """The values on each axis of a grid, ascending."""

    n_clusters: list[int]
    alpha: list[float]
    max_ratio: list[float]


def select(
    source: Source,
    parameters: Parameters,
    weights: Weights = None,
    n_clusters: Any = N_CLUSTERS,
    alpha: Any = ALPHAS,
    max_ratio: Any = RATIOS,
) -> Selection:
    """Fit TCLUST with these `parameters`, for each setting of the grid. `best_` is a `Model`."""
    axes = Axes(
        _axis("n_clusters", n_clusters, int),
        _axis("alpha", alpha, float),
        _axis("max_ratio", max_ratio, float),
    )
    if parameters.equal_weights == "auto":
        complaint = " would differ between the settings that are compared. Give True or False."
        raise ValueError(Message(Parameter("equal_weights", "auto"), complaint))
    grid = tuple(Setting(*cell) for cell in product(*axes))
    # This is the position in `grid` of each k, alpha and ratio.
    positions = np.arange(len(grid)).reshape([len(axis) for axis in axes])

    with open_job(source, _with_setting(parameters, grid[-1]), weights, grid=grid) as job:
        table = choose_columns(job, scan(job))
        refinement = optimize(job, table, make_plan(job, table))
        family = refinement.family
        run = (
            refinement.run
            if gaussian_of(family).equal_weights
            else best_allowed_models(refinement.run, grid)
        )
        figures = _figures(run, axes, family)

        loosest = run[positions[:, :, -1].ravel()]
        advice = recommend(_curves(loosest, axes, family, partial(count_groups, table)))
        criterion = figures["clacla" if family.is_hard else "icl"].to_numpy()
        candidates = positions[advice.cell]
        best = int(candidates[criterion[candidates].argmin()])

        # The models of a grid are padded to its largest k.
        unpadded = run[best].clusters(np.arange(grid[best].k)[None])
        chosen = replace(job, parameters=_with_setting(parameters, grid[best]))
        model = replace(make_model(chosen, table, refinement, unpadded), selected=True)
    return Selection(figures, model, advice.clear, advice.reason, model.counts.n_passes)


def _with_setting(parameters: Parameters, setting: Setting) -> Parameters:
    return replace(
        parameters, n_clusters=setting.k, alpha=setting.alpha, max_ratio=setting.max_ratio
    )


def _axis(name: str, values: Any, kind: type) -> list[Any]:
    values = [values] if np.isscalar(values) else list(values)
    if not values:
        raise ValueError(Message(Parameter(name), " is empty. Give at least one value."))
    for value in values:
        check_parameters(**{name: value})
        if isinstance(value, str):
            complaint = f" must hold the numbers to compare; got {value!r}."
            raise ValueError(Message(Parameter(name), complaint))
    return sorted({kind(value) for value in values})


def _figures(run: Run, axes: Axes, family: Any) -> "pd.DataFrame":
    """The table that `Selection` describes."""
    import pandas as pd

    moments = run.evaluation.moments
    table = pd.DataFrame(product(*axes), columns=axes._fields)
    weights_and_ks = zip(run.models.weights, table["n_clusters"], strict=True)
    return table.assign(
        log_likelihood=run.objective - moments.missing_part,
        **_criteria(run, family),
        min_weight=[weights[:k].min() for weights, k in weights_and_ks],
        unconstrained_ratio=gaussian_of(family).unconstrained_ratio(
            family.numeric_moments(moments)
        ),
        converged=run.converged,
    )


def _criteria(run: Run, family: Any) -> dict[str, Array]:
    """Penalised likelihoods: CLA-CLA for hard assignment, and BIC and ICL for soft."""
    moments = run.evaluation.moments
    n_parameters = family.free_parameters((moments.mass > 0).sum(axis=1), run.models.max_ratio)
    criterion = -2 * moments.objective + n_parameters * np.log(moments.mass.sum(axis=1))
    if family.is_hard:
        return {"clacla": criterion}
    return {"bic": criterion, "icl": criterion + 2 * moments.entropy}


def _curves(run: Run, axes: Axes, family: Any, count_groups: Callable[[], int]) -> Curves:
    """The curves of a run that has one model for each k and alpha."""
    shape = (len(axes.n_clusters), len(axes.alpha))
    moments = run.evaluation.moments
    kept = moments.sizes.sum(axis=1)
    ks = np.repeat(axes.n_clusters, len(axes.alpha))
    n_parameters = family.free_parameters(ks, run.models.max_ratio)

    variances = gaussian_of(family).eigenvalues(family.numeric_moments(moments))
    # The floor keeps the logarithm finite for a constant column.
    floor = 1e-9 * variances.max(axis=(1, 2), keepdims=True) + 1e-300
    widest = np.exp(np.log(np.maximum(variances, floor)).mean(axis=2).max(axis=1))
    return Curves(
        axes.n_clusters,
        axes.alpha,
        likelihood=(run.objective - moments.entropy).reshape(shape),
        penalty=(n_parameters * np.log(kept) / 2).reshape(shape),
        kept=kept.reshape(shape),
        widest=widest.reshape(shape),
        count_groups=count_groups,
    )
