"""A model's clusters as a table, for a terminal or a notebook."""

from collections.abc import Callable
from html import escape
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskclust.explain import advice
from daskclust.explain.columns import column_titles, telling_numbers
from daskclust.explain.decisions import decisions
from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest_clusters, n_occupied
from daskclust.explain.merged import gaps_sentence
from daskclust.explain.names import cluster_names
from daskclust.explain.notes import Doubt, counted
from daskclust.explain.phrases import plain_name
from daskclust.explain.tally import MOST_CLUSTERS
from daskclust.explain.trimmed import trimmed_sentence
from daskclust.explain.words import distinctive_words, text_column
from daskclust.io.credentials import printable
from daskclust.maths.records import Array
from daskclust.model.category import Category
from daskclust.model.model import Model

# A cluster of a lower stability than this is not to be relied on.
UNSTABLE = 0.6
# The table shows this many characters of a category's value.
LONGEST_VALUE = 16
# The table puts this many spaces between two columns.
PADDING = 2
# A quotation stands this far in, under the text that follows its cluster's number.
QUOTE_INDENT = 5


class _Column(NamedTuple):
    """A column of the terminal's table, with a cell for each listed cluster."""

    heading: str
    cells: list[str]
    justify: Literal["left", "right"] = "right"

    @property
    def width(self) -> int:
        return max(cell_len(text) for text in (self.heading, *self.cells)) + PADDING


def print_summary(
    model: Model,
    console: Console | None = None,
    spell: Callable[[str], str] = str,
    digest: Digest | None = None,
    stability: Array | None = None,
) -> None:
    """Print the largest clusters, with as many telling columns as fit, and then the notes.

    Parameters
    ----------
    model : Model
    console : rich.console.Console, optional
    spell : callable, default=str
        Writes out a message, and so decides how the parameters in it are spelled.
    digest : Digest, optional
        Adds the shares of the categories' values, the words of any kept text, and a line on the
        trimmed rows.
    stability : ndarray of shape (n_clusters,), optional
    """
    console = console or Console()
    listed = largest_clusters(model, MOST_CLUSTERS)
    names = _telling_names(model, listed)
    longest_name = console.width // 3
    short_names = [_shortened(name, longest_name) for name in names.values()]

    first_columns = _first_columns(model, listed, short_names, stability)
    telling = _telling_columns(model, listed, digest)
    lines = _more_clusters(model, listed)
    fitting = _fitting_columns(first_columns, list(telling.values()), console.width)
    if len(fitting) == len(telling):
        # With room for all the columns, they stand in the order that they have in the data.
        further_columns = [telling[position] for position in sorted(telling)]
    else:
        further_columns = [*fitting, _Column("…", ["…"] * len(listed))]
        lines.append(f"Only the most telling columns fit here: {len(fitting)} of {len(telling):,}.")
    console.print(_table(first_columns + further_columns))

    if stability is not None and (stability[listed] < UNSTABLE).any():
        lines.append(
            f"A cluster with a stability under {UNSTABLE} is seldom found again in other samples: "
            "do not rely on it."
        )
    lines += _descriptions(names, longest_name, digest, console.width)
    lines += result_sentences(model, digest)
    messages = [_figures_line(model), *decisions(model).values(), *advice.notes(model)]
    lines += [spell(message) for message in messages]
    for line in lines:
        console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)


def html_summary(model: Model) -> str:
    """What a notebook shows of a fitted model: its clusters, and any doubts."""
    sizes = model.cluster_sizes
    names = cluster_names(model)
    listed = largest_clusters(model, MOST_CLUSTERS)
    rows = "".join(
        f'<tr><td>{j}</td><td style="text-align: left">{escape(names[j])}</td>'
        f"<td>{sizes[j]:,.12g}</td><td>{sizes[j] / sizes.sum():.1%}</td></tr>"
        for j in listed
    )
    doubts = [note for note in advice.notes(model) if isinstance(note, Doubt)]
    lines = [*_more_clusters(model, listed), *result_sentences(model), _figures_line(model)]
    lines += doubts
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return (
        f"<div><p><b>{counted(n_occupied(model), 'cluster')}</b> by {model.title}</p>"
        '<table><thead><tr><th>cluster</th><th style="text-align: left">name</th>'
        "<th>size</th><th>share</th></tr></thead>"
        f"<tbody>{rows}</tbody></table>{paragraphs}</div>"
    )


def result_sentences(model: Model, digest: Digest | None = None) -> list[str]:
    """Where there are gaps between the clusters and, from a digest, which rows were trimmed."""
    sentences = [gaps_sentence(model)]
    if digest is not None:
        sentences.append(trimmed_sentence(model, digest))
    return [sentence for sentence in sentences if sentence is not None]


def one_line(text: object) -> str:
    """A user's text on one line, with no character that a terminal would obey."""
    return printable(" ".join(str(text).split()))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _telling_names(model: Model, listed: Array) -> dict[int, str]:
    """The name of each listed cluster; an empty one if it would only repeat the number."""
    names = cluster_names(model)
    return {j: "" if names[j] == plain_name(j) else one_line(names[j]) for j in listed.tolist()}


def _table(columns: list[_Column]) -> Table:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(Text(column.heading), justify=column.justify)
    for cells in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*(Text(cell) for cell in cells))
    return table


