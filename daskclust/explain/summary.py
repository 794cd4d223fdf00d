"""A model's clusters as a table, for a terminal or a notebook."""

from collections.abc import Callable, Sequence
from html import escape

import numpy as np
from rich.console import Console

from daskclust.explain import advice
from daskclust.explain.category_figures import category_shares
from daskclust.explain.columns import telling_numbers
from daskclust.explain.decisions import decisions
from daskclust.explain.digest import Digest
from daskclust.explain.formats import hundredths, percent
from daskclust.explain.influence import largest_clusters, n_occupied
from daskclust.explain.merged import gaps_sentence
from daskclust.explain.names import cluster_names
from daskclust.explain.notes import Doubt, counted, listing
from daskclust.explain.number_figures import numeric_columns
from daskclust.explain.profiles import Profile, model_profiles, profiles
from daskclust.explain.sizes import Sizes
from daskclust.explain.tally import MOST_CLUSTERS
from daskclust.explain.trimmed import trimmed_sentence
from daskclust.explain.words import text_column
from daskclust.io.credentials import printable
from daskclust.maths.records import Array
from daskclust.model.model import Model

# A cluster of a lower stability than this is not to be relied on.
UNSTABLE = 0.6
# This stands between two columns of the table.
GUTTER = "  "
# What is said of a cluster stands this far in, under its line of the table.
INDENT = " " * 9
# With more clusters than this, only the strongest trait of each is told.
MOST_IN_FULL = 12


def print_summary(
    model: Model,
    console: Console | None = None,
    spell: Callable[[str], str] = str,
    digest: Digest | None = None,
    stability: Array | None = None,
) -> None:
    """Print the largest clusters, each with what sets it apart, and then the notes.

    Parameters
    ----------
    model : Model
    console : rich.console.Console, optional
    spell : callable, default=str
        Writes out a message, and so decides how the parameters in it are spelled.
    digest : Digest, optional
        Gives the report's figures in place of the model's, the words of any kept text, and a line
        on the trimmed rows.
    stability : ndarray of shape (n_clusters,), optional
    """
    console = console or Console()
    sizes = Sizes.of(model, digest)
    listed = largest_clusters(model, MOST_CLUSTERS)

    lines = [_headline(model, sizes), ""]
    lines += _cluster_lines(model, listed, digest, stability, console.width)
    lines += ["", *_caveats(model, listed, digest, stability)]
    lines += result_sentences(model, digest, stability)
    lines += [spell(message) for message in [*_decision_lines(model), *advice.notes(model)]]
    for line in lines:
        console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)


def html_summary(model: Model) -> str:
    """What a notebook shows of a fitted model: its clusters, and any doubts."""
    sizes = Sizes.of(model)
    shares = sizes.shares
    listed = largest_clusters(model, MOST_CLUSTERS)
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><td>{cluster.number}</td><td {left}>{escape(cluster.name)}</td>"
        f"<td>{_size_text(cluster.size)}</td><td>{escape(percent(shares[cluster.number]))}</td>"
        f"<td {left}>{escape(cluster.sentence or ', '.join(cluster.words))}</td></tr>"
        for cluster in model_profiles(model, listed)
    )
    lines = [_headline(model, sizes)]
    if n_occupied(model) > len(listed):
        lines.append(f"These are the {len(listed)} largest.")
    lines += result_sentences(model)
    lines += [note for note in advice.notes(model) if isinstance(note, Doubt)]
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return (
        f"<div><p><b>{counted(n_occupied(model), 'cluster')}</b> by {model.title}</p>"
        f"<table><thead><tr><th>cluster</th><th {left}>name</th>"
        f"<th>{sizes.unit}</th><th>share</th><th {left}>what sets it apart</th></tr></thead>"
        f"<tbody>{rows}</tbody></table>{paragraphs}</div>"
    )


def result_sentences(
    model: Model, digest: Digest | None = None, stability: Array | None = None
) -> list[str]:
    """Where there are gaps between the clusters and, from a digest, which rows were trimmed."""
    sentences = [gaps_sentence(model, None if stability is None else stability < UNSTABLE)]
    if digest is not None:
        sentences.append(trimmed_sentence(model, digest))
    return [sentence for sentence in sentences if sentence is not None]


def prediction_table(model: Model, digest: Digest) -> list[str]:
    """The lines of a table of the new rows in each cluster, beside its share in the fit."""
    fitted = Sizes.of(model)
    now = Sizes(digest.cluster_sizes, digest.n_trimmed, digest.n_skipped, digest.n_rows)
    # A cluster that the fit left empty may get new rows.
    listed = np.sort(np.argsort(-fitted.of_clusters, kind="stable")[:MOST_CLUSTERS])
    names = cluster_names(model)
    with_trimmed = bool(fitted.n_trimmed or now.n_trimmed)
    cells = _size_cells(now, listed, with_trimmed)
    # A share of the fit's weight cannot be compared with a share of rows.
    if not fitted.are_weights:
        fitted_shares = [share for *_, share in _size_cells(fitted, listed, with_trimmed)[1:]]
        for line, share in zip(cells, ["in the fit", *fitted_shares], strict=True):
            line.append(share)
    return _aligned(cells, ["name", *(one_line(names[j]) for j in listed)])


def one_line(text: object) -> str:
    """A user's text on one line, with no character that a terminal would obey."""
    return printable(" ".join(str(text).split()))


