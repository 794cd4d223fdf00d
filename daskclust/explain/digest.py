"""One pass that brings back what a person can look at: counts, samples, and the best and worst rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskclust.execution import graph
from daskclust.execution.chunks import Chunk, Numbering
from daskclust.execution.passes import BLOCK_STRIDE
from daskclust.execution.sources import Source
from daskclust.explain.outliers import explained
from daskclust.explain.picked import Picked
from daskclust.explain.tally import Tallier, Tally, as_texts, label_map
from daskclust.inputs.predicting import rows_for
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.checks import check_parameters
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.model.schema import Schema


class Members(NamedTuple):
    """Some rows of each described cluster, as many of a small cluster as of a large one."""

    labels: Array
    values: Array
    keys: Any  # a DataFrame of their kept columns, as text


@dataclass(frozen=True)
class Digest:
    """A bounded view of some data under a fitted model.

    Attributes
    ----------
    columns : list of str
        The columns' names; x0, x1, ... if they have none.
    n_rows : int
        The rows, without skipped ones, that the sample stands for.
    cluster_sizes : ndarray of shape (n_clusters,)
    n_trimmed, n_skipped : int
    n_missing : ndarray of shape (n_columns,)
        These four count all the rows. The last counts each column's missing cells.
    values : ndarray of shape (n_sample, n_columns)
        A uniform sample, as the data holds it.
    points : ndarray of shape (n_sample, n_columns)
        The same rows after the model's transforms.
    rows : ndarray
        The same rows as the model scores them, with a code for each category.
    n_unseen : dict
        For each category that has any, the rows whose value the fit never saw.
    labels, scores : ndarray of shape (n_sample,)
        As ``predict`` and ``score_samples`` give them.
    factors : ndarray of shape (n_sample,) or None
        Discriminant factors, for TCLUST.
    outliers : pandas.DataFrame
        As the estimator's ``outliers`` gives them.
    outlier_keys : pandas.DataFrame
        The kept columns of those rows, as text.
    typical : pandas.DataFrame
        As the estimator's ``typical_rows`` gives them, for the 500 largest clusters.
    best, members : tuple
        The ``labels``, ``values`` and ``keys`` (as text) of those rows, and of a sample of each of those clusters.
    categories : dict
        For each of the model's categories, and each kept column with few values, a DataFrame that counts all the
        rows by label and value. A missing value is "". The label -2 stands for the clusters beyond the 500
        largest or, for a kept column, the 30 largest.
    label_map : xarray.DataArray or None
        For a raster, the labels of evenly spaced pixels: at most 500 along each of its last two dimensions, at
        the first position along any others.
    """

    columns: list[str]
    n_rows: int
    cluster_sizes: Array
    n_trimmed: int
    n_skipped: int
    n_missing: Array
    values: Array
    points: Array
    rows: Array
    n_unseen: dict[Any, int]
    labels: Array
    scores: Array
    factors: Array | None
    outliers: Any
    outlier_keys: Any
    typical: Any
    best: Members
    members: Members
    categories: dict[str, Any]
    label_map: Any


def digest_of(
    model: Model,
    X: Any,
    n_sample: int = 5000,
    n_outliers: int = 20,
    keep: Any = (),
    **settings: Any,
) -> Digest:
    """A digest of `X`, from one pass. The `settings` are those of `Tallier.of`."""
    check_parameters(n_sample=n_sample, n_outliers=n_outliers)
    source = rows_for(
        model, X, keep := [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    )
    tallier = Tallier.of(model, source, n_sample, n_outliers, keep, **settings)
    digest = digest_from(
        model, source, tallier, graph.run(Tallier.tally, tallier, *source.block_jobs())
    )
    if not digest.n_rows:
        raise ValueError("X has no usable rows.")
    return digest


def sample_size(model: Model) -> int:
    """For a report: 5,000 rows, or as many very wide ones as fit in 16 MB."""
    return int(np.clip(2_000_000 // max(model.schema.n_features, 1), 200, 5000))


def digest_from(model: Model, source: Source, tallier: Tallier, tally: Tally) -> Digest:
    """The digest from the sum of the tallies of all the source's blocks."""
    import pandas as pd  # slow to import, and a fit of an array does without

    schema, p, predictor = model.schema, model.schema.n_features, Predictor.of(model, source)
    numberings, worst, best = source.numberings(tally.lengths), tally.worst, tally.typical

    def row_numbers(picked: Picked) -> Array:
        return np.array(
            [numberings[n // BLOCK_STRIDE][n % BLOCK_STRIDE] for n in picked.numbers], int
        )

    own = {"cluster": best.table["label"], "row": row_numbers(best), "score": best.table["score"]}
    features = pd.DataFrame(best.values[:, :p], columns=schema.columns)
    typical = pd.DataFrame(best.keys, columns=[*tallier.shown]).infer_objects()
    typical = typical.join(features.drop(columns=[*tallier.keep], errors="ignore"))

    categories, n_unseen = _categories(schema, tallier, tally)
    sample = tally.sample[np.argsort(tally.sample.numbers)]
    chunk = Chunk(sample.rows, None, Numbering((0,)))
    return Digest(
        columns=schema.columns,
        n_rows=int(tally.counts[1:].sum()),
        cluster_sizes=tally.counts[-SKIPPED:],
        n_trimmed=int(tally.counts[TRIMMED - SKIPPED]),
        n_skipped=int(tally.counts[0]),
        n_missing=tally.n_missing[:p],
        values=sample.values[:, :p].astype(float),
        rows=sample.rows,
        n_unseen=n_unseen,
        points=schema.points(sample.values).astype(float),
        labels=sample.table["label"],
        scores=sample.table["score"],
        factors=predictor.discriminant_factors(chunk) if predictor.family.has_shapes else None,
        outliers=pd.DataFrame(explained(model, predictor, worst, row_numbers(worst))),
        outlier_keys=_members(worst, tallier.keep, p).keys,
        typical=pd.DataFrame(own).join(
            typical.rename(columns={name: f"input_{name}" for name in own})
        ),
        best=_members(best, tallier.shown, p),
        members=_members(tally.members, tallier.keep, p),
        categories=categories,
        label_map=label_map(source, tally.pixels) if tally.pixels else None,
    )


def _members(picked: Picked, names: Sequence[str], n_features: int) -> Members:
    import pandas as pd

    keys = {name: as_texts(pd.Series(picked.keys[:, i])) for i, name in enumerate(names)}
    table = pd.DataFrame(keys, range(len(picked.keys)))
    return Members(picked.table["label"], picked.values[:, :n_features], table)


def _categories(
    schema: Schema, tallier: Tallier, tally: Tally
) -> tuple[dict[Any, Any], dict[Any, int]]:
    """A digest's `categories` and `n_unseen`."""
    import pandas as pd

    tables = {name: pd.Series(n).unstack(fill_value=0) for name, n in tally.categories.items() if n}
    levels, unseen = np.split(tally.levels, tallier.level_edges[1:], axis=1), {}
    for each, n in zip(schema.categories, levels, strict=False):
        merged = np.c_[n[:, :-2], n[:, -2:].sum(axis=1)]  # an unseen value is taken as missing
        tables[each.name] = pd.DataFrame(
            merged, [SKIPPED, TRIMMED, *tallier.described], [*each.texts, ""]
        )
        unseen[each.name] = int(n[:, -1].sum())
    return tables, {name: n for name, n in unseen.items() if n}