def _first_columns(
    model: Model, listed: Array, names: list[str], stability: Array | None
) -> list[_Column]:
    """The columns that are shown however narrow the terminal is."""
    sizes = model.cluster_sizes[listed]
    shares = sizes / model.cluster_sizes.sum()
    columns = [_Column("cluster", [str(j) for j in listed])]
    if any(names):
        columns.append(_Column("name", names, justify="left"))
    columns.append(_Column("size", [f"{size:,.12g}" for size in sizes]))
    columns.append(_Column("share", [f"{share:.1%}" for share in shares]))
    if stability is not None:
        cells = ["-" if np.isnan(score) else f"{score:.2f}" for score in stability[listed]]
        columns.append(_Column("stability", cells))
    return columns


def _fitting_columns(first: list[_Column], further: list[_Column], width: int) -> list[_Column]:
    """As many of the `further` columns as fit beside the `first` ones."""
    used = sum(column.width for column in first)
    fitting = []
    for column in further:
        used += column.width
        if used >= width:
            break
        fitting.append(column)
    return fitting


def _telling_columns(model: Model, listed: Array, digest: Digest | None) -> dict[int, _Column]:
    """A column for each number and category, under its position in the data.

    The most telling come first, with numbers and categories in turn.
    """
    schema = model.schema
    centers = schema.untransformed(model.centers[listed])
    titles = column_titles(model)
    numbers = telling_numbers(model)
    columns = {
        a: _Column(one_line(titles[a]), [f"{x:.5g}" for x in centers[:, a]]) for a in numbers
    }

    # The categories' positions follow those of the features.
    separations = {}
    for position, shares in enumerate(model.category_shares, start=schema.n_features):
        category = schema.categories[position - schema.n_features]
        cells = _commonest_values(category, shares, listed, digest)
        columns[position] = _Column(one_line(category.name), [one_line(cell) for cell in cells])
        separations[position] = _separation(model, shares) if category.counted else 0.0
    categories = sorted(separations, key=lambda position: -separations[position])

    telling = [position for position in categories if separations[position]]
    untelling = [position for position in categories if not separations[position]]
    return {position: columns[position] for position in _in_turn(numbers, telling) + untelling}


def _in_turn(first: list[int], second: list[int]) -> list[int]:
    return [item for pair in zip_longest(first, second) for item in pair if item is not None]


def _separation(model: Model, shares: Array) -> float:
    """The mean distance of the clusters' shares of a category's levels from the overall shares."""
    weights = model.cluster_sizes / model.cluster_sizes.sum()
    return float(weights @ np.abs(shares - weights @ shares).sum(axis=1))


def _commonest_values(
    category: Category, shares: Array, listed: Array, digest: Digest | None
) -> list[str]:
    """Each listed cluster's commonest value, with its share if the digest has counted the rows."""
    texts = [text[:LONGEST_VALUE] for text in category.texts]
    table = None if digest is None else digest.categories[category.name]
    if table is None or not set(listed) <= set(table.index):
        # The model's shares are smoothed, so they are not shown.
        return [texts[level] for level in shares[listed].argmax(axis=1)]
    texts.append("(missing)")
    return [
        f"{texts[counts.argmax()]} {counts.max() / counts.sum():.0%}" if counts.any() else ""
        for counts in table.loc[listed].to_numpy()
    ]


def _more_clusters(model: Model, listed: Array) -> list[str]:
    n_more = n_occupied(model) - len(listed)
    return [f"… and {n_more:,} more clusters"] if n_more else []


def _descriptions(
    names: dict[int, str], longest_name: int, digest: Digest | None, width: int
) -> list[str]:
    """Lines with each cluster's name, if the table cut it short, its words and its typical text."""
    words = {} if digest is None else distinctive_words(digest)
    quotes = _quotes(digest) if digest is not None and words else {}
    # Two characters are needed for the quotation marks.
    longest_quote = width - QUOTE_INDENT - 2
    lines = []
    for j, name in names.items():
        parts = []
        if len(name) > longest_name:
            parts.append(name)
        if words.get(j):
            parts.append(", ".join(words[j]))
        if parts:
            lines.append(f"{j:>3}: {'; '.join(parts)}")
        if j in quotes:
            lines.append(" " * QUOTE_INDENT + f"“{_shortened(quotes[j], longest_quote)}”")
    return lines


def _quotes(digest: Digest) -> dict[int, str]:
    """The kept text of each cluster's most typical row, which comes first among its best rows."""
    texts = digest.best.keys[text_column(digest)]
    quotes: dict[int, str] = {}
    for j, text in zip(digest.best.labels.tolist(), texts, strict=True):
        quotes.setdefault(j, one_line(text))
    return quotes


def _figures_line(model: Model) -> str:
    """The counts of rows, the objective and the work."""
    counts = [f"{model.counts.n_rows:,} rows"]
    if model.parameters.trims:
        counts.append(f"{model.cut.n_trimmed:,} trimmed")
    if model.counts.n_skipped:
        counts.append(f"{model.counts.n_skipped:,} skipped as missing")
    objective = model.shown_family.figure_names[0]
    return (
        f"{', '.join(counts)}; {objective.replace('_', '-')} {model.figures[objective]:.10g}; "
        f"steps {model.counts.n_iter}, passes {model.counts.n_passes}"
    )
