import json
import tempfile

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from daskclust.cli import app


class Shell:
    """Runs the command line in this process."""

    def __call__(self, command, *more):
        return CliRunner().invoke(app, [*command.split(), *map(str, more)], catch_exceptions=False)

    def ok(self, command, *more):
        result = self(command, *more)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def json(self, command, *more):
        return json.loads(self.ok(command, *more, "--json"), parse_constant=pytest.fail)

    def error(self, command, *more):
        result = self(command, *more)
        assert result.exit_code != 0
        assert result.stdout == ""
        assert "Traceback" not in result.stderr
        assert "DASKCLUST_DEBUG" not in result.stderr
        return result.stderr


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A command line in an empty folder, which must leave no temporary file behind."""
    for name in ("work", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield Shell()
    assert [*tmp_path.glob("temp/daskclust*"), *tmp_path.rglob(".daskclust-*")] == []


@pytest.fixture
def table(shell):
    """Write table.csv, with clusters of 120 and 70 rows and 10 far rows, shuffled.

    The frame that is returned has the true labels too, as `truth`.
    """
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat([0, 1, -1], [120, 70, 10]))
    rows = rng.normal(size=(200, 2)) + 20 * (truth[:, None] == 1)
    angles = np.arange(10) * 0.6
    rows[truth == -1] = 100 * np.column_stack([np.cos(angles), np.sin(angles)])
    frame = pd.DataFrame({"id": [f"r{i}" for i in range(200)], "a": rows[:, 0], "b": rows[:, 1]})
    frame.to_csv("table.csv", index=False)
    return frame.assign(truth=truth)
