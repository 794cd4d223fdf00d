"""model.json: whole, exact, readable by later releases, and not trusted."""

import base64
import json
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import blobs, each_method, quick, strict

from daskclust import TCLUST, KMeans, TrimmedKMeans, load
from daskclust.explain.decisions import decisions

pytestmark = strict
X, CENTERS = blobs(300, gap=6, noise=0.03)
STORED = Path(__file__).parent / "stored"


@each_method()
@pytest.mark.parametrize("scale", [None, "robust"])
def test_a_loaded_model_is_the_saved_one_to_the_bit(tmp_path, method, scale):
    frame = pd.DataFrame(X.round().astype("f4"), columns=["größe", 'a "b"'])
    model = quick(method, scale=scale).fit(frame)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert loaded.summary() == model.summary()
    assert_array_equal(loaded.score_samples(frame), model.score_samples(frame))
    for dtype in ("f4", "f8", "i2"):
        assert_array_equal(loaded.predict(frame.iloc[:, ::-1].astype(dtype)), model.predict(frame))
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_a_large_array_is_stored_as_bytes(tmp_path):
    rows = np.random.default_rng(0).normal(size=(4, 2**15))
    model = KMeans(3, init=rows[:3]).fit(rows)
    model.save(tmp_path / "model.json")
    stored = json.loads((tmp_path / "model.json").read_text())["cluster_centers"]
    assert stored["shape"] == [3, 2**15]
    assert base64.b64decode(stored["float64"]) == model.cluster_centers_.astype("<f8").tobytes()
    assert load(tmp_path / "model.json").summary() == model.summary()


def test_infinite_figures_and_odd_parameters_are_saved_as_strict_json(tmp_path):
    rows = np.column_stack([X[:, 0], np.ones(300)])
    first = TCLUST(np.int64(3), alpha=0, n_init=2, random_state=np.random.default_rng(0)).fit(rows)
    for model in (first, TCLUST(alpha=0, init=first).fit(rows, sample_weight=np.full(300, 0.5))):
        model.save(str(tmp_path / "model.json"))
        json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)
        loaded = load(tmp_path / "model.json")
        assert (loaded.threshold_, loaded.unconstrained_ratio_) == (-np.inf, np.inf)
        assert_array_equal(loaded.cluster_sizes_, model.cluster_sizes_)


def test_a_model_whose_covariances_are_nearly_singular_can_be_loaded(tmp_path):
    rows = np.column_stack([X, X @ [1, -2], X @ [3, 1]])
    for options in ({"restriction": "deter"}, {"max_ratio": 1e30}):
        model = quick(TCLUST, **options).fit(rows)
        model.save(tmp_path / "model.json")
        assert_array_equal(load(tmp_path / "model.json").predict(rows), model.predict(rows))


