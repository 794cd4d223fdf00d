"""EM's expected sums of rows with missing cells.

A row's missing residuals are replaced by their mean, and the completed residual y is summed like
any other. The scatter also gains the covariance C of the missing residuals:

    E[y yᵀ] = E[y] E[y]ᵀ + C.

`marginals` gives both. C depends only on the pattern, so it is added once for each run of rows,
times the run's mass. As in `marginal_system`, a vector has a lane for each cluster of an octet.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import inlined, inner, kernel
from daskclust.kernels.marginal_system import (
    Octets,
    Patterns,
    Workspace,
    dot_over,
    factorise,
    measure,
    substitute_backward,
    substitute_forward,
    system_size,
)
from daskclust.kernels.simd import (
    SHORT,
    Vector,
    add_product_to,
    add_to,
    fma,
    if_less,
    load_row,
    load_short,
    store,
    total,
    zero_short,
)
from daskclust.maths.records import Array

# Each row of this is the shares of a row that belongs wholly to the cluster in one lane.
ONE_LANE = np.eye(SHORT)


class ExpectedSums(NamedTuple):
    """One model's sums, in the units of its `Octets`.

    Attributes
    ----------
    sums : ndarray of shape (octets, p, 8)
    scatter : ndarray of shape (octets, p, p or 1 + r, 8)
        Given precisions, the lower triangle of each scatter matrix. Given factors, its diagonal and
        then its product with each probe.
    log_likelihoods : ndarray of shape (n,)
        That of each kept row.
    """

    sums: Array
    scatter: Array
    log_likelihoods: Array


@kernel
def sum_expected_rows(
    X: Array,
    patterns: Patterns,
    octets: Octets,
    workspace: Workspace,
    labels: Array,
    shares: Array,
    kept: Array,
    result: ExpectedSums,
    row_residuals: Array,
) -> None:
    """Add the rows, with the weights `kept`, to `result`.

    Unless `row_residuals` is empty, it receives each row's completed residual from its own centre.
    """
    rows, edges = patterns
    soft = shares.shape[1] > 0
    for octet in range(len(octets.bases)):
        for run in range(len(edges) - 1):
            # A pattern is only factorised if one of its rows has weight in this octet.
            is_factorised = False
            n_present = 0
            mass = zero_short()
            for i in rows[edges[run] : edges[run + 1]]:
                weights = _weights_in_octet(i, octet, labels, shares, kept)
                if not total(weights) > 0:
                    continue
                if not is_factorised:
                    n_present = factorise(X[i], octets, octet, workspace)
                    is_factorised = True
                mass = mass + weights
                squares = measure(X[i], octets, octet, n_present, workspace)
                _expect_missing(octets, octet, n_present, workspace)
                _add_row(weights, octets, octet, workspace, result)

                lane = labels[i] - octet * SHORT
                if 0 <= lane < SHORT:
                    store(workspace.spare, (0,), squares)
                    from_other_clusters = -np.log(shares[i, labels[i]]) if soft else 0.0
                    at_center = from_other_clusters - workspace.base[lane]
                    result.log_likelihoods[i] = at_center - workspace.spare[lane] / 2
                    for d in range(row_residuals.shape[1]):
                        multiplier = octets.multipliers[octet, d, lane]
                        row_residuals[i, d] = workspace.residuals[d, lane] / multiplier
            if is_factorised:
                _add_covariance(mass, octets, octet, n_present, workspace, result.scatter[octet])


@inlined
def _weights_in_octet(i: int, octet: int, labels: Array, shares: Array, kept: Array) -> Vector:
    """The weight of row i in each cluster of an octet."""
    first_cluster = octet * SHORT
    if not kept[i] > 0:
        return zero_short()
    soft = shares.shape[1] > 0
    if soft:
        return load_row(shares, (i, first_cluster), shares.shape[1] - first_cluster) * kept[i]
    lane = labels[i] - first_cluster
    if 0 <= lane < SHORT:
        return load_short(ONE_LANE, (lane, 0)) * kept[i]
    return zero_short()


@inlined
def _expect_missing(octets: Octets, octet: int, n_present: int, workspace: Workspace) -> None:
    """After `measure`, fill in the mean residuals of the row's missing cells."""
    missing = workspace.order[n_present:]
    solution = workspace.column
    size = system_size(octets, len(missing))
    substitute_backward(workspace.system, solution, 0, size)
    for place in range(len(missing)):
        d = missing[place]
        if octets.dense:
            mean = load_short(solution, (place, 0)) * -1.0
        else:
            mean = zero_short()
            for t in range(size):
                factor = load_short(octets.matrices, (octet, d, t, 0))
                mean = fma(factor, load_short(solution, (t, 0)), mean)
        store(workspace.residuals, (d, 0), mean)


