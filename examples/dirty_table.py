"""Find the kinds of parcel in a spreadsheet export, and list the rows that fit none of them."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import daskclust


def export_parcels(path):
    """Save 600 parcels as a European spreadsheet would, with six typing slips and two gaps."""
    rng = np.random.default_rng(0)
    letter = (0.2, 30, 2)
    box = (6, 45, 30)
    tube = (2, 110, 10)
    sizes = np.repeat([letter, box, tube], [300, 200, 100], axis=0)
    sizes = sizes * rng.normal(1, 0.08, sizes.shape)
    columns = ["weight_kg", "length_cm", "height_cm"]
    table = pd.DataFrame(rng.permutation(sizes).round(2), columns=columns)
    table.insert(0, "parcel", [f"P-{number:03}" for number in range(600)])
    table.loc[[17, 256], "weight_kg"] *= 1000  # grams
    table.loc[[88, 301], "length_cm"] *= 10  # millimetres
    table.loc[[420, 555], "height_cm"] = -999  # "not measured"
    table.loc[[5, 140], "weight_kg"] = np.nan
    table.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig")


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "parcels.csv")
    export_parcels(path)

    X = daskclust.read(path)  # lazy; the text column is left out
    model = daskclust.TCLUST(
        3, alpha=0.01, max_ratio=1000, scale="robust", missing="skip", random_state=0
    )
    rows = model.fit(X).label_table(X, fitted=True, keep=list(X.columns))

    kinds = pd.DataFrame(model.cluster_centers_, columns=X.columns)
    print("Kinds of parcel")
    print(kinds.round(1).assign(rows=model.cluster_sizes_))

    anomalies = rows[rows.label == -1].compute()
    print("\nAnomalies, worst first")
    print(anomalies.sort_values("score").drop(columns="label").round(1))

    skipped = rows[rows.label == -2].compute()
    print("\nRows with gaps:", skipped.index.tolist())
