"""Fill in a page's template. Whatever goes in is escaped."""

from functools import cache

import jinja2

from daskclust import __version__
from daskclust.explain.digest import Digest
from daskclust.explain.formats import hundredths, number, percent
from daskclust.model.model import Model
from daskclust.plots.style import color
from daskclust.report.rows import distance_unit, worst_rows


def fill_template(
    name: str, model: Model, digest: Digest, inputs: list[str], **values: object
) -> bytes:
    """The page from the template with this name. It gets `values`, and what every page needs."""
    page = (
        _environment()
        .get_template(name)
        .render(
            version=__version__,
            model=model,
            clusters_are_components=model.clusters_are_components,
            digest=digest,
            inputs=inputs,
            file_name=_file_name(inputs),
            worst_rows=worst_rows(digest),
            distance_unit=distance_unit(model, digest),
            **values,
        )
    )
    # A file's name need not be valid Unicode.
    return page.lstrip().encode(errors="replace")


@cache
def _environment() -> jinja2.Environment:
    """It keeps the compiled templates, which take far longer to make than to fill."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskclust.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        trim_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, hundredths=hundredths, color=color)
    return environment


def _file_name(inputs: list[str]) -> str:
    """The last part of the path or URL of the only input, for the page's title."""
    if len(inputs) != 1:
        return ""
    path = inputs[0].replace("\\", "/").rstrip("/")
    return path.split("/")[-1]
