"""What the report and the page on changes say, read back from their HTML."""

import base64
import re
import sys
import tracemalloc
from html.parser import HTMLParser
from xml.etree import ElementTree

import dask.array as da
import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest

import daskclust
from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans
from daskclust.report import write_report
from daskclust.report.changes import render_changes
from daskclust.report.page import render

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning",
    "error::UserWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::daskclust.DoubtfulResultWarning",
)


class Page(HTMLParser):
    """A report's elements, its text, and the cells of its tables."""

    def __init__(self, path):
        super().__init__()
        self.html = path.read_text("utf-8")
        self.text = ""
        self.elements = []
        self.tables = {}
        self.cell = None
        self.feed(self.html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "table":
            self.table = self.tables[dict(attrs)["id"]] = []
        elif tag == "tr":
            self.table.append([])
        elif tag in ("td", "th"):
            self.cell = ""

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.table[-1].append(" ".join(self.cell.split()))
            self.cell = None

    def handle_data(self, data):
        self.text += data
        if self.cell is not None:
            self.cell += data

    @property
    def pictures(self):
        sources = [attrs["src"] for tag, attrs in self.elements if tag == "img"]
        return [
            ElementTree.fromstring(base64.b64decode(source.split(",")[1])) for source in sources
        ]


@pytest.fixture
def report(tmp_path):
    def write(*args, **options):
        write_report(tmp_path / "report [1]*.html", *args, **options)
        return Page(tmp_path / "report [1]*.html")

    return write


@pytest.fixture
def people():
    """Three groups of 500, 300 and 200: the young, the rich and the tall."""
    centers = np.repeat(
        [[20, 30_000, 170], [50, 90_000, 170], [50, 30_000, 200]], [500, 300, 200], axis=0
    )
    noise = np.random.default_rng(0).normal(size=(1000, 3)) * [2, 4000, 3]
    return pd.DataFrame(centers + noise, columns=["age", "income", "height"])


def fitted(kind, k, X, **settings):
    return kind(k, n_init=4, random_state=0, **settings).fit(X)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (KMeans, {"scale": "standard"}),
        (TrimmedKMeans, {"scale": "standard", "alpha": 0.01}),
        (TCLUST, {"scale": "standard", "max_ratio": 1000, "assignment": "soft"}),
        (TCLUST, {"scale": "standard", "max_ratio": 1}),
    ],
)
def test_the_tables_describe_the_rows_in_their_own_units(report, people, kind, settings):
    model = fitted(kind, 3, people, **settings)
    page = report(model, people)
    groups = people.groupby(model.labels_)
    assert [int(row[2]) for row in page.tables["clusters"][1:]] == groups.size()[[0, 1, 2]].tolist()
    traits = [row[-1].split(" (")[0] for row in page.tables["clusters"][1:]]
    assert traits == ["Low age", "High income", "High height"]
    for name, _, *cells in page.tables["centres"][1:]:
        centers, spreads = np.array([cell.replace(",", "").split(" ± ") for cell in cells], float).T
        np.testing.assert_allclose(centers, groups[name].mean()[[0, 1, 2]], rtol=0.005)
        np.testing.assert_allclose(spreads, groups[name].std()[[0, 1, 2]], rtol=0.04)


def test_outliers_have_their_positions_in_the_input_and_their_odd_columns(report, people):
    people.loc[3, "age"] = np.nan
    people.loc[700, "height"] = 1e36
    people.loc[41, "age"] = 400
    model = fitted(TCLUST, 3, people, alpha=0.002, scale="robust", missing="skip")
    page = report(model, people)
    first, second, third = page.tables["outliers"][1:4]
    assert (first[0], second[0]) == ("700", "41")
    assert first[-1].startswith("height = 1e+36")
    assert second[-1].startswith("age = 400")
    assert [first[-2], second[-2], third[-2]] == ["yes", "yes", "no"]
    assert "count from 0" in page.text
    assert "1 skipped" in page.text


