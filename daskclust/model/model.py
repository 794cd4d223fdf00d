"""A fitted model. It never changes, and it predicts and saves itself."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import BlockInfo, PassRunner
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import Output, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family, NumericFamily
from daskclust.maths.records import NO_ROW, Array, Models, Moments, sum_by
from daskclust.model import storage
from daskclust.model.inputs import as_source
from daskclust.model.parameters import METHODS, Parameters
from daskclust.model.predictor import TABLE, Predictor
from daskclust.model.schema import Schema
from daskclust.steps.data import require_rows, scan_rows
from daskclust.steps.scan import ScanOptions


class Cut(NamedTuple):
    """Where trimming begins. Of the fitted rows that have exactly this score, those after `row` are trimmed."""

    score: float = -np.inf  # without the model's offset
    n_trimmed: int = 0
    row: int = NO_ROW
    places: list[BlockInfo] | None = None  # of the fitted rows, which a loaded model does not know
    keyed: Sequence[Any] = ()  # the columns that the fit read as categories, also those that it then left out


class Counts(NamedTuple):
    """What a fit read and did."""

    n_rows: int
    n_skipped: int
    n_iter: int
    n_passes: int
    converged: bool


@dataclass(frozen=True)
class Model:
    """The result of a fit. Its family and components take the schema's rows, in transformed units."""

    parameters: Parameters
    schema: Schema
    components: Models  # a batch of one
    sizes: Array  # of the components: their rows, or the weight of those
    figures: Mapping[str, float]  # the objective, and whatever else the family reports
    cut: Cut
    counts: Counts
    clusters: Array | None = None  # each component's; None if each is a cluster of its own
    sums: Moments | None = None  # over the kept rows
    findings: Sequence[Message] = ()  # the notes for which the fit had evidence in its sample
    selected: bool = False  # `select` chose the parameters
    equalised: bool = False  # the fit chose equal weights
    spacings: Array | None = field(default=None, repr=False)

    # What it holds

    @cached_property
    def family(self) -> Family:
        return self.schema.family(self.parameters, self._missing_shares(len(self.schema.varying)))

    @cached_property
    def shown_family(self) -> NumericFamily:
        family = self.parameters.family(self.schema.units)
        return family.with_options(missing_shares=self._missing_shares(family.p))

    @cached_property
    def shown(self) -> Models:
        """The components on all the features, and without the other categories. A flag's centre is its mean."""
        schema, numbers = self.schema, self.family.numeric_models(self.components)
        if len(schema.varying) == schema.n_features > 0:
            return numbers
        point = np.array([schema.constants.get(a, 0.0) for a in range(schema.n_features)])
        shown = self.shown_family.widened(numbers, schema.varying, point)
        for each, shares in zip(schema.categories, self.component_shares, strict=True):
            if each.feature is not None:
                shown.centers[0, :, each.feature] = shares @ [
                    *each.values,
                    *[np.mean(each.pooled or 0)] * bool(each.pooled),
                ]
        return shown

    @property
    def component_shares(self) -> list[Array]:
        """For each category, the share of each level in each component."""
        shares = self.components.centers[0, :, self.family.numeric.p :]
        return np.split(shares, self.schema.edges[1:-1], axis=1) if self.schema.categories else []

    @property
    def category_shares(self) -> list[Array]:
        """For each category, the share of each level in each cluster."""
        return [self._cluster_means(shares) for shares in self.component_shares]

    @cached_property
    def offset(self) -> float:
        """What the constant columns add to the score of every row."""
        if self.schema.categories or not self.schema.constants:
            return 0.0
        j = self.components.weights.argmax()
        return float(
            self.shown_family.peak_scores(self.shown)[0, j] - self.family.peak_scores(self.components)[0, j]
        )

    @property
    def threshold(self) -> float:
        """The lowest kept score."""
        return self.cut.score + self.offset

    @property
    def row_width(self) -> int:
        return int(self.family.numeric.p) + len(self.schema.categories)

    @property
    def title(self) -> str:
        return METHODS[self.parameters.method].title

    @property
    def alpha(self) -> float:
        return float(self.components.alpha[0])

    @property
    def cluster_of_component(self) -> Array:
        return np.arange(self.components.k) if self.clusters is None else self.clusters

    @cached_property
    def cluster_sizes(self) -> Array:
        return sum_by(self.cluster_of_component, self.sizes)

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_sizes)

    @cached_property
    def centers(self) -> Array:
        """The clusters' centres as points, that is, after any transforms."""
        return self._cluster_means(self.shown.centers[0])

    def unmerged(self) -> Self:
        """The TCLUST model in which each component is a cluster."""
        parameters = replace(self.parameters, method="tclust", n_clusters=self.components.k)
        return replace(self, parameters=parameters, clusters=None)

    def reading(self, missing: str, feature_dim: Any) -> Self:
        """This model, for new rows whose gaps or dimensions are to be taken otherwise than the fitted ones."""
        if (missing, feature_dim) == (self.parameters.missing, self.parameters.feature_dim):
            return self
        return replace(self, parameters=replace(self.parameters, missing=missing, feature_dim=feature_dim))

    def attributes(self) -> dict[str, Any]:
        """The estimators' fitted attributes, without their underscores."""
        found: dict[str, Any] = self.shown_family.arrays(self.shown) | dict(self.figures)
        if self.clusters is not None:
            weights = sum_by(self.clusters, found["weights"])
            found = {"n_clusters": self.n_clusters, "weights": weights, "component_labels": self.clusters}
            found |= self.figures
        found |= {
            "cluster_centers": self.schema.untransformed(self.centers),
            "cluster_sizes": self.cluster_sizes,
        }
        found |= {"transformed_centers": self.centers} if self.schema.transforms else {}
        found |= {"scale": self.schema.scale, **self.counts._asdict()}
        if self.parameters.trims:
            found |= {"alpha": self.alpha, "n_trimmed": self.cut.n_trimmed, "threshold": self.threshold}
        return found

    def fields(self) -> dict[str, Any]:
        """What a summary and a model file have in common. Arrays stay arrays."""
        schema = self.schema
        fields = {"method": self.parameters.method, "columns": schema.names, **self.attributes()}
        if self.clusters is not None:
            own = self.unmerged().attributes()
            arrays = [
                *self.shown_family.array_shapes(1),
                "cluster_sizes",
                *own.keys() & {"transformed_centers"},
            ]
            fields |= {f"component_{name.removeprefix('cluster_')}": own[name] for name in arrays}
            fields |= {"value_spacings": self.spacings}
        fields |= {"transforms": schema.transform_of_column(), "column_remarks": dict(schema.remarks)}
        if schema.constants:
            fields |= {"constant_columns": list(schema.constants), "cut_score": self.cut.score}
        if schema.fill_values:
            fields |= {"fill_values": dict(schema.fill_values)}
        if schema.categories:
            pairs = zip(schema.categories, self.component_shares, strict=True)
            fields["categories"] = [
                asdict(each) | {"component_shares": shares.tolist()} for each, shares in pairs
            ]
            fields["category_unit"] = schema.category_unit
        fields |= {"left_out": dict(schema.left_out)}
        return fields | {"array": schema.array, "reading": dict(schema.reading)}

    def save(
        self,
        path: str | os.PathLike,
        storage_options: dict[str, Any] | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        """Write model.json, whole or not at all, with any `extra` fields."""
        storage.write(path, (extra or {}) | self.fields(), self.parameters, storage_options)

    # What it says of rows

    def source(self, X: Any, keep: Sequence[str] = (), fitted: bool = False) -> Source:
        """The rows of `X`, as the model scores them. The `fitted` rows are read just as the fit read them."""
        schema, is_data_array = self.schema, hasattr(X, "dims") and not hasattr(X, "data_vars")
        feature_dim = self.parameters.feature_dim if is_data_array else None
        source = as_source(
            X,
            feature_dim,
            schema.names,
            keep,
            schema.array,
            list(self.cut.keyed) if fitted else schema.other_columns,
        )
        schema.check_reading(source)
        if source.n_numbers != schema.n_features:
            raise ValueError(
                f"X has {source.n_numbers} features, but {METHODS[self.parameters.method].estimator} is "
                f"expecting {schema.n_features} features as input. Give the columns on which it was fitted."
            )
        return schema.rows_of(source, self.parameters.missing)

    def predictor(
        self, source: Source, family: Family | None = None, trim: bool = True, fitted: bool = False
    ) -> Predictor:
        """For chunks of `source`, under the model's family or a variant of it.

        If the rows are the `fitted` ones, ties at the cut fall as they did in the fit.
        """
        family, cut = family or self.family, self.cut if trim else Cut()
        with one_blas_thread():
            scorer = family.scorer(self.components, source.layout.row_dtype)
        skip = self.parameters.missing != "raise"
        names = (self.schema.names and [self.schema.names[a] for a in self.schema.varying]) or None
        return Predictor(
            *(family, self.components, scorer, cut.score, skip, names, self.clusters),
            cut_row=cut.row if fitted else NO_ROW,
            offset=self.offset,
            skip_blank=source.has_blank_rows,
        )

    def map(
        self,
        X: Any,
        what: Callable[[Predictor, Chunk], Array],
        name: str,
        family: Family | None = None,
        width: tuple[int, ...] = (),
    ) -> Any:
        """Numbers for each row of `X`, in its shape, from a method of `Predictor`."""
        source = self.source(X)
        return source.apply(
            row_output(source, partial(what, self.predictor(source, family)), name, float, width)
        )

    def labels(self, source: Source, trim: bool = True, fitted: bool = False) -> Any:
        """Each row's cluster, in the shape of the input."""
        labels, places = self.predictor(source, trim=trim, fitted=fitted).labels, self._places(fitted)
        return source.apply(row_output(source, labels, "label", np.int32, places=places))

    def predict(self, X: Any, trim: bool = True) -> Any:
        """Each row's cluster; -1 if it scores below the threshold, and -2 if it is skipped."""
        return self.labels(self.source(X), trim)

    def labelling(self, source: Source, fitted: bool, trim: bool) -> tuple[Predictor, Output]:
        """Labels and scores together, and what gives them."""
        places, predictor = self._places(fitted), self.predictor(source, trim=trim, fitted=fitted)
        return predictor, row_output(source, predictor.table, "labels", TABLE, places=places)

    def score(self, X: Any, sample_weight: Any = None) -> float:
        """The objective on `X`, of which the share alpha is trimmed anew."""
        passes, missing = PassRunner(self.source(X), sample_weight), self.parameters.missing
        with one_blas_thread():
            data = scan_rows(passes, ScanOptions(missing))
            require_rows(data.scanned, 1, self.alpha)
            return (
                self.family.mean_score(data.all_rows.evaluate(self.components, self.family).moments)
                + self.offset
            )

    def _cluster_means(self, values: Array) -> Array:
        if self.clusters is None:
            return values
        weights = self.components.weights[0]
        return sum_by(self.clusters, values * weights[:, None]) / sum_by(self.clusters, weights)[:, None]

    def _missing_shares(self, p: int) -> Array | None:
        return (
            np.zeros(p) if self.parameters.missing == "partial" else None
        )  # their values matter only in a fit

    def _places(self, fitted: bool) -> list[BlockInfo] | None:
        if fitted and self.cut.places is None:
            raise ValueError("fitted=True needs the model that was fitted, not a loaded one.")
        return self.cut.places if fitted else None
