"""What the user sees: progress on a terminal's stderr, and then a summary or JSON on stdout."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from daskclust.cli.wording import with_flags
from daskclust.credentials import printable

_NAMES_SHOWN = 30


def passes_shown(verbose: bool) -> AbstractContextManager[Any]:
    """Show the phase, pass, chunks and objective of the library's passes."""
    from daskclust import progress

    return progress.shown() if verbose or sys.stderr.isatty() else nullcontext()


@contextmanager
def bar(title: str, chunks: int | None = None, verbose: bool = False) -> Iterator[Callable[[Any], None]]:
    """Show a bar (in a verbose log, its title), and give the function that moves it on by a chunk."""
    columns = [*Progress.get_default_columns()[:2], *([MofNCompleteColumn()] if chunks else [])]
    hidden = not sys.stderr.isatty()
    if hidden and verbose:
        print(title, file=sys.stderr)
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden) as progress:
        task = progress.add_task(title, total=chunks)
        yield lambda chunk: progress.advance(task)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_result(result: dict[str, Any], as_json: bool) -> None:
    """Print what `fit`, `select` or `predict` found and wrote."""
    if "notes" in result:
        result = result | {"notes": [with_flags(note) for note in result["notes"]]}
    if as_json:
        print_json(result)
        return

    from daskclust.progress import print_summary

    if result.get("array"):
        print(f"Array: {printable(result['array'])}")
    if result["columns"]:
        print(f"Columns used: {_some(result['columns'])}")
    if result["left_out"]:
        print(f"Left out: {_some([f'{name} ({kind})' for name, kind in result['left_out'].items()])}")
    if result["n_blank_rows"]:
        print(f"Blank rows, labelled -2: {result['n_blank_rows']:,}.")
    if "cluster_centers" in result:
        print_summary(result, Console())
    else:
        print(f"Labelled {result['n_rows']:,} rows.")
        for label, size in enumerate(result["cluster_sizes"]):
            print(f"  cluster {label}: {size:,}")
        print(f"  trimmed: {result['n_trimmed']:,}\n  skipped: {result['n_skipped']:,}")
    if selection := result.get("selection"):
        print(f"{'Chosen' if selection['clear'] else 'No clear choice'}: {selection['reason']}")
    print(f"Wrote {', '.join(result['files'])} to {printable(result['output'])}")


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return printable(", ".join(map(str, names[:_NAMES_SHOWN]))) + (f" and {rest:,} more" if rest > 0 else "")
