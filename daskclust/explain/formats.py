"""Numbers as the terminal and the pages show them."""

import numpy as np

# From this size on, a number is written with an exponent.
LARGEST_PLAIN = 1e15
# So is one that is no larger than this.
SMALLEST_PLAIN = 1e-5


def number(value: float, digits: int = 4) -> str:
    """A number with so many significant digits. A count keeps all its digits."""
    if np.isnan(value):
        return "–"
    if np.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 10 ** (digits - 1) <= abs(value) < LARGEST_PLAIN:
        return f"{value:,.0f}"
    return f"{value:z,.{digits}g}"


def percent(share: float) -> str:
    """A share in percent. Only none is shown as 0.0%, and only all as 100.0%."""
    if np.isnan(share):
        return "–"
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def whole_percent(share: float) -> str:
    """`percent` with no decimal."""
    if 0 < share <= 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def hundredths(value: float) -> str:
    """A score with two decimals."""
    return "–" if np.isnan(value) else f"{value:.2f}"


def as_precise_as(value: float, spread: float) -> str:
    """`value`, down to the second digit of `spread`. A whole number gets no decimals."""
    has_spread = 0 < spread < np.inf
    is_plain = SMALLEST_PLAIN < max(abs(value), spread) < LARGEST_PLAIN
    if not (has_spread and is_plain):
        return f"{value:z.4g}"
    if value % 1 == 0:
        return f"{value:z,.0f}"
    decimals = max(0, 1 - int(np.floor(np.log10(spread))))
    return f"{value:z,.{decimals}f}"
