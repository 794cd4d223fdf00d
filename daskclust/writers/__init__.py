"""Write lazy results in order, in bounded memory, whole or not at all.

Workers only compute. Each chunk comes back to the driver, which alone writes, so a task that runs twice
cannot duplicate or tear a row, and workers need no access to the destination.
"""

from daskclust.writers.arrays import write_array
from daskclust.writers.destination import Destination, Staging
from daskclust.writers.rasters import write_raster
from daskclust.writers.tables import write_table

__all__ = ["Destination", "Staging", "write_array", "write_raster", "write_table"]
