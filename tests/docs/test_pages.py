"""Run the examples of the README and the manual, and check the output that they show.

Each page runs from top to bottom, in an empty folder and in this process.

- In a `console` block, a line that starts with `$ ` is a command, and its output follows. An `sh`
  block has only commands. They may be `daskclust` or `python -c`.
- The `python` blocks of a page share their variables. A `text` block right after one is its output.
- In output, `...` stands for anything, line breaks do not count, and numbers need only be close.
  Where a page shows no output, the example only has to succeed.

A comment on the line before a block changes how it runs:

    <!-- test: skip, and the reason -->     The block is not run.
    <!-- test: NAME -->                     The function NAME of `page_setups` runs in its place.
"""

import contextlib
import io
import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import page_setups
import pytest
from typer.testing import CliRunner

from daskclust.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES.remove(ROOT / "docs/cli.md")  # test_guides.py runs this page, and api.md's doctests.

# These pages take long, and run on made-up data with no output to compare.
SLOW = {
    "docs/cluster.md",
    "docs/recipes.md",
    "docs/tutorials/larger-than-memory.md",
    "docs/tutorials/topics.md",
}

# These commands install, build or measure, and so are never run.
NOT_RUN = ("pip ", "make ", "pytest ", "python -m benchmarks")

# Processors round differently, which can move a few rows to another cluster.
TOLERANCE = 0.03

BLOCK = re.compile(
    r"(?:^<!-- test: (?P<marker>[^\n]*) -->\n+)?"
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|\w+|[^\s─]")


@dataclass
class Example:
    language: str
    code: str
    output: str = ""


def tokens_agree(shown, printed):
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return shown == printed
    decimals = len(shown.partition(".")[2])
    rounding = 1.5 * 10**-decimals if decimals else 0
    values = [float(text.replace(",", "")) for text in (shown, printed)]
    return math.isclose(*values, rel_tol=TOLERANCE, abs_tol=rounding)


def output_agrees(shown, printed):
    """Whether the parts of `shown` between its wildcards make up `printed`, in their order."""
    tokens = TOKEN.findall(printed)
    starts = [0]
    for part in shown.split("..."):
        wanted = TOKEN.findall(part)
        ends = [
            start + len(wanted)
            for start in starts
            if start + len(wanted) <= len(tokens)
            and all(map(tokens_agree, wanted, tokens[start : start + len(wanted)]))
        ]
        if not ends:
            return False
        starts = range(ends[0], len(tokens) + 1)
    return ends[-1] == len(tokens)


def examples_in(block):
    """The Python code of a block, or each of its commands."""
    if block["language"] == "python":
        return [Example("python", block["code"], block["output"] or "")]
    code = block["code"].replace("\\\n", " ")
    if block["language"] == "sh":
        return [Example("shell", line) for line in code.splitlines() if line.strip()]
    if block["language"] == "console":
        sessions = re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]
        return [Example("shell", *session.split("\n", 1)) for session in sessions]
    return []


def run_python(code, variables):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, variables)
    return printed.getvalue()


def run_command(example):
    words = shlex.split(example.code, comments=True)
    if not words or example.code.startswith(NOT_RUN):
        return ""
    if words[:2] == ["python", "-c"]:
        return run_python(words[2], {})
    assert words[0] == "daskclust", f"mark this block to be skipped or replaced: {example.code}"
    assert "://" not in example.code, f"mark this block, which needs a network: {example.code}"
    is_redirected = words[-2:-1] == [">"]
    result = CliRunner().invoke(app, words[1:-2] if is_redirected else words[1:])
    expected_status = 1 if "Error:" in example.output else 0
    assert result.exit_code == expected_status, f"{example.code}\n{result.output}"
    if is_redirected:
        Path(words[-1]).write_text(result.stdout)
        return result.stderr
    return re.sub(r"daskclust: compiling kernels.*", "", result.output)


def run_page(text, session):
    for block in BLOCK.finditer(text):
        marker = block["marker"]
        if marker and marker.startswith("skip"):
            continue
        if marker:
            getattr(page_setups, marker)(session)
            continue
        for example in examples_in(block):
            if example.language == "python":
                printed = run_python(example.code, session.variables)
            else:
                printed = run_command(example)
            if example.output.strip() and session.has_the_pages_data:
                assert output_agrees(example.output, printed), f"{example.code}\n{printed}"


def pages_with_examples():
    pages = []
    for path in PAGES:
        name = path.relative_to(ROOT).as_posix()
        if any(map(examples_in, BLOCK.finditer(path.read_text(encoding="utf-8")))):
            pages.append(pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []))
    return pages


@pytest.fixture
def session(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with page_setups.Session(request) as session:
        yield session
    plt.close("all")


@pytest.mark.parametrize("page", pages_with_examples())
def test_the_examples_run_and_print_what_is_shown(page, session):
    if page in page_setups.BEFORE_PAGE:
        page_setups.BEFORE_PAGE[page](session)
    run_page((ROOT / page).read_text(encoding="utf-8"), session)


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("1,000 rows:\n3 clusters, at -0.5.", True),
        ("1,010 rows: 3 clusters, at -0.6.", True),
        ("... 3 clusters ...", True),
        ("1,100 rows: ...", False),
        ("... 4 clusters ...", False),
        ("... at 0.5.", False),
        ("... 3 clusters", False),
        ("3 clusters ...", False),
        ("... clusters ... rows ...", False),
    ],
)
def test_output_may_differ_only_by_rounding_and_wildcards(shown, agrees):
    assert output_agrees(shown, "1,000 rows: 3 clusters, at -0.5.\n") == agrees


@pytest.mark.parametrize(
    "page",
    [
        "```python\nprint(2 + 2)\n```\n\n```text\n5\n```\n",
        "```console\n$ daskclust --version\nanother program\n```\n",
        "```sh\ndaskclust fit absent.csv -o out\n```\n",
        "```sh\ndaskclust --version memory://folder\n```\n",
        "```sh\nunknown-program\n```\n",
    ],
)
def test_a_false_page_fails(page, session):
    with pytest.raises(AssertionError):
        run_page(page, session)
