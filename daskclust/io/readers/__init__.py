"""Open files as they are stored, as lazy objects that `fit` takes."""

from daskclust.io.credentials import display_name
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.opening import open_source, read

__all__ = ["OpenedInput", "display_name", "open_source", "read"]
