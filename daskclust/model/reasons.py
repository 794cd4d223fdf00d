"""Why a column has its role. Code asks for the reason, and only people read its text."""

from enum import StrEnum


class Reason(StrEnum):
    """The name of a reason is what a model file stores. `text` is what people read."""

    # A column shapes the clusters for one of these.
    RELATED = "related"
    VALLEY = "valley"
    WEIGHTED = "weighted"
    VECTOR = "vector"
    NONE_BETTER = "none better"
    UNTESTED = "untested"
    # It only describes them for one of these.
    UNRELATED = "unrelated"
    RESTATES = "restates"
    WEIGHT_ZERO = "weight zero"
    CONSTANT = "constant"

    @property
    def text(self) -> str:
        return _TEXTS[self]

    @property
    def shapes_clusters(self) -> bool:
        return self not in (self.UNRELATED, self.RESTATES, self.WEIGHT_ZERO, self.CONSTANT)


_TEXTS = {
    Reason.RELATED: "is related to another column",
    Reason.VALLEY: "has a gap between groups of values",
    Reason.WEIGHTED: "has a weight",
    Reason.VECTOR: "is part of a vector, an image or a set of principal components",
    Reason.NONE_BETTER: "no column shows any structure, so all take part",
    Reason.UNTESTED: "was not tested",
    Reason.UNRELATED: "is related to no other column, and has no gap",
    Reason.RESTATES: "follows from another column",
    Reason.WEIGHT_ZERO: "has the weight 0",
    Reason.CONSTANT: "has one value in all or nearly all rows",
}
