"""The report as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from daskclust import TrimmedKMeans
from daskclust.report import write_report
from daskclust.report.changes import render_changes

# A printed page has this many pixels between its margins.
A4 = 703
# The pages are measured at these widths: a phone's, the printed page's, and two screens'.
WIDTHS = (400, A4, 1100, 1920)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
# A report runs no script, so a page around it takes the measurements.
MEASURE = """
// The words of up to ten letters that a cell breaks across lines.
function brokenWords(page, cell) {
  const broken = [];
  const range = page.createRange();
  const texts = page.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[\\w.,%]+/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (word[0].length <= 10 && range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}

function faultsOf(frame) {
  const page = frame.contentDocument;
  const faults = [];
  for (const details of page.querySelectorAll("details")) details.open = true;
  if (!page.querySelector("td")) faults.push("no table");
  if (page.documentElement.scrollWidth > frame.clientWidth) faults.push("the page overflows");
  for (const cell of page.querySelectorAll("td, th")) {
    const table = cell.closest("table").id;
    if (cell.scrollWidth > cell.clientWidth + 1) faults.push(`${table} overflows`);
    for (const word of brokenWords(page, cell)) faults.push(`${table} breaks ${word}`);
  }
  return faults;
}

onload = () => {
  const faults = {};
  for (const frame of document.querySelectorAll("iframe")) faults[frame.id] = faultsOf(frame);
  document.body.textContent = JSON.stringify(faults);
};
"""


@pytest.fixture
def browser():
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if shutil.which(name):
            return shutil.which(name)
    if os.environ.get("DASKCLUST_TEST_EVERYTHING"):
        pytest.fail("needs Chromium on PATH")
    pytest.skip("needs Chromium on PATH")


def as_printed(page):
    """The page with its rules for paper in force, and those for screens not."""
    return page.replace("@media print", "@media all").replace("@media screen", "@media print")


def layout_faults(pages, browser, folder):
    """What is wrong with each of some pages, under its name and each width at which it is."""
    frames = ""
    for name, page in pages.items():
        for width in WIDTHS:
            source = html.escape(as_printed(page) if width == A4 else page)
            frames += f'<iframe id="{name} {width}" width="{width}" srcdoc="{source}"></iframe>'
    path = folder / "frames.html"
    path.write_text(f'<meta charset="utf-8">{frames}<script>{MEASURE}</script>', "utf-8")

    command = [browser, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command.append(path.as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    faults_of_frame = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom)[1]))
    return {name: sorted(set(faults)) for name, faults in faults_of_frame.items() if faults}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")
def test_no_table_overflows_or_collapses(browser, tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        random.normal(size=(600, 4)) * [1, 1e6, 1e-4, 30],
        columns=["a", "revenue", "b", "long_" * 20],
    )
    kept = {
        f"kept_column_{i}": random.choice(["2 Adults No Kids", "Probable Homeowner", None], 600)
        for i in range(5)
    }
    kept["note"] = [f"https://example.org/{'x' * 200}{i} and some words" for i in range(600)]
    table = X.assign(**kept)
    pages = {}
    for k in (6, 34):
        model = TrimmedKMeans(k, alpha=0.01, init=X[:k], max_iter=2, scale="standard").fit(X)
        write_report(
            tmp_path / "report.html", model.rename_clusters({0: "W" * 150}), table, keep=list(kept)
        )
        pages[f"{k} clusters"] = (tmp_path / "report.html").read_text("utf-8")
    pages["changes"] = render_changes(
        model._model, model.digest(table, keep=list(kept)), [], []
    ).decode()
    pages["squeezed"] = pages["changes"].replace(
        "</style>", "#outliers .text { max-width: 20px; width: 20px }</style>"
    )
    faults = layout_faults(pages, browser, tmp_path)
    assert any("outliers breaks" in fault for fault in faults["squeezed 1100"])
    assert {name: faults[name] for name in faults if "squeezed" not in name} == {}
