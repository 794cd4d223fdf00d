"""The steps as one would write them on plain BLAS."""

import time
from pathlib import Path

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.sparse import csr_array

from benchmarks.objectives import Fit

TILE = 1024  # rows: enough for BLAS to reach its rate, and few enough to stay in cache


def kmeans(path: Path, k: int, start: Fit, steps: int) -> Fit:
    X = np.load(path)
    centers, began = start.centers.astype(X.dtype), time.perf_counter()
    for _ in range(steps):
        halves = (centers**2).sum(axis=1) / 2
        tiles = (X[i : i + TILE] for i in range(0, len(X), TILE))
        labels = np.concatenate([(tile @ centers.T - halves).argmax(axis=1) for tile in tiles])
        members = csr_array(
            (np.ones(len(X), X.dtype), labels, np.arange(len(X) + 1)), (len(X), k)
        ).T
        sizes = np.bincount(labels, minlength=k).astype(X.dtype)[:, None]
        centers = np.where(sizes > 0, members @ X / np.maximum(sizes, 1), centers)
    return Fit(centers, seconds=time.perf_counter() - began, steps=steps)


def tclust(path: Path, k: int, start: Fit, steps: int) -> Fit:
    """With alpha=0.05 and no constraint, which spares it the eigenvalues."""
    X = np.load(path)
    weights, centers, covariances = (
        start.weights.copy(),
        start.centers.copy(),
        start.covariances.copy(),
    )
    scores, began = np.empty((k, len(X))), time.perf_counter()
    for _ in range(steps):
        whiteners = [
            np.asfortranarray(each) for each in np.linalg.inv(np.linalg.cholesky(covariances))
        ]
        constants = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2
        for i in range(0, len(X), TILE):
            for j in range(k):
                white = dtrmm(
                    1.0, whiteners[j], (X[i : i + TILE] - centers[j]).T, lower=1, overwrite_b=1
                )
                scores[j, i : i + TILE] = constants[j] - np.einsum("ij,ij->j", white, white) / 2
        labels, n_trimmed = scores.argmax(axis=0), -(-len(X) // 20)
        labels[np.argpartition(scores.max(axis=0), n_trimmed)[:n_trimmed]] = -1
        for j in range(k):
            rows = X[labels == j]
            weights[j], centers[j] = len(rows) / (len(X) - n_trimmed), rows.mean(axis=0)
            rows -= centers[j]
            covariances[j] = rows.T @ rows / len(rows)
    return Fit(centers, weights, covariances, time.perf_counter() - began, steps)
