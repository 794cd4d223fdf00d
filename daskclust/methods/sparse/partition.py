"""Sparse rows in k clusters, which Hartigan's sweeps improve."""

import numpy as np

from daskclust.kernels.cut import trim
from daskclust.kernels.hartigan import Clusters, Members, place_rows, sweep
from daskclust.kernels.jit import frozen, scratch, zeros
from daskclust.kernels.sparse import Compressed, SparseScorer, add_rows, padded
from daskclust.maths.records import HUGE, Array
from daskclust.maths.sparse_rows import SparseRows, dense


class SparsePartition:
    """Rows in scaled units, each of which is in a cluster or is trimmed.

    Sweeps take them in their order, which should be random. A partition starts with one of the
    `begin` methods.

    Attributes
    ----------
    trimmed_weight : float
        The weight of the rows with the highest costs, which each sweep leaves out.
    loss : float
        The objective after the last sweep.
    """

    clusters: Clusters

    def __init__(self, rows: SparseRows, weights: Array, k: int, trimmed_weight: float) -> None:
        self.rows = rows
        self.k = k
        self.trimmed_weight = trimmed_weight
        self.loss = np.inf
        self.members = Members(
            squares=rows.squares(),
            weights=weights,
            labels=np.zeros(len(rows), np.int64),
            counted=np.zeros(len(rows)),
            costs=np.zeros(len(rows)),
        )

    def begin_at_seeds(self, seeds: Array) -> None:
        """Each cluster gets the row at one of these positions. The others join in a sweep."""
        if self.trimmed_weight:
            self._assign(dense(self.rows.take(seeds)))
        self.members.labels[seeds] = np.arange(self.k)
        kept = np.zeros(len(self.rows))
        kept[seeds] = self.members.weights[seeds]
        self._place(kept)

    def begin_at_centers(self, centers: Array) -> None:
        """Each kept row joins its nearest centre."""
        self._assign(centers)
        self._place(self._kept())

    def begin_at_labels(self, labels: Array) -> None:
        """The rows that are kept now go to these clusters."""
        self.members.labels[:] = labels
        self._place(self.members.counted.copy())

    def converge(self, tol: float, most_sweeps: int) -> None:
        """Sweep until that lowers the objective by no more than the share `tol`."""
        rows = Compressed.of(self.rows)
        are_directions = self.rows.are_directions
        products = scratch((padded(self.k),))
        costs = scratch((self.k,))
        self.loss = np.inf
        for _ in range(most_sweeps):
            kept = frozen(self._kept())
            sweep(rows, self.members, kept, self.clusters, are_directions, products, costs)
            last_loss = self.loss
            self.loss = self._loss()
            # A loss that has overflowed fails this comparison too.
            if not last_loss - self.loss > tol * abs(self.loss):
                break

    def free_sums(self) -> None:
        """Give back the memory of k centres. Only `centers` and `loss` are of use after this."""
        del self.clusters

    @np.errstate(over="ignore", invalid="ignore")
    def centers(self) -> Array:
        """The centres, the largest cluster first.

        They are summed anew, since the sums of the sweeps hold the rounding of every move.
        """
        members = self.members
        masses = np.bincount(members.labels, members.counted, self.k)
        shares = members.counted / np.where(masses > 0, masses, 1)[members.labels]
        numbers = np.argsort(-masses, kind="stable").argsort().astype(np.int32)
        centers = np.zeros((self.k, self.rows.n_columns))
        add_rows(Compressed.of(self.rows), frozen(numbers[members.labels]), frozen(shares), centers)
        if self.rows.are_directions:
            lengths = np.sqrt(np.vecdot(centers, centers))
            centers /= np.where(lengths > 0, lengths, 1)[:, None]
        return centers

    def _assign(self, centers: Array) -> None:
        scorer = SparseScorer.of(centers[None], np.ones(self.rows.n_columns))
        assignment = scorer.assign(self.rows)
        self.members.labels[:] = assignment.labels[0]
        self.members.costs[:] = -assignment.scores[0]

    def _place(self, kept: Array) -> None:
        self.clusters = Clusters(
            lines=zeros((self.rows.n_columns, padded(self.k))),
            squares=np.zeros(self.k),
            masses=np.zeros(self.k),
            counts=np.zeros(self.k, np.int64),
            references=np.zeros(self.k),
        )
        rows = Compressed.of(self.rows)
        place_rows(rows, self.members, frozen(kept), self.clusters, self.rows.are_directions)

    def _kept(self) -> Array:
        """The weight that each row keeps, if those with the highest costs are trimmed."""
        if not self.trimmed_weight:
            return self.members.weights
        scores = -np.fmin(self.members.costs, HUGE)
        (kept,), _, _ = trim(scores[None], self.members.weights, np.array([self.trimmed_weight]))
        return kept

    @np.errstate(over="ignore", invalid="ignore")
    def _loss(self) -> float:
        of_rows = self.members.counted @ np.fmin(self.members.squares, HUGE)
        return float(of_rows - self.clusters.references.sum())