def test_names_stay_text_and_nothing_is_loaded(report, people):
    people.columns = names = [
        "<script>alert(1)</script>",
        r"_$\oops{$ {{ 7 * 7 }}",
        "身長 & \x07\"'",
    ]
    model = fitted(TCLUST, 3, people, scale="robust")
    model.rename_clusters({1: "<iframe>"})
    page = report(model, people, inputs=["<img src=x>\udcff.csv"], left_out={"<i>note": "text"})
    assert [row[0] for row in page.tables["centres"][1:]] == names
    assert "<img src=x>" in page.text
    assert "<i>note (text)" in page.text
    assert not {tag for tag, _ in page.elements} & {"script", "i", "iframe", "object"}
    links = [attrs[key] for _, attrs in page.elements for key in ("src", "href") if key in attrs]
    assert len(links) == 5
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"://|url\(|@import", page.html)

    for pair in (names[:2], names[1:]):
        picture = report(fitted(KMeans, 3, people[pair]), people).pictures[0]
        assert all(name.replace("\x07", " ") in "".join(picture.itertext()) for name in pair)


def test_the_checkpoint_is_not_named(report, people, tmp_path):
    page = report(fitted(KMeans, 3, people, checkpoint=tmp_path / "private-place"), people)
    assert "n_clusters=3 random_state=0 n_init=4" in page.text
    assert "private-place" not in page.html


def test_one_pass_and_the_same_page_from_a_loaded_model(report, people, tmp_path):
    reads = []

    def count_read(block):
        reads.append(len(block))
        return block

    X = people.to_numpy()
    model = fitted(TrimmedKMeans, 3, X, scale="robust")
    model.save(tmp_path / "model.json")
    lazy = da.from_array(X, chunks=(250, 3)).map_blocks(count_read, meta=X[:0])
    assert report(daskclust.load(tmp_path / "model.json"), lazy).html == report(model, X).html
    assert sum(reads) == 1000


@pytest.mark.parametrize(("p", "k"), [(768, 40), (2, 1000)])
def test_the_size_is_bounded(report, p, k):
    X = np.random.default_rng(0).normal(size=(3000, p)).astype(np.float32)
    page = report(KMeans(k, init=X[:k], max_iter=1).fit(X), X)
    assert len(page.html) < 1_500_000
    assert f"30 largest of {k:,} clusters" in page.text
    if p == 2:
        assert len(page.tables["centres"]) == 3
    else:
        assert "centres" not in page.tables
    assert len(page.tables["clusters"]) + len(page.tables["smaller"]) == 2 + min(k, 500)


def test_the_telling_columns_of_fifty_are_found(report):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 50))).add_prefix("c")
    X.loc[:399, "c31"] += 12
    X.loc[400:699, "c44"] -= 12
    X["c0"] = 0.1
    page = report(fitted(TrimmedKMeans, 3, X), X)
    assert {row[0] for row in page.tables["centres"][1:3]} == {"c31", "c44"}
    assert {"c31", "c44"} <= set(page.pictures[1].itertext())


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (KMeans(1), [[5.0]]),
        (KMeans(2), [[0, 0, 0], [1, 2, 3]]),
        (KMeans(2), [[0, 1, 2], [1, 1, 0], [2, 0, 1], [1e36, 1e36, 1e36]]),
        (TrimmedKMeans(2, alpha=0.2), [[0, 0]] * 5 + [[1, 1]] * 5),
        (TCLUST(1, alpha=0.2), [[0, 1, 2], [1, 1, 0], [2, 0, 1], [3, 3, 3], [1e150, 0, -1e150]]),
        (TCLUST(2, alpha=0, restriction="deter"), [[0], [1], [2], [20], [22], [24]]),
    ],
)
def test_tiny_and_degenerate_data(report, model, X):
    page = report(model.set_params(random_state=0).fit(X), X)
    assert sorted(int(row[0]) for row in page.tables["outliers"][1:]) == list(range(len(X)))
    assert not re.search(r"\bnan\b", page.text)


def test_a_raster_says_how_pixels_count(report):
    xarray = pytest.importorskip("xarray")
    values = np.random.default_rng(0).normal(size=(2, 10, 20))
    values[1, 4, 7] = 99
    X = xarray.DataArray(values, dims=("band", "y", "x"), coords={"band": ["red", "nir"]})
    page = report(fitted(TrimmedKMeans, 1, X), X)
    assert page.tables["outliers"][1][0] == str(4 * 20 + 7)
    assert "last dimension running fastest" in page.text