@inlined
def _add_row(
    weights: Vector, octets: Octets, octet: int, workspace: Workspace, result: ExpectedSums
) -> None:
    """Add a row's completed residuals to the sums, and their outer product to the scatter."""
    residuals = workspace.residuals
    for d in range(len(residuals)):
        # A residual may have overflowed in a cluster in which the row has no share.
        residual = if_less(zero_short(), weights, load_short(residuals, (d, 0)), 0.0)
        store(residuals, (d, 0), residual)
        add_product_to(result.sums, (octet, d, 0), residual, weights)
    if octets.dense:
        _add_outer_product(weights, residuals, result.scatter[octet])
    else:
        _add_probed_product(weights, octets.probes[octet], workspace, result.scatter[octet])


@inlined
def _add_outer_product(weights: Vector, residuals: Array, scatter: Array) -> None:
    """Add the outer product of the residuals to the lower triangle."""
    for a in range(len(residuals)):
        weighted = load_short(residuals, (a, 0)) * weights
        for b in range(a + 1):
            add_product_to(scatter, (a, b, 0), weighted, load_short(residuals, (b, 0)))


@inlined
def _add_probed_product(
    weights: Vector, probes: Array, workspace: Workspace, scatter: Array
) -> None:
    """Add the diagonal of the residuals' outer product, and that product times the probes."""
    residuals = workspace.residuals
    along_probes = workspace.column
    for a in range(probes.shape[1]):
        store(along_probes, (a, 0), dot_over(probes[:, a], residuals, workspace.order) * weights)
    for d in range(len(residuals)):
        residual = load_short(residuals, (d, 0))
        add_product_to(scatter, (d, 0, 0), residual * weights, residual)
        for a in range(probes.shape[1]):
            add_product_to(scatter, (d, 1 + a, 0), residual, load_short(along_probes, (a, 0)))


@inlined
def _add_covariance(
    mass: Vector, octets: Octets, octet: int, n_present: int, workspace: Workspace, scatter: Array
) -> None:
    """Add `mass` times C, the covariance of the pattern's missing residuals."""
    missing = workspace.order[n_present:]
    if octets.dense:
        _add_inverse(mass, missing, workspace.system, workspace.column, scatter)
    else:
        factors = octets.matrices[octet]
        _add_probed_covariance(mass, missing, factors, octets.probes[octet], workspace, scatter)


@inner
def _add_inverse(
    mass: Vector, missing: Array, system: Array, column: Array, scatter: Array
) -> None:
    """Add C = A⁻¹, one column at a time. `missing` descends, so this fills the lower triangle."""
    size = len(missing)
    for a in range(size):
        store(column, (a, 0), mass)
        for b in range(a + 1, size):
            store(column, (b, 0), zero_short())
        substitute_forward(system, column, a, size)
        substitute_backward(system, column, a, size)
        for b in range(a, size):
            add_to(scatter, (missing[a], missing[b], 0), load_short(column, (b, 0)))


@inner
def _add_probed_covariance(
    mass: Vector,
    missing: Array,
    factors: Array,
    probes: Array,
    workspace: Workspace,
    scatter: Array,
) -> None:
    """Add the diagonal of C = I + V[M]ᵀ A⁻¹ V[M], and C times the probes."""
    crossed = workspace.crossed
    solution = workspace.column
    r = factors.shape[1]
    for a in range(r):
        for t in range(r):
            store(crossed, (a, t, 0), dot_over(probes[:, a], factors[:, t], missing))

    for d in missing:
        # The solution is the mass, times A⁻¹, times column d of V.
        for t in range(r):
            store(solution, (t, 0), load_short(factors, (d, t, 0)) * mass)
        substitute_forward(workspace.system, solution, 0, r)
        substitute_backward(workspace.system, solution, 0, r)

        add_to(scatter, (d, 0, 0), mass)
        for t in range(r):
            factor = load_short(factors, (d, t, 0))
            add_product_to(scatter, (d, 0, 0), load_short(solution, (t, 0)), factor)
        for a in range(r):
            entry = load_short(probes, (d, a, 0)) * mass
            for t in range(r):
                entry = fma(load_short(solution, (t, 0)), load_short(crossed, (a, t, 0)), entry)
            add_to(scatter, (d, 1 + a, 0), entry)
