"""Fit a grid of settings in shared passes, and recommend one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import Run
from daskclust.execution.sources import Source
from daskclust.maths.records import Setting
from daskclust.methods.starts.grid import monotone
from daskclust.model.checks import check_parameters
from daskclust.model.parameters import Parameters
from daskclust.pipeline.fit import Refined, known_of_clusters, model_of, refined
from daskclust.pipeline.plan import choose_plan, most_components
from daskclust.pipeline.recommend import Curves, recommend

N_CLUSTERS, ALPHAS, RATIOS = (1, 2, 3, 4, 5, 6), (0.0, 0.05, 0.1, 0.15, 0.2), (50.0,)


@dataclass(frozen=True)
class Selection:
    """What `select` found.

    Attributes
    ----------
    table_ : pandas.DataFrame
        One row a setting: ``n_clusters``, ``alpha``, ``max_ratio``, ``log_likelihood``, the information
        criteria (``clacla``, or ``bic`` and ``icl`` under soft assignment; lower is better, at equal alpha),
        ``min_weight``, ``unconstrained_ratio`` and ``converged``. Every figure is for all the rows, and
        for the columns that are not constant.
    best_ : TCLUST
        The recommended setting, fitted.
    clear_ : bool
        Whether the curves leave no doubt about it.
    reason_ : str
        Why it was chosen, and what is unclear.
    n_passes_ : int
        Reads of the data, in all.
    """

    table_: Any
    best_: Any
    clear_: bool
    reason_: str
    n_passes_: int

    def plot(self, ax: Any = None) -> Any:
        """Draw the trimmed likelihood against alpha, one curve for each number of clusters.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        ax : matplotlib.axes.Axes
        """
        from daskclust.plots import plot_selection

        return plot_selection(self, ax=ax)

    def __repr__(self) -> str:
        ratio = getattr(self.best_, "_model", self.best_).parameters.max_ratio
        return f"<Selection among {len(self.table_)} settings, max_ratio={ratio:g}: {self.reason_}>"

    def _unconverged(self) -> str | None:
        """What to say of the settings that ran out of steps, if any did."""
        if not (count := int((~self.table_["converged"]).sum())):
            return None
        return (
            f"{count} of the {len(self.table_)} settings had not converged when select stopped. "
            "The table's column 'converged' says which."
        )


def select(
    source: Source,
    weights: Any = None,
    n_clusters: Any = N_CLUSTERS,
    alpha: Any = ALPHAS,
    max_ratio: Any = RATIOS,
    **others: Any,
) -> Selection:
    """Fit TCLUST, with the `others` of its parameters, for each setting of the grid. `best_` is a `Model`."""
    axes = (
        _axis("n_clusters", n_clusters, int),
        _axis("alpha", alpha, float),
        _axis("max_ratio", max_ratio, float),
    )
    if others.get("equal_weights") == "auto":
        problem = " would differ between the settings that are compared. Give True or False."
        raise ValueError(Message(Parameter("equal_weights", "auto"), problem))
    grid = tuple(Setting(*cell) for cell in product(*axes))

    def parameters(setting: Setting) -> Parameters:
        return Parameters.of(
            "tclust",
            n_clusters=setting.k,
            alpha=setting.alpha,
            max_ratio=setting.max_ratio,
            **others,
        )

    with refined(source, parameters(grid[-1]), weights, grid=grid) as found:
        family: Any = found.plan.problem.family
        run = found.run if family.numeric.equal_weights else monotone(found.run, grid)
        table, cells = (
            _table(run, axes, family),
            np.arange(len(run)).reshape([len(axis) for axis in axes]),
        )
        n_groups = partial(_graph_level, found)
        choice = recommend(_curves(run[cells[:, :, -1].ravel()], axes, family, n_groups))
        ratios = cells[choice.k, choice.alpha]
        best = int(ratios[table["clacla" if family.is_hard else "icl"].to_numpy()[ratios].argmin()])
        model = model_of(
            found, parameters(grid[best]), run[best].clusters(np.arange(grid[best].k)[None])
        )
    return Selection(
        table, replace(model, selected=True), choice.clear, choice.reason, model.counts.n_passes
    )


def _axis(name: str, values: Any, kind: type) -> list[Any]:
    values = [values] if np.isscalar(values) else list(values)
    if not values:
        raise ValueError(Message(Parameter(name), " is empty. Give at least one value."))
    for value in values:
        check_parameters(**{name: value})
        if isinstance(value, str):
            raise ValueError(
                Message(Parameter(name), f" must hold the numbers to compare; got {value!r}.")
            )
    return sorted({kind(value) for value in values})


def _table(run: Run, axes: tuple[list, list, list], family: Any) -> Any:
    import pandas as pd

    table = pd.DataFrame(product(*axes), columns=["n_clusters", "alpha", "max_ratio"])
    return table.assign(
        log_likelihood=run.objective - run.evaluation.moments.missing_part,
        **_criteria(run, family),
        min_weight=[
            weights[:k].min()
            for weights, k in zip(run.models.weights, table["n_clusters"], strict=True)
        ],
        unconstrained_ratio=family.numeric.unconstrained_ratio(
            family.numeric_moments(run.evaluation.moments)
        ),
        converged=run.converged,
    )


def _curves(
    run: Run, axes: tuple[list, list, list], family: Any, n_groups: Callable[[], int]
) -> Curves:
    (ks, alphas, _), moments = axes, run.evaluation.moments
    kept = moments.sizes.sum(axis=1)
    count = family.free_parameters(np.repeat(ks, len(alphas)), run.models.max_ratio)
    values = family.numeric.eigenvalues(family.numeric_moments(moments))
    # The floor keeps the logarithm finite for a constant column.
    values = np.maximum(values, 1e-9 * values.max(axis=(1, 2), keepdims=True) + 1e-300)
    widest = np.exp(np.log(values).mean(axis=2).max(axis=1))
    figures = run.objective - moments.entropy, count * np.log(kept) / 2, kept, widest
    likelihood, penalty, kept, widest = (figure.reshape(len(ks), len(alphas)) for figure in figures)
    return Curves(ks, alphas, likelihood, penalty, kept, widest, n_groups)


def _criteria(run: Run, family: Any) -> dict[str, np.ndarray]:
    """Penalised likelihoods, lower being better: CLA-CLA for hard assignment, BIC and ICL for soft."""
    moments = run.evaluation.moments
    count = family.free_parameters((moments.mass > 0).sum(axis=1), run.models.max_ratio)
    criterion = -2 * moments.objective + count * np.log(moments.mass.sum(axis=1))
    return (
        {"clacla": criterion}
        if family.is_hard
        else {"bic": criterion, "icl": criterion + 2 * moments.entropy}
    )


def _graph_level(found: Refined) -> int:
    """The number of clusters that a fit with no k finds."""
    parameters, problem = Parameters.of("merged"), found.plan.problem
    family = found.schema.family(parameters, problem.family.missing_shares)
    setting = parameters.setting(most_components(parameters, family, start := "k-means++"))
    known = known_of_clusters(found.schema, found.data)
    plan = choose_plan(found.data, parameters, family, (setting,), start, known)
    return getattr(plan.search(found.data, plan.problem).tree, "level", 1)
