"""TCLUST as its papers have it: each cluster has a covariance matrix of its own."""

from dataclasses import dataclass

import numpy as np

from daskclust.common.parallel import each_matrix
from daskclust.families.covariance import Spectra, above_rounding
from daskclust.families.matrices import Matrices
from daskclust.kernels.estimates import spread_of
from daskclust.maths.records import Array, Moments


@dataclass(frozen=True)
class FullCovariance(Matrices):
    """See `Covariance` for what each method does."""

    def spectra(self, moments: Moments, shapes: Array | None = None) -> Spectra:
        shifts, covariances = spread_of(moments, self.scale)
        values, axes = each_matrix(np.linalg.eigh, covariances)
        return Spectra(above_rounding(values, shifts), axes)

    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        angles = k * self.p * (self.p - 1) / 2
        return angles + self.constraint.free_eigenvalues(k, self.p, self.p, ratio)

    @property
    def fewest_rows(self) -> int:
        return self.p + 1
