"""What a model says of each row of some data, in the shape of that data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.data import require_rows, scan_rows
from daskclust.engine.scan import ScanOptions
from daskclust.execution.chunks import BadRow, Chunk, Layout, Numbering
from daskclust.execution.passes import PassRunner
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import InMemory, Output, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.inputs.remembered import with_na_values
from daskclust.inputs.sources import as_source, is_plain_matrix
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.sparse import SparseScorer
from daskclust.maths.records import HUGE, Array, trim_budget
from daskclust.maths.sparse_rows import SPARSE
from daskclust.model.checks import check_parameters
from daskclust.model.distances import CenterDistances, Distances, Ranking, SparseDistances
from daskclust.model.model import Model
from daskclust.model.one_row import OneRowFinder
from daskclust.model.parameters import METHODS
from daskclust.model.predictor import TABLE, AssignmentKind, Predictor

# The scores of up to this many rows in memory are held at once, which spares `objective` a scan.
MOST_HELD_SCORES = 2**22


def rows_for(
    model: Model, X: Any, keep: Sequence[str] = (), fitted: bool = False, trim: bool = True
) -> Source:
    """The rows of `X`, as the model scores them. `fitted` rows are read as the fit read them."""
    schema = model.schema
    is_data_array = hasattr(X, "dims") and not hasattr(X, "data_vars")
    feature_dim = model.parameters.feature_dim if is_data_array else None
    read = partial(as_source, X, feature_dim, keep=keep, array=schema.array)
    n_expected = schema.n_read
    if fitted and model.cut.places is not None:
        source = read(names=model.cut.numbers, categorical=list(model.cut.keyed))
        n_expected = len(model.cut.numbers or ()) or n_expected
    else:
        source = read(
            names=schema.read_names, categorical=schema.other_columns, folded=schema.folded_columns
        )
    schema.check_reading(source)
    if source.n_numbers != n_expected:
        estimator = METHODS[model.parameters.method].estimator
        raise ValueError(
            f"X has {source.n_numbers} features, but {estimator} is expecting {n_expected} "
            "features as input. Give the columns on which it was fitted."
        )
    return model.rows_of(with_na_values(source, schema), trim)


def labelling(
    model: Model, source: Source, trim: bool = True, fitted: bool = False, with_scores: bool = False
) -> Output:
    """Each row's cluster, for `source.apply`; -1 if it is trimmed, and -2 if it is skipped."""
    if fitted and model.cut.places is None:
        raise ValueError("fitted=True needs the model that was fitted, not a loaded one.")
    predictor = Predictor.of(model, source, trim=trim, fitted=fitted)
    places = model.cut.places if fitted else None
    if with_scores:
        return row_output(source, predictor.table, "labels", TABLE, places=places)
    return row_output(source, predictor.labels, "label", np.int32, places=places)


def for_each_row(
    model: Model,
    X: Any,
    method: Callable[[Predictor, Chunk], Array],
    name: str,
    assignment: AssignmentKind = None,
    width: tuple[int, ...] = (),
) -> Any:
    """The numbers that a `method` of `Predictor` gives for each row of `X`."""
    # A wild value counts against a row's fit, but says nothing of its cluster.
    judges_fit = method is not Predictor.posteriors
    source = rows_for(model, X, trim=judges_fit)
    function = partial(method, Predictor.of(model, source, assignment))
    return source.apply(row_output(source, function, name, float, width))


def distances(model: Model, X: Any) -> Any:
    """The distance from each row of `X` to each centre."""
    source = rows_for(model, X, trim=False)
    centers = _center_distances(model, source)
    function = partial(Predictor.of(model, source).distances, centers=centers)
    return source.apply(row_output(source, function, "distance", float, (model.n_clusters,)))


