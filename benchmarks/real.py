"""Default fits of real data: beside release 0.1.0 and other libraries, and in common workflows."""

import json
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from runpy import run_path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.data import in_memory, planted
from benchmarks.fits import fastest
from benchmarks.lab import Call, Lab
from benchmarks.objectives import Fit, objective
from benchmarks.report import Row, contest, figure
from benchmarks.steps import OURS, installed

RELEASE = "0.1.0"
RELEASE_COMMIT = "3c92eb2"
NAMES = {"KMeans": "k-means", "TrimmedKMeans": "trimmed k-means", "TCLUST": "TCLUST"}
ROWS = 4_000_000
R_ROWS = 20_000


def _loader(lab: Lab, name: str) -> Any:
    assert lab.reference is not None
    return run_path(str(lab.reference / "real" / "real_data.py"))[name]


def _grown(lab: Lab, name: str, n: int) -> Path:
    path = lab.scratch / f"{name}-{n}.npy"
    if not path.exists():
        np.save(path, _loader(lab, "grown")(name, lab.rows(n)))
    return path


def _cases(lab: Lab) -> list[dict[str, Any]]:
    if lab.reference is None:
        print("  left out: it needs --reference")
        return []
    return json.loads((lab.reference / "real" / "fits-0.1.0.json").read_text())


def _title(case: dict[str, Any]) -> str:
    method = NAMES[case["estimator"]]
    if case["parameters"]:
        method = f"soft {method}"
    return f"{case['data']}, {method}, k={case['n_clusters']}"


def _lead(ours: float, theirs: float, n: int, fit: Fit) -> str:
    """How much better our objective is, in the unit of its method."""
    if fit.covariances is None:
        return f"inertia {ours / theirs - 1:+.2%}"
    return f"log-likelihood {(ours - theirs) / n:+.4f} a row"


def _span(passes: list[int]) -> str:
    return " to ".join(map(str, sorted({min(passes), max(passes)}))) + " passes"


def _in_release(folder: Path, call: Call) -> Any:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    return call()


def release(lab: Lab) -> Iterator[Row]:
    """The medians of three seeds, and the range of the passes."""
    archive = ["git", "-C", str(Path(__file__).parents[1]), "archive", RELEASE_COMMIT, "daskclust"]
    with tarfile.open(fileobj=BytesIO(subprocess.check_output(archive))) as files:
        files.extractall(lab.scratch, filter="data")
    wrappers: dict[str, Any] = {OURS: partial, RELEASE: partial(partial, _in_release, lab.scratch)}
    for name, wrap in wrappers.items():
        lab.run(name, 1, wrap(contenders.compile_kernels))
    for case in _cases(lab):
        path = _grown(lab, case["data"], ROWS)
        options = {"method": case["estimator"], "scale": None, **case["parameters"]}
        fits: dict[str, list[Fit]] = {name: [] for name in wrappers}
        for seed in lab.seeds:
            call = partial(contenders.ours, path, case["n_clusters"], random_state=seed, **options)
            for name, wrap in wrappers.items():
                fits[name].append(lab.run(name, 1, wrap(call)))
        yield _against_release(case, np.load(path), fits[OURS], fits[RELEASE])


class Medians(NamedTuple):
    """The median objective and time of several fits, and the passes of each."""

    objective: float
    seconds: float
    passes: list[int]

    def __str__(self) -> str:
        return f"{figure(self.seconds)} s, {_span(self.passes)}"


def _medians(case: dict[str, Any], X: np.ndarray, fits: list[Fit]) -> Medians:
    alpha = 0.0 if case["estimator"] == "KMeans" else 0.05
    is_soft = bool(case["parameters"])
    return Medians(
        float(np.median([objective(X, fit, alpha, is_soft) for fit in fits])),
        float(np.median([fit.seconds for fit in fits])),
        [fit.passes for fit in fits],
    )


def _against_release(
    case: dict[str, Any], X: np.ndarray, our_fits: list[Fit], release_fits: list[Fit]
) -> Row:
    ours = _medians(case, X, our_fits)
    theirs = _medians(case, X, release_fits)
    is_no_worse = ours.objective >= theirs.objective and ours.seconds <= theirs.seconds
    return Row(
        _title(case),
        1,
        str(ours),
        f"{RELEASE}: {theirs}",
        ratio=theirs.seconds / ours.seconds,
        target="6 passes, no slower, no worse",
        met=max(ours.passes) <= 6 and is_no_worse,
        notes=_lead(ours.objective, theirs.objective, len(X), our_fits[0]),
    )


def peers(lab: Lab) -> Iterator[Row]:
    """Every library at its defaults. R gets as many rows as it can bear."""
    for_kmeans = installed(
        {"scikit-learn": ("sklearn", contenders.scikit_learn), "faiss": ("faiss", contenders.faiss)}
    )
    for_tclust = {"R": partial(contenders.r_tclust, rscript=lab.rscript)} if lab.rscript else {}
    for case in _cases(lab):
        method = case["estimator"]
        k = case["n_clusters"]
        if method == "TrimmedKMeans" or case["parameters"]:
            continue
        if method == "KMeans":
            others = for_kmeans
            alpha = 0.0
            path = _grown(lab, case["data"], ROWS)
        else:
            others = for_tclust
            alpha = 0.05
            path = _grown(lab, case["data"], R_ROWS)
            np.save(path, np.load(path).astype(float))
        X = np.load(path)
        our_fit = partial(contenders.ours, path, k, method=method, scale=None)
        # The first fit compiles the kernels that only large data needs.
        lab.run(OURS, 1, our_fit)
        ours = lab.run(OURS, 1, our_fit)
        end = objective(X, ours, alpha)
        for name, peer in others.items():
            theirs = lab.run(name, 1, partial(peer, path, k))
            notes = _lead(end, objective(X, theirs, alpha), len(X), ours)
            yield contest(
                f"{_title(case)}, {len(X):,} rows",
                1,
                ours.seconds,
                {name: theirs.seconds},
                "s",
                None,
                notes,
            )


