"""Write the labels in the job's format, and make a digest from the same read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dask.array.core import slices_from_chunks

from daskclust.cli import display
from daskclust.cli.job import COUNTS, LABEL_FILES, RASTER_FORMATS, REPORT, Job
from daskclust.execution import graph
from daskclust.explain.advice import SAMPLE_ROWS
from daskclust.explain.digest import Digest, digest_from, sample_size
from daskclust.explain.names import readable_columns
from daskclust.explain.tally import Tallier, Tally
from daskclust.inputs.predicting import rows_for
from daskclust.io.writers import Staging, parts, tables, write_raster
from daskclust.io.writers.streaming import streamed_keys
from daskclust.model.model import Model
from daskclust.model.predictor import TABLE

NAME = "cluster_name"  # the column of --with-names


@dataclass(frozen=True)
class _Summary:
    tally: Tally
    by_file: Counter[tuple[str, int]]  # the rows with each file and label, in a cytometry study

    def __add__(self, other: "_Summary") -> "_Summary":
        return _Summary(self.tally + other.tally, self.by_file + other.by_file)


@dataclass(frozen=True)
class _Labeller:
    """Turns a block of the input into the labels to write, and their summary."""

    tallier: Tallier
    by_file: bool
    names: Sequence[str]  # of the clusters, if they are to stand beside the labels

    def __call__(self, block: Any, number: int) -> tuple[Any, _Summary]:
        table, tally = self.tallier.label_and_tally(block, number)
        if not hasattr(block, "iloc"):
            table = table.reshape(block.shape[:-1])
            return table if self.tallier.tiles else _beside(table, self.names), _Summary(
                tally, Counter()
            )
        own = ["label", "score", *[NAME] * bool(self.names)]
        keys = block[list(self.tallier.keep)].rename(
            columns={name: f"input_{name}" for name in own}
        )
        frame = _beside(keys.assign(label=table["label"], score=table["score"]), self.names)
        if not self.by_file:
            return frame, _Summary(tally, Counter())
        frame = frame if "file" in frame else frame.reset_index()
        return frame, _Summary(
            tally, Counter(frame.groupby(["file", "label"], sort=False).size().to_dict())
        )


def _beside(table: Any, names: Sequence[str]) -> Any:
    """A table with its labels' names, if there are any. A row in no cluster has none."""
    if not names:
        return table
    # The last two are for the labels -2 and -1.
    codes, distinct = pd.factorize(pd.Series([*names, None, None]))
    return pd.DataFrame(table).assign(
        **{NAME: pd.Categorical.from_codes(codes[table["label"]], distinct)}
    )


def write_labels(
    job: Job,
    model: Model,
    staging: Staging,
    fitted: bool = False,
    trim: bool = True,
    least_sample: int = 0,
) -> Digest:
    """The digest is small unless something will use it, or `least_sample` rows are asked for."""
    keep, by_file = job.output.kept, COUNTS in job.files
    source = rows_for(model, job.source.with_keys if keep else job.source.data, keep, fitted)
    settings = {"n_sample": 1 if fitted else SAMPLE_ROWS, "n_outliers": 1, "n_described": 0}
    if REPORT in job.files or (
        fitted and keep and len(readable_columns(model)) < model.schema.n_features
    ):
        settings = {
            "n_sample": sample_size(model)
        }  # the terminal describes embeddings by their kept text
    settings["n_sample"] = max(settings["n_sample"], least_sample)
    tallier = Tallier.of(model, source, keep=keep, fitted=fitted, trim=trim, **settings)
    labeller = _Labeller(tallier, by_file, model.names if job.output.with_names else ())
    index = job.source.has_index and not by_file
    is_large = job.source.kind != "raster" and job.source.n_rows >= parts.LEAST_ROWS
    total: Any = None
    with display.bar("Writing labels", len(source.blocks[0]), job.output.verbose) as show:
        if job.format == "parquet" and is_large and parts.workers_can_write(staging):
            total = parts.write_parts(
                source, labeller, staging, job.files[0], index=index, tick=show
            )
        else:
            with streamed_keys(
                *graph.tasks(_Labeller.__call__, labeller, *source.block_jobs())
            ) as results:

                def chunks() -> Iterator[Any]:
                    nonlocal total
                    for n_done, [(chunk, summary)] in enumerate(results, 1):
                        total = graph.add_up(total, summary)
                        show(n_done)
                        yield chunk

                raster = source.apply(tallier.labelling) if job.source.kind == "raster" else None
                _write_chunks(job, model, raster, chunks(), staging, index)
    if by_file:
        _write_counts(total.by_file, job.source.samples, model.n_clusters, staging)
    return digest_from(model, source, tallier, total.tally)


def _write_chunks(
    job: Job, model: Model, raster: Any, chunks: Iterator[Any], staging: Staging, index: bool
) -> None:
    """A lazy `raster` gives the chunks their places, and is never computed."""
    if job.format == "geotiff":
        from daskclust.io.writers.geotiff import write_geotiff
        from daskclust.plots.style import color

        colors = [color(label) for label in (*range(model.n_clusters), -1)]
        write_geotiff(raster, chunks, staging, LABEL_FILES["geotiff"], colors)
    elif job.format in RASTER_FORMATS:
        write_raster(raster, chunks, staging, job.files[0], job.format)
    else:
        if raster is not None:
            names = model.names if job.output.with_names else ()
            chunks = (_beside(rows, names) for rows in _as_rows(raster["label"], chunks))
        with staging.open(job.files[0]) as file:
            tables.write_chunks(chunks, file, job.format, index)


def _write_counts(
    counts: Counter[tuple[str, int]], files: list[str], n_clusters: int, staging: Staging
) -> None:
    names = {label: f"cluster_{label}" for label in range(n_clusters)} | {
        -1: "trimmed",
        -2: "skipped",
    }
    columns = {name: [counts[file, label] for file in files] for label, name in names.items()}
    with staging.open(COUNTS) as file:
        tables.write_chunks(iter([pd.DataFrame({"file": files, **columns})]), file, "csv")


def _as_rows(raster: Any, tiles: Iterator[Any]) -> Iterator[Any]:
    """One row a pixel, with its coordinates, in row-major order: a table for each strip of tiles."""
    (heights, *across), start = raster.chunks, 0
    first, *others = (raster[dim].values for dim in raster.dims)
    for height in heights:
        strip = np.empty((height, *raster.shape[1:]), TABLE)
        for region in slices_from_chunks(((height,), *across)):
            strip[region] = next(tiles)
        places = np.meshgrid(first[start : start + height], *others, indexing="ij")
        columns = dict(
            zip(raster.dims, places, strict=True), label=strip["label"], score=strip["score"]
        )
        yield pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        start += height
