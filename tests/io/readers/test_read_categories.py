"""Text with few values is delivered as categories, and measurements with a flaw never are."""

import numpy as np
import pandas as pd
import pytest

from daskclust import read
from daskclust.io.readers import open_source
from daskclust.io.readers.text import parser

N = 1200
rng = np.random.default_rng(0)
X = rng.normal(size=N)
PLAN = rng.choice(["basic", "plus", "pro"], N)


@pytest.fixture(params=["csv", "parquet", "jsonl", "feather"])
def write(request, tmp_path):
    def write(**columns):
        frame = pd.DataFrame(columns)
        path = tmp_path / f"rows.{request.param}"
        if request.param == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        elif request.param == "feather":
            frame.to_feather(path)
        else:
            getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return write


def test_categories_follow_the_numbers_and_the_rest_is_listed(write):
    notes = [f"n{i}" for i in range(N)]
    path = write(plan=PLAN, x=X, paid=X > 0, note=notes, user_id=PLAN, day="2024-01-31", tag=PLAN)
    with open_source(path, keep="tag") as source:
        assert (source.columns, source.categories) == (["x", "paid", "plan"], ["plan"])
        assert (source.booleans, source.kept, source.named) == (["paid"], ["tag"], False)
        assert source.left_out == {"note": "text", "user_id": "key", "day": "date"}
        assert not source.data.plan.cat.known
        assert source.with_keys.compute().plan.tolist() == PLAN.tolist()
    assert list(read(path, categorical=None).columns) == ["x", "paid"]


def test_a_list_takes_those_columns_and_no_other_text(write):
    path = write(plan=PLAN, x=X, store_id=np.arange(N) % 5, code=["007", "012"] * (N // 2))
    with open_source(path, categorical=["code", "store_id"]) as source:
        assert (source.columns, source.categories) == (
            ["x", "store_id", "code"],
            ["store_id", "code"],
        )
        assert source.left_out == {"plan": "text"}
        assert source.data.compute().code.tolist()[:2] == ["007", "012"]
    with pytest.raises(ValueError, match="no column 'plam', which categorical"):
        read(path, categorical=["plam"])


def test_named_text_is_never_refused(write):
    path = write(note=[f"n{i}" for i in range(N)], empty=[None] * N, digits="1", x=X)
    frame = read(path, columns=["note", "empty", "digits", "x"]).compute()
    assert (frame.note.nunique(), frame["empty"].count(), frame.digits.nunique()) == (N, 0, 1)
    with pytest.raises(ValueError, match="not a number"):
        read(path, columns=["note"], categorical=None)


def test_only_text_files_have_marks_for_missing_answers(write):
    path = write(a=["None", "some", "?", None] * 5, b="yes")
    found = read(path, na_values="?").compute().a.dropna()
    assert set(found) == ({"some"} if path.suffix == ".csv" else {"None", "some"})


@pytest.mark.parametrize("top", ["5+", "more"])
def test_a_scale_with_an_open_end_is_a_category(write, top, monkeypatch):
    monkeypatch.setattr(parser, "_BLOCK_BYTES", 1024)
    size = np.sort(rng.choice(["1", "2", top], N))
    assert read(write(x=X, size=size)).compute()["size"].tolist() == size.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["kg", *"123" * 40],
        [*"123" * 40, "oops"],
        [*"123?" * 30],
        ["1", "1,5"] * 60,
        ["1.5", "2", "5+"] * 40,
    ],
)
def test_measurements_with_a_flaw_are_an_error(tmp_path, cells):
    pd.DataFrame({"x": X[: len(cells)], "m": cells}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="column 'm' holds"):
        read(tmp_path / "a.csv")


def test_rows_that_were_not_split_are_no_category(tmp_path):
    (tmp_path / "a.csv").write_text("a b\n" + "1 2\n3 4\n" * 20)
    with pytest.raises(ValueError, match="sep"):
        read(tmp_path / "a.csv")


def test_structured_arrays(tmp_path):
    np.save(tmp_path / "a.npy", np.rec.fromarrays([PLAN, X, X > 0], names="plan,x,paid"))
    with open_source(tmp_path / "a.npy") as source:
        assert (source.columns, source.booleans) == (["x", "paid", "plan"], ["paid"])
        assert source.data.compute().plan.tolist() == PLAN.tolist()


def test_files_with_different_values_survive_dask(tmp_path, monkeypatch):
    monkeypatch.setattr("daskclust.io.readers.sizes.CHUNK_BYTES", 4096)
    parts = [pd.DataFrame({"x": X, "c": [f"v{n}-{i % n}" for i in range(N)]}) for n in (3, 300)]
    for i, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{i}.parquet")
    frame = read(tmp_path / "*.parquet")
    frame[frame.x > 0].assign(y=1).persist().to_parquet(tmp_path / "out")
    assert (
        pd.read_parquet(tmp_path / "out").c.tolist() == pd.concat(parts).query("x > 0").c.tolist()
    )


@pytest.mark.parametrize("mark", [-9999, -9999.0, "-9.999e3"])
@pytest.mark.parametrize("categorical", ["auto", ["plan"]])
def test_a_number_that_is_missing_is_so_in_any_notation(write, mark, categorical):
    path = write(x=X, plan=["-9999", "-9999.0", "-9.999e3", *PLAN[3:]])
    plan = read(path, na_values=[mark], categorical=categorical).compute().plan
    assert plan[:3].isna().all()
    assert plan[3:].tolist() == PLAN[3:].tolist()
