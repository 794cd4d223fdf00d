"""Imports point one way, and nothing outside a family asks which family it has."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import daskclust

PACKAGE = Path(daskclust.__file__).parent
# Each may import only from itself and from those before it.
LAYERS = [
    *("common", "columns.by_name", "io"),
    *("maths", "kernels", "families", "execution", "engine", "model"),
    *("methods", "methods.starts", "methods.centers", "methods.sparse", "methods.graph"),
    *("cluster", "datasets", "io.readers", "inputs", "columns"),
    *("sql", "explain", "io.writers", "plots", "pipeline"),
    *("metrics", "estimators", "report", "cli", "__main__"),
]


def layer_of(module):
    """The position of the innermost layer that holds a module such as "io.readers.text"."""
    holders = [layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")]
    return LAYERS.index(max(holders, key=len))


def imported(path):
    """The modules of the package that a file imports, also within functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            package, _, module = name.partition(".")
            if package == "daskclust" and module not in ("", "__version__"):
                yield daskclust._HOMES.get(module, module)


def test_imports_point_one_way():
    upward = []
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        upward += [
            f"{module} imports {other}"
            for other in sorted(set(imported(path)))
            if layer_of(other) > layer_of(module)
        ]
    assert not upward


def files_that_match(pattern):
    paths = (path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text()))
    return {path.relative_to(PACKAGE).as_posix() for path in paths}


def test_nothing_asks_which_family_it_has():
    """A caller asks a family for what it needs, such as whether its starts need shapes."""
    by_type = r"isinstance\([\w.]*family\b|type\([\w.]*family\)"
    by_attribute = r"hasattr\(\w+, .covariances_|has_shapes|shape_size *(>|==|!=) *0"
    asking = files_that_match(f"{by_type}|{by_attribute}")
    assert {path for path in asking if not path.startswith("families/")} == set()


def test_few_files_ask_whether_a_model_is_merged():
    assert files_that_match(r"isinstance\([\w.]+, MergedModel") == {
        "explain/merged.py",
        "pipeline/merged.py",
        "pipeline/update.py",
    }


def test_a_fit_and_its_model_need_no_scikit_learn(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "a,b\n" + "".join(f"{i % 7},{i * i % 31 / 3}\n" for i in range(60))
    )
    program = """
import sys
from daskclust.cli import app
fit = ["fit", "rows.csv", "-k", "2", "--n-init", "1", "--no-report", "-o", "out"]
app(fit, standalone_mode=False)
app(["predict", "out/model.json", "rows.csv", "-o", "new"], standalone_mode=False)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