def workflows(lab: Lab) -> Iterator[Row]:
    if not _cases(lab):
        return
    study = _loader(lab, "load")("cytof")
    passes = lab.run(OURS, 1, partial(_warm_starts, study, lab.rows(1_000_000)))
    work = "Warm starts from one cytometry sample on the others, 1,000,000 rows"
    yield Row(work, 1, _span(passes), target="at most 4", met=max(passes) <= 4)

    path = _grown(lab, "cytof", 1_000_000)
    pines = lab.scratch / "pines.npy"
    pixels = _loader(lab, "load")("pines")["X"].reshape(-1, 200)
    np.save(pines, pixels[: lab.rows(21_025)].astype("f4"))
    calls = {
        "`select`, default grid, cytof, 1,000,000 rows": partial(_select, path),
        "TCLUST, k=8, pines, 21,025 × 200": partial(contenders.ours, pines, 8),
        "TCLUST, k=40, cover, 100,000 rows": partial(
            contenders.ours, _grown(lab, "cover", 100_000), 40
        ),
    }
    cores = {"one": 1, "two": lab.cores[-1]}
    for name, count in cores.items():
        lab.run(name, count, contenders.compile_kernels)
    for work, call in calls.items():
        one, two = fastest(lab.race(dict.fromkeys(cores, call), cores)).values()
        ours = f"{figure(two.seconds)} s, {two.passes} passes"
        ratio = one.seconds / two.seconds
        yield Row(
            work,
            2,
            ours,
            f"one core: {figure(one.seconds)} s",
            ratio,
            "1.6×",
            ratio >= 1.6 and two.passes <= 8,
        )

    path = lab.scratch / "wide.npy"
    p = 40 if lab.quick else 1000
    centers = planted(path, lab.rows(10_000), p, 3).centers
    searched = lab.run(OURS, 1, partial(contenders.ours, path, 3, init="k-means++"))
    from_truth = lab.run(OURS, 1, partial(contenders.ours, path, 3, init=centers))
    ratio = searched.seconds / from_truth.seconds
    against = f"from the true centres: {figure(from_truth.seconds)} s"
    yield Row(
        f"TCLUST, k=3, planted, 10,000 × {p:,}",
        1,
        f"{figure(searched.seconds)} s",
        against,
        1 / ratio,
        "0.25×",
        ratio <= 4,
    )


def anomalies(lab: Lab) -> Iterator[Row]:
    """How well the scores rank known anomalies: the median area under the ROC curve."""
    if not _cases(lab):
        return
    for name in ("cover", "shuttle", "smtp", "htru2"):
        data = _loader(lab, "load")(name)
        every = max(len(data["X"]) // lab.rows(len(data["X"])) // 4, 1)
        areas = [
            lab.run(OURS, 1, partial(_areas, data["X"][::every], data["y"][::every], s))
            for s in lab.seeds
        ]
        default, robust, forest = np.median(areas, axis=0)
        against = f'`scale="robust"` {robust:.3f}; IsolationForest {forest:.3f}'
        met = bool(default >= robust - 5e-4)
        yield Row(
            f"TCLUST, k=3, {name}",
            1,
            f"{default:.3f}",
            against,
            None,
            "as with scale='robust'",
            met,
        )


def _areas(X: np.ndarray, is_anomaly: np.ndarray, seed: int) -> list[float]:
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import roc_auc_score

    from daskclust import TCLUST

    models = TCLUST(3), TCLUST(3, scale="robust"), IsolationForest()
    fitted = (model.set_params(random_state=seed).fit(X) for model in models)
    return [roc_auc_score(is_anomaly, -model.score_samples(X)) for model in fitted]


def _warm_starts(study: dict[str, np.ndarray], n: int) -> list[int]:
    import dask.array as da

    from daskclust import TCLUST

    rng = np.random.default_rng(0)
    model = None
    passes = []
    for sample in np.unique(study["sample"]):
        rows = study["X"][study["sample"] == sample]
        rows = rows[np.sort(rng.integers(len(rows), size=n))]
        rows = rows + rng.normal(0, 0.1, rows.shape).astype("f4")
        X = da.from_array(rows, (250_000, -1), name=False)
        if model is None:
            model = TCLUST(8, random_state=0).fit(X)
        else:
            passes.append(TCLUST(8, init=model).fit(X).n_passes_)
    return passes


def _select(path: Path) -> Fit:
    from daskclust import select

    X = in_memory(path)
    selections = []
    seconds = contenders.timed(lambda: selections.append(select(X, random_state=0)))
    (selection,) = selections
    if not selection.table_["converged"].all():
        raise RuntimeError("Not every setting has converged.")
    return Fit(selection.best_.cluster_centers_, seconds=seconds, passes=selection.n_passes_)
