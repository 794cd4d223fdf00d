"""What a user should check in a fitted model."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.estimators.columns import names_or_positions, separation_shares
from daskclust.maths.records import SKIPPED, Array

SAMPLE_ROWS = 1000  # enough to compare the columns' spreads
MOST_NAMED = 3  # columns in one note
DECIDING_SHARE = 0.95  # of the variance between the centres
# A column whose spread within the clusters is this many times the others' is in other units.
OTHER_UNITS = 5.0
LONG_TAIL = 5.0  # times as far from the median to the highest tenth as to the lowest
FEWEST_SAMPLED = 30  # rows of a cluster, from which to say that it has one value


class DoubtfulResultWarning(UserWarning):
    """A fit or a prediction ran as asked, but its result is probably not what was wanted."""


class Doubt(Message):
    """A note that also reaches Python users as a warning."""


def notes(model: Any, findings: Sequence[Message]) -> list[Message]:
    """The notes of `model.summary()`: `findings`, and what the fitted attributes show by themselves."""
    return [
        note for note in (_unconverged(model), _mostly_skipped(model), *findings, *model._own_notes()) if note
    ]


def findings(model: Any, points: Array) -> list[Message]:
    """The notes that need evidence from a sample of the fitted rows, as the model sees them."""
    points = points[:: -(-len(points) // SAMPLE_ROWS)]
    return [
        note for find in (_deciding_columns, _flat_columns, _skewed_columns) if (note := find(model, points))
    ]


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
        count = np.count_nonzero(model.components_.weights_)
        joined = f"{count} components were joined into {model.n_clusters_}" if count > 1 else "one component"
        said["Clusters"] = f"The number of clusters was {how}: {joined}."
    if hasattr(model, "alpha_"):
        how = "found from the data" if model.alpha == "auto" else "set, not found from the data"
        how = "chosen among those compared" if model._selected else how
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


def _mostly_skipped(model: Any) -> Message | None:
    if model.missing != "skip" or model.n_skipped_ <= model.n_rows_ / 2:
        return None
    return Message(
        f"{model.n_skipped_:,} of the {model.n_rows_:,} rows were skipped. If a few columns hold most of the "
        "missing values, leave those out, or use ",
        Parameter("missing", "partial"),
        ".",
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
    if model.scale is not None or family.unit_length or np.count_nonzero(model.cluster_sizes_) < 2:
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
    for j in np.flatnonzero(np.bincount(labels) >= FEWEST_SAMPLED):
        own = rows[labels == j]
        if (flat := np.flatnonzero((own == own[0]).all(axis=0) & (rows != own[0]).any(axis=0))).size:
            return Message(
                f"The sampled rows of cluster {j} all have one value of {_listed(model, flat)}. If that is a "
                "code or a flag, and should not shape the clusters, leave it out."
            )
    return None


def _skewed_columns(model: Any, points: Array) -> Message | None:
    """Components of like size follow a long tail badly, and merged clusters may be slices of it."""
    points = points[np.isfinite(points).all(axis=1)]
    if not hasattr(model, "components_") or model.n_clusters_ < 3 or len(points) < FEWEST_SAMPLED:
        return None
    low, middle, high = np.quantile(points, [0.1, 0.5, 0.9], axis=0)
    skewed = (high - middle > LONG_TAIL * (middle - low)) & (middle > low)
    skewed[list(model._transform_of_column())] = False
    # A column whose long side is one far cluster is not skewed.
    slices = (model._centers() > middle + 2 * (middle - low)).sum(axis=0) >= 3
    if not (found := np.flatnonzero(skewed & slices)).size:
        return None
    return Message(
        f"Several clusters lie along a long tail in {_listed(model, found)}. If such values vary by factors, as "
        "prices and fluorescence do, take their logarithm or arcsinh with ",
        Parameter("transforms"),
        ".",
    )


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
    return quoted_columns(names_or_positions(model._names(), model.n_features_in_), positions)


def quoted_columns(names: list[str], positions: Array) -> str:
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
