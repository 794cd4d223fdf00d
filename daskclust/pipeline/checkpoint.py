"""The state of a fit on disk: a NumPy archive of named records, replaced whole after each pass."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import Run
from daskclust.engine.samples.priority import Sample
from daskclust.engine.scan import ScanResult
from daskclust.execution.passes import DataChanged, PassRunner
from daskclust.execution.sources import Source
from daskclust.io.files import remove_partial_writes, write_whole
from daskclust.maths.records import Array, ModelBatch
from daskclust.methods.graph.problem import GraphResult
from daskclust.methods.problem import Start
from daskclust.model import storage
from daskclust.model.checks import draw_seed, whole_seed
from daskclust.model.parameters import Parameters
from daskclust.pipeline import old_checkpoints

FORMAT = "daskclust-checkpoint"
VERSION = 4

Record = TypeVar("Record")
Settings = dict[str, Any]


def _same(*names: str) -> dict[str, str]:
    """Entries that are named as their fields are."""
    return {name: name for name in names}


def _within(entry: str, field: str, entries: dict[str, str]) -> dict[str, str]:
    """The entries of a record that is one field of another."""
    return {f"{entry}.{name}": f"{field}.{inner}" for name, inner in entries.items()}


_MODELS = _same("alpha", "max_ratio", "weights", "centers") | {"covariances": "shapes"}
_MOMENTS = {
    **_same("sizes", "mass", "objective", "sums", "scatter", "ties", "n_trimmed", "first"),
    "doubt": "entropy",
    "allowance": "missing_part",
}
_EVALUATION = _within("moments", "moments", _MOMENTS) | _same("cut_score", "cut_row", "exact")

# This is the format: each record's entries in the file, and the fields that they fill. A field may
# be renamed, but an entry may not.
ENTRIES: dict[type, dict[str, str]] = {
    ScanResult: {
        **_within("register", "index", _same("blocks", "fingerprints")),
        **_same("chunk_weights", "n_usable", "n_skipped", "whole"),
        **_same("deviations", "missing_shares", "constants", "census", "n_nonzeros"),
    },
    Sample: {
        **_same("values", "weights", "chances", "priorities", "level", "capacity"),
        "rows": "row_numbers",
    },
    ModelBatch: _MODELS,
    Start: {
        **_within("models", "models", _MODELS),
        "bounds_shapes": "bounds_shapes",
        "equals_weights": "forced_equal_weights",
    },
    GraphResult: {
        **_within("models", "models", _MODELS),
        **{name: f"tree.{name}" for name in ("linkage", "clearness", "level")},
        "crosses_gap": "tree.crosses_gap",
        "segment_centers": "segments.centers",
        "segment_of_component": "segments.of_component",
    },
    Run: {
        **_within("models", "models", _MODELS),
        **_within("tally", "evaluation", _EVALUATION),
        **_within("proposal", "proposal", _MODELS),
        **_same("n_iter", "converged"),
        "reach": "lookahead",
    },
}

# Older files lack these entries, which then have these values.
LATER_ENTRIES: dict[str, Array] = {"scan.n_nonzeros": np.array(0)}


class Checkpoint:
    """Remembers each stage of one fit. With no path it remembers nothing.

    `settings` must be those of the fit that wrote the file. One that the file is too old to know
    must have its value in `defaults`. `random_state` is used only if there is no file yet.
    """

    def __init__(
        self,
        path: str | os.PathLike | None,
        settings: Settings,
        random_state: int,
        defaults: Settings | None = None,
    ) -> None:
        if "://" in str(path):
            complaint = " must be a path on this machine, not a URL."
            raise ValueError(Message(Parameter("checkpoint"), complaint))
        self.path = None if path is None else Path(path)
        self.settings = settings
        self.random_state: int | None = random_state
        self.seed = draw_seed(random_state)
        self.first_version = VERSION
        self.arrays: dict[str, Array] = {}
        self.resumed = self.path is not None and self.path.exists()
        self._passes: PassRunner | None = None
        # The rows of an older file, until the scan has confirmed them.
        self._former_rows: old_checkpoints.FormerRows | None = None
        if self.path is None:
            return
        if self.resumed:
            self._read(self.path, defaults or {})
        else:
            # Writing now finds an unwritable place before the long work, and keeps the seed.
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._write(self.path)
        remove_partial_writes(self.path)

    @classmethod
    def of(
        cls,
        path: str | os.PathLike | None,
        parameters: Parameters,
        source: Source,
        start: ModelBatch | str,
        weighted: bool,
    ) -> Self:
        """The checkpoint of a fit with these parameters, data and start."""
        # Two fits from one given start are expected to agree, unless they are given other seeds.
        is_fixed = parameters.random_state is None and isinstance(start, ModelBatch)
        random_state = 0 if is_fixed else whole_seed(parameters.random_state)
        if path is None:
            return cls(None, {}, random_state)
        settings = {
            "method": parameters.method,
            **storage.settings(parameters),
            "init": _name_of_start(start),
            "weighted": weighted,
            "columns": source.names or source.layout.n_columns,
            "chunks": len(source.blocks[0]),
        }
        if source.layout.is_wide_sparse:
            settings["sparse"] = True
        return cls(path, settings, random_state, storage.settings(Parameters.of(parameters.method)))

    @contextmanager
    def watching(self, passes: PassRunner) -> Iterator[None]:
        """Blame the file if the rows of the first pass are not those that it remembers."""
        self._passes = passes
        try:
            yield
        except DataChanged:
            if self.resumed and passes.n_passes <= 1:
                raise self._other_data() from None
            raise

    def stage(self, name: str, kind: type[Record], compute: Callable[[], Record]) -> Record:
        """The record stored under `name`, which is computed and stored if need be."""
        record = self.find(name, kind)
        if record is None:
            record = compute()
            self.keep(name, record)
        return record

    def find(self, name: str, kind: type[Record]) -> Record | None:
        """The record stored under `name`, if there is one."""
        if not any(key.startswith(f"{name}.") for key in self.arrays):
            return None
        arrays = LATER_ENTRIES | self.arrays
        try:
            values = {field: arrays[f"{name}.{entry}"] for entry, field in ENTRIES[kind].items()}
        except KeyError as error:
            raise self.refusal(f"is damaged: it lacks {error}") from None
        return _assemble(kind, values)

    def keep(self, name: str, record: object) -> None:
        """Store `record` in place of any other of that name."""
        if self.path is None:
            return
        if self._former_rows is not None and self._passes is not None:
            if not self._former_rows.are_those_of(self._passes):
                raise self._other_data()
            self._former_rows = None
        for entry, field in ENTRIES[type(record)].items():
            self.arrays[f"{name}.{entry}"] = np.asarray(attrgetter(field)(record))
        self._write(self.path)

    def former_start(self, k: int, p: int) -> ModelBatch | None:
        """The latest model of an older release's fit, if it has k centres in p columns."""
        former = self.find(old_checkpoints.FORMER_MODEL, ModelBatch)
        if former is None or former.centers.shape != (1, k, p):
            return None
        return former

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {reason}. "
            "Delete it or choose another path to start afresh."
        )

    def _other_data(self) -> ValueError:
        return self.refusal("belongs to other data, or to the same data in other chunks")

    def _read(self, path: Path, defaults: Settings) -> None:
        # The file is read first, so that a failing disk is not taken for damage.
        content = io.BytesIO(path.read_bytes())
        try:
            self.arrays = dict(np.lib.npyio.NpzFile(content, allow_pickle=False))
            header = json.loads(self.arrays.pop("header").item())
            version = header["version"]
            if version in range(1, VERSION + 1):
                stored = defaults | header["settings"]
                self.seed = header["seed"]
                self.random_state = header.get("random_state", stored.get("random_state"))
        except Exception:  # zipfile and NumPy raise errors of many kinds.
            raise self.refusal("is damaged, or is not a daskclust checkpoint") from None
        if version not in range(1, VERSION + 1):
            raise self.refusal(f"has format version {version}, which needs a newer daskclust")

        self.first_version = header.get("first_version", version)
        if version < VERSION:
            self._former_rows = old_checkpoints.FormerRows.of(version, stored, self.arrays)
            self.arrays = old_checkpoints.migrated_arrays(stored, self.arrays)
        stored = old_checkpoints.migrated_settings(self.first_version, stored, self.settings)
        changes = [
            f"{name} was {stored.get(name)!r}, now {value!r}"
            for name, value in self.settings.items()
            if stored.get(name) != value
        ]
        if changes:
            raise self.refusal(
                f"belongs to a fit with other settings or other data ({'; '.join(changes)})"
            )

    def _write(self, path: Path) -> None:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "first_version": self.first_version,
            "settings": self.settings,
            "seed": self.seed,
            "random_state": self.random_state,
        }
        arrays: dict[str, Any] = {"header": json.dumps(header), **self.arrays}
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        # The file is private because it holds sampled rows.
        write_whole(path, archive.getvalue(), private=True)


def _name_of_start(start: ModelBatch | str) -> str | None:
    if isinstance(start, str):
        return None if start == "k-means++" else start
    content = b"".join(array.tobytes() for array in vars(start).values())
    return hashlib.sha256(content).hexdigest()[:16]


def _assemble(kind: Any, values: dict[str, Array], path: str = "") -> Any:
    """The record of this `kind`, from the values of its fields, which are named by dotted paths."""
    if not (isinstance(kind, type) and is_dataclass(kind)):
        value = values[path]
        return value if value.ndim else value.item()
    prefix = f"{path}." if path else ""
    parts = {
        field.name: _assemble(field.type, values, prefix + field.name) for field in fields(kind)
    }
    return kind(**parts)
