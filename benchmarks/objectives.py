"""What a fit returned, and its objective in plain NumPy. No library's own figure is trusted."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

TILE_VALUES = 2**20


@dataclass(frozen=True)
class Fit:
    """The parameters of a model; k-means has centres only."""

    centers: np.ndarray
    weights: Any = None
    covariances: Any = None
    seconds: float = 0.0
    steps: int = 0
    passes: int = 0


def objective(X: np.ndarray, fit: Fit, alpha: float = 0.0, soft: bool = False) -> float:
    """The trimmed log-likelihood, or minus the trimmed sum of squares. Higher is better."""
    size = TILE_VALUES // max(X.shape[1], len(fit.centers))
    tiles = (_scores(X[i : i + size].astype(float), fit) for i in range(0, len(X), size))
    scores = np.concatenate(
        [logsumexp(tile, axis=1) if soft else tile.max(axis=1) for tile in tiles]
    )
    n_trimmed = math.ceil(round(len(X) * alpha, 6))
    return float(np.sort(scores)[n_trimmed:].sum())


def _scores(X: np.ndarray, fit: Fit) -> np.ndarray:
    if fit.covariances is None:
        return -cdist(X, fit.centers, "sqeuclidean")
    columns = []
    for weight, center, covariance in zip(fit.weights, fit.centers, fit.covariances, strict=True):
        if weight > 0:
            factor = np.linalg.cholesky(covariance)
            squares = (((X - center) @ np.linalg.inv(factor).T) ** 2).sum(axis=1)
            constant = (
                np.log(weight)
                - np.log(factor.diagonal()).sum()
                - X.shape[1] / 2 * np.log(2 * np.pi)
            )
            columns.append(constant - squares / 2)
    return np.column_stack(columns)


def shortfall(found: float, best: float) -> float:
    """How far an objective is below the best, relative to it; negative if it is better."""
    return (best - found) / abs(best)
