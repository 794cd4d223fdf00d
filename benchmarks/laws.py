"""How far a default fit obeys the laws: changes to a table that should leave its clusters alone.

The changes and the tables come with the reference data. `agreement` is the mean adjusted Rand index
between the fits of a table and of its changed copy. One cluster everywhere would agree perfectly,
so `quality`, the index with the true labels, stands beside it.

    python -m benchmarks.laws --reference DIR [LAW ...]
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("laws", nargs="*", help="By default, all of them.")
    options = parser.parse_args()

    sys.path.insert(0, str(options.reference / "labelled"))
    laws = import_module("laws")
    results = laws.measure(laws.open_tables(), options.laws or tuple(laws.LAWS))
    means = results.groupby("law", sort=False)[["agreement", "quality"]].mean()
    print(means.round(2).to_string())


if __name__ == "__main__":
    main()
