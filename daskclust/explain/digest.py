"""One pass that brings back what a person can look at: counts, samples, the best and worst rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from daskclust.execution import graph
from daskclust.execution.chunks import Chunk, Numbering
from daskclust.execution.sources import InMemory, Source
from daskclust.explain.counting import UNSEEN_COLUMN, level_frame
from daskclust.explain.label_map import label_map
from daskclust.explain.outliers import Outlier, explain_outliers
from daskclust.explain.picked import Picked, as_texts, shows_features, table_of_rows
from daskclust.explain.tally import MOST_DESCRIBED, TYPICAL_ROWS, Tallier, Tally
from daskclust.inputs.predicting import rows_for
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import Rows, dense
from daskclust.model.checks import check_parameters
from daskclust.model.encoding import without_codes
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor
from daskclust.model.schema import Schema

# xarray is optional. pandas is slow to import, so only the functions that need it import it.
if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from daskclust.execution.rasters import Raster

# A report's sample has at most this many rows.
MOST_SAMPLE_ROWS = 5000
# Of wide rows it has only as many as hold this many values, which take 16 MB.
MOST_SAMPLE_VALUES = 2_000_000
# It has at least this many rows, however wide they are.
FEWEST_SAMPLE_ROWS = 200


class Members(NamedTuple):
    """Some rows of each described cluster, as many of a small cluster as of a large one."""

    labels: Array
    values: Array
    keys: "pd.DataFrame"  # These are the rows' kept columns, as text.


class LabelledRows(NamedTuple):
    """Rows as the model scores them, and their labels."""

    rows: Rows
    labels: Array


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
        The rows of each cluster. Like the next three, it counts all the rows, not the sample.
    n_trimmed : int
        The rows labelled -1.
    n_skipped : int
        The rows labelled -2.
    n_missing : ndarray of shape (n_columns,)
        Each column's missing cells, codes included.
    values : ndarray of shape (n_sample, n_columns)
        A uniform sample, as the data holds it.
    points : ndarray of shape (n_sample, n_columns)
        The same rows after the model's transforms, with NaN for a missing code.
    rows : ndarray
        The same rows as the model scores them, with a code for each category. A row with a wild
        value in a column that only describes has been moved far away.
    trimmed_values : ndarray
        A uniform sample of up to 500 of the trimmed rows, as the data holds it.
    n_unseen : dict
        For each category that has any, the rows whose value the fit never saw.
    labels : ndarray of shape (n_sample,)
        The sample's labels, as ``predict`` gives them.
    scores : ndarray of shape (n_sample,)
        The sample's scores, as ``score_samples`` gives them.
    factors : ndarray of shape (n_sample,) or None
        Discriminant factors, for TCLUST.
    outliers : pandas.DataFrame
        As the estimator's ``outliers`` gives them.
    outlier_reasons : list of list of str
        For each of those rows, the parts of its ``why``.
    outlier_keys : pandas.DataFrame
        The kept columns of those rows, as text.
    typical : pandas.DataFrame
        As the estimator's ``typical_rows`` gives them, for the 500 largest clusters.
    best : Members
        The ``labels``, ``values`` and ``keys`` (as text) of those rows. A missing code is NaN here.
    members : Members
        The same for a sample of each of those clusters.
    categories : dict
        For each of the model's categories, and each kept column with few values, a DataFrame that
        counts all the rows by label and value. A missing value is "". The label -2 stands for the
        clusters beyond the 500 largest or, for a kept column, the 30 largest.
    label_map : xarray.DataArray or None
        For a raster, the labels of evenly spaced pixels: at most 500 along each of its last two
        dimensions, at the first position along any others.
    has_new_rows : bool
        Whether the rows are known to be others than the model was fitted to.
    sparse_sample : LabelledRows or None
        If the rows stay sparse, the whole sample. The arrays above then hold only a part of it,
        as many rows as have 4 million cells, or 200.

    Examples
    --------
    >>> from daskclust import TrimmedKMeans
    >>> X = [[0], [1], [10], [11], [500]]
    >>> digest = TrimmedKMeans(2, alpha=0.2, random_state=0).fit(X).digest(X, n_outliers=1)
    >>> digest.n_trimmed, digest.outliers["row"].tolist()
    (1, [4])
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
    trimmed_values: Array
    n_unseen: dict[Any, int]
    labels: Array
    scores: Array
    factors: Array | None
    outliers: "pd.DataFrame"
    outlier_reasons: list[list[str]]
    outlier_keys: "pd.DataFrame"
    typical: "pd.DataFrame"
    best: Members
    members: Members
    categories: dict[Any, "pd.DataFrame"]
    label_map: "xr.DataArray | None"
    has_new_rows: bool = False
    sparse_sample: LabelledRows | None = None


def sample_size(model: Model) -> int:
    """The number of rows that the digest for a report should sample."""
    n_affordable = MOST_SAMPLE_VALUES // max(model.schema.n_features, 1)
    return int(np.clip(n_affordable, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))


def digest_of(
    model: Model,
    X: Any,
    n_sample: int = MOST_SAMPLE_ROWS,
    n_outliers: int = 20,
    keep: str | Iterable[str] = (),
    *,
    n_described: int = MOST_DESCRIBED,
) -> Digest:
    """A digest of `X`, from one pass. `Tallier` describes the settings."""
    check_parameters(n_sample=n_sample, n_outliers=n_outliers)
    tallied = _tallied(model, X, n_sample, n_outliers, keep, n_described)
    return digest_from(model, *tallied)


def outliers_of(model: Model, X: Any, n: int) -> "pd.DataFrame":
    """The `outliers` of a digest, without the work on its other parts."""
    source, _, tally = _tallied(model, X, n_sample=0, n_outliers=n, keep=(), n_described=0)
    row_numbers = tally.worst.row_numbers(source.numberings(tally.lengths))
    predictor = Predictor.of(model, source)
    return _outlier_table(explain_outliers(model, predictor, tally.worst, row_numbers))


def typical_rows_of(model: Model, X: Any, n: int, keep: str | Iterable[str]) -> "pd.DataFrame":
    """The `typical` rows of a digest, for every cluster, without the work on its other parts."""
    source, tallier, tally = _tallied(
        model, X, n_sample=0, n_outliers=0, keep=keep, n_described=model.n_clusters, n_typical=n
    )
    return _typical_rows(model.schema, tallier, tally.typical, source.numberings(tally.lengths))


def _tallied(
    model: Model,
    X: Any,
    n_sample: int,
    n_outliers: int,
    keep: str | Iterable[str],
    n_described: int,
    n_typical: int = TYPICAL_ROWS,
) -> tuple[Source, Tallier, Tally]:
    """Make the one pass over `X`."""
    kept = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    source = rows_for(model, X, kept)
    tallier = Tallier.of(
        model, source, n_sample, n_outliers, kept, n_described=n_described, n_typical=n_typical
    )
    if isinstance(source, InMemory) and source.n_blocks == 1:
        tally = tallier.tally(source.data, 0)
    else:
        tally = graph.run(Tallier.tally, tallier, *source.block_jobs())
    if sum(tally.lengths) == tally.label_counts[0]:
        raise ValueError("X has no usable rows.")
    return source, tallier, tally


def digest_from(model: Model, source: Source, tallier: Tallier, tally: Tally) -> Digest:
    """The digest from the sum of the tallies of all the source's blocks."""
    schema = model.schema
    predictor = Predictor.of(model, source)
    numberings = source.numberings(tally.lengths)
    n_skipped, n_trimmed = tally.label_counts[:2].tolist()
    # The sample is put in the order in which its rows were read.
    sample = tally.sample[np.argsort(tally.sample.row_ids[: tallier.n_dense])]
    sparse_sample = None
    if source.layout.stays_sparse:
        sparse_sample = LabelledRows(tally.sample.rows, tally.sample.labels)
    values = dense(sample.values)
    outliers = explain_outliers(model, predictor, tally.worst, tally.worst.row_numbers(numberings))
    return Digest(
        columns=schema.columns,
        n_rows=sum(tally.lengths) - n_skipped,
        cluster_sizes=tally.label_counts[2:],
        n_trimmed=n_trimmed,
        n_skipped=n_skipped,
        n_missing=tally.n_missing,
        values=values.astype(float),
        points=schema.points(values).astype(float),
        rows=dense(sample.rows),
        trimmed_values=dense(tally.trimmed.values).astype(float),
        n_unseen=_n_unseen(schema, tally),
        labels=sample.labels,
        scores=sample.scores,
        factors=_discriminant_factors(predictor, sample.rows),
        outliers=_outlier_table(outliers),
        outlier_reasons=[list(outlier.reasons.values()) for outlier in outliers],
        outlier_keys=_kept_texts(tally.worst, tallier.keep),
        typical=_typical_rows(schema, tallier, tally.typical, numberings),
        best=_members(schema, tally.typical, tallier.shown),
        members=_members(schema, tally.members, tallier.keep),
        categories=_category_tables(schema, tallier, tally),
        label_map=_label_map(source, tally),
        sparse_sample=sparse_sample,
    )


