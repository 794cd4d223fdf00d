"""What ``verbose=True`` and the command line show: a fit's progress, and then its summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from daskclust.credentials import printable
from daskclust.execution.callbacks import Callbacks, callbacks

MOST_CLUSTERS = 30  # in the table


class _Display(Callbacks):
    """A live bar on a terminal or in a notebook; in a log, a line for each pass."""

    wants_chunks = True

    def __init__(self, bar: Progress) -> None:
        self.bar, self.task = bar, bar.add_task("start", total=None)
        self.name, self.counts, self.value = "start", "", ""

    def phase(self, name: str) -> None:
        self.name, self.counts = name, ""
        self.bar.reset(self.task, total=None)
        self._show()

    def chunks(self, n_pass: int, done: int, total: int) -> None:
        finished = f"pass {n_pass}, {total}/{total} chunks"
        again, self.counts = self.counts == finished, f"pass {n_pass}, {done}/{total} chunks"
        self._show(completed=done, total=total)
        if self.bar.disable and done == total and not again:
            self.bar.console.print(f"{self.name}: {self.counts}", highlight=False)

    def objective(self, value: float) -> None:
        self.value = f"objective {value:.10g}"
        self._show()
        if self.bar.disable:
            self.bar.console.print(f"{self.name}: {self.value}", highlight=False)

    def _line(self) -> str:
        return f"{self.name}: {', '.join(filter(None, [self.counts, self.value]))}"

    def _show(self, **counts: Any) -> None:
        self.bar.update(self.task, description=self._line(), **counts)


@contextmanager
def shown() -> Iterator[None]:
    """Show the phase, pass, chunks and objective of the fits within, on standard error."""
    if callbacks.get().wants_chunks:
        yield
        return
    console = Console(stderr=True)
    columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}")
    live = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, disable=not live, redirect_stdout=False) as bar:
        token = callbacks.set(_Display(bar))
        try:
            yield
        finally:
            callbacks.reset(token)


def print_summary(summary: dict[str, Any], console: Console | None = None) -> None:
    """Print a model's `summary()` as a table of clusters, with the trimmed count and any notes.

    Parameters
    ----------
    summary : dict
        What a fitted estimator's ``summary()`` returns.
    console : rich.console.Console, optional
        Where to print; standard output by default.
    """
    console, sizes = console or Console(), summary["cluster_sizes"]
    names = summary["columns"] or [f"x{i}" for i in range(len(summary["cluster_centers"][0]))]
    names = [printable(name) for name in names]
    cells = [[f"{value:.5g}" for value in center] for center in summary["cluster_centers"][:MOST_CLUSTERS]]
    table, room, shown_names = (
        Table(box=None, pad_edge=False),
        console.width - 22 - len(f"{max(sizes):,.12g}"),
        [],
    )
    for name, column in zip(names, zip(*cells, strict=True), strict=True):
        if (room := room - max(map(len, (name, *column))) - 2) < 0:
            break
        shown_names.append(name)
    more = ["…"] * (len(shown_names) < len(names))
    for heading in ["cluster", "size", "share", *shown_names, *more]:
        table.add_column(Text(heading), justify="right")
    for j, (size, center) in enumerate(zip(sizes, cells, strict=False)):
        table.add_row(str(j), f"{size:,.12g}", f"{size / sum(sizes):.1%}", *center[: len(shown_names)], *more)
    console.print(table)

    lines = [f"… and {len(sizes) - MOST_CLUSTERS} more clusters"] * (len(sizes) > MOST_CLUSTERS)
    counts = [f"{summary['n_rows']:,} rows"]
    counts += [f"{summary['n_trimmed']:,} trimmed"] if "n_trimmed" in summary else []
    counts += [f"{summary['n_skipped']:,} skipped as missing"] * bool(summary["n_skipped"])
    name = "log_likelihood" if "log_likelihood" in summary else "inertia"
    lines.append(
        f"{', '.join(counts)}; {name.replace('_', '-')} {summary[name]:.10g}; "
        f"steps {summary['n_iter']}, passes {summary['n_passes']}"
    )
    for line in lines + summary["notes"]:
        console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)
