"""Open files as they are stored, as lazy objects that `fit` takes."""

from daskclust.credentials import display_name
from daskclust.readers.opening import open_source, read
from daskclust.readers.options import OpenedInput

__all__ = ["OpenedInput", "display_name", "open_source", "read"]
