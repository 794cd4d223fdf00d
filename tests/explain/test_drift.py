"""The warning that new rows differ from the fitted ones."""

import json
import pickle
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskclust
from daskclust import TCLUST, DoubtfulResultWarning, KMeans, TrimmedKMeans

pytestmark = pytest.mark.filterwarnings("error::daskclust.DoubtfulResultWarning")


def households(n=2000, seed=0):
    random = np.random.default_rng(seed)
    group = random.choice(3, n, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "income": np.exp(random.normal(8 + 2 * group, 0.3)),
            "age": random.normal(30 + 15 * group, 4).round(),
            "noise": random.normal(size=n),
            "region": random.choice(["north", "south", "east"], n, p=[0.6, 0.39, 0.01]),
        }
    )


def fitted(kind=KMeans, X=None, sample_weight=None, **settings):
    model = kind(
        3, n_init=3, random_state=0, transforms={"income": "log"}, scale="robust", **settings
    )
    return model.fit(households() if X is None else X, sample_weight=sample_weight)


def notes(model, X, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.asarray(model.predict(X, **settings))
    return [str(w.message) for w in caught if w.category is DoubtfulResultWarning]


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.mark.parametrize(
    "wrap", [lambda X: X, lambda X: dd.from_pandas(X, 1), lambda X: dd.from_pandas(X, 7)]
)
def test_other_units_and_another_mix_of_a_category_are_named(model, wrap):
    new = households(seed=1)
    assert notes(model, wrap(new)) == []
    (note,) = notes(model, wrap(new.assign(income=100 * new.income)))
    assert "in the column 'income'." in note
    (note,) = notes(model, wrap(new.assign(region="south")))
    assert "in the column 'region'." in note


def test_new_values_are_noted_unless_the_fit_met_rare_ones_as_often(model):
    def with_rare(X, names):
        X.loc[: len(names) - 1, "region"] = names
        return X

    few = with_rare(households(seed=1), ["w", "x"])
    many = with_rare(households(seed=1), ["w"] * 90)
    open_ended = fitted(X=with_rare(households(), list("abcd")))
    assert "2 rows in 'region'" in notes(model, few)[0]
    assert notes(open_ended, few) == []
    # The model does not list its rarest values, so new ones join them, and their share grows.
    assert "differ from the fitted ones in the column 'region'" in notes(open_ended, many)[0]


def test_the_warning_points_at_the_caller(model):
    with pytest.warns(DoubtfulResultWarning) as caught:
        model.predict(households().assign(age=1.0))
    assert caught[0].filename == __file__


def test_the_poorer_half_changes_the_shares():
    model = fitted(TCLUST)
    new = households(seed=1)
    (note,) = notes(model, new[new.income < new.income.median()])
    assert "'income'" in note
    assert f"cluster {model.cluster_centers_[:, 0].argmin()} from" in note


def test_a_cluster_that_shrinks_is_not_said_to_grow_as_others_are_trimmed():
    model = fitted(TCLUST)
    new = households(seed=1)
    poorest = model.cluster_centers_[:, 0].argmin()
    # Half of the poorest cluster is spoilt, and all of the others.
    new.loc[(new.age > 30), "age"] += 500
    (note,) = notes(model, new)
    with pytest.warns(DoubtfulResultWarning):
        now = (model.predict(new) == poorest).mean()
    before = (model.labels_ == poorest).mean()
    assert now < before
    assert f"cluster {poorest} from {before:.1%} to {now:.1%}" in note


@pytest.mark.parametrize("column", ["age", "region"])
@pytest.mark.parametrize("wrap", [lambda X: X, lambda X: dd.from_pandas(X, 7)])
def test_a_column_that_arrives_mostly_empty_is_named(column, wrap):
    def with_missing(X, share):
        return X.assign(**{column: X[column].mask(X.index % 100 < 100 * share)})

    model = fitted(X=with_missing(households(), 0.2), missing="partial")
    assert notes(model, wrap(with_missing(households(seed=1), 0.22))) == []
    note, *_ = notes(model, wrap(with_missing(households(seed=1), 0.9)))
    assert f"90% of the new rows have no value in the column '{column}', against 20% in" in note


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "n_fitted"), [(KMeans, 150), (TrimmedKMeans, 2000)])
def test_fresh_rows_seldom_raise_a_note(kind, n_fitted):
    model = fitted(kind, households(n_fitted))
    fresh = households(50_000, 1)
    fresh = fresh[fresh.region.isin(model.categories_["region"])]
    batches = [fresh.sample(n, random_state=seed) for n in (30, 100, 1000) for seed in range(50)]
    assert sum(bool(notes(model, batch)) for batch in batches) <= 1
    assert notes(model, fresh) == notes(model, fresh, trim=False) == []


def test_sorted_rows_raise_no_note_chunk_by_chunk_even_from_a_loaded_model(tmp_path):
    X = dd.from_pandas(households().sort_values("income", ignore_index=True), 10)
    fitted(TrimmedKMeans, X).save(tmp_path / "model.json")
    loaded = daskclust.load(tmp_path / "model.json")
    assert notes(loaded, X) == []
    loaded.predict(X).partitions[0].compute()
    assert "'noise'" in notes(loaded, X.assign(noise=X.noise + 1))[0]


