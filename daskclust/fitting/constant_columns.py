"""Keep constant columns out of a fit.

They say nothing about clusters, but their variance of 0 would take up the whole of the ratio constraint.
"""

from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.algorithms.concentration import Run, concentrate, with_exact_figures
from daskclust.algorithms.trimming import AllRows
from daskclust.families.base import Family
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import Array, Models

ROUNDING = 1e-9  # of a constant: how far the mean of its copies may be from it


class VaryingColumns:
    """The `data` and `family` of a fit, on the columns that vary in its pilot."""

    def __init__(self, data: FitData, family: Family) -> None:
        self.whole, self.whole_family = self.data, self.family = data, family
        self.columns: Array | None = None  # if some are left out
        if not family.constrains_columns:
            return
        values = data.pilot_rows(0).filled
        self.row, varies = values[0], (values != values[0]).any(axis=0)
        if family.fewest_columns <= varies.sum() < family.p:
            self.columns = np.flatnonzero(varies)
            self.data, self.family = _narrowed(data, self.columns), family.on_columns(self.columns)

    def narrowed(self, models: Models) -> Models:
        """Models of all the columns, on those that vary."""
        if self.columns is None:
            return models
        if not models.shapes.size:
            return replace(models, centers=models.centers[:, :, self.columns])
        return self.whole_family.reordered(models, self.columns)

    def widened(self, run: Run, max_iter: int, tol: float) -> Run:
        """A finished run on all the columns. One more pass gives the figures that belong to it.

        If that pass keeps rows with other values, which the pilot lacked, the steps go on with all the columns.
        """
        if self.columns is None:
            return run
        self.whole.passes.n_passes = self.data.passes.n_passes
        rows, family = self.whole.all_rows, self.whole_family
        models = family.widened(run.models, self.columns, self.row)
        evaluation = rows.evaluate(models, family)
        run = replace(run, models=models, proposal=models, evaluation=evaluation)
        shifts = np.abs(evaluation.moments.shift) > ROUNDING * np.abs(self.row)
        if not np.delete(shifts, self.columns, axis=2).any():
            return run
        run = replace(
            run,
            proposal=family.update(models, evaluation.moments),
            converged=np.zeros_like(run.converged),
            reach=np.zeros_like(run.reach),
        )
        return with_exact_figures(rows, concentrate(rows, run, family, max_iter, tol), family)


def _narrowed(data: FitData, columns: Array) -> FitData:
    narrow = copy(data)
    narrow.passes = copy(data.passes)
    narrow.passes.source = data.passes.source.transformed(
        partial(_select, columns, data.missing != "partial")
    )
    pilot = replace(data.pilot, values=data.pilot.values.take(columns, axis=1))
    narrow.pilot = pilot[np.isfinite(pilot.values).any(axis=1)]  # a row with gaps may have no cell left
    narrow.scanned = replace(data.scanned, missing_shares=data.scanned.missing_shares[columns])
    narrow.scale = data.scale[columns]
    narrow.all_rows = AllRows(narrow.passes, data.scanned, lambda: narrow.pilot)
    return narrow


def _select(columns: Array, whole_rows_only: bool, values: Array) -> Array:
    selected = values.take(columns, axis=1)
    if whole_rows_only and not (finite := np.isfinite(values)).all():
        selected[~finite.all(axis=1)] = np.nan
    return selected
