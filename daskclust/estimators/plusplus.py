"""k-means++ seeding by itself."""

from typing import Any

import numpy as np

from daskclust.engine.data import require_rows
from daskclust.engine.plusplus import plusplus
from daskclust.engine.scan import ScanOptions, scan
from daskclust.execution.passes import PassRunner
from daskclust.inputs.sources import as_source
from daskclust.maths.records import Array
from daskclust.model.checks import check_parameters, draw_seed


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    n_local_trials: int = 1,
    random_state: Any = None,
) -> tuple[Array, Array]:
    """Draw centres by D² sampling, with exactly the textbook law, in a few passes.

    Parameters
    ----------
    X : array or DataFrame of shape (n_rows, n_columns)
        NumPy, pandas or Dask, with finite values.
    n_clusters : int
        The number of centres.
    sample_weight : array of shape (n_rows,), optional
        Multiplies every probability.
    n_local_trials : int, default=1
        Above 1, the greedy variant: each centre is the best of this many draws. The draws are
        exact; their costs are estimated from tens of thousands of other D² draws, which spares a
        pass for each centre.
    random_state : int, RandomState or Generator, optional
        The seed.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_columns)
        The rows that were drawn.
    rows : ndarray of shape (n_clusters,)
        Their row numbers in `X`.

    Examples
    --------
    >>> from daskclust import kmeans_plusplus
    >>> centers, rows = kmeans_plusplus([[0.0], [0.0], [5.0]], 2, random_state=0)
    >>> sorted(centers.ravel().tolist())
    [0.0, 5.0]
    """
    check_parameters(n_clusters=n_clusters, n_local_trials=n_local_trials)
    rng = np.random.default_rng(draw_seed(random_state))
    passes = PassRunner(as_source(X), sample_weight)
    scanned = scan(passes, ScanOptions(missing=None))[0]
    require_rows(scanned, n_clusters, 0.0)
    return plusplus(passes, scanned, n_clusters, n_local_trials, rng)
