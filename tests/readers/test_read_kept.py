import numpy as np
import pandas as pd
import pytest

from daskclust.readers import open_source, parquet, sizes, text

N = 8000
NOTES = {
    "distinct": [f"n{i:0199}" for i in range(N)],
    "repeated": ["n" * 200] * N,
    "categorical": pd.Categorical(["n" * 200] * N),
    "late": [f"n{i:0299}" if i > 2000 else "n" for i in range(N)],
}
SAVERS = {
    "rows.csv": lambda frame, path: frame.to_csv(path, index=False),
    "small-groups.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=100),
    "one-group.parquet": lambda frame, path: frame.to_parquet(path),
    "rows.npy": lambda frame, path: np.save(path, frame.to_records(False, {"note": "S300"})),
}


@pytest.mark.parametrize(
    ("name", "notes"),
    [(name, notes) for name in SAVERS for notes in (NOTES if "parquet" in name else ["distinct"])],
)
def test_kept_columns_count_towards_the_size_of_a_chunk(tmp_path, monkeypatch, name, notes):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 250_000)
    monkeypatch.setattr(sizes, "WHOLE_BLOCK_BYTES", 250_000)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 2**14)
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 2**14)
    frame = pd.DataFrame({"a": np.arange(N) / 2, "note": NOTES[notes]})
    SAVERS[name](frame, tmp_path / name)
    with open_source(tmp_path / name, keep=["note"]) as found:
        assert found.with_keys.memory_usage_per_partition(deep=True).compute().max() < 400_000
        assert found.with_keys.compute()["note"].tolist() == list(NOTES[notes])