def nearest_clusters(model: Model, X: Any, n: int) -> tuple[Any, Any]:
    """Each row's n nearest centres, and its distances to them. Lazy ones share their work."""
    check_parameters(n=n)
    if n > model.n_clusters:
        problem = f" must be at most the number of clusters, {model.n_clusters}; got {n}."
        raise ValueError(Message(Parameter("n"), problem))
    n = int(n)
    ranking = _nearest_to_one_row(model, X, n)
    if ranking is not None:
        distances = ranking.squares if model.family.unit_length else np.sqrt(ranking.squares)
        return ranking.labels, distances

    source = rows_for(model, X, trim=False)
    nearest = partial(
        Predictor.of(model, source).nearest,
        n=n,
        centers=_center_distances(model, source),
        finder=_finder(model, source.layout.row_dtype, n),
    )
    both = source.apply(row_output(source, nearest, "nearest", float, (2 * n,)))
    return source.ranks(both, 0, n, "label", np.int32), source.ranks(both, n, n, "distance", float)


def _nearest_to_one_row(model: Model, X: Any, n: int) -> Ranking | None:
    """The result for an array of one ordinary row, or else None.

    Making a source and its blocks would take several times as long as the search.
    """
    if not is_plain_matrix(X) or len(X) != 1 or model.schema.categories:
        return None
    key = ("one row", X.shape, X.dtype)
    layout, finder = model.prepared(key, lambda: _for_one_row(model, X))
    if finder is None:
        return None
    if layout.transform is None and not layout.na_numbers:
        return finder.nearest(X, n)
    try:
        (chunk,) = layout.chunks(X, None, Numbering((0,)))
    except BadRow:
        # The way for many rows words the error.
        return None
    return finder.nearest(chunk.values, n)


def _for_one_row(model: Model, X: Array) -> tuple[Layout, OneRowFinder | None]:
    layout = rows_for(model, X, trim=False).layout
    return layout, OneRowFinder.of(model.components.centers[0], model.family.scale)


def _center_distances(model: Model, source: Source) -> Distances:
    if source.layout.stays_sparse:
        return SparseDistances(cast(SparseScorer, model.scorer(SPARSE)))
    return model.prepared("distances", partial(CenterDistances.of, model.family, model.components))


def _finder(model: Model, dtype: np.dtype, n: int) -> NearestCenters | None:
    """The screen that finds the n nearest centres, where it applies and is the faster way."""
    # Its sorted lists take some n² moves a row, and a table of all the distances takes k entries.
    if model.schema.categories or dtype == SPARSE or n * n > model.n_clusters:
        return None
    make = partial(NearestCenters.of, model.components.centers[0], model.family.scale, dtype, n=1)
    # One layout serves every n.
    finder = model.prepared(("finder", dtype), make)
    return None if finder is None else replace(finder, n=n)


def objective(model: Model, X: Any, weights: Any = None) -> float:
    """The objective on `X`, of which the share alpha is trimmed anew."""
    source = rows_for(model, X)
    kept = _kept_scores(model, source) if weights is None else None
    if kept is None:
        return _objective_from_passes(model, PassRunner(source, weights))
    # As in scikit-learn, likelihoods are averaged and squared distances are summed.
    total = kept.mean() if model.family.scores_are_log_densities else kept.sum()
    return float(total) + model.offset


def _kept_scores(model: Model, source: Source) -> Array | None:
    """The scores of the kept rows, if the source is in memory and the objective is just their sum.

    It is not if a row lacks a cell or overflows, or if no row is kept.
    """
    if not isinstance(source, InMemory) or source.data.shape[0] > MOST_HELD_SCORES:
        return None
    score = Predictor.of(model, source).complete_scores
    scores = source.apply(row_output(source, score, "score", float))
    n_trimmed = int(trim_budget(model.components.alpha[0], len(scores), whole=True))
    if n_trimmed >= len(scores) or not scores.min() > -HUGE:
        return None
    return np.partition(scores, n_trimmed)[n_trimmed:] if n_trimmed else scores


def _objective_from_passes(model: Model, passes: PassRunner) -> float:
    with one_blas_thread():
        data = scan_rows(passes, ScanOptions(model.parameters.missing))
        require_rows(data.scanned, 1, model.alpha)
        moments = data.all_rows.evaluate(model.components, model.family).moments
        return model.family.mean_score(moments) + model.offset
