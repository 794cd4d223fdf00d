"""What ``verbose=True`` and the command line show: a fit's progress, and then its summary. A notebook shows one too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from daskclust.execution.callbacks import Callbacks, callbacks
from daskclust.explain import advice
from daskclust.explain.digest import MOST_CLUSTERS, Digest
from daskclust.explain.influence import largest
from daskclust.explain.names import cluster_names, column_titles, plain_name, telling_numbers
from daskclust.explain.words import distinctive_words, text_column
from daskclust.io.credentials import printable
from daskclust.maths.records import Array
from daskclust.model.model import Model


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


def print_summary(
    model: Model,
    console: Console | None = None,
    spell: Callable[[str], str] = str,
    digest: Digest | None = None,
    stability: Array | None = None,
) -> None:
    """Print the clusters with their names and as many telling columns as fit. A `digest` adds their kept text."""
    console, sizes = console or Console(), model.cluster_sizes
    listed = largest(model, MOST_CLUSTERS)
    names = [one_line(name) for name in np.array(cluster_names(model), object)[listed]]
    texts = _columns(model, listed, digest)
    room, shown = console.width - 22 - len(f"{sizes.max():,.12g}"), {}
    scores = (
        []
        if stability is None
        else [["stability", *(f"{x:.2f}".replace("nan", "-") for x in stability[listed])]]
    )
    room -= len("  stability") * len(scores)
    for a, column in texts.items():
        if (room := room - max(map(len, column)) - 2) < 0:
            break
        shown[a] = column
    n_hidden = len(texts) - len(shown)
    columns = scores + [shown[a] for a in (shown if n_hidden else sorted(shown))]
    table, more = Table(box=None, pad_edge=False), ["…"] * bool(n_hidden)
    for heading in ["cluster", "size", "share", *(column[0] for column in columns), *more]:
        table.add_column(Text(heading), justify="right")
    for i, j in enumerate(listed):
        cells = [column[i + 1] for column in columns]
        table.add_row(str(j), f"{sizes[j]:,.12g}", f"{sizes[j] / sizes.sum():.1%}", *map(Text, cells), *more)
    console.print(table)

    n_more = np.count_nonzero(sizes) - len(listed)
    lines = [f"… and {n_more:,} more clusters"] * bool(n_more)
    lines += [f"These are the {len(shown)} most telling of {len(texts):,} columns."] * bool(n_hidden)
    words = distinctive_words(digest) if digest else {}
    quotes = _quotes(digest) if digest and words else {}
    for j, name in zip(listed.tolist(), names, strict=True):
        said = [name] * (name != plain_name(j)) + [", ".join(words.get(j, []))] * bool(words.get(j))
        lines += [f"{j:>3}: {'; '.join(said)}"] * bool(said)
        lines += [f"     “{_shortened(one_line(quotes[j]), console.width - 7)}”"] if j in quotes else []
    notes = map(spell, [advice.figures_line(model), *advice.decisions(model).values(), *advice.notes(model)])
    for line in [*lines, *notes]:
        console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)


def html_summary(model: Model) -> str:
    """What a notebook shows of a fitted model: its clusters, and any doubts."""
    sizes, names, listed = model.cluster_sizes, cluster_names(model), largest(model, MOST_CLUSTERS)
    rows = "".join(
        f'<tr><td>{j}</td><td style="text-align: left">{escape(names[j])}</td>'
        f"<td>{sizes[j]:,.12g}</td><td>{sizes[j] / sizes.sum():.1%}</td></tr>"
        for j in listed
    )
    n, doubts = (
        np.count_nonzero(sizes),
        [note for note in advice.notes(model) if isinstance(note, advice.Doubt)],
    )
    lines = [f"… and {n - len(listed):,} more clusters"] * int(n > len(listed)) + [
        advice.figures_line(model),
        *doubts,
    ]
    return (
        f"<div><p><b>{n:,} cluster{'s' * int(n > 1)}</b> by {model.title}</p><table><thead><tr><th>cluster</th>"
        f'<th style="text-align: left">name</th><th>size</th><th>share</th></tr></thead><tbody>{rows}</tbody></table>'
        f"{''.join(f'<p>{escape(line)}</p>' for line in lines)}</div>"
    )


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def one_line(text: Any) -> str:
    return printable(" ".join(str(text).split()))


def _columns(model: Model, listed: Array, digest: Digest | None) -> dict[int, list[str]]:
    """By position, a heading and a cell for each listed cluster: the most telling number and category in turn."""
    schema, weights = model.schema, model.cluster_sizes / model.cluster_sizes.sum()
    centers, titles = schema.untransformed(model.centers[listed]), column_titles(model)
    numbers = [(a, [titles[a], *(f"{x:.5g}" for x in centers[:, a])]) for a in telling_numbers(model)]
    categories = []
    for c, (each, shares) in enumerate(zip(schema.categories, model.category_shares, strict=True)):
        cells = [each.texts[row.argmax()][:16] for row in shares[listed]]
        # The model's shares are smoothed, so only counts of the rows are shown.
        if digest and set(listed) <= set((counts := digest.categories[each.name]).index):
            texts = [*each.texts, "(missing)"]
            cells = [
                f"{texts[n.argmax()][:16]} {n.max() / n.sum():.0%}" if n.any() else ""
                for n in counts.loc[listed].to_numpy()
            ]
        apart = weights @ np.abs(shares - weights @ shares).sum(axis=1)
        categories.append((-apart, schema.n_features + c, [each.name, *cells]))
    both = chain(*zip_longest(numbers, (each[1:] for each in sorted(categories))))
    return {a: list(map(one_line, column)) for a, column in filter(None, both)}


def _quotes(digest: Digest) -> dict[int, str]:
    """The kept text of each cluster's most typical row."""
    return dict(
        zip(digest.best.labels[::-1].tolist(), digest.best.keys[text_column(digest)][::-1], strict=True)
    )