def test_a_selection_shows_its_reason_curves_and_table(report, people):
    grid = {"n_clusters": [2, 3, 4], "alpha": [0, 0.05], "max_ratio": [50]}
    selection = daskclust.select(people, **grid, scale="standard", random_state=0)
    page = report(selection.best_, people, selection=selection)
    best = selection.best_
    assert selection.reason_ in page.text
    assert page.tables["selection"][0] == [name.replace("_", " ") for name in selection.table_]
    assert len(page.tables["selection"]) == 7
    assert re.findall(r'data-label="converged">(.*?)<', page.html) == ["yes"] * 6
    assert re.findall(r'class="chosen"><td .*?>(.*?)</td><td .*?>(.*?)<', page.html) == [
        (str(best.n_clusters), f"{best.alpha:g}")
    ]
    assert {"k = 2", "k = 3", "k = 4"} <= set(page.pictures[2].itertext())


def test_matplotlibs_settings_neither_matter_nor_change(report, people, monkeypatch):
    # This makes any import of pyplot fail.
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delattr(matplotlib, "pyplot", raising=False)
    model = fitted(KMeans, 3, people)
    plain = report(model, people).html
    with matplotlib.rc_context(
        {"text.usetex": True, "axes.facecolor": "black", "svg.fonttype": "path"}
    ):
        assert report(model, people).html == plain
        assert matplotlib.rcParams["text.usetex"] is True
        assert matplotlib.rcParams["svg.fonttype"] == "path"


def test_kept_columns_name_the_outliers_and_profile_the_clusters(report, people):
    model = fitted(TCLUST, 3, people, scale="robust", alpha=0.01)
    people.loc[812, "age"] = 400
    people["id"] = [f"<b>p{i}" for i in range(1000)]
    people["town"] = np.repeat(["Ayr", "Bath", "Ayr", None], [450, 350, 150, 50])
    lazy = dd.from_pandas(people, npartitions=7)
    labels = model.predict(people)
    counted = model.digest(lazy, keep=["id", "town"]).categories
    assert list(counted) == ["town"]
    expected = pd.crosstab(labels, people["town"].fillna(""))
    np.testing.assert_array_equal(counted["town"].loc[expected.index, expected.columns], expected)
    page = report(model, lazy, keep=["id", "town"])
    assert page.tables["outliers"][1][0] == "812"
    assert page.tables["outliers"][1][-1].endswith("id <b>p812 town Ayr")
    assert page.tables["categories"][1][3] == "100.0%"


def test_missing_cells_are_counted_by_column(report, people):
    people.loc[:29, "height"] = np.nan
    people.loc[20:24, "age"] = np.inf
    page = report(fitted(TCLUST, 3, people, scale="robust", missing="skip"), people)
    assert page.tables["missing"][1:] == [["height", "30", "3.0%"], ["age", "5", "0.5%"]]


@pytest.mark.parametrize("settings", [{"covariance": "diag"}, {"covariance": "lowrank", "rank": 2}])
def test_wide_models_need_no_square_matrix(report, settings):
    p = 6000
    random = np.random.default_rng(0)
    X = random.standard_normal((60, p), np.float32)
    X[:20, 17] += 400
    model = TCLUST(2, init=X[[0, -1]], max_iter=2, scale=None, **settings).fit(X)
    # A first report loads the kernels and the fonts, which are not to be measured.
    report(model, X)
    tracemalloc.start()
    try:
        page = report(model, X)
        assert tracemalloc.get_traced_memory()[1] < 4 * p**2 / 2
    finally:
        tracemalloc.stop()
    assert "6,000 dimensions" in page.text


def figures(cell):
    return [float(text.replace(",", "")) for text in re.findall(r"-?[\d,.]+", cell)]


