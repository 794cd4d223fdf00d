"""Whether new rows differ from those that a model was fitted to."""

from dataclasses import dataclass, field

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.estimators.advice import Doubt, quoted_columns, warn
from daskclust.estimators.columns import distance_terms, names_or_positions
from daskclust.estimators.predictor import Predictor
from daskclust.execution.chunks import Chunk
from daskclust.maths.records import SKIPPED, TRIMMED, Array

ORDINARY_RISE = 0.05  # new rows may have this share more trimmed, or twice the fit's, with no comment
FEWEST_COMPARED = 30  # fewer new rows are more likely picked by hand than a sample of anything
EXPLAINED_ROWS = 64  # of the trimmed ones, from which the columns that moved are found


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
        return f"They lie furthest from the clusters in {quoted_columns(names, moved)}. "
