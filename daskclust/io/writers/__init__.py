"""Write lazy results in order, in bounded memory, whole or not at all.

Each chunk comes back to the driver, which writes it, so workers need no access to the destination.
Only a large table is written by the workers, as parts, if they can reach it.
"""

from daskclust.io.writers.arrays import write_array
from daskclust.io.writers.destination import Destination
from daskclust.io.writers.rasters import write_raster
from daskclust.io.writers.staging import Staging
from daskclust.io.writers.tables import write_table

__all__ = ["Destination", "Staging", "write_array", "write_raster", "write_table"]