@pytest.mark.parametrize(
    ("name", "kind"), [("kmeans", KMeans), ("trimmed-kmeans", TrimmedKMeans), ("tclust", TCLUST)]
)
def test_files_of_format_version_1_still_open(name, kind):
    """These files must never be written again: every later release has to read them as they are."""
    path = STORED / f"{name}-v1.json"
    model, document = load(path), json.loads(path.read_text())
    assert (type(model), document["version"]) == (kind, 1)
    fields = (document.get(field) for field in ("cluster_centers", "weights", "covariances"))
    stored = oracle.Model(*(None if field is None else np.array(field) for field in fields))
    expected = oracle.assign(X, stored)
    assert_allclose(model.score_samples(X), expected.scores)
    below = expected.scores < document.get("threshold", -np.inf)
    assert_array_equal(model.predict(X), np.where(below, -1, expected.labels))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 5}, "version 5, newer.*Upgrade"),
        ({"version": "1"}, "damaged.*version"),
        ({"format": "other"}, "not a daskclust model"),
        ({"method": "dbscan"}, "damaged.*dbscan"),
        ({"parameters": {"n_clusters": 3, "alpha": 7}}, "damaged.*alpha"),
        ({"parameters": {"colour": 1}}, "damaged.*colour"),
        ({"parameters": []}, "damaged"),
        ({"cluster_centers": [[0, 0], [1, 1]]}, "damaged.*cluster_centers"),
        ({"cluster_centers": [[0, 0], [1, 1], [2, None]]}, "damaged.*cluster_centers"),
        ({"cluster_centers": [[0, 0], [1], [2, 2]]}, "damaged"),
        ({"cluster_centers": None}, "damaged.*cluster_centers"),
        ({"cluster_centers": 5}, "damaged.*cluster_centers"),
        (
            {"cluster_centers": {"shape": [3, 2], "float64": "AAAAAAAAAAA="}},
            "damaged.*cluster_centers",
        ),
        ({"cluster_centers": {"shape": [3, 2], "float64": "?"}}, "damaged.*cluster_centers"),
        ({"weights": {"shape": [3]}}, "damaged.*weights"),
        ({"weights": [0.5, 0.7, -0.2]}, "damaged.*weights"),
        ({"covariances": [[[1, 2], [2, 1]]] * 3}, "damaged.*positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]]] * 3}, "damaged.*symmetric"),
        ({"threshold": "low"}, "damaged.*threshold"),
        ({"scale": [1, 0]}, "damaged.*scale"),
        ({"columns": ["a", "a"]}, "damaged.*columns"),
        ({"columns": ["a", "b", "a"]}, "damaged.*columns"),
    ],
    ids=str,
)
def test_a_wrong_field_is_named(tmp_path, change, message):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads((STORED / "tclust-v1.json").read_text()) | change))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_truncated_or_foreign_file_is_damaged(tmp_path):
    whole, path = (STORED / "tclust-v1.json").read_bytes(), tmp_path / "model.json"
    for content in (
        b"",
        whole[:300],
        b"[1, 2]",
        b"\x80\x04\x95\xff",
        whole.replace(b'"weights"', b'"w"'),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.json")


@pytest.mark.parametrize("name", ["model [1].json", "what?.json", "a*b.json"])
def test_a_name_is_no_pattern(tmp_path, name):
    model = KMeans(3, init=CENTERS).fit(X)
    for _ in range(2):
        model.save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert load(tmp_path / name).summary() == model.summary()


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(IsADirectoryError, match="name of a file"):
        KMeans(3, init=CENTERS).fit(X).save(tmp_path)


@pytest.mark.parametrize("name", ["merged", "lowrank", "cosine"])
def test_files_of_format_version_2_still_open(name):
    """Never to be written again either. Each holds what it made of a few rows when it was saved."""
    path = STORED / f"{name}-v2.json"
    model, document = load(path), json.loads(path.read_text())
    rows = np.array(document["test_rows"], float)
    assert document["version"] == 2
    assert_array_equal(model.predict(rows), document["test_labels"])
    assert_allclose(model.score_samples(rows), document["test_scores"])


@pytest.mark.parametrize("name", ["kmeans", "tclust", "merged"])
def test_files_of_format_version_3_still_open_and_take_updates(name):
    """Never to be written again either. Each has a category, and has been updated once."""
    path = STORED / f"{name}-v3.json"
    model, document = load(path), json.loads(path.read_text())
    rows = pd.DataFrame(document["test_rows"])
    assert document["version"] == 3
    assert_array_equal(model.predict(rows), document["test_labels"])
    assert_allclose(model.score_samples(rows), document["test_scores"])
    assert model.partial_fit(rows).n_rows_ == document["n_rows"] + len(rows)


@pytest.mark.parametrize("path", sorted(STORED.glob("*-v[123].json")), ids=lambda path: path.stem)
def test_every_older_file_has_a_table_of_columns(path):
    model = load(path)
    table = model.columns_
    assert set(table.index) == {*model.center_columns_, *model.categories_}
    assert set(table.reason) == {""}
    assert table.influence.min() >= 0
    assert table.influence.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({}, "clusters are kept, with their numbers."),
        ({"gone": [7]}, "clusters, 7 is gone."),
        ({"joined": [{"from": [0, 2], "into": 0}]}, "0 and 2 are joined as 0."),
        ({"renumbered": [{"from": 3, "into": 1}]}, "3 is now 1."),
    ],
)
def test_a_warm_start_of_format_version_3_still_tells_its_changes(tmp_path, changes, sentence):
    stored = {kind: [] for kind in ("new", "gone", "split", "joined", "renumbered")} | changes
    document = json.loads((STORED / "merged-v3.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"cluster_changes": stored}))
    load(tmp_path / "model.json").save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert model.cluster_changes_ == stored | {"could_join": [], "could_split": []}
    assert sentence in decisions(model._model)["Changes"]
