"""The clusters' sizes and shares, as every table shows them."""

from typing import NamedTuple, Self

from daskclust.explain.digest import Digest
from daskclust.maths.records import Array
from daskclust.model.model import Model


class Sizes(NamedTuple):
    """Some rows, by their labels.

    A share is of all the rows that were not skipped, so the clusters' shares and the trimmed share
    add up to 1. Otherwise a cluster would seem to grow when more of the other rows are trimmed.
    """

    of_clusters: Array
    n_trimmed: int
    n_skipped: int
    # The rows that are trimmed or in a cluster.
    n_rows: int
    # If true, `of_clusters` holds weights. The weight of the trimmed rows is then not known, and
    # the clusters' shares are of their own total.
    are_weights: bool = False

    @classmethod
    def of(cls, model: Model, digest: Digest | None = None) -> Self:
        """Those of the digest's rows, or else of the fitted ones."""
        counts = model.counts
        are_weights = counts.weighted
        # A digest counts rows alone, so the fitted rows keep the weights that the model has.
        if digest is None or (are_weights and _has_fitted_rows(digest, model)):
            n_trimmed = model.cut.n_trimmed
            return cls(
                model.cluster_sizes, n_trimmed, counts.n_skipped, counts.n_fitted, are_weights
            )
        return cls(digest.cluster_sizes, digest.n_trimmed, digest.n_skipped, digest.n_rows)

    @property
    def shares(self) -> Array:
        """Each cluster's share."""
        total = self.of_clusters.sum() if self.are_weights else max(self.n_rows, 1)
        return self.of_clusters / total

    @property
    def trimmed_share(self) -> float:
        """The share of the rows that are trimmed."""
        return self.n_trimmed / max(self.n_rows, 1)

    @property
    def unit(self) -> str:
        """The heading of a column of these sizes."""
        return "weight" if self.are_weights else "rows"


def _has_fitted_rows(digest: Digest, model: Model) -> bool:
    return not digest.has_new_rows and digest.n_rows == model.counts.n_fitted
