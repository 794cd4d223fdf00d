"""Name the clusters of a table's vectors by the text that stands beside those.

One pass labels the rows and draws some texts from each cluster. The model keeps only their terms.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from daskclust.execution import graph
from daskclust.execution.chunks import is_table
from daskclust.execution.sources import DaskFrame, InMemory, Output, Source
from daskclust.explain.influence import largest_clusters
from daskclust.explain.names import cluster_names
from daskclust.explain.phrases import numbered
from daskclust.explain.user_names import user_names
from daskclust.explain.words import distinctive_terms, name_from
from daskclust.inputs.predicting import labelling, rows_for
from daskclust.io.readers.judging.prose import LONGEST_TEXT, prose_column
from daskclust.io.readers.opened import Texts, texts_read_with
from daskclust.maths.records import Array
from daskclust.model.model import Model, ModelKind

if TYPE_CHECKING:
    import pandas as pd

# This many of the largest clusters are named by their texts.
MOST_TOPICS = 10_000
# About this many texts are drawn from all of them together.
DRAWN_TEXTS = 50_000
# Each gives at least this many, if it has them.
FEWEST_DRAWN = 20


def texts_of(model: Model, source: Source) -> Texts | None:
    """The prose that stands beside the model's vector in the table of `source`, if there is any."""
    if not model.schema.vectors or model.schema.names is None:
        return None
    if isinstance(source, DaskFrame):
        return texts_read_with(source.frame) or _texts_in_frame(model, source.frame)
    if isinstance(source, InMemory) and is_table(source.data):
        return _texts_in_frame(model, source.data)
    return None


def awaits_topics(model: Model) -> bool:
    """Whether a text named the clusters, and a cut or an edit has since left some with no name."""
    if model.text_column is None:
        return False
    return len({*model.terms, *user_names(model)}) < model.n_clusters


def with_topics(model: ModelKind, texts: Texts | None) -> ModelKind:
    """`model`, with terms and a name for each cluster that has no terms yet.

    The user's names stay, and so does that of a cluster which no term sets apart.
    """
    unnamed = [j for j in range(model.n_clusters) if j not in model.terms]
    if texts is None or not model.schema.vectors or not unnamed:
        return model
    drawn = _drawn_texts(model, texts)
    terms_of_cluster = distinctive_terms(drawn["label"].tolist(), drawn["text"].tolist())
    new_terms = {j: tuple(terms_of_cluster.get(j, ())) for j in unnamed}

    names = cluster_names(model)
    names_of_user = user_names(model)
    taken = set(names)
    for j, terms in new_terms.items():
        if terms and j not in names_of_user:
            name = name_from(terms)
            names[j] = numbered(name, j) if name in taken else name
            taken.add(name)
    return replace(
        model,
        names=tuple(names),
        named_by_user=frozenset(names_of_user),
        text_column=texts.column,
        terms={**model.terms, **new_terms},
    )


def fitted_with_topics(model: ModelKind, texts: Texts | None) -> ModelKind:
    """`with_topics` at the end of a fit, among whose passes it counts."""
    named = with_topics(model, texts)
    if named is model:
        return model
    return replace(named, counts=model.counts._replace(n_passes=model.counts.n_passes + 1))


def _texts_in_frame(model: Model, frame: Any) -> Texts | None:
    # This needs pyarrow, which is slow to import.
    from daskclust.io.readers.judging.frame_text import spaced_rows

    if model.text_column in frame.columns:
        return Texts(frame, str(model.text_column))
    features = {*model.schema.vectors, *model.schema.named_columns}
    dtypes = frame.dtypes.items()
    candidates = [name for name, dtype in dtypes if dtype.kind in "OU" and name not in features]
    if not candidates:
        return None
    rows = spaced_rows(frame[candidates])
    column = prose_column({name: rows[name] for name in candidates})
    return None if column is None else Texts(frame, column)


@dataclass(frozen=True)
class _Sample:
    """Up to `most` distinct texts of each cluster, in a table with `label`, `hash` and `text`.

    Those with the lowest hashes are taken, so neither the blocks nor the order of the rows matter,
    and a text that is repeated many times counts once.
    """

    table: "pd.DataFrame"
    most: int

    @classmethod
    def of(cls, table: "pd.DataFrame", most: int) -> Self:
        distinct = table.drop_duplicates(["label", "hash"])
        return cls(distinct.sort_values(["label", "hash"]).groupby("label").head(most), most)

    def __add__(self, other: Self) -> Self:
        import pandas as pd

        return self.of(pd.concat([self.table, other.table], ignore_index=True), self.most)


@dataclass(frozen=True)
class _Sampler:
    """Labels a block, and draws texts from some `clusters`. It runs on the workers."""

    labelling: Output
    column: str
    clusters: Array
    most: int

    def sample(self, block: "pd.DataFrame", number: int) -> _Sample:
        import pandas as pd

        labels = self.labelling.compute(block, number)
        cells = block[self.column].to_numpy(object)
        has_text = np.array([isinstance(cell, str) and bool(cell) for cell in cells], bool)
        is_eligible = has_text & np.isin(labels, self.clusters)
        texts = pd.Series([_shortened(cell) for cell in cells[is_eligible]], dtype=object)
        hashes = pd.util.hash_array(texts.to_numpy(), categorize=False)
        table = pd.DataFrame({"label": labels[is_eligible], "hash": hashes, "text": texts})
        return _Sample.of(table, self.most)


def _shortened(text: str) -> str:
    """The start of a text, without any lone surrogate, which could not be hashed."""
    return text[:LONGEST_TEXT].encode(errors="replace").decode()


def _drawn_texts(model: Model, texts: Texts) -> "pd.DataFrame":
    source = rows_for(model, texts.frame, [texts.column])
    clusters = largest_clusters(model, MOST_TOPICS)
    most = max(DRAWN_TEXTS // len(clusters), FEWEST_DRAWN)
    sampler = _Sampler(labelling(model, source), texts.column, clusters, most)
    return graph.run(_Sampler.sample, sampler, *source.block_jobs()).table
