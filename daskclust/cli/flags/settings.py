"""The flags for the parameters that `fit` and `select` both take."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from daskclust.cli.flags.shared import Missing, option
from daskclust.cli.flags.values import column_weights, number_or_auto, split, transforms


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags for the estimators' parameters, under the names that the estimators use."""

    covariance: Annotated[
        Literal["auto", "full", "tied", "diag", "spherical", "lowrank"] | None,
        option(
            "Model",
            "TCLUST: the kind of covariance (full; merged: auto). "
            "The last three suit many columns.",
        ),
    ] = None
    rank: Annotated[
        int | None,
        option("Model", "With --covariance lowrank: the long axes of each cluster.", min=1),
    ] = None
    restriction: Annotated[
        Literal["eigen", "deter"] | None,
        option("Model", "TCLUST: bound the ratio of eigenvalues (the default) or of determinants."),
    ] = None
    max_shape_ratio: Annotated[
        str | None,
        option(
            "Model",
            "With --restriction deter: bound on each cluster's own eigenvalue ratio (auto).",
            metavar="RATIO|auto",
        ),
    ] = None
    equal_weights: Annotated[
        bool | None,
        option(
            "Model",
            "TCLUST: give all clusters the same prior weight.",
            "--equal-weights/--free-weights",
        ),
    ] = None
    assignment: Annotated[
        Literal["hard", "soft"] | None,
        option("Model", "TCLUST: each row in one cluster (the default), or a mixture."),
    ] = None
    scale: Annotated[
        Literal["auto", "robust", "standard", "none"] | None,
        option("Model", "Put columns on one scale first. For tables, auto: judge each column."),
    ] = None
    transforms: Annotated[
        list[str] | None,
        option(
            "Model",
            "log, log1p, sqrt, arcsinh or arcsinh:5; of all columns, or as log:a,b. Repeatable.",
            "--transform",
            metavar="NAME[:A,B]",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        option(
            "Model",
            "The columns that are categories. By default, flags and text with few values.",
            metavar="A,B|auto|none",
        ),
    ] = None
    column_weights: Annotated[
        list[str] | None,
        option(
            "Model",
            "How much some columns count, as spend=2,age=0. The others count 1.",
            metavar="A=W,B=W",
        ),
    ] = None
    missing: Missing = None
    solver: Annotated[
        Literal["exact", "dykstra"] | None,
        option(
            "Search",
            "TCLUST: enforce the ratio in closed form (the default) or by Dykstra's algorithm.",
        ),
    ] = None
    n_init: Annotated[
        int | None,
        option(
            "Search", "Starts to try; by default it adapts. Merged: trees to compare (4).", min=1
        ),
    ] = None
    tol: Annotated[
        float | None,
        option("Search", "Stop at a change this small; 0 waits for a fixed point.", min=0),
    ] = None
    random_state: Annotated[
        int | None,
        option("Search", "The same seed gives the same result anywhere (0).", "--seed", min=0),
    ] = None

    def as_parameters(self, start_restriction: str | None = None) -> dict[str, Any]:
        """The parameters that the user set, with the values that Python would give them.

        `start_restriction` is that of the model from which the fit goes on, if there is one.
        """
        restriction = self.restriction or start_restriction
        if self.max_shape_ratio is not None and restriction != "deter":
            raise ValueError("--max-shape-ratio applies only with --restriction deter.")

        values = asdict(self)
        values["transforms"] = transforms(self.transforms)
        values["max_shape_ratio"] = number_or_auto("max_shape_ratio", self.max_shape_ratio, float)
        values["categorical"] = split(self.categorical) or None
        values["column_weights"] = column_weights(self.column_weights)
        parameters = without_unset(values)

        # None has meant an absent flag so far. From here on it is a value, spelled "none".
        if self.scale == "none":
            parameters["scale"] = None
        if values["categorical"] == ["none"]:
            parameters["categorical"] = None
        if values["categorical"] == ["auto"]:
            parameters["categorical"] = "auto"
        return parameters


def without_unset(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the flags that were given."""
    return {name: value for name, value in values.items() if value is not None}
