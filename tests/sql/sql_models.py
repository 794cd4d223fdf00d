"""Tables and fitted models for the tests of `to_sql`."""

from functools import cache

import numpy as np
import pandas as pd

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans

NUMBERS = ["a", "b", "c"]
ODD_NAMES = ['say "hi"', "it's; -- `x` \\ /* _dc_best", "größe"]
ODD_VALUES = [
    "O'Hara",
    "'); DROP TABLE t; --",
    'back\\slash "_dc_x0" \\ _dc_none',
    "two\nlines %s é ${a} \x1b[2J\r\x9b\u202e!",
]


def people(seed, n=300, spread=1.0, missing=0.0):
    """Three overlapping groups, with every kind of column."""
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n)
    mixing = np.array([[1, 0.6, 0], [0, 1, -0.5], [0.3, 0, 1]])
    noise = spread * rng.normal(size=(n, 3)) @ mixing * (1 + group[:, None] / 3)
    values = 3 * np.eye(3)[group] + noise
    frame = pd.DataFrame(values * [1, 10, 0.1] + [0, 500, -1], columns=NUMBERS)

    def related(choices):
        follows_group = rng.random(n) < 0.75
        return np.array(choices)[np.where(follows_group, group, rng.integers(len(choices), size=n))]

    frame["price"] = np.exp(values[:, 0] / 2)
    frame["same"] = 7.0
    is_rare = rng.random(n) < 0.15
    frame["town"] = np.where(is_rare, rng.integers(40, size=n).astype(str), related(list("xyz")))
    frame["member"] = related([True, False, False])
    frame["flag"] = related([0, 0, 1])
    frame["noise"] = rng.choice(["p", "q"], n)
    if missing:
        for name in [*NUMBERS, "price", "same", "town", "flag"]:
            frame[name] = frame[name].mask(rng.random(n) < missing)
    return frame


MIXED = [*NUMBERS, "same", "town", "member", "flag", "noise"]
TRANSFORMS = {"a": "arcsinh:5", "price": "log"}
SHAPES = {name: {"covariance": name} for name in ("full", "tied", "diag", "spherical")}
SHAPES["lowrank"] = {"covariance": "lowrank", "rank": 1}
CASES = {
    "k-means": (KMeans, NUMBERS, {}),
    "one cluster": (TrimmedKMeans, ["a"], {"n_clusters": 1}),
    "scaled": (TrimmedKMeans, [*NUMBERS, "same"], {"scale": "robust", "missing": "skip"}),
    "cosine": (TrimmedKMeans, ["a", "c", "price"], {"metric": "cosine", "missing": "skip"}),
    "log": (TCLUST, ["a", "c", "price"], {"transforms": TRANSFORMS, "missing": "skip"}),
    "log1p": (
        KMeans,
        ["b", "price"],
        {"transforms": {"b": "sqrt", "price": "log1p"}, "missing": "partial"},
    ),
    "soft": (TCLUST, [*NUMBERS, "same"], {"assignment": "soft", "missing": "skip"}),
    "mixed k-means": (TrimmedKMeans, MIXED, {"scale": "auto", "missing": "skip"}),
    "mixed": (TCLUST, MIXED, {"missing": "skip"}),
    "categories alone": (TCLUST, ["town", "member", "flag"], {"missing": "partial"}),
    "text alone": (KMeans, ["town", "noise"], {"missing": "skip"}),
    "merged": (MergedTCLUST, MIXED, {"n_components": 7, "alpha": 0.05}),
    "merged cosine": (
        MergedTCLUST,
        ["a", "c", "price"],
        {"n_components": 6, "alpha": 0.05, "metric": "cosine"},
    ),
    "partial k-means": (
        TrimmedKMeans,
        [*NUMBERS, "same"],
        {"scale": "robust", "missing": "partial"},
    ),
    "partial mixed k-means": (TrimmedKMeans, MIXED, {"scale": "auto", "missing": "partial"}),
    "partial mixed": (TCLUST, MIXED, {"missing": "partial", "assignment": "soft"}),
    **{name: (TCLUST, NUMBERS, options) for name, options in SHAPES.items()},
    **{
        f"partial {name}": (TCLUST, NUMBERS, {"missing": "partial", **options})
        for name, options in SHAPES.items()
    },
}


def quick(kind, **options):
    return kind(**{"n_clusters": 3, "n_init": 1, "max_iter": 5, "random_state": 0} | options)


@cache
def fitted(case):
    kind, columns, options = CASES[case]
    return quick(kind, **options).fit(people(0)[columns])


def old_and_new_rows(case):
    """The rows of the fit, and others with a wider spread, unseen values and missing cells."""
    missing = 0.0 if fitted(case).missing == "raise" else 0.25
    new = people(1, spread=1.5, missing=missing)
    new.loc[:20, "town"] = "unseen"
    new.loc[10:30, "flag"] = 5
    return pd.concat([people(0), new], ignore_index=True)[CASES[case][1]]


@cache
def with_odd_text():
    frame = people(0)[["a", "c", "town"]]
    frame["town"] = [ODD_VALUES["xyz".find(town)] for town in frame.town]
    frame.columns = [ODD_NAMES[2], *ODD_NAMES[:2]]
    return quick(TCLUST).fit(frame), frame


@cache
def with_lists():
    """A model of a list column beside a plain one, and its rows. Two of them have no list."""
    rows = people(0)
    lists = rows[["a", "c", "price"]].to_numpy().tolist()
    frame = pd.DataFrame({"Emb": [None, [], *lists[2:]], "b": rows.b / 10})
    return quick(KMeans, missing="skip").fit(frame), frame


@cache
def default_model():
    return MergedTCLUST(random_state=0).fit(people(0, 100)[MIXED])
