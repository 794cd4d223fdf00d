"""k-means on the TF-IDF of WordNet's definitions, beside scikit-learn's, on one core.

python -m benchmarks.sparse --wordnet /usr/share/wordnet
python -m benchmarks.sparse --wordnet /usr/share/wordnet --rows 10000000 -k 20

The folder is that of Debian's package wordnet-base. Times are processor seconds.
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

import daskclust

# For each k, the starts that scikit-learn gets. It gets one for any other k.
PEER_STARTS = {20: 10, 500: 1}
# A prediction is timed this many times, and the best counts.
PREDICTIONS = 5
# A block of the large array has this many rows.
BLOCK_ROWS = 100_000


def tfidf(wordnet: Path) -> sparse.csr_matrix:
    """A row for each definition, without its examples."""
    definitions = []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (wordnet / f"data.{part}").read_text("latin1").splitlines():
            # The lines of the licence begin with a space.
            if not line.startswith(" "):
                definitions.append(line.split("|", 1)[1].split(";")[0].strip())
    return TfidfVectorizer(stop_words="english").fit_transform(definitions)


def seconds(function: Callable[[Any], Any], X: Any, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        function(X)
        times.append(time.process_time() - started)
    return min(times)


def cost(model: Any, X: sparse.csr_matrix) -> float:
    """The inertia of either library's centres, by one yardstick."""
    _, distances = pairwise_distances_argmin_min(X, sparse.csr_matrix(model.cluster_centers_))
    return float(distances @ distances)


def beside_scikit_learn(X: sparse.csr_matrix, k: int) -> None:
    ours = daskclust.KMeans(k, random_state=0)
    peer = KMeans(k, n_init=PEER_STARTS.get(k, 1), random_state=0)
    our_fit = seconds(ours.fit, X)
    peer_fit = seconds(peer.fit, X)
    print(
        f"k={k}: fit {our_fit:.2f} s against {peer_fit:.2f} s, {peer_fit / our_fit:.1f} times its "
        f"speed, at {cost(ours, X) / cost(peer, X):.4f} of its cost"
    )
    our_predict = seconds(ours.predict, X, PREDICTIONS)
    peer_predict = seconds(peer.predict, X, PREDICTIONS)
    print(
        f"k={k}: predict {our_predict:.3f} s against {peer_predict:.3f} s, "
        f"{peer_predict / our_predict:.1f} times its speed",
        flush=True,
    )


def drawn_block(X: sparse.csr_matrix, number: int) -> sparse.csr_matrix:
    """Random rows, whose values each vary by a fifth, so that no two are the same."""
    rng = np.random.default_rng(number)
    block = X[rng.integers(X.shape[0], size=BLOCK_ROWS)]
    block.data *= rng.uniform(0.8, 1.2, block.nnz)
    return block


def beyond_memory(X: sparse.csr_matrix, n_rows: int, k: int) -> None:
    shared = dask.delayed(X)
    shape = (BLOCK_ROWS, X.shape[1])
    blocks = [
        da.from_delayed(dask.delayed(drawn_block)(shared, number), shape, X.dtype, X[:0, :0])
        for number in range(n_rows // BLOCK_ROWS)
    ]
    model = daskclust.KMeans(k, random_state=0)
    fit = seconds(model.fit, da.concatenate(blocks))
    # Linux counts in kibibytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"k={k}, {model.n_rows_:,} rows: {fit:.1f} s, {model.n_passes_} passes, "
        f"and at most {peak / 1e9:.2f} GB so far"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordnet", type=Path, required=True, help="the folder with data.noun")
    parser.add_argument("-k", type=int, nargs="+", default=list(PEER_STARTS))
    parser.add_argument("--rows", type=int, help="fit a Dask array of so many rows, with no peer")
    options = parser.parse_args()
    X = tfidf(options.wordnet)
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        # This loads the kernels.
        daskclust.KMeans(3, random_state=0).fit(X[:1000])
        for k in options.k:
            if options.rows:
                beyond_memory(X, options.rows, k)
            else:
                beside_scikit_learn(X, k)


if __name__ == "__main__":
    main()
