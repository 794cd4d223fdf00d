"""Choose the axes on which a fit with no k sees wide sparse rows: a truncated SVD of a sample.

Among thousands of columns, two rows share few cells, so their distance says little and a graph of
neighbours finds nothing. Along the leading axes, rows whose columns occur together lie close.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskclust.common.messages import Message, Parameter
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.explain.notes import Note
from daskclust.explain.projected import rows_outside, uneven_totals
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.projection import (
    Projection,
    keeps_zeros,
    matrix_of,
    scaled,
    sparse_if_stored_so,
    transformed,
)
from daskclust.model.schema import Schema
from daskclust.model.sparse import warn_of_dense_rows
from daskclust.pipeline.given import Init, given_start

# Sparse rows of up to this many columns are fitted as dense ones are.
MOST_PLAIN_COLUMNS = 1024
# This many axes are usual for text, and are ample for single cells.
MOST_AXES = 100
# This many are kept even if they seem to be noise.
FEWEST_AXES = 3
# What noise holds is measured on this many of the last axes.
NOISE_AXES = 10
# One mean square is far more than another if it is this many times as large.
NOISE_FACTOR = 2
# The axes use at most this many of the commonest columns, which bounds the size of a model.
MOST_USED_COLUMNS = 2**15
# The sample has about this many rows.
SAMPLE_ROWS = 2**17
# It has fewer if they would hold more non-zeros than this.
SAMPLE_VALUES = 2**23
# The randomized SVD refines its axes this many times. Only the space that they span matters.
POWER_STEPS = 3
# In float32, a singular value below this share of the largest is rounding.
LEAST_SINGULAR_VALUE = 1e-5


class Projected(NamedTuple):
    """The columns and the start of a fit, in coordinates if it has a projection."""

    schema: Schema
    init: Init
    # What the sample has shown, and the passes that it took.
    notes: tuple[Note, ...] = ()
    n_passes: int = 0


class _Sample(NamedTuple):
    rows: sparse.csr_array
    weights: Array

    @np.errstate(over="ignore", invalid="ignore")
    def as_directions(self) -> "_Sample":
        """The complete rows that have a length, at unit length.

        At their own lengths, a few outliers or large totals would take the axes for themselves.
        """
        rows = self.rows.astype(float, copy=False)
        lengths = np.sqrt(rows.power(2).sum(axis=1))
        usable = np.flatnonzero(np.isfinite(lengths) & (lengths > 0))
        return _Sample(_times(rows[usable], 1 / lengths[usable]), self.weights[usable])

    def weighted_rows(self) -> sparse.csr_array:
        """Rows whose squares count as much as their weights say."""
        return _times(self.rows, np.sqrt(self.weights / self.weights.max()))


class _Axes(NamedTuple):
    projection: Projection
    # The share of each sampled row's length that lies along the axes.
    held_shares: Array


def project_if_wide(
    source: Source, weights: object, schema: Schema, parameters: Parameters, init: Init
) -> Projected:
    """Give the bare `schema` a projection, if the fit needs one or its `init` has one."""
    earlier = init.schema if isinstance(init, Model) else None
    if earlier is not None and earlier.projection is not None:
        if not parameters.merges:
            return Projected(schema, _centers_in_columns(init, schema))
        _require_same_columns(earlier.projection, schema, parameters)
        return Projected(_with_projection(schema, earlier.projection), init)
    # A merged model without a projection has its tree in the columns themselves.
    keeps_columns = isinstance(init, Model) and init.parameters.merges
    needs_axes = parameters.merges and is_wide_and_sparse(source)
    is_wide = source.n_numbers > MOST_PLAIN_COLUMNS
    if parameters.merges and is_wide and source.made_dense_by is not None:
        warn_of_dense_rows(source, source.made_dense_by)
    if not needs_axes or keeps_columns:
        return Projected(schema, init)
    barring = obstacles(parameters)
    if barring:
        warn_of_dense_rows(source, barring[0])
        return Projected(schema, init)

    start = given_start(init, parameters, replace(schema, transforms=None))
    passes = PassRunner(sparse_if_stored_so(source), weights)
    sample = _draw_sample(passes)
    projection, held_shares = _find_axes(sample, schema, parameters)
    if not isinstance(start, str):
        init = projection.coordinates(sparse.csr_array(start.centers[0]))
    findings = [uneven_totals(sample.rows, parameters), rows_outside(held_shares)]
    notes = tuple(note for note in findings if note is not None)
    return Projected(_with_projection(schema, projection), init, notes, passes.n_passes)


def is_wide_and_sparse(source: Source) -> bool:
    return source.is_sparse and source.n_numbers > MOST_PLAIN_COLUMNS


def obstacles(parameters: Parameters) -> list[Parameter]:
    """The settings that treat columns one by one or fill in their zeros, and so bar the axes."""
    names = []
    if parameters.scale not in (None, "auto"):
        names.append("scale")
    if parameters.column_weights:
        names.append("column_weights")
    if isinstance(parameters.categorical, list) and parameters.categorical:
        names.append("categorical")
    if not keeps_zeros(parameters.transforms):
        names.append("transforms")
    return [Parameter(name) for name in names]


def _with_projection(schema: Schema, projection: Projection) -> Schema:
    return replace(
        schema,
        names=None,
        n_features=projection.n_axes,
        transforms=None,
        input_names=None,
        vectors={},
        projection=projection,
    )


def _centers_in_columns(model: Model, schema: Schema) -> Array:
    """The centres of a model with a projection, for a fit that has none."""
    projection = model.schema.projection
    assert projection is not None
    _require_columns(projection, schema)
    return projection.in_columns(model.centers)


def _require_columns(projection: Projection, schema: Schema) -> None:
    are_named = projection.names is not None and schema.names is not None
    if projection.n_columns != schema.n_features or (
        are_named and projection.names != schema.names
    ):
        complaint = (
            f" was fitted on {projection.n_columns:,} columns, and the data's "
            f"{schema.n_features:,} are not the same. Give the columns on which it was fitted."
        )
        raise ValueError(Message(Parameter("init"), complaint))


def _require_same_columns(projection: Projection, schema: Schema, parameters: Parameters) -> None:
    """A warm start keeps its model's axes, and with them what was done to the columns."""
    _require_columns(projection, schema)
    refused = obstacles(parameters)
    if parameters.transforms not in (None, projection.transform):
        refused.append(Parameter("transforms"))
    if parameters.scale is None and (projection.scale != 1).any():
        refused.append(Parameter("scale"))
    if refused:
        reason = " cannot change the axes that the fit takes from "
        raise ValueError(Message(refused[0], reason, Parameter("init"), ". Leave out one of them."))


