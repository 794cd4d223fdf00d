"""A model's clusters as a table, for a terminal or a notebook."""

from collections.abc import Callable
from html import escape
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskclust.explain import advice
from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest
from daskclust.explain.names import cluster_names, column_titles, plain_name, telling_numbers
from daskclust.explain.tally import MOST_CLUSTERS
from daskclust.explain.words import distinctive_words, text_column
from daskclust.io.credentials import printable
from daskclust.maths.records import Array
from daskclust.model.model import Model

UNSTABLE = 0.6  # a cluster of a lower stability is not to be relied on


def print_summary(
    model: Model,
    console: Console | None = None,
    spell: Callable[[str], str] = str,
    digest: Digest | None = None,
    stability: Array | None = None,
) -> None:
    """Print the clusters with their names and as many telling columns as fit. A `digest` adds their kept text."""
    console, listed, given = (
        console or Console(),
        largest(model, MOST_CLUSTERS),
        cluster_names(model),
    )
    names = {j: "" if given[j] == plain_name(j) else one_line(given[j]) for j in listed.tolist()}
    short = [_shortened(name, console.width // 3) for name in names.values()]
    columns = _first_columns(model.cluster_sizes, listed, short, stability)
    texts = _telling_columns(model, listed, digest)
    ends = np.cumsum([max(map(cell_len, column)) + 2 for column in [*columns, *texts.values()]])
    shown = list(texts)[: (ends[len(columns) :] < console.width).sum()]
    is_part = len(shown) < len(texts)
    columns += [texts[a] for a in (shown if is_part else sorted(shown))]
    columns += [["…"] * (len(listed) + 1)] * is_part
    table = Table(box=None, pad_edge=False)
    for heading, *cells in columns:
        table.add_column(Text(heading), justify="left" if cells == short else "right")
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*map(Text, row))
    console.print(table)

    lines = _more_clusters(model, listed)
    lines += [f"Only the most telling columns fit here: {len(shown)} of {len(texts):,}."] * is_part
    if stability is not None and (stability[listed] < UNSTABLE).any():
        lines += [
            f"A cluster with a stability under {UNSTABLE} is seldom found again in other samples: do not rely on it."
        ]
    words = distinctive_words(digest) if digest else {}
    quotes = _quotes(digest) if digest and words else {}
    for j, name in names.items():
        said = [name] * (name not in short) + [", ".join(words.get(j, []))] * bool(words.get(j))
        lines += [f"{j:>3}: {'; '.join(said)}"] * bool(said)
        lines += (
            [f"     “{_shortened(one_line(quotes[j]), console.width - 7)}”"] if j in quotes else []
        )
    notes = map(
        spell, [advice.figures_line(model), *advice.decisions(model).values(), *advice.notes(model)]
    )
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
    n, lines = np.count_nonzero(sizes), [*_more_clusters(model, listed), advice.figures_line(model)]
    lines += [note for note in advice.notes(model) if isinstance(note, advice.Doubt)]
    return (
        f"<div><p><b>{n:,} cluster{'s' * int(n > 1)}</b> by {model.title}</p><table><thead><tr><th>cluster</th>"
        f'<th style="text-align: left">name</th><th>size</th><th>share</th></tr></thead><tbody>{rows}</tbody></table>'
        f"{''.join(f'<p>{escape(line)}</p>' for line in lines)}</div>"
    )


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def one_line(text: Any) -> str:
    return printable(" ".join(str(text).split()))


def _more_clusters(model: Model, listed: Array) -> list[str]:
    n_more = np.count_nonzero(model.cluster_sizes) - len(listed)
    return [f"… and {n_more:,} more clusters"] if n_more else []


def _first_columns(
    sizes: Array, listed: Array, names: list[str], stability: Array | None
) -> list[list[str]]:
    """Those that are always shown, each as a heading and a cell for each listed cluster."""
    columns = [["cluster", *map(str, listed)], *[["name", *names]] * any(names)]
    columns.append(["size", *(f"{n:,.12g}" for n in sizes[listed])])
    columns.append(["share", *(f"{share:.1%}" for share in sizes[listed] / sizes.sum())])
    if stability is not None:
        columns.append(["stability", *(f"{x:.2f}".replace("nan", "-") for x in stability[listed])])
    return columns


def _telling_columns(model: Model, listed: Array, digest: Digest | None) -> dict[int, list[str]]:
    """By position, a heading and a cell for each listed cluster: the most telling number and category in turn."""
    schema, weights = model.schema, model.cluster_sizes / model.cluster_sizes.sum()
    centers, titles = schema.untransformed(model.centers[listed]), column_titles(model)
    numbers = [
        (a, [titles[a], *(f"{x:.5g}" for x in centers[:, a])]) for a in telling_numbers(model)
    ]
    telling, others = [], []
    for c, (each, shares) in enumerate(zip(schema.categories, model.category_shares, strict=True)):
        cells = [each.texts[row.argmax()][:16] for row in shares[listed]]
        # The model's shares are smoothed, so only counts of the rows are shown.
        if digest and set(listed) <= set((counts := digest.categories[each.name]).index):
            texts = [*each.texts, "(missing)"]
            cells = [
                f"{texts[n.argmax()][:16]} {n.max() / n.sum():.0%}" if n.any() else ""
                for n in counts.loc[listed].to_numpy()
            ]
        position, column = schema.n_features + c, [each.name, *cells]
        if each.counted and (apart := weights @ np.abs(shares - weights @ shares).sum(axis=1)):
            telling.append((-apart, position, column))
        else:
            others.append((position, column))
    both = chain(*zip_longest(numbers, (each[1:] for each in sorted(telling))), others)
    return {a: list(map(one_line, column)) for a, column in filter(None, both)}


def _quotes(digest: Digest) -> dict[int, str]:
    """The kept text of each cluster's most typical row."""
    labels, texts = digest.best.labels.tolist(), digest.best.keys[text_column(digest)]
    return dict(zip(labels[::-1], texts[::-1], strict=True))
