"""What the user sees: progress on a terminal's stderr, and then a summary or JSON on stdout."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from daskclust.cli.wording import with_flags
from daskclust.io.credentials import printable

_NAMES_SHOWN = 30


@contextmanager
def fitting(verbose: bool) -> Iterator[None]:
    """Show the phase, pass, chunks and objective of a fit."""
    from daskclust.explain import progress

    with progress.shown() if verbose or sys.stderr.isatty() else nullcontext():
        yield


@contextmanager
def bar(
    title: str, chunks: int | None = None, verbose: bool = False
) -> Iterator[Callable[[int], None]]:
    """Show a bar (in a verbose log, its title), and give the function that hears how many chunks are done."""
    columns = [*Progress.get_default_columns()[:2], *([MofNCompleteColumn()] if chunks else [])]
    hidden = not sys.stderr.isatty()
    if hidden and verbose:
        print(title, file=sys.stderr)
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=hidden
    ) as progress:
        task = progress.add_task(title, total=chunks)
        yield lambda n_done: progress.update(task, completed=n_done)


def print_json(result: dict[str, Any]) -> None:
    notes = {"notes": [with_flags(note) for note in result["notes"]]} if "notes" in result else {}
    print(json.dumps(result | notes, allow_nan=False))


def print_fit(
    result: dict[str, Any], as_json: bool, model: Any, digest: Any, stability: Any = None
) -> None:
    """Print what `fit` or `select` found and wrote."""
    from daskclust.explain.advice import summary
    from daskclust.explain.summary import print_summary

    if as_json:
        if stability is not None:
            result["stability"] = [
                None if math.isnan(each) else each for each in stability.tolist()
            ]
        return print_json(summary(model) | result)
    _print_input(result, model)
    print_summary(model, Console(), with_flags, digest, stability)
    if selection := result.get("selection"):
        print(f"{'Chosen' if selection['clear'] else 'No clear choice'}: {selection['reason']}")
    print_written(result["files"], result["output"])


def print_prediction(result: dict[str, Any], as_json: bool, model: Any) -> None:
    """Print what `predict` found and wrote."""
    from daskclust.explain.names import plain_name
    from daskclust.explain.summary import one_line
    from daskclust.explain.tally import MOST_CLUSTERS

    if as_json:
        return print_json(result)
    _print_input(result, model)
    print(f"Labelled {result['n_rows']:,} rows.")
    for label, size in enumerate(result["cluster_sizes"][:MOST_CLUSTERS]):
        name = one_line(model.names[label])
        print(f"  cluster {label}: {size:,}" + f" ({name})" * (name != plain_name(label)))
    if others := result["cluster_sizes"][MOST_CLUSTERS:]:
        print(f"  {len(others):,} more clusters: {sum(others):,}")
    print(f"  trimmed: {result['n_trimmed']:,}\n  skipped: {result['n_skipped']:,}")
    for note in result["notes"]:
        print(printable(with_flags(note)))
    print_written(result["files"], result["output"])


def print_written(files: list[str], folder: str) -> None:
    print(f"Wrote {', '.join(files)} to {printable(folder)}")


def _print_input(result: dict[str, Any], model: Any) -> None:
    from daskclust.explain.names import used_columns

    if result["array"]:
        print(f"Array: {printable(result['array'])}")
    if columns := result.get("columns") if model.schema.names is None else used_columns(model):
        print(f"Columns used: {_some(columns)}")
    if result["left_out"]:
        print(
            f"Left out: {_some([f'{name} ({kind})' for name, kind in result['left_out'].items()])}"
        )
    if (compensated := result["reading"].get("compensate")) is not None:
        print(f"Spillover: {'compensated' if compensated else 'not compensated'}")
    if result["n_blank_rows"]:
        print(f"Blank rows, labelled -2: {result['n_blank_rows']:,}.")


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return printable(", ".join(map(str, names[:_NAMES_SHOWN]))) + (
        f" and {rest:,} more" if rest > 0 else ""
    )
