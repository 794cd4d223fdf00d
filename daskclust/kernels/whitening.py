"""The triangular matrices that turn a cluster's residuals into independent, standard ones."""

import numpy as np

from daskclust.common.parallel import each_matrix
from daskclust.kernels.jit import floats, inner, kernel
from daskclust.maths.records import Array


def whiteners(covariances: Array) -> Array:
    """The inverses W of the Cholesky factors of matrices (..., p, p). Wᵀ W is their inverse."""
    return each_matrix(_whiteners, covariances)


def _whiteners(covariances: Array) -> Array:
    p = covariances.shape[-1]
    result = np.empty(covariances.shape)
    if not _fill_whiteners(floats(covariances).reshape(-1, p, p), result.reshape(-1, p, p)):
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return result


@kernel
def _fill_whiteners(covariances: Array, results: Array) -> bool:
    """Eliminate row by row. Returns whether all the matrices are positive definite.

    The steps that turn a covariance into the transposed Cholesky factor turn the identity into W.
    One matrix holds both meanwhile: W up to the diagonal, and the factor above it.
    """
    count, p, _ = covariances.shape
    for matrix in range(count):
        both = results[matrix]
        for i in range(p):
            row = both[i]
            for d in range(p):
                row[d] = covariances[matrix, d, i] if d >= i else 0.0
            for earlier in range(i):
                _subtract(row, both[earlier, i], both[earlier], np.int64(0), earlier + 1)
                _subtract(row, both[earlier, i], both[earlier], i, p)
            if row[i] <= 0:
                return False
            inverse_root = 1 / np.sqrt(row[i])
            for d in range(p):
                row[d] *= inverse_root
            row[i] = inverse_root
        for i in range(p):
            for d in range(i + 1, p):
                both[i, d] = 0.0
    return True


@inner
def _subtract(row: Array, factor: float, other: Array, start: int, stop: int) -> None:
    for d in range(start, stop):
        row[np.uint64(d)] -= factor * other[np.uint64(d)]
