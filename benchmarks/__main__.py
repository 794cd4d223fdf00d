"""Measure daskclust beside its peers, and write the tables and chart of docs/performance.md."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import contenders, fits, optimum, passes, real, scale, steps
from benchmarks.lab import Lab
from benchmarks.report import publish

# Each suite answers one question, and fills one table.
DEFAULT = {
    "peers": [real.peers],
    "release": [real.release],
    "workflows": [real.workflows],
    "anomalies": [real.anomalies],
    "steps": [steps.tclust, steps.kmeans, steps.soft, steps.wide],
    "planted": [fits.tclust, fits.kmeans, fits.startup, optimum.search],
    "optimum": [optimum.tclust, optimum.kmeans],
    "growth": [passes.disk, passes.cores, passes.growth],
}
SCALE = {"sorted": [scale.in_order], "billion": [scale.billion], "scheduler": [scale.scheduler]}
SUITES = DEFAULT | SCALE
# These guard against regressions. They are printed, and have no table in the manual.
CHECKS = ("release", "anomalies")
GROUPS = {"default": list(DEFAULT), "scale": list(SCALE)}


def parse() -> argparse.Namespace:
    groups = " ".join(
        f"`{group}` stands for {', '.join(names)}." for group, names in GROUPS.items()
    )
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=groups)
    parser.add_argument(
        "suites", nargs="*", default=["default"], metavar="SUITE", help="suites or groups"
    )
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, only to check the harness"
    )
    parser.add_argument("--rscript", type=Path, help="an Rscript that has the tclust package")
    parser.add_argument(
        "--reference", type=Path, help="the folder of reference data: real, tclust, kmeans"
    )
    parser.add_argument(
        "--output", type=Path, help="default: docs; with --quick, nothing is written"
    )
    parser.add_argument(
        "--scratch", type=Path, help="a disk for the data; `billion` needs more than memory"
    )
    options = parser.parse_args()
    options.suites = [name for given in options.suites for name in GROUPS.get(given, [given])]
    unknown = [name for name in options.suites if name not in SUITES]
    if unknown:
        parser.error(f"there is no suite {unknown[0]}: choose from {', '.join([*GROUPS, *SUITES])}")
    for path in (options.rscript, options.reference, options.scratch):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    if not options.output and not options.quick:
        options.output = Path(__file__).parents[1] / "docs"
    return options


def main() -> None:
    options = parse()
    for name in options.suites:
        print(f"\n{name}", flush=True)
        rows = []
        with (
            tempfile.TemporaryDirectory(
                prefix="daskclust-benchmarks-", dir=options.scratch
            ) as scratch,
            Lab(Path(scratch), options.quick, options.rscript, options.reference) as lab,
        ):
            if name == options.suites[0]:
                lab.once(1, contenders.compile_kernels)
            for part in SUITES[name]:
                for row in part(lab):
                    print("  " + " | ".join([*row.cells(), row.verdict()]), flush=True)
                    rows.append(row)
        if rows and options.output and name not in CHECKS:
            publish(options.output, name, rows)


if __name__ == "__main__":
    main()
