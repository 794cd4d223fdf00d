"""Kernels do not check their indices, so no scorer may let a bad label reach one that sums rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskclust.kernels.categories import MixedScorer
from daskclust.kernels.factors import FactorScorer
from daskclust.kernels.layout import pack_centers, pack_gaussians
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.missing_cells import CellDistances, PartialScorer
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.tied import TiedScorer
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import SKIPPED, TRIMMED

N = 12
K = 3
P = 2
CENTERS = np.arange(float(K * P)).reshape(1, K, P)
SCALE = np.ones(P)
COVARIANCES = np.tile(np.eye(P), (1, K, 1, 1))
PEAKS = np.zeros((1, K))
NO_FACTORS = np.empty((1, K, 0, P))


def kmeans():
    return TileScorer(pack_centers(CENTERS, SCALE, np.float64))


def full(soft):
    return TileScorer(pack_gaussians(np.full((1, K), 1 / K), CENTERS, COVARIANCES, SCALE, soft))


def diagonal():
    return FactorScorer.of(False, PEAKS, CENTERS, np.ones((1, K, P)), NO_FACTORS, NO_FACTORS)


def cell_distances():
    return CellDistances.of(CENTERS, SCALE, np.zeros(1))


def mixed():
    table = np.zeros((1, K, 3))
    return MixedScorer(False, -PEAKS, table, P, diagonal(), 1.0)


SCORERS = {
    "kmeans": kmeans,
    "hard": lambda: full(soft=False),
    "soft": lambda: full(soft=True),
    "tied": lambda: TiedScorer.of(False, PEAKS, CENTERS, COVARIANCES[:, 0], SCALE),
    "diagonal": diagonal,
    "cells": cell_distances,
    "partial": lambda: PartialScorer(kmeans(), cell_distances()),
    "marginals": lambda: Marginals.of_matrices(False, PEAKS, CENTERS, COVARIANCES),
    "mixed": mixed,
}
each_scorer = pytest.mark.parametrize("name", SCORERS)


def sum_with_first_row(name, label, weight):
    """The moments of rows that are dealt to the clusters in turn, but for the first of them."""
    # The rows of the mixed scorer end with the code 0.
    X = np.zeros((N, P + 1 if name == "mixed" else P))
    labels = np.arange(N, dtype=np.int32)[None] % K
    shares = np.eye(K)[labels] if name == "soft" else np.empty((1, N, 0))
    kept = np.ones((1, N))
    labels[0, 0] = label
    kept[0, 0] = weight
    assignment = Assignment(labels, np.zeros((1, N)), shares, np.empty((1, 0)), np.zeros(1, int))
    return SCORERS[name]().accumulate(X, np.arange(N), assignment, kept, np.zeros(1, int))


@each_scorer
@pytest.mark.parametrize("label", [SKIPPED, TRIMMED])
def test_a_row_with_weight_must_have_a_cluster(name, label):
    with pytest.raises(ValueError, match="belongs to no cluster"):
        sum_with_first_row(name, label, weight=1.0)


@each_scorer
@pytest.mark.parametrize("label", [K, 2**31 - 1])
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_no_label_may_lie_past_the_last_cluster(name, label, weight):
    with pytest.raises(ValueError, match=f"label {label} into {K} clusters"):
        sum_with_first_row(name, label, weight)


@each_scorer
def test_a_row_with_no_weight_needs_no_cluster(name):
    moments = sum_with_first_row(name, SKIPPED, weight=0.0)
    assert_array_equal(moments.sizes, [[3, 4, 4]])
