"""Choose the number of clusters, the trimming and the ratio."""

import warnings
from dataclasses import replace
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from daskclust.estimators.tclust import TCLUST
from daskclust.explain import advice
from daskclust.explain.topics import fitted_with_topics, texts_of
from daskclust.pipeline import selection
from daskclust.pipeline.job import open_rows

_NOT_FOR_A_GRID = {"init", "max_iter", "checkpoint"}


def select(
    X: Any,
    n_clusters: Any = selection.N_CLUSTERS,
    alpha: Any = selection.ALPHAS,
    max_ratio: Any = selection.RATIOS,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    **parameters: Any,
) -> selection.Selection:
    """Fit TCLUST over a grid of settings in a few shared passes, and recommend one.

    The recommendation is the smallest alpha at which more clusters stop helping, on the curves of
    the largest ratio; then the ratio with the lowest information criterion. Let `n_clusters` reach
    past what you expect.

    Parameters
    ----------
    X : array, DataFrame or xarray object
        The rows, as for `fit`.
    n_clusters : list of int or int, default=(1, 2, 3, 4, 5, 6)
        The numbers of clusters to try.
    alpha : list of float or float, default=(0, 0.05, 0.1, 0.15, 0.2)
        The trimmed shares to try.
    max_ratio : list of float or float, default=(50,)
        The bounds to try on the ratio of the clusters' eigenvalues or determinants.
    random_state : int, RandomState or Generator, optional
        The seed.
    sample_weight : array of shape (n_rows,), optional
        Each row's weight, as for `fit`.
    **parameters : dict
        Those of `TCLUST`, for every setting; but not ``init``, ``max_iter`` or ``checkpoint``.

    Returns
    -------
    selection : Selection
        The table of all the settings, and the recommended fit.
    """
    if refused := sorted(_NOT_FOR_A_GRID & set(parameters)):
        raise ValueError(
            f"select does not take {refused[0]}: its settings share their starts and passes."
        )
    estimator = TCLUST(random_state=random_state, **parameters)
    shared = estimator._parameters()
    source = open_rows(X, shared)
    with estimator._progress():
        chosen = selection.select(source, shared, sample_weight, n_clusters, alpha, max_ratio)
    advice.warn(advice.notes(chosen.best_))
    if unconverged := chosen.unconverged_warning():
        warnings.warn(unconverged, ConvergenceWarning, stacklevel=2)
    best = fitted_with_topics(chosen.best_, texts_of(chosen.best_, source))
    return replace(chosen, best_=TCLUST._holding(best, source))
