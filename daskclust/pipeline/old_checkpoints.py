"""All that is known of the checkpoints of earlier releases.

An older file's scan lacks figures, so the scan is redone, and its rows are confirmed. The fit then
goes on from the file's latest model, unless a new search finds a better one. That can happen
since releases differ in how they scale and choose columns.
"""

import json
import os
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import ChunkIndex, PassRunner
from daskclust.execution.sources import Source
from daskclust.kernels.hashing import version_1_checksum
from daskclust.maths.records import Array
from daskclust.model.parameters import Parameters

# The name under which the latest model of an older file is kept.
FORMER_MODEL = "former"

# In each version, these were the defaults of what is now "auto".
FORMER_DEFAULTS: dict[int, dict[str, list[Any]]] = {
    1: {"scale": [None], "max_shape_ratio": [1e10], "tol": [1e-5, 1e-6]},
    2: {"tol": [1e-5, 1e-6]},
}

# A merged fit of version 2 stored these settings for its components, which are now found anew.
COMPONENT_SETTINGS = (
    *("method", "n_clusters", "n_components", "init", "covariance"),
    *("assignment", "max_ratio", "max_iter", "tol", "solver"),
)


class FormerRows(NamedTuple):
    """What an older file knows of the rows that it was made from."""

    version: int
    chunks: ChunkIndex
    # The names of the numbers that were read, or the count of the columns.
    columns: list[str] | int
    # The count of the numbers and the categories together.
    n_columns: int

    @classmethod
    def of(cls, version: int, stored: dict[str, Any], arrays: dict[str, Array]) -> Self | None:
        """None if that fit had not finished its scan."""
        if "scan.register.fingerprints" not in arrays:
            return None
        index = ChunkIndex(arrays["scan.register.blocks"], arrays["scan.register.fingerprints"])
        columns = stored["columns"]
        n_columns = columns if isinstance(columns, int) else len(columns)
        if version == 3:
            n_columns = len(arrays["scan.constants"])
        return cls(version, index, columns, n_columns)

    def has_columns_of(self, source: Source) -> bool:
        """Whether that release read the same columns as this one does."""
        n_columns = source.layout.n_columns
        return self.columns == (source.names or n_columns) and self.n_columns == n_columns

    def are_those_of(self, passes: PassRunner) -> bool:
        """Whether the scanned rows are the same. The checksums of version 1 cost a pass.

        A checksum covers all the columns, so with other columns only the rows can be counted.
        """
        assert passes.index is not None
        if passes.source.layout.is_wide_sparse:
            # Those releases made such rows dense, in other chunks and with other checksums.
            n_rows = passes.index.fingerprints[:, 0].sum()
            return bool(self.chunks.fingerprints[:, 0].sum() == n_rows)
        if not self.has_columns_of(passes.source):
            n_blocks = passes.source.n_blocks
            return self.chunks.lengths(n_blocks) == passes.index.lengths(n_blocks)
        fingerprints = passes.index.fingerprints
        if self.version == 1:
            fingerprints = np.array(passes.reduce(_version_1_fingerprint), np.uint64)
        return np.array_equal(self.chunks.fingerprints, fingerprints)


def predates_categories(path: str | os.PathLike | None) -> bool:
    """Whether the file was begun by a release that took every number, and no other column."""
    return first_version_of(header_of(path)) in (1, 2)


def continued_parameters(parameters: Parameters, path: str | os.PathLike | None) -> Parameters:
    """`parameters`, with the defaults under which the checkpoint's fit began in place of "auto"."""
    header = header_of(path)
    stored = header.get("settings", {})
    if _is_merged(stored):
        return parameters
    for name, defaults in FORMER_DEFAULTS.get(first_version_of(header), {}).items():
        if getattr(parameters, name) == "auto" and name in stored and stored[name] in defaults:
            parameters = replace(parameters, **{name: stored[name]})
    return parameters


def migrated_settings(
    first_version: int, stored: dict[str, Any], present: dict[str, Any]
) -> dict[str, Any]:
    """The `stored` settings, without those that no longer have a meaning."""
    obsolete: list[str] = []
    if first_version < 4:
        # Those releases left out other columns of a table, and refused missing cells by default.
        if _may_be_one_table(stored["columns"], present["columns"]):
            obsolete += ["columns"]
        if present.get("sparse"):
            obsolete += ["sparse", "chunks"]
        if stored.get("missing") == "raise":
            obsolete += ["missing"]
        # Their warm starts stored the default scale, and not the model's that they used.
        if stored.get("init") not in (None, "exact-k-means++"):
            obsolete += ["scale"]
    if first_version < 3 and _is_merged(stored):
        obsolete += COMPONENT_SETTINGS
    return stored | {name: present.get(name) for name in obsolete}


def migrated_arrays(stored: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Array]:
    """What is kept of an older file: its latest model."""
    if _is_merged(stored):
        return {}
    # A finished search has a start, and steps have a proposal. Their names differ by version.
    prefixes = ("steps.proposal.", "start.models.", "start.", f"{FORMER_MODEL}.")
    latest = next((prefix for prefix in prefixes if f"{prefix}centers" in arrays), None)
    if latest is None:
        return {}
    return {
        f"{FORMER_MODEL}.{key.removeprefix(latest)}": array
        for key, array in arrays.items()
        if key.startswith(latest)
    }


def _may_be_one_table(stored: list[str] | int, present: list[str] | int) -> bool:
    """Whether two choices of columns can be from one table. A count stands for no named number."""
    if isinstance(stored, int) or isinstance(present, int):
        return isinstance(stored, int) != isinstance(present, int)
    return not set(stored).isdisjoint(present)


def _is_merged(settings: dict[str, Any]) -> bool:
    return str(settings.get("method")).startswith("merged")


def first_version_of(header: dict[str, Any]) -> int:
    return header.get("first_version", header.get("version", 0))


def header_of(path: str | os.PathLike | None) -> dict[str, Any]:
    """Empty if there is no such file. Damage is reported when the checkpoint is opened."""
    if path is None:
        return {}
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(json.loads(archive["header"].item()))
    except Exception:  # zipfile and NumPy raise errors of many kinds.
        return {}


def _version_1_fingerprint(chunk: Chunk) -> list[tuple[int, int, int]]:
    of_weights = 0 if chunk.weights is None else version_1_checksum(chunk.weights)
    return [(len(chunk), version_1_checksum(chunk.raw), of_weights)]
