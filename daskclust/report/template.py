"""Fill in a page's template. Whatever goes in is escaped."""

from typing import Any

import jinja2
import numpy as np

from daskclust import __version__
from daskclust.explain.digest import Digest
from daskclust.model.model import Model
from daskclust.plots.style import color


def filled(template: str, model: Model, digest: Digest, inputs: list[str], **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskclust.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        trim_blocks=True,
    )
    environment.filters.update(number=number, percent=_percent, color=color)
    page = environment.get_template(template).render(
        version=__version__,
        model=model,
        digest=digest,
        inputs=inputs,
        source=inputs[0].replace("\\", "/").rstrip("/").split("/")[-1] if len(inputs) == 1 else "",
        outliers=list(
            zip(digest.outliers.to_dict("records"), records(digest.outlier_keys), strict=True)
        ),
        **values,
    )
    return page.lstrip().encode(errors="replace")  # a file's name need not be valid Unicode


def records(table: Any) -> list[list[tuple[Any, Any]]]:
    """Each row's cells that are not empty, with their columns' names."""
    return [
        [pair for pair in zip(table.columns, row, strict=True) if pair[1]]
        for row in table.to_numpy()
    ]


def number(value: float, digits: int = 4) -> str:
    """`digits` significant digits, but no exponent for a count."""
    if np.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:z,.{digits}g}"
    return text.replace("inf", "∞")


def _percent(share: float) -> str:
    if np.isnan(share):
        return "–"
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"
