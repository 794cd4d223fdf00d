"""What a user should check in a fitted model."""

import sys
import warnings
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.maths.records import SKIPPED, Array
from daskclust.methods.centers.balance import SLACK
from daskclust.model.model import Model
from daskclust.model.saving import fields
from daskclust.model.schema import FILL_REMARK
from daskclust.model.storage import plain

SAMPLE_ROWS = 1000  # enough to compare the columns' spreads
MOST_NAMED = 3  # columns in one note
DECIDING_SHARE = 0.95  # of the variance between the centres
# A column whose spread within the clusters is this many times the others' is in other units.
OTHER_UNITS = 5.0
NEW_VALUES = 0.05  # of the rows: fewer with a new value of a category are worth no note
_SCALINGS = {
    "auto": "The columns seem to differ in units, so each was divided by its spread",
    "robust": "Each column was divided by its robust spread",
    "standard": "Each column was divided by its standard deviation",
    None: "Each column was divided by its unit in the earlier model",
}


class DoubtfulResultWarning(UserWarning):
    """A fit or a prediction ran as asked, but its result is probably not what was wanted."""


class Doubt(Message):
    """A note that also reaches Python users as a warning."""


def notes(model: Model) -> list[Message]:
    """What the fit found in its sample, and what the model shows by itself."""
    found = [_unconverged(model), _fill_values(model), _mostly_skipped(model), *model.findings]
    if model.clusters is None:
        found += [_unbalanced(model), _empty_clusters(model), _binding_constraint(model)]
    return [note for note in found if note]


def summary(model: Model) -> dict[str, Any]:
    """The model's fields as plain JSON values, with its notes."""
    return plain(fields(model)) | {"notes": notes(model)}


