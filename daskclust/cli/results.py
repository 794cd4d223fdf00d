"""Write the files of a result: labels, model, report and selection table."""

import json
from collections import Counter
from typing import Any

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.job import LABEL_FILES, Job, is_raster

MODEL, REPORT, SELECTION = "model.json", "report.html", "selection.csv"


def write_fit(job: Job, model: Any, selection: Any = None) -> None:
    """Publish a fitted model with its labels, and whatever else the job lists."""
    import numpy as np

    if job.source.columns and not hasattr(model, "feature_names_in_"):  # positions in a plain array
        model.feature_names_in_ = np.array(job.source.columns, object)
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
    return sorted(written & {*LABEL_FILES.values(), REPORT, SELECTION} - set(job.files))


def _write_labels(job: Job, model: Any, staging: Any, fitted: bool) -> Counter[int]:
    import numpy as np

    from daskclust.writers import write_raster, write_table

    table = _label_table(job, model, fitted)
    counts: Counter[int] = Counter()
    as_raster = job.format in ("zarr", "netcdf")
    if is_raster(job.source) and not as_raster:
        table = _as_rows(table)
    chunks = (table["label"].data if as_raster else table).npartitions
    with display.bar("Writing labels", chunks, job.output.verbose) as advance:

        def on_chunk(chunk: Any) -> None:
            advance(chunk)
            if not fitted:  # a fit has counted them already
                labels, sizes = np.unique(np.asarray(chunk["label"]), return_counts=True)
                counts.update(dict(zip(labels.tolist(), sizes.tolist(), strict=True)))

        if as_raster:
            write_raster(table, staging, job.files[0], job.format, on_chunk=on_chunk)
        else:
            with staging.open(job.files[0]) as file:
                write_table(table, file, job.format, on_chunk=on_chunk)
    return counts


def _label_table(job: Job, model: Any, fitted: bool) -> Any:
    keep = list(dict.fromkeys(split(job.output.keep)))
    if not keep:
        return model.label_table(job.source.data, fitted=fitted)
    rows = job.source.with_keys
    renamed = {name: f"input_{name}" for name in keep if name in ("label", "score")}
    if renamed:
        rows = rows.assign(**{new: rows[old] for old, new in renamed.items()})
    return model.label_table(rows, fitted=fitted, keep=[renamed.get(name, name) for name in keep])


def _as_rows(raster: Any) -> Any:
    """One row a pixel, with its coordinates, in row-major order."""
    dims = raster["label"].dims
    strips = raster.chunk(dict.fromkeys(dims[1:], -1))
    return strips.to_dask_dataframe(dim_order=dims)[[*dims, "label", "score"]]
