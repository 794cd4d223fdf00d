"""Checks on single parameters, made before any data is read."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.messages import Message, Parameter

MAX_CLUSTERS = 1_000_000
MAX_COLUMNS = 1_000_000

Test = Callable[[Any], bool]
RandomState = int | np.random.RandomState | np.random.Generator | None


class Rule(NamedTuple):
    """The values that a parameter may have."""

    allows: Test
    # The words that follow "must be".
    description: str


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def is_cluster_count(value: Any) -> bool:
    return _is_count(value) and value <= MAX_CLUSTERS


def _is_seed(value: Any) -> bool:
    if isinstance(value, Integral):
        return int(value) >= 0
    return value is None or isinstance(value, np.random.RandomState | np.random.Generator)


def _number_from(low: float, below: float = np.inf) -> Test:
    def allows(value: Any) -> bool:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        return is_number and low <= value < below

    return allows


def _are_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(_number_from(0), value.values()))


def _auto_or(allows: Test) -> Test:
    return lambda value: value == "auto" if isinstance(value, str) else allows(value)


def _none_or(allows: Test) -> Test:
    return lambda value: value is None or allows(value)


def _one_of(*choices: str | bool | None) -> Rule:
    words = [f'"{choice}"' if isinstance(choice, str) else str(choice) for choice in choices]
    is_single = _none_or(np.isscalar)
    return Rule(lambda value: is_single(value) and value in choices, " or ".join(words))


_COUNT = Rule(_is_count, "a whole number of at least 1")

RULES = {
    "n_clusters": Rule(is_cluster_count, f"a whole number from 1 to {MAX_CLUSTERS:,}"),
    "alpha": Rule(
        _auto_or(_number_from(0, below=1)),
        'the share of rows to trim, in [0, 1), such as 0.05, or "auto"',
    ),
    "min_cluster_size": Rule(
        _none_or(lambda value: _number_from(0)(value) and value > 0),
        "None, a number of rows, or a share below 1",
    ),
    "max_ratio": Rule(_number_from(1), "a finite number of at least 1, such as 12"),
    "max_size_ratio": Rule(_none_or(_number_from(1)), "None or a number of at least 1, such as 2"),
    "max_shape_ratio": Rule(_auto_or(_number_from(1)), 'a finite number of at least 1, or "auto"'),
    "n_init": Rule(_auto_or(_is_count), '"auto" or a whole number of at least 1'),
    "n_local_trials": _COUNT,
    "max_iter": _COUNT,
    "n_sample": _COUNT,
    "n_outliers": _COUNT,
    "n": _COUNT,
    "n_refits": _COUNT,
    "tol": Rule(_auto_or(_number_from(0)), 'a number of at least 0, or "auto"'),
    "scale": _one_of(None, "auto", "robust", "standard"),
    "transforms": Rule(
        _none_or(lambda value: isinstance(value, str | Mapping)),
        'one such as "log" for all the columns, or a dict such as {"price": "log"}',
    ),
    "categorical": Rule(
        _auto_or(_none_or(lambda value: isinstance(value, list))),
        '"auto", None or a list of columns',
    ),
    "column_weights": Rule(
        _none_or(_are_weights), 'a dict of finite numbers of at least 0, such as {"spend": 2}'
    ),
    "missing": _one_of("raise", "skip", "partial"),
    "covariance": _one_of("full", "tied", "diag", "spherical", "lowrank"),
    "rank": Rule(_none_or(_is_count), "None or a whole number of at least 1"),
    "metric": _one_of("euclidean", "cosine"),
    "restriction": _one_of("eigen", "deter"),
    "assignment": _one_of("hard", "soft"),
    "solver": _one_of("exact", "dykstra"),
    "trim": _one_of(True, False),
    "equal_weights": _one_of(True, False, "auto"),
    "random_state": Rule(
        _is_seed, "None, a whole number of at least 0, a RandomState or a Generator"
    ),
}


def check_parameters(**parameters: object) -> None:
    """Raise a ValueError that says what the first bad parameter should be."""
    for name, value in parameters.items():
        rule = RULES.get(name)
        if rule is not None and not rule.allows(value):
            complaint = f" must be {rule.description}; got {value!r}."
            raise ValueError(Message(Parameter(name), complaint))


def whole_seed(random_state: RandomState) -> int:
    """A whole number to use as `random_state`: the given one, or else one that is drawn."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return draw_seed(random_state) % 2**32


def draw_seed(random_state: RandomState) -> int:
    """One number from which everything random in a fit follows."""
    check_parameters(random_state=random_state)
    if random_state is None:
        return int(np.random.randint(2**63, dtype=np.int64))  # noqa: NPY002 (np.random.seed counts)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**63, dtype=np.int64))
    return int(np.random.default_rng(random_state).integers(2**63))
