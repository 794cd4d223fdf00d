"""Write the files of a result: labels, model, report and selection table."""

import json
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.job import COUNTS, LABEL_FILES, RASTER_FORMATS, Job
from daskclust.cli.wording import with_flags

if TYPE_CHECKING:
    from daskclust.execution.sources import Source
    from daskclust.explain.digest import Digest, Digester, Tally

MODEL, REPORT, SELECTION = "model.json", "report.html", "selection.csv"


def write_fit(job: Job, model: Any, selection: Any = None) -> None:
    """Publish a fitted model with its labels, and whatever else the job lists. The input is read once."""
    with job.destination.publishing(job.files, retire=_outdated(job)) as staging:
        with staging.local_file(MODEL) as path:
            model.save(path, extra={"files": job.files})
        if selection is not None:
            with staging.open(SELECTION) as file:
                file.write(selection.table_.to_csv(index=False).encode())
        if REPORT not in job.files:
            _write_labels(job, model, staging, fitted=True, n_sample=1, n_outliers=1)
            return
        from daskclust.report.page import render, sample_size

        digest = _write_labels(job, model, staging, fitted=True, n_sample=sample_size(model))
        with staging.open(REPORT) as file, display.bar("Writing the report", verbose=job.output.verbose):
            file.write(render(model, digest, job.inputs, job.source.left_out, selection, with_flags))


def write_prediction(job: Job, model: Any, trim: bool) -> "Digest":
    """Publish the labels of new rows, and return their digest."""
    from daskclust.explain.advice import SAMPLE_ROWS

    with job.destination.publishing(job.files) as staging:
        return _write_labels(job, model, staging, trim=trim, n_sample=SAMPLE_ROWS, n_outliers=1)


def _outdated(job: Job) -> list[str]:
    """The files that were written with the model being replaced, and that nothing new would replace."""
    try:
        written = set(json.loads(job.destination.read(MODEL))["files"])
    except (OSError, ValueError, LookupError, TypeError):  # no such model, or not from a command
        return []
    return sorted(written & {*chain(*LABEL_FILES.values()), COUNTS, REPORT, SELECTION} - set(job.files))


@dataclass(frozen=True)
class _Summary:
    tally: "Tally"
    by_file: Counter[tuple[str, int]]  # the rows with each file and label, in a cytometry study

    def __add__(self, other: "_Summary") -> "_Summary":
        return _Summary(self.tally + other.tally, self.by_file + other.by_file)


@dataclass(frozen=True)
class _Labeller:
    """Turns a block of the input into the labels to write, and their summary."""

    digester: "Digester"
    by_file: bool

    def __call__(self, block: Any, number: int) -> tuple[Any, _Summary]:
        table, tally = self.digester(block, number)
        if not hasattr(block, "iloc"):
            return table.reshape(block.shape[:-1]), _Summary(tally, Counter())
        keys = block[list(self.digester.keep)].rename(
            columns={"label": "input_label", "score": "input_score"}
        )
        frame = keys.assign(label=table["label"], score=table["score"])
        if not self.by_file:
            return frame, _Summary(tally, Counter())
        frame = frame if "file" in frame else frame.reset_index()
        return frame, _Summary(tally, Counter(frame.groupby(["file", "label"], sort=False).size().to_dict()))


def _write_labels(job: Job, model: Any, staging: Any, **settings: Any) -> "Digest":
    """Write the labels in the job's format, and make a digest with these settings from the same read."""
    from daskclust.execution import graph
    from daskclust.explain.digest import Digester
    from daskclust.writers import parts
    from daskclust.writers.streaming import streamed_keys

    keep, by_file = list(dict.fromkeys(split(job.output.keep))), COUNTS in job.files
    source = model.source(
        job.source.with_keys if keep else job.source.data, keep, settings.get("fitted", False)
    )
    digester = Digester.of(model, source, keep=keep, **settings)
    labeller, index = _Labeller(digester, by_file), job.source.has_index and not by_file
    is_large = job.source.kind != "raster" and job.source.n_rows >= parts.LEAST_ROWS
    total: Any = None
    with display.bar("Writing labels", len(source.blocks[0]), job.output.verbose) as show:
        if job.format == "parquet" and is_large and parts.workers_can_write(staging):
            total = parts.write_parts(source, labeller, staging, job.files[0], index=index, tick=show)
        else:
            with streamed_keys(*graph.tasks(operator.call, labeller, *source.block_jobs())) as results:

                def chunks() -> Iterator[Any]:
                    nonlocal total
                    for n_done, [(chunk, summary)] in enumerate(results, 1):
                        total = graph.add_up(total, summary)
                        show(n_done)
                        yield chunk

                _write_chunks(job, source, digester, chunks(), staging, index)
    if by_file:
        _write_counts(total.by_file, job.source.samples, model.n_clusters, staging)
    return digester.digest(source, total.tally)


def _write_chunks(
    job: Job, source: "Source", digester: "Digester", chunks: Iterator[Any], staging: Any, index: bool
) -> None:
    from daskclust.writers import write_raster
    from daskclust.writers.tables import write_chunks

    raster = source.apply(digester.labelling) if job.source.kind == "raster" else None  # never computed
    if job.format == "geotiff":
        from daskclust.plots.style import color
        from daskclust.writers.geotiff import write_geotiff

        colors = [color(label) for label in (*range(digester.model.n_clusters), -1)]
        write_geotiff(raster, chunks, staging, LABEL_FILES["geotiff"], colors)
    elif job.format in RASTER_FORMATS:
        write_raster(raster, chunks, staging, job.files[0], job.format)
    else:
        with staging.open(job.files[0]) as file:
            write_chunks(
                chunks if raster is None else _as_rows(raster["label"], chunks), file, job.format, index
            )


def _write_counts(counts: Counter[tuple[str, int]], files: list[str], n_clusters: int, staging: Any) -> None:
    import pandas as pd

    from daskclust.writers.tables import write_chunks

    names = {label: f"cluster_{label}" for label in range(n_clusters)} | {-1: "trimmed", -2: "skipped"}
    columns = {name: [counts[file, label] for file in files] for label, name in names.items()}
    with staging.open(COUNTS) as file:
        write_chunks(iter([pd.DataFrame({"file": files, **columns})]), file, "csv")


def _as_rows(raster: Any, tiles: Iterator[Any]) -> Iterator[Any]:
    """One row a pixel, with its coordinates, in row-major order: a table for each strip of tiles."""
    import numpy as np
    import pandas as pd
    from dask.array.core import slices_from_chunks

    (heights, *across), start = raster.chunks, 0
    first, *others = (raster[dim].values for dim in raster.dims)
    for height in heights:
        strip = np.empty((height, *raster.shape[1:]), [("label", np.int32), ("score", float)])
        for region in slices_from_chunks(((height,), *across)):
            strip[region] = next(tiles)
        places = np.meshgrid(first[start : start + height], *others, indexing="ij")
        columns = {
            **dict(zip(raster.dims, places, strict=True)),
            "label": strip["label"],
            "score": strip["score"],
        }
        yield pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        start += height
