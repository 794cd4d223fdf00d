"""Bounds in bytes must never rule out the nearest centre."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskclust.kernels import nearest, screened
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.screened import ScreenedScorer
from daskclust.maths.records import SKIPPED

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    # Signs give the largest sums of bytes, and many ties.
    "signs": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.03),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape),
    "far": lambda rng, shape: rng.normal(size=shape) + 1e4 * rng.choice([-1, 1], (shape[0], 1)),
    "tiny": lambda rng, shape: 1e-15 * rng.normal(size=shape),
}


@pytest.fixture(autouse=True)
def _always_in_bytes(monkeypatch):
    monkeypatch.setattr(screened, "bytes_suit", lambda *_: True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "p", "dtype"), [(4130, 19, "f4"), (67, 300, "f4"), (130, 128, "f8")])
def test_labels_scores_and_gaps_are_exact(kind, k, p, dtype):
    rng = np.random.default_rng(k)
    centers = KINDS[kind](rng, (k, p)).astype(dtype)
    rows = KINDS[kind](rng, (150, p)).astype(dtype)
    between = (centers[:30] + centers[30:60]) / 2
    rows = np.concatenate([rows, centers[:20], -centers[:20], between, 100 * rows[:9]])
    scale = 2.0 ** rng.integers(-1, 2, p) if kind == "normal" else np.ones(p)
    squares = cdist(rows / scale, centers / scale, "sqeuclidean")
    least, second = np.sort(squares).T[:2]
    # The distances between signs are exact, so that even their ties have one right label.
    is_clear = (second > least * (1 + 1e-12)) | (kind == "signs")
    scorer = ScreenedScorer.of(centers.astype(float), scale, dtype)
    for gaps in (False, True):
        assignment = scorer.assign(rows, gaps)
        assert_allclose(-assignment.scores[0], least, rtol=1e-13)
        assert_array_equal(assignment.labels[0, is_clear], squares.argmin(axis=1)[is_clear])
    assert_allclose(least + assignment.margins[0], second, rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("in_bytes", [True, False])
@pytest.mark.parametrize(
    ("k", "p", "n", "dtype"), [(4130, 19, 8, "f4"), (67, 300, 67, "f4"), (130, 128, 1, "f8")]
)
def test_the_few_nearest_centers_are_exact(monkeypatch, kind, in_bytes, k, p, n, dtype):
    monkeypatch.setattr(nearest, "bytes_suit", lambda *_: in_bytes)
    rng = np.random.default_rng(k)
    centers = KINDS[kind](rng, (k, p)).astype(dtype)
    rows = KINDS[kind](rng, (150, p)).astype(dtype)
    between = (centers[:30] + centers[30:60]) / 2
    rows = np.concatenate([rows, centers[:20], between, 100 * rows[:9]])
    table = cdist(rows, centers, "sqeuclidean")
    labels, squares = NearestCenters.of(centers.astype(float), np.ones(p), dtype, n).find(rows)
    assert_allclose(squares, np.sort(table)[:, :n], rtol=1e-13)
    assert_allclose(squares, np.take_along_axis(table, labels, axis=1), rtol=1e-13)
    assert np.diff(np.sort(labels)).all(), "a centre is listed twice"
    if kind == "signs":
        # The distances are exact, and so are their ties.
        assert_array_equal(labels, table.argsort(kind="stable")[:, :n])


def test_rows_that_are_missing_or_beyond_the_bounds():
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(70, 20))
    rows = rng.normal(size=(40, 20))
    rows[3, 5] = np.nan
    rows[4, 0] = np.inf
    rows[5] = 1e300
    rows[6] = 1e17 * centers[9]
    assignment = ScreenedScorer.of(centers, np.ones(20), "f8").assign(rows)
    assert assignment.labels[0, 3:6].tolist() == [SKIPPED, SKIPPED, 0]
    least = cdist(rows[6:], centers, "sqeuclidean").min(axis=1)
    assert_allclose(-assignment.scores[0, 6:], least)
    centers[0] = 1e200
    assert ScreenedScorer.of(centers, np.ones(20), "f8") is None
