"""`partial_fit`: batches wait in memory, and are taken in together.

An update of a few rows costs almost as much as one of thousands. So a small batch is only checked
and copied, and the estimator gives up its fitted attributes. Reading any of them takes the waiting
rows in, and so does a batch that would make them too many. The last batch is labelled only if
`labels_` is read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import NotFittedError

from daskclust.common.messages import Parameter
from daskclust.execution.chunks import Chunk, Numbering
from daskclust.execution.sources import Source
from daskclust.explain import advice
from daskclust.explain.far_drift import far_drift
from daskclust.explain.notes import Doubt, Kind, listing
from daskclust.explain.topics import fitted_with_topics, texts_of
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.inputs.remembered import weights_for
from daskclust.maths.sparse_rows import Rows
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.pipeline.first_rows import (
    ENOUGH_OF_CLUSTER,
    FirstRows,
    few_rows_doubt,
    rests_on_few_rows,
)
from daskclust.pipeline.fit import fit
from daskclust.pipeline.job import Weights
from daskclust.pipeline.update import require_sums, updated, updated_in_memory
from daskclust.pipeline.update_batch import MOST_HELD_VALUES, HeldRows

if TYPE_CHECKING:
    from daskclust.estimators.base import Clusterer

# With this many rows, the fixed costs of an update no longer show.
MOST_WAITING_ROWS = 2**17

# The first two say how new rows are read, and no update uses the seed.
_NOT_SETTLED = ("missing", "feature_dim", "random_state")

# Threads that use one estimator must not both take its waiting rows in.
_CATCHING_UP = RLock()

# This gives the labels of the last batch under a model.
Labeller = Callable[[Model], Any]


@dataclass
class Stream:
    """What an estimator holds between two batches. None of it is stored."""

    # The model without the waiting rows. There is none until the first fit.
    model: Model | None
    # All the rows so far, while they are too few to go on from.
    first: FirstRows | None = None
    waiting: list[HeldRows] = field(default_factory=list)
    n_waiting: int = 0
    # The source of the last batch that waits. Only its layout is read again.
    source: Source | None = None


def add_batch(estimator: Clusterer, X: Any, weights: Weights) -> None:
    """Let a batch wait, or take it in with those that do."""
    stream = _stream_of(estimator)
    if stream.model is not None:
        _add_to_model(estimator, stream, estimator._reading(stream.model), X, weights)
        return
    init = estimator._start()
    if isinstance(init, Model):
        weights = weights_for(init.schema, X, weights)
    if stream.first is None:
        _add_first_batch(estimator, _readable_twice(X), weights)
    else:
        _add_to_unfitted(estimator, _as_asked(estimator, stream.first), _readable_twice(X), weights)


def end(estimator: Clusterer) -> None:
    """Let go of the rows of an earlier stream, which a new fit has no use for."""
    estimator.__dict__.pop("_stream", None)


def keep_few_rows(estimator: Clusterer, source: Source, weights: Weights) -> None:
    """After a fit of very few rows, keep them as the first of any stream that may follow."""
    model = estimator._model
    # A given start or a checkpoint would not belong to a fit of more rows.
    is_from_scratch = isinstance(estimator.init, str) and estimator.checkpoint is None
    if is_from_scratch and rests_on_few_rows(model):
        first = FirstRows(estimator._parameters(), estimator.init).plus(source, weights)
        if first is not None:
            estimator._stream = Stream(model, first.after_fit())


def is_fitted_attribute(name: str) -> bool:
    """Whether an estimator lacks the attribute of this name while batches wait."""
    return name in ("_model", "_make_labels") or (name.endswith("_") and not name.startswith("_"))


def catch_up(estimator: Clusterer) -> None:
    """Take in the batches that wait, if there are any."""
    if "_stream" not in vars(estimator):
        return
    with _CATCHING_UP:
        if "_model" in vars(estimator):
            return
        stream = estimator._stream
        if stream.model is not None:
            _take_in_waiting(estimator, stream, stream.model)
            return
        assert stream.first is not None
        try:
            _fit_first_rows(estimator, _as_asked(estimator, stream.first), earlier=None)
        except ValueError as error:
            raise NotFittedError(f"The batches so far cannot be fitted yet. {error}") from error


def _stream_of(estimator: Clusterer) -> Stream:
    """The estimator's stream. A fit, a new name or an edit since the last batch begins another."""
    stream = vars(estimator).get("_stream")
    model = vars(estimator).get("_model")
    if stream is None or (model is not None and model is not stream.model):
        return Stream(model)
    return stream