def findings(model: Model, points: Array, rows: Array) -> list[Message]:
    """The notes that need evidence from a sample of the fitted data, given as its points and as its rows."""
    whole = np.flatnonzero(np.isfinite(points).all(axis=1))
    whole = whole[:: len(whole) // (SAMPLE_ROWS + 1) + 1]
    unseen = _unseen_values(model, rows)
    if not (len(whole) and len(model.schema.varying)):
        return unseen
    found = model.family.scorer(model.components, rows.dtype).assign(
        np.ascontiguousarray(rows[whole])
    )
    kept = (found.scores[0] >= model.cut.score) & (found.labels[0] != SKIPPED)
    points, components = points[whole[kept]], found.labels[0, kept]
    return [*unseen, note] if (note := _deciding_columns(model, points, components)) else unseen


def _unseen_values(model: Model, rows: Array) -> list[Message]:
    """A warm start has its model's categories, of which the rows may have new values."""
    shares = model.schema.unseen(rows).mean(axis=0) if model.schema.categories else np.empty(0)
    if not len(common := np.flatnonzero(shares > NEW_VALUES)):
        return []
    columns = quoted_columns([str(model.schema.categories[c].name) for c in common.tolist()])
    found = f"Up to {shares.max():.0%} of the rows have values in {columns} that the model of "
    cure = "They were taken as missing. To use them, fit without it."
    return [Doubt(found, Parameter("init"), f" never saw. {cure}")]


def lost_names(names: list[str], cure: str) -> list[Message]:
    """What to say if a cut has split or joined the clusters with these names. `cure` gives new ones."""
    found = f"The cut has split or joined {', '.join(map(repr, names))}, so no cluster has such a name now."
    return [Doubt(f"{found} Name the new clusters with {cure}.")] if names else []


def warn(found: list[Message], stacklevel: int = 2) -> None:
    """Issue the doubts among some notes as warnings. From a Dask worker, they go to its clients."""
    issue = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    for note in found:
        if isinstance(note, Doubt):
            issue(DoubtfulResultWarning(note), DoubtfulResultWarning, stacklevel=stacklevel + 1)


def figures_line(model: Model) -> str:
    """The counts of rows, the objective and the work."""
    counts = [f"{model.counts.n_rows:,} rows"]
    counts += [f"{model.cut.n_trimmed:,} trimmed"] if model.parameters.trims else []
    counts += [f"{model.counts.n_skipped:,} skipped as missing"] * bool(model.counts.n_skipped)
    name = model.shown_family.figure_names[0]
    return (
        f"{', '.join(counts)}; {name.replace('_', '-')} {model.figures[name]:.10g}; "
        f"steps {model.counts.n_iter}, passes {model.counts.n_passes}"
    )


def decisions(model: Model) -> dict[str, str]:
    """How the number of clusters, the trimmed share and the scale came about, each as a sentence."""
    said = {}
    if model.clusters is not None:
        how = "found from the data" if model.parameters.n_clusters == "auto" else "set"
        said["Clusters"] = f"The number of clusters was {how}."
        if others := [n for n in model.clearest_levels(4) if n != model.n_clusters][:3]:
            said["Clusters"] += (
                f" Other clear levels: {', '.join(map(str, others))}. Cutting the model there reads no data."
            )
    if model.changes is not None:
        said["Changes"] = _changes_line(model.changes)
    if model.parameters.trims:
        how = (
            "found from the data"
            if model.parameters.alpha == "auto"
            else "set, not found from the data"
        )
        how = "chosen among those compared" if model.selected else how
        said["Trimming"] = f"The trimmed share, {100 * model.alpha:.3g}%, was {how}."
    if model.schema.scale is not None:
        said["Scale"] = _scale_line(model, model.schema.scale)
    elif model.parameters.scale == "auto" and model.schema.n_features > 1:
        said["Scale"] = "The columns have similar spreads, so they were not rescaled."
    return said | _column_decisions(model)


def _scale_line(model: Model, scale: Array) -> str:
    order = np.argsort(scale, kind="stable")
    varying = order[scale[order] != 1]  # a constant column keeps the unit 1
    ends = (varying if len(varying) else order)[[0, -1]]
    low, high = (f"{scale[a]:.4g} in {model.schema.columns[a]!r}" for a in ends)
    return f"{_SCALINGS[model.parameters.scale]}: from {low} to {high}."


def _changes_line(changes: Any) -> str:
    def listed(numbers: Any) -> str:
        return ", ".join(map(str, np.atleast_1d(numbers)))

    parts = [f"{kind}: {listed(changes[kind])}" for kind in ("new", "gone") if changes[kind]]
    for kind in "split", "joined", "renumbered":
        parts += [
            f"{listed(each['from'])} {kind} into {listed(each['into'])}" for each in changes[kind]
        ]
    return f"Clusters since the earlier model: {'; '.join(parts) or 'none is new, gone, split or joined'}."


def _column_decisions(model: Model) -> dict[str, str]:
    schema, said = model.schema, dict[str, str]()
    if schema.categories:
        counts = [
            f"{c.name} ({len(c.levels)}{', rare ones pooled' * bool(c.pooled)})"
            for c in schema.categories
        ]
        found = (
            f"Categories, with their numbers of values: {', '.join(counts)}. To choose them, set "
        )
        said["Categories"] = Message(found, Parameter("categorical"), ".")
    if unrelated := [str(each.name) for each in schema.categories if not each.counted]:
        found = f"The fit does not use {quoted_columns(unrelated)}"
        said["Unrelated"] = (
            f"{found}: such a category is related to no other column, or only restates another."
        )
    if tails := [name for name, text in schema.remarks.items() if "long tail" in text]:
        found = f"Taken on a logarithmic scale (arcsinh), for their long tails: {', '.join(tails)}. To choose, set "
        said["Transforms"] = Message(found, Parameter("transforms"), ".")
    if constants := [schema.columns[a] for a in schema.constants]:
        found = "Taking no part, as they have one value in all or nearly all rows"
        said["Constant"] = f"{found}: {', '.join(constants)}."
    if model.equalised:
        found = "Free weights left a cluster empty, so all were given the same, as by "
        said["Weights"] = Message(found, Parameter("equal_weights", True), ".")
    return said


def _unconverged(model: Model) -> Message | None:
    if model.counts.converged:
        return None
    found = f"The fit had not converged when it stopped, after step {model.counts.n_iter}."
    return Message(found, " To go on, fit again with ", Parameter("init"), " set to this model.")


def _fill_values(model: Model) -> Message | None:
    remarks = {
        name: text for name, text in model.schema.remarks.items() if text.startswith(FILL_REMARK)
    }
    if not remarks:
        return None
    values = list(
        dict.fromkeys(text.removeprefix(FILL_REMARK).strip() for text in remarks.values())
    )
    columns = quoted_columns(list(remarks))
    done = (
        "Those rows are trimmed."
        if model.schema.fill_values
        else "The fit cannot trim so many rows."
    )
    found = f"The value {' or '.join(values)} repeats far from all others in {columns}, as a fill value does. {done}"
    cure = " To take it as missing, read the data with ", Parameter("na_values", values[0]), "."
    return (Message if model.schema.fill_values else Doubt)(found, *cure)


def _mostly_skipped(model: Model) -> Message | None:
    if model.parameters.missing != "skip" or model.counts.n_skipped <= model.counts.n_rows / 2:
        return None
    found = f"{model.counts.n_skipped:,} of the {model.counts.n_rows:,} rows were skipped. "
    cure = "If a few columns hold most of the missing values, leave those out, or use "
    return Message(found, cure, Parameter("missing", "partial"), ".")


def _unbalanced(model: Model) -> Message | None:
    bound, ratio = model.parameters.max_size_ratio, model.sizes.max() / model.sizes.mean()
    if bound is None or ratio <= bound * (1 + SLACK):
        return None
    found = f"The largest cluster is {ratio:.3g} times the mean size, which is more than "
    cure = (
        ". Raise the bound. No centres can part copies of one row, so remove any duplicates; and fit groups alone "
        "that lie thousands of times their width apart."
    )
    return Doubt(found, Parameter("max_size_ratio", bound), cure)


def _empty_clusters(model: Model) -> Message | None:
    if not (empty := int((model.cluster_sizes == 0).sum())):
        return None
    found = f"{empty} of the {model.n_clusters} clusters came out empty. "
    if model.family.has_shapes and not model.parameters.equal_weights:
        cure = f"To get {model.n_clusters}, set ", Parameter("equal_weights", True), ". Or lower "
        return Doubt(found, *cure, Parameter("n_clusters"), ".")
    return Doubt(found, "Lower ", Parameter("n_clusters"), ".")


def _binding_constraint(model: Model) -> Message | None:
    """A fact and no advice: on real data the constraint nearly always binds, and loosening it often does harm."""
    ratio = model.figures.get("unconstrained_ratio")
    if ratio is None or ratio <= model.parameters.max_ratio * (1 + 1e-6):
        return None
    kind = "eigenvalue" if model.parameters.restriction == "eigen" else "determinant"
    without = (
        f"the {kind} ratio would be {ratio:.4g}"
        if np.isfinite(ratio)
        else "a cluster would be flat"
    )
    found = f" binds: without it {without}. That is usual on real data, and no fault in itself."
    return Message("The constraint ", Parameter("max_ratio", model.parameters.max_ratio), found)


def _deciding_columns(model: Model, points: Array, components: Array) -> Message | None:
    """Whether a few columns part the clusters only because their numbers are larger."""
    p, family = model.schema.n_features, model.shown_family
    is_scaled = (
        model.parameters.scale is not None or model.schema.scale is not None
    )  # it may be inherited
    if (
        is_scaled
        or family.unit_length
        or not len(points)
        or np.count_nonzero(model.cluster_sizes) < 2
    ):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        centers = model.centers
        between = model.cluster_sizes @ (centers - np.average(centers, 0, model.cluster_sizes)) ** 2
        order = np.argsort(-between, kind="stable")
        count = 1 + int((between[order].cumsum() < DECIDING_SHARE * between.sum()).sum())
    if count > min(MOST_NAMED, p // 2):
        return None
    spreads = np.median(np.abs(points - model.shown.centers[0, components]), axis=0)
    deciding, others = order[:count], spreads[order[count:]]
    others = others[others > 0]
    if not len(others) or (ratio := spreads[deciding].min() / np.median(others)) < OTHER_UNITS:
        return None
    columns = quoted_columns([model.schema.columns[a] for a in deciding])
    found = (
        f"The clusters are decided by {columns} alone, whose spread within a cluster is "
        f"{ratio:,.0f} times that of the other columns. If the columns differ in units, set "
    )
    return Doubt(found, Parameter("scale", "auto"), ".")


def quoted_columns(names: list[str]) -> str:
    n_more = len(names) - MOST_NAMED
    *first, last = [*map(repr, names[:MOST_NAMED]), *[f"{n_more} more"] * (n_more > 0)]
    return f"the columns {', '.join(first)} and {last}" if first else f"the column {last}"
