"""The examples in the docstrings run, and the reference leaves nothing public out."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import daskclust

PACKAGE = Path(daskclust.__file__).parent
REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
ESTIMATORS = [daskclust.KMeans, daskclust.TrimmedKMeans, daskclust.TCLUST, daskclust.MergedTCLUST]


def modules_with_examples():
    paths = [path for path in sorted(PACKAGE.rglob("*.py")) if b">>> " in path.read_bytes()]
    return [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]


def in_the_reference():
    pages = "\n".join(path.read_text() for path in REFERENCE.glob("*.md"))
    names = re.findall(r"\.\. auto(?:class|function):: ([\w.]+)", pages)
    return [pkgutil.resolve_name(name) for name in names]


def described_parameters(estimator):
    section = inspect.getdoc(estimator).split("Parameters\n---")[1].split("Attributes\n---")[0]
    return set(re.findall(r"^(\w+) : .*\n    \S", section, re.MULTILINE))


@pytest.mark.parametrize("name", modules_with_examples())
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)
    assert results.attempted
    assert not results.failed


def test_every_public_name_is_in_the_reference():
    modules = [daskclust, daskclust.metrics, daskclust.plots, daskclust.report]
    public = {getattr(module, name) for module in modules for name in module.__all__}
    assert public <= set(in_the_reference())


def test_every_public_class_has_an_example():
    bases = {base for estimator in ESTIMATORS for base in estimator.__mro__[1:]}
    classes = [item for item in in_the_reference() if inspect.isclass(item) and item not in bases]
    assert set(ESTIMATORS) < set(classes)
    assert [item.__name__ for item in classes if ">>> " not in item.__doc__] == []


def test_every_parameter_of_an_estimator_is_described():
    """A docstring may leave a parameter to that of an estimator before it in the list."""
    described = set()
    for estimator in ESTIMATORS:
        described |= described_parameters(estimator)
        assert set(estimator().get_params()) <= described
