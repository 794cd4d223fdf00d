"""A vector that is both clustered and kept."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from daskclust import KMeans, read
from daskclust.cli import app

ROWS = np.random.default_rng(0).integers(-9, 9, (60, 3))
PARTS = ["v[0]", "v[1]", "v[2]"]
VECTORS = {
    "fixed": pa.array(ROWS.tolist(), pa.list_(pa.float32(), 3)),
    "with nulls": pa.array([*ROWS[:-2].tolist(), None, []], pa.list_(pa.float64())),
    "large": pa.array(ROWS.tolist(), pa.large_list(pa.float32())),
    "bytes": pa.array(ROWS.tolist(), pa.list_(pa.int8(), 3)),
    "half": pa.FixedSizeListArray.from_arrays(ROWS.astype("f2").ravel(), 3),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.astype("f4")),
    "spark": pa.array(
        [{"type": 1, "size": 3, "indices": [0], "values": row} for row in (1.0 * ROWS).tolist()]
    ),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_vector_comes_back_as_it_was_stored(tmp_path, kind):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"length": np.arange(60.0) % 7, "v": VECTORS[kind]}), path)
    stored = pq.read_table(path)["v"]
    X = read(path, keep="v")
    model = KMeans(2, n_init=1, random_state=0, missing="skip").fit(X)
    plain = KMeans(2, n_init=1, random_state=0, missing="skip").fit(read(path))
    assert model.center_columns_ == PARTS
    np.testing.assert_array_equal(model.cluster_centers_, plain.cluster_centers_)

    assert pa.chunked_array(pa.array(model.label_table(X, keep="v").compute().v)).equals(stored)
    drawn = model.sample_rows(X, 4, keep="v")
    assert list(drawn) == ["cluster", "row", "score", "v"]
    assert pa.chunked_array(pa.array(drawn.v)).equals(stored.take(drawn.row.to_numpy()))
    assert len(model.typical_rows(X, 1, keep="v")) == 2

    model.save(tmp_path / "model.json")
    predict = ["predict", f"{tmp_path}/model.json", str(path), "--keep", "v", "-o"]
    for flags in ([], ["--partition"]):
        result = CliRunner().invoke(app, [*predict, f"{tmp_path}/out", "--overwrite", *flags])
        assert result.exit_code == 0, result.stderr
        written = pq.read_table(tmp_path / "out" / "labels.parquet")["v"]
        assert written.type == stored.type
        assert sorted(map(str, written.to_pylist())) == sorted(map(str, stored.to_pylist()))


def test_a_kept_list_is_no_feature_if_it_is_excluded_tags_or_beside_another_vector():
    table = pa.table({"a": ROWS[:, 0] / 2, "v": VECTORS["fixed"], "tags": ROWS.tolist()})
    two = table.append_column("w", VECTORS["large"])
    assert list(read(table.drop_columns("tags"), keep="v", exclude="v")) == ["v", "a"]
    assert list(read(table.drop_columns("v"), keep="tags")) == ["tags", "a"]
    assert list(read(two, keep=["w", "tags"])) == ["w", "tags", "a", *PARTS]
    assert list(read(two, keep="v", columns="v")) == ["v", *PARTS]


def test_files_may_store_a_kept_vector_in_several_ways(tmp_path):
    pq.write_table(pa.table({"v": VECTORS["fixed"]}), tmp_path / "0.parquet")
    pd.DataFrame({"v": list(ROWS / 3)}).to_parquet(tmp_path / "1.parquet")
    frame = read(tmp_path, keep="v").compute()
    np.testing.assert_array_equal(frame.v.tolist(), np.vstack([ROWS, ROWS / 3]))
    # The computed frame has the vector and its parts, which count once.
    assert KMeans(2, n_init=1).fit(frame).center_columns_ == PARTS


def test_the_name_of_a_vector_may_have_brackets(tmp_path):
    pq.write_table(pa.table({"size[m]": VECTORS["fixed"]}), tmp_path / "in.parquet")
    found = read(tmp_path / "in.parquet", columns=["size[m][1]"]).compute()
    assert found["size[m][1]"].tolist() == ROWS[:, 1].tolist()
