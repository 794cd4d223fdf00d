"""A request for a fit, checked before any row is read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from daskclust.columns.decide import bare_schema
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.inputs.remembered import has_weights_column, with_na_values
from daskclust.inputs.sources import as_source
from daskclust.maths.records import ModelBatch, Setting
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.model.sparse import sparse_where_possible
from daskclust.pipeline.budgets import most_components
from daskclust.pipeline.checkpoint import Checkpoint
from daskclust.pipeline.given import Init, given_start, inherit_columns
from daskclust.pipeline.memory import require_memory
from daskclust.pipeline.old_checkpoints import continued_parameters, predates_categories
from daskclust.pipeline.projecting import Projected, project_if_wide

Path = str | os.PathLike | None
Weights = Any  # Whatever users may pass as `sample_weight`.


@dataclass(frozen=True)
class Job:
    """What a fit is asked to do, and on which rows."""

    source: Source
    passes: PassRunner
    parameters: Parameters
    # One setting for each model: a single one, or the cells of a grid in row-major order.
    settings: tuple[Setting, ...]
    # The model that was given as `init`, if one was.
    earlier: Model | None
    # The name of a way to start, or the given start.
    start: ModelBatch | str
    # What is known of the columns before the scan.
    schema: Schema
    # Whether an earlier fit has already settled which columns are numbers and which categories.
    inherits_columns: bool
    checkpoint: Checkpoint
    # What the choice of axes for wide sparse rows has found and cost.
    projected: Projected

    @property
    def k(self) -> int:
        """The most clusters or components that any of the models has."""
        return self.settings[-1].k


def open_rows(X: Any, parameters: Parameters, init: Init = None, checkpoint: Path = None) -> Source:
    """`X` as the source of a fit: its numbers, and the columns that may be categories."""
    if not isinstance(init, Model):
        return _open_columns(X, parameters, init, checkpoint)
    schema = init.schema
    has_weights = has_weights_column(X, schema)
    if has_weights:
        X = X.drop(columns=schema.weights_column)
    source = with_na_values(_open_columns(X, parameters, init, checkpoint), schema)
    if has_weights:
        source.reading = {**source.reading, "weights": schema.weights_column}
    return source


def _open_columns(X: Any, parameters: Parameters, init: Init, checkpoint: Path) -> Source:
    categorical = parameters.categorical
    leaves_out_keys = parameters.scale == "auto" and isinstance(init, str | None)
    names = None
    folded = []
    if categorical == "auto" and isinstance(init, Model):
        categorical = init.schema.other_columns
        folded = init.schema.folded_columns
        if init.schema.left_out or any("[" in name for name in init.schema.names or ()):
            # The model's own columns are taken, whatever stands beside its vectors.
            names = init.schema.names
    if isinstance(init, Model) and init.schema.projection is not None:
        names = init.schema.read_names
    if parameters.metric == "cosine":
        categorical = None
    if predates_categories(checkpoint):
        categorical = None
        leaves_out_keys = False
    return as_source(
        X,
        parameters.feature_dim,
        names,
        array=init.schema.array if isinstance(init, Model) else None,
        categorical=categorical,
        guess=leaves_out_keys,
        wanted=list(parameters.column_weights or ()),
        folded=folded,
    )


@contextmanager
def open_job(
    source: Source,
    parameters: Parameters,
    weights: Weights = None,
    init: Init = "k-means++",
    path: Path = None,
    schema: Schema | None = None,
    grid: tuple[Setting, ...] = (),
) -> Iterator[Job]:
    """Check a request, and open its checkpoint. Passes run within this context.

    A `grid` asks for one model of each of its settings, in place of that of `parameters`.
    """
    parameters = continued_parameters(parameters, path)
    inherits_columns = schema is not None
    if schema is None:
        projected = project_if_wide(
            source, weights, bare_schema(source, parameters), parameters, init
        )
    else:
        projected = Projected(schema, init)
    schema = projected.schema
    init = projected.init
    earlier = init if isinstance(init, Model) else None
    if not inherits_columns:
        schema, inherits_columns = inherit_columns(schema, earlier, parameters)
    start = given_start(init, parameters, schema)

    family = parameters.family(schema.units)
    k = most_components(parameters, family, start) if parameters.merges else parameters.n_clusters
    settings = grid or (parameters.setting(int(k)),)
    source = sparse_where_possible(source, parameters, schema)
    points = schema.points_of(source, parameters.missing)
    require_memory(parameters, k, points, family, len(settings))

    checkpoint = Checkpoint.of(path, parameters, source, start, weighted=weights is not None)
    passes = PassRunner(points, weights)
    with one_blas_thread(), checkpoint.watching(passes):
        yield Job(
            source,
            passes,
            parameters,
            settings,
            earlier,
            start,
            schema,
            inherits_columns,
            checkpoint,
            projected,
        )
