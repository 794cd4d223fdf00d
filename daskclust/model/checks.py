"""Checks on parameters, made before any data is read."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter

MAX_CLUSTERS, MAX_COLUMNS = 1_000_000, 1_000_000


def _whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and value >= 1  # type: ignore[operator]


def _seeds(value: Any) -> bool:
    generator = isinstance(value, np.random.RandomState | np.random.Generator)
    return generator or value is None or (isinstance(value, Integral) and int(value) >= 0)


def _within(low: float, high: float) -> Any:
    return lambda value: (
        isinstance(value, Real) and not isinstance(value, bool) and low <= value < high
    )  # type: ignore[operator]


def _auto_or(rule: Any) -> Any:
    return lambda value: value == "auto" if isinstance(value, str) else rule(value)


def _one_of(*choices: Any) -> tuple[Any, str]:
    words = " or ".join(
        f'"{choice}"' if isinstance(choice, str) else str(choice) for choice in choices
    )
    return lambda value: (value is None or np.isscalar(value)) and value in choices, words


RULES = {
    "n_clusters": (
        lambda k: _whole(k) and k <= MAX_CLUSTERS,
        f"a whole number from 1 to {MAX_CLUSTERS:,}",
    ),
    "alpha": (
        _auto_or(_within(0, 1)),
        'the share of rows to trim, in [0, 1), such as 0.05, or "auto"',
    ),
    "max_ratio": (_within(1, np.inf), "a finite number of at least 1, such as 12"),
    "max_size_ratio": (
        lambda ratio: ratio is None or _within(1, np.inf)(ratio),
        "None or a number of at least 1, such as 2",
    ),
    "max_shape_ratio": (_auto_or(_within(1, np.inf)), 'a finite number of at least 1, or "auto"'),
    "n_init": (_auto_or(_whole), '"auto" or a whole number of at least 1'),
    **dict.fromkeys(
        ["n_local_trials", "max_iter", "n_sample", "n_outliers", "n", "n_refits"],
        (_whole, "a whole number of at least 1"),
    ),
    "tol": (_auto_or(_within(0, np.inf)), 'a number of at least 0, or "auto"'),
    "scale": _one_of(None, "auto", "robust", "standard"),
    "transforms": (
        lambda transforms: transforms is None or isinstance(transforms, str | Mapping),
        'one such as "log" for all the columns, or a dict such as {"price": "log"}',
    ),
    "categorical": (
        _auto_or(lambda given: given is None or isinstance(given, list)),
        '"auto", None or a list of columns',
    ),
    "missing": _one_of("raise", "skip", "partial"),
    "covariance": _one_of("full", "tied", "diag", "spherical", "lowrank"),
    "rank": (lambda rank: rank is None or _whole(rank), "None or a whole number of at least 1"),
    "metric": _one_of("euclidean", "cosine"),
    "restriction": _one_of("eigen", "deter"),
    "assignment": _one_of("hard", "soft"),
    "solver": _one_of("exact", "dykstra"),
    "trim": _one_of(True, False),
    "equal_weights": _one_of(True, False, "auto"),
    "random_state": (_seeds, "None, a whole number of at least 0, a RandomState or a Generator"),
}


def check_parameters(**parameters: Any) -> None:
    """Raise a ValueError that says what the first bad parameter should be."""
    for name, value in parameters.items():
        if name in RULES and not RULES[name][0](value):
            raise ValueError(Message(Parameter(name), f" must be {RULES[name][1]}; got {value!r}."))


def draw_seed(random_state: Any) -> int:
    """One number from which everything random in a fit follows."""
    check_parameters(random_state=random_state)
    if isinstance(random_state, Integral):
        random_state = np.random.default_rng(int(random_state))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    return int((random_state or np.random).randint(2**63, dtype=np.int64))