def _draw_sample(passes: PassRunner) -> _Sample:
    """Count the rows in one pass, and draw in another. No seed and no chunks change the sample."""
    callbacks.get().phase("scan")
    counts = passes.first_pass(_count)
    if counts is None or not counts.all():
        raise _no_values()
    n_rows, n_values = counts
    share = min(SAMPLE_ROWS / n_rows, SAMPLE_VALUES / n_values)
    callbacks.get().phase("draw")
    parts = passes.reduce(_draw, share)
    rows = sparse.vstack([part.rows for part in parts], format="csr")
    return _Sample(rows, np.concatenate([part.weights for part in parts]))


def _count(chunk: Chunk) -> Array:
    """The number of rows that have weight and values, and the number of their values."""
    rows = matrix_of(chunk)
    n_values = np.diff(rows.indptr)[_has_weight(chunk)]
    return np.array([np.count_nonzero(n_values), n_values.sum()], np.int64)


def _draw(chunk: Chunk, share: float) -> list[_Sample]:
    """The result is a list, so that the sum over the chunks is the list of their samples."""
    draws = uniform_hash(chunk.row_numbers[np.arange(len(chunk))], 0)
    drawn = np.flatnonzero((draws < share) & _has_weight(chunk))
    return [_Sample(matrix_of(chunk)[drawn], chunk.weights_at(drawn))]


