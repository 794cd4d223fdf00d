"""k-means and trimmed k-means."""

from collections.abc import Mapping
from functools import wraps
from typing import Any

from dask import is_dask_collection
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from daskclust.estimators.base import Clusterer
from daskclust.inputs.predicting import distances, nearest_clusters


class _Centers(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """A method that scores rows by their squared distance, or by one minus their cosine."""

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre, in scaled units; or one minus the cosine.

        A category whose value is missing or unseen adds nothing, as in `predict`.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        distances : array of shape (n_rows, n_clusters)
            Lazy if `X` is.
        """
        return distances(self._reader(), X)

    def nearest_clusters(self, X: Any, n: int) -> tuple[Any, Any]:
        """Each row's `n` nearest clusters, exactly, without a table of all the distances.

        Parameters
        ----------
        X : array, DataFrame or xarray object
        n : int
            From 1 to the number of clusters.

        Returns
        -------
        labels : array of shape (n_rows, n)
            The nearest first, and of equally near ones the lowest number. No row is trimmed; a
            skipped row has -2 throughout.
        distances : array of shape (n_rows, n)
            As `transform` gives them; NaN for a skipped row. Both are lazy if `X` is, and
            ``dask.compute(labels, distances)`` reads `X` once.

        Examples
        --------
        >>> from daskclust import KMeans
        >>> centers = [[0], [10], [20]]
        >>> labels, distances = KMeans(3, init=centers).fit(centers).nearest_clusters([[12]], 2)
        >>> labels.tolist(), distances.tolist()
        ([[1, 2]], [[2.0, 8.0]])
        """
        return nearest_clusters(self._reader(), X, n)

    @property
    def _n_features_out(self) -> int:
        return self._model.n_clusters

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags


def _unless_lazy(framed: Any) -> Any:
    """Bypass scikit-learn's `set_output` for rasters and lazy input, which it would compute."""

    @wraps(framed)
    def method(self: _Centers, X: Any, *args: Any, **kwargs: Any) -> Any:
        as_it_is = is_dask_collection(X) or hasattr(X, "dims")
        return (framed.__wrapped__ if as_it_is else framed)(self, X, *args, **kwargs)

    return method


for _name in ("transform", "fit_transform"):
    setattr(_Centers, _name, _unless_lazy(getattr(_Centers, _name)))


class KMeans(_Centers):
    """k-means on all the rows, in a handful of passes.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by their direction alone, centres have unit length, and one minus
        the cosine takes the place of the squared distance. A row of zeros counts as missing,
        and in a sparse matrix is always skipped.
    max_size_ratio : float, optional
        No cluster is to be more than this many times the mean size, give or take 5%. Each row still
        has its nearest centre, so a centre need not be the mean of its rows. A warning says if the
        bound could not be kept.
    init : "k-means++", "exact-k-means++", array of centres or fitted model, default="k-means++"
        "k-means++" searches from many starts on a sample. "exact-k-means++" is the paper's
        algorithm: one draw by D² on all the rows, then plain steps. Centres or a model mean no
        search: steps from there, with the clusters' numbers kept.
    n_init : "auto" or int, default="auto"
        The starts to try, fresh or moved from the best so far. "auto" goes on while they find
        better optima. With many centres each start after the first is a perturbed copy of the last.
    max_iter : int, default=300
        The most updates on all the rows. Each costs at most a pass.
    tol : float or "auto", default="auto"
        Stop when the next update would lower the inertia by no more than this share. 0 means a
        fixed point. With many centres, 1e-3 or more also shortens the search. "auto" is 1e-5, and
        looser where a smaller gain would cost passes: 1e-3 from the sixth on, and 3e-3 for many
        centres on more rows than the search holds.
    scale : {None, "auto", "robust", "standard"}, default=None
        Measure each column in its median absolute deviation ("robust"), or its standard deviation.
        "auto" judges each column. It divides every number of a table or a narrow array by its
        spread, and none of a vector, an image or a set of principal components. It takes the
        logarithm of long-tailed amounts, takes codes such as 99 among answers as missing, and
        leaves out keys. A column with no structure then only describes the clusters. With None,
        every number takes part as it is. `columns_` shows the outcome.
    transforms : str or dict, optional
        "log", "log1p", "sqrt", "arcsinh" or "arcsinh:5" (of a fifth of the value), for all the
        columns or by column name or position. They are applied as the rows are read, before any
        scale.
    categorical : "auto", list or None, default="auto"
        The columns whose values have no order, by name or position. "auto" takes a table's bools
        and its text with few values; with `scale="auto"`, also columns of 0 and 1. None takes the
        numbers alone.
    column_weights : dict, optional
        From a column's name or position, or a vector's name, to its weight: a difference there
        counts so many times as much. A column with a weight above 0 is never set aside or left out
        as a counter. With 0 it only describes the clusters.
    missing : {"raise", "skip", "partial"}, default="raise"
        What to do with a row that holds NaN or infinity. Skipped rows get the label -2. With
        "partial" a row counts with the cells that it has, and only a row with none is skipped.
    feature_dim : str or list of str, optional
        The dimension of an xarray DataArray that holds the features, if it has no usual name such
        as "band".
    checkpoint : path, optional
        A file that keeps the state after each pass. The same call resumes from it.
    random_state : int, RandomState or Generator, optional
        One seed gives the same bits on any scheduler.
    verbose : bool, default=False
        Show progress, and then the clusters.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_columns)
        In the data's own units, the largest cluster first. Any `transforms` are undone.
    transformed_centers_ : ndarray of shape (n_clusters, n_columns)
        With `transforms`, the centres in the units in which every other figure is.
    labels_ : array of shape (n_rows,)
        Lazy if X was.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The rows of each cluster, or their weight.
    inertia_ : float
        The sum of squared distances, in scaled units if `scale` is set.
    scale_ : ndarray of shape (n_columns,) or None
        The unit of each column; None if the columns were left as they are.
    categories_ : dict
        The values of each category. Rare ones are pooled as "(other)".
    category_shares_ : dict
        For each category, a DataFrame of each cluster's share of each value.
    columns_ : pandas.DataFrame
        Each input column's role, reason, transform, divisor and influence on the clusters.
    center_columns_ : list of str
        The names of the n_columns numbers that the centres and ``scale_`` have.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        All the columns of X, used or not, as in scikit-learn. The names are absent unless X had
        text for them.
    n_iter_, n_passes_ : int
        Updates on all the rows, and reads of the data.
    n_rows_, n_skipped_ : int
    converged_ : bool
    random_state_ : int or None
        The seed that was given or drawn. As `random_state`, it repeats the fit. It is None for a
        model from release 0.3.0 or earlier.

    Examples
    --------
    >>> from daskclust import KMeans
    >>> KMeans(2, random_state=0).fit([[0], [1], [10], [11]]).cluster_centers_.ravel()
    array([ 0.5, 10.5])
    """

    _method = "kmeans"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        max_size_ratio: float | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        scale: str | None = None,
        transforms: str | Mapping[Any, str] | None = None,
        categorical: Any = "auto",
        column_weights: Mapping[Any, float] | None = None,
        missing: str = "raise",
        feature_dim: str | list[str] | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())


