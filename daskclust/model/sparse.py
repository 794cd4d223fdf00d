"""The one rule by which the rows of a sparse matrix stay sparse, in a fit and in its model."""

import warnings

from scipy.sparse import SparseEfficiencyWarning

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import NARROW_COLUMNS
from daskclust.execution.sources import Source
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema


def sparse_where_possible(source: Source, parameters: Parameters, schema: Schema) -> Source:
    """`source`, with sparse chunks if it is wide and sparse and the method is a k-means.

    It warns if something else stands in the way, since dense chunks take far longer.
    """
    is_kmeans = parameters.covariance is None and not parameters.merges
    is_wide = source.n_numbers > NARROW_COLUMNS
    takes_sparse_rows = is_kmeans or schema.projection is not None
    if takes_sparse_rows and is_wide and source.made_dense_by is not None:
        warn_of_dense_rows(source, source.made_dense_by)
    if not is_kmeans or not source.layout.is_wide_sparse:
        return source
    obstacle = _obstacle(source, parameters, schema)
    if obstacle is None:
        return source.staying_sparse()
    warn_of_dense_rows(source, obstacle)
    return source


def warn_of_dense_rows(source: Source, obstacle: Parameter | str) -> None:
    """Say that `obstacle` makes the sparse rows of `source` dense, and what that costs."""
    cost = (
        " needs dense rows, so the sparse ones are made dense a chunk at a time. Each of a row's "
        f"{source.layout.n_columns:,} columns then takes as long as a non-zero would."
    )
    warnings.warn(SparseEfficiencyWarning(Message(obstacle, cost)), stacklevel=3)


def _obstacle(source: Source, parameters: Parameters, schema: Schema) -> Parameter | str | None:
    """What makes zeros count or change, as the subject of a sentence."""
    if parameters.missing == "partial":
        return Parameter("missing", "partial")
    if parameters.scale == "robust":
        return Parameter("scale", "robust")
    if parameters.max_size_ratio is not None:
        return Parameter("max_size_ratio")
    if isinstance(parameters.categorical, list) and parameters.categorical:
        return Parameter("categorical")
    if 0 in (parameters.column_weights or {}).values():
        return "A column with the weight 0"
    if schema.transforms and not schema.transforms.keep_zeros:
        return Parameter("transforms", "log")
    if 0 in source.layout.na_numbers:
        return "A zero that stands for a missing cell"
    has_other_roles = len(schema.varying) < schema.n_features or schema.categories
    has_codes = schema.missing_codes or schema.fill_values
    if has_other_roles or has_codes or source.n_numbers > schema.n_features:
        return "A model that has set columns aside, or that knows codes in them,"
    return None
