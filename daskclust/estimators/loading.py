"""A saved model, as a fitted estimator."""

import os
from typing import Any

from daskclust.estimators.base import Clusterer
from daskclust.estimators.kmeans import KMeans, TrimmedKMeans
from daskclust.estimators.merged import MergedTCLUST
from daskclust.estimators.tclust import TCLUST
from daskclust.model import storage
from daskclust.model.loading import model_from

_ESTIMATORS: dict[str, Any] = {
    kind._method: kind for kind in (KMeans, TrimmedKMeans, TCLUST, MergedTCLUST)
}


def load(path: str | os.PathLike, *, storage_options: dict[str, Any] | None = None) -> Clusterer:
    """Read a model that ``save`` or the command line wrote.

    Parameters
    ----------
    path : str or path
        A model.json file, or an fsspec URL.
    storage_options : dict, optional
        Settings for the URL's storage, such as credentials.

    Returns
    -------
    model : KMeans, TrimmedKMeans, TCLUST or MergedTCLUST
        Fitted, with every attribute but ``labels_``. Its summary lacks the notes that needed a
        sample of the rows.

    Examples
    --------
    >>> from daskclust import KMeans, load
    >>> KMeans(2, random_state=0).fit([[0], [1], [2], [10], [11]]).save("model.json")
    >>> load("model.json").predict([[3], [9]]).tolist()
    [0, 1]
    """
    model = model_from(storage.read(path, storage_options))
    return _ESTIMATORS[model.parameters.method]._holding(model)
