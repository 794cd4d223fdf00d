"""Cluster embeddings that lie in Parquet files, then look for near-duplicates within each cluster.

Comparing every row with every other takes n² products. Within k clusters it takes about n² / k.
A border may part two copies, so each row is also compared with its second nearest cluster's rows.
Writes the folders embeddings and by_cluster to the current folder.
"""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import daskclust

SIMILAR = 0.98  # Two rows with at least this cosine are duplicates.
CLUSTERS = 200
CLUSTERS_A_FILE = 50
N_NEAREST = 2  # Each row is compared with the members of this many clusters.

# These stand in for real embeddings: 20,000 rows on 200 topics. The last 100 rows are slightly
# changed copies of the first 100.
rng = np.random.default_rng(0)
topics = rng.normal(size=(200, 64))
vectors = topics[rng.integers(200, size=20_000)] + 0.7 * rng.normal(size=(20_000, 64))
vectors[-100:] = vectors[:100] + 0.05 * rng.normal(size=(100, 64))
Path("embeddings").mkdir()
for number, ids in enumerate(np.split(np.arange(20_000), 4)):
    part = pd.DataFrame({"id": ids, "vector": list(vectors[ids].astype("f4"))})
    part.to_parquet(f"embeddings/{number}.parquet")

# The files are read piece by piece, in the fit and in the labelling.
table = daskclust.read("embeddings", columns=["vector"], keep=["id"])
model = daskclust.KMeans(CLUSTERS, metric="cosine", random_state=0).fit(table.drop(columns="id"))
columns = list(model.feature_names_in_)
nearest, _ = model.nearest_clusters(table, N_NEAREST)

# A row is a member of its nearest cluster, and a guest in the next.
labelled = dd.concat(
    [table.assign(label=nearest[rank], is_member=rank == 0) for rank in range(N_NEAREST)]
)

# Bring each cluster's rows together on disk, so that only a few clusters are in memory at a time.
grouped = labelled.assign(group=labelled["label"] // CLUSTERS_A_FILE)
grouped.to_parquet("by_cluster", partition_on="group")

pairs = set()
for folder in sorted(Path("by_cluster").glob("group=*")):
    for _, rows in pd.read_parquet(folder).groupby("label"):
        ids = rows["id"].to_numpy()
        directions = rows[columns].to_numpy()
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        is_member = rows["is_member"].to_numpy()
        members, others = np.nonzero(directions[is_member] @ directions.T >= SIMILAR)
        for first, second in zip(ids[is_member][members], ids[others], strict=True):
            if first != second:
                pairs.add((int(min(first, second)), int(max(first, second))))

print(f"{len(pairs)} pairs of near-duplicates, such as {sorted(pairs)[:3]}")
