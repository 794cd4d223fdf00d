"""A small table of vectors and sentences on known subjects."""

import numpy as np
import pandas as pd

SUBJECTS = ["football", "stock market", "volcano", "élection"]


def topic_table(n_rows=400):
    """The table, and each row's subject. The subjects form two pairs that lie farther apart."""
    truth = np.arange(n_rows) % 4
    vectors = np.random.default_rng(0).normal(size=(n_rows, 40)) + 12 * np.eye(40)[truth]
    vectors[:, -1] += 40 * (truth // 2)
    table = pd.DataFrame(
        {
            "link": [f"https://example.org/some/long/address/page{i}" for i in range(n_rows)],
            "text": [f"A story on the {SUBJECTS[j]}, from day {i}" for i, j in enumerate(truth)],
            "v": list(vectors),
        }
    )
    return table, truth