def _add_first_batch(estimator: Clusterer, X: Any, weights: Weights) -> None:
    no_rows = FirstRows(estimator._parameters(), estimator._start())
    source = no_rows.open(X)
    first = None
    # A checkpoint belongs to the fit of one set of rows.
    if estimator.checkpoint is None and not no_rows.are_enough(sum(source.lengths or [0])):
        first = no_rows.plus(source, weights)

    if first is not None and first.n_rows and first.are_too_few:
        first.check(source)
        _wait(estimator, Stream(None, first))
        return
    estimator.fit(X, None, weights)
    if first is not None:
        estimator._stream = Stream(estimator._model, first.after_fit())


def _add_to_unfitted(estimator: Clusterer, earlier: FirstRows, X: Any, weights: Weights) -> None:
    """Add a batch to rows that were too few for a fit."""
    source = earlier.open(X)
    first = earlier.plus(source, weights)
    if first is None:
        _fit_before_earlier_rows(estimator, earlier, X, source, weights)
    elif first.are_too_few:
        first.check(source)
        _wait(estimator, Stream(None, first))
    else:
        _fit_first_rows(estimator, first, earlier=None)


def _fit_before_earlier_rows(
    estimator: Clusterer, earlier: FirstRows, X: Any, source: Source, weights: Weights
) -> None:
    """Fit a batch that cannot be joined to the few earlier rows, and then take those in."""
    earlier_X, earlier_weights = earlier.joined()
    n_expected = earlier.open(earlier_X).n_numbers
    if source.n_numbers != n_expected:
        raise ValueError(
            f"X has {source.n_numbers} features, but the earlier batches had {n_expected}. "
            "Give the same columns in every batch."
        )
    with estimator._progress():
        model = fit(source, earlier.parameters, weights, earlier.init)
        model = fitted_with_topics(model, texts_of(model, source))
    notes = advice.notes(model)
    model = updated(model, rows_for(model, earlier_X), earlier_weights)
    _hold(estimator, model, None, partial(_labels, rows_for(model, X)))
    estimator._settle_labels()
    advice.warn(notes)


def _add_to_model(
    estimator: Clusterer, stream: Stream, model: Model, X: Any, weights: Weights
) -> None:
    require_sums(model)
    if stream.first is None and not stream.waiting and rests_on_few_rows(model):
        advice.warn([few_rows_doubt(model)], stacklevel=4)
    weights = weights_for(model.schema, X, weights)
    if stream.first is not None:
        X = _readable_twice(X)
    source = rows_for(model, X)
    first = None
    if stream.first is not None:
        first = stream.first.plus(stream.first.open(X), weights)
    held = HeldRows.of(source, weights)

    if held is not None and _has_room(stream, held):
        # The caller may fill its array again.
        stream.waiting.append(held._replace(values=held.values.copy()))
        stream.n_waiting += len(held.values)
        stream.source = source
        stream.first = first
        _wait(estimator, stream)
        return

    doubts = _unused_parameters(estimator, model)
    if first is not None and first.need_fit:
        # The fit would count a bad row from the first batch on.
        first.check(first.open(X))
        doubts += _far_drift(stream, model, source)
        _fit_first_rows(estimator, first, model)
    elif held is not None:
        joined = HeldRows.join([*stream.waiting, held])
        new = updated_in_memory(model, joined)
        doubts += _far_drift(stream, model, _sample_in(new, joined.values))
        _hold(estimator, new, first, partial(_labels_of_held, held, source))
        # These rows are the caller's own, so their labels cannot be left for later.
        estimator._settle_labels()
    else:
        if stream.waiting:
            waiting = HeldRows.join(stream.waiting)
            new = updated_in_memory(model, waiting)
            doubts += _far_drift(stream, model, _sample_in(new, waiting.values))
            model = _without_sample(new)
        with estimator._progress():
            new = updated(model, source, weights)
        doubts += _far_drift(stream, model, _sample_in(new, source))
        _hold(estimator, new, first, partial(_labels, source))
        estimator._settle_labels()
    advice.warn(doubts, stacklevel=4)


