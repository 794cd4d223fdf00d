"""Spell the parameters in the library's messages as the command line's flags."""

import shlex
from collections.abc import Mapping
from typing import Any

from daskclust.common.messages import Parameter, spell

_RENAMED = {
    "n_clusters": "-k",
    "output": "-o",
    "random_state": "--seed",
    "sample_weight": "--weights",
    "storage_options": "--storage-option",
    "transforms": "--transform",
    "n_rows": "--rows",
    "n_features": "--features",
    "n_workers": "--workers",
    "ca_file": "--tls-ca-file",
    "cert": "--tls-cert",
    "key": "--tls-key",
}
_NEGATED = {"equal_weights": "--free-weights"}


def flag(parameter: str) -> str:
    """The flag that sets a parameter of the library."""
    return _RENAMED.get(parameter, f"--{parameter.replace('_', '-')}")


def with_flags(message: str | BaseException) -> str:
    """A message, with `Parameter("missing", "skip")` written as `--missing skip`. Other text stays as it is."""
    return spell(message, as_flag)


def as_flag(parameter: Parameter) -> str:
    """What a user would type to set this parameter."""
    name, value = parameter.name, parameter.value
    if value is ... or value is True:
        return flag(name)
    if value is False:
        return _NEGATED.get(name, flag(f"no_{name}"))
    if isinstance(value, Mapping):  # from each column to its setting
        return " ".join(
            as_flag(Parameter(name, f"{each}:{column}")) for column, each in value.items()
        )
    method = f" --method {parameter.method}" if parameter.method else ""
    return f"{flag(name)} {shlex.quote(_text(value))}{method}"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)
