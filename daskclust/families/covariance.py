"""What a kind of covariance defines, and how to add one.

`Gaussian` does all that TCLUST's families share. The methods of `Covariance` are the rest, and
most of them depend only on how shapes are held. So a new covariance is one file, with a frozen
dataclass that inherits one of two layouts.

`Matrices` holds any p × p matrices. A subclass writes three methods, as `full.py` does:

    spectra             the unconstrained estimates, as eigenvalues and axes
    shape_parameters    how many free parameters they have
    fewest_rows         how many rows determine a cluster

`Factors` holds a diagonal plus a few factors, and suits wide rows. A subclass chooses what a shape
is, and so writes five more, as `diagonal.py` does:

    parts               the diagonal and the factors of shapes
    sphere              the shape of a round cluster
    compose             shapes from eigenvalues and axes
    variances           the eigenvalues of shapes
    divergence          how far an update has moved a cluster

The constraint, soft assignment, missing cells and categories then work, and `costs.py` and
`stored.py` have defaults for both layouts. `tests/families/test_new_covariance.py` is a whole
example. To offer it to users, add its name to:

    COVARIANCES in model/parameters.py, and RULES in model/checks.py
    the choices of the flag, in cli/flags/settings.py
    the two tables of sql/losses.py
    the docstrings of TCLUST and MergedTCLUST
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from daskclust.kernels.estimates import LARGEST_SUMMABLE
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments

# Subtracting the square of a centre's move leaves rounding of up to this share of that square.
ROUNDING = 1e-15


class Spectra(NamedTuple):
    """Covariances, taken apart so that the constraint can change their eigenvalues."""

    # These are the p eigenvalues of each cluster (m, k, p), in scaled units.
    values: Array
    # These are their axes, in whatever form `compose` needs.
    axes: Array


class Covariance(ABC):
    """The part of a `Gaussian` that differs between kinds of covariance."""

    # The estimate, which every covariance defines

    @abstractmethod
    def spectra(self, moments: Moments, shapes: Array | None = None) -> Spectra:
        """The unconstrained estimates. `Gaussian.update` constrains and then composes them.

        `shapes` are those under which the moments were taken, for a scatter that depends on them.
        """

    @abstractmethod
    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        """The number of free parameters in k clusters' covariances, under the bound `ratio`."""

    @property
    @abstractmethod
    def fewest_rows(self) -> int:
        """The number of rows that determine a cluster."""

    # What a shape is, which `Matrices` defines and a subclass of `Factors` chooses

    @abstractmethod
    def sphere(self, variance: float) -> Array:
        """The shape of one cluster that has this variance in every direction, in scaled units."""

    @abstractmethod
    def compose(self, values: Array, axes: Array) -> Array:
        """The shapes that have these eigenvalues and axes."""

    @abstractmethod
    def variances(self, shapes: Array) -> Array:
        """The eigenvalues (m, k, p) of these shapes, in scaled units."""

    @abstractmethod
    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        """The Kullback-Leibler divergence (m, k) of two sets of shapes, to second order.

        With the centres' moves d = `moved` in scaled units, and P the inverse of `new`, it is
        dᵀ P d / 2 + trace((P (new − old))²) / 4.
        """

    # Scores and sums, which both layouts define

    @abstractmethod
    def complete_scorer(self, models: ModelBatch) -> Scorer:
        """Lay out `models` for rows that have every cell."""

    @abstractmethod
    def marginals(self, models: ModelBatch) -> Marginals:
        """Lay out `models` for rows with missing cells."""

    @abstractmethod
    def log_determinants(self, shapes: Array) -> Array:
        """The logs of the covariances' determinants (m, k), in scaled units."""

    @property
    @abstractmethod
    def scatter_shape(self) -> tuple[int, int]:
        """The dimensions of one cluster's scatter, as the scorers return it."""

    @abstractmethod
    def recentred_scatter(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Array:
        """The scatter that rows summed under `old` would have about the centres of `new`."""

    @abstractmethod
    def distance_sums(self, models: ModelBatch, moments: Moments) -> Array:
        """The summed squared Mahalanobis distances (m,) of rows with these moments."""

    @abstractmethod
    def shape_index(self, columns: Array) -> tuple[Array, ...]:
        """The index, into a shape's last axes, of the part that describes these columns."""


def above_rounding(values: Array, shift: Array) -> Array:
    """Raise eigenvalues (m, k, p) to the rounding that their estimate may hold.

    They come from sums about centres that lie `shift` away from the means. A long shift leaves
    rounding when its square is subtracted, which the next step removes.
    """
    noise = ROUNDING * np.vecdot(shift, shift)
    return np.maximum(values, without_overflow(noise)[:, :, None])


def without_overflow(values: Array) -> Array:
    """Put zero in place of what is not a number, or so large that sums of it would not be."""
    return np.where(np.abs(values) < LARGEST_SUMMABLE, values, 0.0)