def test_the_rows_of_a_weighted_fit_raise_no_note():
    X = households()
    assert notes(fitted(X=X, sample_weight=X.age.to_numpy() ** 3), X) == []


@pytest.mark.parametrize("way", ["fit", "update", "lazy update"])
def test_weights_of_mean_one_raise_no_note_either(way, tmp_path):
    group = np.arange(900) % 3
    X = np.random.default_rng(0).normal(size=(900, 2)) + 9 * group[:, None]
    weights = np.where(group == 0, 2.5, 0.25)
    model = KMeans(3, random_state=0)
    if way == "fit":
        model.fit(X, sample_weight=weights)
    else:
        assert not model.fit(X, sample_weight=np.ones(900)).summary()["weighted"]
        model.partial_fit(da.from_array(X) if way == "lazy update" else X, sample_weight=weights)
    model.partial_fit(X[:90]).save(tmp_path / "model.json")
    assert notes(daskclust.load(tmp_path / "model.json"), X) == []


@pytest.mark.parametrize("weight", [1, 3])
def test_a_file_that_does_not_say_so_is_weighted_if_its_sizes_count_no_rows(weight, tmp_path):
    path = tmp_path / "model.json"
    fitted(TrimmedKMeans, sample_weight=np.full(2000, weight)).save(path)
    stored = json.loads(path.read_text())
    del stored["weighted"]
    path.write_text(json.dumps(stored))
    assert daskclust.load(path).summary()["weighted"] == (weight != 1)


def test_a_lazy_result_reads_its_rows_once(model):
    reads = []

    def count_and_change(part):
        reads.append(len(part))
        return part.assign(age=1.0)

    X = households()
    lazy = dd.from_pandas(X, 4)
    lazy = lazy.map_partitions(count_and_change, meta=lazy._meta)
    assert notes(model, lazy)
    assert sum(reads) == len(X)


def test_an_embedding_is_named_as_a_whole():
    X = np.random.default_rng(0).normal(size=(400, 200))
    (note,) = notes(KMeans(2, n_init=1, random_state=0).fit(X), 5 * X)
    assert "in the embedding." in note
    assert "column" not in note


def test_workers_in_other_processes_are_judged_together():
    distributed = pytest.importorskip("distributed")
    X = np.sort(np.random.default_rng(0).normal(size=(900, 2)), axis=0)
    model = KMeans(2, n_init=1, random_state=0).fit(X)
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.Client(**settings), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", DoubtfulResultWarning)
        for rows in (X, X * [1, 9]):
            model.predict(da.from_array(rows, (100, 2))).compute()
        deadline = time.monotonic() + 10
        while not caught and time.monotonic() < deadline:
            time.sleep(0.05)
    assert ["the column 'x1'" in str(warning.message) for warning in caught] == [True]


def test_the_reference_takes_more_rows_and_holds_no_value_of_a_row(model):
    reference = model._model.reference
    rows = model.digest(households()).rows
    assert not np.isin(reference.edges, rows).any()
    batch = (rows, np.full(len(rows), 2.0))
    added = reference.histograms_of(*batch)
    assert np.allclose(reference.with_batch(batch, added).counts, 3 * reference.counts)


def test_a_file_without_a_reference_compares_the_shares_and_a_damaged_one_is_refused(
    model, tmp_path
):
    path = tmp_path / "model.json"
    model.save(path)
    document = json.loads(path.read_text())
    reference = document.pop("reference")
    path.write_text(json.dumps(document))
    (note,) = notes(daskclust.load(path), households().query("age < 40"))
    assert note.startswith("The clusters' shares")
    for damage in ({"columns": [0, 1, 9]}, {"edges": [1]}, {"squares": [-1] * 4}, {"counts": None}):
        path.write_text(json.dumps(document | {"reference": reference | damage}))
        with pytest.raises(ValueError, match=r"damaged.*reference"):
            daskclust.load(path)


@pytest.mark.parametrize("missing", ["skip", "partial"])
def test_a_bad_cell_is_a_missing_one(missing):
    model = fitted(missing=missing)
    bad = households(200)
    lacking = households(200)
    bad.loc[[3, 8], "income"] = [0, -1]
    lacking.loc[[3, 8], "income"] = np.nan
    labels = model.predict(bad)
    assert (labels == model.predict(lacking)).all()
    assert (labels == -2).sum() == (2 if missing == "skip" else 0)
    assert len(model.outliers(bad, 200)) == (labels != -2).sum()


@pytest.mark.parametrize("kind", [KMeans, TCLUST])
def test_threads_may_share_a_model(kind):
    model = fitted(kind)
    X = households(120, 1)
    expected = model.predict(X)
    unused = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(8) as pool:
        labels = list(pool.map(lambda i: unused.predict(X[i : i + 1])[0], range(len(X))))
    assert labels == expected.tolist()
