"""Scores of a clustering, for lazy data too. Rows with a negative label are left out."""

from daskclust.metrics.agreement import adjusted_rand_score
from daskclust.metrics.resampling import stability
from daskclust.metrics.separation import (
    calinski_harabasz_score,
    davies_bouldin_score,
    silhouette_score,
)

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "davies_bouldin_score",
    "silhouette_score",
    "stability",
]
