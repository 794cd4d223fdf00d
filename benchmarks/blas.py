"""The steps as one would write them on plain BLAS."""

import math
import time
from pathlib import Path

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.sparse import csr_array

from benchmarks.objectives import Fit

# A tile has enough rows for BLAS to reach its rate, and few enough to stay in cache.
TILE = 1024


def kmeans(path: Path, k: int, start: Fit, steps: int) -> Fit:
    X = np.load(path)
    centers = start.centers.astype(X.dtype)
    began = time.perf_counter()
    for _ in range(steps):
        halves = (centers**2).sum(axis=1) / 2
        tiles = (X[i : i + TILE] for i in range(0, len(X), TILE))
        labels = np.concatenate([(tile @ centers.T - halves).argmax(axis=1) for tile in tiles])
        ones = np.ones(len(X), X.dtype)
        members = csr_array((ones, labels, np.arange(len(X) + 1)), (len(X), k)).T
        sizes = np.bincount(labels, minlength=k).astype(X.dtype)[:, None]
        centers = np.where(sizes > 0, members @ X / np.maximum(sizes, 1), centers)
    return Fit(centers, seconds=time.perf_counter() - began, steps=steps)


def tclust(path: Path, k: int, start: Fit, steps: int) -> Fit:
    """With alpha=0.05 and no constraint, which spares it the eigenvalues."""
    X = np.load(path)
    weights = start.weights.copy()
    centers = start.centers.copy()
    covariances = start.covariances.copy()
    scores = np.empty((k, len(X)))
    n_trimmed = math.ceil(len(X) / 20)
    began = time.perf_counter()
    for _ in range(steps):
        inverse_factors = np.linalg.inv(np.linalg.cholesky(covariances))
        whiteners = [np.asfortranarray(matrix) for matrix in inverse_factors]
        constants = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2
        for i in range(0, len(X), TILE):
            for j in range(k):
                white = dtrmm(
                    1.0, whiteners[j], (X[i : i + TILE] - centers[j]).T, lower=1, overwrite_b=1
                )
                scores[j, i : i + TILE] = constants[j] - np.einsum("ij,ij->j", white, white) / 2
        labels = scores.argmax(axis=0)
        labels[np.argpartition(scores.max(axis=0), n_trimmed)[:n_trimmed]] = -1
        for j in range(k):
            rows = X[labels == j]
            weights[j] = len(rows) / (len(X) - n_trimmed)
            centers[j] = rows.mean(axis=0)
            rows -= centers[j]
            covariances[j] = rows.T @ rows / len(rows)
    return Fit(centers, weights, covariances, time.perf_counter() - began, steps)
