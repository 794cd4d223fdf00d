"""model.json: plain JSON with a format version. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from daskclust.files import read_whole, write_whole

FORMAT, VERSION = "daskclust-model", 1

# These say how one fit was run, and may hold a path or data. They are no part of the model.
_NOT_STORED = ("init", "checkpoint", "verbose")


def plain(value: Any) -> Any:
    """A NumPy value as strict JSON, which has no infinity."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """The estimator's parameters that are worth storing."""
    stored = {name: plain(value) for name, value in parameters.items() if name not in _NOT_STORED}
    return stored if isinstance(parameters["random_state"], Integral) else stored | {"random_state": None}


def write(
    path: Any,
    summary: dict[str, Any],
    parameters: dict[str, Any],
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "method": None,
        "parameters": settings(parameters),
        **summary,
    }
    del document["notes"]
    lines = (f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
    write_whole(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode(), storage_options)


def read(path: Any, storage_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The document at `path`, if it is a model of a version that this release knows."""
    content = read_whole(path, storage_options)
    try:
        document = json.loads(content)
    except ValueError as error:
        raise damaged(f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise damaged(f'it lacks "format": "{FORMAT}"')
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"The model file has format version {version}, newer than this daskclust reads ({VERSION}). "
            "Upgrade daskclust."
        )
    if version != VERSION:
        raise damaged(f"its format version is {version!r}")
    return document


def damaged(reason: str) -> ValueError:
    return ValueError(
        f"The model file is damaged, or is not a daskclust model: {reason}. Restore it, or fit again."
    )
