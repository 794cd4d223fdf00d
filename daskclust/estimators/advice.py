"""What a user should check: in a fitted model, and in what it makes of new rows."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskclust.estimators.columns import distance_terms, names_or_positions, separation_shares
from daskclust.estimators.predictor import Predictor
from daskclust.execution.chunks import Chunk
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.messages import Message, Parameter

SAMPLE_ROWS = 1000  # enough to compare the columns' spreads
MOST_NAMED = 3  # columns in one note
DECIDING_SHARE = 0.95  # of the variance between the centres
OTHER_UNITS = (
    5.0  # a column whose spread within the clusters is this many times the others' is in other units
)
ORDINARY_RISE = 0.05  # new rows may have this share more trimmed, or twice the fit's, with no comment
FEWEST_COMPARED = 30  # fewer new rows are more likely picked by hand than a sample of anything
EXPLAINED_ROWS = 64  # of the trimmed ones, from which the columns that moved are found


class DoubtfulResultWarning(UserWarning):
    """A fit or a prediction ran as asked, but its result is probably not what was wanted."""


class Doubt(Message):
    """A note that also reaches Python users as a warning."""


def notes(model: Any, findings: Sequence[Message]) -> list[Message]:
    """The notes of `model.summary()`: `findings`, and what the fitted attributes show by themselves."""
    return [note for note in (_unconverged(model), *findings, *model._own_notes()) if note]


def findings(model: Any, points: Array) -> list[Message]:
    """The notes that need evidence from a sample of the fitted rows, as the model sees them."""
    points = points[:: -(-len(points) // SAMPLE_ROWS)]
    return [note for note in (_deciding_columns(model, points), _flat_columns(model, points)) if note]


def warn(found: list[Message], stacklevel: int = 2) -> None:
    """Issue the doubts among some notes as warnings. From a Dask worker, they go to its clients."""
    issue = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    for note in found:
        if isinstance(note, Doubt):
            issue(DoubtfulResultWarning(note), DoubtfulResultWarning, stacklevel=stacklevel + 1)


def figures_line(model: Any) -> str:
    """The counts of rows, the objective and the work."""
    counts = [f"{model.n_rows_:,} rows"]
    counts += [f"{model.n_trimmed_:,} trimmed"] if hasattr(model, "n_trimmed_") else []
    counts += [f"{model.n_skipped_:,} skipped as missing"] * bool(model.n_skipped_)
    name = model._fitted_family().objective_name
    return (
        f"{', '.join(counts)}; {name.replace('_', '-')} {model._family_figures()[name]:.10g}; "
        f"steps {model.n_iter_}, passes {model.n_passes_}"
    )


def decisions(model: Any) -> dict[str, str]:
    """How the number of clusters, the trimmed share and the scale came about, each as a sentence."""
    said = {}
    if hasattr(model, "components_"):
        how = "found from the data" if model.n_clusters == "auto" else "set"
        joined = (
            f"{np.count_nonzero(model.components_.weights_)} components were joined into {model.n_clusters_}"
        )
        said["Clusters"] = f"The number of clusters was {how}: {joined}."
    if hasattr(model, "alpha_"):
        how = "found from the data" if model.alpha == "auto" else "set, not found from the data"
        said["Trimming"] = f"The trimmed share, {100 * model.alpha_:.3g}%, was {how}."
    if model.scale_ is not None:
        names = names_or_positions(model._names(), model.n_features_in_)
        order = np.argsort(model.scale_, kind="stable")
        varying = order[model.scale_[order] != 1]  # a constant column keeps the unit 1
        ends = (varying if len(varying) else order)[[0, -1]]
        low, high = (f"{model.scale_[a]:.4g} in {names[a]!r}" for a in ends)
        why = "The columns seem to differ in units, so each" if model.scale == "auto" else "Each column"
        spread = "standard deviation" if model.scale == "standard" else "robust spread"
        said["Scale"] = f"{why} was divided by its {spread}: from {low} to {high}."
    elif model.scale == "auto" and model.n_features_in_ > 1:
        said["Scale"] = "The columns have similar spreads, so they were not rescaled."
    return said


def _unconverged(model: Any) -> Message | None:
    if model.converged_:
        return None
    return Message(
        f"The fit had not converged when it stopped, after step {model.n_iter_}. To go on, fit again with ",
        Parameter("init"),
        " set to this model.",
    )


def empty_clusters(model: Any) -> Message | None:
    if not (empty := int((model.cluster_sizes_ == 0).sum())):
        return None
    return Doubt(
        f"{empty} of the {model.n_clusters} clusters came out empty. Lower ", Parameter("n_clusters"), "."
    )


def binding_constraint(model: Any) -> Message | None:
    """A fact and no advice: on real data the constraint nearly always binds, and loosening it often does harm."""
    ratio = model._family_figures().get("unconstrained_ratio")
    if ratio is None or ratio <= model.max_ratio * (1 + 1e-6):
        return None
    kind = "eigenvalue" if model.restriction == "eigen" else "determinant"
    without = f"the {kind} ratio would be {ratio:.4g}" if np.isfinite(ratio) else "a cluster would be flat"
    return Message(
        "The constraint ",
        Parameter("max_ratio", model.max_ratio),
        f" binds: without it {without}. That is usual on real data, and no fault in itself.",
    )


def _deciding_columns(model: Any, points: Array) -> Message | None:
    """Whether a few columns part the clusters only because their numbers are larger."""
    p, family = model.n_features_in_, model._fitted_family()
    is_cosine = getattr(model, "metric", None) == "cosine"  # which takes no scale
    if model.scale is not None or is_cosine or np.count_nonzero(model.cluster_sizes_) < 2:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        centers = model._centers()
        between = model.cluster_sizes_ @ (centers - np.average(centers, 0, model.cluster_sizes_)) ** 2
        order = np.argsort(-between, kind="stable")
        count = 1 + int((between[order].cumsum() < DECIDING_SHARE * between.sum()).sum())
    if count > min(MOST_NAMED, p // 2):
        return None
    spreads = _spreads(_residuals(model, points, family)[0])
    deciding, others = order[:count], spreads[order[count:]]
    if (
        not (others > 0).any()
        or (ratio := spreads[deciding].min() / np.median(others[others > 0])) < OTHER_UNITS
    ):
        return None
    return Doubt(
        f"The clusters are decided by {_listed(model, deciding)} alone, whose spread within a cluster is "
        f"{ratio:,.0f} times that of the other columns. If the columns differ in units, set ",
        Parameter("scale", "auto"),
        ".",
    )


def _flat_columns(model: Any, points: Array) -> Message | None:
    """Name the columns in which a cluster has one value, where that leaves its covariance singular."""
    if np.isfinite(model._family_figures().get("unconstrained_ratio", 0)):
        return None
    _, rows, labels = _residuals(model, points, model._fitted_family())
    for j in np.flatnonzero(np.bincount(labels) >= FEWEST_COMPARED):
        own = rows[labels == j]
        if (flat := np.flatnonzero((own == own[0]).all(axis=0) & (rows != own[0]).any(axis=0))).size:
            return Message(
                f"The sampled rows of cluster {j} all have one value of {_listed(model, flat)}. If that is a "
                "code or a flag, and should not shape the clusters, leave it out."
            )
    return None


def _residuals(model: Any, points: Array, family: Any) -> tuple[Array, Array, Array]:
    """Of the complete rows that the model keeps: their steps from their centres, themselves, and their labels."""
    points, models = np.ascontiguousarray(points[np.isfinite(points).all(axis=1)]), model._models()
    found = family.scorer(models, points.dtype).assign(points)
    kept = (found.scores[0] >= getattr(model, "threshold_", -np.inf)) & (found.labels[0] != SKIPPED)
    labels = found.labels[0, kept]
    return points[kept] - models.centers[0, labels], points[kept], model._cluster_of_component()[labels]


def _spreads(steps: Array) -> Array:
    return np.median(np.abs(steps), axis=0) if len(steps) else np.zeros(steps.shape[1])


def _listed(model: Any, positions: Array) -> str:
    return _quoted(names_or_positions(model._names(), model.n_features_in_), positions)


def _quoted(names: list[str], positions: Array) -> str:
    *first, last = [repr(names[a]) for a in positions[:MOST_NAMED]] + (
        [f"{len(positions) - MOST_NAMED} more"] if len(positions) > MOST_NAMED else []
    )
    return f"the columns {', '.join(first)} and {last}" if first else f"the column {last}"


def telling_columns(model: Any) -> list[int]:
    """The columns in order of how well they tell the clusters apart."""
    shares = separation_shares(
        model._centers(), model.cluster_sizes_, model._models(), model._fitted_family()
    )
    return np.argsort(-shares, kind="stable").tolist()


@dataclass(frozen=True)
class ShiftCheck:
    """Compares the share of new rows that a model trims with the share that its fit trimmed."""

    predictor: Predictor
    fitted_share: float
    fitted_chunks: frozenset[tuple[int, int]]  # their lengths and checksums
    said: list[Message] = field(default_factory=list)

    def is_high(self, n_trimmed: int, n_rows: int) -> bool:
        limit = self.fitted_share + max(self.fitted_share, ORDINARY_RISE)
        limit = min(limit, (1 + self.fitted_share) / 2)
        chance = 3 * np.sqrt(limit * (1 - limit) * n_rows)  # three standard errors
        return n_rows >= FEWEST_COMPARED and bool(n_trimmed > limit * n_rows + chance)

    def notes(self, n_trimmed: int, n_rows: int, trimmed: Array, where: str = "") -> list[Message]:
        """A doubt if the share is high. `trimmed` is a sample of the trimmed rows, as the model sees them."""
        if not self.is_high(n_trimmed, n_rows):
            return []
        return [
            Doubt(
                f"{n_trimmed:,} of {n_rows:,} rows{where} were trimmed ({n_trimmed / n_rows:.1%}), against "
                f"{self.fitted_share:.1%} in the fit. {self._moved(trimmed)}If this is the same kind of data, "
                "and it has drifted, fit it with ",
                Parameter("init"),
                " set to this model: such a warm start keeps the clusters' numbers. Or use ",
                Parameter("trim", False),
                " to give every row its nearest cluster.",
            )
        ]

    def labels(self, chunk: Chunk) -> Array:
        """Label a chunk of a lazy result, which no one sees whole, and warn of the first with a high share."""
        labels = self.predictor.labels(chunk)
        trimmed, n_rows = labels == TRIMMED, int((labels != SKIPPED).sum())
        high = not self.said and self.is_high(int(trimmed.sum()), n_rows)
        if high and chunk.fingerprint[:2] not in self.fitted_chunks:  # the fit's outliers may lie together
            self.said.extend(
                found := self.notes(trimmed.sum(), n_rows, chunk.values[trimmed], " in one chunk")
            )
            warn(found)
        return labels

    def _moved(self, trimmed: Array) -> str:
        if not len(trimmed):
            return ""
        rows = trimmed[:: -(-len(trimmed) // EXPLAINED_ROWS)]
        nearest = self.predictor.assign(np.ascontiguousarray(rows)).labels[0]
        terms = [distance_terms(row, j, self.predictor)[1] for row, j in zip(rows, nearest, strict=True)]
        shares = np.nan_to_num(terms).mean(axis=0)
        moved = np.argsort(-shares, kind="stable")[: (shares >= shares.max() / 3).sum()]
        names = names_or_positions(self.predictor.names, len(shares))
        return f"They lie furthest from the clusters in {_quoted(names, moved)}. "
