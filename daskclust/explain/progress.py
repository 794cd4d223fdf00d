"""A fit's progress, as ``verbose=True`` and the command line show it."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from daskclust.execution.callbacks import Callbacks, callbacks

# The bar is this many characters wide.
BAR_WIDTH = 20


@contextmanager
def shown() -> Iterator[None]:
    """Show the phase, pass, chunks and objective of the fits within, on standard error."""
    is_shown_already = callbacks.get().wants_chunks
    if is_shown_already:
        yield
        return
    with _progress_bar() as bar:
        token = callbacks.set(_Display(bar))
        try:
            yield
        finally:
            callbacks.reset(token)


def _progress_bar() -> Progress:
    """A bar that is live on a terminal or in a notebook, and disabled in a log."""
    console = Console(stderr=True)
    is_live = console.is_terminal or console.is_jupyter
    return Progress(
        TimeElapsedColumn(),
        BarColumn(BAR_WIDTH),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not is_live,
        redirect_stdout=False,
    )


class _Display(Callbacks):
    """Moves a live bar. If the bar is disabled, it prints a line for each pass and each step."""

    wants_chunks = True

    def __init__(self, bar: Progress) -> None:
        self.bar = bar
        self.phase_name = "start"
        self.chunks_text = ""
        self.objective_text = ""
        self.task = bar.add_task(self.phase_name, total=None)

    def phase(self, name: str) -> None:
        self.phase_name = name
        self.chunks_text = ""
        self.bar.reset(self.task, total=None)
        self.bar.update(self.task, description=self._description())

    def remark(self, text: str) -> None:
        self.bar.console.print(text, highlight=False, markup=False, soft_wrap=True)

    def chunks(self, n_pass: int, done: int, total: int) -> None:
        text = f"pass {n_pass}, {done}/{total} chunks"
        is_news = text != self.chunks_text
        self.chunks_text = text
        self.bar.update(self.task, description=self._description(), completed=done, total=total)
        if done == total and is_news:
            self._log(text)

    def objective(self, value: float) -> None:
        self.objective_text = f"objective {value:.10g}"
        self.bar.update(self.task, description=self._description())
        self._log(self.objective_text)

    def _description(self) -> str:
        details = [text for text in (self.chunks_text, self.objective_text) if text]
        return f"{self.phase_name}: {', '.join(details)}"

    def _log(self, text: str) -> None:
        if self.bar.disable:
            self.bar.console.print(f"{self.phase_name}: {text}", highlight=False)
