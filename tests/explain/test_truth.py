"""Each statement in a name, the summary and the report holds of the rows, on random tables.

The statements are read back from the text, and checked with pandas against the labels.
"""

import html
import itertools
import re

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy.stats import mannwhitneyu

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.explain.summary import print_summary
from daskclust.report import page

pytestmark = pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning")

NUMBERS = ["age", "spend", "visits", "height"]
FIGURE = r"[<>]?-?\d[\d,]*(?:\.\d+)?"
TRAIT = re.compile(
    rf"(?:(?P<side>high|low|middling) (?P<number>\w+)|(?P<category>\w+) = (?P<value>\w+)) "
    rf"\((?P<label>[a-z1 -]*?) ?(?P<own>{FIGURE})%?(?P<known> of those known)?, "
    rf"against (?P<overall>{FIGURE})%?(?: overall)?\)",
    re.IGNORECASE,
)
TABLE_LINE = re.compile(r" *(\d+) +([\d,]+) +([\d.]+)%  (.+)")


def random_table(seed, n=900):
    """Overlapping groups of uneven sizes, with skew, ties, missing cells and a few wild rows."""
    random = np.random.default_rng(seed)
    k = random.integers(3, 6)
    group = random.choice(k, n, p=random.dirichlet(np.full(k, 4)))
    z = random.normal(0, 2, (k, 4))[group] + random.normal(size=(n, 4))
    plans = random.dirichlet(np.full(3, 0.4), k)
    table = pd.DataFrame(
        {
            "age": 45 + 4 * z[:, 0],
            "spend": np.exp(4 + 0.6 * z[:, 1]),
            "visits": random.poisson(np.exp(1 + 0.3 * z[:, 2])).astype(float),
            "height": np.where(random.random(n) < 0.2, np.nan, 170 + 3 * z[:, 3]),
            "plan": [random.choice(["free", "basic", "pro"], p=plans[j]) for j in group],
        }
    )
    table.loc[:7, "age"] = random.uniform(150, 400, 8)
    return table


def make_model(seed):
    common = {"random_state": seed, "missing": "partial", "scale": "auto"}
    models = [
        MergedTCLUST(**common),
        MergedTCLUST(8, **common),
        TCLUST(4, n_init=2, tol=0, **common),
        TrimmedKMeans(9, n_init=2, tol=0, **common),
        KMeans(6, n_init=2, tol=0, transforms={"spend": "log"}, **common),
    ]
    return models[seed % len(models)]


class Fit:
    """A fitted model with its rows, and what the terminal says of them."""

    def __init__(self, seed):
        self.table = random_table(seed)
        self.model = make_model(seed).fit(self.table)
        self.labels = np.asarray(self.model.labels_)
        self.kept = self.table[self.labels >= 0]
        self.digest = self.model.digest(self.table)

    def rows(self, j):
        return self.table[self.labels == j]

    def contrast(self, j, column, others=None):
        """Cliff's delta of a cluster's rows against those of some other clusters, or of all."""
        is_other = self.labels >= 0 if others is None else np.isin(self.labels, others)
        first = self.rows(j)[column].dropna()
        second = self.table[is_other & (self.labels != j)][column].dropna()
        return 2 * mannwhitneyu(first, second).statistic / (len(first) * len(second)) - 1

    def printed(self, digest):
        console = Console(width=100)
        with console.capture() as capture:
            print_summary(self.model._model, console, digest=digest)
        return capture.get()

    def clusters(self, digest):
        """For each cluster of the terminal's table: its number, rows, share, name and sentence."""
        _, table, _ = self.printed(digest).split("\n\n")
        entries = re.split(r"\n(?! {9}\D)", table)[1:]
        for entry in entries:
            line, _, sentence = entry.partition("\n")
            if not line.startswith("trimmed"):
                j, size, share, name = TABLE_LINE.fullmatch(line).groups()
                yield int(j), value_of(size), share, name, " ".join(sentence.split())


@pytest.fixture(scope="module", params=range(10))
def fit(request):
    return Fit(request.param)


def value_of(text):
    return float(text.lstrip("<>").replace(",", ""))


