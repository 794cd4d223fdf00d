"""The default search, against R's best optima, breathing k-means, and starts at the truth."""

import json
from itertools import islice

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, load_iris
from threadpoolctl import threadpool_limits

from daskclust import TCLUST, KMeans, TrimmedKMeans
from daskclust.engine.in_memory import InMemoryRows


def planted(n, p, weights, noise, seed, apart=6.0):
    """Return rows from normal clusters, of which the first are uniform noise, and the centres."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(len(weights), p)) * apart * 2.5 / np.sqrt(2 * p)
    labels = rng.choice(len(weights), n, p=np.divide(weights, sum(weights)))
    X = rng.normal(size=(n, p))
    for j, center in enumerate(centers):
        rotation, _ = np.linalg.qr(rng.normal(size=(p, p)))
        shape = rotation * np.exp(rng.uniform(-0.5, 0.5, p))
        X[labels == j] = X[labels == j] @ shape.T + center
    n_noise = int(n * noise)
    X[:n_noise] = rng.uniform(X.min(0) - 3, X.max(0) + 3, (n_noise, p))
    return X, centers


def default_objective(case, X, seed):
    """Fit one of R's cases, and return an objective that is better when higher."""
    common = {"alpha": case["n_trimmed"] / case["n"], "scale": None, "random_state": seed}
    if case["method"] == "tkmeans":
        return -TrimmedKMeans(case["k"], **common).fit(X).inertia_
    model = TCLUST(
        case["k"],
        max_ratio=case["restr_fact"],
        restriction=case["restr"],
        max_shape_ratio=case["cshape"] or 1e10,
        equal_weights=case["equal_weights"],
        assignment="soft" if case["opt"] == "MIXT" else "hard",
        **common,
    )
    return model.fit(X).log_likelihood_


@pytest.mark.slow
def test_default_fits_reach_the_best_that_r_knows(reference):
    reached = []
    for seed, case in enumerate(json.loads((reference / "tclust/cases.json").read_text())):
        X = np.loadtxt(reference / f"tclust/data/{case['data']}.csv", delimiter=",", skiprows=1)
        objective = default_objective(case, X, seed)
        sign = -1 if case["method"] == "tkmeans" else 1
        best = sign * case.get("textbook_em", case)["objective_std"]
        if case["opt"] == "MIXT" or case["restr"] == "deter":
            assert objective >= best - 1e-4 * abs(best), case["name"]
        else:
            usual = sign * np.median(case["objective_std_default"])
            assert objective >= usual - 1e-9 * abs(usual), case["name"]
            reached.append(objective >= best - 1e-6 * abs(best))
    assert np.mean(reached) >= 0.9


@pytest.mark.parametrize(
    "name",
    ["geyser2_k2_a0_eigen12_mixt", "swissbank_k2_a0.1_eigen50_mixt", "geyser2_k3_a0.03_eigen12"],
)
def test_a_quick_search_reaches_the_best_optimum_from_every_seed(reference, name):
    """In the first two an unfinished start looks promising. In the third, starts agree too low."""
    cases = json.loads((reference / "tclust/cases.json").read_text())
    [case] = [case for case in cases if case["name"] == name]
    X = np.loadtxt(reference / f"tclust/data/{case['data']}.csv", delimiter=",", skiprows=1)
    best = case.get("textbook_em", case)["objective_std"]
    for seed in range(16):
        assert default_objective(case, X, seed) >= best - 1e-4 * abs(best), seed


@pytest.mark.slow
def test_default_kmeans_matches_breathing_kmeans(reference):
    for entry in json.loads((reference / "kmeans/costs.json").read_text()):
        if entry["data"] == "spambase":
            X = np.loadtxt(reference / "kmeans/spambase.csv.gz", delimiter=",", skiprows=1)[:, :57]
        else:
            X = np.loadtxt(reference / f"kmeans/{entry['data']}.data.gz")
        centers = KMeans(entry["k"], random_state=0).fit(X).cluster_centers_
        assert cdist(X, centers, "sqeuclidean").min(axis=1).sum() <= 1.005 * entry["bkmeans"], entry


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p", "k"), [(30_000, 10, 20), (5_000, 50, 6)])
def test_many_clusters_or_columns_do_as_well_as_a_start_at_the_truth(n, p, k):
    X, centers = planted(n, p, np.linspace(1, 5, k), 0.05, seed=p)
    truth = TCLUST(k, init=centers).fit(X).log_likelihood_
    assert TCLUST(k, random_state=0).fit(X).log_likelihood_ >= truth - 1e-6 * abs(truth)


