"""Values that stand for no answer, or for no measurement."""

import numpy as np

from daskclust.columns.sample import Numbers

# A column of answers has whole numbers, and at most this many different ones.
MOST_ANSWERS = 30
# Surveys write such a code for "refused", "don't know" or "not asked".
CODES = np.array(
    [sign * (10**n - less) for sign in (1, -1) for n in range(2, 8) for less in (1, 2)]
)
# A fill value lies this many times the range of a column's other values beyond them.
FILL_GAP = 10.0
# Rows that are a third of the table are a cluster, whatever their value.
MOST_FILLED = 1 / 3


def missing_codes(numbers: Numbers) -> dict[int, list[float]]:
    """For each column of answers, the codes that lie farther from them than their whole range."""
    found = {}
    for a in np.flatnonzero(numbers.is_whole & (numbers.n_distinct <= MOST_ANSWERS)).tolist():
        cells = numbers.known(a)
        is_code = np.isin(cells, CODES)
        answers = cells[~is_code]
        if not is_code.any() or len(answers) < len(cells) / 2 or answers[0] == answers[-1]:
            continue
        codes = np.unique(cells[is_code])
        distances = np.maximum(answers[0] - codes, codes - answers[-1])
        is_far = distances > answers[-1] - answers[0]
        if is_far.any():
            found[a] = codes[is_far].tolist()
    return found


@np.errstate(over="ignore", invalid="ignore")
def fill_values(numbers: Numbers) -> dict[int, float]:
    """For each column of measurements, a repeated value that lies far beyond all the others."""
    found = {}
    for end in (numbers.quantile(0), numbers.quantile(1)):
        shares = numbers.share_of(end)
        is_repeated = (shares * numbers.n_known > 2.5) & (shares < MOST_FILLED)
        # Zero is a measurement, however far it lies from the others.
        is_suspect = is_repeated & (end != 0) & (numbers.n_distinct > MOST_ANSWERS)
        for a in np.flatnonzero(is_suspect).tolist():
            others = numbers.known(a)
            others = others[others != end[a]]
            low, high = np.quantile(others, [0.005, 0.995])
            gap = np.abs(others[[0, -1]] - end[a]).min()
            if gap > FILL_GAP * (high - low) > 0:
                found[a] = float(end[a])
    return found