def assert_rounds_to(text, value, slack=0.0):
    last_digit = 10.0 ** -len(text.partition(".")[2])
    allowed = last_digit if text[0] in "<>" else last_digit / 2
    assert value_of(text) == pytest.approx(value, abs=allowed + slack + 1e-9)


def traits_of(sentence):
    traits = [match.groupdict() for match in TRAIT.finditer(sentence)]
    # No statement may escape the check by its form.
    assert len(traits) == sentence.count("against")
    return traits


@pytest.mark.parametrize("reads_rows", [True, False])
def test_sizes_are_exact_and_shares_are_of_all_the_rows(fit, reads_rows):
    digest = fit.digest if reads_rows else None
    clusters = list(fit.clusters(digest))
    assert [j for j, *_ in clusters] == sorted(set(fit.labels) - {-1})
    for j, size, share, name, _ in clusters:
        assert size == len(fit.rows(j))
        assert_rounds_to(share, 100 * size / len(fit.table))
        assert name == fit.model.cluster_names_[j]
    n_trimmed = (fit.labels == -1).sum()
    line = rf"\ntrimmed +{n_trimmed} +{n_trimmed / len(fit.table):.1%}\n"
    assert bool(re.search(line, fit.printed(digest))) == bool(n_trimmed)


def test_the_figures_of_the_summary_are_what_they_are_called(fit):
    traits = [(j, trait) for j, *_, said in fit.clusters(fit.digest) for trait in traits_of(said)]
    assert traits
    for j, trait in traits:
        column = trait["number"] or trait["category"]
        own = fit.rows(j)[column]
        assert bool(trait["known"]) == (own.isna().mean() > 0.05)
        for text, cells in [(trait["own"], own), (trait["overall"], fit.kept[column])]:
            if trait["category"]:
                assert_rounds_to(text, 100 * (cells == trait["value"]).mean())
            elif trait["label"] == "mean":
                assert_rounds_to(text, cells.mean())
            else:
                assert trait["label"] == "median"
                assert_rounds_to(text, cells.quantile(0.5, interpolation="lower"))
        sign = -1 if str(trait["side"]).lower() == "low" else 1
        assert sign * (value_of(trait["own"]) - value_of(trait["overall"])) > 0
        if trait["number"]:
            assert sign * fit.contrast(j, column) >= 1 / 3 - 1e-9


def test_the_figures_of_a_model_alone_are_what_they_are_called(fit):
    transforms = fit.model.columns_["transform"]
    traits = [(j, trait) for j, *_, said in fit.clusters(None) for trait in traits_of(said)]
    assert traits
    for j, trait in traits:
        column = trait["number"] or trait["category"]
        for text, rows in [(trait["own"], fit.rows(j)), (trait["overall"], fit.kept)]:
            cells = rows[column].dropna()
            if trait["category"]:
                # The model's shares are smoothed by one row.
                share = (cells == trait["value"]).mean()
                assert_rounds_to(text, 100 * share, slack=100 / len(cells))
                continue
            label, mean = mean_after(transforms[column], cells)
            assert trait["label"] == label
            # The model fills in the missing cells, and so its mean is not quite that of the others.
            slack = 0.2 * cells.std() if rows[column].hasnans else 1e-4 * abs(mean)
            assert_rounds_to(text, mean, slack)


def mean_after(transform, cells):
    """What the mean of a column with this transform is called, and its value."""
    name, _, divisor = transform.partition(":")
    divisor = float(divisor or 1)
    if not name:
        return "mean", cells.mean()
    if name == "log":
        return "geometric mean", np.exp(np.log(cells).mean())
    if name == "log1p":
        return "typically", np.expm1(np.log1p(cells).mean())
    return "typically", divisor * np.sinh(np.arcsinh(cells / divisor).mean())


