"""Write the labels in the job's format, and make a digest in the same pass."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from dask.array.core import slices_from_chunks

from daskclust.cli import display
from daskclust.cli.files import (
    COUNTS,
    KEPT_AS,
    LABEL_FILES,
    NAME_COLUMN,
    NAMES_KEY,
    RASTER_FORMATS,
    REPORT,
)
from daskclust.cli.job import Job
from daskclust.execution import graph
from daskclust.execution.sources import Source
from daskclust.explain.advice import SAMPLE_ROWS
from daskclust.explain.digest import Digest, digest_from, sample_size
from daskclust.explain.tally import Tallier, Tally
from daskclust.explain.totals import Totaller, Totals
from daskclust.inputs.predicting import rows_for
from daskclust.io.readers.tables import vectors
from daskclust.io.writers import Staging, parts, tables, write_raster
from daskclust.io.writers.streaming import streamed_keys
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model
from daskclust.model.predictor import TABLE

if TYPE_CHECKING:
    import xarray as xr

# The labels and scores of one block are a frame, or an array with those two fields.
Labels: TypeAlias = pd.DataFrame | Array


class Labelled(NamedTuple):
    """What the pass that writes the labels has learned. There are totals if --total asks."""

    digest: Digest
    totals: Totals | None


@dataclass(frozen=True)
class _Sums:
    """What some blocks add up to. `by_file` counts a cytometry study's rows by file and label."""

    tally: Tally
    by_file: Counter[tuple[str, int]]
    totals: Totals | None = None

    def __add__(self, other: "_Sums") -> "_Sums":
        totals = graph.add_up(self.totals, other.totals)
        return _Sums(self.tally + other.tally, self.by_file + other.by_file, totals)


@dataclass(frozen=True)
class _Labeller:
    """Turns a block of the input into the labels to write, and their sums. It runs on workers.

    `names` holds the clusters' names if they are to stand beside the labels, and else is empty.
    """

    tallier: Tallier
    keep: Sequence[str]
    counts_by_file: bool
    names: Sequence[str]
    totaller: Totaller | None

    def label(self, block: pd.DataFrame | Array, number: int) -> tuple[Labels, _Sums]:
        table, tally = self.tallier.label_and_tally(block, number)
        if not isinstance(block, pd.DataFrame):
            return self._array_labels(block, table), _Sums(tally, Counter())
        frame = self._frame_labels(block, table)
        totals = self.totaller.totals(block, table["label"]) if self.totaller else None
        if not self.counts_by_file:
            return frame, _Sums(tally, Counter(), totals)
        if "file" not in frame:
            frame = frame.reset_index()
        sizes = frame.groupby(["file", "label"], sort=False).size()
        return frame, _Sums(tally, Counter(sizes.to_dict()), totals)

    def _array_labels(self, block: Array, table: Array) -> Labels:
        table = table.reshape(block.shape[:-1])
        if self.tallier.tiles:
            # A raster's tiles get their names once the driver has turned them into rows.
            return table
        return _with_names(table, self.names)

    def _frame_labels(self, block: pd.DataFrame, table: Array) -> pd.DataFrame:
        kept = block[list(self.keep)].rename(columns=KEPT_AS)
        return _with_names(kept.assign(label=table["label"], score=table["score"]), self.names)


def _with_names(labels: Labels, names: Sequence[str]) -> Labels:
    """`labels` with a column of their names, if there are any. A row in no cluster has none."""
    if not names:
        return labels
    # The labels -2 and -1 index the last two entries.
    codes, distinct_names = pd.factorize(pd.Series([*names, None, None]))
    column = pd.Categorical.from_codes(codes[labels["label"]], distinct_names)
    return pd.DataFrame(labels).assign(**{NAME_COLUMN: column})


def write_labels(
    job: Job,
    model: Model,
    staging: Staging,
    *,
    fitted: bool = False,
    trim: bool = True,
    least_sample: int = 0,
) -> Labelled:
    """Write the labels of the job's input, and return the digest and the totals of its rows.

    `fitted` says that the model was fitted to these very rows. The digest's sample has at least
    `least_sample` rows, if there are that many.
    """
    keep = job.output.kept
    summed = job.output.summed
    data = job.source.with_keys if keep or summed else job.source.data
    rows = rows_for(model, data, keep, fitted, trim)
    sizes = _digest_sizes(job, model, fitted, least_sample)
    # A vector tells a reader of the report nothing, and is slow to turn into text.
    shown = [name for name in keep if not _is_vector(data.dtypes[name])]
    tallier = Tallier.of(model, rows, keep=shown, fitted=fitted, trim=trim, **sizes)
    names = model.names if job.output.with_names else ()
    totaller = Totaller.of(model, summed) if summed else None
    labeller = _Labeller(tallier, keep, COUNTS in job.files, names, totaller)
    # The labels of a fit lie beside their model, which has the names.
    metadata = {} if fitted else {NAMES_KEY: json.dumps(model.names)}

    n_blocks = len(rows.blocks[0])
    with display.bar("Writing labels", n_blocks, job.output.verbose) as show_done:
        if _suits_parts(job) and parts.workers_can_write(staging):
            sums = parts.write_parts(
                rows,
                labeller.label,
                staging,
                job.files[0],
                index=_has_index(job),
                metadata=metadata,
                tick=show_done,
            )
        else:
            sums = _write_on_driver(job, model, rows, labeller, staging, metadata, show_done)
    if labeller.counts_by_file:
        _write_counts(sums.by_file, job.source.samples, model.n_clusters, staging)
    digest = digest_from(model, rows, tallier, sums.tally)
    return Labelled(replace(digest, has_new_rows=not fitted), sums.totals)


