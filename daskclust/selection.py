"""Choose the number of clusters, the trimming and the ratio."""

import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskclust.algorithms.concentration import Run
from daskclust.common.messages import Message, Parameter
from daskclust.estimators import advice
from daskclust.estimators.checks import check_parameters, check_size, draw_seed
from daskclust.estimators.inputs import as_source
from daskclust.estimators.tclust import TCLUST
from daskclust.execution.passes import PassRunner
from daskclust.families.gaussian import Gaussian
from daskclust.fitting import fit
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.fitting.constant_columns import VaryingColumns
from daskclust.fitting.grid import fit_grid
from daskclust.fitting.peaks import peaks_of, value_spacings
from daskclust.maths.recommend import Curves, recommend
from daskclust.maths.records import Setting
from daskclust.maths.valleys import group_components

_NOT_FOR_A_GRID = {"init", "max_iter", "checkpoint"}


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
    best_: TCLUST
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
        return f"<Selection among {len(self.table_)} settings, max_ratio={self.best_.max_ratio:g}: {self.reason_}>"


def select(
    X: Any,
    n_clusters: Any = (1, 2, 3, 4, 5, 6),
    alpha: Any = (0.0, 0.05, 0.1, 0.15, 0.2),
    max_ratio: Any = (50.0,),
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    **parameters: Any,
) -> Selection:
    """Fit TCLUST over a grid of settings in a few shared passes, and recommend one.

    The recommendation is the smallest alpha at which more clusters stop helping, on the curves of the largest
    ratio; then the ratio with the lowest information criterion. Let `n_clusters` reach past what you expect.

    Parameters
    ----------
    X : array, DataFrame or xarray object
    n_clusters, alpha, max_ratio : list or number
        The grid.
    random_state : int, RandomState or Generator, optional
    sample_weight : array of shape (n_rows,), optional
    **parameters
        Those of `TCLUST`, for every setting; but not ``init``, ``max_iter`` or ``checkpoint``.

    Returns
    -------
    selection : Selection
    """
    if refused := sorted(_NOT_FOR_A_GRID & set(parameters)):
        raise ValueError(f"select does not take {refused[0]}: its settings share their starts and passes.")
    axes = (
        _axis("n_clusters", n_clusters, int),
        _axis("alpha", alpha, float),
        _axis("max_ratio", max_ratio, float),
    )
    best, k = TCLUST(random_state=random_state, **parameters), axes[0][-1]
    best._check_parameters()
    source = as_source(X, best.feature_dim)
    source = best._prepared(source, source.names)
    check_size(k, source, best._unscaled_family(source), n_models=int(np.prod([len(axis) for axis in axes])))
    with best._watched():
        no_file = Checkpoint(None, {}, draw_seed(random_state))
        data = best._fit_data(PassRunner(source, sample_weight), k, axes[1][-1], no_file)
        part = VaryingColumns(data, data.with_gaps(best._family(data.scale)))
        family: Any = best._suited_to(part.data, Setting(k, axes[1][-1], axes[2][-1]), part.family)
        run = fit_grid(part.data, axes, family, best._n_starts, best.tol)
        table = _table(run, axes, family)

        cells = np.arange(len(run)).reshape([len(axis) for axis in axes])
        spacings = value_spacings(part.data.pilot.values)
        choice = recommend(_curves(run[cells[:, :, -1].ravel()], axes, family, spacings))
        ratios = cells[choice.k, choice.alpha]
        ratio = int(table["icl" if family.soft else "clacla"].to_numpy()[ratios].argmin())
        best.set_params(n_clusters=axes[0][choice.k], alpha=axes[1][choice.alpha], max_ratio=axes[2][ratio])
        unpadded = run[ratios[ratio]].clusters(np.arange(best.n_clusters)[None])
        chosen = part.widened(fit.renumber(part.data, unpadded, family), best.max_iter, best.tol)
        best._adopt(data, chosen, part.whole_family)
    best._selected = True
    advice.warn(advice.notes(best, best._findings))
    if not run.converged.all():
        count = f"{np.count_nonzero(~run.converged)} of the {len(run)} settings had not converged when select stopped"
        warnings.warn(
            f"{count}. The table's column 'converged' says which.", ConvergenceWarning, stacklevel=2
        )
    return Selection(table, best, choice.clear, choice.reason, best.n_passes_)


def _axis(name: str, values: Any, kind: type) -> list[Any]:
    values = [values] if np.isscalar(values) else list(values)
    if not values:
        raise ValueError(Message(Parameter(name), " is empty. Give at least one value."))
    for value in values:
        check_parameters(**{name: value})
        if isinstance(value, str):
            raise ValueError(Message(Parameter(name), f" must hold the numbers to compare; got {value!r}."))
    return sorted({kind(value) for value in values})


def _table(run: Run, axes: tuple[list, list, list], family: Gaussian) -> Any:
    import pandas as pd

    table = pd.DataFrame(product(*axes), columns=["n_clusters", "alpha", "max_ratio"])
    return table.assign(
        log_likelihood=run.objective - run.evaluation.moments.allowance,
        **family.information_criteria(run.models, run.evaluation.moments),
        min_weight=[
            weights[:k].min() for weights, k in zip(run.models.weights, table["n_clusters"], strict=True)
        ],
        unconstrained_ratio=family.unconstrained_ratio(run.evaluation.moments),
        converged=run.converged,
    )


def _curves(run: Run, axes: tuple[list, list, list], family: Gaussian, spacings: np.ndarray) -> Curves:
    (ks, alphas, _), moments = axes, run.evaluation.moments
    kept = moments.sizes.sum(axis=1)
    count = family.free_parameters(np.repeat(ks, len(alphas)), run.models.max_ratio)
    values = family.eigenvalues(moments)
    values = np.maximum(values, 1e-9 * values.max(axis=(1, 2), keepdims=True))  # for a constant column
    widest = np.exp(np.log(values).mean(axis=2).max(axis=1))
    figures = run.objective - moments.doubt, count * np.log(kept) / 2, kept, widest
    largest = range(len(run) - len(alphas), len(run))
    peaks = np.array(
        [
            group_components(peaks_of(run.models[i], family, kept[i], spacings), None).max() + 1
            for i in largest
        ]
    )
    likelihood, penalty, kept, widest = (figure.reshape(len(ks), len(alphas)) for figure in figures)
    return Curves(ks, alphas, likelihood, penalty, kept, widest, peaks)