def test_each_phrase_of_a_name_holds(fit):
    for j, name in enumerate(fit.model.cluster_names_):
        for side, column in re.findall(r"\b(high|low) (\w+)", name):
            # A name comes from the model, and so its contrast of a third is an estimate.
            assert {"high": 1, "low": -1}[side] * fit.contrast(j, column) > 0.15, name
        for column in re.findall(r"middling (\w+)", name):
            means = fit.kept.groupby(fit.labels[fit.labels >= 0])[column].mean()
            assert means.min() < means[j] < means.max()
        for value in re.findall(r"plan = (\w+)", name):
            has_value = fit.kept.plan == value
            assert has_value[fit.rows(j).index].mean() > has_value.mean()


def assert_comparatives_hold(names, table, labels):
    """Check the pairs of names that differ only by a degree, and return their number."""
    degrees = [("higher {}", "lower {}"), ("very high {}", "fairly high {}")]
    degrees.append(("fairly low {}", "very low {}"))
    n_pairs = 0
    for (i, first), (j, second) in itertools.permutations(enumerate(names), 2):
        for (more, less), column in itertools.product(degrees, NUMBERS):
            more_so = more.format(column)
            if more_so in first and first.replace(more_so, less.format(column)) == second:
                assert table[column][labels == i].mean() > table[column][labels == j].mean()
                n_pairs += 1
    return n_pairs


def test_of_two_names_that_differ_by_a_degree_the_higher_has_the_higher_mean():
    n_pairs = 0
    for seed in range(12):
        table = random_table(seed)[8:].dropna()
        model = KMeans(20, n_init=1, scale="auto", random_state=seed).fit(table)
        n_pairs += assert_comparatives_hold(model.cluster_names_, table, model.labels_)
    assert n_pairs >= 5


def test_the_report_says_what_the_terminal_does(fit, monkeypatch):
    # The pictures take most of the time, and make no statement.
    pictures = {"clusters": "", "scores": ""}
    monkeypatch.setattr(page, "draw_pictures", lambda *_: pictures)
    source = page.render(fit.model._model, fit.digest, [], {}, None).decode()
    text = " ".join(html.unescape(re.sub(r"</?(b|bdi)>", "", source)).split())
    text = " ".join(re.sub(r"<[a-z/][^>]*>", " ", text).split())
    for j, size, share, name, sentence in fit.clusters(fit.digest):
        assert f"{j} {name} {share}% {size:,.0f} {sentence}" in text


def test_an_outlier_is_compared_with_the_rows_of_its_cluster(fit):
    n_checked = 0
    for outlier in fit.model.outliers(fit.table, 8).itertuples():
        rows = fit.rows(outlier.cluster)
        for value, center in re.findall(r"age = (\S+) \(centre (\S+)\)", outlier.why):
            assert float(value) == pytest.approx(fit.table.age[outlier.row], rel=1e-5)
            _, mean = mean_after(fit.model.columns_["transform"]["age"], rows.age)
            assert float(center) == pytest.approx(mean, rel=1e-3)
            n_checked += 1
        for value in re.findall(r"plan = (\w+) \(rare there\)", outlier.why):
            assert (rows.plan == value).mean() < 0.05
    assert n_checked


@pytest.mark.parametrize("seed", range(3))
def test_the_typical_row_of_a_skewed_cluster_lies_within_its_quartiles(seed):
    random = np.random.default_rng(seed)
    rows = random.exponential(size=(1200, 2)) + 30 * (np.arange(1200) % 2)[:, None]
    model = MergedTCLUST(2, scale=None, random_state=seed).fit(rows)
    for typical in model.typical_rows(rows, 1).itertuples():
        low, high = np.quantile(rows[model.labels_ == typical.cluster], [0.25, 0.75], axis=0)
        assert ((low <= rows[typical.row]) & (rows[typical.row] <= high)).all()


def test_the_sizes_of_a_weighted_fit_are_called_weights(capsys):
    rows = np.repeat([[0.0], [10.0]], 50, axis=0) + np.random.default_rng(0).normal(size=(100, 1))
    model = KMeans(2, n_init=1, random_state=0).fit(rows, sample_weight=np.repeat([3, 1], 50))
    print_summary(model._model, digest=model.digest(rows))
    assert re.search(r"cluster +weight +share +name\n +0 +150 +75.0%", capsys.readouterr().out)