class TrimmedKMeans(_Centers):
    """k-means that leaves out the rows farthest from their centres.

    It is the method of Cuesta-Albertos, Gordaliza and Matrán (1997).

    Parameters
    ----------
    n_clusters : int, default=8
    alpha : float or "auto", default=0.05
        The share of rows to trim: exactly ceil(n * alpha) get the label -1. "auto" estimates the
        share of the rows that belong to no cluster.
    metric, max_size_ratio, init, n_init, max_iter, tol, scale, transforms, categorical
        As for `KMeans`.
    column_weights, missing, feature_dim, checkpoint, random_state, verbose
        As for `KMeans`.

    Attributes
    ----------
    alpha_ : float
        The share that was trimmed.
    n_trimmed_ : int
    threshold_ : float
        The lowest kept score, which is minus a squared distance; minus infinity if nothing is
        trimmed.
    inertia_ : float
        Over the kept rows. The other attributes are those of `KMeans`.

    Examples
    --------
    >>> from daskclust import TrimmedKMeans
    >>> X = [[0], [1], [10], [11], [500]]
    >>> TrimmedKMeans(2, alpha=0.2, random_state=0).fit_predict(X).tolist()
    [0, 0, 1, 1, -1]
    """

    _method = "trimmed-kmeans"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        alpha: float | str = 0.05,
        metric: str = "euclidean",
        max_size_ratio: float | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        scale: str | None = None,
        transforms: str | Mapping[Any, str] | None = None,
        categorical: Any = "auto",
        column_weights: Mapping[Any, float] | None = None,
        missing: str = "raise",
        feature_dim: str | list[str] | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())