def test_the_page_opens_with_the_answer_and_highlights_only_doubts(report, people, tmp_path):
    model = fitted(TCLUST, 3, people, max_ratio=1).rename_clusters({1: "The rich"})
    page = report(model, people)
    assert page.tables["clusters"][2][0] == "1 The rich"
    assert page.text.index("The rich") < page.text.index("max_ratio=1")
    assert 'class="note"' not in page.html
    assert "Stability" not in page.text
    assert (
        'class="note">The clusters are decided by' in report(fitted(KMeans, 3, people), people).html
    )
    stability = np.array([0.9, 0.456, np.nan])
    path = tmp_path / "stable.html"
    path.write_bytes(render(model._model, model.digest(people), [], {}, None, stability=stability))
    assert [row[3] for row in Page(path).tables["clusters"][1:]] == ["0.90", "0.46", "–"]


def test_a_fit_that_has_not_converged_says_so_at_the_top(report):
    X = np.random.default_rng(0).uniform(size=(600, 2))
    page = report(KMeans(8, init=X[:8], max_iter=1).fit(X), X)
    assert 'class="note">The fit had not converged' in page.html
    assert page.text.count("had not converged") == 1


def test_a_reason_stays_whole_whatever_its_column_is_called(report, people):
    people = people.rename(columns={"age": "age (years); rounded"})
    people.iloc[41, 0] = 400
    page = report(fitted(TCLUST, 3, people, scale="robust"), people)
    assert '<span class="part">age (years); rounded = 400 (centre' in page.html


def test_a_cosine_model_shows_the_rows_own_figures(report):
    X = np.random.default_rng(0).normal(size=(900, 4)) + 2 * np.eye(4)[np.arange(900) % 2]
    model = fitted(KMeans, 2, X, metric="cosine")
    for a, (_, overall, *cells) in enumerate(report(model, X).tables["centres"][1:]):
        groups = [X, X[model.labels_ == 0], X[model.labels_ == 1]]
        for cell, rows in zip([overall, *cells], groups, strict=True):
            assert figures(cell) == pytest.approx([rows[:, a].mean(), rows[:, a].std()], abs=0.051)


def test_a_skewed_column_has_its_median_and_quartiles(report, people):
    people["spend"] = np.random.default_rng(0).lognormal(6, 1, 1000)
    model = fitted(KMeans, 3, people, scale="standard")
    rows = {row[0]: row[2:] for row in report(model, people).tables["centres"]}
    for j, cell in enumerate(rows["spend"]):
        expected = people["spend"][model.labels_ == j].quantile([0.5, 0.25, 0.75])
        assert figures(cell) == pytest.approx(expected.tolist(), rel=0.05)
    assert "±" in rows["height"][0]


@pytest.mark.parametrize("keep", [["band"], []])
def test_gaps_make_no_value_commoner(report, people, keep):
    row = np.arange(1000)
    people["band"] = pd.Series(np.where(row % 5 < 2, "young", "old")).where(
        (row < 500) | (row % 20 < 5)
    )
    model = fitted(TCLUST, 3, people.drop(columns=keep), alpha=0)
    page = report(model, people, keep=keep)
    assert page.tables["categories"][1:] == [
        ["bandyoung", *["40.0%"] * 4],
        ["missing", "37.5%", "0.0%", "75.0%", "75.0%"],
    ]
    assert 'class="high"' not in page.html.split('id="categories"')[1].split("</table>")[0]


@pytest.mark.parametrize("kind", [KMeans, TCLUST])
def test_a_table_of_categories_alone(report, kind):
    random = np.random.default_rng(0)
    group = np.arange(600) % 3
    X = pd.DataFrame()
    for name in "abc":
        is_stray = random.random(600) < 0.1
        X[name] = np.where(is_stray, random.integers(3, size=600), group)
    X = X.map("v{}".format)
    model = fitted(kind, 3, X)
    page = report(model, X)
    # The report labels rows as `predict` does, which keeps all those that tie at the cut.
    labels = model.predict(X)
    kept = labels >= 0
    expected = pd.crosstab(X["a"][kept], labels[kept], normalize="columns")
    table = page.tables["categories"]
    first = [row[0] for row in table].index("av0")
    shown = [row[2:] for row in table[first : first + 3]]
    assert shown == expected.map("{:.1%}".format).to_numpy().tolist()
    assert not re.search(r"\bnan\b", page.text)


