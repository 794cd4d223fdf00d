"""What sets the trimmed rows apart from the kept ones, in one sentence."""

from typing import NamedTuple

import numpy as np

from daskclust.explain.chance import SampleShares, share_changes
from daskclust.explain.columns import column_titles, readable_columns
from daskclust.explain.digest import Digest
from daskclust.explain.formats import whole_percent
from daskclust.maths.records import TRIMMED, Array
from daskclust.model.encoding import without_codes
from daskclust.model.model import Model

# A number is extreme if it lies beyond all but this share of the kept rows, on one side.
TAIL = 0.01
# The sentence names only one side of a column if that has this share of the extreme trimmed rows.
ONE_SIDED = 0.9
# A trait is named if its share of the trimmed rows is higher by this than that of the kept ones.
LEAST_CONTRAST = 0.1
# The sentence names at most this many traits.
MOST_TRAITS = 2


class _Trait(NamedTuple):
    """Something that a row may have, such as "spend above 90", and the shares that have it."""

    text: str
    of_trimmed: float
    of_kept: float

    @property
    def contrast(self) -> float:
        return self.of_trimmed - self.of_kept


def trimmed_sentence(model: Model, digest: Digest) -> str | None:
    """The traits that are much commoner among the trimmed rows. None if no row was trimmed."""
    kept = digest.values[digest.labels >= 0]
    if not digest.n_trimmed or not len(kept):
        return None
    traits = [*_extreme_numbers(model, digest.trimmed_values, kept), *_values(model, digest)]
    if not traits:
        return "The trimmed rows are those that fit the clusters worst."
    traits.sort(key=lambda trait: -trait.contrast)
    telling = [trait for trait in traits[:MOST_TRAITS] if trait.contrast >= LEAST_CONTRAST]
    if not telling:
        return "The trimmed rows fit the clusters worst, but no column is extreme in many."

    parts = [
        f"{whole_percent(trait.of_trimmed)} have {trait.text} "
        f"({whole_percent(trait.of_kept)} of the kept rows)"
        for trait in telling
    ]
    is_sampled = len(digest.trimmed_values) < digest.n_trimmed
    about = "about " if is_sampled else ""
    return f"Of the trimmed rows, {about}{', and '.join(parts)}."


def _extreme_numbers(model: Model, trimmed: Array, kept: Array) -> list[_Trait]:
    """For each column that means something alone, the trait of being beyond the kept rows."""
    codes = dict(model.schema.missing_codes)
    trimmed = without_codes(trimmed, codes)
    kept = without_codes(kept, codes)
    # A flag is one of the features too, but is told as a category.
    flags = {a for category in model.schema.categories for _, a in category.columns}
    titles = column_titles(model)
    traits = [
        _extreme_number(titles[a], trimmed[:, a], kept[:, a])
        for a in readable_columns(model)
        if a not in flags
    ]
    return [trait for trait in traits if trait is not None]


def _extreme_number(title: str, trimmed: Array, kept: Array) -> _Trait | None:
    known = np.sort(kept[np.isfinite(kept)])
    if not len(known):
        return None
    n_in_tail = int(TAIL * len(known))
    low, high = _rounded_outwards(float(known[n_in_tail]), float(known[-1 - n_in_tail]))
    n_below = np.count_nonzero(trimmed < low)
    n_above = np.count_nonzero(trimmed > high)

    if n_above >= ONE_SIDED * (n_below + n_above):
        return _Trait(f"{title} above {high:.7g}", n_above / len(trimmed), (kept > high).mean())
    if n_below >= ONE_SIDED * (n_below + n_above):
        return _Trait(f"{title} below {low:.7g}", n_below / len(trimmed), (kept < low).mean())
    return _Trait(
        f"{title} below {low:.7g} or above {high:.7g}",
        (n_below + n_above) / len(trimmed),
        ((kept < low) | (kept > high)).mean(),
    )


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """The bounds, widened to round numbers by at most a hundredth of their distance."""
    if not 0 < high - low < np.inf:
        return low, high
    factor = 10 ** (2 - np.floor(np.log10(high - low)))
    return np.floor(low * factor) / factor, np.ceil(high * factor) / factor


def _values(model: Model, digest: Digest) -> list[_Trait]:
    """For each category, the value that stands out most among the trimmed rows, beyond chance."""
    n_kept = digest.cluster_sizes.sum()
    traits = []
    for category in model.schema.categories:
        # The last column counts the missing and unseen values, which trim no row.
        table = digest.categories[category.name].iloc[:, :-1]
        of_trimmed = table.loc[TRIMMED].to_numpy() / digest.n_trimmed
        of_kept = table.drop(index=TRIMMED).to_numpy().sum(axis=0) / n_kept
        changes = share_changes(
            SampleShares(of_kept, n_kept), SampleShares(of_trimmed, digest.n_trimmed)
        )
        level = int((of_trimmed - of_kept).argmax())
        if changes[level] <= 0:
            continue
        text = f"{category.name} = {category.texts[level]}"
        traits.append(_Trait(text, of_trimmed[level], of_kept[level]))
    return traits
