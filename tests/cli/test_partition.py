"""`--partition`, against the one table of labels that is written without it."""

import os
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskclust.io.readers import sizes
from daskclust.io.writers import Destination, partitions

FIT = "fit in.parquet -k 6 --method trimmed-kmeans --n-init 1 --no-stability"


@pytest.fixture
def stored(shell, monkeypatch):
    """Write in.parquet, which is read in several chunks and sorted in several runs."""
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(partitions, "HELD_BYTES", 10_000)
    monkeypatch.setattr(partitions, "MOST_OPEN_FILES", 3)
    rng = np.random.default_rng(0)
    groups = rng.choice(6, 900, p=[0.75, 0.05, 0.05, 0.05, 0.05, 0.05])
    vectors = (rng.normal(size=(900, 8)) + 30 * np.eye(8)[groups]).astype("f4")
    vector = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)
    table = pa.table({"id": np.arange(900), "label": groups.astype("i1"), "vector": vector})
    pq.write_table(table, "in.parquet", row_group_size=50)
    return table


def test_each_folder_holds_its_clusters_rows_in_order(shell, stored):
    shell.ok(f"{FIT} --keep id,label,vector --with-names --partition -o out")
    assert "[" + repr(stored["vector"][0].as_py()[0])[:8] not in Path("out/report.html").read_text()
    shell.ok(f"{FIT} --keep id,label,vector --with-names --no-report -o whole")
    whole = pq.read_table("whole/labels.parquet")
    assert whole["vector"].equals(stored["vector"])

    assert len(list(Path("out/labels.parquet").glob("label=*"))) == 7
    n_files = []
    for label in range(-1, 6):
        files = sorted(Path(f"out/labels.parquet/label={label}").iterdir())
        written = pa.concat_tables(pq.ParquetFile(file).read() for file in files)
        expected = whole.filter(whole["label"].to_numpy() == label).drop_columns("label")
        assert written.equals(expected)
        assert len(files) == 1 or expected.nbytes > 0.9 * partitions.HELD_BYTES
        n_files.append(len(files))
    assert min(n_files) == 1 < max(n_files)
    assert sorted(pd.read_parquet("out/labels.parquet").id) == list(range(900))


def test_a_result_is_replaced_whole_or_not_at_all(shell, stored, monkeypatch):
    shell.ok(f"{FIT} --no-report -o model")
    predict = "predict model in.parquet --keep id --partition -o out --overwrite"
    shell.ok(predict)
    shell.ok(f"{predict} --no-trim")
    assert not Path("out/labels.parquet/label=-1").exists()

    before = sorted(Path("out").rglob("*"))
    write_dataset = partitions.ds.write_dataset

    def fill_the_disk(*arguments, **options):
        write_dataset(*arguments, **options)
        raise OSError(28, "full")

    monkeypatch.setattr(partitions.ds, "write_dataset", fill_the_disk)
    assert "No space left" in shell.error(predict)
    assert sorted(Path("out").rglob("*")) == before


def test_the_folders_can_be_at_a_url(shell, stored):
    urls = "--temp-dir memory://temp -o memory://parted"
    shell.ok(f"{FIT} --no-report --keep id --partition {urls}")
    memory = fsspec.filesystem("memory")
    written = pq.read_table("/parted/labels.parquet", filesystem=memory)
    memory.rm("/parted", recursive=True)
    assert sorted(written["id"].to_pylist()) == list(range(900))


def test_flags_that_cannot_work_are_refused_at_once(shell):
    assert "--keep" in shell.error("fit absent.parquet --partition -o out")
    assert "--format csv" in shell.error("fit absent.csv --keep id --partition --format csv -o out")


def test_many_clusters_need_few_open_files(tmp_path):
    resource = pytest.importorskip("resource")
    labels = np.random.default_rng(0).permutation(np.arange(40_000, dtype="i4") % 400)
    frame = pd.DataFrame({"id": np.arange(len(labels)), "label": labels})
    chunks = (frame[start : start + 1000] for start in range(0, len(frame), 1000))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 150, limits[1]))
    try:
        with Destination(str(tmp_path), overwrite=False).publishing(["rows"]) as staging:
            partitions.write_partitions(chunks, staging, "rows")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(list(tmp_path.glob("rows/*/*.parquet"))) == 400
    written = pd.read_parquet(tmp_path / "rows").sort_values("id")
    np.testing.assert_array_equal(written.label, labels)