def _outlier_table(outliers: list[Outlier]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([outlier.as_record() for outlier in outliers])


def _discriminant_factors(predictor: Predictor, rows: Array) -> Array | None:
    if not predictor.family.scores_are_log_densities:
        return None
    return predictor.discriminant_factors(Chunk(rows, None, Numbering((0,))))


def _label_map(source: Source, tally: Tally) -> "xr.DataArray | None":
    if not tally.pixels:
        return None
    return label_map(cast("Raster", source).like, tally.pixels)


def _typical_rows(
    schema: Schema, tallier: Tallier, best: Picked, numberings: list[Numbering]
) -> "pd.DataFrame":
    """Each row's cluster, number and score, its shown columns, and then the other features."""
    import pandas as pd

    inputs = pd.DataFrame(best.kept_cells, columns=list(tallier.shown)).infer_objects()
    if shows_features(schema, tallier.layout):
        features = pd.DataFrame(best.values, columns=schema.columns)
        inputs = inputs.join(features.drop(columns=list(tallier.keep), errors="ignore"))
    return table_of_rows(best.labels, best.row_numbers(numberings), best.scores, inputs)


def _members(schema: Schema, picked: Picked, kept: Sequence[str]) -> Members:
    values = without_codes(dense(picked.values), dict(schema.missing_codes))
    return Members(picked.labels, values, _kept_texts(picked, kept))


def _kept_texts(picked: Picked, kept: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    texts = {name: as_texts(pd.Series(picked.kept_cells[:, i])) for i, name in enumerate(kept)}
    return pd.DataFrame(texts, index=range(len(picked.kept_cells)))


def _category_tables(schema: Schema, tallier: Tallier, tally: Tally) -> dict[Any, "pd.DataFrame"]:
    import pandas as pd

    tables = {}
    for name, counts in tally.kept_counts.items():
        if counts:
            tables[name] = pd.Series(counts).unstack(fill_value=0)
    for category, table in zip(schema.categories, tally.level_counts, strict=True):
        tables[category.name] = level_frame(table, category, tallier.described)
    return tables


def _n_unseen(schema: Schema, tally: Tally) -> dict[Any, int]:
    n_unseen = {}
    for category, table in zip(schema.categories, tally.level_counts, strict=True):
        if table[:, UNSEEN_COLUMN].any():
            n_unseen[category.name] = int(table[:, UNSEEN_COLUMN].sum())
    return n_unseen
