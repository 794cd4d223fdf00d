"""model.json: plain JSON with a format version. docs/formats.md describes it."""

import binascii
import json
from collections.abc import Mapping
from math import isfinite
from numbers import Integral
from typing import Any

import numpy as np

from daskclust.io.files import read_whole, write_whole
from daskclust.maths.records import Array
from daskclust.model.parameters import Parameters

FORMAT = "daskclust-model"
VERSION = 4
# A larger array is stored as bytes: as text it would be twice the size, and ten times as slow.
LISTED_VALUES = 2**16

_STRICT_JSON = json.JSONEncoder(allow_nan=False)


def plain(value: Any) -> Any:
    """A NumPy value as strict JSON, which has no infinity."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not isfinite(value):
        return None
    return value


def settings(parameters: Parameters) -> dict[str, Any]:
    """The parameters as plain JSON. A seed is kept only if it is a number."""
    stored = plain(dict(sorted(parameters.as_dict().items())))
    if not isinstance(parameters.random_state, Integral):
        stored["random_state"] = None
    return stored


def write(
    path: Any, document: dict[str, Any], storage_options: Mapping[str, Any] | None = None
) -> None:
    """Write a document, whole or not at all."""
    write_whole(path, as_json(document), storage_options)


def as_json(document: dict[str, Any]) -> bytes:
    """The content of a document's file, with one field on each line."""
    # A large array takes megabytes, so the parts are joined only once.
    parts = []
    before_field = b"{\n  "
    for key, value in document.items():
        parts += [before_field, *_encoded(key), b": ", *_encoded(value)]
        before_field = b",\n  "
    return b"".join([*parts, b"\n}\n"])


def _encoded(value: Any) -> list[bytes]:
    """The JSON of a value, in parts."""
    is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    if not is_floats or value.size <= LISTED_VALUES:
        return [_STRICT_JSON.encode(plain(value)).encode()]
    content = binascii.b2a_base64(np.ascontiguousarray(value, "<f8").data, newline=False)
    return [b'{"shape": ', *_encoded(value.shape), b', "float64": "', content, b'"}']


def array(name: str, value: Any) -> Array:
    """The array that the field `name` holds, as nested lists or as bytes."""
    if not isinstance(value, dict):
        return np.asarray(value)
    try:
        content = binascii.a2b_base64(value["float64"], strict_mode=True)
        return np.frombuffer(content, "<f8").reshape(value["shape"])
    except (KeyError, TypeError, ValueError):
        raise ValueError(f'{name} must hold a "shape", and as many numbers in "float64"') from None


def read(path: Any, storage_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The document at `path`, if it is a model of a version that this release knows."""
    return parse(read_whole(path, storage_options))


def parse(content: bytes) -> dict[str, Any]:
    """The document in a file's content, as for `read`."""
    try:
        document = json.loads(content)
    except ValueError as error:
        raise damaged(f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise damaged(f'it lacks "format": "{FORMAT}"')
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"The model file has format version {version}, newer than this daskclust reads "
            f"({VERSION}). Upgrade daskclust."
        )
    if version not in range(1, VERSION + 1):
        raise damaged(f"its format version is {version!r}")
    return document


def damaged(reason: str) -> ValueError:
    return ValueError(
        f"The model file is damaged, or is not a daskclust model: {reason}. "
        "Restore it, or fit again."
    )
