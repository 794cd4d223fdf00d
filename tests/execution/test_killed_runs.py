"""The next run removes what a killed run left on the disk, and nothing else."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import daskclust
from daskclust.io.claims import scratch_folder
from daskclust.io.readers import open_source
from daskclust.io.writers import Destination

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")

# It has parsed a CSV file and begun to write a result, and then waits.
RUN = """
import sys, daskclust
from daskclust.io.claims import scratch_folder
from daskclust.io.writers import Destination

table = daskclust.read("table.csv", temp_dir="temp")
with Destination("out", False).publishing(["labels"]) as staging, scratch_folder():
    staging.open("labels").close()
    print("ready", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("temp", "out", "system"):
        (tmp_path / name).mkdir()
    (tmp_path / "table.csv").write_text("a,b\n1.5,2.5\n3.5,1.5\n0.5,7.5\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "system"))
    monkeypatch.setattr("tempfile.tempdir", None)
    return tmp_path


@contextmanager
def waiting_run():
    """A run that is alive within the block, and is killed at its end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", RUN], **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def next_run():
    with open_source("table.csv", temp_dir="temp"), scratch_folder():
        Destination("out", False).check(["labels"])


def leftovers(folder):
    return set(folder.glob("*/*"))


def test_the_files_of_a_run_stay_while_it_lives_and_go_once_it_is_killed(folder):
    with waiting_run():
        files = set(folder.rglob("*"))
        assert len(leftovers(folder)) == 3
        next_run()
        assert set(folder.rglob("*")) == files
    assert set(folder.rglob("*")) == files
    next_run()
    assert not leftovers(folder)


def test_a_copy_that_this_process_still_reads_stays(folder):
    table = daskclust.read("table.csv", temp_dir="temp")
    next_run()
    assert table.compute()["a"].tolist() == [1.5, 3.5, 0.5]


def test_a_published_result_holds_no_claim(folder):
    with Destination("new", False).publishing(["labels"]) as staging:
        staging.open("labels").close()
    assert os.listdir("new") == ["labels"]


def test_what_may_belong_to_someone_else_stays(folder):
    with waiting_run():
        (copy,) = (folder / "temp").iterdir()
    claim = (copy / ".claim").read_bytes()
    # On a network file system, the lock of a run on another machine may not show here.
    (copy / ".claim").write_text("another-machine")
    (folder / "temp" / "daskclust-results").mkdir()
    (folder / "temp" / "renamed").mkdir()
    (folder / "temp" / "renamed" / ".claim").write_bytes(claim)
    (folder / "temp" / "daskclust-link").symlink_to("renamed")
    before = set((folder / "temp").rglob("*"))
    next_run()
    assert set((folder / "temp").rglob("*")) == before
