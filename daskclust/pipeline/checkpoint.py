"""The state of a fit on disk: a NumPy archive of named records, replaced whole after each pass."""

import hashlib
import io
import json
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
from daskclust.model import storage
from daskclust.model.checks import draw_seed
from daskclust.model.parameters import Parameters
from daskclust.pipeline.plan import Start

FORMAT, VERSION = "daskclust-checkpoint", 3

# In each version, the defaults of what is now "auto".
FORMER_DEFAULTS: dict[int, dict[str, list[Any]]] = {
    1: {"scale": [None], "max_shape_ratio": [1e10], "tol": [1e-5, 1e-6]},
    2: {"tol": [1e-5, 1e-6]},
}

_MERGED_SETTINGS = (
    "method",
    "n_clusters",
    "n_components",
    "init",
    "covariance",
    "assignment",
    "max_ratio",
    "max_iter",
    "tol",
    "solver",
)

Record = TypeVar("Record")


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _within(entry: str, field: str, entries: dict[str, str]) -> dict[str, str]:
    return {f"{entry}.{name}": f"{field}.{inner}" for name, inner in entries.items()}


# The format: for each record, its entries in the file and the fields that they fill. Only fields may be renamed.
_MODELS = _same("alpha", "max_ratio", "weights", "centers") | {"covariances": "shapes"}
_MOMENTS = _same("sizes", "mass", "objective", "sums", "scatter", "ties", "n_trimmed", "first")
_MOMENTS |= {"doubt": "entropy", "allowance": "missing_part"}
ENTRIES: dict[type, dict[str, str]] = {
    ScanResult: _within("register", "index", _same("blocks", "fingerprints"))
    | _same(
        "chunk_weights",
        "n_usable",
        "n_skipped",
        "whole",
        "deviations",
        "missing_shares",
        "constants",
        "census",
    ),
    Sample: _same("values", "weights", "chances", "priorities", "level", "capacity")
    | {"rows": "row_numbers"},
    ModelBatch: _MODELS,
    Start: _within("models", "models", _MODELS)
    | _same("bounds_shapes", "equals_weights", "linkage", "clearness", "level"),
    Run: _within("models", "models", _MODELS)
    | _within(
        "tally",
        "evaluation",
        _within("moments", "moments", _MOMENTS) | _same("cut_score", "cut_row", "exact"),
    )
    | _within("proposal", "proposal", _MODELS)
    | _same("n_iter", "converged")
    | {"reach": "lookahead"},
}


