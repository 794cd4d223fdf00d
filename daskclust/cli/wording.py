"""Spell the parameters in the library's messages as the command line's flags."""

import shlex
from collections.abc import Callable, Mapping
from functools import partial

from daskclust.common.messages import Parameter, spell

# The flag of any other parameter is its name, with hyphens for underscores.
_FLAGS = {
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

# The flag that turns any other parameter off begins with "--no-".
_FLAGS_FOR_FALSE = {"equal_weights": "--free-weights"}


def flag(parameter: str) -> str:
    """The flag that sets a parameter of the library."""
    return _FLAGS.get(parameter, f"--{parameter.replace('_', '-')}")


def with_flags(message: str | BaseException) -> str:
    """A message in which `Parameter("missing", "skip")` is written as `--missing skip`."""
    return spell(message, _as_typed)


def with_commands(model_path: str) -> Callable[[str], str]:
    """`with_flags`, for messages that may offer a cut or an edit of the model at this path."""
    return partial(spell, spelling=partial(_as_typed_for_model, model_path))


def _as_typed_for_model(model_path: str, parameter: Parameter) -> str:
    path = shlex.quote(model_path)
    value = parameter.value
    if parameter.name == "cut":
        return f"daskclust cut {path} -k {value} -o k{value}"
    if parameter.name == "name_clusters":
        return f"daskclust predict {path} INPUT -o named"
    if parameter.name == "merge":
        return f"daskclust edit {path} --merge {','.join(map(str, value))} -o edited"
    if parameter.name == "split":
        return f"daskclust edit {path} --split {value} -o edited"
    return _as_typed(parameter)


def _as_typed(parameter: Parameter) -> str:
    """What a user would type to set this parameter."""
    name = parameter.name
    value = parameter.value
    if value is ... or value is True:
        return flag(name)
    if value is False:
        return _FLAGS_FOR_FALSE.get(name, flag(f"no_{name}"))
    if name == "column_weights":
        pairs = [f"{column}={weight:g}" for column, weight in value.items()]
        return f"{flag(name)} {shlex.quote(','.join(pairs))}"
    if isinstance(value, Mapping):
        # A setting for each column is typed as a repeated flag, such as --transform log:price.
        pairs = [f"{setting}:{column}" for column, setting in value.items()]
        return " ".join(_as_typed(Parameter(name, pair)) for pair in pairs)
    typed = f"{flag(name)} {shlex.quote(_value_as_typed(value))}"
    if parameter.method:
        typed += f" --method {parameter.method}"
    return typed


def _value_as_typed(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return ",".join(map(_value_as_typed, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)
