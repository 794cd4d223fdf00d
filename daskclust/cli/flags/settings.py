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
            "TCLUST and merged: full, tied, diag, spherical or lowrank. The last three suit "
            "many columns. By default full; for merged, auto, which is round.",
            metavar="KIND",
        ),
    ] = None
    rank: Annotated[
        int | None,
        option(
            "Model", "With --covariance lowrank: the number of long axes of each cluster.", min=1
        ),
    ] = None
    restriction: Annotated[
        Literal["eigen", "deter"] | None,
        option(
            "Model",
            "TCLUST and merged: whether --max-ratio bounds the eigenvalues (the default) or the "
            "determinants.",
        ),
    ] = None
    max_shape_ratio: Annotated[
        str | None,
        option(
            "Model",
            "With --restriction deter: the most by which one cluster's own eigenvalues may "
            "differ. By default auto: 1e10, or 100 if a cluster would lie flat.",
            metavar="RATIO|auto",
        ),
    ] = None
    equal_weights: Annotated[
        bool | None,
        option(
            "Model",
            "TCLUST and merged: give all clusters the same prior weight, or fit the weights. By "
            "default they are fitted; but `fit -k` with no --method makes them equal if a cluster "
            "would be empty.",
            "--equal-weights/--free-weights",
        ),
    ] = None
    assignment: Annotated[
        Literal["hard", "soft"] | None,
        option(
            "Model",
            "TCLUST and merged: put each row in one cluster (hard, the default), or fit a mixture "
            "(soft).",
        ),
    ] = None
    scale: Annotated[
        Literal["auto", "robust", "standard", "none"] | None,
        option(
            "Model",
            "How to put the columns on one scale. auto judges each column; robust divides by "
            "the median absolute deviation, and standard by the standard deviation. By default "
            "auto; for k-means on arrays, embeddings or bands, none.",
            metavar="NAME",
        ),
    ] = None
    transforms: Annotated[
        list[str] | None,
        option(
            "Model",
            "Transform columns before they are scaled: log, log1p, sqrt, arcsinh or arcsinh:5. "
            "Name the columns after the last colon, as in log:a,b. With none named, it applies "
            "to all. Repeatable.",
            "--transform",
            metavar="NAME[:A,B]",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        option(
            "Model",
            "The columns that are categories. By default auto, which takes yes-or-no columns "
            "and text with few values.",
            metavar="A,B|auto|none",
        ),
    ] = None
    column_weights: Annotated[
        list[str] | None,
        option(
            "Model",
            "How much some columns count, as in spend=2,age=0. The others count 1. A column of "
            "weight 0 only describes the clusters. Any other that you name here is used, even if "
            "it looks like a key or stands beside a vector.",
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
            "Search",
            "The number of starts to try. By default, the search goes on while they find better "
            "optima. For merged, the number of trees to compare: by default, 4 to 24.",
            min=1,
        ),
    ] = None
    tol: Annotated[
        float | None,
        option(
            "Search",
            "Stop when an update would gain no more than this; 0 waits for a fixed point. By "
            "default 1e-5, or 1e-6 for TCLUST, and 100 times that from the sixth pass.",
            min=0,
        ),
    ] = None
    random_state: Annotated[
        int | None,
        option(
            "Search",
            "The random seed. By default 0, so the same command gives the same result.",
            "--seed",
            min=0,
        ),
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
