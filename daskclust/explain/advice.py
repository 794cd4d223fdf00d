"""What a user should check in a fitted model. Each check is a function that may return a note."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.explain.column_notes import column_notes
from daskclust.explain.notes import MOST_LISTED, Doubt, Kind, Note, quoted_columns
from daskclust.maths.records import SKIPPED, Array
from daskclust.maths.sparse_rows import SparseRows
from daskclust.methods.centers.balance import SLACK
from daskclust.model.model import Model
from daskclust.model.saving import fields
from daskclust.model.storage import plain

# This many rows are enough to compare the columns' spreads.
SAMPLE_ROWS = 1000
# Columns decide the clusters if they hold this share of the variance between the centres.
DECIDING_SHARE = 0.95
# A column whose spread within the clusters is this many times the others' is in other units.
OTHER_UNITS = 5.0
# A category gets a note if more than this share of the rows have a value that the model never saw.
UNSEEN_SHARE = 0.05


class DoubtfulResultWarning(UserWarning):
    """A fit or a prediction ran as asked, but its result is probably not what was wanted.

    Examples
    --------
    A scheduled job can turn the warning into an error, so that it stops when the data has moved.

    >>> import warnings
    >>> import numpy as np
    >>> from daskclust import DoubtfulResultWarning, TrimmedKMeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = TrimmedKMeans(2, random_state=0).fit(X)
    >>> with warnings.catch_warnings(action="error", category=DoubtfulResultWarning):
    ...     model.predict(X + 10)
    Traceback (most recent call last):
    daskclust.explain.advice.DoubtfulResultWarning: ...
    """


def notes(model: Model) -> list[Note]:
    """What the model shows by itself, and the `findings` that its fit stored in it."""
    results = [_unconverged(model), *column_notes(model), _mostly_skipped(model)]
    results += cast(Sequence[Note], model.findings)
    if model.clusters_are_components:
        results += [_unbalanced(model), _empty_clusters(model)]
    return [note for note in results if note is not None]


def findings(model: Model, points: Array, rows: Array) -> list[Note]:
    """The notes that need a sample of the fitted data, which is given as points and as rows."""
    results = [_unseen_values(model, rows), _deciding_columns(model, points, rows)]
    return [note for note in results if note is not None]


def summary(model: Model) -> dict[str, Any]:
    """The model's fields as plain JSON values, with its notes."""
    return plain(fields(model)) | {"notes": notes(model)}


def warn(messages: Sequence[Message], stacklevel: int = 2) -> None:
    """Issue the doubts among some notes as warnings."""
    # On a Dask worker, `distributed.warn` sends a warning to the clients. A process that has not
    # imported that package is no worker, and is spared the import.
    issue = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    for message in messages:
        if isinstance(message, Doubt):
            issue(DoubtfulResultWarning(message), DoubtfulResultWarning, stacklevel=stacklevel + 1)


def _unconverged(model: Model) -> Note | None:
    if model.counts.converged:
        return None
    return Note.of(
        Kind.UNCONVERGED,
        f"The fit had not converged when it stopped, after step {model.counts.n_iter}. ",
        "To go on, fit again with ",
        Parameter("init"),
        " set to this model.",
    )


def _mostly_skipped(model: Model) -> Note | None:
    counts = model.counts
    if model.parameters.missing != "skip" or counts.n_skipped <= counts.n_rows / 2:
        return None
    fact = f"{counts.n_skipped:,} of the {counts.n_rows:,} rows were skipped. "
    if model.schema.unit_length:
        reason = "The cosine cannot use a row of zeros, or one with a missing cell."
        return Note.of(Kind.MOSTLY_SKIPPED, fact, reason)
    return Note.of(
        Kind.MOSTLY_SKIPPED,
        fact,
        "If a few columns hold most of the missing values, leave those out, or use ",
        Parameter("missing", "partial"),
        ".",
    )


def _unbalanced(model: Model) -> Note | None:
    bound = model.parameters.max_size_ratio
    ratio = model.sizes.max() / model.sizes.mean()
    if bound is None or ratio <= bound * (1 + SLACK):
        return None
    return Doubt.of(
        Kind.UNBALANCED,
        f"The largest cluster is {ratio:.3g} times the mean size, which is more than ",
        Parameter("max_size_ratio", bound),
        ". Raise the bound. Copies of one row always share a cluster, so remove any duplicates. "
        "If some groups lie thousands of times their own width apart, fit each by itself.",
    )


