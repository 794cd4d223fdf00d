"""The three methods that `families/covariance.py` lists are all that a new covariance needs."""

from dataclasses import dataclass

import numpy as np
import oracle
from numpy.testing import assert_allclose, assert_array_equal
from support import blobs, strict

from daskclust.engine.concentration import converge
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.costs import search_rows, step_cost
from daskclust.families.covariance import Spectra
from daskclust.families.full import FullCovariance
from daskclust.families.matrices import Matrices
from daskclust.families.stored import stored_form
from daskclust.maths.records import Setting

pytestmark = strict
X, CENTERS = blobs(400, p=4, gap=4.0, noise=0.04)
SETTING = Setting(k=3, alpha=0.1, max_ratio=2.0)


@dataclass(frozen=True)
class IndependentColumns(Matrices):
    """Diagonal covariances, held as whole matrices."""

    def spectra(self, moments, shapes=None):
        covariances = self.sample_covariances(moments)
        variances = covariances.diagonal(axis1=2, axis2=3).clip(0)
        return Spectra(variances, axes=np.broadcast_to(np.eye(self.p), covariances.shape))

    def shape_parameters(self, k, ratio):
        return self.constraint.free_eigenvalues(k, self.p, self.p, ratio)

    @property
    def fewest_rows(self):
        return 3


FAMILY = IndependentColumns(scale=np.ones(4))


def after_steps(n_steps):
    rows = InMemoryRows(X, np.ones(len(X)), np.arange(len(X)), complete=True)
    start = FAMILY.from_centers(CENTERS[None] + 1, SETTING, X)
    return converge(rows, start, FAMILY, max_iter=n_steps, tol=0).models


def test_its_constrained_steps_are_the_oracles():
    models = after_steps(3)
    expected, _ = oracle.tclust(X, CENTERS + 1, 3, alpha=0.1, max_ratio=2.0, covariance="diag")
    assert_allclose(models.centers[0], expected.centers, rtol=1e-9)
    assert_allclose(models.weights[0], expected.weights, rtol=1e-9)
    assert_allclose(models.shapes[0], expected.covariances, rtol=1e-9)


def test_it_is_stored_as_matrices():
    models = after_steps(1)
    form = stored_form(FAMILY)
    arrays = form.arrays(models)
    form.check_arrays(arrays)
    assert arrays["covariances"].shape == form.array_shapes(3)["covariances"] == (3, 4, 4)
    assert_array_equal(form.models(arrays, SETTING).shapes, models.shapes)


def test_it_is_budgeted_as_a_full_covariance():
    full = FullCovariance(scale=np.ones(4))
    assert step_cost(FAMILY, 1000, 3, 8) == step_cost(full, 1000, 3, 8)
    assert search_rows(FAMILY, 100) == search_rows(full, 100)
