"""The table of formats is consistent. Readers are named in strings, which no linter checks."""

import inspect
import pkgutil

import pytest

from daskclust.io.readers.formats import FORMATS


@pytest.mark.parametrize("format_", FORMATS, ids=lambda format_: format_.name)
def test_each_format_names_a_reader(format_):
    reader = pkgutil.resolve_name(format_.reader)
    assert list(inspect.signature(reader).parameters) == ["inputs", "options"]


def test_no_two_formats_share_a_name_or_an_extension():
    names = [format_.name for format_ in FORMATS]
    suffixes = [suffix for format_ in FORMATS for suffix in format_.suffixes]
    assert len(set(names)) == len(names)
    assert len(set(suffixes)) == len(suffixes)
