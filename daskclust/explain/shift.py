"""Whether new rows differ from those that a model was fitted to."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import Chunk
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import InMemory
from daskclust.explain.advice import SAMPLE_ROWS, Doubt, quoted_columns, warn
from daskclust.explain.digest import Digest, digest_of
from daskclust.explain.influence import distance_terms
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model
from daskclust.model.predictor import Predictor

ORDINARY_RISE = 0.05  # new rows may have this share more trimmed, or twice the fit's, with no comment
FEWEST_COMPARED = 30  # fewer new rows are more likely picked by hand than a sample of anything
EXPLAINED_ROWS = 64  # of the trimmed ones, from which the columns that moved are found


@dataclass(frozen=True)
class ShiftCheck:
    """Compares the share of new rows that a model trims with the share that its fit trimmed."""

    model: Model
    predictor: Predictor
    said: list[Message] = field(default_factory=list)
    said_unseen: list[Message] = field(default_factory=list)

    @property
    def fitted_share(self) -> float:
        return self.model.cut.n_trimmed / (self.model.counts.n_rows - self.model.counts.n_skipped)

    def _is_fitted(self, chunk: Chunk) -> bool:
        prints = (each[:2] for place in self.model.cut.places or [] for each in place.fingerprints or [])
        return chunk.fingerprint[:2] in prints

    def is_high(self, n_trimmed: int, n_rows: int) -> bool:
        limit = self.fitted_share + max(self.fitted_share, ORDINARY_RISE)
        limit = min(limit, (1 + self.fitted_share) / 2)
        chance = 3 * np.sqrt(limit * (1 - limit) * n_rows)  # three standard errors
        return n_rows >= FEWEST_COMPARED and bool(n_trimmed > limit * n_rows + chance)

    def notes(
        self, n_trimmed: int, n_rows: int, trimmed: Array, rows: Array, where: str = ""
    ) -> list[Message]:
        """A doubt if the share is high. `trimmed` are some trimmed values, with their `rows`."""
        if not self.is_high(n_trimmed, n_rows):
            return []
        return [
            Doubt(
                f"{n_trimmed:,} of {n_rows:,} rows{where} were trimmed ({n_trimmed / n_rows:.1%}), against "
                f"{self.fitted_share:.1%} in the fit. {self._moved(trimmed, rows)}If this is the same kind of data, "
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
        if high and not self._is_fitted(chunk):  # the fit's outliers may lie together
            self.said.extend(
                found := self.notes(
                    trimmed.sum(), n_rows, chunk.raw[trimmed], chunk.values[trimmed], " in one chunk"
                )
            )
            warn(found)
        schema = self.model.schema
        if (
            schema.categories
            and not self.said_unseen
            and (counts := schema.unseen(chunk.values).sum(axis=0)).any()
        ):
            unseen = {each.name: int(n) for each, n in zip(schema.categories, counts, strict=True) if n}
            self.said_unseen.append(_unseen_note(unseen, " in one chunk"))
            warn(self.said_unseen)
        return labels

    def marked_labels(self, chunk: Chunk) -> Array:
        """Twice the labels, plus 1 for a row with a value that the fit never saw."""
        return 2 * self.predictor.labels(chunk) + self.model.schema.unseen(chunk.values).any(axis=1).astype(
            np.int32
        )

    def _moved(self, trimmed: Array, rows: Array) -> str:
        if not trimmed.size or not len(self.model.schema.varying):
            return ""
        schema = self.model.schema
        points = schema.points(trimmed[:: -(-len(trimmed) // EXPLAINED_ROWS)])
        nearest = self.predictor.assign(
            np.ascontiguousarray(rows[:: -(-len(rows) // EXPLAINED_ROWS)])
        ).labels[0]
        terms = [distance_terms(point, j, self.model)[1] for point, j in zip(points, nearest, strict=True)]
        shares = np.nan_to_num(terms).mean(axis=0)
        moved = np.argsort(-shares, kind="stable")[: (shares >= shares.max() / 3).sum()]
        return f"They lie furthest from the clusters in {quoted_columns(schema.columns, moved)}. "


def watched_labels(model: Model, X: Any, trim: bool) -> Any:
    """The labels of `X`, with a warning if its rows have moved."""
    source = model.source(X)
    check = ShiftCheck(model, model.predictor(source, trim=trim))
    if source.lazy:
        return source.apply(row_output(source, check.labels, "label", np.int32))
    marked = source.apply(row_output(source, check.marked_labels, "label", np.int32))
    labels = marked >> 1
    if (marked & 1).any() or check.is_high(int((labels == TRIMMED).sum()), int((labels != SKIPPED).sum())):
        warn(shift_notes(model, digest_of(model, X, SAMPLE_ROWS, 1, n_described=0)), stacklevel=3)
    return labels


def shift_notes(model: Model, digest: Digest) -> list[Message]:
    """What to say of new rows, if far more of them are trimmed than in the fit."""
    unseen = [_unseen_note(digest.n_unseen)] if digest.n_unseen else []
    if not digest.n_trimmed:
        return unseen
    trimmed = digest.labels == TRIMMED
    check = ShiftCheck(model, model.predictor(InMemory(digest.rows)))
    return unseen + check.notes(digest.n_trimmed, digest.n_rows, digest.values[trimmed], digest.rows[trimmed])


def _unseen_note(counts: dict[Any, int], where: str = "") -> Message:
    listed = ", ".join(f"{count:,} row{'s' * (count > 1)} in {name!r}" for name, count in counts.items())
    return Doubt(f"Values that the fit never saw were taken as missing{where}: {listed}.")
