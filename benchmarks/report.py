"""Write results as the tables and the chart of performance.md.

performance.json keeps the latest results of each suite.
"""

import json
import re
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

HEADER = ("Work", "Cores", "daskclust", "Against", "Ratio", "Notes")


@dataclass(frozen=True)
class Row:
    """One measurement. With a `rival`, the ratio is how many times faster than it daskclust is."""

    work: str
    cores: int
    ours: str
    against: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None
    notes: str = ""
    rival: str = ""

    def cells(self) -> list[str]:
        ratio = "" if self.ratio is None else f"{figure(self.ratio)}×"
        return [self.work, str(self.cores), self.ours, self.against, ratio, self.notes]

    def verdict(self) -> str:
        """For whoever runs the benchmarks. The manual has no use for targets."""
        if self.met is None:
            return ""
        return f"target {self.target}: {'met' if self.met else 'MISSED'}"


def figure(value: float) -> str:
    """Three digits, and no exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def contest(
    work: str,
    cores: int,
    ours: float,
    peers: dict[str, float],
    unit: str,
    goal: float | None,
    notes: str = "",
    exact: bool = True,
) -> Row:
    """Our time against the fastest peer's.

    Goals are set for one core, and count only for an `exact` result.
    """
    if not peers:
        return Row(work, cores, f"{figure(ours)} {unit}", "not run", notes=notes)
    # A peer whose time is NaN counts as the fastest, which voids the ratio.
    rival = min(peers, key=lambda name: np.nan_to_num(peers[name]))
    ratio = peers[rival] / ours
    against = "; ".join(f"{name} {figure(time)} {unit}" for name, time in peers.items())
    row = Row(work, cores, f"{figure(ours)} {unit}", against, ratio, notes=notes, rival=rival)
    if goal and cores == 1:
        return replace(row, target=f"{goal:g}×", met=bool(ratio >= goal and exact))
    return row


def publish(folder: Path, suite: str, rows: list[Row]) -> None:
    """Replace the suite's table, or append it if the page has none, and redraw the chart."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    page = folder / "performance.md"
    store = folder / "performance.json"
    begin = f"<!-- {suite} -->"
    end = f"<!-- /{suite} -->"
    text = page.read_text("utf-8") if page.exists() else "# Performance\n"
    if begin not in text:
        text += f"\n{begin}{end}\n"
    block = f"{begin}\n\n{_table(rows)}\n\n{end}"
    page.write_text(re.sub(f"{begin}.*?{end}", lambda _: block, text, flags=re.DOTALL), "utf-8")

    results = json.loads(store.read_text()) if store.exists() else {}
    results[suite] = [asdict(row) for row in rows]
    store.write_text(json.dumps(results, indent=1) + "\n")
    all_rows = [Row(**fields) for stored in results.values() for fields in stored]
    contests = [row for row in all_rows if row.rival and row.ratio > 0]
    if contests:
        _chart(contests, folder / "images" / "performance.png")


def _table(rows: list[Row]) -> str:
    columns = [
        column
        for column in zip(HEADER, *(row.cells() for row in rows), strict=True)
        if any(column[1:])
    ]
    columns = [column for column in columns if column[0] != "Cores" or len(set(column[1:])) > 1]
    header, *body = zip(*columns, strict=True)
    # A further peer of the same fit repeats neither the work nor our time.
    body = [
        ("", "", *cells[2:]) if cells[:2] == above[:2] and header[1] != "Cores" else cells
        for above, cells in pairwise([header, *body])
    ]
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *body))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def _chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.cores == 1]
    labels = [f"{row.work} (vs {row.rival})" for row in rows]
    ratios = [row.ratio or 1.0 for row in rows]
    chart = Figure(figsize=(10, 1.2 + 0.33 * len(rows)), layout="constrained")
    axes = chart.subplots()
    colors = ["#1f77b4" if ratio >= 1 else "#d95f02" for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.bar_label(bars, [f"{figure(ratio)}×" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 3, max(*ratios, 1) * 2.5))
    axes.set_xlabel("How many times faster daskclust is, on one core")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=130)