class Checkpoint:
    """Remembers each stage of one fit. With no path it remembers nothing.

    `settings` must be those of the fit that wrote the file; one that the file is too old to know must have its
    value in `defaults`. `seed` is used only if there is no file yet.
    """

    def __init__(
        self, path: Any, settings: dict[str, Any], seed: int, defaults: dict[str, Any] | None = None
    ) -> None:
        self.path = None if path is None else Path(path)
        self.header = {"format": FORMAT, "version": VERSION, "settings": settings, "seed": seed}
        self.arrays: dict[str, Any] = {}
        # An older file's version and checksums, for the scan to confirm.
        self.former: tuple[int, Array] | None = None
        if "://" in str(path):
            raise ValueError(
                Message(Parameter("checkpoint"), " must be a path on this machine, not a URL.")
            )
        self.resumed = self.path is not None and self.path.exists()
        if self.resumed:
            self._read(settings, defaults or {})
        elif self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._write()  # finds an unwritable place before the long work, and keeps the seed
        if self.path is not None:
            remove_partial_writes(self.path)  # of a driver that was killed as it wrote

    @classmethod
    def of(
        cls,
        path: Any,
        parameters: Parameters,
        source: Source,
        start: ModelBatch | str,
        weighted: bool,
    ) -> Self:
        """The checkpoint of a fit with these parameters, data and start."""
        # Two fits from one given start are expected to agree, unless they are given different seeds.
        is_fixed = parameters.random_state is None and not isinstance(start, str)
        seed = 0 if is_fixed else draw_seed(parameters.random_state)
        if path is None:
            return cls(None, {}, seed)
        if isinstance(start, ModelBatch):
            start = hashlib.sha256(
                b"".join(map(np.ndarray.tobytes, vars(start).values()))
            ).hexdigest()[:16]
        settings = {"method": parameters.method, **storage.settings(parameters)}
        settings |= {"init": None if start == "k-means++" else start, "weighted": weighted}
        settings |= {
            "columns": source.names or source.layout.n_columns,
            "chunks": len(source.blocks[0]),
        }
        return cls(path, settings, seed, storage.settings(Parameters.of(parameters.method)))

    @staticmethod
    def is_from_numbers_alone(path: Any) -> bool:
        """Whether a release that knew no categories began this file."""
        try:
            with np.load(path, allow_pickle=False) as archive:
                header = json.loads(archive["header"].item())
            return bool(header.get("first_version", header["version"]) < 3)
        except Exception:  # there is no such file, or its damage is reported when it is opened
            return False

    @contextmanager
    def held_against(self, passes: PassRunner) -> Iterator[None]:
        """A context in which rows that differ from the file's in the first of these passes are the file's fault."""
        first = passes.n_passes + 1
        try:
            yield
        except DataChanged:
            if self.resumed and passes.n_passes <= first:
                raise self.refusal(
                    "belongs to other data, or to the same data in other chunks"
                ) from None
            raise

    @property
    def seed(self) -> int:
        return self.header["seed"]  # type: ignore[return-value]

    @property
    def settings(self) -> dict[str, Any]:
        """Those with which the fit began, and so goes on."""
        return self.header["settings"]  # type: ignore[return-value]

    def stage(self, name: str, kind: type[Record], compute: Callable[[], Record]) -> Record:
        """The record stored under `name`, which is computed and stored if need be."""
        if (record := self.find(name, kind)) is None:
            self.keep(name, record := compute())
        return record

    def find(self, name: str, kind: type[Record]) -> Record | None:
        """The record stored under `name`, if there is one."""
        try:
            return (
                _rebuild(kind, name, self.arrays)
                if any(key.startswith(f"{name}.") for key in self.arrays)
                else None
            )
        except KeyError as error:
            raise self.refusal(f"is damaged: it lacks {error}") from None

    def keep(self, name: str, record: Any) -> None:
        """Store `record` in place of any other of that name."""
        if self.path is not None:
            self.arrays.update(_flatten(name, record))
            self._write()

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {reason}. Delete it or choose another path to start afresh."
        )

    def _read(self, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
        assert self.path is not None
        content = io.BytesIO(self.path.read_bytes())  # a failing disk is not to be taken for damage
        try:
            self.arrays = dict(np.lib.npyio.NpzFile(content, allow_pickle=False))
            header = json.loads(self.arrays.pop("header").item())
            version = header["version"]
            stored = defaults | header["settings"] if version in range(1, VERSION + 1) else {}
        except Exception:  # zipfile and NumPy raise errors of many kinds, by where the damage lies
            raise self.refusal("is damaged, or is not a daskclust checkpoint") from None
        if version not in range(1, VERSION + 1):
            raise self.refusal(f"has format version {version}, which needs a newer daskclust")
        first_version = header.get("first_version", version)
        if first_version < VERSION:  # its fit goes on under the defaults of its time
            settings = settings | {
                key: stored.get(key)
                for key, old in FORMER_DEFAULTS[first_version].items()
                if settings.get(key) == "auto" and stored.get(key) in old
            }
        if version < VERSION and str(stored.get("method")).startswith("merged"):
            # Its header has the settings of the components, and this release finds those anew.
            stored, self.arrays = (
                stored | {key: settings.get(key) for key in _MERGED_SETTINGS},
                {key: array for key, array in self.arrays.items() if key.startswith("scan.")},
            )
        self.header = header | {
            "version": VERSION,
            "first_version": first_version,
            "settings": settings,
        }
        changes = [
            f"{key} was {stored.get(key)!r}, now {now!r}"
            for key, now in settings.items()
            if stored.get(key) != now
        ]
        if changes:
            raise self.refusal(
                f"belongs to a fit with other settings or other data ({'; '.join(changes)})"
            )

        if version < VERSION:
            self._migrate(version)

    def _migrate(self, version: int) -> None:
        """Keep the latest model of an older file, from which the fit goes on. Its scan lacks figures, and is redone."""
        if (fingerprints := self.arrays.get("scan.register.fingerprints")) is not None:
            self.former = version, fingerprints
        latest = "steps.proposal." if "steps.n_iter" in self.arrays else "start."
        self.arrays = {
            key.replace(latest, "former."): array
            for key, array in self.arrays.items()
            if key.startswith(latest)
        }

    def _write(self) -> None:
        assert self.path is not None
        archive = io.BytesIO()
        np.savez(archive, header=json.dumps(self.header), **self.arrays)
        write_whole(self.path, archive.getvalue(), private=True)  # it holds sampled rows


def _flatten(name: str, record: Any) -> dict[str, Array]:
    return {
        f"{name}.{entry}": np.asarray(attrgetter(field)(record))
        for entry, field in ENTRIES[type(record)].items()
    }


def _rebuild(kind: Any, name: str, arrays: dict[str, Array]) -> Any:
    return _assemble(
        kind, {field: arrays[f"{name}.{entry}"] for entry, field in ENTRIES[kind].items()}
    )


def _assemble(kind: Any, values: dict[str, Array], path: str = "") -> Any:
    if not is_dataclass(kind):
        return values[path] if values[path].ndim else values[path].item()
    inner = {
        field.name: _assemble(field.type, values, f"{path}.{field.name}".lstrip("."))
        for field in fields(kind)
    }
    return kind(**inner)  # type: ignore[operator]
