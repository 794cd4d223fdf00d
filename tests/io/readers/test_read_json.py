"""JSON Lines gives the values that Python's json gives, wherever its blocks are cut."""

import json

import numpy as np
import pyarrow as pa
import pytest

from daskclust import read
from daskclust.io.readers import open_source
from daskclust.io.readers.text import json_blocks


@pytest.fixture(params=[1, 40, 10**6])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setattr(json_blocks, "_BLOCK_CHARACTERS", request.param)

    def write(cells, name="a.jsonl"):
        rows = [
            {"x": i + 0.5} | ({} if cell is ... else {"v": cell}) for i, cell in enumerate(cells)
        ]
        (tmp_path / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 2**63, 2**64 - 1, None], None),
        ([-1, 2**63], ["-1", str(2**63)]),
        ([7, 10**25 + 1], ["7", str(10**25 + 1)]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([1, 0.5, 1e300, -np.inf], None),
        (["2024-01-31", "2024-01-31T10:00:00Z", "soon"], None),
        ([{"0": "2024-01-31"}, {"0": "2024-02-01"}], None),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([1, "x", [2], True], ["1", "x", "[2]", "true"]),
        ([..., ..., "x", ...], [None, None, "x", None]),
    ],
)
def test_a_kept_field_loses_nothing(write, cells, expected):
    assert pa.array(read(write(cells), keep="v").compute()["v"]).to_pylist() == (expected or cells)


def test_a_field_of_mixed_type_matters_only_as_a_feature(write):
    path = write([1, "x", {"a": 2}])
    for options in ({"exclude": "v"}, {"columns": "x"}):
        assert read(path, **options).compute().to_dict("list") == {"x": [0.5, 1.5, 2.5]}
    with pytest.raises(ValueError, match=r"row 2: column 'v' holds 'x'.*exclude"):
        read(path)
    with open_source(write(["x", {"a": 2}, ["y"]])) as source:
        assert source.left_out == {"v": "text"}


def test_words_for_missing_values_leave_a_field_a_feature(write):
    found = read(write([0.1, "NA", 3, "?", None, ...]), na_values="?").compute()
    np.testing.assert_array_equal(found["v"], [0.1, np.nan, 3, np.nan, np.nan, np.nan])


def test_a_field_that_is_null_in_one_whole_file(write):
    found = read([write([None, None], "1.jsonl"), write([2.5], "2.jsonl")]).compute()
    np.testing.assert_array_equal(found["v"], [np.nan, np.nan, 2.5])
    found = read([write([None], "1.jsonl"), write([[2.5, 1.5]], "2.jsonl")]).compute()
    np.testing.assert_array_equal(found[["v[0]", "v[1]"]], [[np.nan, np.nan], [2.5, 1.5]])


def test_another_encoding_is_named_and_then_read(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"größe": 1.5}\n', "cp1252")
    with pytest.raises(ValueError, match='encoding="cp1252"'):
        read(tmp_path / "a.jsonl")
    assert read(tmp_path / "a.jsonl", encoding="cp1252").compute().to_dict("list") == {
        "größe": [1.5]
    }


def test_an_empty_text_among_vectors_is_a_missing_vector(tmp_path):
    rows = [{"id": i, "v": "" if i == 1 else [i + 0.5, 1.5]} for i in range(3)]
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    values = read(tmp_path / "a.jsonl").compute().to_numpy()
    np.testing.assert_array_equal(values, [[0.5, 1.5], [np.nan, np.nan], [2.5, 1.5]])


@pytest.mark.parametrize("keep", [[], ["v"]])
def test_a_key_does_not_stand_in_for_vectors_that_cannot_be_read(tmp_path, keep):
    rows = [{"id": i, "v": f"[{i}.5, 1.5]"} for i in range(3)]
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    with pytest.raises(ValueError, match=r"no column of numbers.*id.*key"):
        read(tmp_path / "a.jsonl", keep=keep)


def test_rows_in_a_json_file_beside_json_lines_are_not_passed_over(write, tmp_path):
    write([1, 2])
    (tmp_path / "about.json").write_text(json.dumps({"rows": 2}, indent=2))
    (tmp_path / "stats2024.json").write_text(json.dumps({"rows": 2}) + "\n")
    assert len(read(tmp_path)) == 2
    write([3, 4], "b.json")
    with pytest.raises(ValueError, match=r"'b\.json' may hold rows"):
        read(tmp_path)
