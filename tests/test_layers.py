"""Imports point one way, and nothing outside a family asks which family it has."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import daskclust

PACKAGE = Path(daskclust.__file__).parent
# Each may import only from those before it.
LAYERS = [
    *("common", "io", "maths", "kernels", "families", "execution", "samples", "steps", "search"),
    *("cluster", "datasets", "readers", "model", "sql", "explain", "writers", "plots", "fit"),
    *("metrics", "estimators", "report", "cli", "__main__"),
]


def imported(path):
    """The top-level modules of the package that a file imports, also within functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in (name.split(".")[1] for name in names if name.startswith("daskclust.")):
            yield daskclust._HOMES.get(name, name).partition(".")[0]


def test_imports_point_one_way():
    upward = []
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = {"__version__", *LAYERS[: LAYERS.index(layer) + 1]}
        upward += [f"{path.relative_to(PACKAGE)} imports {name}" for name in set(imported(path)) - allowed]
    assert not upward


def test_nothing_asks_which_family_it_has():
    question = re.compile(
        r"""isinstance\([\w.]*family\b|type\([\w.]*family\)|hasattr\(\w+, "covariances_"\)"""
    )
    asking = [
        str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if question.search(path.read_text())
    ]
    assert not asking


def test_a_fit_and_its_model_need_no_scikit_learn(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n" + "".join(f"{i % 7},{i * i % 31 / 3}\n" for i in range(60)))
    program = """
import sys
from daskclust.cli import app
app(["fit", "rows.csv", "-k", "2", "--n-init", "1", "--no-report", "-o", "out"], standalone_mode=False)
app(["predict", "out/model.json", "rows.csv", "-o", "new"], standalone_mode=False)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
