"""Fit the same contaminated data by k-means and by TCLUST, and compare both with the truth.

Writes kmeans_or_tclust.png to the current folder.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import daskclust
from daskclust.datasets import make_contaminated

X, true_labels, truth = make_contaminated(20_000, 2, 4, noise=0.2, chunk_rows=5_000, random_state=0)
models = {
    "k-means": daskclust.KMeans(4, random_state=0),
    "TCLUST": daskclust.TCLUST(4, alpha=0.2, random_state=0),
}

figure = Figure(figsize=(11, 5), layout="constrained")
shown = X[:3000].compute()
for axes, (name, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
    labels = model.fit_predict(X).compute()
    miss = cdist(truth.centers, model.cluster_centers_).min(axis=1).max()
    agreement = adjusted_rand_score(true_labels.compute(), labels)
    print(f"{name:8} worst centre off by {miss:5.2f}, agreement with the truth {agreement:.3f}")

    # A trimmed row has the label -1, and so takes the last colour.
    colours = np.array(["C0", "C1", "C2", "C4", "lightgrey"])
    axes.scatter(*shown.T, c=colours[labels[: len(shown)]], s=4)
    axes.scatter(*model.cluster_centers_.T, c="black", marker="x")
    axes.set(title=name, aspect="equal")
figure.savefig("kmeans_or_tclust.png")
