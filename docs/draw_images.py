"""Redraw the pictures of the README and the tutorials.

    python docs/draw_images.py FOLDER [NAME ...]

FOLDER is where you followed the README and the tutorials on customers and topics. The picture of
the report needs Chromium.
"""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import daskclust
from daskclust.plots import plot_clusters, plot_neighbours

DOCS = Path(__file__).resolve().parent
IMAGES = DOCS / "images"


def shrink(path: Path) -> None:
    """Store a picture with a palette, which takes about a third of the space."""
    picture = Image.open(path).convert("RGB")
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def save(figure: Figure, name: str) -> None:
    path = IMAGES / f"{name}.png"
    figure.savefig(path, dpi=100, bbox_inches="tight")
    shrink(path)


def report(folder: Path) -> None:
    path = IMAGES / "report.png"
    page = (folder / "out/report.html").as_uri()
    # The sandbox cannot start in most containers, and the page runs no script.
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1080,880"]
    subprocess.run(["chromium", *options, f"--screenshot={path}", page], check=True)
    shrink(path)


def customers(folder: Path) -> None:
    # The tutorial goes on to update the model that has the names, so the one before it is drawn.
    model = daskclust.load(folder / "three/model.json")
    table = pd.read_parquet(folder / "december.parquet")
    labels = model.predict(table)
    figure, ax = plt.subplots(figsize=(7, 3.6))
    for label, name in enumerate(["One-time", "Regulars", "Lapsed"]):
        ax.scatter("recency", "frequency", data=table[labels == label], s=6, label=name)
    trimmed = table[labels == -1]
    ax.scatter("recency", "frequency", data=trimmed, s=16, c="k", marker="x", label="Trimmed")
    ax.set(xlabel="Days since the last order", ylabel="Orders", yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.legend()
    save(figure, "customers")


def topics(folder: Path) -> None:
    model = daskclust.load(folder / "topics/model.json")
    ax = plot_neighbours(model, daskclust.read(folder / "sentences.parquet"))
    save(ax.figure, "topics")


def outliers(folder: Path) -> None:
    """The tutorial needs no files, so its own code is run."""
    page = (DOCS / "tutorials/outliers.md").read_text()
    variables: dict = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        # The tutorial's code writes files, which must not land among the sources.
        with contextlib.chdir(folder):
            exec(code, variables)
    save(variables["selection"].plot().figure, "outliers-selection")
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
    for ax, (name, model) in zip(axes, variables["models"].items(), strict=True):
        plot_clusters(model, variables["X"], ax).set_title(name, loc="left")
        if ax.get_legend():
            ax.get_legend().remove()
    save(figure, "outliers")


if __name__ == "__main__":
    drawings = {draw.__name__: draw for draw in (report, customers, topics, outliers)}
    for name in sys.argv[2:] or drawings:
        drawings[name](Path(sys.argv[1]).resolve())
