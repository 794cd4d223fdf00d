"""Write the files of a result: labels, model, report and selection table."""

import json
import operator
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from daskclust.cli import display
from daskclust.cli.grouping import split
from daskclust.cli.job import COUNTS, LABEL_FILES, RASTER_FORMATS, Job
from daskclust.cli.parsing import cluster_names
from daskclust.cli.reading import Output
from daskclust.cli.wording import with_flags

if TYPE_CHECKING:
    from daskclust.execution.sources import Source
    from daskclust.explain.digest import Digest, Digester, Tally

MODEL, REPORT, SELECTION = "model.json", "report.html", "selection.csv"
NAME = "cluster_name"  # the column of --with-names


def write_fit(
    job: Job, model: Any, selection: Any = None, with_stability: bool = False
) -> tuple[Any, "Digest", Any]:
    """Publish a fitted model with its labels, and whatever else the job lists. The input is read once.

    Returns the model with the user's names, its digest, and its clusters' stability or None.
    """
    from daskclust.metrics.resampling import rows_needed, stability_of

    model = with_names(model, job.output)
    with job.destination.publishing(job.files, retire=outdated(job.destination, job.files)) as staging:
        with staging.local_file(MODEL) as path:
            model.save(path, extra={"files": job.files})
        if selection is not None:
            with staging.open(SELECTION) as file:
                file.write(selection.table_.to_csv(index=False).encode())
        digest = _write_labels(
            job, model, staging, fitted=True, least_sample=rows_needed(model) * with_stability
        )
        stability = None
        if with_stability:
            with display.bar("Refitting for stability", verbose=job.output.verbose):
                stability = stability_of(model, digest)
        if REPORT in job.files:
            with staging.open(REPORT) as file, display.bar("Writing the report", verbose=job.output.verbose):
                from daskclust.report.page import render

                left_out = {**job.source.left_out, **model.schema.left_out}
                file.write(render(model, digest, job.inputs, left_out, selection, with_flags, stability))
    return model, digest, stability


def write_prediction(job: Job, model: Any, trim: bool) -> tuple["Digest", list[Any]]:
    """Publish the labels of new rows and, if the job lists it, a report of what moved. Returns the notes too."""
    from daskclust.explain.shift import shift_notes

    with job.destination.publishing(job.files) as staging:
        digest = _write_labels(job, model, staging, trim=trim)
        notes = shift_notes(model, digest)
        if REPORT in job.files:
            write_changes(job.inputs, staging, model, digest, notes)
    return digest, notes


def write_changes(inputs: list[str], staging: Any, before: Any, digest: "Digest", notes: list[Any]) -> None:
    """Write the report on how the rows of `digest` differ from those to which the model `before` was fitted."""
    from daskclust.report.changes import render_changes

    with staging.open(REPORT) as file:
        file.write(render_changes(before, digest, inputs, [with_flags(note) for note in notes]))


def with_names(model: Any, output: Output) -> Any:
    """`model` with the names of --name. The number of clusters was not known before, and a slip should cost no fit."""
    from daskclust.explain.names import renamed

    names = cluster_names(output.name)
    for j in [j for j in names if j >= model.n_clusters]:
        warnings.warn(f"There is no cluster {j}, so the name {names.pop(j)!r} is not used.", stacklevel=1)
    return renamed(model, names)


def outdated(destination: Any, files: list[str]) -> list[str]:
    """The files that were written with the model being replaced, and that nothing new would replace."""
    try:
        written = set(json.loads(destination.read(MODEL))["files"])
    except (OSError, ValueError, LookupError, TypeError):  # no such model, or not from a command
        return []
    return sorted(written & {*chain(*LABEL_FILES.values()), COUNTS, REPORT, SELECTION} - set(files))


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
    names: Sequence[str]  # of the clusters, if they are to stand beside the labels

    def __call__(self, block: Any, number: int) -> tuple[Any, _Summary]:
        table, tally = self.digester(block, number)
        if not hasattr(block, "iloc"):
            table = table.reshape(block.shape[:-1])
            return table if self.digester.tiles else _beside(table, self.names), _Summary(tally, Counter())
        own = ["label", "score", *[NAME] * bool(self.names)]
        keys = block[list(self.digester.keep)].rename(columns={name: f"input_{name}" for name in own})
        frame = _beside(keys.assign(label=table["label"], score=table["score"]), self.names)
        if not self.by_file:
            return frame, _Summary(tally, Counter())
        frame = frame if "file" in frame else frame.reset_index()
        return frame, _Summary(tally, Counter(frame.groupby(["file", "label"], sort=False).size().to_dict()))


def _beside(table: Any, names: Sequence[str]) -> Any:
    """A table with its labels' names, if there are any. A row in no cluster has none."""
    if not names:
        return table
    import pandas as pd

    # The last two are for the labels -2 and -1.
    codes, distinct = pd.factorize(pd.Series([*names, None, None]))
    return pd.DataFrame(table).assign(**{NAME: pd.Categorical.from_codes(codes[table["label"]], distinct)})


def _write_labels(
    job: Job, model: Any, staging: Any, fitted: bool = False, trim: bool = True, least_sample: int = 0
) -> "Digest":
    """Write the labels in the job's format, and make a digest from the same read. It is small if unused."""
    from daskclust.execution import graph
    from daskclust.explain.advice import SAMPLE_ROWS
    from daskclust.explain.digest import Digester, sample_size
    from daskclust.explain.names import readable_columns
    from daskclust.writers import parts
    from daskclust.writers.streaming import streamed_keys

    keep, by_file = list(dict.fromkeys(split(job.output.keep))), COUNTS in job.files
    source = model.source(job.source.with_keys if keep else job.source.data, keep, fitted)
    settings = {"n_sample": 1 if fitted else SAMPLE_ROWS, "n_outliers": 1, "n_described": 0}
    if REPORT in job.files or (fitted and keep and len(readable_columns(model)) < model.schema.n_features):
        settings = {"n_sample": sample_size(model)}  # the terminal describes embeddings by their kept text
    settings["n_sample"] = max(settings["n_sample"], least_sample)
    digester = Digester.of(model, source, keep=keep, fitted=fitted, trim=trim, **settings)
    names = model.names if job.output.with_names else ()
    labeller, index = _Labeller(digester, by_file, names), job.source.has_index and not by_file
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
            if raster is not None:
                names = digester.model.names if job.output.with_names else ()
                chunks = (_beside(rows, names) for rows in _as_rows(raster["label"], chunks))
            write_chunks(chunks, file, job.format, index)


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
