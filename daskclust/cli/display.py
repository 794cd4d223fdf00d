"""Show progress on stderr while a command works, and print a result as JSON on stdout."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from daskclust.cli.wording import with_flags


class _Pipe(io.FileIO):
    """An output whose reader may leave early, as `head` does. The rest is then dropped."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def prepare_stdout() -> None:
    """Make stdout take any name, and let a command finish if nobody reads on.

    A pipe's own encoding, such as cp1252 on Windows, cannot hold every name. To replace the letters
    that it lacks would change the meaning of the query that `sql` prints.
    """
    if not sys.stdout.isatty():
        pipe = _Pipe(sys.stdout.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(pipe), "utf-8", line_buffering=True)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]


def fitting(verbose: bool) -> AbstractContextManager[object]:
    """Show the phase, pass, chunks and objective of a fit, on a terminal or when `verbose`."""
    from daskclust.explain import progress

    if verbose or sys.stderr.isatty():
        return progress.shown()
    return nullcontext()


@contextmanager
def bar(
    title: str, n_chunks: int | None = None, verbose: bool = False
) -> Iterator[Callable[[int], None]]:
    """Show a bar, and give a function to call with the number of chunks that are done.

    Off a terminal there is no bar, and `verbose` prints the title in its place.
    """
    is_terminal = sys.stderr.isatty()
    if verbose and not is_terminal:
        print(title, file=sys.stderr)
    title_column, bar_column, *_ = Progress.get_default_columns()
    columns = [title_column, bar_column]
    if n_chunks:
        columns.append(MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not is_terminal) as progress:
        task = progress.add_task(title, total=n_chunks)
        yield lambda n_done: progress.update(task, completed=n_done)


def print_json(result: dict[str, Any]) -> None:
    """Print one JSON object, in whose notes the parameters are spelled as flags."""
    if "notes" in result:
        result = result | {"notes": [with_flags(note) for note in result["notes"]]}
    print(json.dumps(result, allow_nan=False))