def finds_one_row_in_a_thousand(seeds, **parameters):
    """Yield, for each seed, whether the fit finds a rare cluster amid ten times as much noise."""
    X, centers = planted(2_000_000, 5, [500, 300, 199, 1], 0.01, seed=3, apart=25)
    for seed in seeds:
        model = TCLUST(4, alpha=0.01, random_state=seed, **parameters).fit(X)
        miss = np.linalg.norm(model.cluster_centers_[-1] - centers[-1])
        yield miss < 0.3 and 1800 < model.cluster_sizes_[-1] < 2200


def test_a_cluster_of_one_row_in_a_thousand_is_found_amid_noise():
    assert all(finds_one_row_in_a_thousand(range(2), scale=None))


@pytest.mark.slow
def test_most_seeds_find_that_cluster_in_scaled_columns():
    """Scaling stretches these clusters beyond `max_ratio`, so halving a large one gains much.

    About one seed in five ends there, at a lower likelihood. The test stops at the fifth success.
    """
    successes = filter(None, finds_one_row_in_a_thousand(range(9)))
    assert len(list(islice(successes, 5))) == 5


@pytest.fixture
def steps(monkeypatch):
    """A function that fits a model, and counts the steps of all its starts."""
    evaluate = InMemoryRows.evaluate
    evaluated = []

    def counting(self, models, *rest):
        evaluated.append(len(models))
        return evaluate(self, models, *rest)

    def count_steps(model, X):
        evaluated.clear()
        model.set_params(random_state=0).fit(X)
        return sum(evaluated)

    monkeypatch.setattr(InMemoryRows, "evaluate", counting)
    return count_steps


@pytest.mark.parametrize(("method", "noise"), [(KMeans, 0), (TrimmedKMeans, 0.05), (TCLUST, 0.05)])
def test_easy_data_takes_few_starts_and_reaches_the_truth(method, noise, steps):
    X, centers = planted(600, 4, [1, 1, 1], noise, seed=0, apart=30)
    model = method(3)
    assert steps(model, X) < steps(method(3, n_init=100), X)
    truth = method(3, init=centers).fit(X).score(X)
    assert model.score(X) >= truth - 1e-9 * abs(truth)


def test_the_search_goes_on_where_starts_disagree(steps):
    X = np.random.default_rng(0).random((300, 2))
    assert steps(TCLUST(6), X) > steps(TCLUST(6, n_init=100), X)


def test_default_kmeans_is_as_good_on_digits_as_ten_starts_of_scikit_learn():
    X = load_digits().data
    seeds = range(5)
    ours = [KMeans(10, random_state=seed).fit(X).inertia_ for seed in seeds]
    # On a busy machine, scikit-learn's threads spend most of their time waiting for each other.
    with threadpool_limits(1):
        theirs = [cluster.KMeans(10, n_init=10, random_state=s).fit(X).inertia_ for s in seeds]
    assert np.median(ours) <= np.median(theirs)


def test_kmeans_on_iris_tells_its_two_close_optima_apart():
    """The worse of the two is reached in fewer steps, and so must not end the search."""
    X = load_iris().data
    best = cluster.KMeans(3, n_init=30, random_state=0).fit(X).inertia_
    inertias = [KMeans(3, random_state=seed).fit(X).inertia_ for seed in range(10)]
    assert inertias == pytest.approx([best] * 10, rel=1e-9)


def test_a_soft_search_ends_where_plain_steps_from_the_species_do():
    X, species = load_iris(return_X_y=True)
    means = [X[species == j].mean(axis=0) for j in range(3)]
    options = {"alpha": 0, "assignment": "soft", "scale": None}
    truth = TCLUST(3, init=means, tol=1e-12, max_iter=1000, **options).fit(X).log_likelihood_
    for seed in range(3):
        model = TCLUST(3, random_state=seed, **options).fit(X)
        assert model.log_likelihood_ >= truth - 1e-6 * abs(truth)


def test_effort_adapts_to_the_problem_and_n_init_sets_it(steps):
    easy, _ = planted(600, 2, [1, 1, 1], 0, seed=0, apart=30)
    hard = np.random.default_rng(0).random((600, 2))
    assert steps(KMeans(3), easy) < steps(KMeans(20), hard) / 3
    assert steps(KMeans(20, n_init=1), hard) < steps(KMeans(20, n_init=30), hard) / 5
    large = np.random.default_rng(0).random((20_000, 8))
    assert steps(KMeans(500), large) < steps(KMeans(20), hard) / 2