def _has_weight(chunk: Chunk) -> Array:
    # The scan, which comes later, refuses a weight that is negative or is not finite.
    weights = chunk.weights_at(np.arange(len(chunk)))
    return (weights > 0) & np.isfinite(weights)


def _find_axes(sample: _Sample, schema: Schema, parameters: Parameters) -> _Axes:
    transform = str(parameters.transforms) if parameters.transforms else None
    sample = sample._replace(rows=transformed(sample.rows, transform)).as_directions()
    if not sample.rows.nnz:
        raise _no_values()
    used = _commonest_columns(sample.rows)
    sample = sample._replace(rows=sample.rows[:, used])
    scale = np.ones(len(used)) if parameters.scale is None else _damping_scale(sample)
    sample = sample._replace(rows=scaled(sample.rows, scale)).as_directions()

    rows = sample.weighted_rows().astype(np.float32)
    # A component's own subspace must leave an axis over.
    fewest = max(FEWEST_AXES, (parameters.rank or 0) + 1)
    with one_blas_thread():
        axes = _leading_axes(rows, max(_count_real_axes(rows), fewest)).astype(float)
    projection = Projection(schema.names, schema.n_features, used, scale, axes, transform)
    return _Axes(projection, held_shares=np.linalg.norm(sample.rows @ axes, axis=1))


def _leading_axes(rows: sparse.csr_array, most: int) -> Array:
    """The first right singular vectors, as columns."""
    # scikit-learn is slow to import, and the command line needs it only here.
    from sklearn.utils.extmath import randomized_svd

    n_axes = min(most, *rows.shape)
    _, sizes, axes = randomized_svd(rows, n_axes, n_iter=POWER_STEPS, random_state=0)
    return np.ascontiguousarray(axes[sizes >= LEAST_SINGULAR_VALUE * sizes[0]].T)


def _count_real_axes(rows: sparse.csr_array) -> int:
    """How many of the axes of half the rows describe the other half too.

    An axis of noise holds far more of the rows that chose it than of any others. The sample would
    then pass for outliers among all the rows, and new rows would seem to have drifted.
    """
    if rows.shape[0] <= 2 * FEWEST_AXES:
        return 0
    halves = np.array_split(np.random.default_rng(0).permutation(rows.shape[0]), 2)
    seen, unseen = (rows[np.sort(half)] for half in halves)
    axes = _leading_axes(seen, MOST_AXES)
    of_seen = ((seen @ axes) ** 2).mean(axis=0)
    of_unseen = ((unseen @ axes) ** 2).mean(axis=0)
    holds_up = NOISE_FACTOR * of_unseen > of_seen
    # Where the last axes fail that test, they show how much noise holds.
    exceeds_noise = of_unseen > NOISE_FACTOR * of_unseen[-NOISE_AXES:].mean()
    return int(np.count_nonzero(holds_up | exceeds_noise))


def _commonest_columns(rows: sparse.csr_array) -> Array:
    n_holders = np.bincount(rows.indices)
    commonest = np.argsort(-n_holders, kind="stable")[:MOST_USED_COLUMNS]
    return np.sort(commonest[n_holders[commonest] > 0])


def _damping_scale(sample: _Sample) -> Array:
    """Divide each column by the root of its size, which is known as Pareto scaling.

    Unscaled, the noise of a few large columns, such as the genes that every cell expresses, hides
    all the others. Adding the mean square keeps a rare column from being blown up.
    """
    squares = sample.weighted_rows().power(2).sum(axis=0)
    scale = (squares + squares.mean()) ** 0.25
    # With this factor, the rows keep their mean square.
    return scale * np.sqrt((squares / scale**2).sum() / squares.sum())


def _times(rows: sparse.csr_array, factors: Array) -> sparse.csr_array:
    """Each row times its factor."""
    values = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def _no_values() -> ValueError:
    return ValueError(
        "X has no usable row. Each is all zeros, has no weight, lacks a cell, or has a value "
        "that its transform does not take."
    )
