"""A row takes its nearest segment, and then its best component there, as it does in `predict`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_array_equal
from sql_checks import check_uses_of_the_label
from sql_models import MIXED, NUMBERS, people, quick

from daskclust import TCLUST, MergedTCLUST
from daskclust.families.segments import Segments
from daskclust.model.model import Cut

# The new rows differ from the fitted ones on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

# The segments differ in size, and the first component is not in the first of them.
SEGMENT_OF_COMPONENT = np.array([1, 0, 2, 1, 0, 1, 1])
KINDS = {
    "numbers": (NUMBERS, {}),
    "mixed": (MIXED, {}),
    "skipping": (MIXED, {"missing": "skip"}),
    "categories alone": (["town", "member", "flag", "noise"], {}),
    "cosine": (["a", "c", "price"], {"metric": "cosine", "missing": "skip"}),
    "full": (MIXED, {"covariance": "full"}),
    "tied": (NUMBERS, {"covariance": "tied", "missing": "skip"}),
    "diag": (NUMBERS, {"covariance": "diag"}),
    "soft": (NUMBERS, {"assignment": "soft"}),
}


def changed(estimator, **fields):
    return type(estimator)._holding(replace(estimator._model, **fields))


def in_segments(estimator):
    """The model, with segments that pay no heed to its clusters and so change many labels."""
    centers = estimator._model.components.centers[0]
    return changed(estimator, segments=Segments(centers[[1, 0, 2]], SEGMENT_OF_COMPONENT))


@cache
def segmented(kind):
    columns, options = KINDS[kind]
    model = quick(MergedTCLUST, n_components=7, alpha=0.1, **options)
    return in_segments(model.fit(people(0)[columns]))


def new_rows(kind):
    """Rows with a wider spread and unseen values, of which some lack a few numbers or all."""
    frame = people(1, spread=1.5, missing=0.25)
    frame.loc[:20, "town"] = "unseen"
    frame.loc[10:40, NUMBERS] = np.nan
    return frame[KINDS[kind][0]]


@cache
def customers():
    """A skewed cloud with no gap in it, and its default model."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.gamma(2, size=(1000, 2)) @ [[1, 0.3], [0, 1]], columns=["a", "b"])
    return MergedTCLUST(random_state=0).fit(frame), frame[:200]


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_those_of_predict(database, kind):
    model = segmented(kind)
    frame = new_rows(kind)
    database.store(frame)
    for variant in model, model.components_, changed(model, cut=Cut()):
        assert_array_equal(database.labels(variant), variant.predict(frame))
    unsegmented = changed(model, segments=None).components_
    differs = unsegmented.predict(frame) != model.components_.predict(frame)
    assert differs.any() == (kind != "soft")


def test_a_default_fit_of_a_skewed_cloud_at_every_level(database):
    model, frame = customers()
    assert model._model.segments is not None
    database.store(frame)
    for variant in model, model.cut(1), model.cut(model.n_clusters_ + 3), model.components_:
        assert_array_equal(database.labels(variant), variant.predict(frame))


def test_filters_joins_and_groups_work_out_each_label_once(database):
    check_uses_of_the_label(database, segmented("mixed"), people(0, 100)[MIXED])


def test_without_trimming_the_fitted_level_needs_no_component():
    model = changed(customers()[0], cut=Cut())
    assert len(model.to_sql("t")) < len(model.components_.to_sql("t")) / 5


def test_the_components_of_other_segments_are_not_evaluated(sqlite):
    model, frame = customers()
    sqlite.store(frame)
    unsegmented = changed(model.components_, segments=None)
    work = sqlite.work(model.components_.to_sql("t", "sqlite"))
    assert work < 0.75 * sqlite.work(unsegmented.to_sql("t", "sqlite"))


# The scorer of a segment with no weight divides by 0, in a figure that only a fit uses.
@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
@pytest.mark.parametrize("empty", [[1], [2]], ids=["a component", "a whole segment"])
def test_components_of_weight_zero(database, empty):
    model = segmented("mixed").components_
    weights = model._model.components.weights.copy()
    weights[0, empty] = 0
    model = changed(model, components=replace(model._model.components, weights=weights))
    frame = people(1, spread=1.5)[MIXED]
    database.store(frame)
    for variant in model, changed(model, cut=Cut()):
        assert_array_equal(database.labels(variant), variant.predict(frame))


def test_fill_values(database):
    frame = people(0)[NUMBERS]
    frame.loc[:8, "b"] = -9999
    model = in_segments(quick(TCLUST, n_clusters=7, alpha=0.1).fit(frame))
    assert model._model.schema.fill_values
    database.store(frame)
    for variant in model, changed(model, cut=Cut()):
        assert_array_equal(database.labels(variant), variant.predict(frame))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_query_for_a_warehouse_parses(dialect):
    (query,) = sqlglot.parse(segmented("mixed").to_sql("t", dialect), dialect)
    assert [name.lower() for name in query.named_selects] == ["*", "label"]