def _take_in_waiting(estimator: Clusterer, stream: Stream, earlier: Model) -> None:
    assert stream.source is not None
    model = estimator._reading(earlier)
    doubts = _unused_parameters(estimator, model)
    held = HeldRows.join(stream.waiting)
    try:
        if stream.first is not None and stream.first.need_fit:
            doubts += _far_drift(stream, model, held.values)
            _fit_first_rows(estimator, stream.first, model)
        else:
            new = updated_in_memory(model, held)
            doubts += _far_drift(stream, model, _sample_in(new, held.values))
            label = partial(_labels_of_held, stream.waiting[-1], stream.source)
            _hold(estimator, new, stream.first, label)
    except ValueError as error:
        # Otherwise the same error would bar every use of the estimator.
        estimator._hold(earlier, None)
        error.add_note(
            f"The model lacks the last {stream.n_waiting:,} rows given to partial_fit. "
            "They are kept, and will be tried again with the next batch."
        )
        raise
    advice.warn(doubts)


def _as_asked(estimator: Clusterer, first: FirstRows) -> FirstRows:
    """Until the first fit, the estimator's parameters may still be changed."""
    return replace(first, parameters=estimator._parameters(), init=estimator._start())


def _unused_parameters(estimator: Clusterer, model: Model) -> list[Doubt]:
    """A doubt if the estimator has been given other parameters since its model was fitted."""
    changed = [
        name
        for name, settled in model.parameters.as_dict().items()
        if name not in _NOT_SETTLED and _asks_for_other(getattr(estimator, name), settled)
    ]
    if not changed:
        return []
    problem = f"An update keeps the parameters of the fit, and not the new {listing(changed)}. "
    remedy = "To change them, fit again with "
    return [
        Doubt.of(Kind.UNUSED_PARAMETERS, problem, remedy, Parameter("init"), " set to this model.")
    ]


def _asks_for_other(value: Any, settled: Any) -> bool:
    """None and "auto" leave the choice to the fit."""
    if value is settled or value is None:
        return False
    if isinstance(value, str):
        return value not in ("auto", settled)
    return not np.array_equal(value, settled)


def _far_drift(stream: Stream, model: Model, rows: Source | Rows) -> list[Doubt]:
    """A doubt if `daskclust update` would have refused these rows."""
    # The first fits of a stream suit their few rows so closely that ordinary new ones seem far.
    n_center_values = model.n_clusters * model.row_width
    if stream.first is not None and model.counts.n_fitted < ENOUGH_OF_CLUSTER * n_center_values:
        return []
    evidence = far_drift(model, rows)
    if evidence is None:
        return []
    problem = f"partial_fit has taken in a batch that has drifted far: {evidence} "
    remedy = "Check its units. If it is wrong, go back to a model from before it."
    return [Doubt.of(Kind.DRIFT, problem, remedy)]


def _sample_in(model: Model, batch: Source | Rows) -> Source | Rows:
    """The sample of `batch` that its update has left in the model, or else all of it."""
    if model.reference is None or model.reference.batch is None:
        return batch
    return model.reference.batch.rows


def _without_sample(model: Model) -> Model:
    if model.reference is None:
        return model
    return replace(model, reference=replace(model.reference, batch=None))


def _readable_twice(X: Any) -> Any:
    """`X`; or its table, if it is an Arrow stream, which can be read only once."""
    return X.read_all() if hasattr(X, "read_next_batch") else X


def _has_room(stream: Stream, held: HeldRows) -> bool:
    n_rows = stream.n_waiting + len(held.values)
    return n_rows < MOST_WAITING_ROWS and n_rows * held.values.shape[1] < MOST_HELD_VALUES


def _wait(estimator: Clusterer, stream: Stream) -> None:
    estimator._stream = stream
    if "_model" in vars(estimator):
        for name in list(filter(is_fitted_attribute, vars(estimator))):
            delattr(estimator, name)


def _fit_first_rows(estimator: Clusterer, first: FirstRows, earlier: Model | None) -> None:
    with estimator._progress():
        model = first.fitted(earlier)
    last_batch = rows_for(model, first.batches[-1])
    _hold(estimator, model, first.after_fit(), partial(_labels, last_batch))
    advice.warn(advice.notes(model))


def _hold(estimator: Clusterer, model: Model, first: FirstRows | None, label: Labeller) -> None:
    # The estimator may be pickled, and is to hold none of the rows.
    model = _without_sample(model)
    estimator._hold(model, None)
    estimator._stream = Stream(model, first)
    estimator._defer_labels(label)


def _labels(source: Source, model: Model) -> Any:
    return source.apply(labelling(model, source))


def _labels_of_held(held: HeldRows, source: Source, model: Model) -> Any:
    # New rows are numbered below every row of a fit, so that no tie at the cut is trimmed.
    chunk = Chunk(held.values, None, Numbering((-len(held.values),)))
    return Predictor.of(model, source).labels(chunk)