def _empty_clusters(model: Model) -> Note | None:
    n_empty = np.count_nonzero(model.cluster_sizes == 0)
    if not n_empty:
        return None
    if not model.family.refills_empty_clusters and not model.parameters.equal_weights:
        remedy = Message(
            f"To get {model.n_clusters}, set ",
            Parameter("equal_weights", True),
            ". Or lower ",
            Parameter("n_clusters"),
            ".",
        )
    else:
        remedy = Message("Lower ", Parameter("n_clusters"), ".")
    fact = f"{n_empty} of the {model.n_clusters} clusters came out empty. "
    return Doubt.of(Kind.EMPTY_CLUSTERS, fact, remedy)


def _unseen_values(model: Model, rows: Array) -> Note | None:
    """A warm start keeps its model's categories, so the fitted rows may have unseen values."""
    categories = model.schema.categories
    if not categories:
        return None
    shares = model.schema.unseen(rows).mean(axis=0)
    names = [str(categories[c].name) for c in np.flatnonzero(shares > UNSEEN_SHARE).tolist()]
    if not names:
        return None
    return Doubt.of(
        Kind.UNSEEN_VALUES,
        f"Up to {shares.max():.0%} of the rows have values in {quoted_columns(names)} ",
        "that the model of ",
        Parameter("init"),
        " never saw. They were taken as missing. To use them, fit without it.",
    )


def _deciding_columns(model: Model, points: Array, rows: Array) -> Note | None:
    """Say so if a few columns part the clusters only because their numbers are larger."""
    # The columns of sparse rows share a unit, and the remedy would leave them as they are.
    if isinstance(rows, SparseRows) or not _units_may_decide(model):
        return None
    deciding, others = _deciding_and_other_columns(model)
    if len(deciding) > min(MOST_LISTED, len(model.schema.varying) // 2):
        return None
    deviations = _deviations_from_centers(model, points, rows)
    if not len(deviations):
        return None
    spreads = np.median(deviations, axis=0)
    others = others[spreads[others] > 0]
    if not len(others):
        return None
    ratio = spreads[deciding].min() / np.median(spreads[others])
    if ratio < OTHER_UNITS:
        return None
    columns = quoted_columns([model.schema.columns[a] for a in deciding])
    return Doubt.of(
        Kind.DECIDING_COLUMNS,
        f"The clusters are decided by {columns} alone, whose spread within a cluster is "
        f"{ratio:,.0f} times that of the other columns. If the columns differ in units, set ",
        Parameter("scale", "auto"),
        ".",
    )


def _units_may_decide(model: Model) -> bool:
    """Whether the model parts several clusters by numbers that it takes as they come."""
    # The schema may hold a scale that the parameters lack, if it came from an earlier model.
    is_scaled = model.parameters.scale is not None or model.schema.scale is not None
    if is_scaled or model.shown_family.unit_length:
        return False
    return len(model.schema.varying) > 0 and int(np.count_nonzero(model.cluster_sizes)) > 1


@np.errstate(over="ignore", invalid="ignore")
def _deciding_and_other_columns(model: Model) -> tuple[Array, Array]:
    """The fewest columns that hold nearly all the variance between the centres, and the rest."""
    sizes = model.cluster_sizes
    varying = model.schema.varying
    centers = model.centers[:, varying]
    between = sizes @ (centers - np.average(centers, axis=0, weights=sizes)) ** 2
    order = np.argsort(-between, kind="stable")
    is_too_little = between[order].cumsum() < DECIDING_SHARE * between.sum()
    n_deciding = 1 + np.count_nonzero(is_too_little)
    return varying[order[:n_deciding]], varying[order[n_deciding:]]


def _deviations_from_centers(model: Model, points: Array, rows: Array) -> Array:
    """For some complete points that are not trimmed, each column's distance from their centres."""
    complete = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(complete):
        return points[:0]
    stride = len(complete) // (SAMPLE_ROWS + 1) + 1
    complete = complete[::stride]
    scorer = model.family.scorer(model.components, rows.dtype)
    assignment = scorer.assign(np.ascontiguousarray(rows[complete]))
    components = assignment.labels[0]
    is_kept = (assignment.scores[0] >= model.cut.score) & (components != SKIPPED)
    return np.abs(points[complete[is_kept]] - model.shown.centers[0, components[is_kept]])
