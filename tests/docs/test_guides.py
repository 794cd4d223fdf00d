"""The guides to Python and to the command line show what their examples really print."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from daskclust.cli import COMMANDS, app

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def code_on(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def test_the_python_guide_prints_what_it_shows():
    examples = doctest.DocTestParser().get_doctest(code_on("api.md", "pycon"), {}, "api", "api", 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.DocTestRunner(optionflags=flags).run(examples)
    assert results.attempted
    assert not results.failed


def test_the_command_guide_prints_what_it_shows():
    sessions = code_on("cli.md", "console").split("$ daskclust ")[1:]
    assert sessions
    for session in sessions:
        command, _, shown = session.partition("\n")
        result = CliRunner().invoke(app, shlex.split(command))
        assert result.exit_code == 0, result.output
        matches = doctest.OutputChecker().check_output(shown, result.output, doctest.ELLIPSIS)
        assert matches, result.output


@pytest.mark.parametrize("name", COMMANDS)
def test_the_other_examples_use_flags_that_exist(name):
    """These name the reader's own files, so they cannot be run. Help comes after the parsing."""
    in_guide = re.findall(rf"^daskclust ({name} .*)", code_on("cli.md", "sh"), re.MULTILINE)
    for command in in_guide + COMMANDS[name].EXAMPLES:
        result = CliRunner().invoke(app, [*shlex.split(command, comments=True), "--help"])
        assert result.exit_code == 0, result.output