def _headline(model: Model, sizes: Sizes) -> str:
    """Such as "1,000 rows: 3 clusters, 25 trimmed."."""
    parts = [counted(n_occupied(model), "cluster")]
    if sizes.n_trimmed:
        parts.append(f"{sizes.n_trimmed:,} trimmed as outliers")
    if sizes.n_skipped:
        parts.append(f"{sizes.n_skipped:,} skipped as empty or incomplete")
    return f"{counted(sizes.n_rows + sizes.n_skipped, 'row')}: {', '.join(parts)}."


def _decision_lines(model: Model) -> list[str]:
    """The `decisions`, of which the two short ones share the first line."""
    sentences = decisions(model)
    short = [sentences.pop(topic) for topic in ("Clusters", "Trimming") if topic in sentences]
    first_lines = [" ".join(short)] if short else []
    return [*first_lines, *sentences.values()]


def _cluster_lines(
    model: Model, listed: Array, digest: Digest | None, stability: Array | None, width: int
) -> list[str]:
    """The table, in which each cluster's line is followed by what is said of it."""
    clusters = _listed_profiles(model, listed, digest)
    if len(clusters) > MOST_IN_FULL:
        clusters = [_in_brief(cluster) for cluster in clusters]
    listed = np.array([cluster.number for cluster in clusters], int)
    sizes = Sizes.of(model, digest)
    cells = _size_cells(sizes, listed, with_trimmed=sizes.n_trimmed > 0 and not sizes.are_weights)
    if stability is not None:
        scores = ["stability", *(hundredths(score) for score in stability[listed])]
        for line_cells, score in zip(cells, scores, strict=False):
            line_cells.append(score)
    heading, *table = _aligned(cells, ["name", *(one_line(cluster.name) for cluster in clusters)])

    quotes = {} if digest is None else _quotes(digest)
    lines = [heading]
    for line, cluster in zip(table, clusters, strict=False):
        lines += [line, *_description(cluster, quotes.get(cluster.number), width)]
    return lines + table[len(clusters) :]


def _in_brief(cluster: Profile) -> Profile:
    """The profile with its strongest trait, and without the words that its name begins with."""
    is_named_by_words = bool(cluster.words) and cluster.name.startswith(cluster.words[0])
    if is_named_by_words:
        return cluster._replace(traits=[], words=[], why_no_traits="")
    return cluster._replace(traits=cluster.traits[:1])


def _listed_profiles(model: Model, listed: Array, digest: Digest | None) -> list[Profile]:
    if digest is None:
        return model_profiles(model, listed)
    described = profiles(model, digest, numeric_columns(model, digest), category_shares(digest))
    return [cluster for cluster in described if cluster.number in listed]


def _size_cells(sizes: Sizes, listed: Array, with_trimmed: bool) -> list[list[str]]:
    """The headings, and a line for each listed cluster, for all the others and for the trimmed."""
    shares = sizes.shares
    cells = [["cluster", sizes.unit, "share"]]
    for j in listed.tolist():
        cells.append([str(j), _size_text(sizes.of_clusters[j]), percent(shares[j])])
    if len(listed) == MOST_CLUSTERS < len(shares):
        others = np.setdiff1d(np.arange(len(shares)), listed)
        size = _size_text(sizes.of_clusters[others].sum())
        cells.append([f"{len(others):,} more", size, percent(shares[others].sum())])
    if with_trimmed:
        cells.append(["trimmed", f"{sizes.n_trimmed:,}", percent(sizes.trimmed_share)])
    return cells


def _size_text(size: float) -> str:
    return f"{size:,.0f}" if size >= 1000 else f"{size:.4g}"


def _aligned(cells: list[list[str]], names: Sequence[str]) -> list[str]:
    """Lines with their cells set to the right. The first lines end in `names`, of any length."""
    n_columns = len(cells[0])
    widths = [max(len(line[c]) for line in cells if c < len(line)) for c in range(n_columns)]
    lines = [GUTTER.join(map(str.rjust, line, widths)) for line in cells]
    named = [f"{line}{GUTTER}{name}" for line, name in zip(lines, names, strict=False)]
    return named + lines[len(named) :]


def _description(cluster: Profile, quote: str | None, width: int) -> list[str]:
    """Lines with a cluster's sentence, its words and its typical text."""
    lines = cluster.clauses if cluster.traits or not cluster.words else []
    if cluster.words:
        lines.append(f"Words: {', '.join(cluster.words)}.")
    if quote:
        # Two characters are needed for the quotation marks.
        lines.append(f"“{_shortened(quote, width - len(INDENT) - 2)}”")
    return [INDENT + one_line(line) for line in lines]


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _quotes(digest: Digest) -> dict[int, str]:
    """The kept text of each cluster's most typical row, which comes first among its best rows."""
    column = text_column(digest)
    if column is None:
        return {}
    quotes: dict[int, str] = {}
    for j, text in zip(digest.best.labels.tolist(), digest.best.keys[column], strict=True):
        quotes.setdefault(j, one_line(text))
    return quotes


def _caveats(
    model: Model, listed: Array, digest: Digest | None, stability: Array | None
) -> list[str]:
    """What a reader must know to trust the table."""
    lines = []
    if digest is not None and telling_numbers(model):
        n_sampled = len(digest.members.labels)
        if n_sampled < digest.cluster_sizes[np.unique(digest.members.labels)].sum():
            lines.append(f"Means and medians are from a sample of {n_sampled:,} rows.")
    unstable = [] if stability is None else [str(j) for j in listed if stability[j] < UNSTABLE]
    if unstable:
        noun = "cluster" if len(unstable) == 1 else "clusters"
        by_number = f"{noun} {listing(unstable, len(listed))}"
        which = "any of them" if len(unstable) == len(listed) else by_number
        lines.append(
            f"A cluster with a stability under {UNSTABLE} is seldom found again: "
            f"do not rely on {which}."
        )
    return lines
