import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import daskclust
from daskclust.cli.wording import with_flags
from daskclust.common.messages import Message, Parameter
from daskclust.io.credentials import redacted

QUICK = "-k 2 --n-init 2 --no-report --no-stability"


@pytest.mark.parametrize(
    ("parameter", "typed"),
    [
        (Parameter("missing", "skip"), "--missing skip"),
        (Parameter("n_clusters"), "-k"),
        (Parameter("n_clusters", 3, "merged"), "-k 3 --method merged"),
        (Parameter("max_ratio", 12.0), "--max-ratio 12"),
        (Parameter("columns", ["a b", "c"]), "--columns 'a b,c'"),
        (Parameter("sep", ";"), "--sep ';'"),
        (Parameter("header", False), "--no-header"),
        (Parameter("equal_weights", True), "--equal-weights"),
        (Parameter("scale", None), "--scale none"),
        (
            Parameter("transforms", {"price": "log", "CD3": "arcsinh:5"}),
            "--transform log:price --transform arcsinh:5:CD3",
        ),
    ],
)
def test_parameters_become_flags(parameter, typed):
    assert with_flags(ValueError(Message("Try ", Message(parameter), "."))) == f"Try {typed}."


def test_text_that_only_looks_like_a_parameter_stays():
    text = "Column max_ratio of runs/alpha=0.1/n_init.csv holds missing=skip"
    assert with_flags(Message(text)) == with_flags(ValueError(text)) == text


def test_the_library_names_no_flag():
    package = Path(daskclust.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("cli/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not re.search(r"(^|\s)--[a-z]", node.value), path


def test_credentials_are_removed(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from/the+environment")
    text = (
        "ftp://me:p@ss@host/a.csv and https://host/b.csv?Signature=abc failed: "
        "from/the+environment hunter2"
    )
    cleaned = redacted(text, {"client_kwargs": {"secret": "hunter2"}, "region": "host"})
    assert cleaned == "ftp://host/a.csv and https://host/b.csv failed: *** ***"


def test_a_column_name_cannot_send_escapes_to_the_terminal(shell, table):
    escapes = {"a": "a\x1b[2J\x07", "id": "\x1b]0;x"}
    table.drop(columns="truth").rename(columns=escapes).to_parquet("odd.parquet")
    printed = shell.ok(f"fit odd.parquet {QUICK} -o out")
    assert r"a\x1b[2J" in printed
    assert not {"\x1b", "\x07"} & set(printed)


@pytest.mark.parametrize("command", [f"fit towns.parquet {QUICK} -o out", "sql model --table t"])
def test_a_category_is_printed_on_a_pipe_whose_encoding_lacks_its_letters(shell, table, command):
    # A query spells text in lower case, since the model matches it in any case.
    towns = ["łódź" if cluster == 1 else "Oslo" for cluster in table.truth]
    table[["a", "b"]].assign(town=towns).to_parquet("towns.parquet")
    shell.ok(f"fit towns.parquet {QUICK} -o model")
    result = subprocess.run(
        [sys.executable, "-m", "daskclust", *command.split()],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr
    assert "łódź" in result.stdout.decode("utf-8")


def test_a_short_secret_is_hidden_even_inside_a_word():
    assert redacted("bad header auth_hunter2x", {"password": "hunter2"}) == "bad header auth_***x"
