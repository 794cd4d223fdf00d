"""A family's model as named arrays, and back.

The names are those of an estimator's fitted attributes without their underscores, and of the fields
of model.json. A covariance is stored as its shapes, under "covariances", unless it has a form of
its own here.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskclust.families.base import NumericFamily
from daskclust.families.factors import Factors
from daskclust.families.lowrank import LowRankCovariance
from daskclust.families.matrices import Matrices
from daskclust.families.tied import TiedCovariance
from daskclust.maths.records import Array, ModelBatch, Setting, centers_only

# Weights that were written by hand may miss a sum of 1 by this much.
WEIGHT_TOLERANCE = 1e-3

ArrayShapes = dict[str, tuple[int, ...]]


def stored_form(family: NumericFamily) -> "StoredForm":
    """The form in which this family's models are stored."""
    match family:
        case TiedCovariance():
            return _TiedForm(family)
        case Matrices():
            return _MatrixForm(family)
        case LowRankCovariance():
            return _LowRankForm(family)
        case Factors():
            return _FactorForm(family)
        case _:
            return StoredForm(family)


@dataclass(frozen=True)
class StoredForm:
    """The centres, which every family stores. For k-means they are all."""

    family: NumericFamily

    def arrays(self, models: ModelBatch) -> dict[str, Array]:
        """The fitted arrays of a batch of one model."""
        return {"cluster_centers": models.centers[0]}

    def array_shapes(self, k: int) -> ArrayShapes:
        """The name and the dimensions of each of those arrays."""
        return {"cluster_centers": (k, self.family.p)}

    def models(self, arrays: Mapping[str, Array], setting: Setting) -> ModelBatch:
        """The model that `arrays` describe, bit for bit."""
        return centers_only(np.asarray(arrays["cluster_centers"], float)[None], setting.alpha)

    def check_arrays(self, arrays: Mapping[str, Array]) -> None:
        """Raise a ValueError unless finite arrays of the right dimensions make a model.

        Any centres do.
        """


class _GaussianForm(StoredForm, ABC):
    """The centres, the weights, and the arrays that hold the shapes."""

    def arrays(self, models: ModelBatch) -> dict[str, Array]:
        shapes = self._arrays_of_shapes(models.shapes[0])
        return {**super().arrays(models), "weights": models.weights[0], **shapes}

    def array_shapes(self, k: int) -> ArrayShapes:
        return {**super().array_shapes(k), "weights": (k,), **self._dimensions(k)}

    def models(self, arrays: Mapping[str, Array], setting: Setting) -> ModelBatch:
        return ModelBatch(
            alpha=np.array([setting.alpha]),
            max_ratio=np.array([setting.max_ratio]),
            weights=np.array([arrays["weights"]], float),
            centers=np.array([arrays["cluster_centers"]], float),
            shapes=self._shapes_of_arrays(arrays)[None],
        )

    def check_arrays(self, arrays: Mapping[str, Array]) -> None:
        weights = arrays["weights"]
        if (weights < 0).any() or not np.isclose(weights.sum(), 1, atol=WEIGHT_TOLERANCE):
            raise ValueError("weights must not be negative, and must add up to 1")
        self._check_shapes(self._shapes_of_arrays(arrays))

    def _arrays_of_shapes(self, shapes: Array) -> dict[str, Array]:
        return {"covariances": shapes}

    def _shapes_of_arrays(self, arrays: Mapping[str, Array]) -> Array:
        return np.array(arrays["covariances"], float)

    @abstractmethod
    def _dimensions(self, k: int) -> ArrayShapes:
        """The name and the dimensions of each array that holds shapes."""

    @abstractmethod
    def _check_shapes(self, shapes: Array) -> None:
        """Raise a ValueError unless one model's shapes are covariances."""


class _MatrixForm(_GaussianForm):
    """A matrix for each cluster."""

    def _dimensions(self, k: int) -> ArrayShapes:
        return {"covariances": (k, self.family.p, self.family.p)}

    def _check_shapes(self, shapes: Array) -> None:
        if not _are_positive_definite(shapes):
            raise ValueError("covariances must be symmetric and positive definite")


class _TiedForm(_MatrixForm):
    """One matrix, which all the clusters share."""

    def _arrays_of_shapes(self, shapes: Array) -> dict[str, Array]:
        return {"covariances": shapes[0].copy()}

    def _shapes_of_arrays(self, arrays: Mapping[str, Array]) -> Array:
        matrix = super()._shapes_of_arrays(arrays)
        return np.broadcast_to(matrix, (len(arrays["weights"]), self.family.p, self.family.p))

    def _dimensions(self, k: int) -> ArrayShapes:
        return {"covariances": (self.family.p, self.family.p)}

    def _check_shapes(self, shapes: Array) -> None:
        super()._check_shapes(shapes[:1])


class _FactorForm(_GaussianForm):
    """Each cluster's shape as the family holds it, such as p variances or one."""

    family: Factors

    def _dimensions(self, k: int) -> ArrayShapes:
        return {"covariances": (k, *self.family.sphere(1.0).shape)}

    def _check_shapes(self, shapes: Array) -> None:
        if not (self.family.parts(shapes[None]).noise > 0).all():
            raise ValueError("variances must be positive")


class _LowRankForm(_FactorForm):
    """The noise and the loadings, as two arrays."""

    def _arrays_of_shapes(self, shapes: Array) -> dict[str, Array]:
        return {"noise_variances": shapes[:, 0].copy(), "loadings": shapes[:, 1:].copy()}

    def _shapes_of_arrays(self, arrays: Mapping[str, Array]) -> Array:
        noise = np.array(arrays["noise_variances"], float)
        return np.concatenate([noise[:, None], arrays["loadings"]], axis=1)

    def _dimensions(self, k: int) -> ArrayShapes:
        p = self.family.p
        return {"noise_variances": (k, p), "loadings": (k, self.family.rank, p)}


def _are_positive_definite(matrices: Array) -> bool:
    """Judge matrices (k, p, p) by their correlations, so that the columns' units do not matter."""
    variances = matrices.diagonal(axis1=1, axis2=2)
    if not (variances > 0).all():
        return False
    deviations = np.sqrt(variances)
    correlations = matrices / deviations[:, :, None] / deviations[:, None, :]
    if not np.allclose(correlations, correlations.mT):
        return False
    return bool((np.linalg.eigvalsh(correlations) > 0).all())