def test_embeddings_are_described_by_their_text_and_by_no_dimension(report):
    random = np.random.default_rng(0)
    topic = np.arange(300) % 3
    vectors = random.normal(size=(300, 48)) + 9 * np.eye(48)[topic]
    words = np.array(["goal", "shares", "élection"])
    X = pd.DataFrame(
        {
            "v": list(vectors),
            "text": [f"the <b>{words[t]} of the day, no. {i}" for i, t in enumerate(topic)],
        }
    )
    model = fitted(TrimmedKMeans, 3, X[["v"]], metric="cosine")
    page = report(model, X, keep="text")
    best_rows = model.typical_rows(X, 1)["row"]
    for (name, *_, said), best in zip(page.tables["clusters"][1:], best_rows, strict=True):
        assert name[2:] == words[topic[best]]
        assert said == f"Words: {words[topic[best]]}. {X['text'][best]}"
    assert "v[" not in page.text
    for picture in page.pictures:
        assert "v[" not in "".join(picture.itertext())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_rows_of_a_fit_with_no_k_have_not_moved(report, metric):
    random = np.random.default_rng(0)
    group = np.arange(3000) % 3
    X = pd.DataFrame(random.normal(size=(3000, 3)) + 8 * np.eye(3)[group], columns=list("abc"))
    if metric == "euclidean":
        X["plan"] = pd.Series(np.array(["x", "y", "z"])[group]).where(X.sum(axis=1) > 8)
    model = MergedTCLUST(metric=metric, random_state=0).fit(X)
    page = render_changes(model._model, model.digest(X), [], []).decode()
    assert "<b>None of" in page
    assert " sd)" not in page
    assert "How clearly they stand apart" in report(model, X).text
    if metric == "euclidean":
        expected = pd.crosstab(model.labels_, X["plan"], normalize="index").drop(
            -1, errors="ignore"
        )
        np.testing.assert_allclose(
            model.category_shares_["plan"].loc[expected.index], expected, atol=1e-9
        )


def test_the_page_has_the_notes_of_the_fit(report, people):
    remaining = people[:800]
    model = KMeans(3, init=fitted(KMeans, 3, people, scale="standard")).fit(remaining)
    lost = [note for note in model.summary()["notes"] if note.startswith("Hardly any rows")]
    assert lost[0] in report(model, remaining).text


def test_rows_that_miss_all_the_largest_clusters_are_described(report):
    centers = 20.0 * np.column_stack(np.divmod(np.arange(36), 6))
    group = np.repeat(np.arange(36), [30] * 35 + [12])
    X = pd.DataFrame(centers[group] + np.random.default_rng(0).normal(size=(len(group), 2)))
    X = X.set_axis(["a", "b"], axis=1).assign(shop=np.arange(len(group)) % 2)
    model = KMeans(36, init=centers).fit(X[["a", "b"]])
    [_, line] = report(model, X[group == 35], keep=["shop"]).tables["clusters"]
    assert line[0].startswith("35")
    assert line[1:3] == ["100.0%", "12"]


def test_a_digest_must_be_of_this_cut_and_have_the_kept_columns(report, people):
    model = MergedTCLUST(3, random_state=0).fit(people)
    named = people.assign(key=[f"person {i}" for i in range(1000)])
    with pytest.raises(ValueError, match="another model or cut"):
        report(model, model.cut(2).digest(people))
    with pytest.raises(ValueError, match=r"\['key'\].*model.digest\(X, keep="):
        report(model, model.digest(named), keep="key")
    assert "person " in report(model, model.digest(named, keep="key"), keep=["key"]).text


def test_a_move_under_the_cosine_is_in_the_units_of_the_data():
    group = np.arange(600) % 2
    noise = np.random.default_rng(0).normal(size=(600, 3))
    X = pd.DataFrame(np.array([[500, 0, 100], [0, 500, 0]])[group] + noise, columns=list("abc"))
    model = KMeans(2, metric="cosine", random_state=0).fit(X)
    # The first group's rows turn, and keep their length.
    turned = X[group == 0].rename(columns={"a": "c", "c": "a"})
    page = render_changes(model._model, model.digest(turned), [], []).decode()
    [move] = re.findall(r"rose from (\S+) to (\S+)", page)
    assert [float(figure) for figure in move] == pytest.approx([100, 500], abs=1)
