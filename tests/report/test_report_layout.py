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

A4 = 703  # pixels between the printed page's margins
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
# A report runs no script, so a page around it takes the measurements.
MEASURE = """
const faults = {};
for (const frame of document.querySelectorAll("iframe")) {
  const page = frame.contentDocument, found = faults[frame.id] = [], range = page.createRange();
  for (const details of page.querySelectorAll("details")) details.open = true;
  if (!page.querySelector("td")) found.push("no table");
  if (page.documentElement.scrollWidth > frame.clientWidth) found.push("the page overflows");
  for (const cell of page.querySelectorAll("td, th")) {
    const table = cell.closest("table").id, texts = page.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    if (cell.scrollWidth > cell.clientWidth + 1) found.push(`${table} overflows`);
    while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[\\w.,%]+/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (word[0].length <= 10 && range.getClientRects().length > 1) found.push(`${table} breaks ${word[0]}`);
    }
  }
}
document.body.textContent = JSON.stringify(faults);
"""


@pytest.fixture
def faults(tmp_path):
    """Gives what is wrong with each of some pages, on three screens and on paper."""
    if not (
        browser := next(
            filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
        )
    ):
        (pytest.fail if os.environ.get("DASKCLUST_TEST_EVERYTHING") else pytest.skip)(
            "needs Chromium on PATH"
        )

    def measure(pages):
        frames = ""
        for name, page in pages.items():
            printed = page.replace("@media print", "@media all").replace(
                "@media screen", "@media print"
            )
            for width in (400, A4, 1100, 1920):
                source = html.escape(printed if width == A4 else page)
                frames += f'<iframe id="{name} {width}" width="{width}" srcdoc="{source}"></iframe>'
        path = tmp_path / "frames.html"
        path.write_text(
            f'<meta charset="utf-8">{frames}<script>onload = () => {{{MEASURE}}}</script>', "utf-8"
        )
        as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [
            browser,
            *FLAGS.split(),
            *as_root,
            f"--user-data-dir={tmp_path / 'profile'}",
            path.as_uri(),
        ]
        dom = subprocess.run(
            command, capture_output=True, text=True, timeout=120, check=True
        ).stdout
        found = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom)[1]))
        return {name: sorted(set(each)) for name, each in found.items() if each}

    return measure


@pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")
def test_no_table_overflows_or_collapses(faults, tmp_path):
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
    table, pages = X.assign(**kept), {}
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
    found = faults(pages)
    assert any("outliers breaks" in each for each in found["squeezed 1100"])
    assert {name: each for name, each in found.items() if "squeezed" not in name} == {}
