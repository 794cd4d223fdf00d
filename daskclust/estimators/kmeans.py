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
            The rows, with the model's columns.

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
            The rows, with the model's columns.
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
        The number of clusters, k.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by their direction alone. Centres then have unit length, and one
        minus the cosine takes the place of the squared distance. A row of zeros counts as missing,
        and in a sparse matrix is always skipped.
    max_size_ratio : float, optional
        Keep every cluster under this many times the mean size, give or take 5%. Each row still has
        its nearest centre, so a centre need not be the mean of its rows. A warning says if the
        bound could not be kept.
    init : "k-means++", "exact-k-means++", array of centres or fitted model, default="k-means++"
        Where the fit starts.

        - "k-means++" searches from many starts on a sample.
        - "exact-k-means++" is the paper's algorithm: one draw by D² on all the rows, then plain
          steps.
        - From centres or a model there is no search, and the clusters keep their numbers. A model
          also passes on its scale, transforms and categories.
    n_init : "auto" or int, default="auto"
        The number of starts to try. A start is a fresh one, or a changed copy of the best so far.
        "auto" goes on while they find better optima. With many centres, each start after the first
        is a perturbed copy of the last.
    max_iter : int, default=300
        The most updates on all the rows. Each costs at most a pass.
    tol : float or "auto", default="auto"
        Stop when the next update would lower the inertia by no more than this share. 0 waits for a
        fixed point. With many centres, 1e-3 or more also shortens the search.

        "auto" is 1e-5, and looser where a smaller gain would cost passes. It is 1e-3 from the sixth
        pass on, and for a long search for over 128 centres in 32 or more columns. It is 3e-3 for
        many centres on more rows than the search holds.
    scale : {None, "auto", "robust", "standard"}, default=None
        How to put the columns on one scale. `columns_` shows the outcome.

        - None takes every number as it is.
        - "robust" divides each column by its median absolute deviation, and "standard" by its
          standard deviation.
        - "auto" judges each column. It divides every number of a table or a narrow array by its
          spread, but leaves vectors, images and principal components alone. It takes the logarithm
          of long-tailed amounts, takes codes such as 99 among answers as missing, and leaves out
          keys. A column with no structure only describes the clusters.
    transforms : str or dict, optional
        "log", "log1p", "sqrt", "arcsinh" or "arcsinh:5", which is the arcsinh of a fifth of the
        value. One name applies to all the columns. A dict such as ``{"price": "log"}`` picks them
        by name or position. Transforms are applied as the rows are read, before any scale.
    categorical : "auto", list or None, default="auto"
        The columns whose values have no order, by name or position. "auto" takes a table's bools
        and its text with few values; with `scale="auto"`, also columns of 0 and 1. With None, only
        the numbers are used.
    column_weights : dict, optional
        How much some columns count, as in ``{"spend": 2, "age": 0}``. A difference in spend then
        counts twice as much. A key is a column's name or position, or a vector's name. With 0, a
        column only describes the clusters. Any other weight keeps it in the fit, even if it has no
        structure or looks like a row counter.
    missing : {"raise", "skip", "partial"}, default="raise"
        What to do with a row that holds NaN or infinity. Skipped rows get the label -2. With
        "partial" a row counts with the cells that it has, and only a row with none is skipped.
    feature_dim : str or list of str, optional
        The dimension of an xarray DataArray that holds the features, or several. It is needed
        unless the dimension has a usual name, such as "band".
    checkpoint : path, optional
        A file that keeps the state after each pass. The same call resumes from it.
    random_state : int, RandomState or Generator, optional
        The seed. One seed gives the same bits on any scheduler. By default a seed is drawn, and
        `random_state_` keeps it.
    verbose : bool, default=False
        Show the plan, the progress, and then the clusters.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster, from 0 for the largest; -1 if it is trimmed, and -2 if it is skipped.
        The labels are lazy if X was.
    cluster_centers_ : ndarray of shape (n_clusters, n_columns)
        The centres in the data's own units, with any `transforms` undone.
    transformed_centers_ : ndarray of shape (n_clusters, n_columns)
        The centres before the transforms are undone, if there are any. Every other figure is in
        these units.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The rows of each cluster, or their weight.
    cluster_names_ : list of str
        A name for each cluster. `rename_clusters` sets your own.
    inertia_ : float
        The sum of squared distances, in scaled units if `scale` is set.
    scale_ : ndarray of shape (n_columns,) or None
        The divisor of each column; None if the columns were left as they are.
    categories_ : dict
        The values of each category. Rare ones are pooled as "(other)".
    category_shares_ : dict
        For each category, a DataFrame of each cluster's share of each value.
    columns_ : pandas.DataFrame
        Each input column's role, reason, transform, divisor and influence on the clusters.
    center_columns_ : list of str
        The names of the n_columns numbers that the centres and ``scale_`` have.
    n_features_in_ : int
        The number of columns of X, used or not, as in scikit-learn.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is absent unless X had text for them.
    n_iter_ : int
        The number of updates on all the rows.
    n_passes_ : int
        How often this call read the data.
    n_rows_ : int
        The number of rows that were read.
    n_skipped_ : int
        The number of rows labelled -2.
    converged_ : bool
        False if the fit stopped at `max_iter`.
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

    It is the method of Cuesta-Albertos, Gordaliza and Matrán (1997). It has all the parameters and
    attributes of `KMeans`, and these.

    Parameters
    ----------
    alpha : float or "auto", default=0.05
        The share of rows to trim, from 0 to below 1. Exactly ceil(n * alpha) rows get the label -1.
        "auto" estimates the share of the rows that belong to no cluster.

    Attributes
    ----------
    alpha_ : float
        The share that was trimmed.
    n_trimmed_ : int
        The number of rows labelled -1.
    threshold_ : float
        The lowest kept score, which is minus a squared distance; minus infinity if nothing is
        trimmed.
    inertia_ : float
        The sum of the kept rows' squared distances.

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
