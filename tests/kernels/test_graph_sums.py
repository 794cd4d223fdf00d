"""The edges between groups, against a product of dense matrices."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from daskclust.methods.graph.communities import between


@pytest.mark.parametrize(("n_nodes", "n_groups"), [(1, 1), (40, 1), (40, 7), (40, 60)])
@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_edges_are_summed_by_the_groups_of_their_ends(n_nodes, n_groups, density):
    rng = np.random.default_rng(0)
    # Whole weights of both signs add up exactly, and some sums are 0.
    weights = rng.choice([-1.0, 1.0, 2.0], (n_nodes, n_nodes))
    weights *= rng.random(weights.shape) < density
    groups = rng.integers(n_groups, size=n_nodes)
    members = np.eye(n_groups)[groups]
    expected = members.T @ weights @ members

    links = between(csr_array(weights), groups, n_groups)
    np.testing.assert_array_equal(links.toarray(), expected)
    assert links.nnz == np.count_nonzero(expected)
    assert links.has_canonical_format