def _is_vector(dtype: object) -> bool:
    """Whether a kept column holds numbers by the list. Lists that may be tags do not count."""
    if not isinstance(dtype, pd.ArrowDtype) or vectors.may_be_tags(dtype.pyarrow_dtype):
        return False
    return vectors.element_type(dtype.pyarrow_dtype) is not None


def _digest_sizes(job: Job, model: Model, fitted: bool, least_sample: int) -> dict[str, Any]:
    """How much the tallier is to collect. That costs time, so it is little unless it is shown."""
    n_sample = max(sample_size(model), least_sample)
    if REPORT in job.files:
        return {"n_sample": n_sample}
    if fitted and not job.output.as_json:
        # The terminal gives the report's figures, and of the typical rows only any kept text.
        return {"n_sample": n_sample, "n_outliers": 1, "n_typical": 1 if job.output.kept else 0}
    # New rows need a sample for the notes on what moved.
    n_sample = 1 if fitted else SAMPLE_ROWS
    return {"n_sample": max(n_sample, least_sample), "n_outliers": 1, "n_described": 0}


def _suits_parts(job: Job) -> bool:
    """Whether the labels are a large Parquet table in the order of the input."""
    is_large_table = job.source.kind != "raster" and job.source.n_rows >= parts.LEAST_ROWS
    return job.label_format == "parquet" and is_large_table and not job.output.partition


def _has_index(job: Job) -> bool:
    """Whether the labels keep the input's index. That of a cytometry study becomes columns."""
    return job.source.has_index and COUNTS not in job.files


def _write_on_driver(
    job: Job,
    model: Model,
    rows: Source,
    labeller: _Labeller,
    staging: Staging,
    metadata: dict[str, str],
    show_done: Callable[[int], None],
) -> _Sums:
    """Bring each block's labels here in turn, write them, and add up their sums."""
    sums = None

    def labels_of(results: Iterator[list[tuple[Labels, _Sums]]]) -> Iterator[Labels]:
        nonlocal sums
        for n_done, [(labels, block_sums)] in enumerate(results, 1):
            sums = graph.add_up(sums, block_sums)
            show_done(n_done)
            yield labels

    tasks, keys = graph.tasks(_Labeller.label, labeller, *rows.block_jobs())
    with streamed_keys(tasks, keys) as results:
        if job.source.kind == "raster":
            raster = rows.apply(labeller.tallier.labelling)
            _write_tiles(job, model, raster, labels_of(results), staging, metadata)
        else:
            _write_table(job, labels_of(results), staging, metadata)
    assert sums is not None, "every input has a block"
    return sums


def _write_table(
    job: Job, labels: Iterator[Labels], staging: Staging, metadata: dict[str, str]
) -> None:
    if job.output.partition:
        # pyarrow's datasets are slow to import.
        from daskclust.io.writers.partitions import write_partitions

        write_partitions(labels, staging, job.files[0], _has_index(job), metadata)
        return
    with staging.open(job.files[0]) as file:
        tables.write_chunks(labels, file, job.label_format, _has_index(job), metadata)


def _write_tiles(
    job: Job,
    model: Model,
    raster: "xr.Dataset",
    tiles: Iterator[Array],
    staging: Staging,
    metadata: dict[str, str],
) -> None:
    """Write a raster's labels. The lazy `raster` only places the tiles, and is never computed."""
    if job.label_format == "geotiff":
        from daskclust.io.writers.geotiff import write_geotiff
        from daskclust.plots.style import color

        colors = [color(label) for label in (*range(model.n_clusters), TRIMMED)]
        write_geotiff(raster, tiles, staging, LABEL_FILES["geotiff"], colors)
    elif job.label_format in RASTER_FORMATS:
        write_raster(raster, tiles, staging, job.files[0], job.label_format)
    else:
        names = model.names if job.output.with_names else ()
        strips = _pixels_as_rows(raster["label"], tiles)
        _write_table(job, (_with_names(strip, names) for strip in strips), staging, metadata)


def _pixels_as_rows(raster: "xr.DataArray", tiles: Iterator[Array]) -> Iterator[pd.DataFrame]:
    """A table for each strip of tiles, with a row for each pixel, in row-major order."""
    assert raster.chunks is not None
    strip_heights, *other_chunks = raster.chunks
    first_coordinate, *other_coordinates = (raster[dim].values for dim in raster.dims)
    top = 0
    for height in strip_heights:
        strip = np.empty((height, *raster.shape[1:]), TABLE)
        for region in slices_from_chunks(((height,), *other_chunks)):
            strip[region] = next(tiles)
        grids = np.meshgrid(first_coordinate[top : top + height], *other_coordinates, indexing="ij")
        columns = dict(zip(raster.dims, grids, strict=True))
        columns["label"] = strip["label"]
        columns["score"] = strip["score"]
        yield pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        top += height


def _write_counts(
    counts: Counter[tuple[str, int]], fcs_files: list[str], n_clusters: int, staging: Staging
) -> None:
    """Write the number of each FCS file's events that have each label."""
    headings = {label: f"cluster_{label}" for label in range(n_clusters)}
    headings[TRIMMED] = "trimmed"
    headings[SKIPPED] = "skipped"
    columns = {
        heading: [counts[name, label] for name in fcs_files] for label, heading in headings.items()
    }
    table = pd.DataFrame({"file": fcs_files, **columns})
    with staging.open(COUNTS) as file:
        tables.write_chunks(iter([table]), file, "csv")
