"""Write the files of a result: labels, model, report and selection table."""

import json
from collections import Counter
from functools import partial
from itertools import chain
from typing import Any

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.job import COUNTS, LABEL_FILES, RASTER_FORMATS, Job

MODEL, REPORT, SELECTION = "model.json", "report.html", "selection.csv"


def write_fit(job: Job, model: Any, selection: Any = None) -> None:
    """Publish a fitted model with its labels, and whatever else the job lists."""
    with job.destination.publishing(job.files, retire=_outdated(job)) as staging:
        with staging.local_file(MODEL) as path:
            model.save(path, extra={"files": job.files})
        _write_labels(job, model, staging, fitted=True)
        if selection is not None:
            with staging.open(SELECTION) as file:
                file.write(selection.table_.to_csv(index=False).encode())
        if REPORT in job.files:
            from daskclust.report import write_report

            source, verbose = job.source, job.output.verbose
            with staging.local_file(REPORT) as path, display.bar("Writing the report", verbose=verbose):
                write_report(
                    path, model, source.data, inputs=job.inputs, left_out=source.left_out, selection=selection
                )


def write_prediction(job: Job, model: Any) -> Counter[int]:
    """Publish the labels of new rows, and count the rows with each label."""
    with job.destination.publishing(job.files) as staging:
        return _write_labels(job, model, staging, fitted=False)


def _outdated(job: Job) -> list[str]:
    """The files that were written with the model being replaced, and that nothing new would replace."""
    try:
        written = set(json.loads(job.destination.read(MODEL))["files"])
    except (OSError, ValueError, LookupError, TypeError):  # no such model, or not from a command
        return []
    return sorted(written & {*chain(*LABEL_FILES.values()), COUNTS, REPORT, SELECTION} - set(job.files))


def _write_labels(job: Job, model: Any, staging: Any, fitted: bool) -> Counter[int]:
    """Write the labels in the job's format, and count the rows with each. A fit has counted them already."""
    from daskclust.writers import parts, write_raster, write_table

    table, name = _label_table(job, model, fitted), job.files[0]
    by_file = COUNTS in job.files
    count = partial(_count, by_file=by_file) if by_file or not fitted else _count_nothing
    counts: Counter[tuple[str, int]] = Counter()
    index = job.source.has_index and not by_file
    chunks = (table["label"].data if job.format in RASTER_FORMATS else table).npartitions
    with display.bar("Writing labels", chunks, job.output.verbose) as advance:

        def on_chunk(chunk: Any) -> None:
            advance(chunk)
            counts.update(count(chunk))

        if job.format == "geotiff":
            from daskclust.plots.style import color
            from daskclust.writers.geotiff import write_geotiff

            colors = [color(label) for label in (*range(len(model.cluster_centers_)), -1)]
            write_geotiff(table, staging, LABEL_FILES["geotiff"], colors, on_chunk=on_chunk)
        elif job.format in RASTER_FORMATS:
            write_raster(table, staging, name, job.format, on_chunk=on_chunk)
        elif (
            job.format == "parquet"
            and job.source.n_rows >= parts.LEAST_ROWS
            and parts.workers_can_write(staging)
        ):
            done = [0]

            def tick(n_done: int) -> None:
                for _ in range(done[-1], n_done):
                    advance(None)
                done.append(n_done)

            for part in parts.write_parts(table, staging, name, index=index, summarise=count, tick=tick):
                counts.update(part)
        else:
            with staging.open(name) as file:
                write_table(table, file, job.format, index=index, on_chunk=on_chunk)
    if by_file:
        _write_counts(counts, len(model.cluster_centers_), staging)
    totals: Counter[int] = Counter()
    for (_, label), size in counts.items():
        totals[label] += size
    return totals


def _count(chunk: Any, by_file: bool) -> Counter[tuple[str, int]]:
    """The rows of a chunk with each file and label."""
    import numpy as np

    if by_file:
        return Counter(chunk.groupby(["file", "label"], sort=False).size().to_dict())
    labels, sizes = np.unique(np.asarray(chunk["label"]), return_counts=True)
    return Counter({("", label): size for label, size in zip(labels.tolist(), sizes.tolist(), strict=True)})


def _count_nothing(chunk: Any) -> Counter[tuple[str, int]]:
    return Counter()


def _write_counts(counts: Counter[tuple[str, int]], n_clusters: int, staging: Any) -> None:
    import pandas as pd

    from daskclust.writers.tables import write_chunks

    files = list(dict.fromkeys(file for file, _ in counts))
    names = {label: f"cluster_{label}" for label in range(n_clusters)} | {-1: "trimmed", -2: "skipped"}
    columns = {name: [counts[file, label] for file in files] for label, name in names.items()}
    with staging.open(COUNTS) as file:
        write_chunks(iter([pd.DataFrame({"file": files, **columns})]), file, "csv")


def _label_table(job: Job, model: Any, fitted: bool) -> Any:
    keep = list(dict.fromkeys(split(job.output.keep)))
    rows = job.source.with_keys if keep else job.source.data
    renamed = {name: f"input_{name}" for name in keep if name in ("label", "score")}
    if renamed:
        rows = rows.assign(**{new: rows[old] for old, new in renamed.items()})
    table = model.label_table(rows, fitted=fitted, keep=[renamed.get(name, name) for name in keep])
    if job.source.kind == "raster" and job.format not in RASTER_FORMATS:
        return _as_rows(table)
    if COUNTS in job.files and "file" not in keep:
        return table.map_partitions(_with_file_column)
    return table


def _with_file_column(part: Any) -> Any:
    return part.reset_index()


def _as_rows(raster: Any) -> Any:
    """One row a pixel, with its coordinates, in row-major order."""
    dims = raster["label"].dims
    strips = raster.chunk(dict.fromkeys(dims[1:], -1))
    return strips.to_dask_dataframe(dim_order=dims)[[*dims, "label", "score"]]
