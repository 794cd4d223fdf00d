"""What ``verbose=True`` and the command line show: a fit's progress, and then its summary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from daskclust.execution.callbacks import Callbacks, callbacks
from daskclust.explain import advice
from daskclust.io.credentials import printable
from daskclust.model.model import Model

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

    def remark(self, text: str) -> None:
        self.bar.console.print(text, highlight=False, markup=False, soft_wrap=True)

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


def print_summary(model: Model, console: Console | None = None, spell: Callable[[str], str] = str) -> None:
    """Print a table of the clusters in as many of the most telling columns as fit, and the lines below it."""
    console, sizes, names = console or Console(), model.cluster_sizes, model.schema.columns
    centers = model.schema.untransformed(model.centers[:MOST_CLUSTERS])
    texts = {a: [names[a], *(f"{x:.5g}" for x in centers[:, a])] for a in advice.telling_columns(model)}
    for c, (each, shares) in enumerate(zip(model.schema.categories, model.category_shares, strict=True)):
        if each.feature is None:
            cells = (
                f"{str(each.levels[row.argmax()])[:16]} {row.max():.0%}" for row in shares[:MOST_CLUSTERS]
            )
            texts[len(names) + c] = [str(each.name), *cells]
    order = advice.telling_order(model)
    room, shown = console.width - 22 - len(f"{sizes.max():,.12g}"), {}
    for a in order:
        column = list(map(printable, texts[a]))
        if (room := room - max(map(len, column)) - 2) < 0:
            break
        shown[a] = column
    n_hidden = len(texts) - len(shown)
    columns = [shown[a] for a in (shown if n_hidden else sorted(shown))]
    table, more = Table(box=None, pad_edge=False), ["…"] * bool(n_hidden)
    for heading in ["cluster", "size", "share", *(column[0] for column in columns), *more]:
        table.add_column(Text(heading), justify="right")
    for j, size in enumerate(sizes[:MOST_CLUSTERS]):
        cells = [column[j + 1] for column in columns]
        table.add_row(str(j), f"{size:,.12g}", f"{size / sizes.sum():.1%}", *map(Text, cells), *more)
    console.print(table)

    lines = [f"… and {len(sizes) - MOST_CLUSTERS:,} more clusters"] * (len(sizes) > MOST_CLUSTERS)
    if n_hidden:
        lines.append(f"These are the {len(shown)} most telling of {len(texts):,} columns.")
    for line in [*lines, advice.figures_line(model), *advice.decisions(model).values(), *advice.notes(model)]:
        console.print(printable(spell(line)), markup=False, highlight=False, emoji=False, soft_wrap=True)
