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

from sklearn.exceptions import NotFittedError

from daskclust.execution.chunks import Chunk, Numbering
from daskclust.execution.sources import Source
from daskclust.explain import advice
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.inputs.remembered import weights_for
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.pipeline.first_rows import FirstRows, few_rows_doubt, rests_on_few_rows
from daskclust.pipeline.job import Weights
from daskclust.pipeline.update import require_sums, updated, updated_in_memory
from daskclust.pipeline.update_batch import MOST_HELD_VALUES, HeldRows

if TYPE_CHECKING:
    from daskclust.estimators.base import Clusterer

# With this many rows, the fixed costs of an update no longer show.
MOST_WAITING_ROWS = 2**17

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
    if stream.model is None:
        _add_before_first_fit(estimator, stream, X, weights)
        return
    model = estimator._reading(stream.model)
    require_sums(model)
    if stream.first is None and not stream.waiting and rests_on_few_rows(model):
        advice.warn([few_rows_doubt(model)], stacklevel=3)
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
    elif first is not None and first.need_fit:
        # The fit would count a bad row from the first batch on.
        first.check(first.open(X))
        _fit_first_rows(estimator, first, model)
    elif held is not None:
        model = updated_in_memory(model, HeldRows.join([*stream.waiting, held]))
        _hold(estimator, model, first, partial(_labels_of_held, held, source))
        # These rows are the caller's own, so their labels cannot be left for later.
        estimator._settle_labels()
    else:
        if stream.waiting:
            model = updated_in_memory(model, HeldRows.join(stream.waiting))
        with estimator._progress():
            model = updated(model, source, weights)
        _hold(estimator, model, first, partial(_labels, source))
        estimator._settle_labels()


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
            _fit_first_rows(estimator, stream.first, earlier=None)
        except ValueError as error:
            raise NotFittedError(f"The batches so far cannot be fitted yet. {error}") from error


def _take_in_waiting(estimator: Clusterer, stream: Stream, model: Model) -> None:
    assert stream.source is not None
    try:
        if stream.first is not None and stream.first.need_fit:
            _fit_first_rows(estimator, stream.first, model)
        else:
            new = updated_in_memory(estimator._reading(model), HeldRows.join(stream.waiting))
            label = partial(_labels_of_held, stream.waiting[-1], stream.source)
            _hold(estimator, new, stream.first, label)
    except ValueError as error:
        # Otherwise the same error would bar every use of the estimator.
        estimator._hold(model, None)
        del estimator._stream
        error.add_note(f"The last {stream.n_waiting:,} rows given to partial_fit were left out.")
        raise


def _stream_of(estimator: Clusterer) -> Stream:
    """The estimator's stream. A fit, a new name or an edit since the last batch begins another."""
    stream = vars(estimator).get("_stream")
    model = vars(estimator).get("_model")
    if stream is None or (model is not None and (model is not stream.model or stream.waiting)):
        return Stream(model)
    return stream


def _add_before_first_fit(estimator: Clusterer, stream: Stream, X: Any, weights: Weights) -> None:
    earlier_rows = stream.first or FirstRows(estimator._parameters(), estimator._start())
    if isinstance(earlier_rows.init, Model):
        weights = weights_for(earlier_rows.init.schema, X, weights)
    X = _readable_twice(X)
    source = earlier_rows.open(X)
    # A checkpoint belongs to the fit of one set of rows.
    is_whole_fit = stream.first is None and (
        estimator.checkpoint is not None or earlier_rows.are_enough(sum(source.lengths or [0]))
    )
    first = None if is_whole_fit else earlier_rows.plus(source, weights)

    if first is None and stream.first is None:
        estimator.fit(X, None, weights)
    elif first is None:
        catch_up(estimator)
        add_batch(estimator, X, weights)
    elif first.are_too_few and first.n_rows:
        first.check(source)
        _wait(estimator, Stream(None, first))
    elif stream.first is None:
        estimator.fit(X, None, weights)
        estimator._stream = Stream(estimator._model, first.after_fit())
    else:
        _fit_first_rows(estimator, first, earlier=None)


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
    if model.reference is not None and model.reference.batch is not None:
        # The estimator may be pickled, and is to hold none of the rows.
        model = replace(model, reference=replace(model.reference, batch=None))
    estimator._hold(model, None)
    estimator._stream = Stream(model, first)
    estimator._defer_labels(label)


def _labels(source: Source, model: Model) -> Any:
    return source.apply(labelling(model, source))


def _labels_of_held(held: HeldRows, source: Source, model: Model) -> Any:
    # New rows are numbered below every row of a fit, so that no tie at the cut is trimmed.
    chunk = Chunk(held.values, None, Numbering((-len(held.values),)))
    return Predictor.of(model, source).labels(chunk)
