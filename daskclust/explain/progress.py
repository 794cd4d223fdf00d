"""A fit's progress, as ``verbose=True`` and the command line show it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from daskclust.execution.callbacks import Callbacks, callbacks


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

    def _show(self, **counts: Any) -> None:
        line = f"{self.name}: {', '.join(filter(None, [self.counts, self.value]))}"
        self.bar.update(self.task, description=line, **counts)


@contextmanager
def shown() -> Iterator[None]:
    """Show the phase, pass, chunks and objective of the fits within, on standard error."""
    if callbacks.get().wants_chunks:
        yield
        return
    console = Console(stderr=True)
    columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}")
    live = console.is_terminal or console.is_jupyter
    with Progress(
        *columns, console=console, transient=True, disable=not live, redirect_stdout=False
    ) as bar:
        token = callbacks.set(_Display(bar))
        try:
            yield
        finally:
            callbacks.reset(token)
