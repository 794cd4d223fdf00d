"""The guard that keeps a result from replacing its input, under the rules of Windows."""

import ntpath
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from daskclust.io.writers import Destination, protection


@pytest.fixture
def destination(tmp_path, monkeypatch):
    monkeypatch.setattr(protection, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(protection, "PurePath", PureWindowsPath)
    monkeypatch.chdir(tmp_path)
    return Destination("out", overwrite=True)


@pytest.mark.parametrize(
    "source",
    [
        r"out\labels.parquet",
        r"out\labels.parquet\part-0.parquet",
        r"OUT\Labels.Parquet\part-0.parquet",
        r"out/labels.parquet\part-0.parquet",
        r"other\..\out\labels.parquet\part-0.parquet",
        "out\\",
    ],
)
def test_an_input_is_protected_however_it_is_spelled(destination, source):
    destination.protect([source])
    with pytest.raises(ValueError, match="would change the input"):
        destination.check(["labels.parquet"])


def test_other_paths_are_no_obstacle(destination, tmp_path):
    destination.protect([r"out\labels.parquet.old", r"out2\labels.parquet", r"D:\out"])
    with destination.publishing(["labels.parquet"]) as staging:
        staging.open("labels.parquet").close()
    assert (tmp_path / "out" / "labels.parquet").is_file()
