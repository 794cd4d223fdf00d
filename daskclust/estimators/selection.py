"""Choose the number of clusters, the trimming and the ratio."""

import warnings
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from daskclust.estimators.tclust import TCLUST
from daskclust.explain import advice
from daskclust.fit import selection
from daskclust.model.inputs import as_source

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

    @property
    def _chosen(self) -> selection.Chosen:
        return selection.Chosen(self.table_, self.best_._model, self.clear_, self.reason_)

    def __repr__(self) -> str:
        ratio = self._chosen.model.parameters.max_ratio
        return f"<Selection among {len(self.table_)} settings, max_ratio={ratio:g}: {self.reason_}>"


def select(
    X: Any,
    n_clusters: Any = selection.N_CLUSTERS,
    alpha: Any = selection.ALPHAS,
    max_ratio: Any = selection.RATIOS,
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
    estimator = TCLUST(random_state=random_state, **parameters)
    others = estimator._parameters().as_dict()
    others |= {"n_clusters": n_clusters, "alpha": alpha, "max_ratio": max_ratio}
    source = as_source(X, estimator.feature_dim)
    with estimator._progress():
        chosen = selection.select(source, sample_weight, **others)
    advice.warn(advice.notes(chosen.model))
    if chosen.unconverged:
        warnings.warn(chosen.unconverged, ConvergenceWarning, stacklevel=2)
    best = TCLUST._holding(chosen.model, source)
    return Selection(chosen.table, best, chosen.clear, chosen.reason, chosen.model.counts.n_passes)
